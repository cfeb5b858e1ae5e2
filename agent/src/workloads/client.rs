//! HTTP to the server under test, with a bound on every reply.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::Context;
use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Body as _, Incoming};
use hyper::header::{ACCEPT, CONTENT_TYPE, HOST, HeaderMap, HeaderName, HeaderValue};
use hyper::{Method, StatusCode, Uri};
use reqwest::Url;
use serde_json::Value;
use tokio_rustls::TlsConnector;
use valctl_proto::event::{Failure, FailureKind};
use valctl_proto::job::Header;

use super::pool::{Connection, Pool, Trouble};
use super::request::Request;
use super::sink::{Body, Sink};
use super::traffic::{self, Traffic};
use super::{json, protocol};
use crate::os::listener::address_of;

/// The most that is read of an error's body, or of a page such as `/metrics`.
const MAX_PAGE: usize = 4 << 20;
const PAGE_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_REDIRECTS: usize = 5;

/// Why a request got no status.
#[derive(Debug, PartialEq)]
pub enum NoStatus {
    /// Nothing listens on the port, or there is no such machine. The text is the system's.
    Refused(String),
    /// The connection failed or was closed.
    Lost(String),
    TimedOut(Duration),
    /// Asking again would not help.
    Failed(Failure),
}

impl NoStatus {
    fn of(error: &(dyn std::error::Error + 'static)) -> Self {
        let kind = error.downcast_ref::<std::io::Error>().map(std::io::Error::kind);
        let is_unreached = matches!(
            kind,
            Some(ErrorKind::ConnectionRefused | ErrorKind::HostUnreachable | ErrorKind::NetworkUnreachable)
        );
        // The standard library has no kind for a name that does not resolve.
        if is_unreached || error.to_string().starts_with("failed to lookup address") {
            NoStatus::Refused(cause(error))
        } else {
            NoStatus::Lost(cause(error))
        }
    }

    pub fn cause(&self) -> String {
        match self {
            NoStatus::Refused(cause) | NoStatus::Lost(cause) => cause.clone(),
            NoStatus::TimedOut(limit) => format!("no answer in {} s", limit.as_secs()),
            NoStatus::Failed(failure) => failure.message.clone(),
        }
    }
}

/// What it takes to be let in by a server.
pub struct Access {
    headers: HeaderMap,
    pub tls: Option<TlsConnector>,
}

impl Access {
    pub fn with_headers(headers: &[Header], secrets: &BTreeMap<String, String>) -> anyhow::Result<Self> {
        let mut map = HeaderMap::new();
        for Header { name, text, secret } in headers {
            let secret = secret.as_ref().and_then(|name| secrets.get(name)).map_or("", |value| value.trim());
            let value = HeaderValue::try_from(format!("{text}{secret}"));
            let value = value.with_context(|| format!("the header {name} has a line break or a control character"))?;
            map.insert(HeaderName::try_from(name)?, value);
        }
        Ok(Access { headers: map, tls: None })
    }
}

#[derive(Clone)]
pub struct Client {
    pub base: String,
    /// The path of `base`, which comes before every route.
    base_path: String,
    /// Whether `base` has a version of its own, such as `/v3`, which takes the place of the routes' `/v1`.
    has_own_version: Arc<AtomicBool>,
    /// The headers of every request. The pool reaches one origin, so they go to no other.
    headers: HeaderMap,
    /// Whether the plan gives any headers, a key included.
    has_own_headers: bool,
    pool: Arc<Pool>,
    pub traffic: Arc<Traffic>,
    scratch: PathBuf,
    reply_limit: u64,
}

impl Client {
    pub fn new(base: String, access: Access, scratch: PathBuf, reply_limit: u64) -> anyhow::Result<Self> {
        let address = address_of(&base).context("the server's URL has no host")?;
        let mut headers = access.headers;
        let has_own_headers = !headers.is_empty();
        let url = Url::parse(&base)?;
        headers.entry(HOST).or_insert(url.authority().parse()?);
        headers.entry(ACCEPT).or_insert(HeaderValue::from_static("*/*"));
        Ok(Client {
            has_own_version: Arc::new(ends_in_a_version(url.path()).into()),
            base,
            base_path: url.path().trim_end_matches('/').to_owned(),
            headers,
            has_own_headers,
            pool: Arc::new(Pool::new(address, access.tls)),
            traffic: Arc::default(),
            scratch,
            reply_limit,
        })
    }

