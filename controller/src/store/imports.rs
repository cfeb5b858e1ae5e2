//! Whole runs on their way out of the database, and into it.

use std::collections::{BTreeMap, HashMap};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use sqlx::{Row, SqliteConnection};
use valctl_proto::event::{Event, GpuSample};
use valctl_proto::record::Record;

use super::journal::insert_entries;
use super::runs::{exact_time, insert_plan, no_such_run};
use super::{AbsentHost, Entry, RunRecord, Store, from_json, to_json};
use crate::model::{Imported, SendersView};
use crate::plan::StoredPlan;

/// A log's record has at most 256 KiB.
const RECORDS_AT_ONCE: usize = 64;

/// One record of a journal, with what a process printed if it is a log's.
#[derive(Serialize, Deserialize)]
pub struct JournalLine<Body> {
    pub t_us: u64,
    pub event: Event,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub printed: Option<Body>,
}

pub struct ArrivingRun {
    /// Its `id`, `resumed_from` and the numbers in its plan are the sender's.
    pub record: RunRecord,
    pub stored: StoredPlan,
    pub notes: Vec<String>,
    /// The hosts that its plan or its issue was also for, and that gave no run.
    pub absent: Vec<AbsentHost>,
    /// See [`Imported::number`].
    pub number: Option<i64>,
    /// See [`Store::launched_after`].
    pub launched_after: Option<i64>,
    pub sender: SendersView,
    /// The UUID of each run that it cites, by the sender's number. Each is stored already, or arrives before it.
    pub cited: BTreeMap<i64, String>,
}

impl Store {
    /// Shows `visit` every record of the run's journal, in order.
    pub async fn each_record(
        &self,
        run: &RunRecord,
        mut visit: impl FnMut(JournalLine<Vec<u8>>) -> Result<()>,
    ) -> Result<()> {
        let mut offsets: HashMap<u32, u64> = HashMap::new();
        for first in (1..=run.cursor.seq as i64).step_by(RECORDS_AT_ONCE) {
            let rows = |select| {
                sqlx::query(select).bind(run.id).bind(first).bind(RECORDS_AT_ONCE as i64).fetch_all(&self.pool)
            };
            let mut page = BTreeMap::<i64, _>::new();
            for row in rows("SELECT * FROM events WHERE run = ?1 AND seq >= ?2 AND seq < ?2 + ?3").await? {
                page.insert(
                    row.get("seq"),
                    JournalLine { t_us: row.get("t_us"), event: from_json(row.get("json"))?, printed: None },
                );
            }
            for row in rows("SELECT * FROM logs WHERE run = ?1 AND seq >= ?2 AND seq < ?2 + ?3 ORDER BY seq").await? {
                let process: u32 = row.get("process");
                let bytes: Vec<u8> = row.get("bytes");
                let offset = offsets.entry(process).or_default();
                let event = Event::Log { process, offset: *offset };
                *offset += bytes.len() as u64;
                page.insert(row.get("seq"), JournalLine { t_us: row.get("t_us"), event, printed: Some(bytes) });
            }
            for row in rows("SELECT * FROM gpu_samples WHERE run = ?1 AND seq >= ?2 AND seq < ?2 + ?3").await? {
                let sample = GpuSample {
                    gpu: row.get("gpu"),
                    used_mib: row.get("used_mib"),
                    own_mib: row.get("own_mib"),
                    util_pct: row.get("util_pct"),
                    power_w: row.get("power_w"),
                    temp_c: row.get("temp_c"),
                    sm_mhz: row.get("sm_mhz"),
                    mem_mhz: row.get("mem_mhz"),
                    throttle: row.get("throttle"),
                };
                page.insert(
                    row.get("seq"),
                    JournalLine { t_us: row.get("t_us"), event: Event::Gpu(sample), printed: None },
                );
            }
            page.into_values().try_for_each(&mut visit)?;
        }
        Ok(())
    }

    /// Adds all of the runs that are not here yet, or none. Gives each one's number here, and whether it is new.
    pub async fn add_imported<Journal: Iterator<Item = Result<JournalLine<String>>>>(
        &self,
        runs: impl Iterator<Item = Result<(ArrivingRun, Journal)>>,
    ) -> Result<Vec<(i64, bool)>> {
        let mut transaction = self.write().await?;
        let mut numbers = Vec::new();
        self.skip_numbers_of_open_runs(&mut transaction).await?;
        for arriving in runs {
            let (mut run, journal) = arriving?;
            if let Some(id) = number_of(&mut transaction, &run.record.uuid).await? {
                insert_absent_hosts(&mut transaction, id, &run.absent).await?;
                numbers.push((id, false));
                continue;
            }
            let id = insert_run(&mut transaction, &mut run).await?;
            insert_absent_hosts(&mut transaction, id, &run.absent).await?;
            let records = insert_journal(&mut transaction, id, journal).await?;
            // Nothing more is awaited from a host, and nobody is to be notified.
            let update = "UPDATE runs SET state_seq = ?1, cursor_seq = ?1, notified_seq = ?1 WHERE id = ?2";
            sqlx::query(update).bind(records as i64).bind(id).execute(&mut *transaction).await?;
            numbers.push((id, true));
        }
        transaction.commit().await?;
        Ok(numbers)
    }

