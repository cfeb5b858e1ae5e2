//! The workstation's evidence: one SQLite database and a folder of artifacts. Any number of processes may share them.

mod artifacts;
mod batches;
mod citations;
mod curves;
mod debts;
mod imports;
mod journal;
mod journal_mode;
mod judgements;
mod logs;
mod lost;
mod measurements;
mod migrations;
pub mod open_runs;
mod pins;
mod proof;
mod removal;
mod runs;
mod utilisation;

use std::fs::{File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use sqlx::migrate::MigrateError;
use sqlx::sqlite::{SqliteConnectOptions, SqliteLockingMode, SqlitePoolOptions};
use sqlx::{Sqlite, SqlitePool, Transaction};

use crate::error::{TooNew, Unusable, message_of};
use crate::home;
pub use artifacts::{Artifacts, Incoming, digest_of, is_intact};
pub use batches::{AbsentHost, Chosen, Launch};
pub use curves::{Curve, CurvePoint};
pub use imports::{ArrivingRun, JournalLine};
pub use journal::Entry;
pub use logs::{LogCursor, LogPlace};
use migrations::LATEST_FORMAT;
pub use removal::Removal;
pub use runs::{RunLinks, RunRecord, Selection};

const DATABASE: &str = "valctl.db";
/// Whoever holds a lock may be uploading a gigabyte, or running scorers.
const LOCK_PATIENCE: Duration = Duration::from_secs(3600);
/// For another process to finish a transaction or a checkpoint.
const BUSY_PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct Store {
    pool: SqlitePool,
    dir: PathBuf,
    pub artifacts: Artifacts,
    /// Why it is open only for reading.
    pub read_only: Option<Unusable>,
    /// The database's format, which is the latest unless it is open only for reading.
    format: i64,
}

/// On NFS, a lock reaches other machines only if it is on a plain file, opened for the access that it claims.
fn open_lock(path: &Path) -> io::Result<File> {
    File::options().read(true).append(true).create(true).open(path)
}

impl Store {
    /// Only for reading if it cannot be written, as on a full disk.
    pub async fn open(dir: PathBuf) -> Result<Self> {
        match Self::open_for_writing(dir.clone()).await {
            Err(error) if !error.is::<TooNew>() => {
                let cause = Unusable(message_of(&error));
                Self::open_for_reading(dir, cause).await.map_err(|_| error)
            }
            opened => opened,
        }
    }

    fn with(dir: PathBuf, options: SqliteConnectOptions) -> Self {
        let options = options.filename(dir.join(DATABASE)).row_buffer_size(8).busy_timeout(BUSY_PATIENCE);
        let pool = SqlitePoolOptions::new()
            .max_connections(4)
            .test_before_acquire(false)
            .acquire_timeout(Duration::from_secs(300))
            .connect_lazy_with(options);
        Store { pool, artifacts: Artifacts::new(&dir), dir, read_only: None, format: LATEST_FORMAT }
    }

    async fn open_for_writing(dir: PathBuf) -> Result<Self> {
        home::create_private(&dir.join("locks")).context(Unusable("valctl's store cannot be written".into()))?;
        let options = SqliteConnectOptions::new()
            .create_if_missing(true)
            .page_size(16384)
            // A removed run's text does not linger in the pages that stay.
            .pragma("secure_delete", "FAST");
        let options = journal_mode::choose(&dir, options);
        let path = dir.join(DATABASE);
        let store = Self::with(dir, options);
        store.artifacts.sweep();
        let _lock = store.lock("schema").await?;
        match migrations::migrator().run(&store.pool).await {
            Err(MigrateError::VersionMissing(_)) => Err(TooNew(path).into()),
            migrated => migrated.map(|()| store).with_context(|| format!("cannot open {}", path.display())),
        }
    }

    async fn open_for_reading(dir: PathBuf, cause: Unusable) -> Result<Self> {
        let options = SqliteConnectOptions::new().read_only(true);
        let has_content = |end: &str| dir.join(format!("{DATABASE}{end}")).metadata().is_ok_and(|file| file.len() > 0);
        let options = if has_content("-wal") {
            // SQLite reads a write-ahead log without making its index file only in exclusive mode, here without locks.
            options.vfs("unix-none").locking_mode(SqliteLockingMode::Exclusive)
        } else {
            // Beside a rollback journal the database may be half written, which SQLite has to be left to find out.
            options.immutable(!has_content("-journal"))
        };
        let store = Self::with(dir, options);
        let format = sqlx::query_scalar("SELECT max(version) FROM _sqlx_migrations").fetch_one(&store.pool).await?;
        anyhow::ensure!(format <= LATEST_FORMAT, TooNew(store.dir.join(DATABASE)));
        Ok(Store { read_only: Some(cause), format, ..store })
    }

    pub fn check_writable(&self) -> Result<()> {
        self.read_only.clone().map_or(Ok(()), |cause| Err(cause.into()))
    }

    pub async fn close(&self) {
        self.pool.close().await;
    }

    async fn write(&self) -> Result<Transaction<'static, Sqlite>> {
        self.check_writable()?;
        Ok(self.pool.begin_with("BEGIN IMMEDIATE").await?)
    }

    /// Waits until all that is stored would survive a power cut.
    pub async fn sync(&self) -> Result<()> {
        let since = Instant::now();
        // SQLite does not wait for another process's checkpoint. With a rollback journal, there is nothing to do.
        while sqlx::query_scalar::<_, bool>("PRAGMA wal_checkpoint(FULL)").fetch_one(&self.pool).await? {
            anyhow::ensure!(since.elapsed() < BUSY_PATIENCE, "the database is too busy to be synced; try again");
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        Ok(())
    }

    fn lock_file(&self, name: &str) -> Result<File> {
        self.check_writable()?;
        let opened = open_lock(&self.dir.join("locks").join(name));
        opened.with_context(|| Unusable(format!("valctl's store in {} cannot be written", self.dir.display())))
    }

    /// Waits for the lock of that name among the processes that share this store.
    pub async fn lock(&self, name: &str) -> Result<File> {
        let file = self.lock_file(name)?;
        let since = Instant::now();
        while let Err(error) = file.try_lock() {
            if !matches!(error, TryLockError::WouldBlock) || since.elapsed() > LOCK_PATIENCE {
                return Err(Unusable(format!("another valctl here keeps the store locked ({error}); end it")).into());
            }
            tokio::time::sleep((since.elapsed() / 10).clamp(Duration::from_millis(1), Duration::from_millis(100)))
                .await;
        }
        Ok(file)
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
