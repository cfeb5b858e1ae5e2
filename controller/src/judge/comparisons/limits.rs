//! Holds the pairs of one case against a `[[compare]]`'s limits, and gives each pair its verdict.

use valctl_proto::metric;
use valctl_proto::metric::{Level, Unit};

use super::rounds::Estimate;
use crate::judge::Remarks;
use crate::judge::figures::limits::{Conditions, Measured, note_what_was_pooled, remark};
use crate::model::IDENTICAL;
use crate::model::{Check, Comparison, Pairing, Subject, Verdict};
use crate::plan::{Bound, Compare, Expect, Limit, Rules};

/// What holds for all the pairs of a case.
pub struct Pairs<'a> {
    pub rules: &'a Rules,
    pub subject: Subject,
    pub conditions: Conditions,
    /// Both sides ran the case to its end.
    pub finished: bool,
    /// In a run with rounds: how many it has, and the ratios over them.
    pub rounds: Option<(usize, &'a [Estimate])>,
    /// Why meeting a limit would prove nothing.
    pub gap: Option<&'static str>,
}

/// A pair's figure, where equal samples count as infinitely many decibels.
pub fn pair_value(row: &Comparison, name: &str) -> Option<f64> {
    match name {
        IDENTICAL => (row.status == Pairing::Compared).then_some(f64::from(row.identical)),
        metric::PSNR_DB if row.metrics.get(metric::MSE) == Some(0.0) => Some(f64::INFINITY),
        _ => row.metrics.get(name),
    }
}

fn judge(row: &mut Comparison, verdict: Verdict) {
    row.verdict = row.verdict.max(Some(verdict));
}

