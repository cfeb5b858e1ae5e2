//! The values of one metric, and their statistics.

use std::collections::BTreeMap;

/// Past this many values, percentiles come from a histogram, so that memory stops growing.
const EXACT: usize = 50_000;
/// Buckets for each factor of e, which keeps a percentile within 0.025%.
const RESOLUTION: f64 = 2000.0;

#[derive(Clone, Debug, Default)]
pub struct Series {
    exact: Vec<f64>,
    buckets: BTreeMap<i32, u64>,
    pub count: u64,
    pub sum: f64,
}

impl Extend<f64> for Series {
    fn extend<I: IntoIterator<Item = f64>>(&mut self, values: I) {
        for value in values {
            self.count += 1;
            self.sum += value;
            self.exact.push(value);
            if self.exact.len() > EXACT || !self.buckets.is_empty() {
                self.move_to_buckets();
            }
        }
    }
}

impl FromIterator<f64> for Series {
    fn from_iter<I: IntoIterator<Item = f64>>(values: I) -> Self {
        let mut series = Series::default();
        series.extend(values);
        series
    }
}

impl Series {
    pub fn merge(&mut self, other: &Series) {
        self.extend(other.exact.iter().copied());
        if other.buckets.is_empty() {
            return;
        }
        self.sum += other.sum;
        self.count += other.count;
        for (bucket, count) in &other.buckets {
            *self.buckets.entry(*bucket).or_default() += count;
        }
        self.move_to_buckets();
    }

    fn move_to_buckets(&mut self) {
        for value in self.exact.drain(..) {
            *self.buckets.entry((value.ln() * RESOLUTION).round() as i32).or_default() += 1;
        }
    }

    pub fn mean(&self) -> Option<f64> {
        (self.count > 0).then(|| self.sum / self.count as f64)
    }

    /// Interpolates linearly between ranks, as NumPy does.
    pub fn percentiles<const N: usize>(&self, percents: [f64; N]) -> Option<[f64; N]> {
        let last = self.count.checked_sub(1)?;
        let mut sorted = self.exact.clone();
        sorted.sort_unstable_by(f64::total_cmp);
        let at = |rank: u64| {
            let mut seen = 0;
            for (&bucket, count) in &self.buckets {
                seen += count;
                if seen > rank {
                    return (f64::from(bucket) / RESOLUTION).exp();
                }
            }
            sorted[rank as usize]
        };
        Some(percents.map(|percent| {
            let rank = percent / 100.0 * last as f64;
            let below = at(rank.floor() as u64);
            let above = at(rank.ceil() as u64);
            below + (above - below) * rank.fract()
        }))
    }

    pub fn median(&self) -> Option<f64> {
        self.percentiles([50.0]).map(|[median]| median)
    }

    pub fn max(&self) -> Option<f64> {
        self.percentiles([100.0]).map(|[max]| max)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_interpolate_as_numpy_does() {
        let series: Series = [4.0, 1.0, 3.0, 2.0, 10.0, 6.0].into_iter().collect();
        let [p50, p95, p99] = series.percentiles([50.0, 95.0, 99.0]).unwrap();
        assert!(p50 == 3.5 && (p95 - 9.0).abs() < 1e-12 && (p99 - 9.8).abs() < 1e-12);
        assert_eq!(Series::default().median(), None);
    }

    #[test]
    fn a_very_long_series_stays_small_and_close_to_the_exact_answer() {
        let mut rng = fastrand::Rng::with_seed(9);
        let mut values: Vec<f64> =
            (0..=300_000).map(|index| if index % 50 == 0 { 0.0 } else { -rng.f64().ln() }).collect();
        let series: Series = values.iter().copied().collect();
        values.sort_unstable_by(f64::total_cmp);
        for (percent, found) in [1, 50, 99].into_iter().zip(series.percentiles([1.0, 50.0, 99.0]).unwrap()) {
            assert!((found - values[3000 * percent]).abs() <= 0.00025 * found, "p{percent}");
        }
        assert!(series.exact.is_empty() && series.buckets.len() < 20_000);
    }
}
