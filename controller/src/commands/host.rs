//! `host check`, `hold`, `restore` and `clean`.

use anyhow::Result;
use futures_util::future::try_join_all;
use serde_json::json;
use valctl_proto::host::{Debt, HostReport, Policy, blockers};
use valctl_proto::message::{Reply, Request};

use crate::app::App;
use crate::config::Host;
use crate::exit::{Exit, HostError, held, is_store_trouble, usage};
use crate::link::{Link, Lost, Manner, unexpected};
use crate::show::host::{Checked, debt_lines};
use crate::store::Selection;
use crate::text::count;
use crate::{consent, follow, terminal};

/// Connects, catches up with the host's open runs, and looks at it.
pub async fn visit(app: &App, host: &Host, policy: Policy) -> Result<(Link, HostReport)> {
    let (link, store) = tokio::try_join!(Link::open(host, Manner::Attended), app.store())?;
    let mut open =
        store.runs(&Selection { host: Some(host.name.clone()), unjudged: true, ..Selection::default() }).await?;
    // A name can mean another machine under another ssh_config, and that one would say it has no such run.
    open.retain(|run| run.address == host.address);
    let mut link = match follow::collect(store, host, link, open).await {
        Err(error) if !is_store_trouble(&error) && !error.is::<Lost>() => {
            terminal::say(&format!("warning: an open run on {} cannot be collected: {error:#}", host.name));
            Link::open(host, Manner::Attended).await?
        }
        collected => collected?,
    };
    let report = link.inspect(policy).await?;
    store.replace_debts(&host.name, &report.debts).await?;
    Ok((link, report))
}

async fn checked(app: &App, host: &Host) -> Result<Checked> {
    Ok(Checked::new(host, visit(app, host, host.policy()).await?.1))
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

async fn settled(app: &App, host: &Host, reply: Reply, verb: &str, back: &[String]) -> Result<bool> {
    let Reply::Settled { done, problems, debts } = reply else { return Err(unexpected(&reply)) };
    app.store().await?.replace_debts(&host.name, &debts).await?;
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
        checked.exit() != Exit::Trouble,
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
    Ok(if settled(app, &host, reply, "stopped", &[]).await? && all_offered { Exit::Done } else { Exit::Held })
}

pub async fn restore(app: &App, name: Option<&str>, names: Vec<String>, dismiss: bool) -> Result<Exit> {
    let host = app.host(name)?;
    let owed = app.store().await?.debts(&host.name).await?;
    let (mut link, report) = visit(app, &host, host.policy()).await?;
    // Any contact starts what is due, so the visit may already have done the work.
    let is_running = |name: &String| blockers(&report.survey.gpus).iter().any(|holder| holder.label() == *name);
    let paid = owed.into_iter().filter(|debt| report.debts.iter().all(|still| still.id != debt.id));
    let back: Vec<String> = paid.map(|debt| debt.name).filter(is_running).collect();
    let reply = link.call(Request::Restore { names, dismiss }).await?;
    Ok(if settled(app, &host, reply, if dismiss { "dismissed" } else { "started" }, &back).await? {
        Exit::Done
    } else {
        Exit::Trouble
    })
}

pub async fn clean(app: &App, name: Option<&str>) -> Result<Exit> {
    let (host, store) = (app.host(name)?, app.store().await?);
    let (mut link, _) = visit(app, &host, host.policy()).await?;
    let runs = store.runs(&Selection { host: Some(host.name.clone()), ..Selection::default() }).await?;
    store.sync().await?;
    let collected =
        runs.iter().filter(|run| run.state.has_ended() && !run.cleaned).map(|run| run.uuid.clone()).collect();
    let reply = link.call(Request::Clean { runs: collected }).await?;
    let Reply::Cleaned { runs: removed, bytes } = reply else { return Err(unexpected(&reply)) };
    store.mark_cleaned(&removed).await?;
    let ids: Vec<i64> = runs.iter().filter(|run| removed.contains(&run.uuid)).map(|run| run.id).collect();
    let text = || {
        format!(
            "Removed {} ({}) from {}. The evidence stays here.",
            count(ids.len(), "run"),
            bytesize::ByteSize(bytes),
            host.name
        )
    };
    app.show(json!({ "host": host.name, "removed": ids, "bytes": bytes }), text)?;
    Ok(Exit::Done)
}
