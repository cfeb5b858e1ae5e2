//! The case that is under way: how far it has come, and the figures of its latest batch of requests.

use valctl_proto::event::{Event, Sample};
use valctl_proto::job::{Amount, Case, Job, Variant};
use valctl_proto::metric;
use valctl_proto::search::{Bracket, Search};

use super::seconds_between;
use crate::model::figure;

pub struct CaseUnderWay {
    pub name: String,
    pub began_us: u64,
    /// The probes of its search that have ended, each with whether it was met.
    probes: Vec<(f64, bool)>,
    /// How many conformance tests it has, how many have ended, and the one that is being asked.
    tests: usize,
    tests_ended: usize,
    test: Option<String>,
    batch: Batch,
}

/// The case's requests, or those of one probe.
#[derive(Default)]
struct Batch {
    probe: Option<f64>,
    began_us: u64,
    /// From the first measured request to the latest reply.
    span_us: Option<[u64; 2]>,
    /// Requests or conversations that have ended.
    done: u64,
    failed: u64,
    latency_s: Mean,
    ttft_s: Mean,
    output_tokens: f64,
}

#[derive(Default)]
struct Mean {
    sum: f64,
    count: f64,
}

impl Mean {
    fn add(&mut self, value: Option<&f64>) {
        if let Some(value) = value {
            self.sum += value;
            self.count += 1.0;
        }
    }

    fn seconds(&self, label: &str) -> Option<String> {
        (self.count > 0.0).then(|| format!("{label} {} s", figure(metric::LATENCY_S, self.sum / self.count)))
    }
}

impl Batch {
    fn add(&mut self, sample: &Sample) {
        self.done += u64::from(!sample.has_a_next_turn());
        let first_us = self.span_us.map_or(sample.sent_us, |[first_us, _]| first_us.min(sample.sent_us));
        self.span_us = Some([first_us, sample.done_us]);
        if sample.error.is_some() {
            self.failed += 1;
            return;
        }
        self.latency_s.add(sample.metrics.get(metric::LATENCY_S));
        self.ttft_s.add(sample.metrics.get(metric::TTFT_S));
        self.output_tokens += sample.metrics.get(metric::OUTPUT_TOKENS).unwrap_or(&0.0);
    }
}

/// How many probes a search takes in all, if the capacity lies in the middle of what is still open.
fn expected_probes(search: &Search, ended: &[(f64, bool)]) -> usize {
    let Bracket { met, missed } = Bracket::of(ended);
    let capacity = (met.unwrap_or(search.low) * missed.unwrap_or(search.high)).sqrt();
    let mut probes = ended.to_vec();
    while let Some(value) = search.next(Bracket::of(&probes))
        && probes.len() < ended.len() + 64
    {
        probes.push((value, value <= capacity));
    }
    probes.len()
}

/// How long a case with a `duration` will take.
pub fn planned_s(case: &Case) -> Option<f64> {
    let Amount::Seconds(seconds) = case.amount else { return None };
    Some(seconds * case.search.as_ref().map_or(1, |search| expected_probes(search, &[])) as f64)
}

impl CaseUnderWay {
    pub fn new(name: &str, began_us: u64) -> Self {
        let name = name.to_owned();
        CaseUnderWay {
            name,
            began_us,
            probes: Vec::new(),
            tests: 0,
            tests_ended: 0,
            test: None,
            batch: Batch::default(),
        }
    }

    pub fn begin_batch(&mut self, began_us: u64, probe: Option<f64>) {
        self.batch = Batch { probe, began_us, ..Batch::default() };
    }

    pub fn add(&mut self, event: &Event) {
        match event {
            Event::Sample(Sample { question: Some(question), .. }) => self.test = Some(question.test.clone()),
            Event::Sample(sample) if !sample.warmup => self.batch.add(sample),
            Event::ProbeEnded { value, met, .. } => self.probes.push((*value, *met)),
            Event::Discovered { service, .. } => self.tests = valctl_conformance::tests_for(service.kind).len(),
            Event::TestEnded { .. } => {
                self.tests_ended += 1;
                self.test = None;
            }
            _ => {}
        }
    }

    /// How many requests the batch has, unless the clock or a search decides.
    fn requests(&self, case: &Case, variant: &Variant) -> Option<u64> {
        if case.search.is_some() { None } else { case.count(variant.task(&self.name)?.repeat) }
    }

    /// "probe 3 at concurrency 8" and "120 done", or the test.
    pub fn place(&self, job: &Job, variant: &Variant) -> Vec<String> {
        let Some(case) = job.case(&self.name) else { return Vec::new() };
        if case.conformance.is_some() {
            let name = self.test.as_ref().map(|name| format!(" {name}")).unwrap_or_default();
            return vec![format!("test {}{name}", self.tests_ended + 1)];
        }
        let mut place = Vec::new();
        if let Some((search, value)) = case.search.as_ref().zip(self.batch.probe) {
            let earlier = self.probes.iter().filter(|(own, _)| *own != value).count();
            place.push(format!("probe {} at {} {value}", earlier + 1, search.key));
        }
        let total = self.requests(case, variant).map(|total| format!("/{total}")).unwrap_or_default();
        place.push(format!("{}{total} done", self.batch.done));
        place
    }

    pub fn share_done(&self, job: &Job, variant: &Variant, now_us: u64) -> f64 {
        let Some(case) = job.case(&self.name) else { return 0.0 };
        if case.conformance.is_some() {
            return self.tests_ended as f64 / self.tests.max(self.tests_ended + 1) as f64;
        }
        let of_the_batch = match (case.amount, self.requests(case, variant)) {
            (Amount::Seconds(seconds), _) => seconds_between(self.batch.began_us, now_us) / seconds,
            (_, Some(total)) => self.batch.done as f64 / total.max(1) as f64,
            (_, None) => 0.0,
        };
        let batches = case.search.as_ref().map_or(1, |search| expected_probes(search, &self.probes));
        ((self.probes.len() as f64 + of_the_batch.min(1.0)) / batches.max(1) as f64).min(1.0)
    }

    /// Means, as they take no memory however long the case is.
    pub fn figures(&self) -> Vec<String> {
        let Batch { latency_s, ttft_s, output_tokens, span_us, failed, .. } = &self.batch;
        let mut figures = Vec::new();
        if *failed > 0 {
            figures.push(format!("{failed} failed"));
        }
        figures.extend(latency_s.seconds("latency"));
        figures.extend(ttft_s.seconds("TTFT"));
        if let Some([from_us, to_us]) = *span_us
            && *output_tokens > 0.0
            && to_us > from_us
        {
            figures.push(format!("{:.0} tokens/s", output_tokens / seconds_between(from_us, to_us)));
        }
        figures
    }
}
