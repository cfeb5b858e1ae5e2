//! The parts of a report below its verdict.

use std::collections::BTreeMap;

use indexmap::{IndexMap, IndexSet};
use valctl_proto::job::Kind;
use valctl_proto::metric;
use valctl_proto::metric::Level;
use valctl_proto::shell_line;

use super::comparisons::comparisons;
use super::environment::environment;
use super::headline::standings;
use crate::judge::runs::combine::{Group, ReportedRun};
use crate::model::distinct_findings;
use crate::model::{CaseComparison, DistinctFinding, FindingKind, RunResult, State, Subject, Verdict, figure};
use crate::plan::is_named;
use crate::text::or_blank;
use crate::text::{Table, brief, count};
use crate::view::Block;
use crate::view::{speed, tables};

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

pub fn of(group: &Group) -> Vec<(&'static str, Vec<Block>)> {
    let mut figures = vec![
        ("Results", results(group)),
        ("Beside published figures", references(group)),
        ("Comparisons", comparisons(group)),
    ];
    // Whoever asks for these wants to read them first.
    let is_the_point = |whole: &CaseComparison| {
        [metric::KL_MEAN, metric::FLIP_RATE].iter().any(|name| whole.figures.get(name).is_some())
    };
    if group.runs.iter().flat_map(|run| &run.comparisons).any(is_the_point) {
        figures.rotate_right(1);
    }
    let of_each_run = |blocks: fn(&RunResult) -> Vec<Block>| group.runs.iter().flat_map(blocks).collect();
    figures.splice(
        ..0,
        [("Before and after", of_each_run(speed::before_and_after)), ("Capacity", of_each_run(speed::searches))],
    );
    let rest = vec![
        ("Limits", vec![limits(group)]),
        ("Ceilings", vec![ceilings(group)]),
        ("Problems", vec![problems(group)]),
        ("Caveats", vec![caveats(group)]),
        ("Commands", commands(group)),
    ];
    [vec![("Environment", environment(group)), ("Tests", steps(group))], figures, rest].concat()
}

pub fn waiver(reason: &Option<String>) -> String {
    reason.as_ref().map(|reason| format!(" (waived: {reason})")).unwrap_or_default()
}

