//! Expands a declaration into one benchmark for each combination of its lists.

use std::collections::BTreeMap;
use std::fmt;

use super::benchmark::Spec;
use super::choices::Size;
use super::id::BenchId;
use super::options::Declaration;
use super::precision::Precision;
use super::source::Source;
use super::subject::Subject;
use crate::error::{Result, bail};
use crate::limits;

impl Declaration {
    /// Returns one benchmark for each combination of the lists. If the declaration names no
    /// backend, the caller must add the default one first.
    pub fn expand(&self) -> Result<Vec<Spec>> {
        let mut specs = self.multiply_lists()?;
        for spec in &mut specs {
            for argument in &self.settings.arguments {
                spec.id.push(argument);
            }
        }
        Ok(specs)
    }

    fn multiply_lists(&self) -> Result<Vec<Spec>> {
        let mut specs = vec![self.base_spec()];
        let Some(source) = &self.settings.source else { return Ok(specs) };
        let precisions = match source {
            Source::Engine(_) => &[][..],
            _ if self.precisions.is_empty() => &[Precision::Native],
            _ => &self.precisions,
        };
        multiply(&mut specs, &self.backends, Some(""), |spec, backend| {
            spec.backend = Some(backend)
        })?;
        multiply(&mut specs, precisions, Some(""), |spec, precision| {
            spec.precision = Some(precision)
        })?;
        multiply(&mut specs, &self.batches, Some("b"), |spec, batch| spec.batch = Some(batch))?;
        self.sweep_dims(&mut specs)?;
        sweep(&mut specs, &self.shapes, |spec| &mut spec.shapes)?;
        let id_prefix = (self.prompts.len() > 1).then_some("prompt=");
        multiply(&mut specs, &self.prompts, id_prefix, |spec, prompt| {
            spec.settings.serving.prompt = Some(prompt)
        })?;
        Ok(specs)
    }

    /// The benchmark before any of the lists has been applied.
    fn base_spec(&self) -> Spec {
        let mut id = BenchId(self.settings.name.clone());
        match self.settings.subject {
            Subject::Engine | Subject::Closure => {}
            Subject::App { .. } => id.push("app"),
            Subject::Program => id.push("exec"),
            Subject::Criterion => {
                id.push("criterion");
                if let Some(own_id) = &self.settings.function {
                    id.push(own_id);
                }
            }
        }
        Spec {
            id,
            settings: self.settings.clone(),
            backend: None,
            precision: None,
            batch: None,
            dims: BTreeMap::new(),
            shapes: BTreeMap::new(),
        }
    }

    /// Gives every benchmark the formulas of the named dimensions, and sweeps the fixed sizes.
    fn sweep_dims(&self, specs: &mut Vec<Spec>) -> Result<()> {
        let mut fixed_sizes = BTreeMap::<String, Vec<usize>>::new();
        for (name, sizes) in &self.dims {
            for size in sizes {
                match size {
                    Size::Fixed(size) => fixed_sizes.entry(name.clone()).or_default().push(*size),
                    Size::Formula(_) if sizes.len() > 1 => bail!(
                        "the dimension `{name}` has a formula and further sizes";
                        "give it either one formula or a list of sizes"
                    ),
                    Size::Formula(formula) => {
                        for spec in specs.iter_mut() {
                            spec.settings.inputs.formulas.insert(name.clone(), formula.clone());
                        }
                    }
                }
            }
        }
        sweep(specs, &fixed_sizes, |spec| &mut spec.dims)
    }
}

/// Multiplies the benchmarks by each named list, and stores the values in the map that `field`
/// returns. A name appears in the ids only if its list has several values.
fn sweep<T: Clone + fmt::Display>(
    specs: &mut Vec<Spec>,
    lists: &BTreeMap<String, Vec<T>>,
    field: fn(&mut Spec) -> &mut BTreeMap<String, T>,
) -> Result<()> {
    for (name, values) in lists {
        let id_prefix = (values.len() > 1).then(|| format!("{name}="));
        multiply(specs, values, id_prefix.as_deref(), |spec, value| {
            field(spec).insert(name.clone(), value);
        })?;
    }
    Ok(())
}

/// Replaces each benchmark by one copy for each value, which `set` stores in the copy. With an
/// `id_prefix`, the prefix and the value become a new part of the copy's id.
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
    for spec in std::mem::take(specs) {
        for value in values {
            let mut copy = spec.clone();
            if let Some(prefix) = id_prefix {
                copy.id.push(format_args!("{prefix}{value}"));
            }
            set(&mut copy, value.clone());
            specs.push(copy);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backend::Backend;
    use crate::spec::Settings;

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
