//! CPU time: how much of it this process may have, and who has used it.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use procfs::process::{Process, Stat};

use super::ours::{Ours, group_of};
use super::tree::{ProcessId, Table};

/// The CPUs that this process may use.
pub struct Allowance {
    /// Their numbers, as `taskset`, Slurm or a container's cpuset has narrowed them.
    cpus: Vec<u32>,
    quota: Option<Quota>,
}

/// A control group's limit, as `docker run --cpus` sets it.
struct Quota {
    cores: f64,
    group: PathBuf,
}

/// CPU seconds used so far or, as a [rate](Usage::since), cores in use.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Usage {
    /// On the allowed CPUs, by anyone.
    pub host: f64,
    /// Within the control group that has the quota.
    pub group: f64,
}

impl Usage {
    pub fn since(self, earlier: Usage, seconds: f64) -> Usage {
        Usage { host: (self.host - earlier.host) / seconds, group: (self.group - earlier.group) / seconds }
    }
}

fn in_seconds(ticks: u64) -> f64 {
    ticks as f64 / procfs::ticks_per_second() as f64
}

/// A process's ticks, with those of its children that have ended.
fn ticks_with_children(stat: &Stat) -> u64 {
    stat.utime + stat.stime + (stat.cutime + stat.cstime).max(0) as u64
}

pub fn seconds_with_children(stat: &Stat) -> f64 {
    in_seconds(ticks_with_children(stat))
}

/// Each CPU's busy ticks in the text of `/proc/stat`. Interrupts are left out, as our own requests cause many.
fn busy_ticks(stat: &str) -> HashMap<u32, u64> {
    let of_one_cpu = |line: &str| {
        let (number, rest) = line.strip_prefix("cpu")?.split_once(' ')?;
        let ticks: Vec<u64> = rest.split_whitespace().map_while(|ticks| ticks.parse().ok()).collect();
        let [user, nice, system, _idle, _iowait, _irq, _softirq, stolen, ..] = ticks[..] else { return None };
        Some((number.parse().ok()?, user + nice + system + stolen))
    };
    stat.lines().filter_map(of_one_cpu).collect()
}

fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(path).unwrap_or_default()
}

impl Quota {
    /// The tightest one, of this process's control group and those above it.
    fn find() -> Option<Quota> {
        let mut quotas = Vec::new();
        for group in Process::myself().and_then(|own| own.cgroups()).ok()? {
            let root = match &group.controllers[..] {
                [] => "/sys/fs/cgroup",
                names if names.iter().any(|name| name == "cpu") => "/sys/fs/cgroup/cpu",
                _ => continue,
            };
            let own = Path::new(root).join(group.pathname.trim_start_matches('/'));
            quotas.extend(own.ancestors().take_while(|path| path.starts_with(root)).filter_map(Quota::of));
        }
        quotas.into_iter().min_by(|a, b| a.cores.total_cmp(&b.cores))
    }

    /// A group without a limit says "max" or, in version 1 of control groups, -1.
    fn of(group: &Path) -> Option<Quota> {
        let text = ["cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"].map(|name| read(group.join(name))).concat();
        let mut numbers = text.split_whitespace().map_while(|number| number.parse::<u32>().ok());
        let quota_us = f64::from(numbers.next()?);
        let period_us = f64::from(numbers.next()?);
        Some(Quota { cores: quota_us / period_us, group: group.to_owned() })
    }

    fn used_s(&self) -> Option<f64> {
        let stat = read(self.group.join("cpu.stat"));
        match stat.lines().find_map(|line| line.strip_prefix("usage_usec ")) {
            Some(microseconds) => Some(microseconds.parse::<f64>().ok()? / 1e6),
            None => Some(read(self.group.join("cpuacct.usage")).trim().parse::<f64>().ok()? / 1e9),
        }
    }
}

impl Allowance {
    /// Nothing where the kernel does not count CPU time.
    pub fn find() -> Option<Allowance> {
        let listed: Vec<u32> = busy_ticks(&read("/proc/stat")).into_keys().collect();
        let ranges = Process::myself().and_then(|own| own.status()).ok()?.cpus_allowed_list.unwrap_or_default();
        let is_allowed = |cpu: &u32| ranges.iter().any(|&(first, last)| (first..=last).contains(cpu));
        let allowed: Vec<u32> = listed.iter().copied().filter(is_allowed).collect();
        // LXC lists only the container's CPUs, and numbers them anew.
        let cpus = if allowed.is_empty() { listed } else { allowed };
        if cpus.is_empty() {
            return None;
        }
        Some(Allowance { cpus, quota: Quota::find() })
    }

    pub fn usage(&self) -> Usage {
        let ticks = busy_ticks(&read("/proc/stat"));
        Usage {
            host: in_seconds(self.cpus.iter().filter_map(|cpu| ticks.get(cpu)).sum()),
            group: self.quota.as_ref().and_then(Quota::used_s).unwrap_or(0.0),
        }
    }

