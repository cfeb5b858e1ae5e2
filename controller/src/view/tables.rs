//! The tables of results. The terminal, the draft and the pages all show these.

use indexmap::{IndexMap, IndexSet};
use valctl_proto::event::{FailureKind, Medium};
use valctl_proto::metric::{self, Level, Tag};

use super::folding::OTHER_ROWS;
use crate::model::{
    Cached, CaseComparison, CaseResult, Error, Figures, Pair, Pairing, RunResult, StepResult, VariantResult, Verdict,
    span,
};
use crate::text::{Table, brief, listing, or_blank, title};

/// More pairs than this of one case are shown as their worst.
const PAIRS_SHOWN: usize = 8;
const NAMED_PLACES: usize = 3;
/// Throughput and tails say nothing about so few requests.
pub const FEW_REQUESTS: u64 = 3;

/// A shorter case shows none of the figures of long runs.
const LONG_S: f64 = 59.0;

pub fn verdict_word(verdict: Verdict, error: Option<&Error>) -> String {
    match error {
        Some(error) if error.allowed && verdict == Verdict::Fail => {
            format!("{} (allowed)", if error.kind == FailureKind::Oom { "oom" } else { "fail" })
        }
        _ => verdict.to_string(),
    }
}

/// The level's columns, then whatever else these figures hold.
pub fn columns<'a>(level: Level, figures: impl Iterator<Item = &'a Figures>) -> IndexSet<&'a str> {
    let mut names: IndexSet<&str> = metric::tagged(level, Tag::Column).collect();
    names.extend(figures.flat_map(|figures| figures.iter().map(|(name, _)| name)));
    names
}

/// A figure as a cell. That of the fullest card is blank if it is the only card in use.
fn cell(figures: &Figures, name: &str) -> String {
    let is_the_sum = name == metric::VRAM_CARD_PEAK_MIB && figures.get(name) == figures.get(metric::VRAM_PEAK_MIB);
    if is_the_sum { String::new() } else { figures.shown(name) }
}

/// A row for each step.
pub fn steps(steps: &[&StepResult]) -> Table {
    let mut names = columns(Level::Step, steps.iter().map(|step| &step.metrics));
    // The counts of tests go first.
    names.sort_by_key(|name| !metric::named(name).has(Tag::Count));
    let mut table = Table::keyed(&["step"], ["verdict"].into_iter().chain(names.iter().copied()));
    for step in steps {
        let head = [step.name.clone(), verdict_word(step.verdict, step.error.as_ref())];
        table.row(head.into_iter().chain(names.iter().map(|name| cell(&step.metrics, name))));
    }
    table
}

pub fn variant_cell(variant: &VariantResult, name: &str) -> String {
    if metric::named(name).has(Tag::NeedsTime) && !variant.cases.iter().any(is_long) {
        return String::new();
    }
    let fullest = if cell(&variant.metrics, metric::VRAM_CARD_PEAK_MIB).is_empty() {
        metric::VRAM_PEAK_MIB
    } else {
        metric::VRAM_CARD_PEAK_MIB
    };
    cell(&variant.metrics, name) + if name == fullest && variant.saturated { " (saturated)" } else { "" }
}

fn is_long(case: &CaseResult) -> bool {
    let span = case.samples.first().zip(case.samples.last());
    span.is_some_and(|(first, last)| last.done_s - first.sent_s >= LONG_S)
}

pub fn case_cell(case: &CaseResult, name: &str) -> String {
    let metric = metric::named(name);
    let has_few_requests = case.succeeded + case.failed <= FEW_REQUESTS;
    if (metric.has(Tag::NeedsLoad) && has_few_requests) || (metric.has(Tag::NeedsTime) && !is_long(case)) {
        return String::new();
    }
    let mark = match case.cached {
        Some(Cached::Yes) if name == first_time(case) => " (cached)",
        Some(Cached::Maybe) if name == first_time(case) => " (maybe cached)",
        _ => "",
    };
    with_interval(&case.metrics, name, case.intervals.get(name)) + mark
}

