//! Sets a case against its baseline: the pairs of outputs, what is pooled over them, and the ratios.

use indexmap::IndexMap;
use valctl_proto::metric;

use super::agreement::{Agreement, Replies};
use super::pairs::{self, Pairs, Sides, is_unkept};
use super::ratios::{self, Ratio, Starts};
use super::{turns, work};
use crate::judge::figures::graded;
use crate::judge::figures::pooled::Pooled;
use crate::judge::measured::Lookup;
use crate::model::{CaseComparison, CaseResult, Doubt, DoubtKind, Figures, Finding, FindingKind, Pair, Pairing};
use crate::text::{count, listing};

/// A comparison, with what it takes to judge it.
#[derive(Default)]
pub struct Compared {
    pub comparison: CaseComparison,
    pub ratios: Vec<Ratio>,
    /// The doubts on the figures that are read from the pairs' outputs.
    pub output_doubts: Vec<Doubt>,
    /// The doubts on the figures of graded answers, which cover every reply.
    pub answer_doubts: Vec<Doubt>,
    /// The baseline has run this case, and either has outputs to set beside ours or was sent other prompts.
    pub has_a_counterpart: bool,
    /// For each reply that a long load test did not keep, whether it equals the baseline's. Absent if that is unknown.
    pub unkept_are_equal: Option<Vec<bool>>,
    pub findings: Vec<Finding>,
    /// How the replies have diverged, if they were greedy.
    pub divergence: Option<String>,
}

/// Gives each pair of replies the place where they part.
fn agreement(measured: &Lookup, replies: Vec<(usize, Replies)>, pairs: &mut [Pair]) -> Agreement {
    let (places, replies): (Vec<usize>, Vec<Replies>) = replies.into_iter().unzip();
    let agreement = Agreement::of(measured, &replies);
    for ((place, reply), difference) in places.into_iter().zip(&replies).zip(&agreement.differences) {
        let pair = &mut pairs[place];
        // A reply's file holds only its answer. Its content digest also covers tool calls, so that decides equality.
        if let Some((ours, theirs)) = reply.candidate.content.as_ref().zip(reply.baseline.content.as_ref()) {
            pair.identical = ours == theirs && pair.status == Pairing::Compared;
        }
        pair.difference = difference.clone().map(Box::new);
    }
    agreement
}

impl Compared {
    /// `accepted` are the differences between the sides that the plan takes as they are.
    pub fn of(measured: &Lookup, sides: Sides, starts: Starts, accepted: &[DoubtKind]) -> Self {
        let Pairs { mut pairs, replies, had_other_prompts, parted_turns } = sides.pair();
        let mut compared = Compared {
            findings: pairs.iter_mut().filter_map(|pair| pairs::score(measured, pair, sides.channels)).collect(),
            has_a_counterpart: had_other_prompts || pairs.iter().any(Pair::is_paired),
            ..Compared::default()
        };
        let agreement = agreement(measured, replies, &mut pairs);
        compared.comparison.pairs = pairs;
        if sides.ours.greedy {
            compared.divergence = agreement.divergence(&sides.template.baseline);
        } else if agreement.first_difference().is_some() {
            compared.comparison.notes.push("without `temperature = 0`, replies also differ by chance".into());
        }
        compared.add_pooled(agreement.pooled);
        if had_other_prompts {
            compared.output_doubts.push(DoubtKind::OtherPrompts.into());
        }
        if parted_turns > 0 {
            let turns = count(parted_turns, "later turn");
            let note = format!(
                "replies are compared up to where each conversation parts from the baseline's, which leaves out {turns}; `conversation = \"recorded\"` compares them all"
            );
            compared.comparison.notes.push(note);
        }
        if sides.ours.measured().any(is_unkept) {
            compared.output_doubts.push(DoubtKind::NotKept.into());
            compared.comparison.notes.push("the pairs are only those whose outputs the load test kept".into());
        }
        if sides.ours.mostly_failed() {
            compared.output_doubts.push(DoubtKind::Incomplete.because("most of the candidate's requests failed"));
        }
        if let Some(theirs) = sides.theirs()
            && compared.has_a_counterpart
        {
            compared.add_answers(sides.ours, theirs);
            compared.add_ratios(sides.ours, theirs, starts, accepted);
            if !compared.ratios.is_empty() {
                compared.comparison.turns = turns::between(sides.ours, theirs, &compared.comparison.pairs);
            }
        }
        compared
    }

    fn add_pooled(&mut self, pooled: Pooled) {
        self.comparison.figures.merge(&pooled.metrics);
        self.comparison.intervals.extend(pooled.intervals);
        self.comparison.notes.extend(pooled.notes);
    }

    fn add_answers(&mut self, ours: &CaseResult, theirs: &CaseResult) {
        let (answers, flips) = graded::compare(ours, theirs);
        let rows = |figures: &Figures| figures.get(metric::GRADED_ROWS);
        if rows(&answers.metrics).is_some_and(|shared| Some(shared) < rows(&ours.metrics)) {
            self.answer_doubts.push(DoubtKind::Incomplete.because("the baseline did not answer every row"));
        } else if theirs.metrics.get(metric::ACCURACY) == Some(0.0) {
            self.answer_doubts.push(DoubtKind::BadBaseline.because("the baseline got no answer right"));
        }
        self.comparison.flips = flips;
        self.add_pooled(answers);
    }

    fn add_ratios(&mut self, ours: &CaseResult, theirs: &CaseResult, starts: Starts, accepted: &[DoubtKind]) {
        self.ratios = ratios::between(ours, theirs, starts);
        let comparison = &mut self.comparison;
        let has_times =
            self.ratios.iter().any(|ratio| [metric::LATENCY_RATIO, metric::RPS_RATIO].contains(&&*ratio.name));
        if has_times && let Some(unequal) = work::unequal(ours, theirs, comparison.baseline()) {
            self.findings.push(Finding::new(comparison.subject(), FindingKind::UnequalWork, unequal.message));
            if !accepted.contains(&DoubtKind::UnequalWork) {
                for ratio in self.ratios.iter_mut().filter(|ratio| unequal.ratios.contains(&&*ratio.name)) {
                    ratio.figure.doubt(DoubtKind::UnequalWork);
                }
            }
        }
        if let Some(doubt) = work::unequal_caching(ours, theirs).filter(|doubt| !accepted.contains(&doubt.kind)) {
            for ratio in &mut self.ratios {
                ratio.figure.doubt(doubt.clone());
            }
        }
        let mut in_doubt: IndexMap<&str, Vec<String>> = IndexMap::new();
        for Ratio { name, figure, .. } in &self.ratios {
            comparison.figures.set(name, figure.value);
            comparison.intervals.extend(figure.interval.map(|interval| (name.clone(), interval)));
            if let Some(doubt) = figure.first_doubt() {
                in_doubt.entry(doubt.cause()).or_default().push(format!("`{name}`"));
            }
        }
        comparison.notes.extend(in_doubt.iter().map(|(cause, names)| format!("doubt on {}: {cause}", listing(names))));
        if let Some(memory) = self.ratios.iter_mut().find(|ratio| ratio.name == metric::VRAM_RATIO) {
            if ours.saturated {
                memory.figure.doubt(DoubtKind::Saturated);
            }
            if ours.saturated || theirs.saturated {
                let note = "a peak is within 3% of the card, so `vram_ratio` shows the card's size and not the need";
                comparison.notes.push(note.into());
            }
        }
    }
}
