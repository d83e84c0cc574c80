//! Judges an output of numbers. Each [`Tier`] of its values is judged by its relative L2 error, by
//! its worst batch item and by its worst single value.

use trtbench_protocol::job::Head;
use trtbench_protocol::record::Content;
use trtbench_protocol::spec::LOGITS;

use super::anchors::{Anchors, BoxError};
use super::assessment::{Assessment, Finding};
use super::class_totals::ClassTotals;
use super::criteria::{Criteria, ITEM_ALLOWANCE, LOCAL_ALLOWANCE};
use super::item_order::ItemOrder;
use super::offsets::DeviationErrors;
use super::pair::{Pair, equal_or_both_nan, is_probability};
use super::tiers::{self, MASK_THRESHOLD, Tier};
use super::winners::Winners;

/// Two rounding steps of FP32 at 1. Between values near zero, a smaller difference means nothing.
const ROUNDING: f64 = 2.5e-7;
/// An item with fewer values is too often small by chance to be judged relative to its own norm.
const MIN_ITEM_VALUES: usize = 8;

/// The change between two sides, in an output that was all zeros and now reaches `peak`. No relative error
/// describes it, so anything beyond rounding counts as a whole change.
pub fn change_from_zeros(peak: f64) -> f64 {
    if peak > ROUNDING { 1.0 } else { 0.0 }
}

/// The sums over those values of one batch item that lie in one tier.
#[derive(Clone, Copy, Default)]
struct ItemSums {
    squared_error: f64,
    /// The squared L2 norm of the reference.
    squared_norm: f64,
    count: usize,
}

/// The sums over all values in one tier.
#[derive(Default)]
struct TierSums {
    items: Vec<ItemSums>,
    /// The squared error, including the small differences that the items' sums ignore.
    raw_squared_error: f64,
    /// The largest magnitude in the reference.
    peak: f64,
    max_error: f64,
}

/// Accumulates the errors of an output that is judged as `values` or as `levels`.
#[derive(Default)]
pub struct ValueErrors {
    tolerance: f64,
    content: Content,
    excuses_rounding: bool,
    tiers: [TierSums; Tier::ALL.len()],
    /// The error of the confident boxes, if the output is a detector's.
    boxes: BoxError,
    /// The errors apart from each row's offset, if the output holds logits.
    deviations: DeviationErrors,
    /// Whether the output's name says that its last axis has a score for each class.
    is_named_logits: bool,
    head: Option<Head>,
    winners: Winners,
    /// Only for an output that is the same in each run.
    class_totals: Option<ClassTotals>,
    /// Only for such an output, and not for a list, whose rows are no items.
    item_order: Option<ItemOrder>,
    /// The number of values that are NaN, infinite or masked in only one of engine and reference.
    pub one_sided_count: u64,
}

impl ValueErrors {
    pub fn new(content: Content, criteria: &Criteria) -> Self {
        let Criteria { tolerance, excuses_rounding, .. } = *criteria;
        let is_list = criteria.traits.ranked || criteria.traits.sized_by.is_some();
        let has_order = !is_list && !criteria.traits.random;
        Self {
            tolerance,
            content,
            excuses_rounding,
            is_named_logits: criteria.name.contains(LOGITS),
            head: criteria.traits.head,
            class_totals: (!criteria.traits.random)
                .then(|| ClassTotals::new(criteria.traits.head == Some(Head::Sigmoid))),
            item_order: if has_order {
                criteria.traits.head.and_then(ItemOrder::new)
            } else {
                None
            },
            ..Self::default()
        }
    }

    /// Whether the values are integers that were rounded from continuous ones, as pixels are.
    fn are_levels(&self) -> bool {
        self.content == Content::Levels
    }

    pub fn add(&mut self, pair: &Pair, item_count: usize) {
        if self.content == Content::Anchors
            && let Some(anchors) = Anchors::of(&pair.shape)
        {
            let boxes = anchors.box_error(&pair.found, &pair.expected);
            self.boxes.squared_error += boxes.squared_error;
            self.boxes.squared_size += boxes.squared_size;
        }
        let tiers = if self.are_levels() {
            vec![Tier::Main; pair.found.len()]
        } else {
            tiers::assign(&pair.expected, &pair.shape, self.content)
        };
        if self.content == Content::Logits {
            self.deviations.add(pair, &tiers, item_count, self.ignored_difference() > 0.0);
        }
        self.add_classes(pair, &tiers);
        if let Some(order) = &mut self.item_order {
            order.add(pair);
        }
        let mut start = 0;
        for (found, expected) in pair.items(item_count) {
            self.add_item(found, expected, &tiers[start..]);
            start += found.len();
        }
    }