fn steps(group: &Group) -> Vec<Block> {
    let steps = || group.runs.iter().flat_map(|run| &run.steps);
    let table = tables::steps(&Vec::from_iter(steps()), "result");
    let failed = steps().flat_map(|step| {
        let more = (step.failed_tests.len() > 10)
            .then(|| format!("and {} more in `{}`", step.failed_tests.len() - 10, step.name));
        step.failed_tests.iter().take(10).map(|test| format!("Did not pass: `{test}`")).chain(more)
    });
    vec![Block::Table(table.trimmed()), Block::Bullets(failed.collect())]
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

/// Our figure for a published one: the case's, its comparison's, its samples' median, or the variant's.
fn our_figure(group: &Group, variant: Option<&str>, case: Option<&str>, name: &str) -> String {
    let wanted = |name: &str, wanted: Option<&str>| wanted.is_none_or(|wanted| is_named(name, wanted));
    let mut found: IndexSet<String> = IndexSet::new();
    for (run, ours) in group.variants().filter(|(_, ours)| wanted(&ours.name, variant)) {
        let mut cells: Vec<String> = Vec::new();
        for result in ours.cases.iter().filter(|result| wanted(&result.name, case)) {
            let subject = Subject::case(&ours.name, &result.name);
            let pair =
                run.comparisons.iter().filter(|comparison| comparison.subject() == subject).find_map(|comparison| {
                    let of_pairs = comparison.pairs.iter().map(|pair| tables::pair_cell(pair, name));
                    let mut cells = [tables::comparison_cell(comparison, name)].into_iter().chain(of_pairs);
                    Some((cells.find(|cell| !cell.is_empty())?, comparison.baseline()))
                });
            let median = result
                .measured()
                .filter(|sample| sample.completed)
                .filter_map(|sample| sample.metrics.get(name))
                .collect::<crate::model::Series>()
                .median();
            let own = result.metrics.get(name).or(median).map(|value| figure(name, value));
            cells.extend(own.or(pair.map(|(cell, baseline)| format!("{cell} against {baseline}"))).map(|cell| {
                if result.verdict == Verdict::Pass { cell } else { format!("{cell} ({})", result.verdict) }
            }));
        }
        let whole =
            Some(ours.metrics.shown(name)).filter(|cell| !cell.is_empty() && (cells.is_empty() || case.is_none()));
        let cells = whole.map_or(cells, |cell| vec![cell]);
        found.extend(
            cells
                .into_iter()
                .map(|cell| if variant == Some(&ours.name) { cell } else { format!("{}: {cell}", ours.name) }),
        );
    }
    if found.is_empty() { "not measured".into() } else { found.into_iter().collect::<Vec<_>>().join("; ") }
}

fn references(group: &Group) -> Vec<Block> {
    let references = &group.rules.report.reference;
    let labels: IndexSet<&str> = references.iter().map(|reference| reference.label.as_str()).collect();
    let rows: IndexSet<_> = references
        .iter()
        .flat_map(|r| r.metrics.keys().map(|name| (r.variant.as_deref(), r.case.as_deref(), name.as_str())))
        .collect();
    let mut table = Table::new(
        ["variant", "case", "metric", group.gpu.as_deref().unwrap_or("Here")].into_iter().chain(labels.iter().copied()),
    );
    for (variant, case, name) in rows {
        let published = |label: &&str| {
            let mut same = references
                .iter()
                .filter(|r| (r.label.as_str(), r.variant.as_deref(), r.case.as_deref()) == (*label, variant, case));
            same.find_map(|reference| reference.metrics.get(name)).map(f64::to_string).unwrap_or_default()
        };
        let head = [variant.unwrap_or_default(), case.unwrap_or_default(), name].map(String::from);
        table.row(head.into_iter().chain([our_figure(group, variant, case, name)]).chain(labels.iter().map(published)));
    }
    vec![Block::Table(table.trimmed())]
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
        let place = [found.subject.variant.as_ref().map(|variant| format!("`{variant}`")), found.subject.case.clone()]
            .into_iter()
            .flatten()
            .collect::<Vec<_>>()
            .join(", ");
        let times = match other_cases {
            0 if times > 1 => format!(", {times} times"),
            0 => String::new(),
            others => format!(", and in {}", count(others, "other case")),
        };
        format!("{place} ({}{times}): {}{}.", found.kind, brief(&found.message, 600), waiver(&found.waived))
            .trim_start()
            .to_owned()
    })
}

