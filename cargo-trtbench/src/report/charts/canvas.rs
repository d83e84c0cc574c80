//! Draws what all charts share: the title, the axes and the legend, in an SVG that follows the
//! reader's light or dark theme.

use plotters::coord::Shift;
use plotters::prelude::*;
use trtbench_protocol::error::Result;

use super::axis::Axis;
use crate::report::console;

/// The width of a chart in pixels. A chart fits on a phone, and a wide page shows several in a row.
pub const WIDTH: u32 = 440;
pub const FONT: (&str, u32) = ("sans-serif", 15);
pub const LINE_HEIGHT: i32 = 17;
const TITLE_HEIGHT: i32 = LINE_HEIGHT + 8;
/// The number of characters of `FONT` that fit on a line.
const MAX_CHARACTERS: usize = 60;
/// Okabe and Ito's colours, which readers with any colour vision can tell apart.
const PALETTE: [RGBColor; 6] = [
    RGBColor(0, 114, 178),
    RGBColor(230, 159, 0),
    RGBColor(0, 158, 115),
    RGBColor(213, 94, 0),
    RGBColor(204, 121, 167),
    RGBColor(86, 180, 233),
];
pub const COLOUR_COUNT: usize = PALETTE.len();
const THEME: &str = "<style>svg.chart{color:#1b1f24;background:#fff}@media(prefers-color-scheme:dark){svg.chart{color:#e3e6ea;background:#15181c}}</style>";

pub type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;
pub type Plot<'a, 'b> = ChartContext<'a, SVGBackend<'b>, Cartesian2d<Axis, Axis>>;

pub fn colour(index: usize) -> RGBColor {
    PALETTE[index % COLOUR_COUNT]
}

/// Shortens text to one line by cutting out its middle, because the ends of a name say the most.
pub fn shortened(text: &str) -> String {
    // XML does not allow U+FFFE and U+FFFF.
    let text = console::plain(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}");
    let length = text.chars().count();
    if length <= MAX_CHARACTERS {
        return text;
    }
    let start: String = text.chars().take(MAX_CHARACTERS / 2 - 1).collect();
    let end: String = text.chars().skip(length - MAX_CHARACTERS / 2).collect();
    format!("{start}…{end}")
}

/// Draws a chart: the title, then a body that is `body_height` pixels high, then the legend.
pub fn svg(
    title: &str,
    body_height: u32,
    legend: &[&str],
    draw_body: impl FnOnce(&Area) -> Result<()>,
) -> Result<String> {
    let legend_top = TITLE_HEIGHT + body_height as i32 + 8;
    let height = legend_top + LINE_HEIGHT * legend.len() as i32 + 6;
    let mut text = String::new();
    // The backend completes the SVG when it is dropped at the end of this block.
    {
        let area = SVGBackend::with_string(&mut text, (WIDTH, height as u32)).into_drawing_area();
        area.draw(&Text::new(shortened(title), (6, 6), FONT))?;
        for (index, name) in legend.iter().enumerate() {
            let y = legend_top + LINE_HEIGHT * index as i32;
            area.draw(&Rectangle::new([(8, y), (18, y + 10)], colour(index).filled()))?;
            area.draw(&Text::new(shortened(name), (24, y), FONT))?;
        }
        draw_body(&area.clone().shrink((0, TITLE_HEIGHT), (WIDTH, body_height)))?;
    }
    Ok(themed(&text))
}

/// Adds the theme's style sheet to an SVG, and gives all that is black the theme's text colour.
fn themed(svg: &str) -> String {
    // The store recognises a chart that trtbench wrote by this opening tag.
    svg.replacen("<svg ", r#"<svg class="chart" role="img" "#, 1)
        .replacen('>', &format!(">{THEME}"), 1)
        .replace(r##"="#000000""##, r#"="currentColor""#)
        .replace(r#" opacity="1""#, "")
}

/// Draws the axes and the grid. Without `has_y_labels`, no room is left beside the vertical axis.
pub fn draw_axes<'a, 'b>(
    area: &'a Area<'b>,
    x: &Axis,
    y: &Axis,
    has_y_labels: bool,
) -> Result<Plot<'a, 'b>> {
    let mut plot = ChartBuilder::on(area)
        .margin_top(6)
        .margin_right(28)
        .margin_left(if has_y_labels { 4 } else { 22 })
        .x_label_area_size(44)
        .y_label_area_size(if has_y_labels { 70 } else { 0 })
        .build_cartesian_2d(x.clone(), y.clone())?;
    plot.configure_mesh()
        .bold_line_style(BLACK.mix(0.12))
        .axis_style(BLACK.mix(0.6))
        .label_style(FONT)
        .x_label_formatter(&|value| x.text_at(*value))
        .y_label_formatter(&|value| y.text_at(*value))
        .x_desc(&x.label)
        .y_desc(&y.label)
        .draw()?;
    Ok(plot)
}
