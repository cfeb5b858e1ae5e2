//! From a process to the thing that its owner would stop.

use std::os::unix::fs::MetadataExt;

use valctl_proto::host::{Holder, HolderKind, Manager, Policy, Target};

use super::cgroup::{self, Home};
use super::stop;
use super::unit::{self, Unit};
use crate::containers::{self, Container};
use crate::os::machine;
use crate::os::ours::group_of;
use crate::os::tree::{self, ProcessId};

const UNASKED: &str = "its manager does not answer this account, so valctl cannot tell what stops with it";

pub fn owner_uid(pid: u32) -> Option<u32> {
    Some(std::fs::metadata(format!("/proc/{pid}")).ok()?.uid())
}

/// The facts that every visible process has.
pub fn basics(pid: u32) -> Holder {
    let stat = tree::stat(pid);
    let since = stat.as_ref().zip(procfs::boot_time_secs().ok());
    Holder {
        pid: Some(pid),
        since: since.map(|(stat, boot)| boot + stat.starttime / procfs::ticks_per_second()),
        process: stat.map(|stat| stat.comm),
        user: owner_uid(pid).map(machine::user_name),
        ..Holder::default()
    }
}

fn under_a_shim(pid: u32) -> bool {
    tree::lineage(pid).any(|stat| {
        stat.comm.starts_with("valctl-agent")
            && tree::strings(stat.pid as u32, "cmdline").get(1).is_some_and(|role| role == "shim")
    })
}

/// The process's unit or container, unless the agent is inside it too. valctl never stops what it runs in.
pub fn home_of(pid: u32) -> Home {
    match cgroup::home(&group_of(pid)) {
        home @ Home::ValctlRun => home,
        _ if under_a_shim(pid) => Home::ValctlRun,
        home if home == cgroup::home(&group_of(std::process::id())) => Home::Loose,
        home => home,
    }
}

pub fn process(pid: u32, policy: &Policy) -> Holder {
    let base = Holder { blocking: true, ..basics(pid) };
    let generation = || cgroup::generation(&group_of(pid));
    match home_of(pid) {
        Home::ValctlRun => of_a_run(base),
        Home::Container { engine, id } => in_container(base, engine, &id, generation(), policy),
        Home::Service { name, user } => {
            let manager = match user {
                None => Manager::System,
                Some(uid) if uid == machine::uid() => Manager::User,
                Some(uid) => Manager::OtherUser(machine::user_name(uid)),
            };
            let shown = if unit::is_carrier(&name) { None } else { Unit::show(&manager, &name) };
            if unit::is_carrier(&name) || shown.as_ref().is_some_and(Unit::runs_a_carrier) {
                return offered(bare(base), is_protected(&name, policy));
            }
            in_unit(base, manager, &name, shown.ok_or_else(generation), policy)
        }
        Home::Loose => offered(bare(base), false),
    }
}

fn of_a_run(base: Holder) -> Holder {
    Holder { kind: HolderKind::Valctl, note: Some("belongs to a valctl run".into()), ..base }
}

fn is_protected(name: &str, policy: &Policy) -> bool {
    policy.protected.iter().any(|listed| listed == name || unit::full_name(listed) == name)
}

/// Fills in the owner's command, and withdraws the offer to stop a protected holder.
fn offered(mut holder: Holder, protected: bool) -> Holder {
    holder.stop_command = holder.target.as_ref().map(stop::shown_stop_command);
    holder.protected = protected;
    if protected {
        holder.target = None;
    }
    holder
}

fn bare(base: Holder) -> Holder {
    let essential = |id: &ProcessId| {
        id.pid == 1
            || base.process.as_deref().is_some_and(unit::is_carrier)
            || tree::descends_from(std::process::id(), *id)
    };
    let id = base.pid.and_then(ProcessId::of).filter(|id| !essential(id));
    let target = id.map(|id| Target::Process { pid: id.pid, start_ticks: id.start_ticks });
    Holder { kind: HolderKind::Process, starts_at_boot: None, target, ..base }
}

/// The holder for a unit. `shown` is what the manager said or, if it did not answer, the unit's [`cgroup::generation`].
pub fn in_unit(base: Holder, manager: Manager, name: &str, shown: Result<Unit, String>, policy: &Policy) -> Holder {
    let kind = if manager == Manager::System { HolderKind::SystemUnit } else { HolderKind::UserUnit };
    let mut holder = Holder { kind, unit: Some(name.to_owned()), ..base };
    let mut objection = None;
    let invocation = match shown {
        Ok(shown) => {
            let followers = shown.followers(&manager, name);
            holder.starts_at_boot = Some(shown.starts_at_boot());
            holder.restarted_by = shown.list("TriggeredBy");
            holder.restorable = shown.can_restart() && followers.iter().flatten().all(|(_, unit)| unit.can_restart());
            holder.takes_down = followers.iter().flatten().map(|(name, _)| name.clone()).collect();
            let vital = followers
                .iter()
                .flatten()
                .find(|(name, unit)| unit::is_carrier(name) || unit.runs_a_carrier() || is_protected(name, policy));
            objection = match (&followers, vital) {
                (None, _) => Some("too many units depend on it for valctl to stop it".to_owned()),
                (_, vital) => vital.map(|(name, _)| format!("stopping it would take down {name}")),
            };
            shown.get("InvocationID").to_owned()
        }
        Err(generation) => {
            holder.note = Some(UNASKED.into());
            generation
        }
    };
    holder.target = Some(Target::Unit { manager, name: name.to_owned(), invocation });
    let holder = offered(holder, is_protected(name, policy));
    if objection.is_some() { Holder { target: None, note: objection, ..holder } } else { holder }
}

pub fn in_container(base: Holder, engine: &str, id: &str, generation: String, policy: &Policy) -> Holder {
    let shown = Container::inspect(engine, id);
    if shown.as_ref().is_some_and(Container::is_of_a_run) {
        return of_a_run(base);
    }
    let name = shown.as_ref().map_or_else(|| stop::short_id(id), Container::name).to_owned();
    let started = shown.as_ref().map_or(generation, |shown| shown.started().to_owned());
    let stoppable = containers::is_stoppable(engine);
    let holder = Holder {
        kind: HolderKind::Container,
        starts_at_boot: shown.as_ref().map(Container::starts_at_boot),
        restorable: shown.as_ref().is_some_and(Container::can_restart),
        target: stoppable.then(|| Target::Container { engine: engine.to_owned(), id: id.to_owned(), started }),
        note: shown.is_none().then(|| if stoppable { UNASKED.to_owned() } else { format!("managed by {engine}") }),
        container: Some(name.clone()),
        ..base
    };
    offered(holder, is_protected(&name, policy) || is_protected(id, policy))
}
