//! Drives a bench binary of criterion 0.5 to 0.8 through the socket that `cargo-criterion` uses.
//!
//! A binary that is connected sends its samples, and neither analyses nor stores them. Each message is
//! CBOR, after its length in four bytes.

use std::io::{ErrorKind, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::ops::Range;
use std::time::{Duration, SystemTime};

use ciborium::Value;
use serde::{Deserialize, Serialize};
use tempfile::TempDir;
use trtbench_protocol::error::{Context, ErrorCode, Result, bail};
use trtbench_runtime::client::{Client, Program};

use super::running::{Finished, POLL_INTERVAL, Running};

/// The variable that names the socket's port. Every bench binary of criterion contains this text.
pub const PORT_VARIABLE: &str = "CARGO_CRITERION_PORT";
/// Our greeting, which ends in three bytes of a version.
const GREETING: &[u8] = b"cargo-criterion\x01\x01\x00";
/// The binary's greeting is `Criterion`, three bytes of its version, and then the protocol and its format.
const GREETING_LENGTH: usize = 16;
const PROTOCOL_AND_FORMAT: [u8; 4] = [0, 1, 0, 1];

/// How long to warm up and to measure. What a benchmark group sets for itself wins over these.
#[derive(Clone, Copy)]
pub struct Effort {
    pub warm_up: Duration,
    pub measurement: Duration,
    pub samples: usize,
}

/// What one process measured of one benchmark.
pub struct Sampled {
    /// The mean time of an iteration in each sample, in nanoseconds.
    pub times_ns: Vec<f64>,
    /// The iterations of all samples together.
    pub iterations: u64,
    /// When the samples were taken.
    pub window: Range<SystemTime>,
    /// The elements of one iteration, if the group declares that throughput.
    pub elements: Option<u64>,
}

#[derive(Deserialize)]
struct Id {
    group_id: String,
    function_id: Option<String>,
    value_str: Option<String>,
    throughput: Vec<Value>,
}

#[derive(Deserialize)]
enum Incoming {
    BeginningBenchmarkGroup {},
    FinishedBenchmarkGroup {},
    BeginningBenchmark {},
    SkippingBenchmark { id: Id },
    Warmup { nanos: f64 },
    MeasurementStart { estimate_ns: f64 },
    MeasurementComplete { id: Id, iters: Vec<f64>, times: Vec<f64> },
    ScaledValues { scaled_values: Vec<f64>, unit: String },
}

#[derive(Serialize)]
enum Outgoing {
    ScaleForMachines { values: Vec<f64> },
    Continue,
}

impl Id {
    fn whole(self) -> String {
        let parts = [Some(self.group_id), self.function_id, self.value_str];
        Vec::from_iter(parts.into_iter().flatten()).join("/")
    }

    fn elements(&self) -> Option<u64> {
        #[derive(Deserialize)]
        enum Throughput {
            Elements(u64),
            ElementsAndBytes { elements: u64 },
        }
        self.throughput.iter().find_map(|throughput| match throughput.deserialized().ok()? {
            Throughput::Elements(elements) | Throughput::ElementsAndBytes { elements } => {
                Some(elements)
            }
        })
    }
}

/// The ids of a binary's benchmarks. `--list` would not do, since it shortens long ones.
pub fn list(client: &Client, program: &Program) -> Result<Vec<String>> {
    let mut bench =
        BenchProcess::start(client, program, &[], "trtbench: no benchmark has this id")?;
    let mut ids = Vec::new();
    while let Some(message) = bench.next()? {
        if let Incoming::SkippingBenchmark { id } = message {
            ids.push(id.whole());
        }
    }
    bench.running.wait()?;
    Ok(ids)
}

/// Measures one benchmark in a fresh process, and returns that process once it has ended.
pub fn sample<'a>(
    client: &'a Client,
    program: &Program,
    id: &str,
    effort: Effort,
) -> Result<(Sampled, Finished, Running<'a>)> {
    let flags = [
        format!("--warm-up-time={}", effort.warm_up.as_secs_f64()),
        format!("--measurement-time={}", effort.measurement.as_secs_f64()),
        format!("--sample-size={}", effort.samples),
    ];
    let mut bench = BenchProcess::start(client, program, &flags, id)?;
    let mut began = None;
    let mut sampled = None;
    while let Some(message) = bench.next()? {
        match message {
            Incoming::Warmup { nanos } => bench.running.patience += twice(nanos),
            Incoming::MeasurementStart { estimate_ns } => {
                began = Some(bench.arrival);
                bench.running.patience += twice(estimate_ns);
            }
            Incoming::MeasurementComplete { .. } if sampled.is_some() => {
                bail!("two benchmarks have the id `{id}`"; "rename one of them");
            }
            Incoming::MeasurementComplete { id, iters, times } => {
                let window = began.unwrap_or(bench.arrival)..bench.arrival;
                bench.running.note_loaded();
                let totals_ns = bench.in_nanoseconds(times)?;
                bench.send(&Outgoing::Continue)?;
                sampled = Some(Sampled {
                    times_ns: totals_ns
                        .iter()
                        .zip(&iters)
                        .map(|(time, count)| time / count)
                        .collect(),
                    iterations: iters.iter().sum::<f64>() as u64,
                    window,
                    elements: id.elements(),
                });
            }
            _ => {}
        }
    }
    let finished = bench.running.wait()?;
    match sampled {
        Some(sampled) => Ok((sampled, finished, bench.running)),
        None => {
            let error = bench.running.failure("did not run the benchmark", ErrorCode::Other);
            Err(error.with_help("give it the same id in every run"))
        }
    }
}

