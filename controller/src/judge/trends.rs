//! Whether a server's memory keeps growing, or its work keeps slowing, while its load stays the same.

use valctl_proto::job::Case;
use valctl_proto::metric::{self, Unit};

use super::evidence::timeline::{Timeline, Trace};
use crate::model::{Figures, Finding, FindingKind, figure_in};
use crate::text::time_span;

/// Fewer requests show no trend. Nor do fewer than a few for each one in flight, as those end in waves.
const LEAST_REQUESTS: u64 = 16;
const LEAST_WAVES: u64 = 3;
/// Times are noisier than memory.
const LEAST_TIMED_REQUESTS: u64 = 32;
/// Less growth than this over half a case is the ordinary restlessness of an allocator.
const LEAST_VRAM_GROWTH_MIB: f64 = 32.0;
const LEAST_RAM_GROWTH_MIB: f64 = 64.0;
/// A caching allocator takes fewer steps than this in half a case, each for a request that is larger than all before it.
const LEAST_VRAM_STEPS: f64 = 5.0;
/// So much growth is worth a word even if it may be an allocator's.
const NOTABLE_VRAM_GROWTH_MIB: f64 = 512.0;
const MUCH_SLOWER: f64 = 1.5;
/// A quarter that is slower than the one before by this factor has slowed.
const SLOWER: f64 = 1.07;
/// Latency that rises by less may be the scheduler's doing.
const LEAST_SLOWING_S: f64 = 0.01;
/// Prompts or replies whose sizes differ by more are other work.
const SAME_WORK: f64 = 1.25;
/// If other work takes so many more percent of the CPUs, that may be what slows the server.
const BUSIER_HOST_PCT: f64 = 15.0;
/// Where other work takes this many percent, a server that computes on the CPUs has to share them.
const CROWDED_HOST_PCT: f64 = 50.0;
/// A server that uses fewer cores mostly waits.
const COMPUTING_CORES: f64 = 0.25;
/// In a shorter case, a few seconds of other work look like a step, and the host's records are too few to show it.
const SHORT_CASE_S: f64 = 20.0;
/// Under a `rate`, latency that rises by this share of the time that passes is a queue that grows.
const BACKLOG: f64 = 0.02;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::Display)]
pub enum Memory {
    #[strum(to_string = "VRAM")]
    Vram,
    #[strum(to_string = "RAM")]
    Ram,
}

impl Memory {
    fn trace(self) -> Trace {
        if self == Memory::Vram { Trace::Vram } else { Trace::Ram }
    }
}

/// The trends of one batch that has enough requests.
pub struct Trends<'a> {
    timeline: &'a Timeline,
    case: &'a Case,
}

/// Whether these levels, one for each eighth of a case, rise all through its second half and have not levelled off.
fn keeps_rising(levels: [f64; 8]) -> bool {
    let rise_over_a_quarter = |to: usize| levels[to] - levels[to - 2];
    let [early, third, between, last] = [3, 5, 6, 7].map(rise_over_a_quarter);
    let rises_all_along = third.min(between) >= 0.15 * (third + last);
    // The early rise may be a warm-up's, and the third quarter's may be large by chance.
    let keeps_its_pace = last >= 0.7 * third || last >= 0.5 * third.max(early);
    let steps = levels[3..].windows(2).filter(|pair| pair[1] > pair[0]).count();
    rises_all_along && keeps_its_pace && steps >= 3
}

/// Whether most values of the last quarter are above most of an earlier one. By chance, noisy values have medians that
/// are far apart, but not their bulks.
fn ends_clearly_above(timeline: &Timeline, trace: Trace, earlier_quarter: usize) -> bool {
    let high_then = timeline.values(trace, earlier_quarter, 4).percentiles([85.0]);
    let low_now = timeline.values(trace, 3, 4).percentiles([15.0]);
    high_then.zip(low_now).is_some_and(|(then, now)| now > then)
}

