//! The names of the inputs and outputs that have a meaning of their own.

/// The input in which a 0 marks padding. Masks of other names may mark it with a 1.
pub const MASK_INPUT: &str = "attention_mask";
/// The output with a decoder's scores.
pub const LOGITS: &str = "logits";
/// The output that the accuracy check adds to a decoder's own: `[batch, tokens, words]`, from each step of
/// a generation.
pub const LOGITS_OF_EACH_TOKEN: &str = "logits of each token";

/// The model's output whose traits and options apply to a checked output.
pub fn model_output(checked: &str) -> &str {
    if checked == LOGITS_OF_EACH_TOKEN { LOGITS } else { checked }
}
