//! A case is sent once in each round, or once for each probe of its search. This adds those batches up.

use valctl_proto::event::Drafts;
use valctl_proto::job::Case;
use valctl_proto::metric::{self, Level};

use crate::judge::evidence::CaseFacts;
use crate::judge::evidence::tally::Tally;
use crate::judge::evidence::usage::Usage;
use crate::judge::trends::Trends;
use crate::model::{Figures, Series};

/// One pass over a case's requests: that of a round, or of a probe.
pub struct Batch<'a> {
    pub round: u32,
    /// The case as it was sent.
    pub case: &'a Case,
    pub facts: &'a CaseFacts,
    /// The tally of `facts`, with what was read from the outputs.
    pub tally: Tally,
    /// Every request that was due has its sample.
    pub completed: bool,
}

/// What a case's figures need beside its samples.
pub struct Method {
    /// A script's time includes loading, so it gives no throughput.
    pub is_served: bool,
    /// The metrics of the plan's scorers and `extract`.
    pub own_metrics: Vec<String>,
    /// The metrics that a `command` case extracts. They replace valctl's own figures of the same names.
    pub of_a_client: Vec<String>,
}

pub fn total(batches: &[&Batch]) -> Tally {
    let Some((first, rest)) = batches.split_first() else { return Tally::default() };
    let mut tally = first.tally.clone();
    for batch in rest {
        tally.merge(&batch.tally);
    }
    tally
}

/// How speculative decoding did, by the server's counters or else by what its replies say.
fn acceptance(batches: &[&Batch], tally: &Tally) -> Figures {
    let counted =
        |of: fn(Drafts) -> f64| batches.iter().filter_map(|batch| batch.facts.drafts).map(of).reduce(|a, b| a + b);
    let accepted = counted(|counts| counts.accepted_tokens).or(tally.sum(metric::ACCEPTED_TOKENS));
    let drafted = counted(|counts| counts.drafted_tokens).or(tally.sum(metric::DRAFTED_TOKENS));
    let drafts = counted(|counts| counts.drafts);
    let mut figures = Figures::default();
    figures.set(metric::ACCEPTANCE_RATE, accepted.zip(drafted).map(|(accepted, drafted)| accepted / drafted));
    figures.set(metric::ACCEPTANCE_LENGTH, accepted.zip(drafts).map(|(accepted, drafts)| 1.0 + accepted / drafts));
    figures
}

impl Method {
    pub fn figures_of(&self, batch: &Batch) -> Figures {
        self.figures(&[batch], &batch.tally)
    }

    /// `tally` is the total of the batches.
    pub fn figures(&self, batches: &[&Batch], tally: &Tally) -> Figures {
        let sum = |of: fn(&CaseFacts) -> Option<f64>| batches.iter().map(|batch| of(batch.facts)).sum::<Option<f64>>();
        let wall_s = if self.is_served { sum(|facts| facts.wall_s) } else { None };
        let mut figures = tally.figures(wall_s, &self.own_metrics);
        let mut waiting = Series::default();
        let mut running = Series::default();
        let mut usage = Usage::default();
        for batch in batches {
            waiting.merge(&batch.facts.waiting);
            running.merge(&batch.facts.running);
            usage.merge(&batch.facts.usage);
            let trends = Trends::of(&batch.facts.timeline, batch.case).map(|trends| trends.figures());
            for (name, value) in trends.iter().flat_map(Figures::iter) {
                figures.set(name, Some(figures.get(name).map_or(value, |worst| worst.max(value))));
            }
        }
        usage.give_to(&mut figures);
        // A gauge that never showed a request is not keeping up, as SGLang's moves only every 40 steps.
        if running.max() != Some(0.0) || waiting.max() > Some(0.0) {
            figures.set(metric::QUEUE_MEAN, waiting.mean());
            figures.set(metric::QUEUE_PEAK, waiting.max());
            figures.set(metric::RUNNING_PEAK, running.max().filter(|&peak| peak > 0.0));
        }
        figures.merge(&acceptance(batches, tally));
        if let Some(joules) = sum(|facts| facts.energy_j) {
            figures.set(metric::ENERGY_J, Some(joules / batches.len() as f64));
            figures.set(metric::ENERGY_PER_REQUEST_J, Some(joules / tally.succeeded as f64));
            figures.set(metric::OUTPUT_TOKENS_PER_J, tally.total(metric::OUTPUT_TOKENS).map(|tokens| tokens / joules));
        }
        for name in self.of_a_client.iter().filter(|name| metric::at(Level::Case).any(|known| known.name == **name)) {
            figures.remove(name);
            figures.set(name, tally.total(name).map(|total| total / tally.succeeded as f64));
        }
        figures
    }
}
