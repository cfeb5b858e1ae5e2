//! How replies stand against their baselines: their agreement, where they first differ, and the answers that flipped.

use indexmap::IndexMap;
use valctl_proto::event::Medium;
use valctl_proto::metric::{self, Level, Tag};

use super::Block;
use super::tables::{pair_cell, sides};
use crate::model::{Comparison, Pairing, Verdict};
use crate::text::{Table, or_blank};

const KEYS: [&str; 3] = ["candidate", "baseline", "case"];

/// Whether this pair is shown here, with its case's others, and not in a row of its own.
pub fn is_of_replies(row: &Comparison) -> bool {
    row.medium == Some(Medium::Text) && row.status == Pairing::Compared
}

fn by_case<'a>(rows: impl IntoIterator<Item = &'a Comparison>) -> IndexMap<[String; 3], Vec<&'a Comparison>> {
    let mut cases: IndexMap<_, Vec<_>> = IndexMap::new();
    for row in rows.into_iter().filter(|row| is_of_replies(row)) {
        cases.entry(sides(row)).or_default().push(row);
    }
    cases
}

pub fn agreement(rows: &[Comparison]) -> Table {
    let names = metric::tagged(Level::Comparison, Tag::Agreement);
    let mut table = Table::keyed(&KEYS, ["verdict", "identical"].into_iter().chain(names.clone()));
    for (sides, pairs) in by_case(rows) {
        let verdict: Option<Verdict> = pairs.iter().filter_map(|row| row.verdict).max();
        let identical = format!("{}/{}", pairs.iter().filter(|row| row.identical).count(), pairs.len());
        // Words are the rougher measure, for servers that give no tokens.
        let has_tokens = pairs[0].metrics.get(metric::TOKEN_AGREEMENT).is_some();
        let is_shown = |name: &str| !has_tokens || ![metric::WORD_AGREEMENT, metric::WORD_POSITIONS].contains(&name);
        let figures = names.clone().map(|name| if is_shown(name) { pair_cell(pairs[0], name) } else { String::new() });
        table.row(sides.into_iter().chain([or_blank(verdict), identical]).chain(figures));
    }
    table
}

pub fn answers(rows: &[Comparison]) -> Table {
    let names = metric::tagged(Level::Comparison, Tag::Answers);
    let mut table = Table::keyed(&KEYS, names.clone());
    for (sides, pairs) in by_case(rows.iter().filter(|row| row.metrics.get(metric::FLIP_RATE).is_some())) {
        table.row(sides.into_iter().chain(names.clone().map(|name| pair_cell(pairs[0], name))));
    }
    table
}

/// Of each case, the reply that parts from its baseline soonest.
pub fn first_differences(rows: &[Comparison]) -> Block {
    let line = |([candidate, baseline, case], pairs): ([String; 3], Vec<&Comparison>)| {
        let soonest = pairs.iter().filter_map(|row| row.difference.as_ref()).min_by_key(|found| found.after_words)?;
        let case = if case.is_empty() { case } else { format!(", {case},") };
        Some(format!("{candidate}{case} first differs from {baseline} {}", soonest.text()))
    };
    Block::Bullets(by_case(rows).into_iter().filter_map(line).collect())
}

/// The first `most` of each case, those that were lost before those that were gained.
pub fn flips(rows: &[Comparison], most: usize) -> Table {
    let mut table = Table::keyed(&["candidate", "baseline", "case", "row"], ["now", "expected", "was", "is", "prompt"]);
    let answer = |given: &Option<String>| given.clone().unwrap_or_else(|| "no answer".into());
    for row in rows {
        for flip in row.flips.iter().take(most) {
            let now = if flip.lost { "wrong" } else { "right" };
            let own = [
                flip.row.to_string(),
                now.into(),
                flip.expected.clone(),
                answer(&flip.baseline),
                answer(&flip.candidate),
                flip.prompt.clone(),
            ];
            table.row(sides(row).into_iter().chain(own));
        }
    }
    table
}

/// The same as a line for each case, for where a table would be too wide.
pub fn first_flips(rows: &[Comparison]) -> Block {
    let line = |row: &Comparison| {
        let (flip, [candidate, baseline, case]) = (row.flips.first()?, sides(row));
        let answer = |given: &Option<String>| given.as_deref().map_or_else(|| "no answer".into(), crate::text::quoted);
        let (now, ours, theirs) =
            (if flip.lost { "wrong" } else { "right" }, answer(&flip.candidate), answer(&flip.baseline));
        let more = if row.flips.len() > 1 { format!("; {} more flipped", row.flips.len() - 1) } else { String::new() };
        Some(format!(
            "{candidate}, {case}, now has row {} {now}: {ours}, where {baseline} gave {theirs}{more}",
            flip.row
        ))
    };
    Block::Bullets(rows.iter().filter_map(line).collect())
}
