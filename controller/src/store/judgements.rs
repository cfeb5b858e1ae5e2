//! Verdicts, and the notes that people add to them.

use anyhow::Result;
use sqlx::Row;

use super::{Store, from_json, to_json};
use crate::model::Reasons;
use crate::model::RunResult;
use crate::plan::StoredPlan;
use crate::text::now;

impl Store {
    /// Adds a judgement, and with `edited` the plan that it was made under.
    pub async fn add_judgement(&self, result: &RunResult, edited: Option<&StoredPlan>) -> Result<()> {
        let mut transaction = self.write().await?;
        let verdict = result.verdict.map(|verdict| verdict.to_string());
        let insert =
            sqlx::query("INSERT INTO judgements (run, judged_at, verdict, result, reasons) VALUES (?, ?, ?, ?, ?)");
        insert
            .bind(result.id)
            .bind(now())
            .bind(&verdict)
            .bind(to_json(result))
            .bind(to_json(&Reasons::of(result)))
            .execute(&mut *transaction)
            .await?;
        sqlx::query("UPDATE runs SET verdict = ? WHERE id = ?")
            .bind(&verdict)
            .bind(result.id)
            .execute(&mut *transaction)
            .await?;
        if let Some(edited) = edited {
            let update = sqlx::query("UPDATE plans SET resolved = ?, baselines = ? WHERE run = ?");
            update
                .bind(to_json(&edited.plan))
                .bind(to_json(&edited.baselines))
                .bind(result.id)
                .execute(&mut *transaction)
                .await?;
        }
        Ok(transaction.commit().await?)
    }

    pub async fn judgement(&self, run: i64) -> Result<Option<RunResult>> {
        let latest = sqlx::query("SELECT * FROM judgements WHERE run = ? ORDER BY id DESC LIMIT 1").bind(run);
        let Some(row) = latest.fetch_optional(&self.pool).await? else { return Ok(None) };
        let mut result: RunResult = from_json(row.get("result"))?;
        for path in result.paths_mut() {
            *path = self.artifacts.relocate(path);
        }
        match row.try_get("reasons") {
            Ok(Some(reasons)) => from_json::<Reasons>(reasons)?.give_to(&mut result),
            // Before format 4, a verdict was stored without its reasons.
            _ => crate::judge::explain(&mut result),
        }
        Ok(Some(result))
    }

    pub async fn add_note(&self, run: i64, text: &str) -> Result<()> {
        let insert = sqlx::query("INSERT INTO notes (run, created_at, text) VALUES (?, ?, ?)");
        Ok(insert.bind(run).bind(now()).bind(text).execute(&self.pool).await.map(drop)?)
    }

    pub async fn notes(&self, run: i64) -> Result<Vec<String>> {
        Ok(sqlx::query_scalar("SELECT text FROM notes WHERE run = ? ORDER BY id")
            .bind(run)
            .fetch_all(&self.pool)
            .await?)
    }
}
