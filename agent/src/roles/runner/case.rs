//! Sends one batch to a server: warm-ups one at a time, then the samples in a closed loop or at their arrival times.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::{Semaphore, SemaphorePermit};
use valctl_proto::event::{Event, Failure, FailureKind, Role, Sample};
use valctl_proto::job::{Amount, Case, Launch};
use valctl_proto::metric;
use valctl_proto::search::Backlog;

use super::batch::{Batch, MAX_SAMPLES};
use super::conversation::Conversation;
use super::energy::Meter;
use super::gauges::{Counters, PromptCounters};
use super::process::Slots;
use super::repeats::Numbering;
use super::request::Request;
use super::server::Serving;
use super::{Runner, Start, arrivals, blocking, gauges, script};
use crate::os::clock::seconds;
use crate::os::machine;
use crate::workloads::{self, Inputs, Keep, SampleRequest, Workload};

/// Replies that may wait to be decoded and stored before new requests wait too.
const MAX_UNSTORED: usize = 64;

/// Whether a load test keeps this sample's outputs: the first 128, then 64 in each doubling. Each is drawn from its
/// stretch of samples, since a fixed step would keep meeting the same few prompts.
fn is_kept(index: u32) -> bool {
    let stretch = 1 << (index.max(64).ilog2() - 6);
    index % stretch == fastrand::Rng::with_seed((index - index % stretch).into()).u32(..stretch)
}

/// How the measured requests of a batch ended.
#[derive(Clone, Copy, Default)]
pub(super) struct Counts {
    pub sent: u64,
    pub succeeded: u64,
    pub timed_out: u64,
    pub rejected: u64,
    pub within_slo: u64,
    pub backlog: Backlog,
}

/// The times of a batch's measured requests.
#[derive(Clone, Copy)]
struct Span {
    first_sent_us: u64,
    last_done_us: u64,
    /// The sum of the requests' own times.
    busy_us: u64,
}

/// What the measured samples of a batch add up to so far.
#[derive(Default)]
struct Totals {
    counts: Counts,
    span: Option<Span>,
}

impl Totals {
    fn add(&mut self, case: &Case, sample: &Sample) {
        let span = self.span.get_or_insert(Span { first_sent_us: sample.sent_us, last_done_us: 0, busy_us: 0 });
        span.first_sent_us = span.first_sent_us.min(sample.sent_us);
        span.last_done_us = span.last_done_us.max(sample.done_us);
        span.busy_us += sample.done_us - sample.sent_us;

        let counts = &mut self.counts;
        counts.sent += 1;
        if let Some(error) = &sample.error {
            counts.timed_out += u64::from(error.kind == FailureKind::Timeout);
            counts.rejected += u64::from(error.is_rejection());
            return;
        }
        counts.succeeded += 1;
        if case.search.as_ref().is_some_and(|search| search.slo.is_met_by(&sample.metrics)) {
            counts.within_slo += 1;
        }
        // Later turns take longer by themselves.
        if let Some(scheduled_us) = sample.scheduled_us.filter(|_| sample.turn_number() == 1) {
            counts.backlog.add(seconds(scheduled_us), seconds(sample.done_us.saturating_sub(scheduled_us)));
        }
    }
}

/// What failed requests have shown since the server was last checked.
#[derive(Default)]
struct Symptoms {
    /// Some request failed.
    failed: Cell<bool>,
    /// A request got no reply at all, so the server may be gone.
    unanswered: Cell<bool>,
    /// A request ran out of time, so the server may hang.
    timed_out: Cell<bool>,
    /// The server has refused the plan's key, as it would every further request.
    refused_key: Cell<Option<Failure>>,
}

/// What makes a sample: a request of valctl's own, or the command of a `command` case.
enum SampleSource {
    Request(Arc<dyn Workload>),
    Client(&'static Launch),
}

struct Sender<'a> {
    run: &'static Runner,
    serving: &'a Serving,
    start: Start,
    case: &'static Case,
    repeat: u32,
    source: SampleSource,
    numbering: Numbering,
    totals: RefCell<Totals>,
    symptoms: Symptoms,
}

/// How a batch went.
pub(super) struct Sent {
    pub counts: Counts,
    /// Why the server can take no more batches, if it cannot.
    pub lost: Option<Failure>,
}

