//! The emulated host of `../../host/guest`, which has a kernel, a system manager, logind and sudo of its own.
//!
//! It is slow to boot, so the tests take turns on one.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tempfile::TempDir;

use super::prerequisite::{made_by, needs_programs};
use super::wait::set_patience;
use super::{Outcome, Running, StoredRun, Workstation};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/host/guest");
const IMAGE_VARIABLE: &str = "VALCTL_TEST_GUEST";
/// Beside a busy engine, a container's server takes over a minute to answer.
const PATIENCE: Duration = Duration::from_secs(600);

/// Ends what an earlier test left, and starts the system unit `resident.service`, enabled and with no sudo rule.
const SCENE: &str = r#"
systemctl stop user@4242.service
cd /home/tester/.local/state/valctl 2>/dev/null && rm -rf runs machines
rm -f /etc/sudoers.d/resident
! systemctl --quiet is-active docker.service || docker ps -aq | xargs -r docker rm -f
loginctl enable-linger tester
cat >/etc/systemd/system/resident.service <<'UNIT'
[Service]
ExecStart=sh -c 'echo 20000 >/run/fake-gpu/$$$$; exec sleep infinity'
[Install]
WantedBy=multi-user.target
UNIT
systemctl --quiet enable resident.service
systemctl start resident.service user@4242.service
sync
"#;

struct Machine {
    dir: PathBuf,
    image: PathBuf,
    is_up: bool,
    /// Ends the emulator when its input closes, which is when this process ends, however it does.
    _guard: Child,
}

pub struct Guest(MutexGuard<'static, Option<Machine>>);

impl Guest {
    pub fn new() -> Self {
        static MACHINE: Mutex<Option<Machine>> = Mutex::new(None);
        let image = made_by("controller/tests/host/guest build", IMAGE_VARIABLE);
        needs_programs(&["qemu-system-x86_64", "ssh"]);
        set_patience(PATIENCE);
        let mut guest = Guest(MACHINE.lock().unwrap_or_else(PoisonError::into_inner));
        let machine = guest.0.get_or_insert_with(|| {
            let dir = TempDir::with_prefix("valctl-guest-").unwrap().keep();
            let mut guard = Command::new("sh");
            guard.args(["-c", r#"cat; "$0" down "$1"; rm -rf "$1""#, SCRIPT]).arg(&dir).process_group(0);
            guard.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
            Machine { dir, image, is_up: false, _guard: guard.spawn().unwrap() }
        });
        if !machine.is_up {
            guest.boot();
        }
        guest.as_root(SCENE);
        guest
    }

    fn machine(&self) -> &Machine {
        self.0.as_ref().expect("it is made before it is lent")
    }

    fn power(&mut self, verb: &str) {
        let machine = self.0.as_mut().expect("it is made before it is lent");
        let ended = Command::new(SCRIPT).arg(verb).args([&machine.dir, &machine.image]).output().unwrap();
        assert!(ended.status.success(), "guest {verb}: {}", String::from_utf8_lossy(&ended.stderr));
        machine.is_up = verb == "up";
    }

    /// Whatever was not synced is lost.
    pub fn cut_power(&mut self) {
        self.power("down");
    }

    pub fn boot(&mut self) {
        self.power("up");
    }

    /// A new workstation whose default host this is, as `testhost`.
    pub fn workstation(&self) -> Workstation {
        let station = Workstation::new();
        station.configure("default_host = \"testhost\"\n");
        let config = fs::read_to_string(self.machine().dir.join("ssh_config")).unwrap();
        station.configure_ssh(&format!("{config}  GlobalKnownHostsFile /dev/null\n  ConnectTimeout 30"));
        station
    }

    fn shell(&self, commands: &str) -> Outcome {
        self.shell_of("root", commands)
    }

    fn shell_of(&self, user: &str, commands: &str) -> Outcome {
        let mut ssh = Command::new("ssh");
        ssh.arg("-F").arg(self.machine().dir.join("ssh_config")).stdin(Stdio::null());
        ssh.args(["-o", "BatchMode=yes", &format!("{user}@testhost"), &format!("set -e\n{commands}")]);
        Running::start(ssh).finish()
    }

    /// Runs shell commands that have to succeed, and gives what they print.
    #[track_caller]
    pub fn as_root(&self, commands: &str) -> String {
        self.shell(commands).succeeds().stdout.trim().to_owned()
    }

    /// As [`Self::as_root`], as the account.
    #[track_caller]
    pub fn as_user(&self, commands: &str) -> String {
        self.shell_of("tester", commands).succeeds().stdout.trim().to_owned()
    }

    /// Lets the account stop and start the resident, and nothing else.
    pub fn allow_sudo(&self) {
        let commands = "/usr/bin/systemctl stop resident.service, /usr/bin/systemctl start resident.service";
        self.as_root(&format!("echo 'tester ALL=(root) NOPASSWD: {commands}' >/etc/sudoers.d/resident; sync"));
    }

    /// One of the resident unit's properties.
    pub fn resident(&self, property: &str) -> String {
        self.as_root(&format!("systemctl show -P {property} resident.service"))
    }

    pub fn journal(&self, run: &StoredRun) -> Vec<u8> {
        self.shell(&format!("cat /home/tester/.local/state/valctl/runs/{}/journal || true", run.uuid)).succeeds().bytes
    }

    /// The processes and units of valctl, one a line.
    pub fn leftovers(&self) -> String {
        self.as_root("ps -eo args | grep '[v]alctl-agent' || true; find /sys/fs/cgroup -name 'valctl*'")
    }
}
