//! The one-line verdict. A variant is said to work only when nothing at all speaks against it.

use indexmap::IndexMap;
use valctl_proto::event::FailureKind;

use crate::judge::runs::combine::Group;
use crate::model::{RANKING, Standing, StepResult, Verdict};
use crate::text::{count, listing};
use crate::view::{Block, ranking, speed};

/// The most capacities that a headline gives. The rest are only in their section.
const MAX_CAPACITIES: usize = 6;
/// Of more changes than this it gives none, as a few of them would mislead.
const MAX_CHANGES: usize = 3;

/// Each variant's worst result over the runs that hold its cases.
pub fn standings(group: &Group) -> IndexMap<&str, Standing> {
    let mut worst: IndexMap<&str, Standing> = IndexMap::new();
    for (_, variant) in group.variants() {
        if worst.get(variant.name.as_str()).is_none_or(|known| *known < variant.standing) {
            worst.insert(&variant.name, variant.standing.clone());
        }
    }
    worst
}

fn step_clause(step: &StepResult) -> String {
    let what = match &step.error {
        Some(error) => {
            let failed = if error.kind == FailureKind::Exit { "failed".into() } else { error.phrase() };
            if error.allowed { format!("{failed}, which the plan allows") } else { failed }
        }
        None if step.verdict == Verdict::Pass => "passed".into(),
        None if step.verdict == Verdict::Fail => "missed a limit".into(),
        None if !step.completed => "did not run".into(),
        None => step.doubt.as_deref().unwrap_or("has a limit that could not be checked").into(),
    };
    format!("step `{}` {what}", step.name)
}

/// What a group's sentence says of its pins, its variants and its steps.
fn clauses(group: &Group) -> Vec<String> {
    let ranked = group.ranked();
    let mut alike: IndexMap<Standing, Vec<String>> = IndexMap::new();
    for (name, standing) in standings(group) {
        if ranked.is_none_or(|(_, ranking)| ranking.row(name).is_none()) {
            alike.entry(standing).or_default().push(format!("`{name}`"));
        }
    }
    alike.sort_by(|a, _, b, _| b.cmp(a));
    let named = |names: &[String]| if names.len() > 6 { count(names.len(), "variant") } else { listing(names) };
    let mut clauses = Vec::new();
    let mut findings = group.runs.iter().flat_map(|run| &run.findings);
    if findings.any(|finding| finding.fails() && finding.subject.variant.is_none()) {
        clauses.push("the software differs from the plan's strict pins".to_owned());
    }
    if let Some((run, ranking)) = ranked {
        clauses.push(ranking::headline(run, ranking));
        clauses
            .extend(run.checks.iter().filter(|check| check.metric == RANKING).filter_map(|check| check.note.clone()));
    }
    for (standing, names) in &alike {
        clauses.push(format!("{} {}", named(names), standing.text()));
    }
    for step in group.runs.iter().flat_map(|run| &run.steps) {
        if step.verdict != Verdict::Pass || (alike.is_empty() && ranked.is_none()) {
            clauses.push(step_clause(step));
        }
    }
    clauses
}

pub fn headline(verdict: Verdict, groups: &[Group], open: usize, absent: usize) -> Block {
    let sentence = |group: &Group| {
        let place = if groups.len() > 1 {
            format!("For {}: ", group.label())
        } else {
            group.gpu.as_ref().map(|gpu| format!("On {gpu}: ")).unwrap_or_default()
        };
        let cases = group.runs.iter().flat_map(|run| run.cases());
        let capacities: String = cases
            .filter_map(|(variant, case)| Some(speed::capacity(&variant.name, case)? + " "))
            .take(MAX_CAPACITIES)
            .collect();
        let changes = Vec::from_iter(group.runs.iter().flat_map(speed::changes));
        let changes = if changes.len() <= MAX_CHANGES { changes.join(" ") } else { String::new() };
        format!("{capacities}{place}{}. {changes}", clauses(group).join("; ")).trim_end().to_owned()
    };
    let mut sentences: Vec<String> = groups.iter().map(sentence).collect();
    if open > 0 {
        sentences.push(format!("{} not ended yet.", count(open, "run")));
    }
    if absent > 0 {
        sentences.push(format!("{} gave no result.", count(absent, "host")));
    }
    Block::Verdict { word: verdict.to_string(), text: sentences.join(" ") }
}
