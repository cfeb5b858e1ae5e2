//! One server of a variant: starting it, seeing that it is healthy and ours, and stopping it.

use std::cell::Cell;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use hyper::{Method, StatusCode};
use valctl_proto::event::{Event, Exit, Failure, FailureKind, Identity, Role};
use valctl_proto::job::{Case, Kind, Server, ServerKind};

use super::busy_host::Membership;
use super::hang::{Hang, HangWatch};
use super::process::{self, Slots, Started};
use super::served::{self, Borrowed};
use super::{Runner, Start, blocking};
use crate::os::listener::{self, Reservation};
use crate::os::machine;
use crate::os::ours::Ours;
use crate::os::{stacks, tree};
use crate::workloads::{self, Access, Client, NoStatus, tls};

/// How long a server has to be healthy again after a request failed.
const RECOVERY: Duration = Duration::from_secs(10);
const HEALTH_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a `url` may refuse connections, as while a proxy before it reloads.
const REFUSAL: Duration = Duration::from_secs(3);
/// A server that is ready sooner needs no word about the wait.
const QUIET: Duration = Duration::from_secs(2);
const MAX_ANSWERS_TOLD: usize = 20;
/// A server may log a request's error a little after it has replied.
const LAST_WORDS: Duration = Duration::from_millis(250);
/// Programs that only pass requests on, as `/proc` spells them.
const FORWARDERS: &str = "docker-proxy dockerd rootlesskit rootlessport conmon pasta slirp4netns nginx caddy haproxy envoy traefik socat ssh";

pub struct Serving {
    pub client: Arc<Client>,
    pub hang: Hang,
    /// When a request last failed.
    pub failed_at: Cell<Option<Instant>>,
    server: &'static Server,
    port: u16,
    /// The sockets that are known to be its own.
    proven: Cell<Vec<u64>>,
    /// The server's process, unless it was already running.
    process: Option<Started>,
    /// The server, if it is a served run's.
    borrowed: Option<Borrowed>,
    _reservation: Option<Reservation>,
    /// Counts the CPU time of a server that was already running on this host as the run's own.
    _membership: Option<Membership>,
    was_ready: bool,
    pub identity: Identity,
    /// What a conformance case has found it to serve.
    pub serves: Cell<Option<Kind>>,
}

/// Why a server was left.
pub enum Leaving {
    Done,
    /// A probe has left it unfit for the next.
    ForANewOne,
    Failed(Failure),
}

/// The processes behind the address of a server that is already running, or nothing if it is on another machine.
fn whoever_serves(url: &str) -> Option<Vec<Ours>> {
    Some(listener::behind(url)?.iter().flat_map(|socket| socket.owners()).map(Ours::Tree).collect())
}

/// The processes whose CPU time is that of a server on this host. They are unknown behind a proxy.
fn working_processes(listeners: Vec<Ours>) -> Vec<Ours> {
    let is_a_forwarder = |listener: &Ours| {
        let Ours::Tree(process) = listener else { return false };
        tree::stat(process.pid).is_some_and(|stat| FORWARDERS.split_whitespace().any(|name| name == stat.comm))
    };
    if listeners.iter().any(is_a_forwarder) { Vec::new() } else { listeners }
}

fn access(run: &Runner, server: &Server) -> Result<Access> {
    let mut access = Access::with_headers(&server.headers, &run.setup.secrets)?;
    if matches!(&server.origin, ServerKind::Url { url, .. } if url.starts_with("https:")) {
        let ca_file = server.ca_file.as_ref().map(|word| machine::home().join(run.fill(word, &Slots::default())));
        let store_file = run.login_variable("SSL_CERT_FILE").map(PathBuf::from);
        let store_dir = run.login_variable("SSL_CERT_DIR").map(PathBuf::from);
        access.tls = Some(tls::connector(ca_file.as_deref(), store_file.as_deref(), store_dir.as_deref())?);
    }
    Ok(access)
}

/// Why a server is not healthy.
enum Unhealthy {
    ForNow(String),
    /// Nothing listens at its address.
    Refused(String),
    /// Waiting would not help.
    ForGood(Failure),
}

impl Serving {
    /// What a client is told of the server.
    pub fn slots(&self) -> Slots {
        Slots { port: self.port, url: self.client.base.clone(), ..Slots::default() }
    }

