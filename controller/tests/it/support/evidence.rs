//! A workstation's database, read behind valctl's back so that it can be set against a host's journal.

use std::collections::{HashMap, HashSet};

use sqlx::sqlite::{SqliteConnectOptions, SqliteRow};
use sqlx::{ConnectOptions, Connection, Row};
use valctl_proto::event::Event;
use valctl_proto::record;

use super::Workstation;

#[derive(Clone, Debug)]
pub struct StoredRun {
    pub uuid: String,
    pub state: String,
    pub reason: Option<String>,
    pub verdict: Option<String>,
}

/// A record's number, its time, and its JSON or log bytes. A GPU sample is stored in columns, and has neither.
pub type StoredRecord = (u64, u64, Vec<u8>);

/// Whether one of these is the reply to a request.
pub fn has_a_sample(records: &[StoredRecord]) -> bool {
    records.iter().any(|(.., json)| json.starts_with(b"{\"sample\""))
}

impl Workstation {
    pub fn query(&self, sql: &'static str, run: i64) -> Vec<SqliteRow> {
        let rows = async {
            let mut database = SqliteConnectOptions::new().filename(self.path("valctl/valctl.db")).connect().await?;
            let rows = sqlx::query(sql).bind(run).fetch_all(&mut database).await;
            database.close().await.and(rows)
        };
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(rows).unwrap()
    }

    /// As the database has it now. Unlike a command, this does not catch up with the host.
    pub fn stored_run(&self, id: i64) -> Option<StoredRun> {
        let row = self.query("SELECT uuid, state, reason, verdict FROM runs WHERE id = ?", id).pop()?;
        Some(StoredRun { uuid: row.get(0), state: row.get(1), reason: row.get(2), verdict: row.get(3) })
    }

    /// Every file of the artifact store.
    pub fn artifacts(&self) -> Vec<std::path::PathBuf> {
        let entries = walkdir::WalkDir::new(self.path("valctl/artifacts")).sort_by_file_name().into_iter().flatten();
        entries.filter(|entry| entry.file_type().is_file()).map(|entry| entry.into_path()).collect()
    }

    pub fn stored_records(&self, run: i64) -> Vec<StoredRecord> {
        let sql = "SELECT seq, t_us, CAST(json AS BLOB) FROM events WHERE run = ?1 \
                   UNION ALL SELECT seq, t_us, bytes FROM logs WHERE run = ?1 \
                   UNION ALL SELECT seq, t_us, x'' FROM gpu_samples WHERE run = ?1 ORDER BY seq";
        self.query(sql, run).iter().map(|row| (row.get(0), row.get(1), row.get(2))).collect()
    }

    /// Asserts that the database holds exactly this journal, and that the journal itself says nothing twice.
    #[track_caller]
    pub fn assert_holds_journal(&self, run: i64, journal: &[u8]) {
        assert_eq!(record::records(journal).map(|record| record.size()).sum::<usize>(), journal.len(), "a torn tail");
        let mut logged = HashMap::new();
        let mut said = HashSet::new();
        let mut expected = Vec::new();
        let count = record::records(journal).count() as u64;
        for (record, due) in record::records(journal).zip(1..) {
            assert_eq!(record.seq, due);
            assert_eq!(record.kind() == "ended", due == count, "the end comes last, and only then");
            let mut once = |fact: String| assert!(said.insert(fact.clone()), "journalled twice: {fact}");
            let content = match record.event().unwrap() {
                Event::Log { process, offset } => {
                    let so_far = logged.insert(process, offset + record.body.len() as u64);
                    assert_eq!(so_far.unwrap_or(0), offset, "a gap or a repeat in the log of process {process}");
                    record.body
                }
                Event::Gpu(_) => &[],
                Event::Sample(sample) => {
                    once(format!("sample {} of {}, {}", sample.index, sample.variant, sample.case));
                    record.json
                }
                Event::ProcessEnded { process, .. } => {
                    once(format!("the end of process {process}"));
                    record.json
                }
                _ => record.json,
            };
            expected.push((record.seq, record.t_us, content.to_vec()));
        }
        let stored = self.stored_records(run);
        assert!(stored == expected, "the database's {} records are not the journal's {count}", stored.len());
    }
}
