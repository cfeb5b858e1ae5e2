//! `serve`: starts a plan's server as a run of its own, and returns once it is ready.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use clap::Args;
use serde_json::json;
use valctl_proto::shell_line;

use super::args::assignment;
use super::results;
use crate::app::App;
use crate::config::Host;
use crate::error::{Exit, usage};
use crate::plan::{Overrides, Purpose, StoredPlan};
use crate::run::attend::Attendance;
use crate::run::served::{self, KeptServer};
use crate::run::start::{self, LaunchRequest};
use crate::store::RunLinks;
use crate::terminal::say;

const LONGEST: Duration = Duration::from_secs(7 * 24 * 3600);

#[derive(Args)]
pub struct Serve {
    /// The plan whose server is started. Its steps run first, and its cases are not sent
    plan: PathBuf,
    /// Which variant, if the plan has several
    #[arg(long, value_name = "NAME")]
    variant: Option<String>,
    /// How long the server stays once it is ready, up to 7 days
    #[arg(long = "for", value_name = "TIME", default_value = "2h", value_parser = parse_time)]
    time: Duration,
    /// Set a var; may be repeated
    #[arg(long = "var", value_name = "K=V", value_parser = assignment)]
    vars: Vec<(String, String)>,
    /// A host, or the first free one of A,B or label:NAME. Default: as for launch
    #[arg(long = "host", value_name = "HOST")]
    hosts: Vec<String>,
    /// If the GPU is held, wait for it instead of exiting with 3
    #[arg(long)]
    wait: bool,
}

fn parse_time(text: &str) -> Result<Duration, &'static str> {
    let time = humantime::parse_duration(&text.trim().to_lowercase()).map_err(|_| "write it like 30m or 2h")?;
    if time.is_zero() || time > LONGEST { Err("give more than 0s, and at most 7 days") } else { Ok(time) }
}

/// The command that brings the server's port to this machine.
fn tunnel(host: &Host, url: &str) -> String {
    let port = url.rsplit(':').next().unwrap_or_default();
    let mut words = vec!["ssh".to_owned()];
    if let Some(config) = &host.address.ssh_config {
        words.extend(["-F".to_owned(), config.to_string_lossy().into_owned()]);
    }
    words.extend(["-N".into(), "-L".into(), format!("{port}:127.0.0.1:{port}"), host.address.target.clone()]);
    shell_line(&words)
}

/// The command that launches the same variant of the same plan.
fn launch_line(plan: &Path, overrides: &Overrides) -> String {
    let mut words = vec!["valctl".to_owned(), "launch".to_owned(), plan.to_string_lossy().into_owned()];
    words.extend(overrides.variants.iter().flat_map(|name| ["--variant".to_owned(), name.clone()]));
    words.extend(overrides.vars.iter().flat_map(|(name, value)| ["--var".to_owned(), format!("{name}={value}")]));
    shell_line(&words)
}

pub async fn serve(app: &App, serve: Serve) -> Result<Exit> {
    let variants = Vec::from_iter(serve.variant);
    let overrides = Overrides { vars: serve.vars.into_iter().collect(), variants, ..Overrides::default() };
    let mut stored = StoredPlan::load(&serve.plan, overrides, Purpose::Run)?;
    super::plan::warn(&stored.plan);
    stored.plan.serve_for(serve.time)?;
    let hosts = app.hosts(if serve.hosts.is_empty() { &stored.plan.hosts } else { &serve.hosts })?;
    if let Some(host) = hosts.iter().find(|host| host.settings.scheduler.is_some()) {
        return Err(usage(format!(
            "host {}: under Slurm, no other job could reach the server; use `launch`",
            host.name
        )));
    }
    let attendance = Attendance { detach: false, wait: serve.wait };
    let request = LaunchRequest { stored: &stored, links: RunLinks::default(), attendance };
    let attended = start::launch(app, &hosts, request).await?;
    let store = app.store().await?;
    let run = store.run(attended.result.id).await?;
    let Some(serving) = KeptServer::of(store, &run).await? else {
        return results::conclude(app, vec![attended], &[], attendance);
    };
    let id = run.id;
    if let Some(step) = served::failed_step(store, &run).await? {
        say(&format!("warning: step {step} did not pass; see `valctl results {id}`"));
    }
    let host = app.host_of(&run);
    let tunnel = (!host.is_local()).then(|| tunnel(&host, &serving.url));
    let mut text = format!("Run {id} on {} is {}.\n", host.name, serving.text());
    text.extend(tunnel.iter().map(|line| format!("  Reach it here:  {line}\n")));
    text += &format!("  Send it cases:  {} --against {id}\n", launch_line(&serve.plan, &stored.overrides));
    text += &format!("  Check it:       valctl check --against {id}\n  End it:         valctl cancel {id}\n");
    let shown = json!({ "run": id, "url": serving.url, "left_s": serving.left_s, "host": host.name, "tunnel": tunnel });
    app.show(shown, || text)?;
    Ok(Exit::Done)
}
