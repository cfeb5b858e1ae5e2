//! Stays with a run: shows its progress, deals with a GPU that turns out to be held, and judges the end.

use std::time::Duration;

use anyhow::Result;
use valctl_proto::event::{Event, StopFailure};
use valctl_proto::message::Request;

use super::results::{Judging, results_of};
use super::served::KeptServer;
use super::{consent, placement};
use crate::app::App;
use crate::config::Host;
use crate::error::Exit;
use crate::judge::ranking;
use crate::measure::{EarlyMeasuring, Measurer};
use crate::model::{RunResult, State, Verdict};
use crate::plan::Plan;
use crate::remote::follow::Follower;
use crate::store::Entry;
use crate::terminal::say;
use crate::view::progress::ProgressLines;

pub const AFTERWARDS: &str = "valctl starts it again when the run ends";
/// How long `--detach` stays to learn whether the run is running, queued or waiting.
const DETACH_PATIENCE: Duration = Duration::from_secs(3);

/// How a command stays with its run.
#[derive(Clone, Copy)]
pub struct Attendance {
    /// Whether to return as soon as the run is on the host.
    pub detach: bool,
    /// Whether to leave the run waiting if its GPU is held, instead of giving up.
    pub wait: bool,
}

/// A run as it was when the command stopped attending it.
pub struct AttendedRun {
    pub result: RunResult,
    /// The exit code, if it is not that of the verdict.
    pub exit: Option<Exit>,
}

pub enum Joining<'a> {
    /// The run has just been submitted. `pool` holds the hosts that the run could have gone to.
    AtTheStart { pool: &'a [Host] },
    /// The run is under way, so what has happened so far is fetched without being shown.
    Late,
}

pub async fn attend(
    app: &App,
    mut follower: Follower<'_>,
    plan: Plan,
    attendance: Attendance,
    joining: Joining<'_>,
) -> Result<AttendedRun> {
    let store = app.store().await?;
    store.pin_run(&follower.run.uuid);
    let pool = if let Joining::AtTheStart { pool } = joining { pool } else { &[] };
    if attendance.detach {
        return detach(app, follower, pool).await;
    }

    let is_only_to_start = plan.job.serve_s.is_some() && matches!(joining, Joining::AtTheStart { .. });
    let measurer = Measurer::new(Some(store));
    // On this very machine, scoring would run beside the requests being timed.
    let early = (!follower.contact.host.is_local()).then(|| EarlyMeasuring::start(measurer.clone(), plan.rules));
    let offer = |entries: &[Entry]| {
        if let Some(early) = &early {
            early.offer(entries);
        }
    };
    if matches!(joining, Joining::Late) && follower.contact.link.is_some() {
        let mut watcher = |entries: &[Entry]| {
            offer(entries);
            false
        };
        follower.fetch(&mut watcher).await?;
    }
    let prefix = follower.run.batch.as_ref().map(|_| format!("{} ", follower.contact.host.name)).unwrap_or_default();
    let mut progress = ProgressLines::new(plan.job, prefix);
    progress.progress.read(store, follower.run.id).await?;
    let mut judging = Judging::new(measurer);
    let mut gave_up = false;
    let mut answered = 0;
    while !follower.run.state.has_ended() {
        let has_a_new_state = answered != follower.run.state_seq;
        answered = follower.run.state_seq;
        if has_a_new_state && !gave_up {
            progress.clear();
            gave_up = !on_waiting(app, &mut follower, attendance.wait, pool).await?;
        }
        if is_only_to_start && KeptServer::of(store, &follower.run).await?.is_some() {
            return Ok(AttendedRun { result: follower.run.head(), exit: Some(Exit::Done) });
        }
        let mut has_a_new_test = false;
        let mut question = None;
        let mut watcher = |entries: &[Entry]| {
            progress.show(entries);
            offer(entries);
            has_a_new_test |= entries.iter().any(|entry| matches!(entry.event, Event::TestEnded { .. }));
            question = entries.iter().rev().find_map(question_of).or(question);
            let has_news =
                entries.iter().any(|entry| matches!(entry.event, Event::Waiting { .. } | Event::Served { .. }));
            has_a_new_test || question.is_some() || has_news
        };
        follower.follow(&mut watcher).await?;
        if has_a_new_test || question.is_some() {
            let stored = store.plan(follower.run.id).await?;
            let so_far = judging.judge(store, &follower.run, stored.clone()).await?;
            progress.show_tests(&so_far);
            if let Some(question) = question {
                let losers = ranking::losers(&so_far, &stored.plan);
                let run = follower.run.uuid.clone();
                follower
                    .contact
                    .tell(|| Request::Screen { run: run.clone(), question, losers: losers.clone() })
                    .await?;
            }
        }
    }
    drop(progress);
    // The run's own last record has said what is still stopped, so a link that fails now loses nothing.
    let _ = follower.refresh_debts().await;
    if let Some(early) = early {
        early.finish().await;
    }
    let result = judging.results(store, &follower.run).await?;
    let failed = result.verdict == Some(Verdict::Fail);
    let exit = if gave_up && !failed { Some(Exit::Held) } else { None };
    Ok(AttendedRun { result, exit })
}

