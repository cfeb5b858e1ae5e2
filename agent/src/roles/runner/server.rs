//! A variant with a server: start it, see that it is ready and ours, send the cases, stop it.

use std::borrow::Cow;
use std::cell::Cell;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use reqwest::{Method, StatusCode};
use valctl_proto::event::{Event, Exit, Failure, FailureKind, Identity, Role};
use valctl_proto::job::{Server, ServerKind};

use super::busy_host::Membership;
use super::case::{self, Sending};
use super::process::{self, Slots, Started};
use super::search::{Harm, Probes};
use super::{Runner, Start, blocking};
use crate::os::listener::{self, Reservation};
use crate::os::machine;
use crate::os::ours::Ours;
use crate::os::tree;
use crate::workloads::{self, Access, Client, NoStatus, tls};

/// How long a server has to be healthy again after a request failed.
const RECOVERY: Duration = Duration::from_secs(10);
const PROBE: Duration = Duration::from_secs(5);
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
    pub client: Client,
    /// When a request last failed.
    pub failed_at: Cell<Option<Instant>>,
    server: &'static Server,
    port: u16,
    /// The sockets that are known to be its own.
    proven: Cell<Vec<u64>>,
    /// Absent for a server that was already running.
    process: Option<Started>,
    _reservation: Option<Reservation>,
    /// Of a server that was already running on this host.
    _membership: Option<Membership>,
    was_ready: bool,
    pub identity: Identity,
}

/// How far a start has got. A search may begin a new server in the middle of it.
#[derive(Default)]
struct Progress {
    tasks_done: usize,
    probes: Probes,
}

/// Why a server was left.
enum Leaving {
    Done,
    /// A probe has harmed it.
    ForANewOne,
    Failed(Failure),
}

