//! Answers one link, on standard input and output.

mod cancel;
mod clean;
mod follow;
mod job_watch;
mod owed;
mod submit;
mod wire;

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use sha2::{Digest, Sha256};
use valctl_proto::host::{Debt, HostReport, Policy, Supervisor, Survey};
use valctl_proto::message::{PROTOCOL, Reply, Request};

use super::finalize;
use crate::os::{files, listener, logind, machine};
use crate::source::Repository;
use crate::state::layout::State;
use crate::state::{artifact, queue};
use crate::supervisor::slurm;
use crate::{containers, holders, software};
use wire::Wire;

struct Session {
    state: State,
    wire: Wire,
    umask: u32,
    /// Why an upload failed, kept for the `Submit` that follows it.
    put_failure: Option<anyhow::Error>,
    /// What the workstation last said is stopped.
    remembered: Vec<Debt>,
}

pub fn serve(umask: u32, install_as: Option<&Path>) -> Result<()> {
    if let Some(path) = install_as {
        install(path)?;
    }
    let mut session =
        Session { state: State::of_account()?, wire: Wire::open()?, umask, put_failure: None, remembered: Vec::new() };
    session.wire.send(&Reply::Hello { protocol: PROTOCOL }, &[])?;
    loop {
        let (request, body) = match session.wire.receive() {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(()),
            read => read?,
        };
        let reply =
            session.answer(request, &body).unwrap_or_else(|error| Some(Reply::Error { message: format!("{error:#}") }));
        if let Some(reply) = reply {
            session.wire.send(&reply, &[])?;
        }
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
    Ok(files::sync_dir(path.parent().context("no folder")?)?)
}

fn names_in(dir: &Path) -> Vec<String> {
    let name = |path: PathBuf| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    files::entries(dir).into_iter().map(name).collect()
}

impl Session {
    fn answer(&mut self, request: Request, body: &[u8]) -> Result<Option<Reply>> {
        Ok(Some(match request {
            Request::Inspect { policy, remembered } => {
                self.remembered = remembered;
                Reply::Host(Box::new(self.inspect(&policy)?))
            }
            Request::Software { query } => Reply::Software(software::probe(&self.state, &query)),
            Request::Revisions { repo, revs } => {
                Reply::Commits(Repository::new(&self.state, &repo).commits(&self.state, &revs)?)
            }
            Request::History { repo, good, bad } => {
                Reply::Commits(Repository::new(&self.state, &repo).history(&good, &bad)?)
            }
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
            Request::ReadPart { path, from, bytes } => {
                use std::io::{Read, Seek, SeekFrom};
                let path = machine::path(&path);
                let unreadable = || format!("cannot read {} on the host", path.display());
                ensure!(fs::metadata(&path).with_context(unreadable)?.is_file(), "{} is not a file", path.display());
                let mut file = File::open(&path).with_context(unreadable)?;
                file.seek(SeekFrom::Start(from))?;
                self.wire.send_file(file.take(bytes), |_| Reply::Chunk)?;
                Reply::Done
            }
            Request::Put { run, path, executable } => {
                let stored = self.state.run(&run).and_then(|run| submit::put(&run, &path, executable, body));
                self.put_failure = self.put_failure.take().or(stored.err());
                return Ok(None);
            }
            Request::Submit(submission) => {
                if let Some(failure) = self.put_failure.take() {
                    return Err(failure);
                }
                submit::submit(&self.state, *submission, self.umask)?;
                Reply::Done
            }
            Request::Follow(following) => self.follow(following)?,
            Request::ListOutputs { run } => Reply::Outputs(names_in(&self.state.run(&run)?.file("artifacts"))),
            Request::Fetch { run, sha256 } => {
                self.send_output(&self.state.run(&run)?, &sha256, 0)?;
                Reply::Done
            }
            Request::Unfollow | Request::Ack { .. } => return Ok(None),
            Request::Cancel { run } => cancel::cancel(&self.state.run(&run)?)?,
            Request::Approve { run, approvals } => {
                submit::approve(&self.state.run(&run)?, &approvals)?;
                Reply::Done
            }
            Request::Screen { run, question, losers } => {
                crate::os::files::write_json(&self.state.run(&run)?.losers(question), &losers)?;
                Reply::Done
            }
            Request::Hold { issue, approvals, policy } => Reply::Settled(self.hold(&issue, &approvals, &policy)?),
            Request::Restore { names, dismiss, remembered } => {
                self.remembered = remembered;
                Reply::Settled(self.restore(&names, dismiss)?)
            }
            Request::Clean { journal_bytes } => clean::runs(&self.state, journal_bytes)?,
            Request::RemoveBuilds => clean::builds(&self.state)?,
        }))
    }

    fn inspect(&self, policy: &Policy) -> Result<HostReport> {
        let problems = finalize::settle(&self.state)?;
        let supervisor = machine::supervisor(policy);
        // Under Slurm it is the node's engine that counts.
        let engines = if policy.slurm.is_none() { &policy.engines[..] } else { &[] };
        Ok(HostReport {
            machine: machine::describe(supervisor),
            linger: (supervisor == Supervisor::Systemd).then(logind::lingers),
            at_logout: logind::at_logout(supervisor),
            disk_free_mib: files::free_bytes(self.state.path()).map(|bytes| bytes >> 20),
            survey: if policy.slurm.is_some() { Survey::default() } else { holders::survey(&self.state, policy) },
            forecast: policy.slurm.as_ref().map(slurm::forecast),
            debts: self.owed()?,
            problems,
            state_error: rustix::fs::access(self.state.path(), rustix::fs::Access::WRITE_OK)
                .err()
                .map(|error| format!("{} cannot be written ({})", self.state.path().display(), io::Error::from(error))),
            elsewhere: policy.urls.iter().filter(|url| listener::own_addresses(url).is_empty()).cloned().collect(),
            engine_error: engines
                .iter()
                .find_map(|engine| containers::check(engine).err())
                .map(|error| error.to_string()),
            queue: queue::tickets(&self.state)?,
        })
    }
}
