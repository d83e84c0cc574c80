//! A metric as a limit names it: a declared one, or one of the user's own.

use std::fmt;
use std::ops::Deref;
use std::str::FromStr;

use trtbench_protocol::error::{Error, Result, error, quoted};

use super::definition::{Definition, Needs};
use super::table::{ALL, DRIFT, END_TO_END, OWN};
use crate::store::Row;
use crate::verdict::reading::Reading;

const OWN_PREFIX: &str = "metric:";
/// The key prefix of the reference's own scores, which are not results of the benchmark.
const REFERENCE_PREFIX: &str = "reference_";

#[derive(Clone)]
pub struct Metric {
    definition: &'static Definition,
    /// The name that the user gave a metric of their own.
    own_name: Option<String>,
}

impl Metric {
    fn own(name: &str) -> Self {
        Self { definition: &OWN, own_name: Some(name.to_owned()) }
    }

    fn declared(name: &str) -> Option<Self> {
        ALL.iter().find(|definition| definition.name == name).map(|&found| found.into())
    }

    /// Every metric that a benchmark measures, the user's own included.
    pub fn all_of(row: &Row) -> Vec<Self> {
        let declared = ALL.iter().map(|&definition| Self::from(definition));
        let mut all: Vec<Self> = declared.filter(|metric| metric.applies_to(row)).collect();
        for key in row.accuracy.iter().flat_map(|accuracy| accuracy.metrics.keys()) {
            let is_task = key.parse::<Self>().is_ok_and(|metric| metric.needs == Needs::Task);
            if !is_task && !key.starts_with(REFERENCE_PREFIX) {
                all.push(Self::own(key));
            }
        }
        all
    }

    /// The metrics of accuracy that `old` has and `new` lacks.
    pub fn lost(old: &Row, new: &Row) -> Vec<Self> {
        let mut lost = Self::all_of(old);
        lost.retain(|metric| {
            let is_accuracy =
                metric.is(&DRIFT) || matches!(metric.needs, Needs::Task | Needs::OwnMetric);
            is_accuracy && !metric.applies_to(new)
        });
        lost
    }

    pub fn is(&self, definition: &Definition) -> bool {
        self.definition.name == definition.name
    }

    pub fn read(&self, row: &Row) -> Option<Reading> {
        (self.definition.read)(row, self.own_name.as_deref().unwrap_or(self.definition.name))
    }

    pub fn value(&self, row: &Row) -> Option<f64> {
        self.read(row).map(|reading| reading.value)
    }

    /// Whether a benchmark measures the metric, even if this run gave no figure for it.
    pub fn applies_to(&self, row: &Row) -> bool {
        self.needs.are_met_by(row).unwrap_or_else(|| self.read(row).is_some())
    }

    /// For a statistic of the timed runs, the same statistic of the whole call.
    pub fn end_to_end_twin(&self) -> Option<Self> {
        format!("{}-{}", END_TO_END.name, self.name).parse().ok()
    }

    /// Whether this is a task's metric that needs no labels, since it is against other outputs.
    pub fn is_agreement(&self) -> bool {
        self.needs == Needs::Task && super::readers::is_agreement(self.name)
    }

    /// The key in the results of a task's metric, or of one of the user's own.
    pub fn key(&self) -> String {
        self.own_name.clone().unwrap_or_else(|| self.name.replace('-', "_"))
    }

    pub fn is_end_to_end(&self) -> bool {
        self.name.starts_with(END_TO_END.name)
    }
}

impl From<&'static Definition> for Metric {
    fn from(definition: &'static Definition) -> Self {
        Self { definition, own_name: None }
    }
}

impl Deref for Metric {
    type Target = Definition;

    fn deref(&self) -> &Definition {
        self.definition
    }
}

impl PartialEq for Metric {
    fn eq(&self, other: &Self) -> bool {
        self.is(other) && self.own_name == other.own_name
    }
}

impl FromStr for Metric {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if let Some(name) = text.strip_prefix(OWN_PREFIX) {
            return Ok(Self::own(name));
        }
        let name = text.to_lowercase().replace("p99_9", "p99.9").replace('_', "-");
        if name == "e2e" || name == "end-to-end-p50" {
            return Ok(Self::from(&END_TO_END));
        }
        Self::declared(&name).ok_or_else(|| {
            let names = ALL.iter().map(|definition| definition.name);
            let main_names = names.filter(|name| !name.starts_with("end-to-end-"));
            error!("unknown metric `{text}`"; "use one of {}", quoted(main_names))
        })
    }
}

impl fmt::Display for Metric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.own_name {
            Some(name) => write!(f, "{OWN_PREFIX}{name}"),
            None => f.write_str(self.name),
        }
    }
}

impl fmt::Debug for Metric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
