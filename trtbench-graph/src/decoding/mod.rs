//! Feeds a decoder from step to step. The engines and the CPU's reference share this code, so
//! [`Decoding::whole_sequences`] gives the inputs for a check of it that uses no cache.

mod feed;
mod fixed_feed;
mod on_cpu;
mod tokens;

pub use feed::{complete_prompt, encoder_output_feeds, step_inputs};
pub use fixed_feed::{FixedFeed, NEXT_TOKEN, Rows, Source, Write, new_entries_name};
pub use on_cpu::{Decoding, Evaluate, Generated};
pub use tokens::{Tokens, last_logits, likeliest_token, likeliest_tokens};
