//! Pairs a candidate's outputs with a baseline's, and scores them.

use std::collections::{HashMap, HashSet};

use valctl_media::Channels;
use valctl_media::damage::Damage;
use valctl_proto::event::Medium;
use valctl_proto::job::Kind;

use super::agreement::Replies;
use crate::judge::measured::Lookup;
use crate::model::{CaseResult, Error, Finding, FindingKind, Pair, Pairing, SampleResult, VariantResult};

const NO_OUTPUT: &str = "the candidate gave no output";

/// A case, and the variant whose same case is its baseline.
#[derive(Clone, Copy)]
pub struct Sides<'a> {
    /// A pair with the names that all the pairs share.
    pub template: &'a Pair,
    pub ours: &'a CaseResult,
    pub baseline: Option<&'a VariantResult>,
    pub channels: Channels,
    /// The clock or a search decides how many requests are sent, so one side may have sent more.
    pub is_open_ended: bool,
}

#[derive(Default)]
pub struct Pairs<'a> {
    pub pairs: Vec<Pair>,
    /// The pairs that are of text, each with its place among them all.
    pub replies: Vec<(usize, Replies<'a>)>,
    /// Some outputs have no pair because the sides were sent different prompts on purpose.
    pub had_other_prompts: bool,
    /// The turns that have no pair because an earlier reply of their conversation was not the baseline's.
    pub parted_turns: usize,
}

/// What makes two samples answers to one request.
type Request<'a> = (Option<i64>, (&'a Option<String>, &'a Option<String>), Option<u64>);

fn request(sample: &SampleResult) -> Request<'_> {
    (sample.seed, sample.asked(), sample.probe.map(f64::to_bits))
}

fn says_the_same(ours: &SampleResult, theirs: &SampleResult) -> bool {
    let reply =
        |sample: &SampleResult| sample.outputs.first().map(|output| (output.sha256.clone(), output.content.clone()));
    reply(ours) == reply(theirs)
}

/// A long load test keeps the outputs of only some samples.
pub fn is_unkept(sample: &SampleResult) -> bool {
    !sample.outputs.is_empty() && sample.outputs.iter().all(|output| output.sha256.is_none())
}

fn unpaired(pair: Pair, status: Pairing, note: impl Into<String>) -> Pair {
    Pair { status, notes: vec![note.into()], ..pair }
}

fn without_a_baseline(pair: Pair, sample: &SampleResult, failure: Option<&Error>) -> Pair {
    match failure {
        Some(error) if error.allowed => {
            unpaired(pair, Pairing::NotCompared, format!("the baseline failed, as allowed: {}", error.message))
        }
        Some(error) => unpaired(pair, Pairing::MissingBaseline, format!("no baseline: {}", error.message)),
        None => {
            let note = format!("the baseline has no output for this case with {}", sample.label());
            unpaired(pair, Pairing::MissingBaseline, note)
        }
    }
}

