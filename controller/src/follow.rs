//! Brings a run's journal from its host into the store, from wherever it left off.

use std::collections::BTreeMap;
use std::io::Write;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use valctl_proto::event::Event;
use valctl_proto::job::SizeLimits;
use valctl_proto::message::{Reply, Request};
use valctl_proto::record;

use crate::app::App;
use crate::config::Host;
use crate::judge;
use crate::link::{Link, Lost, Manner, unexpected};
use crate::ssh::Denied;
use crate::store::{Entry, Incoming, Run, Selection, Store};
use crate::terminal::say;

const FIRST_RETRY: Duration = Duration::from_millis(200);
const SLOWEST_RETRY: Duration = Duration::from_secs(10);
/// Time spent asleep does not count.
const GIVE_UP: Duration = Duration::from_secs(24 * 3600);

pub trait Watcher {
    /// Sees entries once they are stored, and says whether following should pause.
    fn saw(&mut self, entries: &[Entry]) -> bool;
}

impl<F: FnMut(&[Entry]) -> bool> Watcher for F {
    fn saw(&mut self, entries: &[Entry]) -> bool {
        self(entries)
    }
}

/// A watcher for whoever needs none.
pub fn unwatched(_: &[Entry]) -> bool {
    false
}

pub struct Follower<'a> {
    store: &'a Store,
    pub host: Host,
    pub run: Run,
    link: Option<Link>,
    offset: u64,
    limits: SizeLimits,
}

impl<'a> Follower<'a> {
    pub async fn new(store: &'a Store, host: Host, run: Run, link: Option<Link>) -> Result<Self> {
        Ok(Follower {
            store,
            host,
            offset: run.cursor_offset,
            limits: store.plan(run.id).await?.plan.job.limits,
            run,
            link,
        })
    }

    pub async fn link(&mut self, manner: Manner) -> Result<&mut Link> {
        Ok(match &mut self.link {
            Some(link) => link,
            none => none.insert(Link::open(&self.host, manner).await?),
        })
    }

    /// Follows until the run ends or the watcher pauses, through any number of lost connections.
    pub async fn follow(&mut self, watcher: &mut impl Watcher) -> Result<()> {
        loop {
            let Err(error) = self.pump(true, watcher).await else { return Ok(()) };
            self.reconnect(error).await?;
        }
    }

    /// As [`Follower::follow`], but only as far as the journal goes now.
    pub async fn fetch(&mut self, watcher: &mut impl Watcher) -> Result<()> {
        while let Err(error) = self.pump(false, watcher).await {
            self.reconnect(error).await?;
        }
        Ok(())
    }

    /// Says something that may safely be said twice.
    pub async fn tell(&mut self, request: impl Fn() -> Request) -> Result<()> {
        loop {
            match self.link(Manner::Attended).await?.call(request()).await {
                Ok(_) => return Ok(()),
                Err(error) => self.reconnect(error).await?,
            }
        }
    }

    async fn reconnect(&mut self, cause: anyhow::Error) -> Result<()> {
        if !cause.is::<Lost>() {
            return Err(cause);
        }
        self.link = None;
        say(&format!("run {}: disconnected from {}; reconnecting", self.run.id, self.host.name));
        let (since, mut pause) = (Instant::now(), FIRST_RETRY);
        loop {
            tokio::time::sleep(pause).await;
            match self.link(Manner::Unattended).await.map(drop) {
                Ok(()) => break,
                Err(error) if error.is::<Denied>() || since.elapsed() > GIVE_UP => {
                    return Err(error.context(format!(
                        "disconnected from run {0}; pick it up with `valctl attach {0}`",
                        self.run.id
                    )));
                }
                Err(error) => tracing::debug!("{error:#}"),
            }
            pause = (pause * 3 / 2).min(SLOWEST_RETRY);
        }
        say(&format!("run {}: reconnected", self.run.id));
        Ok(())
    }

    /// One `Follow`. Without `live` it returns when there is no more for now.
    async fn pump(&mut self, live: bool, watcher: &mut impl Watcher) -> Result<()> {
        self.link(Manner::Attended).await?;
        // Only a link that has been read to the end of its answer is used again.
        let mut link = self.link.take().context("no link")?;
        link.send(&Request::Follow { run: self.run.uuid.clone(), offset: self.offset, live }, &[]).await?;
        let (mut incoming, mut pausing) = (None::<Incoming>, false);
        loop {
            let mut paused = false;
            match link.receive().await? {
                (Reply::Artifact { sha256, last }, bytes) => {
                    let mut file = incoming.take().map_or_else(|| self.store.artifacts.receive(), Ok)?;
                    ensure!(
                        file.size + bytes.len() as u64 <= self.limits.reply_bytes,
                        "the host sent an output over the plan's `limits.reply`"
                    );
                    file.write_all(&bytes)?;
                    if !last {
                        incoming = Some(file);
                    } else if file.sha256() == sha256 {
                        file.keep()?;
                    } else {
                        // Left out, so that the sample is judged as not inspected and the rest still arrives.
                        say(&format!("run {}: an output does not match its digest, and was dropped", self.run.id));
                    }
                }
                (Reply::Records, bytes) => {
                    let entries = self.parse(&bytes)?;
                    self.store.ingest(&self.run, &entries, self.offset + bytes.len() as u64).await?;
                    self.offset += bytes.len() as u64;
                    paused = watcher.saw(&entries);
                }
                (Reply::Pending { reason }, _) => {
                    self.store.explain_queued(self.run.id, &reason).await?;
                    let record = record::Record { seq: 0, t_us: 0, json: &[], body: &[] };
                    paused = watcher.saw(&[Entry { record, event: Event::Queued { reason } }]);
                }
                (Reply::NoSuchRun, _) => {
                    let reason =
                        if self.offset == 0 { "it never reached the host" } else { "its files are gone from the host" };
                    self.store.abandon(self.run.id, reason).await?;
                    break;
                }
                (Reply::Done, _) => {
                    if live && !pausing {
                        // Changes nothing for a run whose last record has come.
                        self.store.abandon(self.run.id, "its journal on the host has no end").await?;
                    }
                    break;
                }
                (other, _) => return Err(unexpected(&other)),
            }
            if paused && !std::mem::replace(&mut pausing, true) {
                link.send(&Request::Unfollow, &[]).await?;
            }
        }
        self.link = Some(link);
        self.run = self.store.run(self.run.id).await?;
        Ok(())
    }

