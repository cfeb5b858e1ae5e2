//! The one-line verdict. A variant is said to work only when nothing at all speaks against it.

use indexmap::IndexMap;
use valctl_proto::event::FailureKind;

use crate::judge::runs::combine::Group;
use crate::model::Standing;
use crate::model::Verdict;
use crate::text::{count, listing};
use crate::view::{Block, speed};

/// Further ones are only in their section.
const MAX_CAPACITIES: usize = 6;

/// Of each variant, the worst over the runs that hold its cases.
pub fn standings(group: &Group) -> IndexMap<&str, Standing> {
    let mut worst: IndexMap<&str, Standing> = IndexMap::new();
    for (_, variant) in group.variants() {
        let standing = variant.standing.clone();
        worst.entry(&variant.name).and_modify(|known| *known = standing.clone().max(known.clone())).or_insert(standing);
    }
    worst
}

fn clauses(group: &Group) -> Vec<String> {
    let mut alike: IndexMap<Standing, Vec<String>> = IndexMap::new();
    for (name, standing) in standings(group) {
        alike.entry(standing).or_default().push(format!("`{name}`"));
    }
    alike.sort_by(|a, _, b, _| b.cmp(a));
    let named = |names: &[String]| if names.len() > 6 { count(names.len(), "variant") } else { listing(names) };
    let steps =
        group.runs.iter().flat_map(|run| &run.steps).filter(|step| step.verdict != Verdict::Pass || alike.is_empty());
    let steps = steps.map(|step| match &step.error {
        Some(error) => format!(
            "step `{}` {}{}",
            step.name,
            if error.kind == FailureKind::Exit { "failed".into() } else { error.phrase() },
            if error.allowed { ", which the plan allows" } else { "" }
        ),
        None if step.verdict == Verdict::Pass => format!("step `{}` passed", step.name),
        None if step.verdict == Verdict::Fail => format!("step `{}` missed a limit", step.name),
        None if !step.completed => format!("step `{}` did not run", step.name),
        None => {
            format!("step `{}` {}", step.name, step.doubt.as_deref().unwrap_or("has a limit that could not be checked"))
        }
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
        let cases = group.runs.iter().flat_map(|run| run.cases());
        let capacities: String = cases
            .filter_map(|(variant, case)| Some(speed::capacity(&variant.name, case)? + " "))
            .take(MAX_CAPACITIES)
            .collect();
        format!(
            "{capacities}{}{}.",
            place.map(|place| format!("{place}: ")).unwrap_or_default(),
            clauses(group).join("; ")
        )
    };
    let sentences: Vec<String> = groups
        .iter()
        .map(sentence)
        .chain((open > 0).then(|| format!("{} not ended yet.", count(open, "run"))))
        .chain((absent > 0).then(|| format!("{} gave no result.", count(absent, "host"))))
        .collect();
    Block::Verdict { word: verdict.to_string(), text: sentences.join(" ") }
}
