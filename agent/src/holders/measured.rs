//! Whether a holder is the server that a plan's `url` names. Only that one may stay on the GPU, so in doubt it is not.

use valctl_proto::host::{Gpu, Holder, HolderKind};

use super::cgroup::{self, Home};
use super::{identify, unit};
use crate::containers::Container;
use crate::gpu;
use crate::os::listener::{self, Socket};
use crate::os::tree::{self, ProcessId, Table};

pub fn serves(holder: &Holder, url: &str) -> bool {
    if holder.kind == HolderKind::Unidentified {
        return false;
    }
    let Some(pid) = holder.pid else { return false };
    let Some(address) = listener::own_addresses(url).pop() else { return false };
    let home = identify::home_of(pid);
    if let Home::Container { engine, id } = &home
        && Container::inspect(engine, id).is_some_and(|shown| shown.publishes(address.port()))
    {
        return true;
    }
    listener::behind(url).unwrap_or_default().iter().any(|socket| listens_through(socket, pid, &home))
}

pub fn is_unseen(holder: &Holder) -> bool {
    matches!(holder.kind, HolderKind::Unidentified | HolderKind::Unexplained)
}

/// In a rented container the driver gives the outer machine's pids, or none, so the server cannot be picked out. What
/// holds the card is then taken for it, provided that it listens here and nothing else here is on a GPU.
pub fn is_among_the_unseen(gpus: &[Gpu], urls: &[String]) -> bool {
    let mut holders = gpus.iter().flat_map(|gpu| &gpu.holders).filter(|holder| holder.blocking).peekable();
    if urls.is_empty() || holders.peek().is_none() || !holders.all(is_unseen) || !tree::is_in_a_container() {
        return false;
    }
    let table = Table::read();
    let sockets = urls.iter().filter_map(|url| listener::behind(url)).flatten();
    let servers: Vec<ProcessId> =
        sockets.flat_map(|socket| socket.owners()).flat_map(|owner| table.family(owner)).collect();
    // valctl has the device open for its own questions.
    let is_valctl =
        |process: &ProcessId| tree::stat(process.pid).is_none_or(|stat| stat.comm.starts_with("valctl-agent"));
    let mut others = table.all().filter(|process| !servers.contains(process) && !is_valctl(process));
    // The driver may list more processes than the server has, and those are another tenant's.
    let own = servers.iter().filter(|server| gpu::has_a_device_open(server.pid) != Some(false)).count();
    let listed = |gpu: &Gpu| gpu.holders.iter().filter(|holder| holder.blocking && holder.pid.is_some()).count();
    own > 0
        && gpus.iter().all(|gpu| listed(gpu) <= own)
        && !others.any(|other| gpu::has_a_device_open(other.pid) == Some(true))
}

fn listens_through(socket: &Socket, pid: u32, home: &Home) -> bool {
    let is_one_program = match home {
        Home::Service { name, .. } => !unit::is_carrier(name),
        Home::Container { .. } => true,
        Home::Loose | Home::ValctlRun => false,
    };
    let owners = socket.owners();
    if !owners.is_empty() {
        return owners.iter().any(|owner| {
            tree::descends_from(pid, *owner) || (is_one_program && identify::home_of(owner.pid) == *home)
        });
    }
    // Another account's descriptors cannot be read. The socket's control group and the command lines can.
    if is_one_program && let Some(group) = socket.cgroup() {
        return cgroup::home(&group) == *home;
    }
    let of_that_account = tree::lineage(pid).filter(|stat| identify::owner_uid(stat.pid as u32) == Some(socket.uid));
    of_that_account
        .map(|stat| tree::strings(stat.pid as u32, "cmdline"))
        .any(|words| is_told_to_listen(&words, socket.address.port()))
}

fn is_told_to_listen(words: &[String], port: u16) -> bool {
    words.contains(&format!("--port={port}"))
        || words.windows(2).any(|pair| pair[0] == "--port" && pair[1] == port.to_string())
}