    fn died(&self, exit: &Exit) -> Failure {
        if let Some(failure) = exit.failure() {
            failure
        } else if self.was_ready {
            // vLLM's API server does this when its engine's process has died.
            Failure::new(FailureKind::Crash, "shut itself down while it was serving, with exit code 0")
        } else {
            let message = "exited with code 0; a server has to stay in the foreground until it is stopped";
            Failure::new(FailureKind::Exit, message)
        }
    }

    fn fix_for_a_refusal(&self) -> String {
        match self.server.headers.iter().find_map(|header| header.secret.as_ref()) {
            Some(name) => format!("refused the key; check {name} on the workstation"),
            None if self.server.headers.is_empty() => {
                "wants a key; name the variable that holds it in `api_key_env` or --api-key-env".into()
            }
            None => "refused the request; check `headers` and `api_key_env`".into(),
        }
    }

    /// This error with its fix, if it says that the key is wrong. Many servers answer their health check without a key,
    /// so that shows only at the first request.
    pub fn refusal_of_the_key(&self, error: &Failure) -> Option<Failure> {
        if self.server.headers.is_empty() || error.status != Some(StatusCode::UNAUTHORIZED.as_u16()) {
            return None;
        }
        Some(Failure { message: format!("{} ({})", self.fix_for_a_refusal(), error.message), ..error.clone() })
    }

    pub(super) async fn start(
        run: &'static Runner,
        start: Start,
        server: &'static Server,
    ) -> Result<Result<Self, Failure>> {
        let access = match blocking(move || access(run, server)).await {
            Ok(access) => access,
            Err(error) => return Ok(Err(Failure::new(FailureKind::Protocol, format!("cannot be asked: {error:#}")))),
        };
        let serving_at = |url: String, port: u16| -> Result<Serving> {
            Ok(Serving {
                client: Client::new(url, access, run.dir.file("scratch"), run.job.limits.reply_bytes)?.into(),
                hang: Hang::default(),
                failed_at: Cell::default(),
                server,
                port,
                proven: Cell::default(),
                process: None,
                borrowed: None,
                _reservation: None,
                _membership: None,
                was_ready: false,
                serves: Cell::default(),
                identity: Identity::default(),
            })
        };
        if let Some(served) = &run.served {
            let borrowed = blocking(move || Borrowed::new(run, start, served)).await?;
            let served::Offer { port, ref ours, .. } = borrowed.offer;
            run.sampler().adopt(ours.clone());
            run.host.adopt(ours.clone());
            let _membership = Some(run.own_work.add(ours.clone()));
            let serving = serving_at(format!("http://127.0.0.1:{port}"), port)?;
            return Ok(Ok(Serving { borrowed: Some(borrowed), _membership, ..serving }));
        }
        match &server.origin {
            ServerKind::Url { url, port } => {
                let listeners = blocking(|| whoever_serves(url)).await;
                run.sampler().adopt(listeners.clone().unwrap_or_default());
                let workers = listeners.map(working_processes);
                run.host.adopt(workers.clone().unwrap_or_default());
                let _membership = workers.map(|workers| run.own_work.add(workers));
                Ok(Ok(Serving { _membership, ..serving_at(url.clone(), *port)? }))
            }
            ServerKind::Command { launch, port } => {
                let reservation = match Reservation::new(*port) {
                    Ok(reservation) => reservation,
                    Err(error) => {
                        return Ok(Err(Failure::new(FailureKind::Protocol, format!("was not started: {error}"))));
                    }
                };
                let port = reservation.port;
                let role = Role::Variant(start.variant.name.clone());
                let slots = Slots { port, ..Slots::default() };
                let process = match process::start(run, role, launch, &start.variant.devices, slots).await? {
                    Ok(process) => process,
                    Err(failure) => return Ok(Err(failure)),
                };
                let serving = serving_at(format!("http://127.0.0.1:{port}"), port)?;
                Ok(Ok(Serving { process: Some(process), _reservation: Some(reservation), ..serving }))
            }
        }
    }

    pub async fn keep_up(&self, run: &'static Runner, seconds: f64) -> Result<Leaving> {
        let process = self.process.as_ref().context("the job is inconsistent")?;
        served::keep_up(run, process, self.port, seconds).await?;
        Ok(Leaving::Done)
    }