fn problems(group: &Group) -> Block {
    let mut lines: Vec<String> = group.runs.iter().flat_map(|run| finding_lines(run, true)).collect();
    for (place, error) in group.runs.iter().flat_map(RunResult::errors) {
        let amounts = error
            .wanted_mib
            .zip(error.free_mib)
            .map(|(wanted, free)| format!("ran out of memory, wanting {wanted:.0} MiB with {free:.0} MiB free"));
        let what = amounts.unwrap_or_else(|| brief(&error.message, 300));
        lines.push(format!(
            "{place} {}{}.",
            what.trim_end_matches('.'),
            if error.allowed { " (the plan allows this)" } else { "" }
        ));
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
    lines.extend((more > 0).then(|| format!("The table of limits has {more} more that did not pass.")));
    Block::Bullets(lines)
}

fn caveats(group: &Group) -> Block {
    let mut lines: IndexSet<String> =
        group.runs.iter().flat_map(|run| finding_lines(run, false).chain(run.caveats.iter().cloned())).collect();
    for (run, variant) in group.variants() {
        let doubtful = run.findings.iter().any(|found| {
            found.subject.variant.as_ref() == Some(&variant.name)
                && (found.fails() || (found.kind == FindingKind::Diverged && found.waived.is_none()))
        });
        if let Some(peak) = variant.metrics.get(metric::VRAM_PEAK_MIB).filter(|_| doubtful) {
            lines.insert(format!(
                "The memory figure of `{}` ({peak} MiB) stands, but it says nothing for the quality of its output.",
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
        lines.insert(format!(
            "Run {} was {}{}.",
            run.id,
            run.state,
            run.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default()
        ));
    }
    Block::Bullets(lines.into_iter().chain(group.left_out.iter().chain(&group.rules.report.caveats).cloned()).collect())
}

fn commands(group: &Group) -> Vec<Block> {
    let mut lines: Vec<String> = Vec::new();
    lines.extend(
        (!group.build.is_empty()).then(|| format!("# in each commit's checkout\n{}", shell_line(&group.build))),
    );
    let mut folder = group.runs.iter().find_map(|run| Some(run.environment.machine.as_ref()?.home.clone()));
    let mut ran = |title: &str, workdir: &Option<String>, env: &BTreeMap<String, String>, argv: &[String]| {
        if let Some(dir) = workdir.as_ref().filter(|_| *workdir != folder) {
            lines.push(format!("cd {}", shell_line(&[dir])));
            folder.clone_from(workdir);
        }
        let env = env.iter().filter(|(name, _)| group.own_env.contains(*name));
        let env: String = env.map(|(name, value)| format!("{name}={} ", shell_line(&[value]))).collect();
        lines.push(format!("# {title}\n{env}{}", shell_line(argv)).trim_end().to_owned());
    };
    for step in group.runs.iter().flat_map(|run| &run.steps).filter(|step| step.completed || step.error.is_some()) {
        ran(&format!("step {}", step.name), &step.workdir, &step.env, &step.argv);
    }
    for (_, variant) in group.variants().filter(|(_, variant)| variant.started) {
        let (clients, others): (Vec<_>, Vec<_>) =
            variant.cases.iter().partition(|case| case.kind == Some(Kind::Command));
        let title = match (&variant.url, others.iter().flat_map(|case| &case.samples).nth(1)) {
            (Some(url), _) => format!("{}: already running at {url}", variant.name),
            (None, Some(second)) if !second.argv.is_empty() => format!("{}, for its first sample", variant.name),
            _ => variant.name.clone(),
        };
        ran(&title, &variant.workdir, &variant.env, &variant.argv);
        for (case, first) in clients.iter().filter_map(|case| Some((case, case.samples.first()?))) {
            ran(&format!("{}, the client of {}", variant.name, case.name), &None, &BTreeMap::new(), &first.argv);
        }
    }
    let mut requests = Table::new(["case", "kind", "request"]);
    // For each case, the variants that sent each form of it.
    let mut cases: IndexMap<&String, IndexMap<_, IndexSet<&str>>> = IndexMap::new();
    for (variant, case) in group.runs.iter().flat_map(RunResult::cases) {
        let forms = cases.entry(&case.name).or_default();
        forms.entry((or_blank(case.kind), &case.request)).or_default().insert(&variant.name);
    }
    for (name, forms) in &cases {
        for ((kind, request), variants) in forms {
            let whose = if forms.len() > 1 {
                format!(" ({})", Vec::from_iter(variants.clone()).join(", "))
            } else {
                String::new()
            };
            requests.row([format!("{name}{whose}"), kind.clone(), brief(request, 400)]);
        }
    }
    // A mask is no word of the command, so it needs no quotes.
    vec![Block::Code(lines.join("\n").replace("'***'", "***")), Block::Table(requests)]
}

/// One column for each GPU model, where a plan ran on several.
pub fn by_gpu(groups: &[Group]) -> Vec<(String, Table)> {
    let plans: IndexSet<String> = groups.iter().map(Group::name).collect();
    let table = |plan: &String| {
        let columns: Vec<_> = groups
            .iter()
            .filter(|group| group.name() == *plan && group.runs.iter().any(|run| run.environment.machine.is_some()))
            .map(|group| {
                (
                    if group.sender.is_some() { Some(group.label()) } else { group.gpu.clone() },
                    group.variants().map(|(_, variant)| variant).collect(),
                )
            })
            .collect();
        (columns.len() > 1).then(|| (plan.clone(), tables::side_by_side(&columns)))
    };
    plans.iter().filter_map(table).collect()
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
    let notes = judged.iter().chain(open).flat_map(|ReportedRun { run, .. }| {
        run.notes.iter().map(move |note| if several { format!("{note} (run {})", run.id) } else { note.clone() })
    });
    Block::Bullets(
        notes
            .chain(open.iter().map(|ReportedRun { run, .. }| {
                format!("Run {} of {} is still {}, and is left out.", run.id, run.plan, run.state)
            }))
            .collect(),
    )
}
