//! Retries a build that the backend refuses, with `Attention` written out as plain operators.
//!
//! TensorRT takes that operator only in the types and sizes for which it has a fused kernel. Those
//! differ between GPUs and releases, so the backend is asked first.

use trtbench_graph::precision::with_attention_written_out;
use trtbench_protocol::error::{ErrorCode, Result};
use trtbench_protocol::job::{Built, PreparedJob};
use trtbench_protocol::spec::Source;
use trtbench_protocol::warning::WarningCode;

/// Builds a job with `build`. If attention had to be written out, the job gets the new graph.
pub fn build(
    job: &mut PreparedJob,
    build: impl Fn(&PreparedJob) -> Result<Built>,
) -> Result<Built> {
    let is_onnx = matches!(job.spec.settings.source, Some(Source::Model(_)));
    // TensorRT-RTX 1.6 crashes instead of refusing where the operands are one and the same tensor.
    let may_help = |code| is_onnx && matches!(code, ErrorCode::Refused | ErrorCode::Crashed);
    let refusal = match build(job) {
        Err(error) if may_help(error.code()) => error,
        other => return other,
    };
    let Some(graph) = with_attention_written_out(&job.prepared.graph, &job.spec.id.0)? else {
        return Err(refusal);
    };
    job.prepared.graph = graph;
    let mut built = build(job)?;
    built.warnings.push(WarningCode::AttentionWrittenOut.says(
        "the backend has no kernel for this `Attention`, so it is written out as products and a softmax",
    ));
    Ok(built)
}
