//! The only code that stops or starts what valctl does not own.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::process::Signal;
use valctl_proto::host::{Approval, Debt, DebtCause, Gpu, Holder, Policy, Target};
use valctl_proto::shell_line;

use super::debts;
use super::unit::{self, Unit};
use crate::containers::Container;
use crate::holders;
use crate::os::clock::{unix_seconds, wait_until};
use crate::os::tree::ProcessId;
use crate::os::{machine, tool};
use crate::state::layout::State;

/// The wait for a start or a stop. It is above systemd's own 90 s.
const PATIENCE: Duration = Duration::from_secs(120);
const PROCESS_PATIENCE: Duration = Duration::from_secs(30);

pub fn short_id(id: &str) -> &str {
    id.get(..12).unwrap_or(id)
}

/// A command on a holder, as the owner would type it and as the agent runs it.
struct HolderCommand {
    argv: Vec<String>,
    needs_root: bool,
}

impl HolderCommand {
    fn new(verb: &str, target: &Target) -> Self {
        let (argv, needs_root) = match target {
            Target::Unit { manager, name, .. } => unit::systemctl(manager, verb, name),
            Target::Container { engine, id, .. } => {
                (vec![engine.clone(), verb.to_owned(), short_id(id).to_owned()], false)
            }
            Target::Process { pid, .. } => {
                let ours = [Some(0), holders::owner_uid(*pid)].contains(&Some(machine::uid()));
                (vec!["kill".to_owned(), pid.to_string()], !ours)
            }
        };
        HolderCommand { argv, needs_root }
    }

    fn shown(&self) -> String {
        format!("{}{}", if self.needs_root { "sudo " } else { "" }, shell_line(&self.argv))
    }

    fn give(&self) -> Result<()> {
        let mut argv = if self.needs_root { vec!["sudo", "-n"] } else { Vec::new() };
        argv.extend(self.argv.iter().map(String::as_str));
        tool::run(&argv, PATIENCE).map(drop).with_context(|| format!("`{}` failed", self.shown()))
    }
}

pub fn shown_stop_command(target: &Target) -> String {
    HolderCommand::new("stop", target).shown()
}

/// The holder's target, then those of the units that stop with it.
fn whole_set(holder: &Holder) -> Vec<Target> {
    let follower = |name: &String| match &holder.target {
        Some(Target::Unit { manager, .. }) => {
            Some(Target::Unit { manager: manager.clone(), name: name.clone(), invocation: String::new() })
        }
        _ => None,
    };
    holder.target.iter().cloned().chain(holder.takes_down.iter().filter_map(follower)).collect()
}

pub fn shown_start_command(holder: &Holder) -> Option<String> {
    let startable = whole_set(holder).into_iter().filter(|target| !matches!(target, Target::Process { .. }));
    let commands: Vec<String> = startable.map(|target| HolderCommand::new("start", &target).shown()).collect();
    (holder.restorable && !commands.is_empty()).then(|| commands.join(" && "))
}

/// Whether it runs now, even if it has been restarted. Nothing if its manager does not answer.
pub fn is_running(target: &Target) -> Option<bool> {
    match target {
        Target::Unit { manager, name, .. } => Unit::show(manager, name).map(|unit| unit.is_active()),
        Target::Container { engine, id, .. } => Container::inspect(engine, id).map(|shown| shown.is_running()),
        &Target::Process { pid, start_ticks } => Some(ProcessId { pid, start_ticks }.is_alive()),
    }
}

pub fn is_back(holder: &Holder) -> bool {
    whole_set(holder).iter().all(|target| is_running(target) == Some(true))
}

/// The UUIDs of the GPUs that the approved holder is on.
pub fn held_by(approval: &Approval, gpus: &[Gpu]) -> Vec<String> {
    gpus.iter().filter(|gpu| gpu.holders.iter().any(|now| approval.covers(now))).map(|gpu| gpu.uuid.clone()).collect()
}

