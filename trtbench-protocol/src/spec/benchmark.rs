//! [`Spec`], the description of a single benchmark.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::id::BenchId;
use super::options::Settings;
use super::precision::Precision;
use super::source::Source;
use crate::backend::Backend;
use crate::tensor::Shape;
use crate::warning::{Warning, WarningCode};

/// One benchmark: the settings of a declaration, with one value from each of its lists.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Spec {
    pub id: BenchId,
    pub settings: Settings,
    /// The backend, or `None` for a benchmark that has no model.
    pub backend: Option<Backend>,
    /// The precision, or `None` for a benchmark that has no ONNX model.
    pub precision: Option<Precision>,
    pub batch: Option<usize>,
    /// The size of each named dimension.
    pub dims: BTreeMap<String, usize>,
    /// The shape of each input whose whole shape was set.
    pub shapes: BTreeMap<String, Shape>,
}

impl Spec {
    /// Returns a warning for each option that is set, but that the backend does not use.
    pub fn unused_options(&self) -> Vec<Warning> {
        let Some(backend) = self.backend else { return Vec::new() };
        let is_prebuilt = matches!(self.settings.source, Some(Source::Engine(_)));
        let mut warnings = Vec::new();
        for option in self.settings.options() {
            let Some(backends) = option.about.backends else { continue };
            let comes_too_late = is_prebuilt && !option.about.when_loading;
            if !backends.contains(&backend) || comes_too_late {
                let text = format!("`{}` has no effect on {backend}", option.name);
                warnings.push(WarningCode::UnusedOption.says(text));
            }
        }
        warnings
    }
}