    /// Applies the rules on classes, if the output scores classes. In other numbers, such as a sound's,
    /// the place of the largest means nothing.
    fn add_classes(&mut self, pair: &Pair, tiers: &[Tier]) {
        if matches!(self.content, Content::Anchors | Content::Levels) {
            return;
        }
        let are_probabilities = matches!(self.head, Some(Head::Softmax | Head::Sigmoid))
            && pair.expected.iter().all(is_probability);
        let are_logits =
            !are_probabilities && (self.is_named_logits || self.head == Some(Head::Logits));
        let has_logits_last = match pair.shape.len() {
            2 => are_logits || self.content == Content::Logits,
            ..=3 => are_logits,
            // A feature map has its classes in the channels.
            _ => are_logits && self.is_named_logits,
        };
        if has_logits_last {
            self.winners.add(pair, tiers, self.ignored_difference());
        }
        match &mut self.class_totals {
            Some(totals) if are_logits => totals.add_logits(pair),
            Some(totals) if are_probabilities => totals.add_probabilities(pair),
            _ => {}
        }
    }

    /// The smallest norm that an error is taken relative to. Scores that are all near zero mean that
    /// nothing was detected, however much rounding changes them.
    fn norm_floor(&self, tier: Tier) -> f64 {
        match tier {
            _ if !self.excuses_rounding => 0.0,
            Tier::Scores => 1.0,
            _ if self.content == Content::Probabilities => 0.25,
            _ => 0.0,
        }
    }

    /// The part of each difference that rounding explains, and that does not count as an error.
    fn ignored_difference(&self) -> f64 {
        if self.tolerance == 0.0 || !self.excuses_rounding {
            0.0
        } else if self.are_levels() {
            1.0
        } else {
            ROUNDING
        }
    }

    fn add_item(&mut self, found: &[f64], expected: &[f64], tiers: &[Tier]) {
        let ignored_difference = self.ignored_difference();
        let mut item_by_tier = [ItemSums::default(); Tier::ALL.len()];
        for ((&found, &expected), &tier) in found.iter().zip(expected).zip(tiers) {
            let sums = &mut self.tiers[tier as usize];
            let item = &mut item_by_tier[tier as usize];
            if tier == Tier::Mask {
                item.count += 1;
                if found.is_nan() || found > MASK_THRESHOLD / 2.0 {
                    self.one_sided_count += 1;
                }
            } else if found.is_finite() && expected.is_finite() {
                let error = ((found - expected).abs() - ignored_difference).max(0.0);
                sums.raw_squared_error += (found - expected).powi(2);
                sums.peak = sums.peak.max(expected.abs());
                sums.max_error = sums.max_error.max(error);
                item.squared_error += error * error;
                item.squared_norm += expected * expected;
                item.count += 1;
            } else if !equal_or_both_nan(found, expected) {
                self.one_sided_count += 1;
            }
        }
        for (sums, item) in self.tiers.iter_mut().zip(item_by_tier) {
            if item.count > 0 {
                sums.items.push(item);
            }
        }
    }

    fn has_values_in(&self, tier: Tier) -> bool {
        !self.tiers[tier as usize].items.is_empty()
    }

    /// The tiers in which the output has values, other than the tier of masks.
    fn number_tiers(&self) -> Vec<Tier> {
        let tiers = Tier::ALL.into_iter();
        tiers.filter(|&tier| tier != Tier::Mask && self.has_values_in(tier)).collect()
    }

    /// Explains why the comparison is inconclusive, if the output holds nothing but masks.
    pub fn all_masked(&self) -> Option<String> {
        let only_masks = self.has_values_in(Tier::Mask) && self.number_tiers().is_empty();
        only_masks.then(|| "is all masked on both sides, which shows no agreement".to_owned())
    }

    /// Judges each tier. `cosine` is the cosine similarity of the whole output with its reference.
    pub fn assess(&self, cosine: Option<f64>) -> Assessment {
        let tiers = self.number_tiers();
        let several_tiers = tiers.len() > 1;
        let mut near_zero = false;
        let mut drift = 0.0_f64;
        let mut findings = Vec::new();
        for tier in tiers {
            let sums = &self.tiers[tier as usize];
            let norm = sums.squared_norm().sqrt();
            let floor = self.norm_floor(tier);
            if norm.max(floor) == 0.0 {
                let finding = sums.finding_against_zeros(self.excuses_rounding || several_tiers);
                drift = drift.max(finding.least_tolerance);
                findings.push(finding);
                continue;
            }
            let tier_drift = sums.relative_error(norm.max(floor), cosine);
            drift = drift.max(tier_drift);
            findings.extend(self.tier_findings(tier, drift, several_tiers));

            let fails_raw = sums.raw_squared_error.sqrt() > self.tolerance * norm;
            near_zero |= !several_tiers && tier_drift <= self.tolerance && fails_raw;
        }
        findings.extend(self.box_finding());
        findings.extend(self.winners.finding(self.tolerance));
        findings.extend(self.item_order.as_ref().and_then(|order| order.finding(self.tolerance)));
        findings
            .extend(self.class_totals.iter().flat_map(|totals| totals.findings(self.tolerance)));
        if let Some((error, deviation_findings)) = self.deviations.assess(self.tolerance) {
            drift = drift.max(error);
            findings.extend(deviation_findings);
        }
        Assessment { judged_as: self.describe(several_tiers, near_zero), drift, findings }
    }

