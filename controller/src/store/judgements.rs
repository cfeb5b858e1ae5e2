//! Verdicts, and the notes that people add to them.

use std::collections::HashMap;

use anyhow::Result;
use futures_util::TryStreamExt;
use sqlx::Row;
use valctl_proto::job::Job;

use super::runs::no_such_run;
use super::{RunRecord, Store, from_json, to_json};
use crate::judge::runs::identity::{RunIdentity, note_work};
use crate::model::{Outline, Reasons, RunResult, ScorerFigures};
use crate::plan::{Overrides, StoredPlan};
use crate::text::now;

impl Store {
    /// Adds a judgement, and with `edited` the plan that it was made under.
    pub async fn add_judgement(&self, result: &RunResult, edited: Option<&StoredPlan>) -> Result<()> {
        let mut transaction = self.write().await?;
        let verdict = result.verdict.map(|verdict| verdict.to_string());
        let update = sqlx::query("UPDATE runs SET verdict = ? WHERE id = ?").bind(&verdict).bind(result.id);
        if update.execute(&mut *transaction).await?.rows_affected() == 0 {
            return Err(no_such_run(result.id));
        }
        let insert = sqlx::query(
            "INSERT INTO judgements (run, judged_at, verdict, result, reasons, scored) VALUES (?, ?, ?, ?, ?, ?)",
        );
        insert
            .bind(result.id)
            .bind(now())
            .bind(&verdict)
            .bind(to_json(result))
            .bind(to_json(&Reasons::of(result)))
            .bind(to_json(&result.scored))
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
        self.judgement_as_of(run, i64::MAX).await
    }

    /// The number of the newest judgement of any run, or 0.
    pub async fn last_judgement(&self) -> Result<i64> {
        Ok(sqlx::query_scalar("SELECT coalesce(max(id), 0) FROM judgements").fetch_one(&self.pool).await?)
    }

    /// The run's judgement at the time when [`Store::last_judgement`] gave `last`.
    pub async fn judgement_as_of(&self, run: i64, last: i64) -> Result<Option<RunResult>> {
        let select = "SELECT * FROM judgements WHERE run = ? AND id <= ? ORDER BY id DESC LIMIT 1";
        let latest = sqlx::query(select).bind(run).bind(last);
        let Some(row) = latest.fetch_optional(&self.pool).await? else { return Ok(None) };
        let mut result: RunResult = from_json(row.get("result"))?;
        for path in result.paths_mut() {
            *path = self.artifacts.relocate(path);
        }
        let reasons: Option<Reasons> = match row.try_get("reasons") {
            Ok(Some(reasons)) => Some(from_json(reasons)?),
            _ => None,
        };
        crate::model::upgrade::stored_result(&mut result, reasons.as_ref());
        match reasons {
            Some(reasons) => reasons.give_to(&mut result),
            // Before format 4, a verdict was stored without its reasons.
            None => crate::judge::explain(&mut result),
        }
        Ok(Some(result))
    }

    /// The latest judgements of these runs, without their figures, samples and comparisons.
    pub async fn outlines(&self, runs: &[RunRecord]) -> Result<HashMap<i64, RunResult>> {
        let select = "SELECT key, (SELECT result FROM judgements WHERE run = value ORDER BY id DESC LIMIT 1) AS result \
                      FROM json_each(?) WHERE result IS NOT NULL";
        let ids = to_json(&Vec::from_iter(runs.iter().map(|run| run.id)));
        let mut rows = sqlx::query(select).bind(ids).fetch(&self.pool);
        let mut outlines = HashMap::new();
        while let Some(row) = rows.try_next().await? {
            let run = &runs[row.get::<u32, _>("key") as usize];
            outlines.insert(run.id, from_json::<Outline>(row.get("result"))?.fill(run.head()));
        }
        Ok(outlines)
    }

    /// What the plans of these runs say of their vars and models. It also notes each case's work in the runs.
    pub async fn identify(&self, runs: &mut HashMap<i64, RunResult>) -> Result<HashMap<i64, RunIdentity>> {
        let select = "SELECT run, source, overrides, resolved -> '$.job' AS job FROM plans \
                      WHERE run IN (SELECT value FROM json_each(?))";
        let ids = to_json(&Vec::from_iter(runs.keys()));
        let mut rows = sqlx::query(select).bind(ids).fetch(&self.pool);
        let mut identities = HashMap::new();
        while let Some(row) = rows.try_next().await? {
            let overrides: Overrides = from_json(row.get("overrides"))?;
            let job: Job = from_json(row.get("job"))?;
            let Some(run) = runs.get_mut(&row.get::<i64, _>("run")) else { continue };
            note_work(run, &job);
            let identity = RunIdentity::new(row.get("source"), &overrides.vars, &job.variants).with_models_of(run);
            identities.insert(run.id, identity);
        }
        Ok(identities)
    }

    /// A text that changes whenever a run is added, judged, annotated or removed, or a holder is stopped or restored.
    pub async fn stamp(&self) -> Result<String> {
        let select = "SELECT json_array((SELECT count(*) || ' ' || max(id) FROM runs), (SELECT max(id) FROM judgements), \
                      (SELECT max(id) FROM notes), (SELECT count(*) FROM debts), (SELECT max(id) FROM batch_hosts))";
        Ok(sqlx::query_scalar(select).fetch_one(&self.pool).await?)
    }

    pub async fn all_notes(&self) -> Result<HashMap<i64, Vec<String>>> {
        let mut notes: HashMap<i64, Vec<String>> = HashMap::new();
        for (run, text) in sqlx::query_as("SELECT run, text FROM notes ORDER BY id").fetch_all(&self.pool).await? {
            notes.entry(run).or_default().push(text);
        }
        Ok(notes)
    }

    /// What the scorers printed for the latest judgement, if that kept it.
    pub async fn scored(&self, run: i64) -> Result<Option<Vec<ScorerFigures>>> {
        let latest = sqlx::query("SELECT * FROM judgements WHERE run = ? ORDER BY id DESC LIMIT 1").bind(run);
        let row = latest.fetch_one(&self.pool).await?;
        row.try_get::<&str, _>("scored").ok().filter(|json| !json.is_empty()).map(from_json).transpose()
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
