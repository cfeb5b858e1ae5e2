//! The search for the highest load or size that a server can take. The host leads it, so it needs no workstation.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::Metrics;
use crate::setting::{CONCURRENCY, INPUT_TOKENS, OUTPUT_TOKENS, PREFIX_TOKENS, RATE, REFERENCES, TURNS};

/// What a search can vary beside a param.
pub const SETTINGS: [&str; 7] = [CONCURRENCY, RATE, REFERENCES, INPUT_TOKENS, OUTPUT_TOKENS, TURNS, PREFIX_TOKENS];
/// Until a probe misses, each is this many times the one before. Starting low spares the server its heaviest loads.
const GROWTH: f64 = 4.0;
/// A search without a `step` ends when the lowest miss is at most this many times the highest hit.
const RESOLUTION: f64 = 1.05;
/// Seconds that a request may take longer for each second that it arrives later.
const MOST_BACKLOG_GROWTH: f64 = 0.1;

/// The most that each figure of one request may be.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Slo(pub BTreeMap<String, f64>);

impl Slo {
    /// A request that lacks one of the figures misses.
    pub fn is_met_by(&self, metrics: &Metrics) -> bool {
        // The host notes this only for `grade = "recall"`.
        let missed_its_code = metrics.get(crate::metric::CORRECT) == Some(&0.0);
        !missed_its_code && self.0.iter().all(|(name, most)| metrics.get(name).is_some_and(|value| value <= most))
    }

    /// "ttft_s <= 0.5, tpot_s <= 0.05".
    pub fn text(&self) -> String {
        self.0.iter().map(|(name, most)| format!("{name} <= {most}")).collect::<Vec<_>>().join(", ")
    }
}

/// Whether 95% of the requests were good.
pub fn is_enough(good: u64, sent: u64) -> bool {
    sent > 0 && 100 * good >= 95 * sent
}

/// Whether requests arrive faster than they are served. Then a short probe can meet an `slo` that a longer one would miss.
#[derive(Clone, Copy, Debug, Default)]
pub struct Backlog {
    // The sums for a least-squares line of each request's time over its arrival.
    count: f64,
    arrivals: f64,
    times: f64,
    arrivals_squared: f64,
    times_squared: f64,
    products: f64,
}

impl Backlog {
    pub fn add(&mut self, arrival_s: f64, time_s: f64) {
        self.count += 1.0;
        self.arrivals += arrival_s;
        self.times += time_s;
        self.arrivals_squared += arrival_s * arrival_s;
        self.times_squared += time_s * time_s;
        self.products += arrival_s * time_s;
    }

    /// Whether later requests take longer. The slope must be too steep by two standard errors, as requests differ in
    /// length anyway.
    pub fn grows(&self) -> bool {
        let of_arrivals = self.arrivals_squared - self.arrivals * self.arrivals / self.count;
        let of_times = self.times_squared - self.times * self.times / self.count;
        let of_both = self.products - self.arrivals * self.times / self.count;
        let slope = of_both / of_arrivals;
        let error = ((of_times - slope * of_both).max(0.0) / (self.count - 2.0) / of_arrivals).sqrt();
        slope - 2.0 * error > MOST_BACKLOG_GROWTH
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Search {
    /// The setting that it varies, as a matrix would name it.
    pub key: String,
    pub low: f64,
    pub high: f64,
    /// Only `low` plus a multiple of this is tried.
    pub step: Option<f64>,
    pub slo: Slo,
}

/// What probes have shown: the capacity is at least `met`, and under `missed`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Bracket {
    pub met: Option<f64>,
    pub missed: Option<f64>,
}

impl Bracket {
    /// The bracket that some probes give. `probes` has each value with whether it was met. One that was met above a
    /// miss does not count.
    pub fn of(probes: &[(f64, bool)]) -> Self {
        let missed = probes.iter().filter(|(_, met)| !met).map(|(value, _)| *value).reduce(f64::min);
        let below = probes.iter().map(|(value, _)| *value).filter(|value| missed.is_none_or(|missed| *value < missed));
        Bracket { met: below.reduce(f64::max), missed }
    }
}

impl Search {
    /// The value to try next, or nothing once the capacity is known.
    pub fn next(&self, Bracket { met, missed }: Bracket) -> Option<f64> {
        let Some(met) = met else { return missed.is_none().then_some(self.low) };
        let next = match (missed, self.step) {
            (None, step) => self.rounded((met * GROWTH).max(met + step.unwrap_or(0.0)).min(self.high)),
            (Some(missed), Some(_)) => self.rounded((met + missed) / 2.0),
            (Some(missed), None) if missed <= met * RESOLUTION => return None,
            (Some(missed), None) => self.rounded((met * missed).sqrt()),
        };
        (next > met).then_some(next)
    }

