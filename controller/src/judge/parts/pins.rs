//! Differences between the software that a plan pins, or an earlier run had, and what a run found.

use std::collections::BTreeSet;

use valctl_proto::shell_line;
use valctl_proto::software::{Package, Software};
use valctl_proto::source::short;

use crate::model::{Environment, Finding, FindingKind, Severity, Subject};
use crate::plan::{PackagePin, Pins, Plan};
use crate::text::listing;

/// As pip's `==` compares: a pin without a local part, such as `+cu129`, accepts any.
fn is_version(found: &str, pinned: &str) -> bool {
    let found = found.to_lowercase();
    let pinned = pinned.trim().trim_start_matches(['=', 'v', ' ']).to_lowercase();
    let public = if pinned.contains('+') { &found } else { found.split('+').next().unwrap_or_default() };
    let unpadded = |version: &str| version.trim_end_matches(".0").to_owned();
    pinned.strip_suffix('*').map_or_else(|| unpadded(public) == unpadded(&pinned), |prefix| public.starts_with(prefix))
}

fn is_commit(found: &str, pinned: &str) -> bool {
    pinned == "*" || found.starts_with(&pinned.trim().to_lowercase())
}

fn package_drift(name: &str, pin: &PackagePin, found: &Package) -> Option<String> {
    match (&pin.version, &pin.commit, &found.commit) {
        (Some(version), ..) if !is_version(&found.version, version) => {
            Some(format!("{name} is {}, and the plan pins {version}", found.version))
        }
        (_, Some(commit), None) => {
            Some(format!("{name} {} was not installed from git, and the plan pins commit {commit}", found.version))
        }
        (_, Some(pinned), Some(commit)) if !is_commit(commit, pinned) => {
            Some(format!("{name} is at commit {}, and the plan pins {pinned}", short(commit)))
        }
        (_, Some(_), _) if found.dirty => Some(format!("{name} has uncommitted changes")),
        _ => None,
    }
}

pub fn drift(pins: &Pins, software: &Software) -> Vec<Finding> {
    let mut messages = Vec::new();
    for (name, pin) in &pins.packages {
        // A reference pipeline's own environment need not have the server's packages.
        let having: Vec<_> = software.pythons.iter().filter(|python| python.packages.contains_key(name)).collect();
        let reason = pin.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
        if having.is_empty() {
            messages.push(format!("{name} is pinned, but not installed{reason}"));
        }
        for python in &having {
            let place = match &python.venv {
                Some(venv) if having.len() > 1 => format!(" (in {venv})"),
                _ => String::new(),
            };
            messages.extend(
                package_drift(name, pin, &python.packages[name]).map(|drift| format!("{drift}{place}{reason}")),
            );
        }
    }
    for (path, pinned) in &pins.repos {
        let repo = software.repos.get(path);
        let name = if path == "." { "the working folder".to_owned() } else { path.clone() };
        messages.extend(match repo.and_then(|repo| repo.commit.as_ref()) {
            None => Some(format!(
                "the commit of {name} is unknown: {}",
                repo.and_then(|repo| repo.error.as_deref()).unwrap_or("it was not recorded")
            )),
            Some(commit) if !is_commit(commit, pinned) => {
                Some(format!("{name} is at commit {}, and the plan pins {pinned}", short(commit)))
            }
            Some(_) => match repo.and_then(|repo| repo.dirty) {
                Some(dirty) => dirty.then(|| format!("{name} has uncommitted changes")),
                None => Some(format!("git could not say whether {name} has uncommitted changes")),
            },
        });
    }
    for (path, snapshot) in &software.snapshots {
        if let Some(error) = &snapshot.error {
            messages.push(format!("the snapshot {path} could not be verified: {error}"));
        }
        if !snapshot.mismatched.is_empty() {
            messages
                .push(format!("in {path}, the content of {} does not match its digest", listing(&snapshot.mismatched)));
        }
        if !snapshot.unverifiable.is_empty() {
            messages.push(format!("in {path}, there is no blob to verify {} against", listing(&snapshot.unverifiable)));
        }
        if *snapshot == Default::default() {
            messages.push(format!("the snapshot {path} is empty"));
        }
    }
    messages.dedup();
    let severity = if pins.strict { Severity::Fail } else { Severity::Warn };
    messages
        .into_iter()
        .map(|message| Finding { severity, ..Finding::new(Subject::default(), FindingKind::PinDrift, message) })
        .collect()
}

