//! Deletes runs, and gives their disk back.
//!
//! Rows go first, in one transaction, and then the files that no row names. So a kill leaves at most files that nothing
//! uses, and the next removal deletes those.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::LazyLock;

use anyhow::{Context, Result};
use futures_util::TryStreamExt;
use regex::Regex;
use sqlx::{Row, SqliteConnection};

use super::citations::Citations;
use super::{RunRecord, Store, to_json};
use crate::text::regex;

static DIGEST: LazyLock<Regex> = LazyLock::new(|| regex("[0-9a-f]{64}"));

#[derive(Default)]
pub struct Removal {
    pub removed: Vec<RunRecord>,
    /// Each with the reason.
    pub kept: BTreeMap<i64, String>,
}

/// `pinned` has the UUIDs of the runs that other commands are waiting for.
async fn decide(
    connection: &mut SqliteConnection,
    wanted: &BTreeSet<i64>,
    pinned: &HashSet<String>,
) -> Result<Removal> {
    let rows = sqlx::query("SELECT * FROM runs ORDER BY id").fetch_all(&mut *connection).await?;
    let runs = rows.into_iter().map(RunRecord::of).collect::<Result<Vec<_>>>()?;
    let owed = "SELECT json ->> '$.cause.run' AS run FROM debts WHERE run IS NOT NULL";
    let owed: Vec<String> = sqlx::query_scalar(owed).fetch_all(&mut *connection).await?;
    let mut kept = BTreeMap::new();
    for run in runs.iter().filter(|run| wanted.contains(&run.id)) {
        if !run.state.has_ended() {
            kept.insert(run.id, format!("it has not ended; `valctl cancel {}` ends it", run.id));
        } else if owed.contains(&run.uuid) {
            kept.insert(run.id, "something is still stopped for it; see `valctl host restore`".to_owned());
        } else if pinned.contains(&run.uuid) {
            kept.insert(run.id, "another valctl command is still using it".to_owned());
        }
    }
    let staying = runs.iter().map(|run| run.id).filter(|id| !wanted.contains(id) || kept.contains_key(id));
    let needed = Citations::read(connection).await?.needed_by(staying);
    for (cited, run) in needed {
        if wanted.contains(&cited) {
            kept.entry(cited).or_insert_with(|| format!("run {run} cites it"));
        }
    }
    let removed = runs.into_iter().filter(|run| wanted.contains(&run.id) && !kept.contains_key(&run.id)).collect();
    Ok(Removal { removed, kept })
}

impl Store {
    /// What [`Store::remove`] would do.
    pub async fn plan_removal(&self, wanted: &BTreeSet<i64>) -> Result<Removal> {
        let (pinned, _) = self.artifacts.pins.freeze()?;
        decide(&mut *self.pool.acquire().await?, wanted, &pinned).await
    }

    /// Keeps the run from being removed for as long as this process lives.
    pub fn pin_run(&self, uuid: &str) {
        // Where nothing can be written, nothing is removed either.
        let _ = self.artifacts.pins.add(uuid);
    }

    /// Deletes those of the runs that have ended and that are not needed to judge the others again.
    pub async fn remove(&self, wanted: &BTreeSet<i64>) -> Result<Removal> {
        let mut transaction = self.write().await?;
        let (pinned, _) = self.artifacts.pins.freeze()?;
        let removal = decide(&mut transaction, wanted, &pinned).await?;
        let ids = to_json(&Vec::from_iter(removal.removed.iter().map(|run| run.id)));
        for statement in [
            "INSERT OR REPLACE INTO removed_runs SELECT uuid, host, cursor_offset FROM runs WHERE id IN (SELECT value FROM json_each(?1)) AND NOT cleaned",
            // A launch's host is not absent because its run was removed. The launch goes with the last of its runs.
            "DELETE FROM batch_hosts WHERE (batch, host) IN (SELECT batch, host FROM runs WHERE id IN (SELECT value FROM json_each(?1))) \
             OR batch IN (SELECT coalesce(batch, uuid) FROM runs GROUP BY 1 HAVING min(id IN (SELECT value FROM json_each(?1))))",
            // An imported launch that gave no run at all goes with the last of its sender's runs of that issue.
            "DELETE FROM batch_hosts WHERE sender IS NOT NULL AND (SELECT min(runs.id IN (SELECT value FROM json_each(?1))) \
             FROM runs WHERE runs.sender = batch_hosts.sender AND runs.issue IS batch_hosts.issue)",
            "DELETE FROM runs WHERE id IN (SELECT value FROM json_each(?1))",
        ] {
            sqlx::query(statement).bind(&ids).execute(&mut *transaction).await?;
        }
        transaction.commit().await?;
        for run in &removal.removed {
            super::open_runs::remove(&self.dir, run.id);
        }
        Ok(removal)
    }

