//! Keeps a change in the host's own speed out of a verdict against a stored baseline.
//!
//! All processes of a run share the state of their host, so the spread between them says nothing
//! of how it has changed since the baseline. Each process times a fixed probe, which does.

use super::check::{self, Confidence};
use super::limit::Limit;
use super::metric::Pair;
use super::reading::{Reading, Spread, Timer};
use crate::store::{Check, Row, SubjectKind, Verdict};

/// Checks a change against a relative limit. A verdict that would be another one on a host as fast as
/// the baseline's is withdrawn.
pub fn relative(limit: &Limit, rows: Pair, [old, new]: [&Reading; 2], sure: Confidence) -> Check {
    let check = check::relative(limit, old, new, sure);
    let Some(slowdown) = slowdown(rows) else { return check };
    let factor = if limit.higher_is_better { slowdown } else { slowdown.recip() };
    let at_equal_speed = check::relative(limit, old, &scaled(new, factor), sure).verdict;
    // An application may wait for a timer, a socket or a GPU, which a faster host does not shorten.
    let follows_host = rows.new.subject == SubjectKind::Engine;
    let verdict = match (check.verdict, at_equal_speed) {
        (measured, expected) if measured == expected => return check,
        (Verdict::Regressed, _) => Verdict::Inconclusive,
        (_, Verdict::Regressed) if follows_host => Verdict::Inconclusive,
        (Verdict::Improved, _) => Verdict::Unchanged,
        _ => return check,
    };
    Check { verdict, ..check }.noting(&format!(
        "the host itself takes {slowdown:.2} times as long as for the baseline, which --against cancels out"
    ))
}

/// How many times as long the probe takes as it did for the baseline. Live sides share their host.
fn slowdown(Pair { old, new, live }: Pair) -> Option<f64> {
    if live { None } else { Some(typical_probe(new)? / typical_probe(old)?) }
}

/// The geometric mean of the probe's times, since verdicts are drawn from logarithms.
fn typical_probe(row: &Row) -> Option<f64> {
    let probes = row.processes.iter().filter_map(|process| process.host_probe_ns);
    let logs: Vec<f64> = probes.filter(|&time| time > 0.0).map(f64::ln).collect();
    (!logs.is_empty()).then(|| (logs.iter().sum::<f64>() / logs.len() as f64).exp())
}

/// Multiplies a figure that a clock has measured.
fn scaled(reading: &Reading, factor: f64) -> Reading {
    let mut scaled = reading.clone();
    if let Spread::Processes { values, timer: Timer::Host } = &mut scaled.spread {
        scaled.value *= factor;
        for process in values {
            process.value *= factor;
        }
    }
    scaled
}

#[cfg(test)]
mod tests {
    use trtbench_protocol::device::Clock;
    use trtbench_protocol::record::Latency;

    use super::*;
    use crate::store::Process;
    use crate::verdict::judge::{Rules, judge};

    /// Six processes that take about `micros`, on a host whose probe takes `probe_ns`.
    fn row(subject: SubjectKind, micros: u64, probe_ns: f64) -> Row {
        let latency = |extra: u64| Latency::of(&[micros * 1000 + extra]).unwrap();
        let process =
            |extra| Process { host_probe_ns: Some(probe_ns), ..Process::new(0, latency(extra)) };
        Row {
            subject,
            clock: Some(Clock::Wall),
            processes: (0..6).map(process).collect(),
            latency_ns: Some(latency(0)),
            ..Row::default()
        }
    }

    #[test]
    fn a_verdict_must_hold_at_the_baselines_speed_of_the_host() {
        use SubjectKind::{App, Engine};
        for (subject, live, micros, probe_ns, expected) in [
            (Engine, false, 170, 5100.0, Verdict::Inconclusive),
            (App, false, 170, 5100.0, Verdict::Inconclusive),
            (Engine, true, 170, 5100.0, Verdict::Regressed),
            (Engine, false, 170, 3000.0, Verdict::Regressed),
            (Engine, false, 300, 5100.0, Verdict::Regressed),
            (Engine, false, 100, 5100.0, Verdict::Unchanged),
            (Engine, false, 60, 1800.0, Verdict::Unchanged),
            (Engine, false, 100, 1800.0, Verdict::Inconclusive),
            (App, false, 100, 1800.0, Verdict::Unchanged),
        ] {
            for limit in ["p50=+10%", "throughput=-10%"] {
                let rules = Rules { live, benchmarks: 1, look: 1, force: false };
                let old = row(subject, 100, 3000.0);
                let new = row(subject, micros, probe_ns);
                let found = judge(Some(&old), &new, &[limit.parse().unwrap()], rules).unwrap();
                assert_eq!(found.verdict, expected, "{limit}, {micros} µs, {probe_ns} ns");
            }
        }
    }
}
