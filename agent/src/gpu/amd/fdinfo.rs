//! Clients of a card by their open files, as the kernel's "DRM client usage stats" describe them. Only this account's
//! can be read, and the memory of the others shows as unexplained.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use procfs::process::FDTarget;

use crate::gpu::backend::{Client, mib};

/// Going through every process's descriptors is too slow for each reading.
const SEARCH_EVERY: Duration = Duration::from_secs(1);

/// A pid and one of its descriptors.
type Descriptor = (u32, i32);

fn descriptors() -> Vec<Descriptor> {
    static FOUND: Mutex<Option<(Instant, Vec<Descriptor>)>> = Mutex::new(None);
    let mut found = FOUND.lock().expect("no panic under this lock");
    found.take_if(|(at, _)| at.elapsed() > SEARCH_EVERY);
    let search = || {
        let mut open = Vec::new();
        for process in procfs::process::all_processes().into_iter().flatten().flatten() {
            let files = process.fd().into_iter().flatten().flatten();
            let of_cards =
                files.filter(|file| matches!(&file.target, FDTarget::Path(path) if path.starts_with("/dev/dri")));
            open.extend(of_cards.map(|file| (process.pid as u32, file.fd)));
        }
        (Instant::now(), open)
    };
    let (_, open) = found.get_or_insert_with(search);
    open.clone()
}

fn bytes(amount: &str) -> Option<u64> {
    let (number, unit) = amount.split_once(' ').unwrap_or((amount, ""));
    let shift = match unit {
        "" => 0,
        "KiB" => 10,
        "MiB" => 20,
        _ => return None,
    };
    number.parse::<u64>().ok()?.checked_mul(1 << shift)
}

/// `infos` has the text of each descriptor with its pid. Several descriptors can be one client, which counts once.
fn add_up(infos: impl Iterator<Item = (u32, String)>, address: &str, with_gtt: bool) -> Vec<Client> {
    let mut seen = HashSet::new();
    let mut processes = BTreeMap::<u32, (u64, bool)>::new();
    for (pid, info) in infos {
        let value = |key: &str| info.lines().find_map(|line| Some(line.strip_prefix(key)?.strip_prefix(':')?.trim()));
        if value("drm-pdev") != Some(address) || !seen.insert(value("drm-client-id").map(str::to_owned)) {
            continue;
        }
        // `drm-memory-` is the older name.
        let pool =
            |name: &str| ["resident", "memory"].iter().find_map(|kind| bytes(value(&format!("drm-{kind}-{name}"))?));
        let (total, computes) = processes.entry(pid).or_default();
        *total += pool("vram").unwrap_or(0);
        if with_gtt {
            *total += pool("gtt").unwrap_or(0);
        }
        *computes |= value("drm-engine-compute").is_some_and(|time| time != "0 ns");
    }
    let client = |(pid, (bytes, compute))| Client { pid, used_mib: mib(bytes), compute, graphics: true };
    processes.into_iter().map(client).filter(|client| client.used_mib != Some(0)).collect()
}

/// The clients of the card at this address on the bus.
pub fn clients(address: &str, with_gtt: bool) -> Vec<Client> {
    let read = |(pid, fd)| Some((pid, fs::read_to_string(format!("/proc/{pid}/fdinfo/{fd}")).ok()?));
    add_up(descriptors().into_iter().filter_map(read), address, with_gtt)
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_client_of_this_card_counts_once_in_any_unit_and_under_either_name() {
        let info = |address: &str, id: u32, lines: &str| {
            format!("pos:\t0\ndrm-pdev:\t{address}\ndrm-client-id:\t{id}\n{lines}")
        };
        let vulkan = "drm-memory-vram:\t9 KiB\ndrm-resident-vram:\t4096 MiB\ndrm-resident-gtt:\t1048576\ndrm-engine-compute:\t5 ns";
        let infos = [
            (10, info("0000:03:00.0", 1, vulkan)),
            (10, info("0000:03:00.0", 1, vulkan)),
            (10, info("0000:03:00.0", 2, "drm-memory-vram:\t2048 KiB")),
            (11, info("0000:03:00.0", 3, "drm-memory-vram:\t12 KiB")),
            (12, info("0000:04:00.0", 4, vulkan)),
        ];
        for (with_gtt, mib) in [(false, 4098), (true, 4099)] {
            let found = super::add_up(infos.clone().into_iter(), "0000:03:00.0", with_gtt);
            assert_eq!(found, [super::Client { pid: 10, used_mib: Some(mib), compute: true, graphics: true }]);
        }
    }
}
