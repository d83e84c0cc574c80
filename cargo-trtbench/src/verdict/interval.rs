//! Computes the confidence interval of a change, from one value for each process.
//!
//! The method is Yuen's interval on logarithms: Welch's t-test, with an eighth of each side trimmed
//! at both ends, so that one odd process neither decides the verdict nor blocks it.

use statrs::distribution::{ContinuousCDF, StudentsT};

use super::reading::ProcessValue;

/// An estimated change with its confidence interval. The change and both ends are shares of the
/// old value.
pub struct Interval {
    /// The old value, as the trimmed mean estimates it.
    pub before: f64,
    /// The estimate of the change.
    pub change: f64,
    /// The lower end of the interval.
    pub low: f64,
    /// The upper end of the interval.
    pub high: f64,
}

/// The trimmed mean of one side's logarithms.
struct TrimmedMean {
    mean: f64,
    /// The variance of the mean, which is its squared standard error.
    variance: f64,
    degrees_of_freedom: f64,
}

impl TrimmedMean {
    fn new(mut logs: Vec<f64>, assumed_spread: f64) -> Self {
        logs.sort_by(f64::total_cmp);
        let trimmed = logs.len() / 8;
        let kept = &logs[trimmed..logs.len() - trimmed];
        let mean = mean_of(kept.iter().copied());
        if kept.len() == 1 {
            let variance = assumed_spread.powi(2);
            return Self { mean, variance, degrees_of_freedom: f64::INFINITY };
        }
        // The variance comes from the winsorized values, in which each trimmed value is replaced by
        // the nearest one that is kept.
        let winsorized = logs.iter().map(|log| log.clamp(kept[0], kept[kept.len() - 1]));
        let centre = mean_of(winsorized.clone());
        let squares: f64 = winsorized.map(|log| (log - centre).powi(2)).sum();
        let count = kept.len() as f64;
        Self { mean, variance: squares / (count * (count - 1.0)), degrees_of_freedom: count - 1.0 }
    }
}

fn mean_of(values: impl Iterator<Item = f64> + Clone) -> f64 {
    values.clone().sum::<f64>() / values.count() as f64
}

/// The degrees of freedom of the difference of two means, by the Welch-Satterthwaite equation.
fn welch_degrees_of_freedom(old: &TrimmedMean, new: &TrimmedMean) -> f64 {
    let term = |side: &TrimmedMean| side.variance.powi(2) / side.degrees_of_freedom;
    (old.variance + new.variance).powi(2) / (term(old) + term(new))
}

/// The parameters of a confidence interval.
pub struct Method {
    /// The chance that the true change lies beyond one given end of the interval.
    pub risk: f64,
    /// Whether both sides ran in each wave of processes. If so, a shift that a whole wave shares
    /// counts as drift.
    pub paired: bool,
    /// The relative standard deviation between processes to assume for a side that has only one.
    pub assumed_spread: f64,
    /// The least half-width of the interval, as a share. Equal readings of a coarse clock do not
    /// prove equal times.
    pub resolution: f64,
}

impl Method {
    /// Estimates the change from `old` to `new`. Neither side may be empty.
    pub fn interval(&self, old: &[ProcessValue], new: &[ProcessValue]) -> Interval {
        let both_sides = || old.iter().chain(new);
        let drift_of = |wave: usize| {
            if !self.paired {
                return 0.0;
            }
            let in_wave = both_sides().filter(|process| process.wave == wave);
            mean_of(in_wave.map(|process| process.value.ln()))
        };
        let mean_without_drift = |side: &[ProcessValue]| {
            let logs = side.iter().map(|process| process.value.ln() - drift_of(process.wave));
            TrimmedMean::new(logs.collect(), self.assumed_spread)
        };
        let old_drift = mean_of(old.iter().map(|process| drift_of(process.wave)));
        let old_mean = mean_without_drift(old);
        let new_mean = mean_without_drift(new);
        let waves = both_sides().map(|process| process.wave + 1).max().unwrap_or(1);

        let difference = new_mean.mean - old_mean.mean;
        let half_width = self.half_width(&old_mean, &new_mean, waves);
        Interval {
            before: (old_drift + old_mean.mean).exp(),
            change: difference.exp_m1(),
            low: (difference - half_width).exp_m1(),
            high: (difference + half_width).exp_m1(),
        }
    }

    /// Half the width of the interval, on the logarithmic scale.
    fn half_width(&self, old: &TrimmedMean, new: &TrimmedMean, waves: usize) -> f64 {
        let pooled_freedom = (old.degrees_of_freedom + new.degrees_of_freedom).min(1e3);
        // With sides of equal size, the pooled test is as sound as Welch's, and sharper.
        let freedom = if old.degrees_of_freedom == new.degrees_of_freedom {
            pooled_freedom
        } else {
            welch_degrees_of_freedom(old, new).min(pooled_freedom)
        };
        // The drift of each wave after the first was estimated from these same values, which uses
        // up one degree of freedom.
        let used_freedom = if self.paired { waves as f64 - 1.0 } else { 0.0 };
        let share_left = ((pooled_freedom - used_freedom) / pooled_freedom).max(0.1);
        let critical_value = match StudentsT::new(0.0, 1.0, (freedom * share_left).max(1.0)) {
            Ok(distribution) => distribution.inverse_cdf(1.0 - self.risk),
            Err(_) => f64::MAX,
        };
        let standard_error = ((old.variance + new.variance) / share_left).sqrt();
        (critical_value * standard_error).clamp(self.resolution, 10.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const METHOD: Method =
        Method { risk: 0.025, paired: false, assumed_spread: 0.1, resolution: 0.0 };

    /// One process for each value, which is its logarithm times 100.
    fn logs<const N: usize>(values: [f64; N]) -> [ProcessValue; N] {
        values.map(|value| ProcessValue { wave: 0, value: (value / 100.0).exp() })
    }

    #[test]
    fn few_values_give_welchs_interval() {
        // Means 2 and 5, each with a variance of 1/3, and t = 2.776 at four degrees of freedom.
        let found = METHOD.interval(&logs([1.0, 2.0, 3.0]), &logs([4.0, 5.0, 6.0]));
        let expected = 3.0 + 2.776_445 * (2.0_f64 / 3.0).sqrt();
        assert!((found.high.ln_1p() * 100.0 - expected).abs() < 1e-4);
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
