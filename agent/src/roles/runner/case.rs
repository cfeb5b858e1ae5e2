//! Sends one case to a server: warm-ups one at a time, then the samples in a closed loop or at their arrival times.

use std::cell::Cell;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use rustix::time::{ClockId, clock_gettime};
use tokio::sync::{Semaphore, SemaphorePermit};
use valctl_proto::Metrics;
use valctl_proto::event::{Event, Failure, FailureKind, Role, Sample};
use valctl_proto::job::{Amount, Case, Launch};
use valctl_proto::metric;
use valctl_proto::search::Backlog;

use super::energy::Meter;
use super::gauges::PromptCounters;
use super::process::Slots;
use super::repeats::Numbering;
use super::server::Serving;
use super::{Runner, Start, arrivals, blocking, gauges, script};
use crate::os::clock::seconds;
use crate::os::machine;
use crate::workloads::{self, Inputs, ReplyFacts, SampleRequest, Workload};

pub(super) const MAX_SAMPLES: u64 = 10_000_000;
/// Replies that may wait to be decoded and stored before new requests wait too.
const MAX_UNSTORED: usize = 64;
/// A reply under this size that is not kept costs less to read here than to hand to a thread.
const SMALL_REPLY: u64 = 16 << 10;

/// Whether a load test keeps this sample's outputs: the first 128, then 64 in each doubling. Each is drawn from its
/// stretch of samples, since a fixed step would keep meeting the same few prompts.
fn is_kept(index: u32) -> bool {
    let stretch = 1 << (index.max(64).ilog2() - 6);
    index % stretch == fastrand::Rng::with_seed((index - index % stretch).into()).u32(..stretch)
}

/// One case, or one probe of its search, for one start of a variant.
#[derive(Clone, Copy)]
pub(super) struct Sending {
    pub start: Start,
    pub case: &'static Case,
    pub repeat: u32,
    /// How many probes came before, and this one's value.
    pub probe: Option<(u32, f64)>,
}

/// Of the measured requests.
#[derive(Clone, Copy, Default)]
pub(super) struct Counts {
    pub sent: u64,
    pub succeeded: u64,
    pub timed_out: u64,
    pub rejected: u64,
    pub within_slo: u64,
    pub backlog: Backlog,
}

/// What makes a sample.
enum Way {
    Request(Box<dyn Workload>),
    Client(&'static Launch),
}

struct Sender<'a> {
    run: &'static Runner,
    serving: &'a Serving,
    start: Start,
    case: &'static Case,
    repeat: u32,
    way: Way,
    numbering: Numbering,
    counts: Cell<Counts>,
    failed: Cell<bool>,
    /// A request got no reply at all, so the server may be gone.
    unanswered: Cell<bool>,
    /// The server has refused the plan's key, as it would every further request.
    refused: Cell<Option<Failure>>,
    /// The first request and the last reply so far, and the sum of the requests' times.
    span_us: Cell<Option<(u64, u64, u64)>>,
}

/// The inner error says that the server is lost; the outer one ends the run.
pub(super) async fn send(
    run: &'static Runner,
    serving: &Serving,
    sending: Sending,
) -> Result<(Counts, Result<(), Failure>)> {
    let Sending { start, case, repeat, probe } = sending;
    run.journal.push(Event::CaseStarted {
        variant: start.variant.name.clone(),
        start: start.id,
        case: case.name.clone(),
        probe: probe.map(|(_, value)| value),
    });
    let numbering = Numbering::new(&run.job, &run.dir.id, sending);
    let way = match start.variant.task(&case.name).and_then(|task| task.client.as_ref()) {
        Some(launch) => Way::Client(launch),
        None => match prepare(run, serving, case, numbering.offset).await {
            Ok(workload) => Way::Request(workload),
            Err(error) => {
                return Ok((Counts::default(), Err(Failure::new(FailureKind::Protocol, format!("{error:#}")))));
            }
        },
    };
    let (counts, failed, unanswered, refused, span_us) = Default::default();
    let sender =
        Sender { run, serving, start, case, repeat, way, numbering, counts, failed, unanswered, refused, span_us };
    let mut health = sender.one_by_one(case.warmup, true).await?;
    if health.is_ok() {
        health = tokio::select! {
            sent = sender.measure() => sent?,
            never = gauges::watch(run, &serving.client, start, &case.name) => match never {},
        };
    }
    Ok((sender.counts.get(), health))
}

async fn prepare(
    run: &'static Runner,
    serving: &Serving,
    case: &'static Case,
    unique_offset: u64,
) -> Result<Box<dyn Workload>> {
    let path = move |word: &_| machine::home().join(run.fill(word, &Slots::default()));
    let inputs = blocking(move || Inputs::read(case, path)).await?;
    let mut workload = workloads::prepare(case, inputs, &serving.client, &serving.identity).await?;
    workload.calibrate(&serving.client, case.first_unique + unique_offset).await;
    Ok(workload)
}

fn thread_cpu_s() -> f64 {
    Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default().as_secs_f64()
}

