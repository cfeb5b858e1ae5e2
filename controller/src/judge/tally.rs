//! A case's totals over its successful samples, warm-ups aside.

use std::collections::BTreeMap;

use valctl_proto::event::{FailureKind, Medium, Sample};

use super::series::Series;
use crate::plan::{Bound, Limit, metric};
use crate::results::Figures;

/// Over a shorter time, one stall would decide how full the client kept its slots.
const MIN_SENDING_US: u64 = 5_000_000;

/// One metric over a case's samples.
#[derive(Clone, Debug)]
struct Spread {
    count: u64,
    sum: f64,
    /// Each with its sample.
    lowest: (f64, u64),
    highest: (f64, u64),
}

#[derive(Clone, Debug, Default)]
pub struct Tally {
    pub succeeded: u64,
    pub failed: u64,
    pub timed_out: u64,
    /// Successful samples whose outputs were kept, and so could be looked at.
    pub kept: u64,
    images: u64,
    videos: u64,
    sent_us: Option<(u64, u64)>,
    /// The sum of every request's time, whether or not it succeeded.
    in_flight_us: u64,
    spreads: BTreeMap<String, Spread>,
    /// The case's limits, each with how many samples missed it.
    misses: Vec<(Limit, u64)>,
    distributions: [Series; metric::DISTRIBUTIONS.len()],
}

impl Tally {
    pub fn new(limits: Vec<&Limit>) -> Self {
        Tally { misses: limits.into_iter().map(|limit| (limit.clone(), 0)).collect(), ..Tally::default() }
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
        let (first, last) = self.sent_us.unwrap_or((u64::MAX, 0));
        self.sent_us = Some((first.min(sample.sent_us), last.max(sample.sent_us)));
        self.in_flight_us += sample.done_us.saturating_sub(sample.sent_us);
        if sample.error.is_some() {
            self.failed += 1;
            self.timed_out += u64::from(sample.error.as_ref().is_some_and(|error| error.kind == FailureKind::Timeout));
            return;
        }
        let count = |medium| sample.outputs.iter().filter(|output| output.medium == medium).count() as u64;
        (self.succeeded, self.images, self.videos) =
            (self.succeeded + 1, self.images + count(Medium::Image), self.videos + count(Medium::Video));
        self.kept += u64::from(sample.outputs.iter().any(|output| output.sha256.is_some()));
        sample.metrics.iter().for_each(|(name, &value)| self.note(id, name, &[value]));
        self.distribution("itl")
            .into_iter()
            .for_each(|gaps| gaps.extend(sample.gaps_us.iter().map(|&us| f64::from(us) / 1e6)));
    }

    fn distribution(&mut self, name: &str) -> Option<&mut Series> {
        metric::DISTRIBUTIONS.iter().position(|known| *known == name).map(|index| &mut self.distributions[index])
    }

    /// Adds a figure of a sample that has been added. It has several values if it is read from several outputs.
    pub fn note(&mut self, id: u64, name: &str, values: &[f64]) {
        let Some(&first) = values.first() else { return };
        if !self.spreads.contains_key(name) {
            self.spreads
                .insert(name.to_owned(), Spread { count: 0, sum: 0.0, lowest: (first, id), highest: (first, id) });
        }
        let spread = self.spreads.get_mut(name).expect("it was just added");
        let value = values.iter().sum::<f64>() / values.len() as f64;
        (spread.count, spread.sum) = (spread.count + 1, spread.sum + value);
        for &value in values {
            spread.lowest = if value < spread.lowest.0 { (value, id) } else { spread.lowest };
            spread.highest = if value > spread.highest.0 { (value, id) } else { spread.highest };
        }
        for (limit, missed) in self.misses.iter_mut().filter(|(limit, _)| limit.metric == name) {
            *missed += u64::from(values.iter().any(|&value| limit.is_missed_by(value)));
        }
        name.strip_suffix("_s")
            .and_then(|name| self.distribution(name))
            .into_iter()
            .for_each(|series| series.extend([value]));
    }

    /// The sample that comes closest to breaking a limit on `name`, its value, and how many samples have one.
    pub fn worst(&self, name: &str, bound: Bound) -> Option<(u64, f64, u64)> {
        let spread = self.spreads.get(name)?;
        let (value, id) = if bound == Bound::Min { spread.lowest } else { spread.highest };
        Some((id, value, spread.count))
    }