/// The time until a case's users see something, which is the one that a prompt cache shortens.
fn first_time(case: &CaseResult) -> &'static str {
    if case.metrics.get(metric::TTFT_P50_S).is_some() { metric::TTFT_P50_S } else { metric::LATENCY_P50_S }
}

/// The level's columns, and the figures that the plan itself defines.
fn shown_beside(level: Level, figures: &Figures) -> impl Iterator<Item = &str> {
    let own = figures.iter().map(|(name, _)| name).filter(|name| metric::find(name).is_none());
    metric::tagged(level, Tag::Column).map(|name| -> &str { name }).chain(own)
}

/// The steps of two runs, a column each.
pub fn steps_side_by_side(runs: [&RunResult; 2]) -> Table {
    let mut rows: IndexMap<[&str; 2], [String; 2]> = IndexMap::new();
    for (column, run) in runs.iter().enumerate() {
        for step in &run.steps {
            rows.entry([&step.name, "verdict"]).or_default()[column] = verdict_word(step.verdict, step.error.as_ref());
            for (name, _) in step.metrics.iter() {
                rows.entry([&step.name, name]).or_default()[column] = step.metrics.shown(name);
            }
        }
    }
    let mut table =
        Table::new(["step".into(), "metric".into()].into_iter().chain(runs.map(|run| format!("run {}", run.id))));
    for ([step, name], cells) in rows {
        table.row([step.to_owned(), title(name)].into_iter().chain(cells));
    }
    table
}

/// The same variants and cases on several GPU models, a column each.
pub fn side_by_side<'a>(columns: &[(Option<String>, Vec<&'a VariantResult>)]) -> Table {
    let mut rows: IndexMap<[&str; 3], Vec<String>> = IndexMap::new();
    for (column, (_, variants)) in columns.iter().enumerate() {
        let mut set = |key: [&'a str; 3], cell: String| {
            if !cell.is_empty() {
                rows.entry(key).or_insert_with(|| vec![String::new(); columns.len()])[column] = cell;
            }
        };
        for variant in variants {
            // A variant can fail on a limit of its own while its cases pass, and can have parts from several runs.
            let parts = variants.iter().filter(|part| part.name == variant.name);
            let worst = parts.max_by_key(|part| part.verdict).unwrap_or(variant);
            set([&variant.name, "", "verdict"], verdict_word(worst.verdict, worst.error.as_ref()));
            for name in shown_beside(Level::Variant, &variant.metrics) {
                set([&variant.name, "", name], variant_cell(variant, name));
            }
            for case in &variant.cases {
                set([&variant.name, &case.name, "verdict"], verdict_word(case.verdict, case.deciding_error()));
                for name in shown_beside(Level::Case, &case.metrics) {
                    set([&variant.name, &case.name, name], case_cell(case, name));
                }
            }
        }
    }
    let mut table =
        Table::keyed(&["variant", "case", "metric"], columns.iter().map(|(gpu, _)| gpu.as_deref().unwrap_or("no GPU")));
    for ([variant, case, name], cells) in rows {
        table.row([variant.to_owned(), case.to_owned(), title(name)].into_iter().chain(cells));
    }
    table
}

fn with_interval(figures: &Figures, name: &str, interval: Option<&[f64; 2]>) -> String {
    let interval = interval.filter(|[low, high]| low < high);
    cell(figures, name) + &interval.map(|ends| format!(" ({})", span(name, *ends))).unwrap_or_default()
}

fn has_pixels(row: &Pair) -> bool {
    matches!(row.medium, Some(Medium::Image | Medium::Video))
}

/// Whether a pair belongs in the table of replies, and so needs no row of its own.
pub fn is_of_replies(pair: &Pair) -> bool {
    pair.medium == Some(Medium::Text) && pair.status == Pairing::Compared
}

/// The result of a pair that has no PSNR to show it.
fn outputs_cell(row: &Pair) -> &'static str {
    match row.status {
        _ if has_pixels(row) => "",
        Pairing::MissingBaseline => "no baseline",
        Pairing::NotCompared => "not compared",
        Pairing::Compared if row.identical => "identical",
        Pairing::Compared if row.medium == Some(Medium::Audio) => "different",
        Pairing::Compared => "",
    }
}

