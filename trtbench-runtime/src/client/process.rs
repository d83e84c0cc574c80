//! Starts a worker process, sends it requests with a timeout, and makes sure that it ends.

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

use super::options::{Notice, Options};

/// How often a waiting client checks for a timeout and for Ctrl-C.
pub const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// How long to wait for the last output of a worker that has ended.
const LAST_OUTPUT_WAIT: Duration = Duration::from_millis(200);

/// The command that starts a worker.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Program {
    pub path: PathBuf,
    pub args: Vec<OsString>,
    pub env: Vec<(OsString, OsString)>,
    /// The variables that only one side of a comparison has. They win over `env`.
    pub overrides: Vec<(OsString, OsString)>,
    /// The working directory. A bench binary runs in its package's folder, as it does under cargo.
    pub folder: Option<PathBuf>,
    /// Folders with shared libraries, which are searched after the user's own library path.
    pub library_folders: Vec<PathBuf>,
}

impl Program {
    /// The program that is running.
    pub fn current() -> Result<Self> {
        Ok(Self { path: std::env::current_exe()?, ..Self::default() })
    }

    /// The command that starts this program as a worker, without its standard streams.
    fn worker_command(&self) -> Result<Command> {
        let mut command = self.command()?;
        command.env(WORKER_VARIABLE, WORKER_VALUE);
        // ONNX Runtime starts its telemetry before any option can turn that off.
        command.env("ORT_DISABLE_TELEMETRY", "1");
        Ok(command)
    }

    /// The command that starts this program with its arguments, variables and folder.
    pub fn command(&self) -> Result<Command> {
        let mut command = Command::new(&self.path);
        command.args(&self.args).envs(self.env.clone()).envs(self.overrides.clone());
        if let Some(folder) = &self.folder {
            command.current_dir(folder);
        }
        if !self.library_folders.is_empty() {
            command.env("LD_LIBRARY_PATH", self.library_path()?);
        }
        Ok(command)
    }

    /// The user's `LD_LIBRARY_PATH`, followed by the program's library folders.
    fn library_path(&self) -> Result<OsString> {
        let mut variables = self.env.iter().chain(&self.overrides);
        let users_path = match variables.rfind(|(name, _)| name == "LD_LIBRARY_PATH") {
            Some((_, value)) => value.clone(),
            None => std::env::var_os("LD_LIBRARY_PATH").unwrap_or_default(),
        };
        let mut folders: Vec<PathBuf> = std::env::split_paths(&users_path).collect();
        folders.retain(|folder| !folder.as_os_str().is_empty());
        folders.extend_from_slice(&self.library_folders);
        Ok(std::env::join_paths(folders)?)
    }
}

/// The client's connection to a running worker.
pub struct Worker<'a> {
    options: &'a Options,
    /// Names what the worker works on, in progress reports and in the name of its log file.
    label: String,
    process: Process,
    /// The worker's first message, once it has been read.
    hello: Option<Hello>,
}

/// A worker's process, which ends when this is dropped.
pub struct Process {
    child: Child,
    channel: BufReader<Socket>,
    /// The thread that passes the worker's output to the observer, if the worker has no log file.
    forwarder: Option<JoinHandle<()>>,
}

impl<'a> Worker<'a> {
    /// Starts a worker without waiting for it, so that several workers can start in parallel.
    pub fn start(program: &Program, label: &str, options: &'a Options) -> Result<Self> {
        let mut command = program.worker_command()?;
        let socket = system::connect(&mut command)?;
        socket.set_read_timeout(Some(POLL_INTERVAL))?;
        let forwarder = redirect_output(&mut command, label, options)?;
        let child = command.spawn();
        let child = child.context(format_args!("cannot start `{}`", program.path.display()))?;
        let process = Process { child, channel: BufReader::new(socket), forwarder };
        Ok(Self { options, label: label.to_owned(), process, hello: None })
    }

    /// Returns the worker's process, to keep it alive when there are no more requests.
    pub fn into_process(self) -> Process {
        self.process
    }

    pub fn process_id(&self) -> u32 {
        self.process.child.id()
    }

    /// Waits for the worker's first message, which lists its backends and options.
    pub fn hello(&mut self) -> Result<&Hello> {
        let hello = match self.hello.take() {
            Some(hello) => hello,
            None => read_hello(&self.read_line(self.options.run_timeout())?)?,
        };
        Ok(self.hello.insert(hello))
    }

    /// Sends a request, adapted to the options that the worker knows, and waits for the answer.
    pub fn ask<A: Ask>(&mut self, request: A, timeout: Duration) -> Result<A::Answer> {
        let request: Request = match &self.hello()?.options {
            Some(known) => fit_request(request.into(), known)?,
            None => request.into(),
        };
        self.ask_untyped(&request, timeout)
    }

    /// Sends any JSON value as a request. The requests that only the Python worker knows need this.
    pub fn ask_untyped<T: DeserializeOwned>(
        &mut self,
        request: &impl Serialize,
        timeout: Duration,
    ) -> Result<T> {
        self.hello()?;
        send(self.process.channel.get_ref(), request).map_err(|_| self.crash_error())?;
        self.receive(timeout)
    }