/// Sends a batch. An error ends the run.
pub(super) async fn send(run: &'static Runner, serving: &Serving, batch: Batch) -> Result<Sent> {
    let Batch { start, case, repeat, probe } = batch;
    run.journal.push(Event::CaseStarted {
        variant: start.variant.name.clone(),
        start: start.id,
        case: case.name.clone(),
        probe: probe.map(|probe| probe.value),
    });
    let numbering = Numbering::new(&run.job, &run.dir.id, batch);
    let source = match start.variant.task(&case.name).and_then(|task| task.client.as_ref()) {
        Some(launch) => SampleSource::Client(launch),
        None => match prepare(run, serving, case, numbering.offset).await {
            Ok(workload) => SampleSource::Request(workload.into()),
            Err(error) => {
                let failure = Failure::new(FailureKind::Protocol, format!("{error:#}"));
                return Ok(Sent { counts: Counts::default(), lost: Some(failure) });
            }
        },
    };
    let totals = RefCell::default();
    let sender = Sender { run, serving, start, case, repeat, source, numbering, totals, symptoms: Symptoms::default() };
    let mut health = sender.one_by_one(case.warmup, true).await?;
    if health.is_ok() {
        health = tokio::select! {
            sent = sender.measure() => sent?,
            never = gauges::watch(run, &serving.client, start, case) => match never {},
        };
    }
    Ok(Sent { counts: sender.totals.into_inner().counts, lost: health.err() })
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
    let _waiting = serving.client.traffic.wait();
    tokio::select! {
        () = workload.calibrate(&serving.client, case.first_unique + unique_offset) => {}
        _ = serving.hang.wait() => {}
    }
    Ok(workload)
}

