//! Draws the two kinds of chart: series of points on two axes, and horizontal bars.

use super::axis::Axis;
use super::canvas::{Canvas, LINE_HEIGHT, colour, escaped};

const PLOT_HEIGHT: f64 = 170.0;
/// The room beside a plot for the ticks and the label of its vertical axis.
const Y_AXIS_WIDTH: f64 = 72.0;
/// The height of one bar with its label.
const BAR_HEIGHT: f64 = 36.0;
const BAR_MARGIN: f64 = 22.0;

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
pub fn xy_chart(title: &str, x: &Axis, y: &Axis, series: &[Series]) -> String {
    let mut canvas = Canvas::new(title, x, Y_AXIS_WIDTH, PLOT_HEIGHT);
    canvas.draw_y_axis(y);
    for (index, series) in series.iter().enumerate() {
        draw_series(&mut canvas, (x, y), series, index);
    }
    let names = series.iter().map(|series| series.name.as_str()).enumerate();
    canvas.finish(names.filter(|(_, name)| !name.is_empty()))
}

fn draw_series(canvas: &mut Canvas, (x, y): (&Axis, &Axis), series: &Series, index: usize) {
    let mut places = Vec::new();
    let mut values = Vec::new();
    for &(along, up) in series.points.iter().filter(|(x, y)| x.is_finite() && y.is_finite()) {
        places.push(format!("{},{}", canvas.x_of(along), canvas.y_of(y, up)));
        values.push(format!("{}: {}", (x.show)(along), (y.show)(up)));
    }
    let colour = colour(index);
    let stroke = if series.mark == Mark::Points { "none" } else { colour };
    // The report's script shows the entry of `data-values` for the point nearest to the pointer.
    canvas.add(&format!(
        r#"<polyline points="{}" fill="none" stroke="{stroke}" stroke-width="2" data-name="{}" data-values="{}"/>"#,
        places.join(" "),
        escaped(&series.name),
        escaped(&values.join("|"))
    ));
    // A line with a single point would be invisible without a marker.
    if series.mark != Mark::Line || places.len() == 1 {
        // Neighbouring series differ in the shape of their markers as well as in colour.
        let shape = match index % 3 {
            0 => "m-4 0a4 4 0 0 0 8 0a4 4 0 0 0-8 0",
            1 => "m0-6l5 10h-10z",
            _ => "m-4-4h8v8h-8z",
        };
        let path: String = places.iter().flat_map(|place| ["M", place, shape]).collect();
        canvas.add(&format!(r#"<path d="{path}" fill="{colour}"/>"#));
    }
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
pub fn bar_chart(title: &str, x: &Axis, legend: &[&str], bars: &[Bar]) -> String {
    let mut canvas = Canvas::new(title, x, BAR_MARGIN, BAR_HEIGHT * bars.len() as f64);
    for (index, bar) in bars.iter().enumerate() {
        let top = canvas.top() + BAR_HEIGHT * index as f64;
        canvas.text((BAR_MARGIN, top + 13.0), "", &bar.label);
        let bar_top = top + LINE_HEIGHT + 1.0;
        for span in &bar.spans {
            let left = canvas.x_of(span.start);
            // A span is at least two pixels wide, so that it stays visible.
            let width = (canvas.x_of(span.end) - left).max(2.0);
            let name = legend.get(span.colour).map(|name| format!("{name}: ")).unwrap_or_default();
            let value =
                escaped(&format!("{name}{} to {}", (x.show)(span.start), (x.show)(span.end)));
            let fill = colour(span.colour);
            canvas.add(&format!(
                r#"<path d="M{left} {bar_top}h{width}v11H{left}z" fill="{fill}" data-tip="{value}"/>"#
            ));
        }
        if let Some(value) = bar.dot {
            let across = canvas.x_of(value);
            let down = bar_top + 5.5;
            let value = escaped(&(x.show)(value));
            canvas.add(&format!(r#"<circle cx="{across}" cy="{down}" r="3" data-tip="{value}"/>"#));
        }
    }
    let is_used =
        |index: usize| bars.iter().flat_map(|bar| &bar.spans).any(|span| span.colour == index);
    canvas.finish(legend.iter().copied().enumerate().filter(|(index, _)| is_used(*index)))
}
