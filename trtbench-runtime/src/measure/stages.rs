//! Splits an application's calls into stages, by its `tracing` spans.

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tracing::span::{Attributes, Id, Record};
use tracing::subscriber::Interest;
use tracing::{Dispatch, Event, Metadata, Subscriber};
use tracing_core::span::Current;
use trtbench_protocol::error::Result;
use trtbench_protocol::record::Stage;

thread_local! {
    /// The spans that this thread is in, the innermost last.
    static ENTERED: RefCell<Vec<u64>> = const { RefCell::new(Vec::new()) };
}

/// Runs `calls`, which returns the time of each call that it made, and gives the mean of each stage.
///
/// Returns `None` if the application has a global subscriber. Ours could serve only this thread then, and
/// the other would panic at a span of ours.
pub fn record(calls: impl FnOnce() -> Result<Vec<Duration>>) -> Result<Option<Vec<Stage>>> {
    let timer = Arc::new(SpanTimer(Mutex::new(Spans { is_on: true, ..Spans::default() })));
    let dispatch = Dispatch::new(Arc::clone(&timer));
    if tracing::dispatcher::set_global_default(dispatch.clone()).is_err() {
        return Ok(None);
    }
    let times = tracing::dispatcher::with_default(&dispatch, calls);
    let totals = std::mem::take(&mut *timer.lock()).totals;
    Ok(Some(mean_stages(&totals, &times?)))
}

/// The time of all spans with one name inside one stage.
struct Total {
    name: &'static str,
    parent: Option<usize>,
    time: Duration,
}

fn mean_stages(totals: &[Total], calls: &[Duration]) -> Vec<Stage> {
    if totals.is_empty() {
        return Vec::new();
    }
    // Stages on several threads can add up to more than the stage that holds them.
    let own_time_ns = |time: Duration, stage: Option<usize>| {
        let inside = totals.iter().filter(|total| total.parent == stage).map(|total| total.time);
        (time.saturating_sub(inside.sum()).as_nanos() as f64 / calls.len() as f64).round()
    };
    let mut stages: Vec<Stage> = Vec::new();
    for (index, total) in totals.iter().enumerate() {
        let name = match total.parent {
            Some(parent) => format!("{} > {}", stages[parent].name, total.name),
            None => total.name.to_owned(),
        };
        stages.push(Stage { name, time_ns: own_time_ns(total.time, Some(index)) });
    }
    stages.push(Stage { name: String::new(), time_ns: own_time_ns(calls.iter().sum(), None) });
    stages
}

struct OpenSpan {
    /// The index of the span's total.
    stage: usize,
    metadata: &'static Metadata<'static>,
    handles: usize,
    /// An async span is left at each `await`, so it lasts from its first entry to its last exit.
    first_entered: Option<Instant>,
    last_left: Option<Instant>,
}

#[derive(Default)]
struct Spans {
    is_on: bool,
    latest_id: u64,
    open: HashMap<u64, OpenSpan>,
    /// A stage comes after the stage that holds it.
    totals: Vec<Total>,
}

struct SpanTimer(Mutex<Spans>);

impl SpanTimer {
    fn lock(&self) -> MutexGuard<'_, Spans> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn update(&self, id: &Id, change: impl FnOnce(&mut OpenSpan)) {
        self.lock().open.get_mut(&id.into_u64()).map(change);
    }
}

/// Cargo compiles the workspace's own crates from relative paths, and all others from absolute ones.
fn is_own_span(metadata: &Metadata) -> bool {
    metadata.is_span() && metadata.file().is_some_and(|file| Path::new(file).is_relative())
}

impl Subscriber for SpanTimer {
    fn register_callsite(&self, metadata: &'static Metadata<'static>) -> Interest {
        if is_own_span(metadata) { Interest::sometimes() } else { Interest::never() }
    }

    fn enabled(&self, metadata: &Metadata) -> bool {
        is_own_span(metadata) && self.lock().is_on
    }

    fn new_span(&self, span: &Attributes) -> Id {
        let parent_id = if span.is_contextual() {
            ENTERED.with_borrow(|entered| entered.last().copied())
        } else {
            span.parent().map(Id::into_u64)
        };
        let mut spans = self.lock();
        let parent = parent_id.and_then(|id| spans.open.get(&id)).map(|parent| parent.stage);
        let name = span.metadata().name();
        let known =
            spans.totals.iter().position(|total| total.name == name && total.parent == parent);
        let stage = known.unwrap_or_else(|| {
            spans.totals.push(Total { name, parent, time: Duration::ZERO });
            spans.totals.len() - 1
        });
        spans.latest_id += 1;
        let id = spans.latest_id;
        spans.open.insert(
            id,
            OpenSpan {
                stage,
                metadata: span.metadata(),
                handles: 1,
                first_entered: None,
                last_left: None,
            },
        );
        Id::from_u64(id)
    }

    fn record(&self, _: &Id, _: &Record) {}

    fn record_follows_from(&self, _: &Id, _: &Id) {}

    fn event(&self, _: &Event) {}

    fn enter(&self, id: &Id) {
        ENTERED.with_borrow_mut(|entered| entered.push(id.into_u64()));
        self.update(id, |span| span.first_entered = span.first_entered.or(Some(Instant::now())));
    }

    fn exit(&self, id: &Id) {
        let now = Instant::now();
        self.update(id, |span| span.last_left = Some(now));
        ENTERED.with_borrow_mut(|entered| entered.retain(|&other| other != id.into_u64()));
    }

    fn current_span(&self) -> Current {
        let id = ENTERED.with_borrow(|entered| entered.last().copied());
        let current = id.and_then(|id| {
            Some(Current::new(Id::from_u64(id), self.lock().open.get(&id)?.metadata))
        });
        current.unwrap_or_else(Current::none)
    }

    fn clone_span(&self, id: &Id) -> Id {
        self.update(id, |span| span.handles += 1);
        id.clone()
    }

    fn try_close(&self, id: Id) -> bool {
        let mut spans = self.lock();
        let Some(span) = spans.open.get_mut(&id.into_u64()) else { return false };
        span.handles -= 1;
        if span.handles > 0 {
            return false;
        }
        if let Some(OpenSpan { stage, first_entered: Some(first), last_left: Some(last), .. }) =
            spans.open.remove(&id.into_u64())
        {
            spans.totals[stage].time += last - first;
        }
        true
    }
}
