//! Ends a run, whatever became of its runner. Every step can be repeated, so anyone who finds a run dead may do it.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::time::Duration;

use anyhow::Result;
use valctl_proto::event::{Ending, Event, Exit};
use valctl_proto::host::{Debt, DebtCause, Policy};

use super::watchdog;
use crate::containers::notes;
use crate::gpu::release;
use crate::holders::{debts, restore, stop};
use crate::os::files::{self, read_json};
use crate::os::{machine, tool};
use crate::state::journal::Journal;
use crate::state::layout::{self, Meta, RUNNER_ID, RunDir, State};
use crate::state::queue;
use crate::supervisor::{self, strays};

/// Disk that is set aside when a run is submitted, so that it can be ended on a full disk.
pub const RESERVE_BYTES: u64 = 1 << 20;
/// The time that a runner gets to notice by itself that it has to go.
pub const RUNNER_GRACE: Duration = Duration::from_secs(3);

pub fn main(run: &RunDir) -> Result<()> {
    let Some(meta) = run.intact_meta()? else { return finalize_blindly(run) };
    tool::adopt(&meta.tool_env);
    // It goes on without the lock, so that the stopped holder is restored in any case.
    let _life = run.life().inspect(|life| drop(layout::lock_in_time(life)));
    finalize(run, None)
}

/// Finalizes the run if none of its own processes is left to do so, or if its folder has been deleted.
pub fn if_dead(run: &RunDir) -> Result<()> {
    let Some(meta) = run.intact_meta()? else {
        let is_queued_here = queue::tickets(&run.state())?.iter().any(|ticket| ticket.run == run.id);
        return if is_queued_here { finalize_blindly(run) } else { Ok(()) };
    };
    // On a shared home, a lock says nothing about another machine's processes.
    if !meta.is_supervised_here() {
        return Ok(());
    }
    let life = run.life()?;
    let is_unguarded = life.try_lock().is_ok();
    let runner_is_gone = || supervisor::recorded(&run.file(RUNNER_ID)).is_some_and(|runner| !runner.is_alive());
    if !run.has_ended() && (is_unguarded || runner_is_gone()) {
        if strays::lives_elsewhere(run) {
            return Ok(());
        }
        // Wakes a guardian that is frozen, and kills a runner whose lock someone has deleted.
        supervisor::evict_runner(run, Duration::ZERO);
    }
    if is_unguarded { finalize(run, None) } else { Ok(()) }
}

/// What every contact with the host does first: end dead runs, and pay what is due. Gives what went wrong.
pub fn settle(state: &State) -> Result<Vec<String>> {
    let mut problems = Vec::new();
    for path in queue::unreadable(state)? {
        problems.push(format!("{} is damaged; its run keeps its place in the queue", path.display()));
    }
    for path in debts::unreadable(state)? {
        let fix = "start by hand what is down, then run `valctl host restore --dismiss`";
        problems.push(format!("{}, the record of a stop, is damaged; {fix}", path.display()));
    }
    for ticket in queue::tickets(state)? {
        let ended = state.run(&ticket.run).and_then(|run| if_dead(&run));
        problems.extend(ended.err().map(|error| format!("a run could not be ended properly: {error:#}")));
    }
    problems.extend(notes::settle(state));
    restore::settle_due(state, None)?;
    Ok(problems)
}

/// What the journal already says.
#[derive(Default)]
struct Past {
    logged: HashMap<u32, u64>,
    exited: HashSet<u32>,
    closing: Option<(Ending, Option<String>)>,
    ended: bool,
}

/// Keeps two processes from ending one run at once, wherever the host's disk allows that.
fn turn_to_end(run: &RunDir) -> Option<File> {
    run.state().lock(&format!("ending-{}", &run.id[..2])).ok()
}

/// The caller has made sure that the runner does nothing more. `cause` is what interrupted the run, where the caller
/// knows that better than the runner did.
pub fn finalize(run: &RunDir, cause: Option<String>) -> Result<()> {
    let Some(meta) = run.intact_meta()? else { return finalize_blindly(run) };
    let _turn = (!meta.is_scheduled()).then(|| turn_to_end(run));
    let ended = match run.has_ended() {
        true => Ok(()),
        false => end(run, &meta, cause).and_then(|()| Ok(File::create(run.file("ended")).map(drop)?)),
    };
    // Its processes are gone and the holder is back, whether or not the journal could say so.
    queue::leave(&run.state(), &run.id).and(ended)
}

