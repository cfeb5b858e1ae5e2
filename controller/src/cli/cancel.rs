//! `cancel`. It judges nothing, and ends the run whatever state the database is in.

use std::time::Duration;

use anyhow::{Result, bail};
use serde_json::json;
use valctl_proto::host::Debt;
use valctl_proto::message::{Reply, Request};

use crate::app::App;
use crate::error::{Exit, is_store_trouble, message_of};
use crate::home;
use crate::judge::evidence::holder_line;
use crate::model::State;
use crate::remote::follow::{self, Follower};
use crate::remote::link::Contact;
use crate::store::{RunRecord, open_runs};
use crate::terminal::say;
use crate::view::host::debt_lines;
use crate::view::status::summary;

/// How long to wait for a database that another process has locked.
const PATIENCE: Duration = Duration::from_secs(5);

/// The run, and whether the database knows it.
async fn find(app: &App, name: &str) -> Result<(RunRecord, bool)> {
    let stored = async { app.store().await?.find_run(name).await };
    let Some(noted) = name.parse().ok().and_then(|id| open_runs::find(&home::data(), id)) else {
        return Ok((stored.await?, true));
    };
    Ok(match tokio::time::timeout(PATIENCE, stored).await {
        Ok(Ok(run)) => (run, true),
        _ => (noted, false),
    })
}

pub async fn cancel(app: &App, name: &str) -> Result<Exit> {
    let (run, is_stored) = find(app, name).await?;
    let id = run.id;
    let was_open = !run.state.has_ended();
    let mut contact = Contact::new(app.host_of(&run), id, None);
    if run.may_have_news() {
        // The request to cancel goes first, however much log there is still to fetch.
        let reply = contact.tell(|| Request::Cancel { run: run.uuid.clone() }).await?;
        if let Reply::Settled(settled) = &reply {
            for problem in &settled.problems {
                say(&format!("warning: {problem}"));
            }
        }
        if !is_stored {
            return uncollected(app, run, reply, "valctl's database here fails, or does not know the run");
        }
        match collect(app, run.clone(), contact).await {
            Err(error) if is_store_trouble(&error) || matches!(reply, Reply::Settled(_)) => {
                return uncollected(app, run, reply, &message_of(&error));
            }
            collected => collected?,
        }
    }
    let store = app.store().await?;
    let run = store.run(id).await?;
    let said = match run.state {
        State::Cancelled if was_open => format!("Run {id} is cancelled, and its processes are gone.\n"),
        State::Interrupted if run.is_lost() => {
            format!("Run {id} is interrupted: {}.\n", run.reason.as_deref().unwrap_or_default())
        }
        state => format!("Run {id} had already ended: {}.\n", state),
    };
    let events = store.holder_events(id).await?;
    let holders: String = events.iter().filter_map(holder_line).map(|line| format!("{line}.\n")).collect();
    show(app, &run, said + &holders, &store.debts(&run.host).await?)
}

async fn collect(app: &App, run: RunRecord, contact: Contact) -> Result<()> {
    let mut follower = Follower::new(app.store().await?, contact.host, run, contact.link).await?;
    follower.follow(&mut follow::unwatched).await?;
    follower.refresh_debts().await
}

/// Tells what the host has answered, where the run's own journal cannot be stored to say more.
fn uncollected(app: &App, mut run: RunRecord, reply: Reply, cause: &str) -> Result<Exit> {
    let id = run.id;
    let host = run.host.clone();
    say(&format!("warning: the evidence of run {id} waits on {host}: {cause}"));
    match reply {
        Reply::Settled(settled) => {
            run.state = State::Cancelled;
            run.reason = None;
            show(app, &run, format!("Run {id} has ended, and its processes are gone.\n"), &settled.debts)
        }
        Reply::NoSuchRun => bail!("run {id} was not found on {host}"),
        _ => show(app, &run, format!("Run {id} has been told to end.\n"), &[]),
    }
}

fn show(app: &App, run: &RunRecord, said: String, debts: &[Debt]) -> Result<Exit> {
    app.show(json!({ "runs": [summary(run)] }), || said + &debt_lines(&run.host, debts))?;
    Ok(Exit::Done)
}
