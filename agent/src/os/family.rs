//! The processes of one server or command, and what they use. It is cheap enough to be asked several times a second.

use std::collections::HashSet;
use std::fs;

use super::ours::Ours;
use super::tree::{self, ProcessId};
use super::{cpu, memory};

#[derive(Default)]
pub struct Family {
    ours: Vec<Ours>,
    members: Vec<ProcessId>,
    /// The pids that are known not to be members.
    strangers: HashSet<u32>,
    /// The pids that were no members at their first look. One more is due, as a container's process joins it late.
    newcomers: HashSet<u32>,
}

#[derive(Clone, Copy)]
pub struct Ram {
    pub private_mib: u32,
    pub shared_mib: u32,
}

/// What a family has done since its processes began.
#[derive(Clone, Copy, Debug, Default)]
pub struct Work {
    pub cpu_s: f64,
    /// Read and written, where this account may see that.
    pub io_bytes: u64,
    pub has_a_stopped_process: bool,
}

fn read(process: ProcessId, file: &str) -> String {
    fs::read_to_string(format!("/proc/{}/{file}", process.pid)).unwrap_or_default()
}

fn all_pids() -> HashSet<u32> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

impl Family {
    pub fn of(ours: Vec<Ours>) -> Self {
        Family { ours, ..Family::default() }
    }

    /// The members as of the last [`Family::refresh`], the oldest first.
    pub fn members(&self) -> &[ProcessId] {
        &self.members
    }

    /// Finds the members anew. Only processes that are new since the last call are looked at.
    pub fn refresh(&mut self) {
        if self.ours.is_empty() {
            return;
        }
        let pids = all_pids();
        self.members.retain(|member| ProcessId::of(member.pid) == Some(*member));
        self.strangers.retain(|pid| pids.contains(pid));
        let seen_once = std::mem::take(&mut self.newcomers);
        for pid in pids {
            if self.strangers.contains(&pid) || self.members.iter().any(|member| member.pid == pid) {
                continue;
            }
            if self.ours.iter().any(|ours| ours.has_process(pid)) {
                self.members.extend(ProcessId::of(pid));
            } else if seen_once.contains(&pid) {
                self.strangers.insert(pid);
            } else {
                self.newcomers.insert(pid);
            }
        }
        self.members.sort_by_key(|member| (member.start_ticks, member.pid));
    }

    /// Nothing if no member is left, or the kernel does not say.
    pub fn ram(&self) -> Option<Ram> {
        let statuses = Vec::from_iter(self.members.iter().map(|&member| read(member, "status")));
        let private_kib = statuses.iter().filter_map(|status| memory::private_kib(status)).reduce(|a, b| a + b)?;
        // The members mostly share the same pages.
        let shared_kib = statuses.iter().filter_map(|status| memory::field(status, "RssShmem")).max().unwrap_or(0);
        Some(Ram { private_mib: private_kib.div_ceil(1024) as u32, shared_mib: (shared_kib >> 10) as u32 })
    }

    pub fn work(&self) -> Option<Work> {
        let mut work = None::<Work>;
        for &member in &self.members {
            let Some(stat) = tree::stat(member.pid) else { continue };
            let work = work.get_or_insert_default();
            work.cpu_s += cpu::seconds_with_children(&stat);
            work.has_a_stopped_process |= matches!(stat.state, 'T' | 't');
            let io = read(member, "io");
            let counters = ["rchar", "wchar", "read_bytes"].into_iter().filter_map(|name| memory::field(&io, name));
            work.io_bytes += counters.sum::<u64>();
        }
        work
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;
    use std::process::{Command, Stdio};

    use super::*;

    #[test]
    fn a_family_has_the_memory_of_a_child_that_came_later_and_none_once_it_is_gone() {
        let mut command = Command::new("sh");
        let child = "import sys; held = b'x' * (80 << 20); print(flush=True); sys.stdin.read()";
        command.args(["-c", "read line; python3 -c \"$0\"; true", child]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut server = command.spawn().unwrap();
        let mut family = Family::of(vec![Ours::Tree(ProcessId::of(server.id()).unwrap())]);
        family.refresh();
        assert!(family.ram().is_some_and(|ram| ram.private_mib < 10));

        std::io::Write::write_all(server.stdin.as_mut().unwrap(), b"\n").unwrap();
        server.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        family.refresh();
        assert!(family.ram().is_some_and(|ram| (80..120).contains(&ram.private_mib)));

        server.wait().unwrap();
        family.refresh();
        assert!(family.ram().is_none() && family.work().is_none());
    }
}
