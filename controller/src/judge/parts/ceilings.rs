//! How far a variant got through each case matrix in which something did not work.

use std::collections::HashSet;

use indexmap::IndexMap;
use valctl_proto::event::FailureKind;

use crate::model::{CaseResult, Ceiling, VariantResult, Verdict};
use crate::plan::{Row, Rules};
use crate::text::{count, listing};

const WORKED: &str = "worked";
const NAMED_SETTINGS: usize = 6;

type Matrix<'a> = Vec<(&'a CaseResult, &'a Row)>;

pub fn ceilings(variant: &VariantResult, rules: &Rules) -> Vec<Ceiling> {
    let mut matrices: IndexMap<&str, Matrix> = IndexMap::new();
    for case in &variant.cases {
        if let Some(cell) = rules.cases.get(&case.name).map(|rules| &rules.cell).filter(|cell| !cell.row.is_empty()) {
            matrices.entry(&cell.base).or_default().push((case, &cell.row));
        }
    }
    let ceiling = |(name, matrix): (&str, Matrix)| {
        let statement = if matrix.iter().all(|(case, _)| case.samples.is_empty()) {
            untried(variant)?
        } else if let Some(counts) = reference_counts(&matrix) {
            by_references(counts)
        } else {
            by_rows(name, &matrix)?
        };
        Some(Ceiling { case: name.to_owned(), statement })
    };
    matrices.into_iter().filter_map(ceiling).collect()
}

fn untried(variant: &VariantResult) -> Option<String> {
    let is_oom = variant.error.as_ref()?.kind == FailureKind::Oom;
    Some(format!(
        "nothing was tried, as the server {}",
        if is_oom { "ran out of memory while starting" } else { "failed" }
    ))
}

/// Each row's number of references with its outcome, if that number alone tells the rows apart.
fn reference_counts(matrix: &Matrix) -> Option<Vec<(u64, &'static str)>> {
    let references = |row: &Row| row.iter().find(|(key, _)| key == "references")?.1.as_u64();
    let counts: Vec<_> =
        matrix.iter().map(|(case, row)| Some((references(row)?, outcome(case)))).collect::<Option<_>>()?;
    let distinct: HashSet<u64> = counts.iter().map(|(count, _)| *count).collect();
    (distinct.len() == counts.len()).then_some(counts)
}

/// Names the highest count that worked, every count after it, and the counts that the matrix skips in between.
fn by_references(mut counts: Vec<(u64, &'static str)>) -> String {
    counts.sort_unstable();
    let worked = counts.iter().take_while(|(_, outcome)| *outcome == WORKED).count();
    let highest = counts[..worked].last().map_or(0, |(count, _)| *count);
    let first_failed = counts.get(worked).map_or(0, |(count, _)| *count);
    let skipped = (highest + 1..first_failed).map(|count| (count, "not tried"));
    let shown = counts[worked.saturating_sub(1)..].iter().copied().chain(skipped);
    statement(shown.map(|(count, outcome)| (count.to_string(), outcome)), true)
}

fn by_rows(name: &str, matrix: &Matrix) -> Option<String> {
    let settings = |case: &CaseResult| case.name[name.len()..].trim_matches(['[', ']']).to_owned();
    let rows = matrix.iter().map(|(case, _)| (settings(case), outcome(case)));
    rows.clone().any(|(_, outcome)| outcome != WORKED).then(|| statement(rows, false))
}

/// "2 references worked, 3 and 4 ran out of memory".
fn statement(rows: impl Iterator<Item = (String, &'static str)>, are_references: bool) -> String {
    let mut alike: IndexMap<&str, Vec<String>> = IndexMap::new();
    for (label, outcome) in rows {
        alike.entry(outcome).or_default().push(label);
    }
    let mut parts = Vec::new();
    for (outcome, labels) in alike {
        let noun = match are_references && parts.is_empty() {
            true if labels == ["1"] => " reference",
            true => " references",
            false => "",
        };
        let are_many = labels.len() > NAMED_SETTINGS && !are_references;
        let which = if are_many { count(labels.len(), "setting") } else { listing(&labels) };
        parts.push(format!("{which}{noun} {outcome}"));
    }
    parts.join(", ")
}

fn outcome(case: &CaseResult) -> &'static str {
    match case.first_error().map(|error| error.kind) {
        Some(FailureKind::Oom) => "ran out of memory",
        Some(_) => "failed",
        None if case.samples.is_empty() => "not tried",
        None if case.verdict == Verdict::Pass => WORKED,
        None if case.verdict == Verdict::Fail => "ran but did not pass",
        None => "ran with no clear result",
    }
}
