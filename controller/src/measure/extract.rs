//! Reads the figures that a plan's `extract` names from the lines of a log.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::{Match, Regex};
use valctl_proto::event::Role;
use valctl_proto::secret::MASK;

use crate::model::Figures;
use crate::plan::Rules;
use crate::text::regex;

/// A number as programs print it, without its sign: 12, .5, 1,234.5, 1_234, 1.234,5, 9.5e-05, or a time such as 2m35.
const DIGITS: &str =
    r"(?:[1-9][0-9]{0,2}(?:\.[0-9]{3})+,[0-9]+|[0-9]+(?:[,_hm][0-9]+)*(?:\.[0-9]+)*|\B\.[0-9]+)(?:\.?[eE][+-]?[0-9]+)?";

/// A hyphen that follows a letter or a digit, as in "3-5" or "gpu-0", is no sign.
static NUMBER: LazyLock<Regex> = LazyLock::new(|| regex(&format!(r"(?:\B-|−)?{DIGITS}")));
/// The values that a pattern such as `([0-9.]+)` does not match.
static UNUSUAL_VALUE: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"(?xi-u) \*\*\* | -?\b(?:nan|inf|infinity)\b
        | (?<before>[\s=:(]) (?:[-+]|(?u:−)) [0-9][0-9.]* (?:e[+-]?[0-9]+)?
        | \b[0-9][0-9.]* e[+-]?[0-9]+\b
        | \b[0-9]+ (?:,[0-9]+)+ (?:\.[0-9]+)?";
    regex(pattern)
});

/// What the lines of one log have said of one figure.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Reading {
    Numbers {
        last: f64,
        lowest: f64,
        highest: f64,
    },
    /// Some line gave a value that could not be read. It may have missed a limit, so no other line replaces it.
    Unreadable,
}

/// What has been read from one log so far, by the figure's name.
#[derive(Debug, Default, PartialEq)]
pub struct Extracted(BTreeMap<String, Reading>);

impl Extracted {
    fn add(&mut self, name: &str, value: Option<f64>) {
        let reading = match (self.0.get(name), value) {
            (Some(Reading::Unreadable), _) | (_, None) => Reading::Unreadable,
            (None, Some(last)) => Reading::Numbers { last, lowest: last, highest: last },
            (Some(Reading::Numbers { lowest, highest, .. }), Some(last)) => {
                Reading::Numbers { last, lowest: lowest.min(last), highest: highest.max(last) }
            }
        };
        self.0.insert(name.to_owned(), reading);
    }

    /// The last value of each figure that was measured.
    pub fn figures(&self) -> Figures {
        let mut figures = Figures::default();
        for (name, reading) in &self.0 {
            if let Reading::Numbers { last, .. } = *reading {
                figures.set(name, Some(last));
            }
        }
        figures
    }

    /// The lowest and the highest value of each figure whose lines disagree.
    pub fn ranges(&self) -> BTreeMap<String, [f64; 2]> {
        let range = |(name, reading): (&String, &Reading)| match *reading {
            Reading::Numbers { lowest, highest, .. } if lowest < highest => Some((name.clone(), [lowest, highest])),
            _ => None,
        };
        self.0.iter().filter_map(range).collect()
    }
}

/// The group's value, unless it took only a part of a number: "-812" is not 812, and "1,234" is not 1.
fn whole_number(line: &str, group: Match) -> Option<f64> {
    let is_cut = |number: Match| {
        let overlaps = number.start() < group.end() && group.start() < number.end();
        overlaps && (number.start() < group.start() || group.end() < number.end())
    };
    // A masked secret may have taken the place of some digits.
    let touches_a_mask = line[..group.start()].ends_with(MASK) || line[group.end()..].starts_with(MASK);
    if touches_a_mask || NUMBER.find_iter(line).any(is_cut) {
        return None;
    }
    // A full stop may end the sentence.
    let value: f64 = group.as_str().trim().trim_end_matches('.').parse().ok()?;
    value.is_finite().then_some(value)
}

/// Whether the pattern would match the line if its values were plain numbers.
fn misses_an_unusual_value(pattern: &Regex, line: &str) -> bool {
    let matches_with = |plain: &str| pattern.is_match(&UNUSUAL_VALUE.replace_all(line, plain));
    UNUSUAL_VALUE.is_match(line) && (matches_with("${before}0") || matches_with("${before}0.0"))
}

/// The patterns for one log, by the figure's name.
pub struct Extractor(BTreeMap<String, Regex>);