    /// What the first line of a request asks for.
    fn target_of(&self, path: &str) -> anyhow::Result<Uri> {
        let path = match path.strip_prefix("/v1") {
            Some(route) if route.starts_with('/') && self.has_own_version.load(Ordering::Relaxed) => route,
            _ => path,
        };
        // Parsing a URL takes a twentieth of a request's time, and valctl's own routes have nothing to escape.
        if path.starts_with('/') && path.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'/') {
            return Ok(Uri::try_from([&self.base_path, path].concat())?);
        }
        target_in(&Url::parse(&format!("{}{path}", self.base))?)
    }

    /// Finds out whether the routes below a URL's path begin with `/v1`, by asking for the list of models both ways.
    pub async fn find_routes(&self, limit: Duration) {
        if self.base_path.is_empty() || self.status(Method::GET, "/v1/models", limit).await != Ok(StatusCode::NOT_FOUND)
        {
            return;
        }
        let guess = self.has_own_version.load(Ordering::Relaxed);
        let other = Client { has_own_version: Arc::new((!guess).into()), ..self.clone() };
        if other.status(Method::GET, "/v1/models", limit).await.is_ok_and(|status| status.is_success()) {
            self.has_own_version.store(!guess, Ordering::Relaxed);
        }
    }

    /// The status that a request without a body gets, or why it gets none.
    pub async fn status(&self, method: Method, path: &str, limit: Duration) -> Result<StatusCode, NoStatus> {
        let asking = async {
            let mut reply = self.ask(|| Request::without_body(method.clone(), path)).await?;
            reply.drain().await;
            Ok(reply.status())
        };
        tokio::time::timeout(limit, asking).await.unwrap_or(Err(NoStatus::TimedOut(limit)))
    }

    /// A page of JSON, or null if the server does not have it.
    pub async fn json_page(&self, path: &str) -> Value {
        json::parse(self.page(path).await.unwrap_or_default().as_bytes()).unwrap_or_default()
    }

    /// The start of a page, if the server has it.
    pub async fn page(&self, path: &str) -> Option<String> {
        let asking = async { self.send(|| Request::get(path)).await?.text().await };
        tokio::time::timeout(PAGE_TIMEOUT, asking).await.ok()?.ok()
    }

    /// The request as it is sent. `moved` is where a redirect has sent it.
    async fn encode(&self, request: Request, moved: Option<&Url>) -> anyhow::Result<hyper::Request<reqwest::Body>> {
        let target = match moved {
            Some(moved) => target_in(moved)?,
            None => self.target_of(&request.path)?,
        };
        let mut request = request.encode(target).await?;
        for (name, value) in &self.headers {
            request.headers_mut().insert(name, value.clone());
        }
        Ok(request)
    }

