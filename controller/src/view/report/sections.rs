//! The parts of a report below its verdict.

use indexmap::IndexSet;
use valctl_proto::job::Kind;
use valctl_proto::metric::{self, Level};

use super::commands::commands;
use super::comparisons::comparisons;
use super::environment::environment;
use super::headline::standings;
use super::mask::Mask;
use super::problems::{caveats, problems};
use super::published::references;
use super::sample::sample;
use crate::judge::runs::combine::{Group, ReportedRun};
use crate::model::{RunResult, Verdict};
use crate::text::Table;
use crate::view::folding::{MAIN_ROWS, OTHER_ROWS, fold_long};
use crate::view::{Block, Detail, cases, conformance, ranking, replies, speed, tables, turns};

const FAILED_TESTS: usize = 10;
const CACHED: &str =
    "A time marked as cached is one for prompts that the server had seen. New prompts may take far longer.";

/// How the figures were taken, for those that the report has.
pub fn method(groups: &[Group]) -> Vec<Block> {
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
        (served && all_on_loopback, " A request's latency is over loopback, without warm-ups."),
        (served && !all_on_loopback, " A request's latency includes the way to its server, and leaves out warm-ups."),
        (
            has_wall_times(true),
            " A client's latency is its command's whole time, unless it prints one; its other figures are its own.",
        ),
        (has_wall_times(false), " A script's latency is the one it prints; its wall time includes loading."),
        (
            has(metric::SERVER_GEN_P50_S) || has(metric::SERVER_PEAK_MIB),
            " Figures headed \"server\" are the server's own.",
        ),
        (has(metric::VRAM_PEAK_MIB), " A VRAM peak is the whole card's highest, sampled at 100 Hz."),
        (has(metric::ENERGY_J), " Energy is the whole card's, by its own counter."),
        (cases().any(|case| !case.rounds.is_empty()), " Each round starts every variant anew, in alternating order."),
    ];
    let said: String = sentences.into_iter().filter_map(|(applies, text)| applies.then_some(text)).collect();
    vec![Block::Paragraph(format!("Times are taken on the host.{said}"))]
}

fn of_each_run(group: &Group, blocks: impl Fn(&RunResult) -> Vec<Block>) -> Vec<Block> {
    group.runs.iter().flat_map(blocks).collect()
}

/// The sections that every reader sees, each with its title: what went wrong, and what answers the plan's question.
pub fn open(group: &Group) -> Vec<(&'static str, Vec<Block>)> {
    let main = |blocks| fold_long(blocks, MAIN_ROWS);
    let other = |blocks| fold_long(blocks, OTHER_ROWS);
    let mut sections = Vec::new();
    if let Some((run, ranking)) = group.ranked() {
        sections.push(("Ranking", main([ranking::blocks(ranking), vec![ranking::method(ranking)]].concat())));
        if run.verdict != Some(Verdict::Pass) {
            sections.push(("Problems", other(vec![problems(group)])));
        }
    } else {
        sections.extend([
            ("Problems", other(vec![problems(group)])),
            ("Conformance", of_each_run(group, |run| conformance::tables(run, Detail::Main))),
            ("Before and after", main(of_each_run(group, speed::before_and_after))),
            ("Capacity", main(of_each_run(group, |run| speed::searches(run, Detail::Main)))),
            ("Conversations", of_each_run(group, turns::tables)),
        ]);
        let mut figures = [("Results", main(results(group))), ("Comparisons", other(comparisons(group)))];
        if replies::are_the_point(&group.runs) {
            figures.reverse();
        }
        sections.extend(figures);
        sections.push(("Limits that hold", other(vec![held_limits(group)])));
    }
    sections.extend([
        ("Beside published figures", main(references(group))),
        ("Tests", main(steps(group))),
        ("Ceilings", other(vec![ceilings(group)])),
        ("Caveats", caveats(group)),
    ]);
    sections
}

