//! The table of cases: their main figures, or all of them.

use std::collections::HashSet;

use indexmap::{IndexMap, IndexSet};
use valctl_proto::job::Kind;
use valctl_proto::metric::{self, Level, Tag};

use super::folding::MAIN_ROWS;
use super::tables::{case_cell, main_columns, verdict_word};
use super::{Block, Detail};
use crate::model::{CaseResult, RunResult, VariantResult, Verdict};
use crate::text::{Table, listing, title};

/// A sweep of up to so many variants has a column for each.
const VARIANTS_SIDE_BY_SIDE: usize = 6;
const FIGURES_IN_A_CELL: usize = 4;

/// The cases with figures. The main ones of a search are in its own table.
fn measured(runs: &[RunResult], detail: Detail) -> Vec<(&VariantResult, &CaseResult)> {
    let mut cases = Vec::from_iter(runs.iter().flat_map(RunResult::cases));
    cases.retain(|(_, case)| !case.samples.is_empty() && case.kind != Some(Kind::Conformance));
    cases.retain(|(_, case)| detail == Detail::All || case.search.is_none());
    cases
}

/// Each variant, case and metric that a table of before and after has. Its figures are means over rounds, and a
/// second value for the same name would only confuse.
fn shown_as_changes(runs: &[RunResult]) -> HashSet<[&str; 3]> {
    let mut shown = HashSet::new();
    for run in runs.iter().filter(|run| run.rounds.is_some() && run.ranking.is_none()) {
        for comparison in &run.comparisons {
            for change in &comparison.changes {
                let sides = [comparison.candidate(), comparison.baseline()];
                shown.extend(sides.map(|variant| [variant, comparison.case(), &change.metric]));
            }
        }
    }
    shown
}

/// The main figures are those with a limit, the tagged ones, and the plan's own.
fn names<'a>(runs: &'a [RunResult], cases: &[(&VariantResult, &'a CaseResult)], detail: Detail) -> IndexSet<&'a str> {
    let mut names = main_columns(Level::Case, cases.iter().map(|(_, case)| &case.metrics));
    if detail == Detail::Main {
        names.retain(|name| metric::find(name).is_none_or(|known| known.has(Tag::Main)));
        if has(cases, metric::OUTPUT_TOKENS_PER_S) && are_of_one_kind(cases) {
            names.shift_remove(metric::RPS);
        }
    }
    let limited = runs.iter().flat_map(|run| &run.checks).map(|check| check.metric.as_str());
    if detail == Detail::Main { limited.chain(names).collect() } else { names.into_iter().chain(limited).collect() }
}

fn has(cases: &[(&VariantResult, &CaseResult)], name: &str) -> bool {
    cases.iter().any(|(_, case)| case.metrics.get(name).is_some())
}

fn are_of_one_kind(cases: &[(&VariantResult, &CaseResult)]) -> bool {
    cases.windows(2).all(|pair| pair[0].1.kind == pair[1].1.kind)
}

/// The work behind a case's figures: "512/128".
fn tokens(case: &CaseResult) -> String {
    let means = [metric::INPUT_TOKENS_MEAN, metric::OUTPUT_TOKENS_MEAN].map(|name| case.metrics.get(name));
    if means == [None, None] {
        return String::new();
    }
    means.map(|mean| mean.map_or("-".to_owned(), |mean| format!("{mean:.0}"))).join("/")
}

fn succeeded(case: &CaseResult) -> String {
    format!("{}/{}", case.succeeded, case.succeeded + case.failed)
}

/// A row for each case of each variant.
pub fn table(runs: &[RunResult], detail: Detail) -> Table {
    let cases = measured(runs, detail);
    let names = names(runs, &cases, detail);
    let elsewhere = shown_as_changes(runs);
    let head = ["verdict", "ok", "tokens in/out"].into_iter().chain(names.iter().copied());
    let mut table = Table::keyed(&["variant", "case"], head);
    for (variant, case) in cases {
        let mut cells = vec![variant.name.clone(), case.name.clone()];
        cells.extend([verdict_word(case.verdict, case.deciding_error()), succeeded(case)]);
        cells.push(if detail == Detail::Main { tokens(case) } else { String::new() });
        for name in &names {
            let is_elsewhere = elsewhere.contains(&[variant.name.as_str(), &case.name, name]);
            cells.push(if is_elsewhere { String::new() } else { case_cell(case, name) });
        }
        table.row(cells);
    }
    table.trimmed()
}

/// A cell of a sweep. One that did not pass says that first.
fn sweep_cell(case: &CaseResult, names: &[&str]) -> String {
    let mut parts = Vec::new();
    if case.verdict != Verdict::Pass {
        parts.push(verdict_word(case.verdict, case.deciding_error()));
    }
    if case.failed > 0 {
        parts.push(format!("{} ok", succeeded(case)));
    }
    if !case.mostly_failed() {
        parts.extend(
            names.iter().map(|name| case_cell(case, name)).map(|cell| if cell.is_empty() { "-".into() } else { cell }),
        );
    }
    parts.join(" · ")
}

/// The main figures. A sweep that is too long for a row each gets a column for each variant instead.
pub fn main(runs: &[RunResult]) -> Vec<Block> {
    let cases = measured(runs, Detail::Main);
    let variants: IndexSet<&str> = cases.iter().map(|(variant, _)| variant.name.as_str()).collect();
    let time = if has(&cases, metric::TTFT_P50_S) { metric::TTFT_P50_S } else { metric::LATENCY_P50_S };
    let throughput = if has(&cases, metric::OUTPUT_TOKENS_PER_S) { metric::OUTPUT_TOKENS_PER_S } else { metric::RPS };
    let is_asked_for = |name: &&str| {
        let mut checks = runs.iter().flat_map(|run| &run.checks);
        *name == metric::ACCURACY || metric::find(name).is_none() || checks.any(|check| check.metric == *name)
    };
    let mut names = names(runs, &cases, Detail::Main);
    names.retain(|name| is_asked_for(name) || [time, throughput, metric::VRAM_PEAK_MIB].contains(name));
    names.retain(|name| cases.iter().any(|(_, case)| !case_cell(case, name).is_empty()));
    let names = Vec::from_iter(names);
    let is_a_sweep = cases.len() > MAIN_ROWS && (2..=VARIANTS_SIDE_BY_SIDE).contains(&variants.len());
    if !is_a_sweep || names.len() > FIGURES_IN_A_CELL || !are_of_one_kind(&cases) || !shown_as_changes(runs).is_empty()
    {
        return vec![Block::Table(table(runs, Detail::Main))];
    }
    let mut rows: IndexMap<&str, Vec<String>> = IndexMap::new();
    for (variant, case) in &cases {
        let row = rows.entry(&case.name).or_insert_with(|| vec![String::new(); variants.len()]);
        row[variants.get_index_of(variant.name.as_str()).expect("it was listed")] = sweep_cell(case, &names);
    }
    let mut table = Table::new(["case"].into_iter().chain(variants));
    for (case, cells) in rows {
        table.row([case.to_owned()].into_iter().chain(cells));
    }
    let titles = Vec::from_iter(names.into_iter().map(|name| format!("\"{}\"", title(name))));
    vec![Block::Paragraph(format!("Each cell has {}.", listing(&titles))), Block::Table(table)]
}
