//! Looks an engine up in the cache, and builds it on a miss.

use std::path::{Path, PathBuf};
use std::time::Instant;

use trtbench_protocol::cache::{Digest, Entry, Key};
use trtbench_protocol::error::Result;
use trtbench_protocol::job::{Built, Job, PreparedJob};
use trtbench_protocol::record::EngineInfo;
use trtbench_protocol::spec::{Precision, Source};
use trtbench_protocol::units::Bytes;

use super::checks::check_gpu;

const PLAN_FILE: &str = "engine.plan";

/// The cache key of a job's engine, which covers everything that affects the engine.
///
/// Libraries are identified by their content instead of their version, so a cache hit opens none.
pub fn key(job: &PreparedJob, libraries: &[PathBuf]) -> Result<Key> {
    let prepared = &job.prepared;
    // Plugins are identified by their content too, so their paths are taken out of the options.
    let mut options = job.spec.settings.build.clone();
    let plugin_paths = std::mem::take(&mut options.plugins);
    let plugins = digests(&plugin_paths)?;
    let key = Key::new("engines")
        .field("backend", &job.spec.backend)
        .field("graph", &prepared.graph.digest)
        .field("precision", &job.precision())
        .field("shapes", &(&prepared.inputs.shapes.ranges, &prepared.inputs.shape_values))
        .field("options", &(options, plugins))
        .field("libraries", &digests(libraries)?)
        .field("gpu", &job.gpu.as_ref().map(|gpu| (&gpu.name, gpu.compute_capability)));
    Ok(match &job.variables {
        Some(variables) => key.field("variables", variables),
        None => key,
    })
}

/// The key of TensorRT's timing cache. Builds share one only if the same kernels are open to them:
/// on one model of GPU, with one release of the `library`, and with TF32 allowed or not.
pub fn timings_key(job: &Job, library: &str) -> Key {
    let tf32 = (job.precision() != Precision::Fp32, std::env::var("NVIDIA_TF32_OVERRIDE").ok());
    Key::new("timings")
        .field("gpu", &job.gpu.as_ref().map(|gpu| &gpu.name))
        .field("library", &library)
        .field("tf32", &tf32)
        .field("variables", &job.variables)
}

fn digests(paths: &[PathBuf]) -> Result<Vec<Digest>> {
    paths.iter().map(|path| Digest::of_file(path)).collect()
}

/// Returns the cache entry for `key`. On a miss, `build` is called to fill the entry's folder.
///
/// The entry's metadata is the build time in milliseconds.
pub fn cached(job: &Job, key: &Key, build: impl FnOnce(&Path) -> Result<()>) -> Result<Entry<f64>> {
    key.get_or_create(&job.spec.id.0, |folder| {
        let began = Instant::now();
        build(folder)?;
        Ok(began.elapsed().as_secs_f64() * 1e3)
    })
}

/// Returns the job's TensorRT plan, which is either the user's prebuilt plan or one from the cache.
///
/// On a cache miss, `build` must write the plan to the path that it is given.
pub fn plan(
    job: &PreparedJob,
    key: impl FnOnce() -> Result<Key>,
    build: impl FnOnce(&Path) -> Result<()>,
) -> Result<Built> {
    check_gpu(job)?;
    if matches!(job.spec.settings.source, Some(Source::Engine(_))) {
        let prebuilt = &job.prepared.graph;
        return describe_plan(prebuilt.path.clone(), prebuilt.digest.clone());
    }
    let entry = cached(job, &key()?, |folder| build(&folder.join(PLAN_FILE)))?;
    let mut built = describe_plan(entry.folder.join(PLAN_FILE), entry.key)?;
    built.engine.cached = entry.cached;
    built.engine.build_ms = Some(entry.meta);
    Ok(built)
}

/// Describes an existing plan file, as one that did not have to be built and has no build time.
fn describe_plan(path: PathBuf, key: Digest) -> Result<Built> {
    let engine = EngineInfo {
        key,
        cached: true,
        path: Some(path.clone()),
        bytes: Bytes(fs_err::metadata(&path)?.len()),
        build_ms: None,
        load_ms: None,
    };
    Ok(Built {
        engine,
        path,
        side_files: Vec::new(),
        context_model: None,
        emulated: false,
        warnings: Vec::new(),
    })
}
