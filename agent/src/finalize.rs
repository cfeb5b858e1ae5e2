//! Ends a run, whatever became of its runner. Every step can be repeated, so anyone who finds a run dead may do it.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};

use anyhow::Result;
use valctl_proto::event::{Ending, Event, Exit};
use valctl_proto::host::DebtCause;

use crate::gpu::release;
use crate::journal::Journal;
use crate::layout::{self, Meta, RunDir, State, read_json};
use crate::{debts, machine, queue, shim, stop, supervisor, tool};

/// Disk that is set aside when a run is submitted, so that it can be ended on a full disk.
pub const RESERVE_BYTES: u64 = 1 << 20;

pub fn main(run: &RunDir) -> Result<()> {
    tool::adopt(&run.meta()?.tool_env);
    let life = run.life()?;
    life.lock()?;
    finalize(run, None)
}

/// Finalizes the run if nothing of it lives to do so.
pub fn if_dead(run: &RunDir) -> Result<()> {
    let meta = run.meta()?;
    // On a shared home, a lock says nothing about another machine's processes.
    if !meta.is_scheduled()
        && meta.machine == machine::key()
        && let life = run.life()?
        && life.try_lock().is_ok()
    {
        finalize(run, None)?;
    }
    Ok(())
}

/// Frees the place in the queue of a run that is dead, or whose folder someone has deleted.
pub fn release_if_dead(state: &State, id: &str) -> Result<()> {
    let run = state.run(id)?;
    if run.is_submitted() { if_dead(&run) } else { queue::leave(state, id) }
}

/// What every contact with the host does first: end dead runs, and pay what is due.
pub fn settle(state: &State) -> Result<()> {
    for ticket in queue::tickets(state)? {
        release_if_dead(state, &ticket.run)?;
    }
    debts::settle_due(state, None).map(drop)
}

/// What the journal already says.
#[derive(Default)]
struct Past {
    logged: HashMap<u32, u64>,
    exited: HashSet<u32>,
    closing: Option<(Ending, Option<String>)>,
    ended: bool,
}

/// The caller has made sure that the runner is gone, and that nobody else does this now. `cause` is what interrupted
/// the run, where the caller knows that better than the runner did.
pub fn finalize(run: &RunDir, cause: Option<String>) -> Result<()> {
    let state = run.state();
    if !run.has_ended() {
        end(run, &run.meta()?, cause)?;
        File::create(run.file("ended"))?;
    }
    queue::leave(&state, &run.id)
}

fn end(run: &RunDir, meta: &Meta, cause: Option<String>) -> Result<()> {
    let state = run.state();
    let same_boot = meta.boot_id == machine::boot_id();
    let mut leaked_mib = None;
    if same_boot {
        run.open_processes().into_iter().for_each(|process| supervisor::stop_shim(run, process));
        supervisor::of(meta.supervisor).sweep(run);
        // A holder that is still on its way down has VRAM to give back too.
        let own = DebtCause::Run { run: run.id.clone() };
        debts::all(&state).iter().flatten().filter(|debt| debt.cause == own).for_each(stop::complete);
        leaked_mib = release::wait(run);
    }
    let disk_full = layout::free_bytes(&run.path).is_some_and(|free| free < RESERVE_BYTES);
    let _ = fs::remove_file(run.file("reserve"));
    let _ = fs::remove_dir_all(run.file("scratch"));
    // The owner's holder comes first: it does not wait on whether the journal can be written.
    let attempts = debts::settle_due(&state, Some(&run.id));

    let mut past = Past::default();
    let journal = Journal::open(&run.journal(), same_boot.then_some(meta.clock), |record| past.recall(record))?;
    if past.ended {
        return Ok(());
    }
    for process in run.open_processes() {
        let dir = run.process(process);
        if let Some(spool) = File::open(dir.join(shim::SPOOL)).ok().filter(|_| !disk_full) {
            journal.copy_log(process, &spool, past.logged.entry(process).or_default())?;
        }
        if !past.exited.contains(&process) {
            journal.push(Event::ProcessEnded {
                process,
                exit: read_json::<Exit>(&dir.join(shim::EXIT)).unwrap_or_default(),
            });
        }
    }
    if let Some(mib) = leaked_mib {
        journal.push(Event::Leaked { mib });
    }
    for debts::Attempt { name, error } in attempts? {
        journal.push(Event::HolderRestored { name, error });
    }
    // On a full disk, the runner's own account is only of whichever write happened to fail first.
    let known_better = disk_full || cause.is_some() || run.is_cancelled();
    let closing = past.closing.filter(|(ending, _)| !(known_better && *ending == Ending::Interrupted));
    let (ending, reason) = closing.unwrap_or_else(|| {
        let reason = match () {
            () if run.is_cancelled() => return (Ending::Cancelled, None),
            () if disk_full => "the host's disk is full; free some space, for example with `valctl host clean`",
            () if !same_boot => "the host was restarted",
            () => "the runner was killed",
        };
        (Ending::Interrupted, cause.filter(|_| !disk_full).or_else(|| Some(reason.to_owned())))
    });
    let mut debts = debts::all(&state)?;
    debts.retain(|debt| match &debt.cause {
        DebtCause::Run { run: id } | DebtCause::Owner { run: id } => *id == run.id,
        DebtCause::Hold { .. } => meta.gpus.values().any(|uuid| debt.gpus.contains(uuid)),
    });
    journal.push(Event::Ended { ending, reason, debts });
    journal.sync()?;
    let _ = fs::remove_dir_all(run.file("processes"));
    Ok(())
}

impl Past {
    fn recall(&mut self, record: valctl_proto::record::Record) {
        if !matches!(record.kind(), "log" | "process_ended" | "closing" | "ended") {
            return;
        }
        match record.event() {
            Ok(Event::Log { process, offset }) => drop(self.logged.insert(process, offset + record.body.len() as u64)),
            Ok(Event::ProcessEnded { process, .. }) => drop(self.exited.insert(process)),
            Ok(Event::Closing { ending, reason }) => self.closing = Some((ending, reason)),
            Ok(Event::Ended { .. }) => self.ended = true,
            _ => {}
        }
    }
}
