//! A run's outputs as cards: each with its baseline if it has one, those that did not pass first.

use std::collections::HashMap;
use std::path::Path;

use rayon::prelude::*;
use serde::Serialize;
use valctl_proto::event::Medium;
use valctl_proto::metric::{self, Level, Tag};

use super::choice::{Item, choose};
use super::replies::{Replies, read, shown_part};
use crate::model::{Check, Finding, FindingKind, RunResult, Subject, Verdict};
use crate::text::{both_ends, quoted};
use crate::view::report::Mask;
use crate::view::tables::pair_cell;

const PROMPT_CHARS: usize = 600;
const CARDS_OF_A_NOTE: usize = 3;
pub const HOLDS_A_SECRET: &str = "This output holds a secret, and is left out.";

/// Where a page finds what it shows.
#[derive(Default, Serialize)]
pub struct Links {
    pub candidate: Option<String>,
    pub baseline: Option<String>,
    pub difference: Option<String>,
    pub alpha: Option<String>,
    pub baseline_alpha: Option<String>,
    /// A note for the reader, if these are not the full outputs.
    pub note: Option<String>,
}

/// One card's files. `rank` is its place among `count` pictures.
pub struct CardFiles<'a> {
    pub medium: Medium,
    pub candidate: &'a Path,
    pub baseline: Option<&'a Path>,
    pub rank: usize,
    pub count: usize,
    /// Whether its sounds or videos fit in what is left of [`Media::room_for_clips`].
    pub has_room: bool,
}

/// How a page gets at outputs. A report embeds them, and the daemon links to them.
pub trait Media: Sync {
    fn sources(&self, wanted: &CardFiles) -> Links;

    /// How many bytes all the sounds and videos of a run may take.
    fn room_for_clips(&self) -> u64 {
        u64::MAX
    }
}

#[derive(Serialize)]
pub struct Card {
    title: String,
    variant: String,
    baseline: Option<String>,
    /// The badge's word and its CSS class.
    verdict: String,
    times: usize,
    medium: Medium,
    prompt: String,
    figures: Vec<(&'static str, String)>,
    remarks: Vec<Remark>,
    #[serde(flatten)]
    replies: Replies,
    reasoning: String,
    tool_calls: String,
    sources: Links,
}

impl Card {
    pub fn mask(&mut self, mask: &Mask) {
        let remarks = self.remarks.iter_mut().map(|remark| &mut remark.text);
        for text in [&mut self.title, &mut self.variant].into_iter().chain(&mut self.baseline).chain(remarks) {
            *text = mask.apply(text);
        }
        self.prompt = mask.evidence(&self.prompt);
        let Replies { shared_start, text, baseline_text } = &self.replies;
        let has_a_secret = |reply: &String| mask.finds_a_secret(format!("{shared_start}{reply}").as_bytes());
        if has_a_secret(text) || baseline_text.as_ref().is_some_and(has_a_secret) {
            self.replies = Replies::new(HOLDS_A_SECRET, None);
            self.baseline = None;
        }
        for reply in [&mut self.reasoning, &mut self.tool_calls] {
            if mask.finds_a_secret(reply.as_bytes()) {
                *reply = HOLDS_A_SECRET.to_owned();
            }
        }
    }
}

/// A finding or a missed limit.
#[derive(Serialize)]
struct Remark {
    /// The CSS class.
    tone: &'static str,
    text: String,
}

fn remark(found: &Finding) -> Remark {
    let tone = if found.waived.is_some() {
        "waived"
    } else if found.fails() {
        "fail"
    } else {
        "inconclusive"
    };
    Remark { tone, text: format!("{}: {}{}", found.kind, found.message, found.waiver_note()) }
}

/// The limits that this output misses, with its own figure where it has one.
fn missed(checks: &[&Check], item: &Item) -> Vec<Remark> {
    let remark = |check: &&Check| {
        let is_of_this_pair = item.pair.filter(|pair| check.baseline.as_ref() == Some(&pair.baseline));
        let figures = if check.baseline.is_some() { &is_of_this_pair?.metrics } else { &item.sample.metrics };
        let value = figures.get(&check.metric)?;
        let misses = check.min.is_some_and(|min| value < min) || check.max.is_some_and(|max| value > max);
        misses.then(|| Remark {
            tone: "fail",
            text: Check { value: Some(value), missed: None, ..(*check).clone() }.text(),
        })
    };
    checks.iter().filter_map(remark).collect()
}

/// Why a graded reply is right or wrong, and what the baseline answered if that is the other.
fn grading(item: &Item) -> Option<Remark> {
    let answer = |given: &Option<String>| given.as_deref().map_or_else(|| "no answer".into(), quoted);
    let mut text = format!("Expected {}, and read {}.", quoted(&item.row?.expected), answer(&item.sample.given));
    if let Some((flip, pair)) = item.flip.zip(item.pair) {
        let then = if flip.lost { "right" } else { "wrong" };
        text += &format!(" Flipped: {} was {then}, with {}.", pair.baseline, answer(&flip.baseline));
    }
    Some(Remark { tone: if item.sample.metrics.get(metric::CORRECT) == Some(1.0) { "right" } else { "wrong" }, text })
}

/// The word on a card's badge. A pair that no plan judges is not said to pass.
fn badge(item: &Item, findings: &[&Finding]) -> String {
    if let Some(correct) = item.sample.metrics.get(metric::CORRECT)
        && item.sample.verdict == Verdict::Pass
    {
        return if correct == 1.0 { "right" } else { "wrong" }.into();
    }
    let Some(pair) = item.pair else { return item.sample.verdict.to_string() };
    match pair.verdict {
        Some(verdict) => verdict.max(item.sample.verdict).to_string(),
        None if findings.iter().any(|found| found.kind == FindingKind::Diverged) => "diverged".into(),
        None if item.sample.verdict != Verdict::Pass => item.sample.verdict.to_string(),
        None if pair.identical => "identical".into(),
        None => "differs".into(),
    }
}

/// Each card's files. Sounds and videos get room in order, for as long as there is some.
fn files<'a>(items: &[Item<'a>], mut room: u64) -> Vec<CardFiles<'a>> {
    let pictures = items.iter().filter(|item| item.output.medium == Medium::Image).count();
    let mut all = Vec::new();
    let mut rank = 0;
    for item in items {
        let medium = item.output.medium;
        let baseline = item.pair.and_then(|pair| pair.baseline_path.as_deref());
        let mut clip_bytes = 0;
        if matches!(medium, Medium::Audio | Medium::Video) {
            let size = |path: &Path| path.metadata().map_or(0, |metadata| metadata.len());
            clip_bytes = size(item.path) + baseline.map_or(0, size);
        }
        let has_room = clip_bytes <= room;
        all.push(CardFiles { medium, candidate: item.path, baseline, rank, count: pictures, has_room });
        if has_room {
            room -= clip_bytes;
        }
        if medium == Medium::Image {
            rank += 1;
        }
    }
    all
}

