//! [`Run`], the argument of a timed closure.

use trtbench_protocol::error::{Error, Result, error, quoted};

use crate::backend::Engine;
use crate::gpu::{Buffer, Stream};

/// The body's timed closure.
pub type Closure<'a> = &'a mut dyn FnMut(&mut Run<'_>) -> Result<()>;

/// The engine and the stream, as a timed closure sees them.
///
/// Handles are raw, so that any CUDA crate can use them.
pub struct Run<'a> {
    pub(super) engine: Option<&'a mut (dyn Engine + 'static)>,
    pub(super) stream: Option<&'a Stream>,
}

impl<'a> Run<'a> {
    /// Queues one inference on the stream. A CPU backend runs it at once.
    pub fn infer(&mut self) -> Result<()> {
        self.engine.as_mut().ok_or_else(no_engine)?.enqueue()
    }

    /// The stream that is timed. A CPU backend has none.
    pub fn stream(&self) -> Result<&'a Stream> {
        self.stream.ok_or_else(|| {
            error!(
                "the closure needs a CUDA stream, but this backend runs on the CPU";
                "run it on a GPU backend"
            )
        })
    }

    /// The memory of an input. When the closure starts, it holds the current input set.
    pub fn input(&self, name: &str) -> Result<&Buffer> {
        find(self.engine.as_ref().ok_or_else(no_engine)?.inputs(), "input", name)
    }

    /// The memory of an output. If its size depends on the data, ask again after each `infer`.
    pub fn output(&self, name: &str) -> Result<&Buffer> {
        find(self.engine.as_ref().ok_or_else(no_engine)?.outputs(), "output", name)
    }
}

fn no_engine() -> Error {
    error!("this benchmark has no engine"; "add `model = \"...\"` to its attribute")
}

/// Finds a buffer by name. `role` is `input` or `output`, for the error message.
pub(super) fn find<'a>(buffers: &'a [Buffer], role: &str, name: &str) -> Result<&'a Buffer> {
    buffers.iter().find(|buffer| buffer.name() == name).ok_or_else(|| {
        let names = quoted(buffers.iter().map(Buffer::name));
        error!("the model has no {role} `{name}`"; "its {role}s are {names}")
    })
}