    fn parse<'b>(&self, bytes: &'b [u8]) -> Result<Vec<Entry<'b>>> {
        let entry = |record: record::Record<'b>| {
            Ok(Entry {
                event: record.event().context("the host's journal is from a newer valctl; upgrade this one")?,
                record,
            })
        };
        let entries: Vec<Entry> = record::records(bytes).map(entry).collect::<Result<_>>()?;
        ensure!(
            entries.iter().map(|entry| entry.record.size()).sum::<usize>() == bytes.len(),
            "the host sent a damaged record"
        );
        let flood = |entry: &Entry| matches!(entry.event, Event::Log { offset, .. } if offset.saturating_add(entry.record.body.len() as u64) > self.limits.log_bytes);
        ensure!(!entries.iter().any(flood), "the host sent a log over the plan's `limits.log`");
        Ok(entries)
    }

    /// Learns whether what was stopped for the run is back, if anything is said not to be.
    pub async fn refresh_debts(&mut self) -> Result<()> {
        match &mut self.link {
            Some(link) if !self.store.debts(&self.host.name).await?.is_empty() => {
                self.store.replace_debts(&self.host.name, &link.inspect(self.host.policy()).await?.debts).await
            }
            _ => Ok(()),
        }
    }
}

/// Whether the process that created the run may still be handing it to its host.
pub fn is_being_submitted(store: &Store, run: &Run) -> Result<bool> {
    Ok(run.cursor_offset == 0 && store.try_lock(&Run::lock_name(&run.uuid))?.is_none())
}

/// Collects what these open runs of one host have journalled, and judges those that have ended.
pub async fn collect(store: &Store, host: &Host, mut link: Link, runs: Vec<Run>) -> Result<Link> {
    for run in runs {
        if is_being_submitted(store, &run)? {
            continue;
        }
        let mut follower = Follower::new(store, host.clone(), run, Some(link)).await?;
        if !follower.run.state.has_ended() {
            follower.pump(false, &mut unwatched).await?;
        }
        if follower.run.state.has_ended() {
            judge::results(store, &follower.run, None).await?;
        }
        link = follower.link.context("no link")?;
    }
    Ok(link)
}

/// Brings the selected runs up to date. Gives the hosts that could not be reached, each with the cause.
pub async fn catch_up(app: &App, selection: &Selection) -> Result<BTreeMap<String, String>> {
    let store = app.store().await?;
    let mut hosts: Vec<(Host, Vec<Run>)> = Vec::new();
    let owed = store.hosts_with_debts().await?;
    for run in store.runs(&Selection { unjudged: owed.is_empty(), ..selection.clone() }).await? {
        if run.state.has_ended() && run.verdict.is_none() {
            judge::results(store, &run, None).await?;
        }
        let (host, open) = (app.host_of(&run), !run.state.has_ended());
        match hosts.iter_mut().find(|(known, _)| *known == host) {
            Some((_, runs)) => runs.extend(open.then_some(run)),
            None if open || owed.contains(&host.name) => hosts.push((host, open.then_some(run).into_iter().collect())),
            None => {}
        }
    }
    let visit = async |host: &Host, runs: Vec<Run>| {
        let mut link = collect(store, host, Link::open(host, Manner::InPassing).await?, runs).await?;
        if !store.debts(&host.name).await?.is_empty() {
            store.replace_debts(&host.name, &link.inspect(host.policy()).await?.debts).await?;
        }
        anyhow::Ok(())
    };
    let visits = futures_util::future::join_all(hosts.iter().map(|(host, runs)| visit(host, runs.clone()))).await;
    let mut unreachable = BTreeMap::new();
    for ((host, _), error) in hosts.iter().zip(visits).filter_map(|(host, visit)| Some((host, visit.err()?))) {
        if crate::exit::is_store_trouble(&error) {
            return Err(error);
        }
        say(&format!("disconnected from {}, so this is what was last heard from it ({error:#})", host.name));
        unreachable.insert(host.name.clone(), format!("{error:#}"));
    }
    Ok(unreachable)
}
