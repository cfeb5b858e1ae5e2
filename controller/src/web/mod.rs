//! The daemon's pages. They change nothing: consent stays at the terminal.

mod data;
mod hosts;
mod media;
mod views;

use std::collections::HashMap;
use std::io::Write;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use axum::Router;
use axum::extract::{Query, State};
use axum::http::{HeaderMap, Method, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use sha2::{Digest, Sha256};
use tokio::net::TcpListener;

use crate::app::App;
use crate::exit::{Exit, code_of, usage};
use crate::judge::lab::Lab;
use crate::store::Store;

const USUAL_PORT: u16 = 7847;
/// Pages and pictures being made at once. Further requests wait.
const AT_ONCE: usize = 6;

pub struct Site {
    app: App,
    store: Store,
    token: String,
    hosts: hosts::Sightings,
    /// For the open run that was last looked at, which is judged again at every refresh.
    lab: Mutex<(i64, Arc<Lab>)>,
    turns: tokio::sync::Semaphore,
}

/// What a request asks for, after its path.
type Params = HashMap<String, String>;

struct Content {
    media_type: &'static str,
    bytes: Vec<u8>,
}

/// Starts serving, and gives the address to open.
pub async fn start(app: &App, listen: Option<SocketAddr>) -> Result<String> {
    let listener = match listen {
        Some(address) if !address.ip().is_loopback() => {
            return Err(usage(format!(
                "{address} is not a loopback address; listen on 127.0.0.1 and reach it from elsewhere with `ssh -L`"
            )));
        }
        Some(address) => TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))?,
        None => TcpListener::bind(&[USUAL_PORT, 0].map(|port| SocketAddr::from(([127, 0, 0, 1], port)))[..]).await?,
    };
    let store = app.store().await?.clone();
    let (token, lab) = (token()?, Mutex::new((0, Lab::new(Some(&store)))));
    let url = format!("http://{}/?token={token}", listener.local_addr()?);
    let site = Site {
        app: app.reloaded()?,
        store,
        token,
        hosts: Default::default(),
        lab,
        turns: tokio::sync::Semaphore::new(AT_ONCE),
    };
    tokio::spawn(axum::serve(listener, Router::new().fallback(answer).with_state(Arc::new(site))).into_future());
    Ok(url)
}

/// Kept in a private file, so that bookmarks and Prometheus outlast a restart. Deleting the file renews it.
fn token() -> Result<String> {
    let path = crate::home::data().join("web-token");
    if let Some(known) = std::fs::read_to_string(&path)
        .ok()
        .map(|text| text.trim().to_owned())
        .filter(|token| token.len() >= 32 && token.bytes().all(|byte| byte.is_ascii_alphanumeric()))
    {
        return Ok(known);
    }
    let (token, mut file) =
        (uuid::Uuid::new_v4().simple().to_string(), tempfile::NamedTempFile::new_in(crate::home::data())?);
    writeln!(file, "{token}")?;
    file.persist(path)?;
    Ok(token)
}

/// Another site can point a name of its own at 127.0.0.1, but it cannot make the browser send one of these.
fn is_loopback_name(headers: &HeaderMap) -> bool {
    let authority =
        headers.get(header::HOST).and_then(|host| host.to_str().ok()?.parse::<axum::http::uri::Authority>().ok());
    authority.is_some_and(|authority| {
        let host = authority.host().trim_matches(['[', ']']);
        host.eq_ignore_ascii_case("localhost")
            || host.parse::<std::net::IpAddr>().is_ok_and(|address| address.is_loopback())
    })
}

async fn answer(
    State(site): State<Arc<Site>>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    Query(params): Query<Params>,
) -> Response {
    // No cookie is used, as browsers send one to every port of a host.
    let bearer = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
    let known = params
        .get("token")
        .map(String::as_str)
        .or(bearer)
        .is_some_and(|token| Sha256::digest(token) == Sha256::digest(&site.token));
    let mut response = match () {
        () if !is_loopback_name(&headers) => {
            (StatusCode::FORBIDDEN, "Open this page as 127.0.0.1 or localhost.\n").into_response()
        }
        () if !known => (StatusCode::UNAUTHORIZED, "Open the address that `valctl daemon` printed, with its token.\n")
            .into_response(),
        () if method != Method::GET && method != Method::HEAD => {
            (StatusCode::METHOD_NOT_ALLOWED, "These pages are read-only.\n").into_response()
        }
        () => {
            let (_turn, site, runtime) = (site.turns.acquire().await, site.clone(), tokio::runtime::Handle::current());
            // Making a page decodes pictures, which must not hold up the runs being followed.
            let made = tokio::task::spawn_blocking(move || runtime.block_on(site.route(uri.path(), &params))).await;
            match made.unwrap_or_else(|panic| Err(panic.into())) {
                Ok(content) => ([(header::CONTENT_TYPE, content.media_type)], content.bytes).into_response(),
                Err(error) if code_of(&error) == Exit::Usage => {
                    (StatusCode::NOT_FOUND, format!("{error:#}\n")).into_response()
                }
                Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, format!("{error:#}\n")).into_response(),
            }
        }
    };
    let is_media =
        response.headers().get(header::CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"image/"));
    let caching = if is_media { "private, max-age=86400" } else { "no-store" };
    for (name, value) in [
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::X_FRAME_OPTIONS, "DENY"),
        (header::CACHE_CONTROL, caching),
    ] {
        response.headers_mut().insert(name, header::HeaderValue::from_static(value));
    }
    response
}

impl Site {
    async fn route(self: &Arc<Self>, path: &str, params: &Params) -> Result<Content> {
        let page = |html: String| Content { media_type: "text/html; charset=utf-8", bytes: html.into() };
        match path.trim_matches('/').split('/').collect::<Vec<_>>()[..] {
            [""] => self.overview(params).await.map(page),
            ["runs", run] => self.run(run).await.map(page),
            ["runs", run, "log"] => self.log(run, params).await.map(page),
            ["compare"] => self.compare(params).await.map(page),
            ["history"] => self.history(params).await.map(page),
            ["draft"] => self.draft(params).await.map(page),
            ["api", "results"] => self.results_json(params).await,
            ["metrics"] => self.prometheus().await,
            ["media", view, ref names @ ..] => self.media(view, names),
            _ => Err(usage("there is no such page")),
        }
    }
}
