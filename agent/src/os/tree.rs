//! Processes, known by pid and start time so that a reused pid is never taken for them.

use std::collections::HashMap;

use procfs::process::{Process, Stat};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, Signal};
use serde::{Deserialize, Serialize};

/// Deeper than any real tree; it ends a walk that pid reuse has bent into a circle.
const MAX_DEPTH: usize = 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ProcessId {
    pub pid: u32,
    pub start_ticks: u64,
}

pub fn stat(pid: u32) -> Option<Stat> {
    Process::new(pid.try_into().ok()?).and_then(|process| process.stat()).ok()
}

fn is_gone(stat: &Stat) -> bool {
    // A leader that has exited shows as a zombie while its other threads run on.
    matches!(stat.state, 'Z' | 'X') && stat.num_threads <= 1
}

impl From<&Stat> for ProcessId {
    fn from(stat: &Stat) -> Self {
        ProcessId { pid: stat.pid as u32, start_ticks: stat.starttime }
    }
}

impl ProcessId {
    pub fn of(pid: u32) -> Option<Self> {
        stat(pid).as_ref().map(Self::from)
    }

    pub fn own() -> Self {
        Self::of(std::process::id()).expect("a process can read its own /proc entry")
    }

    pub fn is_alive(self) -> bool {
        stat(self.pid).is_some_and(|stat| stat.starttime == self.start_ticks && !is_gone(&stat))
    }

    /// Signals this very process. One that has gone is no error.
    pub fn signal(self, signal: Signal) -> Result<(), Errno> {
        let pid = Pid::from_raw(self.pid as i32).ok_or(Errno::INVAL)?;
        // The descriptor pins the process, so checking the start time after opening it leaves no gap.
        let pinned = rustix::process::pidfd_open(pid, PidfdFlags::empty());
        let sent = match pinned {
            _ if !self.is_alive() => Ok(()),
            Ok(pidfd) => rustix::process::pidfd_send_signal(pidfd, signal),
            // Kernels before 5.3, and some sandboxes, have no pidfd.
            Err(_) => rustix::process::kill_process(pid, signal),
        };
        sent.or_else(|errno| if errno == Errno::SRCH { Ok(()) } else { Err(errno) })
    }
}

/// Whether pids here are not the kernel's own. Its first PID namespace always has this inode.
pub fn is_in_a_container() -> bool {
    std::fs::read_link("/proc/self/ns/pid").is_ok_and(|link| link.as_os_str() != "pid:[4026531836]")
}

/// A process, then its parent, and so on.
pub fn lineage(pid: u32) -> impl Iterator<Item = Stat> {
    std::iter::successors(stat(pid), |child| stat(child.ppid as u32)).take(MAX_DEPTH)
}

pub fn descends_from(pid: u32, ancestor: ProcessId) -> bool {
    lineage(pid).any(|stat| ProcessId::from(&stat) == ancestor)
}

fn living() -> impl Iterator<Item = Stat> {
    let all = procfs::process::all_processes().into_iter().flatten().flatten();
    all.filter_map(|process| process.stat().ok()).filter(|stat| !is_gone(stat))
}

/// The living processes at one moment.
pub struct Table {
    children: HashMap<u32, Vec<ProcessId>>,
}

impl Table {
    pub fn read() -> Self {
        Table::of(&Vec::from_iter(living()))
    }

    pub fn of(stats: &[Stat]) -> Self {
        let mut children: HashMap<u32, Vec<ProcessId>> = HashMap::new();
        for stat in stats {
            children.entry(stat.ppid as u32).or_default().push(stat.into());
        }
        Table { children }
    }

    pub fn all(&self) -> impl Iterator<Item = ProcessId> {
        self.children.values().flatten().copied()
    }

    /// `root` and everything below it; nothing if it has gone.
    pub fn family(&self, root: ProcessId) -> Vec<ProcessId> {
        let mut found: Vec<ProcessId> = self.all().filter(|&id| id == root).collect();
        let mut next = 0;
        let most = self.all().count();
        while next < found.len().min(most) {
            found.extend(self.children.get(&found[next].pid).into_iter().flatten());
            next += 1;
        }
        found
    }
}

/// The living processes whose name begins so.
pub fn named(start: &str) -> Vec<ProcessId> {
    living().filter(|stat| stat.comm.starts_with(start)).map(|stat| (&stat).into()).collect()
}

/// What the process's descriptors point at, or nothing if this account may not look.
pub fn open_files(pid: u32) -> Option<Vec<String>> {
    let mut targets = Vec::new();
    for entry in std::fs::read_dir(format!("/proc/{pid}/fd")).ok()?.flatten() {
        match std::fs::read_link(entry.path()) {
            Ok(target) => targets.push(target.to_string_lossy().into_owned()),
            Err(error) if error.kind() == std::io::ErrorKind::PermissionDenied => return None,
            Err(_) => {}
        }
    }
    Some(targets)
}

/// The NUL-separated entries of `/proc/PID/cmdline` or `environ`.
pub fn strings(pid: u32, file: &str) -> Vec<String> {
    let bytes = std::fs::read(format!("/proc/{pid}/{file}")).unwrap_or_default();
    String::from_utf8_lossy(&bytes).split_terminator('\0').map(str::to_owned).collect()
}
