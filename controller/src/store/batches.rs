//! The hosts that a `launch --each` was for, and those of them that gave no run.

use anyhow::Result;
use serde::{Deserialize, Serialize};
use sqlx::Row;

use super::{RunRecord, Selection, Store, from_json, to_json};
use crate::error::Described;
use crate::plan::Plan;

/// The first format of the database that has the table.
const WITH_BATCH_HOSTS: i64 = 3;
const WITH_SENDERS: i64 = 5;
const CUT_SHORT: &str = "state IN ('cancelled', 'interrupted')";

/// The `--each` that was for a host.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Launch {
    pub batch: String,
    /// The last number that its store had given a run when it began, even if that run was removed.
    pub after_run: i64,
}

/// A host that a launch was for, and that has no run of it.
#[derive(Clone, Serialize)]
pub struct AbsentHost {
    pub host: String,
    pub plan: String,
    #[serde(skip)]
    pub issue: Option<String>,
    pub error: Described,
    #[serde(skip)]
    pub launch: Launch,
    /// Set if it was imported.
    #[serde(skip)]
    pub sender: Option<String>,
}

/// The runs that a command is about, and the hosts that should have had one.
#[derive(Default)]
pub struct Chosen {
    /// Absent when there is no run at all.
    pub runs: Option<Selection>,
    pub absent: Vec<AbsentHost>,
}

impl Store {
    pub async fn begin_batch(&self, batch: &str, plan: &Plan, hosts: &[&str]) -> Result<()> {
        let insert = "INSERT INTO batch_hosts (batch, host, plan, issue, after_run) \
                      SELECT ?, value, ?, ?, coalesce((SELECT seq FROM sqlite_sequence WHERE name = 'runs'), 0) \
                      FROM json_each(?)";
        let insert = sqlx::query(insert).bind(batch).bind(&plan.name).bind(&plan.issue).bind(to_json(&hosts));
        Ok(insert.execute(&self.pool).await.map(drop)?)
    }

    pub async fn explain_absence(&self, batch: &str, host: &str, error: &Described) -> Result<()> {
        let update = sqlx::query("UPDATE batch_hosts SET error = ? WHERE batch = ? AND host = ?");
        Ok(update.bind(to_json(error)).bind(batch).bind(host).execute(&self.pool).await.map(drop)?)
    }

    /// Of one batch, of one issue, or of all. A later run of the plan on that host makes up for an absence, and a later
    /// `--each` of the plan says anew which hosts are meant, unless it is cut short. What is later goes by the numbers
    /// of the store that it was launched from, as archives come in any order.
    pub async fn absent_hosts(&self, batch: Option<&str>, issue: Option<&str>) -> Result<Vec<AbsentHost>> {
        if self.format < WITH_BATCH_HOSTS {
            return Ok(Vec::new());
        }
        let (hosts, number) = match self.format >= WITH_SENDERS {
            true => ("*", "iif(sender IS NULL, id, (SELECT json ->> 'number' FROM imports WHERE run = runs.id))"),
            false => ("*, NULL AS sender", "id"),
        };
        let select = format!(
            "WITH hosts AS (SELECT {hosts} FROM batch_hosts) \
             SELECT * FROM hosts AS meant WHERE (?1 IS NULL OR batch = ?1) AND (?2 IS NULL OR issue = ?2) \
             AND NOT EXISTS (SELECT 1 FROM runs WHERE host = meant.host AND name = meant.plan AND issue IS meant.issue \
                 AND (batch = meant.batch \
                     OR ?1 IS NULL AND NOT {CUT_SHORT} AND {number} > meant.after_run)) \
             AND (?1 IS NOT NULL OR NOT EXISTS (SELECT 1 FROM hosts AS later WHERE later.batch != meant.batch \
                 AND later.sender IS meant.sender AND later.plan = meant.plan AND later.issue IS meant.issue \
                 AND iif(meant.sender IS NULL, later.id > meant.id, later.after_run > meant.after_run) \
                 AND NOT EXISTS (SELECT 1 FROM runs WHERE batch = later.batch AND host = later.host AND {CUT_SHORT}))) \
             ORDER BY id"
        );
        let absent = |row: sqlx::sqlite::SqliteRow| {
            let unheard = || Described {
                kind: "host".into(),
                message: "the launch was stopped, or is still going on, before this host had a run".into(),
            };
            let error = row.get::<Option<&str>, _>("error").map(from_json).transpose()?.unwrap_or_else(unheard);
            let launch = Launch { batch: row.get("batch"), after_run: row.get("after_run") };
            let (host, plan) = (row.get("host"), row.get("plan"));
            Ok(AbsentHost { host, plan, issue: row.get("issue"), error, launch, sender: row.get("sender") })
        };
        sqlx::query(sqlx::AssertSqlSafe(select))
            .bind(batch)
            .bind(issue)
            .fetch_all(&self.pool)
            .await?
            .into_iter()
            .map(absent)
            .collect()
    }

