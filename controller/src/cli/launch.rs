//! `launch` and `resume`.

use anyhow::Result;
use valctl_proto::job::Kind;

use super::args::Launch;
use super::results;
use crate::app::App;
use crate::config::Host;
use crate::error::{Exit, HostError, usage};
use crate::judge::ranking;
use crate::model::{CaseResult, RunResult, State, VariantResult};
use crate::plan::{Plan, Purpose, StoredPlan};
use crate::run::attend::{Attendance, AttendedRun};
use crate::run::results::results_of;
use crate::run::served::Served;
use crate::run::start::{self, LaunchRequest, secrets};
use crate::run::{catch_up, placement};
use crate::store::{RunLinks, Selection};
use crate::terminal::say;

pub async fn launch(app: &App, launch: Launch) -> Result<Exit> {
    let mut stored = StoredPlan::load(&launch.plan.plan, launch.plan.overrides(), Purpose::Run)?;
    let plan = &mut stored.plan;
    super::plan::warn(plan);
    plan.issue = launch.issue.map(|issue| issue.trim().to_owned()).or(plan.issue.take());
    let hosts = match &launch.against {
        Some(name) => {
            let served = Served::find(app, name).await?;
            served.admit(app, plan).await?;
            vec![app.host_of(&served.run)]
        }
        None => app.hosts(if launch.hosts.is_empty() { &plan.hosts } else { &launch.hosts })?,
    };
    let request = LaunchRequest { stored: &stored, links: RunLinks::default(), attendance: launch.attendance.into() };
    if launch.each { each(app, &hosts, request).await } else { one(app, &hosts, request).await }
}

async fn one(app: &App, hosts: &[Host], request: LaunchRequest<'_>) -> Result<Exit> {
    results::conclude(app, vec![start::launch(app, hosts, request).await?], &[], request.attendance)
}

/// Launches on every host. One that fails holds up no other, and is not forgotten in the exit code.
async fn each(app: &App, hosts: &[Host], request: LaunchRequest<'_>) -> Result<Exit> {
    secrets(&request.stored.plan)?;
    hosts.iter().try_for_each(|host| placement::check_secrets(host, &request.stored.plan))?;
    let batch = uuid::Uuid::new_v4().simple().to_string();
    let store = app.store().await?;
    let names = hosts.iter().map(|host| host.name.as_str()).collect::<Vec<_>>();
    store.begin_batch(&batch, &request.stored.plan, &names).await?;
    let request = LaunchRequest { links: RunLinks { batch: Some(&batch), ..request.links }, ..request };
    let attempt = async |host: &Host| {
        let failed = match start::launch(app, std::slice::from_ref(host), request).await {
            Ok(outcome) => return Ok(outcome),
            Err(error) => HostError::new(&host.name, &error),
        };
        // The host counts as absent whether or not the cause can be stored.
        let _ = store.explain_absence(&batch, &host.name, &failed.error).await;
        say(&format!("valctl: {}", failed.error.message));
        Err(failed)
    };
    let mut outcomes = Vec::<AttendedRun>::new();
    let mut errors = Vec::<HostError>::new();
    for attempt in futures_util::future::join_all(hosts.iter().map(attempt)).await {
        match attempt {
            Ok(outcome) => outcomes.push(outcome),
            Err(error) => errors.push(error),
        }
    }
    for AttendedRun { result, .. } in &mut outcomes {
        // Other hosts may not have answered yet when this one's run ended.
        result.notes = store.notes_on(&store.run(result.id).await?).await?;
    }
    if !outcomes.is_empty() {
        // Exit code 2 would say that nothing was started.
        for failed in errors.iter_mut().filter(|failed| failed.exit == Exit::Usage) {
            failed.exit = Exit::Trouble;
        }
    }
    results::conclude(app, outcomes, &errors, request.attendance)
}

