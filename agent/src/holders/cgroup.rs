//! What a process's control group says it belongs to.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::supervisor::systemd::is_run_slice;

#[derive(Clone, Debug, PartialEq)]
pub enum Home {
    ValctlRun,
    Container {
        engine: &'static str,
        id: String,
    },
    /// A service of the system's manager, or of the manager of `user`.
    Service {
        name: String,
        user: Option<u32>,
    },
    /// A login session, a scope, or no systemd at all.
    Loose,
}

fn container(path: &str, part: &str) -> Option<Home> {
    let id = part.trim_end_matches(".scope").rsplit(['-', ':']).next()?;
    let engine = match () {
        () if id.len() != 64 || !id.bytes().all(|byte| byte.is_ascii_hexdigit()) => return None,
        () if path.contains("kubepods") => "kubernetes",
        () if part.starts_with("libpod-") => "podman",
        () if part.starts_with("nerdctl-") => "nerdctl",
        () => "docker",
    };
    Some(Home::Container { engine, id: id.to_owned() })
}

pub fn home(path: &str) -> Home {
    let mut home = Home::Loose;
    let mut user = None;
    for part in path.split('/') {
        if is_run_slice(part) {
            return Home::ValctlRun;
        } else if let Some(container) = container(path, part) {
            return container;
        } else if let Some(name) = part.strip_prefix("lxc.payload.") {
            return Home::Container { engine: "lxc", id: name.to_owned() };
        } else if let Some(uid) = part.strip_prefix("user@").and_then(|rest| rest.strip_suffix(".service")) {
            user = uid.parse().ok();
        } else if part.ends_with(".service") && home == Home::Loose {
            // systemd puts `_` before a name that could be taken for one of the kernel's files.
            home = Home::Service { name: part.strip_prefix('_').unwrap_or(part).to_owned(), user };
        }
    }
    home
}

pub fn folder(path: &str) -> Option<PathBuf> {
    let roots = ["/sys/fs/cgroup", "/sys/fs/cgroup/unified", "/sys/fs/cgroup/systemd"];
    roots.iter().map(|root| Path::new(root).join(path.trim_start_matches('/'))).find(|dir| dir.is_dir())
}

/// Tells one start of a unit or container from the next without asking its manager, as each start gets a new group.
pub fn generation(path: &str) -> String {
    format!("cgroup-{}", folder(path).and_then(|dir| dir.metadata().ok()).map_or(0, |dir| dir.ino()))
}

pub fn first_member(path: &str) -> Option<u32> {
    std::fs::read_to_string(folder(path)?.join("cgroup.procs")).ok()?.lines().next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_names_what_the_owner_would_stop() {
        let id = "ab".repeat(32);
        let service = |name: &str, user| Home::Service { name: name.into(), user };
        let container = |engine| Home::Container { engine, id: id.clone() };
        let user = "/user.slice/user-1000.slice/user@1000.service";
        for (path, expected) in [
            ("/system.slice/resident.service".to_owned(), service("resident.service", None)),
            ("/system.slice/system-llm.slice/llm@a.service/worker".to_owned(), service("llm@a.service", None)),
            (format!("{user}/app.slice/comfy.service"), service("comfy.service", Some(1000))),
            (format!("{user}/app.slice/tmux-spawn-1.scope"), Home::Loose),
            (format!("{user}/init.scope"), Home::Loose),
            ("/user.slice/user-1000.slice/session-4.scope".to_owned(), Home::Loose),
            (format!("{user}/valctl_{}.slice/valctl-1.service", "0".repeat(32)), Home::ValctlRun),
            (format!("/system.slice/docker-{id}.scope"), container("docker")),
            (format!("/docker/{id}/system.slice/inner.service"), container("docker")),
            (format!("{user}/user.slice/libpod-{id}.scope/container"), container("podman")),
            (format!("/kubepods.slice/kubepods-pod1.slice/cri-containerd-{id}.scope"), container("kubernetes")),
            ("/".to_owned(), Home::Loose),
        ] {
            assert_eq!(home(&path), expected, "{path}");
        }
    }
}