    /// Starts the clock once the request is built, and returns when the reply's headers are in, whatever its status.
    pub(super) async fn exchange(&self, build: impl Fn() -> Request) -> Result<Reply<'_>, Failure> {
        self.ask(build).await.map_err(|no_status| match no_status {
            NoStatus::Failed(failure) => failure,
            other => Failure::new(FailureKind::Crash, format!("the server gave no reply: {}", other.cause())),
        })
    }

    async fn ask(&self, build: impl Fn() -> Request) -> Result<Reply<'_>, NoStatus> {
        let mut resent = false;
        let mut redirects = Vec::new();
        let mut first_sent = None;
        loop {
            let request = self.encode(build(), redirects.last()).await;
            let request = request.map_err(|error| NoStatus::Failed(protocol(error.root_cause().to_string())))?;
            let sent = first_sent.unwrap_or_else(Instant::now);
            let is_a_get = request.method() == Method::GET;
            let path = request.uri().clone();
            match self.pool.send(request).await {
                Ok((response, connection)) => {
                    let connection = Some(connection);
                    let mut reply = Reply {
                        client: self,
                        response,
                        connection,
                        is_a_get,
                        sent,
                        resent,
                        first_byte: None,
                        bytes: 0,
                    };
                    let moved = reply.redirect(path.path()).map_err(NoStatus::Failed)?;
                    let Some(moved) = moved else { return Ok(reply) };
                    if redirects.len() == MAX_REDIRECTS {
                        let message = format!("the server redirects more than {MAX_REDIRECTS} times");
                        return Err(NoStatus::Failed(protocol(message)));
                    }
                    reply.drain().await;
                    redirects.push(moved);
                    first_sent = Some(sent);
                }
                // The pool keeps no connection after this, so it happens once.
                Err(Trouble::Stale) => resent = true,
                Err(Trouble::Lost(error)) => return Err(NoStatus::of(&*error)),
                Err(Trouble::Untrusted(cause)) => return Err(NoStatus::Failed(protocol(cause))),
            }
        }
    }

    pub(super) async fn send(&self, build: impl Fn() -> Request) -> Result<Reply<'_>, Failure> {
        let reply = self.exchange(build).await?;
        if reply.status().is_success() { Ok(reply) } else { Err(reply.refusal().await) }
    }
}

fn target_in(url: &Url) -> anyhow::Result<Uri> {
    let uri: Uri = url.as_str().parse()?;
    Ok(uri.path_and_query().context("the URL has no path")?.clone().into())
}

/// Whether a path ends in a version, as OpenVINO's `/v3` and Gemini's `/v1beta/openai` do.
pub fn ends_in_a_version(path: &str) -> bool {
    let last = path.trim_end_matches("/openai").rsplit('/').next().unwrap_or_default();
    last.strip_prefix('v').is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()))
}

fn cause(mut error: &dyn std::error::Error) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string()
}

/// The message of an error body, in the shapes that vLLM, FastAPI and stable-diffusion.cpp give it.
pub fn error_in(body: &Value) -> Option<String> {
    let is_itself_one = body["object"] == "error" || body["type"] == "error";
    let nested = [&body["error"], &body["detail"]].into_iter().find(|error| !error.is_null());
    let error = nested.or(is_itself_one.then_some(body))?;
    Some(error["message"].as_str().or(error.as_str()).map_or_else(|| error.to_string(), str::to_owned))
}

pub fn refusal(status: StatusCode, body: &str) -> Failure {
    let message =
        json::parse(body.as_bytes()).ok().as_ref().and_then(error_in).unwrap_or_else(|| body.trim().to_owned());
    Failure::http(status.as_u16(), &message)
}

/// Fails if the body of a 200 is an error.
pub fn check_for_error(body: &Value) -> Result<(), Failure> {
    match error_in(body) {
        Some(message) => Err(hidden_error(&message)),
        None => Ok(()),
    }
}

/// An error that came with a 200.
pub fn hidden_error(message: &str) -> Failure {
    Failure::new(FailureKind::Http, format!("HTTP 200 with an error: {message}"))
}

pub struct Reply<'a> {
    client: &'a Client,
    response: hyper::Response<Incoming>,
    /// The connection goes back to the pool at the body's end.
    connection: Option<Connection>,
    is_a_get: bool,
    pub sent: Instant,
    pub resent: bool,
    pub first_byte: Option<Duration>,
    pub bytes: u64,
}

