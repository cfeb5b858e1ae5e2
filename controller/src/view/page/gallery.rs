//! A run's outputs as cards: each with its baseline if it has one, those that did not pass first.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use rayon::prelude::*;
use serde::Serialize;
use valctl_proto::event::Medium;
use valctl_proto::metric;
use valctl_proto::metric::{Level, Tag};

use crate::judge::agreement::words;
use crate::model::{Comparison, OutputResult, RunResult, SampleResult, Verdict};
use crate::text::{brief, printable};
use crate::view::tables::pair_cell;

const MAX_CARDS: usize = 1000;
const TEXTS_OF_A_CASE: usize = 8;
const TEXT_SHOWN: usize = 4000;

/// Where a page finds what it shows.
#[derive(Default, Serialize)]
pub struct Links {
    pub candidate: Option<String>,
    pub baseline: Option<String>,
    pub difference: Option<String>,
    pub alpha: Option<String>,
    pub baseline_alpha: Option<String>,
    /// Says so when these are not the full outputs.
    pub note: Option<String>,
}

/// One card's files. `rank` is its place among `count` cards.
pub struct CardFiles<'a> {
    pub medium: Medium,
    pub candidate: &'a Path,
    pub baseline: Option<&'a Path>,
    pub rank: usize,
    pub count: usize,
}

/// Inside the file for a report, and behind links for the daemon.
pub trait Media: Sync {
    fn sources(&self, wanted: &CardFiles) -> Links;
}

#[derive(Serialize)]
pub struct Card {
    title: String,
    variant: String,
    baseline: Option<String>,
    verdict: Verdict,
    medium: Medium,
    prompt: String,
    figures: Vec<(&'static str, String)>,
    findings: Vec<String>,
    text: String,
    /// Set where it differs from `text`.
    baseline_text: Option<String>,
    reasoning: String,
    tool_calls: String,
    sources: Links,
}

impl Card {
    pub fn texts_mut(&mut self) -> impl Iterator<Item = &mut String> {
        [
            &mut self.title,
            &mut self.variant,
            &mut self.prompt,
            &mut self.text,
            &mut self.reasoning,
            &mut self.tool_calls,
        ]
        .into_iter()
        .chain(&mut self.baseline)
        .chain(&mut self.baseline_text)
        .chain(&mut self.findings)
    }
}

struct Item<'a> {
    variant: &'a str,
    case: &'a str,
    sample: &'a SampleResult,
    output: &'a OutputResult,
    path: &'a Path,
    pair: Option<&'a Comparison>,
}

fn items(run: &RunResult) -> Vec<Item<'_>> {
    let mut pairs: HashMap<_, Vec<&Comparison>> = HashMap::new();
    for row in run.comparisons.iter().filter(|row| row.baseline_path.is_some()) {
        pairs.entry((row.sample, row.output)).or_default().push(row);
    }
    let baselines: HashSet<_> = pairs.values().flatten().map(|row| (&row.baseline, &row.baseline_path)).collect();
    let mut items = Vec::new();
    for (variant, case) in run.cases() {
        // Replies that differ from their baselines are counted apart, so that equal ones cannot crowd them out.
        let (mut seen, mut texts) = (HashSet::new(), [0, 0]);
        for sample in case
            .samples
            .iter()
            .filter(|sample| !sample.warmup)
            .chain(case.samples.iter().filter(|sample| sample.warmup && sample.verdict != Verdict::Pass))
        {
            for (index, output) in sample.outputs.iter().enumerate() {
                let Some(path) = output
                    .path
                    .as_deref()
                    .filter(|path| seen.insert((*path, &output.content, sample.seed, sample.verdict)))
                else {
                    continue;
                };
                let own = pairs.get(&(Some(sample.id), index)).map_or(&[][..], Vec::as_slice);
                let texts = &mut texts[usize::from(own.iter().any(|pair| !pair.identical))];
                *texts += usize::from(output.medium == Medium::Text);
                let shown_elsewhere = own.is_empty() && baselines.contains(&(&variant.name, &output.path));
                if sample.verdict != Verdict::Pass
                    || (!shown_elsewhere && (output.medium != Medium::Text || *texts <= TEXTS_OF_A_CASE))
                {
                    let pairs = own.iter().map(|pair| Some(*pair)).chain(own.is_empty().then_some(None));
                    items.extend(pairs.map(|pair| Item {
                        variant: &variant.name,
                        case: &case.name,
                        sample,
                        output,
                        path,
                        pair,
                    }));
                }
            }
        }
    }
    items.sort_by_key(|item| {
        let is_an_equal_reply = item.output.medium == Medium::Text && item.pair.is_some_and(|pair| pair.identical);
        (std::cmp::Reverse(item.sample.verdict), item.pair.is_none(), is_an_equal_reply)
    });
    items
}

