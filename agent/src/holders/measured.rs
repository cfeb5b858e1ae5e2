//! Whether a holder is the server that a plan's `url` names. Only that one may stay on the GPU, so in doubt it is not.

use valctl_proto::host::{Holder, HolderKind};

use super::cgroup::{self, Home};
use super::container::Container;
use super::{identify, unit};
use crate::os::listener::{self, Socket};
use crate::os::tree;

pub fn serves(holder: &Holder, url: &str) -> bool {
    let Some(pid) = holder.pid.filter(|_| holder.kind != HolderKind::Unidentified) else { return false };
    let Some(address) = listener::own_addresses(url).pop() else { return false };
    let home = identify::home_of(pid);
    if let Home::Container { engine, id } = &home
        && Container::inspect(engine, id).is_some_and(|shown| shown.publishes(address.port()))
    {
        return true;
    }
    listener::behind(url).unwrap_or_default().iter().any(|socket| listens_through(socket, pid, &home))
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
