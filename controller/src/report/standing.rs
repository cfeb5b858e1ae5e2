//! The one-line verdict. A variant is said to work only when nothing at all speaks against it.

use indexmap::IndexMap;
use valctl_proto::event::FailureKind;

use super::Block;
use super::combine::Group;
use crate::results::{Error, FindingKind, Pairing, RunResult, VariantResult, Verdict, name_of};
use crate::text::{count, listing};

/// From best to worst. Each holds what is said of the variant, as it follows the variant's name.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Standing {
    Works,
    Partly(String),
    /// A failure that the plan allows.
    Cannot(String),
    Unproven(String),
    Fails(String),
}

impl Standing {
    pub fn text(&self) -> &str {
        match self {
            Standing::Works => "passed",
            Standing::Partly(text) | Standing::Cannot(text) | Standing::Unproven(text) | Standing::Fails(text) => text,
        }
    }
}

fn mishap(error: &Error) -> String {
    match error.kind {
        FailureKind::Oom => "ran out of memory".into(),
        FailureKind::Timeout => "timed out".into(),
        kind => format!("failed ({} error)", name_of(kind)),
    }
}

fn standing(run: &RunResult, variant: &VariantResult) -> Standing {
    let about = |subject: &crate::results::Subject| subject.variant.as_ref() == Some(&variant.name);
    let findings = || run.findings.iter().filter(|finding| about(&finding.subject));
    let checks = |outcome| run.checks.iter().find(|check| about(&check.subject) && check.outcome == outcome);
    let errors = || variant.cases.iter().flat_map(|case| &case.samples).filter_map(|sample| sample.error.as_ref());
    let failed = |error: &Error, text: String| {
        if error.allowed { Standing::Cannot(text + ", which the plan allows") } else { Standing::Fails(text) }
    };
    let warned = |kind| findings().any(|finding| finding.kind == kind && finding.waived.is_none());
    let (ran, succeeded) = (
        variant.cases.len(),
        variant.cases.iter().filter(|case| case.verdict == Verdict::Pass && case.failed == 0).count(),
    );
    let pairs = || run.comparisons.iter().filter(|pair| pair.candidate == variant.name);
    let compared = pairs().filter(|pair| pair.status == Pairing::Compared).count();
    if let Some(finding) = findings().find(|finding| finding.fails()) {
        Standing::Fails(format!("gave bad output ({})", finding.kind.name().replace('_', " ")))
    } else if let Some(check) = checks(Verdict::Fail) {
        Standing::Fails(format!("missed the limit on `{}`", check.metric))
    } else if let Some(error) = errors().find(|error| !error.allowed).filter(|_| variant.error.is_none()) {
        Standing::Fails(mishap(error))
    } else if let Some(error) = &variant.error {
        failed(
            error,
            mishap(error)
                + if variant.cases.iter().all(|case| case.samples.is_empty()) { " while starting" } else { " midway" },
        )
    } else if let Some(error) = errors().next().filter(|_| variant.cases.iter().all(|case| case.succeeded == 0)) {
        failed(error, mishap(error) + " on every request")
    } else if variant.verdict == Verdict::Inconclusive
        || variant.cases.iter().any(|case| case.verdict == Verdict::Inconclusive)
        || checks(Verdict::Inconclusive).is_some()
    {
        Standing::Unproven(match warned(FindingKind::Diverged) {
            true => "diverged from the baseline, so quality is not established".into(),
            false if !variant.started => "did not run".into(),
            false => "gave no clear result".into(),
        })
    } else if variant.verdict == Verdict::Fail
        || variant.cases.iter().any(|case| case.verdict == Verdict::Fail && case.first_error().is_none())
    {
        Standing::Fails("failed".into())
    } else if warned(FindingKind::InertVariant) {
        Standing::Partly("changed no output".into())
    } else if let Some(error) = errors().next() {
        Standing::Partly(match &variant.ceilings[..] {
            [ceiling] => format!("reached a ceiling ({})", ceiling.statement),
            _ => format!("passed {succeeded} of {} and {} beyond that", count(ran, "case"), mishap(error)),
        })
    } else if warned(FindingKind::Diverged) {
        Standing::Partly("passed by a scorer, with a picture unlike the baseline's".into())
    } else if let Some(finding) =
        findings().find(|found| found.waived.is_some() && found.kind.best_verdict() != Verdict::Pass)
    {
        Standing::Partly(format!("passed with a waiver ({})", finding.kind.name().replace('_', " ")))
    } else if compared < pairs().count() {
        Standing::Partly(format!("passed, with {compared} of {} compared", count(pairs().count(), "output")))
    } else if variant.cases.iter().any(|case| case.underloaded) {
        Standing::Partly("passed under less load than was asked for".into())
    } else if warned(FindingKind::NoAnswer) {
        Standing::Partly("passed, with replies cut off before any answer".into())
    } else if warned(FindingKind::GpuUnused) {
        Standing::Partly("passed without using the GPU".into())
    } else {
        Standing::Works
    }
}

