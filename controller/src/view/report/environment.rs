//! The hardware and software that a report's runs had, and where it differs from the plan's pins.

use indexmap::{IndexMap, IndexSet};
use valctl_proto::container::Image;
use valctl_proto::host::Gpu;
use valctl_proto::job::Kind;
use valctl_proto::software::{Python, Software};
use valctl_proto::source::short;

use crate::judge::parts::pins::NOTABLE;
use crate::judge::runs::combine::Group;
use crate::model::{FindingKind, RunResult};
use crate::plan::engines;
use crate::text::{Table, count, listing, time_span};
use crate::view::Block;
use crate::view::host::driver_text;

/// The line under the verdict names up to so many engines and models.
const NAMED: usize = 4;

/// Whether a variable only says where things are or how to fetch them, and not how a model runs.
pub fn is_incidental(name: &str) -> bool {
    name.starts_with("HF_")
        || name == "CUDA_DEVICE_ORDER"
        || ["_VISIBLE_DEVICES", "_HOME", "_PATH", "_DIR", "_ROOT", "_CACHE", "_HOST", "_IP"]
            .iter()
            .any(|end| name.ends_with(end))
}

/// What the servers said of themselves, and what they got from the login without the plan asking.
fn of_the_servers(run: &RunResult, group: &Group) -> Vec<(String, String)> {
    let mut engines = IndexMap::<&str, IndexSet<&str>>::new();
    let mut models = IndexMap::<&str, IndexSet<&str>>::new();
    let drafts = Vec::from_iter(run.variants.iter().map(|variant| engines::draft_model(&variant.argv)));
    let mut draft_models = IndexMap::<&str, IndexSet<&str>>::new();
    for (variant, draft) in run.variants.iter().zip(&drafts) {
        if let Some(draft) = draft {
            draft_models.entry(draft).or_default().insert(&variant.name);
        }
        if let Some(engine) = &variant.engine {
            engines.entry(engine).or_default().insert(&variant.name);
        }
        for model in variant.cases.iter().filter_map(|case| case.model.as_ref()) {
            models.entry(model).or_default().insert(&variant.name);
        }
    }
    let said = |found: IndexMap<&str, IndexSet<&str>>| {
        let whose = |(value, variants): (&&str, &IndexSet<&str>)| match variants.len() == run.variants.len() {
            true => value.to_string(),
            false => format!("{value} ({})", Vec::from_iter(variants.iter().copied()).join(", ")),
        };
        found.iter().map(whose).collect::<Vec<_>>().join("; ")
    };
    let all = run.steps.iter().map(|step| &step.env).chain(run.variants.iter().map(|variant| &variant.env)).flatten();
    let ambient = all.filter(|(name, _)| !group.own_env.contains(*name) && !is_incidental(name));
    let ambient: IndexSet<String> = ambient.map(|(name, value)| format!("`{name}={value}`")).collect();
    let facts = [
        ("Engine", said(engines)),
        ("Model", said(models)),
        ("Draft model", said(draft_models)),
        ("Set by the login", Vec::from_iter(ambient).join(" ")),
    ];
    facts.into_iter().filter(|(_, value)| !value.is_empty()).map(|(name, value)| (name.to_owned(), value)).collect()
}

fn card(gpu: &Gpu) -> String {
    let mut parts = vec![gpu.name.clone()];
    parts.extend(gpu.total_mib.map(|mib| format!("{mib} MiB")));
    if gpu.unified {
        parts.push("unified memory".into());
    }
    parts.extend(gpu.compute_capability.as_ref().map(|level| format!("compute capability {level}")));
    parts.extend(gpu.handicaps.iter().map(|handicap| format!("with {handicap}")));
    parts.join(", ")
}

/// Lists the cards, with equal ones counted: "2 x NVIDIA H100, 81559 MiB".
fn cards(gpus: &[Gpu]) -> String {
    if gpus.is_empty() {
        return "none used".into();
    }
    let mut counts: IndexMap<String, usize> = IndexMap::new();
    for gpu in gpus {
        *counts.entry(card(gpu)).or_default() += 1;
    }
    let counted = |(card, times): (String, usize)| if times > 1 { format!("{times} x {card}") } else { card };
    counts.into_iter().map(counted).collect::<Vec<_>>().join("; ")
}

