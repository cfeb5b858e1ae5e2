//! A case's totals over its successful samples, warm-ups aside.

use std::collections::{BTreeMap, HashMap};

use valctl_proto::event::{FailureKind, Medium, Sample};
use valctl_proto::metric;
use valctl_proto::metric::{Aggregate, Level, Tag};
use valctl_proto::search::Slo;

use crate::judge::figures::graded::Marks;
use crate::judge::figures::scorers::WeightedMean;
use crate::model::{Figures, Series};
use crate::plan::{Bound, Limit, mean_of};

/// Over a shorter time, one stall would decide how full the client kept its slots.
const MIN_SENDING_US: u64 = 5_000_000;

/// A value, and the sample that had it.
#[derive(Clone, Copy, Debug)]
struct Extreme {
    value: f64,
    sample: u64,
}

/// The sample that comes closest to breaking a limit.
#[derive(Clone, Copy)]
pub struct Worst {
    pub sample: u64,
    pub value: f64,
    /// How many samples have the figure.
    pub of: u64,
}

/// One metric over a case's samples.
#[derive(Clone, Debug)]
struct Spread {
    count: u64,
    sum: f64,
    lowest: Extreme,
    highest: Extreme,
    /// Kept for the metrics that have percentiles.
    values: Option<Series>,
}

impl Spread {
    fn widen_to(&mut self, seen: Extreme) {
        if seen.value < self.lowest.value {
            self.lowest = seen;
        }
        if seen.value > self.highest.value {
            self.highest = seen;
        }
    }

