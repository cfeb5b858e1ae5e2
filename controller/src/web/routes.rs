//! The routes, and who may ask for them.

use std::sync::Arc;

use anyhow::Result;
use axum::Router;
use axum::extract::{Path, Query, Request, State};
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, get};
use http_range_header::parse_range_header;
use sha2::{Digest, Sha256};

use super::{Content, Params, Site};
use crate::error::{Exit, code_of, usage};

pub fn router(site: Arc<Site>) -> Router {
    let routes = [
        ("", page(|site, _, params| async move { site.overview(&params).await })),
        ("/runs/{run}", page(|site, path, _| async move { site.run(&path[0]).await })),
        ("/runs/{run}/log", page(|site, path, params| async move { site.log(&path[0], &params).await })),
        ("/compare", page(|site, _, params| async move { site.compare(&params).await })),
        ("/history", page(|site, _, params| async move { site.history(&params).await })),
        ("/draft", page(|site, _, params| async move { site.draft(&params).await })),
        ("/api/results", page(|site, _, params| async move { site.results_json(&params).await })),
        ("/api/stamp", page(|site, _, _| async move { site.stamp().await })),
        ("/metrics", page(|site, _, _| async move { site.prometheus().await })),
        ("/media/{view}/{file}", page(|site, path, _| async move { site.media(&path[0], &path[1..]) })),
        ("/media/{view}/{baseline}/{file}", page(|site, path, _| async move { site.media(&path[0], &path[1..]) })),
    ];
    let mut router = Router::new();
    for (path, handler) in routes {
        router = router.route(&format!("{path}/"), handler.clone());
        if !path.is_empty() {
            router = router.route(path, handler);
        }
    }
    let router = router.fallback(async |State(site): State<Arc<Site>>, headers: HeaderMap| {
        failure(&site, &headers, &usage("there is no such page"))
    });
    router.layer(middleware::from_fn_with_state(site.clone(), guard)).with_state(site)
}

/// A handler that calls `make` with the path's parameters and the query's. It runs on a thread of its own, since
/// making a page decodes pictures, which must not hold up the runs that the daemon follows.
fn page<F: Future<Output = Result<Content>> + 'static>(
    make: fn(Arc<Site>, Vec<String>, Params) -> F,
) -> MethodRouter<Arc<Site>> {
    get(
        async move |State(site): State<Arc<Site>>,
                    Path(path): Path<Vec<String>>,
                    Query(params): Query<Params>,
                    headers: HeaderMap| {
            let _turn = site.turns.acquire().await;
            let own = site.clone();
            let runtime = tokio::runtime::Handle::current();
            let made = tokio::task::spawn_blocking(move || runtime.block_on(make(own, path, params))).await;
            match made.unwrap_or_else(|panic| Err(panic.into())) {
                Ok(content) => in_range(content, &headers),
                Err(error) => failure(&site, &headers, &error),
            }
        },
    )
}

/// The content, or the one part of it that is asked for. A player cannot seek without that.
fn in_range(Content { media_type, bytes }: Content, headers: &HeaderMap) -> Response {
    let head = [(header::CONTENT_TYPE, media_type), (header::ACCEPT_RANGES, "bytes")];
    let asked = headers.get(header::RANGE).and_then(|range| parse_range_header(range.to_str().ok()?).ok());
    let length = bytes.len();
    match asked.map(|asked| asked.validate(length as u64)) {
        Some(Ok(ranges)) if ranges.len() == 1 && length > 0 => {
            let [first, last] = [*ranges[0].start() as usize, *ranges[0].end() as usize];
            let place = [(header::CONTENT_RANGE, format!("bytes {first}-{last}/{length}"))];
            (StatusCode::PARTIAL_CONTENT, head, place, bytes[first..=last].to_vec()).into_response()
        }
        Some(Err(_)) => {
            (StatusCode::RANGE_NOT_SATISFIABLE, [(header::CONTENT_RANGE, format!("bytes */{length}"))]).into_response()
        }
        _ => (head, bytes).into_response(),
    }
}

/// A page for a browser, and the bare message for a program.
fn failure(site: &Site, headers: &HeaderMap, error: &anyhow::Error) -> Response {
    let is_unknown = code_of(error) == Exit::Usage;
    let status = if is_unknown { StatusCode::NOT_FOUND } else { StatusCode::INTERNAL_SERVER_ERROR };
    let wants_html = headers.get(header::ACCEPT).is_some_and(|types| types.as_bytes().starts_with(b"text/html"));
    match site.page("error.html", serde_json::json!({ "is_unknown": is_unknown, "message": format!("{error:#}") })) {
        Ok(page) if wants_html => (status, [(header::CONTENT_TYPE, page.media_type)], page.bytes).into_response(),
        _ => (status, format!("{error:#}\n")).into_response(),
    }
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

/// No cookie is used, as browsers send one to every port of a host.
fn has_token(site: &Site, params: &Params, headers: &HeaderMap) -> bool {
    let bearer = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
    let token = params.get("token").map(String::as_str).or(bearer);
    token.is_some_and(|token| Sha256::digest(token) == Sha256::digest(&site.token))
}

async fn guard(State(site): State<Arc<Site>>, Query(params): Query<Params>, request: Request, next: Next) -> Response {
    let mut response = if !is_loopback_name(request.headers()) {
        (StatusCode::FORBIDDEN, "Open this page as 127.0.0.1 or localhost.\n").into_response()
    } else if !has_token(&site, &params, request.headers()) {
        (StatusCode::UNAUTHORIZED, "Open the address that `valctl daemon` printed, with its token.\n").into_response()
    } else if ![Method::GET, Method::HEAD].contains(request.method()) {
        (StatusCode::METHOD_NOT_ALLOWED, "These pages are read-only.\n").into_response()
    } else {
        next.run(request).await
    };
    let is_picture =
        response.headers().get(header::CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"image/"));
    for (name, value) in [
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::X_FRAME_OPTIONS, "DENY"),
        (header::CACHE_CONTROL, if is_picture { "private, max-age=86400" } else { "no-store" }),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}
