//! One probe of a search: the case as it is sent at one value.

use crate::case::{Amount, Case};
use crate::search::Search;
use crate::setting::{CONCURRENCY, RATE};

/// With fewer requests, 95% would mean all of them.
const LEAST_REQUESTS: u32 = 20;
/// With fewer requests for each one in flight, the start and the end of a probe would decide it.
const WAVES: u32 = 4;
const SECONDS_OF_ARRIVALS: f64 = 10.0;

impl Search {
    /// The case as it is sent at one value, with enough requests to make that load.
    pub fn probe(&self, case: &Case, value: f64) -> Case {
        let mut probe = case.clone();
        probe.set(&self.key, &if self.step.is_some() { (value as i64).into() } else { value.into() });
        let least = match self.key.as_str() {
            CONCURRENCY => WAVES * probe.concurrency,
            RATE if case.amount == Amount::Grid => (SECONDS_OF_ARRIVALS * value) as u32,
            RATE => 0,
            _ => return probe,
        };
        probe.amount = match case.amount {
            Amount::Grid => Amount::Requests(least.max(LEAST_REQUESTS)),
            Amount::Requests(count) => Amount::Requests(least.max(count)),
            timed @ Amount::Seconds(_) => timed,
        };
        probe
    }
}
