//! What was stopped for valctl's sake. A debt is on disk before the stop, and stays until the holder is back.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use valctl_proto::host::{Debt, DebtCause, Holder, Target};

use super::stop;
use crate::os::clock::unix_seconds;
use crate::os::files::{damaged, entries, read_json, sync_dir, write_json_synced};
use crate::state::layout::State;
use crate::state::queue;

/// How long a restored holder blocks by being active alone, as it holds no VRAM while it loads.
const LOADING_S: u64 = 15 * 60;
const MARKS_KEPT: usize = 500;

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

/// Leaves a mark, by which a debt that was settled can be told from one whose record was lost.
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

/// A missing record means that nothing is owed, provided that the run's folder is there and no record is damaged.
fn is_accounted_for(state: &State, debt: &Debt) -> bool {
    let DebtCause::Run { run } = &debt.cause else { return false };
    state.run(run).is_ok_and(|run| run.is_submitted()) && unreadable(state).is_ok_and(|damaged| damaged.is_empty())
}

/// Those of `remembered` that are still stopped, although this host has neither a record nor a mark of them.
pub fn lost(state: &State, remembered: &[Debt]) -> Result<Vec<Debt>> {
    let recorded = all(state)?;
    let marks = state.local("settled")?;
    let mut lost: Vec<Debt> = Vec::new();
    for debt in remembered {
        let is_known = recorded.iter().chain(&lost).any(|known| known.name == debt.name);
        let is_settled = marks.join(&debt.id).exists() || is_accounted_for(state, debt);
        if !is_known && !is_settled && !stop::is_back(&debt.holder) {
            let error = Some("the host has lost its record of this stop".into());
            let start_command = stop::shown_start_command(&debt.holder);
            // The workstation may not know which GPUs it was on, so it waits for every run.
            let in_use = queue::tickets(state)?.into_iter().flat_map(|ticket| ticket.gpus).collect();
            let gpus = if debt.gpus.is_empty() { in_use } else { debt.gpus.clone() };
            lost.push(Debt { gpus, stopping: false, start_command, error, ..debt.clone() });
        }
    }
    Ok(lost)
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
            // On a full disk the debt stands as it was, and the next holder still gets its turn.
            let _ = record(state, &debt);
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