impl Pairs<'_> {
    pub fn check(&self, compare: &Compare, rows: &mut [Comparison], remarks: &mut Remarks) {
        for row in rows.iter_mut() {
            let is_sound = row.status == Pairing::Compared && self.gap.is_none();
            judge(row, if is_sound { Verdict::Pass } else { Verdict::Inconclusive });
        }
        self.check_for_baselines(rows, remarks);
        let expected = compare.expect.map(|expect| {
            let (bound, value) = if expect == Expect::Same { (Bound::Min, 1.0) } else { (Bound::Max, 0.0) };
            Limit { metric: IDENTICAL.into(), bound, value, reason: None, until: None }
        });
        let limits = compare.limits.iter().filter(|limit| limit.metric != metric::PSNR_MEAN_DB).chain(&expected);
        let of_the_case = self
            .subject
            .case
            .as_ref()
            .and_then(|case| self.rules.cases.get(case))
            .into_iter()
            .flat_map(|rules| &rules.limits);
        let limits = limits.chain(of_the_case.filter(|limit| self.rules.is_scored_in_pairs(&limit.metric)));
        if rows.iter().any(Comparison::is_paired) {
            for limit in limits {
                self.check_limit(limit, rows, remarks);
            }
        } else if rows.iter().any(|row| row.status == Pairing::NotCompared && row.candidate_path.is_some())
            && (compare.expect.is_some() || !compare.limits.is_empty())
        {
            let (place, baseline) = (self.subject.label(), compare.baseline.label());
            remarks.caveat(format!(
                "{place}: {baseline} gave nothing to compare with, so no limit against it was checked."
            ));
        }
    }

    fn check_for_baselines(&self, rows: &[Comparison], remarks: &mut Remarks) {
        let missing: Vec<&Comparison> = rows.iter().filter(|row| row.status == Pairing::MissingBaseline).collect();
        let Some(first) = missing.first() else { return };
        let more = if missing.len() > 1 { format!(" (and {} more)", missing.len() - 1) } else { String::new() };
        remarks.checks.push(Check {
            subject: self.subject.sample(first.sample),
            metric: "baseline".into(),
            note: Some(first.notes.concat() + &more),
            ..Check::default()
        });
        for sample in missing.iter().filter_map(|row| row.sample) {
            remarks.mark(sample, Verdict::Inconclusive);
        }
    }

    fn check_limit(&self, limit: &Limit, rows: &mut [Comparison], remarks: &mut Remarks) {
        let name = limit.metric.as_str();
        let is_a_scorers =
            self.rules.scorers.iter().any(|scorer| scorer.takes_baseline && scorer.metrics.contains(&limit.metric));
        let is_on_each = metric::is_limitable_at(name, Level::Pair) || name == IDENTICAL || is_a_scorers;
        let paired: Vec<&Comparison> = rows.iter().filter(|row| row.is_paired()).collect();
        let values: Vec<(f64, Option<u64>)> =
            paired.iter().filter_map(|row| Some((pair_value(row, name)?, row.sample))).collect();
        let is_worse = |a: f64, b: f64| if limit.bound == Bound::Min { a < b } else { a > b };
        let worst = values.iter().copied().reduce(|worst, next| if is_worse(next.0, worst.0) { next } else { worst });
        let gap = if values.len() < paired.len() {
            Some(why_not_measured(name, &paired, paired.len() - values.len()))
        } else if is_on_each && rows.iter().any(|row| row.status == Pairing::MissingBaseline) {
            Some("a baseline is missing".to_owned())
        } else if !self.finished && !is_on_each {
            Some("a side did not run the case to its end".to_owned())
        } else {
            self.gap.map(String::from)
        };
        let (value, sample) = match name {
            IDENTICAL => {
                (worst.map(|_| values.iter().map(|(equal, _)| equal).sum::<f64>() / values.len() as f64), None)
            }
            _ => (worst.map(|(value, _)| value), worst.and_then(|(_, sample)| sample).filter(|_| is_on_each)),
        };
        let mut check = self.conditions.check(limit, self.subject.sample(sample), Measured { value, gap });
        if let Some(row) = paired.iter().find(|row| row.status == Pairing::Compared) {
            note_what_was_pooled(&mut check, &row.metrics, &row.intervals);
        }
        if let Some((planned, estimates)) = self.rounds.filter(|_| metric::named(name).unit == Unit::Ratio) {
            match estimates.iter().find(|estimate| estimate.ratio == name) {
                Some(estimate) => estimate.judge(&mut check, limit, planned),
                None if metric::find(name).is_some() => check.outcome = Verdict::Inconclusive,
                None => {}
            }
        }
        if is_on_each && !values.is_empty() {
            check.missed = Some(values.iter().filter(|(value, _)| limit.is_missed_by(*value)).count() as u64);
            check.of = Some(values.len() as u64);
        }
        if name == IDENTICAL && check.outcome == Verdict::Fail {
            let hope = if limit.bound == Bound::Min { "the same" } else { "different" };
            remark(&mut check, format!("the outputs were expected to be {hope}"));
        }
        if paired.len() < rows.len() {
            let were = if paired.len() == 1 { "was" } else { "were" };
            remark(&mut check, format!("only {} of {} {were} compared", paired.len(), rows.len()));
        }
        for row in rows.iter_mut().filter(|row| row.is_paired()) {
            let verdict =
                if is_on_each { self.conditions.verdict(limit, pair_value(row, name)) } else { check.outcome };
            judge(row, verdict);
            if let Some(sample) = row.sample.filter(|_| is_on_each) {
                remarks
                    .mark(sample, verdict.max(if self.gap.is_some() { Verdict::Inconclusive } else { Verdict::Pass }));
            }
        }
        remarks.checks.push(check);
    }
}

fn why_not_measured(name: &str, paired: &[&Comparison], lacking: usize) -> String {
    let causes = || paired.iter().flat_map(|row| &row.notes).filter(|note| note.starts_with("not measured"));
    // A note that starts with a metric's name is about that metric alone.
    let noted = causes()
        .find(|note| note.contains(&format!("`{name}`")))
        .or(causes().find(|note| !note.starts_with("not measured: `")));
    match name {
        _ if lacking < paired.len() => format!("not measured for {lacking} of {} pairs", paired.len()),
        metric::LATENCY_RATIO => "not measured: one side has no `latency_s`; a script's comes from `extract`".into(),
        metric::LPIPS | metric::LPIPS_256 if noted.is_none() => {
            "not measured: LPIPS is for pictures, and needs its weights (see docs/metrics.md)".into()
        }
        metric::TOKEN_AGREEMENT | metric::KL_MEAN if noted.is_none() => {
            "not measured: the server gave no log-probabilities; `word_agreement` needs none".into()
        }
        _ => noted.cloned().unwrap_or_else(|| "not measured".into()),
    }
}
