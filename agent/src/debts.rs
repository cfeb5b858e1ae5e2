//! What was stopped for valctl's sake. A debt is on disk before the stop, and stays until the holder is back.

use std::fs;

use anyhow::Result;
use valctl_proto::host::{Debt, DebtCause, Holder, Target};

use crate::clock::unix_seconds;
use crate::layout::{State, entries, read_json, sync_dir, write_json_synced};
use crate::{queue, stop};

/// How long a restored holder blocks by being active alone, as it holds no VRAM while it loads.
const LOADING_S: u64 = 15 * 60;

pub fn new(holder: &Holder, gpus: Vec<String>, cause: DebtCause) -> Debt {
    Debt {
        id: format!("{}-{:016x}", unix_seconds(), fastrand::u64(..)),
        name: holder.label(),
        holder: holder.clone(),
        gpus,
        cause,
        since: unix_seconds(),
        stopping: false,
        start_command: stop::shown_start_command(holder),
        error: None,
    }
}

pub fn record(state: &State, debt: &Debt) -> Result<()> {
    write_json_synced(&state.local("debts")?.join(&debt.id), debt)
}

pub fn forget(state: &State, debt: &Debt) -> Result<()> {
    let dir = state.local("debts")?;
    fs::remove_file(dir.join(&debt.id))?;
    Ok(sync_dir(&dir)?)
}

pub fn all(state: &State) -> Result<Vec<Debt>> {
    // One that is settled between the listing and the reading is no longer a debt.
    let read = |path: std::path::PathBuf| Some(read_json(&path)).filter(|read| read.is_ok() || path.exists());
    entries(&state.local("debts")?).into_iter().filter_map(read).collect()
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

/// A holder that [`settle`] tried to start, and what kept it from doing so.
pub struct Attempt {
    pub name: String,
    pub error: Option<String>,
}

/// Forgets the debts whose holder is back, and starts the holders of those that are `due`.
pub fn settle(state: &State, due: impl Fn(&Debt) -> bool) -> Result<Vec<Attempt>> {
    if all(state)?.is_empty() {
        return Ok(Vec::new());
    }
    let _lock = state.lock("debts")?;
    let mut attempts = Vec::new();
    for mut debt in all(state)? {
        if !due(&debt) {
            if !debt.stopping && stop::is_back(&debt.holder) {
                paid(state, debt)?;
            }
            continue;
        }
        stop::complete(&debt);
        let error = stop::restore(&debt.holder).err().map(|error| format!("{error:#}"));
        attempts.push(Attempt { name: debt.name.clone(), error: error.clone() });
        if error.is_none() {
            paid(state, debt)?;
        } else if (&debt.error, debt.stopping) != (&error, false) {
            (debt.error, debt.stopping) = (error, false);
            record(state, &debt)?;
        }
    }
    Ok(attempts)
}

fn paid(state: &State, debt: Debt) -> Result<()> {
    // Every look at the GPUs asks a manager about each note, so a holder keeps only its latest.
    for earlier in just_restored(state).iter().filter(|earlier| earlier.name == debt.name) {
        let _ = fs::remove_file(state.local("restored")?.join(&earlier.id));
    }
    // On a full disk the note is lost, and the holder blocks only once it holds VRAM.
    let _ =
        write_json_synced(&state.local("restored")?.join(&debt.id), &Debt { since: unix_seconds(), ..debt.clone() });
    forget(state, &debt)
}

/// Starts what valctl stopped for a run, wherever no run but `leaving` has the GPUs.
pub fn settle_due(state: &State, leaving: Option<&str>) -> Result<Vec<Attempt>> {
    let is_bare = |debt: &Debt| matches!(debt.holder.target, Some(Target::Process { .. })) && !debt.stopping;
    let idle = |debt: &Debt| user_of_gpus(state, debt, leaving).is_ok_and(|run| run.is_none());
    settle(state, |debt| matches!(debt.cause, DebtCause::Run { .. }) && !is_bare(debt) && idle(debt))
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
