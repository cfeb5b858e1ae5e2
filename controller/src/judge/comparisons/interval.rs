//! How far a ratio between two runs could be noise: a percentile bootstrap over the samples of each side.

use valctl_proto::metric;
use valctl_proto::metric::{Aggregate, Metric};

use crate::model::{CaseResult, Comparison, Pairing, Series, figure};

/// With fewer, a resampled median takes too few values for a 95% interval to mean anything.
const MIN_SAMPLES: usize = 5;
const RESAMPLES: usize = 1000;
const DRIFT: &str = "the intervals leave out drift between starts, so they do not show a change; `rounds` would";

/// How a case's figure follows from its samples'.
#[derive(Clone, Copy)]
enum Statistic {
    Percentile(f64),
    /// A closed loop's throughput goes as one over its mean latency. This is the factor by which it would have moved.
    Pace,
}

/// The sample metric behind a ratio, and how the case's figure follows from it.
fn basis(ratio: &Metric) -> Option<(&'static str, Statistic)> {
    let Aggregate::RatioOf(of) = ratio.aggregate else { return None };
    match metric::find(of)?.aggregate {
        Aggregate::Percentile(of, percent) => Some((of, Statistic::Percentile(percent.into()))),
        Aggregate::Peak(of) | Aggregate::PeakOfAll(of) => Some((of, Statistic::Percentile(100.0))),
        Aggregate::RequestsPerSecond | Aggregate::TotalPerSecond(_) => Some((metric::LATENCY_S, Statistic::Pace)),
        _ => None,
    }
}

fn resampled(values: &[f64], statistic: Statistic, rng: &mut fastrand::Rng) -> f64 {
    let mut drawn: Vec<f64> = values.iter().map(|_| values[rng.usize(..values.len())]).collect();
    let Statistic::Percentile(percent) = statistic else {
        return values.iter().sum::<f64>() / drawn.iter().sum::<f64>();
    };
    let rank = percent / 100.0 * (drawn.len() - 1) as f64;
    let (_, &mut below, higher) = drawn.select_nth_unstable_by(rank as usize, f64::total_cmp);
    below + (higher.iter().copied().reduce(f64::min).unwrap_or(below) - below) * rank.fract()
}

fn interval(ours: &[f64], theirs: &[f64], statistic: Statistic) -> Option<[f64; 2]> {
    let mut rng = fastrand::Rng::with_seed(1);
    let ratios: Series =
        (0..RESAMPLES).map(|_| resampled(ours, statistic, &mut rng) / resampled(theirs, statistic, &mut rng)).collect();
    ratios.percentiles([2.5, 97.5]).filter(|ends| ends.iter().all(|end| end.is_finite()))
}

pub fn add(rows: &mut [Comparison], ours: &CaseResult, theirs: &CaseResult) {
    let Some(first) = rows.iter().find(|row| row.status == Pairing::Compared).cloned() else { return };
    let (mut intervals, mut notes) = (first.intervals, Vec::new());
    let has_arrivals = ours.measured().chain(theirs.measured()).any(|sample| sample.scheduled_s.is_some());
    for metric in metric::all() {
        let (ratio, Some((of, statistic))) = (&*metric.name, basis(metric)) else { continue };
        let scale = match (first.metrics.get(ratio), statistic) {
            (Some(_), Statistic::Percentile(_)) => 1.0,
            (Some(measured), Statistic::Pace) if !has_arrivals => measured,
            _ => continue,
        };
        let values = |case: &CaseResult| {
            case.measured()
                .filter(|sample| sample.completed)
                .filter_map(|sample| sample.metrics.get(of))
                .collect::<Vec<_>>()
        };
        let (ours, theirs) = (values(ours), values(theirs));
        if ours.len().min(theirs.len()) < MIN_SAMPLES {
            notes = vec![format!(
                "too few samples to tell a change from noise: {} against {}, where each side needs {MIN_SAMPLES}",
                ours.len(),
                theirs.len()
            )];
        } else if let Some([low, high]) = interval(&ours, &theirs, statistic).map(|ends| ends.map(|end| scale * end)) {
            intervals.insert(ratio.to_owned(), [low, high]);
            let within_noise = ratio == metric::LATENCY_RATIO && (low..=high).contains(&1.0);
            notes.extend(within_noise.then(|| {
                format!("the change in latency is within noise ({} to {})", figure(ratio, low), figure(ratio, high))
            }));
            let is_beyond_noise = ratio == metric::LATENCY_RATIO && !within_noise;
            notes.extend(is_beyond_noise.then(|| DRIFT.to_owned()));
        }
    }
    for row in rows.iter_mut().filter(|row| row.status == Pairing::Compared) {
        row.intervals = intervals.clone();
        row.notes.extend(notes.iter().cloned());
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_interval_covers_the_true_ratio_about_as_often_as_it_claims() {
        let mut rng = fastrand::Rng::with_seed(10);
        let mut draw = |scale: f64| (0..12).map(|_| scale * (1.0 + 0.2 * rng.f64())).collect::<Vec<f64>>();
        let intervals: Vec<[f64; 2]> = (0..60)
            .map(|_| super::interval(&draw(1.5), &draw(1.0), super::Statistic::Percentile(50.0)).unwrap())
            .collect();
        assert!(intervals.iter().filter(|[low, high]| (*low..=*high).contains(&1.5)).count() >= 54);
        assert!(intervals.iter().all(|[low, _]| *low > 1.0));
    }
}
