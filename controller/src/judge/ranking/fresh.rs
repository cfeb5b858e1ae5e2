//! The statistics of a ranking. The first round only chooses the leaders, as the best of many figures is partly luck.
//! The fresh rounds that follow decide.

use valctl_proto::metric::Better;

use crate::judge::comparisons::ratios::DRIFT;
use crate::judge::figures::pooled::students_t;
use crate::model::Series;

/// How many variants are started again, beside those that they are measured against.
pub const LEADERS: usize = 3;

/// One variant's figure in each round that has it.
#[derive(Clone, Debug, Default)]
pub struct Rounds(pub Vec<(u32, f64)>);

fn mean(values: impl Iterator<Item = f64>) -> Option<f64> {
    values.collect::<Series>().mean()
}

/// The 95% interval of the mean. It takes two values to have one.
fn interval_of_the_mean(values: &[f64]) -> Option<[f64; 2]> {
    let centre = mean(values.iter().copied())?;
    let count = values.len() as f64;
    let variance = values.iter().map(|value| (value - centre).powi(2)).sum::<f64>() / (count - 1.0);
    let half = students_t(count - 1.0) * (variance / count).sqrt();
    (values.len() > 1).then_some([centre - half, centre + half])
}

/// Orders figures from the best to the worst, with none last.
pub fn best_first(better: Better, a: Option<f64>, b: Option<f64>) -> std::cmp::Ordering {
    let cost =
        |value: Option<f64>| value.map_or(f64::INFINITY, |value| if better == Better::Higher { -value } else { value });
    cost(a).total_cmp(&cost(b))
}

impl Rounds {
    pub fn first(&self) -> Option<f64> {
        self.0.iter().find(|(round, _)| *round == 1).map(|(_, value)| *value)
    }

    pub fn fresh(&self) -> impl Iterator<Item = (u32, f64)> {
        self.0.iter().copied().filter(|(round, _)| *round > 1)
    }

    /// The mean of the fresh rounds. It is geometric, as ratios are, unless a figure is zero.
    pub fn fresh_mean(&self) -> Option<f64> {
        let values = || self.fresh().map(|(_, value)| value);
        if values().all(|value| value > 0.0) { mean(values().map(f64::ln)).map(f64::exp) } else { mean(values()) }
    }

    /// Our figure and theirs in each fresh round that has both.
    fn pairs(&self, theirs: &Rounds) -> Vec<[f64; 2]> {
        let pair = |(round, ours)| theirs.fresh().find(|(other, _)| *other == round).map(|(_, theirs)| [ours, theirs]);
        self.fresh().filter_map(pair).collect()
    }

    fn log_ratios(&self, theirs: &Rounds) -> Option<Vec<f64>> {
        let log_ratio = |[ours, theirs]: [f64; 2]| (ours > 0.0 && theirs > 0.0).then(|| (ours / theirs).ln());
        self.pairs(theirs).into_iter().map(log_ratio).collect()
    }

    /// Our fresh figures over theirs.
    pub fn ratio(&self, theirs: &Rounds) -> Option<f64> {
        mean(self.log_ratios(theirs)?.into_iter()).map(f64::exp)
    }

    pub fn interval_of_the_ratio(&self, theirs: &Rounds) -> Option<[f64; 2]> {
        Some(interval_of_the_mean(&self.log_ratios(theirs)?)?.map(f64::exp))
    }

    /// Whether one start's figure beats each fresh round by more than two starts drift apart.
    pub fn is_far_behind(&self, value: f64, better: Better) -> bool {
        const FAR: f64 = 1.0 + 2.0 * DRIFT;
        let is_beaten =
            |(_, own): (u32, f64)| if better == Better::Higher { value > own * FAR } else { value * FAR < own };
        self.fresh().all(is_beaten)
    }

    /// Whether the fresh rounds leave it open which of the two is better.
    pub fn is_tied_with(&self, theirs: &Rounds) -> bool {
        let differences = || self.pairs(theirs).into_iter().map(|[ours, theirs]| ours - theirs).collect();
        let steps = self.log_ratios(theirs).unwrap_or_else(differences);
        interval_of_the_mean(&steps).is_none_or(|[low, high]| low <= 0.0 && 0.0 <= high)
    }
}
