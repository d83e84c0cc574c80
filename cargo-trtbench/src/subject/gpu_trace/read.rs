//! Reads the trace files of one run, in memory that does not grow with the run's length.

use std::cmp::Ordering;
use std::collections::{BinaryHeap, HashMap, VecDeque};
use std::io::{BufRead, BufReader};
use std::ops::Range;
use std::path::PathBuf;
use std::time::{SystemTime, UNIX_EPOCH};

use trtbench_protocol::error::Result;
use trtbench_protocol::record::{Span, Work};
use trtbench_runtime::client::CallKind;

use super::line::{HostCall, Line, WorkKind};
use crate::subject::call_sum::CallSum;

/// CUPTI hands its buffers back out of order. So many events wait for any that began before them.
const REORDERED_EVENTS: usize = 1 << 16;
/// So many of the latest events and ranges are kept. All earlier ones count only towards the totals.
const KEPT_EVENTS: usize = 1 << 17;
const CUT_SHORT: &str = "the trace is cut short, since a process was killed or skipped its exit handlers; let every process that uses the GPU return from `main` or call `exit`";
const OUT_OF_ORDER: &str = "CUPTI delivered some records too far out of order to add them up; trace a run with less work on its other streams";

/// A part of a run in which a known number of calls were made.
#[derive(Clone)]
pub struct Window {
    pub time: Range<SystemTime>,
    pub calls: u64,
}

/// The traces of all processes of one run that started CUDA.
pub struct Trace {
    /// The process with the most kernels comes first.
    pub(super) processes: Vec<ProcessTrace>,
    /// The number of calls in the trace, if that is known.
    pub(super) known_calls: Option<u64>,
    /// Why some of the GPU's work is missing.
    pub fault: Option<String>,
}

#[derive(Clone, Copy)]
pub enum Action {
    Work(Span),
    Allocation,
    Call(HostCall),
}

#[derive(Clone, Copy)]
pub struct Event {
    pub time: u64,
    /// The number of the driver's call that the event is, or that queued it.
    pub correlation: u32,
    pub action: Action,
}

pub struct NvtxRange {
    pub thread: u32,
    pub time: Range<u64>,
    pub name: String,
}

#[derive(Default)]
pub struct ProcessTrace {
    pub program: PathBuf,
    /// The mangled names of the kernels.
    pub names: Vec<String>,
    pub total: CallSum,
    /// The latest events, in the order in which the host asked for them.
    pub events: Vec<Event>,
    /// Whether earlier events were left out.
    pub is_truncated: bool,
    pub stacks: Vec<Vec<u64>>,
    pub modules: Vec<(Range<u64>, PathBuf)>,
    pub ranges: VecDeque<NvtxRange>,
    /// When the latest work in `total` began.
    latest_start: u64,
    fault: Option<String>,
    is_complete: bool,
}

pub fn unix_nanos(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as u64
}

impl Trace {
    pub(super) fn read(files: &[PathBuf], window: Option<Window>) -> Result<Self> {
        let time = match &window {
            Some(window) => unix_nanos(window.time.start)..unix_nanos(window.time.end),
            None => 0..u64::MAX,
        };
        let mut processes: Vec<ProcessTrace> = Vec::new();
        for file in files {
            processes.push(ProcessTrace::read(BufReader::new(fs_err::File::open(file)?), &time)?);
            processes.sort_by_key(|process| std::cmp::Reverse(process.total.totals.launches));
            processes[1..].iter_mut().for_each(ProcessTrace::keep_only_totals);
        }
        // A helper that only looks for a GPU may end in any way, as long as another process did the work.
        let has_work = |process: &ProcessTrace| {
            !process.total.usages.is_empty() || process.total.totals.synchronizations > 0
        };
        if processes.iter().any(has_work) {
            processes.retain(|process| has_work(process) || process.fault.is_some());
        }
        let mut fault = processes.iter().find_map(|process| process.fault.clone());
        if processes.iter().any(|process| !process.is_complete) {
            fault.get_or_insert_with(|| CUT_SHORT.to_owned());
        }
        Ok(Self { processes, known_calls: window.map(|window| window.calls), fault })
    }
}