    /// Rounds a value down to a step, or else to three significant digits.
    fn rounded(&self, value: f64) -> f64 {
        match self.step {
            Some(step) => self.low + ((value - self.low) / step).floor() * step,
            None if value == self.high => value,
            None => format!("{value:.2e}").parse::<f64>().unwrap_or(value).min(self.high),
        }
    }

    /// Whether it changes how many requests come, and not what they ask.
    pub fn is_over_load(&self) -> bool {
        [CONCURRENCY, RATE].contains(&self.key.as_str())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// What a search ends with on a server that takes `capacity`, and how many probes that took.
    fn found(low: f64, high: f64, step: Option<f64>, capacity: f64) -> (Bracket, usize) {
        let search = Search { key: CONCURRENCY.into(), low, high, step, slo: Slo::default() };
        let mut probes = Vec::new();
        while let Some(value) = search.next(Bracket::of(&probes)) {
            assert!((low..=high).contains(&value) && probes.len() < 64, "{probes:?}");
            probes.push((value, value <= capacity));
        }
        (Bracket::of(&probes), probes.len())
    }

    #[test]
    fn eleven_among_256_takes_seven_probes() {
        assert_eq!(found(1.0, 256.0, Some(1.0), 11.0), (Bracket { met: Some(11.0), missed: Some(12.0) }, 7));
    }

    /// Of 100 requests, ten a second, to a server that takes them one at a time.
    fn backlog(service_s: impl Fn(u32) -> f64) -> Backlog {
        let mut backlog = Backlog::default();
        let mut free_at = 0.0f64;
        for index in 0..100 {
            let arrival = f64::from(index) / 10.0;
            free_at = free_at.max(arrival) + service_s(index);
            backlog.add(arrival, free_at - arrival);
        }
        backlog
    }

    #[test]
    fn a_backlog_grows_only_if_the_server_is_slower_than_the_arrivals() {
        assert!(backlog(|_| 0.12).grows());
        assert!(!backlog(|_| 0.1).grows());
        assert!(!backlog(|index| if index == 97 { 3.0 } else { 0.05 }).grows());
        assert!(!Backlog::default().grows());
    }

    proptest! {
        #![proptest_config(crate::seeded(2000))]

        #[test]
        fn with_a_step_the_highest_value_that_fits_is_found(
            low in 1u32..100, span in 0u32..5000, step in 1u32..70, capacity in 0u32..6000,
        ) {
            let fitting = (low..=low + span).step_by(step as usize).take_while(|value| *value <= capacity);
            let (bracket, _) = found(low.into(), (low + span).into(), Some(step.into()), capacity.into());
            prop_assert_eq!(bracket.met, fitting.last().map(f64::from));
        }

        #[test]
        fn without_one_it_is_found_to_a_twentieth(low in 0.001..10.0, span in 1.0..1e4, share in 0.0..1.0) {
            let capacity: f64 = low * f64::powf(span, share);
            let met = found(low, low * span, None, capacity).0.met.unwrap();
            prop_assert!(met <= capacity && capacity <= met * RESOLUTION);
        }
    }
}
