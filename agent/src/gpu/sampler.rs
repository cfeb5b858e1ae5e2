//! Reads memory at 100 Hz, journals each interval's highest with the slower figures, and notices disturbances.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use anyhow::Result;
use valctl_proto::Metrics;
use valctl_proto::event::{Event, GpuSample};
use valctl_proto::metric;

use super::peaks::{GAP_US, Peaks};
use super::{Card, Client, card};
use crate::os::clock::{Clock, seconds};
use crate::os::tree::{self, ProcessId};
use crate::state::journal::Journal;

const TICK: Duration = Duration::from_millis(10);
/// The least pause between two readings. Without it, a slow driver would hold the sampler's lock all the time.
const LEAST_PAUSE: Duration = Duration::from_millis(3);
const INTERVAL_US: u64 = 200_000;

#[derive(Clone, PartialEq)]
enum Owner {
    Ours,
    Desktop,
    Foreign(String),
    Unknown,
}

struct Watched {
    card: Card,
    device: u32,
    used_mib: Option<u64>,
    /// Absent while NVML refuses the list.
    clients: Option<Vec<Client>>,
    interval: GpuSample,
    hot: bool,
}

/// The step or variant being measured.
#[derive(Default)]
struct Focus {
    devices: Vec<u32>,
    /// The shim, or the processes of a server that was already running.
    roots: Vec<ProcessId>,
    /// Holders that were there at the start and were allowed to stay.
    residents: Vec<u32>,
    owners: HashMap<u32, Owner>,
    own_peak_mib: Option<u64>,
    /// Our processes have shown in NVML's list, so its pids are this machine's.
    pids_map: bool,
    unattributed: bool,
    stalled: bool,
}

struct Inner {
    journal: Journal,
    cards: Vec<Watched>,
    focus: Focus,
    disturbances: BTreeSet<String>,
    card: CardPeaks,
}

/// The peaks of the measured cards together. Its own lock keeps the thread that times requests from waiting for NVML.
#[derive(Clone, Default)]
struct CardPeaks(Arc<Mutex<Peaks>>);

impl CardPeaks {
    fn lock(&self) -> MutexGuard<'_, Peaks> {
        self.0.lock().expect("the sampler does not panic")
    }
}

#[derive(Clone)]
pub struct Sampler {
    inner: Arc<Mutex<Inner>>,
    card: CardPeaks,
    clock: Clock,
}

impl Sampler {
    pub fn start(gpus: &BTreeMap<u32, String>, journal: Journal) -> Result<Self> {
        let watch = |(&device, uuid): (&u32, &String)| {
            let card = super::card(uuid)?;
            Ok(Watched { card, device, used_mib: None, clients: None, interval: GpuSample::default(), hot: false })
        };
        let cards = gpus.iter().map(watch).collect::<Result<_>>()?;
        let (focus, disturbances, card) = (Focus::default(), BTreeSet::new(), CardPeaks::default());
        let inner = Inner { journal: journal.clone(), cards, focus, disturbances, card: card.clone() };
        let sampler = Sampler { inner: Arc::new(Mutex::new(inner)), card, clock: journal.clock };
        let (ticking, tick) = (sampler.clone(), if gpus.is_empty() { 20 * TICK } else { TICK });
        std::thread::spawn(move || ticking.tick_forever(&journal, tick));
        Ok(sampler)
    }