pub async fn resume(app: &App, name: &str, hosts: &[String], attendance: Attendance) -> Result<Exit> {
    let store = app.store().await?;
    let id = store.find_run(name).await?.id;
    catch_up::catch_up(app, &Selection { id: Some(id), ..Selection::default() }).await?;
    let earlier = store.run(id).await?;
    if earlier.is_imported() {
        return Err(usage(format!(
            "run {id} was imported, and valctl runs nothing that an archive names. Read its plan with `valctl plan show {id}`, and launch that"
        )));
    }
    if !earlier.state.has_ended() {
        return Err(usage(format!("run {id} has not ended; follow it with `valctl attach {id}`")));
    }
    let result = results_of(store, &earlier).await?;
    let mut stored = store.plan(id).await?;
    stored.plan.job.steps.retain(|step| {
        !result.steps.iter().any(|done| done.name == step.name && (done.completed || done.error.is_some()))
    });
    if stored.plan.job.serve_s.is_some() {
        return Err(usage(format!("run {id} only kept a server up; to start that again, use `valctl serve`")));
    } else if stored.plan.job.screens {
        keep_contenders(&mut stored.plan, &result);
    } else {
        keep_unfinished(&mut stored.plan, &result);
    }
    if let Some(served) = &mut stored.plan.job.against {
        Served::find(app, &served.uuid).await?;
        served.was_used = true;
    }
    if stored.plan.job.steps.is_empty() && stored.plan.job.variants.is_empty() {
        return Err(usage(format!("run {id} left nothing unfinished; to run it all again, use `valctl launch`")));
    }
    let hosts = if hosts.is_empty() { vec![app.host_of(&earlier)] } else { app.hosts(hosts)? };
    one(
        app,
        &hosts,
        LaunchRequest { stored: &stored, links: RunLinks { resumed_from: Some(id), batch: None }, attendance },
    )
    .await
}

/// With rounds, every variant goes on from the first round that one of them did not finish, so that the pairs stay.
fn keep_unfinished(plan: &mut Plan, result: &RunResult) {
    // A failure that the plan allows is the result that it was after.
    let is_settled = |variant: &VariantResult| variant.error.as_ref().is_some_and(|error| error.allowed);
    let is_unfinished = |variant: &str, case: &str| {
        let Some(variant) = result.variant(variant) else { return true };
        // Results leave out a case with `if_served` unless its kind is served, which a conformance case finds out.
        let may_yet_be_served =
            || variant.cases.iter().any(|case| case.kind == Some(Kind::Conformance) && !case.completed);
        !is_settled(variant) && variant.case(case).map_or_else(may_yet_be_served, |case| !case.completed)
    };
    let unfinished = result.cases().filter(|(variant, case)| is_unfinished(&variant.name, &case.name));
    match unfinished.filter_map(|(_, case)| first_missing_round(case)).min() {
        Some(round) if plan.job.rounds > 1 => {
            // A search has no rounds to take over, so all begins again.
            let has_a_search = plan.job.cases.iter().any(|case| case.search.is_some());
            plan.job.first_round = if has_a_search { 1 } else { round.min(plan.job.rounds) };
            plan.keep(|variant, _| !result.variant(variant).is_some_and(is_settled));
        }
        _ => plan.keep(is_unfinished),
    }
}

/// A ranking goes on with the variants that can still win, from the first round that one of them did not finish.
fn keep_contenders(plan: &mut Plan, result: &RunResult) {
    let losers = ranking::losers(result, plan);
    let has_lost = |variant: &str| result.state == State::Finished || losers.iter().any(|loser| loser == variant);
    let going_on = result.cases().filter(|(variant, _)| !has_lost(&variant.name) && variant.error.is_none());
    let round = going_on.filter_map(|(_, case)| first_missing_round(case)).min().unwrap_or(1);
    plan.job.first_round = round.min(plan.job.rounds);
    plan.keep(|variant, _| !has_lost(variant));
}

fn first_missing_round(case: &CaseResult) -> Option<u32> {
    (1..).find(|round| case.rounds.iter().all(|done| done.round != *round))
}
