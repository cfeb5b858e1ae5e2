//! What is still stopped on each host, as far as this workstation knows.

use anyhow::Result;
use valctl_proto::event::Event;
use valctl_proto::host::{Debt, DebtCause};

use super::{RunRecord, Store, from_json, to_json};

impl Store {
    pub async fn debts(&self, host: &str) -> Result<Vec<Debt>> {
        let rows: Vec<String> = sqlx::query_scalar("SELECT json FROM debts WHERE host = ? ORDER BY id")
            .bind(host)
            .fetch_all(&self.pool)
            .await?;
        rows.iter().map(|json| from_json(json)).collect()
    }

    /// A debt for each stop that was agreed to for the run, in case the host has lost its own.
    pub async fn agreed_stops(&self, run: &RunRecord) -> Result<Vec<Debt>> {
        let select = "SELECT json FROM events WHERE run = ? AND kind = 'approved' ORDER BY seq";
        let approved: Vec<String> = sqlx::query_scalar(select).bind(run.id).fetch_all(&self.pool).await?;
        let mut debts = Vec::new();
        for json in approved {
            let Event::Approved { approval } = from_json(&json)? else { continue };
            let agreed_at = chrono::DateTime::parse_from_rfc3339(approval.at()).map_or(0, |time| time.timestamp());
            debts.push(Debt {
                id: format!("{}-{}", run.uuid, debts.len()),
                name: approval.holder().label(),
                holder: approval.holder().clone(),
                gpus: Vec::new(),
                cause: DebtCause::Run { run: run.uuid.clone() },
                since: agreed_at as u64,
                stopping: false,
                start_command: None,
                error: None,
            });
        }
        Ok(debts)
    }

    pub async fn hosts_with_debts(&self) -> Result<Vec<String>> {
        Ok(sqlx::query_scalar("SELECT DISTINCT host FROM debts").fetch_all(&self.pool).await?)
    }

    pub async fn replace_debts(&self, host: &str, debts: &[Debt]) -> Result<()> {
        if self.debts(host).await? == debts {
            return Ok(());
        }
        let mut transaction = self.write().await?;
        sqlx::query("DELETE FROM debts WHERE host = ?").bind(host).execute(&mut *transaction).await?;
        add_debts(&mut transaction, host, debts).await?;
        Ok(transaction.commit().await?)
    }
}

pub(super) async fn add_debts(connection: &mut sqlx::SqliteConnection, host: &str, debts: &[Debt]) -> Result<()> {
    for debt in debts {
        sqlx::query("INSERT OR REPLACE INTO debts VALUES (?, ?, ?)")
            .bind(host)
            .bind(&debt.id)
            .bind(to_json(debt))
            .execute(&mut *connection)
            .await?;
    }
    Ok(())
}