impl Sender<'_> {
    /// Whether each reply is stored before the next request, so that nothing of ours runs beside a timed one.
    fn is_serial(&self) -> bool {
        !self.case.is_load_test()
    }

    /// Sends `count` samples in turn. The inner error says that the server was lost with some still to send.
    async fn one_by_one(&self, count: u32, warmup: bool) -> Result<Result<(), Failure>> {
        for index in 0..count {
            if let Err(failure) = self.check().await {
                return Ok(Err(failure));
            }
            self.row(index, warmup, None, None).await?;
            self.settle().await;
        }
        Ok(Ok(()))
    }

    async fn measure(&self) -> Result<Result<(), Failure>> {
        let count = self.case.count(self.repeat).unwrap_or(MAX_SAMPLES) as u32;
        let counters_before =
            if self.case.may_be_cached() { Counters::read(&self.serving.client).await } else { Counters::default() };
        let meter = Meter::start(self.run).await;
        let cpu_before = self.run.threads.cpu_times().await;
        let mut health = match self.check().await {
            Ok(()) if self.is_serial() => self.one_by_one(count, false).await?,
            Ok(()) => self.load(count).await?,
            lost => lost,
        };
        let complete = health.is_ok();
        let busiest_s = self.run.threads.cpu_times().await.busiest_since(&cpu_before);
        let energy_j = meter.used_j().await;
        let run = self.run;
        blocking(|| run.host.record()).await;
        if complete {
            health = self.check().await;
        }
        if health.is_ok() {
            health = self.serving.prove_ours().await;
        }
        if complete {
            let wall_s = self.wall_s();
            let client_busy = if self.is_serial() || wall_s == 0.0 { 0.0 } else { busiest_s / wall_s };
            self.run.journal.push(Event::CaseEnded {
                variant: self.start.variant.name.clone(),
                start: self.start.id,
                case: self.case.name.clone(),
                wall_s,
                client_busy,
                energy_j,
            });
        }
        if counters_before != Counters::default() && health.is_ok() {
            self.record_counts(counters_before).await;
        }
        Ok(health)
    }

    /// How long the measured requests took. For a serial batch, that leaves out the pauses between them.
    fn wall_s(&self) -> f64 {
        match self.totals.borrow().span {
            Some(span) if self.is_serial() => seconds(span.busy_us),
            Some(span) => seconds(span.last_done_us - span.first_sent_us),
            None => 0.0,
        }
    }

    async fn record_counts(&self, before: Counters) {
        let Counters { prompts, drafts } = Counters::read(&self.serving.client).await.since(before);
        let variant = || self.start.variant.name.clone();
        let case = || self.case.name.clone();
        let start = self.start.id;
        if let Some(PromptCounters { prompt_tokens, cached_tokens }) = prompts {
            let counted = Event::CacheCounted { variant: variant(), start, case: case(), prompt_tokens, cached_tokens };
            self.run.journal.push(counted);
        }
        if let Some(counts) = drafts {
            self.run.journal.push(Event::DraftsCounted { variant: variant(), start, case: case(), counts });
        }
    }

    async fn settle(&self) {
        if let SampleSource::Request(workload) = &self.source {
            workload.settle().await;
        }
    }

    fn check_key(&self) -> Result<(), Failure> {
        match self.symptoms.refused_key.take() {
            Some(refusal) => Err(refusal),
            None => Ok(()),
        }
    }

    async fn check_for_a_hang(&self) -> Result<(), Failure> {
        if self.symptoms.timed_out.take() {
            self.serving.hang_watch(self.run, self.start, self.case).look_into_a_timeout().await;
        }
        self.serving.hang.failure().map_or(Ok(()), Err)
    }

    /// Makes sure that the server is still healthy, if there is reason to doubt it.
    async fn check(&self) -> Result<(), Failure> {
        self.check_key()?;
        self.check_for_a_hang().await?;
        if self.symptoms.failed.take() || self.serving.has_exited() { self.serving.recover().await } else { Ok(()) }
    }

    /// Sends the samples of a load test. The inner error says that the server did not last to the end.
    async fn load(&self, count: u32) -> Result<Result<(), Failure>> {
        let run = self.run;
        let case = self.case;
        let slots = Semaphore::new(case.concurrency as usize);
        let mut in_flight = FuturesUnordered::new();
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
                self.check_key()?;
                self.check_for_a_hang().await?;
                if self.symptoms.unanswered.take() {
                    self.serving.recover().await?;
                }
                Ok(slot)
            };
            tokio::pin!(next_slot);
            let slot = loop {
                tokio::select! {
                    biased;
                    slot = &mut next_slot, if in_flight.len() < case.concurrency as usize + MAX_UNSTORED => break slot,
                    Some(done) = in_flight.next() => done?,
                }
            };
            let slot = match slot {
                Ok(slot) => slot,
                Err(lost) => {
                    health = Err(lost);
                    break;
                }
            };
            if run.now_us() >= end_us || self.serving.has_exited() {
                break;
            }
            in_flight.push(self.row(index, false, scheduled_us, Some(slot)));
            scheduled_us = scheduled_us.zip(gaps_us.next()).map(|(at, gap)| at + gap);
        }
        while let Some(done) = in_flight.next().await {
            done?;
        }
        self.settle().await;
        Ok(if self.serving.has_exited() { self.serving.recover().await } else { health })
    }

    /// Sends one row, which is one sample or the turns of a conversation. It holds its slot until the last reply's end.
    async fn row(
        &self,
        index: u32,
        warmup: bool,
        mut scheduled_us: Option<u64>,
        mut slot: Option<SemaphorePermit<'_>>,
    ) -> Result<()> {
        let run = self.run;
        let case = self.case;
        let draw = case.draw(if warmup && case.amount == Amount::Grid { 0 } else { index }, self.repeat);
        let unique = self.numbering.next(index, warmup, draw);
        let mut conversation = Conversation::new(case, SampleRequest { draw, warmup, unique, replies: Vec::new() });
        loop {
            let own_slot = if conversation.is_at_its_last_turn() { slot.take() } else { None };
            let mut sample = Sample {
                variant: self.start.variant.name.clone(),
                start: self.start.id,
                case: case.name.clone(),
                index,
                turn: conversation.turn(),
                warmup,
                draw,
                unique,
                scheduled_us,
                ..self.sample(index, &conversation, own_slot).await?
            };
            if let Some(error) = &sample.error {
                self.note_failure(error);
            }
            if !warmup {
                self.totals.borrow_mut().add(case, &sample);
            }
            let next_us = conversation.go_on(&sample);
            sample.error = run.confirmed(sample.error).await;
            run.journal.push(Event::Sample(sample));
            let Some(next_us) = next_us else { return Ok(()) };
            if let Some(early_us) = next_us.checked_sub(run.now_us()) {
                tokio::time::sleep(Duration::from_micros(early_us)).await;
            }
            scheduled_us = scheduled_us.and(Some(next_us));
        }
    }

    async fn sample(
        &self,
        index: u32,
        conversation: &Conversation,
        slot: Option<SemaphorePermit<'_>>,
    ) -> Result<Sample> {
        let Sender { run, case, serving, .. } = *self;
        let which = &conversation.which;
        match &self.source {
            SampleSource::Request(workload) => {
                let keep = if case.amount == Amount::Grid || is_kept(index) { Keep::Files } else { Keep::Text };
                let is_history = conversation.needs_the_reply();
                let request = Request { workload, serving, which, timeout_s: case.timeout_s, keep, is_history };
                if self.is_serial() || which.warmup {
                    request.send_alone(run).await
                } else {
                    request.send_under_load(run, slot).await
                }
            }
            SampleSource::Client(launch) => {
                let role = Role::Client { variant: self.start.variant.name.clone(), case: case.name.clone() };
                let mut sample = script::sample(run, role, case, launch, &[], which.draw, serving.slots()).await?;
                if let Some(&wall_s) = sample.metrics.get(metric::WALL_S) {
                    sample.metrics.insert(metric::LATENCY_S.to_owned(), wall_s);
                }
                Ok(sample)
            }
        }
    }

    fn note_failure(&self, error: &Failure) {
        self.symptoms.failed.set(true);
        self.serving.failed_at.set(Some(Instant::now()));
        match error.kind {
            FailureKind::Crash => self.symptoms.unanswered.set(true),
            FailureKind::Timeout => self.symptoms.timed_out.set(matches!(self.source, SampleSource::Request(_))),
            _ => {}
        }
        if let Some(refusal) = self.serving.refusal_of_the_key(error) {
            self.symptoms.refused_key.set(Some(refusal));
        }
    }
}