/// A figure of the whole case, with its interval if it has one.
pub fn comparison_cell(comparison: &CaseComparison, name: &str) -> String {
    with_interval(&comparison.figures, name, comparison.intervals.get(name))
}

pub fn pair_cell(row: &Pair, name: &str) -> String {
    match name {
        metric::PSNR_DB if !has_pixels(row) => String::new(),
        metric::PSNR_DB if row.identical => "identical".into(),
        metric::PSNR_DB if row.status == Pairing::MissingBaseline => "no baseline".into(),
        metric::PSNR_DB if row.status == Pairing::NotCompared => "not compared".into(),
        metric::PSNR_DB if row.metrics.get(metric::MSE) == Some(0.0) => "equal colours".into(),
        metric::ALPHA_MAE if row.metrics.get(name) == Some(0.0) => String::new(),
        _ => cell(&row.metrics, name),
    }
}

/// A row in the table of pairs.
struct PairRow<'a> {
    pair: &'a Pair,
    /// Set if the row shows only the worst of this many pairs.
    worst_of: Option<usize>,
}

/// How alike a pair's outputs are, for ordering the pairs of one case.
fn likeness(pair: &Pair) -> f64 {
    let score = pair.metrics.get(metric::PSNR_DB).or(pair.metrics.get(metric::COSINE));
    score.unwrap_or(if pair.identical { f64::INFINITY } else { 0.0 })
}

/// One row for each distinct pair, or for a case with many, the worst and how many there were.
fn distinct_pairs<'a>(comparisons: &[&'a CaseComparison]) -> Vec<PairRow<'a>> {
    let mut groups: IndexMap<_, IndexMap<_, &Pair>> = IndexMap::new();
    for row in comparisons.iter().flat_map(|comparison| &comparison.pairs) {
        groups
            .entry((&row.candidate, &row.baseline, &row.case, row.channels))
            .or_default()
            .entry((row.seed, row.output, &row.candidate_path, &row.baseline_path))
            .or_insert(row);
    }
    let worse_first = |a: &&Pair, b: &&Pair| b.verdict.cmp(&a.verdict).then(likeness(a).total_cmp(&likeness(b)));
    let mut shown = Vec::new();
    for group in groups.into_values() {
        match group.values().copied().min_by(worse_first) {
            Some(worst) if group.len() > PAIRS_SHOWN => {
                shown.push(PairRow { pair: worst, worst_of: Some(group.len()) })
            }
            _ => shown.extend(group.into_values().map(|pair| PairRow { pair, worst_of: None })),
        }
    }
    shown
}

pub fn sides(row: &Pair) -> [String; 3] {
    [row.candidate.clone(), row.baseline.clone(), row.case.clone().unwrap_or_default()]
}

/// The first comparison of each candidate, baseline and case. Two `[[compare]]` tables can have the same ones.
pub fn by_sides<'a>(
    comparisons: impl IntoIterator<Item = &'a CaseComparison>,
) -> IndexMap<[String; 3], &'a CaseComparison> {
    let mut distinct = IndexMap::new();
    for comparison in comparisons {
        distinct.entry(sides(&comparison.pairs[0])).or_insert(comparison);
    }
    distinct
}

/// The comparisons in the plan's order or, if a view may cut them, with the furthest from their baselines first.
pub fn furthest_first<'a>(
    comparisons: &[&'a CaseComparison],
    distance: impl Fn(&CaseComparison) -> f64,
) -> Vec<&'a CaseComparison> {
    let mut measured = Vec::from_iter(comparisons.iter().map(|comparison| (distance(comparison), *comparison)));
    if measured.len() > OTHER_ROWS {
        measured.sort_by(|a, b| b.0.total_cmp(&a.0));
    }
    measured.into_iter().map(|(_, comparison)| comparison).collect()
}