    /// The removed runs of which the host still has a copy, each with the size of its journal.
    pub async fn removed_runs_on(&self, host: &str) -> Result<Vec<(String, u64)>> {
        let select = sqlx::query_as("SELECT uuid, journal_bytes FROM removed_runs WHERE host = ?");
        Ok(select.bind(host).fetch_all(&self.pool).await?)
    }

    /// Every digest that any run but these names.
    async fn digests_in_use(&self, without: &[i64]) -> Result<HashSet<String>> {
        let select = "SELECT text FROM (SELECT run, json AS text FROM events WHERE kind = 'sample' \
                      UNION ALL SELECT run, resolved FROM plans UNION ALL SELECT run, baselines FROM plans) \
                      WHERE run NOT IN (SELECT value FROM json_each(?))";
        let mut rows = sqlx::query(select).bind(to_json(&without)).fetch(&self.pool);
        let mut digests = HashSet::new();
        while let Some(row) = rows.try_next().await? {
            digests.extend(DIGEST.find_iter(row.get(0)).map(|found| found.as_str().to_owned()));
        }
        Ok(digests)
    }

    /// The number and the size of the files that would be deleted along with these runs.
    pub async fn files_only_of(&self, runs: &[i64]) -> Result<(usize, u64)> {
        let used = self.digests_in_use(runs).await?;
        let unused = self.artifacts.all().filter(|(sha256, _)| !used.contains(sha256));
        let sizes = Vec::from_iter(unused.map(|(_, path)| path.metadata().map_or(0, |file| file.len())));
        Ok((sizes.len(), sizes.iter().sum()))
    }

    /// Deletes the files that no run uses, with their measurements, and gives their number.
    pub async fn delete_unused_files(&self) -> Result<usize> {
        // A power cut must not bring back a run whose files are gone.
        self.sync().await?;
        let (mut used, lock) = self.artifacts.pins.freeze()?;
        used.extend(self.digests_in_use(&[]).await?);
        let unused = Vec::from_iter(self.artifacts.all().filter(|(sha256, _)| !used.contains(sha256)));
        for (_, path) in &unused {
            std::fs::remove_file(path).with_context(|| format!("cannot delete {}", path.display()))?;
        }
        drop(lock);
        let mut keys: Vec<String> = sqlx::query_scalar("SELECT key FROM measurements").fetch_all(&self.pool).await?;
        // A key may end in the digest of the weights that it was measured with.
        keys.retain(|key| DIGEST.find_iter(key).take(2).any(|digest| !used.contains(digest.as_str())));
        let delete = sqlx::query("DELETE FROM measurements WHERE key IN (SELECT value FROM json_each(?))");
        delete.bind(to_json(&keys)).execute(&self.pool).await?;
        Ok(unused.len())
    }

    /// Makes the database's file no larger than its rows need. Only the first time is all of it rewritten.
    pub async fn shrink(&self) -> Result<()> {
        let mut connection = self.pool.acquire().await?;
        let free: i64 = sqlx::query_scalar("PRAGMA freelist_count").fetch_one(&mut *connection).await?;
        let mode: i64 = sqlx::query_scalar("PRAGMA auto_vacuum").fetch_one(&mut *connection).await?;
        if free > 0 {
            let vacuum =
                if mode == 0 { "PRAGMA auto_vacuum = INCREMENTAL; VACUUM" } else { "PRAGMA incremental_vacuum" };
            sqlx::raw_sql(vacuum).execute(&mut *connection).await?;
        }
        Ok(sqlx::raw_sql("PRAGMA wal_checkpoint(TRUNCATE)").execute(&mut *connection).await.map(drop)?)
    }

    /// The bytes of the database and of the outputs.
    pub fn size(&self) -> u64 {
        let database = ["", "-wal"].map(|end| self.dir.join(format!("{}{end}", super::DATABASE)));
        let files = self.artifacts.all().map(|(_, path)| path).chain(database);
        files.filter_map(|path| Some(path.metadata().ok()?.len())).sum()
    }
}