    fn inner(&self) -> MutexGuard<'_, Inner> {
        self.inner.lock().expect("the sampler does not panic")
    }

    fn tick_forever(&self, journal: &Journal, tick: Duration) {
        let (mut due, mut last_us, mut flushed_us) = (Instant::now(), journal.clock.now_us(), 0);
        let cards: Vec<Card> = self.inner().cards.iter().map(|watched| watched.card.clone()).collect();
        loop {
            // Without the lock, as it may never return.
            let asked_us = journal.clock.now_us();
            let used_mib: Vec<Option<u64>> = cards.iter().map(Card::used_mib_or_hang).collect();
            let now_us = journal.clock.now_us();
            if now_us - last_us > GAP_US {
                let has_hung = super::is_silent() || now_us - asked_us > GAP_US;
                let what = if has_hung { "the GPU driver hung" } else { "the host slept or stalled" };
                let cause = format!("{what} for {:.0} s", seconds(now_us - last_us));
                journal.push(Event::Disturbed { cause: cause.clone(), from_us: last_us });
                journal.push(Event::Undisturbed { cause });
                self.inner().focus.stalled = true;
            }
            last_us = now_us;
            let flush = now_us - flushed_us >= INTERVAL_US;
            self.inner().note(used_mib, flush);
            if flush {
                self.inner().flush();
                flushed_us = now_us;
            }
            due = (due + tick).max(Instant::now() + LEAST_PAUSE);
            std::thread::sleep(due.saturating_duration_since(Instant::now()));
        }
    }

    /// Starts measuring a step or variant on these devices, or with none, stops.
    pub fn focus(&self, devices: &[u32]) {
        let mut inner = self.inner();
        inner.focus = Focus::default();
        *self.card.lock() = Peaks::starting_at(self.clock.now_us());
        inner.read(true);
        inner.flush();
        let residents =
            inner.cards.iter().flat_map(|card| card.clients.iter().flatten()).map(|client| client.pid).collect();
        inner.focus = Focus { devices: devices.to_vec(), residents, ..Focus::default() };
    }

    /// Counts these processes, and all below them, as ours.
    pub fn adopt(&self, roots: Vec<ProcessId>) {
        let focus = &mut self.inner().focus;
        focus.roots = roots;
        focus.owners.clear();
    }

    /// Whether the whole process was suspended at some time during this step or variant.
    pub fn saw_a_stall(&self) -> bool {
        self.inner().focus.stalled
    }

    /// The sum of the measured cards' counters, if each has one. A reading takes some milliseconds.
    pub fn energy_j(&self) -> Option<f64> {
        let inner = self.inner();
        let measured = inner.cards.iter().filter(|watched| inner.focus.devices.contains(&watched.device));
        let cards: Vec<Card> = measured.map(|watched| watched.card.clone()).collect();
        drop(inner);
        cards.iter().map(Card::energy_j).reduce(|a, b| Some(a? + b?))?
    }

    pub fn read_now(&self) {
        self.inner().read(false);
    }

    pub fn peak_since(&self, t_us: u64) -> Option<f64> {
        self.card.lock().between(t_us, self.clock.now_us()).map(|mib| mib as f64)
    }

    /// The peaks of the whole step or variant, and whether some of its memory could not be attributed.
    pub fn totals(&self) -> (Metrics, bool) {
        let mut inner = self.inner();
        inner.read(true);
        let Focus { own_peak_mib, pids_map, unattributed, .. } = inner.focus;
        let unattributed = unattributed && !pids_map;
        let peak = self.card.lock().between(0, self.clock.now_us()).filter(|_| !super::is_silent());
        let has_a_gap = peak.is_none() && (self.card.lock().has_readings() || super::is_silent());
        if has_a_gap {
            let message = "The GPU's memory could not be read for a while, so no peak over that time is given.".into();
            inner.journal.push(Event::Notice { message });
        }
        let peaks = [
            (metric::VRAM_PEAK_MIB, peak),
            (metric::VRAM_OWN_PEAK_MIB, own_peak_mib.filter(|_| !unattributed && !has_a_gap)),
        ];
        (peaks.into_iter().filter_map(|(name, mib)| Some((name.to_owned(), mib? as f64))).collect(), unattributed)
    }
}

