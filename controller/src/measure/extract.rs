//! Reads the figures that a plan's `extract` names from the lines of a log.

use std::sync::LazyLock;

use regex::{Captures, Match, Regex};
use valctl_proto::event::Role;

use crate::model::Figures;
use crate::plan::Rules;

fn compiled(pattern: &str) -> Regex {
    Regex::new(pattern).expect("valid")
}

static EXPONENT: LazyLock<Regex> = LazyLock::new(|| compiled(r"^[eE][+-]?[0-9]{1,3}\b"));
static SIGN: LazyLock<Regex> = LazyLock::new(|| compiled(r"(?:^|[\s=:(])-$"));
static THOUSANDS: LazyLock<Regex> = LazyLock::new(|| compiled(r"\b[0-9]{1,3}(?:,[0-9]{3})+\b"));
/// What a program may print in place of a number that a pattern such as `([0-9.]+)` would match.
static UNMATCHED: LazyLock<Regex> =
    LazyLock::new(|| compiled(r"(?i-u)\*\*\*|-?\b(?:nan|inf|infinity)\b|(?<before>[\s=:(])-[0-9]"));
/// A secret that was masked.
const MASK: &str = "***";

/// The number in the match's first group. A pattern may take only a part of one: 9.5e-05 is not 9.5, and 1,234 is not 1.
fn number(line: &str, found: &Captures) -> Option<f64> {
    let (whole, group) = (found.get_match(), found.get(1)?);
    let (before, after) = (&line[..group.start()], &line[group.end()..]);
    // Where the pattern itself goes on with a comma, that parts two fields.
    let is_cut = |grouped: Match| {
        grouped.start() < group.end()
            && group.start() < grouped.end()
            && (grouped.start() < whole.start() || whole.end() < grouped.end())
            && !whole.as_str().contains(',')
    };
    if before.ends_with(MASK) || after.starts_with(MASK) || THOUSANDS.find_iter(line).any(is_cut) {
        return None;
    }
    let sign = if whole.start() == group.start() && SIGN.is_match(before) { "-" } else { "" };
    let exponent = EXPONENT.find(after).map_or("", |found| found.as_str());
    format!("{sign}{}{exponent}", group.as_str().trim().trim_end_matches('.')).parse().ok()
}

pub struct Extractor(Vec<(String, Regex)>);

impl Extractor {
    /// For the log of a process with this role.
    pub fn of(role: &Role, rules: &Rules) -> Self {
        Extractor::rewritten(role, rules, str::to_owned)
    }

    /// As [`Extractor::of`], with each pattern changed first.
    pub fn rewritten(role: &Role, rules: &Rules, change: impl Fn(&str) -> String) -> Self {
        let extract = match role {
            Role::Step(step) => rules.steps.get(step).map(|rules| &rules.extract),
            Role::Variant(variant) => rules.variants.get(variant).map(|rules| &rules.extract),
            Role::Client { case, .. } => rules.cases.get(case).map(|rules| &rules.extract),
            Role::Build(_) | Role::Pull(_) => None,
        };
        let compile = |(name, pattern): (&String, &String)| Some((name.clone(), Regex::new(&change(pattern)).ok()?));
        Extractor(extract.into_iter().flatten().filter_map(compile).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Where a pattern matches more than once, the last match counts. An earlier figure never stands in for a later one
    /// that cannot be read.
    pub fn read(&self, line: &str, figures: &mut Figures) {
        for (name, pattern) in &self.0 {
            // Most lines match nothing, and asking for captures costs an allocation even then.
            if pattern.is_match(line) {
                let Some(found) = pattern.captures(line).filter(|found| found.get(1).is_some()) else { continue };
                figures.remove(name);
                figures.set(name, number(line, &found));
            } else if figures.get(name).is_some()
                && UNMATCHED.is_match(line)
                && pattern.is_match(&UNMATCHED.replace_all(line, "${before}0"))
            {
                figures.remove(name);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_figure_is_the_whole_of_the_last_number_or_is_not_measured() {
        for (pattern, log, expected) in [
            ("x: ([0-9.]+)", "x: 1\nx: 9.5e-05\ny: nan", Some(9.5e-5)),
            ("x: ([0-9.]+)", "x: 1\nx: NaN", None),
            ("x: ([0-9.]+)", "x: 1\nx: -0.5", None),
            ("x: ([0-9.]+)", "x: 1\nx: ***", None),
            ("x: ([0-9.]+)", "x: 4***", None),
            ("x: ([0-9.]+)", "x: 1,234.5", None),
            ("x: ([0-9.]+)", "x: 12, of 1,000", Some(12.0)),
            ("([0-9.]+) ms", "took 1,234.5 ms", None),
            ("([0-9.]+) dB", "level -3.5 dB", Some(-3.5)),
            ("([0-9.]+) ms", "3-5 ms", Some(5.0)),
            ("^x,([0-9]+)", "x,12,500", Some(12.0)),
            ("^([0-9]+),", "12,500", Some(12.0)),
        ] {
            let (extractor, mut figures) = (Extractor(vec![("x".into(), compiled(pattern))]), Figures::default());
            for line in log.lines() {
                extractor.read(line, &mut figures);
            }
            assert_eq!(figures.get("x"), expected, "{pattern} in {log:?}");
        }
    }
}
