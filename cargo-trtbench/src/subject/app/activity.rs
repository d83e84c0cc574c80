//! Sums up the recorded calls of an application: counts, busy time, kernels and one timeline.

use std::collections::BTreeMap;

use cpp_demangle::{DemangleOptions, Symbol};
use trtbench_protocol::record::{Call, Latency, Layer, Route, Span, Work};

use crate::store::{COPY, GpuWork, KERNEL, Timeline, TimelineSpan};

const MOST_EVENTS: usize = 5000;
/// A template's arguments can take thousands of characters.
const LONGEST_NAME: usize = 160;

/// A kind and a readable name.
type Label = (&'static str, String);

/// What one call comes to.
struct Totals {
    busy_ns: u64,
    copies_ns: u64,
    launches: u64,
    bytes_to_device: u64,
    bytes_to_host: u64,
    pageable_bytes: u64,
    synchronizations: u64,
    allocations: u64,
}

#[derive(Default)]
pub struct Activity {
    calls: Vec<Totals>,
    /// In each call that has it, its nanoseconds and how often it ran.
    parts: BTreeMap<Label, Vec<(u64, u64)>>,
    /// The first process's call of median length, with the label of each span.
    typical: Option<(Call, Vec<Label>)>,
}

impl Activity {
    /// Adds the calls of one process, and returns their own summary.
    pub fn add(&mut self, names: &[String], mut calls: Vec<Call>) -> Option<GpuWork> {
        let (names, before): (Vec<_>, _) =
            (names.iter().map(|name| readable(name)).collect(), self.calls.len());
        for call in &mut calls {
            call.spans.sort_by_key(|span| span.start_ns);
            self.calls.push(Totals::of(call));
            let mut own = BTreeMap::<_, (u64, u64)>::new();
            for span in &call.spans {
                let (nanos, count) = own.entry(label(span.work, &names)).or_default();
                (*nanos, *count) = (*nanos + span.end_ns - span.start_ns, *count + 1);
            }
            for ((kind, name), part) in own {
                self.parts.entry((kind, name.to_owned())).or_default().push(part);
            }
        }
        if self.typical.is_none() && !calls.is_empty() {
            calls.sort_by_key(|call| call.length_ns);
            let call = calls.swap_remove(calls.len() / 2);
            let labels = call.spans.iter().map(|span| label(span.work, &names));
            let labels = labels.map(|(kind, name)| (kind, name.to_owned())).collect();
            self.typical = Some((call, labels));
        }
        summary(&self.calls[before..])
    }

    /// `None` where no call gave the GPU anything to do.
    pub fn work(&self) -> Option<GpuWork> {
        summary(&self.calls)
    }

    /// Each kernel and each kind of copy, with its mean time in a call.
    pub fn layers(&self) -> Vec<Layer> {
        let calls = self.calls.len();
        let nanos = |seen: &[(u64, u64)]| seen.iter().map(|it| it.0).sum::<u64>() as f64;
        let total: f64 = self.parts.values().map(|seen| nanos(seen)).sum();
        let layer = |((kind, name), seen): (&Label, &Vec<(u64, u64)>)| {
            let absent = std::iter::repeat_n(0, calls - seen.len());
            Layer {
                name: name.clone(),
                kind: (*kind).to_owned(),
                time_ns: (nanos(seen) / calls as f64).round(),
                share: (nanos(seen) / total.max(1.0) * 1e4).round() / 1e4,
                count: Some(middle(seen.iter().map(|it| it.1).chain(absent))),
                ..Layer::default()
            }
        };
        self.parts.iter().map(layer).collect()
    }

    pub fn timeline(&self) -> Option<Timeline> {
        let (Call { length_ns, spans, .. }, labels) =
            self.typical.as_ref().filter(|it| !it.0.spans.is_empty())?;
        let order: Vec<&Label> = self.parts.keys().collect();
        let event = |(&Span { stream, start_ns, end_ns, .. }, label): (&Span, &Label)| {
            Some(TimelineSpan {
                layer: order.binary_search(&label).ok()?,
                stream,
                start_ns,
                end_ns,
            })
        };
        let events = spans.iter().zip(labels).take(MOST_EVENTS).filter_map(event).collect();
        Some(Timeline {
            length_ns: *length_ns,
            events,
            left_out: spans.len().saturating_sub(MOST_EVENTS),
        })
    }
}

impl Totals {
    /// The spans are in the order of their starts.
    fn of(call: &Call) -> Self {
        let kernels = || call.spans.iter().filter(|span| matches!(span.work, Work::Kernel(_)));
        let copied = |counts: fn(Route, bool) -> bool| {
            let bytes = |span: &Span| match span.work {
                Work::Copy { route, bytes, pageable } if counts(route, pageable) => bytes,
                _ => 0,
            };
            call.spans.iter().map(bytes).sum()
        };
        Self {
            busy_ns: covered(kernels()),
            copies_ns: covered(call.spans.iter()) - covered(kernels()),
            launches: kernels().count() as u64,
            bytes_to_device: copied(|route, _| route == Route::ToDevice),
            bytes_to_host: copied(|route, _| route == Route::ToHost),
            pageable_bytes: copied(|route, pageable| pageable && route != Route::Other),
            synchronizations: call.synchronizations,
            allocations: call.allocations,
        }
    }
}

/// The length of their union, so that work on two streams at once counts once.
fn covered<'a>(by_start: impl Iterator<Item = &'a Span>) -> u64 {
    let add = |(sum, reached): (u64, u64), span: &Span| {
        (sum + span.end_ns.saturating_sub(span.start_ns.max(reached)), reached.max(span.end_ns))
    };
    by_start.fold((0, 0), add).0
}

