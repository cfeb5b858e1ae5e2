//! Journals the RAM and CPU of the step or variant at work, the host's own load, and the kernel's OOM kills.

use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use valctl_proto::event::{Event, HostSample, Incident};

use crate::os::clock::seconds;
use crate::os::cpu::{Allowance, Usage};
use crate::os::family::{Family, Work};
use crate::os::memory;
use crate::os::ours::Ours;
use crate::os::tree::ProcessId;
use crate::state::journal::Journal;

const TICK: Duration = Duration::from_millis(200);
/// The time between records. The kernel counts CPU time in hundredths of a second, so less would be too coarse.
const INTERVAL_US: u64 = 1_000_000;
/// Memory that moves by this much is journalled at once, so that even a short case has a curve.
const MOVE_MIB: u32 = 16;

pub struct HostWatch(Mutex<Watched>);

struct Watched {
    journal: Journal,
    allowance: Option<Allowance>,
    family: Family,
    /// The highest since the last record.
    peak_mib: Option<u32>,
    journalled_mib: u32,
    counters: Counters,
    oom_kills: Option<u64>,
}

/// The CPU time that had been used at some moment.
#[derive(Default)]
struct Counters {
    t_us: u64,
    own: Option<Work>,
    host: Option<Usage>,
}

impl HostWatch {
    pub fn new(journal: Journal) -> Self {
        HostWatch(Mutex::new(Watched {
            journal,
            allowance: Allowance::find(),
            family: Family::default(),
            peak_mib: None,
            journalled_mib: 0,
            counters: Counters::default(),
            oom_kills: None,
        }))
    }

    fn watched(&self) -> MutexGuard<'_, Watched> {
        self.0.lock().expect("no panic under this lock")
    }

    /// Watches from now until the runner exits.
    pub fn start(&'static self) {
        self.adopt(Vec::new());
        std::thread::spawn(|| {
            loop {
                std::thread::sleep(TICK);
                self.watched().read(false);
            }
        });
    }

    /// Says whose RAM and CPU are measured from now on. An empty list means nobody's.
    pub fn adopt(&self, ours: Vec<Ours>) {
        let mut watched = self.watched();
        watched.family = Family::of(ours);
        watched.family.refresh();
        watched.peak_mib = None;
        watched.counters = watched.count();
        watched.look_for_oom_kills();
    }

    /// Journals a record now, so that what is about to end has its last figures.
    pub fn record(&self) {
        self.watched().read(true);
    }

    /// Our processes, the oldest first, and what they have done so far.
    pub fn look(&self) -> (Vec<ProcessId>, Option<Work>) {
        let family = &mut self.watched().family;
        family.refresh();
        (family.members().to_vec(), family.work())
    }
}

impl Watched {
    fn count(&self) -> Counters {
        let host = self.allowance.as_ref().map(Allowance::usage);
        Counters { t_us: self.journal.clock.now_us(), own: self.family.work(), host }
    }

    fn look_for_oom_kills(&mut self) {
        let kills = memory::oom_kills();
        if self.oom_kills.is_some() && kills > self.oom_kills {
            self.journal.push(Event::Incident(Incident::OomKill));
        }
        self.oom_kills = kills;
    }

    fn read(&mut self, must_record: bool) {
        let is_due = self.journal.clock.now_us() - self.counters.t_us >= INTERVAL_US;
        if is_due || must_record {
            self.family.refresh();
            self.look_for_oom_kills();
        }
        let ram = self.family.ram();
        self.peak_mib = self.peak_mib.max(ram.map(|ram| ram.private_mib));
        let all_mib = ram.map_or(0, |ram| ram.private_mib + ram.shared_mib);
        let has_moved = all_mib.abs_diff(self.journalled_mib) >= MOVE_MIB;
        if !(is_due || must_record || has_moved) {
            return;
        }
        let mut sample = if is_due { self.cpu_since_the_last_count() } else { HostSample::default() };
        sample.ram_mib = self.peak_mib.take();
        sample.available_mib = memory::available_mib();
        sample.shared_mib = ram.map_or(0, |ram| ram.shared_mib);
        self.journalled_mib = all_mib;
        self.journal.push(Event::Host(sample));
    }

    fn cpu_since_the_last_count(&mut self) -> HostSample {
        let now = self.count();
        let before = std::mem::replace(&mut self.counters, now);
        let now = &self.counters;
        let interval_s = seconds(now.t_us - before.t_us);
        let own = now.own.zip(before.own).map(|(now, before)| (now.cpu_s - before.cpu_s).max(0.0) / interval_s);
        let in_use = now.host.zip(before.host).map(|(now, before)| now.since(before, interval_s));
        let others = self.allowance.as_ref().zip(in_use);
        let others = others.map(|(allowance, in_use)| allowance.taken_by_others(in_use, own.unwrap_or(0.0)));
        HostSample {
            cpu_cores: own.map(|cores| (cores * 100.0).round() / 100.0),
            other_cpu_pct: others.map(|share| (100.0 * share).round() as u32),
            ..HostSample::default()
        }
    }
}
