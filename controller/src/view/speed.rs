//! Figures before and after a change, and the probes of a search.

use indexmap::IndexMap;
use valctl_proto::metric::{self, Aggregate};

use super::{Block, Detail};
use crate::model::{CaseComparison, CaseResult, Change, Revision, RunResult, Searched, figure};
use crate::text::{Table, count, listing, or_blank, title};

/// The figures in a table of probes.
const PROBE_COLUMNS: [&str; 9] = [
    metric::SLO_FRACTION,
    metric::GOODPUT_RPS,
    metric::RPS,
    metric::OUTPUT_TOKENS_PER_S,
    metric::TTFT_P95_S,
    metric::TPOT_P95_S,
    metric::TTFB_P95_S,
    metric::LATENCY_P95_S,
    metric::VRAM_PEAK_MIB,
];

pub fn percent(ratio: f64) -> String {
    format!("{:+.1}%", 100.0 * (ratio - 1.0))
}

fn side(name: &str, revision: Option<&Revision>) -> String {
    format!("`{name}`{}", revision.map(|revision| format!(" at {}", revision.text())).unwrap_or_default())
}

/// A paragraph and a table for each candidate and baseline that have rounds or revisions.
pub fn before_and_after(run: &RunResult) -> Vec<Block> {
    if run.ranking.is_some() {
        // Its own table sets each variant against the first.
        return Vec::new();
    }
    let mut pairs: IndexMap<(&str, &str), Vec<&CaseComparison>> = IndexMap::new();
    for row in run.comparisons.iter().filter(|row| !row.changes.is_empty()) {
        pairs.entry((row.candidate(), row.baseline())).or_default().push(row);
    }
    let mut blocks = Vec::new();
    for ((candidate, baseline), rows) in pairs {
        let mut table = Table::keyed(&["case", "metric"], ["before", "after", "change", "95% interval", "reading"]);
        let has_one_case = rows.len() == 1;
        for row in &rows {
            let case = if has_one_case { String::new() } else { row.case().to_owned() };
            for change in &row.changes {
                let interval = change.interval.map(|[low, high]| format!("{} to {}", percent(low), percent(high)));
                let [before, after] = [change.before, change.after].map(|value| figure(&change.metric, value));
                let reading = change.doubt.clone().unwrap_or_else(|| change.reading().into());
                let figures = [before, after, percent(change.after / change.before), or_blank(interval), reading];
                table.row([case.clone(), title(&change.metric)].into_iter().chain(figures));
            }
        }
        let revision = run.variant(candidate).and_then(|variant| variant.revision.as_ref());
        let rounds = || rows.iter().flat_map(|row| &row.changes).map(|change| change.rounds);
        let method = match rounds().max().unwrap_or(1) {
            1 if run.rounds.is_some() => "Only one round has both, so a difference may be drift.".into(),
            1 => "Each was started once, so a difference may be drift; `rounds` would tell.".into(),
            most => {
                let some = if rounds().all(|rounds| rounds == most) { "" } else { "up to " };
                format!("Figures are geometric means over {some}{}, with Student's t interval.", count(most, "round"))
            }
        };
        let before = side(baseline, rows[0].baseline_revision.as_ref());
        let after = side(candidate, revision);
        let case = if has_one_case { format!(" The case is {}.", rows[0].case()) } else { String::new() };
        blocks.push(Block::Paragraph(format!("Before is {before}. After is {after}.{case} {method}")));
        blocks.push(Block::Table(table.trimmed()));
    }
    blocks
}

/// Each comparison over rounds as a sentence, on the figure that has a limit or else on the first.
pub fn changes(run: &RunResult) -> impl Iterator<Item = String> {
    let sentence = |comparison: &CaseComparison| {
        let limited = run.checks.iter().filter(|check| check.subject == comparison.subject());
        let limited = Vec::from_iter(limited.map(|check| metric::named(&check.metric).aggregate));
        let has_a_limit = |change: &&Change| {
            limited.iter().any(|aggregate| matches!(aggregate, Aggregate::RatioOf(of) if *of == change.metric))
        };
        let change = comparison.changes.iter().find(has_a_limit).or(comparison.changes.first())?;
        let [low, high] = change.interval?.map(percent);
        let name = title(&change.metric);
        Some(format!(
            "`{}` against `{}`, {}: {} {} ({low} to {high}), {}.",
            comparison.candidate(),
            comparison.baseline(),
            comparison.case(),
            name.split(',').next().unwrap_or_default(),
            percent(change.after / change.before),
            change.doubt.as_ref().map_or_else(|| change.reading().to_owned(), |doubt| format!("but {doubt}")),
        ))
    };
    run.comparisons.iter().filter(|_| run.ranking.is_none()).filter_map(sentence)
}

/// A search's result as a sentence: "Capacity of `fp8`, chat: concurrency 11, with ...".
pub fn capacity(variant: &str, case: &CaseResult) -> Option<String> {
    let searched = case.search.as_ref()?;
    let so_far = if case.completed { "" } else { ", as far as the search got" };
    let mut text = format!("Capacity of `{variant}`, {}{so_far}: {}.", case.name, searched.statement());
    let rounds = searched.capacities();
    if case.completed && rounds.len() > 1 {
        text += &format!(" Its rounds gave {}.", listing(&Vec::from_iter(rounds.iter().map(f64::to_string))));
    }
    if let Some(doubt) = &searched.doubt {
        text += &format!(" This is in doubt, as {doubt}.");
    }
    Some(text)
}

/// The main figures of a probe are its throughput and those that the `slo` bounds.
fn probes(searched: &Searched, detail: Detail) -> Table {
    let mut names = PROBE_COLUMNS.map(String::from).to_vec();
    if detail == Detail::Main {
        names = vec![searched.throughput().to_owned()];
        names.extend(searched.bounded_times().into_iter().map(|(name, _)| name));
        names.push(metric::VRAM_PEAK_MIB.into());
    }
    let figures = ["outcome", "ok"].into_iter().chain(names.iter().map(String::as_str));
    let mut table = Table::keyed(&[searched.key.as_str(), "round"], figures);
    let mut probes = Vec::from_iter(&searched.probes);
    probes.sort_by(|a, b| a.value.total_cmp(&b.value));
    for probe in probes {
        let outcome = if probe.met { "met".to_owned() } else { searched.miss(probe) };
        let ok = format!("{}/{}", probe.succeeded, probe.succeeded + probe.failed);
        let head = [probe.value.to_string(), or_blank(probe.round), outcome, ok];
        table.row(head.into_iter().chain(names.iter().map(|name| probe.metrics.shown(name))));
    }
    table.trimmed()
}

/// Each search's result, and its probes from the lowest up.
pub fn searches(run: &RunResult, detail: Detail) -> Vec<Block> {
    let mut blocks = Vec::new();
    for (variant, case) in run.cases() {
        let tokens = [metric::INPUT_TOKENS_MEAN, metric::OUTPUT_TOKENS_MEAN].map(|name| case.metrics.get(name));
        let work = match tokens {
            [Some(read), Some(written)] => format!(" A request had {read:.0} tokens in and {written:.0} out."),
            _ => String::new(),
        };
        blocks.extend(capacity(&variant.name, case).map(|text| Block::Paragraph(text + &work)));
        blocks.extend(case.search.as_ref().map(|searched| Block::Table(probes(searched, detail))));
    }
    blocks
}
