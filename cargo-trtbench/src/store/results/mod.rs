//! The results file: the one record that every report and every baseline is made from.
//!
//! A field that was not measured is absent, never zero. The doc comments of the serialized types
//! and fields become the descriptions in `docs/results.schema.json`.

mod app_results;
mod build;
mod call_sites;
mod capacity;
mod comparison;
mod environment;
mod file;
mod gpu_work;
mod growth;
mod indexed;
mod kind;
mod left_out;
mod load;
mod row;
#[cfg(test)]
mod schema;
mod set_times;
mod shards;
mod studies;

pub use app_results::{AppResults, InputOutputs, LaterMetric, Moment, MovedInputs};
pub use build::{Build, Crate};
pub use call_sites::{CallSite, Place, SiteChange, SiteKind};
pub use capacity::{Capacity, Deployment, describe_deployment};
pub use comparison::{Check, Comparison, LayerChange, RequiredLimit, Verdict};
pub use environment::{Environment, Git};
pub use file::{Results, SuiteDigests};
pub use gpu_work::{COPY, CallFigures, GpuWork, KERNEL, Timeline, TimelineSpan, WholeRun};
pub use growth::Growth;
pub use indexed::Indexed;
pub use kind::SubjectKind;
pub use left_out::LeftOut;
pub use load::{Load, LoadProcess};
pub use row::{
    Disturbance, GenerationSpeed, Identity, ModelInfo, Point, Process, Row, ScoredAgainst, Status,
};
#[cfg(test)]
pub use schema::schema;
pub use set_times::{SetTimes, SlowedSet, SlowedSets};
pub use shards::merge_shards;
pub use studies::{Checked, ContextSession, Diagnosis, Fault, PlainSession, Step, Tuning};
