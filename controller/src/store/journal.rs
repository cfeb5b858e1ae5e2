//! A run's journal in the database.

use anyhow::{Result, ensure};
use sqlx::{QueryBuilder, Sqlite, SqliteConnection};
use valctl_proto::event::{Ending, Event};
use valctl_proto::host::Holder;
use valctl_proto::record::Record;

use super::debts::add_debts;
use super::runs::no_such_run;
use super::{RunRecord, Store, from_json, open_runs, to_json};
use crate::model::State;

const ROWS_AT_ONCE: usize = 64;

pub struct Entry<'a> {
    pub record: Record<'a>,
    pub event: Event,
}

pub(super) fn state_after(event: &Event) -> Option<(State, Option<String>)> {
    Some(match event {
        Event::Queued { reason } => (State::Queued, Some(reason.to_string())),
        Event::Waiting { holders, .. } => (
            State::Waiting,
            Some(format!("held by {}", holders.iter().map(Holder::label).collect::<Vec<_>>().join(", "))),
        ),
        Event::Running {} => (State::Running, None),
        Event::Served { url, .. } => (State::Running, Some(format!("serving {url}"))),
        Event::Ended { ending: Ending::Finished, reason, .. } => (State::Finished, reason.clone()),
        Event::Ended { ending: Ending::Cancelled, reason, .. } => (State::Cancelled, reason.clone()),
        Event::Ended { ending: Ending::Interrupted, reason, .. } => (State::Interrupted, reason.clone()),
        _ => return None,
    })
}

