//! A case's successful requests in their order, thinned so that ten hours take no more room than ten seconds.

use valctl_proto::event::{HostSample, Sample};
use valctl_proto::job::Case;
use valctl_proto::metric;

use crate::model::Series;

const MAX_BUCKETS: usize = 128;

/// What is known of each request.
#[derive(Clone, Copy, strum::EnumCount)]
pub enum Trace {
    /// When it ended, in seconds since the run was submitted.
    Time,
    Latency,
    /// Its latency for each token written, or its whole latency if none are counted.
    Pace,
    /// The size of its prompt and of its reply, each in whatever unit the case has.
    Input,
    Output,
    Vram,
    /// 1 if that was higher than for the request before, or else 0.
    VramRose,
    /// These four are of the host's latest record. Shared memory counts here, as it can leak too.
    Ram,
    AvailableRam,
    OtherCpu,
    OwnCores,
}

const TRACES: usize = <Trace as strum::EnumCount>::COUNT;

/// Some requests in a row, with the sum and the count of each trace's values.
#[derive(Clone, Copy, Default)]
struct Bucket {
    sums: [f64; TRACES],
    counts: [u32; TRACES],
}

impl Bucket {
    fn mean(&self, trace: Trace) -> Option<f64> {
        let count = self.counts[trace as usize];
        (count > 0).then(|| self.sums[trace as usize] / f64::from(count))
    }

    fn joined(pair: &[Bucket]) -> Bucket {
        Bucket {
            sums: std::array::from_fn(|trace| pair.iter().map(|bucket| bucket.sums[trace]).sum()),
            counts: std::array::from_fn(|trace| pair.iter().map(|bucket| bucket.counts[trace]).sum()),
        }
    }
}

#[derive(Clone, Default)]
pub struct Timeline {
    buckets: Vec<Bucket>,
    /// How often the buckets have been joined in pairs.
    halvings: u32,
    pub requests: u64,
    last_vram_mib: Option<f64>,
}

impl Timeline {
    pub fn add(&mut self, sample: &Sample, case: &Case, host: &HostSample) {
        let figure = |name| sample.metrics.get(name).copied();
        let Some(latency_s) = figure(metric::LATENCY_S) else { return };
        if sample.warmup || sample.error.is_some() {
            return;
        }
        let tokens = figure(metric::OUTPUT_TOKENS);
        let prompt_bytes = case.prompt(sample.draw).map(|prompt| prompt.len() as f64);
        let text_bytes = sample.outputs.iter().filter(|output| output.choice.is_some()).map(|text| text.bytes as f64);
        let vram_mib = figure(metric::VRAM_PEAK_MIB);
        let before_mib = std::mem::replace(&mut self.last_vram_mib, vram_mib);
        self.add_values([
            (Trace::Time, Some(sample.done_us as f64 / 1e6)),
            (Trace::Latency, Some(latency_s)),
            (Trace::Pace, Some(latency_s / tokens.unwrap_or(1.0))),
            (Trace::Input, figure(metric::INPUT_TOKENS).or(prompt_bytes)),
            (Trace::Output, tokens.or(figure(metric::AUDIO_S)).or(text_bytes.reduce(|a, b| a + b))),
            (Trace::Vram, vram_mib),
            (Trace::VramRose, Some(f64::from(vram_mib > before_mib))),
            (Trace::Ram, host.ram_mib.map(|mib| f64::from(mib) + f64::from(host.shared_mib))),
            (Trace::AvailableRam, host.available_mib.map(f64::from)),
            (Trace::OtherCpu, host.other_cpu_pct.map(f64::from)),
            (Trace::OwnCores, host.cpu_cores),
        ]);
    }

    fn add_values(&mut self, values: impl IntoIterator<Item = (Trace, Option<f64>)>) {
        if self.requests >> self.halvings == MAX_BUCKETS as u64 {
            self.buckets = self.buckets.chunks(2).map(Bucket::joined).collect();
            self.halvings += 1;
        }
        let index = (self.requests >> self.halvings) as usize;
        self.buckets.resize(index + 1, Bucket::default());
        for (trace, value) in values {
            if let Some(value) = value {
                self.buckets[index].sums[trace as usize] += value;
                self.buckets[index].counts[trace as usize] += 1;
            }
        }
        self.requests += 1;
    }

    /// The trace's values in one of so many equal parts of the requests. The first part is 0.
    pub fn values(&self, trace: Trace, part: usize, of: usize) -> Series {
        let count = self.buckets.len();
        self.buckets[part * count / of..(part + 1) * count / of]
            .iter()
            .filter_map(|bucket| bucket.mean(trace))
            .collect()
    }

    /// The trace's level in each of `N` equal parts. It is a median, so a stall or a spike moves none.
    pub fn levels<const N: usize>(&self, trace: Trace) -> Option<[f64; N]> {
        let levels: Option<Vec<f64>> = (0..N).map(|part| self.values(trace, part, N).median()).collect();
        levels?.try_into().ok()
    }

    pub fn sum_over_the_second_half(&self, trace: Trace) -> f64 {
        self.buckets[self.buckets.len() / 2..].iter().map(|bucket| bucket.sums[trace as usize]).sum()
    }

    /// The mean latency against the time since `from_s`.
    pub fn latency_curve(&self, from_s: f64) -> Vec<[f64; 2]> {
        let point = |bucket: &Bucket| Some([bucket.mean(Trace::Time)? - from_s, bucket.mean(Trace::Latency)?]);
        self.buckets.iter().filter_map(point).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_number_of_requests_fits_the_same_room_and_keeps_its_shape() {
        for requests in [128, 129, 1000, 1_000_000] {
            let mut timeline = Timeline::default();
            for index in 0..requests {
                timeline.add_values([(Trace::Vram, Some(f64::from(index) / f64::from(requests)))]);
            }
            assert!((64..=MAX_BUCKETS).contains(&timeline.buckets.len()));
            let levels = timeline.levels::<4>(Trace::Vram).unwrap();
            assert!(levels.iter().zip([0.125, 0.375, 0.625, 0.875]).all(|(found, due)| (found - due).abs() < 0.02));
            assert_eq!(timeline.levels::<4>(Trace::Ram), None);
        }
    }
}
