//! What was stopped for valctl's sake. A debt is on disk before the stop, and stays until the holder is back.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use valctl_proto::host::Debt;

use crate::os::clock::unix_seconds;
use crate::os::files::{damaged, entries, read_json, sync_dir, write_json_synced};
use crate::state::layout::State;
use crate::state::queue;

/// How long a restored holder blocks by being active alone, as it holds no VRAM while it loads.
const LOADING_S: u64 = 15 * 60;
const MARKS_KEPT: usize = 500;

pub fn record(state: &State, debt: &Debt) -> Result<()> {
    write_json_synced(&state.local("debts")?.join(&debt.id), debt)
}

/// Removes a debt's record. It leaves a mark, which tells a settled debt from one whose record was lost.
pub fn forget(state: &State, debt: &Debt) -> Result<()> {
    if let Ok(marks) = state.local("settled") {
        let _ = fs::File::create(marks.join(&debt.id));
        for old in entries(&marks).iter().rev().skip(MARKS_KEPT) {
            let _ = fs::remove_file(old);
        }
    }
    let dir = state.local("debts")?;
    fs::remove_file(dir.join(&debt.id))?;
    Ok(sync_dir(&dir)?)
}

pub fn all(state: &State) -> Result<Vec<Debt>> {
    Ok(entries(&state.local("debts")?).iter().filter_map(|path| read_json(path).ok()).collect())
}

pub fn unreadable(state: &State) -> Result<Vec<PathBuf>> {
    Ok(damaged::<Debt>(&state.local("debts")?))
}

pub fn just_restored(state: &State) -> Vec<Debt> {
    let mut fresh = Vec::new();
    for path in state.local("restored").map(|dir| entries(&dir)).unwrap_or_default() {
        match read_json::<Debt>(&path) {
            Ok(debt) if unix_seconds() < debt.since + LOADING_S => fresh.push(debt),
            _ => drop(fs::remove_file(path)),
        }
    }
    fresh
}

/// Forgets a debt whose holder is back, and notes that the holder may still be loading.
pub(super) fn paid(state: &State, debt: Debt) -> Result<()> {
    // Every look at the GPUs asks a manager about each note, so a holder keeps only its latest.
    for earlier in just_restored(state).iter().filter(|earlier| earlier.name == debt.name) {
        let _ = fs::remove_file(state.local("restored")?.join(&earlier.id));
    }
    // On a full disk the note is lost, and the holder blocks only once it holds VRAM.
    let _ =
        write_json_synced(&state.local("restored")?.join(&debt.id), &Debt { since: unix_seconds(), ..debt.clone() });
    forget(state, &debt)
}

/// The run that has its turn on the debt's GPUs. One that is further back in the queue comes after the restore.
pub fn user_of_gpus(state: &State, debt: &Debt, leaving: Option<&str>) -> Result<Option<String>> {
    for ticket in queue::tickets(state)? {
        let concerned = Some(ticket.run.as_str()) != leaving && queue::overlaps(&ticket.gpus, &debt.gpus);
        if concerned && queue::ahead(state, &ticket.run)?.is_empty() {
            return Ok(Some(ticket.run));
        }
    }
    Ok(None)
}
