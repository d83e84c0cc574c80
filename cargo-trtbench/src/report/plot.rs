//! Draws the latency of each benchmark.

use plotters::prelude::*;

use crate::results::Results;
use crate::rt::error::Result;
use crate::rt::units::show_nanos;

/// One line a benchmark from its fastest run to its slowest, with a dot at the median.
pub fn latency(results: &Results) -> Result<String> {
    let rows: Vec<_> = results
        .results
        .iter()
        .rev()
        .filter_map(|row| Some((results.label(row), row.latency_ns.as_ref()?)))
        .collect();
    let low = rows.iter().map(|(_, it)| it.min).reduce(f64::min).unwrap_or(1.0).max(1.0);
    let high = rows.iter().map(|(_, it)| it.max).fold(low, f64::max);
    let mut svg = String::new();
    {
        let area = SVGBackend::with_string(&mut svg, (900, 70 + 28 * rows.len() as u32))
            .into_drawing_area();
        area.fill(&WHITE)?;
        let mut chart = ChartBuilder::on(&area)
            .margin(10)
            .x_label_area_size(40)
            .y_label_area_size(320)
            .build_cartesian_2d((low / 1.5..high * 1.5).log_scale(), -1..rows.len() as i32)?;
        let name = |index: &i32| {
            rows.get(*index as usize).map(|(label, _)| label.clone()).unwrap_or_default()
        };
        (chart.configure_mesh().disable_y_mesh().y_labels(rows.len() + 2).y_label_formatter(&name))
            .x_label_formatter(&|nanos| show_nanos(*nanos))
            .x_desc("latency: min, median and max")
            .draw()?;
        for ((_, latency), y) in rows.iter().zip(0..) {
            chart.draw_series(LineSeries::new([(latency.min, y), (latency.max, y)], BLUE))?;
            chart.draw_series([Circle::new((latency.p50, y), 4, BLUE.filled())])?;
        }
    }
    Ok(svg)
}