    /// The [`Launch::after_run`] of a run's `--each`.
    pub async fn launched_after(&self, run: &RunRecord) -> Result<Option<i64>> {
        let select = sqlx::query_scalar("SELECT after_run FROM batch_hosts WHERE batch = ? AND host = ?");
        Ok(select.bind(&run.batch).bind(&run.host).fetch_optional(&self.pool).await?)
    }

    /// People's notes on a run and, on the first of a batch, how many hosts have no run.
    pub async fn notes_on(&self, run: &RunRecord) -> Result<Vec<String>> {
        Ok(self.notes(run.id).await?.into_iter().chain(self.note_on_absent_hosts(run).await?).collect())
    }

    async fn note_on_absent_hosts(&self, run: &RunRecord) -> Result<Option<String>> {
        let Some(batch) = &run.batch else { return Ok(None) };
        if self.format < WITH_BATCH_HOSTS || run.is_imported() {
            return Ok(None);
        }
        let select =
            "SELECT (SELECT count(*) FROM batch_hosts WHERE batch = ?1), count(*), min(id) FROM runs WHERE batch = ?1";
        let (hosts, runs, first): (i64, i64, i64) = sqlx::query_as(select).bind(batch).fetch_one(&self.pool).await?;
        let note = format!("This launch was for {hosts} hosts, of which {} gave no result.", hosts - runs);
        Ok((first == run.id && runs < hosts).then_some(note))
    }

    /// An issue's runs, or one run, or else those of the last launch.
    pub async fn choose(&self, run: Option<&str>, issue: Option<&str>) -> Result<Chosen> {
        let mut selection = Selection { issue: issue.map(|issue| issue.trim().to_owned()), ..Selection::default() };
        match (run, issue) {
            (_, Some(_)) => {}
            (Some(name), None) => selection.id = Some(self.find_run(name).await?.id),
            (None, None) => {
                let last = self.runs(&Selection { newest: Some(1), ..Selection::default() }).await?.pop();
                let own = if self.format >= WITH_SENDERS { "AND sender IS NULL" } else { "" };
                let select =
                    format!("SELECT batch FROM batch_hosts WHERE after_run >= ? {own} ORDER BY id DESC LIMIT 1");
                let later = sqlx::query_scalar(sqlx::AssertSqlSafe(select)).bind(last.as_ref().map_or(0, |run| run.id));
                let later =
                    if self.format < WITH_BATCH_HOSTS { None } else { later.fetch_optional(&self.pool).await? };
                selection.batch = later.or(last.as_ref().and_then(|run| run.batch.clone()));
                if selection.batch.is_none() {
                    let Some(last) = last else { return Ok(Chosen::default()) };
                    selection.id = Some(last.id);
                }
            }
        }
        let absent = match selection.id {
            Some(_) => Vec::new(),
            None => self.absent_hosts(selection.batch.as_deref(), selection.issue.as_deref()).await?,
        };
        Ok(Chosen { runs: Some(selection), absent })
    }
}
