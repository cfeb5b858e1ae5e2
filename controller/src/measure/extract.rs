//! Reads the figures that a plan's `extract` names from the lines of a log.

use std::sync::LazyLock;

use regex::{Captures, Match, Regex};
use valctl_proto::event::Role;

use crate::model::Figures;
use crate::plan::Rules;

fn compiled(pattern: &str) -> Regex {
    Regex::new(pattern).expect("valid")
}

/// What a number has before a group that took only its end.
static HEAD: LazyLock<Regex> = LazyLock::new(|| compiled(r"[0-9][0-9.]*(?:[eE][+-]?)?$"));
/// What it has after a group that took only its start.
static TAIL: LazyLock<Regex> = LazyLock::new(|| compiled(r"^(?:\.[0-9]+)*(?:[eE][+-]?[0-9]{1,3}\b)?"));
static SIGN: LazyLock<Regex> = LazyLock::new(|| compiled(r"(?:^|[\s=:(])[-−]$"));
/// A pattern that spells out a sign or a point before its group wants only what follows.
static WANTS_A_PART: LazyLock<Regex> = LazyLock::new(|| compiled(r"(?:-\]?\??|\\\.)\((?:[^?]|\?P?<)"));
/// A comma between thousands, or a decimal one in a number that stands alone.
static WITH_A_COMMA: LazyLock<Regex> =
    LazyLock::new(|| compiled(r"\b([0-9]{1,3}(?:,[0-9]{3})+)\b|(?:^|[\s=:])([0-9]+,[0-9]+)(?:$|[\s%a-z])"));
/// What a program may print in place of a number that a pattern such as `([0-9.]+)` would match.
static UNMATCHED: LazyLock<Regex> = LazyLock::new(|| {
    compiled(
        r"(?xi-u) \*\*\* | -?\b(?:nan|inf|infinity)\b
        | (?<before>[\s=:(]) (?:[-+]|(?u:−)) [0-9][0-9.]* (?:e[+-]?[0-9]+)?
        | \b[0-9][0-9.]* e[+-]?[0-9]+\b
        | \b[0-9]+ (?:,[0-9]+)+ (?:\.[0-9]+)?",
    )
});
/// A secret that was masked.
const MASK: &str = "***";

/// One entry of `extract`.
struct Pattern {
    name: String,
    regex: Regex,
    /// See [`WANTS_A_PART`].
    wants_a_part: bool,
    /// It has a comma beside its group, so a comma there parts two fields.
    is_a_field: bool,
}

impl Pattern {
    fn new(name: &str, source: &str) -> Option<Self> {
        Some(Pattern {
            name: name.to_owned(),
            regex: Regex::new(source).ok()?,
            wants_a_part: WANTS_A_PART.is_match(source),
            is_a_field: source.contains(",(") || source.contains("),"),
        })
    }
}

/// The number that the match's first group lies in. A pattern may take only a part of one: 9.5e-05 is neither 9.5 nor 5,
/// and 1,234 is not 1.
fn number(line: &str, pattern: &Pattern, found: &Captures) -> Option<f64> {
    let (whole, group) = (found.get_match(), found.get(1)?);
    let (before, after) = (&line[..group.start()], &line[group.end()..]);
    let wants_it_whole = !pattern.wants_a_part && !group.as_str().starts_with(char::is_whitespace);
    let head = HEAD.find(before).filter(|_| wants_it_whole).map_or("", |head| head.as_str());
    let start = group.start() - head.len();
    let is_cut = |number: Match| number.start() < group.end() && start < number.end() && !pattern.is_a_field;
    let mut with_a_comma = WITH_A_COMMA.captures_iter(line).filter_map(|found| found.get(1).or(found.get(2)));
    if before.ends_with(MASK) || after.starts_with(MASK) || with_a_comma.any(is_cut) {
        return None;
    }
    let sign = if wants_it_whole && SIGN.is_match(&line[..start]) { "-" } else { "" };
    let goes_on_with_a_point = whole.end() > group.end() && after.starts_with('.');
    let tail = TAIL.find(after).filter(|_| !goes_on_with_a_point).map_or("", |tail| tail.as_str());
    format!("{sign}{head}{}{tail}", group.as_str().trim().trim_end_matches('.')).parse().ok()
}

/// Whether the pattern would match the line if its numbers were plain ones.
fn misses_an_odd_number(pattern: &Regex, line: &str) -> bool {
    UNMATCHED.is_match(line)
        && ["${before}0", "${before}0.0"].iter().any(|plain| pattern.is_match(&UNMATCHED.replace_all(line, *plain)))
}

pub struct Extractor(Vec<Pattern>);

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
        let compile = |(name, pattern): (&String, &String)| Pattern::new(name, &change(pattern));
        Extractor(extract.into_iter().flatten().filter_map(compile).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Where a pattern matches more than once, the last match counts. An earlier figure never stands in for a later one
    /// that cannot be read.
    pub fn read(&self, line: &str, figures: &mut Figures) {
        for pattern @ Pattern { name, regex, .. } in &self.0 {
            // Most lines match nothing, and asking for captures costs an allocation even then.
            if regex.is_match(line) {
                let Some(found) = regex.captures(line).filter(|found| found.get(1).is_some()) else { continue };
                figures.remove(name);
                figures.set(name, number(line, pattern, &found));
            } else if figures.get(name).is_some() && misses_an_odd_number(regex, line) {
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
            ("([0-9.]+) ms", "1.5e+05 ms", Some(1.5e5)),
            ("(-?[0-9.]+) s", "1.5e-05 s", Some(1.5e-5)),
            ("time.*([0-9.]+) ms", "time = 1234.56 ms", Some(1234.56)),
            ("time.*([0-9.]+) ms", "time = 1,234.56 ms", None),
            ("done, .*([0-9.]+) ms", "done, in 1,234 ms", None),
            (r"x: (\d+)", "x: 0.9", Some(0.9)),
            (r"x: (\d+)", "x: 7. Done", Some(7.0)),
            (r"x: (\d+)", "x: 1.2.3", None),
            (r"x: (\d+)\.\d+", "x: 12.9", Some(12.0)),
            (r"cuda 12\.(\d+)", "cuda 12.4", Some(4.0)),
            ("x: ([0-9.]+)", "x: 0,95 s", None),
            (r"x: \[([0-9]+)", "x: [3,4]", Some(3.0)),
            ("x:.*?([0-9.]+)", "x: -0.5", Some(-0.5)),
            ("x: -([0-9.]+)", "x: -0.5", Some(0.5)),
            ("([0-9.]+) dB-(?:A|C)", "-0.5 dB-A", Some(-0.5)),
            ("([0-9.]+) dB", "level −0.5 dB", Some(-0.5)),
            ("x: ([0-9.]+),", "x: 0.5, y\nx: 3.2e+08, y", None),
            ("p99: ([0-9.]+) ms", "p99: 950 ms\np99: 1,250 ms", None),
            (r"x: (\d+\.\d+) y", "x: 5.10 y\nx: nan y", None),
            ("x: ([0-9.]+)", "x: 0.1\nx: +9.5", None),
            ("gpu 0: ([0-9.]+)", "gpu 0: 4\ngpu 1: 1e5", Some(4.0)),
        ] {
            let (extractor, mut figures) = (Extractor(vec![Pattern::new("x", pattern).unwrap()]), Figures::default());
            for line in log.lines() {
                extractor.read(line, &mut figures);
            }
            assert_eq!(figures.get("x"), expected, "{pattern} in {log:?}");
        }
    }
}