impl<'a> Sides<'a> {
    pub fn theirs(&self) -> Option<&'a CaseResult> {
        self.baseline?.case(&self.ours.name)
    }

    /// Pairs by seed, prompt and output index. Repeats pair in order, and the baseline's first replaces any that it
    /// lacks.
    pub fn pair(&self) -> Pairs<'a> {
        let mut by_request: HashMap<Request, Vec<&SampleResult>> = HashMap::new();
        for sample in self.theirs().iter().flat_map(|case| case.measured()) {
            by_request.entry(request(sample)).or_default().push(sample);
        }
        let prompts_differ = self.theirs().is_some_and(|theirs| theirs.own_prompts || self.ours.own_prompts);
        let is_whole = self.theirs().is_some_and(|case| case.completed && case.failed == 0);
        let overlaps = self.ours.measured().any(|sample| by_request.contains_key(&request(sample)));

        let their_conversations: HashSet<_> = by_request.values().flatten().map(|sample| sample.conversation).collect();

        let mut found = Pairs::default();
        let mut repeats: HashMap<Request, usize> = HashMap::new();
        // The conversations in which no reply so far is unlike the baseline's, so that each turn should have a pair.
        let mut unparted = HashSet::new();
        for sample in self.ours.measured().filter(|sample| !is_unkept(sample)) {
            let repeat = *repeats.entry(request(sample)).and_modify(|count| *count += 1).or_default();
            let same = by_request.get(&request(sample)).map_or(&[][..], Vec::as_slice);
            let is_usable = |theirs: &&SampleResult| theirs.completed && !is_unkept(theirs);
            let theirs = same.get(repeat).into_iter().chain(same).copied().find(is_usable);
            let failure = same.iter().find_map(|theirs| theirs.error.as_ref());
            let failure = failure.or(self.baseline.and_then(|variant| variant.error.as_ref()));
            let was_not_asked = sample.completed && theirs.is_none() && failure.is_none();
            let is_beyond_the_baseline = was_not_asked && self.is_open_ended && is_whole && overlaps;
            let conversation = (sample.round, sample.probe.map(f64::to_bits), sample.conversation);
            let may_have_parted = sample.turn > Some(1) && !unparted.contains(&conversation);
            if theirs.map_or(failure.is_some(), |theirs| says_the_same(sample, theirs)) && !may_have_parted {
                unparted.insert(conversation);
            } else if !same.is_empty() {
                unparted.remove(&conversation);
            }
            if was_not_asked && prompts_differ {
                found.had_other_prompts = true;
            } else if same.is_empty() && may_have_parted {
                found.parted_turns +=
                    usize::from(!is_beyond_the_baseline || their_conversations.contains(&sample.conversation));
            } else if !is_beyond_the_baseline {
                self.pair_sample(sample, theirs, failure, &mut found);
            }
        }
        if found.pairs.is_empty() {
            let note = if found.had_other_prompts { "the two were sent different prompts" } else { NO_OUTPUT };
            found.pairs.push(unpaired(self.first_pair(), Pairing::NotCompared, note));
        }
        found
    }

    fn first_pair(&self) -> Pair {
        Pair { case: Some(self.ours.name.clone()), ..self.template.clone() }
    }

    fn pair_sample(
        &self,
        sample: &'a SampleResult,
        theirs: Option<&'a SampleResult>,
        failure: Option<&Error>,
        found: &mut Pairs<'a>,
    ) {
        let pair = Pair {
            sample: Some(sample.id),
            seed: sample.seed,
            conversation: sample.conversation,
            turn: sample.turn,
            ..self.first_pair()
        };
        let is_of_a_client = self.ours.kind == Some(Kind::Command);
        if sample.outputs.is_empty() {
            found.pairs.push(match theirs {
                _ if !is_of_a_client => {
                    let medium = self.ours.kind.map(|kind| kind.spec().medium);
                    let medium = medium.filter(|medium| matches!(medium, Medium::Text | Medium::Embedding));
                    unpaired(Pair { medium, ..pair }, Pairing::NotCompared, NO_OUTPUT)
                }
                Some(theirs) if sample.completed && theirs.outputs.is_empty() => {
                    Pair { baseline_sample: Some(theirs.id), ..pair }
                }
                None if sample.completed => without_a_baseline(pair, sample, None),
                _ => unpaired(pair, Pairing::NotCompared, NO_OUTPUT),
            });
            return;
        }
        for (index, output) in sample.outputs.iter().enumerate() {
            let pair = Pair {
                output: index,
                medium: Some(output.medium),
                candidate_path: output.path.clone(),
                ..pair.clone()
            };
            let Some(baseline) = theirs.and_then(|theirs| theirs.outputs.get(index)) else {
                found.pairs.push(without_a_baseline(pair, sample, failure));
                continue;
            };
            if output.medium == Medium::Text && baseline.medium == Medium::Text {
                let replies = Replies { prompt: sample.prompt.as_deref(), baseline, candidate: output };
                found.replies.push((found.pairs.len(), replies));
            }
            found.pairs.push(match &baseline.path {
                Some(path) => Pair {
                    // The samples of a folder or a manifest have no number.
                    baseline_sample: theirs.map(|theirs| theirs.id).filter(|&id| id > 0),
                    baseline_path: Some(path.clone()),
                    channels: (output.medium == Medium::Image).then_some(self.channels),
                    ..pair
                },
                None => unpaired(pair, Pairing::MissingBaseline, "the baseline's file is missing or damaged"),
            });
        }
    }
}

/// Fills in a pair's scores. Gives a finding if the two differ in size.
pub fn score(measured: &Lookup, pair: &mut Pair, channels: Channels) -> Option<Finding> {
    let (baseline, medium) = pair.baseline_path.as_ref().zip(pair.medium)?;
    let scored = pair.candidate_path.as_ref().map(|candidate| measured.score(baseline, candidate, medium, channels));
    let obstacle = match scored {
        Some(Ok(score)) => {
            pair.identical = score.identical;
            pair.metrics.merge(&score.metrics);
            pair.notes.extend(score.notes.iter().cloned());
            score.mismatch.clone()?
        }
        Some(Err(error)) => format!("not measured: {error}"),
        None => "not measured: the candidate's file is missing or damaged".to_owned(),
    };
    pair.status = Pairing::NotCompared;
    pair.notes.push(obstacle.clone());
    matches!(scored, Some(Ok(_))).then(|| Finding::new(pair.subject(), FindingKind::WrongSize, obstacle))
}

/// The finding for a picture whose difference from a sound baseline is damage. `kind` is that of its case, if it has one.
pub fn damage(measured: &Lookup, pair: &Pair, kind: Option<Kind>) -> Option<Finding> {
    let baseline = pair.baseline_path.as_ref()?;
    let score = measured.score(baseline, pair.candidate_path.as_ref()?, pair.medium?, pair.channels?).ok()?;
    let seen = match score.damage.as_ref()? {
        // An edit may leave all but one place as it was, so any two differ only there.
        Damage::Local(_) if kind == Some(Kind::Edit) => return None,
        Damage::Local(seen) | Damage::OnTheLattice(seen) => seen,
    };
    let baseline_is_sound = measured.inspection(baseline, Medium::Image).ok()?.flaw.is_none();
    baseline_is_sound
        .then(|| Finding::new(pair.subject(), FindingKind::Damaged, format!("against {}, {seen}", pair.baseline)))
}
