//! Charges each launch, copy, allocation and wait of a trace to the place in the code that asked for it.

use std::collections::BTreeMap;

use trtbench_protocol::error::{Result, bail};
use trtbench_protocol::record::{Span, Stage, Work};
use trtbench_runtime::client::CallKind;

use super::line::HostCall;
use super::read::{Action, Event, Trace};
use super::{ranges, symbols};
use crate::store::{CallSite, Place, SiteKind};

/// The most call sites that a row keeps.
const MAX_SITES: usize = 200;

/// One call of the driver, with what it cost.
struct Charged {
    call: HostCall,
    /// Whether trtbench made the call, as when it waits for the GPU between two calls of an application.
    is_ours: bool,
    gpu_ns: u64,
    bytes: u64,
    idle_ns: u64,
}

impl Trace {
    /// The call sites and the NVTX ranges of one call, from a trace that has details.
    pub fn sites_and_ranges(&self) -> Result<(Vec<CallSite>, Vec<Stage>)> {
        let Some(process) = self.processes.first() else { bail!("the run did not use the GPU") };
        let found = if self.known_calls.is_some() && !process.is_truncated {
            None
        } else {
            self.find_calls()
        };
        let (events, calls) = match found.as_ref().map(|found| &found.events[..]) {
            Some(calls @ [first, ..]) => {
                (&process.events[first.start..calls[calls.len() - 1].end], calls.len() as u64)
            }
            _ if process.is_truncated => {
                bail!("the run is long, and no sequence of its kernels repeats")
            }
            _ => (&process.events[..], self.known_calls.unwrap_or(1)),
        };
        if let Some(fault) = self.fault.as_ref().filter(|_| found.is_none()) {
            bail!("{fault}");
        }
        let stack_of = |event: &Event| {
            if let Action::Call(call) = event.action { Some(call.stack) } else { None }
        };
        let places = symbols::places(process, events.iter().filter_map(stack_of));
        let charged = charge(events, |call| !places.contains_key(&call.stack));
        let placed =
            charged.iter().filter_map(|charged| Some((places.get(&charged.call.stack)?, charged)));
        Ok((
            sites(placed, calls),
            ranges::split(
                &process.ranges,
                charged.iter().map(|charged| (&charged.call, charged.gpu_ns)),
                calls,
            ),
        ))
    }
}

/// Gives each call of the driver the GPU's work that it queued, and the idle time that followed it.
fn charge(events: &[Event], is_ours: impl Fn(&HostCall) -> bool) -> Vec<Charged> {
    let mut charged: Vec<Charged> = Vec::new();
    let mut spans: Vec<(Span, usize)> = Vec::new();
    for event in events {
        match event.action {
            Action::Call(call) => charged.push(Charged {
                call,
                is_ours: is_ours(&call),
                gpu_ns: 0,
                bytes: 0,
                idle_ns: 0,
            }),
            Action::Work(span) => {
                let Some(last) =
                    charged.last_mut().filter(|last| last.call.correlation == event.correlation)
                else {
                    continue;
                };
                last.gpu_ns += span.end_ns - span.start_ns;
                if let Work::Copy { bytes, .. } = span.work {
                    last.bytes += bytes;
                }
                spans.push((span, charged.len() - 1));
            }
            Action::Allocation => {}
        }
    }
    spans.sort_by_key(|(span, _)| span.start_ns);
    let Some(mut last_to_end) = spans.first().copied() else { return charged };
    for &(span, next) in &spans[1..] {
        let (earlier, previous) = last_to_end;
        if span.start_ns > earlier.end_ns {
            charge_idle_time(&mut charged, previous, next, earlier.end_ns..span.start_ns);
        }
        if span.end_ns > earlier.end_ns {
            last_to_end = (span, next);
        }
    }
    charged
}

/// The GPU was `idle` between the work of the calls `previous` and `next`. If a call between them held the
/// host up, that is the cause. Otherwise the host was merely slow to follow `previous` up.
fn charge_idle_time(
    charged: &mut [Charged],
    previous: usize,
    next: usize,
    idle: std::ops::Range<u64>,
) {
    let between = previous + 1..next;
    let last_of = |kinds: &[CallKind]| {
        between
            .clone()
            .rfind(|&index| !charged[index].is_ours && kinds.contains(&charged[index].call.kind))
    };
    let cause =
        last_of(&[CallKind::Wait]).or_else(|| last_of(&[CallKind::Allocation, CallKind::Release]));
    let tracing_ns = |index: usize| {
        let Charged { call, is_ours, .. } = &charged[index];
        let end = if *is_ours { call.returned } else { call.entered };
        end.min(idle.end).saturating_sub(call.began.max(idle.start))
    };
    let our_own_ns: u64 = (previous + 1..=next).map(tracing_ns).sum();
    charged[cause.unwrap_or(previous)].idle_ns +=
        (idle.end - idle.start).saturating_sub(our_own_ns);
}

fn sites<'a>(placed: impl Iterator<Item = (&'a Place, &'a Charged)>, calls: u64) -> Vec<CallSite> {
    let mut groups = BTreeMap::<(&Place, CallKind), Vec<&Charged>>::new();
    for (place, charged) in placed {
        groups.entry((place, charged.call.kind)).or_default().push(charged);
    }
    let mut sites = Vec::new();
    for ((place, kind), group) in groups {
        let mean = |figure: fn(&Charged) -> u64| {
            group.iter().map(|charged| figure(charged)).sum::<u64>() as f64 / calls as f64
        };
        sites.push(CallSite {
            place: place.clone(),
            kind: site_kind(kind),
            count: (mean(|_| 1) * 100.0).round() / 100.0,
            bytes: mean(|charged| charged.bytes).round(),
            gpu_ns: mean(|charged| charged.gpu_ns).round(),
            host_ns: mean(|charged| charged.call.returned.saturating_sub(charged.call.entered))
                .round(),
            idle_ns: mean(|charged| charged.idle_ns).round(),
        });
    }
    sites.sort_by(|a, b| b.cost_ns().total_cmp(&a.cost_ns()));
    sites.truncate(MAX_SITES);
    sites
}

/// Lowers the sites' idle times to what the GPU was idle in a call that took no stacks. The rest is the
/// cost of tracing, and most of that falls between launches.
pub fn fit_idle_time(sites: &mut [CallSite], real_idle_ns: f64) {
    for only_launches in [true, false] {
        let excess_ns = sites.iter().map(|site| site.idle_ns).sum::<f64>() - real_idle_ns;
        let lowered = Vec::from_iter(
            sites.iter_mut().filter(|site| !only_launches || site.kind == SiteKind::Launch),
        );
        let idle_ns: f64 = lowered.iter().map(|site| site.idle_ns).sum();
        if excess_ns > 0.0 && idle_ns > 0.0 {
            for site in lowered {
                site.idle_ns = (site.idle_ns * (1.0 - excess_ns / idle_ns).max(0.0)).round();
            }
        }
    }
    sites.sort_by(|a, b| b.cost_ns().total_cmp(&a.cost_ns()));
}

fn site_kind(kind: CallKind) -> SiteKind {
    match kind {
        CallKind::Launch => SiteKind::Launch,
        CallKind::Copy => SiteKind::Copy,
        CallKind::Allocation => SiteKind::Allocation,
        CallKind::Release => SiteKind::Release,
        CallKind::Wait => SiteKind::Wait,
    }
}
