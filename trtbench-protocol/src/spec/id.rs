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

    /// Splits the variant before its last `count` parts, if that leaves parts on both sides.
    pub fn split_variant(&self, count: usize) -> Option<(&str, &str)> {
        let variant = self.variant()?;
        let (at, _) = variant.rmatch_indices('/').nth(count.checked_sub(1)?)?;
        Some((&variant[..at], &variant[at + 1..]))
    }

    /// Whether the id consists of `name` and at least one further part.
    pub fn is_variant_of(&self, name: &str) -> bool {
        self.0.strip_prefix(name).is_some_and(|rest| rest.starts_with('/'))
    }

    /// Whether this is one of the id's parts, as `docs=8` may be.
    pub fn has_part(&self, part: &str) -> bool {
        self.0.split('/').any(|own| own == part)
    }

    /// The second part of the id, which names the backend if the benchmark has one.
    pub fn backend(&self) -> Option<&str> {
        self.0.split('/').nth(1).filter(|part| !part.contains('='))
    }

    /// The id without its batch part. The benchmarks of one sweep over batch sizes share this text.
    pub fn without_batch(&self, batch: usize) -> Option<String> {
        let batch_part = format!("b{batch}");
        self.without_last(|part| part == batch_part)
    }

    /// The id without the argument `name`. Benchmarks that differ only in that share this text.
    pub fn without_argument(&self, name: &str) -> String {
        let is_argument = |part: &str| part.split_once('=').is_some_and(|(own, _)| own == name);
        self.without_last(is_argument).unwrap_or_else(|| self.0.clone())
    }

    /// The id without the last part after the name that `matches`.
    fn without_last(&self, matches: impl Fn(&str) -> bool) -> Option<String> {
        let mut parts: Vec<&str> = self.0.split('/').collect();
        let position = parts[1..].iter().rposition(|part| matches(part))?;
        parts.remove(1 + position);
        Some(parts.join("/"))
    }

    /// The id that this benchmark would have in the precision `other` instead of `own`.
    #[must_use]
    pub fn in_precision(&self, backend: &str, own: Precision, other: Precision) -> Self {
        let own_parts = format!("/{backend}/{own}");
        let other_parts = format!("/{backend}/{other}");
        Self(self.0.replacen(&own_parts, &other_parts, 1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_argument_is_not_taken_for_a_batch_or_a_backend() {
        let id = BenchId("net/ort-cpu/fp32/b1/b16=true/n=2".into());
        assert_eq!(id.without_batch(1).unwrap(), "net/ort-cpu/fp32/b16=true/n=2");
        assert_eq!(id.without_argument("b16"), "net/ort-cpu/fp32/b1/n=2");
        assert_eq!(id.split_variant(2), Some(("ort-cpu/fp32/b1", "b16=true/n=2")));
        assert_eq!(id.split_variant(0), None);
        assert_eq!(BenchId("kernel/n=2".into()).backend(), None);
    }
}