fn question_of(entry: &Entry) -> Option<u32> {
    if let Event::Screening { question } = entry.event { Some(question) } else { None }
}

/// Stays only long enough to learn whether the run is running, queued or waiting.
async fn detach(app: &App, mut follower: Follower<'_>, pool: &[Host]) -> Result<AttendedRun> {
    let store = app.store().await?;
    let is_a_state =
        |entry: &Entry| matches!(entry.event, Event::Queued { .. } | Event::Waiting { .. } | Event::Running {});
    let has_state = &mut |entries: &[Entry]| entries.iter().any(is_a_state);
    tokio::time::timeout(DETACH_PATIENCE, follower.follow(has_state)).await.unwrap_or(Ok(()))?;
    follower.run = store.run(follower.run.id).await?;
    on_waiting(app, &mut follower, true, pool).await?;
    let never_started = follower.run.state.has_ended() && follower.run.cursor.seq == 0;
    let exit = match follower.run.state {
        _ if never_started => Some(Exit::Trouble),
        State::Interrupted => None,
        _ => Some(Exit::Done),
    };
    Ok(AttendedRun { result: results_of(store, &follower.run).await?, exit })
}

/// Acts on a run that waits for a holder, and says whether it goes on. Unless `patient`, it is cancelled without a yes.
async fn on_waiting(app: &App, follower: &mut Follower<'_>, patient: bool, pool: &[Host]) -> Result<bool> {
    let Some(Event::Waiting { holders, snag }) = app.store().await?.state_event(&follower.run).await? else {
        return Ok(true);
    };
    let host = follower.contact.host.clone();
    let id = follower.run.id;
    let run = follower.run.uuid.clone();
    let plan = app.store().await?.plan(id).await?.plan;
    let free = async || Some(placement::free_instead(app, pool, &host, &plan).await?.host.name);
    let mut elsewhere = if patient { None } else { free().await };
    let spared = |name: &String| format!("{name} is free, so valctl stops nothing here.");
    let obstacle = match snag {
        _ if elsewhere.is_some() => elsewhere.iter().map(spared).collect(),
        Some(StopFailure::Refused(cause) | StopFailure::Respawned(cause)) if patient => cause,
        Some(StopFailure::Refused(cause)) => {
            say(&format!(
                "{cause}\n{}\nRun {id} waits for the owner to do that. To give up: valctl cancel {id}",
                consent::request(&host, &holders)
            ));
            return Ok(true);
        }
        Some(StopFailure::Respawned(cause)) => format!("{cause}, and valctl does not stop it twice."),
        None if patient => String::new(),
        None => match consent::seek(&host, &holders, AFTERWARDS, false).await {
            Ok(approvals) => match free().await {
                Some(name) => spared(elsewhere.insert(name)),
                None => {
                    follower
                        .contact
                        .tell(|| Request::Approve { run: run.clone(), approvals: approvals.clone() })
                        .await?;
                    return Ok(true);
                }
            },
            Err(refusal) => refusal.explain(&host),
        },
    };
    let next_step = if patient && host.may_stop() {
        format!("Run {id} is waiting. It goes on when the GPU is free, or after `valctl approve {id}` at a terminal.")
    } else if patient {
        format!("Run {id} is waiting, and goes on when the GPU is free. To give up: valctl cancel {id}")
    } else if let Some(name) = elsewhere {
        format!("Cancelling run {id}. To go on there: valctl resume {id} --host {name}")
    } else {
        format!("Cancelling run {id}. To pick it up when the GPU is free: valctl resume {id} --wait")
    };
    say(format!("{}\n{obstacle}", consent::request(&host, &holders)).trim_end());
    say(&next_step);
    if !patient {
        follower.contact.tell(|| Request::Cancel { run: run.clone() }).await?;
    }
    Ok(patient)
}
