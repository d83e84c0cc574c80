//! The backend `tensorrt-py`. Its worker builds and runs, and the cache is kept here.

use std::path::Path;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::json;
use trtbench_protocol::backend::wheels::rtx_caveat;
use trtbench_protocol::backend::{Backend, Info};
use trtbench_protocol::cache::{self, Digest, Key};
use trtbench_protocol::error::Result;
use trtbench_protocol::job::{Built, BuiltJob, PreparedJob};
use trtbench_protocol::record::Layer;
use trtbench_protocol::spec::Source;
use trtbench_protocol::warning::{Warning, WarningCode};
use trtbench_runtime::client::plan_file::Header;
use trtbench_runtime::client::{
    Access, Benchmark, Client, Host, Placement, Program, Ready, engines, inspector, timed_layers,
};

use crate::side::python::Python;
use crate::side::python::binding::{Binding, Package};

const KERNELS_FILE: &str = "kernels.bin";

pub fn build(
    python: &Python,
    client: &Client,
    benchmark: &Benchmark,
    to_run: bool,
) -> Result<Ready> {
    let mut program = benchmark.placement.host.program.clone();
    let binding = match &benchmark.spec.settings.source {
        Some(Source::Engine(plan)) => {
            let (binding, fix) = python.opener(client, plan)?;
            program.env.push(("TRTBENCH_PLAN_FIX".into(), fix.into()));
            binding
        }
        _ => python.builder(client)?,
    };
    program.env.push(("TRTBENCH_TENSORRT".into(), binding.package.module().into()));
    let is_rtx = binding.package == Package::Rtx;
    let info =
        Info { builds_on_gpu: !is_rtx, ..Backend::TensorRtPy.info(benchmark.placement.clock) };
    let host = Arc::new(Host { program, backends: vec![info] });
    let builder = |program: &Program, job: &PreparedJob| build_plan(client, binding, program, job);
    let placement = Placement { host, ..benchmark.placement.clone() };
    let mut ready =
        client.build_with(&Benchmark { placement, ..benchmark.clone() }, to_run, &builder)?;
    if is_rtx && to_run {
        keep_kernels(client, binding, &mut ready)?;
    }
    Ok(ready)
}

fn build_plan(
    client: &Client,
    binding: &Binding,
    program: &Program,
    job: &PreparedJob,
) -> Result<Built> {
    let graph = &job.prepared.graph;
    let compile = |path: &Path| {
        engines::check_tensorrt_inputs(job)?;
        if binding.package == Package::Rtx {
            engines::check_rtx_graph(job, binding.number())?;
        }
        let timings = cache::root()?.join("timings");
        fs_err::create_dir_all(&timings)?;
        let gpu = job.gpu.as_ref().map(|gpu| &gpu.name);
        let timings = timings.join(
            Key::new("timings")
                .field("gpu", &gpu)
                .field("library", &binding.name())
                .digest()
                .to_string(),
        );
        let request = json!({"build_plan": [job, path, timings, engines::unrelated_axes(job)?]});
        let refusal: Option<String> = client.ask_python(program, &job.spec.id.0, &request)?;
        refusal.map_or(Ok(()), |why| {
            Err(engines::blame(&binding.name(), &graph.path, &why, "try `ort-cuda`"))
        })
    };
    let key = || Ok(engines::key(job, &binding.libraries)?.field("binding", &binding.name()));
    let built = engines::plan(job, key, compile)?;
    Ok(Built { warnings: warnings(binding, job), ..built })
}

fn warnings(binding: &Binding, job: &PreparedJob) -> Vec<Warning> {
    let mut warnings = job.spec.unused_options();
    if binding.package == Package::Rtx {
        warnings.extend(
            rtx_caveat(job.gpu.as_ref(), false).map(|text| WarningCode::OtherCompiler.says(text)),
        );
    } else if !job.spec.settings.build.target_gpus.is_empty() {
        warnings
            .push(WarningCode::UnusedOption.says("`target-gpu` has no effect on full TensorRT"));
    }
    warnings
}

/// TensorRT-RTX compiles kernels as it loads a plan. That is done once, for all later processes.
fn keep_kernels(client: &Client, binding: &Binding, ready: &mut Ready) -> Result<()> {
    let Some(job) = ready.job.engine() else { return Ok(()) };
    Header::read(&job.built.path)?.check_gpu(&job.built.path, job.gpu.as_ref())?;
    let libraries: Vec<Digest> =
        binding.libraries.iter().map(|it| Digest::of_file(it)).collect::<Result<_>>()?;
    let key = Key::new("kernels")
        .field("engine", &job.built.engine.key)
        .field("shapes", &job.prepared.inputs.shapes.run)
        .field("library", &libraries)
        .field("gpu", &job.gpu.as_ref().map(|gpu| (&gpu.name, &gpu.driver)));
    let _lock = client.lock(job.clock, Access::Shared)?;
    let entry = key.get_or_create(&job.spec.id.0, |folder| {
        let request = json!({"compile_kernels": [job, folder.join(KERNELS_FILE)]});
        client.ask_python::<()>(&ready.program, &job.spec.id.0, &request)
    })?;
    ready.program.env.push(("TRTBENCH_KERNELS".into(), entry.folder.join(KERNELS_FILE).into()));
    Ok(())
}

/// The caller holds the device's lock.
pub fn profile(client: &Client, program: &Program, job: &BuiltJob) -> Result<Vec<Layer>> {
    #[derive(Deserialize)]
    struct Timed {
        described: String,
        counts: Vec<usize>,
        totals: Vec<f64>,
    }
    let timed: Timed = client.ask_python(program, &job.spec.id.0, &json!({"time_layers": job}))?;
    let mut layers = inspector::layers(&timed.described, timed.counts)?;
    layers.retain(|(_, nodes)| *nodes > 0);
    Ok(timed_layers(layers, &timed.totals))
}
