//! Splits a trace into calls, by the sequence of kernels that repeats.

use std::collections::HashMap;
use std::ops::Range;

use trtbench_protocol::record::{Call, Route, Span, Work};
use trtbench_runtime::client::CallKind;

use super::period;
use super::read::{Action, Event, ProcessTrace, Trace};
use crate::store::{GpuWork, WholeRun};
use crate::subject::activity::GpuActivity;

/// The most calls of one process that are summed up.
const MAX_CALLS: usize = 200;
/// By this share, the kernels of a known call may differ from a whole number of periods. The start of
/// a window is not exact, and each of criterion's samples may have a set-up.
const SLACK: f64 = 0.1;

/// The calls that were found in the busiest process.
pub struct FoundCalls {
    /// The events of each of the later calls, which are warm.
    pub events: Vec<Range<usize>>,
    /// The number of calls in the whole run.
    count: u64,
}

impl Trace {
    /// Adds the run's calls to `activity`. Returns their summary, and the figures of the whole run.
    pub fn add_to(&self, activity: &mut GpuActivity) -> Option<(GpuWork, WholeRun)> {
        let busiest = self.processes.first()?;
        let found = self.find_calls();
        let work = match &found {
            Some(found) => {
                let calls = found.events.iter().map(|events| call_of(busiest, events.clone()));
                activity.add(&busiest.names, calls.collect())
            }
            None => {
                let sums =
                    self.processes.iter().map(|process| (&process.names[..], &process.total));
                activity.add_mean(&Vec::from_iter(sums), self.known_calls.unwrap_or(1))
            }
        };
        let totals = || self.processes.iter().map(|process| process.total.totals);
        let whole_run = WholeRun {
            busy_ns: totals().map(|totals| totals.busy_ns).sum(),
            launches: totals().map(|totals| totals.launches).sum(),
            calls: found.map(|found| found.count),
        };
        Some((work?, whole_run))
    }

    pub fn has_repeating_call(&self) -> bool {
        self.find_calls().is_some()
    }

    pub(super) fn find_calls(&self) -> Option<FoundCalls> {
        let process = self.processes.first()?;
        // Where several processes share the work, the call of one would show only a part of it.
        let of_others: u64 =
            self.processes[1..].iter().map(|other| other.total.totals.busy_ns).sum();
        if of_others as f64 > SLACK * process.total.totals.busy_ns as f64 {
            return None;
        }
        let events = &process.events;
        let positions =
            Vec::from_iter((0..events.len()).filter(|&index| events[index].kernel().is_some()));
        let kernels = Vec::from_iter(events.iter().filter_map(Event::kernel));
        // A graph's kernels come from one launch, and a call cannot start among them.
        let starts_launch = |kernel: usize| {
            kernel == 0
                || events[positions[kernel - 1]].correlation
                    != events[positions[kernel]].correlation
        };
        let sequence = Vec::from_iter(
            (0..kernels.len()).map(|index| 2 * kernels[index] + usize::from(starts_launch(index))),
        );
        let times = Vec::from_iter(positions.iter().map(|&position| kernel_ns(&events[position])));
        let found = period::find(&sequence, &times)?;
        let mut length = found.period;
        if let Some(calls) = self.known_calls {
            let periods = process.total.totals.launches as f64 / calls as f64 / found.period as f64;
            if (periods - periods.round()).abs() > SLACK * periods.round() {
                return None;
            }
            length *= periods.round() as usize;
        }

        // The start of the next call ends a call, and choosing where calls start may cost another.
        let available =
            ((found.end - found.start) / length).checked_sub(2).filter(|&count| count > 0)?;
        let used = available.div_ceil(2).min(MAX_CALLS);
        let first = found.end - (used + 1) * length;
        let starts = |phase: usize| (0..=used).map(move |call| first + phase + call * length);
        let pause = |kernel: usize| {
            pause_before(&events[positions[kernel - 1]], &events[positions[kernel]])
        };
        let phase = (0..length).rev().max_by_key(|&phase| starts(phase).map(pause).min())?;
        if !starts(phase).all(starts_launch) {
            return None;
        }
        let bounds =
            Vec::from_iter(starts(phase).map(|kernel| start_of_call(events, positions[kernel])));
        Some(FoundCalls {
            events: bounds.windows(2).map(|pair| pair[0]..pair[1]).collect(),
            count: count_calls(process, &kernels[first..first + length]),
        })
    }
}

fn kernel_ns(event: &Event) -> u64 {
    match event.action {
        Action::Work(Span { work: Work::Kernel(_), start_ns, end_ns, .. }) => end_ns - start_ns,
        _ => 0,
    }
}

/// The time between two kernels, or `None` if one launch queued both. Calls start at the longest pause.
fn pause_before(earlier: &Event, kernel: &Event) -> Option<u64> {
    let Action::Work(span) = earlier.action else { return None };
    (earlier.correlation != kernel.correlation).then(|| kernel.time.saturating_sub(span.end_ns))
}

/// The first event of the call with this first kernel. Uploads and allocations lead up to that kernel.
fn start_of_call(events: &[Event], kernel: usize) -> usize {
    let mut start = kernel;
    for (index, event) in events[..kernel].iter().enumerate().rev() {
        match event.action {
            Action::Work(Span { work: Work::Copy { route: Route::ToDevice, .. }, .. })
            | Action::Allocation => start = index,
            Action::Work(_) if event.correlation != events[start].correlation => break,
            _ if event.correlation == events[start].correlation && event.kernel().is_none() => {
                start = index
            }
            _ => {}
        }
    }
    start
}

/// A set-up can launch some of a call's kernels too, but seldom all, so the rarest gives the number of calls.
fn count_calls(process: &ProcessTrace, call: &[usize]) -> u64 {
    let mut in_call = HashMap::<usize, u64>::new();
    for &kernel in call {
        *in_call.entry(kernel).or_default() += 1;
    }
    let in_run = |kernel: usize| process.total.usages[&Work::Kernel(kernel)].count;
    in_call.into_iter().map(|(kernel, count)| in_run(kernel) / count).min().unwrap_or(0)
}

fn call_of(process: &ProcessTrace, events: Range<usize>) -> Call {
    let next_start = process.events[events.end].time;
    let events = &process.events[events];
    let origin = events.iter().map(|event| event.time).min().unwrap_or(0);
    let mut call = Call { length_ns: next_start.saturating_sub(origin), ..Call::default() };
    for event in events {
        match event.action {
            Action::Work(span) => {
                let [start_ns, end_ns] = [span.start_ns, span.end_ns].map(|time| time - origin);
                call.length_ns = call.length_ns.max(end_ns);
                call.spans.push(Span { start_ns, end_ns, ..span });
            }
            Action::Allocation => call.allocations += 1,
            Action::Call(host) => call.synchronizations += u64::from(host.kind == CallKind::Wait),
        }
    }
    call
}
