//! What to measure, as plain data: a declaration, and the benchmarks that its lists multiply into.

mod choices;
mod declared;
mod id;
pub mod options;
mod precision;
mod source;
mod subject;

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

pub use choices::*;
pub use declared::Declared;
pub use id::BenchId;
pub use options::{
    AccuracyOptions, BuildOptions, ConversionOptions, FrameworkOptions, InputOptions,
    ServingOptions,
};
pub use precision::Precision;
use serde::{Deserialize, Serialize};
pub use source::Source;
pub use subject::Subject;

use crate::backend::Backend;
use crate::error::{Result, bail};
use crate::limits;
use crate::tensor::Shape;

/// What all benchmarks of one declaration share.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub name: String,
    /// The path of the `#[trt_bench]` function; `None` for `--model` and `--engine`.
    pub function: Option<String>,
    pub source: Option<Source>,
    #[serde(flatten)]
    pub subject: Subject,
    pub launch: Option<Launch>,
    pub conditions: Conditions,
    /// The numbers of streams to saturate the GPU from.
    pub streams: Vec<usize>,
    /// As they were written; the plugin reads them. A later one replaces an earlier one of its kind.
    pub limits: Vec<String>,
    pub profile: Profile,
    pub inputs: InputOptions,
    pub conversion: ConversionOptions,
    pub framework: FrameworkOptions,
    pub build: BuildOptions,
    pub accuracy: AccuracyOptions,
    #[serde(skip_serializing_if = "ServingOptions::is_empty")]
    pub serving: ServingOptions,
}

impl Settings {
    /// Every file and folder that is named, so that it can be resolved or packed.
    pub fn paths_mut(&mut self) -> Vec<&mut PathBuf> {
        let source = self.source.iter_mut().filter_map(Source::path_mut).collect();
        let groups = [
            source,
            self.framework.paths_mut(),
            self.inputs.paths_mut(),
            self.accuracy.paths_mut(),
            self.conversion.paths_mut(),
            self.build.paths_mut(),
            self.serving.paths_mut(),
        ];
        groups.into_iter().flatten().collect()
    }
}

/// One `#[trt_bench]` function or `--model`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Declaration {
    pub settings: Settings,
    pub backends: Vec<Backend>,
    pub precisions: Vec<Precision>,
    pub batches: Vec<usize>,
    pub dims: BTreeMap<String, Vec<Size>>,
    pub shapes: BTreeMap<String, Vec<Shape>>,
}

/// One benchmark.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Spec {
    pub id: BenchId,
    pub settings: Settings,
    /// `None` for a closure with no model.
    pub backend: Option<Backend>,
    /// `None` without an ONNX model.
    pub precision: Option<Precision>,
    pub batch: Option<usize>,
    pub dims: BTreeMap<String, usize>,
    pub shapes: BTreeMap<String, Shape>,
}

impl Declaration {
    /// For an application, its own declaration and then that of its model's bare engine, if the
    /// attribute names one. Any other declaration stays as it is.
    pub fn parts(mut self) -> Vec<Self> {
        let own = &mut self.settings;
        if !own.subject.is_app() || own.source.is_none() {
            return vec![self];
        }
        let serves_load = own.serving.is_loaded();
        let app = Settings {
            name: own.name.clone(),
            function: own.function.clone(),
            subject: std::mem::replace(&mut own.subject, Subject::Engine),
            conditions: own.conditions,
            limits: own.limits.clone(),
            serving: own.serving.for_single_calls(),
            streams: if serves_load { own.streams.clone() } else { Vec::new() },
            inputs: InputOptions { seed: own.inputs.seed, ..InputOptions::default() },
            ..Settings::default()
        };
        vec![Self { settings: app, ..Self::default() }, self]
    }

    /// Refuses a batch together with shapes that differ in their first size. The batch would replace
    /// the very size that tells their ids apart.
    pub fn check_batch_against_shapes(&self) -> Result<()> {
        if self.batches.is_empty() || self.settings.source.is_none() {
            return Ok(());
        }
        for (name, shapes) in &self.shapes {
            if shapes.iter().any(|shape| shape.first() != shapes[0].first()) {
                bail!(
                    "both the batch and the shapes of `{name}` set its first size";
                    "start each shape with 1, or set no batch"
                );
            }
        }
        Ok(())
    }

