//! The parts of a report below its verdict.

use indexmap::IndexSet;
use valctl_proto::job::Kind;
use valctl_proto::metric::{self, Level};

use super::commands::commands;
use super::comparisons::comparisons;
use super::environment::environment;
use super::headline::standings;
use super::published::references;
use crate::judge::runs::combine::{Group, ReportedRun};
use crate::model::{
    CaseComparison, DistinctFinding, Finding, FindingKind, RunResult, State, Verdict, distinct_findings,
};
use crate::text::{Table, brief, count};
use crate::view::{Block, conformance, ranking, speed, tables, turns};

const FAILED_TESTS: usize = 10;
const LIMITS_AS_PROBLEMS: usize = 5;
const CACHED: &str =
    "A time marked as cached is one for prompts that the server had seen. New prompts may take far longer.";

/// How the figures were taken, for those that the report has.
pub fn method(groups: &[Group]) -> Block {
    let cases = || groups.iter().flat_map(Group::variants).flat_map(|(_, variant)| &variant.cases);
    let has = |name: &str| cases().any(|case| case.metrics.get(name).is_some());
    let served = cases().flat_map(|case| &case.samples).any(|sample| sample.argv.is_empty());
    let is_on_loopback = |url: &String| ["://127.", "://localhost", "://[::1]"].iter().any(|host| url.contains(host));
    let all_on_loopback =
        groups.iter().flat_map(Group::variants).flat_map(|(_, variant)| &variant.url).all(is_on_loopback);
    let has_wall_times = |of_a_client: bool| {
        cases().any(|case| {
            case.metrics.get(metric::WALL_P50_S).is_some() && (case.kind == Some(Kind::Command)) == of_a_client
        })
    };
    let sentences = [
        (served && all_on_loopback, " A request's latency is timed on the host, over loopback, without warm-ups."),
        (
            served && !all_on_loopback,
            " A request's latency is timed on the host, with the way to its server, and without warm-ups.",
        ),
        (
            has_wall_times(true),
            " A client's latency is its command's whole time, unless it prints one; its other figures are its own.",
        ),
        (has_wall_times(false), " A script's latency is the one it prints; its `wall` time includes loading."),
        (has(metric::SERVER_GEN_P50_S) || has(metric::SERVER_PEAK_MIB), " `server_` figures are the server's own."),
        (has(metric::VRAM_PEAK_MIB), " `vram_peak_mib` is the whole card's highest, sampled at 100 Hz."),
        (has(metric::ENERGY_J), " Energy is the whole card's, by its own counter."),
        (cases().any(|case| !case.rounds.is_empty()), " Each round starts every variant anew, in alternating order."),
    ];
    let said: String = sentences.into_iter().filter_map(|(applies, text)| applies.then_some(text)).collect();
    Block::Paragraph(format!("Measured with valctl {}.{said}", env!("CARGO_PKG_VERSION")))
}

/// A group's sections in order, each with its title.
pub fn of(group: &Group) -> Vec<(&'static str, Vec<Block>)> {
    let of_each_run = |blocks: fn(&RunResult) -> Vec<Block>| group.runs.iter().flat_map(blocks).collect();
    let ranking =
        group.ranked().map(|(_, ranking)| [ranking::blocks(ranking), vec![ranking::method(ranking)]].concat());
    let opening = vec![
        ("Ranking", ranking.unwrap_or_default()),
        ("Environment", environment(group)),
        ("Tests", steps(group)),
        ("Conformance", of_each_run(conformance::tables)),
        ("Before and after", of_each_run(speed::before_and_after)),
        ("Capacity", of_each_run(speed::searches)),
        ("Conversations", of_each_run(turns::tables)),
    ];
    let mut figures = vec![("Results", results(group)), ("Beside published figures", references(group))];
    // Whoever asks for these figures wants to read them first.
    let is_the_point = |whole: &CaseComparison| {
        [metric::KL_MEAN, metric::FLIP_RATE].iter().any(|name| whole.figures.get(name).is_some())
    };
    let comparisons_lead = group.runs.iter().flat_map(|run| &run.comparisons).any(is_the_point);
    let place = if comparisons_lead { 0 } else { figures.len() };
    figures.insert(place, ("Comparisons", comparisons(group)));
    let closing = vec![
        ("Limits", vec![limits(group)]),
        ("Ceilings", vec![ceilings(group)]),
        ("Problems", vec![problems(group)]),
        ("Caveats", vec![caveats(group)]),
        ("Commands", commands(group)),
    ];
    [opening, figures, closing].concat()
}

fn steps(group: &Group) -> Vec<Block> {
    let steps = || group.runs.iter().flat_map(|run| &run.steps);
    let table = tables::steps(&Vec::from_iter(steps()), "result");
    let mut failed = Vec::new();
    for step in steps() {
        failed.extend(step.failed_tests.iter().take(FAILED_TESTS).map(|test| format!("Did not pass: `{test}`")));
        if step.failed_tests.len() > FAILED_TESTS {
            failed.push(format!("and {} more in `{}`", step.failed_tests.len() - FAILED_TESTS, step.name));
        }
    }
    vec![Block::Table(table.trimmed()), Block::Bullets(failed)]
}

