//! Folds a run's stored journal into evidence, going on from where it last stopped.

use std::sync::Arc;

use anyhow::Result;

use super::logs::{self, LogFigures};
use crate::judge::evidence::Evidence;
use crate::plan::Plan;
use crate::store::{RunRecord, Store};

#[derive(Default)]
pub struct EvidenceReader {
    /// What has been read. It is absent before the first reading, and after one that failed.
    so_far: Option<SoFar>,
}

#[derive(Default)]
struct SoFar {
    evidence: Arc<Evidence>,
    /// The last event that the evidence holds.
    seq: i64,
    logs: LogFigures,
}

impl EvidenceReader {
    pub async fn catch_up(&mut self, store: &Store, run: &RunRecord, plan: &Plan) -> Result<Arc<Evidence>> {
        // If an earlier judging still holds the evidence, this one begins anew.
        let unshared = self.so_far.take().filter(|so_far| Arc::strong_count(&so_far.evidence) == 1);
        let mut so_far = unshared.unwrap_or_default();
        let evidence = Arc::get_mut(&mut so_far.evidence).expect("nobody else holds it");
        so_far.seq = store.each_event(run.id, so_far.seq, |t_us, event| evidence.add(t_us, event, plan)).await?;
        for start in evidence.variants.values_mut().flatten() {
            if start.to_us.is_some() && !start.gpus.is_empty() && start.highest_utilisation.is_none() {
                start.highest_utilisation = store.highest_utilisation(run.id, start).await?;
            }
        }
        so_far.logs.catch_up(evidence, store, run, plan).await?;
        logs::explain_failures(evidence, store, run.id, plan).await?;
        Ok(self.so_far.insert(so_far).evidence.clone())
    }
}
