//! Checks the memory that each call keeps, on the host and on the GPU, against one limit.
//!
//! Most code keeps nothing, and no share of nothing is a bound. So a leak is compared with the
//! largest one that fits the old side's readings.

use trtbench_protocol::record::Kept;
use trtbench_protocol::units::Bytes;

use super::check::share;
use super::limit::Limit;
use crate::store::{Check, Row, Verdict};

/// A leak may always grow by this many bytes a call, since its rate is rounded.
const ROUNDING: f64 = 2.0;

#[derive(Clone, Copy, PartialEq)]
enum Place {
    Host,
    Gpu,
}

impl Place {
    fn name(self) -> &'static str {
        if self == Self::Host { "the host" } else { "the GPU" }
    }

    /// What a row keeps here, or `None` if that was not measured.
    fn kept(self, row: &Row) -> Option<Kept> {
        let growth = row.growth?;
        match self {
            Self::Host => Some(growth.host),
            Self::Gpu if growth.gpu.is_none() && !row.uses_gpu() => Some(Kept::default()),
            Self::Gpu => growth.gpu,
        }
    }
}

/// Checks both places, and returns the worse check. `old` is given for a relative limit.
///
/// A limit that the user has set is inconclusive where the calls were too few to hold the code to it.
/// The default limit then passes with a note, unless there is a leak that may be new.
pub fn check(limit: &Limit, is_default: bool, old: Option<&Row>, new: &Row) -> Check {
    let [host, gpu] = [Place::Host, Place::Gpu].map(|place| {
        let unsure = if is_default { Verdict::Unchanged } else { Verdict::Inconclusive };
        check_place(limit, unsure, place, old, new)
    });
    // A leak on the GPU takes host memory in the driver too, so of two leaks the GPU's is shown.
    let rank = |check: &Check| (check.verdict, check.current > Some(0.0), check.note.is_some());
    if rank(&gpu) >= rank(&host) { gpu } else { host }
}

/// `unsure` is the verdict where the readings prove nothing.
fn check_place(
    limit: &Limit,
    unsure: Verdict,
    place: Place,
    old: Option<&Row>,
    new: &Row,
) -> Check {
    let name = place.name();
    let mut check = Check::undecided(limit);
    let Some(now) = place.kept(new) else {
        return Check { verdict: unsure, ..check }.noting(&format!(
            "the growth on {name} was not measured; run `cargo trtbench setup cupti`, or measure on a free GPU"
        ));
    };
    check.current = Some(now.bytes);
    // The limit is kept up to `allowed`, and is broken for certain above `broken_above`.
    let mut allowed = limit.bound;
    let mut broken_above = limit.bound;
    let mut may_be_new = false;
    let mut has_improved = false;
    if let Some(old) = old {
        let before = place.kept(old);
        let raised = |bytes: f64| bytes * (1.0 + limit.bound) + ROUNDING;
        check.baseline = before.map(|before| before.bytes);
        check.change = before.map(|before| share(before.bytes, now.bytes));
        allowed = raised(check.baseline.unwrap_or(0.0));
        broken_above = before.map_or(f64::INFINITY, |before| raised(before.most));
        may_be_new = now.bytes > Kept::FINE && !before.is_some_and(|before| before.is_leak());
        has_improved =
            before.is_some_and(|before| before.least > raised(now.most).max(now.resolution));
    }
    let show = |bytes: f64| Bytes(bytes as u64);
    let (verdict, note) = if now.least > broken_above {
        (Verdict::Regressed, format!("each call keeps that much on {name}"))
    } else if now.bytes > allowed {
        let note = format!(
            "each call keeps between {} and {} on {name}, which does not settle the limit on growth; raise --max-time",
            show(now.least),
            show(now.most)
        );
        (if may_be_new { Verdict::Inconclusive } else { unsure }, note)
    } else if !now.is_leak() && now.resolution > allowed.max(Kept::FINE) {
        let note = format!(
            "a leak of under {} a call on {name} would not have shown; raise --max-time to watch more calls",
            show(now.resolution)
        );
        (unsure, note)
    } else {
        let verdict = if has_improved { Verdict::Improved } else { Verdict::Unchanged };
        return Check { verdict, ..check };
    };
    Check { verdict, ..check }.noting(&note)
}