/// Whether a figure goes on a card. That a picture is wholly opaque goes without saying, and the badge says
/// whether an answer is correct.
fn is_worth_showing(name: &str, shown: &str) -> bool {
    let is_opaque = name == metric::OPAQUE_FRACTION && shown == "1";
    !shown.is_empty() && !is_opaque && name != metric::CORRECT
}

/// The cards, and what is left out.
pub fn cards(run: &RunResult, media: &dyn Media) -> (Vec<Card>, Vec<String>) {
    let (items, left_out) = choose(run);
    let mut findings = HashMap::<_, Vec<_>>::new();
    let mut checks = HashMap::<_, Vec<_>>::new();
    for found in &run.findings {
        findings.entry(found.subject.sample).or_default().push(found);
    }
    for check in run.checks.iter().filter(|check| check.outcome == Verdict::Fail) {
        checks.entry(check.subject.label()).or_default().push(check);
    }
    // A note on many pairs is about their case, and the tables have it.
    let mut noted = HashMap::<&String, usize>::new();
    for note in run.pairs().flat_map(|pair| &pair.notes) {
        *noted.entry(note).or_default() += 1;
    }
    let card = |(item, files): (&Item, CardFiles)| {
        let Item { variant, case, sample, output, path, pair, times, .. } = *item;
        let own = metric::tagged(Level::Sample, Tag::Card).map(|name| (name, sample.metrics.shown(name)));
        let scores = metric::tagged(Level::Pair, Tag::Column).filter_map(|name| Some((name, pair_cell(pair?, name))));
        let findings = findings.get(&Some(sample.id)).map_or(&[][..], Vec::as_slice);
        let mut remarks = Vec::from_iter(findings.iter().map(|found| remark(found)));
        remarks.extend(grading(item));
        remarks.extend(missed(checks.get(&Subject::case(variant, case).label()).map_or(&[], Vec::as_slice), item));
        let notes = pair.into_iter().flat_map(|pair| &pair.notes).filter(|note| noted[note] <= CARDS_OF_A_NOTE);
        remarks.extend(notes.map(|note| Remark { tone: "waived", text: note.clone() }));
        let is_text = output.medium == Medium::Text;
        let calls = output.tool_calls.iter().map(|call| format!("{}({})\n", call.name, call.arguments));
        let replies =
            if is_text { Replies::new(&read(path), files.baseline.map(read).as_deref()) } else { Replies::default() };
        Card {
            title: format!("{}, {}, {}", variant.replace(',', ", "), case.replace(',', ", "), sample.label()),
            variant: variant.to_owned(),
            baseline: pair.map(|pair| pair.baseline.clone()),
            verdict: badge(item, findings),
            times,
            medium: output.medium,
            prompt: both_ends(&sample.shown_prompt().unwrap_or_default(), PROMPT_CHARS),
            figures: scores.chain(own).filter(|(name, shown)| is_worth_showing(name, shown)).collect(),
            remarks,
            sources: if is_text { Links::default() } else { media.sources(&files) },
            replies,
            reasoning: output.reasoning_path.as_deref().map(|path| shown_part(&read(path))).unwrap_or_default(),
            tool_calls: shown_part(&calls.collect::<String>()),
        }
    };
    (items.par_iter().zip(files(&items, media.room_for_clips())).map(card).collect(), left_out)
}
