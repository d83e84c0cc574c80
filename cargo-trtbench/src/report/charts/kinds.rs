//! Draws the two kinds of chart: series of points on two axes, and horizontal bars.

use plotters::prelude::*;
use trtbench_protocol::error::Result;

use super::axis::Axis;
use super::canvas::{FONT, LINE_HEIGHT, Plot, colour, draw_axes, shortened, svg};

const PLOT_HEIGHT: u32 = 220;
/// The height of one bar with its label, in pixels.
const BAR_HEIGHT: u32 = 36;
/// The height that a bar chart needs for its margins and its axis, in pixels.
const BAR_AXIS_HEIGHT: u32 = 54;

/// A finished chart, with a name that tells it from the other charts of its section.
pub struct NamedChart {
    pub name: String,
    pub svg: String,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Mark {
    Line,
    /// A line with a marker at each point.
    LineAndPoints,
    /// A marker at each point, with no line.
    Points,
}

pub struct Series {
    /// The name in the legend. A series with an empty name has no entry there.
    pub name: String,
    pub points: Vec<(f64, f64)>,
    pub mark: Mark,
}

impl Series {
    pub fn new(name: impl Into<String>, mark: Mark, points: Vec<(f64, f64)>) -> Self {
        Self { name: name.into(), points, mark }
    }
}

pub fn x_values(series: &[Series]) -> impl Iterator<Item = f64> {
    series.iter().flat_map(|series| &series.points).map(|&(x, _)| x)
}

pub fn y_values(series: &[Series]) -> impl Iterator<Item = f64> {
    series.iter().flat_map(|series| &series.points).map(|&(_, y)| y)
}

/// Draws series of points on two axes.
pub fn xy_chart(title: &str, x: &Axis, y: &Axis, series: &[Series]) -> Result<String> {
    let names = series.iter().map(|series| series.name.as_str());
    let legend: Vec<&str> = names.filter(|name| !name.is_empty()).collect();
    svg(title, PLOT_HEIGHT, &legend, |area| {
        let mut plot = draw_axes(area, x, y, true)?;
        for (index, series) in series.iter().enumerate() {
            draw_series(&mut plot, series, index)?;
        }
        Ok(())
    })
}

fn draw_series(plot: &mut Plot, series: &Series, index: usize) -> Result<()> {
    let mut points = series.points.clone();
    points.retain(|(x, y)| x.is_finite() && y.is_finite());
    let stroke = colour(index).stroke_width(2);
    let fill = colour(index).filled();
    if series.mark != Mark::Points {
        plot.draw_series(LineSeries::new(points.clone(), stroke))?;
    }
    // A line with a single point would be invisible without a marker.
    if series.mark != Mark::Line || points.len() == 1 {
        let points = points.into_iter();
        // Neighbouring series differ in the shape of their markers as well as in colour.
        match index % 3 {
            0 => plot.draw_series(points.map(|point| Circle::new(point, 4, fill)))?,
            1 => plot.draw_series(points.map(|point| TriangleMarker::new(point, 6, fill)))?,
            _ => plot.draw_series(points.map(|point| Cross::new(point, 4, stroke)))?,
        };
    }
    Ok(())
}

pub struct Bar {
    pub label: String,
    pub spans: Vec<Span>,
    /// A value that is marked with a dot on the bar.
    pub dot: Option<f64>,
}

/// A part of a bar in one colour.
pub struct Span {
    pub start: f64,
    pub end: f64,
    /// The position of the colour in the palette, and of its entry in the legend.
    pub colour: usize,
}

/// The start and the end of every span of the bars.
pub fn span_ends(bars: &[Bar]) -> impl Iterator<Item = f64> {
    bars.iter().flat_map(|bar| &bar.spans).flat_map(|span| [span.start, span.end])
}

/// Draws horizontal bars. Each label is placed above its bar, where it can use the whole width.
pub fn bar_chart(title: &str, x: &Axis, legend: &[&str], bars: &[Bar]) -> Result<String> {
    let height = BAR_HEIGHT * bars.len() as u32 + BAR_AXIS_HEIGHT;
    let y = Axis::linear("", 1.0, [0.0, bars.len() as f64]).with_ticks(Vec::new());
    svg(title, height, legend, |area| {
        let plot = draw_axes(area, x, &y, false)?;
        let pixel_of = |value: f64| plot.backend_coord(&(value, 0.0)).0;
        let mut label_top = plot.plotting_area().get_base_pixel().1 - area.get_base_pixel().1 + 3;
        for bar in bars {
            area.draw(&Text::new(shortened(&bar.label), (22, label_top), FONT))?;
            let middle = label_top + LINE_HEIGHT + 3;
            for span in &bar.spans {
                let left = pixel_of(span.start);
                // A span is at least two pixels wide, so that it stays visible.
                let right = pixel_of(span.end).max(left + 2);
                let corners = [(left, middle - 5), (right, middle + 5)];
                area.draw(&Rectangle::new(corners, colour(span.colour).filled()))?;
            }
            if let Some(value) = bar.dot {
                area.draw(&Circle::new((pixel_of(value), middle), 3, BLACK.filled()))?;
            }
            label_top += BAR_HEIGHT as i32;
        }
        Ok(())
    })
}
