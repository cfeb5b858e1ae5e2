//! Answers one link, on standard input and output.

mod follow;
mod submit;
mod vigil;
mod wire;

use std::fs::{self, File};
use std::io;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use sha2::{Digest, Sha256};
use valctl_proto::host::{Approval, Debt, DebtCause, HostReport, Policy, Supervisor, Survey};
use valctl_proto::message::{PROTOCOL, Reply, Request};

use crate::layout::{self, State};
use crate::{artifact, debts, finalize, holders, machine, queue, slurm, software, stop};
use wire::Wire;

struct Session {
    state: State,
    wire: Wire,
    umask: u32,
    /// Why an upload failed, kept for the `Submit` that follows it.
    put_failure: Option<anyhow::Error>,
}

pub fn serve(umask: u32, install_as: Option<&Path>) -> Result<()> {
    install_as.map(install).transpose()?;
    let mut session = Session { state: State::of_account()?, wire: Wire::open()?, umask, put_failure: None };
    session.wire.send(&Reply::Hello { protocol: PROTOCOL }, &[])?;
    loop {
        let (request, body) = match session.wire.receive() {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(()),
            read => read?,
        };
        let reply =
            session.answer(request, &body).unwrap_or_else(|error| Some(Reply::Error { message: format!("{error:#}") }));
        reply.map(|reply| session.wire.send(&reply, &[])).transpose()?;
    }
}

/// Gives a fresh upload its name, which ends in the start of its digest, once it is known to be whole and on disk.
fn install(path: &Path) -> Result<()> {
    let upload = std::env::current_exe()?;
    let file = File::open(&upload)?;
    let (digest, _) = artifact::digest(Sha256::new(), &file, io::sink())?;
    ensure!(path.to_string_lossy().ends_with(&digest[..16]), "the uploaded agent is damaged");
    file.sync_all()?;
    fs::rename(upload, path)?;
    Ok(layout::sync_dir(path.parent().context("no folder")?)?)
}

impl Session {
    fn answer(&mut self, request: Request, body: &[u8]) -> Result<Option<Reply>> {
        Ok(Some(match request {
            Request::Inspect { policy } => Reply::Host(Box::new(self.inspect(&policy)?)),
            Request::Probe { probe } => Reply::Software(software::probe(&self.state, &probe)),
            Request::Read { path, limit } => {
                let path = machine::path(&path);
                let unreadable = || format!("cannot read {} on the host", path.display());
                let facts = fs::metadata(&path).with_context(unreadable)?;
                ensure!(
                    facts.is_file() && facts.len() <= limit,
                    "{} is not a file of at most {limit} bytes",
                    path.display()
                );
                self.wire.send_file(File::open(&path).with_context(unreadable)?, |_| Reply::Chunk)?;
                Reply::Done
            }
            Request::Put { run, path, executable } => {
                let stored = self.state.run(&run).and_then(|run| submit::put(&run, &path, executable, body));
                self.put_failure = self.put_failure.take().or(stored.err());
                return Ok(None);
            }
            Request::Submit(submission) => {
                self.put_failure.take().map_or(Ok(()), Err)?;
                submit::submit(&self.state, *submission, self.umask)?;
                Reply::Done
            }
            Request::Follow { run, offset, live } => self.follow(&self.state.run(&run)?, offset, live)?,
            Request::Unfollow | Request::Ack { .. } => return Ok(None),
            Request::Cancel { run } => submit::cancel(&self.state.run(&run)?)?,
            Request::Approve { run, approvals } => {
                submit::approve(&self.state.run(&run)?, &approvals)?;
                Reply::Done
            }
            Request::Hold { issue, approvals, policy } => self.hold(&issue, &approvals, &policy)?,
            Request::Restore { names, dismiss } => self.restore(&names, dismiss)?,
            Request::Clean { runs } => self.clean(runs)?,
        }))
    }

