//! Writes what all charts share: the title, the axes and the legend, in an SVG that follows the
//! reader's light or dark theme.

use minijinja::HtmlEscape;

use super::axis::Axis;
use crate::report::console;

/// The width of a chart. It scales to fit a phone, and a wide page shows several in a row.
pub const WIDTH: u32 = 440;
pub const LINE_HEIGHT: f64 = 17.0;
const TITLE_HEIGHT: f64 = 30.0;
/// The room below a plot for the ticks and the label of its axis.
const AXIS_HEIGHT: f64 = 44.0;
const RIGHT_MARGIN: f64 = 26.0;
/// The number of characters that fit on a line.
const MAX_CHARACTERS: usize = 58;
/// Okabe and Ito's colours, which readers with any colour vision can tell apart.
const PALETTE: [&str; 6] = ["#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9"];
pub const COLOUR_COUNT: usize = PALETTE.len();
/// A chart's own file needs this. The HTML report styles its charts itself.
pub const THEME: &str = "<style>svg{color:#1b1f24;background:#fff}@media(prefers-color-scheme:dark){svg{color:#e3e6ea;background:#15181c}}</style>";

pub fn colour(index: usize) -> &'static str {
    PALETTE[index % COLOUR_COUNT]
}

/// Makes text safe for an element or an attribute.
pub fn escaped(text: &str) -> String {
    // XML does not allow U+FFFE and U+FFFF.
    let text = console::plain(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}");
    // A slash is harmless, and ids are full of them.
    HtmlEscape(&text).to_string().replace("&#x2f;", "/")
}

/// Shortens text to one line by cutting out its middle, because the ends of a name say the most.
pub fn shortened(text: &str) -> String {
    let text = console::plain(text);
    let length = text.chars().count();
    if length <= MAX_CHARACTERS {
        return text;
    }
    let start: String = text.chars().take(MAX_CHARACTERS / 2 - 1).collect();
    let end: String = text.chars().skip(length - MAX_CHARACTERS / 2).collect();
    format!("{start}…{end}")
}

/// A chart that is being drawn: a title, and below it a plot on a horizontal axis.
pub struct Canvas<'a> {
    elements: String,
    x: &'a Axis,
    left: f64,
    height: f64,
}

impl<'a> Canvas<'a> {
    /// Starts a chart whose plot is `height` high, and has `left` of room beside it.
    pub fn new(title: &str, x: &'a Axis, left: f64, height: f64) -> Self {
        let mut canvas = Self { elements: String::new(), x, left, height };
        canvas.text((6.0, 16.0), r#" font-weight="600""#, title);
        let bottom = canvas.bottom();
        for (value, text) in &x.ticks {
            let at = canvas.x_of(*value);
            canvas.grid_line(&format!("M{at} {TITLE_HEIGHT}V{bottom}"));
            canvas.text((at, bottom + 19.0), r#" text-anchor="middle""#, text);
        }
        let middle = (left + canvas.right()) / 2.0;
        canvas.text((middle, bottom + 37.0), r#" text-anchor="middle""#, &x.label);
        canvas
    }

    pub fn draw_y_axis(&mut self, y: &Axis) {
        for (value, text) in &y.ticks {
            let at = self.y_of(y, *value);
            self.grid_line(&format!("M{} {at}H{}", self.left, self.right()));
            self.text((self.left - 6.0, at + 4.0), r#" text-anchor="end""#, text);
        }
        let middle = TITLE_HEIGHT + self.height / 2.0;
        self.text((-middle, 14.0), r#" text-anchor="middle" transform="rotate(-90)""#, &y.label);
    }

    pub fn top(&self) -> f64 {
        TITLE_HEIGHT
    }

    fn bottom(&self) -> f64 {
        TITLE_HEIGHT + self.height
    }

    fn right(&self) -> f64 {
        f64::from(WIDTH) - RIGHT_MARGIN
    }

    pub fn x_of(&self, value: f64) -> f64 {
        (self.left + self.x.share(value) * (self.right() - self.left)).round()
    }

    pub fn y_of(&self, y: &Axis, value: f64) -> f64 {
        (self.bottom() - y.share(value) * self.height).round()
    }

    /// Adds markup, in which any text must be escaped already.
    pub fn add(&mut self, markup: &str) {
        self.elements += markup;
    }

    pub fn text(&mut self, (x, y): (f64, f64), attributes: &str, text: &str) {
        let text = escaped(&shortened(text));
        self.add(&format!(r#"<text x="{x}" y="{y}"{attributes}>{text}</text>"#));
    }

    fn grid_line(&mut self, path: &str) {
        self.add(&format!(r##"<path d="{path}" stroke="#8884"/>"##));
    }

    /// Adds the legend, with a colour from the palette for each name, and returns the SVG.
    pub fn finish<'n>(mut self, legend: impl IntoIterator<Item = (usize, &'n str)>) -> String {
        let mut top = self.bottom() + AXIS_HEIGHT + 4.0;
        for (index, name) in legend {
            let fill = colour(index);
            self.add(&format!(r#"<path d="M8 {top}h10v10H8z" fill="{fill}"/>"#));
            self.text((24.0, top + 9.0), "", name);
            top += LINE_HEIGHT;
        }
        // The store recognises a chart that trtbench wrote by the start of this tag.
        format!(
            r#"<svg class="chart" role="img" xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{top}" viewBox="0 0 {WIDTH} {top}" font-family="sans-serif" font-size="12" fill="currentColor">{}</svg>"#,
            self.elements
        )
    }
}
