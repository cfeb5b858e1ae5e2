//! Sends one request to a server, and makes a sample of its reply.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::sync::SemaphorePermit;
use valctl_proto::event::{Failure, FailureKind, Sample};

use super::server::Serving;
use super::{Runner, blocking};
use crate::workloads::{Answer, Client, Keep, ReplyFacts, SampleRequest, Workload};

/// A reply under this size that is not kept costs less to read here than to hand to a thread.
const SMALL_REPLY: u64 = 16 << 10;

pub(super) struct Request<'a, 'case> {
    pub workload: &'a Arc<dyn Workload + 'case>,
    pub serving: &'a Serving,
    pub which: &'a SampleRequest,
    pub timeout_s: f64,
    pub keep: Keep,
    /// Whether a later turn is sent with its reply.
    pub is_history: bool,
}

/// The timed part of a request.
struct Exchange {
    sent_us: u64,
    done_us: u64,
    answer: Result<Answer, Failure>,
}

async fn exchange(
    run: &Runner,
    workload: &dyn Workload,
    client: &Client,
    which: &SampleRequest,
    timeout_s: f64,
) -> Exchange {
    let sent_us = run.now_us();
    let answer = tokio::time::timeout(Duration::from_secs_f64(timeout_s), workload.send(client, which)).await;
    let done_us = run.now_us();
    let late = |_| {
        let message = format!("no complete reply within the case's `timeout` of {timeout_s} s");
        Err(Failure::new(FailureKind::Timeout, message))
    };
    Exchange { sent_us, done_us, answer: answer.unwrap_or_else(late) }
}

impl Request<'_, 'static> {
    /// Sends it on a thread that has room. Its slot is free again at the reply's last byte, before that is read.
    pub async fn send_under_load(self, run: &'static Runner, slot: Option<SemaphorePermit<'_>>) -> Result<Sample> {
        let workload = self.workload.clone();
        let client = self.serving.client.clone();
        let which = self.which.clone();
        let timeout_s = self.timeout_s;
        let stream = async move { exchange(run, &*workload, &client, &which, timeout_s).await };
        let exchange = self.unless_hung(run, run.threads.run(stream)).await;
        drop(slot);
        self.read(run, exchange).await
    }
}

impl Request<'_, '_> {
    /// Sends it with no other in flight, and reads the VRAM at the reply's last byte.
    pub async fn send_alone(self, run: &'static Runner) -> Result<Sample> {
        let exchange = exchange(run, &**self.workload, &self.serving.client, self.which, self.timeout_s);
        let exchange = self.unless_hung(run, exchange).await;
        run.sampler().read_now();
        self.read(run, exchange).await
    }

    async fn unless_hung(&self, run: &Runner, exchange: impl Future<Output = Exchange>) -> Exchange {
        let sent_us = run.now_us();
        let _waiting = self.serving.client.traffic.wait();
        tokio::select! {
            biased;
            exchange = exchange => exchange,
            hang = self.serving.hang.wait() => {
                let failure = Failure { message: format!("the server {}", hang.message), ..hang };
                Exchange { sent_us, done_us: run.now_us(), answer: Err(failure) }
            }
        }
    }

    /// The caller says whose sample it is.
    async fn read(self, run: &'static Runner, exchange: Exchange) -> Result<Sample> {
        let Exchange { sent_us, done_us, answer } = exchange;
        let mut facts = ReplyFacts::new((self.keep != Keep::Text).then_some(&run.dir), &run.masker);
        facts.is_for_a_test = self.keep == Keep::Everything;
        facts.is_history = self.is_history;
        facts.metrics.extend(run.sampler().peaks_since(sent_us));
        let resent = matches!(&answer, Ok(answer) if answer.resent);
        let (facts, error) = match answer {
            Ok(answer) if !facts.keeps() && answer.bytes < SMALL_REPLY => answer.read(facts),
            Ok(answer) => blocking(move || answer.read(facts)).await,
            Err(failure) => (facts, Some(failure)),
        };
        let ReplyFacts { metrics, gaps_us, tokens_source, outputs, disk_error, .. } = facts;
        if let Some(error) = disk_error {
            return Err(error).context("the host cannot store an output");
        }
        let adjustments = self.workload.adjustments().map(Box::new);
        Ok(Sample {
            sent_us,
            done_us,
            error,
            metrics,
            gaps_us,
            tokens_source,
            outputs,
            resent,
            adjustments,
            ..Sample::default()
        })
    }
}
