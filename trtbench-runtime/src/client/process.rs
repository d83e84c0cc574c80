//! Starts a worker, asks it things with a deadline, and makes sure that it ends.

use std::ffi::OsString;
use std::io::{BufRead, BufReader, ErrorKind, PipeReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use serde::Serialize;
use serde::de::DeserializeOwned;
use trtbench_protocol::compatibility::{fit_request, read_hello};
use trtbench_protocol::error::{Context, Error, ErrorCode, Result, error};
use trtbench_protocol::files;
use trtbench_protocol::request::{Ask, Hello, Reply, Request, WORKER_VALUE, WORKER_VARIABLE, send};
use trtbench_protocol::system::{self, Socket};

use super::{Notice, Options};

/// How often a wait looks at the deadline and at Ctrl-C.
pub const POLL: Duration = Duration::from_millis(20);
/// How long to wait for the last lines of a worker that has ended.
const LAST_LINES: Duration = Duration::from_millis(200);

/// How to start a worker.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Program {
    pub path: PathBuf,
    pub args: Vec<OsString>,
    pub env: Vec<(OsString, OsString)>,
    /// The working directory, which for a bench binary is its package's, as under cargo.
    pub folder: Option<PathBuf>,
    /// Searched after the user's own library path.
    pub library_folders: Vec<PathBuf>,
}

impl Program {
    pub fn current() -> Result<Self> {
        Ok(Self { path: std::env::current_exe()?, ..Self::default() })
    }
}

pub struct Worker<'a> {
    options: &'a Options,
    /// What it works on, for progress and for the name of its log.
    label: String,
    process: Process,
    /// Its first line, once that has been read.
    hello: Option<Hello>,
}

/// A worker's process, which ends when this is dropped.
pub struct Process {
    child: Child,
    channel: BufReader<Socket>,
    /// For a worker with no log, the thread that hands its output to the observer.
    forwarder: Option<JoinHandle<()>>,
}

impl<'a> Worker<'a> {
    /// Returns at once, so that several can start side by side.
    pub fn start(program: &Program, label: &str, options: &'a Options) -> Result<Self> {
        let mut command = Command::new(&program.path);
        let ours = system::connect(&mut command)?;
        ours.set_read_timeout(Some(POLL))?;
        command
            .args(&program.args)
            .envs(program.env.clone())
            .env(WORKER_VARIABLE, WORKER_VALUE)
            // ONNX Runtime starts its telemetry before any option can turn that off.
            .env("ORT_DISABLE_TELEMETRY", "1");
        if let Some(folder) = &program.folder {
            command.current_dir(folder);
        }
        if !program.library_folders.is_empty() {
            let given =
                program.env.iter().rfind(|it| it.0 == "LD_LIBRARY_PATH").map(|it| it.1.clone());
            let inherited = given.or(std::env::var_os("LD_LIBRARY_PATH")).unwrap_or_default();
            let inherited =
                std::env::split_paths(&inherited).filter(|folder| !folder.as_os_str().is_empty());
            command.env(
                "LD_LIBRARY_PATH",
                std::env::join_paths(inherited.chain(program.library_folders.clone()))?,
            );
        }
        let mut forwarder = None;
        match options.log(label) {
            Some(log) => {
                fs_err::create_dir_all(files::folder_of(&log))?;
                let log =
                    fs_err::OpenOptions::new().create(true).append(true).open(log)?.into_file();
                command.stdout(log.try_clone()?).stderr(log)
            }
            None => {
                let (reader, writer) = std::io::pipe()?;
                forwarder = Some(forward_lines(reader, options));
                command.stdout(writer.try_clone()?).stderr(writer)
            }
        };
        let child = command.spawn();
        let child = child.context(format_args!("cannot start `{}`", program.path.display()))?;
        let process = Process { child, channel: BufReader::new(ours), forwarder };
        Ok(Self { options, label: label.to_owned(), process, hello: None })
    }

    /// Keeps it alive, with nothing more to ask of it.
    pub fn into_process(self) -> Process {
        self.process
    }

    pub fn hello(&mut self) -> Result<&Hello> {
        let hello = match self.hello.take() {
            Some(hello) => hello,
            None => read_hello(&self.line(self.options.run_timeout())?)?,
        };
        Ok(self.hello.insert(hello))
    }

    pub fn ask<A: Ask>(&mut self, request: A, timeout: Duration) -> Result<A::Answer> {
        let request: Request = match &self.hello()?.options {
            Some(known) => fit_request(request.into(), known)?,
            None => request.into(),
        };
        self.ask_untyped(&request, timeout)
    }

    /// For the requests that only the Python worker knows.
    pub fn ask_untyped<T: DeserializeOwned>(
        &mut self,
        request: &impl Serialize,
        timeout: Duration,
    ) -> Result<T> {
        self.hello()?;
        send(self.process.channel.get_ref(), request).map_err(|_| self.death())?;
        self.receive(timeout)
    }

