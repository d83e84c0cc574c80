//! The id of a benchmark. No other module knows how its parts are joined.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::precision::Precision;

/// A benchmark's id, such as `resnet50/tensorrt/fp16/b32`. Other swept values follow as `key=value`.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct BenchId(pub String);

impl fmt::Display for BenchId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl BenchId {
    /// Appends a part to the id.
    pub(super) fn push(&mut self, part: impl fmt::Display) {
        self.0 = format!("{self}/{part}");
    }

    /// The first part of the id, which all benchmarks of one declaration share.
    pub fn name(&self) -> &str {
        self.0.split_once('/').map_or(&self.0, |(name, _)| name)
    }

    /// The parts after the name, such as `tensorrt/fp16/b32`.
    pub fn variant(&self) -> Option<&str> {
        self.0.split_once('/').map(|(_, variant)| variant)
    }

    /// Whether the id consists of `name` and at least one further part.
    pub fn is_variant_of(&self, name: &str) -> bool {
        self.0.strip_prefix(name).is_some_and(|rest| rest.starts_with('/'))
    }

    /// The second part of the id, which names the backend if the benchmark has one.
    pub fn backend(&self) -> Option<&str> {
        self.0.split('/').nth(1)
    }

    /// The id without its batch part. The benchmarks of one sweep over batch sizes share this text.
    pub fn without_batch(&self, batch: usize) -> Option<String> {
        let (before, after) = self.0.rsplit_once(&format!("/b{batch}"))?;
        Some(format!("{before}{after}"))
    }

    /// The id that this benchmark would have in the precision `other` instead of `own`.
    #[must_use]
    pub fn in_precision(&self, backend: &str, own: Precision, other: Precision) -> Self {
        let own_parts = format!("/{backend}/{own}");
        let other_parts = format!("/{backend}/{other}");
        Self(self.0.replacen(&own_parts, &other_parts, 1))
    }
}
