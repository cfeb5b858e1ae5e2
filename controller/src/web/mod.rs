//! The daemon's pages. They change nothing: consent stays at the terminal.

mod compare;
mod data;
mod history;
mod hosts;
mod log;
mod media;
mod pages;
mod routes;

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Context, Result};
use indexmap::IndexMap;
use tokio::net::TcpListener;
use tokio::sync::{Mutex, Semaphore};

use crate::app::App;
use crate::error::usage;
use crate::measure::Measurer;
use crate::remote::link::Outages;
use crate::run::results::Judging;
use crate::store::Store;
use crate::view::progress::Progress;

const USUAL_PORT: u16 = 7847;
/// How many pages and pictures are made at once. Further requests wait.
const AT_ONCE: usize = 6;

pub struct Site {
    app: App,
    store: Store,
    token: String,
    hosts: hosts::Statuses,
    outages: Outages,
    /// The open runs that were last looked at, oldest first. Each is judged again at every refresh.
    open_runs: Mutex<IndexMap<i64, Judging>>,
    progress: Mutex<HashMap<i64, Progress>>,
    last_measured: Mutex<MeasuredRun>,
    turns: Semaphore,
}

/// The run that was last looked at, with the measurements of its pictures.
struct MeasuredRun {
    id: i64,
    measurer: Arc<Measurer>,
}

/// What a request asks for, after its path.
type Params = HashMap<String, String>;

/// A parameter's value, unless it is absent or blank.
fn param<'a>(params: &'a Params, name: &str) -> Option<&'a str> {
    params.get(name).map(|value| value.trim()).filter(|value| !value.is_empty())
}

struct Content {
    media_type: &'static str,
    bytes: Vec<u8>,
}

/// Starts serving, and gives the address to open.
pub async fn start(app: &App, listen: Option<SocketAddr>, outages: Outages) -> Result<String> {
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
    // It is kept, so that bookmarks and Prometheus outlast a restart.
    let token = crate::home::secret("web-token")?;
    let last_measured = Mutex::new(MeasuredRun { id: 0, measurer: Measurer::new(Some(&store)) });
    let url = format!("http://{}/?token={token}", listener.local_addr()?);
    let site = Site {
        app: app.reloaded()?,
        store,
        token,
        hosts: Default::default(),
        outages,
        open_runs: Mutex::default(),
        progress: Mutex::default(),
        last_measured,
        turns: Semaphore::new(AT_ONCE),
    };
    tokio::spawn(axum::serve(listener, routes::router(Arc::new(site))).into_future());
    Ok(url)
}
