//! A chart's data, and its geometry in pixels. The SVG template and the PNG both draw from that.

use std::collections::HashSet;

use serde::Serialize;

use crate::text::brief;

/// The most that a curve has.
pub const POINTS: u32 = 600;
pub const WIDE: f64 = 1000.0;
pub const NARROW: f64 = 480.0;
/// Visible on light and on dark. The first eight are distinct to most colour-blind readers.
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
/// As SVG takes them. Each turn through the colours has the next.
const DASHES: [&str; 4] = ["", "9 4", "2 3", "9 3 2 3"];
const LIMIT_DASHES: &str = "4 5";
/// A name, and the bar below it.
const LANE: f64 = 36.0;
/// What fits across a phone.
const NAME_CHARS: usize = 38;

/// In the order of drawing, so that nothing hides a failure.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    Loading,
    Warmup,
    Request,
    Failed,
    Oom,
}

#[derive(Default)]
pub struct Chart {
    pub title: String,
    pub x_label: String,
    /// Each with its name, its colour's number and its points.
    pub lines: Vec<Line>,
    /// Levels to mark, such as a card's capacity.
    pub rules: Vec<(String, f64)>,
    pub dotted: bool,
    /// The x values are counts, so ticks are whole.
    pub whole_x: bool,
    pub x_from_zero: bool,
    /// The y axis spans only the values, so that a small change shows.
    pub y_is_cropped: bool,
}

#[derive(Default)]
pub struct Line {
    pub name: String,
    pub colour: usize,
    /// What the legend says after the name.
    pub readout: String,
    /// It is a limit on the line of its colour.
    pub is_a_limit: bool,
    pub points: Vec<[f64; 2]>,
    /// One for each point, or none.
    pub labels: Vec<String>,
    /// What happened when, shown in a lane below the plot.
    pub spans: Vec<(Phase, f64, f64, String)>,
}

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
    pub x_ticks: Vec<(f64, String)>,
    pub y_ticks: Vec<(f64, String)>,
    pub rules: Vec<(f64, String)>,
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
    pub colour: [u8; 3],
    pub points: Vec<[f64; 2]>,
    pub labels: Vec<String>,
    /// The top of its bar, if it has one.
    pub lane: Option<f64>,
    /// Each with its left edge, its width and its caption.
    pub spans: Vec<(Phase, f64, f64, String)>,
}

/// About five round values that span `low` to `high`.
fn ticks(low: f64, high: f64, whole: bool) -> Vec<(f64, String)> {
    let high = if low == 0.0 && high == 0.0 { 1.0 } else { high };
    let rough = ((high - low).max(high.abs() * 1e-3).max(1e-6) / 5.0).max(if whole { 1.0 } else { 0.0 });
    let magnitude = 10f64.powf(rough.log10().floor());
    let step =
        [1.0, 2.0, 5.0, 10.0].into_iter().map(|factor| factor * magnitude).find(|&step| step >= rough).unwrap_or(rough);
    let first = (low / step).floor() as i64;
    let decimals = (-step.log10().floor()).max(0.0) as usize;
    let values = (first..=((high / step).ceil() as i64).max(first + 1)).map(|count| count as f64 * step);
    values.map(|value| (value, format!("{value:.decimals$}"))).collect()
}

/// Long names mostly differ at their ends, so the middle is what goes.
fn shortened(name: &str) -> String {
    let letters: Vec<char> = brief(name, usize::MAX).chars().collect();
    if letters.len() <= NAME_CHARS {
        return letters.into_iter().collect();
    }
    let start = &letters[..NAME_CHARS / 3];
    let end = &letters[letters.len() - NAME_CHARS * 2 / 3..];
    start.iter().chain(&['…']).chain(end).collect()
}

impl Chart {
    pub fn texts_mut(&mut self) -> impl Iterator<Item = &mut String> {
        let of_lines = self
            .lines
            .iter_mut()
            .flat_map(|line| line.spans.iter_mut().map(|span| &mut span.3).chain([&mut line.name]));
        of_lines.chain([&mut self.title, &mut self.x_label])
    }

    pub fn draw(&self, width: f64) -> Drawn {
        let points = || self.lines.iter().flat_map(|line| &line.points);
        let xs =
            || points().map(|point| point[0]).chain(self.lines.iter().flat_map(|line| &line.spans).map(|span| span.2));
        let ys = || points().map(|point| point[1]).chain(self.rules.iter().map(|rule| rule.1));
        let low_x = if self.x_from_zero { 0.0 } else { xs().reduce(f64::min).unwrap_or(0.0) };
        let start_y = if self.y_is_cropped { ys().next().unwrap_or(0.0) } else { 0.0 };
        let low_y = ys().fold(start_y, f64::min);
        let x_ticks = ticks(low_x, xs().fold(low_x, f64::max), self.whole_x);
        let y_ticks = ticks(low_y, ys().fold(start_y, f64::max), false);

        let distinct: HashSet<String> = self.lines.iter().map(|line| shortened(&line.name)).collect();
        let number =
            |index: usize| if distinct.len() < self.lines.len() { format!("{}. ", index + 1) } else { String::new() };
        let laned = || self.lines.iter().filter(|line| !line.spans.is_empty());
        let left = 64.0;
        let right = width - 20.0;
        let top = 14.0;
        let bottom = if width == WIDE { 290.0 } else { 220.0 };
        let scale = |ticks: &[(f64, String)], from: f64, to: f64| {
            let low = ticks[0].0;
            let high = ticks[ticks.len() - 1].0;
            move |value: f64| (10.0 * (from + (to - from) * (value - low) / (high - low))).round() / 10.0
        };
        let x = scale(&x_ticks, left, right);
        let y = scale(&y_ticks, bottom, top);
        let mut lanes = (0..).map(|lane| bottom + 60.0 + LANE * f64::from(lane));
        let line = |(index, line): (usize, &Line)| DrawnLine {
            name: number(index) + &line.name,
            short_name: number(index) + &shortened(&line.name),
            readout: line.readout.clone(),
            dashes: if line.is_a_limit { LIMIT_DASHES } else { DASHES[line.colour / COLOURS.len() % DASHES.len()] },
            is_a_limit: line.is_a_limit,
            colour: COLOURS[line.colour % COLOURS.len()],
            points: line.points.iter().map(|point| [x(point[0]), y(point[1])]).collect(),
            labels: line.labels.clone(),
            lane: (!line.spans.is_empty()).then(|| lanes.next()).flatten(),
            spans: line
                .spans
                .iter()
                .map(|(phase, from, to, caption)| {
                    (*phase, x(*from), (x(*to) - x(*from) - 1.0).max(2.0).round(), caption.clone())
                })
                .collect(),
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
            x_ticks: x_ticks.iter().map(|(value, label)| (x(*value), label.clone())).collect(),
            y_ticks: y_ticks.iter().map(|(value, label)| (y(*value), label.clone())).collect(),
            rules: self.rules.iter().map(|(label, value)| (y(*value), label.clone())).collect(),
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
            prop_assert!(ticks[0].0 <= low * 1.000001 && ticks[ticks.len() - 1].0 >= (low + width) * 0.999999);
        }
    }
}
