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

    /// Nothing for a counter that stood still or went back.
    pub async fn used_j(&self) -> Option<f64> {
        let run = self.run;
        let first_j = self.first_j.filter(|_| self.since.elapsed() >= SHORTEST)?;
        Some(blocking(|| run.sampler().energy_j()).await? - first_j).filter(|&joules| joules > 0.0)
    }
}
