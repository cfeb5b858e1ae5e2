//! Sends the questions of a `conformance` case, and records the replies. The workstation judges them.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::future::LocalBoxFuture;
use serde_json::Value;
use valctl_conformance::{Asker, Exchange, Server, Watch, discovery};
use valctl_proto::conformance::{HELD_S, Options, Question};
use valctl_proto::event::{Event, Failure, FailureKind, Sample};
use valctl_proto::job::{Case, FIRST_SEED, PromptAndSeed};
use valctl_proto::metric;

use super::batch::Batch;
use super::gauges::{self, Counters};
use super::repeats::Numbering;
use super::request::Request;
use super::server::Serving;
use super::{Runner, Start};
use crate::os::clock::seconds;
use crate::workloads::{self, Inputs, Keep, SampleRequest};

/// A server may never answer a route that it does not know.
const PAGE_TIMEOUT: Duration = Duration::from_secs(5);
const RATE_LIMIT_PAUSES_S: [u64; 2] = [1, 3];
const POLL: Duration = Duration::from_millis(50);
/// How long a server has to become idle before a request is abandoned, and then to begin on that request.
const IDLE_TIMEOUT: Duration = Duration::from_secs(5);
/// How long an abandoned request is left to stream first.
const STREAMING: Duration = Duration::from_millis(300);

struct Recorder<'a> {
    run: &'static Runner,
    serving: &'a Serving,
    start: Start,
    case: &'static Case,
    recorded: Cell<u32>,
    /// Why the server can be asked nothing more.
    lost: RefCell<Option<Failure>>,
    /// An error of the host's own, which ends the run.
    host_error: RefCell<Option<anyhow::Error>>,
}

/// Runs the tests, and gives the reason if the server can take no more cases. An error ends the run.
pub(super) async fn send(
    run: &'static Runner,
    serving: &Serving,
    batch: Batch,
    options: &Options,
) -> Result<Option<Failure>> {
    let Batch { start, case, .. } = batch;
    let variant = || start.variant.name.clone();
    run.journal.push(Event::CaseStarted { variant: variant(), start: start.id, case: case.name.clone(), probe: None });
    let from_us = run.now_us();
    let recorder = Recorder {
        run,
        serving,
        start,
        case,
        recorded: Cell::default(),
        lost: RefCell::default(),
        host_error: RefCell::default(),
    };
    let first_number = Numbering::new(&run.job, &run.dir.id, batch).offset + case.first_unique;
    let tested = recorder.test(options, first_number).await;
    if let Some(error) = recorder.host_error.take() {
        return Err(error);
    }
    if let Some(failure) = recorder.lost.take().or(tested.err()) {
        return Ok(Some(failure));
    }
    run.journal.push(Event::CaseEnded {
        variant: variant(),
        start: start.id,
        case: case.name.clone(),
        wall_s: seconds(run.now_us() - from_us),
        client_busy: 0.0,
        energy_j: None,
    });
    Ok(serving.prove_ours().await.err())
}

