//! Stays with a run: shows its progress, deals with a GPU that turns out to be held, and judges the end.

use std::time::Duration;

use anyhow::Result;
use valctl_proto::event::{Event, Snag};
use valctl_proto::message::Request;

use super::results::Outcome;
use crate::app::App;
use crate::cli::Attendance;
use crate::consent;
use crate::exit::Exit;
use crate::follow::Follower;
use crate::judge::{self, HeadStart, lab::Lab};
use crate::plan::Plan;
use crate::progress::Progress;
use crate::store::Entry;
use crate::terminal::say;

pub const AFTERWARDS: &str = "valctl starts it again when the run ends";
/// How long `--detach` stays to learn whether the run is running, queued or waiting.
const FIRST_WORD: Duration = Duration::from_secs(3);

#[derive(PartialEq)]
pub enum Joining {
    AtTheStart,
    /// What has happened so far is fetched without being told.
    Late,
}

pub async fn attend(
    app: &App,
    mut follower: Follower<'_>,
    plan: Plan,
    manner: Attendance,
    joining: Joining,
) -> Result<Outcome> {
    let store = app.store().await?;
    if manner.detach {
        let has_state = &mut |entries: &[Entry]| {
            entries
                .iter()
                .any(|entry| matches!(entry.event, Event::Queued { .. } | Event::Waiting { .. } | Event::Running {}))
        };
        tokio::time::timeout(FIRST_WORD, follower.follow(has_state)).await.unwrap_or(Ok(()))?;
        follower.run = store.run(follower.run.id).await?;
        on_waiting(app, &mut follower, true).await?;
        let never_started = follower.run.state.has_ended() && follower.run.cursor_offset == 0;
        return Ok((
            judge::results(store, &follower.run, None).await?,
            Some(if never_started { Exit::Trouble } else { Exit::Done }),
        ));
    }

    let lab = Lab::new(Some(store));
    // On this very machine, scoring would run beside the requests being timed.
    let head_start = (!follower.host.is_local()).then(|| HeadStart::new(lab.clone(), plan.rules));
    let offer = |entries: &[Entry]| head_start.iter().for_each(|head_start| head_start.offer(entries));
    if joining == Joining::Late && !follower.run.state.has_ended() {
        let mut watcher = |entries: &[Entry]| {
            offer(entries);
            false
        };
        follower.fetch(&mut watcher).await?;
    }
    let prefix = follower.run.batch.as_ref().map(|_| format!("{} ", follower.host.name)).unwrap_or_default();
    let (mut progress, mut gave_up, mut answered) = (Progress::new(plan.job, prefix), false, 0);
    while !follower.run.state.has_ended() {
        if std::mem::replace(&mut answered, follower.run.state_seq) != follower.run.state_seq && !gave_up {
            progress.clear();
            gave_up = !on_waiting(app, &mut follower, manner.wait).await?;
        }
        let mut watcher = |entries: &[Entry]| {
            progress.show(entries);
            offer(entries);
            entries.iter().any(|entry| matches!(entry.event, Event::Waiting { .. }))
        };
        follower.follow(&mut watcher).await?;
    }
    drop(progress);
    // The run's own last record has said what is still stopped, so a link that fails now loses nothing.
    let _ = follower.refresh_debts().await;
    if let Some(head_start) = head_start {
        head_start.finish().await;
    }
    let result = judge::results(store, &follower.run, Some(lab)).await?;
    let failed = result.verdict == Some(crate::results::Verdict::Fail);
    Ok((result, (gave_up && !failed).then_some(Exit::Held)))
}

/// Acts on a run that waits for a holder, and says whether it goes on. Unless `patient`, it is a yes or the end.
async fn on_waiting(app: &App, follower: &mut Follower<'_>, patient: bool) -> Result<bool> {
    let Some(Event::Waiting { holders, snag }) = app.store().await?.state_event(&follower.run).await? else {
        return Ok(true);
    };
    let (host, id, run) = (follower.host.clone(), follower.run.id, follower.run.uuid.clone());
    let obstacle = match snag {
        Some(Snag::Refused(cause) | Snag::Respawned(cause)) if patient => cause,
        Some(Snag::Refused(cause)) => {
            say(&format!(
                "{cause}\n{}\nRun {id} waits for the owner to do that. To give up: valctl cancel {id}",
                consent::request(&host, &holders)
            ));
            return Ok(true);
        }
        Some(Snag::Respawned(cause)) => format!("{cause}, and valctl does not stop it twice."),
        None if patient => String::new(),
        None => match consent::seek(&host, &holders, AFTERWARDS, false).await {
            Ok(approvals) => {
                return follower
                    .tell(|| Request::Approve { run: run.clone(), approvals: approvals.clone() })
                    .await
                    .map(|()| true);
            }
            Err(refusal) => refusal.explain(&host),
        },
    };
    let sequel = match patient {
        true if host.may_stop() => format!(
            "Run {id} is waiting. It goes on when the GPU is free, or after `valctl approve {id}` at a terminal."
        ),
        true => format!("Run {id} is waiting, and goes on when the GPU is free. To give up: valctl cancel {id}"),
        false => format!("Cancelling run {id}. To pick it up when the GPU is free: valctl resume {id} --wait"),
    };
    say(format!("{}\n{obstacle}", consent::request(&host, &holders)).trim_end());
    say(&sequel);
    if !patient {
        follower.tell(|| Request::Cancel { run: run.clone() }).await?;
    }
    Ok(patient)
}
