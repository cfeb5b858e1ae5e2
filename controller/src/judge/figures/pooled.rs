//! Figures that are pooled over a case's prompts, with 95% intervals. The prompt is the unit of evidence, since the
//! positions of one reply, and the repeats of one prompt, go together.

use std::collections::BTreeMap;

use valctl_proto::metric::{self, Aggregate};

use crate::model::{Check, Figures};
use crate::text::count;

const Z: f64 = 1.96;

/// What one prompt adds to a figure, over all its repeats.
#[derive(Clone, Copy, Debug, Default)]
pub struct Contribution {
    pub sum: f64,
    pub count: f64,
    pub repeats: f64,
}

impl Contribution {
    pub fn add(&mut self, sum: f64, count: u64) {
        self.sum += sum;
        self.count += count as f64;
        self.repeats += 1.0;
    }

    pub fn of(value: f64) -> Self {
        Contribution { sum: value, count: 1.0, repeats: 1.0 }
    }
}

/// The values that a figure can have, which decide the shape of its interval.
#[derive(Clone, Copy, PartialEq)]
pub enum Scale {
    /// From 0 to 1: Wilson's interval, for as many trials as would vary this much.
    Share,
    /// Above 0 and skewed: a normal interval of the logarithm.
    Positive,
    /// From -1 to 1: a normal interval, with half a row added on each side as Agresti and Min do.
    Change,
}

pub fn pool(contributions: &[Contribution], scale: Scale) -> Option<(f64, Option<[f64; 2]>)> {
    let total = |of: fn(&Contribution) -> f64| contributions.iter().map(of).sum::<f64>();
    let value = Some(total(|each| each.sum) / total(|each| each.count)).filter(|value| value.is_finite())?;
    let squares: f64 = contributions.iter().map(|each| (each.sum - value * each.count).powi(2)).sum();
    let variance = squares / total(|each| each.count).powi(2);
    let prompts = contributions.len() as f64;
    let interval = match scale {
        Scale::Share => {
            let distinct = total(|each| each.count / each.repeats);
            let trials = if variance > 0.0 { distinct.min(value * (1.0 - value) / variance) } else { distinct };
            let half = Z * (value * (1.0 - value) / trials + (Z / trials / 2.0).powi(2)).sqrt();
            let ends = [-half, half].map(|half| (value + Z * Z / trials / 2.0 + half) / (1.0 + Z * Z / trials));
            Some([if value == 0.0 { 0.0 } else { ends[0] }, if value == 1.0 { 1.0 } else { ends[1] }])
        }
        Scale::Positive if contributions.len() < 2 => None,
        Scale::Positive if value == 0.0 => Some([0.0; 2]),
        Scale::Positive => {
            let half = students_t(prompts - 1.0) * (variance * prompts / (prompts - 1.0)).sqrt() / value;
            Some([-half, half].map(|half| value * half.exp()))
        }
        Scale::Change => {
            let half = Z * (squares + 1.0).sqrt() / prompts;
            Some([(value - half).max(-1.0), (value + half).min(1.0)])
        }
    };
    Some((value, interval))
}

/// The 97.5th percentile, to within 1%.
pub fn students_t(freedom: f64) -> f64 {
    match freedom {
        ..1.5 => 12.71,
        ..2.5 => 4.30,
        _ => Z + 2.372 / freedom + 2.823 / freedom.powi(2) + 2.556 / freedom.powi(3),
    }
}

/// Figures with their intervals.
#[derive(Default)]
pub struct Pooled {
    pub metrics: Figures,
    pub intervals: BTreeMap<String, [f64; 2]>,
    pub notes: Vec<String>,
}

impl Pooled {
    pub fn set(&mut self, name: &str, contributions: &[Contribution], scale: Scale) {
        let Some((value, interval)) = pool(contributions, scale) else { return };
        self.metrics.set(name, Some(value));
        self.intervals.extend(interval.map(|interval| (name.to_owned(), interval)));
    }
}

/// Gives a check on a pooled figure its interval, and says how much is behind it.
pub fn note_what_was_pooled(check: &mut Check, metrics: &Figures, intervals: &BTreeMap<String, [f64; 2]>) {
    let Aggregate::Pooled(counter) = metric::named(&check.metric).aggregate else { return };
    let Some((_, behind)) = check.value.zip(metrics.get(counter)) else { return };
    check.interval = intervals.get(&check.metric).copied();
    check.of = Some(behind as u64);
    let noun = if counter == metric::GRADED_ROWS { "row" } else { "position" };
    check.add_note(format!("over {}", count(behind as usize, noun)));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_answer_a_row_gives_wilsons_interval_and_repeats_do_not_narrow_it() {
        for repeats in [1.0, 10.0] {
            let contribution =
                |row| Contribution { sum: if row < 81 { repeats } else { 0.0 }, count: repeats, repeats };
            let (_, interval) = pool(&Vec::from_iter((0..263).map(contribution)), Scale::Share).unwrap();
            // Newcombe (1998), table 2.
            assert_eq!(interval.unwrap().map(|end| (end * 1e4).round()), [2553.0, 3662.0]);
        }
    }

    #[test]
    fn intervals_cover_the_truth_about_as_often_as_they_claim() {
        let mut rng = fastrand::Rng::with_seed(15);
        let mut coverage = |truth: f64, scale, contribution: &dyn Fn(&mut fastrand::Rng) -> Contribution| {
            let mut covers = || {
                let [low, high] =
                    pool(&Vec::from_iter((0..40).map(|_| contribution(&mut rng))), scale).unwrap().1.unwrap();
                (low..=high).contains(&truth)
            };
            (0..1000).filter(|_| covers()).count()
        };
        let until_they_differ = |rng: &mut fastrand::Rng| {
            let agreed = (0..16).take_while(|_| rng.f64() < 0.9).count() as f64;
            Contribution { sum: agreed, count: (agreed + 1.0).min(16.0), repeats: 1.0 }
        };
        assert!(coverage(0.9, Scale::Share, &until_they_differ) >= 920);
        assert!(coverage(1.0, Scale::Positive, &|rng| Contribution::of(-rng.f64().ln())) >= 920);
        let flips =
            |rng: &mut fastrand::Rng| Contribution::of([-1.0, -1.0, 1.0].get(rng.usize(..20)).copied().unwrap_or(0.0));
        assert!(coverage(-0.05, Scale::Change, &flips) >= 920);
    }
}
