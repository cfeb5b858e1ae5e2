//! A variant with a server: start it, see that it is ready and ours, send the cases, stop it.

use std::cell::Cell;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use reqwest::{Method, StatusCode};
use valctl_proto::event::{Event, Exit, Failure, FailureKind, Identity, Role};
use valctl_proto::job::{Server, ServerKind};

use super::process::{self, Slots, Started};
use super::{Runner, Start, blocking, case};
use crate::os::listener::{self, Reservation};
use crate::workloads::{self, Client};

/// How long a server has to be healthy again after a request failed.
const RECOVERY: Duration = Duration::from_secs(10);
const PROBE: Duration = Duration::from_secs(5);
/// A server that is ready sooner needs no word about the wait.
const QUIET: Duration = Duration::from_secs(2);
const MAX_ANSWERS_TOLD: usize = 20;
/// A server may log a request's error a little after it has replied.
const LAST_WORDS: Duration = Duration::from_millis(250);

pub struct Serving {
    pub client: Client,
    /// When a request last failed.
    pub failed_at: Cell<Option<Instant>>,
    server: &'static Server,
    port: u16,
    /// Absent for a server that was already running.
    process: Option<Started>,
}

/// Gives the failure that ended the variant early, if any.
pub(super) async fn serve(run: &'static Runner, start: Start, server: &'static Server) -> Result<Option<Failure>> {
    let (url, port, process, _reservation) = match &server.origin {
        ServerKind::Url { url, port } => {
            let owners = || Some(listener::behind(url)?.iter().flat_map(|socket| socket.owners()).collect());
            run.sampler().adopt(blocking(owners).await.unwrap_or_default());
            (url.clone(), *port, None, None)
        }
        ServerKind::Command { launch, port } => {
            let reservation = match Reservation::new(*port) {
                Ok(reservation) => reservation,
                Err(error) => {
                    return Ok(Some(Failure::new(FailureKind::Protocol, format!("was not started: {error}"))));
                }
            };
            let slots = Slots { port: reservation.port, ..Slots::default() };
            match process::start(run, Role::Variant(start.variant.name.clone()), launch, &start.variant.devices, slots)
                .await?
            {
                Ok(process) => (
                    format!("http://127.0.0.1:{}", reservation.port),
                    reservation.port,
                    Some(process),
                    Some(reservation),
                ),
                Err(failure) => return Ok(Some(failure)),
            }
        }
    };
    let client = Client::new(url, run.dir.file("scratch"), run.job.limits.reply_bytes)?;
    let serving = Serving { client, failed_at: Cell::new(None), server, port, process };
    let mut failure = serving.send_cases(run, start).await?;
    run.sampler().read_now();
    if let Some(process) = serving.process {
        if let Some(at) = serving.failed_at.get() {
            tokio::time::sleep(LAST_WORDS.saturating_sub(at.elapsed())).await;
        }
        failure = failure.or_else(|| process.exit().map(|exit| died(&exit)));
        let trouble = process.stop(run).await?.trouble;
        failure = trouble.map(|trouble| Failure::new(FailureKind::Exit, trouble)).or(failure);
    }
    Ok(failure)
}

fn died(exit: &Exit) -> Failure {
    let early = "exited with code 0; a server has to stay in the foreground until it is stopped";
    exit.failure().unwrap_or_else(|| Failure::new(FailureKind::Exit, early))
}

impl Serving {
    async fn send_cases(&self, run: &'static Runner, start: Start) -> Result<Option<Failure>> {
        let timeout_s = self.server.ready_timeout_s;
        let not_ready = |last| {
            Failure::new(
                FailureKind::Timeout,
                format!("was not ready within its `ready_timeout` of {timeout_s} s ({last})"),
            )
        };
        let (since, mut told) = (Instant::now(), Vec::new());
        let tell = |answer: &str| {
            let answer = run.masker.text(answer);
            if since.elapsed() > QUIET && told.last() != Some(&answer) && told.len() < MAX_ANSWERS_TOLD {
                told.push(answer.clone());
                run.journal.push(Event::NotReady { variant: start.variant.name.clone(), answer });
            }
        };
        if let Err(failure) = self.healthy_within(Duration::from_secs_f64(timeout_s), tell, not_ready).await {
            return Ok(Some(failure));
        }
        let ready_s = self.process.as_ref().map(|process| process.at.elapsed().as_secs_f64());
        if let Err(failure) = self.prove_ours().await {
            return Ok(Some(failure));
        }
        let identity = workloads::identify(&self.client).await;
        let masked = Identity {
            engine: identity.engine.as_ref().map(|engine| run.masker.text(engine)),
            models: identity.models.iter().map(|model| run.masker.text(model)).collect(),
        };
        let url = self.client.base.clone();
        run.journal.push(Event::Ready {
            variant: start.variant.name.clone(),
            start: start.id,
            url,
            ready_s,
            identity: masked,
        });
        for task in &start.variant.tasks {
            let case = run.job.case(&task.case).context("the job is inconsistent")?;
            if let Err(failure) = case::send(run, self, start, case, task.repeat, &identity).await? {
                return Ok(Some(failure));
            }
        }
        Ok(None)
    }

    pub fn has_exited(&self) -> bool {
        self.process.as_ref().is_some_and(|process| process.exit().is_some())
    }

    /// A request's failure may have taken the server with it, or left it alive and useless.
    pub async fn recover(&self) -> Result<(), Failure> {
        let lost = |last| Failure::new(FailureKind::Crash, format!("stopped answering its health check ({last})"));
        self.healthy_within(RECOVERY, |_| {}, lost).await
    }

    /// Says what the server answers instead of being healthy.
    async fn probe(&self) -> Result<(), String> {
        let mut path = &self.server.ready_path;
        let mut status = self.client.status(Method::GET, path, PROBE).await;
        if let (Ok(StatusCode::NOT_FOUND), Some(other)) = (&status, &self.server.other_ready_path) {
            path = other;
            status = self.client.status(Method::GET, path, PROBE).await;
        }
        match status {
            Ok(status) if status.is_success() => Ok(()),
            Ok(StatusCode::NOT_FOUND) => Err(format!("{path}: HTTP 404; set `ready_path` to a route that it has")),
            Ok(status) => Err(format!("{path}: HTTP {}", status.as_u16())),
            Err(cause) => Err(format!("{path}: {cause}")),
        }
    }

    async fn healthy_within(
        &self,
        limit: Duration,
        mut tell: impl FnMut(&str),
        failure: impl FnOnce(String) -> Failure,
    ) -> Result<(), Failure> {
        let (start, mut last) = (Instant::now(), "no answer".to_owned());
        let polling = async {
            while let Err(answer) = self.probe().await {
                tell(&answer);
                last = answer;
                // Often enough that the wait adds at most 1% to `ready_s`.
                tokio::time::sleep((start.elapsed() / 100).clamp(Duration::from_millis(2), Duration::from_millis(250)))
                    .await;
            }
        };
        let exited = async {
            match &self.process {
                Some(process) => process.ended().await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            biased;
            exit = exited => Err(died(&exit)),
            polled = tokio::time::timeout(limit, polling) => polled.map_err(|_| failure(last)),
        }
    }

    pub async fn prove_ours(&self) -> Result<(), Failure> {
        let Some(process) = &self.process else { return Ok(()) };
        let (port, shim) = (self.port, process.shim);
        let Err(error) = blocking(move || listener::prove_ours(port, shim)).await else { return Ok(()) };
        // A listener that has just gone is better explained by its server's exit.
        self.recover().await?;
        Err(Failure::new(FailureKind::Protocol, error.to_string()))
    }
}
