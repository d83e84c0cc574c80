//! What a watch of the memory needs from the code that it watches.

use trtbench_protocol::error::Result;

/// Counts the calls of a process, and knows which inputs they have had.
#[derive(Default)]
pub struct CallLog {
    pub count: u64,
    is_used: Vec<bool>,
    /// The inputs that have been used, in the order of their first use.
    used: Vec<usize>,
}

impl CallLog {
    pub fn note_input(&mut self, input: usize) {
        if input >= self.is_used.len() {
            self.is_used.resize(input + 1, false);
        }
        if !std::mem::replace(&mut self.is_used[input], true) {
            self.used.push(input);
        }
    }

    pub(super) fn used_inputs(&self) -> usize {
        self.used.len()
    }

    /// The input of a watch's next call. A new input may fill a cache, so the used ones take turns.
    pub(super) fn next_input(&self) -> usize {
        let turn = self.count as usize % self.used.len().max(1);
        self.used.get(turn).copied().unwrap_or(0)
    }
}

/// The user's code, ready to be called untimed.
pub trait Repeatable {
    /// The log of all calls so far, timed or not.
    fn log(&self) -> &CallLog;

    /// Makes one call on this input, and waits for the work that it left on the GPU.
    fn repeat(&mut self, input: usize) -> Result<()>;

    /// The bytes in use on the whole GPU, or `None` if the code has no CUDA context.
    fn card_memory(&self) -> Option<u64>;
}
