//! Brings a run's journal from its host into the store, from wherever it left off.

mod downloads;

use anyhow::{Context, Result, ensure};
use valctl_proto::event::{Event, QueueReason};
use valctl_proto::host::{HostReport, Policy};
use valctl_proto::job::SizeLimits;
use valctl_proto::message::{Cursor, Following, Reply, Request};
use valctl_proto::record;

use super::link::{ConnectMode, Contact, Link, unexpected};
use crate::config::Host;
use crate::remote::link::Lost;
use crate::store::{Entry, RunRecord, Store};
pub use downloads::Downloads;

const NEVER_ARRIVED: &str = "it was not found on the host, which it may never have reached";
const NOT_FOUND: &str = "it was not found on the host: its files are gone, or the name now means another machine";
const NO_END: &str = "its journal on the host is damaged or lacks its end";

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
    pub contact: Contact,
    pub run: RunRecord,
    cursor: Cursor,
    downloads: Downloads,
    limits: SizeLimits,
}

impl<'a> Follower<'a> {
    pub async fn new(store: &'a Store, host: Host, run: RunRecord, link: Option<Link>) -> Result<Self> {
        let limits = store.plan(run.id).await?.plan.job.limits;
        let downloads = Downloads::new(store.artifacts.clone(), run.id, limits.reply_bytes);
        Ok(Follower { store, contact: Contact::new(host, run.id, link), cursor: run.cursor, downloads, limits, run })
    }

    /// Follows until the run ends or the watcher pauses, through any number of lost connections.
    pub async fn follow(&mut self, watcher: &mut impl Watcher) -> Result<()> {
        while let Err(error) = self.pump(true, watcher).await {
            self.contact.reconnect(error).await?;
        }
        Ok(())
    }

    /// As [`Follower::follow`], but only as far as the journal goes now.
    pub async fn fetch(&mut self, watcher: &mut impl Watcher) -> Result<()> {
        while let Err(error) = self.pump(false, watcher).await {
            self.contact.reconnect(error).await?;
        }
        Ok(())
    }

    /// As [`Follower::fetch`], but it connects again only if the last link brought something.
    pub async fn fetch_in_passing(&mut self) -> Result<()> {
        loop {
            let before = (self.cursor, self.downloads.received());
            match self.pump(false, &mut unwatched).await {
                Err(error) if error.is::<Lost>() && before != (self.cursor, self.downloads.received()) => {
                    self.contact.open(ConnectMode::InPassing).await.map_err(|_| error)?;
                }
                fetched => return fetched,
            }
        }
    }

    /// One `Follow`. Without `live` it returns when there is no more for now.
    async fn pump(&mut self, live: bool, watcher: &mut impl Watcher) -> Result<()> {
        self.store.check_writable()?;
        self.contact.open(ConnectMode::Attended).await?;
        // Only a link that has been read to the end of its answer is used again.
        let mut link = self.contact.link.take().context("no link")?;
        let following = Following {
            run: self.run.uuid.clone(),
            after: self.cursor,
            live,
            received: self.downloads.received(),
            give_up: !self.run.is_lost(),
        };
        link.send(&Request::Follow(following), &[]).await?;
        let mut pausing = false;
        loop {
            let (reply, body) = link.receive().await?;
            if self.run.is_lost() && !matches!(reply, Reply::NoSuchRun | Reply::Over) {
                self.store.reopen(self.run.id).await?;
                self.run = self.store.run(self.run.id).await?;
            }
            let mut paused = false;
            match reply {
                Reply::Artifact { sha256, last } => self.downloads.add(sha256, &body, last)?,
                Reply::Records { end } => paused = watcher.saw(&self.ingest(&body, end).await?),
                Reply::Pending { reason } => {
                    self.store.explain_queued(self.run.id, &reason).await?;
                    let record = record::Record { seq: 0, t_us: 0, json: &[], body: &[] };
                    let event = Event::Queued { reason: QueueReason::Waiting(reason) };
                    paused = watcher.saw(&[Entry { record, event }]);
                }
                Reply::NoSuchRun => {
                    let cause = if self.cursor.seq == 0 { NEVER_ARRIVED } else { NOT_FOUND };
                    break self.store.abandon(&self.run, cause).await?;
                }
                // Changes nothing for a run whose last record has come.
                Reply::Over => break self.store.abandon(&self.run, NO_END).await?,
                Reply::Done => break,
                other => return Err(unexpected(&other)),
            }
            if !body.is_empty() {
                self.contact.note_headway();
            }
            if !live {
                self.downloads.count(body.len());
            }
            if paused && !std::mem::replace(&mut pausing, true) {
                link.send(&Request::Unfollow, &[]).await?;
            }
        }
        self.contact.link = Some(link);
        self.run = self.store.run(self.run.id).await?;
        Ok(())
    }

    async fn ingest<'b>(&mut self, bytes: &'b [u8], end: u64) -> Result<Vec<Entry<'b>>> {
        let mut entries = self.parse(bytes)?;
        // Another run's journal may have been put in this one's place. Without its end, it cannot pass or be cleaned.
        entries.retain(|entry| !matches!(&entry.event, Event::Ended { run: Some(run), .. } if *run != self.run.uuid));
        self.store.ingest(&self.run, &entries, end).await?;
        self.cursor = entries.last().map_or(self.cursor, |last| Cursor { seq: last.record.seq, offset: end });
        self.downloads.note_records();
        Ok(entries)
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
        let Contact { host, link: Some(link), .. } = &mut self.contact else { return Ok(()) };
        refresh_debts(self.store, host, link).await
    }
}

pub async fn refresh_debts(store: &Store, host: &Host, link: &mut Link) -> Result<()> {
    if !store.debts(&host.name).await?.is_empty() {
        inspect(store, host, link, host.policy()).await?;
    }
    Ok(())
}

/// Looks at the host, and brings the record of what is stopped there up to date.
pub async fn inspect(store: &Store, host: &Host, link: &mut Link, policy: Policy) -> Result<HostReport> {
    let report = link.inspect(policy, store.debts(&host.name).await?).await?;
    if store.read_only.is_none() {
        store.replace_debts(&host.name, &report.debts).await?;
    }
    Ok(report)
}

/// Whether the process that created the run may still be handing it to its host.
pub fn is_being_submitted(store: &Store, run: &RunRecord) -> Result<bool> {
    Ok(run.cursor.seq == 0 && !run.state.has_ended() && store.try_lock(&RunRecord::lock_name(&run.uuid))?.is_none())
}
