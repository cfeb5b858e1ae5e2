//! Waits for VRAM to come back. A dead process's memory can stay in use for a while after it.

use std::fs;
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::Card;
use crate::os::clock::wait_until;
use crate::os::files::{read_json, write_json};
use crate::os::tool;
use crate::state::layout::RunDir;

pub const PATIENCE: Duration = Duration::from_secs(30);
const TOLERANCE_MIB: u64 = 64;
const FILE: &str = "vram-before.json";

#[derive(Serialize, Deserialize)]
struct Before {
    uuid: String,
    pids: Vec<u32>,
    residue_mib: u64,
}

/// The memory in use, less that of other people's processes.
fn residue(card: &Card, earlier: &[u32]) -> Option<u64> {
    let clients = card.clients().unwrap_or_default();
    let others = clients.iter().filter(|client| earlier.contains(&client.pid) || super::is_visible(client.pid));
    Some(card.used_mib()?.saturating_sub(others.filter_map(|client| client.used_mib).sum()))
}

/// Notes the cards' memory before a process starts, where finalize can find it too.
pub fn note<'a>(run: &RunDir, uuids: impl Iterator<Item = &'a String>) -> Result<()> {
    let mut cards = Vec::new();
    for uuid in uuids {
        let card = super::card(uuid)?;
        let pids: Vec<u32> = card.clients().unwrap_or_default().iter().map(|client| client.pid).collect();
        cards.extend(residue(&card, &pids).map(|residue_mib| Before { uuid: uuid.clone(), pids, residue_mib }));
    }
    if cards.is_empty() { Ok(()) } else { write_json(&run.file(FILE), &cards) }
}

/// Waits until the cards' memory is as noted, once the run's processes have gone. Gives the MiB that did not come back.
pub fn wait(run: &RunDir) -> Option<u64> {
    let noted: Vec<Before> = read_json(&run.file(FILE)).ok()?;
    let leaked = wait_for(&noted);
    let _ = fs::remove_file(run.file(FILE));
    leaked
}

/// As [`wait`] where the note is lost: until no more is in use than living processes explain.
pub fn wait_without_note(uuids: Vec<String>) {
    let idle = |uuid: String| {
        let gpu = super::card(&uuid).ok()?.describe(0).ok()?;
        Some(Before { uuid, pids: Vec::new(), residue_mib: super::idle_mib(&gpu) })
    };
    wait_for(&uuids.into_iter().filter_map(idle).collect::<Vec<_>>());
}

fn wait_for(noted: &[Before]) -> Option<u64> {
    let cards: Vec<(Card, &Before)> =
        noted.iter().filter_map(|before| Some((super::card(&before.uuid).ok()?, before))).collect();
    let excess = |(card, before): &(Card, &Before)| residue(card, &before.pids)?.checked_sub(before.residue_mib);
    let mut leaked = 0;
    let returned = wait_until(tool::scaled(PATIENCE), || {
        leaked = cards.iter().filter_map(excess).filter(|&mib| mib > TOLERANCE_MIB).sum();
        leaked == 0
    });
    (!returned).then_some(leaked)
}
