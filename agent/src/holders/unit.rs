//! Asks systemd about a unit that is not ours.

use std::collections::HashMap;

use valctl_proto::host::Manager;

use crate::os::{machine, tool, tree};

/// A unit named by one of these is stopped together with the one that names it.
const FOLLOWERS: [&str; 5] = ["RequiredBy", "RequisiteOf", "BoundBy", "ConsistsOf", "PropagatesStopTo"];
const MAX_FOLLOWERS: usize = 64;

/// Units that hold other people's work, or that logins depend on. A holder under one is treated as a bare process.
const CARRIERS: &str = "ssh sshd dropbear tailscaled user docker dockerd containerd podman crio kubelet k3s lxd incus \
    snap.docker.dockerd snap.lxd.daemon slurmd slurmstepd cron crond cronie atd getty serial-getty dbus dbus-broker \
    display-manager gdm gdm3 sddm lightdm xrdp xrdp-sesman gnome-terminal-server supervisor supervisord jupyterhub \
    rc-local tmux screen systemd systemd-logind";

pub fn is_carrier(name: &str) -> bool {
    let stem = name.trim_end_matches(".service").split(['@', ':']).next().unwrap_or(name).to_lowercase();
    CARRIERS.split_whitespace().any(|carrier| carrier == stem) || stem.starts_with("sshd-")
}

/// A unit's name as systemd completes it.
pub fn full_name(name: &str) -> String {
    let typed =
        [".service", ".scope", ".socket", ".timer", ".target", ".path", ".slice"].iter().any(|end| name.ends_with(end));
    if typed { name.to_owned() } else { format!("{name}.service") }
}

/// `systemctl VERB NAME` for that manager, and whether it takes root.
pub fn systemctl(manager: &Manager, verb: &str, name: &str) -> (Vec<String>, bool) {
    let scope = match manager {
        Manager::System => vec![],
        Manager::User => vec!["--user".to_owned()],
        Manager::OtherUser(user) => vec!["--user".to_owned(), format!("--machine={user}@")],
    };
    let guard = name.starts_with('-').then(|| "--".to_owned());
    let words = ["systemctl".to_owned()]
        .into_iter()
        .chain(scope)
        .chain([verb.to_owned()])
        .chain(guard)
        .chain([name.to_owned()]);
    (words.collect(), *manager != Manager::User && machine::uid() != 0)
}

#[derive(Clone, Debug)]
pub struct Unit(HashMap<String, String>);

impl Unit {
    /// What the manager says of a unit, if it answers.
    pub fn show(manager: &Manager, name: &str) -> Option<Self> {
        let facts = "LoadState,ActiveState,UnitFileState,InvocationID,Transient,MainPID,WantedBy,TriggeredBy";
        let (mut argv, _) = systemctl(manager, "show", name);
        argv.insert(1, format!("--property={facts},{}", FOLLOWERS.join(",")));
        let text = tool::run(&argv, tool::QUICK).ok()?;
        let pairs = text.lines().filter_map(|line| line.split_once('='));
        Some(Unit(pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).collect()))
    }

    pub fn get(&self, key: &str) -> &str {
        self.0.get(key).map_or("", String::as_str)
    }

    pub fn list(&self, key: &str) -> Vec<String> {
        shlex::split(self.get(key)).unwrap_or_default()
    }

    pub fn exists(&self) -> bool {
        self.get("LoadState") != "not-found" || self.is_active()
    }

    pub fn is_active(&self) -> bool {
        matches!(self.get("ActiveState"), "active" | "activating" | "reloading")
    }

    pub fn main_pid(&self) -> Option<u32> {
        self.get("MainPID").parse().ok().filter(|&pid| pid != 0)
    }

    pub fn starts_at_boot(&self) -> bool {
        match self.get("UnitFileState") {
            "enabled" => true,
            "static" | "generated" | "indirect" | "alias" => !self.get("WantedBy").is_empty(),
            _ => false,
        }
    }

    /// A stopped transient unit is gone, and a masked or deleted one cannot be started.
    pub fn can_restart(&self) -> bool {
        self.get("LoadState") == "loaded" && self.get("Transient") != "yes"
    }

    /// Whether its main process is an sshd, a tmux server or the like, whatever the unit is called.
    pub fn runs_a_carrier(&self) -> bool {
        self.main_pid().and_then(tree::stat).is_some_and(|stat| is_carrier(&stat.comm))
    }

    /// The active units that a stop would take along, or nothing if they are too many to show.
    pub fn followers(&self, manager: &Manager, name: &str) -> Option<Vec<(String, Unit)>> {
        let mut asked = vec![name.to_owned()];
        let mut found = Vec::new();
        let mut pending = vec![self.clone()];
        while let Some(unit) = pending.pop() {
            for follower in FOLLOWERS.iter().flat_map(|key| unit.list(key)) {
                if asked.contains(&follower) {
                    continue;
                }
                if asked.len() > MAX_FOLLOWERS {
                    return None;
                }
                let shown = Unit::show(manager, &follower)?;
                asked.push(follower.clone());
                // A stop passes through an inactive unit to the ones that need it.
                pending.push(shown.clone());
                found.extend(shown.is_active().then_some((follower, shown)));
            }
        }
        found.sort_by(|(a, _), (b, _)| a.cmp(b));
        Some(found)
    }
}
