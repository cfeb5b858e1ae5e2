//! Ends a run that its host does not show, and takes that back when the host does.

use anyhow::Result;
use valctl_proto::event::Event;

use super::debts::add_debts;
use super::journal::state_after;
use super::{RunRecord, Store, from_json};
use crate::model::State;

impl Store {
    /// Ends an open run whose journal does not say that it ended. Whatever its owner agreed to stop counts as stopped,
    /// until the host finds it running.
    pub async fn abandon(&self, run: &RunRecord, reason: &str) -> Result<()> {
        if self.run(run.id).await?.state.has_ended() {
            return Ok(());
        }
        let debts = self.agreed_stops(run).await?;
        let mut transaction = self.write().await?;
        let update = "UPDATE runs SET state = 'interrupted', reason = ?, state_seq = cursor_seq + 1 WHERE id = ? AND state IN ('queued', 'waiting', 'running')";
        sqlx::query(update).bind(reason).bind(run.id).execute(&mut *transaction).await?;
        add_debts(&mut transaction, &run.host, &debts).await?;
        Ok(transaction.commit().await?)
    }

    /// Puts a lost run back in the state that its journal last gave it, without the verdict on its part.
    pub async fn reopen(&self, run: i64) -> Result<()> {
        let mut transaction = self.write().await?;
        let select =
            "SELECT seq, json FROM events WHERE run = ? AND kind IN ('queued', 'waiting', 'running') ORDER BY seq DESC";
        let last: Option<(i64, String)> = sqlx::query_as(select).bind(run).fetch_optional(&mut *transaction).await?;
        let (seq, event) = last.map(|(seq, json)| (seq, from_json::<Event>(&json))).unzip();
        let (state, reason) = event.transpose()?.as_ref().and_then(state_after).unwrap_or((State::Queued, None));
        let update = "UPDATE runs SET state = ?1, reason = ?2, state_seq = ?3, notified_seq = ?3, verdict = NULL, cleaned = 0 \
                      WHERE id = ?4 AND state_seq > cursor_seq";
        let update = sqlx::query(update).bind(state.to_string()).bind(reason).bind(seq.unwrap_or(0)).bind(run);
        if update.execute(&mut *transaction).await?.rows_affected() > 0 {
            sqlx::query("DELETE FROM judgements WHERE run = ?").bind(run).execute(&mut *transaction).await?;
        }
        Ok(transaction.commit().await?)
    }
}
