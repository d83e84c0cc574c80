//! The worker's end of the socket, on which it receives requests and sends replies.

use std::io::{BufRead, BufReader};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde::Serialize;
use trtbench_protocol::error::{Context, Error, ErrorCode, Result, catching, error};
use trtbench_protocol::progress;
use trtbench_protocol::request::{Ask, Hello, PADS_BATCHES, PROTOCOL, Reply, Request, send};
use trtbench_protocol::spec::options;
use trtbench_protocol::system::{self, Socket};

use crate::{backend, panics};

/// Ends the process at once, with any processes that the benchmark started. No destructors run,
/// because libraries can hang in them.
pub fn exit_now() -> ! {
    system::kill_own_group();
    std::process::exit(1)
}

/// The sending half of the connection. Each request gets one reply, whichever thread sends it.
struct Replies {
    socket: Socket,
    state: Mutex<ReplyState>,
}

#[derive(Default)]
struct ReplyState {
    /// Whether the client is waiting for a reply.
    is_awaited: bool,
    /// The first panic of the user's code, which is the reply to every request from then on.
    panic: Option<Error>,
}

impl Replies {
    fn state(&self) -> MutexGuard<'_, ReplyState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Sends the reply to the current request, unless a panic has taken its place.
    fn send(&self, reply: &Reply<impl Serialize>) -> Result<()> {
        let mut state = self.state();
        if state.panic.is_some() {
            return Ok(());
        }
        state.is_awaited = false;
        send(&self.socket, reply)
    }

    fn note_request(&self) {
        let mut state = self.state();
        state.is_awaited = true;
        self.reply_with_panic(&mut state);
    }

    fn note_panic(&self, panic: Error) {
        let mut state = self.state();
        state.panic.get_or_insert(panic);
        self.reply_with_panic(&mut state);
    }

    /// Does not wait for the main thread, which may be waiting for the thread that panicked.
    fn reply_with_panic(&self, state: &mut ReplyState) {
        if state.is_awaited
            && let Some(panic) = state.panic.clone()
        {
            state.is_awaited = false;
            // A failure means that the client is gone, which the reading thread handles.
            let _ = send(&self.socket, &Reply::<()>::Failed(panic));
        }
    }
}

/// The connection to the client.
pub struct Channel {
    replies: Arc<Replies>,
    /// The lines that the reading thread has received.
    requests: Receiver<String>,
}

impl Channel {
    /// Takes over the socket, greets the client and starts to read its requests.
    pub fn open() -> Result<Self> {
        let socket = system::take_socket()?;
        let hello = Hello {
            protocol: PROTOCOL,
            version: env!("CARGO_PKG_VERSION").to_owned(),
            backends: backend::all().iter().map(|backend| backend.info()).collect(),
            options: Some([options::names(), vec![PADS_BATCHES.to_owned()]].concat()),
            checks_apps: true,
        };
        send(&socket, &hello)?;

        let reader = socket.try_clone()?;
        let progress_writer = socket.try_clone()?;
        let (sender, requests) = mpsc::channel();
        let replies = Arc::new(Replies { socket, state: Mutex::default() });
        let readers_replies = Arc::clone(&replies);
        // A separate thread notices that the client was killed even in the middle of a long step.
        std::thread::spawn(move || {
            forward_requests(reader, &sender, &readers_replies);
            exit_now();
        });
        progress::listen(move |text| {
            // A failure means that the client is gone, which the reading thread handles.
            let _ = send(&progress_writer, &Reply::<()>::Progress(text));
        });
        let hooks_replies = Arc::clone(&replies);
        panics::listen(move |panic| hooks_replies.note_panic(panic));
        Ok(Self { replies, requests })
    }

    /// Waits for the next request. A request that cannot be parsed is refused and skipped.
    pub fn next(&self) -> Result<Request> {
        loop {
            let line = self.requests.recv()?;
            // All JSON is parsed with `from_slice`, because `from_str` would compile a second copy
            // of every deserializer.
            let parsed = serde_json::from_slice(line.as_bytes())
                .context("the bench binary does not understand the request")
                .or_help("run `cargo update trtbench-runtime`");
            match parsed {
                Ok(request) => return Ok(request),
                Err(error) => self.refuse(error.with_code(ErrorCode::UnknownOption))?,
            }
        }
    }

    /// Replies to the current request with an error.
    pub fn refuse(&self, error: Error) -> Result<()> {
        self.replies.send(&Reply::<()>::Failed(error))
    }

    /// Replies that this worker cannot handle the current request.
    pub fn refuse_unsupported(&self) -> Result<()> {
        self.refuse(error!(
            "the request needs a loaded benchmark or a backend, which this worker does not have"
        ))
    }

    /// Runs `step` on the request, and replies with its answer, its error or its panic.
    pub fn answer<A: Ask>(
        &self,
        request: &A,
        step: impl FnOnce(&A) -> Result<A::Answer>,
    ) -> Result<()> {
        let reply = match catching(|| step(request)) {
            Ok(answer) => Reply::Done(answer),
            Err(error) => Reply::Failed(error),
        };
        self.replies.send(&reply)
    }
}

/// Passes each line from the socket to the main thread, until either end closes.
fn forward_requests(socket: Socket, sender: &Sender<String>, replies: &Replies) {
    for line in BufReader::new(socket).lines() {
        let Ok(line) = line else { break };
        replies.note_request();
        if sender.send(line).is_err() {
            break;
        }
    }
}