    /// The answer to the last request. Each sign of progress starts the timeout anew.
    fn receive<T: DeserializeOwned>(&mut self, timeout: Duration) -> Result<T> {
        loop {
            match serde_json::from_slice(&self.line(timeout)?)
                .context("the worker's answer cannot be read")
                .or_help(
                    "if the bench binary is of a later release, install cargo-trtbench again",
                )? {
                Reply::Done(answer) => return Ok(answer),
                Reply::Failed(error) => return Err(self.with_log(error)),
                Reply::Progress(text) => {
                    (self.options.observer)(Notice::Progress { label: &self.label, text: &text })
                }
            }
        }
    }

    fn line(&mut self, timeout: Duration) -> Result<Vec<u8>> {
        let (began, mut line) = (Instant::now(), Vec::new());
        loop {
            self.options.check_interrupt()?;
            match self.process.channel.read_until(b'\n', &mut line) {
                Ok(_) if line.ends_with(b"\n") => return Ok(line),
                Err(error)
                    if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
                _ => return Err(self.death()),
            }
            if began.elapsed() > timeout {
                let hung = error!("the worker hung: it gave no answer in {timeout:.0?}"; "if it is only slow, raise --timeout");
                return Err(self.with_log(hung.with_code(ErrorCode::Hung)));
            }
        }
    }

    fn death(&mut self) -> Error {
        let status = self.process.end();
        let how = status.map_or("unknown cause".to_owned(), |status| status.to_string());
        let help = match status.is_some_and(system::was_killed) {
            true => "the system may have run out of memory",
            false => "run it with -v to see what it printed",
        };
        let last = self.options.log(&self.label).and_then(|log| last_line(&log));
        let last = last.map(|line| format!("; its last words were: {line}")).unwrap_or_default();
        self.with_log(
            error!("the worker crashed ({how}){last}"; "{help}").with_code(ErrorCode::Crashed),
        )
    }

    fn with_log(&self, error: Error) -> Error {
        let log = self
            .options
            .log(&self.label)
            .filter(|log| log.metadata().is_ok_and(|log| log.len() > 0));
        let Some(log) = log.map(|log| format!("the full log is in `{}`", log.display())) else {
            return error;
        };
        let help = error.help().map_or(log.clone(), |help| format!("{help}; {log}"));
        error.with_help(help)
    }
}

impl Process {
    fn end(&mut self) -> Option<ExitStatus> {
        // Once the child has been waited for, its number may belong to another process.
        if matches!(self.child.try_wait(), Ok(None)) {
            system::kill_group(&self.child);
        }
        let status = self.child.wait().ok();
        if let Some(forwarder) = self.forwarder.take() {
            // A child of the worker may hold the pipe open, so this wait must be bounded.
            let deadline = Instant::now() + LAST_LINES;
            while !forwarder.is_finished() && Instant::now() < deadline {
                std::thread::sleep(Duration::from_millis(1));
            }
        }
        status
    }
}

/// Hands each line of a worker's output to the observer, which decides how text may be shown.
fn forward_lines(output: PipeReader, options: &Options) -> JoinHandle<()> {
    let observer = Arc::clone(&options.observer);
    std::thread::spawn(move || {
        for line in BufReader::new(output).split(b'\n').map_while(|line| line.ok()) {
            observer(Notice::Printed { line: &String::from_utf8_lossy(&line) });
        }
    })
}

fn last_line(log: &Path) -> Option<String> {
    let text = String::from_utf8_lossy(&fs_err::read(log).ok()?).into_owned();
    Some(gist(text.lines().map(str::trim).rfind(|line| !line.is_empty())?))
}

/// ONNX Runtime starts an exception's text with its C++ signature, so the end of a line says most.
fn gist(line: &str) -> String {
    const LONGEST: usize = 400;
    let after_signature = line.split_once(" [with ").and_then(|(_, rest)| rest.split_once("] "));
    let line = after_signature.map_or(line, |(_, message)| message);
    let start = line.floor_char_boundary(line.len().saturating_sub(LONGEST));
    format!("{}{}", if start > 0 { "…" } else { "" }, &line[start..])
}

impl Drop for Process {
    fn drop(&mut self) {
        self.end();
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_crash_keeps_its_message_and_loses_its_signature() {
        let signature = "what(): cuda_call.cc:129 void ns::CudaCall(ERRTYPE, const char*) [with ERRTYPE = cudaError; bool THRW = true]";
        let message = "CUDA failure 800: operation not permitted ; expr=cudaFreeHost(p);";
        assert_eq!(super::gist(&format!("{signature} {message}")), message);
        assert!(super::gist(&format!("{}{message}", "é".repeat(900))).ends_with(message));
    }
}
