//! Asks the Python worker about a PyTorch or Paddle model: its inputs, its export to ONNX, and the
//! framework's own outputs.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, PoisonError};

use trtbench_protocol::backend::Framework;
use trtbench_protocol::cache::{Digest, Key};
use trtbench_protocol::device::Clock;
use trtbench_protocol::error::{Context, ErrorCode, Result};
use trtbench_protocol::files;
use trtbench_protocol::job::{PreparedJob, Reference, Signature};
use trtbench_protocol::spec::{Declaration, Settings, Source, Spec};
use trtbench_runtime::client::{Access, Client, Program, ReferenceSource};

use super::interpreter::Python;
pub use super::requests::Description;
use super::requests::{
    self, Describe, Export, Origin, OriginKind, OriginOptions, ReadSignature, Request,
    StoredDescription,
};
use super::{hub, worker_package, zoo};

const DESCRIPTION_FILE: &str = "model.json";
const EXPORT_FILE: &str = "model.onnx";

/// Collects what the worker needs to load a benchmark's model.
fn origin(spec: &Spec) -> Origin {
    let framework = &spec.settings.framework;
    let dtypes = framework.options.get("dtypes").cloned().unwrap_or_default();
    let mut origin = Origin {
        kind: OriginKind::File,
        file: None,
        factory: None,
        name: None,
        entry: None,
        shapes: export_shapes(spec),
        opset: framework.opset,
        checkpoint: framework.checkpoint.clone(),
        weights: framework.weights.clone(),
        random_weights: framework.random_weights,
        options: OriginOptions { dtypes },
        elsewhere: None,
    };
    match &spec.settings.source {
        Some(Source::Named(name)) => {
            if let Some(entry) = zoo::entries(name).first() {
                origin.kind = OriginKind::Zoo;
                origin.entry = Some(entry);
                origin.shapes.clear();
            } else {
                origin.kind = OriginKind::Name;
                origin.name = Some(name.clone());
            }
        }
        Some(Source::Framework { file, factory }) => {
            origin.file = Some(file.clone());
            origin.factory = factory.clone();
            if matches!(files::extension(file).as_str(), "json" | "pdmodel") {
                origin.kind = OriginKind::Paddle;
                origin.shapes.clear();
            }
        }
        _ => {}
    }
    origin
}

/// A benchmark's input shapes, each with a batch of 1. The batch axis stays open in the export, so
/// that all batch sizes share one export.
fn export_shapes(spec: &Spec) -> BTreeMap<String, Vec<usize>> {
    let mut shapes = BTreeMap::new();
    for (name, shape) in &spec.shapes {
        let mut sizes = shape.to_vec();
        if let Some(batch) = sizes.first_mut() {
            *batch = 1;
        }
        shapes.insert(name.clone(), sizes);
    }
    shapes
}

/// Sends a request to a worker that sees no GPU, so that it cannot disturb a measurement there.
fn ask_on_cpu<R: Request>(
    client: &Client,
    mut program: Program,
    label: &str,
    request: R,
) -> Result<R::Answer> {
    let _lock = client.lock(Clock::Wall, Access::Shared)?;
    program.env.push(("CUDA_VISIBLE_DEVICES".into(), "".into()));
    requests::ask(client, &program, label, request)
}

impl Python {
    /// The framework that a benchmark's model is written in, or `None` for an ONNX model or a plan.
    pub fn framework(spec: &Spec) -> Option<Framework> {
        let source = spec.settings.source.as_ref()?;
        if !source.needs_python() || hub::address(source).is_some() {
            return None;
        }
        match origin(spec).kind {
            OriginKind::Paddle => Some(Framework::Paddle),
            OriginKind::File | OriginKind::Name | OriginKind::Zoo => Some(Framework::PyTorch),
        }
    }

    /// A model's inputs. Their shapes stay unknown where the model's file does not hold them.
    pub fn signature(&self, client: &Client, source: Source) -> Result<Signature> {
        let settings = Settings { source: Some(source), ..Settings::default() };
        let specs = Declaration { settings, ..Declaration::default() }.expand()?;
        let request = ReadSignature { origin: &origin(&specs[0]) };
        ask_on_cpu(client, self.program()?, "init", request)
    }
}

