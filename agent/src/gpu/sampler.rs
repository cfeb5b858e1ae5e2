//! Reads memory at 100 Hz, journals each interval's highest with the slower figures, and notices disturbances.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use anyhow::Result;
use valctl_proto::Metrics;
use valctl_proto::event::{Event, GpuSample, Incident};
use valctl_proto::metric;

use super::peaks::{GAP_US, Highs, Peaks};
use super::unexplained::Unexplained;
use super::{Card, Client};
use crate::os::clock::{Clock, seconds};
use crate::os::ours::Ours;
use crate::os::tree;
use crate::state::journal::Journal;

const TICK: Duration = Duration::from_millis(10);
/// The least pause between two readings. Without it, a slow driver would hold the sampler's lock all the time.
const LEAST_PAUSE: Duration = Duration::from_millis(3);
const OTHER_CARDS_EVERY_US: u64 = 1_000_000;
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
    /// The processes on the card, unless the driver refuses to list them.
    clients: Option<Vec<Client>>,
    interval: GpuSample,
    throttled: Option<&'static str>,
    /// The driver has figures only for processes, so those of the step or variant count as the card's.
    by_process: bool,
    /// Its memory is the host's, so any program may use it without being listed.
    unified: bool,
}

impl Watched {
    /// What is in use beyond the listed processes' memory, if that can be told.
    fn unexplained_mib(&self) -> Option<u64> {
        let listed_mib = self.clients.as_ref()?.iter().map(|client| client.used_mib).sum::<Option<u64>>()?;
        if self.unified { None } else { Some(self.used_mib?.saturating_sub(listed_mib)) }
    }
}

/// The step or variant being measured.
#[derive(Default)]
struct Focus {
    devices: Vec<u32>,
    ours: Vec<Ours>,
    /// Holders that were there at the start and were allowed to stay.
    residents: Vec<u32>,
    owners: HashMap<u32, Owner>,
    own_peak_mib: Option<u64>,
    /// Our processes have shown in the driver's list, so its pids are this machine's.
    pids_map: bool,
    unattributed: bool,
    stalled: bool,
    since_us: u64,
    /// When one of its cards last showed any utilisation.
    worked_us: u64,
    /// One of its cards has given no figure for that.
    lacks_utilisation: bool,
    /// The cards outside `devices` that its processes were seen on.
    strayed_to: BTreeSet<u32>,
    /// The memory that no listed process explains, by device.
    unexplained: HashMap<u32, Unexplained>,
}

struct Inner {
    journal: Journal,
    cards: Vec<Watched>,
    /// Every card of the host, by its number.
    all_cards: Vec<Card>,
    focus: Focus,
    disturbances: BTreeSet<String>,
    card: CardPeaks,
}

/// Its own lock keeps the thread that times requests from waiting for the driver.
#[derive(Clone, Default)]
struct CardPeaks(Arc<Mutex<Highs>>);

