//! Turns on the GPUs. A ticket is a file that only finalize removes, so no run starts beside a dying one.

use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::PathBuf;

use anyhow::Result;
use valctl_proto::host::Ticket;

use crate::layout::{State, entries, read_json, write_json_synced};

fn filed(state: &State) -> Result<Vec<(PathBuf, Ticket)>> {
    Ok(entries(&state.local("queue")?)
        .into_iter()
        .filter_map(|path| read_json(&path).ok().map(|ticket| (path, ticket)))
        .collect())
}

/// First in line first.
pub fn tickets(state: &State) -> Result<Vec<Ticket>> {
    Ok(filed(state)?.into_iter().map(|(_, ticket)| ticket).collect())
}

pub fn join(state: &State, ticket: &Ticket) -> Result<()> {
    let _lock = state.lock("queue")?;
    let last = filed(state)?.last().and_then(|(path, _)| path.file_name()?.to_str()?.get(..12)?.parse::<u64>().ok());
    write_json_synced(&state.local("queue")?.join(format!("{:012}-{}", last.unwrap_or(0) + 1, ticket.run)), ticket)
}

pub fn leave(state: &State, run: &str) -> Result<()> {
    filed(state)?
        .into_iter()
        .filter(|(_, ticket)| ticket.run == run)
        .try_for_each(|(path, _)| Ok(fs::remove_file(path)?))
}

pub fn overlaps(a: &[String], b: &[String]) -> bool {
    a.iter().any(|gpu| b.contains(gpu))
}

/// The earlier tickets for any of the run's GPUs.
pub fn ahead(state: &State, run: &str) -> Result<Vec<Ticket>> {
    let mut tickets = tickets(state)?;
    let Some(place) = tickets.iter().position(|ticket| ticket.run == run) else { return Ok(Vec::new()) };
    let own = tickets.split_off(place).swap_remove(0);
    tickets.retain(|ticket| overlaps(&ticket.gpus, &own.gpus));
    Ok(tickets)
}

/// Takes an advisory lock on each GPU against other accounts' runs: all of them, or none for now.
pub fn claim<'a>(uuids: impl Iterator<Item = &'a String>) -> Option<Vec<File>> {
    // Runs in another PID namespace are seen as plain holders, so the lock's reach is the namespace.
    let namespace = fs::metadata("/proc/self/ns/pid").map_or(0, |link| link.ino());
    let flags = (rustix::fs::OFlags::NOFOLLOW | rustix::fs::OFlags::NONBLOCK).bits() as i32;
    let mut locks = Vec::new();
    for uuid in uuids {
        let path = format!("/tmp/valctl-{namespace}-{uuid}.lock");
        if let Ok(created) = File::create_new(&path) {
            let _ = created.set_permissions(fs::Permissions::from_mode(0o444));
        }
        // Without the lock, the other run's processes still show as holders.
        let Ok(file) = File::options().read(true).custom_flags(flags).open(&path) else { continue };
        if matches!(file.try_lock(), Err(fs::TryLockError::WouldBlock)) {
            return None;
        }
        locks.push(file);
    }
    Some(locks)
}
