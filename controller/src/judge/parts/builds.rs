//! The commits that a run's commands ran at, and whether each was built.

use valctl_proto::job::Launch;
use valctl_proto::source::{UNPINNED, build_name, short};

use crate::judge::Judge;
use crate::model::{Build, Error, Revision};

impl Judge<'_> {
    pub fn revision(&self, launch: &Launch) -> Option<Revision> {
        let commit = self.plan().job.commit_of(launch)?;
        let rev = launch.rev.clone().filter(|rev| rev != UNPINNED);
        Some(Revision { rev, commit: commit.hash.clone(), subject: commit.subject.clone() })
    }

    pub fn builds(&self) -> Vec<Build> {
        let mut builds = Vec::new();
        for commit in self.plan().job.commits() {
            if let Some(facts) = self.evidence.builds.get(&build_name(&commit.hash)).filter(|facts| facts.ended) {
                let error = facts.failure.as_ref().map(|failure| failure.error(&[]));
                builds.push(Build { commit: commit.hash.clone(), reused: facts.reused, error });
            }
        }
        builds
    }

    /// Whether a build failed, in which case nothing else has run.
    pub fn has_failed_build(&self) -> bool {
        self.evidence.builds.values().any(|build| build.failure.is_some())
    }

    /// The error of the build that a command needs. No `allow_failure` covers it.
    pub fn build_error(&self, launch: &Launch) -> Option<Error> {
        let hash = &self.plan().job.commit_of(launch)?.hash;
        let error = self.evidence.builds.get(&build_name(hash))?.failure.as_ref()?.error(&[]);
        Some(Error {
            message: format!("did not build at commit {}: the build {}", short(hash), error.message),
            ..error
        })
    }
}
