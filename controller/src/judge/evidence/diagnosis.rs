//! A failure, with what its message and its log add to it.

use valctl_proto::event::{Failure, FailureKind};
use valctl_proto::metric;

use super::cause::{self, Cause};
use super::oom::{self, Writer};
use crate::model::{Error, Figures};
use crate::text::{brief, count};

#[derive(Clone, Debug)]
pub struct Diagnosis {
    pub kind: FailureKind,
    pub message: String,
    cause: Option<String>,
    /// The MiB that were wanted, and that were free.
    amounts: (Option<f64>, Option<f64>),
    pub log_tail: Vec<String>,
    /// The failure as the host gave it.
    reported: Failure,
}

impl Diagnosis {
    pub fn of(reported: Failure) -> Self {
        let Failure { kind, message, .. } = reported.clone();
        let is_oom = oom::is_named_in(&message);
        Diagnosis {
            kind: if is_oom { FailureKind::Oom } else { kind },
            amounts: if is_oom { oom::amounts(&message) } else { (None, None) },
            message,
            cause: None,
            log_tail: Vec::new(),
            reported,
        }
    }

    /// Forgets what was read from the log, so that a longer log can be read.
    pub fn reset(&mut self) {
        *self = Diagnosis::of(self.reported.clone());
    }

    /// Gives a request's failure the cause of its server's.
    pub fn blame(&mut self, server: &Diagnosis) {
        let message = format!("the server {}", server.message);
        let reported = self.reported.clone();
        *self = Diagnosis { message, reported, ..server.clone() };
    }

    /// The failure of a step whose tests failed though it exited with 0, as `pytest | tee log` does whatever the
    /// tests did.
    pub fn of_tests(counts: &Figures) -> Option<Self> {
        let bad = counts.get(metric::PASSED).and(counts.get(metric::FAILED))? + counts.get(metric::ERRORS)?;
        let message = format!("exited with 0, but {} did not pass", count(bad as usize, "test"));
        (bad > 0.0).then(|| Diagnosis::of(Failure::new(FailureKind::Exit, message)))
    }

    /// Its kind, where a rate limit is one of its own.
    pub fn narrowest_kind(&self) -> FailureKind {
        if self.kind == FailureKind::Http && self.reported.status == Some(429) {
            FailureKind::RateLimit
        } else {
            self.kind
        }
    }

    pub fn error(&self, allowed: &[&[FailureKind]]) -> Error {
        let Diagnosis { kind, message, cause, amounts: (wanted_mib, free_mib), log_tail, .. } = self.clone();
        let allowed = allowed.iter().any(|kinds| kinds.contains(&kind) || kinds.contains(&self.narrowest_kind()));
        Error { kind, message, cause, allowed, wanted_mib, free_mib, log_tail }
    }

    /// `recent` is the log since the failed work began.
    pub fn consider(&mut self, recent: &[String], writer: Writer) {
        if matches!(self.kind, FailureKind::Oom | FailureKind::Protocol) {
            return;
        }
        if let Some(line) = oom::cause(recent, writer) {
            self.kind = FailureKind::Oom;
            self.amounts = oom::amounts(line);
            self.name_cause(brief(line, 400));
        }
    }

    /// Whether the server turned the request down without working on it.
    pub fn is_rejection(&self) -> bool {
        self.reported.is_rejection()
    }

    /// Whether it is an error reply that says what went wrong.
    pub fn names_its_cause(&self) -> bool {
        let reply = self.reported.message.to_lowercase();
        let is_vague = reply.ends_with("internal server error") || cause::is_aftermath(&reply);
        self.reported.kind == FailureKind::Http && !is_vague
    }

    /// Takes the log's first real error for the cause, unless the failure is known to have another. A reply that names
    /// its own is believed, as other requests may have failed meanwhile.
    pub fn explain(&mut self, Cause { text, excerpt }: Cause) {
        let detail = text.split_once(": ").map_or(text.as_str(), |(_, detail)| detail);
        if self.kind == FailureKind::Oom {
            if oom::is_named_in(&text) {
                self.cause.get_or_insert(text);
                self.log_tail = excerpt;
            }
        } else if self.kind == FailureKind::Http && self.message.contains(detail) {
            self.cause = Some(text);
            self.log_tail = excerpt;
        } else if self.kind != FailureKind::Protocol && !self.names_its_cause() {
            self.name_cause(text);
            self.log_tail = excerpt;
        }
    }

    fn name_cause(&mut self, cause: String) {
        self.message = format!("{}: {cause}", self.message.trim_end_matches('.'));
        self.cause = Some(cause);
    }
}
