//! Who holds each GPU. Looking stops nothing.

mod cgroup;
pub mod debts;
mod identify;
pub mod measured;
pub mod restore;
pub mod stop;
pub mod unit;

use valctl_proto::host::{Driver, Gpu, Holder, HolderKind, Manager, Policy, Survey, Target, Watched};

use crate::containers::Container;
use crate::gpu::{self, Card, Client, is_desktop};
use crate::state::layout::State;
pub use identify::owner_uid;
use unit::Unit;

pub fn survey(state: &State, policy: &Policy) -> Survey {
    let mut survey = Survey { driver: gpu::driver(), ..Survey::default() };
    if matches!(survey.driver, Driver::Loaded { .. }) {
        let look = |cards: Vec<Card>| (0..).zip(&cards).map(|(index, card)| look_at(index, card, policy)).collect();
        match gpu::cards().and_then(look) {
            Ok(gpus) => survey.gpus = gpus,
            Err(error) => {
                survey.driver = Driver::Unknown { reason: format!("the driver cannot list the GPUs: {error:#}") }
            }
        }
    }
    for name in &policy.watch {
        let (watched, holder) = watch(&unit::full_name(name), policy);
        survey.watched.push(watched);
        add_loading(&mut survey.gpus, holder, None, "watched and active, so it may take the GPU at any moment");
    }
    for debt in debts::just_restored(state) {
        let holder = debt.holder.target.as_ref().and_then(|target| running(target, policy));
        add_loading(&mut survey.gpus, holder, Some(&debt.gpus), "was just started again, and may still be loading");
    }
    let hides_its_server = measured::is_among_the_unseen(&survey.gpus, &policy.urls);
    for holder in survey.gpus.iter_mut().flat_map(|gpu| &mut gpu.holders) {
        if hides_its_server && holder.blocking && measured::is_unseen(holder) {
            holder.blocking = false;
            holder.note = Some(
                "taken for the server that the plan's `url` names, as the driver's pids are not this container's"
                    .into(),
            );
        }
        if holder.needs_owner() && policy.urls.iter().any(|url| measured::serves(holder, url)) {
            holder.blocking = false;
            holder.target = None;
            holder.note = Some("the server that the plan's `url` names".into());
        }
        if policy.slurm.is_some() {
            holder.target = None;
            holder.stop_command = None;
            holder.restorable = false;
        }
    }
    survey
}

fn look_at(index: u32, card: &Card, policy: &Policy) -> anyhow::Result<Gpu> {
    let mut gpu = card.describe(index)?;
    let clients = card.clients().inspect_err(|error| gpu.process_error = Some(error.to_string())).unwrap_or_default();
    // Memory is read before and after the list, so that a process that starts or ends meanwhile is not unexplained.
    let used = gpu.used_mib.min(card.used_mib()).unwrap_or(0);
    anyhow::ensure!(!gpu::is_silent(), gpu::Silent);
    gpu.holders = clients.iter().map(|client| Holder { used_mib: client.used_mib, ..holder(client, policy) }).collect();
    let unexplained = used.saturating_sub(clients.iter().filter_map(|client| client.used_mib).sum());
    let unsized_holder = gpu.holders.iter().any(|holder| holder.blocking && holder.used_mib.is_none());
    if unexplained > gpu::idle_mib(&gpu) && !unsized_holder {
        let blocking = policy.idle_vram_mib.is_none_or(|idle| unexplained > idle);
        let note = if blocking {
            "a process in another container or namespace, or memory that the driver has not freed. If the card always \
             has this much in use, as under WSL2, allow for it with the host's `idle_vram`"
        } else {
            "within the host's `idle_vram`"
        };
        let kind = HolderKind::Unexplained;
        let note = Some(note.into());
        gpu.holders.push(Holder { kind, used_mib: Some(unexplained), blocking, note, ..Holder::default() });
    }
    Ok(gpu)
}

fn holder(client: &Client, policy: &Policy) -> Holder {
    let visible = gpu::is_visible(client.pid);
    let basics =
        if visible { identify::basics(client.pid) } else { Holder { pid: Some(client.pid), ..Holder::default() } };
    if is_desktop(client, basics.process.as_deref()) {
        Holder { kind: HolderKind::Desktop, ..basics }
    } else if visible {
        identify::process(client.pid, policy)
    } else {
        Holder { blocking: true, note: Some("hidden from this account, or in another PID namespace".into()), ..basics }
    }
}

/// Adds a holder that blocks by being active, unless it already shows by its VRAM.
fn add_loading(gpus: &mut [Gpu], holder: Option<Holder>, only: Option<&[String]>, why: &str) {
    let Some(holder) = holder else { return };
    if gpus.iter().flat_map(|gpu| &gpu.holders).any(|listed| listed.label() == holder.label()) {
        return;
    }
    for gpu in gpus.iter_mut().filter(|gpu| only.is_none_or(|uuids| uuids.contains(&gpu.uuid))) {
        let note = holder.note.clone().or_else(|| Some(why.to_owned()));
        gpu.holders.push(Holder { blocking: true, used_mib: Some(0), note, ..holder.clone() });
    }
}

fn active_unit(manager: Manager, name: &str, shown: Unit, policy: &Policy) -> Option<Holder> {
    let base = shown.main_pid().map(identify::basics).unwrap_or_default();
    let carrier = unit::is_carrier(name) || shown.runs_a_carrier();
    if !shown.is_active() {
        return None;
    }
    let mut holder = identify::in_unit(base, manager, name, Ok(shown), policy);
    if carrier {
        holder.target = None;
    }
    Some(holder)
}

/// The unit or container of `target` as it runs now, even if it has been restarted.
fn running(target: &Target, policy: &Policy) -> Option<Holder> {
    match target {
        Target::Unit { manager, name, .. } => active_unit(manager.clone(), name, Unit::show(manager, name)?, policy),
        Target::Container { engine, id, .. } => {
            let shown = Container::inspect(engine, id).filter(Container::is_running)?;
            let base = shown.main_pid().map(identify::basics).unwrap_or_default();
            Some(identify::in_container(base, engine, id, String::new(), policy))
        }
        Target::Process { .. } => None,
    }
}

fn watch(name: &str, policy: &Policy) -> (Watched, Option<Holder>) {
    let answers: Vec<(Manager, Unit)> = [Manager::System, Manager::User]
        .into_iter()
        .filter_map(|m| Unit::show(&m, name).map(|unit| (m, unit)))
        .collect();
    let watched =
        |state: &str, starts_at_boot| Watched { unit: name.to_owned(), state: state.to_owned(), starts_at_boot };
    if let Some((manager, shown)) =
        answers.iter().filter(|(_, unit)| unit.exists()).max_by_key(|(_, unit)| unit.is_active())
    {
        let holder = active_unit(manager.clone(), name, shown.clone(), policy);
        return (watched(shown.get("ActiveState"), Some(shown.starts_at_boot())), holder);
    }
    match cgroup::first_member(&format!("system.slice/{name}")) {
        Some(pid) => (watched("active", None), Some(identify::process(pid, policy))),
        None if answers.iter().any(|(manager, _)| *manager == Manager::System) => (watched("not-found", None), None),
        None => (watched("unknown", None), None),
    }
}
