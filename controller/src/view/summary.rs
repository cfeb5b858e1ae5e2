//! One run as the terminal shows it.

use indexmap::{IndexMap, IndexSet};
use valctl_proto::metric::{self, Level, Tag};

use super::folding::{MAIN_ROWS, OTHER_ROWS, fold_long};
use super::host::debt_lines;
use super::{Block, Detail, cases, conformance, ranking, replies, speed, tables, terminal, turns};
use crate::model::{
    CaseComparison, Check, DistinctFinding, Finding, Ranking, RunResult, Standing, State, VariantResult, Verdict,
    distinct_findings,
};
use crate::text::{Table, brief, count, listing};

const LOG_LINES: usize = 10;
/// The main view has the logs of so many errors.
const LOGS: usize = 2;
/// It lists limits that hold, and variants apart from their cases, only up to these numbers.
const HELD_LIMITS: usize = 3;
const VARIANTS: usize = 8;
const FAILED_TESTS: usize = 10;
/// The most remarks on variants that the first line has.
const QUALIFICATIONS: usize = 3;
const NAMED_VARIANTS: usize = 3;
const NOTES_OF_A_RANKING: usize = 3;

pub fn text(run: &RunResult, detail: Detail, width: usize) -> String {
    let blocks = match &run.ranking {
        Some(ranking) if detail == Detail::Main => ranked(run, ranking),
        Some(ranking) => [ranking_alone(run, ranking), in_order(run, detail)].concat(),
        None => [vec![headline(run)], in_order(run, detail)].concat(),
    };
    terminal::render(blocks, width) + &debt_lines(&run.host, &run.still_stopped)
}

fn ranking_alone(run: &RunResult, ranking: &Ranking) -> Vec<Block> {
    let headline = Block::Paragraph(format!("{}; {}", first_words(run), ranking::headline(run, ranking)));
    [vec![headline], ranking::blocks(ranking)].concat()
}

/// A ranking fits one screen, as it says of each loser only why it is out.
fn ranked(run: &RunResult, ranking: &Ranking) -> Vec<Block> {
    let mut blocks = ranking_alone(run, ranking);
    let losers =
        Vec::from_iter(ranking.rows.iter().map(|row| &row.variant).filter(|name| !run.answers_for(Some(name))));
    let is_of_a_loser = |note: &&String| losers.iter().any(|name| note.starts_with(&format!("{name}, ")));
    let mut lines = run.why.clone();
    lines.extend(ranking::loosened_limits(run));
    if ranking.winner.is_none() {
        lines.extend(run.errors().first().map(|(place, error)| format!("{place} {}", error.brief(400))));
    }
    let notes = run.caveats.iter().filter(|note| !is_of_a_loser(note)).chain(&run.notes);
    lines.extend(notes.take(NOTES_OF_A_RANKING).map(|note| format!("note: {note}")));
    lines.extend(run.holders.clone());
    lines.push(format!("Every figure, finding and note: valctl results {} --all", run.id));
    blocks.push(Block::Bullets(lines));
    blocks
}

/// What went wrong, then what answers the plan's question, and then the rest.
fn in_order(run: &RunResult, detail: Detail) -> Vec<Block> {
    let short = |blocks: Vec<Block>, rows| if detail == Detail::Main { fold_long(blocks, rows) } else { blocks };
    let is_judged = run.verdict.is_some();
    let all_checks = if is_judged { &run.checks[..] } else { &[] };
    let (held, missed): (Vec<&Check>, Vec<&Check>) =
        all_checks.iter().partition(|check| check.outcome == Verdict::Pass);
    let other_findings = Vec::from_iter(run.findings.iter().filter(|found| !found.repeats_a_test()).cloned());
    let problems = [vec![findings(&other_findings)], errors(run, detail), vec![checks(missed)]].concat();
    let mut blocks = short(problems, OTHER_ROWS);
    blocks.extend(conformance::lines(run, detail));

    let mut figures = vec![Block::Table(tables::steps(&Vec::from_iter(&run.steps)))];
    if is_judged {
        figures.extend(speed::before_and_after(run));
    }
    figures.extend(speed::searches(run, detail));
    figures.extend(turns::tables(run));
    let mut figures = short(figures, MAIN_ROWS);
    let compared = if is_judged { short(comparisons(&run.comparisons, detail), OTHER_ROWS) } else { Vec::new() };
    let runs = std::slice::from_ref(run);
    let of_cases = match detail {
        Detail::Main => fold_long(cases::main(runs), MAIN_ROWS),
        Detail::All => vec![Block::Table(cases::table(runs, detail))],
    };
    figures.extend(if replies::are_the_point(runs) { [compared, of_cases] } else { [of_cases, compared] }.concat());
    blocks.extend(figures);

    let is_in_the_cases = |variant: &VariantResult| variant.cases.iter().any(|case| !case.samples.is_empty());
    let is_worth_a_row = |variant: &&VariantResult| {
        let is_main = |name: &str| metric::find(name).is_none_or(|known| known.has(Tag::Main));
        let has_figures = variant.metrics.iter().any(|(name, _)| is_main(name));
        detail == Detail::All || !is_in_the_cases(variant) || (has_figures && run.variants.len() <= VARIANTS)
    };
    let variants = variants(run, &Vec::from_iter(run.variants.iter().filter(is_worth_a_row)));
    blocks.extend(short(vec![Block::Table(variants)], MAIN_ROWS));
    blocks.extend(held_limits(held, detail));
    blocks.extend(short(vec![remarks(run, detail)], OTHER_ROWS));
    blocks.push(Block::Bullets(stops(run)));
    let has_more = !run.variants.is_empty() || blocks.iter().any(|block| matches!(block, Block::Folded { .. }));
    if detail == Detail::Main && has_more {
        blocks.push(Block::Paragraph(format!("Every figure: valctl results {} --all", run.id)));
    }
    blocks
}

