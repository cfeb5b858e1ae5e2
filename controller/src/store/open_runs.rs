//! A small file for each open run, outside the database, so that `cancel` can find the run when the database fails.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::{RunRecord, to_json};
use crate::config::Address;
use crate::error::Unusable;
use crate::home;

#[derive(Serialize, Deserialize)]
struct OpenRun {
    uuid: String,
    plan: String,
    host: String,
    address: Address,
}

fn path(store: &Path, id: i64) -> PathBuf {
    store.join("open").join(format!("{id}.json"))
}

pub(super) fn add(store: &Path, run: &RunRecord) -> Result<()> {
    home::create_private(&store.join("open"))?;
    let RunRecord { uuid, name, host, address, .. } = run.clone();
    let written = fs::write(path(store, run.id), to_json(&OpenRun { uuid, plan: name, host, address }));
    written.with_context(|| Unusable(format!("valctl's store in {} cannot be written", store.display())))
}

pub(super) fn remove(store: &Path, id: i64) {
    let _ = fs::remove_file(path(store, id));
}

/// As much of the run as it takes to reach it.
pub fn find(store: &Path, id: i64) -> Option<RunRecord> {
    let OpenRun { uuid, plan, host, address } = serde_json::from_slice(&fs::read(path(store, id)).ok()?).ok()?;
    Some(RunRecord { id, uuid, name: plan, host, address, ..RunRecord::default() })
}

pub(super) fn highest(store: &Path) -> Option<i64> {
    let files = fs::read_dir(store.join("open")).ok()?.flatten();
    files.filter_map(|file| file.path().file_stem()?.to_str()?.parse().ok()).max()
}
