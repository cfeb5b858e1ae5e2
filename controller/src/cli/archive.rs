//! `export` and `import`.

use std::path::Path;

use anyhow::Result;
use serde_json::json;

use super::args::Which;
use crate::app::App;
use crate::archive::{self, Arrival, Exported};
use crate::error::{Exit, usage};
use crate::text::{count, or_blank};
use crate::view::status::summary;

pub async fn export(app: &App, which: &Which, path: &Path) -> Result<Exit> {
    let store = app.store().await?;
    let chosen = super::results::choose(app, which).await?;
    let mut runs = Vec::new();
    if let Some(selection) = &chosen.runs {
        runs = store.runs(selection).await?;
    }
    if runs.is_empty() {
        return Err(usage("there is no such run to export; `valctl status` lists the runs"));
    }
    let asked_for = runs.len();
    let issue = chosen.runs.and_then(|selection| selection.issue);
    let exported = archive::export(store, runs, issue.as_deref(), path).await?;
    let mut data = serde_json::to_value(&exported)?;
    data["path"] = json!(path);
    app.show(data, || exported_text(&exported, asked_for, path))?;
    Ok(Exit::Done)
}

fn exported_text(exported: &Exported, asked_for: usize, path: &Path) -> String {
    let Exported { runs, outputs, masked_outputs, left_out, missing_outputs, bytes } = exported;
    let cited =
        if runs.len() > asked_for { format!(", {} that it cites", runs.len() - asked_for) } else { String::new() };
    let size = bytesize::ByteSize(*bytes);
    let outputs = count(*outputs, "output");
    let mut lines =
        vec![format!("Wrote {} ({size}): {}{cited} and {outputs}.", path.display(), count(asked_for, "run"))];
    if *masked_outputs > 0 {
        lines.push(format!("It has {} without the metadata.", count(*masked_outputs, "output")));
    }
    if !left_out.is_empty() {
        lines.push(format!("Left out for holding a secret, so not judged on import:\n  {}", left_out.join("\n  ")));
    }
    if *missing_outputs > 0 {
        lines.push(format!(
            "It lacks {} that the store has lost; `valctl host clean` fetches them again.",
            count(*missing_outputs, "output")
        ));
    }
    lines.push(
        "Names and secrets are masked as in a report. It holds whole logs and prompts, so read it before you post it."
            .into(),
    );
    lines.join("\n")
}

pub async fn import(app: &App, path: &Path) -> Result<Exit> {
    let store = app.store().await?;
    let mut listed = Vec::new();
    let mut lines = Vec::new();
    for Arrival { run, is_new, senders_verdict, is_outdated } in archive::import(store, path).await? {
        let mut entry = summary(&run);
        let id = run.id;
        entry["new"] = json!(is_new);
        entry["senders_verdict"] = json!(senders_verdict);
        entry["outdated"] = json!(is_outdated);
        listed.push(entry);
        let issue = run.issue.map(|issue| format!(", issue {issue}")).unwrap_or_default();
        let arrival = if is_new { "was imported" } else { "was here already" };
        let mut line = format!("Run {id} ({}{issue}) {arrival}: {}.", run.name, or_blank(run.verdict));
        if run.verdict != Some(senders_verdict) {
            line += &format!(" Its sender's verdict was {senders_verdict}.");
        }
        if is_outdated {
            line += &format!(
                " This archive has later notes or corrections. To take them, run `valctl remove {id}` and import again."
            );
        }
        lines.push(line);
    }
    app.show(json!({ "runs": listed }), || lines.join("\n"))?;
    Ok(Exit::Done)
}
