//! Checks out and builds each commit of a run, unless an earlier run has and has left it unchanged.
//!
//! Runs share a checkout. If one has changed a tracked file, the next checks out and builds afresh, or ends without a
//! result while another run still uses that checkout.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use valctl_proto::event::{Event, Failure, QueueReason, Role};
use valctl_proto::job::Launch;
use valctl_proto::software::Python;
use valctl_proto::source::{Commit, Source, build_name, short};
use valctl_proto::word::{Slot, Word};

use super::process::{self, Slots};
use super::{Runner, blocking};
use crate::software;
use crate::source::{CHECK_OUT, Repository, digest_of_changes};
use crate::state::layout::lock_file;

impl Runner {
    /// The folder that `{{source}}` stands for in this command.
    pub(super) fn checkout_of(&self, launch: &Launch) -> Option<PathBuf> {
        let source = self.job.source.as_ref()?;
        let commit = self.job.commit_of(launch)?;
        Some(Repository::new(&self.dir.state(), &source.repo).checkout(&commit.hash, &source.build_digest))
    }

    /// The packages of the virtual environments that builds have made.
    pub(super) fn built_pythons(&self) -> Vec<Python> {
        let mut pythons: Vec<Python> = Vec::new();
        for launch in self.job.launches().filter(|launch| launch.place.has_venv_in_source()) {
            let Some(source) = self.checkout_of(launch) else { continue };
            let Some(commit) = self.job.commit_of(launch) else { continue };
            let venv = Some(format!("commit {}", short(&commit.hash)));
            if pythons.iter().all(|known| known.venv != venv) {
                let mut place = launch.place.clone();
                let slots = Slots { source, ..Slots::default() };
                for word in place.workdir.iter_mut().chain(&mut place.venv) {
                    *word = Word::text(self.fill(word, &slots));
                }
                pythons.push(Python { venv, ..software::python(&place) });
            }
        }
        pythons
    }
}

/// Builds each commit of the run, and says whether all are built. It stops at the first build that fails.
pub async fn build_all(run: &'static Runner) -> Result<bool> {
    let Some(source) = &run.job.source else { return Ok(true) };
    let repository = Repository::new(&run.dir.state(), &source.repo);
    for commit in run.job.commits() {
        let folder = repository.checkout(&commit.hash, &source.build_digest);
        let mark = folder.with_extension("built");
        let _building = lock(&folder, source.build_timeout_s).await?;
        let in_use = lock_file(&folder.with_extension("used"))?;
        let reused = is_as_built(&folder, &mark).await;
        let mut error = None;
        if !reused {
            ensure!(
                !matches!(in_use.try_lock(), Err(TryLockError::WouldBlock)),
                "files of commit {} have been changed in its checkout, which another run is still using; \
                 launch again when that has ended, and it is built afresh",
                short(&commit.hash)
            );
            run.journal.push(Event::Queued { reason: QueueReason::Building(short(&commit.hash).to_owned()) });
            let _ = fs::remove_file(&mark);
            error = run.confirmed(build(run, source, commit, &repository.copy(), &folder).await?).await;
        }
        let is_built = error.is_none();
        if is_built && !reused {
            blocking(move || mark_as_built(&folder, &mark)).await?;
        }
        if is_built {
            // The lock lasts until the runner exits, so that no other run builds afresh under this one's servers.
            let _ = in_use.try_lock_shared();
            std::mem::forget(in_use);
        }
        run.journal.push(Event::BuildEnded { commit: commit.hash.clone(), error, reused });
        if !is_built {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Whether the commit has been built, and no run has changed its tracked files since.
async fn is_as_built(folder: &Path, mark: &Path) -> bool {
    let Ok(when_built) = fs::read_to_string(mark) else { return false };
    let folder = folder.to_owned();
    folder.is_dir() && blocking(move || digest_of_changes(&folder)).await.unwrap_or_default() == when_built
}

fn mark_as_built(folder: &Path, mark: &Path) -> std::io::Result<()> {
    // After a power cut, the mark must not be there without all that the build wrote.
    rustix::fs::syncfs(File::open(folder)?)?;
    fs::write(mark, digest_of_changes(folder).unwrap_or_default())
}

/// Waits for any other run that is building in this folder. On a file system without locks, it does not wait.
async fn lock(folder: &Path, timeout_s: f64) -> Result<File> {
    fs::create_dir_all(folder.parent().context("no folder")?)?;
    let file = lock_file(&folder.with_extension("lock"))?;
    let since = Instant::now();
    while matches!(file.try_lock(), Err(TryLockError::WouldBlock)) {
        ensure!(since.elapsed().as_secs_f64() < 2.0 * timeout_s, "another run's build of the same commit does not end");
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    Ok(file)
}

async fn build(
    run: &'static Runner,
    source: &'static Source,
    commit: &Commit,
    copy: &Path,
    folder: &Path,
) -> Result<Option<Failure>> {
    let remains = folder.to_owned();
    if remains.exists() {
        blocking(|| fs::remove_dir_all(remains)).await.context("cannot remove an unfinished or changed build")?;
    }
    let words = ["sh", "-c", CHECK_OUT, &copy.to_string_lossy()].map(Word::text);
    let argv = words.into_iter().chain([Word::slot(Slot::Source), Word::text(&commit.hash)]).collect();
    let check_out: &'static Launch = Box::leak(Box::new(Launch { argv, ..Launch::default() }));
    for launch in [check_out].into_iter().chain(&source.build) {
        let slots = Slots { source: folder.to_owned(), ..Slots::default() };
        let failure = match process::start(run, Role::Build(build_name(&commit.hash)), launch, &[], slots).await? {
            Ok(started) => started.finish(run, source.build_timeout_s).await?.failure,
            Err(failure) => Some(failure),
        };
        if failure.is_some() {
            return Ok(failure);
        }
    }
    Ok(None)
}