    pub async fn name(&self) -> Result<String> {
        self.check_writable()?;
        Ok(sqlx::query_scalar("SELECT name FROM identity").fetch_one(&self.pool).await?)
    }

    pub async fn imported(&self, run: &RunRecord) -> Result<Option<Imported>> {
        if !run.is_imported() {
            return Ok(None);
        }
        let select = sqlx::query_scalar("SELECT json FROM imports WHERE run = ?").bind(run.id);
        let json: String = select.fetch_optional(&self.pool).await?.ok_or_else(|| no_such_run(run.id))?;
        from_json(&json)
    }
}

async fn number_of(connection: &mut SqliteConnection, uuid: &str) -> Result<Option<i64>> {
    Ok(sqlx::query_scalar("SELECT id FROM runs WHERE uuid = ?").bind(uuid).fetch_optional(connection).await?)
}

async fn insert_run(connection: &mut SqliteConnection, run: &mut ArrivingRun) -> Result<i64> {
    let mut cited = BTreeMap::new();
    for (theirs, uuid) in &run.cited {
        cited.extend(number_of(connection, uuid).await?.map(|here| (*theirs, here)));
    }
    for number in run.stored.plan.rules.cited_runs_mut() {
        *number = cited[number];
    }
    let record = &run.record;
    let insert = "INSERT INTO runs (uuid, name, issue, host, address, created_at, resumed_from, batch, state, reason, cleaned, sender) \
                  VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, 1, ?) RETURNING id";
    let id = sqlx::query_scalar(insert)
        .bind(&record.uuid)
        .bind(&record.name)
        .bind(&record.issue)
        .bind(&record.host)
        .bind(to_json(&record.address))
        .bind(exact_time(record.created_at))
        .bind(record.resumed_from.map(|theirs| cited[&theirs]))
        .bind(&record.batch)
        .bind(record.state.to_string())
        .bind(&record.reason)
        .bind(&record.sender)
        .fetch_one(&mut *connection)
        .await?;
    insert_plan(connection, id, &run.stored).await?;
    for note in &run.notes {
        let insert = sqlx::query("INSERT INTO notes (run, created_at, text) VALUES (?, ?, ?)");
        insert.bind(id).bind(exact_time(record.created_at)).bind(note).execute(&mut *connection).await?;
    }
    if let Some(after_run) = run.launched_after {
        let insert = "INSERT OR IGNORE INTO batch_hosts (batch, host, plan, issue, sender, after_run) \
                      SELECT batch, host, name, issue, sender, ? FROM runs WHERE id = ?";
        sqlx::query(insert).bind(after_run).bind(id).execute(&mut *connection).await?;
    }
    let imported = to_json(&Imported { sender: run.sender.clone(), cited, number: run.number });
    sqlx::query("INSERT INTO imports VALUES (?, ?)").bind(id).bind(imported).execute(connection).await?;
    Ok(id)
}

/// A run that is here already may come again with more of them.
async fn insert_absent_hosts(connection: &mut SqliteConnection, run: i64, absent: &[AbsentHost]) -> Result<()> {
    // It adds nothing if the run has come back to the store that launched it.
    let insert = "INSERT OR IGNORE INTO batch_hosts (batch, host, plan, after_run, error, issue, sender) \
                  SELECT ?, ?, ?, ?, ?, issue, sender FROM runs WHERE id = ? AND sender IS NOT NULL";
    for AbsentHost { host, plan, launch, error, .. } in absent {
        let insert = sqlx::query(insert).bind(&launch.batch).bind(host).bind(plan).bind(launch.after_run);
        insert.bind(to_json(error)).bind(run).execute(&mut *connection).await?;
    }
    Ok(())
}

/// Gives the number of its records.
async fn insert_journal(
    connection: &mut SqliteConnection,
    run: i64,
    mut journal: impl Iterator<Item = Result<JournalLine<String>>>,
) -> Result<u64> {
    let mut seq = 0;
    loop {
        let lines = journal.by_ref().take(RECORDS_AT_ONCE).collect::<Result<Vec<_>>>()?;
        if lines.is_empty() {
            return Ok(seq);
        }
        let texts = Vec::from_iter(lines.iter().map(|line| to_json(&line.event)));
        let mut entries = Vec::new();
        for (line, json) in lines.iter().zip(&texts) {
            seq += 1;
            let body = line.printed.as_deref().unwrap_or_default().as_bytes();
            entries.push(Entry {
                record: Record { seq, t_us: line.t_us, json: json.as_bytes(), body },
                event: line.event.clone(),
            });
        }
        insert_entries(connection, run, &entries).await?;
    }
}