impl ProcessTrace {
    fn read(mut file: impl BufRead, window: &Range<u64>) -> Result<Self> {
        let mut trace = Self::default();
        let mut waiting = BinaryHeap::new();
        let mut latest = VecDeque::new();
        let mut open_ranges = HashMap::new();
        let mut bytes = Vec::new();
        while file.read_until(b'\n', &mut bytes)? > 0 {
            let text = String::from_utf8_lossy(&bytes);
            let Some(line) = text.strip_suffix('\n').and_then(Line::parse) else { break };
            if let Some(event) = Event::of(&line) {
                if window.contains(&event.time) {
                    waiting.push(Earliest(event));
                }
            } else {
                trace.add_line(line, window, &mut open_ranges);
            }
            if waiting.len() > REORDERED_EVENTS {
                trace.add_event(waiting.pop(), &mut latest);
            }
            bytes.clear();
        }
        while !waiting.is_empty() {
            trace.add_event(waiting.pop(), &mut latest);
        }
        trace.events = latest.into();
        trace.events.sort_unstable_by_key(Event::place_in_launch_order);
        Ok(trace)
    }

    fn add_line(
        &mut self,
        line: Line,
        window: &Range<u64>,
        open_ranges: &mut HashMap<u32, NvtxRange>,
    ) {
        match line {
            Line::Program(path) => self.program = path.into(),
            Line::Name(name) => self.names.push(name.to_owned()),
            Line::Stack(frames) => self.stacks.push(frames),
            Line::Module { start, end, path } => self.modules.push((start..end, path.into())),
            Line::RangeStart { id, thread, time, name } => {
                open_ranges
                    .insert(id, NvtxRange { thread, time: time..time, name: name.to_owned() });
            }
            Line::RangeEnd { id, time } => {
                let Some(range) = open_ranges.remove(&id) else { return };
                if self.ranges.len() == KEPT_EVENTS {
                    self.ranges.pop_front();
                }
                self.ranges.push_back(NvtxRange { time: range.time.start..time, ..range });
            }
            Line::Flushed(time) => self.is_complete |= time >= window.end,
            // What goes wrong after the window has been written does not concern it.
            Line::Fault(text) if !self.is_complete => {
                self.fault.get_or_insert_with(|| text.to_owned());
            }
            Line::End => self.is_complete = true,
            _ => {}
        }
    }

    fn add_event(&mut self, event: Option<Earliest>, latest: &mut VecDeque<Event>) {
        let Some(Earliest(mut event)) = event else { return };
        match &mut event.action {
            Action::Work(span) => {
                if span.start_ns < self.latest_start {
                    self.fault.get_or_insert_with(|| OUT_OF_ORDER.to_owned());
                }
                self.latest_start = span.start_ns;
                *span = self.total.add(*span);
            }
            Action::Allocation => self.total.totals.allocations += 1,
            Action::Call(call) => {
                self.total.totals.synchronizations += u64::from(call.kind == CallKind::Wait)
            }
        }
        if latest.len() == KEPT_EVENTS {
            latest.pop_front();
            self.is_truncated = true;
        }
        latest.push_back(event);
    }

    fn keep_only_totals(&mut self) {
        self.events = Vec::new();
        self.ranges = VecDeque::new();
    }
}

impl Event {
    fn of(line: &Line) -> Option<Self> {
        Some(match *line {
            Line::Work { kind, start, end, stream, correlation } => {
                let work = match kind {
                    WorkKind::Kernel(id) => Work::Kernel(id as usize),
                    WorkKind::Copy { direction, bytes, pageable } => {
                        Work::Copy { route: direction.into(), bytes, pageable }
                    }
                    WorkKind::Fill => Work::Fill,
                };
                let span = Span { work, stream, start_ns: start, end_ns: end };
                Self { time: start, correlation, action: Action::Work(span) }
            }
            Line::Allocation { time, correlation } => {
                Self { time, correlation, action: Action::Allocation }
            }
            Line::Call(call) => Self {
                time: call.entered,
                correlation: call.correlation,
                action: Action::Call(call),
            },
            _ => return None,
        })
    }

    /// The id of the kernel, if the event is one.
    pub fn kernel(&self) -> Option<usize> {
        match self.action {
            Action::Work(Span { work: Work::Kernel(id), .. }) => Some(id),
            _ => None,
        }
    }

    /// The kernels of a graph come from one call, and its branches run in any order, so their ids order them.
    fn place_in_launch_order(&self) -> (u32, bool, Option<usize>, u64) {
        (self.correlation, !matches!(self.action, Action::Call(_)), self.kernel(), self.time)
    }
}

/// Orders events so that a heap gives the earliest first.
struct Earliest(Event);

impl Ord for Earliest {
    fn cmp(&self, other: &Self) -> Ordering {
        other.0.time.cmp(&self.0.time)
    }
}

impl PartialOrd for Earliest {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Earliest {
    fn eq(&self, other: &Self) -> bool {
        self.0.time == other.0.time
    }
}

impl Eq for Earliest {}
