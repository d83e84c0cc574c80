//! A tiny decoder whose next token depends on its cache, its mask and its position.

use super::*;

pub const WORDS: usize = 31;

/// It chooses the sum of all tokens so far, of their number and of the last position, modulo `WORDS`.
pub fn decoder(present: &str) -> Net {
    let one_hot = Vec::from_iter((0..WORDS * WORDS).map(|at| f32::from(at / WORDS == at % WORDS)));
    let sum = |from: &str, to: &str| Node::new("ReduceSum", &[from, "one"], to);
    (Net::new().input("input_ids", Int64, "batch_size,sequence_length"))
        .input("attention_mask", Int64, "batch_size,past_sequence_length + 1")
        .input("position_ids", Int64, "batch_size,sequence_length")
        .input("past_key_values.0.key", Float32, "batch_size,past_sequence_length")
        .constant("one", &[1], &[1_i64])
        .constant("words", &[], &[WORDS as i64])
        .constant("table", &[WORDS, WORDS], &one_hot)
        .cast("input_ids", Float32, "new")
        .node(Node::new("Concat", &["past_key_values.0.key", "new"], present).with_int("axis", 1))
        .node(sum(present, "float_total"))
        .cast("float_total", Int64, "total")
        .node(sum("attention_mask", "count"))
        .op("Add", &["total", "count"], "both")
        .op("Add", &["both", "position_ids"], "all")
        .op("Mod", &["all", "words"], "choice")
        .op("Gather", &["table", "choice"], "logits")
        .output("logits", Float32)
        .output(present, Float32)
}

/// What it generates after a prompt.
pub fn continuation(prompt: &[i64], count: usize) -> Vec<i64> {
    let mut all = prompt.to_vec();
    (0..count).for_each(|_| {
        all.push((all.iter().sum::<i64>() + 2 * all.len() as i64 - 1) % WORDS as i64)
    });
    all.split_off(prompt.len())
}

/// Completes `net` into a decoder that chooses the sum of its tokens so far and of the value `term`, modulo
/// `WORDS`. The nodes of `net` may read `ids`, `one`, `zero` and `present.0.key`.
pub fn summing(net: Net) -> Net {
    let one_hot = Vec::from_iter((0..WORDS * WORDS).map(|at| f32::from(at / WORDS == at % WORDS)));
    net.input("input_ids", Int64, "b,new")
        .input("past_key_values.0.key", Float32, "b,past")
        .constant("one", &[1], &[1_i64])
        .constant("zero", &[], &[0_f32])
        .constant("words", &[], &[WORDS as i64])
        .constant("table", &[WORDS, WORDS], &one_hot)
        .cast("input_ids", Float32, "ids")
        .node(
            Node::new("Concat", &["past_key_values.0.key", "ids"], "present.0.key")
                .with_int("axis", 1),
        )
        .op("ReduceSum", &["present.0.key", "one"], "sum")
        .op("Mul", &["ids", "zero"], "blank")
        .op("Sum", &["sum", "blank", "term"], "all")
        .cast("all", Int64, "whole")
        .op("Mod", &["whole", "words"], "choice")
        .op("Gather", &["table", "choice"], "logits")
        .output("logits", Float32)
        .output("present.0.key", Float32)
}