    fn inspect(&self, policy: &Policy) -> Result<HostReport> {
        finalize::settle(&self.state)?;
        let supervisor = machine::supervisor(policy);
        Ok(HostReport {
            machine: machine::describe(supervisor),
            linger: (supervisor == Supervisor::Systemd).then(machine::lingers),
            disk_free_mib: layout::free_bytes(self.state.path()).map(|bytes| bytes >> 20),
            survey: if policy.slurm.is_some() { Survey::default() } else { holders::survey(&self.state, policy) },
            forecast: policy.slurm.as_ref().map(slurm::forecast),
            debts: debts::all(&self.state)?,
            queue: queue::tickets(&self.state)?,
        })
    }

    fn hold(&self, issue: &str, approvals: &[Approval], policy: &Policy) -> Result<Reply> {
        let (mut done, mut problems) = (Vec::new(), Vec::new());
        for approval in approvals {
            let (name, gpus) = (approval.holder.label(), holders::survey(&self.state, policy).gpus);
            let cause = DebtCause::Hold { issue: issue.to_owned(), by: approval.by.clone() };
            match stop::stop(&self.state, policy, approval, stop::held_by(approval, &gpus), cause) {
                Ok(stop::Outcome::Stopped) => done.push(name),
                Ok(stop::Outcome::Stale) => {
                    problems.push(format!("{name} has changed since it was shown, so it was left alone"))
                }
                Err(error) => problems.push(format!("{name} was not stopped: {error:#}")),
            }
        }
        Ok(Reply::Settled { done, problems, debts: debts::all(&self.state)? })
    }

    fn restore(&self, names: &[String], dismiss: bool) -> Result<Reply> {
        let state = &self.state;
        let named = |debt: &Debt| {
            let spellings =
                [Some(debt.name.clone()), debt.holder.container.clone(), debt.holder.pid.map(|pid| pid.to_string())];
            let means =
                |name: &String| spellings.contains(&Some(name.clone())) || holders::unit::full_name(name) == debt.name;
            names.is_empty() || names.iter().any(means)
        };
        let (mut done, mut problems) = (Vec::new(), Vec::new());
        let lock = state.lock("debts")?;
        let chosen: Vec<Debt> = debts::all(state)?.into_iter().filter(named).collect();
        ensure!(names.is_empty() || !chosen.is_empty(), "nothing of that name is recorded as stopped");
        for debt in chosen {
            if dismiss {
                debts::forget(state, &debt)?;
                done.push(debt.name);
            } else if let Some(run) = debts::user_of_gpus(state, &debt, None)? {
                problems.push(format!("a run is using the GPU, so {} will be started when that run ends", debt.name));
                debts::record(state, &Debt { cause: DebtCause::Run { run }, ..debt })?;
            }
        }
        drop(lock);
        let idle = |debt: &Debt| debts::user_of_gpus(state, debt, None).is_ok_and(|run| run.is_none());
        for debts::Attempt { name, error } in debts::settle(state, |debt| named(debt) && idle(debt))? {
            match error {
                None => done.push(name),
                Some(error) => problems.push(format!("{name} is still stopped: {error}")),
            }
        }
        Ok(Reply::Settled { done, problems, debts: debts::all(state)? })
    }

    fn clean(&self, asked: Vec<String>) -> Result<Reply> {
        finalize::settle(&self.state)?;
        let (mut runs, mut bytes) = (Vec::new(), 0);
        for id in asked {
            let run = self.state.run(&id)?;
            if run.has_ended() {
                let files =
                    walkdir::WalkDir::new(&run.path).into_iter().flatten().filter(|entry| entry.file_type().is_file());
                bytes += files.filter_map(|entry| entry.metadata().ok()).map(|facts| facts.len()).sum::<u64>();
                fs::remove_dir_all(&run.path)?;
                runs.push(id);
            }
        }
        Ok(Reply::Cleaned { runs, bytes })
    }
}
