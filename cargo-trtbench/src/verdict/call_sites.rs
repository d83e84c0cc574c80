//! Explains a regression by the call sites that were added or cost more.

use crate::store::{CallSite, SiteChange};

/// The most changes that a comparison keeps.
const MAX_CHANGES: usize = 10;
/// A site has slowed if its time on the GPU grew by this share of itself, and by the next of all sites'.
const NOISE: f64 = 0.02;
const MIN_SHARE_OF_TOTAL: f64 = 0.005;

/// The sites that do more come first, and among equals the one that adds most time.
pub fn changes(old: &[CallSite], new: &[CallSite]) -> Vec<SiteChange> {
    if old.is_empty() {
        return Vec::new();
    }
    let least_ns = MIN_SHARE_OF_TOTAL * old.iter().map(|site| site.gpu_ns).sum::<f64>();
    let mut changes = pair_up(old, new);
    changes.retain(|change| {
        let before_ns = change.before.as_ref().map_or(0.0, |before| before.gpu_ns);
        change.does_more() || change.added_ns() > least_ns.max(NOISE * before_ns)
    });
    changes.sort_by(|a, b| {
        b.does_more().cmp(&a.does_more()).then(b.added_ns().total_cmp(&a.added_ns()))
    });
    changes.truncate(MAX_CHANGES);
    changes
}

/// Gives each new site its old one. Lines move, so sites pair up within a function: first those whose
/// line has the same text, then those that do the same, and then any.
fn pair_up(old: &[CallSite], new: &[CallSite]) -> Vec<SiteChange> {
    let rules: [fn(&CallSite, &CallSite) -> bool; 3] = [
        |old, new| old.place.code.is_some() && old.place.code == new.place.code,
        |old, new| {
            old.count.round() == new.count.round()
                && (old.bytes - new.bytes).abs() <= 0.1 * old.bytes
        },
        |_, _| true,
    ];
    let mut unpaired = Vec::from_iter(old);
    let mut changes =
        Vec::from_iter(new.iter().map(|site| SiteChange { site: site.clone(), before: None }));
    for rule in rules {
        // Of several candidates, the pair whose lines and times are nearest is made first.
        loop {
            let open = changes.iter().enumerate().filter(|(_, change)| change.before.is_none());
            let pairs = open.flat_map(|(new_index, change)| {
                let site = &change.site;
                let fits = move |(_, old): &(usize, &&CallSite)| {
                    is_in_same_function(old, site) && rule(old, site)
                };
                let candidates = unpaired.iter().enumerate().filter(fits);
                candidates.map(move |(old_index, old)| (distance(old, site), old_index, new_index))
            });
            let Some((_, old_index, new_index)) = pairs.min() else { break };
            changes[new_index].before = Some(unpaired.remove(old_index).clone());
        }
    }
    changes
}

fn is_in_same_function(old: &CallSite, new: &CallSite) -> bool {
    old.kind == new.kind
        && old.place.function == new.place.function
        && old.place.library == new.place.library
}

/// How unlike two sites are: first in the doublings of the host's time, which tells one wait from
/// another, and then in lines.
fn distance(old: &CallSite, new: &CallSite) -> (u32, u32) {
    let doublings = ((old.host_ns + 1.0) / (new.host_ns + 1.0)).log2().abs() as u32;
    (doublings, old.place.line.unwrap_or(0).abs_diff(new.place.line.unwrap_or(0)))
}

#[cfg(test)]
mod tests {
    use trtbench_protocol::cache::Digest;

    use super::*;
    use crate::store::{Place, SiteKind};

    fn site(kind: SiteKind, line: u32, code: &str, gpu_ns: f64) -> CallSite {
        let code = Some(Digest::of_bytes(code.as_bytes()));
        let place = Place { function: "run".into(), line: Some(line), code, ..Place::default() };
        CallSite { place, kind, count: 1.0, bytes: 0.0, gpu_ns, host_ns: 9.0, idle_ns: 9.0 }
    }

    #[test]
    fn lines_that_moved_or_were_reworded_are_no_change_and_an_added_one_comes_first() {
        use SiteKind::{Copy, Launch, Wait};
        let old = [site(Launch, 10, "a", 1e3), site(Wait, 11, "b", 0.0), site(Copy, 12, "c", 50.0)];
        let new = [
            site(Launch, 20, "a", 2e3),
            site(Wait, 11, "planted", 0.0),
            site(Wait, 22, "b", 0.0),
            site(Copy, 23, "reworded", 50.0),
        ];
        let found = changes(&old, &new);
        let lines =
            Vec::from_iter(found.iter().map(|change| (change.site.place.line, change.does_more())));
        assert_eq!(lines, [(Some(11), true), (Some(20), false)]);
        assert!(changes(&new, &new).is_empty());
    }
}
