//! What is measured of a decoder.

use serde::{Deserialize, Serialize};

use crate::cache::Digest;

/// The timing of a decoder that generates tokens. Times include the choice of the token, and are the
/// host's unless they say otherwise. With several prompts, each figure is the mean over them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Generation {
    /// The number of tokens in the prompt.
    pub prompt: usize,
    /// The time to the first token, in nanoseconds. It includes the encoder, if there is one.
    pub first_token_ns: f64,
    /// The time from the prompt to the last token, in nanoseconds.
    pub total_ns: f64,
    /// The tokens per second after the first token, summed over the batch.
    pub tokens_per_second: f64,
    /// The median time of each token after the first, in order, in nanoseconds.
    pub token_ns: Vec<f64>,
    /// The GPU's time for each token after the first, in nanoseconds. The list is empty on the CPU, and
    /// where a step makes the host wait, so that events would time the host too.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gpu_token_ns: Vec<f64>,
    /// The fastest times of each prompt, if there are several.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub prompts: Vec<PromptTimes>,
    /// The hash of the encoder's model, if there is one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub encoder: Option<Digest>,
    /// The size of the KV cache, if it is fixed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cache_size: Option<usize>,
    /// Whether each step was replayed as a CUDA graph.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub replayed: bool,
    /// The token ids that greedy decoding chose for the first item of the first prompt.
    pub tokens: Vec<i64>,
    /// The number of leading tokens that the original model chooses too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub same_tokens: Option<usize>,
}

/// How long the generation from one prompt took, in nanoseconds.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct PromptTimes {
    pub first_token_ns: f64,
    /// The time of all tokens after the first.
    pub later_tokens_ns: f64,
}

impl PromptTimes {
    #[must_use]
    pub fn fastest(self, other: Self) -> Self {
        Self {
            first_token_ns: self.first_token_ns.min(other.first_token_ns),
            later_tokens_ns: self.later_tokens_ns.min(other.later_tokens_ns),
        }
    }
}

impl Generation {
    /// The GPU's mean time for a token after the first.
    pub fn mean_gpu_token_ns(&self) -> Option<f64> {
        let times = &self.gpu_token_ns;
        (!times.is_empty()).then(|| times.iter().sum::<f64>() / times.len() as f64)
    }

    /// The host's mean time for a token after the first.
    pub fn mean_token_ns(&self) -> f64 {
        self.token_ns.iter().sum::<f64>() / self.token_ns.len().max(1) as f64
    }
}
