//! GPU hosts on loopback, made by `../../host/testhost`.
//!
//! Making and ending namespaces is hard on a kernel, so a few hosts stay up for the whole test process. A test has one to
//! itself, and it is reset for the next.

use std::fs;
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError, TryLockError};

use serde_json::Value;
use tempfile::TempDir;

use super::prerequisite::{needs_programs, needs_root};
use super::{Outcome, Running, Workstation, wait_for, wait_until};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/host/testhost");
const PROGRAMS: [&str; 8] =
    ["/usr/sbin/sshd", "/lib/systemd/systemd", "/usr/bin/python3", "ssh", "cc", "unshare", "nsenter", "ps"];
const UID: u32 = 4242;

type Slot = Mutex<Option<Machine>>;

static WITH_SYSTEMD: [Slot; 3] = [const { Mutex::new(None) }; 3];
static WITHOUT_SYSTEMD: [Slot; 1] = [Mutex::new(None)];
static WITH_SLURM: [Slot; 1] = [Mutex::new(None)];

struct Machine {
    dir: PathBuf,
    /// Takes the host down when its input closes, which is when this process ends, however it does.
    _guard: Child,
}

fn script(verb: &str, dir: &Path) -> Command {
    let mut command = Command::new(SCRIPT);
    command.arg(verb).arg(dir).env_clear().env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin").stdin(Stdio::null());
    command
}

impl Machine {
    fn start(options: &[&str]) -> Self {
        let dir = TempDir::with_prefix("valctl-host-").unwrap().keep();
        let mut guard = script("guard", &dir);
        guard.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0);
        let machine = Machine { dir, _guard: guard.spawn().unwrap() };
        let mut up = script("up", &machine.dir);
        up.args(options);
        Running::start(up).finish().succeeds();
        machine
    }
}

/// A host with one idle 24 GiB card and the account `tester`.
pub struct TestHost {
    dir: PathBuf,
    pub port: u16,
    /// As `host check` names it.
    pub supervisor: &'static str,
    _lease: MutexGuard<'static, Option<Machine>>,
}

/// Runs a test on a host with `systemd --user`, then on one without.
pub fn on_each_supervisor(test: impl Fn(&TestHost)) {
    test(&TestHost::new());
    test(&TestHost::without_systemd());
}

/// `amd.rs` and `openssh.rs` include the tests of other files, which then run once more under those names.
fn is_repeated_for(module: &str) -> bool {
    std::thread::current().name().is_some_and(|test| test.starts_with(&format!("{module}::again::")))
}

impl TestHost {
    pub fn new() -> Self {
        Self::lease(&WITH_SYSTEMD, "systemd", &[])
    }

    pub fn without_systemd() -> Self {
        Self::lease(&WITHOUT_SYSTEMD, "process", &["--no-systemd"])
    }

    /// The login node of a cluster whose one node, with two cards, is the same machine.
    pub fn with_slurm() -> Self {
        needs_programs(&["/usr/sbin/slurmctld", "/usr/sbin/slurmd", "/usr/sbin/munged", "sbatch", "ip"]);
        let host = Self::lease(&WITH_SLURM, "slurm", &["--no-systemd", "--slurm"]);
        host.set_gpu("cards", 2);
        host
    }

    fn lease(slots: &'static [Slot], supervisor: &'static str, options: &[&str]) -> Self {
        static TURN: AtomicUsize = AtomicUsize::new(0);
        needs_root();
        needs_programs(&PROGRAMS);
        // A test that failed poisons its slot, and leaves nothing that a reset does not fix.
        let idle = slots.iter().find_map(|slot| match slot.try_lock() {
            Ok(lease) => Some(lease),
            Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
            Err(TryLockError::WouldBlock) => None,
        });
        let queue = || slots[TURN.fetch_add(1, Ordering::Relaxed) % slots.len()].lock();
        let mut lease = idle.unwrap_or_else(|| queue().unwrap_or_else(PoisonError::into_inner));
        if let Some(used) = &*lease {
            Running::start(script("reset", &used.dir)).finish().succeeds();
        }
        let dir = lease.get_or_insert_with(|| Machine::start(options)).dir.clone();
        let port = fs::read_to_string(dir.join("port")).unwrap().trim().parse().unwrap();
        let host = TestHost { dir, port, supervisor, _lease: lease };
        if is_repeated_for("amd") {
            host.use_amd();
        }
        host
    }

