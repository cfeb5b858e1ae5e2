//! A chart's data, and its geometry in pixels. The SVG template and the PNG both draw from that.

use std::collections::HashSet;

use serde::Serialize;

use crate::text::both_ends;

/// The most points that a curve has.
pub const POINTS: u32 = 600;
pub const WIDE: f64 = 1000.0;
pub const NARROW: f64 = 480.0;
/// These colours show on light and on dark. The first eight are distinct to most colour-blind readers.
pub const COLOURS: [[u8; 3]; 12] = [
    [0, 114, 178],
    [230, 140, 0],
    [0, 158, 115],
    [204, 101, 167],
    [86, 180, 233],
    [150, 110, 220],
    [150, 150, 40],
    [130, 130, 130],
    [213, 94, 0],
    [0, 190, 190],
    [160, 100, 70],
    [240, 130, 130],
];
/// SVG dash patterns. Each time the colours run out, they repeat with the next pattern.
const DASHES: [&str; 4] = ["", "9 4", "2 3", "9 3 2 3"];
const LIMIT_DASHES: &str = "4 5";
/// The height of a lane, which has a name and a bar below it.
const LANE: f64 = 36.0;
/// The longest name that fits across a phone.
const NAME_CHARS: usize = 38;

/// What a variant was doing. Phases are drawn in this order, so that nothing hides a failure.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    Loading,
    Warmup,
    Request,
    Failed,
    Oom,
}

/// A labelled place on an axis. It is a value in a [`Chart`], and a pixel in a [`Drawn`].
#[derive(PartialEq, Serialize)]
pub struct Mark {
    pub at: f64,
    pub label: String,
}

/// A stretch of a line's time.
pub struct Span {
    pub phase: Phase,
    pub from_s: f64,
    pub to_s: f64,
    pub caption: String,
}

#[derive(Default)]
pub struct Chart {
    pub title: String,
    pub x_label: String,
    pub lines: Vec<Line>,
    /// Levels to mark, such as a card's capacity.
    pub rules: Vec<Mark>,
    pub dotted: bool,
    /// The x values are counts, so ticks are whole.
    pub whole_x: bool,
    pub x_from_zero: bool,
    /// If set, the x values 1, 2, 3 and so on stand for these names.
    pub x_names: Vec<String>,
    /// The y axis spans only the values, so that a small change shows.
    pub y_is_cropped: bool,
}

#[derive(Default)]
pub struct Line {
    pub name: String,
    pub colour: usize,
    /// What the legend says after the name.
    pub readout: String,
    /// Whether this line is a limit on the line of its colour.
    pub is_a_limit: bool,
    /// Its points are not joined.
    pub is_scattered: bool,
    pub points: Vec<[f64; 2]>,
    /// A label for each point, or no labels.
    pub labels: Vec<String>,
    /// Points that failed. They are crosses, and the line does not go through them.
    pub crosses: Vec<Cross>,
    /// Intervals, each as its x and its two ends.
    pub whiskers: Vec<[f64; 3]>,
    /// What happened when, shown in a lane below the plot.
    pub spans: Vec<Span>,
}

#[derive(Serialize)]
pub struct Cross {
    pub at: [f64; 2],
    pub label: String,
}

impl Line {
    /// Adds a point with its label, or a cross if there was trouble.
    pub fn add(&mut self, at: [f64; 2], label: String, trouble: Option<String>) {
        match trouble {
            Some(trouble) => self.crosses.push(Cross { at, label: format!("{label} {trouble}").trim().to_owned() }),
            None => {
                self.points.push(at);
                self.labels.push(label);
            }
        }
    }

    pub fn marks(&self) -> usize {
        self.points.len() + self.crosses.len()
    }

    /// Every place that the axes have to reach.
    fn places(&self) -> impl Iterator<Item = [f64; 2]> {
        let ends = self.whiskers.iter().flat_map(|&[x, low, high]| [[x, low], [x, high]]);
        self.points.iter().copied().chain(self.crosses.iter().map(|cross| cross.at)).chain(ends)
    }
}

/// A chart laid out in pixels.
#[derive(Serialize)]
pub struct Drawn {
    pub title: String,
    pub x_label: String,
    pub width: f64,
    pub height: f64,
    pub left: f64,
    pub right: f64,
    pub top: f64,
    pub bottom: f64,
    pub x_ticks: Vec<Mark>,
    pub y_ticks: Vec<Mark>,
    pub rules: Vec<Mark>,
    pub lines: Vec<DrawnLine>,
    pub dotted: bool,
}

#[derive(Serialize)]
pub struct DrawnLine {
    pub name: String,
    pub short_name: String,
    pub readout: String,
    pub dashes: &'static str,
    pub is_a_limit: bool,
    pub is_scattered: bool,
    pub colour: [u8; 3],
    pub points: Vec<[f64; 2]>,
    pub labels: Vec<String>,
    pub crosses: Vec<Cross>,
    pub whiskers: Vec<[f64; 3]>,
    /// The top of its bar, if it has one.
    pub lane: Option<f64>,
    pub spans: Vec<DrawnSpan>,
}

#[derive(Serialize)]
pub struct DrawnSpan {
    pub phase: Phase,
    pub left: f64,
    pub width: f64,
    pub caption: String,
}

