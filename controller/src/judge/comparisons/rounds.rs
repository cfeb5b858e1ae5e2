//! Ratios over rounds. A start is the unit of evidence, since the samples of one start share its drift.

use valctl_proto::metric::{self, Aggregate};

use crate::judge::figures::limits::{Conditions, remark};
use crate::judge::figures::pooled::students_t;
use crate::model::{CaseResult, Change, Check, Series, Verdict};
use crate::plan::{Limit, MAX_ROUNDS};
use crate::text::count;

/// One ratio, from the logarithms of each side's figure in each round.
#[derive(Clone, Debug)]
pub struct Estimate {
    /// The ratio's name, and that of the figure behind it.
    pub ratio: &'static str,
    of: &'static str,
    before: f64,
    after: f64,
    rounds: usize,
    /// Of the mean log ratio. It takes two rounds to have one.
    error: Option<f64>,
    freedom: f64,
}

fn mean(values: &[f64]) -> f64 {
    values.iter().copied().collect::<Series>().mean().unwrap_or(f64::NAN)
}

fn sum_of_squares(values: &[f64]) -> f64 {
    let mean = mean(values);
    values.iter().map(|value| (value - mean).powi(2)).sum()
}

/// Each round with the logarithm of the figure. A case without rounds counts as one.
fn logarithms(case: &CaseResult, name: &str) -> Vec<(u32, f64)> {
    let rounds = case.rounds.iter().map(|round| (round.round, &round.metrics));
    let all = rounds.chain(case.rounds.is_empty().then_some((0, &case.metrics)));
    all.filter_map(|(round, figures)| Some((round, figures.get(name).filter(|&value| value > 0.0)?.ln()))).collect()
}

/// Every ratio that both sides have. If they ran side by side, they are `paired` round by round.
pub fn estimates(ours: &CaseResult, theirs: &CaseResult, paired: bool) -> Vec<Estimate> {
    let estimate = |ratio: &'static metric::Metric| {
        let Aggregate::RatioOf(of) = ratio.aggregate else { return None };
        let (mut after, mut before) = (logarithms(ours, of), logarithms(theirs, of));
        if paired {
            after.retain(|(round, _)| before.iter().any(|(other, _)| other == round));
            before.retain(|(round, _)| after.iter().any(|(other, _)| other == round));
        }
        let [after, before] = [after, before].map(|side| Vec::from_iter(side.into_iter().map(|(_, value)| value)));
        let (ours, theirs) = (after.len() as f64, before.len() as f64);
        let (freedom, variance) = if paired {
            let differences = Vec::from_iter(after.iter().zip(&before).map(|(a, b)| a - b));
            (ours - 1.0, sum_of_squares(&differences) / ours)
        } else {
            (ours + theirs - 2.0, (sum_of_squares(&after) + sum_of_squares(&before)) * (1.0 / ours + 1.0 / theirs))
        };
        (ours * theirs > 0.0).then(|| Estimate {
            ratio: &ratio.name,
            of,
            before: mean(&before).exp(),
            after: mean(&after).exp(),
            rounds: after.len(),
            error: (after.len() > 1).then(|| (variance / freedom).sqrt()),
            freedom,
        })
    };
    metric::all().iter().filter_map(estimate).collect()
}

/// A case's own figure pools its rounds. This says so if some of them are on the other side of its limit.
pub fn note_dissent(check: &mut Check, limit: &Limit, case: &CaseResult) {
    let values: Vec<f64> = case.rounds.iter().filter_map(|round| round.metrics.get(&limit.metric)).collect();
    let missed = values.iter().filter(|value| limit.is_missed_by(**value)).count();
    if (1..values.len()).contains(&missed) {
        remark(check, format!("pooled over {} rounds, of which {missed} missed it", values.len()));
    }
}

impl Estimate {
    pub fn value(&self) -> f64 {
        self.after / self.before
    }

    pub fn interval(&self) -> Option<[f64; 2]> {
        let half = students_t(self.freedom) * self.error?;
        Some([-half, half].map(|half| self.value() * half.exp()))
    }

    pub fn change(&self, conditions: &Conditions) -> Change {
        let Estimate { before, after, rounds, .. } = *self;
        Change {
            metric: self.of.into(),
            before,
            after,
            interval: self.interval(),
            rounds,
            doubt: conditions.spoil(self.ratio).map(String::from),
        }
    }

    /// With how many rounds the interval would leave the limit out, if the mean and the spread stayed as they are.
    fn rounds_to_settle(&self, limit: f64) -> Option<usize> {
        let (distance, error) = ((limit / self.value()).ln().abs(), self.error?);
        let half =
            |rounds: usize| students_t(rounds as f64 - 1.0) * error * (self.rounds as f64 / rounds as f64).sqrt();
        (self.rounds + 1..=MAX_ROUNDS as usize).find(|&rounds| half(rounds) < distance)
    }

    /// Turns a check on the value into one on the interval. `planned` is the number of rounds that the run has.
    pub fn judge(&self, check: &mut Check, limit: &Limit, planned: usize) {
        (check.interval, check.of) = (self.interval(), Some(self.rounds as u64));
        let ends_missed = check.interval.map(|ends| ends.map(|end| limit.is_missed_by(end)));
        let note = match ends_missed {
            // Stopping as soon as the figures look decided would decide too often.
            _ if self.rounds < planned => format!("only {} of {planned} rounds have it", self.rounds),
            Some([low, high]) if low == high => return remark(check, format!("over {}", count(self.rounds, "round"))),
            _ => match self.rounds_to_settle(limit.value) {
                Some(rounds) => format!("the interval spans the limit; about {rounds} rounds would settle it"),
                None => format!("the interval spans the limit; not even {MAX_ROUNDS} rounds are likely to settle it"),
            },
        };
        check.outcome = Verdict::Inconclusive;
        remark(check, note);
    }
}