    pub async fn stop(self, run: &'static Runner, leaving: Leaving) -> Result<Option<Failure>> {
        run.sampler().read_now();
        run.sampler().look_at_other_cards();
        if (self.is_ours() || self.borrowed.is_some())
            && let Some(at) = self.failed_at.get()
        {
            tokio::time::sleep(LAST_WORDS.saturating_sub(at.elapsed())).await;
        }
        let failure = match leaving {
            Leaving::Done => self.exit().map(|exit| self.died(&exit)),
            Leaving::ForANewOne => None,
            Leaving::Failed(failure) => Some(failure),
        };
        if let Some(borrowed) = self.borrowed {
            borrowed.give_back(run).await;
        }
        let Some(process) = self.process else { return Ok(failure) };
        if self.hang.failure().is_some() {
            blocking(|| stacks::print(&run.host.look().0)).await;
        }
        let trouble = process.stop(run).await?.trouble;
        Ok(trouble.map(|trouble| Failure::new(FailureKind::Exit, trouble)).or(failure))
    }

    pub(super) async fn get_ready(
        &mut self,
        run: &'static Runner,
        start: Start,
        gives_up_when_refused: bool,
    ) -> Result<(), Failure> {
        let timeout_s = self.server.ready_timeout_s;
        let not_ready = |last| {
            Failure::new(
                FailureKind::Timeout,
                format!("was not ready within its `ready_timeout` of {timeout_s} s ({last})"),
            )
        };
        let since = Instant::now();
        let mut told = Vec::new();
        let tell = |answer: &str| {
            let answer = run.masker.text(answer);
            if since.elapsed() > QUIET && told.last() != Some(&answer) && told.len() < MAX_ANSWERS_TOLD {
                told.push(answer.clone());
                run.journal.push(Event::NotReady { variant: start.variant.name.clone(), answer });
            }
        };
        self.healthy_within(Duration::from_secs_f64(timeout_s), gives_up_when_refused, tell, not_ready).await?;
        self.was_ready = true;
        let ready_s = self.process.as_ref().map(|process| process.at.elapsed().as_secs_f64());
        self.prove_ours().await?;
        self.report_an_open_port(run, start).await;
        let identity = workloads::identify(&self.client).await;
        let masked = Identity {
            engine: identity.engine.as_ref().map(|engine| run.masker.text(engine)),
            models: identity.models.iter().map(|model| run.masker.text(model)).collect(),
        };
        let url = run.setup.typed.masked(&self.client.base);
        run.journal.push(Event::Ready {
            variant: start.variant.name.clone(),
            start: start.id,
            url,
            ready_s,
            identity: masked,
        });
        self.identity = identity;
        Ok(())
    }

    /// Warns if other machines can reach a server that valctl started. It goes by the sockets, and not the command.
    async fn report_an_open_port(&self, run: &'static Runner, start: Start) {
        let port = self.port;
        if self.is_ours() && blocking(move || listener::is_open_to_the_network(port)).await {
            let message = format!(
                "The server of {} listened beyond loopback, where other machines can reach it. Give it the address 127.0.0.1.",
                start.variant.name
            );
            run.journal.push(Event::Notice { message });
        }
    }

    /// Whether valctl started it.
    pub fn is_ours(&self) -> bool {
        self.process.is_some()
    }

    fn exit(&self) -> Option<Exit> {
        self.process.as_ref().and_then(Started::exit).or_else(|| self.borrowed.as_ref()?.exit())
    }

    pub fn has_exited(&self) -> bool {
        self.exit().is_some()
    }

