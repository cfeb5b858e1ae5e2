//! `status`, `attach` and `approve`.

use anyhow::Result;
use serde_json::json;
use valctl_proto::event::Event;
use valctl_proto::host::{Holder, blockers};
use valctl_proto::message::Request;

use super::results;
use crate::app::App;
use crate::error::{Exit, held, usage};
use crate::model::State;
use crate::remote::follow::{self, Follower};
use crate::remote::link::ConnectMode;
use crate::run::attend::{self, Attendance, Joining};
use crate::run::served::KeptServer;
use crate::run::{catch_up, consent};
use crate::store::{Entry, RunRecord, Selection};
use crate::terminal::{on_interrupt, say, width};
use crate::text::{Table, brief, or_blank, wrapped};
use crate::view::host::debt_lines;
use crate::view::progress::Progress;
use crate::view::status::summary;

const RECENT: u32 = 20;

pub async fn status(app: &App, name: Option<&str>) -> Result<Exit> {
    let store = app.store().await?;
    let mut selection = Selection::default();
    if let Some(name) = name {
        selection.id = Some(store.find_run(name).await?.id);
    }
    let unreachable = catch_up::collect_everywhere(app, &selection).await?;
    catch_up::judge_apart(store, &selection).await?;
    let mut runs = store.runs(&Selection { unjudged: true, ..selection.clone() }).await?;
    runs.extend(store.runs(&Selection { newest: Some(RECENT), ..selection }).await?);
    runs.sort_by_key(|run| run.id);
    runs.dedup_by_key(|run| run.id);

    let mut table = Table::new(["run", "plan", "issue", "host", "started", "state", "verdict", "note"]);
    let mut listed = Vec::new();
    for run in &runs {
        let disconnected = !run.state.has_ended() && unreachable.contains_key(&run.host);
        let serving = KeptServer::of(store, run).await?;
        let note = match &serving {
            _ if disconnected => "disconnected".to_owned(),
            Some(serving) => serving.text(),
            None => brief(run.reason.as_deref().unwrap_or_default(), 60),
        };
        table.row([
            run.id.to_string(),
            run.name.clone(),
            run.issue.clone().unwrap_or_default(),
            run.host.clone(),
            crate::text::local_time(run.created_at.timestamp()),
            run.state.to_string(),
            or_blank(run.verdict),
            note,
        ]);
        let mut entry = summary(run);
        entry["disconnected"] = disconnected.into();
        if let Some(serving) = serving {
            entry["url"] = serving.url.into();
            entry["left_s"] = serving.left_s.into();
        }
        listed.push(entry);
    }
    let mut text = if runs.is_empty() {
        "No runs yet. Start one with: valctl launch PLAN".to_owned()
    } else {
        table.text(width())
    };
    if name.is_some()
        && let [run] = &runs[..]
        && run.state == State::Running
    {
        let mut progress = Progress::default();
        progress.read(store, run.id).await?;
        let status = progress.status(&store.plan(run.id).await?.plan.job, run.age_us());
        text += &format!("\n{}\n", wrapped(&status.line(), "", width()));
    }
    let store_bytes = store.size();
    if name.is_none() && !runs.is_empty() {
        let size = bytesize::ByteSize(store_bytes);
        text += &format!("\nThe store takes {size}. To free some: valctl prune --older-than 90d\n");
    }
    for host in store.hosts_with_debts().await? {
        text += &debt_lines(&host, &store.debts(&host).await?);
    }
    app.show(json!({ "runs": listed, "store_bytes": store_bytes }), || text)?;
    Ok(Exit::Done)
}

/// A follower of the run, which is connected if the host may have more of it.
async fn connected<'a>(app: &'a App, name: &str) -> Result<Follower<'a>> {
    let store = app.store().await?;
    let run = store.find_run(name).await?;
    if !run.state.has_ended() {
        // Waits for whoever is still submitting it.
        drop(store.lock(&RunRecord::lock_name(&run.uuid)).await?);
    }
    let mut follower = Follower::new(store, app.host_of(&run), run, None).await?;
    if follower.run.may_have_news() {
        match follower.contact.open(ConnectMode::Attended).await {
            Err(error) if follower.run.is_lost() => say(&format!("warning: the run cannot be looked for: {error:#}")),
            opened => drop(opened?),
        }
    }
    Ok(follower)
}

/// A follower of the run, which is up to date if the run is open.
pub async fn follower<'a>(app: &'a App, name: &str) -> Result<Follower<'a>> {
    let mut follower = connected(app, name).await?;
    if follower.contact.link.is_some() {
        follower.fetch(&mut follow::unwatched).await?;
    }
    Ok(follower)
}

const ATTACHED: Attendance = Attendance { detach: false, wait: true };

pub async fn attach(app: &App, name: &str) -> Result<Exit> {
    results::conclude(app, vec![follow_to_its_end(app, name).await?], &[], ATTACHED)
}

pub async fn follow_to_its_end(app: &App, name: &str) -> Result<attend::AttendedRun> {
    let follower = connected(app, name).await?;
    let id = follower.run.id;
    on_interrupt(
        id,
        format!(
            "Detached from run {id}, without cancelling it.\n  Follow it: valctl attach {id}\n  Cancel it: valctl cancel {id}"
        ),
    );
    let plan = app.store().await?.plan(id).await?.plan;
    attend::attend(app, follower, plan, ATTACHED, Joining::Late).await
}

pub async fn approve(app: &App, name: &str) -> Result<Exit> {
    let mut follower = follower(app, name).await?;
    let host = follower.contact.host.clone();
    let id = follower.run.id;
    let uuid = follower.run.uuid.clone();
    let Some(Event::Waiting { holders: waited_for, .. }) = app.store().await?.state_event(&follower.run).await? else {
        return Err(usage(format!("run {id} is not waiting for anyone: it is {}", follower.run.state)));
    };
    // The question is about the holders as they are now, under today's config.
    let link = follower.contact.open(ConnectMode::Attended).await?;
    let report = follow::inspect(app.store().await?, &host, link, host.policy()).await?;
    let mut holders: Vec<Holder> = blockers(&report.survey.gpus);
    holders.retain(|now| waited_for.iter().any(|waited| waited.label() == now.label()));
    if !holders.is_empty() {
        let approvals = consent::seek(&host, &holders, attend::AFTERWARDS, true).await;
        let approvals = approvals.map_err(|refusal| {
            held(format!("{}\n{} Run {id} goes on waiting.", consent::request(&host, &holders), refusal.explain(&host)))
        })?;
        follower.contact.tell(|| Request::Approve { run: uuid.clone(), approvals: approvals.clone() }).await?;
    }
    let mut heard = holders.is_empty();
    let mut answered = |entries: &[Entry]| {
        entries.iter().any(|entry| {
            heard |= matches!(entry.event, Event::Approved { .. });
            heard && matches!(entry.event, Event::Running {} | Event::Waiting { .. } | Event::Queued { .. })
        })
    };
    follower.follow(&mut answered).await?;
    if let Some(Event::Waiting { holders, snag }) = app.store().await?.state_event(&follower.run).await? {
        let cause =
            snag.map_or("What holds the GPU is not what was agreed to.".to_owned(), |snag| snag.cause().to_owned());
        return Err(held(format!("{}\n{cause}\nRun {id} goes on waiting.", consent::request(&host, &holders))));
    }
    app.show(json!({ "runs": [summary(&follower.run)] }), || {
        format!("Run {id} is {}. Follow it with: valctl attach {id}", follower.run.state)
    })?;
    Ok(Exit::Done)
}