    /// The share of the allowance that other work takes, from the cores in use by everyone and by us.
    pub fn taken_by_others(&self, in_use: Usage, own_cores: f64) -> f64 {
        let cpus = self.cpus.len() as f64;
        let allowed = self.quota.as_ref().map_or(cpus, |quota| quota.cores.min(cpus));
        // A container's neighbours take nothing from it until they have used up the CPUs beyond its quota.
        let taken_on_the_host = in_use.host - own_cores - (cpus - allowed);
        let taken_in_the_group = in_use.group - own_cores;
        (taken_on_the_host.max(taken_in_the_group) / allowed).clamp(0.0, 1.0)
    }
}

/// The CPU seconds that these processes, and valctl's own, have used so far. The time of a child that has ended goes to
/// the parent that waited for it, so short-lived workers count too.
pub fn seconds_used_by(ours: &[Ours]) -> f64 {
    in_seconds(ticks_of(ours, &stats_of_all()))
}

fn stats_of_all() -> Vec<Stat> {
    let processes = procfs::process::all_processes().into_iter().flatten().flatten();
    processes.filter_map(|process| process.stat().ok()).collect()
}

fn ticks_of(ours: &[Ours], stats: &[Stat]) -> u64 {
    let table = Table::of(stats);
    let mut families = Vec::new();
    let mut containers = Vec::new();
    for part in ours {
        match part {
            Ours::Tree(root) => families.extend(table.family(*root)),
            Ours::Container(_) => containers.push(part),
            // A unit's processes are also below its shim.
            Ours::Group(_) => {}
        }
    }
    let mut ticks = 0;
    for stat in stats {
        let is_in_a_container = || containers.iter().any(|own| own.has_group(&group_of(stat.pid as u32)));
        if families.contains(&ProcessId::from(stat)) || is_in_a_container() {
            ticks += ticks_with_children(stat);
        } else if stat.comm.starts_with("valctl") {
            ticks += stat.utime + stat.stime;
        }
    }
    ticks
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn busy_time_is_that_of_programs_and_of_other_virtual_machines() {
        let stat =
            "cpu  9 9 9 9 9 9 9 9 0 0\ncpu0 1 2 4 100 100 100 100 8 0 0\ncpu7 5 0 0 9 0 0 0 0\ncpu8 1 x\nintr 5 6\n";
        assert_eq!(busy_ticks(stat), HashMap::from([(0, 15), (7, 5)]));
    }

    #[test]
    fn only_what_others_take_of_our_own_allowance_counts() {
        let taken = |cpus: u32, quota: Option<f64>, host, group, own_cores| {
            let quota = quota.map(|cores| Quota { cores, group: PathBuf::new() });
            Allowance { cpus: (0..cpus).collect(), quota }.taken_by_others(Usage { host, group }, own_cores)
        };
        assert_eq!(taken(8, None, 8.0, 0.0, 2.0), 0.75);
        assert_eq!(taken(8, None, 8.0, 0.0, 8.1), 0.0);
        // A container may use 16 of a host's 200 CPUs.
        assert_eq!(taken(200, Some(16.0), 150.0, 4.0, 4.0), 0.0);
        assert_eq!(taken(200, Some(16.0), 200.0, 4.0, 4.0), 0.75);
        assert_eq!(taken(200, Some(16.0), 20.0, 16.0, 4.0), 0.75);
    }

    #[test]
    fn the_time_of_a_servers_children_that_have_ended_is_its_own() {
        use std::io::Read;
        use std::process::{Command, Stdio};
        // The child is ended by the kernel once it has used a second.
        let script = "sh -c 'ulimit -c 0; ulimit -t 1; while :; do :; done'; echo ended; read line";
        let mut command = Command::new("sh");
        command.args(["-c", script]).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut server = command.spawn().unwrap();
        server.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
        let stats = stats_of_all();
        let own = [Ours::Tree(ProcessId::of(server.id()).unwrap())];
        server.wait().unwrap();
        assert!(in_seconds(ticks_of(&own, &stats) - ticks_of(&[], &stats)) > 0.5);
    }

    #[test]
    fn a_quota_is_read_from_either_version_of_control_groups() {
        let cores = |files: &[(&str, &str)]| {
            let group = tempfile::tempdir().unwrap();
            for (name, text) in files {
                fs::write(group.path().join(name), text).unwrap();
            }
            Quota::of(group.path()).map(|quota| quota.cores)
        };
        assert_eq!(cores(&[("cpu.max", "250000 100000\n")]), Some(2.5));
        assert_eq!(cores(&[("cpu.max", "max 100000\n")]), None);
        assert_eq!(cores(&[("cpu.cfs_quota_us", "50000\n"), ("cpu.cfs_period_us", "100000\n")]), Some(0.5));
        assert_eq!(cores(&[("cpu.cfs_quota_us", "-1\n"), ("cpu.cfs_period_us", "100000\n")]), None);
    }
}