    /// Waits for the answer to the last request. Each progress report restarts the timeout.
    fn receive<T: DeserializeOwned>(&mut self, timeout: Duration) -> Result<T> {
        loop {
            let line = self.read_line(timeout)?;
            let reply = serde_json::from_slice(&line)
                .context("the worker's answer cannot be read")
                .or_help(
                    "if the bench binary is of a later release, install cargo-trtbench again",
                )?;
            match reply {
                Reply::Done(answer) => return Ok(answer),
                Reply::Failed(error) => return Err(self.point_to_log(error)),
                Reply::Progress(text) => {
                    (self.options.observer)(Notice::Progress { label: &self.label, text: &text })
                }
            }
        }
    }

    /// Reads one message. Fails if the worker ends, the timeout passes or the user presses Ctrl-C.
    fn read_line(&mut self, timeout: Duration) -> Result<Vec<u8>> {
        let began = Instant::now();
        let mut line = Vec::new();
        loop {
            self.options.check_interrupt()?;
            match self.process.channel.read_until(b'\n', &mut line) {
                Ok(_) if line.ends_with(b"\n") => return Ok(line),
                Err(error)
                    if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
                _ => return Err(self.crash_error()),
            }
            if began.elapsed() > timeout {
                let hung = error!(
                    "the worker hung: it gave no answer in {timeout:.0?}";
                    "if it is only slow, raise --timeout"
                );
                return Err(self.point_to_log(hung.with_code(ErrorCode::Hung)));
            }
        }
    }

    /// Ends a worker whose socket has closed, and describes how it crashed.
    fn crash_error(&mut self) -> Error {
        let status = self.process.end();
        let cause = status.map_or("unknown cause".to_owned(), |status| status.to_string());
        let mut message = format!("the worker crashed ({cause})");
        if let Some(log) = self.options.log_file(&self.label)
            && let Some(line) = last_line(&log)
        {
            message.push_str(&format!("; the last line that it printed was: {line}"));
        }
        let help = if status.is_some_and(system::was_killed) {
            "the system may have run out of memory"
        } else {
            "run it with -v to see what it printed"
        };
        self.point_to_log(Error::new(message).with_help(help).with_code(ErrorCode::Crashed))
    }

    /// Adds the path of the worker's log file to an error's help, unless the log is empty.
    fn point_to_log(&self, error: Error) -> Error {
        let Some(log) = self.options.log_file(&self.label) else { return error };
        let has_content = log.metadata().is_ok_and(|metadata| metadata.len() > 0);
        if !has_content {
            return error;
        }
        let pointer = format!("the full log is in `{}`", log.display());
        let help = match error.help() {
            Some(help) => format!("{help}; {pointer}"),
            None => pointer,
        };
        error.with_help(help)
    }
}

impl Process {
    /// Kills the process if it is still running, and returns its exit status.
    fn end(&mut self) -> Option<ExitStatus> {
        // Once the child has been waited for, its process id may belong to another process.
        if matches!(self.child.try_wait(), Ok(None)) {
            system::kill_group(&self.child);
        }
        let status = self.child.wait().ok();
        if let Some(forwarder) = self.forwarder.take() {
            // A child of the worker may hold the pipe open, so this wait must be bounded.
            let deadline = Instant::now() + LAST_OUTPUT_WAIT;
            while !forwarder.is_finished() && Instant::now() < deadline {
                std::thread::sleep(Duration::from_millis(1));
            }
        }
        status
    }
}

/// Sends a command's output to the log file for `label`. If no logs are kept, starts a thread that
/// passes the output to the observer, and returns that thread.
fn redirect_output(
    command: &mut Command,
    label: &str,
    options: &Options,
) -> Result<Option<JoinHandle<()>>> {
    if let Some(path) = options.log_file(label) {
        fs_err::create_dir_all(files::folder_of(&path))?;
        let log = fs_err::OpenOptions::new().create(true).append(true).open(path)?.into_file();
        command.stdout(log.try_clone()?).stderr(log);
        return Ok(None);
    }
    let (reader, writer) = std::io::pipe()?;
    command.stdout(writer.try_clone()?).stderr(writer);
    Ok(Some(forward_lines(reader, options)))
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

/// The last line of a log file that is not blank, shortened for an error message.
fn last_line(log: &Path) -> Option<String> {
    let text = String::from_utf8_lossy(&fs_err::read(log).ok()?).into_owned();
    let line = text.lines().map(str::trim).rfind(|line| !line.is_empty())?;
    Some(shorten(line))
}

/// Keeps the end of a line. ONNX Runtime starts an exception's text with a long C++ signature, and
/// the cause comes last.
fn shorten(line: &str) -> String {
    const MAX_BYTES: usize = 400;
    let after_signature = line.split_once(" [with ").and_then(|(_, rest)| rest.split_once("] "));
    let line = after_signature.map_or(line, |(_, message)| message);
    let start = line.floor_char_boundary(line.len().saturating_sub(MAX_BYTES));
    let ellipsis = if start > 0 { "…" } else { "" };
    format!("{ellipsis}{}", &line[start..])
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
        assert_eq!(super::shorten(&format!("{signature} {message}")), message);
        assert!(super::shorten(&format!("{}{message}", "é".repeat(900))).ends_with(message));
    }
}
