//! Someone's model service that holds the GPU before valctl comes, and the workstation of its owner.

use std::fs;

use super::{Outcome, TestHost, Workstation, wait_for};

/// How every question about a holder ends.
pub const QUESTION: &str = "Type yes to agree: ";

pub struct Resident<'a> {
    host: &'a TestHost,
    /// As valctl names it.
    pub name: &'static str,
}

impl<'a> Resident<'a> {
    fn new(host: &'a TestHost, name: &'static str, start: impl FnOnce()) -> Self {
        host.install("resident.py", include_str!("../../host/resident.py"));
        start();
        let resident = Resident { host, name };
        resident.wait_until_back();
        resident
    }

    /// The user unit `resident.service`, with these further lines.
    pub fn unit(host: &'a TestHost, lines: &str) -> Self {
        let lines = format!("ExecStart=/usr/local/bin/resident.py %h/starts\n{lines}\n[Unit]\nStartLimitIntervalSec=0");
        Self::new(host, "resident.service", || _ = host.start_unit("resident.service", &lines))
    }

    pub fn container(host: &'a TestHost) -> Self {
        Self::new(host, "container resident", || {
            host.install("docker", include_str!("../../host/docker"));
            host.write("container/wanted", "");
            let home = host.path("");
            let id = "ab".repeat(32);
            host.as_root(&format!(
                "PATH=/usr/local/bin:$PATH; setsid docker engine {} {id} >/dev/null 2>&1 &",
                home.display()
            ));
        })
    }

    /// A unit where there is a systemd, and otherwise a container.
    pub fn on(host: &'a TestHost) -> Self {
        if host.supervisor == "systemd" { Self::unit(host, "") } else { Self::container(host) }
    }

    /// Nothing while it is stopped.
    pub fn pid(&self) -> Option<u32> {
        let pid = match self.name {
            "resident.service" => self.host.as_user("systemctl --user show -P MainPID resident.service"),
            _ => fs::read_to_string(self.host.path("container/pid")).ok()?,
        };
        pid.trim().parse().ok().filter(|&pid| pid != 0)
    }

    /// Gives its pid once it holds VRAM. This does not contact valctl's agent, which would settle what is owed.
    #[track_caller]
    pub fn wait_until_back(&self) -> u32 {
        let holds_vram = |pid: &u32| self.host.path(&format!("../gpu/{pid}")).exists();
        let pid = wait_for("the resident to hold the GPU", || self.pid().filter(holds_vram));
        self.host.wait_until_the_driver_shows_it();
        pid
    }

    /// For each of its starts, the MiB that it found in use.
    pub fn starts(&self) -> Vec<u32> {
        fs::read_to_string(self.host.path("starts")).unwrap().lines().map(|line| line.parse().unwrap()).collect()
    }
}

impl Workstation {
    /// Adds the default host with `--owner`.
    pub fn owning(self) -> Self {
        self.valctl(&["host", "add", "testhost", "--owner"]).succeeds();
        self
    }

    /// Runs a command at a terminal, and types `yes` to its question.
    #[track_caller]
    pub fn agree(&self, args: &[&str]) -> Outcome {
        self.at_a_terminal(args).expect(QUESTION).press("yes\n").finish()
    }

    /// Launches the plan with `--detach`, and agrees to stop the holder.
    #[track_caller]
    pub fn agree_and_detach(&self, plan: &str) {
        self.write("plan.toml", plan);
        self.agree(&["launch", "plan.toml", "--detach"]).succeeds();
    }

    /// Launches the plan with `--wait --detach`.
    #[track_caller]
    pub fn detach(&self, plan: &str) -> Outcome {
        self.write("plan.toml", plan);
        self.valctl(&["launch", "plan.toml", "--wait", "--detach"]).succeeds()
    }

    #[track_caller]
    pub fn wait_for_state(&self, run: &str, state: &str) -> serde_json::Value {
        wait_for(&format!("run {run} to be {state}"), || Some(self.results(run)).filter(|run| run["state"] == state))
    }
}

impl TestHost {
    /// The pids of the host's living processes whose command line has this text.
    pub fn pids(&self, text: &str) -> Vec<u32> {
        let listed = self.as_root("ps -ww -eo state=,pid=,args=");
        let found = listed.lines().filter(|line| !line.starts_with('Z') && line.contains(text));
        found.filter_map(|line| line.split_whitespace().nth(1)?.parse().ok()).collect()
    }

    /// Sends SIGKILL, and says whether they were all still there.
    pub fn kill(&self, pids: &[u32]) -> bool {
        self.signal("KILL", pids)
    }

    pub fn signal(&self, name: &str, pids: &[u32]) -> bool {
        let pids: Vec<String> = pids.iter().map(u32::to_string).collect();
        self.as_root(&format!("kill -{name} {} 2>/dev/null || echo gone", pids.join(" "))).is_empty()
    }

    /// A path in valctl's folder on the host.
    pub fn state(&self, name: &str) -> std::path::PathBuf {
        self.inside(&self.path(".local/state/valctl").join(name))
    }

    #[track_caller]
    pub fn folder_of(&self, station: &Workstation, run: i64) -> std::path::PathBuf {
        self.state(&format!("runs/{}", station.stored_run(run).unwrap().uuid))
    }

    #[track_caller]
    pub fn journal(&self, run: &super::StoredRun) -> Vec<u8> {
        fs::read(self.state(&format!("runs/{}/journal", run.uuid))).unwrap_or_default()
    }
}
