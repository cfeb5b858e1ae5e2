//! Collects what runs have journalled while nobody followed them.

use std::collections::BTreeMap;
use std::process::Stdio;

use anyhow::Result;
use valctl_proto::host::{HostReport, Policy};

use super::results::results_of;
use crate::app::App;
use crate::config::Host;
use crate::error::{is_store_trouble, message_of};
use crate::remote::follow::{Follower, inspect, is_being_submitted, refresh_debts};
use crate::remote::link::{ConnectMode, Link, Lost};
use crate::store::{RunRecord, Selection, Store};
use crate::terminal::say;

/// After this many days, a lost run is looked for only by commands that name it or its host.
const SEARCH_DAYS: i64 = 7;

/// Collects these runs of one host. One that cannot be collected holds up no other.
pub async fn collect(store: &Store, host: &Host, mut link: Link, runs: Vec<RunRecord>) -> Result<Link> {
    for run in runs.into_iter().filter(RunRecord::may_have_news) {
        if is_being_submitted(store, &run)? || !store.has_run(run.id).await? {
            continue;
        }
        let mut follower = Follower::new(store, host.clone(), run, Some(link)).await?;
        match follower.fetch_in_passing().await {
            Err(error) if is_store_trouble(&error) || error.is::<Lost>() => return Err(error),
            Err(error) => say(&format!("warning: run {} cannot be collected: {error:#}", follower.run.id)),
            Ok(()) => {}
        }
        link = match follower.contact.link {
            Some(link) => link,
            None => Link::open(host, ConnectMode::InPassing).await?,
        };
    }
    Ok(link)
}

fn is_recent(run: &RunRecord) -> bool {
    (chrono::Utc::now() - run.created_at).num_days() < SEARCH_DAYS
}

/// Collects the selected runs, and judges nothing. Gives the hosts that could not be reached, each with the cause.
pub async fn collect_everywhere(app: &App, selection: &Selection) -> Result<BTreeMap<String, String>> {
    let store = app.store().await?;
    let mut hosts: Vec<(Host, Vec<RunRecord>)> = Vec::new();
    let owed = store.hosts_with_debts().await?;
    for run in store.runs(&Selection { unsettled: owed.is_empty(), ..selection.clone() }).await? {
        let is_sought = run.is_lost() && (selection.id.is_some() || is_recent(&run));
        let host = app.host_of(&run);
        let open = !run.state.has_ended() || is_sought;
        let open_runs = if open { vec![run] } else { Vec::new() };
        match hosts.iter_mut().find(|(known, _)| *known == host) {
            Some((_, runs)) => runs.extend(open_runs),
            None if open || owed.contains(&host.name) => hosts.push((host, open_runs)),
            None => {}
        }
    }
    let visit = async |host: &Host, runs: Vec<RunRecord>| {
        store.check_writable()?;
        let mut link = collect(store, host, Link::open(host, ConnectMode::InPassing).await?, runs).await?;
        refresh_debts(store, host, &mut link).await
    };
    let visits = futures_util::future::join_all(hosts.iter().map(|(host, runs)| visit(host, runs.clone()))).await;
    let mut unreachable = BTreeMap::new();
    for ((host, _), visit) in hosts.iter().zip(visits) {
        let Err(error) = visit else { continue };
        let trouble = if is_store_trouble(&error) { "nothing can be collected" } else { "disconnected" };
        let cause = message_of(&error);
        say(&format!("{trouble} from {}, so this is what was last heard from it ({cause})", host.name));
        unreachable.insert(host.name.clone(), cause);
    }
    Ok(unreachable)
}

async fn awaiting_a_verdict(store: &Store, selection: &Selection) -> Result<Vec<RunRecord>> {
    let mut runs = store.runs(&Selection { unjudged: true, ..selection.clone() }).await?;
    runs.retain(|run| run.state.has_ended() && store.read_only.is_none());
    Ok(runs)
}

/// Brings the selected runs up to date, and judges those that have ended.
pub async fn catch_up(app: &App, selection: &Selection) -> Result<()> {
    collect_everywhere(app, selection).await?;
    let store = app.store().await?;
    for run in awaiting_a_verdict(store, selection).await? {
        // Another command may have removed it meanwhile.
        if let Err(error) = results_of(store, &run).await
            && store.has_run(run.id).await?
        {
            return Err(error);
        }
    }
    Ok(())
}

/// Judges each ended run in a process of its own, so that no output can stop a command that is about something else.
pub async fn judge_apart(store: &Store, selection: &Selection) -> Result<()> {
    for RunRecord { id, .. } in awaiting_a_verdict(store, selection).await? {
        if !can_be_judged_apart(id).await? && store.has_run(id).await? {
            say(&format!("warning: run {id} could not be judged; `valctl results {id}` says why"));
        }
    }
    Ok(())
}

pub async fn can_be_judged_apart(run: i64) -> Result<bool> {
    let mut command = tokio::process::Command::new(std::env::current_exe()?);
    command.args(["results", &run.to_string()]).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    Ok(command.kill_on_drop(true).status().await.is_ok_and(|status| status.success()))
}

/// Connects, catches up with the host's open runs, and looks at it.
pub async fn visit(app: &App, host: &Host, policy: Policy) -> Result<(Link, HostReport)> {
    visit_over(app, host, None, policy).await
}

/// Does what [`visit`] does, over `link` if there is one already.
pub async fn visit_over(app: &App, host: &Host, link: Option<Link>, policy: Policy) -> Result<(Link, HostReport)> {
    let connect = async {
        match link {
            Some(link) => Ok(link),
            None => Link::open(host, ConnectMode::Attended).await,
        }
    };
    let (link, store) = tokio::try_join!(connect, app.store())?;
    let selection = Selection { host: Some(host.name.clone()), unsettled: true, ..Selection::default() };
    let mut open = store.runs(&selection).await?;
    // A name can mean another machine under another ssh_config, and that one would say it has no such run.
    open.retain(|run| run.address == host.address && store.read_only.is_none());
    let mut link = collect(store, host, link, open).await?;
    let (report, ()) = tokio::try_join!(inspect(store, host, &mut link, policy), judge_apart(store, &selection))?;
    Ok((link, report))
}