fn headline(run: &RunResult) -> Block {
    Block::Paragraph([first_words(run)].into_iter().chain(qualifications(run)).collect::<Vec<_>>().join("; "))
}

fn first_words(run: &RunResult) -> String {
    let verdict = run.verdict.map_or_else(|| "no verdict yet".into(), |verdict| verdict.to_string().to_uppercase());
    let issue = run.issue.as_ref().map(|issue| format!(", issue {issue}")).unwrap_or_default();
    let gpu = run.environment.gpu_model().map(|gpu| format!(" ({gpu})")).unwrap_or_default();
    let reason = run.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
    let RunResult { id, plan, host, state, .. } = run;
    format!("Run {id}: {verdict}. {plan}{issue} on {host}{gpu}, {state}{reason}")
}

/// People read the first line alone, so it says what went wrong, what a pass did not show, and what was gained.
fn qualifications(run: &RunResult) -> impl Iterator<Item = String> {
    let mut alike: IndexMap<&Standing, Vec<&str>> = IndexMap::new();
    let is_final = run.state == State::Finished && run.verdict.is_some();
    for variant in &run.variants {
        if is_final && variant.standing != Standing::Works {
            alike.entry(&variant.standing).or_default().push(&variant.name);
        }
    }
    alike.sort_by(|a, _, b, _| b.cmp(a));
    let said = |(standing, names): (&Standing, Vec<&str>)| format!("{} {}", names_or_count(&names), standing.text());
    alike.into_iter().take(QUALIFICATIONS).map(said)
}

fn names_or_count(variants: &[&str]) -> String {
    if variants.len() > NAMED_VARIANTS { count(variants.len(), "variant") } else { listing(variants) }
}

pub fn findings(findings: &[Finding]) -> Block {
    let mut lines = Vec::new();
    for DistinctFinding { finding, times, other_cases } in distinct_findings(findings) {
        let severity = match &finding.waived {
            Some(_) => "waived",
            None if finding.fails() => "FAIL",
            None => "warn",
        };
        let subject = finding.path.as_ref().map_or_else(|| finding.subject.label(), |path| path.display().to_string());
        let subject = if subject.is_empty() { subject } else { format!(" ({subject})") };
        let times = match other_cases {
            0 if times > 1 => format!(" [{times} times]"),
            0 => String::new(),
            others => format!(" [and in {}]", count(others, "other case")),
        };
        let waiver = finding.waived.as_ref().map(|reason| format!(". Waived: {reason}")).unwrap_or_default();
        lines.push(brief(&format!("{severity} {}{subject}: {}{times}{waiver}", finding.kind, finding.message), 1500));
    }
    Block::Bullets(lines)
}

fn errors(run: &RunResult, detail: Detail) -> Vec<Block> {
    let mut logs_left = if detail == Detail::Main { LOGS } else { usize::MAX };
    let mut blocks = Vec::new();
    let mut lines = Vec::new();
    for (place, error) in run.errors() {
        let word = if error.allowed { "allowed" } else { "ERROR" };
        lines.push(format!("{word} {}: {place} {}", error.kind, error.brief(400)));
        if !error.allowed && !error.log_tail.is_empty() && logs_left > 0 {
            logs_left -= 1;
            blocks.push(Block::Bullets(std::mem::take(&mut lines)));
            blocks.push(Block::Code(error.log_tail[error.log_tail.len().saturating_sub(LOG_LINES)..].join("\n")));
        }
    }
    for test in run.steps.iter().flat_map(|step| step.failed_tests.iter().take(FAILED_TESTS)) {
        lines.push(format!("  failed test: {test}"));
    }
    blocks.push(Block::Bullets(lines));
    blocks
}

/// Draws values as bars from zero to `highest`, so that the variants of a run can be compared by eye.
fn sparkline(values: &[u64], highest: u64) -> String {
    const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    values
        .iter()
        .filter_map(|value| (7 * value + highest / 2).checked_div(highest))
        .map(|level| BARS[level as usize])
        .collect()
}