impl Sender<'_> {
    /// Whether each reply is stored before the next request, so that nothing of ours runs beside a timed one.
    fn is_serial(&self) -> bool {
        !self.case.is_load_test()
    }

    /// Stops at a server that is lost with requests still to send.
    async fn one_by_one(&self, count: u32, warmup: bool) -> Result<Result<(), Failure>> {
        for index in 0..count {
            if let Err(failure) = self.check().await {
                return Ok(Err(failure));
            }
            self.sample(index, warmup, None, None).await?;
            self.settle().await;
        }
        Ok(Ok(()))
    }

    async fn measure(&self) -> Result<Result<(), Failure>> {
        let count = self.case.count(self.repeat).unwrap_or(MAX_SAMPLES) as u32;
        let counters_before = PromptCounters::read(&self.serving.client, self.case).await;
        let meter = Meter::start(self.run).await;
        let cpu_before = thread_cpu_s();
        let health = match self.check().await {
            Ok(()) if self.is_serial() => self.one_by_one(count, false).await?,
            Ok(()) => self.load(count).await?,
            lost => lost,
        };
        let complete = health.is_ok();
        let energy_j = meter.used_j().await;
        let health = if complete { self.check().await } else { health };
        let health = if health.is_ok() { self.serving.prove_ours().await } else { health };
        if complete {
            let (first_us, last_us, busy_us) = self.span_us.get().unwrap_or_default();
            let wall_s = seconds(if self.is_serial() { busy_us } else { last_us - first_us });
            let client_busy =
                if self.is_serial() || wall_s == 0.0 { 0.0 } else { (thread_cpu_s() - cpu_before) / wall_s };
            self.run.journal.push(Event::CaseEnded {
                variant: self.start.variant.name.clone(),
                start: self.start.id,
                case: self.case.name.clone(),
                wall_s,
                client_busy,
                energy_j,
            });
        }
        if let Some(before) = counters_before
            && health.is_ok()
        {
            self.record_cache_use(before).await;
        }
        Ok(health)
    }

    async fn record_cache_use(&self, before: PromptCounters) {
        let after = PromptCounters::read(&self.serving.client, self.case).await;
        if let Some(PromptCounters { prompt_tokens, cached_tokens }) = after.and_then(|after| after.since(before)) {
            self.run.journal.push(Event::CacheCounted {
                variant: self.start.variant.name.clone(),
                start: self.start.id,
                case: self.case.name.clone(),
                prompt_tokens,
                cached_tokens,
            });
        }
    }

    async fn settle(&self) {
        if let Way::Request(workload) = &self.way {
            workload.settle().await;
        }
    }

    async fn check(&self) -> Result<(), Failure> {
        self.refused.take().map_or(Ok(()), Err)?;
        if self.failed.take() || self.serving.has_exited() { self.serving.recover().await } else { Ok(()) }
    }

    /// The inner error says that the server did not last to the end.
    async fn load(&self, count: u32) -> Result<Result<(), Failure>> {
        let run = self.run;
        let case = self.case;
        let slots = Semaphore::new(case.concurrency as usize);
        let mut flying = FuturesUnordered::new();
        let mut gaps_us = case.rate.into_iter().flat_map(|rate| arrivals::gaps_us(case, rate));
        let mut scheduled_us = case.rate.map(|_| run.now_us());
        let end_us =
            if let Amount::Seconds(limit) = case.amount { run.now_us() + (limit * 1e6) as u64 } else { u64::MAX };
        let mut health = Ok(());
        for index in 0..count {
            let slots = &slots;
            let next_slot = async move {
                if let Some(early_us) = scheduled_us.and_then(|at| at.min(end_us).checked_sub(run.now_us())) {
                    tokio::time::sleep(Duration::from_micros(early_us)).await;
                }
                while run.journal.is_behind() {
                    tokio::time::sleep(Duration::from_millis(1)).await;
                }
                let slot = slots.acquire().await.expect("the semaphore stays open");
                self.refused.take().map_or(Ok(()), Err)?;
                if self.unanswered.take() {
                    self.serving.recover().await?;
                }
                Ok(slot)
            };
            tokio::pin!(next_slot);
            let slot = loop {
                tokio::select! {
                    biased;
                    slot = &mut next_slot, if flying.len() < case.concurrency as usize + MAX_UNSTORED => break slot,
                    Some(done) = flying.next() => done?,
                }
            };
            let Ok(slot) = slot.map_err(|lost| health = Err(lost)) else { break };
            if run.now_us() >= end_us || self.serving.has_exited() {
                break;
            }
            flying.push(self.sample(index, false, scheduled_us, Some(slot)));
            scheduled_us = scheduled_us.zip(gaps_us.next()).map(|(at, gap)| at + gap);
        }
        while let Some(done) = flying.next().await {
            done?;
        }
        self.settle().await;
        Ok(if self.serving.has_exited() { self.serving.recover().await } else { health })
    }

    fn count(&self, error: Option<&Failure>, metrics: &Metrics, scheduled_us: Option<u64>, done_us: u64) {
        let mut counts = self.counts.get();
        if let Some(scheduled_us) = scheduled_us.filter(|_| error.is_none()) {
            counts.backlog.add(seconds(scheduled_us), seconds(done_us.saturating_sub(scheduled_us)));
        }
        let is_within_slo = self.case.search.as_ref().is_some_and(|search| search.slo.is_met_by(metrics));
        counts.sent += 1;
        counts.succeeded += u64::from(error.is_none());
        counts.timed_out += u64::from(error.is_some_and(|error| error.kind == FailureKind::Timeout));
        counts.rejected += u64::from(error.is_some_and(Failure::is_rejection));
        counts.within_slo += u64::from(error.is_none() && is_within_slo);
        self.counts.set(counts);
    }

    async fn sample(
        &self,
        index: u32,
        warmup: bool,
        scheduled_us: Option<u64>,
        slot: Option<SemaphorePermit<'_>>,
    ) -> Result<()> {
        let run = self.run;
        let case = self.case;
        let draw = case.draw(if warmup && case.amount == Amount::Grid { 0 } else { index }, self.repeat);
        let unique = self.numbering.next(index, warmup, draw);
        let mut sample = match &self.way {
            Way::Request(workload) => {
                let keeps = case.amount == Amount::Grid || is_kept(index);
                self.request(&**workload, SampleRequest { draw, warmup, unique }, keeps, slot).await?
            }
            Way::Client(launch) => {
                let role = Role::Client { variant: self.start.variant.name.clone(), case: case.name.clone() };
                let mut sample = script::sample(run, role, (case, launch), &[], draw, self.serving.slots()).await?;
                drop(slot);
                sample.metrics.extend(sample.metrics.get(metric::WALL_S).map(|&s| (metric::LATENCY_S.to_owned(), s)));
                sample
            }
        };
        if let Some(error) = &sample.error {
            self.note_failure(error);
        }
        if !warmup {
            let Sample { sent_us, done_us, .. } = sample;
            let (first_us, last_us, busy_us) = self.span_us.get().unwrap_or((sent_us, 0, 0));
            self.span_us.set(Some((first_us.min(sent_us), last_us.max(done_us), busy_us + done_us - sent_us)));
            self.count(sample.error.as_ref(), &sample.metrics, scheduled_us, done_us);
        }
        sample.error = run.confirmed(sample.error).await;
        let variant = self.start.variant.name.clone();
        let start = self.start.id;
        let case = case.name.clone();
        run.journal.push(Event::Sample(Sample {
            variant,
            start,
            case,
            index,
            warmup,
            draw,
            unique,
            scheduled_us,
            ..sample
        }));
        Ok(())
    }

    fn note_failure(&self, error: &Failure) {
        self.failed.set(true);
        self.serving.failed_at.set(Some(Instant::now()));
        self.unanswered.set(self.unanswered.get() || error.kind == FailureKind::Crash);
        if let Some(refusal) = self.serving.refusal_of_the_key(error) {
            self.refused.set(Some(refusal));
        }
    }

    /// Sends one request. Its slot is free again at the reply's last byte, before that is read.
    async fn request(
        &self,
        workload: &dyn Workload,
        request: SampleRequest,
        keeps: bool,
        slot: Option<SemaphorePermit<'_>>,
    ) -> Result<Sample> {
        let run = self.run;
        let timeout_s = self.case.timeout_s;
        let sent_us = run.now_us();
        let sending = workload.send(&self.serving.client, request);
        let answer = tokio::time::timeout(Duration::from_secs_f64(timeout_s), sending).await;
        let done_us = run.now_us();
        if slot.is_none() {
            run.sampler().read_now();
        }
        drop(slot);
        let late = || {
            Failure::new(
                FailureKind::Timeout,
                format!("no complete reply within the case's `timeout` of {timeout_s} s"),
            )
        };
        let mut facts = ReplyFacts::new(keeps.then_some(&run.dir), &run.masker);
        facts.metrics.extend(run.sampler().peaks_since(sent_us));
        let resent = matches!(&answer, Ok(Ok(answer)) if answer.resent);
        let (facts, error) = match answer.unwrap_or_else(|_| Err(late())) {
            Ok(answer) if !facts.keeps() && answer.bytes < SMALL_REPLY => answer.read(facts),
            Ok(answer) => blocking(move || answer.read(facts)).await,
            Err(failure) => (facts, Some(failure)),
        };
        let ReplyFacts { metrics, gaps_us, tokens_source, outputs, disk_error, .. } = facts;
        disk_error.map_or(Ok(()), Err).context("the host cannot store an output")?;
        Ok(Sample { sent_us, done_us, error, metrics, gaps_us, tokens_source, outputs, resent, ..Sample::default() })
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn what_a_load_test_keeps_grows_with_the_logarithm_of_its_length() {
        let kept = |count: u32| (0..count).filter(|&index| super::is_kept(index)).count();
        assert_eq!([kept(128), kept(256), kept(1 << 20)], [128, 192, 128 + 13 * 64]);
    }
}
