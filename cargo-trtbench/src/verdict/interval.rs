//! The confidence interval of a change, from one value for each process.
//!
//! It is Yuen's interval on logarithms: Welch's t, with an eighth of each side trimmed at both ends,
//! so that one odd process neither decides the verdict nor blocks it.

use statrs::distribution::{ContinuousCDF, StudentsT};

use super::reading::ProcessValue;

pub struct Interval {
    /// The old value, as the estimator has it.
    pub before: f64,
    /// As a share of the old value, like the two ends.
    pub change: f64,
    pub low: f64,
    pub high: f64,
}

struct TrimmedMean {
    mean: f64,
    /// Of the mean.
    variance: f64,
    freedom: f64,
}

impl TrimmedMean {
    fn new(mut logs: Vec<f64>, assumed_spread: f64) -> Self {
        logs.sort_by(f64::total_cmp);
        let kept = &logs[logs.len() / 8..logs.len() - logs.len() / 8];
        let (count, mean) = (kept.len() as f64, mean(kept.iter().copied()));
        if kept.len() == 1 {
            return Self { mean, variance: assumed_spread.powi(2), freedom: f64::INFINITY };
        }
        let clamped = logs.iter().map(|log| log.clamp(kept[0], kept[kept.len() - 1]));
        let centre = self::mean(clamped.clone());
        let squares: f64 = clamped.map(|log| (log - centre).powi(2)).sum();
        Self { mean, variance: squares / (count * (count - 1.0)), freedom: count - 1.0 }
    }
}

fn mean(values: impl Iterator<Item = f64> + Clone) -> f64 {
    values.clone().sum::<f64>() / values.count() as f64
}

pub struct Method {
    /// The chance that the true change lies beyond one given end.
    pub risk: f64,
    /// Whether both sides ran in each wave, so that what a wave has in common is drift.
    pub paired: bool,
    /// What is taken as the spread between processes, for a side that has only one.
    pub assumed_spread: f64,
    /// The least uncertainty, as a share. Equal readings of a coarse clock do not show equal times.
    pub resolution: f64,
}

impl Method {
    /// Neither side may be empty.
    pub fn interval(&self, old: &[ProcessValue], new: &[ProcessValue]) -> Interval {
        let both = || old.iter().chain(new);
        let drift = |wave| {
            if self.paired {
                mean(
                    both().filter(|process| process.wave == wave).map(|process| process.value.ln()),
                )
            } else {
                0.0
            }
        };
        let side = |values: &[ProcessValue]| {
            TrimmedMean::new(
                values
                    .iter()
                    .map(|&ProcessValue { wave, value }| value.ln() - drift(wave))
                    .collect(),
                self.assumed_spread,
            )
        };
        let level = mean(old.iter().map(|process| drift(process.wave)));
        let (old, new, waves) =
            (side(old), side(new), both().map(|process| process.wave + 1).max().unwrap_or(1));
        let variance = old.variance + new.variance;
        let freedom = variance.powi(2)
            / (old.variance.powi(2) / old.freedom + new.variance.powi(2) / new.freedom);
        // With sides of one size, the pooled test is as sound as Welch's, and sharper.
        let freedom = if old.freedom == new.freedom { f64::INFINITY } else { freedom };
        // Each further wave's drift was estimated from these same values.
        let (spent, all) = (
            if self.paired { waves as f64 - 1.0 } else { 0.0 },
            (old.freedom + new.freedom).min(1e3),
        );
        let left = ((all - spent) / all).max(0.1);
        let t = StudentsT::new(0.0, 1.0, (freedom.min(all) * left).max(1.0))
            .map_or(f64::MAX, |t| t.inverse_cdf(1.0 - self.risk));
        let (difference, half) =
            (new.mean - old.mean, (t * (variance / left).sqrt()).clamp(self.resolution, 10.0));
        Interval {
            before: (level + old.mean).exp(),
            change: difference.exp_m1(),
            low: (difference - half).exp_m1(),
            high: (difference + half).exp_m1(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const METHOD: Method =
        Method { risk: 0.025, paired: false, assumed_spread: 0.1, resolution: 0.0 };

    fn logs<const N: usize>(values: [f64; N]) -> [ProcessValue; N] {
        values.map(|value| ProcessValue { wave: 0, value: (value / 100.0).exp() })
    }

    #[test]
    fn few_values_give_welchs_interval() {
        // Means 2 and 5, each with a variance of 1/3, and t = 2.776 at four degrees of freedom.
        let found = METHOD.interval(&logs([1.0, 2.0, 3.0]), &logs([4.0, 5.0, 6.0]));
        assert!(
            (found.high.ln_1p() * 100.0 - (3.0 + 2.776_445 * (2.0_f64 / 3.0).sqrt())).abs() < 1e-4
        );
    }

    #[test]
    fn one_odd_process_in_eight_changes_nothing() {
        let side = |last| logs([1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, last]);
        assert_eq!(
            METHOD.interval(&side(8.0), &side(8.0)).high,
            METHOD.interval(&side(8.0), &side(80.0)).high
        );
    }
}