impl Focus {
    fn owner(&mut self, client: &Client) -> Owner {
        let Client { pid, .. } = *client;
        if let Some(known) = self.owners.get(&pid).filter(|owner| !matches!(owner, Owner::Desktop | Owner::Unknown)) {
            return known.clone();
        }
        let process = tree::stat(pid).filter(|_| super::is_visible(pid)).map(|stat| stat.comm);
        let owner = match &process {
            Some(_) if self.roots.iter().any(|&root| tree::descends_from(pid, root)) => Owner::Ours,
            _ if self.residents.contains(&pid) || super::is_desktop(client, process.as_deref()) => Owner::Desktop,
            Some(name) if tree::stat(pid).is_some() => Owner::Foreign(format!("{name} (pid {pid})")),
            // A process that ends right after NVML lists it is unknown in that one reading, so it takes two to count.
            _ if self.owners.get(&pid) != Some(&Owner::Unknown) => Owner::Unknown,
            _ if self.pids_map => Owner::Foreign(format!("a process that this account cannot see (pid {pid})")),
            _ => {
                self.unattributed = true;
                Owner::Unknown
            }
        };
        self.pids_map |= owner == Owner::Ours;
        self.owners.insert(pid, owner.clone());
        owner
    }
}

impl Inner {
    fn read(&mut self, thorough: bool) {
        self.note(self.cards.iter().map(|watched| watched.card.used_mib()).collect(), thorough);
    }

    /// The process lists cost three times what the memory does, so they are read when it moves, or when `thorough`.
    fn note(&mut self, used_mib: Vec<Option<u64>>, thorough: bool) {
        let mut moved = thorough;
        for (watched, used_mib) in self.cards.iter_mut().zip(used_mib) {
            if thorough || used_mib != watched.used_mib {
                watched.clients = watched.card.clients().ok();
                moved = true;
            }
            watched.used_mib = used_mib;
            watched.interval.used_mib = watched.interval.used_mib.max(used_mib.map(|mib| mib as u32));
        }
        let now_us = self.journal.clock.now_us();
        if self.focus.devices.is_empty() {
            return self.disturbed_by(BTreeSet::new(), now_us);
        }
        let focused = self.cards.iter().filter(|watched| self.focus.devices.contains(&watched.device));
        if let Some(total) = focused.map(|watched| watched.used_mib).reduce(|a, b| Some(a? + b?)).flatten() {
            self.card.lock().add(now_us, total);
        }
        if moved {
            self.attribute(now_us);
        }
    }

    fn attribute(&mut self, now_us: u64) {
        let (mut causes, mut own_total, devices) = (BTreeSet::new(), None, self.focus.devices.clone());
        for watched in self.cards.iter_mut().filter(|watched| devices.contains(&watched.device)) {
            let mut own = watched.clients.as_ref().map(|_| 0);
            for client in watched.clients.iter().flatten() {
                match self.focus.owner(client) {
                    Owner::Ours => own = own.zip(client.used_mib).map(|(sum, mib)| sum + mib),
                    Owner::Foreign(name) => drop(causes.insert(format!("{name} used GPU {}", watched.device))),
                    Owner::Desktop | Owner::Unknown => {}
                }
            }
            if watched.hot {
                causes.insert(format!("GPU {} was throttled for heat", watched.device));
            }
            watched.interval.own_mib = watched.interval.own_mib.max(own.map(|mib| mib as u32));
            own_total = Some(own_total.unwrap_or(Some(0)).zip(own).map(|(sum, mib)| sum + mib));
        }
        match own_total {
            Some(Some(total)) => self.focus.own_peak_mib = self.focus.own_peak_mib.max(Some(total)),
            Some(None) => (self.focus.unattributed, self.focus.pids_map) = (true, false),
            None => {}
        }
        self.disturbed_by(causes, now_us);
    }

    fn disturbed_by(&mut self, causes: BTreeSet<String>, now_us: u64) {
        for cause in causes.difference(&self.disturbances) {
            self.journal.push(Event::Disturbed { cause: cause.clone(), from_us: now_us });
        }
        for cause in self.disturbances.difference(&causes) {
            self.journal.push(Event::Undisturbed { cause: cause.clone() });
        }
        self.disturbances = causes;
    }

    fn flush(&mut self) {
        for Watched { card, device, interval, hot, .. } in &mut self.cards {
            let GpuSample { used_mib, own_mib, .. } = std::mem::take(interval);
            let sample = GpuSample { gpu: *device, used_mib, own_mib, ..card.sensors() };
            *hot = card::is_hot(&sample);
            self.journal.push(Event::Gpu(sample));
        }
    }
}