impl Recorder<'_> {
    async fn test(&self, options: &Options, first_number: u64) -> Result<(), Failure> {
        let discovered = discovery::discover(self, options, &self.case.params, first_number).await;
        let setup = discovered.map_err(|error| self.serving.refusal_of_the_key(&error).unwrap_or(error))?;
        self.serving.serves.set(Some(setup.service.kind));
        let variant = &self.start.variant.name;
        let case = &self.case.name;
        let start = self.start.id;
        let service = setup.service.clone();
        self.run.journal.push(Event::Discovered { variant: variant.clone(), start, case: case.clone(), service });
        for test in valctl_conformance::chosen(setup.service.kind, &options.tests) {
            if self.has_stopped() {
                break;
            }
            (test.ask)(&Asker { server: self, setup: &setup, test: test.name }).await;
            let test = test.name.to_owned();
            self.run.journal.push(Event::TestEnded { variant: variant.clone(), start, case: case.clone(), test });
        }
        Ok(())
    }

    fn has_stopped(&self) -> bool {
        self.lost.borrow().is_some() || self.host_error.borrow().is_some()
    }

    /// A request that meets a rate limit or a busy server is sent again, after ever longer pauses.
    async fn request(&self, question: &Question) -> Result<Sample> {
        for pause_s in RATE_LIMIT_PAUSES_S {
            let sample = self.request_once(question).await?;
            if sample.error.as_ref().is_none_or(|error| !matches!(error.status, Some(429 | 503))) {
                return Ok(sample);
            }
            tokio::time::sleep(Duration::from_secs(pause_s)).await;
        }
        self.request_once(question).await
    }

    async fn request_once(&self, question: &Question) -> Result<Sample> {
        let case = self.case.asking(question);
        let inputs = Inputs::drawn(question.picture)?;
        let client = &self.serving.client;
        let workload = workloads::prepare(&case, inputs, client, &self.serving.identity).await?.into();
        let which = &SampleRequest { draw: PromptAndSeed { prompt: 0, seed: FIRST_SEED }, ..SampleRequest::default() };
        let request = Request {
            workload: &workload,
            serving: self.serving,
            which,
            timeout_s: case.timeout_s,
            is_history: false,
            keep: Keep::Everything,
        };
        request.send_alone(self.run).await
    }

    async fn request_and_count_the_cache(&self, question: &Question) -> Result<Sample> {
        let before = Counters::read(&self.serving.client).await;
        let mut sample = self.request(question).await?;
        let after = Counters::read(&self.serving.client).await;
        if let Some(counted) = after.since(before).prompts {
            sample.metrics.entry(metric::CACHED_TOKENS.to_owned()).or_insert(counted.cached_tokens);
        }
        Ok(sample)
    }

    /// Waits until the server is idle or is not, and says whether that came in time. One with no count never does.
    async fn wait_until_idle_is(&self, wanted: bool, limit: Duration) -> bool {
        let polling = async {
            while let Some(running) = gauges::running_requests(&self.serving.client).await {
                if (running == 0.0) == wanted {
                    return true;
                }
                tokio::time::sleep(POLL).await;
            }
            false
        };
        tokio::time::timeout(limit, polling).await.unwrap_or(false)
    }

    /// Sends nothing to a server that is not seen to be idle, as its other requests would hide this one.
    async fn request_and_leave(&self, question: &Question, patience_s: f64) -> Result<Option<Sample>> {
        if !self.wait_until_idle_is(true, IDLE_TIMEOUT).await {
            return Ok(None);
        }
        let sent_us = self.run.now_us();
        let has_begun = async {
            let has_begun = self.wait_until_idle_is(false, IDLE_TIMEOUT).await;
            tokio::time::sleep(STREAMING).await;
            has_begun
        };
        // Dropping the request closes its connection.
        let has_begun = tokio::select! {
            ended = self.request(question) => return ended.map(Some),
            has_begun = has_begun => has_begun,
        };
        let mut sample = Sample { sent_us, done_us: self.run.now_us(), ..Sample::default() };
        if has_begun {
            let left = Instant::now();
            let patience = Duration::from_secs_f64(patience_s);
            if self.wait_until_idle_is(true, patience).await || left.elapsed() >= patience {
                sample.metrics.insert(HELD_S.to_owned(), left.elapsed().as_secs_f64());
            }
        }
        Ok(Some(sample))
    }

    async fn record(&self, question: &Question, mut sample: Sample) -> Sample {
        sample.error = self.run.confirmed(sample.error).await;
        sample.variant = self.start.variant.name.clone();
        sample.start = self.start.id;
        sample.case = self.case.name.clone();
        sample.index = self.recorded.replace(self.recorded.get() + 1);
        sample.gaps_us = Vec::new();
        self.run.journal.push(Event::Sample(Sample { question: Some(Box::new(question.clone())), ..sample.clone() }));
        if let Some(error) = sample.error.as_ref().filter(|error| !error.is_rejection()) {
            self.serving.failed_at.set(Some(Instant::now()));
            let mut lost = self.serving.recover().await.err();
            // Each further question would wait as long.
            if error.kind == FailureKind::Timeout && lost.is_none() {
                lost = Some(Failure { message: format!("gave {}", error.message), ..error.clone() });
            }
            self.lost.replace_with(|earlier| earlier.take().or(lost));
        }
        sample
    }
}

impl Server for Recorder<'_> {
    fn ask(&self, question: Question, watch: Watch) -> LocalBoxFuture<'_, Exchange> {
        Box::pin(async move {
            let sent = match watch {
                _ if self.has_stopped() => Ok(None),
                Watch::Nothing => self.request(&question).await.map(Some),
                Watch::Cache => self.request_and_count_the_cache(&question).await.map(Some),
                Watch::Abandonment(patience_s) => self.request_and_leave(&question, patience_s).await,
            };
            let sample = match sent {
                Ok(Some(sample)) => self.record(&question, sample).await,
                unsent => {
                    self.host_error.replace_with(|earlier| earlier.take().or(unsent.err()));
                    Sample { error: Some(Failure::new(FailureKind::Crash, "was not asked")), ..Sample::default() }
                }
            };
            Exchange::new(question, sample)
        })
    }

    fn page<'a>(&'a self, path: &'a str) -> LocalBoxFuture<'a, Value> {
        Box::pin(async move {
            tokio::time::timeout(PAGE_TIMEOUT, self.serving.client.json_page(path)).await.unwrap_or_default()
        })
    }
}