/// Each component of a run's environment, with what was found of it.
fn facts(run: &RunResult, group: &Group) -> Vec<(String, String)> {
    let environment = &run.environment;
    let mut facts = vec![("GPU".to_owned(), cards(&environment.gpus))];
    if let Some(driver) = &environment.driver
        && !environment.gpus.is_empty()
    {
        facts.push(("Driver".into(), driver_text(driver, &environment.cuda)));
    }
    if let Some(machine) = &environment.machine {
        facts.push(("System".into(), format!("{}, {}", machine.os.as_deref().unwrap_or("Linux"), machine.arch)));
        facts.extend(machine.cpu.clone().map(|cpu| ("CPU".into(), cpu)));
    }
    facts.extend(of_the_servers(run, group));
    let images = run.steps.iter().map(|step| &step.image).chain(run.variants.iter().map(|variant| &variant.image));
    for Image { name, digest, id } in images.flatten() {
        let id = if id == digest { String::new() } else { format!(" (ID `{id}`)") };
        facts.push((format!("Image `{name}`"), format!("`{digest}`{id}")));
    }
    let of_steps = run.steps.iter().map(|step| (&step.name, &step.revision));
    for (name, revision) in of_steps.chain(run.variants.iter().map(|variant| (&variant.name, &variant.revision))) {
        let Some(revision) = revision else { continue };
        let rev = revision.rev.as_ref().filter(|rev| !revision.commit.starts_with(*rev));
        let rev = rev.map(|rev| format!(" (`{rev}`)")).unwrap_or_default();
        facts.push((format!("Commit of `{name}`"), format!("{}{rev}", revision.commit)));
    }
    if let Some(software) = &environment.software {
        facts.extend(of_the_software(software, may_use_python(run), group));
    }
    facts
}

/// Whether the host's Python may have had a part in the run.
fn may_use_python(run: &RunResult) -> bool {
    let mut on_the_host = run.variants.iter().filter(|variant| variant.url.is_none() && variant.image.is_none());
    let has_a_client = run.cases().any(|(_, case)| case.kind == Some(Kind::Command));
    !run.steps.is_empty() || has_a_client || on_the_host.any(|variant| !engines::needs_no_python(&variant.argv))
}

/// The packages, checkouts and weights that a run used.
fn of_the_software(software: &Software, may_use_python: bool, group: &Group) -> Vec<(String, String)> {
    let mut facts = Vec::new();
    let changed = |dirty: bool| if dirty { ", with uncommitted changes" } else { "" };
    let is_asked_for = |python: &&Python| python.venv.is_some() || !group.rules.pins.packages.is_empty();
    for python in software.pythons.iter().filter(|python| may_use_python || is_asked_for(python)) {
        let place = match &python.venv {
            Some(venv) if software.pythons.len() > 1 => format!(" ({venv})"),
            _ => String::new(),
        };
        let names: IndexSet<&str> =
            NOTABLE.into_iter().chain(group.rules.pins.packages.keys().map(String::as_str)).collect();
        facts.extend(python.version.clone().map(|version| (format!("Python{place}"), version)));
        for (name, package) in names.into_iter().filter_map(|name| python.packages.get_key_value(name)) {
            let commit =
                package.commit.as_ref().map(|commit| format!(", commit {}", short(commit))).unwrap_or_default();
            let editable = if package.editable { ", editable" } else { "" };
            let found = format!("{}{commit}{editable}{}", package.version, changed(package.dirty));
            facts.push((format!("{name}{place}"), found));
        }
    }
    for (path, repo) in &software.repos {
        let Some(commit) = &repo.commit else { continue };
        let name = match &repo.origin {
            Some(origin) => origin.trim_end_matches(".git").rsplit(['/', ':']).next().unwrap_or_default(),
            None if path == "." => "Working folder",
            None => path,
        };
        let found = format!("commit {}{}", short(commit), changed(repo.dirty == Some(true)));
        facts.push((format!("{name} (checkout)"), found));
    }
    for (path, snapshot) in &software.snapshots {
        let name = path.split_once("models--").and_then(|(_, rest)| rest.split_once("/snapshots/"));
        let name = name.map_or_else(
            || path.clone(),
            |(model, commit)| format!("{} at {}", model.replace("--", "/"), short(commit)),
        );
        let doubts = snapshot.mismatched.len() + snapshot.unverifiable.len();
        let doubts = if doubts > 0 { format!(", {doubts} not") } else { String::new() };
        facts.push((
            format!("Weights {name}"),
            format!("{} verified against their digests{doubts}", count(snapshot.verified as usize, "file")),
        ));
    }
    facts
}

