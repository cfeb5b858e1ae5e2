//! How far a ratio between two runs could be noise: a percentile bootstrap over the samples of each side.

use super::series::Series;
use crate::results::{CaseResult, Comparison, Pairing};
use crate::text::figure;

/// With fewer, a resampled median takes too few values for a 95% interval to mean anything.
const MIN_SAMPLES: usize = 5;
const ROUNDS: usize = 1000;

/// Each ratio, the sample metric behind it, and the percentile that makes a case's figure of that.
const RATIOS: [(&str, &str, f64); 5] = [
    ("latency_ratio", "latency_s", 50.0),
    ("ttft_ratio", "ttft_s", 50.0),
    ("tpot_ratio", "tpot_s", 50.0),
    ("vram_ratio", "vram_peak_mib", 100.0),
    ("server_peak_ratio", "server_peak_mib", 100.0),
];

fn resampled(values: &[f64], percent: f64, rng: &mut fastrand::Rng) -> f64 {
    let mut drawn: Vec<f64> = values.iter().map(|_| values[rng.usize(..values.len())]).collect();
    let rank = percent / 100.0 * (drawn.len() - 1) as f64;
    let (_, &mut below, higher) = drawn.select_nth_unstable_by(rank as usize, f64::total_cmp);
    below + (higher.iter().copied().reduce(f64::min).unwrap_or(below) - below) * rank.fract()
}

fn interval(ours: &[f64], theirs: &[f64], percent: f64) -> Option<[f64; 2]> {
    let mut rng = fastrand::Rng::with_seed(1);
    let ratios: Series =
        (0..ROUNDS).map(|_| resampled(ours, percent, &mut rng) / resampled(theirs, percent, &mut rng)).collect();
    ratios.percentiles([2.5, 97.5]).filter(|ends| ends.iter().all(|end| end.is_finite()))
}

pub fn add(rows: &mut [Comparison], ours: &CaseResult, theirs: &CaseResult) {
    let Some(first) = rows.iter().find(|row| row.status == Pairing::Compared).cloned() else { return };
    let (mut intervals, mut notes) = (first.intervals, Vec::new());
    for (ratio, of, percent) in RATIOS.into_iter().filter(|(ratio, ..)| first.metrics.get(ratio).is_some()) {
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
        } else if let Some([low, high]) = interval(&ours, &theirs, percent) {
            intervals.insert(ratio.to_owned(), [low, high]);
            let within_noise = ratio == "latency_ratio" && (low..=high).contains(&1.0);
            notes.extend(within_noise.then(|| {
                format!("the change in latency is within noise ({} to {})", figure(ratio, low), figure(ratio, high))
            }));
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
        let intervals: Vec<[f64; 2]> =
            (0..60).map(|_| super::interval(&draw(1.5), &draw(1.0), 50.0).unwrap()).collect();
        assert!(intervals.iter().filter(|[low, high]| (*low..=*high).contains(&1.5)).count() >= 54);
        assert!(intervals.iter().all(|[low, _]| *low > 1.0));
    }
}
