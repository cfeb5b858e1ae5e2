//! Ties a plan's revisions to commits, by asking the host's git.

use anyhow::Result;
use sha2::{Digest, Sha256};
use valctl_proto::message::{Reply, Request};
use valctl_proto::source::{Commit, UNPINNED, short};
use valctl_proto::word::Slot;

use crate::error::usage;
use crate::plan::Plan;
use crate::remote::link::{Link, Lost, unexpected};
use crate::terminal::say;

/// Sends a request that the host answers with commits. What git refuses is the user's to fix.
pub async fn ask(link: &mut Link, request: Request) -> Result<Vec<Commit>> {
    match link.call(request).await {
        Ok(Reply::Commits(commits)) => Ok(commits),
        Ok(other) => Err(unexpected(&other)),
        Err(error) if error.is::<Lost>() => Err(error),
        Err(error) => Err(usage(format!("{error:#}"))),
    }
}

/// Sees that the host has each commit. A revision that is tied already stays so, wherever its branch has moved.
/// The plan's uploads have to be in the store.
pub async fn pin(link: &mut Link, plan: &mut Plan) -> Result<()> {
    let mut revs: Vec<String> = plan.job.launches().filter_map(|launch| launch.rev.clone()).collect();
    revs.sort_unstable();
    revs.dedup();
    let Some(source) = &mut plan.job.source else { return Ok(()) };
    let wanted = |rev: &String| match source.commits.get(rev) {
        Some(commit) => commit.hash.clone(),
        None if rev == UNPINNED => "HEAD".into(),
        None => rev.clone(),
    };
    let commits =
        ask(link, Request::Revisions { repo: source.repo.clone(), revs: revs.iter().map(wanted).collect() }).await?;
    let mut warnings = Vec::new();
    for (rev, commit) in revs.into_iter().zip(commits) {
        if source.commits.contains_key(&rev) {
            continue;
        }
        if commit.lacks_changes {
            warnings.push(format!(
                "the clone has uncommitted changes, and commit {} runs without them",
                short(&commit.hash)
            ));
        }
        if let Some((other, _)) = source.commits.iter().find(|(_, known)| known.hash == commit.hash) {
            let other = if other == UNPINNED { "HEAD" } else { other };
            warnings.push(format!("`{other}` and `{rev}` are the same commit, {}", short(&commit.hash)));
        }
        source.commits.insert(rev, commit);
    }
    let uses_uploads = source.build.as_ref().is_some_and(|build| build.uses(Slot::Upload));
    let files = if uses_uploads { &plan.files[..] } else { &[] };
    let uploads: Vec<_> = files.iter().map(|file| (&file.path, &file.sha256)).collect();
    source.build_digest = hex::encode(Sha256::digest(serde_json::to_vec(&(&source.build, uploads))?));
    for warning in warnings {
        if !plan.warnings.contains(&warning) {
            say(&format!("warning: {warning}"));
            plan.warnings.push(warning);
        }
    }
    Ok(())
}
