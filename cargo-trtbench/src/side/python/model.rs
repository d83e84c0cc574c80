//! Asks the Python worker about a model that starts in a framework: what it takes, its export to
//! ONNX, and its own outputs.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, PoisonError};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use trtbench_protocol::backend::Framework;
use trtbench_protocol::cache::{Digest, Key};
use trtbench_protocol::device::Clock;
use trtbench_protocol::error::{Context, ErrorCode, Result};
use trtbench_protocol::files;
use trtbench_protocol::job::{PreparedJob, Reference, Signature};
use trtbench_protocol::spec::{Declaration, Settings, Source, Spec};
use trtbench_runtime::client::{Access, Client, Program, ReferenceSource};

use super::{Python, code, hub, zoo};

/// What the worker says of a model that it has loaded.
#[derive(Clone, Serialize, Deserialize)]
pub struct Description {
    /// Of the weights and the code.
    fingerprint: String,
    signature: Signature,
    /// The values that are valid for an input, where the source says.
    pub ranges: BTreeMap<String, (f64, f64)>,
    pub weights: String,
    weight_bytes: u64,
    pub random: bool,
    libraries: BTreeMap<String, String>,
}

/// All that the worker needs to load the model.
fn origin(spec: &Spec) -> Value {
    let framework = &spec.settings.framework;
    // The batch stays open, so that all batches share one export.
    let shapes: BTreeMap<_, Vec<usize>> = spec
        .shapes
        .iter()
        .map(|(name, shape)| {
            (name, (0..shape.len()).map(|axis| if axis == 0 { 1 } else { shape[axis] }).collect())
        })
        .collect();
    let mut origin = json!({
        "kind": "file", "file": null, "factory": null, "shapes": shapes, "opset": framework.opset,
        "checkpoint": framework.checkpoint, "weights": framework.weights, "random_weights": framework.random_weights,
        "options": {"dtypes": framework.options.get("dtypes").map_or("", String::as_str)},
    });
    match &spec.settings.source {
        Some(Source::Named(name)) => match zoo::entries(name).first() {
            Some(&entry) => {
                (origin["kind"], origin["entry"], origin["shapes"]) =
                    ("zoo".into(), entry.clone(), json!({}))
            }
            None => (origin["kind"], origin["name"]) = ("name".into(), json!(name)),
        },
        Some(Source::Framework { file, factory }) => {
            (origin["file"], origin["factory"]) = (json!(file), json!(factory));
            if matches!(files::extension(file).as_str(), "json" | "pdmodel") {
                (origin["kind"], origin["shapes"]) = ("paddle".into(), json!({}));
            }
        }
        _ => {}
    }
    origin
}

pub struct Loaded<'a> {
    python: &'a Python,
    client: &'a Client,
    label: &'a str,
    pub origin: Value,
}

impl Python {
    /// The framework that a benchmark's model starts in.
    pub fn framework(spec: &Spec) -> Option<Framework> {
        spec.settings
            .source
            .as_ref()
            .filter(|source| source.needs_python() && hub::address(source).is_none())
            .map(|_| {
                if origin(spec)["kind"] == "paddle" {
                    Framework::Paddle
                } else {
                    Framework::PyTorch
                }
            })
    }

    /// A model's inputs. Their shapes stay unknown where the file does not hold them.
    pub fn signature(&self, client: &Client, source: Source) -> Result<Signature> {
        let settings = Settings { source: Some(source), ..Settings::default() };
        let specs = Declaration { settings, ..Declaration::default() }.expand()?;
        Loaded { python: self, client, label: "init", origin: origin(&specs[0]) }
            .ask(json!({"signature": origin(&specs[0])}))
    }
}

fn ask<T: DeserializeOwned>(
    client: &Client,
    mut program: Program,
    label: &str,
    request: &Value,
) -> Result<T> {
    let _lock = client.lock(Clock::Wall, Access::Shared)?;
    // These steps run on the CPU, and must not disturb a measurement on the GPU.
    program.env.push(("CUDA_VISIBLE_DEVICES".into(), "".into()));
    client.ask_python(&program, label, request)
}

impl<'a> Loaded<'a> {
    pub fn new(python: &'a Python, client: &'a Client, spec: &'a Spec) -> Self {
        let mut origin = origin(spec);
        // Only a function's code imports files. For any other model, both sides can share its description.
        let runs_code =
            matches!(spec.settings.source, Some(Source::Framework { factory: Some(_), .. }));
        origin["elsewhere"] = if runs_code { json!(python.revision) } else { Value::Null };
        Self { python, client, label: &spec.id.0, origin }
    }

    fn ask<T: DeserializeOwned>(&self, request: Value) -> Result<T> {
        ask(self.client, self.python.program()?, self.label, &request)
    }

    pub fn describe(&self) -> Result<Description> {
        let mut all = self.python.described.lock().unwrap_or_else(PoisonError::into_inner);
        let cell =
            all.entry(Digest::of_bytes(self.origin.to_string().as_bytes())).or_default().clone();
        drop(all);
        cell.get_or_init(|| {
            self.ask(json!({"describe": self.origin}))
                .context("cannot load the model")
                .coded(ErrorCode::ExportFailed)
        })
        .clone()
    }

    /// It is the same for the same model in another folder.
    pub fn identity(&self, description: &Description) -> Digest {
        let how = ["entry", "name", "factory"].map(|key| &self.origin[key]);
        Key::new("model")
            .field("how", &how)
            .field(
                "what",
                &(&description.fingerprint, &description.signature, &description.libraries),
            )
            .digest()
    }

    pub fn description_file(&self, description: &Description) -> Result<PathBuf> {
        let mut whole = serde_json::to_value(description)?;
        whole["origin"] = self.origin.clone();
        let write =
            |folder: &Path| Ok(fs_err::write(folder.join("model.json"), whole.to_string())?);
        Ok(Key::new("descriptions")
            .field("content", &whole)
            .get_or_create(self.label, write)?
            .folder
            .join("model.json"))
    }

    pub fn export(&self, description: &Description, identity: &Digest) -> Result<PathBuf> {
        let key = Key::new("exports")
            .field("model", identity)
            .field("opset", &self.origin["opset"])
            .field("exporter", &code().digest());
        let export = |folder: &Path| {
            self.ask::<()>(
                json!({"export": [self.origin, description.signature, folder.join("model.onnx")]}),
            )
        };
        let entry = key.get_or_create(self.label, export).context("the conversion to ONNX failed");
        Ok(entry.coded(ErrorCode::ExportFailed)?.folder.join("model.onnx"))
    }

    /// What gives the framework's own outputs for a job's input sets.
    pub fn reference_source(
        &self,
        identity: &Digest,
        framework: Framework,
    ) -> Result<ReferenceSource> {
        let (program, origin, identity) =
            (self.python.program()?, self.origin.clone(), identity.clone());
        let label = format!("the original model in {framework} on the CPU");
        Ok(Arc::new(move |client: &Client, job: &PreparedJob| {
            let (prepared, id) = (&job.prepared, &job.spec.id.0);
            let key = Key::new("references")
                .field("model", &identity)
                .field("inputs", &prepared.inputs.key)
                .field("outputs", &prepared.signature.outputs);
            let request = |folder: &Path| json!({"reference": [origin, prepared.inputs, folder]});
            let entry = key.get_or_create(id, |folder| {
                ask::<()>(client, program.clone(), id, &request(folder))
            })?;
            Ok(Reference { folder: entry.folder, label: label.clone(), ..Reference::default() })
        }))
    }
}