    fn merge(&mut self, other: &Spread) {
        self.count += other.count;
        self.sum += other.sum;
        if other.lowest.value < self.lowest.value {
            self.lowest = other.lowest;
        }
        if other.highest.value > self.highest.value {
            self.highest = other.highest;
        }
        if let Some((ours, theirs)) = self.values.as_mut().zip(other.values.as_ref()) {
            ours.merge(theirs);
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Tally {
    pub succeeded: u64,
    pub failed: u64,
    pub timed_out: u64,
    /// The turns that were never sent, as an earlier one of their conversation failed.
    pub unsent_turns: u64,
    /// Successful samples whose outputs were kept, and so could be looked at.
    pub kept: u64,
    slo: Slo,
    pub within_slo: u64,
    /// Successful samples that lack one of the figures which the `slo` bounds.
    pub unknown_to_slo: u64,
    outputs: HashMap<Medium, u64>,
    /// When the first and the last request were sent, and the number of those. Of a conversation, only the first counts.
    sent_us: Option<(u64, u64)>,
    pub arrivals: u64,
    /// How many other tallies were merged in.
    merged_batches: u64,
    /// For how long those sent requests.
    merged_sending_us: u64,
    /// The sum of every request's time, whether or not it succeeded.
    in_flight_us: u64,
    spreads: BTreeMap<String, Spread>,
    /// The case's limits, each with how many samples missed it.
    misses: Vec<(Limit, u64)>,
    /// The gaps between frames of text, of which a sample has many.
    gaps: Series,
    pub marks: Marks,
    /// The means of the scorers' figures, over outputs.
    pub scored: BTreeMap<String, WeightedMean>,
}

impl Tally {
    pub fn new(limits: Vec<&Limit>, slo: Slo) -> Self {
        Tally { misses: limits.into_iter().map(|limit| (limit.clone(), 0)).collect(), slo, ..Tally::default() }
    }

    pub fn sent(&self) -> u64 {
        self.succeeded + self.failed
    }

    /// Adds another batch of the same case.
    pub fn merge(&mut self, other: &Tally) {
        self.succeeded += other.succeeded;
        self.failed += other.failed;
        self.timed_out += other.timed_out;
        self.unsent_turns += other.unsent_turns;
        self.arrivals += other.arrivals;
        self.kept += other.kept;
        self.within_slo += other.within_slo;
        self.unknown_to_slo += other.unknown_to_slo;
        if let Some((first, last)) = other.sent_us {
            self.merged_batches += 1;
            self.merged_sending_us += last - first;
        }
        for (medium, count) in &other.outputs {
            *self.outputs.entry(*medium).or_default() += count;
        }
        for (name, theirs) in &other.spreads {
            self.spreads.entry(name.clone()).and_modify(|ours| ours.merge(theirs)).or_insert_with(|| theirs.clone());
        }
        for (limit, missed) in &mut self.misses {
            *missed += other.missed(limit);
        }
        for (name, mean) in &other.scored {
            self.scored.entry(name.clone()).or_default().merge(mean);
        }
        self.gaps.merge(&other.gaps);
        self.marks.merge(&other.marks);
    }

    pub fn missed(&self, wanted: &Limit) -> u64 {
        self.misses.iter().find(|(limit, _)| limit == wanted).map_or(0, |&(_, count)| count)
    }

    pub fn misses_a_limit(&self, sample: &Sample) -> bool {
        let value = |limit: &Limit| sample.metrics.get(&limit.metric).copied();
        self.misses.iter().any(|(limit, _)| value(limit).is_some_and(|value| limit.is_missed_by(value)))
    }

    pub fn add(&mut self, id: u64, sample: &Sample) {
        if sample.warmup {
            return;
        }
        if sample.turn_number() == 1 {
            let (first, last) = self.sent_us.unwrap_or((u64::MAX, 0));
            self.sent_us = Some((first.min(sample.sent_us), last.max(sample.sent_us)));
            self.arrivals += 1;
        }
        self.in_flight_us += sample.done_us.saturating_sub(sample.sent_us);
        if sample.error.is_some() {
            self.failed += 1;
            self.timed_out += u64::from(sample.error.as_ref().is_some_and(|error| error.kind == FailureKind::Timeout));
            self.unsent_turns += sample.turn.as_ref().map_or(0, |turn| u64::from(turn.of.saturating_sub(turn.number)));
            return;
        }
        self.succeeded += 1;
        self.within_slo += u64::from(self.slo.is_met_by(&sample.metrics));
        self.unknown_to_slo += u64::from(self.slo.0.keys().any(|name| !sample.metrics.contains_key(name)));
        self.kept += u64::from(sample.outputs.iter().any(|output| output.sha256.is_some()));
        for output in &sample.outputs {
            *self.outputs.entry(output.medium).or_default() += 1;
        }
        for (name, &value) in &sample.metrics {
            self.note(id, name, &[value]);
        }
        self.gaps.extend(sample.gaps_us.iter().map(|&us| f64::from(us) / 1e6));
    }

    /// Adds a figure of a sample that has been added. It has several values if it is read from several outputs.
    pub fn note(&mut self, id: u64, name: &str, values: &[f64]) {
        let Some(&first) = values.first() else { return };
        if !self.spreads.contains_key(name) {
            let values = metric::named(name).has(Tag::Statistics).then(Series::default);
            let first = Extreme { value: first, sample: id };
            let spread = Spread { count: 0, sum: 0.0, lowest: first, highest: first, values };
            self.spreads.insert(name.to_owned(), spread);
        }
        let spread = self.spreads.get_mut(name).expect("it was just added");
        let value = values.iter().sum::<f64>() / values.len() as f64;
        spread.count += 1;
        spread.sum += value;
        for &value in values {
            spread.widen_to(Extreme { value, sample: id });
        }
        for (limit, missed) in self.misses.iter_mut().filter(|(limit, _)| limit.metric == name) {
            *missed += u64::from(values.iter().any(|&value| limit.is_missed_by(value)));
        }
        if let Some(values) = &mut spread.values {
            values.extend([value]);
        }
    }

    pub fn worst(&self, name: &str, bound: Bound) -> Option<Worst> {
        let spread = self.spreads.get(name)?;
        let Extreme { value, sample } = if bound == Bound::Min { spread.lowest } else { spread.highest };
        Some(Worst { sample, value, of: spread.count })
    }

    /// Each metric, with how many samples have it.
    pub fn measured(&self) -> impl Iterator<Item = (&str, u64)> {
        self.spreads.iter().map(|(name, spread)| (name.as_str(), spread.count))
    }

    /// The sum of every request's time.
    pub fn in_flight_s(&self) -> f64 {
        self.in_flight_us as f64 / 1e6
    }

    /// The mean number of requests in flight in a closed loop, if the client left over a tenth of its slots idle.
    /// Replies to the last requests count too, so the true mean is lower still. So does the pause before a later turn.
    pub fn short_of(&self, concurrency: u32, pause_s: f64) -> Option<f64> {
        let (first, last) = self.sent_us.filter(|(first, last)| last - first >= MIN_SENDING_US)?;
        let pauses_us = (self.sent() - self.arrivals) as f64 * pause_s * 1e6;
        Some((self.in_flight_us as f64 + pauses_us) / (last - first) as f64)
            .filter(|&mean| mean < 0.9 * f64::from(concurrency))
    }

    /// `wall_s` is absent for a case that did not end, and for scripts, whose time includes loading.
    pub fn figures(&self, wall_s: Option<f64>, own_metrics: &[String]) -> Figures {
        let mut figures = Figures::default();
        let sent = self.sent();
        let wall_s = if sent > 0 { wall_s } else { None };
        for metric in metric::at(Level::Case) {
            figures.set(&metric.name, self.aggregate(metric.aggregate, wall_s));
        }
        for name in own_metrics {
            figures.set(&mean_of(name), self.scored.get(name).map(WeightedMean::value).or(self.mean(name)));
        }
        figures.set(metric::ERROR_RATE, Some(self.failed as f64 / sent as f64));
        if let Some((first, last)) = self.sent_us
            && wall_s.is_some()
            && self.spreads.contains_key(metric::CLIENT_WAIT_S)
        {
            // A batch of n requests has n - 1 gaps between them.
            let gaps = self.arrivals.saturating_sub(1 + self.merged_batches);
            let sending_s = (last - first + self.merged_sending_us) as f64 / 1e6;
            figures.set(metric::SENT_RPS, Some(gaps as f64 / sending_s));
        }
        if !self.slo.0.is_empty() && (self.succeeded == 0 || self.unknown_to_slo < self.succeeded) {
            figures.set(metric::SLO_FRACTION, Some(self.within_slo as f64 / sent as f64));
            figures.set(metric::GOODPUT_RPS, wall_s.map(|wall_s| self.within_slo as f64 / wall_s));
        }
        figures
    }

    fn values(&self, name: &str) -> Option<&Series> {
        if name == metric::ITL_S { Some(&self.gaps) } else { self.spreads.get(name)?.values.as_ref() }
    }

    fn mean(&self, name: &str) -> Option<f64> {
        let of_a_spread = || self.spreads.get(name).map(|spread| spread.sum / spread.count as f64);
        self.values(name).map_or_else(of_a_spread, Series::mean)
    }

    /// The figure's sum. It is `None` if some samples lack the figure, as that total would understate the work.
    pub fn total(&self, name: &str) -> Option<f64> {
        self.spreads.get(name).filter(|spread| spread.count == self.succeeded).map(|spread| spread.sum)
    }

    /// The figure's sum over the samples that have it.
    pub fn sum(&self, name: &str) -> Option<f64> {
        self.spreads.get(name).map(|spread| spread.sum)
    }

    fn aggregate(&self, aggregate: Aggregate, wall_s: Option<f64>) -> Option<f64> {
        Some(match aggregate {
            Aggregate::Mean(of) => self.mean(of)?,
            Aggregate::MeanOfAll(of) => self.total(of)? / self.succeeded as f64,
            Aggregate::Percentile(of, percent) => self.values(of)?.percentiles([percent.into()])?[0],
            Aggregate::Peak(of) => self.spreads.get(of)?.highest.value,
            Aggregate::PeakOfAll(of) => {
                self.spreads.get(of).filter(|spread| spread.count >= self.succeeded + self.failed)?.highest.value
            }
            Aggregate::Share(part, whole) => self.total(part)? / self.total(whole)?,
            Aggregate::TotalPerSecond(of) => self.total(of)? / wall_s?,
            Aggregate::OutputsPerSecond(medium) => *self.outputs.get(&medium)? as f64 / wall_s?,
            Aggregate::RequestsPerSecond => self.succeeded as f64 / wall_s?,
            Aggregate::Direct | Aggregate::RatioOf(_) | Aggregate::Pooled(_) => return None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_closed_loop_is_short_of_its_concurrency_under_nine_tenths_and_only_over_some_seconds() {
        let tally = |in_flight_us, last| Tally { sent_us: Some((0, last)), in_flight_us, ..Tally::default() };
        assert_eq!(tally(35_000_000, 10_000_000).short_of(4, 0.0), Some(3.5));
        assert_eq!(tally(36_000_000, 10_000_000).short_of(4, 0.0), None);
        assert_eq!(tally(1_000_000, 4_000_000).short_of(4, 0.0), None);
    }
}
