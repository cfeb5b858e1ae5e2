//! `init`, `plan check` and `plan show`.

use std::collections::HashSet;
use std::fmt::Write as _;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Result;
use indexmap::IndexMap;
use serde_json::{Value, json};
use valctl_proto::job::{Amount, Job, Launch, Variant};
use valctl_proto::shell_line;
use valctl_proto::source::UNPINNED;

use super::args::PlanArgs;
use crate::app::App;
use crate::error::{Exit, usage};
use crate::plan::{Bound, Overrides, Plan, Purpose, StoredPlan};
use crate::terminal::say;
use crate::text::count;
use crate::view::first_request::FirstRequest;

pub fn init(app: &App, path: Option<PathBuf>, demo: bool) -> Result<Exit> {
    let (name, text) = if demo {
        ("demo.toml", include_str!("../../plans/demo.toml"))
    } else {
        ("serve.toml", include_str!("../../plans/serve.toml"))
    };
    let path = path.map_or_else(|| name.into(), |path| if path.is_dir() { path.join(name) } else { path });
    let shown = shell_line(&[path.to_string_lossy()]);
    write_new(&path, text, "valctl init PATH")?;
    let next = if demo {
        format!("valctl launch {shown}")
    } else {
        format!("set its `venv` and `command`, then: valctl launch {shown} --host HOST")
    };
    app.show(json!({ "path": path }), || format!("Wrote {shown}\nNext: {next}"))?;
    Ok(Exit::Done)
}

/// Writes a plan, and overwrites nothing. `how` is the way to name another file.
pub fn write_new(path: &Path, text: &str, how: &str) -> Result<()> {
    let shown = shell_line(&[path.to_string_lossy()]);
    let written = std::fs::File::create_new(path).and_then(|mut file| file.write_all(text.as_bytes()));
    written.map_err(|error| match error.kind() {
        std::io::ErrorKind::AlreadyExists => {
            usage(format!("{shown} exists, and was left as it is; name another file: {how}"))
        }
        _ => usage(format!("cannot write {shown}: {error}")),
    })
}

impl PlanArgs {
    pub fn overrides(&self) -> Overrides {
        Overrides {
            vars: self.vars.iter().cloned().collect(),
            variants: self.variants.clone(),
            cases: self.cases.clone(),
            rounds: self.rounds,
            ..Overrides::default()
        }
    }
}

fn line(launch: &Launch) -> String {
    let env: String =
        launch.env.iter().map(|(name, value)| format!("{name}={} ", shell_line(&[value.shown()]))).collect();
    env + &shell_line(&launch.shown())
}

fn rev(variant: &Variant) -> Option<&str> {
    variant.launches().next()?.rev.as_deref().map(|rev| if rev == UNPINNED { "HEAD" } else { rev })
}

pub fn warn(plan: &Plan) {
    for warning in &plan.warnings {
        crate::terminal::say(&format!("warning: {warning}"));
    }
}

pub async fn show(app: &App, name: &str) -> Result<Exit> {
    let store = app.store().await?;
    let id = store.find_run(name).await?.id;
    let source = store.plan(id).await?.source;
    if store.judgement(id).await?.is_some_and(|run| run.corrections.iter().any(|correction| correction.edited_plan)) {
        say(&format!(
            "warning: run {id} has since been judged under an edited plan; `valctl report {id}` lists what changed"
        ));
    }
    app.show(json!({ "run": id, "source": source }), || source.clone())?;
    Ok(Exit::Done)
}

pub fn check(app: &App, args: &PlanArgs) -> Result<Exit> {
    let mut stored = StoredPlan::load(&args.plan, args.overrides(), Purpose::Run)?;
    // A file of prompts may hold one of the plan's secrets.
    stored.conceal()?;
    let plan = stored.plan;
    let first_requests = first_requests(&plan);
    warn(&plan);
    let job = &plan.job;
    let steps: Vec<_> =
        job.steps.iter().map(|step| json!({ "name": step.name, "argv": step.launch.shown() })).collect();
    let variants: Vec<_> = job.variants.iter().map(|variant| variant_json(job, variant)).collect();
    let data = json!({
        "plan": plan.name,
        "issue": plan.issue,
        "rounds": job.rounds,
        "steps": steps,
        "variants": variants,
        "first_requests": first_requests,
        "warnings": plan.warnings,
    });
    app.show(data, || text(&plan, &first_requests))?;
    Ok(Exit::Done)
}

