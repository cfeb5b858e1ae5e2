//! What a report says went wrong, and what a reader should bear in mind.

use indexmap::IndexSet;
use valctl_proto::metric;

use super::environment::drift;
use crate::judge::runs::combine::Group;
use crate::model::{DistinctFinding, Finding, FindingKind, RunResult, State, Verdict, distinct_findings};
use crate::text::{brief, count};
use crate::view::folding::{OTHER_ROWS, fold_long};
use crate::view::{Block, ranking};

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
    let mut allowed = Vec::new();
    for (place, error) in group.runs.iter().flat_map(RunResult::errors) {
        let what = match (error.wanted_mib, error.free_mib) {
            (Some(wanted), Some(free)) => format!("ran out of memory, wanting {wanted:.0} MiB with {free:.0} MiB free"),
            _ => error.brief(300),
        };
        let line = format!("{place} {}", what.trim_end_matches('.'));
        if error.allowed {
            allowed.push(format!("{line} (the plan allows this)."));
        } else {
            lines.push(format!("{line}."));
        }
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
    Block::Bullets([lines, allowed].concat())
}

fn puts_quality_in_doubt(finding: &Finding) -> bool {
    finding.fails() || (finding.kind == FindingKind::Diverged && finding.waived.is_none())
}

/// The caveats that valctl found. Those of a run as a whole come before those of single cases.
fn found_caveats(group: &Group) -> Block {
    let mut lines = IndexSet::new();
    for run in group.runs.iter().filter(|run| run.state != State::Finished) {
        let reason = run.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
        lines.insert(format!("Run {} was {}{reason}.", run.id, run.state));
    }
    lines.extend(group.left_out.iter().cloned().chain(drift(group)));
    lines.extend(group.runs.iter().flat_map(|run| finding_lines(run, false).chain(run.caveats.iter().cloned())));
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
    Block::Bullets(lines.into_iter().collect())
}

/// What the plan's author wrote, and each limit that they loosened, is never folded.
pub fn caveats(group: &Group) -> Vec<Block> {
    let mut own = group.rules.report.caveats.clone();
    if let Some((run, _)) = group.ranked() {
        own.extend(ranking::loosened_limits(run));
    }
    [vec![Block::Bullets(own)], fold_long(vec![found_caveats(group)], OTHER_ROWS)].concat()
}
