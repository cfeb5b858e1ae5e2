//! Reads the figures that a plan's `extract` names from the lines of a log.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::{Match, Regex};
use valctl_proto::event::Role;

use crate::model::Figures;
use crate::plan::Rules;
use crate::text::regex;

/// A value as programs print it. A hyphen after a letter or a digit, as in "3-5" or "gpu-0", is no sign.
static VALUE: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"(?x-u) (?: \B[-+] | (?u:−) )?
        (?: \b (?i: nan | inf | infinity ) \b
          | \b [1-9][0-9]{0,2} (?: \.[0-9]{3} )+ ,DIGITS                                            # 1.234,5
          | \b [1-9][0-9]{0,2} (?: (?u:[\x20\xA0\u2009\u202F]) [0-9]{3} )+ (?: [.,]DIGITS | \b )    # 1 234
          | \b DIGITS (?: :[0-5][0-9] )+ (?: \.DIGITS | [a-z]*\b )                                  # 2:35
          | (?: DIGITS (?: (?: [,_'] | (?:h|m|min)\x20? ) DIGITS )* (?: \.DIGITS )* | \B\.DIGITS )  # 1,234.5 or 2m35
            (?: \.?[eE][+-]?DIGITS | [kKMGBT]\b )? )                                                # 9.5e-05 or 12k
    ";
    // A secret's mask may have taken the place of some digits.
    regex(&pattern.replace("DIGITS", r"(?:[0-9]|\*\*\*)+"))
});
/// The most values of one line that are tried as plain numbers.
const MAX_TRIED: usize = 32;

/// What the lines of one log have said of one figure.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Reading {
    last: f64,
    lowest: f64,
    highest: f64,
}

/// What has been read from one log so far, by the figure's name. A figure is `None` once a line's value could not be
/// read. That value may have missed a limit, so no other line replaces it.
#[derive(Debug, Default, PartialEq)]
pub struct Extracted(BTreeMap<String, Option<Reading>>);

impl Extracted {
    fn add(&mut self, name: &str, value: Option<f64>) {
        let first = value.map(|last| Reading { last, lowest: last, highest: last });
        let known = self.0.entry(name.to_owned()).or_insert(first);
        *known = known.zip(value).map(|(known, last)| Reading {
            last,
            lowest: known.lowest.min(last),
            highest: known.highest.max(last),
        });
    }

    /// The last value of each figure that was measured.
    pub fn figures(&self) -> Figures {
        let mut figures = Figures::default();
        for (name, reading) in &self.0 {
            figures.set(name, reading.map(|reading| reading.last));
        }
        figures
    }

    /// The lowest and the highest value of each figure whose lines disagree.
    pub fn ranges(&self) -> BTreeMap<String, [f64; 2]> {
        let read = self.0.iter().filter_map(|(name, reading)| Some((name, reading.as_ref()?)));
        let ranges = read.map(|(name, reading)| (name.clone(), [reading.lowest, reading.highest]));
        ranges.filter(|(_, [lowest, highest])| lowest < highest).collect()
    }
}

/// The group's number, if that is what the whole value says: "-812" is not 812, and "2:35" is not 2.
fn whole_number(pattern: &Regex, line: &str, group: Match) -> Option<f64> {
    // A full stop may end the sentence.
    let number: f64 = group.as_str().trim().trim_end_matches('.').parse().ok()?;
    let is_its_unit = |letter: char| letter.is_alphabetic() && pattern.as_str().contains(&format!("){letter}"));
    let mut touched = VALUE.find_iter(line).filter(|value| value.start() < group.end() && group.start() < value.end());
    let is_whole = touched.all(|value| value.as_str().trim_end_matches(is_its_unit).parse() == Ok(number));
    (is_whole && number.is_finite()).then_some(number)
}

/// Whether the pattern would match the line if its values were plain numbers.
fn misses_an_unusual_value(pattern: &Regex, line: &str) -> bool {
    let is_unusual = |value: &Match| value.as_str().contains(|c: char| !c.is_ascii_digit() && c != '.');
    let unusual: Vec<Match> = VALUE.find_iter(line).filter(is_unusual).take(MAX_TRIED).collect();
    let matches_with = |plain: &&str| {
        let mut line = line.to_owned();
        // They are replaced from the right, as the pattern may spell out a time, or an "8B", before its group.
        unusual.iter().rev().any(|value| {
            line.replace_range(value.range(), plain);
            pattern.is_match(&line)
        })
    };
    !unusual.is_empty() && ["0", "0.0"].iter().any(matches_with)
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
                    extracted.add(name, whole_number(pattern, line, group));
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
            (r"p99.(\d+)", "12:30:01 p99 812ms\np99:812", 812.0),
            (r"x: (\d+)", "x: 24GB", 24.0),
            (r"x: (\d+)k", "x: 12k", 12.0),
            (r"(\d+)/10", "3/10 right", 3.0),
            (r"x: \+(\d+)", "x: +5%", 5.0),
            (r"x: ([0-9.]+)", "x: 0.91 100", 0.91),
            (r"x: (\d+)", "x: 8 1024", 8.0),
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
            (r"(\d+)", "2:35"),
            (r"([0-9.]+) elapsed", "1:02:35.5 elapsed"),
            (r"(\d+)", "12k"),
            (r"([0-9.]+)", "1.5M tokens"),
            (r"(\d+)", "1 234"),
            (r"(\d+) ms", "1\u{202f}234 ms"),
            (r"(\d+)", "1'234"),
            (r"(\d+)", "2min 35s"),
        ] {
            assert_eq!(read(pattern, log).figures().get("x"), None, "{pattern} in {log:?}");
        }
    }

    #[test]
    fn no_line_stands_in_for_one_that_cannot_be_read() {
        for value in ["NaN", "-inf", "-0.5", "+9.5", "***", "3.2e+08", "1,250", "12k", "2:35", "1 234"] {
            for log in [format!("x: 5.1 ms\nx: {value} ms"), format!("x: {value} ms\nx: 5.1 ms")] {
                assert_eq!(read("x: ([0-9.]+) ms", &log).figures().get("x"), None, "{log:?}");
            }
        }
        let named = read("8B loss [0-9.]+ x ([0-9.]+)", "8B loss 1 x 2\n8B loss nan x inf");
        assert_eq!(named.figures().get("x"), None);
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
