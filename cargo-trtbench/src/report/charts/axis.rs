//! A linear or logarithmic axis that fits the values of a chart.

use std::ops::Range;

use plotters::coord::ranged1d::{DefaultFormatting, KeyPointHint};
use plotters::coord::types::RangedCoordf64;
use plotters::prelude::Ranged;
use trtbench_protocol::units::time_unit;

const MAX_TICKS: usize = 6;

#[derive(Clone)]
pub struct Axis {
    pub label: String,
    range: Range<f64>,
    /// The value and the text of each tick.
    ticks: Vec<(f64, String)>,
    logarithmic: bool,
}

impl Axis {
    /// A linear axis that covers `values`. Its ticks are labelled in multiples of `unit`.
    pub fn linear(
        label: impl Into<String>,
        unit: f64,
        values: impl IntoIterator<Item = f64>,
    ) -> Self {
        let (low, high) = bounds(values).unwrap_or((0.0, unit));
        let values_differ = high - low > high.abs() * 1e-9;
        let margin =
            if values_differ { (high - low) * 0.05 } else { (high.abs() * 0.01).max(unit * 1e-3) };
        let start = if low == 0.0 { 0.0 } else { low - margin };
        let end = high + margin;

        let positions = RangedCoordf64::from(start / unit..end / unit).key_points(MAX_TICKS);
        let step = positions.get(1).map_or(1.0, |second| second - positions[0]);
        let ticks = positions.iter().map(|&position| (position * unit, tick_text(position, step)));
        Self { label: label.into(), range: start..end, ticks: ticks.collect(), logarithmic: false }
    }

    /// A linear axis for times in nanoseconds, labelled in the unit that suits the longest time.
    pub fn time(quantity: &str, times_ns: impl IntoIterator<Item = f64>) -> Self {
        let times_ns: Vec<f64> = times_ns.into_iter().collect();
        let longest_ns = times_ns.iter().copied().fold(0.0, f64::max);
        let (unit_name, unit_ns) = time_unit(longest_ns);
        Self::linear(format!("{quantity} ({unit_name})"), unit_ns, times_ns)
    }

    /// A logarithmic axis that covers `values`. It keeps a few of the `ticks` in its range.
    pub fn logarithmic(
        label: &str,
        values: impl IntoIterator<Item = f64>,
        ticks: impl IntoIterator<Item = (f64, String)>,
    ) -> Self {
        let positive = values.into_iter().filter(|&value| value > 0.0);
        let (low, high) = bounds(positive).unwrap_or((1.0, 1.0));
        let margin = (high / low).powf(0.05).max(1.1);
        let range = low / margin..high * margin;

        let in_range: Vec<_> =
            ticks.into_iter().filter(|(value, _)| range.contains(value)).collect();
        let stride = in_range.len().div_ceil(MAX_TICKS).max(1);
        let ticks = in_range.into_iter().step_by(stride).collect();
        Self { label: label.to_owned(), range, ticks, logarithmic: true }
    }

    #[must_use]
    pub fn with_ticks(self, ticks: Vec<(f64, String)>) -> Self {
        Self { ticks, ..self }
    }

    /// The text of the tick at `value`, or an empty string if there is no tick.
    pub fn text_at(&self, value: f64) -> String {
        let tick = self.ticks.iter().find(|(position, _)| *position == value);
        tick.map(|(_, text)| text.clone()).unwrap_or_default()
    }

    fn scaled(&self, value: f64) -> f64 {
        if self.logarithmic { value.max(f64::MIN_POSITIVE).ln() } else { value }
    }
}

/// The least and the greatest value. NaN and values too large to compute with are ignored.
fn bounds(values: impl IntoIterator<Item = f64>) -> Option<(f64, f64)> {
    let mut usable = values.into_iter().filter(|value| value.abs() < 1e100);
    let first = usable.next()?;
    Some(usable.fold((first, first), |(low, high), value| (low.min(value), high.max(value))))
}

/// Formats a tick with just enough digits to tell it from the next one, which is `step` away.
fn tick_text(position: f64, step: f64) -> String {
    if step >= 1e4 {
        return format!("{}k", (position / 1e3).round());
    }
    let decimals = (-(step * 1.001).log10().floor()).clamp(0.0, 7.0) as usize;
    // Adding zero turns -0.0 into 0.0, which prints without a sign.
    format!("{:.decimals$}", position + 0.0)
}

impl Ranged for Axis {
    type FormatOption = DefaultFormatting;
    type ValueType = f64;

    fn map(&self, value: &f64, (first_pixel, last_pixel): (i32, i32)) -> i32 {
        let start = self.scaled(self.range.start);
        let end = self.scaled(self.range.end);
        let share = (self.scaled(*value) - start) / (end - start);
        first_pixel + (share.clamp(0.0, 1.0) * f64::from(last_pixel - first_pixel)).round() as i32
    }

    fn key_points<H: KeyPointHint>(&self, hint: H) -> Vec<f64> {
        // "Light points" are plotters' minor grid lines, which these charts do not have.
        if hint.weight().allow_light_points() {
            return Vec::new();
        }
        self.ticks.iter().map(|(value, _)| *value).collect()
    }

    fn range(&self) -> Range<f64> {
        self.range.clone()
    }
}
