//! Holds one case's comparison against the limits of its `[[compare]]`, and gives each pair its verdict.

use valctl_proto::metric::{self, Aggregate, Level};

use super::case::Compared;
use crate::judge::Remarks;
use crate::judge::figures::Figure;
use crate::judge::figures::pooled::note_what_was_pooled;
use crate::model::{CaseComparison, Check, Doubt, DoubtKind, IDENTICAL, Pair, Pairing, Verdict};
use crate::plan::{Bound, Compare, Expect, Limit, Rules};

/// What holds for all the pairs of a case.
pub struct Conditions {
    /// Both sides ran the case to its end.
    pub finished: bool,
    pub baseline_is_sound: bool,
}

/// A pair's figure, where equal samples count as infinitely many decibels.
pub fn pair_value(pair: &Pair, name: &str) -> Option<f64> {
    match name {
        IDENTICAL => (pair.status == Pairing::Compared).then_some(f64::from(pair.identical)),
        metric::PSNR_DB if pair.metrics.get(metric::MSE) == Some(0.0) => Some(f64::INFINITY),
        _ => pair.metrics.get(name),
    }
}

fn lower_to(pair: &mut Pair, verdict: Verdict) {
    pair.verdict = pair.verdict.max(Some(verdict));
}

/// `expect` is a limit on the share of pairs that are equal.
pub fn limit_of(expect: Expect) -> Limit {
    let (bound, value) = if expect == Expect::Same { (Bound::Min, 1.0) } else { (Bound::Max, 0.0) };
    Limit { metric: IDENTICAL.into(), bound, value, reason: None, until: None }
}

/// The comparison's limits, and those of the case that need a baseline. The mean PSNR covers all cases, and is left
/// out.
fn limits_on(case: &str, compare: &Compare, rules: &Rules) -> Vec<Limit> {
    let own = compare.limits.iter().filter(|limit| limit.metric != metric::PSNR_MEAN_DB).cloned();
    let of_the_case = rules.cases.get(case).into_iter().flat_map(|rules| &rules.limits);
    let of_the_case = of_the_case.filter(|limit| rules.is_scored_in_pairs(&limit.metric)).cloned();
    own.chain(compare.expect.map(limit_of)).chain(of_the_case).collect()
}

fn why_not_measured(name: &str, comparison: &CaseComparison) -> Doubt {
    let notes = comparison.notes.iter().chain(comparison.pairs.iter().flat_map(|pair| &pair.notes));
    let about_it = notes.into_iter().find(|note| note.contains(&format!("`{name}`")));
    let unscored = comparison.pairs.iter().find(|pair| pair.is_paired() && pair.status != Pairing::Compared);
    let noted = about_it.or(unscored.and_then(|pair| pair.notes.last()));
    DoubtKind::Incomplete.because(match name {
        metric::LATENCY_RATIO => "not measured: one side has no `latency_s`; a script's comes from `extract`",
        _ if noted.is_some() => noted.map_or("", String::as_str),
        metric::LPIPS | metric::LPIPS_256 => {
            "not measured: LPIPS is for pictures, and needs its weights (see docs/outputs.md)"
        }
        metric::TOKEN_AGREEMENT | metric::KL_MEAN => {
            "not measured: the server gave no log-probabilities; `word_agreement` needs none"
        }
        _ => "not measured",
    })
}

impl Compared {
    pub fn check(&mut self, compare: &Compare, rules: &Rules, conditions: &Conditions, remarks: &mut Remarks) {
        let is_alone = self.comparison.pairs.len() == 1;
        for pair in &mut self.comparison.pairs {
            let is_sound = pair.status == Pairing::Compared && conditions.baseline_is_sound;
            // A single unpaired entry only records that the two sides were sent different prompts.
            let is_a_placeholder =
                self.has_a_counterpart && pair.status == Pairing::NotCompared && is_alone && !pair.is_paired();
            if !is_a_placeholder {
                lower_to(pair, if is_sound { Verdict::Pass } else { Verdict::Inconclusive });
            }
        }
        self.check_for_baselines(remarks);
        let limits = limits_on(self.comparison.case(), compare, rules);
        if !self.has_a_counterpart {
            let is_unmatched = |pair: &Pair| pair.status == Pairing::NotCompared && pair.candidate_path.is_some();
            if self.comparison.pairs.iter().any(is_unmatched) && !limits.is_empty() {
                let place = self.comparison.subject().label();
                let baseline = self.comparison.baseline();
                remarks.caveat(format!(
                    "{place}: {baseline} gave nothing to compare with, so no limit against it was checked."
                ));
            }
            return;
        }
        let bad_baseline = (!conditions.baseline_is_sound).then(|| Doubt::from(DoubtKind::BadBaseline));
        self.output_doubts.extend(bad_baseline.clone());
        self.answer_doubts.extend(bad_baseline.clone());
        for ratio in &mut self.ratios {
            ratio.figure = ratio.figure.clone().with_doubts(&bad_baseline);
        }
        for limit in &limits {
            let name = &limit.metric;
            let is_a_scorers =
                rules.scorers.iter().any(|scorer| scorer.takes_baseline && scorer.metrics.contains(name));
            let mut check = if metric::is_limitable_at(name, Level::Pair) || name == IDENTICAL || is_a_scorers {
                self.check_each_pair(limit, conditions, remarks)
            } else {
                self.check_the_whole(limit, conditions)
            };
            let paired = self.paired().count();
            if (1..self.comparison.pairs.len()).contains(&paired) {
                let were = if paired == 1 { "was" } else { "were" };
                check.add_note(format!("only {paired} of {} {were} compared", self.comparison.pairs.len()));
            }
            remarks.checks.push(check);
        }
    }