    /// A new workstation whose default host this is, as `testhost`. Its `id` and `known_hosts` are its own.
    pub fn workstation(&self) -> Workstation {
        let station = Workstation::new();
        for name in ["id", "known_hosts"] {
            station.write(name, fs::read(self.dir.join(name)).unwrap());
        }
        station.configure("default_host = \"testhost\"\n");
        station.configure_ssh(&format!(
            "Host *\n HostName 127.0.0.1\n Port {}\n User tester\n IdentityFile HOME/id\n \
             UserKnownHostsFile HOME/known_hosts\n GlobalKnownHostsFile /dev/null",
            self.port
        ));
        if is_repeated_for("openssh") {
            station.configure("[hosts.testhost]\ntransport = \"openssh\"\n");
        }
        if self.supervisor == "slurm" {
            self.introduce(&station, "testhost");
            station.configure("[hosts.testhost]\nscheduler = \"slurm\"\n");
        }
        station
    }

    /// Lets the station reach this host by that name. Of several hosts, a test takes the one with systemd first.
    pub fn introduce(&self, station: &Workstation, name: &str) {
        station.configure_ssh(
            &fs::read_to_string(self.dir.join("ssh_config")).unwrap().replace("Host testhost", &format!("Host {name}")),
        );
    }

    /// As a line of known_hosts ends.
    pub fn public_key(&self) -> String {
        fs::read_to_string(self.dir.join("host_key.pub")).unwrap()
    }

    /// Makes the station reach this host at another port, such as a relay's.
    pub fn reach_at(&self, station: &Workstation, port: u16) {
        station.configure_ssh(&format!("Host testhost\n Port {port}"));
        let known = station.read("known_hosts");
        station.write("known_hosts", format!("{known}[127.0.0.1]:{port} {}", self.public_key()));
    }

