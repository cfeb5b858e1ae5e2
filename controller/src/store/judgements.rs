//! Verdicts, and the notes that people add to them.

use anyhow::Result;

use super::{Store, Stored, from_json, to_json};
use crate::results::{RunResult, name_of};
use crate::text::now;

impl Store {
    /// Adds a judgement, and with `edited` the plan that it was made under.
    pub async fn add_judgement(&self, result: &RunResult, edited: Option<&Stored>) -> Result<()> {
        let mut transaction = self.write().await?;
        let verdict = result.verdict.map(name_of);
        let insert = sqlx::query("INSERT INTO judgements (run, judged_at, verdict, result) VALUES (?, ?, ?, ?)");
        insert.bind(result.id).bind(now()).bind(&verdict).bind(to_json(result)).execute(&mut *transaction).await?;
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
        let latest =
            sqlx::query_scalar("SELECT result FROM judgements WHERE run = ? ORDER BY id DESC LIMIT 1").bind(run);
        let mut result: Option<RunResult> =
            latest.fetch_optional(&self.pool).await?.map(|json: String| from_json(&json)).transpose()?;
        result.iter_mut().flat_map(RunResult::paths_mut).for_each(|path| *path = self.artifacts.relocate(path));
        Ok(result)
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