    fn tier_findings(&self, tier: Tier, drift: f64, several_tiers: bool) -> [Finding; 4] {
        let sums = &self.tiers[tier as usize];
        let floor = self.norm_floor(tier);
        let place = match tier {
            Tier::Scores => " in its scores",
            Tier::Small | Tier::Middle => " in its smaller values",
            _ if several_tiers => " in its largest values",
            _ => "",
        };
        let finding = |what: &str, error: f64, allowance: f64| {
            Finding::new(&format!("has {what}{place} of"), error, allowance, self.tolerance)
        };
        let items = sums.worst_items(floor);
        let worst_value = sums.max_error / sums.peak.max(floor);
        [
            finding("a relative L2 error", drift, 1.0),
            finding("an item with an error", items.against_mean_norm, ITEM_ALLOWANCE),
            finding("a small item with an error", items.against_own_norm, LOCAL_ALLOWANCE),
            finding(
                "a value with an error, relative to the largest,",
                worst_value,
                LOCAL_ALLOWANCE,
            ),
        ]
    }

    fn box_finding(&self) -> Option<Finding> {
        let BoxError { squared_error, squared_size } = self.boxes;
        (squared_size >= f64::MIN_POSITIVE).then(|| {
            let what = "has confident boxes that are off, for their size, by";
            let error = (squared_error / squared_size).sqrt();
            Finding::new(what, error, LOCAL_ALLOWANCE, self.tolerance)
        })
    }

    /// Says how the output was judged. `near_zero` means that it passes only because its values are
    /// so small that their differences are ignored.
    fn describe(&self, several_tiers: bool, near_zero: bool) -> String {
        let mut notes = vec![if self.are_levels() { "levels, each within one" } else { "values" }];
        if self.content == Content::Logits {
            notes.push("also apart from their offset");
        }
        if several_tiers {
            notes.push("large and small apart");
        }
        if self.has_values_in(Tier::Mask) {
            notes.push("masks apart");
        }
        if near_zero && !self.are_levels() {
            notes.push("all near zero");
        }
        notes.join(", ")
    }
}

/// The largest relative L2 error of any batch item, measured in two ways.
#[derive(Default)]
struct WorstItems {
    /// The error relative to the norm of an average item, or to the item's own norm if that is larger.
    against_mean_norm: f64,
    /// The error relative to the item's own norm, which exposes a wrong item with small values.
    against_own_norm: f64,
}

impl TierSums {
    fn squared_norm(&self) -> f64 {
        self.items.iter().map(|item| item.squared_norm).sum()
    }

    /// The L2 error divided by `norm`, or infinity if the sums have overflowed.
    fn relative_error(&self, norm: f64, cosine: Option<f64>) -> f64 {
        // Rounding does not flip the signs of many values, however small they are. So no difference
        // is ignored in an output that points the opposite way from its reference.
        let count: usize = self.items.iter().map(|item| item.count).sum();
        let is_opposite = count >= 4 && cosine.is_some_and(|cosine| cosine < -0.9);
        let squared_error = if is_opposite {
            self.raw_squared_error
        } else {
            self.items.iter().map(|item| item.squared_error).sum()
        };
        if squared_error == 0.0 {
            return 0.0;
        }
        let error = squared_error.sqrt() / norm;
        if error.is_nan() { f64::INFINITY } else { error }
    }

    /// Judges a reference that is all zeros: by the largest absolute error, or else as a change.
    fn finding_against_zeros(&self, is_absolute: bool) -> Finding {
        let error = self.max_error;
        Finding {
            least_tolerance: if is_absolute { error } else { change_from_zeros(error) },
            description: format!("is up to {} where the reference is all zeros", self.max_error),
        }
    }

    fn worst_items(&self, floor: f64) -> WorstItems {
        let mean_squared_norm = self.squared_norm() / self.items.len() as f64;
        let mut worst = WorstItems::default();
        for item in &self.items {
            let relative_error = |least_squared_norm: f64| {
                let squared_norm = item.squared_norm.max(least_squared_norm).max(floor * floor);
                (item.squared_error / squared_norm).sqrt()
            };
            let least_own_squared_norm = if item.count < MIN_ITEM_VALUES {
                mean_squared_norm
            } else {
                mean_squared_norm / 1e6
            };
            let against_mean_norm = relative_error(mean_squared_norm);
            let against_own_norm = relative_error(least_own_squared_norm);
            worst.against_mean_norm = worst.against_mean_norm.max(against_mean_norm);
            worst.against_own_norm = worst.against_own_norm.max(against_own_norm);
        }
        worst
    }
}
