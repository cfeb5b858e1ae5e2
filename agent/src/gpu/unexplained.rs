//! Notices memory that appears on a card during a run and belongs to no listed process, as another container's does.

use super::UNEXPLAINED_MIB;

/// A card and its processes are read one after the other, and a process's memory outlasts it. Neither takes this long.
const LASTING_US: u64 = 1_000_000;
/// The driver's own bookkeeping grows with what our processes hold, by less than one part in so many.
const OVERHEAD_PARTS: u64 = 50;

#[derive(Default)]
pub struct Unexplained {
    /// What was unexplained when the step or variant began.
    at_first_mib: Option<u64>,
    grown_since_us: Option<u64>,
}

impl Unexplained {
    pub fn starting_at(at_first_mib: Option<u64>) -> Self {
        Unexplained { at_first_mib, grown_since_us: None }
    }

    /// Takes one reading, and says since when someone unseen has been on the card.
    pub fn note(&mut self, now_us: u64, unexplained_mib: Option<u64>, own_mib: u64) -> Option<u64> {
        self.at_first_mib = self.at_first_mib.or(unexplained_mib);
        let growth_mib = unexplained_mib.zip(self.at_first_mib).map_or(0, |(now, first)| now.saturating_sub(first));
        // While the driver lists none of our processes, the memory may well be theirs.
        if own_mib == 0 || growth_mib <= UNEXPLAINED_MIB + own_mib / OVERHEAD_PARTS {
            self.grown_since_us = None;
            return None;
        }
        let since_us = *self.grown_since_us.get_or_insert(now_us);
        (now_us - since_us >= LASTING_US).then_some(since_us)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Of readings that are 0.6 s apart.
    fn grown_since(unexplained_mib: &[u64], own_mib: u64) -> Option<u64> {
        let mut unexplained = Unexplained::default();
        let readings = (0..).zip(unexplained_mib);
        readings.filter_map(|(at, &mib)| unexplained.note(at * 600_000, Some(mib), own_mib)).next()
    }

    #[test]
    fn only_lasting_growth_beside_our_own_listed_processes_counts() {
        assert_eq!(grown_since(&[10, 4000, 4000, 4000], 1000), Some(600_000));
        assert_eq!(grown_since(&[4000, 4000, 4000, 4100], 1000), None);
        assert_eq!(grown_since(&[10, 4000, 4000, 10, 4000], 1000), None);
        assert_eq!(grown_since(&[10, 4000, 4000, 4000], 0), None);
        assert_eq!(grown_since(&[10, 900, 900, 900], 80_000), None);
    }
}
