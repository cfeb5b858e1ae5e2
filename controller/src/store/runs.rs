//! Runs and their plans.

use anyhow::Result;
use chrono::{DateTime, SecondsFormat, Utc};
use sqlx::sqlite::SqliteRow;
use sqlx::{QueryBuilder, Row, Sqlite, SqliteConnection};
use valctl_proto::message::Cursor;

use super::{Store, from_json, open_runs, to_json};
use crate::config::{Address, Host};
use crate::error::usage;
use crate::model::{RunResult, State, Verdict};
use crate::plan::{Overrides, StoredPlan};

#[derive(Clone, Debug, Default)]
pub struct RunRecord {
    pub id: i64,
    pub uuid: String,
    pub name: String,
    pub issue: Option<String>,
    pub host: String,
    pub address: Address,
    /// To the microsecond, as nothing else orders the runs that come in archives.
    pub created_at: DateTime<Utc>,
    pub resumed_from: Option<i64>,
    pub batch: Option<String>,
    pub state: State,
    pub reason: Option<String>,
    pub state_seq: i64,
    /// How much of the host's journal is stored here.
    pub cursor: Cursor,
    pub verdict: Option<Verdict>,
    pub cleaned: bool,
    /// Set if it was imported.
    pub sender: Option<String>,
}

impl RunRecord {
    /// The time since it was submitted, which is about what its own clock shows.
    pub fn age_us(&self) -> u64 {
        (Utc::now() - self.created_at).num_microseconds().unwrap_or(0).max(0) as u64
    }

    /// Held while the run is being submitted or judged.
    pub fn lock_name(uuid: &str) -> String {
        format!("run-{}", &uuid[..2])
    }

    /// It counts as ended although its journal has no last record, so a later contact may still find the rest.
    pub fn is_lost(&self) -> bool {
        self.state_seq as u64 > self.cursor.seq
    }

    pub fn is_imported(&self) -> bool {
        self.sender.is_some()
    }

    pub fn may_have_news(&self) -> bool {
        !self.state.has_ended() || self.is_lost()
    }

    /// Its results before anything has been judged.
    pub fn head(&self) -> RunResult {
        let RunRecord {
            id, uuid, sender, name: plan, issue, host, created_at, state, reason, resumed_from, batch, ..
        } = self.clone();
        RunResult {
            id,
            uuid,
            imported: sender.is_some(),
            sender,
            plan,
            issue,
            host,
            created_at,
            state,
            reason,
            resumed_from,
            batch,
            ..RunResult::default()
        }
    }

    pub(super) fn of(row: SqliteRow) -> Result<Self> {
        Ok(RunRecord {
            id: row.get("id"),
            uuid: row.get("uuid"),
            name: row.get("name"),
            issue: row.get("issue"),
            host: row.get("host"),
            address: from_json(row.get("address"))?,
            created_at: row.get::<&str, _>("created_at").parse()?,
            resumed_from: row.get("resumed_from"),
            batch: row.get("batch"),
            state: row.get::<&str, _>("state").parse()?,
            reason: row.get("reason"),
            state_seq: row.get("state_seq"),
            cursor: Cursor { seq: row.get("cursor_seq"), offset: row.get("cursor_offset") },
            verdict: row.get::<Option<&str>, _>("verdict").map(str::parse).transpose()?,
            cleaned: row.get("cleaned"),
            // A database that is open only for reading may be older than this column.
            sender: row.try_get("sender").unwrap_or(None),
        })
    }
}

/// How a run is tied to others.
#[derive(Clone, Copy, Default)]
pub struct RunLinks<'a> {
    pub resumed_from: Option<i64>,
    /// Shared by the runs of one `launch --each`.
    pub batch: Option<&'a str>,
}

/// Which runs. Every condition that is set has to hold.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub id: Option<i64>,
    pub uuid: Option<String>,
    pub issue: Option<String>,
    pub host: Option<String>,
    pub name: Option<String>,
    pub resumed_from: Option<i64>,
    pub batch: Option<String>,
    pub unjudged: bool,
    /// Only those that have no verdict, or are lost.
    pub unsettled: bool,
    /// Only this many of the newest.
    pub newest: Option<u32>,
}

/// Another command may remove a run at any time, so a row that is missing is no fault of the database.
pub(super) fn no_such_run(id: i64) -> anyhow::Error {
    usage(format!("there is no run {id}; `valctl status` lists the runs"))
}

pub(super) fn exact_time(time: DateTime<Utc>) -> String {
    time.to_rfc3339_opts(SecondsFormat::Micros, true)
}

pub(super) async fn insert_plan(connection: &mut SqliteConnection, run: i64, stored: &StoredPlan) -> Result<()> {
    let insert = sqlx::query("INSERT INTO plans VALUES (?, ?, ?, ?, ?)")
        .bind(run)
        .bind(&stored.source)
        .bind(to_json(&stored.overrides));
    insert.bind(to_json(&stored.plan)).bind(to_json(&stored.baselines)).execute(connection).await?;
    Ok(())
}

impl Store {
    /// A new database does not reuse the numbers of a deleted one's open runs, so that `cancel` still finds those.
    pub(super) async fn skip_numbers_of_open_runs(&self, connection: &mut SqliteConnection) -> Result<()> {
        if let Some(highest) = open_runs::highest(&self.dir) {
            let begin = "INSERT INTO sqlite_sequence SELECT 'runs', ? WHERE NOT EXISTS (SELECT 1 FROM sqlite_sequence WHERE name = 'runs')";
            sqlx::query(begin).bind(highest).execute(connection).await?;
        }
        Ok(())
    }

