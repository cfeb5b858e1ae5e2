//! Gets the run its GPUs: after earlier runs, and after every holder has gone or been stopped with its owner's yes.

use std::collections::HashSet;
use std::fs::File;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use valctl_proto::event::{Event, QueueReason, StopFailure};
use valctl_proto::host::{Approval, DebtCause, Driver, Gpu, Holder, HolderKind, Target, Ticket, blockers};

use super::{Runner, blocking, served};
use crate::gpu::release;
use crate::holders::{self, debts, measured, stop};
use crate::os::files::{entries, read_json};
use crate::roles::finalize;
use crate::state::queue;

const QUEUE_POLL: Duration = Duration::from_millis(100);
const HOLDER_POLL: Duration = Duration::from_millis(250);
/// How long memory that no process explains is given to drain before anyone is told.
const SETTLING: Duration = Duration::from_secs(2);
/// A run gives up after this, so that a forgotten one does not take the GPU weeks later.
const MAX_WAIT: Duration = Duration::from_secs(7 * 24 * 3600);

#[derive(Clone)]
pub struct Turn {
    run: &'static Runner,
    read: HashSet<PathBuf>,
    approvals: Vec<Approval>,
    stopped: Vec<Holder>,
    /// The state last journalled, so that a long wait is one event.
    announced: Option<Event>,
    /// The cards as they were when they were last found free.
    cleared: Vec<Gpu>,
}

impl Turn {
    /// Returns once earlier runs have ended, with the locks that keep other accounts' runs off the GPUs.
    pub fn wait_in_queue(run: &'static Runner) -> Result<(Vec<File>, Self)> {
        let mut turn = Turn {
            run,
            read: HashSet::new(),
            approvals: Vec::new(),
            stopped: Vec::new(),
            announced: None,
            cleared: Vec::new(),
        };
        let state = run.dir.state();
        let start = Instant::now();
        let locks = loop {
            if run.meta.is_scheduled() {
                break Vec::new();
            }
            let ahead = queue::ahead(&state, &run.dir.id)?;
            let is_served = |earlier: &Ticket| state.run(&earlier.run).is_ok_and(|run| served::is_serving(&run));
            let reason = match ahead.len() {
                0 if run.served.is_some() => break Vec::new(),
                1.. if ahead.iter().any(is_served) => "behind `valctl serve`; cancel it, or use --against".to_owned(),
                0 => match queue::claim(run.meta.gpus.values()) {
                    Some(locks) => break locks,
                    None => "another account's valctl run has the GPU".to_owned(),
                },
                count => format!("behind {count} earlier run{}", if count == 1 { "" } else { "s" }),
            };
            turn.announce(Event::Queued { reason: QueueReason::Waiting(reason) });
            for earlier in ahead {
                // What cannot be ended properly still leaves the queue, and the next look at the host reports it.
                let _ = finalize::if_dead(&state.run(&earlier.run)?);
            }
            pause(start, QUEUE_POLL)?;
        };
        Ok((locks, turn))
    }

    /// Returns once these devices are free. Each step and variant asks again, as someone may have taken them.
    pub async fn check(&mut self, devices: &[u32]) -> Result<()> {
        let mut turn = self.clone();
        let devices = devices.to_vec();
        *self = blocking(move || turn.clear(&devices).map(|()| turn)).await?;
        Ok(())
    }

    /// Whether more than a desktop was allowed to stay on the card, at the last check.
    pub fn left_a_server_on(&self, uuid: &str) -> bool {
        let card = self.cleared.iter().find(|gpu| gpu.uuid == uuid);
        card.is_some_and(|gpu| !gpu.holders.iter().all(Holder::is_desktop))
    }

    fn announce(&mut self, event: Event) {
        if self.announced.as_ref().map(without_figures) != Some(without_figures(&event)) {
            self.run.journal.push(event.clone());
            self.announced = Some(event);
        }
    }

    fn clear(&mut self, devices: &[u32]) -> Result<()> {
        let start = Instant::now();
        let mut stop_failure = None;
        let mut last_seen = Vec::<Holder>::new();
        let mut quiet_until = start + SETTLING;
        let mut last_wait = None;
        loop {
            let gpus = self.look(devices)?;
            let held = blockers(&gpus);
            let gone: Vec<Holder> =
                last_seen.extract_if(.., |seen| held.iter().all(|now| now.label() != seen.label())).collect();
            if !gone.is_empty() {
                quiet_until = Instant::now() + release::PATIENCE;
            }
            for holder in gone {
                // A unit may free its VRAM a little before it counts as stopped.
                if !self.note_owners_stop(&holder, &gpus)? && !held.is_empty() {
                    last_seen.push(holder);
                }
            }
            last_seen.retain(|seen| held.iter().all(|now| now.label() != seen.label()));
            last_seen.extend(held.iter().filter(|holder| holder.restorable).cloned());
            self.read_approvals()?;

            let other_run = gpus.iter().flat_map(|gpu| &gpu.holders).any(|holder| holder.kind == HolderKind::Valctl);
            let draining = |holder: &Holder| holder.kind == HolderKind::Unexplained;
            let covered = |holder: &Holder| self.approvals.iter().any(|approval| approval.covers(holder));
            let may_clear_by_itself = held.iter().all(|holder| draining(holder) || covered(holder));
            if held.is_empty() && !other_run {
                self.announce(Event::Running {});
                self.cleared = gpus;
                return Ok(());
            } else if other_run {
                let reason = QueueReason::Waiting("another valctl run is using the GPU".into());
                self.announce(Event::Queued { reason });
            } else if held.iter().all(covered) {
                stop_failure = self.stop_all(&held, &gpus)?;
                last_seen.retain(|seen| self.stopped.iter().all(|stopped| stopped.target != seen.target));
                quiet_until = Instant::now() + release::PATIENCE;
                continue;
            } else if !may_clear_by_itself || Instant::now() > quiet_until {
                let holders: Vec<Holder> = held.iter().filter(|holder| !covered(holder)).cloned().collect();
                let stop_failure = stop_failure.clone().or_else(|| self.respawned(&holders));
                let wait = Event::Waiting { holders, snag: stop_failure };
                // A holder that is going away looks like another for a moment, and its owner need not hear of that.
                let is_as_before = last_wait.replace(without_figures(&wait)) == Some(without_figures(&wait));
                if is_as_before || !matches!(self.announced, Some(Event::Waiting { .. })) {
                    self.announce(wait);
                }
            }
            pause(start, if held.iter().all(draining) { QUEUE_POLL / 5 } else { HOLDER_POLL })?;
        }
    }

