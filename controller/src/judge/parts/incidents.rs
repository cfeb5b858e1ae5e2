//! Names the machine's own errors and settings beside the failures that they may explain.

use std::ops::RangeInclusive;

use indexmap::IndexSet;
use valctl_proto::event::{FailureKind, Incident};
use valctl_proto::metric::{self, Sensitivity};

use crate::judge::{Judge, Remarks};
use crate::model::{Error, FindingKind, StepResult, Subject, VariantResult, Verdict};
use crate::text::listing;

/// An incident may be journalled this long after the failure that it caused.
const LAG_S: f64 = 1.5;
/// A server may take this long to die of one, or to be given up as hung.
const DYING_S: f64 = 120.0;
const MAX_NAMED: usize = 3;

impl Judge<'_> {
    fn incidents(&self, span_s: RangeInclusive<f64>) -> impl Iterator<Item = Incident> {
        let within = self.evidence.incidents.iter().filter(move |(t_us, _)| span_s.contains(&(*t_us as f64 / 1e6)));
        IndexSet::<Incident>::from_iter(within.map(|&(_, incident)| incident)).into_iter().take(MAX_NAMED)
    }

    fn explain(&self, error: &mut Error, from_s: f64, to_s: f64) {
        // The kernel does not say whom it killed, so that goes only with an error that a kill can cause.
        let has_answered = error.kind == FailureKind::Http;
        let fitting = self.incidents(from_s..=to_s + LAG_S).filter(|&seen| seen != Incident::OomKill || !has_answered);
        let named: Vec<String> = fitting.map(|incident| incident.to_string()).collect();
        if !named.is_empty() {
            error.message = format!("{} ({})", error.message, named.join("; "));
        }
    }

    pub fn name_incidents_of_a_step(&self, step: &mut StepResult) {
        if let Some((error, facts)) = step.error.as_mut().zip(self.evidence.steps.get(&step.name)) {
            self.explain(error, facts.from_us as f64 / 1e6, facts.to_us as f64 / 1e6);
        }
    }

    pub fn name_incidents(&self, variant: &mut VariantResult, remarks: &mut Remarks) {
        if let (Some(error), Some(started_s), Some(ended_s)) = (&mut variant.error, variant.started_s, variant.ended_s)
        {
            self.explain(error, started_s.max(ended_s - DYING_S), ended_s);
        }
        for sample in variant.cases.iter_mut().flat_map(|case| &mut case.samples) {
            if let Some(error) = &mut sample.error {
                self.explain(error, sample.sent_s, sample.done_s);
            }
        }
        for start in self.evidence.starts(&variant.name) {
            // Stopping a server in the middle of its work is reported as an Xid too.
            let stopped_us = start.last_process.and_then(|number| self.evidence.processes.get(&number)?.stopped_us);
            let span_s = start.from_us as f64 / 1e6..=stopped_us.unwrap_or(start.until_us()) as f64 / 1e6;
            for incident in self.incidents(span_s).filter(|&incident| incident != Incident::OomKill) {
                remarks.find(Subject::variant(&variant.name), FindingKind::GpuError, incident.to_string());
            }
        }
    }

    /// Tells of each card that is set up to be slower than its model, also beside each limit on a time that was missed.
    pub fn name_handicaps(&self, variants: &[VariantResult], remarks: &mut Remarks) {
        for gpu in self.evidence.gpus().iter().filter(|gpu| !gpu.handicaps.is_empty()) {
            let handicaps = Vec::from_iter(gpu.handicaps.iter().map(ToString::to_string));
            let fact = format!("GPU {} has {}", gpu.index, listing(&handicaps));
            remarks.caveat(format!("{fact}, so it may be slower than others of its model."));
            for check in &mut remarks.checks {
                let variant = variants.iter().find(|variant| Some(&variant.name) == check.subject.variant.as_ref());
                let ran_on_it = variant.is_some_and(|variant| variant.gpus.contains(&gpu.index));
                let is_a_time = metric::named(&check.metric).sensitivity == Sensitivity::Time;
                if check.outcome == Verdict::Fail && is_a_time && ran_on_it && check.baseline.is_none() {
                    check.add_note(&fact);
                }
            }
        }
    }
}
