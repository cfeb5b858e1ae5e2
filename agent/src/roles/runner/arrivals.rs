//! When the requests of a case with a `rate` are due.

use valctl_proto::job::{Amount, Case, FIRST_SEED};

use super::batch::MAX_SAMPLES;

/// The times between Poisson arrivals. A probe's are scaled to exactly its rate, which a few draws would miss by chance.
pub fn gaps_us(case: &Case, rate: f64) -> impl Iterator<Item = u64> {
    let mut rng = fastrand::Rng::with_seed(case.seeds.as_ref().map_or(FIRST_SEED, |seeds| seeds[0]) as u64);
    let draws = std::iter::repeat_with(move || -(1.0 - rng.f64()).ln());
    let gaps = match case.amount {
        Amount::Requests(count) => count.saturating_sub(1) as usize,
        Amount::Seconds(seconds) => (seconds * rate).min(MAX_SAMPLES as f64) as usize,
        Amount::Grid => 0,
    };
    let is_scaled = case.search.is_some() && gaps > 0;
    let mean = if is_scaled { draws.clone().take(gaps).sum::<f64>() / gaps as f64 } else { 1.0 };
    draws.map(move |draw| (draw / mean / rate * 1e6) as u64)
}