/// Gives the failure that ended the variant early, if any.
pub(super) async fn serve(run: &'static Runner, start: Start, server: &'static Server) -> Result<Option<Failure>> {
    let mut progress = Progress::default();
    let mut gives_up_when_refused = server.gives_up_when_refused;
    while progress.tasks_done < start.variant.tasks.len() {
        let mut serving = match Serving::start(run, start, server).await? {
            Ok(serving) => serving,
            Err(failure) => return Ok(Some(failure)),
        };
        let leaving = match serving.get_ready(run, start, gives_up_when_refused).await {
            Ok(()) => serving.send_cases(run, start, &mut progress).await?,
            Err(failure) => Leaving::Failed(failure),
        };
        // A server that a search has brought down may be started again by its owner.
        gives_up_when_refused = false;
        if let Some(failure) = serving.stop(run, leaving).await? {
            return Ok(Some(failure));
        }
    }
    Ok(None)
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
        let named = ["SSL_CERT_FILE", "SSL_CERT_DIR"].map(|name| run.login_variable(name).map(PathBuf::from));
        access.tls = Some(tls::connector(ca_file.as_deref(), named)?);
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

    fn mend_for_a_refusal(&self) -> String {
        match self.server.headers.iter().find_map(|header| header.secret.as_ref()) {
            Some(name) => format!("refused the key; check {name} on the workstation"),
            None if self.server.headers.is_empty() => {
                "wants a key; name the variable that holds it in `api_key_env`".into()
            }
            None => "refused the request; check `headers` and `api_key_env`".into(),
        }
    }

    /// Many servers answer their health check without a key, so a wrong one shows only at the first request.
    pub fn refusal_of_the_key(&self, error: &Failure) -> Option<Failure> {
        let is_refused = !self.server.headers.is_empty() && error.status == Some(StatusCode::UNAUTHORIZED.as_u16());
        is_refused
            .then(|| Failure { message: format!("{} ({})", self.mend_for_a_refusal(), error.message), ..error.clone() })
    }

    async fn start(run: &'static Runner, start: Start, server: &'static Server) -> Result<Result<Self, Failure>> {
        let access = match blocking(move || access(run, server)).await {
            Ok(access) => access,
            Err(error) => return Ok(Err(Failure::new(FailureKind::Protocol, format!("cannot be asked: {error:#}")))),
        };
        let mut _membership = None;
        let (url, port, process, _reservation) = match &server.origin {
            ServerKind::Url { url, port } => {
                let listeners = blocking(|| whoever_serves(url)).await;
                run.sampler().adopt(listeners.clone().unwrap_or_default());
                _membership = listeners.map(|listeners| run.own_work.add(working_processes(listeners)));
                (url.clone(), *port, None, None)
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
                match process::start(run, role, launch, &start.variant.devices, slots).await? {
                    Ok(process) => (format!("http://127.0.0.1:{port}"), port, Some(process), Some(reservation)),
                    Err(failure) => return Ok(Err(failure)),
                }
            }
        };
        let client = Client::new(url, access, run.dir.file("scratch"), run.job.limits.reply_bytes)?;
        let (failed_at, identity, proven) = Default::default();
        Ok(Ok(Serving {
            client,
            failed_at,
            server,
            port,
            proven,
            process,
            _reservation,
            _membership,
            was_ready: false,
            identity,
        }))
    }

    async fn stop(self, run: &'static Runner, leaving: Leaving) -> Result<Option<Failure>> {
        run.sampler().read_now();
        run.sampler().look_at_other_cards();
        if let Some(at) = self.failed_at.get().filter(|_| self.process.is_some()) {
            tokio::time::sleep(LAST_WORDS.saturating_sub(at.elapsed())).await;
        }
        let failure = match leaving {
            Leaving::Done => self.process.as_ref().and_then(Started::exit).map(|exit| self.died(&exit)),
            Leaving::ForANewOne => None,
            Leaving::Failed(failure) => Some(failure),
        };
        let Some(process) = self.process else { return Ok(failure) };
        let trouble = process.stop(run).await?.trouble;
        Ok(trouble.map(|trouble| Failure::new(FailureKind::Exit, trouble)).or(failure))
    }

    async fn get_ready(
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

    /// Whatever its command says, the sockets show whether other machines can reach a server that valctl started.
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

    async fn send_cases(&self, run: &'static Runner, start: Start, progress: &mut Progress) -> Result<Leaving> {
        while let Some(task) = start.variant.tasks.get(progress.tasks_done) {
            let case = run.job.case(&task.case).context("the job is inconsistent")?;
            let case = match start.variant.adapt(case) {
                Cow::Borrowed(case) => case,
                Cow::Owned(case) => Box::leak(Box::new(case)),
            };
            let sending = Sending { start, case, repeat: task.repeat, probe: None };
            let Some(search) = &case.search else {
                if let (_, Err(failure)) = case::send(run, self, sending).await? {
                    return Ok(Leaving::Failed(failure));
                }
                progress.tasks_done += 1;
                continue;
            };
            let harm = progress.probes.send_next(run, self, sending, search).await?;
            if progress.probes.next(search).is_none() {
                *progress = Progress { tasks_done: progress.tasks_done + 1, probes: Probes::default() };
            }
            // A server that is not ours is never stopped. It is waited for, in case something else starts it again.
            if matches!(harm, Harm::Lost) || (matches!(harm, Harm::Doubtful) && self.is_ours()) {
                return Ok(Leaving::ForANewOne);
            }
        }
        Ok(Leaving::Done)
    }

    /// Whether valctl started it.
    pub fn is_ours(&self) -> bool {
        self.process.is_some()
    }

    pub fn has_exited(&self) -> bool {
        self.process.as_ref().is_some_and(|process| process.exit().is_some())
    }

    /// A request's failure may have taken the server with it, or left it alive and useless.
    pub async fn recover(&self) -> Result<(), Failure> {
        let lost = |last| Failure::new(FailureKind::Crash, format!("stopped answering its health check ({last})"));
        self.healthy_within(RECOVERY, false, |_| {}, lost).await
    }

    /// Says what the server answers instead of being healthy.
    async fn probe(&self) -> Result<(), Unhealthy> {
        self.client.find_routes(PROBE).await;
        let mut path = &self.server.ready_path;
        let mut status = self.client.status(Method::GET, path, PROBE).await;
        if let (Ok(StatusCode::NOT_FOUND | StatusCode::BAD_REQUEST), Some(other)) =
            (&status, &self.server.other_ready_path)
        {
            path = other;
            status = self.client.status(Method::GET, path, PROBE).await;
        }
        match status {
            Ok(status) if status.is_success() => Ok(()),
            Ok(StatusCode::NOT_FOUND) => {
                Err(Unhealthy::ForNow(format!("{path}: HTTP 404; set `ready_path` to a route that it has")))
            }
            Ok(status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN)) => {
                let message = format!("{} ({path}: HTTP {})", self.mend_for_a_refusal(), status.as_u16());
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

    /// Asked in plain HTTP, nginx and Go answer 400 on an HTTPS port, and most others hang up.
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
                let answer = match self.probe().await {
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
            match &self.process {
                Some(process) => process.ended().await,
                None => std::future::pending().await,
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
        let Err(error) = blocking(prove).await.map(|proven| self.proven.set(proven)) else { return Ok(()) };
        // A listener that has just gone is better explained by its server's exit.
        self.recover().await?;
        Err(Failure::new(FailureKind::Protocol, error.to_string()))
    }
}