    pub(super) fn hang_watch<'a>(&'a self, run: &'static Runner, start: Start, case: &'a Case) -> HangWatch<'a> {
        let Serving { client, identity, hang, .. } = self;
        HangWatch { run, start, case, client, identity, hang, may_be_a_gateway: !self.is_ours() }
    }

    /// Waits for the server to be healthy after a failed request, which may have killed it or left it useless.
    pub async fn recover(&self) -> Result<(), Failure> {
        if let Some(hang) = self.hang.failure() {
            return Err(hang);
        }
        let lost = |last| Failure::new(FailureKind::Crash, format!("stopped answering its health check ({last})"));
        self.healthy_within(RECOVERY, false, |_| {}, lost).await
    }

    /// Asks the server once whether it is healthy.
    async fn ask_health(&self) -> Result<(), Unhealthy> {
        self.client.find_routes(HEALTH_TIMEOUT).await;
        let mut path = &self.server.ready_path;
        let mut status = self.client.status(Method::GET, path, HEALTH_TIMEOUT).await;
        if let (Ok(StatusCode::NOT_FOUND | StatusCode::BAD_REQUEST), Some(other)) =
            (&status, &self.server.other_ready_path)
        {
            path = other;
            status = self.client.status(Method::GET, path, HEALTH_TIMEOUT).await;
        }
        match status {
            Ok(status) if status.is_success() => Ok(()),
            // A gateway's rate limit covers this route too.
            Ok(StatusCode::TOO_MANY_REQUESTS) if !self.is_ours() => Ok(()),
            Ok(StatusCode::NOT_FOUND) => {
                Err(Unhealthy::ForNow(format!("{path}: HTTP 404; set `ready_path` to a route that it has")))
            }
            Ok(status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN)) => {
                let message = format!("{} ({path}: HTTP {})", self.fix_for_a_refusal(), status.as_u16());
                Err(Unhealthy::ForGood(Failure { kind: FailureKind::Http, message, status: Some(status.as_u16()) }))
            }
            Ok(StatusCode::BAD_REQUEST) => Err(Unhealthy::ForNow(format!("{path}: HTTP 400{}", self.hint_of_https()))),
            Ok(status) => Err(Unhealthy::ForNow(format!("{path}: HTTP {}", status.as_u16()))),
            Err(NoStatus::Failed(failure)) => Err(Unhealthy::ForGood(failure)),
            Err(NoStatus::Lost(cause)) => Err(Unhealthy::ForNow(format!("{path}: {cause}{}", self.hint_of_https()))),
            Err(NoStatus::Refused(cause)) => Err(Unhealthy::Refused(format!("{path}: {cause}"))),
            Err(other) => Err(Unhealthy::ForNow(format!("{path}: {}", other.cause()))),
        }
    }

    /// A hint for a `url` that may need HTTPS. Asked in plain HTTP, nginx and Go answer 400, and others hang up.
    fn hint_of_https(&self) -> &'static str {
        let is_a_plain_url = !self.is_ours() && self.client.base.starts_with("http:");
        if is_a_plain_url { "; if it speaks HTTPS, begin `url` with https://" } else { "" }
    }

    async fn healthy_within(
        &self,
        limit: Duration,
        gives_up_when_refused: bool,
        mut tell: impl FnMut(&str),
        failure: impl FnOnce(String) -> Failure,
    ) -> Result<(), Failure> {
        let start = Instant::now();
        let mut last = "no answer".to_owned();
        let polling = async {
            loop {
                let answer = match self.ask_health().await {
                    Ok(()) => return Ok(()),
                    Err(Unhealthy::ForGood(failure)) => return Err(failure),
                    Err(Unhealthy::Refused(answer)) if gives_up_when_refused && start.elapsed() > REFUSAL => {
                        let fix = "check `url`, or set `ready_timeout` to wait for a server that is still starting";
                        return Err(Failure::new(FailureKind::Timeout, format!("cannot be reached ({answer}); {fix}")));
                    }
                    Err(Unhealthy::ForNow(answer) | Unhealthy::Refused(answer)) => answer,
                };
                tell(&answer);
                last = answer;
                // Often enough that the wait adds at most 1% to `ready_s`.
                tokio::time::sleep((start.elapsed() / 100).clamp(Duration::from_millis(2), Duration::from_millis(250)))
                    .await;
            }
        };
        let exited = async {
            match (&self.process, &self.borrowed) {
                (Some(process), _) => process.ended().await,
                (_, Some(borrowed)) => borrowed.ended().await,
                (None, None) => std::future::pending().await,
            }
        };
        tokio::select! {
            biased;
            exit = exited => Err(self.died(&exit)),
            polled = tokio::time::timeout(limit, polling) => polled.unwrap_or_else(|_| Err(failure(last))),
        }
    }

    pub async fn prove_ours(&self) -> Result<(), Failure> {
        let Some(process) = &self.process else { return Ok(()) };
        let port = self.port;
        let ours = process.ours.clone();
        let container = process.container.clone();
        let proven = self.proven.take();
        let prove = move || match container {
            // The listener is then the engine's, which would not have started the container had the port been taken.
            Some(container) if container.publishes(port) => Ok(proven),
            _ => listener::prove_ours(port, &ours, proven),
        };
        let error = match blocking(prove).await {
            Ok(proven) => {
                self.proven.set(proven);
                return Ok(());
            }
            Err(error) => error,
        };
        // A listener that has just gone is better explained by its server's exit.
        self.recover().await?;
        Err(Failure::new(FailureKind::Protocol, error.to_string()))
    }
}
