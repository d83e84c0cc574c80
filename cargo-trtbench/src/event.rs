//! The events that report progress while a command works. Only `report` turns events into text.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use trtbench_protocol::backend::Backend;
use trtbench_protocol::spec::{BenchId, Precision};

use crate::store::Row;

/// A kind of work that takes long enough to be shown while it lasts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    /// Downloading a package with pip.
    Fetching,
    Building,
    Measuring,
    Diagnosing,
    /// Timing two candidates of a search in turns.
    Comparing,
    /// Choosing by emulation which nodes to keep in a higher precision.
    Searching,
}

pub enum Event<'a> {
    /// Long work has begun. The `label` names what is worked on, here and in the next two events.
    Began {
        activity: Activity,
        label: &'a str,
    },
    Progress {
        label: &'a str,
        text: &'a str,
    },
    Ended {
        label: &'a str,
    },
    /// Another process of trtbench is measuring on this device.
    WaitingForDevice {
        device: &'a str,
    },
    /// A worker has printed a line, and the user asked to see such lines.
    WorkerPrinted {
        line: &'a str,
    },
    CompilingRevision {
        commit: &'a str,
    },
    /// The user's tree is about to be compiled again, with the old side's features and variables.
    CompilingSetUp {
        description: &'a str,
    },
    /// Today's bench files are compiled against a commit that lacks some of their benchmarks.
    CompilingBorrowed {
        commit: &'a str,
    },
    /// An engine that was not in the cache has been built.
    Built {
        id: &'a BenchId,
        took: Duration,
    },
    /// `tune` is about to build a candidate.
    TryingCandidate {
        change: &'a str,
        backend: Backend,
    },
    /// `tune` is timing what a precision saves in the part of the graph that starts at this node.
    TimingPart {
        precision: Precision,
        first_node: &'a str,
    },
    /// `tune` has a new best candidate. An emulated candidate has no time.
    NewBest {
        change: &'a str,
        p50_ns: Option<f64>,
    },
    /// `bisect` is about to measure a commit. `suspects` counts the commits that may still be the
    /// first bad one.
    ExaminingCommit {
        description: &'a str,
        suspects: usize,
    },
    CommitExamined {
        commit: &'a str,
        finding: &'a str,
    },
    /// A message for the user that belongs to no single benchmark.
    Warning(&'a str),
    /// A benchmark has its result, while others may still be waiting for their turn.
    RowFinished(&'a Row),
}

/// The sender of events. Clones send to the same listener.
#[derive(Clone)]
pub struct Events(Arc<dyn Fn(Event) + Send + Sync>);

impl Events {
    pub fn new(listener: impl Fn(Event) + Send + Sync + 'static) -> Self {
        Self(Arc::new(listener))
    }

    pub fn send(&self, event: Event) {
        (self.0)(event);
    }

    pub fn warn(&self, text: impl Display) {
        self.send(Event::Warning(&text.to_string()));
    }

    /// Announces long work, which ends when the returned value is dropped.
    pub fn begin(&self, activity: Activity, label: impl Display) -> Task<'_> {
        let label = label.to_string();
        self.send(Event::Began { activity, label: &label });
        Task { events: self, label }
    }
}

/// A guard for long work in progress. Dropping the guard announces the end of the work.
pub struct Task<'a> {
    events: &'a Events,
    label: String,
}

impl Drop for Task<'_> {
    fn drop(&mut self) {
        self.events.send(Event::Ended { label: &self.label });
    }
}
