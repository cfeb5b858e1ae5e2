//! The workstation's evidence: one SQLite database and a folder of artifacts. Any number of processes may share them.

mod artifacts;
mod batches;
mod curves;
mod journal;
mod judgements;
mod logs;
mod runs;

use std::fs::File;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use sqlx::migrate::{MigrateError, Migrator};
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode, SqlitePoolOptions, SqliteSynchronous};
use sqlx::{Sqlite, SqlitePool, Transaction};

use crate::home;
pub use artifacts::{Artifacts, Incoming};
pub use batches::AbsentHost;
pub use curves::{Curve, Reading};
pub use journal::Entry;
pub use logs::LogCursor;
pub use runs::{Origin, Run, Selection, Stored};

static MIGRATIONS: Migrator = sqlx::migrate!("./migrations");

#[derive(Debug, thiserror::Error)]
#[error("{} was written by a newer valctl; upgrade this one to open it. Nothing was changed", .0.display())]
pub struct TooNew(PathBuf);

#[derive(Clone)]
pub struct Store {
    pool: SqlitePool,
    dir: PathBuf,
    pub artifacts: Artifacts,
}

impl Store {
    pub async fn open(dir: PathBuf) -> Result<Self> {
        home::create_private(&dir.join("locks"))?;
        let path = dir.join("valctl.db");
        // A commit that a power cut undoes takes its cursor along, and the host sends those records again.
        let options = SqliteConnectOptions::new()
            .filename(&path)
            .create_if_missing(true)
            .page_size(16384)
            .journal_mode(SqliteJournalMode::Wal)
            .synchronous(SqliteSynchronous::Normal)
            .row_buffer_size(8)
            .busy_timeout(Duration::from_secs(60));
        let pool = SqlitePoolOptions::new()
            .max_connections(4)
            .test_before_acquire(false)
            .acquire_timeout(Duration::from_secs(300))
            .connect_lazy_with(options);
        let store = Store { pool, artifacts: Artifacts::new(dir.join("artifacts")), dir };
        let _lock = store.lock("schema").await?;
        match MIGRATIONS.run(&store.pool).await {
            Err(MigrateError::VersionMissing(_)) => Err(TooNew(path).into()),
            migrated => migrated.map(|()| store).with_context(|| format!("cannot open {}", path.display())),
        }
    }

    pub async fn close(&self) {
        self.pool.close().await;
    }

    async fn write(&self) -> Result<Transaction<'static, Sqlite>> {
        Ok(self.pool.begin_with("BEGIN IMMEDIATE").await?)
    }

    /// Waits until all that is stored would survive a power cut.
    pub async fn sync(&self) -> Result<()> {
        let (busy, _, _): (i64, i64, i64) = sqlx::query_as("PRAGMA wal_checkpoint(FULL)").fetch_one(&self.pool).await?;
        anyhow::ensure!(busy == 0, "the database is too busy to be synced; try again");
        Ok(())
    }

    fn lock_file(&self, name: &str) -> Result<File> {
        let path = self.dir.join("locks").join(name);
        File::options().append(true).create(true).open(&path).with_context(|| format!("cannot open {}", path.display()))
    }

    /// Waits for the lock of that name among the processes that share this store.
    pub async fn lock(&self, name: &str) -> Result<File> {
        let file = self.lock_file(name)?;
        Ok(tokio::task::spawn_blocking(move || file.lock().map(|()| file)).await??)
    }

    pub fn try_lock(&self, name: &str) -> Result<Option<File>> {
        Ok(Some(self.lock_file(name)?).filter(|file| file.try_lock().is_ok()))
    }
}

fn to_json(value: &impl serde::Serialize) -> String {
    serde_json::to_string(value).expect("stored values are plain data")
}

fn from_json<T: serde::de::DeserializeOwned>(text: &str) -> Result<T> {
    serde_json::from_str(text).context("the database holds something that this valctl cannot read; upgrade it")
}
