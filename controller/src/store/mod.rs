//! The workstation's evidence: one SQLite database and a folder of artifacts. Any number of processes may share them.

mod artifacts;
mod batches;
mod curves;
mod debts;
mod imports;
mod journal;
mod judgements;
mod logs;
mod lost;
mod measurements;
pub mod open_runs;
mod pins;
mod proof;
mod removal;
mod runs;
mod utilisation;

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use sqlx::migrate::{MigrateError, Migrator};
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode, SqliteLockingMode, SqlitePoolOptions, SqliteSynchronous};
use sqlx::{Sqlite, SqlitePool, Transaction};

use crate::error::{TooNew, Unusable, message_of};
use crate::home;
use crate::terminal::say;
pub use artifacts::{Artifacts, Incoming, digest_of, is_intact};
pub use batches::{AbsentHost, Chosen};
pub use curves::{Curve, CurvePoint};
pub use imports::{ArrivingRun, JournalLine};
pub use journal::Entry;
pub use logs::{LogCursor, LogPlace};
pub use removal::Removal;
pub use runs::{RunLinks, RunRecord, Selection};

const DATABASE: &str = "valctl.db";
/// Whoever holds a lock may be uploading a gigabyte, or running scorers.
const LOCK_PATIENCE: Duration = Duration::from_secs(3600);

static MIGRATIONS: Migrator = sqlx::migrate!("./migrations");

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

fn latest_format() -> i64 {
    MIGRATIONS.iter().map(|migration| migration.version).max().unwrap_or(0)
}

/// By the numbers in Linux's `statfs(2)`, and Lustre's and GPFS's own.
fn network_file_system(magic: u32) -> Option<&'static str> {
    Some(match magic {
        0x6969 => "NFS",
        0x517b | 0xff53_4d42 | 0xfe53_4d42 => "SMB",
        0x00c3_6400 => "CephFS",
        0x0bd0_0bd0 => "Lustre",
        0x4750_4653 => "GPFS",
        _ => return None,
    })
}

/// SQLite's write-ahead log needs memory that all its users share, which two machines cannot have.
fn warn_if_shared(dir: &Path) {
    let magic = rustix::fs::statfs(dir).ok().filter(|_| cfg!(target_os = "linux")).map(|disk| disk.f_type as u32);
    if let Some(kind) = magic.and_then(network_file_system) {
        say(&format!(
            "warning: {} is on {kind}, where using it from two machines at once damages the database; set VALCTL_HOME to a folder on a local disk",
            dir.display()
        ));
    }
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
        let options = options.filename(dir.join(DATABASE)).row_buffer_size(8).busy_timeout(Duration::from_secs(60));
        let pool = SqlitePoolOptions::new()
            .max_connections(4)
            .test_before_acquire(false)
            .acquire_timeout(Duration::from_secs(300))
            .connect_lazy_with(options);
        Store { pool, artifacts: Artifacts::new(&dir), dir, read_only: None, format: latest_format() }
    }

    async fn open_for_writing(dir: PathBuf) -> Result<Self> {
        home::create_private(&dir.join("locks")).context(Unusable("valctl's store cannot be written".into()))?;
        warn_if_shared(&dir);
        // A commit that a power cut undoes takes its cursor along, and the host sends those records again.
        let options = SqliteConnectOptions::new()
            .create_if_missing(true)
            .page_size(16384)
            // A removed run's text does not linger in the pages that stay.
            .pragma("secure_delete", "FAST")
            .journal_mode(SqliteJournalMode::Wal)
            .synchronous(SqliteSynchronous::Normal);
        let (path, store) = (dir.join(DATABASE), Self::with(dir, options));
        store.artifacts.sweep();
        let _lock = store.lock("schema").await?;
        match MIGRATIONS.run(&store.pool).await {
            Err(MigrateError::VersionMissing(_)) => Err(TooNew(path).into()),
            migrated => migrated.map(|()| store).with_context(|| format!("cannot open {}", path.display())),
        }
    }

    async fn open_for_reading(dir: PathBuf, cause: Unusable) -> Result<Self> {
        let options = SqliteConnectOptions::new().read_only(true);
        // SQLite reads a write-ahead log without making its index file only in exclusive mode, here without locks.
        let options = match dir.join(format!("{DATABASE}-wal")).metadata().is_ok_and(|log| log.len() > 0) {
            true => options.vfs("unix-none").locking_mode(SqliteLockingMode::Exclusive),
            false => options.immutable(true),
        };
        let store = Self::with(dir, options);
        let format = sqlx::query_scalar("SELECT max(version) FROM _sqlx_migrations").fetch_one(&store.pool).await?;
        anyhow::ensure!(format <= latest_format(), TooNew(store.dir.join(DATABASE)));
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
        let (busy, _, _): (i64, i64, i64) = sqlx::query_as("PRAGMA wal_checkpoint(FULL)").fetch_one(&self.pool).await?;
        anyhow::ensure!(busy == 0, "the database is too busy to be synced; try again");
        Ok(())
    }

    fn lock_file(&self, name: &str) -> Result<File> {
        self.check_writable()?;
        let opened = File::options().append(true).create(true).open(self.dir.join("locks").join(name));
        opened.with_context(|| Unusable(format!("valctl's store in {} cannot be written", self.dir.display())))
    }

    /// Waits for the lock of that name among the processes that share this store.
    pub async fn lock(&self, name: &str) -> Result<File> {
        let (file, since) = (self.lock_file(name)?, Instant::now());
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

#[cfg(test)]
mod tests {
    #[test]
    fn only_file_systems_that_machines_share_are_warned_of() {
        let (nfs, cifs, ext4, tmpfs) = (0x6969, 0xff53_4d42, 0xef53, 0x0102_1994);
        assert_eq!([nfs, cifs, ext4, tmpfs].map(super::network_file_system), [Some("NFS"), Some("SMB"), None, None]);
    }
}
