//! The database's schema, as the steps that lead to it. A step that has been released never changes.

use sqlx::SqlStr;
use sqlx::migrate::{Migration, MigrationType, Migrator};

/// A step's place in this list is the format that it leads to, counting from 1.
const STEPS: [(&str, &str); 5] = [
    ("runs", include_str!("../../migrations/0001_runs.sql")),
    ("batches", include_str!("../../migrations/0002_batches.sql")),
    ("batch hosts", include_str!("../../migrations/0003_batch_hosts.sql")),
    ("measurements", include_str!("../../migrations/0004_measurements.sql")),
    ("imports", include_str!("../../migrations/0005_imports.sql")),
];

pub const LATEST_FORMAT: i64 = STEPS.len() as i64;

pub fn migrator() -> Migrator {
    let migration = |(version, (name, sql)): (i64, (&'static str, &'static str))| {
        Migration::new(version, name.into(), MigrationType::Simple, SqlStr::from_static(sql), false)
    };
    Migrator::with_migrations((1..).zip(STEPS).map(migration).collect())
}