impl Extractor {
    /// The patterns for the log of a process with this role.
    pub fn of(role: &Role, rules: &Rules) -> Self {
        let extract = match role {
            Role::Step(step) => rules.steps.get(step).map(|rules| &rules.extract),
            Role::Variant(variant) => rules.variants.get(variant).map(|rules| &rules.extract),
            Role::Client { case, .. } => rules.cases.get(case).map(|rules| &rules.extract),
            Role::Build(_) | Role::Pull(_) => None,
        };
        let compile = |(name, pattern): (&String, &String)| Some((name.clone(), Regex::new(pattern).ok()?));
        Extractor(extract.into_iter().flatten().filter_map(compile).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn read(&self, line: &str, extracted: &mut Extracted) {
        for (name, pattern) in &self.0 {
            // Most lines match nothing, and asking for captures costs an allocation even then.
            if pattern.is_match(line) {
                if let Some(group) = pattern.captures(line).and_then(|found| found.get(1)) {
                    extracted.add(name, whole_number(line, group));
                }
            } else if misses_an_unusual_value(pattern, line) {
                extracted.add(name, None);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn read(pattern: &str, log: &str) -> Extracted {
        let extractor = Extractor([("x".to_owned(), Regex::new(pattern).unwrap())].into());
        let mut extracted = Extracted::default();
        for line in log.lines() {
            extractor.read(line, &mut extracted);
        }
        extracted
    }

    #[test]
    fn a_whole_number_is_measured() {
        for (pattern, log, expected) in [
            (r"p99\D+([0-9.]+)", "p99 812 ms", 812.0),
            (r"p99 (\S+)", "p99 -812 ms", -812.0),
            ("x: ([0-9.e-]+)", "x: 9.5e-05\ny: nan", 9.5e-5),
            ("x: ([0-9.]+)", "x: 12, of 1,000", 12.0),
            ("x: ([0-9.]+)", "x: 7. Done", 7.0),
            ("x: ([0-9.]+)", "x: .5", 0.5),
            ("x:(.*)", "x:  +4 ", 4.0),
            (r"gpu-(\d+)", "on gpu-3", 3.0),
            ("^x,[0-9.]+,([0-9.]+)", "x,0.125,0.75,0.5", 0.75),
            ("gpu 0: ([0-9.]+)", "gpu 0: 4\ngpu 1: 1e5", 4.0),
        ] {
            assert_eq!(read(pattern, log).figures().get("x"), Some(expected), "{pattern} in {log:?}");
        }
    }

    #[test]
    fn a_part_of_a_number_is_not_measured() {
        for (pattern, log) in [
            (r"p99\D+([0-9.]+)", "p99 -812 ms"),
            ("x: -([0-9.]+)", "x: -0.5"),
            ("([0-9.]+) dB", "level −0.5 dB"),
            ("x: ([0-9.]+)", "x: 9.5e-05"),
            ("real ([0-9.]+)", "real 2m35.1s"),
            ("x: ([0-9.]+)", "x: 1_234"),
            ("([0-9.]+) ms", "1.5e+05 ms"),
            ("(-?[0-9.]+) s", "1.5e-05 s"),
            ("time.*([0-9.]+) ms", "time = 1234.56 ms"),
            (r"x: (\d+)", "x: 0.9"),
            (r"x: \D*(\d+)", "x: .9"),
            (r"x: (\d+)", "x: 1.2.3"),
            ("x: ([0-9.]+)", "x: 1,234.5"),
            ("x: ([0-9.]+)", "x: 1.234,5"),
            ("x: ([0-9.]+)", "x: 0,95 s"),
            ("([0-9.]+) ms", "took 1,234.5 ms"),
            ("x: ([0-9.]+)", "x: 4***"),
        ] {
            assert_eq!(read(pattern, log).figures().get("x"), None, "{pattern} in {log:?}");
        }
    }

    #[test]
    fn no_line_stands_in_for_one_that_cannot_be_read() {
        for value in ["NaN", "-inf", "-0.5", "+9.5", "***", "3.2e+08", "1,250"] {
            for log in [format!("x: 5.1 ms\nx: {value} ms"), format!("x: {value} ms\nx: 5.1 ms")] {
                assert_eq!(read("x: ([0-9.]+) ms", &log).figures().get("x"), None, "{log:?}");
            }
        }
    }

    #[test]
    fn lines_that_disagree_give_their_range() {
        let table = read(r"acc +([0-9.]+)", "arc acc 0.12\nmmlu acc 0.11\npiqa acc 0.91");
        assert_eq!(table.figures().get("x"), Some(0.91));
        assert_eq!(table.ranges()["x"], [0.11, 0.91]);
        assert!(read(r"acc +([0-9.]+)", "acc 0.91\nacc 0.910").ranges().is_empty());
    }

    const PATTERNS: [&str; 7] =
        [r"x\D+([0-9.]+)", r"x = (\S+)", r"(\d+) ms", r"x.*([0-9.]+)", r"(-?[0-9.]+) ms", r"= -?(\d+)", r"\.(\d+)"];

    proptest! {
        #![proptest_config(crate::seeded(200))]

        #[test]
        fn whatever_the_pattern_a_figure_is_the_printed_number_or_is_not_measured(
            number in r"-?[0-9]{1,4}(,[0-9]{3})?(\.[0-9]{1,3})?(e[+-]?[0-9]{1,2})?",
            pattern in prop::sample::select(&PATTERNS[..]),
        ) {
            let figure = read(pattern, &format!("x = {number} ms")).figures().get("x");
            prop_assert!(figure.is_none() || figure == number.parse().ok(), "{figure:?}");
        }

        #[test]
        fn the_order_of_the_lines_changes_neither_the_range_nor_whether_there_is_a_figure(
            values in prop::collection::vec(r"[0-9]{1,2}|[0-9]\.[0-9]|[0-9]{3}|nan|-[1-9]", 1..5),
            turn in 0..5usize,
        ) {
            let mut lines: Vec<String> = values.iter().map(|value| format!("x = {value}")).collect();
            let before = read("x = ([0-9.]+)", &lines.join("\n"));
            lines.rotate_left(turn % values.len());
            let after = read("x = ([0-9.]+)", &lines.join("\n"));
            prop_assert_eq!(before.ranges(), after.ranges());
            let all_are_plain = values.iter().all(|value| !value.starts_with(['n', '-']));
            prop_assert_eq!(after.figures().get("x").is_some(), all_are_plain);
        }
    }
}