/// The sections for those who want to check or repeat the runs.
pub fn folded(group: &Group, mask: &Mask) -> Vec<Block> {
    let mut blocks = Vec::new();
    if let Some((run, _)) = group.ranked() {
        if run.verdict == Some(Verdict::Pass) {
            blocks.push(Block::folded("Problems of the other variants", vec![problems(group)]));
        }
        blocks.push(Block::folded("Comparisons and limits", [comparisons(group), vec![held_limits(group)]].concat()));
        blocks.push(Block::folded("Conversations", of_each_run(group, turns::tables)));
    }
    let mut figures = vec![Block::Table(cases::table(&group.runs, Detail::All))];
    if !peaks_are_of_interest(group) {
        figures.insert(0, Block::Table(variants(group)));
    }
    figures.extend(of_each_run(group, |run| speed::searches(run, Detail::All)));
    blocks.extend([
        Block::folded("All tests", of_each_run(group, |run| conformance::tables(run, Detail::All))),
        Block::folded("All figures", figures),
        Block::folded("A prompt and its reply", sample(group, mask)),
        Block::folded("Environment", environment(group)),
        Block::folded("Commands", commands(group)),
    ]);
    blocks
}

fn steps(group: &Group) -> Vec<Block> {
    let steps = || group.runs.iter().flat_map(|run| &run.steps);
    let table = tables::steps(&Vec::from_iter(steps()));
    let mut failed = Vec::new();
    for step in steps() {
        failed.extend(step.failed_tests.iter().take(FAILED_TESTS).map(|test| format!("Did not pass: `{test}`")));
        if step.failed_tests.len() > FAILED_TESTS {
            failed.push(format!("and {} more in `{}`", step.failed_tests.len() - FAILED_TESTS, step.name));
        }
    }
    vec![Block::Table(table.trimmed()), Block::Bullets(failed)]
}

fn variants(group: &Group) -> Table {
    let mut names = tables::columns(Level::Variant, group.variants().map(|(_, variant)| &variant.metrics));
    names.retain(|name| ![metric::LATENCY_S, metric::VRAM_OWN_PEAK_MIB].contains(name));
    let mut variants = Table::keyed(&["variant", "run"], ["outcome"].into_iter().chain(names.iter().copied()));
    let standings = standings(group);
    for (run, variant) in group.variants() {
        let head = [variant.name.clone(), group.run_cell(run), standings[variant.name.as_str()].text().to_owned()];
        variants.row(head.into_iter().chain(names.iter().map(|name| tables::variant_cell(variant, name))));
    }
    variants.trimmed()
}

/// A variant's peak includes its loading, and decides which cards can run it.
fn peaks_are_of_interest(group: &Group) -> bool {
    let has_a_peak = group.variants().any(|(_, variant)| variant.metrics.get(metric::VRAM_PEAK_MIB).is_some());
    has_a_peak && group.ranked().is_none() && (2..=OTHER_ROWS).contains(&group.variants().count())
}

fn results(group: &Group) -> Vec<Block> {
    let mut blocks = cases::main(&group.runs);
    if group.variants().flat_map(|(_, variant)| &variant.cases).any(|case| case.cached.is_some()) {
        blocks.push(Block::Paragraph(CACHED.into()));
    }
    if peaks_are_of_interest(group) {
        blocks.push(Block::Table(variants(group)));
    }
    blocks
}

/// The other limits are among the problems.
fn held_limits(group: &Group) -> Block {
    let mut table = Table::new(["of", "limit", "loosened"]);
    let mut held = Vec::from_iter(group.runs.iter().flat_map(|run| &run.checks));
    held.retain(|check| check.outcome == Verdict::Pass);
    held.sort_by_key(|check| check.reason.is_none());
    for check in held {
        table.row([check.subject.label(), check.text(), check.loosening().unwrap_or_default()]);
    }
    Block::Table(table.trimmed())
}

fn ceilings(group: &Group) -> Block {
    let all = group.variants().flat_map(|(_, variant)| {
        variant.ceilings.iter().map(|ceiling| format!("`{}`, {}: {}.", variant.name, ceiling.case, ceiling.statement))
    });
    Block::Bullets(all.collect())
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
