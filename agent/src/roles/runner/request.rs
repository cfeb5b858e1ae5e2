//! Sends one request to a server, and makes a sample of its reply.

use std::time::Duration;

use anyhow::{Context, Result};
use tokio::sync::SemaphorePermit;
use valctl_proto::event::{Failure, FailureKind, Sample};

use super::server::Serving;
use super::{Runner, blocking};
use crate::workloads::{Keep, ReplyFacts, SampleRequest, Workload};

/// A reply under this size that is not kept costs less to read here than to hand to a thread.
const SMALL_REPLY: u64 = 16 << 10;

pub(super) struct Request<'a> {
    pub workload: &'a dyn Workload,
    pub serving: &'a Serving,
    pub which: &'a SampleRequest,
    pub timeout_s: f64,
    pub keep: Keep,
    /// Whether a later turn is sent with its reply.
    pub is_history: bool,
}

impl Request<'_> {
    /// Its slot is free again at the reply's last byte, before that is read. For one that `is_alone`, the VRAM is read
    /// then too. The caller says whose sample it is.
    pub async fn send(self, run: &'static Runner, is_alone: bool, slot: Option<SemaphorePermit<'_>>) -> Result<Sample> {
        let timeout_s = self.timeout_s;
        let sent_us = run.now_us();
        let Serving { client, hang, .. } = self.serving;
        let exchange = async {
            let _waiting = client.traffic.wait();
            tokio::select! {
                biased;
                answer = self.workload.send(client, self.which) => answer,
                hang = hang.wait() => Err(Failure { message: format!("the server {}", hang.message), ..hang }),
            }
        };
        let answer = tokio::time::timeout(Duration::from_secs_f64(timeout_s), exchange).await;
        let done_us = run.now_us();
        if is_alone {
            run.sampler().read_now();
        }
        drop(slot);
        let late = || {
            let message = format!("no complete reply within the case's `timeout` of {timeout_s} s");
            Failure::new(FailureKind::Timeout, message)
        };
        let mut facts = ReplyFacts::new((self.keep != Keep::Text).then_some(&run.dir), &run.masker);
        facts.is_for_a_test = self.keep == Keep::Everything;
        facts.is_history = self.is_history;
        facts.metrics.extend(run.sampler().peaks_since(sent_us));
        let resent = matches!(&answer, Ok(Ok(answer)) if answer.resent);
        let (facts, error) = match answer.unwrap_or_else(|_| Err(late())) {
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