pub fn environment(group: &Group) -> Vec<Block> {
    let mut values: IndexMap<String, IndexMap<String, IndexSet<String>>> = IndexMap::new();
    for run in &group.runs {
        for (name, value) in facts(run, group) {
            values.entry(name).or_default().entry(value).or_default().insert(run.id.to_string());
        }
    }
    let mut table = Table::new(["component", "found"]);
    for (name, found) in values {
        let said = |(value, runs): (&String, &IndexSet<String>)| {
            if found.len() > 1 {
                format!("{value} (run {})", Vec::from_iter(runs.clone()).join(", "))
            } else {
                value.clone()
            }
        };
        table.row([name, found.iter().map(said).collect::<Vec<_>>().join("; ")]);
    }
    let drift = drift(group);
    // A pin's reason explains a difference from upstream even when the host matches the pin.
    let mut reasons = Vec::new();
    for (name, pin) in &group.rules.pins.packages {
        if let Some(reason) = &pin.reason
            && !drift.iter().any(|line| line.contains(reason))
        {
            let version = pin.version.as_ref().or(pin.commit.as_ref()).map_or("any version", String::as_str);
            reasons.push(format!("{name} is pinned to {version}: {reason}"));
        }
    }
    vec![Block::Table(table), Block::Bullets(reasons)]
}

/// Where the software differs from the plan's pins.
pub fn drift(group: &Group) -> IndexSet<String> {
    let found = group.runs.iter().flat_map(|run| &run.findings).filter(|found| found.kind == FindingKind::PinDrift);
    found.map(|found| format!("Drift: {}{}", found.message, found.waiver_note())).collect()
}

/// What ran and for how long: "Engine: vLLM 0.32.0. Model: Qwen/Qwen3-8B. The run took 4 min."
pub fn in_brief(group: &Group) -> Block {
    let variants = || group.variants().map(|(_, variant)| variant);
    let models = variants().flat_map(|variant| &variant.cases).filter_map(|case| case.model.clone());
    let cpus = group.runs.iter().filter_map(|run| run.environment.machine.as_ref()?.cpu.clone());
    let runs_on_a_cpu = group.gpu.is_none() && variants().any(|variant| variant.url.is_none());
    let facts: [(&str, IndexSet<String>); 4] = [
        ("Engine", variants().filter_map(|variant| variant.engine.clone()).collect()),
        ("Model", models.collect()),
        ("Draft model", variants().filter_map(|variant| engines::draft_model(&variant.argv)).collect()),
        ("CPU", if runs_on_a_cpu { cpus.collect() } else { IndexSet::new() }),
    ];
    let mut sentences = Vec::new();
    for (name, found) in facts.iter().filter(|(_, found)| (1..=NAMED).contains(&found.len())) {
        sentences.push(format!("{name}: {}.", listing(&Vec::from_iter(found))));
    }
    if let Some(seconds) = group.runs.iter().map(|run| run.duration_s).sum::<Option<f64>>() {
        let runs = if group.runs.len() == 1 { "run" } else { "runs" };
        sentences.push(format!("The {runs} took {}.", time_span(seconds.max(1.0))));
    }
    Block::Paragraph(sentences.join(" "))
}
