//! Summaries of a series, and even samples of a range.

use std::ops::Range;

/// NaN for no values, which meets no rule's condition.
pub fn mean(values: impl IntoIterator<Item = f32>) -> f32 {
    let mut sum = 0.0;
    let mut count = 0.0;
    for value in values {
        sum += value;
        count += 1.0;
    }
    sum / count
}

/// The share of the answers that are yes.
pub fn share(answers: impl IntoIterator<Item = bool>) -> f32 {
    mean(answers.into_iter().map(f32::from))
}

/// The value that has `share` of the others below it. NaN for no values.
pub fn percentile(values: &[f32], share: f32) -> f32 {
    if values.is_empty() {
        return f32::NAN;
    }
    let rank = (share * (values.len() - 1) as f32) as usize;
    *values.to_vec().select_nth_unstable_by(rank, f32::total_cmp).1
}

pub fn median(values: impl IntoIterator<Item = f32>) -> f32 {
    percentile(&Vec::from_iter(values), 0.5)
}

/// Pearson's, and 0 where either series is constant.
pub fn correlation(a: &[f32], b: &[f32]) -> f32 {
    let covariance = |a: &[f32], b: &[f32]| {
        let [centre_a, centre_b] = [a, b].map(|values| mean(values.iter().copied()));
        mean(a.iter().zip(b).map(|(a, b)| (a - centre_a) * (b - centre_b)))
    };
    covariance(a, b) / (covariance(a, a) * covariance(b, b)).sqrt().max(f32::EPSILON)
}

/// At most `most` places, spread evenly over a range. The step is odd, so that it falls in with no lattice.
pub fn spread(range: Range<usize>, most: usize) -> impl Iterator<Item = usize> + Clone {
    let step = range.len().div_ceil(most) | 1;
    range.step_by(step)
}
