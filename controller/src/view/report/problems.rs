//! What a report says went wrong, and what a reader should bear in mind.

use indexmap::IndexSet;
use valctl_proto::metric;

use super::environment::drift;
use crate::judge::runs::combine::Group;
use crate::model::{DistinctFinding, Finding, FindingKind, RunResult, State, Verdict, distinct_findings};
use crate::text::{brief, count};
use crate::view::Block;

fn finding_lines(run: &RunResult, failing: bool) -> impl Iterator<Item = String> {
    let chosen = distinct_findings(&run.findings)
        .into_iter()
        .filter(move |distinct| distinct.finding.fails() == failing && distinct.finding.kind != FindingKind::PinDrift);
    chosen.map(|DistinctFinding { finding: found, times, other_cases }| {
        let variant = found.subject.variant.as_ref().map(|variant| format!("`{variant}`"));
        let place = variant.into_iter().chain(found.subject.case.clone()).collect::<Vec<_>>().join(", ");
        let times = match other_cases {
            0 if times > 1 => format!(", {times} times"),
            0 => String::new(),
            others => format!(", and in {}", count(others, "other case")),
        };
        format!("{place} ({}{times}): {}{}.", found.kind, brief(&found.message, 600), found.waiver_note())
            .trim_start()
            .to_owned()
    })
}

pub fn problems(group: &Group) -> Block {
    let mut lines: Vec<String> = group.runs.iter().flat_map(|run| finding_lines(run, true)).collect();
    for (place, error) in group.runs.iter().flat_map(RunResult::errors) {
        let what = match (error.wanted_mib, error.free_mib) {
            (Some(wanted), Some(free)) => format!("ran out of memory, wanting {wanted:.0} MiB with {free:.0} MiB free"),
            _ => error.brief(300),
        };
        let allowed = if error.allowed { " (the plan allows this)" } else { "" };
        lines.push(format!("{place} {}{allowed}.", what.trim_end_matches('.')));
    }
    let mut missed =
        Vec::from_iter(group.runs.iter().flat_map(|run| &run.checks).filter(|check| check.outcome != Verdict::Pass));
    missed.sort_by_key(|check| std::cmp::Reverse(check.outcome));
    for check in missed {
        let what =
            if check.outcome == Verdict::Fail { "missed a limit" } else { "has a limit that is not established" };
        let loosening = check.loosening().map(|why| format!("; {why}")).unwrap_or_default();
        lines.push(format!("{} {what}: {}{loosening}.", check.subject.label(), check.text()));
    }
    Block::Bullets(lines)
}

fn puts_quality_in_doubt(finding: &Finding) -> bool {
    finding.fails() || (finding.kind == FindingKind::Diverged && finding.waived.is_none())
}

pub fn caveats(group: &Group) -> Block {
    let mut lines: IndexSet<String> =
        group.runs.iter().flat_map(|run| finding_lines(run, false).chain(run.caveats.iter().cloned())).collect();
    lines.extend(drift(group));
    for (run, variant) in group.variants() {
        let mut findings = run.findings.iter().filter(|found| found.subject.variant.as_ref() == Some(&variant.name));
        if findings.any(puts_quality_in_doubt)
            && let Some(peak) = variant.metrics.get(metric::VRAM_PEAK_MIB)
        {
            lines.insert(format!(
                "The memory figure of `{}` ({peak} MiB) counts, but it says nothing for the quality of its output.",
                variant.name
            ));
        }
    }
    if group.variants().any(|(_, variant)| variant.saturated) {
        lines.insert(
            "A saturated peak is within 3% of the card, so it shows the card's size and not what the model needs."
                .into(),
        );
    }
    for run in group.runs.iter().filter(|run| run.state != State::Finished) {
        let reason = run.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
        lines.insert(format!("Run {} was {}{reason}.", run.id, run.state));
    }
    Block::Bullets(lines.into_iter().chain(group.left_out.iter().chain(&group.rules.report.caveats).cloned()).collect())
}
