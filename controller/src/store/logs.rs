//! Reads what a run's processes printed.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use anyhow::Result;
use futures_util::TryStreamExt;
use sqlx::Row;
use valctl_proto::event::Process;

use super::{Store, from_json};

/// Of at most 256 KiB each.
const CHUNKS_AT_ONCE: i64 = 16;

/// A place in a run's logs, which come one process after another.
pub struct LogCursor {
    run: i64,
    seq: i64,
    process: Option<u32>,
}

/// A place in one process's log. The default is its start.
#[derive(Clone, Copy, Default)]
pub struct LogPlace {
    t_us: i64,
    row: i64,
}

pub struct LogChunk {
    /// The variant or step, where another process begins.
    pub begins: Option<String>,
    pub bytes: Vec<u8>,
}

impl LogCursor {
    pub fn after(run: i64, seq: i64) -> Self {
        LogCursor { run, seq, process: None }
    }

    /// The next few chunks; none if there are no more for now.
    pub async fn next(&mut self, store: &Store) -> Result<Vec<LogChunk>> {
        let query =
            sqlx::query_as("SELECT seq, process, bytes FROM logs WHERE run = ? AND seq > ? ORDER BY seq LIMIT ?");
        let rows: Vec<(i64, u32, Vec<u8>)> =
            query.bind(self.run).bind(self.seq).bind(CHUNKS_AT_ONCE).fetch_all(&store.pool).await?;
        let mut chunks = Vec::new();
        for (seq, process, bytes) in rows {
            let mut begins = None;
            if self.process.replace(process) != Some(process) {
                let started = store.process(self.run, seq, process).await?;
                begins = Some(started.map(|started| started.role.name().to_owned()).unwrap_or_default());
            }
            self.seq = seq;
            chunks.push(LogChunk { begins, bytes });
        }
        Ok(chunks)
    }
}

impl Store {
    /// The process with that number, which was started before record `before`.
    async fn process(&self, run: i64, before: i64, number: u32) -> Result<Option<Process>> {
        let sql = "SELECT json ->> 'process_started' FROM events WHERE run = ? AND seq < ? AND kind = 'process_started' \
                   AND json ->> '$.process_started.process' = ? ORDER BY seq DESC LIMIT 1";
        let json: Option<String> =
            sqlx::query_scalar(sql).bind(run).bind(before).bind(number).fetch_optional(&self.pool).await?;
        json.map(|json| from_json(&json)).transpose()
    }

    /// Each process that has printed something, in order: its step or variant, its number, and the size of its log.
    pub async fn logs_of(&self, run: i64) -> Result<Vec<(String, u32, u64)>> {
        let sizes = sqlx::query_as("SELECT process, sum(length(bytes)) FROM logs WHERE run = ? GROUP BY process");
        let sizes: HashMap<u32, u64> = sizes.bind(run).fetch_all(&self.pool).await?.into_iter().collect();
        let select =
            "SELECT json ->> 'process_started' FROM events WHERE run = ? AND kind = 'process_started' ORDER BY seq";
        let mut logs = Vec::new();
        for json in sqlx::query_scalar::<_, String>(select).bind(run).fetch_all(&self.pool).await? {
            let Process { role, process, .. } = from_json(&json)?;
            logs.extend(sizes.get(&process).map(|&size| (role.name().to_owned(), process, size)));
        }
        Ok(logs)
    }

    /// Shows `visit` what one process printed after `place`, and gives the place where that ends.
    pub async fn each_log_chunk(
        &self,
        run: i64,
        process: u32,
        mut place: LogPlace,
        mut visit: impl FnMut(&[u8]),
    ) -> Result<LogPlace> {
        let select = "SELECT bytes, t_us, rowid FROM logs WHERE run = ? AND process = ? AND (t_us, rowid) > (?, ?) \
            ORDER BY t_us, rowid";
        let mut rows = sqlx::query(select).bind(run).bind(process).bind(place.t_us).bind(place.row).fetch(&self.pool);
        while let Some(row) = rows.try_next().await? {
            visit(row.get(0));
            place = LogPlace { t_us: row.get(1), row: row.get(2) };
        }
        Ok(place)
    }

    /// The last `bytes` or so that a process printed within a span of time.
    pub async fn log_tail(
        &self,
        run: i64,
        process: u32,
        span_us: RangeInclusive<u64>,
        bytes: usize,
    ) -> Result<Vec<u8>> {
        let query = sqlx::query_scalar(
            "SELECT bytes FROM logs WHERE run = ? AND process = ? AND t_us BETWEEN ? AND ? ORDER BY t_us DESC, rowid DESC",
        );
        let bound = |t_us: &u64| i64::try_from(*t_us).unwrap_or(i64::MAX);
        let mut rows =
            query.bind(run).bind(process).bind(bound(span_us.start())).bind(bound(span_us.end())).fetch(&self.pool);
        let mut chunks = Vec::<Vec<u8>>::new();
        let mut size = 0;
        while size < bytes
            && let Some(chunk) = rows.try_next().await?
        {
            chunks.push(chunk);
            size += chunks.last().map_or(0, Vec::len);
        }
        chunks.reverse();
        Ok(chunks.concat().split_off(size.saturating_sub(bytes)))
    }
}