/// Packages that decide a model's output, whether or not a plan pins them.
pub const NOTABLE: [&str; 9] =
    ["vllm-omni", "vllm", "sglang", "torch", "diffusers", "transformers", "triton", "flash-attn", "xformers"];

/// How one variant of a run was set up.
#[derive(Clone, Copy)]
pub struct Setup<'a> {
    pub plan: &'a Plan,
    pub environment: &'a Environment,
    pub variant: &'a str,
}

/// How a variant of an earlier run differed from one of this run, each as "theirs, not ours".
pub fn differences(ours: Setup, theirs: Setup) -> Vec<String> {
    let pinned =
        [ours.plan, theirs.plan].into_iter().flat_map(|plan| plan.rules.pins.packages.keys().map(String::as_str));
    let packages: BTreeSet<&str> = pinned.chain(NOTABLE).collect();
    let cases: Vec<&String> =
        ours.plan.job.cases.iter().map(|case| &case.name).filter(|name| theirs.plan.job.case(name).is_some()).collect();
    let facts = |Setup { plan, environment, variant }| {
        let launch = plan.job.variant(variant).and_then(|variant| variant.launches().next());
        let env = launch
            .map(|launch| launch.env.iter().map(|(name, word)| format!("{name}={}", word.shown())).collect::<Vec<_>>());
        let software = environment.software.as_ref();
        let mut facts = vec![
            ("GPU".to_owned(), environment.gpu_model()),
            ("driver".to_owned(), environment.driver.clone()),
            ("the command".to_owned(), launch.map(|launch| format!("`{}`", shell_line(&launch.shown())))),
            ("the variables".to_owned(), env.filter(|env| !env.is_empty()).map(|env| env.join(" "))),
            (
                "commit".to_owned(),
                software.and_then(|software| Some(short(software.repos.get(".")?.commit.as_ref()?).to_owned())),
            ),
        ];
        for name in &packages {
            let package =
                software.and_then(|software| software.pythons.iter().find_map(|python| python.packages.get(*name)));
            facts.push((name.to_string(), package.map(version_and_commit)));
        }
        for case in cases.iter().filter_map(|name| plan.job.case_for(variant, name)) {
            let params: std::collections::BTreeMap<_, _> = case.params.iter().collect();
            facts.push((format!("case {}'s params", case.name), serde_json::to_string(&params).ok()));
            facts.push((format!("case {}'s concurrency", case.name), Some(case.concurrency.to_string())));
            for (name, tokens) in [("input_tokens", case.input_tokens), ("output_tokens", case.output_tokens)] {
                facts.push((format!("case {}'s {name}", case.name), tokens.map(|tokens| tokens.to_string())));
            }
        }
        facts
    };
    let said = |fact: Option<String>| fact.unwrap_or_else(|| "none".into());
    let mut changes = Vec::new();
    for ((name, was), (_, now)) in facts(theirs).into_iter().zip(facts(ours)) {
        if was != now {
            changes.push(format!("{name} {}, not {}", said(was), said(now)));
        }
    }
    changes
}

fn version_and_commit(package: &Package) -> String {
    match &package.commit {
        Some(commit) => format!("{} at {}", package.version, short(commit)),
        None => package.version.clone(),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn versions_match_as_pip_matches_them() {
        for (found, pinned, same) in [
            ("2.13.0+cu130", "2.13.0+cu129", false),
            ("2.13.0+cu130", "2.13.0", true),
            ("2.13.0", "==2.13", true),
            ("2.130", "2.13", false),
            ("0.31.0rc1", "0.31.0", false),
            ("0.31.2", "0.31.*", true),
            ("9", "*", true),
        ] {
            assert_eq!(super::is_version(found, pinned), same, "{found} against {pinned}");
        }
    }
}
