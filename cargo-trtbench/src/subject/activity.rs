//! Sums up the recorded calls of an application or a program: counts, busy time, kernels and one timeline.

use std::collections::BTreeMap;

use cpp_demangle::{DemangleOptions, Symbol};
use trtbench_protocol::record::{Call, Latency, Layer, Route, Span, Work};

use super::call_sum::{CallSum, Totals, Usage};
use crate::store::{COPY, CallFigures, GpuWork, KERNEL, Timeline, TimelineSpan};

/// The most spans that a timeline keeps.
const MAX_TIMELINE_SPANS: usize = 5000;
/// Kernel names are cut to this many characters, since a template's arguments can take thousands.
const MAX_NAME_LENGTH: usize = 160;

/// Identifies a kernel or a kind of copy: the `kind` of its layer, and a readable name.
type Label = (&'static str, String);

/// The sums over one call.
struct CallTotals {
    input: usize,
    totals: Totals,
}

/// The call that the timeline shows.
struct TypicalCall {
    call: Call,
    /// The label of each of the call's spans.
    labels: Vec<Label>,
}

/// The GPU activity of an application, over the recorded calls of all its processes.
#[derive(Default)]
pub struct GpuActivity {
    calls: Vec<CallTotals>,
    /// For each kernel and kind of copy, its usage in each call in which it ran.
    usages: BTreeMap<Label, Vec<Usage>>,
    /// The first process's call of median length.
    typical: Option<TypicalCall>,
}

impl GpuActivity {
    /// Adds the calls of one process, and returns the summary of those calls alone. The spans refer
    /// to kernels by their positions in `mangled_names`.
    pub fn add(&mut self, mangled_names: &[String], mut calls: Vec<Call>) -> Option<GpuWork> {
        let names: Vec<String> = mangled_names.iter().map(|name| readable(name)).collect();
        let first_new_call = self.calls.len();
        for call in &mut calls {
            call.spans.sort_by_key(|span| span.start_ns);
            let mut sum = CallSum::default();
            for span in &mut call.spans {
                *span = sum.add(*span);
            }
            let Call { input, synchronizations, allocations, .. } = *call;
            let totals = Totals { synchronizations, allocations, ..sum.totals };
            self.calls.push(CallTotals { input, totals });
            self.add_usages(
                sum.usages.iter().map(|(&work, &usage)| (label(work, &names), usage)),
                1,
            );
        }
        if self.typical.is_none() && !calls.is_empty() {
            calls.sort_by_key(|call| call.length_ns);
            let call = calls.swap_remove(calls.len() / 2);
            let labels = call.spans.iter().map(|span| label(span.work, &names));
            let labels = labels.map(|(kind, name)| (kind, name.to_owned())).collect();
            self.typical = Some(TypicalCall { call, labels });
        }
        summary(&self.calls[first_new_call..])
    }

    /// Adds the mean call of a run that made so many `calls`, which cannot be told apart. Each of the
    /// run's processes gives the mangled names of its kernels, and its sum.
    pub fn add_mean(&mut self, processes: &[(&[String], &CallSum)], calls: u64) -> Option<GpuWork> {
        let mut totals = Totals::default();
        let mut names = Vec::new();
        for (mangled_names, sum) in processes {
            totals = totals.zip(sum.totals, |all, own| all + own);
            names.push(Vec::from_iter(mangled_names.iter().map(|name| readable(name))));
        }
        let totals = totals.zip(totals, |total, _| mean_of(total, calls));
        self.calls.push(CallTotals { input: 0, totals });
        let usages = processes.iter().zip(&names).flat_map(|((_, sum), names)| {
            sum.usages.iter().map(|(&work, &usage)| (label(work, names), usage))
        });
        self.add_usages(usages, calls);
        summary(&self.calls[self.calls.len() - 1..])
    }

    /// Adds the usages of so many `calls` as those of one call.
    fn add_usages<'a>(
        &mut self,
        usages: impl Iterator<Item = ((&'static str, &'a str), Usage)>,
        calls: u64,
    ) {
        let mut by_label = BTreeMap::<_, Usage>::new();
        for (label, usage) in usages {
            let sum = by_label.entry(label).or_default();
            sum.time_ns += usage.time_ns;
            sum.count += usage.count;
        }
        for ((kind, name), Usage { time_ns, count }) in by_label {
            let usage = Usage { time_ns: mean_of(time_ns, calls), count: mean_of(count, calls) };
            self.usages.entry((kind, name.to_owned())).or_default().push(usage);
        }
    }

    /// The summary of all calls, or `None` if no call gave the GPU anything to do.
    pub fn work(&self) -> Option<GpuWork> {
        summary(&self.calls)
    }

    /// One layer for each kernel and each kind of copy, with its mean time in a call.
    pub fn layers(&self) -> Vec<Layer> {
        let calls = self.calls.len();
        let time_of =
            |usages: &[Usage]| usages.iter().map(|usage| usage.time_ns).sum::<u64>() as f64;
        let total_ns: f64 = self.usages.values().map(|usages| time_of(usages)).sum();
        let mut layers = Vec::new();
        for ((kind, name), usages) in &self.usages {
            let time_ns = time_of(usages);
            let mut counts: Vec<u64> = usages.iter().map(|usage| usage.count).collect();
            // A call in which the layer did not run counts as 0.
            counts.resize(calls, 0);
            layers.push(Layer {
                name: name.clone(),
                kind: (*kind).to_owned(),
                time_ns: (time_ns / calls as f64).round(),
                share: (time_ns / total_ns.max(1.0) * 1e4).round() / 1e4,
                count: Some(upper_median(counts)),
                ..Layer::default()
            });
        }
        layers
    }

    /// The spans of the typical call, or `None` if it has none.
    pub fn timeline(&self) -> Option<Timeline> {
        let TypicalCall { call, labels } = self.typical.as_ref()?;
        if call.spans.is_empty() {
            return None;
        }
        let layer_labels: Vec<&Label> = self.usages.keys().collect();
        let mut events = Vec::new();
        for (span, label) in call.spans.iter().zip(labels).take(MAX_TIMELINE_SPANS) {
            let Span { stream, start_ns, end_ns, .. } = *span;
            if let Ok(layer) = layer_labels.binary_search(&label) {
                events.push(TimelineSpan { layer, stream, start_ns, end_ns });
            }
        }
        let left_out = call.spans.len().saturating_sub(MAX_TIMELINE_SPANS);
        Some(Timeline { length_ns: call.length_ns, events, left_out })
    }
}

