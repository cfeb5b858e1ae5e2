//! Ratios over rounds. A start is the unit of evidence, since the samples of one start share its drift.

use crate::judge::figures::pooled::students_t;
use crate::model::{CaseResult, Doubt, DoubtKind, Series};
use crate::plan::MAX_ROUNDS;

/// One ratio, from the logarithms of each side's figure in each round.
#[derive(Clone, Debug)]
pub struct Estimate {
    pub before: f64,
    pub after: f64,
    pub rounds: usize,
    /// The standard error of the mean log ratio. It takes two rounds to have one.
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

impl Estimate {
    /// Estimates the ratio of the figure `name`. If the sides ran in turns, they are `paired` round by round.
    pub fn of(name: &str, ours: &CaseResult, theirs: &CaseResult, paired: bool, first_round: u32) -> Option<Self> {
        let mut after = logarithms(ours, name);
        after.retain(|(round, _)| ours.rounds.is_empty() || *round >= first_round);
        let mut before = logarithms(theirs, name);
        if paired {
            after.retain(|(round, _)| before.iter().any(|(other, _)| other == round));
            before.retain(|(round, _)| after.iter().any(|(other, _)| other == round));
        }
        if after.is_empty() || before.is_empty() {
            return None;
        }
        let [after, before] = [after, before].map(|side| Vec::from_iter(side.into_iter().map(|(_, value)| value)));
        let [ours, theirs] = [after.len() as f64, before.len() as f64];
        let (freedom, variance) = if paired {
            let differences = Vec::from_iter(after.iter().zip(&before).map(|(a, b)| a - b));
            (ours - 1.0, sum_of_squares(&differences) / ours)
        } else {
            (ours + theirs - 2.0, (sum_of_squares(&after) + sum_of_squares(&before)) * (1.0 / ours + 1.0 / theirs))
        };
        Some(Estimate {
            before: mean(&before).exp(),
            after: mean(&after).exp(),
            rounds: after.len(),
            error: (after.len() > 1).then(|| (variance / freedom).sqrt()),
            freedom,
        })
    }

    pub fn value(&self) -> f64 {
        self.after / self.before
    }

    pub fn interval(&self) -> Option<[f64; 2]> {
        let half = students_t(self.freedom) * self.error?;
        Some([-half, half].map(|half| self.value() * half.exp()))
    }

    /// With how many rounds the interval would leave the limit out, if the mean and the spread stayed as they are.
    fn rounds_to_settle(&self, limit: f64) -> Option<usize> {
        let distance = (limit / self.value()).ln().abs();
        let error = self.error?;
        let half =
            |rounds: usize| students_t(rounds as f64 - 1.0) * error * (self.rounds as f64 / rounds as f64).sqrt();
        (self.rounds + 1..=MAX_ROUNDS as usize).find(|&rounds| half(rounds) < distance)
    }

    /// The doubt on a limit at this value, should the interval span it.
    pub fn doubt(&self, limit: f64) -> Option<Doubt> {
        let outlook = match self.rounds_to_settle(limit) {
            Some(rounds) => format!("about {rounds} rounds would settle it"),
            None => format!("not even {MAX_ROUNDS} rounds are likely to settle it"),
        };
        let kind = DoubtKind::WideInterval;
        Some(kind.because(format!("{}; {outlook}", kind.cause())).within(self.interval()?))
    }
}