fn start_of(text: &str) -> String {
    let text = printable(text);
    text.char_indices().nth(TEXT_SHOWN).map_or_else(|| text.to_string(), |(end, _)| format!("{}…", &text[..end]))
}

fn read(path: &Path) -> String {
    printable(&String::from_utf8_lossy(&std::fs::read(path).unwrap_or_default())).into_owned()
}

/// A reply and, if that differs, its baseline. Long ones are shown from a little before they part.
fn replies(candidate: &Path, baseline: Option<&Path>) -> (String, Option<String>) {
    let ours = read(candidate);
    let Some(theirs) = baseline.map(read).filter(|theirs| *theirs != ours) else { return (start_of(&ours), None) };
    let shared = ours.bytes().zip(theirs.bytes()).take_while(|(a, b)| a == b).count();
    let from = ours.floor_char_boundary(shared.saturating_sub(TEXT_SHOWN / 2));
    let shown = |text: &str| if from == 0 { start_of(text) } else { format!("…{}", start_of(&text[from..])) };
    (shown(&ours), Some(shown(&theirs)))
}

/// `text` in three pieces: the words that it shares with `other` at its start, those that differ, and those that it
/// shares at its end.
pub fn marked(text: &str, other: &str) -> Vec<String> {
    let (ours, theirs): (Vec<_>, Vec<_>) = (words(text).collect(), words(other).collect());
    let is_same = |(a, b): &(&regex::Match, &regex::Match)| a.as_str() == b.as_str();
    let head = ours.iter().zip(&theirs).take_while(is_same).count();
    let tail = ours[head..].iter().rev().zip(theirs[head..].iter().rev()).take_while(is_same).count();
    let differing = &ours[head..ours.len() - tail];
    let (from, to) =
        differing.first().zip(differing.last()).map_or((0, 0), |(first, last)| (first.start(), last.end()));
    [&text[..from], &text[from..to], &text[to..]].map(String::from).into()
}

/// The cards, and how many more there would be.
pub fn cards(run: &RunResult, media: &dyn Media) -> (Vec<Card>, usize) {
    let mut items = items(run);
    let left_out = items.split_off(items.len().min(MAX_CARDS)).len();
    let card = |(rank, item): (usize, &Item)| {
        let Item { variant, case, sample, output, path, pair } = *item;
        let own = metric::tagged(Level::Sample, Tag::Card).map(|name| (name, sample.metrics.shown(name)));
        let scores = metric::tagged(Level::Pair, Tag::Column).filter_map(|name| Some((name, pair_cell(pair?, name))));
        let findings = run.findings.iter().filter(|found| found.subject.sample == Some(sample.id));
        let wanted = CardFiles {
            medium: output.medium,
            candidate: path,
            baseline: pair.and_then(|pair| pair.baseline_path.as_deref()),
            rank,
            count: items.len(),
        };
        let is_text = output.medium == Medium::Text;
        let calls = output.tool_calls.iter().map(|call| format!("{}({})\n", call.name, call.arguments));
        let (text, baseline_text) = if is_text { replies(path, wanted.baseline) } else { Default::default() };
        Card {
            title: format!("{}, {}, {}", variant.replace(',', ", "), case.replace(',', ", "), sample.label()),
            variant: variant.to_owned(),
            baseline: pair.map(|pair| pair.baseline.clone()),
            verdict: sample.verdict.max(pair.and_then(|pair| pair.verdict).unwrap_or(Verdict::Pass)),
            medium: output.medium,
            prompt: brief(sample.prompt.as_deref().unwrap_or_default(), 500),
            figures: scores
                .chain(own)
                .filter(|(name, shown)| !shown.is_empty() && (*name, shown.as_str()) != (metric::OPAQUE_FRACTION, "1"))
                .collect(),
            findings: findings.map(|found| format!("{}: {}", found.kind, found.message)).collect(),
            sources: if is_text { Links::default() } else { media.sources(&wanted) },
            text,
            baseline_text,
            reasoning: output.reasoning_path.as_deref().map(|path| start_of(&read(path))).unwrap_or_default(),
            tool_calls: start_of(&calls.collect::<String>()),
        }
    };
    (items.par_iter().enumerate().map(card).collect(), left_out)
}