pub(super) async fn insert_entries(connection: &mut SqliteConnection, run: i64, entries: &[Entry<'_>]) -> Result<()> {
    let mut plain = Vec::new();
    for Entry { record, event } in entries {
        let start = |sql| sqlx::query(sql).bind(run).bind(record.seq as i64).bind(record.t_us as i64);
        let insert = match event {
            Event::Log { process, .. } => {
                start("INSERT INTO logs VALUES (?, ?, ?, ?, ?)").bind(process).bind(record.body)
            }
            Event::Gpu(gpu) => {
                let insert = start("INSERT INTO gpu_samples VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)")
                    .bind(gpu.gpu)
                    .bind(gpu.used_mib)
                    .bind(gpu.own_mib);
                insert
                    .bind(gpu.util_pct)
                    .bind(gpu.power_w)
                    .bind(gpu.temp_c)
                    .bind(gpu.sm_mhz)
                    .bind(gpu.mem_mhz)
                    .bind(gpu.throttle)
            }
            _ => {
                plain.push(record);
                continue;
            }
        };
        insert.execute(&mut *connection).await?;
    }
    for records in plain.chunks(ROWS_AT_ONCE) {
        let mut insert = QueryBuilder::<Sqlite>::new("INSERT INTO events ");
        insert.push_values(records, |mut row, record| {
            let json = String::from_utf8_lossy(record.json).into_owned();
            row.push_bind(run)
                .push_bind(record.seq as i64)
                .push_bind(record.t_us as i64)
                .push_bind(record.kind())
                .push_bind(json);
        });
        insert.build().execute(&mut *connection).await?;
    }

    Ok(())
}

impl Store {
    /// Stores the entries that are new, and the cursor after them, in one transaction. `end` is the offset that follows
    /// them.
    pub async fn ingest(&self, run: &RunRecord, entries: &[Entry<'_>], end: u64) -> Result<()> {
        let mut transaction = self.write().await?;
        let stored: u64 = sqlx::query_scalar("SELECT cursor_seq FROM runs WHERE id = ?")
            .bind(run.id)
            .fetch_optional(&mut *transaction)
            .await?
            .ok_or_else(|| no_such_run(run.id))?;
        let new = &entries[entries.iter().take_while(|entry| entry.record.seq <= stored).count()..];
        let Some(last) = new.last() else { return Ok(()) };
        let before = [stored].into_iter().chain(new.iter().map(|entry| entry.record.seq));
        for (before, Entry { record, .. }) in before.zip(new).filter(|(before, entry)| entry.record.seq != before + 1) {
            ensure!(record.seq > before, "the host's journal goes back after record {before}");
            let gap = to_json(&Event::Gap { records: record.seq - before - 1 });
            let insert = sqlx::query("INSERT INTO events VALUES (?, ?, ?, 'gap', ?)").bind(run.id);
            insert.bind(before as i64 + 1).bind(record.t_us as i64).bind(gap).execute(&mut *transaction).await?;
        }

        insert_entries(&mut transaction, run.id, new).await?;
        if let Some((seq, (state, reason))) =
            new.iter().rev().find_map(|entry| Some((entry.record.seq, state_after(&entry.event)?)))
        {
            let update = sqlx::query("UPDATE runs SET state = ?, reason = ?, state_seq = ? WHERE id = ?");
            update
                .bind(state.to_string())
                .bind(reason)
                .bind(seq as i64)
                .bind(run.id)
                .execute(&mut *transaction)
                .await?;
        }
        if let Event::Ended { debts, .. } = &last.event {
            add_debts(&mut transaction, &run.host, debts).await?;
            let update = "UPDATE runs SET state = 'interrupted', reason = 'its journal on the host is damaged' \
                          WHERE id = ?1 AND EXISTS (SELECT 1 FROM events WHERE run = ?1 AND kind = 'gap')";
            sqlx::query(update).bind(run.id).execute(&mut *transaction).await?;
            open_runs::remove(&self.dir, run.id);
        }
        let update = sqlx::query("UPDATE runs SET cursor_seq = ?, cursor_offset = ? WHERE id = ?");
        update.bind(last.record.seq as i64).bind(end as i64).bind(run.id).execute(&mut *transaction).await?;
        Ok(transaction.commit().await?)
    }

    /// Shows `visit` each event after record `after` with its time, and gives the number of the last. Logs and GPU
    /// samples are left out.
    pub async fn each_event(&self, run: i64, mut after: i64, mut visit: impl FnMut(u64, Event)) -> Result<i64> {
        loop {
            // Rows cross from SQLite's thread one by one, so a page of them is sent as one.
            let page = "SELECT max(seq), group_concat(t_us || ' ' || json, char(10) ORDER BY seq) FROM (SELECT * FROM events WHERE run = ? AND seq > ? ORDER BY seq LIMIT 500)";
            let (Some(last), Some(lines)): (Option<i64>, Option<String>) =
                sqlx::query_as(page).bind(run).bind(after).fetch_one(&self.pool).await?
            else {
                return Ok(after);
            };
            for (t_us, json) in lines.lines().filter_map(|line| line.split_once(' ')) {
                visit(t_us.parse()?, from_json(json)?);
            }
            after = last;
        }
    }

    /// The event that gave the run its state.
    pub async fn state_event(&self, run: &RunRecord) -> Result<Option<Event>> {
        let query =
            sqlx::query_scalar("SELECT json FROM events WHERE run = ? AND seq = ?").bind(run.id).bind(run.state_seq);
        query.fetch_optional(&self.pool).await?.map(|json: String| from_json(&json)).transpose()
    }

    /// What the journal says of holders being stopped and started.
    pub async fn holder_events(&self, run: i64) -> Result<Vec<Event>> {
        let select =
            "SELECT json FROM events WHERE run = ? AND kind IN ('holder_stopped', 'holder_restored') ORDER BY seq";
        let rows: Vec<String> = sqlx::query_scalar(select).bind(run).fetch_all(&self.pool).await?;
        rows.iter().map(|json| from_json(json)).collect()
    }

    /// Each step and variant with its latest process, in the order in which they ran.
    pub async fn last_processes(&self, run: i64) -> Result<Vec<(String, u32)>> {
        let sql = "SELECT coalesce(json ->> '$.process_started.role.variant', json ->> '$.process_started.role.step') AS name, \
                   max(json ->> '$.process_started.process') AS last FROM events \
                   WHERE run = ? AND kind = 'process_started' AND name IS NOT NULL GROUP BY name ORDER BY last";
        Ok(sqlx::query_as(sql).bind(run).fetch_all(&self.pool).await?)
    }
}
