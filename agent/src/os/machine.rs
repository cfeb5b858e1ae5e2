//! Who and where the agent is.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use rustix::process::{Resource, Rlimit};
use valctl_proto::host::{Machine, Policy, Supervisor};
use valctl_proto::word::{Slot, Word};

pub fn uid() -> u32 {
    rustix::process::getuid().as_raw()
}

pub fn user_name(uid: u32) -> String {
    uzers::get_user_by_uid(uid).map_or_else(|| uid.to_string(), |user| user.name().to_string_lossy().into_owned())
}

pub fn home() -> PathBuf {
    std::env::home_dir().unwrap_or_else(|| "/".into())
}

/// A path of the plan that depends on no run. A relative one starts at the home folder.
pub fn path(word: &Word) -> PathBuf {
    path_from(&home(), word)
}

pub fn path_from(base: &Path, word: &Word) -> PathBuf {
    base.join(word.fill(|slot| {
        if slot == Slot::Home { home().to_string_lossy().into_owned() } else { slot.placeholder().into() }
    }))
}

fn hostname() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

fn first_line(path: &str) -> Option<String> {
    Some(fs::read_to_string(path).ok()?.lines().next()?.to_owned()).filter(|line| !line.is_empty())
}

/// Tells apart the machines that share a home. Containers often have no machine id.
pub fn key() -> String {
    first_line("/etc/machine-id").unwrap_or_else(hostname).replace('/', "_")
}

pub fn boot_id() -> String {
    first_line("/proc/sys/kernel/random/boot_id").unwrap_or_default()
}

/// The runtime folder in which this account's systemd listens. SSH logins without PAM do not name it.
pub fn manager_dir() -> Option<PathBuf> {
    let candidates =
        [std::env::var_os("XDG_RUNTIME_DIR").map(PathBuf::from), Some(format!("/run/user/{}", uid()).into())];
    let ours = |dir: &PathBuf| rustix::fs::stat(dir).is_ok_and(|stat| stat.st_uid == uid());
    candidates.into_iter().flatten().find(|dir| ours(dir) && UnixStream::connect(dir.join("systemd/private")).is_ok())
}

pub fn supervisor(policy: &Policy) -> Supervisor {
    match () {
        () if policy.slurm.is_some() => Supervisor::Slurm,
        () if manager_dir().is_some() => Supervisor::Systemd,
        () => Supervisor::Process,
    }
}

/// The processor's model and its number of threads. Arm's kernel names no model.
fn cpu() -> Option<String> {
    let threads = std::thread::available_parallelism().ok()?;
    let threads = format!("{threads} thread{}", if threads.get() == 1 { "" } else { "s" });
    // The kernel makes this file as it is read, which is slow for many cores.
    let mut lines = BufReader::new(fs::File::open("/proc/cpuinfo").ok()?).lines().map_while(Result::ok);
    let line = lines.find(|line| line.starts_with("model name")).unwrap_or_default();
    Some(match line.split_once(':') {
        Some((_, model)) => format!("{}, {threads}", model.trim()),
        None => threads,
    })
}

/// Units start with a limit of 1,024 open files, which is too few for a server or for a load test's connections.
pub fn raise_file_limit() {
    let files = rustix::process::getrlimit(Resource::Nofile);
    let _ = rustix::process::setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files });
}

pub fn describe(supervisor: Supervisor) -> Machine {
    let uname = rustix::system::uname();
    let release = fs::read_to_string("/etc/os-release").unwrap_or_default();
    let os = release.lines().find_map(|line| line.strip_prefix("PRETTY_NAME="));
    Machine {
        hostname: hostname(),
        user: user_name(uid()),
        home: home().to_string_lossy().into_owned(),
        os: os.map(|name| name.trim_matches('"').to_owned()),
        kernel: uname.release().to_string_lossy().into_owned(),
        arch: uname.machine().to_string_lossy().into_owned(),
        cpu: cpu(),
        supervisor,
        slurm_job: if supervisor == Supervisor::Slurm { std::env::var("SLURM_JOB_ID").ok() } else { None },
    }
}
