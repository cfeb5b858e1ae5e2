//! Deletes what the host no longer has to keep.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use valctl_proto::job::Job;
use valctl_proto::message::Reply;

use super::names_in;
use crate::os::files::{entries, read_json};
use crate::state::layout::{RunDir, State};

/// Removes a folder, and gives the bytes that its files had.
fn remove(folder: &Path) -> Result<u64> {
    let files = walkdir::WalkDir::new(folder).into_iter().flatten().filter(|entry| entry.file_type().is_file());
    let bytes = files.filter_map(|entry| entry.metadata().ok()).map(|facts| facts.len()).sum();
    fs::remove_dir_all(folder).with_context(|| format!("cannot remove {}", folder.display()))?;
    Ok(bytes)
}

pub fn runs(state: &State, journal_bytes: BTreeMap<String, u64>) -> Result<Reply> {
    let mut runs = Vec::new();
    let mut bytes = 0;
    for (id, stored) in journal_bytes {
        let run = state.run(&id)?;
        // With its journal gone, nothing says which outputs the workstation lacks.
        let has_unknown_outputs = stored == 0 && !entries(&run.file("artifacts")).is_empty();
        if run.has_ended() && run.journal_bytes() == stored && !has_unknown_outputs {
            bytes += remove(&run.path)?;
            runs.push(id);
        }
    }
    Ok(Reply::Cleaned { runs, bytes, left: names_in(&state.path().join("runs")) })
}

pub fn builds(state: &State) -> Result<Reply> {
    if !state.sources().exists() {
        return Ok(Reply::BuildsRemoved { count: 0, bytes: 0, kept: 0 });
    }
    let _lock = state.lock("sources")?;
    let all: Vec<_> = entries(&state.sources()).iter().flat_map(|repo| entries(&repo.join("builds"))).collect();
    let count = all.iter().filter(|path| path.is_dir()).count();
    let needs_them =
        |run: RunDir| !run.has_ended() && read_json::<Job>(&run.job()).is_ok_and(|job| job.source.is_some());
    if names_in(&state.path().join("runs")).iter().filter_map(|id| state.run(id).ok()).any(needs_them) {
        return Ok(Reply::BuildsRemoved { count: 0, bytes: 0, kept: count });
    }
    // The marks go first, so that a checkout which is half deleted is never taken for built.
    for mark in all.iter().filter(|path| path.is_file()) {
        fs::remove_file(mark)?;
    }
    Ok(Reply::BuildsRemoved { count, bytes: remove(&state.sources())?, kept: 0 })
}
