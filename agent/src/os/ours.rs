//! Which processes count as those of a server or command.

use serde::{Deserialize, Serialize};

use super::tree::{self, ProcessId};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Ours {
    /// A process and all below it.
    Tree(ProcessId),
    /// The control group of the unit with this name.
    Group(String),
    /// The container with this full id. Its processes are the engine's children, in a group that is named after it.
    Container(String),
}

/// The control group that systemd gave the process: the unified one, or on older hosts the named one.
pub fn group_of(pid: u32) -> String {
    let text = std::fs::read_to_string(format!("/proc/{pid}/cgroup")).unwrap_or_default();
    let systemd = |line: &'_ str| {
        let named = || line.split_once(":name=systemd:").map(|(_, path)| path);
        line.strip_prefix("0::").or_else(named).map(str::to_owned)
    };
    text.lines().filter_map(systemd).max_by_key(String::len).unwrap_or_default()
}

impl Ours {
    pub fn has_process(&self, pid: u32) -> bool {
        match self {
            Ours::Tree(root) => tree::descends_from(pid, *root),
            Ours::Group(_) | Ours::Container(_) => self.has_group(&group_of(pid)),
        }
    }

    pub fn has_group(&self, path: &str) -> bool {
        match self {
            Ours::Tree(_) => false,
            Ours::Group(unit) => path.split('/').any(|part| part == unit),
            Ours::Container(id) => path.contains(id),
        }
    }
}
