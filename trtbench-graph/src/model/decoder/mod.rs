//! Recognises a decoder with a KV cache, and lays out its first step, which reads the prompt.

mod fit;
mod prompt;
mod roles;

pub use fit::check_fit;
pub(super) use prompt::configure_inputs;
pub use roles::{DEFAULT_TOKENS, IDS_NAMES, recognise};