    pub async fn create_run(
        &self,
        uuid: &str,
        host: &Host,
        stored: &StoredPlan,
        links: RunLinks<'_>,
    ) -> Result<RunRecord> {
        self.pin_run(uuid);
        let mut transaction = self.write().await?;
        self.skip_numbers_of_open_runs(&mut transaction).await?;
        let insert = sqlx::query(
            "INSERT INTO runs (uuid, name, issue, host, address, created_at, resumed_from, batch) VALUES (?, ?, ?, ?, ?, ?, ?, ?) RETURNING *",
        );
        let insert = insert
            .bind(uuid)
            .bind(&stored.plan.name)
            .bind(&stored.plan.issue)
            .bind(&host.name)
            .bind(to_json(&host.address))
            .bind(exact_time(Utc::now()))
            .bind(links.resumed_from)
            .bind(links.batch);
        let run = RunRecord::of(insert.fetch_one(&mut *transaction).await?)?;
        insert_plan(&mut transaction, run.id, stored).await?;
        transaction.commit().await?;
        // Not before, or a run that failed to be stored would keep its number and be taken for an open one.
        open_runs::add(&self.dir, &run)?;
        Ok(run)
    }

    /// Oldest first.
    pub async fn runs(&self, selection: &Selection) -> Result<Vec<RunRecord>> {
        let mut query = QueryBuilder::<Sqlite>::new("SELECT * FROM runs WHERE true");
        for (condition, number) in [(" AND id = ", selection.id), (" AND resumed_from = ", selection.resumed_from)] {
            number.map(|number| query.push(condition).push_bind(number));
        }
        for (condition, text) in [
            (" AND uuid = ", &selection.uuid),
            (" AND issue = ", &selection.issue),
            (" AND host = ", &selection.host),
            (" AND name = ", &selection.name),
            (" AND batch = ", &selection.batch),
        ] {
            text.as_ref().map(|text| query.push(condition).push_bind(text));
        }
        query.push(if selection.unjudged { " AND verdict IS NULL" } else { "" });
        query.push(if selection.unsettled { " AND (verdict IS NULL OR state_seq > cursor_seq)" } else { "" });
        query.push(" ORDER BY id DESC LIMIT ").push_bind(selection.newest.map_or(-1, i64::from));
        query.build().fetch_all(&self.pool).await?.into_iter().rev().map(RunRecord::of).collect()
    }

    pub async fn run(&self, id: i64) -> Result<RunRecord> {
        let found = self.runs(&Selection { id: Some(id), ..Selection::default() }).await?.pop();
        found.ok_or_else(|| no_such_run(id))
    }

    pub async fn has_run(&self, id: i64) -> Result<bool> {
        let select = sqlx::query_scalar("SELECT EXISTS (SELECT 1 FROM runs WHERE id = ?)").bind(id);
        Ok(select.fetch_one(&self.pool).await?)
    }

    /// A run as the command line names it: by number, by UUID, or `last`.
    pub async fn find_run(&self, name: &str) -> Result<RunRecord> {
        if name.eq_ignore_ascii_case("last") {
            let newest = self.runs(&Selection { newest: Some(1), ..Selection::default() }).await?.pop();
            return newest.ok_or_else(|| usage("there are no runs yet; start one with `valctl launch PLAN`"));
        }
        if let Ok(uuid) = uuid::Uuid::try_parse(name) {
            let found =
                self.runs(&Selection { uuid: Some(uuid.simple().to_string()), ..Selection::default() }).await?.pop();
            return found
                .ok_or_else(|| usage(format!("there is no run {name} here; `valctl import FILE` adds another's")));
        }
        self.run(name.parse().map_err(|_| usage(format!("{name:?} is not a run; give its number, or `last`")))?).await
    }

    pub async fn plan(&self, run: i64) -> Result<StoredPlan> {
        let row = sqlx::query("SELECT * FROM plans WHERE run = ?").bind(run).fetch_optional(&self.pool).await?;
        let row = row.ok_or_else(|| no_such_run(run))?;
        let plan = from_json(row.get("resolved"))?;
        let overrides = from_json(row.get("overrides"))?;
        let baselines = from_json(row.get("baselines"))?;
        Ok(StoredPlan { plan, source: row.get("source"), overrides, baselines })
    }

    pub async fn overrides(&self, run: i64) -> Result<Overrides> {
        let select = sqlx::query_scalar("SELECT overrides FROM plans WHERE run = ?").bind(run);
        let json: String = select.fetch_optional(&self.pool).await?.ok_or_else(|| no_such_run(run))?;
        from_json(&json)
    }

    /// Says why a run that has no journal yet is queued.
    pub async fn explain_queued(&self, run: i64, reason: &str) -> Result<()> {
        let update = "UPDATE runs SET reason = ? WHERE id = ? AND state = 'queued' AND cursor_seq = 0";
        Ok(sqlx::query(update).bind(reason).bind(run).execute(&self.pool).await.map(drop)?)
    }

    pub async fn mark_cleaned(&self, uuids: &[String]) -> Result<()> {
        let update = "UPDATE runs SET cleaned = 1 WHERE uuid IN (SELECT value FROM json_each(?))";
        sqlx::query(update).bind(to_json(&uuids)).execute(&self.pool).await?;
        let forget = "DELETE FROM removed_runs WHERE uuid IN (SELECT value FROM json_each(?))";
        Ok(sqlx::query(forget).bind(to_json(&uuids)).execute(&self.pool).await.map(drop)?)
    }

    /// The runs that have ended or need their owner since the last call, by whichever process.
    pub async fn take_news(&self) -> Result<Vec<RunRecord>> {
        let update = "UPDATE runs SET notified_seq = state_seq WHERE notified_seq < state_seq AND (state = 'waiting' OR verdict IS NOT NULL) RETURNING *";
        sqlx::query(update).fetch_all(&self.pool).await?.into_iter().map(RunRecord::of).collect()
    }
}