impl CardPeaks {
    fn lock(&self) -> MutexGuard<'_, Highs> {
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
            let described = card.describe(device)?;
            let journal = journal.clone();
            card.watch_xids(move |code| journal.push(Event::Incident(Incident::Xid { gpu: device, code })));
            let by_process = described.unified && described.used_mib.is_none();
            Ok(Watched {
                card,
                device,
                used_mib: None,
                clients: None,
                interval: GpuSample::default(),
                throttled: None,
                by_process,
                unified: described.unified,
            })
        };
        let cards = gpus.iter().map(watch).collect::<Result<_>>()?;
        let all_cards = if gpus.is_empty() { Vec::new() } else { super::cards()? };
        let focus = Focus::default();
        let disturbances = BTreeSet::new();
        let card = CardPeaks::default();
        let inner = Inner { journal: journal.clone(), cards, all_cards, focus, disturbances, card: card.clone() };
        let sampler = Sampler { inner: Arc::new(Mutex::new(inner)), card, clock: journal.clock };
        let ticking = sampler.clone();
        let tick = if gpus.is_empty() { 20 * TICK } else { TICK };
        std::thread::spawn(move || ticking.tick_forever(&journal, tick));
        Ok(sampler)
    }

    fn inner(&self) -> MutexGuard<'_, Inner> {
        self.inner.lock().expect("the sampler does not panic")
    }

    fn tick_forever(&self, journal: &Journal, tick: Duration) {
        let mut due = Instant::now();
        let mut last_us = journal.clock.now_us();
        let mut flushed_us = 0;
        let mut looked_us = 0;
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
                journal.push(Event::Disturbed { cause: cause.clone(), from_us: last_us, only_times: false });
                journal.push(Event::Undisturbed { cause });
                self.inner().focus.stalled = true;
            }
            last_us = now_us;
            if now_us - looked_us >= OTHER_CARDS_EVERY_US {
                self.inner().look_at_other_cards();
                looked_us = now_us;
            }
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
        let since_us = self.clock.now_us();
        let fresh = || Peaks::starting_at(since_us);
        *self.card.lock() = Highs {
            together: fresh(),
            each: devices.iter().map(|&device| (device, fresh())).collect(),
            by_process: inner.cards.iter().any(|watched| watched.by_process),
        };
        inner.read(true);
        inner.flush();
        let residents =
            inner.cards.iter().flat_map(|card| card.clients.iter().flatten()).map(|client| client.pid).collect();
        let at_first = |watched: &Watched| (watched.device, Unexplained::starting_at(watched.unexplained_mib()));
        let unexplained = inner.cards.iter().map(at_first).collect();
        inner.focus = Focus { devices: devices.to_vec(), residents, since_us, unexplained, ..Focus::default() };
    }

    /// Says whose memory is that of the step or variant.
    pub fn adopt(&self, ours: Vec<Ours>) {
        let focus = &mut self.inner().focus;
        focus.ours = ours;
        focus.owners.clear();
    }

    /// Whether the whole process was suspended at some time during this step or variant.
    pub fn saw_a_stall(&self) -> bool {
        self.inner().focus.stalled
    }

    /// Whether the measured cards have done any work since then. It is unknown if there are none, or they do not say.
    pub fn has_worked_since(&self, t_us: u64) -> Option<bool> {
        let focus = &self.inner().focus;
        (!focus.devices.is_empty() && !focus.lacks_utilisation).then_some(focus.worked_us >= t_us)
    }

    /// The sum of the measured cards' counters, if each has one. A reading takes some milliseconds.
    pub fn energy_j(&self) -> Option<f64> {
        let inner = self.inner();
        let measured = inner.cards.iter().filter(|watched| inner.focus.devices.contains(&watched.device));
        let cards: Vec<Card> = measured.map(|watched| watched.card.clone()).collect();
        drop(inner);
        cards.iter().map(Card::energy_j).reduce(|a, b| Some(a? + b?))?
    }

    /// Looks at the other cards now. A server that is about to be stopped may not have been seen there yet.
    pub fn look_at_other_cards(&self) {
        self.inner().look_at_other_cards();
    }

    pub fn read_now(&self) {
        self.inner().read(false);
    }

    /// The peak of the cards together and, if there are several, that of the fullest.
    pub fn peaks_since(&self, t_us: u64) -> Metrics {
        self.card.lock().between(t_us, self.clock.now_us())
    }

    /// The peak of each card, over the whole step or variant.
    pub fn peak_of_each_card(&self) -> Vec<(u32, u64)> {
        let peak = |(&device, peaks): (&u32, &Peaks)| Some((device, peaks.between(0, self.clock.now_us())?));
        self.card.lock().each.iter().filter_map(peak).collect()
    }

    /// The peaks of the whole step or variant, and whether some of its memory could not be attributed.
    pub fn totals(&self) -> (Metrics, bool) {
        let mut inner = self.inner();
        inner.read(true);
        let Focus { own_peak_mib, pids_map, unattributed, .. } = inner.focus;
        let unattributed = unattributed && !pids_map;
        let peak = if super::is_silent() { None } else { self.card.lock().together.between(0, self.clock.now_us()) };
        let has_a_gap = peak.is_none() && (self.card.lock().together.has_readings() || super::is_silent());
        if has_a_gap {
            let message = "The GPU's memory could not be read for a while, so no peak over that time is given.".into();
            inner.journal.push(Event::Notice { message });
        }
        let mut peaks = if peak.is_some() { self.peaks_since(0) } else { Metrics::new() };
        if !unattributed
            && !has_a_gap
            && let Some(mib) = own_peak_mib
        {
            peaks.insert(metric::VRAM_OWN_PEAK_MIB.to_owned(), mib as f64);
        }
        (peaks, unattributed)
    }
}

fn strayed(gpu: u32) -> String {
    format!("its own processes used GPU {gpu}, which is not among its `devices` and so was not measured")
}

impl Focus {
    /// The memory of those that are not known to be someone else's.
    fn share_of(&mut self, clients: &[Client]) -> Option<u64> {
        let ours = clients.iter().filter(|client| matches!(self.owner(client), Owner::Ours | Owner::Unknown));
        ours.map(|client| client.used_mib).sum()
    }

