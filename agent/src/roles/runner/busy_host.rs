//! Notices when other work takes most of the CPUs, which lengthens a server's times.
//!
//! It reads the host's CPU time, and takes off that of valctl's processes, the run's containers and a `url`'s server.
//! The rest is set against the CPUs that the run may use:
//!
//! - Under `taskset`, Slurm or a cpuset, those in the set. Work on other CPUs does not count.
//! - Under a quota, the quota. Work outside the container counts once it leaves less than that idle.
//! - In a virtual machine, its own. Time that the hypervisor takes away counts as other work.
//!
//! Nothing is reported while it cannot tell whose time it is: for a `url` that another account or a proxy listens on,
//! and for the window in which one of the run's commands starts or ends.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use valctl_proto::event::Event;

use super::Runner;
use crate::os::clock::seconds;
use crate::os::cpu::{self, Allowance};
use crate::os::ours::Ours;

const DEFAULT_MAX_OTHER_CPU: f64 = 0.5;
const WINDOW: Duration = Duration::from_millis(500);
/// So many busy windows in a row are a disturbance. Fewer may be a cron job, or a process that ended amid a reading.
const BUSY_WINDOWS: u32 = 4;

/// The servers and commands whose CPU time is the run's own.
#[derive(Default)]
pub struct OwnWork(Mutex<Members>);

#[derive(Clone, Default)]
struct Members {
    /// How often a server or command has come or gone.
    changes: u64,
    /// The processes of each server and command. A server whose processes cannot be found has none.
    processes: BTreeMap<u64, Vec<Ours>>,
}

/// A guard that makes some processes count as the run's own until it is dropped.
pub struct Membership {
    own_work: &'static OwnWork,
    key: u64,
}

impl OwnWork {
    fn members(&self) -> MutexGuard<'_, Members> {
        self.0.lock().expect("no panic under this lock")
    }

    /// Counts these processes as the run's own. An empty list means that they are unknown, and pauses all reports.
    pub fn add(&'static self, processes: Vec<Ours>) -> Membership {
        let mut members = self.members();
        members.changes += 1;
        let key = members.changes;
        members.processes.insert(key, processes);
        Membership { own_work: self, key }
    }

    fn read(&self) -> Option<OwnTime> {
        let Members { changes, processes } = self.members().clone();
        if processes.values().any(Vec::is_empty) {
            return None;
        }
        let all: Vec<Ours> = processes.into_values().flatten().collect();
        Some(OwnTime { changes, used_s: cpu::seconds_used_by(&all) })
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        let mut members = self.own_work.members();
        members.changes += 1;
        members.processes.remove(&self.key);
    }
}

#[derive(Clone, Copy)]
struct OwnTime {
    changes: u64,
    used_s: f64,
}

impl OwnTime {
    /// The CPU time used since `earlier`. It is unknown if a server or command came or went in between.
    fn since(self, earlier: OwnTime) -> Option<f64> {
        let used_s = self.used_s - earlier.used_s;
        if self.changes == earlier.changes && used_s >= 0.0 { Some(used_s) } else { None }
    }
}

/// The windows since the host was last seen to be quiet.
#[derive(Default)]
struct Streak {
    /// When its first busy window began.
    from_us: u64,
    busy_windows: u32,
}

impl Streak {
    /// Gives the event that begins or ends a disturbance, if this window does.
    fn add(&mut self, is_busy: bool, window_from_us: u64, cause: &str) -> Option<Event> {
        if !is_busy {
            let was_disturbed = std::mem::take(self).busy_windows >= BUSY_WINDOWS;
            return was_disturbed.then(|| Event::Undisturbed { cause: cause.to_owned() });
        }
        if self.busy_windows == 0 {
            self.from_us = window_from_us;
        }
        self.busy_windows += 1;
        let begins = self.busy_windows == BUSY_WINDOWS;
        begins.then(|| Event::Disturbed { cause: cause.to_owned(), from_us: self.from_us, only_times: true })
    }
}

/// Watches the host's CPU from now until the runner exits.
pub fn watch(run: &'static Runner) {
    let most = run.meta.policy.max_other_cpu.unwrap_or(DEFAULT_MAX_OTHER_CPU);
    if most < 1.0
        && let Some(allowance) = Allowance::find()
    {
        std::thread::spawn(move || watch_forever(run, &allowance, most));
    }
}

fn watch_forever(run: &Runner, allowance: &Allowance, most: f64) {
    let cause = format!("other work took over {:.0}% of the host's CPU (`max_other_cpu`)", 100.0 * most);
    let mut streak = Streak::default();
    let mut earlier_us = run.now_us();
    let mut earlier_usage = allowance.usage();
    let mut earlier_own = run.own_work.read();
    loop {
        std::thread::sleep(WINDOW);
        let now_us = run.now_us();
        let usage = allowance.usage();
        let window_s = seconds(now_us - earlier_us);
        let in_use = usage.since(earlier_usage, window_s);
        // Reading every process takes time, so it is done only while the answer could matter.
        let may_be_busy = allowance.taken_by_others(in_use, 0.0) > most;
        let own = if may_be_busy { run.own_work.read() } else { None };
        let own_s = own.zip(earlier_own).and_then(|(now, earlier)| now.since(earlier));
        let is_busy = match own_s {
            Some(own_s) => Some(allowance.taken_by_others(in_use, own_s / window_s) > most),
            None if may_be_busy => None,
            None => Some(false),
        };
        if let Some(event) = is_busy.and_then(|is_busy| streak.add(is_busy, earlier_us, &cause)) {
            run.journal.push(event);
        }
        earlier_us = now_us;
        earlier_usage = usage;
        earlier_own = own;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_busy_windows_in_a_row_are_a_disturbance_which_dates_from_the_first() {
        let mut streak = Streak::default();
        let windows = (0..).zip("bbb.b.bbbbbb..".chars());
        let events: Vec<Event> = windows.filter_map(|(at, window)| streak.add(window == 'b', at, "busy")).collect();
        let disturbed = Event::Disturbed { cause: "busy".into(), from_us: 6, only_times: true };
        assert_eq!(events, [disturbed, Event::Undisturbed { cause: "busy".into() }]);
    }
}
