//! Whether a host can take a run now. `host check` and placement both go by this.

use valctl_proto::host::{Gpu, Holder, HolderKind, HostReport, blockers};

/// A run sets 1 MiB aside before it starts.
const LEAST_DISK_MIB: u64 = 2;

pub enum Availability {
    Free,
    /// A new run would wait behind this many runs of valctl.
    Queued(usize),
    /// These holders have the cards, and their owners have to act.
    Held(Vec<Holder>),
}

impl Availability {
    /// Whether these cards of the host are free.
    pub fn of(report: &HostReport, gpus: &[&Gpu]) -> Self {
        let ahead = report.queue.iter().filter(|ticket| gpus.iter().any(|gpu| ticket.gpus.contains(&gpu.uuid))).count();
        let mut holders = blockers(gpus.iter().copied());
        // With a run ahead, memory without a known owner is most likely that run's. The runner checks again later.
        if ahead > 0 {
            holders.retain(|holder| !matches!(holder.kind, HolderKind::Unidentified | HolderKind::Unexplained));
        }
        let anothers_run = gpus.iter().flat_map(|gpu| &gpu.holders).any(|holder| holder.kind == HolderKind::Valctl);
        if !holders.is_empty() {
            Availability::Held(holders)
        } else if ahead > 0 || anothers_run {
            Availability::Queued(ahead.max(1))
        } else {
            Availability::Free
        }
    }
}

/// Why valctl's folder on the host can take no run.
pub fn folder_trouble(report: &HostReport) -> Option<String> {
    let is_full = report.disk_free_mib.is_some_and(|mib| mib < LEAST_DISK_MIB);
    let full = || "the host's disk is full; free some space, for example with `valctl host clean`".to_owned();
    report.state_error.clone().or_else(|| is_full.then(full))
}