/// By the name of each case, as the first variant that serves it sends it. A matrix has only its first cell's.
fn first_requests(plan: &Plan) -> IndexMap<&str, FirstRequest> {
    let mut requests = IndexMap::new();
    let mut seen = HashSet::new();
    for variant in plan.job.variants.iter().filter(|variant| variant.server.is_some()) {
        for task in &variant.tasks {
            let is_first = seen.insert(plan.rules.cases.get(&task.case).map(|rules| &rules.cell.base));
            if is_first && let Some(case) = plan.job.case_for(&variant.name, &task.case) {
                requests.extend(FirstRequest::of(plan, &case).map(|request| (task.case.as_str(), request)));
            }
        }
    }
    requests
}

fn variant_json(job: &Job, variant: &Variant) -> Value {
    let mut cases = Vec::new();
    for task in &variant.tasks {
        let samples = job.case(&task.case).and_then(|case| case.count(task.repeat));
        let argv = task.launch.as_ref().or(task.client.as_ref()).map(Launch::shown);
        cases.push(json!({ "name": task.case, "samples": samples, "argv": argv }));
    }
    let launch = variant.launches().next();
    let env = launch.map(|launch| Value::from_iter(launch.env.iter().map(|(name, value)| (name, value.shown()))));
    json!({
        "name": variant.name,
        "rev": rev(variant),
        "argv": launch.map(Launch::shown),
        "env": env,
        "url": variant.url(),
        "devices": variant.devices,
        "cases": cases,
    })
}

fn text(plan: &Plan, first_requests: &IndexMap<&str, FirstRequest>) -> String {
    let job = &plan.job;
    let mut out = format!(
        "Plan {} is valid: {}, {}, {}.\n",
        plan.name,
        count(job.steps.len(), "step"),
        count(job.variants.len(), "variant"),
        count(job.cases.len(), "case")
    );
    if let Some(rank) = &plan.rules.rank {
        let again = count(job.rounds as usize - 1, "more round");
        let _ = writeln!(out, "Each variant starts once, and the leaders by `{}` get {again}.", rank.by);
    } else if job.rounds > 1 {
        let _ = writeln!(out, "Each variant starts {} times, in alternating order.", job.rounds);
    }
    if let Some(source) = &job.source {
        let _ = writeln!(out, "\nsource {}", source.repo.shown());
        out.extend(source.build.iter().map(|build| format!("  $ {}\n", line(build))));
    }
    for step in &job.steps {
        let _ = writeln!(out, "\nstep {}\n  $ {}", step.name, line(&step.launch));
    }
    for variant in &job.variants {
        let _ = writeln!(
            out,
            "\nvariant {}{}",
            variant.name,
            rev(variant).map(|rev| format!(", at {rev}")).unwrap_or_default()
        );
        if variant.server.is_some() {
            for launch in variant.launches() {
                out += &format!("  $ {}\n", line(launch));
            }
        }
        if let Some(url) = variant.url() {
            out += &format!("  already running at {url}\n");
        }
        if !variant.params.is_empty() {
            let _ = writeln!(out, "  with params {}", json!(variant.params));
        }
        for (task, case) in variant.tasks.iter().filter_map(|task| Some((task, job.case(&task.case)?))) {
            let amount = match (&case.search, case.amount) {
                (Some(search), _) => format!("a search over {} from {} to {}", search.key, search.low, search.high),
                _ if case.conformance.is_some() => "the conformance tests".to_owned(),
                (None, Amount::Seconds(seconds)) => format!("{seconds} s of requests"),
                (None, _) => count(case.count(task.repeat).unwrap_or(0) as usize, "sample"),
            };
            let warmups = if case.warmup > 0 && task.launch.is_none() {
                format!(" after {}", count(case.warmup as usize, "warm-up"))
            } else {
                String::new()
            };
            let _ = writeln!(out, "  case {}: {amount}{warmups}", case.name);
            if let Some(launch) = task.launch.as_ref().or(task.client.as_ref()) {
                out += &format!("    $ {}\n", line(launch));
            }
        }
    }
    for (case, request) in first_requests {
        let _ = writeln!(out, "\nfirst request of case {case}\n  {}", request.line());
    }
    let compares = plan.rules.compares.iter().filter(|compare| job.variant(&compare.candidate).is_some());
    for (index, compare) in compares.enumerate() {
        if index == 0 {
            out.push('\n');
        }
        out += &format!("compare {} against {}", compare.candidate, compare.baseline.label());
        for limit in &compare.limits {
            let sign = if limit.bound == Bound::Min { ">=" } else { "<=" };
            out += &format!(", {} {sign} {}", limit.metric, limit.value);
        }
        out.push('\n');
    }
    out
}
