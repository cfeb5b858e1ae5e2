//! How replies compare with their baselines: their agreement, where they first differ, and the answers that flipped.

use valctl_proto::metric::{self, Level, Tag};

use super::tables::{by_sides, comparison_cell, furthest_first, is_of_replies};
use super::{Block, Detail};
use crate::model::{CaseComparison, Pair, RunResult};
use crate::text::{Table, or_blank};

pub const KEYS: [&str; 3] = ["candidate", "baseline", "case"];

fn replies(comparison: &CaseComparison) -> impl Iterator<Item = &Pair> {
    comparison.pairs.iter().filter(|pair| is_of_replies(pair))
}

/// Whether the plan asked for log-probabilities or graded answers. Whoever does so wants to read about them first.
pub fn are_the_point(runs: &[RunResult]) -> bool {
    let mut comparisons = runs.iter().flat_map(|run| &run.comparisons);
    comparisons.any(|whole| [metric::KL_MEAN, metric::FLIP_RATE].iter().any(|name| whole.figures.get(name).is_some()))
}

pub fn agreement(comparisons: &[&CaseComparison], detail: Detail) -> Table {
    let counts_positions = |name: &str| [metric::TOKEN_POSITIONS, metric::WORD_POSITIONS].contains(&name);
    let names = metric::tagged(Level::Comparison, Tag::Agreement)
        .filter(|name| detail == Detail::All || !counts_positions(name));
    let mut table = Table::keyed(&KEYS, ["verdict", "identical"].into_iter().chain(names.clone()));
    let disagreement =
        |comparison: &CaseComparison| 1.0 - comparison.figures.get(metric::WORD_AGREEMENT).unwrap_or(1.0);
    for (sides, comparison) in by_sides(furthest_first(comparisons, disagreement)) {
        let pairs = replies(comparison).count();
        if pairs == 0 {
            continue;
        }
        let alike = comparisons
            .iter()
            .filter(|other| other.subject() == comparison.subject() && other.baseline() == comparison.baseline());
        let verdict = alike.flat_map(|other| replies(other)).filter_map(|pair| pair.verdict).max();
        let identical = format!("{}/{pairs}", replies(comparison).filter(|pair| pair.identical).count());
        // Words are the rougher measure, for servers that give no tokens.
        let has_tokens = comparison.figures.get(metric::TOKEN_AGREEMENT).is_some();
        let is_shown = |name: &str| !has_tokens || ![metric::WORD_AGREEMENT, metric::WORD_POSITIONS].contains(&name);
        let figures =
            names.clone().map(|name| if is_shown(name) { comparison_cell(comparison, name) } else { String::new() });
        table.row(sides.into_iter().chain([or_blank(verdict), identical]).chain(figures));
    }
    table
}

pub fn answers(comparisons: &[&CaseComparison]) -> Table {
    let names = metric::tagged(Level::Comparison, Tag::Answers);
    let mut table = Table::keyed(&KEYS, names.clone());
    let flip_rate = |comparison: &CaseComparison| comparison.figures.get(metric::FLIP_RATE);
    let graded = Vec::from_iter(comparisons.iter().copied().filter(|comparison| flip_rate(comparison).is_some()));
    for (sides, comparison) in by_sides(furthest_first(&graded, |comparison| flip_rate(comparison).unwrap_or(0.0))) {
        table.row(sides.into_iter().chain(names.clone().map(|name| comparison_cell(comparison, name))));
    }
    table
}

/// A line for each case, on the reply that differs from its baseline soonest.
pub fn first_differences(comparisons: &[&CaseComparison]) -> Block {
    let line = |([candidate, baseline, case], comparison): ([String; 3], &CaseComparison)| {
        let differences = replies(comparison).filter_map(|pair| pair.difference.as_ref());
        let soonest = differences.min_by_key(|found| found.after_words)?;
        let case = if case.is_empty() { case } else { format!(", {case},") };
        Some(format!("{candidate}{case} first differs from {baseline} {}", soonest.text()))
    };
    Block::Bullets(by_sides(comparisons.iter().copied()).into_iter().filter_map(line).collect())
}

/// The answers that flipped. Those that are now wrong come first.
pub fn flips(comparisons: &[CaseComparison]) -> Table {
    let mut table = Table::keyed(&["candidate", "baseline", "case", "row"], ["now", "expected", "was", "is", "prompt"]);
    let answer = |given: &Option<String>| given.clone().unwrap_or_else(|| "no answer".into());
    for (sides, comparison) in by_sides(comparisons) {
        for flip in &comparison.flips {
            let now = if flip.lost { "wrong" } else { "right" };
            let own = [
                flip.row.to_string(),
                now.into(),
                flip.expected.clone(),
                answer(&flip.baseline),
                answer(&flip.candidate),
                flip.prompt.clone(),
            ];
            table.row(sides.iter().cloned().chain(own));
        }
    }
    table
}

/// A line on each case's first flip, for places where the table of [`flips`] would be too wide.
pub fn first_flips(comparisons: &[&CaseComparison]) -> Block {
    let line = |([candidate, baseline, case], comparison): ([String; 3], &CaseComparison)| {
        let (flip, others) = comparison.flips.split_first()?;
        let answer = |given: &Option<String>| given.as_deref().map_or_else(|| "no answer".into(), crate::text::quoted);
        let now = if flip.lost { "wrong" } else { "right" };
        let ours = answer(&flip.candidate);
        let theirs = answer(&flip.baseline);
        let more = if others.is_empty() { String::new() } else { format!("; {} more flipped", others.len()) };
        Some(format!(
            "{candidate}, {case}, now has row {} {now}: {ours}, where {baseline} gave {theirs}{more}",
            flip.row
        ))
    };
    Block::Bullets(by_sides(comparisons.iter().copied()).into_iter().filter_map(line).collect())
}