pub fn debt_for(holder: &Holder, gpus: Vec<String>, cause: DebtCause) -> Debt {
    Debt {
        id: format!("{}-{:016x}", unix_seconds(), fastrand::u64(..)),
        name: holder.label(),
        holder: holder.clone(),
        gpus,
        cause,
        since: unix_seconds(),
        stopping: false,
        start_command: shown_start_command(holder),
        error: None,
    }
}

pub enum StopAttempt {
    Stopped(Box<Debt>),
    /// The holder is no longer the one that was approved.
    Stale,
}

/// Stops the holder that `approval` names, after writing down that it is owed.
pub fn stop(
    state: &State,
    policy: &Policy,
    approval: &Approval,
    gpus: Vec<String>,
    cause: DebtCause,
) -> Result<StopAttempt> {
    ensure!(policy.slurm.is_none(), "valctl stops nothing on a cluster");
    let target = approval.holder().target.as_ref().context("valctl does not stop this kind of holder")?;
    let mut debt = debt_for(approval.holder(), gpus, cause);
    debt.stopping = true;
    debts::record(state, &debt)?;

    let survey = holders::survey(state, policy);
    if !survey.gpus.iter().flat_map(|gpu| &gpu.holders).any(|now| now.blocking && approval.covers(now)) {
        debts::forget(state, &debt)?;
        return Ok(StopAttempt::Stale);
    }
    let stopped = match *target {
        Target::Process { pid, start_ticks } => terminate(ProcessId { pid, start_ticks }),
        _ => HolderCommand::new("stop", target).give(),
    };
    debt.stopping = false;
    // A stop that failed halfway may still have taken something down, and then it is still owed.
    let untouched = stopped.is_err() && whole_set(&debt.holder).iter().all(|target| is_running(target) != Some(false));
    if untouched {
        debts::forget(state, &debt)?
    } else {
        debts::record(state, &debt)?
    }
    stopped.map(|()| StopAttempt::Stopped(Box::new(debt)))
}

/// Sends what `kill` sends and no more, since that is the command the owner agreed to.
fn terminate(process: ProcessId) -> Result<()> {
    process.signal(Signal::TERM).with_context(|| format!("cannot signal pid {}", process.pid))?;
    let gone = wait_until(PROCESS_PATIENCE, || !process.is_alive());
    ensure!(gone, "pid {} still runs {} s after SIGTERM", process.pid, PROCESS_PATIENCE.as_secs());
    Ok(())
}

/// Completes a stop that was cut short. A container's engine may still be at it, and would ignore a start until done.
pub fn complete(debt: &Debt) {
    let under_way = |target: &Target| match target {
        Target::Container { engine, id, started } => {
            Container::inspect(engine, id).is_some_and(|shown| shown.is_running() && shown.started() == started)
        }
        // A later start of the unit may be stopping in order to restart, and our stop would cancel that.
        Target::Unit { manager, name, invocation } => Unit::show(manager, name)
            .is_some_and(|shown| shown.get("ActiveState") == "deactivating" && shown.get("InvocationID") == invocation),
        Target::Process { .. } => false,
    };
    if debt.stopping
        && let Some(target) = &debt.holder.target
        && under_way(target)
    {
        let _ = HolderCommand::new("stop", target).give();
    }
}

/// Starts all that the stop took down, as far as it can.
pub fn restore(holder: &Holder) -> Result<()> {
    let start = |target: &Target| {
        ensure!(
            !matches!(target, Target::Process { .. }),
            "a bare process can only be started again by whoever ran it"
        );
        HolderCommand::new("start", target).give()
    };
    let attempts: Vec<Result<()>> =
        whole_set(holder).iter().filter(|target| is_running(target) != Some(true)).map(start).collect();
    attempts.into_iter().collect::<Result<()>>()?;
    ensure!(whole_set(holder).iter().all(|target| is_running(target) != Some(false)), "it stopped again at once");
    Ok(())
}
