//! Times `PEER_WORK` with each clock in `PEER_CLOCKS`, without any code of trtbench.
//!
//! The program takes criterion's arguments, and prints each median in criterion's `bencher` format.
//! A clock's name starts with `criterion` for the wall clock, with `events` for plain CUDA events,
//! or with `gated` for events behind a gate. If it ends in `graph`, the work is a graph's replay.

use std::error::Error;
use std::ptr::null_mut;
use std::sync::Arc;
use std::time::{Duration, Instant};

use criterion::Criterion;
use cudarc::driver::{CudaContext, CudaStream, result, sys};
use peers::Work;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const MAX_RUNS: u32 = 1500;
const MAX_TIME: Duration = Duration::from_secs(1);

/// The work, with its stream and a CUDA graph of it. Its handles last until the process ends.
struct Launcher {
    work: Work,
    stream: Arc<CudaStream>,
    graph: sys::CUgraphExec,
}

impl Launcher {
    /// Loads the work, captures its graph, and launches it once in each way.
    fn new(context: &Arc<CudaContext>, work_name: &str) -> Result<Self> {
        let stream = context.new_stream()?;
        let handle = stream.cu_stream();
        let mut work = Work::load(work_name)?;
        let mut graph = null_mut();
        let capture_mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: the stream belongs to the context that the work was loaded into.
        unsafe {
            work.queue(handle.cast())?;
            stream.synchronize()?;
            result::stream::begin_capture(handle, capture_mode)?;
            work.queue(handle.cast())?;
            let captured = result::stream::end_capture(handle)?;
            sys::cuGraphInstantiateWithFlags(&mut graph, captured, 0).result()?;
            sys::cuGraphLaunch(graph, handle).result()?;
        }
        Ok(Self { work, stream, graph })
    }

    /// Queues the work once, in the way that the name of `clock` asks for.
    fn launch(&mut self, clock: &str) -> Result<()> {
        let stream = self.stream.cu_stream();
        // SAFETY: the stream and the graph belong to the context that the work was loaded into.
        unsafe {
            if clock.ends_with("graph") {
                Ok(sys::cuGraphLaunch(self.graph, stream).result()?)
            } else {
                self.work.queue(stream.cast())
            }
        }
    }
}

/// Lets criterion time a launch and the wait for its end, on the wall clock.
fn time_with_criterion(launcher: &mut Launcher, clock: &str) {
    let mut criterion = Criterion::default().configure_from_args();
    criterion.bench_function(clock, |bencher| {
        bencher.iter(|| {
            launcher.launch(clock).expect("the work cannot be launched");
            launcher.stream.synchronize().expect("the work failed on the GPU");
        });
    });
}

/// Times single launches between two CUDA events, and returns their nanoseconds.
fn time_with_events(launcher: &mut Launcher, clock: &str) -> Result<Vec<f32>> {
    let stream = launcher.stream.cu_stream();
    let start_event = result::event::create(sys::CUevent_flags::CU_EVENT_DEFAULT)?;
    let end_event = result::event::create(sys::CUevent_flags::CU_EVENT_DEFAULT)?;
    let is_gated = clock.starts_with("gated");
    let mut times = Vec::new();
    // SAFETY: the events belong to the stream's context, and the gate is mapped host memory that
    // is never freed.
    unsafe {
        // A gated stream waits until the host writes the run's ticket into this word.
        let gate = result::malloc_host(4, sys::CU_MEMHOSTALLOC_DEVICEMAP)?.cast::<u32>();
        gate.write_volatile(0);
        let start = Instant::now();
        for ticket in 1..=MAX_RUNS {
            if start.elapsed() >= MAX_TIME {
                break;
            }
            if is_gated {
                sys::cuStreamWaitValue32_v2(stream, gate as u64, ticket, 0).result()?;
            }
            result::event::record(start_event, stream)?;
            launcher.launch(clock)?;
            result::event::record(end_event, stream)?;
            gate.write_volatile(ticket);
            result::event::synchronize(end_event)?;
            times.push(result::event::elapsed(start_event, end_event)? * 1e6);
        }
    }
    Ok(times)
}

/// The median of the times, without the first third, which is the warm-up.
fn median_after_warm_up(times: &[f32]) -> f32 {
    let mut steady = times[times.len() / 3..].to_vec();
    steady.sort_by(f32::total_cmp);
    steady[steady.len() / 2]
}

fn main() -> Result<()> {
    let context = CudaContext::new(0)?;
    let mut launcher = Launcher::new(&context, &std::env::var("PEER_WORK")?)?;
    for clock in std::env::var("PEER_CLOCKS")?.split(',') {
        if clock.starts_with("criterion") {
            time_with_criterion(&mut launcher, clock);
        } else {
            let times = time_with_events(&mut launcher, clock)?;
            println!("test {clock} ... bench: {:.0} ns/iter", median_after_warm_up(&times));
        }
    }
    Ok(())
}