/// Of each variant, the worst over the runs that hold its cases.
pub fn standings(group: &Group) -> IndexMap<&str, Standing> {
    let mut worst: IndexMap<&str, Standing> = IndexMap::new();
    for (run, variant) in group.variants() {
        let standing = standing(run, variant);
        worst.entry(&variant.name).and_modify(|known| *known = standing.clone().max(known.clone())).or_insert(standing);
    }
    worst
}

fn clauses(group: &Group) -> Vec<String> {
    let mut alike: IndexMap<Standing, Vec<String>> = IndexMap::new();
    standings(group)
        .into_iter()
        .for_each(|(name, standing)| alike.entry(standing).or_default().push(format!("`{name}`")));
    alike.sort_by(|a, _, b, _| b.cmp(a));
    let named = |names: &[String]| if names.len() > 6 { count(names.len(), "variant") } else { listing(names) };
    let steps =
        group.runs.iter().flat_map(|run| &run.steps).filter(|step| step.verdict != Verdict::Pass || alike.is_empty());
    let steps = steps.map(|step| match &step.error {
        Some(error) => format!(
            "step `{}` {}{}",
            step.name,
            if error.kind == FailureKind::Exit { "failed".into() } else { mishap(error) },
            if error.allowed { ", which the plan allows" } else { "" }
        ),
        None if step.verdict == Verdict::Pass => format!("step `{}` passed", step.name),
        None => format!("step `{}` {}", step.name, step.doubt().unwrap_or("did not run")),
    });
    let whole = group
        .runs
        .iter()
        .flat_map(|run| &run.findings)
        .filter(|finding| finding.fails() && finding.subject.variant.is_none())
        .take(1);
    let whole = whole.map(|_| "the software differs from the plan's strict pins".to_owned());
    whole
        .chain(alike.iter().map(|(standing, names)| format!("{} {}", named(names), standing.text())))
        .chain(steps)
        .collect()
}

pub fn headline(verdict: Verdict, groups: &[Group], open: usize, absent: usize) -> Block {
    let sentence = |group: &Group| {
        let place = if groups.len() > 1 {
            Some(format!("For {}", group.label()))
        } else {
            group.gpu.as_ref().map(|gpu| format!("On {gpu}"))
        };
        format!("{}{}.", place.map(|place| format!("{place}: ")).unwrap_or_default(), clauses(group).join("; "))
    };
    let sentences: Vec<String> = groups
        .iter()
        .map(sentence)
        .chain((open > 0).then(|| format!("{} not ended yet.", count(open, "run"))))
        .chain((absent > 0).then(|| format!("{} gave no result.", count(absent, "host"))))
        .collect();
    Block::Verdict { word: name_of(verdict), text: sentences.join(" ") }
}