/// Whether a time rose steadily and much, or doubled for the whole last quarter. In a short case, it has to rise in each.
fn keeps_slowing(timeline: &Timeline, trace: Trace) -> Option<bool> {
    let quarters @ [first, .., last] = timeline.levels::<4>(trace)?;
    let rises = quarters.windows(2).filter(|pair| pair[1] >= SLOWER * pair[0]).count();
    let has_recovered = quarters.windows(2).any(|pair| pair[0] >= SLOWER * pair[1]);
    let is_steady = rises >= 2 && !has_recovered && last >= MUCH_SLOWER * first;
    let [first_s, .., last_s] = timeline.levels::<4>(Trace::Latency)?;
    let is_clear = timeline.requests >= LEAST_TIMED_REQUESTS && ends_clearly_above(timeline, trace, 0);
    let [began_s, .., ended_s] = timeline.levels::<8>(Trace::Time)?;
    let is_long_or_even = ended_s - began_s >= SHORT_CASE_S || rises == 3;
    Some(is_clear && is_long_or_even && last_s - first_s >= LEAST_SLOWING_S && (is_steady || last >= 2.0 * first))
}

impl<'a> Trends<'a> {
    pub fn of(timeline: &'a Timeline, case: &'a Case) -> Option<Self> {
        let waves = if case.rate.is_some() { 0 } else { LEAST_WAVES * u64::from(case.concurrency) };
        (timeline.requests >= LEAST_REQUESTS.max(waves)).then_some(Trends { timeline, case })
    }

    /// The sizes of prompts and of replies in each quarter, where they are known.
    fn work(&self) -> impl Iterator<Item = [f64; 4]> {
        [Trace::Input, Trace::Output].into_iter().filter_map(|trace| self.timeline.levels(trace))
    }

    /// Whether requests came faster than the server could take them, so that ever more were in it.
    fn has_a_backlog(&self) -> bool {
        let rise = |trace| self.timeline.levels::<4>(trace).map_or(0.0, |levels| levels[3] - levels[0]);
        self.case.rate.is_some() && rise(Trace::Latency) > BACKLOG * rise(Trace::Time)
    }

    /// The memory in each eighth, unless the load rose too.
    fn memory(&self, memory: Memory) -> Option<[f64; 8]> {
        let has_risen = |sizes: [f64; 4]| sizes.is_sorted() && sizes[3] > 1.1 * sizes[0];
        if self.work().any(has_risen) || self.has_a_backlog() {
            return None;
        }
        self.timeline.levels(memory.trace())
    }

    /// The pace in each quarter, if the first and the last had the same work.
    fn paces(&self) -> Option<[f64; 4]> {
        let is_the_same = |[first, .., last]: [f64; 4]| first.max(last) <= SAME_WORK * first.min(last);
        if self.work().all(is_the_same) && !self.has_a_backlog() { self.timeline.levels(Trace::Pace) } else { None }
    }

    pub fn figures(&self) -> Figures {
        let growth = |memory| self.memory(memory).map(|levels| levels[7] - levels[3]);
        let mut figures = Figures::default();
        figures.set(metric::VRAM_GROWTH_MIB, growth(Memory::Vram));
        figures.set(metric::RAM_GROWTH_MIB, growth(Memory::Ram));
        figures.set(metric::SLOWDOWN, self.paces().map(|paces| paces[3] / paces[0]));
        figures
    }