/// About five round values that span `low` to `high`.
fn ticks(low: f64, high: f64, whole: bool) -> Vec<Mark> {
    let high = if low == 0.0 && high == 0.0 { 1.0 } else { high };
    let rough = ((high - low).max(high.abs() * 1e-3).max(1e-6) / 5.0).max(if whole { 1.0 } else { 0.0 });
    let magnitude = 10f64.powf(rough.log10().floor());
    let step =
        [1.0, 2.0, 5.0, 10.0].into_iter().map(|factor| factor * magnitude).find(|&step| step >= rough).unwrap_or(rough);
    let first = (low / step).floor() as i64;
    let decimals = (-step.log10().floor()).max(0.0) as usize;
    let values = (first..=((high / step).ceil() as i64).max(first + 1)).map(|count| count as f64 * step);
    values.map(|at| Mark { at, label: format!("{at:.decimals$}") }).collect()
}

/// Maps values to pixels, with the first tick at `from` and the last at `to`.
fn scale(ticks: &[Mark], from: f64, to: f64) -> impl Fn(f64) -> f64 {
    let low = ticks[0].at;
    let high = ticks[ticks.len() - 1].at;
    move |value| (10.0 * (from + (to - from) * (value - low) / (high - low))).round() / 10.0
}

fn placed(marks: &[Mark], pixel: impl Fn(f64) -> f64) -> Vec<Mark> {
    marks.iter().map(|mark| Mark { at: pixel(mark.at), label: mark.label.clone() }).collect()
}

impl Chart {
    pub fn texts_mut(&mut self) -> impl Iterator<Item = &mut String> {
        let of_lines = self.lines.iter_mut().flat_map(|line| {
            line.spans.iter_mut().map(|span| &mut span.caption).chain([&mut line.name, &mut line.readout])
        });
        of_lines.chain([&mut self.title, &mut self.x_label])
    }

    pub fn draw(&self, width: f64) -> Drawn {
        let points = || self.lines.iter().flat_map(Line::places);
        let xs = || {
            points().map(|point| point[0]).chain(self.lines.iter().flat_map(|line| &line.spans).map(|span| span.to_s))
        };
        let ys = || points().map(|point| point[1]).chain(self.rules.iter().map(|rule| rule.at));
        let low_x = if self.x_from_zero { 0.0 } else { xs().reduce(f64::min).unwrap_or(0.0) };
        let start_y = if self.y_is_cropped { ys().next().unwrap_or(0.0) } else { 0.0 };
        let low_y = ys().fold(start_y, f64::min);
        let mut x_ticks = ticks(low_x, xs().fold(low_x, f64::max), self.whole_x);
        if !self.x_names.is_empty() {
            for tick in &mut x_ticks {
                let name = (tick.at as usize).checked_sub(1).and_then(|index| self.x_names.get(index));
                tick.label = name.cloned().unwrap_or_default();
            }
        }
        let y_ticks = ticks(low_y, ys().fold(start_y, f64::max), false);

        let distinct: HashSet<String> = self.lines.iter().map(|line| both_ends(&line.name, NAME_CHARS)).collect();
        let number =
            |index: usize| if distinct.len() < self.lines.len() { format!("{}. ", index + 1) } else { String::new() };
        let laned = || self.lines.iter().filter(|line| !line.spans.is_empty());
        let left = 64.0;
        let right = width - 20.0;
        let top = 14.0;
        let bottom = if width == WIDE { 290.0 } else { 220.0 };
        let x = scale(&x_ticks, left, right);
        let y = scale(&y_ticks, bottom, top);
        let mut lanes = (0..).map(|lane| bottom + 60.0 + LANE * f64::from(lane));
        let span = |span: &Span| DrawnSpan {
            phase: span.phase,
            left: x(span.from_s),
            width: (x(span.to_s) - x(span.from_s) - 1.0).max(2.0).round(),
            caption: span.caption.clone(),
        };
        let cross = |Cross { at, label }: &Cross| Cross { at: [x(at[0]), y(at[1])], label: label.clone() };
        let line = |(index, line): (usize, &Line)| DrawnLine {
            name: number(index) + &line.name,
            short_name: number(index) + &both_ends(&line.name, NAME_CHARS),
            readout: line.readout.clone(),
            dashes: if line.is_a_limit { LIMIT_DASHES } else { DASHES[line.colour / COLOURS.len() % DASHES.len()] },
            is_a_limit: line.is_a_limit,
            is_scattered: line.is_scattered,
            colour: COLOURS[line.colour % COLOURS.len()],
            points: line.points.iter().map(|point| [x(point[0]), y(point[1])]).collect(),
            labels: line.labels.clone(),
            crosses: line.crosses.iter().map(cross).collect(),
            whiskers: line.whiskers.iter().map(|&[at, low, high]| [x(at), y(low), y(high)]).collect(),
            lane: if line.spans.is_empty() { None } else { lanes.next() },
            spans: line.spans.iter().map(span).collect(),
        };
        Drawn {
            title: self.title.clone(),
            x_label: self.x_label.clone(),
            width,
            height: bottom + 44.0 + LANE * laned().count() as f64,
            left,
            right,
            top,
            bottom,
            x_ticks: placed(&x_ticks, &x),
            y_ticks: placed(&y_ticks, &y),
            rules: placed(&self.rules, &y),
            lines: self.lines.iter().enumerate().map(line).collect(),
            dotted: self.dotted,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    fn any_length() -> impl Strategy<Value = f64> {
        prop_oneof![Just(0.0), (0.0..1.0, -4..6).prop_map(|(digits, power)| digits * 10f64.powi(power))]
    }

    proptest! {
        #![proptest_config(crate::seeded(2000))]

        #[test]
        fn ticks_are_few_and_span_any_range(low in any_length(), width in any_length()) {
            let ticks = super::ticks(low, low + width, false);
            prop_assert!((2..=7).contains(&ticks.len()));
            prop_assert!(ticks[0].at <= low * 1.000001 && ticks[ticks.len() - 1].at >= (low + width) * 0.999999);
        }
    }
}
