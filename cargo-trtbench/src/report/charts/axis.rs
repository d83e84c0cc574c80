//! A linear or logarithmic axis that fits the values of a chart.

use std::ops::Range;

use trtbench_protocol::units::{show_nanos, significant, time_unit};

use crate::report::numbers::percent;

const MAX_TICKS: usize = 6;
/// The unit of an axis whose values are shares.
pub const PERCENT: f64 = 0.01;

#[derive(Clone)]
pub struct Axis {
    pub label: String,
    range: Range<f64>,
    /// The value and the text of each tick.
    pub ticks: Vec<(f64, String)>,
    logarithmic: bool,
    pub show: fn(f64) -> String,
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

        let step = tick_step((end - start) / unit);
        let first = (start / unit / step).ceil();
        let positions = (0..MAX_TICKS).map(|index| (first + index as f64) * step);
        let ticks = positions
            .filter(|position| position * unit <= end)
            .map(|position| (position * unit, tick_text(position, step)));
        let show = if unit == PERCENT { percent } else { show_number };
        let label = label.into();
        Self { label, range: start..end, ticks: ticks.collect(), logarithmic: false, show }
    }

    /// A linear axis for times in nanoseconds, labelled in the unit that suits the longest time.
    pub fn time(quantity: &str, times_ns: impl IntoIterator<Item = f64>) -> Self {
        let times_ns: Vec<f64> = times_ns.into_iter().collect();
        let longest_ns = times_ns.iter().copied().fold(0.0, f64::max);
        let (unit_name, unit_ns) = time_unit(longest_ns);
        Self::linear(format!("{quantity} ({unit_name})"), unit_ns, times_ns).showing(show_nanos)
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
        Self { label: label.to_owned(), range, ticks, logarithmic: true, show: show_number }
    }

    #[must_use]
    pub fn with_ticks(self, ticks: Vec<(f64, String)>) -> Self {
        Self { ticks, ..self }
    }

    /// Sets how a value is written when the reader points at it.
    #[must_use]
    pub fn showing(self, show: fn(f64) -> String) -> Self {
        Self { show, ..self }
    }

    /// How far along the axis a value lies, from 0 to 1.
    pub fn share(&self, value: f64) -> f64 {
        let start = self.scaled(self.range.start);
        let share = (self.scaled(value) - start) / (self.scaled(self.range.end) - start);
        if share.is_nan() { 0.0 } else { share.clamp(0.0, 1.0) }
    }

    fn scaled(&self, value: f64) -> f64 {
        if self.logarithmic { value.max(f64::MIN_POSITIVE).ln() } else { value }
    }
}

fn show_number(value: f64) -> String {
    if value.fract() == 0.0 && value.abs() < 1e15 { value.to_string() } else { significant(value) }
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

/// The round distance between ticks that puts at most [`MAX_TICKS`] of them on this length.
fn tick_step(length: f64) -> f64 {
    let least = length / MAX_TICKS as f64;
    let power = 10_f64.powf(least.log10().floor());
    [1.0, 2.0, 5.0]
        .map(|digit| digit * power)
        .into_iter()
        .find(|&step| step > least)
        .unwrap_or(10.0 * power)
}