/// The median, as a value that one call really had.
fn middle(values: impl Iterator<Item = u64>) -> u64 {
    let mut sorted: Vec<u64> = values.collect();
    sorted.sort_unstable();
    sorted.get(sorted.len() / 2).copied().unwrap_or(0)
}

fn summary(calls: &[Totals]) -> Option<GpuWork> {
    let usual = |figure: fn(&Totals) -> u64| middle(calls.iter().map(figure));
    let work = GpuWork {
        busy_ns: Latency::of(&calls.iter().map(|it| it.busy_ns).collect::<Vec<_>>())?,
        copies_ns: usual(|it| it.copies_ns),
        launches: usual(|it| it.launches),
        bytes_to_device: usual(|it| it.bytes_to_device),
        bytes_to_host: usual(|it| it.bytes_to_host),
        pageable_bytes: usual(|it| it.pageable_bytes),
        synchronizations: usual(|it| it.synchronizations),
        allocations: usual(|it| it.allocations),
    };
    calls.iter().any(|it| it.launches + it.copies_ns > 0).then_some(work)
}

fn label(work: Work, names: &[String]) -> (&'static str, &str) {
    match work {
        Work::Kernel(at) => (KERNEL, names.get(at).map_or("unnamed", String::as_str)),
        Work::Copy { route: Route::ToDevice, pageable: true, .. } => (COPY, "to the GPU, pageable"),
        Work::Copy { route: Route::ToDevice, .. } => (COPY, "to the GPU"),
        Work::Copy { route: Route::ToHost, pageable: true, .. } => (COPY, "to the host, pageable"),
        Work::Copy { route: Route::ToHost, .. } => (COPY, "to the host"),
        Work::Copy { .. } => (COPY, "within memory"),
        Work::Fill => (COPY, "filling memory"),
    }
}

/// A kernel's name as in its source, without its parameters.
fn readable(mangled: &str) -> String {
    let options = DemangleOptions::new().no_params().no_return_type();
    // Without the prefix, a C name such as `f` would be read as a type.
    let symbol = mangled.starts_with("_Z").then(|| Symbol::new(mangled).ok()).flatten();
    let name = symbol.and_then(|it| it.demangle_with_options(&options).ok());
    let name = name.as_deref().unwrap_or(mangled);
    match name.char_indices().nth(LONGEST_NAME) {
        Some((end, _)) => format!("{}…", &name[..end]),
        None => name.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn overlapping_kernels_count_once_and_copies_count_apart() {
        let span = |(work, stream, start_ns, end_ns)| Span { work, stream, start_ns, end_ns };
        let copy = |route, bytes, pageable| Work::Copy { route, bytes, pageable };
        let spans = [
            (Work::Kernel(0), 1, 100, 400),
            (copy(Route::ToDevice, 64, true), 1, 0, 150),
            (Work::Kernel(1), 2, 200, 300),
            (Work::Kernel(0), 2, 350, 500),
            (copy(Route::ToHost, 8, false), 1, 900, 950),
        ];
        let usual = Call {
            length_ns: 1000,
            spans: spans.map(span).into(),
            synchronizations: 1,
            allocations: 0,
        };
        let odd = Call { allocations: 3, length_ns: 9000, ..usual.clone() };
        let (mut activity, names) =
            (Activity::default(), ["_ZN3ops7softmaxIfEEvPT_i".to_owned(), "f".to_owned()]);
        let work = activity.add(&names, vec![odd, usual.clone(), usual]).unwrap();
        assert_eq!(
            (work.busy_ns.p50, work.copies_ns, work.waiting_ns(1000.0)),
            (400.0, 150, 450.0)
        );
        assert_eq!(
            [
                work.launches,
                work.bytes_to_device,
                work.bytes_to_host,
                work.pageable_bytes,
                work.synchronizations,
                work.allocations
            ],
            [3, 64, 8, 64, 1, 0]
        );
        let (layers, timeline) = (activity.layers(), activity.timeline().unwrap());
        let shown = |event: &TimelineSpan| {
            let Layer { name, time_ns, count, .. } = &layers[event.layer];
            format!("{name} {time_ns} {}", count.unwrap())
        };
        assert_eq!(
            timeline.events.iter().take(3).map(shown).collect::<Vec<_>>(),
            ["to the GPU, pageable 150 1", "ops::softmax<float> 450 2", "f 100 1"]
        );
        assert_eq!(timeline.length_ns, 1000);
    }

    #[test]
    fn a_context_that_does_nothing_is_no_gpu_work() {
        assert!(Activity::default().add(&[], vec![Call::default(); 3]).is_none());
    }
}
