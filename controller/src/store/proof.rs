//! Checks that a run is wholly stored, as it has to be before the host's copy is deleted.

use std::collections::BTreeSet;

use anyhow::Result;
use valctl_proto::event::Event;

use super::{RunRecord, Store};

impl Store {
    /// The digests of the run's outputs, or nothing unless every record of its journal is here, the last included.
    pub async fn outputs_of_whole_journal(&self, run: &RunRecord) -> Result<Option<BTreeSet<String>>> {
        let mut digests = BTreeSet::new();
        let mut events = 0;
        let mut has_a_gap = false;
        let mut has_an_end = false;
        let note = |_, event| {
            events += 1;
            match event {
                Event::Sample(sample) => digests.extend(sample.digests().cloned()),
                Event::Gap { .. } => has_a_gap = true,
                Event::Ended { .. } => has_an_end = true,
                _ => {}
            }
        };
        self.each_event(run.id, 0, note).await?;
        // Measuring the logs makes SQLite find each row, where counting them would ask only an index.
        let select = "SELECT (SELECT count(length(bytes)) FROM logs WHERE run = ?1) \
                      + (SELECT count(*) FROM gpu_samples WHERE run = ?1)";
        let others: u64 = sqlx::query_scalar(select).bind(run.id).fetch_one(&self.pool).await?;
        let is_whole = events + others == run.cursor.seq && !has_a_gap && (has_an_end || run.cursor.seq == 0);
        Ok(is_whole.then_some(digests))
    }
}