    fn look(&self, devices: &[u32]) -> Result<Vec<Gpu>> {
        let uuids: Vec<String> = self.run.gpus(devices).into_values().collect();
        if uuids.is_empty() {
            return Ok(Vec::new());
        }
        let mut survey = holders::survey(&self.run.dir.state(), &self.run.meta.policy);
        if let Driver::Unknown { reason } = survey.driver {
            bail!("the GPU's state is unknown: {reason}");
        }
        survey.gpus.retain(|gpu| uuids.contains(&gpu.uuid));
        ensure!(survey.gpus.len() == uuids.len(), "a GPU of this run is no longer there");
        if let Some(objection) = survey.gpus.iter().find_map(|gpu| self.run.job.gpu.objection(gpu)) {
            bail!("{objection}");
        }
        if self.run.served.is_some() {
            // The served server is meant to be there, and the driver may not say whose its memory is.
            let is_anothers = |holder: &Holder| holder.kind != HolderKind::Valctl && !measured::is_unseen(holder);
            for gpu in &mut survey.gpus {
                gpu.holders.retain(is_anothers);
            }
        }
        Ok(survey.gpus)
    }

    fn read_approvals(&mut self) -> Result<()> {
        for path in entries(&self.run.dir.file("approvals")).into_iter().filter(|path| self.read.insert(path.clone())) {
            for approval in read_json::<Vec<Approval>>(&path)? {
                self.run.journal.push(Event::Approved { approval: Box::new(approval.clone()) });
                self.approvals.push(approval);
                // The next state is journalled even if it is unchanged, since whoever said yes is waiting for an
                // answer.
                self.announced = None;
            }
        }
        Ok(())
    }

    /// Stops the approved holders. Each approval is used once, whatever comes of it.
    fn stop_all(&mut self, held: &[Holder], gpus: &[Gpu]) -> Result<Option<StopFailure>> {
        let run = self.run;
        let mut stop_failure = None;
        run.journal.sync()?;
        // Should the run end right after the stop, finalize then waits for the holder's own VRAM before it restores.
        release::note(&run.dir, gpus.iter().map(|gpu| &gpu.uuid))?;
        for holder in held {
            let Some(approval) = self.approvals.extract_if(.., |approval| approval.covers(holder)).last() else {
                continue;
            };
            ensure!(!run.dir.is_cancelled(), "the run was cancelled");
            let cause = DebtCause::Run { run: run.dir.id.clone() };
            match stop::stop(&run.dir.state(), &run.meta.policy, &approval, stop::held_by(&approval, gpus), cause) {
                Ok(stop::StopAttempt::Stopped(debt)) => {
                    run.owed.lock().expect("no panic under this lock").push(*debt);
                    run.journal.push(Event::HolderStopped { name: holder.label(), by_owner: false });
                    self.stopped.push(holder.clone());
                }
                Ok(stop::StopAttempt::Stale) => {}
                Err(error) => stop_failure = Some(StopFailure::Refused(format!("{error:#}"))),
            }
        }
        Ok(stop_failure)
    }

    fn respawned(&self, holders: &[Holder]) -> Option<StopFailure> {
        let identity = |holder: &Holder| holder.unit.clone().or(holder.container.clone()).or(holder.process.clone());
        let again = holders.iter().find(|now| self.stopped.iter().any(|stopped| identity(stopped) == identity(now)))?;
        Some(StopFailure::Respawned(format!("{} came back after it was stopped; something restarts it", again.label())))
    }

    /// Writes down a unit or container that its owner stopped for this run, so that it is not forgotten.
    fn note_owners_stop(&self, holder: &Holder, gpus: &[Gpu]) -> Result<bool> {
        let state = self.run.dir.state();
        let name = holder.label();
        let stopped = |target: &Target| stop::is_running(target) == Some(false);
        if !holder.target.as_ref().is_some_and(stopped) {
            return Ok(false);
        }
        if debts::all(&state)?.iter().all(|debt| debt.name != name) {
            let cause = DebtCause::Owner { run: self.run.dir.id.clone() };
            debts::record(&state, &stop::debt_for(holder, gpus.iter().map(|gpu| gpu.uuid.clone()).collect(), cause))?;
            self.run.journal.push(Event::HolderStopped { name, by_owner: true });
        }
        Ok(true)
    }
}

fn pause(since: Instant, interval: Duration) -> Result<()> {
    ensure!(since.elapsed() < MAX_WAIT, "the run gave up after waiting seven days for the GPU");
    std::thread::sleep(interval);
    Ok(())
}

/// A state without the figures that change from one look to the next.
fn without_figures(event: &Event) -> Event {
    let mut event = event.clone();
    if let Event::Waiting { holders, .. } = &mut event {
        for holder in holders {
            holder.used_mib = None;
            holder.since = None;
        }
    }
    event
}
