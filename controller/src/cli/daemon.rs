//! `daemon`: follows every open run, so that nobody has to stay attached.

use std::collections::HashSet;
use std::process::Stdio;
use std::time::Duration;

use anyhow::Result;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::signal::unix::{SignalKind, signal};

use crate::app::App;
use crate::error::Exit;
use crate::model::State;
use crate::remote::follow::{self, Follower};
use crate::remote::link::{ConnectMode, Outages};
use crate::run::results::results_of;
use crate::store::{RunRecord, Selection};
use crate::terminal::say;
use crate::text::brief;
use crate::text::or_blank;

const LOOK_EVERY: Duration = Duration::from_millis(500);
/// The pause after a host could not be reached at all.
const REST: Duration = Duration::from_secs(15);
const NOTIFY_TIMEOUT: Duration = Duration::from_secs(30);

pub async fn daemon(app: &App, listen: Option<std::net::SocketAddr>) -> Result<Exit> {
    let store = app.store().await?;
    // Runs that were judged before now have been seen by whoever judged them.
    let mut news = store.take_news().await?;
    news.retain(|run| run.state == State::Waiting);
    let outages = Outages::default();
    let url = crate::web::start(app, listen, outages.clone()).await?;
    if app.json {
        crate::terminal::print(&serde_json::json!({ "schema": 1, "url": url }).to_string())?;
    } else {
        crate::terminal::print(&url)?;
    }
    say("valctl daemon: following every open run, and serving its page at the address above");
    let mut followed = HashSet::new();
    let mut following = FuturesUnordered::new();
    let mut notifying = FuturesUnordered::new();
    let mut tick = tokio::time::interval(LOOK_EVERY);
    let mut terminate = signal(SignalKind::terminate())?;
    let (sender, mut looks) = tokio::sync::mpsc::channel(1);
    // Its own future, so that the followers go on while it waits for the database.
    let looking = async {
        loop {
            tick.tick().await;
            let look = async {
                anyhow::Ok((
                    store.runs(&Selection { unjudged: true, ..Selection::default() }).await?,
                    store.take_news().await?,
                ))
            };
            match look.await {
                Ok(look) => drop(sender.send(look).await),
                Err(error) => say(&format!("valctl daemon: {error:#}")),
            }
        }
    };
    tokio::pin!(looking);
    loop {
        notifying.extend(news.drain(..).map(|run| notify(app, run)));
        tokio::select! {
            () = &mut looking => {}
            Some((open, fresh)) = looks.recv() => {
                following.extend(open.into_iter().filter(|run: &RunRecord| followed.insert(run.id)).map(|run| follow_and_judge(app, run, &outages)));
                news = fresh;
            }
            Some(id) = following.next() => drop(followed.remove(&id)),
            Some(()) = notifying.next() => {}
            _ = terminate.recv() => return Ok(Exit::Done),
        }
    }
}

async fn follow_and_judge(app: &App, run: RunRecord, outages: &Outages) -> i64 {
    let id = run.id;
    let attempt = async {
        // Hosts may have been added or changed since the daemon started.
        let store = app.store().await?;
        let host = app.reloaded()?.host_of(&run);
        if !run.state.has_ended() && follow::is_being_submitted(store, &run)? {
            return Ok(());
        }
        let mut follower = Follower::new(store, host, run, None).await?;
        follower.contact.outages = outages.clone();
        if !follower.run.state.has_ended() {
            follower.contact.open(ConnectMode::Unattended).await?;
            follower.follow(&mut follow::unwatched).await?;
        }
        results_of(store, &follower.run).await.map(drop)
    };
    if let Err(error) = attempt.await {
        outages.set(id, Some(&error));
        say(&format!("run {id}: disconnected ({error:#})"));
        tokio::time::sleep(REST).await;
    }
    id
}

async fn notify(app: &App, run: RunRecord) {
    let what = match run.verdict {
        Some(verdict) => format!("{}: {}", run.state, verdict),
        None => format!("is waiting and needs the GPU's owner: {}", run.reason.as_deref().unwrap_or_default()),
    };
    let debts = async { results_of(app.store().await?, &run).await }
        .await
        .map(|result| result.still_stopped)
        .unwrap_or_default();
    let owed: String = debts.iter().map(|debt| format!("; {} is still stopped", debt.name)).collect();
    let message = brief(&format!("run {} ({} on {}) {what}{owed}", run.id, run.name, run.host), 500);
    say(&message);
    let words = app.reloaded().map_or_else(|_| app.config.notify.clone(), |app| app.config.notify);
    let Some((program, args)) = words.split_first() else { return };
    let mut command = tokio::process::Command::new(crate::home::expand_tilde(program));
    command.args(args.iter().map(|word| word.replace("{{message}}", &message))).stdin(Stdio::null()).kill_on_drop(true);
    command
        .env("VALCTL_MESSAGE", &message)
        .env("VALCTL_RUN_ID", run.id.to_string())
        .env("VALCTL_STATE", run.state.to_string())
        .env("VALCTL_VERDICT", or_blank(run.verdict));
    match tokio::time::timeout(NOTIFY_TIMEOUT, command.status()).await {
        Ok(Ok(status)) if status.success() => {}
        Ok(Ok(status)) => say(&format!("the notify command ended with {status}")),
        Ok(Err(error)) => say(&format!("cannot run the notify command {program}: {error}")),
        Err(_) => say("the notify command did not finish in 30 s"),
    }
}
