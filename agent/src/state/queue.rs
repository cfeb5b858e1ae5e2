//! Turns on the GPUs. A ticket is a file that only finalize removes, so no run starts beside a dying one.

use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::Result;
use valctl_proto::host::Ticket;

use super::layout::State;
use crate::os::files::{damaged, entries, read_json, write_json_synced};

fn filed(state: &State) -> Result<Vec<(PathBuf, Ticket)>> {
    let read = |path: PathBuf| {
        let ticket = match read_json(&path) {
            Ok(ticket) => ticket,
            Err(_) if path.exists() => guess(state, &path)?,
            Err(_) => return None,
        };
        Some((path, ticket))
    };
    Ok(entries(&state.local("queue")?).into_iter().filter_map(read).collect())
}

/// A damaged ticket still holds its place: its name says whose it is, and the run says which GPUs.
fn guess(state: &State, path: &Path) -> Option<Ticket> {
    let (_, id) = path.file_name()?.to_str()?.split_once('-')?;
    let run = state.run(id).ok()?;
    let gpus = run.meta().map(|meta| meta.gpus.into_values().collect()).unwrap_or_default();
    Some(Ticket { run: run.id, gpus })
}

pub fn unreadable(state: &State) -> Result<Vec<PathBuf>> {
    Ok(damaged::<Ticket>(&state.local("queue")?))
}

/// The tickets in the queue, first in line first.
pub fn tickets(state: &State) -> Result<Vec<Ticket>> {
    Ok(filed(state)?.into_iter().map(|(_, ticket)| ticket).collect())
}

pub fn join(state: &State, ticket: &Ticket) -> Result<()> {
    let _lock = state.lock("queue")?;
    let last = filed(state)?.last().and_then(|(path, _)| path.file_name()?.to_str()?.get(..12)?.parse::<u64>().ok());
    write_json_synced(&state.local("queue")?.join(format!("{:012}-{}", last.unwrap_or(0) + 1, ticket.run)), ticket)
}

pub fn leave(state: &State, run: &str) -> Result<()> {
    for (path, _) in filed(state)?.into_iter().filter(|(_, ticket)| ticket.run == run) {
        fs::remove_file(&path).or_else(|error| if path.exists() { Err(error) } else { Ok(()) })?;
    }
    Ok(())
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
