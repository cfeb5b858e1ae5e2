//! Decides whether a case has more loops and salad than a sound model gives.

use super::text::Reading;
use crate::judge::{Judge, Remarks};
use crate::model::{CaseResult, FindingKind, Subject, TextReplies, VariantResult};
use crate::plan::BaselineSource;

/// A number of replies in a row, of which one in `one_in` may be flawed.
struct Stretch {
    replies: usize,
    one_in: usize,
}

/// The share that a whole start may have.
const ONE_IN: usize = 5;
/// A long case has many stretches, so chance alone fills a short one further than the whole.
const STRETCHES: [Stretch; 3] = [
    Stretch { replies: 40, one_in: 2 },
    Stretch { replies: 200, one_in: 4 },
    Stretch { replies: 1000, one_in: ONE_IN },
];
/// Chance never gives so many flawed replies with no sound one between them.
const UNBROKEN: usize = 16;
/// How far a candidate has to be above its baseline: in replies, and in standard deviations of chance.
const MIN_REPLIES_OVER_A_BASELINE: f64 = 5.0;
const MIN_DEVIATIONS: f64 = 2.5;

fn is_flawed(reading: Reading) -> bool {
    reading >= Reading::Flawed
}

/// Runs of 0.2.0 and before have only the text of kept replies, which are fewer the later they come. So each reply that
/// was read also stands for the unread ones after it.
fn weighed(readings: &[Reading]) -> impl Iterator<Item = Reading> {
    let mut last = Reading::Unread;
    readings.iter().filter_map(move |&reading| {
        if reading != Reading::Unread {
            last = reading;
        }
        (last != Reading::Unread).then_some(last)
    })
}

fn flawed_among(readings: &[Reading]) -> usize {
    weighed(readings).filter(|reading| is_flawed(*reading)).count()
}

/// Says where one start has too many. `sendings` has the readings of its one sending, or of each probe of its search.
/// `repeats` is how often the case sends a prompt before it goes on to the next.
pub fn excess(sendings: &[Vec<Reading>], repeats: usize) -> Option<String> {
    let all = sendings.concat();
    let replies = weighed(&all).count();
    let flawed = flawed_among(&all);
    if flawed * ONE_IN > replies {
        let about = if all.contains(&Reading::Unread) { "about " } else { "" };
        return Some(format!("{about}{flawed} of {replies} replies are degenerate"));
    }
    sendings.iter().find_map(|probe| excess_in_a_probe(probe)).or_else(|| excess_in_a_stretch(&all, repeats))
}

fn excess_in_a_probe(readings: &[Reading]) -> Option<String> {
    let replies = weighed(readings).count();
    let flawed = flawed_among(readings);
    let stretch = STRETCHES.iter().rfind(|stretch| stretch.replies <= replies).unwrap_or(&STRETCHES[0]);
    (flawed * stretch.one_in > replies)
        .then(|| format!("{flawed} of the {replies} replies of one probe are degenerate"))
}

/// The stretches slide by one reply, so it does not matter where a bad spell begins.
fn excess_in_a_stretch(readings: &[Reading], repeats: usize) -> Option<String> {
    let read: Vec<Reading> = readings.iter().copied().filter(|reading| *reading != Reading::Unread).collect();
    let spells = read.chunk_by(|a, b| is_flawed(*a) == is_flawed(*b)).filter(|spell| is_flawed(spell[0]));
    if let Some(length) = spells.map(<[_]>::len).max().filter(|length| *length >= UNBROKEN.saturating_mul(repeats)) {
        return Some(format!("{length} replies in a row are degenerate"));
    }
    for stretch in &STRETCHES {
        let length = stretch.replies.saturating_mul(repeats);
        let mut flawed = 0;
        let mut most = 0;
        for (at, &reading) in read.iter().enumerate() {
            flawed += usize::from(is_flawed(reading));
            if at >= length {
                flawed -= usize::from(is_flawed(read[at - length]));
            }
            most = most.max(flawed);
        }
        if most * stretch.one_in > length {
            return Some(format!("{most} of {length} replies in a row are degenerate"));
        }
    }
    None
}

/// Adds one sending's replies to its case's counts.
pub fn count(readings: &[Reading], replies: &mut TextReplies) {
    let read = readings.iter().filter(|reading| **reading != Reading::Unread);
    replies.inspected += read.clone().count() as u64;
    replies.degenerate += read.filter(|reading| **reading > Reading::Sound).count() as u64;
}

/// Whether a candidate has over twice its baseline's share of degenerate replies, and more than chance explains.
fn is_worse(candidate: &CaseResult, baseline: &CaseResult) -> bool {
    let ours = candidate.text_replies;
    let theirs = baseline.text_replies;
    if ours.inspected == 0 || theirs.inspected == 0 {
        return false;
    }
    // Each round of a greedy case says the same again, which is no further evidence.
    let copies = if candidate.greedy { candidate.rounds.len().max(1) as f64 } else { 1.0 };
    let own = ours.degenerate as f64 / copies;
    let both = own + theirs.degenerate as f64 / copies;
    // If the two were alike, each degenerate reply would be the candidate's with this chance.
    let chance = ours.inspected as f64 / (ours.inspected + theirs.inspected) as f64;
    let deviation = (both * chance * (1.0 - chance)).sqrt();
    own >= MIN_REPLIES_OVER_A_BASELINE
        && own - both * chance >= MIN_DEVIATIONS * deviation
        && ours.share() > 2.0 * theirs.share()
}

impl Judge<'_> {
    /// Fails each candidate that loops or rambles clearly more often than its baseline.
    pub fn garbage_against_baselines(&self, variants: &[VariantResult], remarks: &mut Remarks) {
        let resumed = self.inputs.resumed.iter().flat_map(|run| &run.variants);
        for compare in &self.plan().rules.compares {
            let Some(candidate) = variants.iter().find(|variant| variant.name == compare.candidate) else { continue };
            for ours in candidate.cases.iter().filter(|case| compare.cases.contains(&case.name)) {
                let theirs = match &compare.baseline {
                    BaselineSource::Variant(name) => {
                        let mut named = variants.iter().chain(resumed.clone()).filter(|variant| variant.name == *name);
                        named.find_map(|variant| variant.case(&ours.name))
                    }
                    BaselineSource::Run { run, variant } => {
                        let earlier = self.inputs.named_runs.get(run);
                        earlier.and_then(|earlier| earlier.result.variant(variant)?.case(&ours.name))
                    }
                    _ => None,
                };
                let Some(theirs) = theirs.filter(|theirs| is_worse(ours, theirs)) else { continue };
                let message = format!(
                    "{} of {} replies are degenerate, against {} of {} for {}",
                    ours.text_replies.degenerate,
                    ours.text_replies.inspected,
                    theirs.text_replies.degenerate,
                    theirs.text_replies.inspected,
                    compare.baseline.label()
                );
                remarks.find(Subject::case(&candidate.name, &ours.name), FindingKind::Degenerate, message);
            }
        }
    }
}
