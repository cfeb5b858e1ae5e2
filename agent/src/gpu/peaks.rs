//! Answers "what was the highest since then", or that it is not known.

use std::collections::{BTreeMap, VecDeque};

use valctl_proto::{Metrics, metric};

/// Over a longer time without a reading, any peak may have come and gone.
pub const GAP_US: u64 = 3_000_000;
/// A driver that gives only errors is believed sooner than one that is slow.
const ERRORS_US: u64 = 100_000;

#[derive(Default)]
pub struct Peaks {
    /// Only the readings that are higher than every later one. So there is at most one for each MiB of the cards.
    highs: VecDeque<(u64, u64)>,
    last_us: u64,
    /// When the latest gap in the readings ended.
    unbroken_since_us: u64,
}

impl Peaks {
    pub fn starting_at(t_us: u64) -> Self {
        Peaks { last_us: t_us, ..Peaks::default() }
    }

    pub fn add(&mut self, t_us: u64, mib: u64) {
        if t_us.saturating_sub(self.last_us) > GAP_US {
            self.unbroken_since_us = t_us;
        }
        self.last_us = t_us;
        while self.highs.back().is_some_and(|&(_, earlier)| earlier <= mib) {
            self.highs.pop_back();
        }
        self.highs.push_back((t_us, mib));
    }

    /// Notes that the driver gave an error in place of a reading.
    pub fn miss(&mut self, t_us: u64) {
        if t_us.saturating_sub(self.last_us) > ERRORS_US {
            self.unbroken_since_us = t_us;
        }
    }

    pub fn has_readings(&self) -> bool {
        !self.highs.is_empty()
    }

    /// The peak in a span, unless its readings have a gap. A span shorter than a tick gets the latest reading.
    pub fn between(&self, from_us: u64, now_us: u64) -> Option<u64> {
        if from_us < self.unbroken_since_us || now_us.saturating_sub(self.last_us) > GAP_US {
            return None;
        }
        let first = self.highs.partition_point(|&(at, _)| at < from_us);
        self.highs.get(first).or(self.highs.back()).map(|&(_, mib)| mib)
    }
}

/// The peaks of the measured cards.
#[derive(Default)]
pub struct Highs {
    pub together: Peaks,
    pub each: BTreeMap<u32, Peaks>,
    /// The readings are sums over processes. Zero then means that none of the run's was seen, and is no figure.
    pub by_process: bool,
}

impl Highs {
    pub fn miss(&mut self, t_us: u64) {
        self.each.values_mut().chain([&mut self.together]).for_each(|peaks| peaks.miss(t_us));
    }

    pub fn between(&self, from_us: u64, now_us: u64) -> Metrics {
        let fullest = self.each.values().map(|peaks| peaks.between(from_us, now_us)).max().flatten();
        let fullest = if self.each.len() > 1 { fullest } else { None };
        let peaks =
            [(metric::VRAM_PEAK_MIB, self.together.between(from_us, now_us)), (metric::VRAM_CARD_PEAK_MIB, fullest)];
        let figure = |(name, mib): (&str, Option<u64>)| {
            Some((name.to_owned(), mib.filter(|&mib| mib > 0 || !self.by_process)? as f64))
        };
        peaks.into_iter().filter_map(figure).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_peak_since_any_time_equals_a_plain_search() {
        let mut rng = fastrand::Rng::with_seed(5);
        let mut peaks = Peaks::default();
        let mut all = Vec::new();
        for t in 0..500 {
            all.push(rng.u64(..50));
            peaks.add(t, all[t as usize]);
            let from = rng.u64(..=t);
            assert_eq!(peaks.between(from, t), all[from as usize..].iter().max().copied());
            assert_eq!(peaks.between(t + 1, t + 1), all.last().copied());
            assert!(peaks.highs.len() <= 50);
        }
    }

    #[test]
    fn a_span_with_a_gap_in_it_has_no_peak() {
        let mut peaks = Peaks::starting_at(10);
        let later = 2 * GAP_US;
        peaks.add(20, 500);
        assert_eq!([peaks.between(0, 30), peaks.between(0, later)], [Some(500), None]);
        peaks.add(later, 300);
        assert_eq!([peaks.between(0, later), peaks.between(later, later)], [None, Some(300)]);
    }
}