    fn owner(&mut self, client: &Client) -> Owner {
        let Client { pid, .. } = *client;
        if let Some(known) = self.owners.get(&pid).filter(|owner| !matches!(owner, Owner::Desktop | Owner::Unknown)) {
            return known.clone();
        }
        let process = match tree::stat(pid) {
            Some(stat) if super::is_visible(pid) => Some(stat.comm),
            _ => None,
        };
        let owner = match &process {
            Some(_) if self.ours.iter().any(|ours| ours.has_process(pid)) => Owner::Ours,
            _ if self.residents.contains(&pid) || super::is_desktop(client, process.as_deref()) => Owner::Desktop,
            Some(name) if tree::stat(pid).is_some() => Owner::Foreign(format!("{name} (pid {pid})")),
            // A process that ends right after the driver lists it is unknown in that one reading, so it takes two to count.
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
        for (watched, mut used_mib) in self.cards.iter_mut().zip(used_mib) {
            if thorough || watched.by_process || used_mib != watched.used_mib {
                watched.clients = watched.card.clients().ok();
                moved = true;
            }
            if watched.by_process {
                used_mib = watched.clients.as_deref().and_then(|clients| self.focus.share_of(clients));
            }
            watched.used_mib = used_mib;
            watched.interval.used_mib = watched.interval.used_mib.max(used_mib.map(|mib| mib as u32));
        }
        let now_us = self.journal.clock.now_us();
        if self.focus.devices.is_empty() {
            return self.disturbed_by(BTreeMap::new());
        }
        let focused = self.cards.iter().filter(|watched| self.focus.devices.contains(&watched.device));
        if let Some(total) = focused.clone().map(|watched| watched.used_mib).reduce(|a, b| Some(a? + b?)).flatten() {
            let mut highs = self.card.lock();
            highs.together.add(now_us, total);
            for Watched { device, used_mib, .. } in focused {
                highs.each.entry(*device).or_default().add(now_us, used_mib.unwrap_or(0));
            }
        } else {
            self.card.lock().miss(now_us);
        }
        if moved {
            self.attribute(now_us);
        }
    }

    /// Reports our own work on a card that is not measured. It makes every figure since the start unreliable.
    fn look_at_other_cards(&mut self) {
        let Focus { devices, ours, since_us, strayed_to, .. } = &mut self.focus;
        let is_measured =
            |card: &Card| self.cards.iter().any(|own| own.card.uuid == card.uuid && devices.contains(&own.device));
        let is_ours = |client: &Client| {
            client.used_mib > Some(0)
                && ours.iter().any(|ours| ours.has_process(client.pid))
                && super::is_visible(client.pid)
        };
        for (number, card) in (0..).zip(&self.all_cards).filter(|(_, card)| !devices.is_empty() && !is_measured(card)) {
            if !strayed_to.contains(&number) && card.clients().is_ok_and(|clients| clients.iter().any(is_ours)) {
                strayed_to.insert(number);
                self.disturbances.insert(strayed(number));
                self.journal.push(Event::Disturbed { cause: strayed(number), from_us: *since_us, only_times: false });
            }
        }
    }

    fn attribute(&mut self, now_us: u64) {
        let mut causes = BTreeMap::new();
        let mut own_total = None;
        let devices = self.focus.devices.clone();
        for watched in self.cards.iter_mut().filter(|watched| devices.contains(&watched.device)) {
            let mut own = watched.clients.as_ref().map(|_| 0);
            for client in watched.clients.iter().flatten() {
                match self.focus.owner(client) {
                    Owner::Ours => own = own.zip(client.used_mib).map(|(sum, mib)| sum + mib),
                    Owner::Foreign(name) => drop(causes.insert(format!("{name} used GPU {}", watched.device), now_us)),
                    Owner::Desktop | Owner::Unknown => {}
                }
            }
            if let Some(why) = watched.throttled {
                causes.insert(format!("GPU {} was throttled {why}", watched.device), now_us);
            }
            let unexplained = self.focus.unexplained.entry(watched.device).or_default();
            if let Some(since_us) = unexplained.note(now_us, watched.unexplained_mib(), own.unwrap_or(0)) {
                causes.insert(
                    format!("something that the driver does not list took memory on GPU {}", watched.device),
                    since_us,
                );
            }
            watched.interval.own_mib = watched.interval.own_mib.max(own.map(|mib| mib as u32));
            own_total = Some(own_total.unwrap_or(Some(0)).zip(own).map(|(sum, mib)| sum + mib));
        }
        causes.extend(self.focus.strayed_to.iter().map(|&gpu| (strayed(gpu), now_us)));
        match own_total {
            Some(Some(total)) => self.focus.own_peak_mib = self.focus.own_peak_mib.max(Some(total)),
            Some(None) => {
                self.focus.unattributed = true;
                self.focus.pids_map = false;
            }
            None => {}
        }
        self.disturbed_by(causes);
    }

    /// Journals what has changed. `causes` has all that disturbs the cards now, each with the time when it began.
    fn disturbed_by(&mut self, causes: BTreeMap<String, u64>) {
        for (cause, &from_us) in causes.iter().filter(|(cause, _)| !self.disturbances.contains(*cause)) {
            self.journal.push(Event::Disturbed { cause: cause.clone(), from_us, only_times: false });
        }
        for cause in self.disturbances.iter().filter(|cause| !causes.contains_key(*cause)) {
            self.journal.push(Event::Undisturbed { cause: cause.clone() });
        }
        self.disturbances = causes.into_keys().collect();
    }

    fn flush(&mut self) {
        for Watched { card, device, interval, throttled, .. } in &mut self.cards {
            let GpuSample { used_mib, own_mib, .. } = std::mem::take(interval);
            let sensors = card.sensors();
            *throttled = sensors.throttled;
            if self.focus.devices.contains(device) {
                match sensors.sample.util_pct {
                    Some(0) => {}
                    Some(_) => self.focus.worked_us = self.journal.clock.now_us(),
                    None => self.focus.lacks_utilisation = true,
                }
            }
            self.journal.push(Event::Gpu(GpuSample { gpu: *device, used_mib, own_mib, ..sensors.sample }));
        }
    }
}