/// Ends a run whose folder no longer says what it is. Its processes are found by their command lines and marks.
pub fn finalize_blindly(run: &RunDir) -> Result<()> {
    if strays::lives_elsewhere(run) {
        return Ok(());
    }
    supervisor::evict_runner(run, RUNNER_GRACE);
    let state = run.state();
    let _turn = turn_to_end(run);
    let removed = notes::sweep_blindly(run);
    let shims = strays::roles(run).into_iter().filter(|(role, _)| role == "shim");
    for (_, shim) in shims {
        supervisor::stop_shim(shim);
    }
    let swept = supervisor::of(machine::supervisor(&Policy::default())).sweep(run).and(strays::kill(run));
    let tickets = queue::tickets(&state)?.into_iter().filter(|ticket| ticket.run == run.id);
    let own = complete_stops(run).into_iter().flat_map(|debt| debt.gpus);
    release::wait_without_note(tickets.flat_map(|ticket| ticket.gpus).chain(own).collect());
    let settled = restore::settle_due(&state, Some(&run.id));
    let _ = File::create(run.file("ended"));
    queue::leave(&state, &run.id).and(settled).and(swept).and(removed)
}

/// A holder that is still on its way down has VRAM to give back too. Gives the run's debts.
fn complete_stops(run: &RunDir) -> Vec<Debt> {
    let mut own = debts::all(&run.state()).unwrap_or_default();
    own.retain(|debt| debt.cause == DebtCause::Run { run: run.id.clone() });
    for debt in &own {
        stop::complete(debt);
    }
    own
}

fn end(run: &RunDir, meta: &Meta, cause: Option<String>) -> Result<()> {
    let state = run.state();
    let same_boot = meta.boot_id == machine::boot_id();
    // A container outlasts a reboot too, stopped.
    let mut swept = notes::sweep(run);
    let mut leaked_mib = None;
    if same_boot {
        for process in run.open_processes() {
            supervisor::stop_process(run, process);
        }
        swept = supervisor::of(meta.supervisor).sweep(run).and(swept);
        complete_stops(run);
        leaked_mib = release::wait(run);
    }
    let deleted = run.lacks_its_files().then(|| "its journal on the host was deleted".to_owned());
    let cause = cause.or(deleted).or_else(|| fs::read_to_string(run.file(watchdog::CAUSE)).ok());
    let disk_full = files::free_bytes(&run.path).is_some_and(|free| free < RESERVE_BYTES);
    let _ = fs::remove_file(run.file("reserve"));
    let _ = fs::remove_dir_all(run.file("scratch"));
    // The holder is restored first, so that this does not depend on whether the journal can be written.
    let attempts = restore::settle_due(&state, Some(&run.id));

    if files::is_displaced(&run.journal()) {
        fs::rename(run.journal(), run.file("not-a-journal"))?;
    }
    let mut past = Past::default();
    let journal = Journal::open(&run.journal(), same_boot.then_some(meta.clock), |record| past.recall(record))?;
    if past.ended {
        return Ok(());
    }
    for process in run.open_processes() {
        let dir = run.process(process);
        if !disk_full && let Ok(spool) = files::open_plain(&dir.join(layout::SPOOL)) {
            journal.copy_log(process, &spool, past.logged.entry(process).or_default())?;
        }
        if !past.exited.contains(&process) {
            journal.push(Event::ProcessEnded {
                process,
                exit: read_json::<Exit>(&dir.join(layout::EXIT)).unwrap_or_default(),
            });
        }
    }
    if let Some(mib) = leaked_mib {
        journal.push(Event::Leaked { mib });
    }
    let troubles = [swept.as_ref().err(), attempts.as_ref().err()];
    for error in troubles.into_iter().flatten() {
        journal.push(Event::Notice { message: format!("At the run's end, {error:#}.") });
    }
    for restore::Attempt { name, error } in attempts.unwrap_or_default() {
        journal.push(Event::HolderRestored { name, error });
    }
    // On a full disk the runner reports only the write that failed first, so its reason is not used.
    let known_better = disk_full || cause.is_some() || run.is_cancelled();
    let closing = past.closing.filter(|(ending, _)| !(known_better && *ending == Ending::Interrupted));
    let interrupted = |reason: &str| (Ending::Interrupted, Some(reason.to_owned()));
    let (ending, reason) = match closing {
        Some(closing) => closing,
        None if run.is_cancelled() => (Ending::Cancelled, None),
        None if disk_full => {
            interrupted("the host's disk is full; free some space, for example with `valctl host clean`")
        }
        None if cause.is_some() => (Ending::Interrupted, cause),
        None if !same_boot => interrupted("the host was restarted"),
        None => interrupted("the runner was killed"),
    };
    let mut debts = debts::all(&state).unwrap_or_default();
    debts.retain(|debt| match &debt.cause {
        DebtCause::Run { run: id } | DebtCause::Owner { run: id } => *id == run.id,
        DebtCause::Hold { .. } => meta.gpus.values().any(|uuid| debt.gpus.contains(uuid)),
    });
    let reason = reason.or(swept.err().map(|error| error.to_string()));
    journal.push(Event::Ended { ending, reason, debts, run: Some(run.id.clone()) });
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
