//! `host check`, `hold` and `restore`.

use std::time::Duration;

use anyhow::Result;
use futures_util::future::try_join_all;
use serde_json::json;
use valctl_proto::host::{Debt, blockers};
use valctl_proto::message::{Reply, Request, Settlement};

use crate::app::App;
use crate::config::Host;
use crate::error::{Exit, HostError, held, message_of, usage};
use crate::remote::link::{ConnectMode, Link, unexpected};
use crate::run::catch_up::visit;
use crate::run::consent;
use crate::store::Selection;
use crate::terminal;
use crate::text::count;
use crate::view::host::{Checked, GpuState, debt_lines};

const STORE_PATIENCE: Duration = Duration::from_secs(5);

async fn checked(app: &App, host: &Host) -> Result<Checked> {
    let (_, report) = visit(app, host, host.policy()).await?;
    Ok(Checked::new(host, report))
}

pub async fn check(app: &App, names: &[String], all: bool) -> Result<Exit> {
    let configured: Vec<String> = app.config.hosts.keys().cloned().collect();
    if all && configured.is_empty() {
        return Err(usage("config.toml has no hosts; add one with `valctl host add NAME`"));
    }
    let hosts = app.hosts(if all { &configured } else { names })?;
    // The JSON's shape follows from what was asked, not from how many hosts that happens to be.
    if all || names.len() > 1 || app.host(names.first().map(String::as_str)).is_err() {
        return check_each(app, &hosts).await;
    }
    let checked = checked(app, &hosts[0]).await?;
    app.show(&checked, || checked.text())?;
    Ok(checked.exit())
}

/// Prints each host as it answers.
async fn check_each(app: &App, hosts: &[Host]) -> Result<Exit> {
    let look = async |host: &Host| {
        let (exit, data, text) = match checked(app, host).await {
            Ok(checked) => (checked.exit(), json!(checked), checked.text()),
            Err(error) => {
                let failed = HostError::new(&host.name, &error);
                let data = json!({ "host": host.name, "ready": false, "error": failed.error });
                (failed.exit, data, format!("{}: not reached: {}", host.name, failed.cause()))
            }
        };
        if !app.json {
            terminal::print(&format!("{}\n{}", text.trim_end(), "-".repeat(40)))?;
        }
        anyhow::Ok((exit, data))
    };
    let (exits, listed): (Vec<Exit>, Vec<_>) = try_join_all(hosts.iter().map(look)).await?.into_iter().unzip();
    let ready = exits.iter().filter(|&&exit| exit == Exit::Done).count();
    app.show(json!({ "hosts": listed }), || format!("{ready} of {} ready.", count(hosts.len(), "host")))?;
    Ok(exits.into_iter().max_by_key(|&exit| exit as i32).unwrap_or(Exit::Done))
}

async fn settled(app: &App, host: &Host, reply: Reply, verb: &str) -> Result<bool> {
    let Reply::Settled(Settlement { back, done, problems, debts }) = reply else { return Err(unexpected(&reply)) };
    if_the_store_allows(async { app.store().await?.replace_debts(&host.name, &debts).await }).await;
    let text = |debts: &[Debt]| {
        let lines = back
            .iter()
            .map(|name| format!("{name} is back\n"))
            .chain(done.iter().map(|name| format!("{verb} {name}\n")))
            .chain(problems.iter().map(|problem| format!("{problem}\n")));
        let text = lines.collect::<String>() + &debt_lines(&host.name, debts);
        if text.is_empty() { format!("Nothing on {} is stopped for valctl.", host.name) } else { text }
    };
    app.show(
        json!({ "host": host.name, "back": back, "done": done, "problems": problems, "still_stopped": debts }),
        || text(&debts),
    )?;
    Ok(problems.is_empty())
}

pub async fn hold(app: &App, name: Option<&str>, issue: String, gpus: &[u32]) -> Result<Exit> {
    let host = app.host(name)?;
    if host.settings.scheduler.is_some() {
        return Err(usage(consent::Refusal::Cluster.explain(&host)));
    }
    let (mut link, report) = visit(app, &host, host.policy()).await?;
    let checked = Checked::new(&host, report.clone());
    anyhow::ensure!(
        checked.gpu_state != GpuState::Unknown,
        "the state of the GPUs on {} is unknown; `valctl host check` says why",
        host.name
    );
    let holders = blockers(report.survey.gpus.iter().filter(|gpu| gpus.is_empty() || gpus.contains(&gpu.index)));
    let afterwards = format!("it stays stopped for issue {issue} until `valctl host restore {}`", host.name);
    let approvals = match holders.is_empty() {
        true => Vec::new(),
        false => consent::seek(&host, &holders, &afterwards, true)
            .await
            .map_err(|no| held(format!("{}\n{}", consent::request(&host, &holders), no.explain(&host))))?,
    };
    let all_offered = approvals.len() == holders.len();
    let reply = link.call(Request::Hold { issue, approvals, policy: host.policy() }).await?;
    Ok(if settled(app, &host, reply, "stopped").await? && all_offered { Exit::Done } else { Exit::Held })
}

/// Starts again what was stopped. It collects and judges nothing, asks no driver, and uses the database only as far
/// as that works.
pub async fn restore(app: &App, name: Option<&str>, names: Vec<String>, dismiss: bool) -> Result<Exit> {
    let host = app.host(name)?;
    let recall = async {
        let store = app.store().await?;
        let mut open =
            store.runs(&Selection { host: Some(host.name.clone()), unjudged: true, ..Selection::default() }).await?;
        open.retain(|run| !run.state.has_ended());
        let mut debts = store.debts(&host.name).await?;
        for run in &open {
            debts.extend(store.agreed_stops(run).await?);
        }
        Ok(debts)
    };
    let (link, remembered) = tokio::join!(Link::open(&host, ConnectMode::Attended), if_the_store_allows(recall));
    let mut link = link?;
    let reply = link.call(Request::Restore { names, dismiss, remembered: remembered.unwrap_or_default() }).await?;
    let all_is_well = settled(app, &host, reply, if dismiss { "dismissed" } else { "started" }).await?;
    Ok(if all_is_well { Exit::Done } else { Exit::Trouble })
}

async fn if_the_store_allows<T>(work: impl Future<Output = Result<T>>) -> Option<T> {
    let done = tokio::time::timeout(STORE_PATIENCE, work).await;
    let done = done.unwrap_or_else(|_| Err(anyhow::anyhow!("another valctl here keeps the database locked")));
    done.inspect_err(|error| terminal::say(&format!("warning: {}", message_of(error)))).ok()
}
