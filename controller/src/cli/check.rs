//! `check`: writes a plan for one server, and launches it.

use std::collections::BTreeSet;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Args;
use serde_json::Value;
use valctl_conformance::CONTEXT_RANGE;
use valctl_proto::conformance::KINDS;
use valctl_proto::job::Kind;
use valctl_proto::shell_line;

use super::attendance::AttendanceArgs;
use super::results;
use crate::app::App;
use crate::document::{COMMAND_LINE, Document, suggestion};
use crate::error::{Exit, usage};
use crate::plan::check::{CheckPlan, Target};
use crate::plan::{Overrides, Purpose, StoredPlan};
use crate::run::served::Served;
use crate::run::start::{self, LaunchRequest};
use crate::store::RunLinks;
use crate::terminal::say;
use crate::text::credentials::MARKER;
use crate::text::listing;

#[derive(Args)]
pub struct Check {
    /// A server that is running, as the host reaches it
    #[arg(required_unless_present_any = ["command", "against"], conflicts_with = "command")]
    url: Option<String>,
    /// A command that starts a server, which is stopped afterwards
    #[arg(last = true)]
    command: Vec<String>,
    /// The server of this `valctl serve` run
    #[arg(long, value_name = "RUN", conflicts_with_all = ["url", "command", "host", "gpus", "cpu", "save"])]
    against: Option<String>,
    /// A host, or the first free one of A,B or label:NAME
    #[arg(long, default_value = "local")]
    host: String,
    /// The model to ask for. Default: the first that the server lists
    #[arg(long)]
    model: Option<String>,
    /// chat, completion, embedding, image, edit or speech. Default: the first of these that the server answers
    #[arg(long, value_parser = parse_kind)]
    kind: Option<Kind>,
    /// Run only these tests, and no benchmark
    #[arg(long, value_name = "TEST,...", value_delimiter = ',', value_parser = parse_test)]
    only: Vec<String>,
    /// Test prompts up to this many tokens, however long that takes. Default: as far as a minute or two allow
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(i64::from(*CONTEXT_RANGE.start())..=i64::from(*CONTEXT_RANGE.end())))]
    max_context: Option<u32>,
    /// A field for every request, such as voice=alloy or num_inference_steps=4
    #[arg(long = "param", value_name = "NAME=VALUE", value_parser = parse_param)]
    params: Vec<(String, Value)>,
    /// The variable here that holds the server's key
    #[arg(long, value_name = "NAME")]
    api_key_env: Option<String>,
    /// The host's cards that the server uses. Default: 0, or as many as the command asks for
    #[arg(long, value_name = "N,...", value_delimiter = ',')]
    gpus: Option<Vec<u32>>,
    /// The server is meant to use no GPU
    #[arg(long, conflicts_with = "gpus")]
    cpu: bool,
    /// Also write the plan to this new file, to grow it
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
    /// Groups runs for `results` and `report`
    #[arg(long)]
    issue: Option<String>,
    #[command(flatten)]
    attendance: AttendanceArgs,
}

fn parse_kind(text: &str) -> Result<Kind, String> {
    let known = KINDS.into_iter().find(|kind| text.trim().eq_ignore_ascii_case(&kind.to_string()));
    known.ok_or_else(|| format!("there are tests for {}", listing(&KINDS.map(|kind| kind.to_string()))))
}

fn parse_test(text: &str) -> Result<String, String> {
    let name = text.trim().to_lowercase();
    let known = valctl_conformance::names(None);
    if known.contains(&name.as_str()) { Ok(name) } else { Err(suggestion(&name, known)) }
}

/// A value that is JSON is taken as that, and any other as text.
fn parse_param(text: &str) -> Result<(String, Value), String> {
    let (name, value) =
        text.split_once('=').filter(|(name, _)| !name.trim().is_empty()).ok_or("write it as NAME=VALUE")?;
    let value: Value = serde_json::from_str(value).unwrap_or_else(|_| value.into());
    if toml::Value::try_from(&value).is_err() {
        return Err("a value cannot have a null, or a whole number over 63 bits; leave that out".into());
    }
    Ok((name.trim().to_owned(), value))
}

impl Check {
    fn plan(&self, is_local: bool) -> Result<CheckPlan> {
        let model = self.model.iter().map(|model| ("model".to_owned(), model.as_str().into()));
        Ok(CheckPlan {
            target: self.url.clone().map_or_else(|| Target::Command(self.command.clone()), Target::Url),
            host: self.host.clone(),
            // A pasted command's paths are relative to the folder that it was typed in.
            workdir: if is_local { Some(std::env::current_dir()?.to_string_lossy().into_owned()) } else { None },
            devices: if self.cpu { Some(Vec::new()) } else { self.gpus.clone() },
            api_key_env: self.api_key_env.clone(),
            params: model.chain(self.params.clone()).collect(),
            serves: self.kind,
            tests: self.only.clone(),
            max_context: self.max_context,
        })
    }
}

fn resolve(plan: &CheckPlan) -> Result<StoredPlan> {
    let document = Document { path: COMMAND_LINE.into(), text: plan.text().map_err(usage)? };
    StoredPlan::of(document, Overrides::default(), Purpose::Run)
}

pub async fn check(app: &App, mut check: Check) -> Result<Exit> {
    if let Some(file) = check.url.as_ref().filter(|url| Path::new(url).is_file()) {
        return Err(usage(format!(
            "{file} is a file, and `check` takes an address; for a plan: valctl plan check {file}"
        )));
    }
    let mut served = None;
    let hosts = match &check.against {
        Some(name) => {
            let served = served.insert(Served::find(app, name).await?);
            check.url = Some(served.serving.url.clone());
            check.host.clone_from(&served.run.host);
            vec![app.host_of(&served.run)]
        }
        None => app.hosts(std::slice::from_ref(&check.host))?,
    };
    let mut plan = check.plan(hosts.iter().all(|host| host.is_local()))?;
    let mut stored = resolve(&plan)?;
    if let Some(served) = &served {
        stored.plan.adopt_server_of(&served.plan);
        served.admit(app, &mut stored.plan).await?;
    }
    super::plan::warn(&stored.plan);
    stored.plan.issue = check.issue.as_ref().map(|issue| issue.trim().to_owned());
    if let Some(path) = &check.save {
        super::plan::write_new(path, &stored.source, "--save PATH")?;
        let variables: BTreeSet<String> = MARKER.captures_iter(&stored.source).map(|found| found[1].into()).collect();
        if !variables.is_empty() {
            let variables = listing(&Vec::from_iter(variables));
            say(&format!(
                "note: the saved plan has a marker in place of each secret; to launch it, export {variables}"
            ));
        }
    }

    let attendance = check.attendance.into();
    let run =
        start::launch(app, &hosts, LaunchRequest { stored: &stored, links: RunLinks::default(), attendance }).await?;
    if let Some(path) = &check.save {
        // The server's kind is known now, so the plan needs no benchmark for the others.
        plan.serves = run.result.cases().find_map(|(_, case)| Some(case.service.as_ref()?.kind)).or(plan.serves);
        if let Ok(narrowed) = resolve(&plan) {
            std::fs::File::create(path)?.write_all(narrowed.source.as_bytes())?;
        }
        say(&format!("Wrote the plan. To run it again: valctl launch {}", shell_line(&[path.to_string_lossy()])));
    }
    results::conclude(app, vec![run], &[], attendance)
}
