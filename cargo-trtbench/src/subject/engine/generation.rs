//! Runs a decoder's token generation, each time in a fresh worker.

use trtbench_protocol::backend::Backend;
use trtbench_protocol::device::Clock;
use trtbench_protocol::error::Result;
use trtbench_protocol::job::{BuiltJob, Job, PreparedJob};
use trtbench_protocol::record::Generation;
use trtbench_protocol::request::Generate;
use trtbench_protocol::spec::{Source, Spec};
use trtbench_runtime::client::{Client, Ready};

/// Times generation in one process. Returns `None` if the benchmark's model is not a decoder. The
/// caller holds the device's lock.
pub fn generate(client: &Client, ready: &Ready) -> Result<Option<Generation>> {
    let Some(job) = ready.job.engine().filter(|job| job.prepared.decoder.is_some()) else {
        return Ok(None);
    };
    client.ask(&ready.program, &job.spec.id.0, Generate(job.clone())).map(Some)
}

/// How many of `tokens`, from the first, the original model chooses too. Returns `None` where the
/// accuracy is not checked, or where there is no original ONNX model.
pub fn same_tokens(client: &Client, ready: &Ready, tokens: &[i64]) -> Result<Option<usize>> {
    let Some(job) = ready.job.engine() else { return Ok(None) };
    let has_original = matches!(job.spec.settings.source, Some(Source::Model(_)));
    if job.prepared.reference.is_none() || !has_original {
        return Ok(None);
    }
    let expected = client.ask(&client.own.program, &job.spec.id.0, Generate(original(job)))?.tokens;
    Ok(Some(expected.iter().zip(tokens).take_while(|(expected, got)| expected == got).count()))
}

/// The job of the unconverted model on the CPU.
fn original(built: &BuiltJob) -> BuiltJob {
    let mut spec = Spec { backend: Some(Backend::OrtCpu), precision: None, ..built.spec.clone() };
    spec.settings.build = Default::default();
    let mut prepared = built.prepared.clone();
    prepared.graph = prepared.source.clone();
    if let Some(encoder) = prepared.decoder.as_mut().and_then(|decoder| decoder.encoder.as_mut()) {
        **encoder = original(encoder);
    }
    let job = Job { spec, clock: Clock::Wall, gpu: None, variables: None };
    BuiltJob { job: PreparedJob { job, prepared }, built: built.built.clone() }
}
