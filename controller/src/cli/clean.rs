//! `host clean`: deletes a run from its host only once its journal and every output are verified here.

use std::collections::BTreeMap;

use anyhow::Result;
use serde_json::json;
use valctl_proto::message::{Reply, Request};

use crate::app::App;
use crate::error::Exit;
use crate::remote::follow::Downloads;
use crate::remote::link::{Link, unexpected};
use crate::run::catch_up::visit;
use crate::store::{RunRecord, Selection, Store};
use crate::text::count;

pub async fn clean(app: &App, name: Option<&str>, keep_builds: bool) -> Result<Exit> {
    let host = app.host(name)?;
    let store = app.store().await?;
    store.check_writable()?;
    let (mut link, _) = visit(app, &host, host.policy()).await?;
    let mut runs = store.runs(&Selection { host: Some(host.name.clone()), ..Selection::default() }).await?;
    runs.retain(|run| run.state.has_ended() && !run.cleaned);
    let mut journal_bytes = BTreeMap::from_iter(store.removed_runs_on(&host.name).await?);
    let mut doubts = BTreeMap::new();
    for run in &runs {
        match doubt(store, &mut link, run).await? {
            Some(doubt) => drop(doubts.insert(run.id, doubt)),
            None => drop(journal_bytes.insert(run.uuid.clone(), run.cursor.offset)),
        }
    }
    store.sync().await?;
    let reply = link.call(Request::Clean { journal_bytes }).await?;
    let Reply::Cleaned { runs: removed, bytes, left } = reply else { return Err(unexpected(&reply)) };
    store.mark_cleaned(&removed).await?;

    let ids: Vec<i64> = runs.iter().filter(|run| removed.contains(&run.uuid)).map(|run| run.id).collect();
    let size = bytesize::ByteSize(bytes);
    let mut text =
        format!("Removed {} ({size}) from {}. The evidence stays here.", count(removed.len(), "run"), host.name);
    let builds = if keep_builds { Builds::default() } else { remove_builds(&mut link).await? };
    if builds.bytes > 0 {
        text += &format!("\nRemoved {} ({}).", count(builds.removed, "build"), bytesize::ByteSize(builds.bytes));
    } else if builds.kept > 0 {
        text += &format!("\nKept {}: a run that has not ended may need them.", count(builds.kept, "build"));
    }
    let mut kept = Vec::new();
    for run in runs.iter().filter(|run| left.contains(&run.uuid)) {
        let reason = doubts.get(&run.id).copied().unwrap_or("the host has more of it than is stored here");
        text += &format!("\nKept run {}: {reason}. Its folder there is valctl/runs/{}.", run.id, run.uuid);
        kept.push(json!({ "run": run.id, "reason": reason }));
    }
    app.show(json!({ "host": host.name, "removed": ids, "bytes": bytes, "kept": kept, "builds": builds }), || text)?;
    Ok(Exit::Done)
}

/// What became of a host's builds.
#[derive(Default, serde::Serialize)]
struct Builds {
    removed: usize,
    /// The size of those that were removed.
    bytes: u64,
    kept: usize,
}

async fn remove_builds(link: &mut Link) -> Result<Builds> {
    match link.call(Request::RemoveBuilds).await? {
        Reply::BuildsRemoved { count, bytes, kept } => Ok(Builds { removed: count, bytes, kept }),
        other => Err(unexpected(&other)),
    }
}

/// Why the host's copy is still needed. Outputs that the store has lost are fetched again first.
async fn doubt(store: &Store, link: &mut Link, run: &RunRecord) -> Result<Option<&'static str>> {
    let Some(mut digests) = store.outputs_of_whole_journal(run).await? else {
        return Ok(Some("its journal is not whole here"));
    };
    match link.call(Request::ListOutputs { run: run.uuid.clone() }).await? {
        Reply::Outputs(on_the_host) => digests.extend(on_the_host),
        other => return Err(unexpected(&other)),
    }
    let limit = store.plan(run.id).await?.plan.job.limits.reply_bytes;
    let mut downloads = Downloads::new(store.artifacts.clone(), run.id, limit);
    let mut doubt = None;
    for sha256 in digests.into_iter().filter(|sha256| store.artifacts.find_intact(sha256).is_none()) {
        link.send(&Request::Fetch { run: run.uuid.clone(), sha256: sha256.clone() }, &[]).await?;
        while let (Reply::Artifact { sha256, last }, piece) = link.receive().await? {
            downloads.add(sha256, &piece, last)?;
            downloads.count(piece.len());
        }
        if store.artifacts.find_intact(&sha256).is_none() {
            doubt = Some("an output is missing or damaged both here and there");
        }
    }
    Ok(doubt)
}