    /// A path in the account's home. It is the same on the host and outside it.
    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.join("home").join(name)
    }

    /// Gives the account an executable file in its home.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        for made in path.ancestors().take_while(|made| *made != self.dir) {
            chown(made, Some(UID), Some(UID)).unwrap();
            fs::set_permissions(made, fs::Permissions::from_mode(0o755)).unwrap();
        }
        path
    }

    /// Puts a stand-in for a program on the account's PATH.
    pub fn install(&self, program: &str, script: &str) {
        self.write(&format!("../bin/{program}"), script);
    }

    /// The lines that the stand-in server wrote for `--record NAME`: its start, then each request.
    pub fn recorded(&self, name: &str) -> Vec<Value> {
        super::local::json_lines(&self.path(name))
    }

    pub fn authorize(&self, public_key: &str) {
        self.write(".ssh/authorized_keys", public_key);
    }

    pub fn set_login_shell(&self, shell: &str) {
        let passwd = self.dir.join("passwd");
        let text = fs::read_to_string(&passwd).unwrap();
        fs::write(passwd, format!("{}:{shell}\n", text.rsplit_once(':').unwrap().0)).unwrap();
    }

    /// Starts another sshd with these options, which win over the usual ones, and gives its port.
    pub fn start_sshd(&self, options: &str) -> u16 {
        let port = free_port();
        let usual = fs::read_to_string(self.dir.join("sshd_config")).unwrap();
        let own_keys = options.contains("HostKey ");
        let kept = |line: &&str| !(line.starts_with("ListenAddress") || own_keys && line.starts_with("HostKey "));
        let usual = usual.lines().filter(kept).collect::<Vec<_>>().join("\n");
        let config = format!("{options}\n{usual}\nListenAddress 127.0.0.1:{port}\nPidFile none\n");
        self.as_root(&format!("/usr/sbin/sshd -f {}", self.write(&format!("sshd-{port}"), config).display()));
        wait_until("sshd to listen", || TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_ok());
        port
    }

    /// A workstation on which valctl's long waits, and those of the agents that it starts, are a fifth as long.
    pub fn impatient_workstation(&self) -> Workstation {
        let mut station = self.workstation();
        station.set_env("VALCTL_WAIT_SCALE", "0.2");
        self.reach_at(&station, self.start_sshd("SetEnv VALCTL_WAIT_SCALE=0.2"));
        station
    }

    fn shell(&self, prefix: &[&str], commands: &str) -> Outcome {
        let mut command = script("root", &self.dir);
        command.args(prefix).args(["sh", "-ec", commands]);
        Running::start(command).finish()
    }

    /// Runs shell commands that have to succeed, and gives what they print.
    #[track_caller]
    pub fn as_root(&self, commands: &str) -> String {
        self.shell(&[], commands).succeeds().stdout.trim().to_owned()
    }

    /// As [`Self::as_root`], as the account, in its home and in reach of its systemd.
    #[track_caller]
    pub fn as_user(&self, commands: &str) -> String {
        let home = self.dir.join("home").display().to_string();
        let prefix = format!(
            "setpriv --reuid {UID} --regid {UID} --clear-groups env --chdir {home} HOME={home} \
             PATH=/usr/local/bin:/usr/bin:/bin XDG_RUNTIME_DIR=/run/user/{UID}"
        );
        self.shell(&prefix.split(' ').collect::<Vec<_>>(), commands).succeeds().stdout.trim().to_owned()
    }

    /// Starts a bare process of the account, and gives its pid on the host.
    pub fn spawn(&self, command: &str) -> u32 {
        self.started(&self.as_user(&format!("setsid {command} >/dev/null 2>&1 & echo $!")))
    }

    /// Starts a process of root in that control group, as a system manager or a container engine would.
    pub fn spawn_in_cgroup(&self, group: &str) -> u32 {
        let group = format!("/sys/fs/cgroup/{group}");
        let commands = "setsid sleep 1000 >/dev/null 2>&1 & echo $! | tee cgroup.procs";
        self.started(&self.as_root(&format!("mkdir -p {group}; cd {group}; {commands}")))
    }

    /// Writes a user unit with these further lines, starts it, and gives its main pid.
    pub fn start_unit(&self, name: &str, lines: &str) -> u32 {
        let unit = format!("[Install]\nWantedBy=default.target\n[Service]\nType=exec\n{lines}\n");
        self.write(&format!(".config/systemd/user/{name}"), unit);
        let systemctl = "systemctl --user";
        let commands =
            format!("{systemctl} daemon-reload; {systemctl} start {name}; {systemctl} show -P MainPID {name}");
        self.as_user(&commands).parse().unwrap()
    }

    fn started(&self, pid: &str) -> u32 {
        let name = || self.as_root(&format!("cat /proc/{pid}/comm"));
        wait_until("the process to run its program", || !["sh", "setsid"].contains(&name().as_str()));
        pid.parse().unwrap()
    }

    pub fn is_alive(&self, pid: u32) -> bool {
        let state = self.as_root(&format!("ps -o state= -p {pid} || true"));
        !state.is_empty() && state != "Z"
    }

    /// Changes one of the settings that `fake_nvml.c` lists.
    pub fn set_gpu(&self, setting: &str, value: impl ToString) {
        let draft = self.dir.join("gpu/.draft");
        fs::write(&draft, value.to_string()).unwrap();
        fs::set_permissions(&draft, fs::Permissions::from_mode(0o644)).unwrap();
        fs::rename(draft, self.dir.join("gpu").join(setting)).unwrap();
    }

    /// Has NVML list the process, with `what` such as `22700` or `300 graphics`.
    pub fn hold_vram(&self, pid: u32, what: &str) -> u32 {
        self.set_gpu(&pid.to_string(), what);
        self.wait_until_the_driver_shows_it();
        pid
    }

    /// The stand-in for amdgpu shows a change only after a whole pass over its files.
    pub fn wait_until_the_driver_shows_it(&self) {
        let passes = || fs::read_to_string(self.inside("/sys/class/.passes".as_ref())).ok()?.trim().parse::<u64>().ok();
        if let Some(done) = passes() {
            wait_until("a pass of the stand-in driver", || passes() > Some(done + 1));
        }
    }

    /// Makes every reading of the memory block, as a hung driver does, until what this gives is dropped.
    pub fn hang_driver(&self) -> HungDriver {
        let pipe = self.dir.join("gpu/hidden");
        rustix::fs::mkfifoat(rustix::fs::CWD, &pipe, rustix::fs::Mode::from_raw_mode(0o644)).unwrap();
        HungDriver { _writer: fs::File::options().read(true).write(true).open(&pipe).unwrap(), pipe }
    }

    /// A path as the host sees it, with whatever is mounted only there.
    pub fn inside(&self, path: &Path) -> PathBuf {
        format!("/proc/{}/root{}", fs::read_to_string(self.dir.join("pid")).unwrap().trim(), path.display()).into()
    }

    /// Turns its cards, as many as it has now, into AMD's.
    pub fn use_amd(&self) {
        let source = SCRIPT.replace("testhost", "fake_amd.c");
        let program = self.dir.join("fake_amd").display().to_string();
        self.remove_nvml();
        self.as_root(&format!(
            "test -e {program} || cc -O1 -o {program} {source}; mount -t tmpfs tmpfs /sys/class; {program}"
        ));
    }

    /// As under a driver before 510.
    pub fn use_old_nvml(&self) {
        let source = SCRIPT.replace("testhost", "fake_nvml.c");
        self.as_root(&format!("cd /run/fake-gpu; rm library; cc -O1 -shared -fPIC -DOLD_DRIVER -o library {source}"));
    }

    pub fn remove_nvml(&self) {
        fs::remove_file(self.dir.join("gpu/library")).unwrap();
    }

    /// As when NVIDIA's kernel module is loaded. A process is then on a GPU only if it has this device open.
    pub fn add_control_device(&self) {
        self.as_root("touch /dev/nvidiactl");
    }

    /// The processes and units of valctl and of stand-in servers, one a line.
    pub fn leftovers(&self) -> String {
        let units = "systemctl --user list-units --all --no-legend 'valctl-*' 'valctl_*'";
        let processes = "ps -eo state,pid,args | grep -E '^[^Z].*([v]alctl-agent|[m]odel_server)' || true";
        self.as_user(&format!("{processes}; {}", if self.supervisor == "systemd" { units } else { ":" }))
    }

    /// Waits for every run to end, and names what is left if they do not.
    #[track_caller]
    pub fn wait_until_idle(&self) {
        let idle = super::wait::poll(|| self.leftovers().is_empty().then_some(()));
        assert!(idle.is_some(), "these did not go:\n{}", self.leftovers());
    }

    /// A run's last record is written by a process of the run, so that one goes a moment later.
    #[track_caller]
    pub fn assert_nothing_is_left(&self) {
        let left = self.leftovers();
        assert!(!left.contains("model_server"), "a server outlived its run:\n{left}");
        wait_for(&format!("these to go:\n{left}"), || self.leftovers().is_empty().then_some(()));
    }
}

pub struct HungDriver {
    pipe: PathBuf,
    _writer: fs::File,
}

impl Drop for HungDriver {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.pipe);
    }
}

pub fn free_port() -> u16 {
    TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap().local_addr().unwrap().port()
}

/// Makes the key pair `name` and `name.pub` on the station, in place of any there, and gives the public half.
pub fn keygen(station: &Workstation, name: &str, kind: &str, passphrase: &str) -> String {
    let _ = fs::remove_file(station.path(name));
    let bits = if kind == "rsa" { "2048" } else { "256" };
    let args = ["-q", "-t", kind, "-b", bits, "-C", "test", "-N", passphrase, "-f", name];
    Running::start(station.program("ssh-keygen", &args)).finish().succeeds();
    station.read(&format!("{name}.pub"))
}