/// A benchmark's PyTorch or Paddle model, with the Python that can load it.
pub struct FrameworkModel<'a> {
    python: &'a Python,
    client: &'a Client,
    label: &'a str,
    pub origin: Origin,
}

impl<'a> FrameworkModel<'a> {
    pub fn new(python: &'a Python, client: &'a Client, spec: &'a Spec) -> Self {
        let mut origin = origin(spec);
        // Only a factory function imports the user's code, and so depends on the revision. Both
        // sides can share the description of any other model.
        let revision = if origin.factory.is_some() { python.revision.clone() } else { None };
        origin.elsewhere = Some(revision);
        Self { python, client, label: &spec.id.0, origin }
    }

    fn ask<R: Request>(&self, request: R) -> Result<R::Answer> {
        ask_on_cpu(self.client, self.python.program()?, self.label, request)
    }

    /// Has the worker load and describe the model, unless it has done so earlier in this run.
    pub fn describe(&self) -> Result<Description> {
        let key = Digest::of_bytes(&serde_json::to_vec(&self.origin)?);
        let cell = {
            let mut cells = self.python.descriptions.lock().unwrap_or_else(PoisonError::into_inner);
            Arc::clone(cells.entry(key).or_default())
        };
        let description = cell.get_or_init(|| {
            self.ask(Describe { origin: &self.origin })
                .context("cannot load the model")
                .coded(ErrorCode::ExportFailed)
        });
        description.clone()
    }

    /// A digest that identifies the model. Moving the model to another folder does not change it.
    pub fn identity(&self, description: &Description) -> Digest {
        let Origin { entry, name, factory, .. } = &self.origin;
        let Description { fingerprint, signature, libraries, .. } = description;
        let key = Key::new("model")
            .field("how", &(entry, name, factory))
            .field("what", &(fingerprint, signature, libraries));
        // The model's code may read a variable that only this side has.
        let variables = &self.python.variation.variables;
        if variables.is_empty() { key } else { key.field("variables", variables) }.digest()
    }

    /// Stores the description in the cache, for a backend that runs the model in its own framework.
    pub fn description_file(&self, description: &Description) -> Result<PathBuf> {
        let stored = serde_json::to_value(StoredDescription { description, origin: &self.origin })?;
        let key = Key::new("descriptions").field("content", &stored);
        let entry = key.get_or_create(self.label, |folder| {
            Ok(fs_err::write(folder.join(DESCRIPTION_FILE), stored.to_string())?)
        })?;
        Ok(entry.folder.join(DESCRIPTION_FILE))
    }

    /// Exports the model to ONNX, unless the cache has the export. Returns the ONNX file.
    pub fn export(&self, description: &Description, identity: &Digest) -> Result<PathBuf> {
        let key = Key::new("exports")
            .field("model", identity)
            .field("opset", &self.origin.opset)
            .field("exporter", &worker_package::digest());
        let exported = key.get_or_create(self.label, |folder| {
            let path = &folder.join(EXPORT_FILE);
            self.ask(Export { origin: &self.origin, signature: &description.signature, path })
        });
        let entry =
            exported.context("the conversion to ONNX failed").coded(ErrorCode::ExportFailed)?;
        Ok(entry.folder.join(EXPORT_FILE))
    }

    /// Returns a function that computes the framework's own outputs for a job's input sets.
    pub fn reference_source(
        &self,
        identity: &Digest,
        framework: Framework,
    ) -> Result<ReferenceSource> {
        let program = self.python.program()?;
        let origin = self.origin.clone();
        let identity = identity.clone();
        let label = format!("the original model in {framework} on the CPU");
        Ok(Arc::new(move |client: &Client, job: &PreparedJob| {
            let id = &job.spec.id.0;
            let inputs = &job.prepared.inputs;
            let key = Key::new("references")
                .field("model", &identity)
                .field("inputs", &inputs.key)
                .field("outputs", &job.prepared.signature.outputs);
            let entry = key.get_or_create(id, |folder| {
                let request = requests::Reference { origin: &origin, inputs, folder };
                ask_on_cpu(client, program.clone(), id, request)
            })?;
            Ok(Reference { folder: entry.folder, label: label.clone(), ..Reference::default() })
        }))
    }
}