fn verdict_cell(run: &RunResult, variant: &VariantResult) -> String {
    if !variant.started {
        "not run".into()
    } else if run.verdict.is_none() && variant.verdict == Verdict::Inconclusive {
        "running".into()
    } else {
        tables::verdict_word(variant.verdict, variant.error.as_ref())
    }
}

fn variants(run: &RunResult, variants: &[&VariantResult]) -> Table {
    let names = tables::columns(Level::Variant, variants.iter().map(|variant| &variant.metrics));
    let mut table =
        Table::keyed(&["variant"], ["verdict"].into_iter().chain(names.iter().copied()).chain(["VRAM over time"]));
    let highest = run.variants.iter().flat_map(|variant| &variant.vram_outline_mib).max().copied().unwrap_or(0);
    for variant in variants {
        let figures = names.iter().map(|name| tables::variant_cell(variant, name));
        let outline = sparkline(&variant.vram_outline_mib, highest);
        table.row([variant.name.clone(), verdict_cell(run, variant)].into_iter().chain(figures).chain([outline]));
    }
    table
}

pub fn comparisons(comparisons: &[CaseComparison], detail: Detail) -> Vec<Block> {
    let rows = &Vec::from_iter(comparisons);
    vec![
        Block::Table(tables::pairs(rows)),
        Block::Table(replies::answers(rows)),
        Block::Table(replies::agreement(rows, detail)),
        Block::Table(tables::ratios(rows)),
        replies::first_differences(rows),
        replies::first_flips(rows),
        Block::Bullets(tables::notes(rows, |row| row.subject().label())),
    ]
}

/// A line for each check, the worst first.
fn checks(mut checks: Vec<&Check>) -> Block {
    checks.sort_by_key(|check| (std::cmp::Reverse(check.outcome), check.reason.is_none()));
    let line = |check: &Check| {
        let outcome = if check.outcome == Verdict::Fail { "FAIL".into() } else { check.outcome.to_string() };
        let loosening = check.loosening().map(|why| format!("; {why}")).unwrap_or_default();
        format!("{outcome} {}: {}{loosening}", check.subject.label(), check.text())
    };
    Block::Bullets(checks.into_iter().map(line).collect())
}

/// Of many, the main view lists only those that were loosened.
fn held_limits(mut held: Vec<&Check>, detail: Detail) -> Vec<Block> {
    if detail == Detail::All || held.len() <= HELD_LIMITS {
        return vec![checks(held)];
    }
    let all = Block::Paragraph(format!("{} hold.", count(held.len(), "limit")));
    held.retain(|check| check.reason.is_some());
    [vec![all], fold_long(vec![checks(held)], OTHER_ROWS)].concat()
}

/// Each engine and model that the servers named. The main view leaves out the models if there are many.
fn identities(run: &RunResult, detail: Detail) -> impl Iterator<Item = String> {
    let all_models: IndexSet<&String> = run.cases().filter_map(|(_, case)| case.model.as_ref()).collect();
    let mut alike: IndexMap<String, Vec<&str>> = IndexMap::new();
    for variant in &run.variants {
        let mut models: IndexSet<&str> = variant.cases.iter().filter_map(|case| case.model.as_deref()).collect();
        if detail == Detail::Main && all_models.len() > NAMED_VARIANTS {
            models.clear();
        }
        let named: Vec<&str> = models.into_iter().chain(variant.engine.as_deref()).collect();
        if !named.is_empty() {
            alike.entry(named.join(", ")).or_default().push(&variant.name);
        }
    }
    alike.into_iter().map(|(named, variants)| brief(&format!("{}: {named}", names_or_count(&variants)), 600))
}

fn remarks(run: &RunResult, detail: Detail) -> Block {
    let mut lines = Vec::from_iter(run.notes.iter().chain(&run.caveats).map(|note| format!("note: {note}")));
    lines.extend(identities(run, detail));
    for variant in &run.variants {
        if let Some(revision) = &variant.revision {
            lines.push(format!("{}: commit {}", variant.name, revision.text()));
        }
        if let Some(image) = &variant.image {
            lines.push(format!("{}: image {}, {}", variant.name, image.name, image.digest));
        }
        for ceiling in &variant.ceilings {
            lines.push(format!("ceiling of {}, {}: {}", variant.name, ceiling.case, ceiling.statement));
        }
    }
    if let Some((last, earlier)) = run.corrections.split_last() {
        lines.extend(last.changes.iter().map(|change| format!("correction: {change}")));
        if !earlier.is_empty() {
            let rechecks = count(earlier.len(), "earlier recheck");
            lines.push(format!("note: `valctl report` also lists the corrections of {rechecks}"));
        }
    }
    Block::Bullets(lines)
}

/// What was stopped for the run, and what followed it. These lines are never folded.
fn stops(run: &RunResult) -> Vec<String> {
    let mut lines = Vec::new();
    for yes in &run.approvals {
        lines.push(format!("{} agreed at {} to stopping {}", yes.by(), yes.at(), yes.holder().label()));
    }
    lines.extend(run.holders.clone());
    lines.extend(run.resumed_by.iter().map(|id| format!("resumed by run {id}")));
    lines
}
