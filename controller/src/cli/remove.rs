//! `remove` and `prune`.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;
use bytesize::ByteSize;
use serde_json::json;

use crate::app::App;
use crate::error::{Exit, usage};
use crate::run::catch_up;
use crate::store::{Removal, Selection};
use crate::terminal::say;
use crate::text::{count, listing};

/// The most runs that the text lists. The JSON lists them all.
const MAX_LISTED: usize = 20;

/// Removes the named runs. It is an error if a run that was asked for stays.
pub async fn remove(app: &App, names: &[String], dry_run: bool) -> Result<Exit> {
    let mut wanted = BTreeSet::new();
    for name in names {
        wanted.insert(app.store().await?.find_run(name).await?.id);
    }
    let removal = carry_out(app, &wanted, dry_run).await?;
    Ok(if removal.kept.is_empty() { Exit::Done } else { Exit::Usage })
}

pub async fn prune(app: &App, older_than: Duration, dry_run: bool) -> Result<Exit> {
    let age =
        chrono::TimeDelta::from_std(older_than).map_err(|_| usage("that age is too great; give one such as 90d"))?;
    let runs = app.store().await?.runs(&Selection::default()).await?;
    let old = runs.iter().filter(|run| chrono::Utc::now() - run.created_at >= age);
    carry_out(app, &old.map(|run| run.id).collect(), dry_run).await?;
    Ok(Exit::Done)
}

async fn carry_out(app: &App, wanted: &BTreeSet<i64>, dry_run: bool) -> Result<Removal> {
    let store = app.store().await?;
    store.check_writable()?;
    // Which run `last-pass` cites is known only once the run that names it is judged.
    catch_up::judge_apart(store, &Selection::default()).await?;
    let before = store.size();
    let removal = if dry_run { store.plan_removal(wanted).await? } else { store.remove(wanted).await? };
    let ids: Vec<i64> = removal.removed.iter().map(|run| run.id).collect();
    let (files, bytes) = if dry_run {
        store.files_only_of(&ids).await?
    } else {
        let files = store.delete_unused_files().await?;
        if let Err(error) = store.shrink().await {
            say(&format!("warning: the database was not made smaller, and will reuse its free room ({error:#})"));
        }
        (files, before.saturating_sub(store.size()))
    };
    let kept = Vec::from_iter(removal.kept.iter().map(|(run, reason)| json!({ "run": run, "reason": reason })));
    let data = json!({ "dry_run": dry_run, "removed": ids, "kept": kept, "files": files, "bytes": bytes, "store_bytes": store.size() });
    app.show(data, || text(&removal, files, bytes, dry_run))?;
    Ok(removal)
}

fn text(Removal { removed, kept }: &Removal, files: usize, bytes: u64, dry_run: bool) -> String {
    let numbers = Vec::from_iter(removed.iter().map(|run| run.id.to_string()));
    let which =
        if (1..=MAX_LISTED).contains(&numbers.len()) { format!(" ({})", listing(&numbers)) } else { String::new() };
    let what = format!("{}{which} and {}", count(removed.len(), "run"), count(files, "file"));
    let size = ByteSize(bytes);
    let mut lines = vec![match dry_run {
        true => format!("Would remove {what}, freeing {size} and their part of the database. Nothing was changed."),
        false => format!("Removed {what}, freeing {size}."),
    }];
    lines.extend(kept.iter().take(MAX_LISTED).map(|(run, reason)| format!("Run {run} stays: {reason}.")));
    if kept.len() > MAX_LISTED {
        lines.push(format!("{} more stay; --json lists them.", kept.len() - MAX_LISTED));
    }
    let hosts: BTreeSet<&String> = removed.iter().filter(|run| !run.cleaned && !dry_run).map(|run| &run.host).collect();
    lines.extend(hosts.iter().map(|host| format!("To delete the host's own copies: valctl host clean {host}")));
    lines.join("\n")
}
