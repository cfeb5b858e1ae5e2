//! Which of a run's outputs a page shows, in which order, and what it says of the rest.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use indexmap::IndexMap;
use valctl_proto::event::Medium;

use crate::model::{CaseResult, OutputResult, Pair, RunResult, SampleResult, Verdict};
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
    /// How often the same request gave this same output.
    pub times: usize,
}

/// Each kept output of a case. Equal answers to one request count as one.
fn distinct<'a>(variant: &'a str, case: &'a CaseResult) -> Vec<Item<'a>> {
    let unmeasured = case.samples.iter().filter(|sample| sample.warmup || sample.question.is_some());
    let failed = unmeasured.filter(|sample| sample.verdict != Verdict::Pass);
    let mut items = IndexMap::new();
    for sample in case.measured().chain(failed) {
        for (index, output) in sample.outputs.iter().enumerate() {
            if output.medium == Medium::Embedding {
                continue;
            }
            let Some(path) = output.path.as_deref() else { continue };
            let item = Item { variant, case: &case.name, sample, output, path, index, pair: None, times: 0 };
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
pub fn choose(run: &RunResult) -> (Vec<Item<'_>>, Vec<String>) {
    let mut pairs: HashMap<_, Vec<&Pair>> = HashMap::new();
    for row in run.pairs().filter(|row| row.baseline_path.is_some()) {
        pairs.entry((row.sample, row.output)).or_default().push(row);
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
            let has_passed =
                item.sample.verdict == Verdict::Pass && own.iter().all(|pair| pair.verdict <= Some(Verdict::Pass));
            if has_passed && own.is_empty() && baselines.contains(&(&variant.name, &item.output.path)) {
                // It is shown beside its candidate.
                continue;
            }
            if has_passed && item.output.medium == Medium::Text {
                let differs = own.iter().any(|pair| !pair.identical);
                let replies = if differs { &mut differing_replies } else { &mut other_replies };
                *replies += 1;
                if *replies > TEXTS_OF_A_CASE {
                    surplus += item.times;
                    continue;
                }
            }
            items.extend(own.iter().map(|pair| Item { pair: Some(pair), ..item }));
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
        let verdict = item.pair.and_then(|pair| pair.verdict).unwrap_or(Verdict::Pass).max(item.sample.verdict);
        (std::cmp::Reverse(verdict), item.pair.is_none(), is_an_equal_reply)
    });
    let beyond = items.split_off(items.len().min(MAX_ITEMS)).len();
    if beyond > 0 {
        left_out.push(format!("{} beyond the first {MAX_ITEMS}.", count(beyond, "output")));
    }
    (items, left_out)
}