/// A total divided by the calls, to the nearest whole number. What happens at all never reads 0.
fn mean_of(total: u64, calls: u64) -> u64 {
    ((total + calls / 2) / calls).max(total.min(1))
}

/// The median without interpolation, so that it is a value that one call really had.
fn upper_median(mut values: Vec<u64>) -> u64 {
    values.sort_unstable();
    values.get(values.len() / 2).copied().unwrap_or(0)
}

/// Each figure's median over the calls of an input, and the mean of that over the inputs. Returns
/// `None` if no call gave the GPU anything to do.
fn summary(calls: &[CallTotals]) -> Option<GpuWork> {
    if calls.iter().all(|call| call.totals.launches == 0 && call.totals.active_ns == 0) {
        return None;
    }
    let mut by_input = BTreeMap::<usize, Vec<&CallTotals>>::new();
    for call in calls {
        by_input.entry(call.input).or_default().push(call);
    }
    let mean = |figure: fn(&Totals) -> u64| {
        let median = |calls: &Vec<&CallTotals>| {
            upper_median(calls.iter().map(|call| figure(&call.totals)).collect())
        };
        by_input.values().map(median).sum::<u64>() as f64 / by_input.len() as f64
    };
    let figures = CallFigures {
        busy_ns: mean(|call| call.busy_ns),
        launches: mean(|call| call.launches),
        bytes_to_device: mean(|call| call.bytes_to_device),
        bytes_to_host: mean(|call| call.bytes_to_host),
        synchronizations: mean(|call| call.synchronizations),
        allocations: mean(|call| call.allocations),
    };
    let busy_times: Vec<u64> = calls.iter().map(|call| call.totals.busy_ns).collect();
    Some(GpuWork {
        busy_ns: Latency::of(&busy_times)?,
        copies_ns: mean(|call| call.active_ns.saturating_sub(call.busy_ns)).ceil() as u64,
        launches: figures.launches.ceil() as u64,
        bytes_to_device: figures.bytes_to_device.ceil() as u64,
        bytes_to_host: figures.bytes_to_host.ceil() as u64,
        pageable_bytes: mean(|call| call.pageable_bytes).ceil() as u64,
        synchronizations: figures.synchronizations.ceil() as u64,
        allocations: figures.allocations.ceil() as u64,
        mean_of_inputs: (by_input.len() > 1).then_some(figures),
    })
}

/// The kind and the name of the layer that a span's work belongs to.
fn label(work: Work, names: &[String]) -> (&'static str, &str) {
    match work {
        Work::Kernel(index) => (KERNEL, names.get(index).map_or("unnamed", String::as_str)),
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
    let name = demangle(mangled).unwrap_or_else(|| mangled.to_owned());
    match name.char_indices().nth(MAX_NAME_LENGTH) {
        Some((end, _)) => format!("{}…", &name[..end]),
        None => name,
    }
}

fn demangle(mangled: &str) -> Option<String> {
    // Without this check for the C++ prefix, a C name such as `f` would be read as a type.
    if !mangled.starts_with("_Z") {
        return None;
    }
    let options = DemangleOptions::new().no_params().no_return_type();
    Symbol::new(mangled).ok()?.demangle_with_options(&options).ok()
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
            (copy(Route::ToDevice, 64, true), 3, 0, 150),
            (Work::Kernel(1), 2, 200, 300),
            (Work::Kernel(0), 2, 350, 500),
            (copy(Route::ToHost, 8, false), 1, 900, 950),
        ];
        let usual = Call {
            input: 0,
            length_ns: 1000,
            spans: spans.map(span).into(),
            synchronizations: 1,
            allocations: 0,
        };
        let odd = Call { allocations: 3, length_ns: 9000, ..usual.clone() };
        let mut activity = GpuActivity::default();
        let names = ["_ZN3ops7softmaxIfEEvPT_i".to_owned(), "f".to_owned()];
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
        let layers = activity.layers();
        let timeline = activity.timeline().unwrap();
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
    fn every_input_weighs_the_same_however_often_it_was_recorded() {
        let call = |(input, busy_ns, allocations)| {
            let kernel = Span { work: Work::Kernel(0), stream: 1, start_ns: 0, end_ns: busy_ns };
            Call { input, allocations, spans: vec![kernel], ..Call::default() }
        };
        let calls = [(0, 100, 0), (1, 100, 0), (2, 100, 0), (3, 900, 1), (0, 100, 0)].map(call);
        let work = GpuActivity::default().add(&["f".to_owned()], calls.into()).unwrap();
        let figures = work.figures();
        assert_eq!((figures.busy_ns, figures.allocations, work.allocations), (300.0, 0.25, 1));
    }

    #[test]
    fn a_context_that_does_nothing_is_no_gpu_work() {
        assert!(GpuActivity::default().add(&[], vec![Call::default(); 3]).is_none());
    }
}
