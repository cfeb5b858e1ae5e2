//! The energy that the cards use during a case.

use std::time::{Duration, Instant};

use super::{Runner, blocking};

/// A card's counter moves about ten times a second, so it says little about a shorter time.
const SHORTEST: Duration = Duration::from_secs(1);

pub struct Meter {
    run: &'static Runner,
    first_j: Option<f64>,
    since: Instant,
}

impl Meter {
    pub async fn start(run: &'static Runner) -> Self {
        let first_j = if run.meta.gpus.is_empty() { None } else { blocking(|| run.sampler().energy_j()).await };
        Meter { run, first_j, since: Instant::now() }
    }

    /// The joules used since the start. They are unknown if the counter stood still or went back.
    pub async fn used_j(&self) -> Option<f64> {
        let run = self.run;
        if self.since.elapsed() < SHORTEST {
            return None;
        }
        let first_j = self.first_j?;
        let used_j = blocking(|| run.sampler().energy_j()).await? - first_j;
        (used_j > 0.0).then_some(used_j)
    }
}
