//! Measures benchmarks in waves of fresh processes, alone or against another side, until each
//! verdict is clear or the time is up.

mod app_memory;
mod borrowed;
mod closed_loop;
mod commands;
mod growth;
mod libraries;
mod load;
mod load_plan;
mod measurements;
mod meter;
mod naming;
mod old_side;
mod outputs;
mod passes;
mod peaks;
mod processes;
mod run;
mod schedule;
#[cfg(test)]
mod scripted;
#[cfg(test)]
mod set_tests;
mod set_times;
mod sides;
#[cfg(test)]
mod simulation;
#[cfg(test)]
mod slow_call_tests;
mod stats;
mod stopping;
mod watch;
mod waves;
mod work;

pub use load::CapacityRange;
pub use naming::{name_file, name_revision, name_set_up};
pub use old_side::OldSide;
pub use run::{Experiment, ExperimentSettings};