    /// Every combination of the lists. `backends` must have been filled in by now.
    pub fn expand(&self) -> Result<Vec<Spec>> {
        let mut specs = vec![Spec {
            id: BenchId(self.settings.name.clone()),
            settings: self.settings.clone(),
            backend: None,
            precision: None,
            batch: None,
            dims: BTreeMap::new(),
            shapes: BTreeMap::new(),
        }];
        if self.settings.subject.is_app() {
            specs[0].id.push("app");
        }
        let Some(source) = &self.settings.source else { return Ok(specs) };
        let precisions = match source {
            Source::Engine(_) => &[][..],
            _ if self.precisions.is_empty() => &[Precision::Native],
            _ => &self.precisions,
        };
        multiply(&mut specs, &self.backends, Some(""), |spec, it| spec.backend = Some(it))?;
        multiply(&mut specs, precisions, Some(""), |spec, it| spec.precision = Some(it))?;
        multiply(&mut specs, &self.batches, Some("b"), |spec, it| spec.batch = Some(it))?;
        let mut fixed = BTreeMap::<String, Vec<usize>>::new();
        for (name, size) in
            self.dims.iter().flat_map(|(name, sizes)| sizes.iter().map(move |size| (name, size)))
        {
            match size {
                Size::Fixed(size) => fixed.entry(name.clone()).or_default().push(*size),
                Size::Formula(_) if self.dims[name].len() > 1 => {
                    bail!("`{name}` has a formula and further sizes"; "give it one or the other")
                }
                Size::Formula(text) => specs.iter_mut().for_each(|spec| {
                    drop(spec.settings.inputs.formulas.insert(name.clone(), text.clone()))
                }),
            }
        }
        sweep(&mut specs, &fixed, |spec| &mut spec.dims)?;
        sweep(&mut specs, &self.shapes, |spec| &mut spec.shapes)?;
        Ok(specs)
    }
}

/// Sets named values. Only a name with several of them gets a part in the id.
fn sweep<T: Clone + fmt::Display>(
    specs: &mut Vec<Spec>,
    lists: &BTreeMap<String, Vec<T>>,
    field: fn(&mut Spec) -> &mut BTreeMap<String, T>,
) -> Result<()> {
    lists.iter().try_for_each(|(name, values)| {
        let prefix = (values.len() > 1).then(|| format!("{name}="));
        multiply(specs, values, prefix.as_deref(), |spec, it| {
            drop(field(spec).insert(name.clone(), it))
        })
    })
}

fn multiply<T: Clone + fmt::Display>(
    specs: &mut Vec<Spec>,
    values: &[T],
    id_prefix: Option<&str>,
    set: impl Fn(&mut Spec, T),
) -> Result<()> {
    if values.is_empty() {
        return Ok(());
    }
    if specs.len() * values.len() > limits::MATRIX {
        bail!(
            "`{}` multiplies into more than {} benchmarks", specs[0].settings.name, limits::MATRIX;
            "shorten its lists"
        );
    }
    let with = |spec: &Spec, value: &T| {
        let mut spec = spec.clone();
        if let Some(prefix) = id_prefix {
            spec.id.push(format_args!("{prefix}{value}"));
        }
        set(&mut spec, value.clone());
        spec
    };
    *specs = specs.iter().flat_map(|spec| values.iter().map(|value| with(spec, value))).collect();
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_name_only_what_applies_or_is_swept() {
        let ids = |declaration: &Declaration| -> Vec<String> {
            declaration.expand().unwrap().into_iter().map(|spec| spec.id.0).collect()
        };
        let mut declaration = Declaration {
            settings: Settings { name: "bert".into(), ..Default::default() },
            backends: vec![Backend::TensorRt],
            batches: vec![8],
            dims: [
                ("seq".into(), vec![Size::Fixed(64), Size::Fixed(128)]),
                ("past".into(), vec![Size::Fixed(4)]),
            ]
            .into(),
            ..Default::default()
        };
        assert_eq!(ids(&declaration), ["bert"]);
        declaration.settings.source = Some(Source::Model("m.onnx".into()));
        assert_eq!(
            ids(&declaration),
            ["bert/tensorrt/native/b8/seq=64", "bert/tensorrt/native/b8/seq=128"]
        );
        declaration.settings.source = Some(Source::Engine("m.plan".into()));
        assert_eq!(ids(&declaration)[0], "bert/tensorrt/b8/seq=64");
    }
}