    /// How many successful samples lack the figure behind a statistic such as `ttft_p95_s`, if others have it.
    pub fn lacking(&self, statistic: &str) -> Option<u64> {
        let (name, _) = statistic.strip_suffix("_s")?.rsplit_once('_')?;
        let spread = self.spreads.get(&format!("{name}_s")).filter(|_| metric::DISTRIBUTIONS.contains(&name))?;
        self.succeeded.checked_sub(spread.count).filter(|&lacking| lacking > 0)
    }

    /// The mean number of requests in flight in a closed loop, if the client left over a tenth of its slots idle.
    /// Replies to the last requests count too, so the true mean is lower still.
    pub fn short_of(&self, concurrency: u32) -> Option<f64> {
        let (first, last) = self.sent_us.filter(|(first, last)| last - first >= MIN_SENDING_US)?;
        Some(self.in_flight_us as f64 / (last - first) as f64).filter(|&mean| mean < 0.9 * f64::from(concurrency))
    }

    /// `wall_s` is absent for a case that did not end, and for scripts, whose time includes loading.
    pub fn figures(&self, wall_s: Option<f64>, own_metrics: &[String]) -> Figures {
        let mut figures = Figures::default();
        for (name, series) in metric::DISTRIBUTIONS.iter().zip(&self.distributions) {
            figures.set(&format!("{name}_mean_s"), series.mean());
            for (label, value) in
                ["p50", "p95", "p99"].iter().zip(series.percentiles([50.0, 95.0, 99.0]).into_iter().flatten())
            {
                figures.set(&format!("{name}_{label}_s"), Some(value));
            }
        }
        figures.set("server_peak_mib", self.worst("server_peak_mib", Bound::Max).map(|(_, peak, _)| peak));
        // The highest may have been in a sample during which the card could not be read.
        let vram = self.worst("vram_peak_mib", Bound::Max).filter(|&(.., count)| count >= self.succeeded + self.failed);
        figures.set("vram_peak_mib", vram.map(|(_, peak, _)| peak));
        for (name, spread) in self.spreads.iter().filter(|(name, _)| own_metrics.contains(name) || *name == "rtf") {
            figures.set(&format!("{name}_mean"), Some(spread.sum / spread.count as f64));
        }
        let sent = self.succeeded + self.failed;
        figures.set("error_rate", Some(self.failed as f64 / sent as f64));
        // A total that some samples lack would understate the work.
        let total = |name: &str| {
            self.spreads.get(name).filter(|spread| spread.count == self.succeeded).map(|spread| spread.sum)
        };
        for (mean, name) in [
            ("input_tokens_mean", "input_tokens"),
            ("output_tokens_mean", "output_tokens"),
            ("audio_mean_s", "audio_s"),
        ] {
            figures.set(mean, total(name).map(|total| total / self.succeeded as f64));
        }
        let input = total("cached_tokens").zip(total("input_tokens"));
        figures.set("cached_fraction", input.map(|(cached, all)| cached / all));
        let Some(wall_s) = wall_s.filter(|_| sent > 0) else { return figures };
        let made = |count: u64| (count > 0).then_some(count as f64);
        let totals = [
            ("rps", Some(self.succeeded as f64)),
            ("images_per_s", made(self.images)),
            ("videos_per_s", made(self.videos)),
            ("output_tokens_per_s", total("output_tokens")),
            ("audio_s_per_s", total("audio_s")),
        ];
        totals.into_iter().for_each(|(name, total)| figures.set(name, total.map(|total| total / wall_s)));
        let sending_s = self
            .sent_us
            .filter(|_| self.spreads.contains_key("client_wait_s"))
            .map(|(first, last)| (last - first) as f64 / 1e6);
        figures.set("sent_rps", sending_s.map(|seconds| (sent - 1) as f64 / seconds));
        figures
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_closed_loop_is_short_of_its_concurrency_under_nine_tenths_and_only_over_some_seconds() {
        let tally = |in_flight_us, last| Tally { sent_us: Some((0, last)), in_flight_us, ..Tally::default() };
        assert_eq!(tally(35_000_000, 10_000_000).short_of(4), Some(3.5));
        assert_eq!(tally(36_000_000, 10_000_000).short_of(4), None);
        assert_eq!(tally(1_000_000, 4_000_000).short_of(4), None);
    }
}