    fn paired(&self) -> impl Iterator<Item = &Pair> {
        self.comparison.pairs.iter().filter(|pair| pair.is_paired())
    }

    fn missing(&self) -> impl Iterator<Item = &Pair> {
        self.comparison.pairs.iter().filter(|pair| pair.status == Pairing::MissingBaseline)
    }

    fn check_for_baselines(&self, remarks: &mut Remarks) {
        let Some(first) = self.missing().next() else { return };
        let others = self.missing().count() - 1;
        let more = if others > 0 { format!(" (and {others} more)") } else { String::new() };
        remarks.checks.push(Check {
            subject: first.subject(),
            metric: "baseline".into(),
            note: Some(first.notes.concat() + &more),
            ..Check::default()
        });
        for sample in self.missing().filter_map(|pair| pair.sample) {
            remarks.mark(sample, Verdict::Inconclusive);
        }
    }

    /// Checks a ratio, or a figure that is pooled over the pairs.
    fn check_the_whole(&mut self, limit: &Limit, conditions: &Conditions) -> Check {
        let name = limit.metric.as_str();
        let comparison = &self.comparison;
        let check = if let Some(ratio) = self.ratios.iter().find(|ratio| ratio.name == name) {
            ratio.check(limit, comparison.subject())
        } else {
            let doubts = match metric::named(name).aggregate {
                Aggregate::RatioOf(_) => &[][..],
                Aggregate::Pooled(metric::GRADED_ROWS) => &self.answer_doubts,
                _ => &self.output_doubts,
            };
            let mut figure = Figure::new(name, comparison.figures.get(name)).with_doubts(doubts);
            if !conditions.finished {
                figure.doubt(DoubtKind::Unfinished.because("a side did not run the case to its end"));
            }
            if figure.value.is_none() || self.paired().any(|pair| pair.status != Pairing::Compared) {
                figure.doubt(why_not_measured(name, comparison));
            }
            let mut check = figure.check(limit, comparison.subject());
            note_what_was_pooled(&mut check, &comparison.figures, &comparison.intervals);
            check
        };
        for pair in self.comparison.pairs.iter_mut().filter(|pair| pair.is_paired()) {
            lower_to(pair, check.outcome);
        }
        check
    }

    /// The check shows the worst pair or, for `expect`, the share of pairs that are equal.
    fn check_each_pair(&mut self, limit: &Limit, conditions: &Conditions, remarks: &mut Remarks) -> Check {
        let name = limit.metric.as_str();
        let mut values: Vec<(f64, Option<u64>)> =
            self.paired().filter_map(|pair| Some((pair_value(pair, name)?, pair.sample))).collect();
        let lacking = self.paired().count() - values.len();
        let mut doubts = self.output_doubts.clone();
        if name == IDENTICAL
            && let Some(unkept) = &self.unkept_are_equal
        {
            values.extend(unkept.iter().map(|&is_equal| (f64::from(is_equal), None)));
            doubts.retain(|doubt| doubt.kind != DoubtKind::NotKept);
        }
        let is_worse = |a: f64, b: f64| if limit.bound == Bound::Min { a < b } else { a > b };
        let mut worst: Option<(f64, Option<u64>)> = None;
        for &(value, sample) in &values {
            if worst.is_none_or(|(so_far, _)| is_worse(value, so_far)) {
                worst = Some((value, sample));
            }
        }
        let (value, sample) = match worst {
            Some(_) if name == IDENTICAL => {
                (Some(values.iter().map(|(equal, _)| equal).sum::<f64>() / values.len() as f64), None)
            }
            Some((value, sample)) => (Some(value), sample),
            None => (None, None),
        };
        let mut figure = Figure::new(name, value).with_doubts(&doubts);
        if values.is_empty() {
            figure.doubt(why_not_measured(name, &self.comparison));
        } else if lacking > 0 {
            let detail = format!("not measured for {lacking} of {} pairs", self.paired().count());
            figure.doubt(DoubtKind::Incomplete.because(detail));
        } else if self.missing().next().is_some() {
            figure.doubt(DoubtKind::Incomplete.because("a baseline is missing"));
        }
        let mut check = figure.check(limit, self.comparison.subject().sample(sample));
        if !values.is_empty() {
            check.missed = Some(values.iter().filter(|(value, _)| limit.is_missed_by(*value)).count() as u64);
            check.of = Some(values.len() as u64);
        }
        if name == IDENTICAL && check.outcome == Verdict::Fail {
            let hope = if limit.bound == Bound::Min { "the same" } else { "different" };
            check.add_note(format!("the outputs were expected to be {hope}"));
        }
        let at_best = if conditions.baseline_is_sound { Verdict::Pass } else { Verdict::Inconclusive };
        for pair in self.comparison.pairs.iter_mut().filter(|pair| pair.is_paired()) {
            let verdict = figure.of_one(pair_value(pair, name)).verdict(limit);
            lower_to(pair, verdict);
            if let Some(sample) = pair.sample {
                remarks.mark(sample, verdict.max(at_best));
            }
        }
        check
    }
}