/// The level's columns, then the figures that the plan itself defines.
pub fn main_columns<'a>(level: Level, figures: impl Iterator<Item = &'a Figures>) -> IndexSet<&'a str> {
    let mut names = columns(level, figures);
    names.retain(|name| metric::find(name).is_none_or(|known| known.has(Tag::Column)));
    names
}

/// The seed or, where none was sent, the sample's number and the output's.
fn which(row: &Pair) -> String {
    let unseeded = || row.sample.map(|sample| format!("none (sample {sample}, output {})", row.output));
    row.seed.map(|seed| seed.to_string()).or_else(unseeded).unwrap_or_default()
}

/// The scores of each pair of outputs. Replies have a table of their own.
pub fn pairs(comparisons: &[&CaseComparison]) -> Table {
    let all = comparisons.iter().flat_map(|comparison| &comparison.pairs);
    let names = main_columns(Level::Pair, all.map(|pair| &pair.metrics));
    let names = names.iter().copied();
    let is_scored = |row: &Pair| names.clone().any(|name| row.metrics.get(name).is_some());
    let has_no_scores = |row: &Pair| is_of_replies(row) || (row.status == Pairing::Compared && row.medium.is_none());
    let figures = ["verdict", "outputs", "channels"].into_iter().chain(names.clone());
    let mut table = Table::keyed(&["candidate", "baseline", "case", "seed"], figures);
    let least_alike =
        |comparison: &CaseComparison| -comparison.pairs.iter().map(likeness).fold(f64::INFINITY, f64::min);
    for PairRow { pair: row, worst_of } in distinct_pairs(&furthest_first(comparisons, least_alike)) {
        if has_no_scores(row) && !is_scored(row) {
            continue;
        }
        let seed = worst_of.map_or_else(|| which(row), |count| format!("worst of {count}"));
        let own = [
            seed,
            or_blank(row.verdict),
            outputs_cell(row).into(),
            or_blank(row.channels.map(|channels| channels.name())),
        ];
        table.row(sides(row).into_iter().chain(own).chain(names.clone().map(|name| pair_cell(row, name))));
    }
    table
}

/// The figures that compare whole cases, such as their ratios.
pub fn ratios(comparisons: &[&CaseComparison]) -> Table {
    let names = main_columns(Level::Comparison, comparisons.iter().map(|comparison| &comparison.figures));
    let mut table = Table::keyed(&["candidate", "baseline", "case"], names.iter().copied());
    let furthest_from_one = |comparison: &CaseComparison| {
        names.iter().filter_map(|name| comparison.figures.get(name)).map(|ratio| ratio.ln().abs()).fold(0.0, f64::max)
    };
    for (sides, comparison) in by_sides(furthest_first(comparisons, furthest_from_one)) {
        // The table of before and after has the ratios of such a case.
        let is_shown = |name: &str| comparison.changes.is_empty() || metric::find(name).is_none();
        let cell = |name: &&str| if is_shown(name) { comparison_cell(comparison, name) } else { String::new() };
        let cells: Vec<String> = names.iter().map(cell).collect();
        if cells.iter().any(|cell| !cell.is_empty()) {
            table.row(sides.into_iter().chain(cells));
        }
    }
    table
}

/// Each note once, with the candidates or cases that it is about.
pub fn notes(comparisons: &[&CaseComparison], place: impl Fn(&CaseComparison) -> String) -> Vec<String> {
    let mut noted: IndexMap<String, IndexSet<String>> = IndexMap::new();
    for comparison in comparisons {
        for note in comparison.pairs.iter().flat_map(|pair| &pair.notes).chain(&comparison.notes) {
            noted.entry(brief(note, 300)).or_default().insert(place(comparison));
        }
    }
    let line = |(note, places): (String, IndexSet<String>)| {
        let mut places = Vec::from_iter(places);
        if places.len() > NAMED_PLACES + 1 {
            let others = places.split_off(NAMED_PLACES).len();
            places.push(format!("{others} others"));
        }
        format!("{}: {note}", listing(&places))
    };
    noted.into_iter().map(line).collect()
}