impl Reply<'_> {
    pub fn status(&self) -> StatusCode {
        self.response.status()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.response.headers().get(name)?.to_str().ok()
    }

    /// Where to send the same request instead. Another origin is refused, as it would get the key and be measured.
    fn redirect(&self, path: &str) -> Result<Option<Url>, Failure> {
        let status = self.status().as_u16();
        if !self.status().is_redirection() {
            return Ok(None);
        }
        let Some(location) = self.header("location") else { return Ok(None) };
        let Ok(asked) = Url::parse(&self.client.base).and_then(|base| base.join(path)) else { return Ok(None) };
        match asked.join(location) {
            Ok(moved) if moved.origin() != asked.origin() => {
                let origin = moved.origin().ascii_serialization();
                let message = format!(
                    "redirects to {origin}, where valctl sends nothing; if that is the server, give it as `url`"
                );
                Err(Failure::http(status, &message))
            }
            Ok(moved) if !self.is_a_get && !matches!(status, 307 | 308) => {
                let path = moved.path();
                let message = format!("redirects to {path} without the request's body; check `url` and the key");
                Err(Failure::http(status, &message))
            }
            moved => Ok(moved.ok()),
        }
    }

    pub fn is(&self, media_type: &str) -> bool {
        let start =
            self.response.headers().get(CONTENT_TYPE).and_then(|value| value.as_bytes().get(..media_type.len()));
        start.is_some_and(|start| start.eq_ignore_ascii_case(media_type.as_bytes()))
    }

    pub async fn chunk(&mut self) -> Result<Option<Bytes>, Failure> {
        let Some(frame) = self.response.body_mut().frame().await else {
            if let Some(connection) = self.connection.take() {
                self.client.pool.keep(connection);
            }
            return Ok(None);
        };
        let frame = frame.map_err(|error| protocol(format!("the reply was cut short: {}", cause(&error))))?;
        let chunk = frame.into_data().unwrap_or_default();
        if !self.is_a_get && !traffic::is_a_keep_alive(&chunk) {
            self.client.traffic.hear();
        }
        self.first_byte.get_or_insert_with(|| self.sent.elapsed());
        self.bytes += chunk.len() as u64;
        let limit = self.client.reply_limit;
        if self.bytes + self.response.body().size_hint().lower() > limit {
            return Err(protocol(format!(
                "the reply is over the limit of {limit} bytes; raise `limits.reply` if it is meant to be"
            )));
        }
        Ok(Some(chunk))
    }

    /// Reads past a stream's last event to the end of its body, which lets the connection be used again.
    pub async fn drain(&mut self) {
        let rest = async { while let Ok(Some(_)) = self.chunk().await {} };
        let _ = tokio::time::timeout(Duration::from_millis(50), rest).await;
    }

    /// The failure that a reply with an error status amounts to.
    pub async fn refusal(self) -> Failure {
        let status = self.status();
        let had_no_key = !self.client.has_own_headers;
        let mut failure = refusal(status, &self.text().await.unwrap_or_default());
        if status == StatusCode::UNAUTHORIZED && had_no_key {
            failure.message += " (valctl sends a key only with `api_key_env` or --api-key-env)";
        }
        failure
    }

    /// Fails if the reply is JSON where `wanted` was asked for. Errors that come with a 200 look like that.
    pub async fn unless_json(self, wanted: &str) -> Result<Self, Failure> {
        if !self.is("application/json") {
            return Ok(self);
        }
        let body = json::parse(self.text().await?.as_bytes()).unwrap_or_default();
        check_for_error(&body)?;
        Err(protocol(format!("the reply is JSON, not {wanted}")))
    }

    /// The start of the body, as text.
    pub async fn text(mut self) -> Result<String, Failure> {
        let mut bytes = Vec::new();
        while bytes.len() < MAX_PAGE
            && let Some(chunk) = self.chunk().await?
        {
            bytes.extend(&chunk);
        }
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    pub fn sink(&self) -> Sink {
        Sink::new(self.client.scratch.clone())
    }

    /// The whole body, and the time from the request to its last byte.
    pub async fn body(&mut self) -> Result<(Body, Duration), Failure> {
        let mut sink = self.sink();
        while let Some(chunk) = self.chunk().await? {
            sink.add(&chunk).await;
        }
        let latency = self.sent.elapsed();
        Ok((sink.close().await?, latency))
    }
}
