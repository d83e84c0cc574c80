//! Which options a benchmark has a use for, and the warnings for the others.

use super::row::Scope;
use super::table::{Declaration, Row, Settings};
use crate::spec::Source;
use crate::warning::{Warning, WarningCode};

impl Settings {
    /// Why these benchmarks have no use for an option, as the end of a sentence. `None` if they do.
    pub fn why_unused(&self, option: &Row) -> Option<&'static str> {
        let without_model = if self.subject.is_command() {
            "a program or a criterion benchmark"
        } else if self.subject.is_app() {
            "an application, which loads its own models"
        } else {
            "a closure that names no model"
        };
        match (option.about.scope, &self.source) {
            (Scope::All, _) => None,
            _ if self.subject.is_command() => Some(without_model),
            (Scope::OwnStream, _) => self.subject.is_app().then_some("an application"),
            (Scope::ModelOrLoad, None) if self.serving.is_loaded() => None,
            (_, None) => Some(without_model),
            (Scope::Graph | Scope::Framework, Some(Source::Engine(_))) => Some("a prebuilt engine"),
            (Scope::Framework, Some(Source::Model(_))) => Some("an ONNX model"),
            (_, Some(_)) => None,
        }
    }
}

impl Declaration {
    /// A warning for each option that `layer` sets and that these benchmarks have no use for.
    /// `layer` is this declaration itself, or the command line.
    pub fn unused_options(&self, layer: &Self) -> Vec<Warning> {
        let mut warnings = Vec::new();
        let mut warn = |name: &str, reason: &str| {
            let text = format!("`{name}` has no effect on {reason}");
            warnings.push(WarningCode::UnusedOption.says(text));
        };
        for option in layer.options() {
            if let Some(reason) = self.settings.why_unused(option) {
                warn(option.name, reason);
            }
        }
        if self.settings.source.is_none() {
            // These two are closures in a bench body, so the table of options lacks them.
            if !layer.settings.accuracy.metrics.is_empty() {
                warn("b.metric", "a benchmark that names no model");
            }
            if layer.settings.conversion.from_body {
                warn("b.calibration_samples", "a benchmark that names no model");
            }
        }
        warnings
    }
}