fn twice(nanos: f64) -> Duration {
    Duration::from_nanos((2.0 * nanos) as u64)
}

struct BenchProcess<'a> {
    running: Running<'a>,
    /// `None` if the binary ended without ever starting criterion.
    socket: Option<TcpStream>,
    /// When the latest message began to arrive.
    arrival: SystemTime,
    /// Stands in for `target/criterion`, in case that the benchmark's own code writes there.
    _home: TempDir,
}

impl<'a> BenchProcess<'a> {
    /// Starts the binary so that it runs the benchmark `id` and skips all others.
    fn start(client: &'a Client, program: &Program, flags: &[String], id: &str) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))
            .context("cannot open a port on the loopback address for criterion")?;
        listener.set_nonblocking(true)?;
        let home = tempfile::tempdir()?;
        let mut program = program.clone();
        program.args.extend(flags.iter().map(Into::into));
        program.args.extend(["--bench", "--exact", "--", id].map(Into::into));
        program.overrides.extend([
            (PORT_VARIABLE.into(), listener.local_addr()?.port().to_string().into()),
            ("CRITERION_HOME".into(), home.path().into()),
        ]);
        let mut running = Running::start(client, &program)?;
        let socket = loop {
            let has_ended = running.poll()?.is_some();
            match listener.accept() {
                Ok((socket, _)) => break Some(socket),
                Err(_) if has_ended => break None,
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                Err(error) => return Err(error.into()),
            }
        };
        let mut bench = Self { running, socket, arrival: SystemTime::now(), _home: home };
        bench.greet()?;
        Ok(bench)
    }

    fn greet(&mut self) -> Result<()> {
        let Some(socket) = &mut self.socket else { return Ok(()) };
        socket.set_read_timeout(Some(POLL_INTERVAL))?;
        socket.set_nodelay(true)?;
        socket.write_all(GREETING)?;
        if self.read(GREETING_LENGTH)?.is_some_and(|hello| !hello.ends_with(&PROTOCOL_AND_FORMAT)) {
            bail!("this version of criterion speaks another protocol"; "use criterion 0.5 to 0.8");
        }
        Ok(())
    }

    /// Reads so many bytes. Returns `None` once the binary has closed the socket.
    fn read(&mut self, length: usize) -> Result<Option<Vec<u8>>> {
        let Some(socket) = &mut self.socket else { return Ok(None) };
        let mut bytes = Vec::new();
        loop {
            self.running.check_progress()?;
            let missing = (length - bytes.len()) as u64;
            match Read::by_ref(socket).take(missing).read_to_end(&mut bytes) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                _ => return Ok((bytes.len() == length).then_some(bytes)),
            }
        }
    }

    fn next(&mut self) -> Result<Option<Incoming>> {
        let Some(length) = self.read(4)? else { return Ok(None) };
        self.arrival = SystemTime::now();
        self.running.note_sign_of_life();
        let length = u32::from_be_bytes(length[..].try_into()?);
        let Some(bytes) = self.read(length as usize)? else { return Ok(None) };
        let message = ciborium::from_reader(&bytes[..])
            .context("a message of criterion cannot be read")
            .or_help("use criterion 0.5 to 0.8")?;
        if let Incoming::FinishedBenchmarkGroup {} = message {
            self.send(&Outgoing::Continue)?;
        }
        Ok(Some(message))
    }

    fn send(&mut self, message: &Outgoing) -> Result<()> {
        let mut bytes = Vec::new();
        ciborium::into_writer(message, &mut bytes)?;
        bytes.splice(..0, (bytes.len() as u32).to_be_bytes());
        // If the binary has died, the next read shows that, and its status says why.
        let _ = self.socket.as_mut().map(|socket| socket.write_all(&bytes));
        Ok(())
    }

    /// A group may have a measurement of its own, whose values only its formatter understands.
    fn in_nanoseconds(&mut self, values: Vec<f64>) -> Result<Vec<f64>> {
        self.send(&Outgoing::ScaleForMachines { values })?;
        let Some(Incoming::ScaledValues { scaled_values, unit }) = self.next()? else {
            return Err(self.running.failure("did not say what it measures", ErrorCode::Crashed));
        };
        let nanos = match unit.as_str() {
            "ns" => 1.0,
            "us" | "µs" => 1e3,
            "ms" => 1e6,
            "s" => 1e9,
            _ => {
                bail!("the benchmark measures `{unit}`, which is no time"; "leave it out with a filter")
            }
        };
        Ok(scaled_values.iter().map(|value| value * nanos).collect())
    }
}
