//! Which of a run's outputs a page shows, in which order, and what it says of the rest.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use indexmap::IndexMap;
use valctl_proto::event::Medium;
use valctl_proto::metric;

use crate::model::{CaseResult, Flip, GradedRow, OutputResult, Pair, RunResult, SampleResult, Verdict};
use crate::text::count;

const MAX_ITEMS: usize = 1000;
/// The most replies that passed which a page shows for one case.
const TEXTS_OF_A_CASE: usize = 50;

pub struct Item<'a> {
    pub variant: &'a str,
    pub case: &'a str,
    pub sample: &'a SampleResult,
    pub output: &'a OutputResult,
    pub path: &'a Path,
    /// The output's place in its sample.
    pub index: usize,
    pub pair: Option<&'a Pair>,
    /// In a graded case: its row, and how the answer has flipped against the pair's baseline.
    pub row: Option<&'a GradedRow>,
    pub flip: Option<&'a Flip>,
    /// How often the same request gave this same output.
    pub times: usize,
}

/// How much a reader needs to see an output, from the least to the most.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Weight {
    Passed,
    Wrong,
    NowRight,
    NowWrong,
    Inconclusive,
    Failed,
}

impl Item<'_> {
    fn weight(&self) -> Weight {
        // A graded pair has the verdict of its whole case, which says nothing of this answer.
        let of_the_pair = if self.row.is_some() { None } else { self.pair.and_then(|pair| pair.verdict) };
        match (self.sample.verdict.max(of_the_pair.unwrap_or(Verdict::Pass)), self.flip) {
            (Verdict::Fail, _) => Weight::Failed,
            (Verdict::Inconclusive, _) => Weight::Inconclusive,
            (_, Some(flip)) if flip.lost => Weight::NowWrong,
            (_, Some(_)) => Weight::NowRight,
            _ if self.sample.metrics.get(metric::CORRECT).is_some_and(|correct| correct < 1.0) => Weight::Wrong,
            _ => Weight::Passed,
        }
    }
}

/// Each kept output of a case. Equal answers to one request count as one.
fn distinct<'a>(variant: &'a str, case: &'a CaseResult) -> Vec<Item<'a>> {
    let unmeasured = case.samples.iter().filter(|sample| sample.warmup || sample.question.is_some());
    let failed = unmeasured.filter(|sample| sample.verdict != Verdict::Pass);
    let rows: HashMap<u32, &GradedRow> =
        case.graded.iter().flat_map(|graded| &graded.rows).map(|row| (row.row, row)).collect();
    let mut items = IndexMap::new();
    for sample in case.measured().chain(failed) {
        for (index, output) in sample.outputs.iter().enumerate() {
            if output.medium == Medium::Embedding {
                continue;
            }
            let Some(path) = output.path.as_deref() else { continue };
            let row = sample.row.and_then(|row| rows.get(&row).copied());
            let item =
                Item { variant, case: &case.name, sample, output, path, index, pair: None, row, flip: None, times: 0 };
            let key = (path, &output.content, sample.asked(), sample.seed, sample.verdict);
            items.entry(key).or_insert(item).times += 1;
        }
    }
    items.into_values().collect()
}

/// What a case has that no page could show.
fn unkept(case: &CaseResult) -> Vec<String> {
    let outputs = || case.measured().flat_map(|sample| &sample.outputs);
    let embeddings = outputs().filter(|output| output.medium == Medium::Embedding).count();
    let without_a_file = outputs().filter(|output| output.medium != Medium::Embedding && output.path.is_none()).count();
    let mut parts = Vec::new();
    if embeddings > 0 {
        parts.push(format!("{}, which only the tables compare", count(embeddings, "embedding")));
    }
    if without_a_file > 0 {
        parts.push(format!("{} with no file in the store", count(without_a_file, "output")));
    }
    if case.samples_omitted > 0 {
        parts.push(format!("{} beyond those that the results list", count(case.samples_omitted as usize, "sample")));
    }
    parts
}

/// Gives the outputs to show, with those that did not pass first, and sentences on what is left out.
pub fn choose<'a>(run: &'a RunResult) -> (Vec<Item<'a>>, Vec<String>) {
    let mut pairs: HashMap<_, Vec<&Pair>> = HashMap::new();
    for row in run.pairs().filter(|row| row.baseline_path.is_some()) {
        pairs.entry((row.sample, row.output)).or_default().push(row);
    }
    let mut flips = HashMap::new();
    for comparison in &run.comparisons {
        let sides = [comparison.candidate(), comparison.baseline(), comparison.case()];
        flips.extend(comparison.flips.iter().map(|flip| ((sides, Some(flip.row)), flip)));
    }
    let baselines: HashSet<_> = pairs.values().flatten().map(|row| (&row.baseline, &row.baseline_path)).collect();
    let mut items = Vec::new();
    let mut left_out = Vec::new();
    for (variant, case) in run.cases() {
        // Replies that differ from their baselines are counted apart, so that equal ones cannot crowd them out.
        let mut differing_replies = 0;
        let mut other_replies = 0;
        let mut surplus = 0;
        for item in distinct(&variant.name, case) {
            let own = pairs.get(&(Some(item.sample.id), item.index)).map_or(&[][..], Vec::as_slice);
            let flip =
                |pair: &&'a Pair| flips.get(&([item.variant, &pair.baseline, item.case], item.sample.row)).copied();
            let paired = Vec::from_iter(own.iter().map(|pair| Item { pair: Some(pair), flip: flip(pair), ..item }));
            let has_passed = item.weight() <= Weight::Wrong && paired.iter().all(|item| item.weight() <= Weight::Wrong);
            if has_passed && own.is_empty() && baselines.contains(&(&variant.name, &item.output.path)) {
                // It is shown beside its candidate.
                continue;
            }
            if has_passed && item.output.medium == Medium::Text {
                let differs = item.weight() == Weight::Wrong || own.iter().any(|pair| !pair.identical);
                let replies = if differs { &mut differing_replies } else { &mut other_replies };
                *replies += 1;
                if *replies > TEXTS_OF_A_CASE {
                    surplus += item.times;
                    continue;
                }
            }
            items.extend(paired);
            if own.is_empty() {
                items.push(item);
            }
        }
        let mut missing = unkept(case);
        if surplus > 0 {
            missing.push(format!("{surplus} more of the replies that passed"));
        }
        if !missing.is_empty() {
            left_out.push(format!("{}, {}: {}.", variant.name, case.name, missing.join("; ")));
        }
    }
    items.sort_by_key(|item| {
        let is_an_equal_reply = item.output.medium == Medium::Text && item.pair.is_some_and(|pair| pair.identical);
        (std::cmp::Reverse(item.weight()), item.pair.is_none(), is_an_equal_reply)
    });
    let beyond = items.split_off(items.len().min(MAX_ITEMS)).len();
    if beyond > 0 {
        left_out.push(format!("{} beyond the first {MAX_ITEMS}.", count(beyond, "output")));
    }
    (items, left_out)
}