    /// `cards_mib` is the size of the cards together, if it is known.
    pub fn growing(&self, memory: Memory, cards_mib: Option<f64>) -> Option<Finding> {
        let levels = self.memory(memory)?;
        let growth_mib = levels[7] - levels[3];
        let vram_steps = self.timeline.sum_over_the_second_half(Trace::VramRose);
        let is_enough = match memory {
            Memory::Vram => growth_mib >= LEAST_VRAM_GROWTH_MIB && vram_steps >= LEAST_VRAM_STEPS,
            Memory::Ram => growth_mib >= LEAST_RAM_GROWTH_MIB,
        };
        if !is_enough || !keeps_rising(levels) || !ends_clearly_above(self.timeline, memory.trace(), 1) {
            return None;
        }
        let times: [f64; 8] = self.timeline.levels(Trace::Time)?;
        let mib_per_s = growth_mib / (times[7] - times[3]);
        let rounded = |mib: f64| if mib < 10.0 { format!("{mib:.2}") } else { format!("{mib:.0}") };
        let mut message = format!(
            "{memory} rose from {:.0} to {:.0} MiB, and has not levelled off: {} MiB a request, or {} MiB a minute",
            levels[0],
            levels[7],
            rounded(growth_mib / (self.timeline.requests as f64 / 2.0)),
            rounded(60.0 * mib_per_s),
        );
        let (holder, room_mib) = match memory {
            Memory::Vram => ("card", cards_mib.map(|mib| (mib - levels[7]).max(0.0))),
            Memory::Ram => ("host", self.timeline.levels::<8>(Trace::AvailableRam).map(|levels| levels[7])),
        };
        if let Some(room_mib) = room_mib {
            message += &format!("; at that pace the {holder} is full in {}", time_span(room_mib / mib_per_s));
        }
        let finding = Finding::of(FindingKind::Growing, message);
        // A prompt cache in RAM, as llama.cpp has, grows for a long time before it reaches its limit.
        Some(if memory == Memory::Ram { finding.into_warning() } else { finding })
    }

    /// A remark on VRAM that rose by much, but not as a leak does.
    pub fn uneven_growth(&self) -> Option<String> {
        let growth_mib = self.figures().get(metric::VRAM_GROWTH_MIB).filter(|&mib| mib >= NOTABLE_VRAM_GROWTH_MIB)?;
        Some(format!(
            "VRAM rose by {growth_mib:.0} MiB in its second half, unevenly as a cache does; a longer case would tell"
        ))
    }

    /// A remark on requests that became slower where the load or the host may be the cause.
    pub fn excused_slowing(&self, host_was_busy: bool) -> Option<String> {
        let cause = if self.has_a_backlog() {
            "requests came faster than they were served"
        } else if self.paces().is_some() && (host_was_busy || self.host_got_busier()) {
            "other work kept the host busy, so launch it again when the host is quiet"
        } else {
            return None;
        };
        let [first_s, .., last_s] = self.timeline.levels::<4>(Trace::Latency)?;
        let remark =
            format!("requests became {:.1} times slower, which is not called `slowing`, as {cause}", last_s / first_s);
        keeps_slowing(self.timeline, Trace::Latency)?.then_some(remark)
    }

    fn host_got_busier(&self) -> bool {
        let Some([first_pct, .., last_pct]) = self.timeline.levels::<4>(Trace::OtherCpu) else { return false };
        let lost_cores = |[first, .., last]: [f64; 4]| first >= COMPUTING_CORES && SLOWER * last < first;
        let was_crowded_out =
            last_pct >= CROWDED_HOST_PCT && self.timeline.levels(Trace::OwnCores).is_some_and(lost_cores);
        last_pct - first_pct > BUSIER_HOST_PCT || was_crowded_out
    }

    pub fn slowing(&self) -> Option<Finding> {
        let paces = self.paces()?;
        let [first_s, .., last_s] = self.timeline.levels::<4>(Trace::Latency)?;
        if !keeps_slowing(self.timeline, Trace::Pace)? || self.host_got_busier() {
            return None;
        }
        let message = format!(
            "the same work became {:.1} times slower: a request took {} s in the first quarter, and {} s in the last",
            paces[3] / paces[0],
            figure_in(Unit::Seconds, first_s),
            figure_in(Unit::Seconds, last_s),
        );
        Some(Finding::of(FindingKind::Slowing, message))
    }
}