fn results(group: &Group) -> Vec<Block> {
    let mut names = tables::columns(Level::Variant, group.variants().map(|(_, variant)| &variant.metrics));
    names.retain(|name| ![metric::LATENCY_S, metric::VRAM_OWN_PEAK_MIB].contains(name));
    let mut variants = Table::new(["variant", "run", "outcome"].into_iter().chain(names.iter().copied()));
    let standings = standings(group);
    for (run, variant) in group.variants() {
        let head = [variant.name.clone(), group.run_cell(run), standings[variant.name.as_str()].text().to_owned()];
        variants.row(head.into_iter().chain(names.iter().map(|name| tables::variant_cell(variant, name))));
    }
    let cases = tables::cases(group.runs.iter().flat_map(RunResult::cases));
    let is_cached = group.variants().flat_map(|(_, variant)| &variant.cases).any(|case| case.cached.is_some());
    let legend = is_cached.then(|| Block::Paragraph(CACHED.into()));
    [Block::Table(variants.trimmed()), Block::Table(cases.trimmed())].into_iter().chain(legend).collect()
}

fn limits(group: &Group) -> Block {
    let mut table = Table::new(["of", "check", "outcome", "loosened"]);
    for check in group.runs.iter().flat_map(|run| &run.checks) {
        table.row([
            check.subject.label(),
            check.text(),
            check.outcome.to_string(),
            check.loosening().unwrap_or_default(),
        ]);
    }
    Block::Table(table.trimmed())
}

fn ceilings(group: &Group) -> Block {
    let all = group.variants().flat_map(|(_, variant)| {
        variant.ceilings.iter().map(|ceiling| format!("`{}`, {}: {}.", variant.name, ceiling.case, ceiling.statement))
    });
    Block::Bullets(all.collect())
}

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

fn problems(group: &Group) -> Block {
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
    let more = missed.split_off(missed.len().min(LIMITS_AS_PROBLEMS)).len();
    for check in missed {
        let what =
            if check.outcome == Verdict::Fail { "missed a limit" } else { "has a limit that is not established" };
        lines.push(format!("{} {what}: {}.", check.subject.label(), check.text()));
    }
    if more > 0 {
        lines.push(format!("The table of limits has {more} more that did not pass."));
    }
    Block::Bullets(lines)
}

fn puts_quality_in_doubt(finding: &Finding) -> bool {
    finding.fails() || (finding.kind == FindingKind::Diverged && finding.waived.is_none())
}

fn caveats(group: &Group) -> Block {
    let mut lines: IndexSet<String> =
        group.runs.iter().flat_map(|run| finding_lines(run, false).chain(run.caveats.iter().cloned())).collect();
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

/// A table for each plan that ran on several GPU models, with a column for each GPU model.
pub fn by_gpu(groups: &[Group]) -> Vec<(String, Table)> {
    let plans: IndexSet<String> = groups.iter().map(Group::name).collect();
    let mut by_plan = Vec::new();
    for plan in plans {
        let mut columns = Vec::new();
        for group in groups.iter().filter(|group| group.name() == plan) {
            if group.runs.iter().any(|run| run.environment.machine.is_some()) {
                let title = if group.sender.is_some() { Some(group.label()) } else { group.gpu.clone() };
                columns.push((title, group.variants().map(|(_, variant)| variant).collect()));
            }
        }
        if columns.len() > 1 {
            by_plan.push((plan, tables::side_by_side(&columns)));
        }
    }
    by_plan
}

pub fn corrections(sources: &[ReportedRun]) -> Block {
    let mut lines = Vec::new();
    for run in sources.iter().map(|source| &source.run) {
        for correction in &run.corrections {
            let how = if correction.edited_plan { "under an edited plan" } else { "under the same plan" };
            lines.push(format!(
                "Run {} was judged again {how} on {}: {}.",
                run.id,
                correction.at.get(..10).unwrap_or_default(),
                correction.changes.join("; ")
            ));
        }
    }
    Block::Bullets(lines)
}

pub fn notes(judged: &[ReportedRun], open: &[ReportedRun]) -> Block {
    let several = judged.len() + open.len() > 1;
    let mut lines = Vec::new();
    for ReportedRun { run, .. } in judged.iter().chain(open) {
        for note in &run.notes {
            lines.push(if several { format!("{note} (run {})", run.id) } else { note.clone() });
        }
    }
    for ReportedRun { run, .. } in open {
        lines.push(format!("Run {} of {} is still {}, and is left out.", run.id, run.plan, run.state));
    }
    Block::Bullets(lines)
}
