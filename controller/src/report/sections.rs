//! The parts of a report below its verdict.

use indexmap::{IndexMap, IndexSet};
use valctl_proto::shell_line;

use super::combine::Group;
use super::standing::standings;
use super::{Block, Source};
use crate::judge::pins::{NOTABLE, short};
use crate::plan::{is_named, metric};
use crate::results::{Comparison, FindingKind, Pairing, RunResult, State, Verdict, name_of};
use crate::show::run as shown;
use crate::text::{Table, brief, count, figure};

pub const METHOD: &str = "Measured with valctl. Latency is timed on the host, over loopback, without warm-ups. `vram_peak_mib` is the whole \
                          card's highest at 100 Hz; `server_` figures are the server's own. A script's `wall` time includes loading.";

pub fn of(group: &Group) -> Vec<(&'static str, Vec<Block>)> {
    vec![
        ("Environment", environment(group)),
        ("Tests", steps(group)),
        ("Results", results(group)),
        ("Beside published figures", references(group)),
        ("Comparisons", comparisons(group)),
        ("Limits", vec![limits(group)]),
        ("Ceilings", vec![ceilings(group)]),
        ("Problems", vec![problems(group)]),
        ("Caveats", vec![caveats(group)]),
        ("Commands", commands(group)),
    ]
}

fn facts(run: &RunResult, group: &Group) -> Vec<(String, String)> {
    let environment = &run.environment;
    let card = |gpu: &valctl_proto::host::Gpu| {
        let details = [
            gpu.total_mib.map(|mib| format!("{mib} MiB")),
            gpu.compute_capability.as_ref().map(|level| format!("compute capability {level}")),
        ];
        [Some(gpu.name.clone())].into_iter().chain(details).flatten().collect::<Vec<_>>().join(", ")
    };
    let mut cards: IndexMap<String, usize> = IndexMap::new();
    environment.gpus.iter().for_each(|gpu| *cards.entry(card(gpu)).or_default() += 1);
    let cards: Vec<String> =
        cards.into_iter().map(|(card, times)| if times > 1 { format!("{times} x {card}") } else { card }).collect();
    let mut facts = vec![("GPU".to_owned(), if cards.is_empty() { "none used".into() } else { cards.join("; ") })];
    let driver = environment.driver.as_ref().filter(|_| !cards.is_empty());
    facts.extend(driver.map(|driver| {
        ("Driver".into(), format!("{driver}, CUDA {}", environment.cuda.as_deref().unwrap_or("unknown")))
    }));
    facts.extend(
        environment.machine.as_ref().map(|machine| {
            ("System".into(), format!("{}, {}", machine.os.as_deref().unwrap_or("Linux"), machine.arch))
        }),
    );
    let Some(software) = &environment.software else { return facts };
    let changed = |dirty: bool| if dirty { ", with uncommitted changes" } else { "" };
    for python in &software.pythons {
        let place = python
            .venv
            .as_ref()
            .filter(|_| software.pythons.len() > 1)
            .map(|venv| format!(" ({venv})"))
            .unwrap_or_default();
        let names: IndexSet<&str> =
            NOTABLE.into_iter().chain(group.rules.pins.packages.keys().map(String::as_str)).collect();
        facts.extend(python.version.clone().map(|version| (format!("Python{place}"), version)));
        for (name, package) in names.into_iter().filter_map(|name| python.packages.get_key_value(name)) {
            let commit =
                package.commit.as_ref().map(|commit| format!(", commit {}", short(commit))).unwrap_or_default();
            facts.push((
                format!("{name}{place}"),
                format!(
                    "{}{commit}{}{}",
                    package.version,
                    if package.editable { ", editable" } else { "" },
                    changed(package.dirty)
                ),
            ));
        }
    }
    for (path, repo) in &software.repos {
        let name = repo
            .origin
            .as_ref()
            .and_then(|origin| origin.trim_end_matches(".git").rsplit(['/', ':']).next())
            .unwrap_or(if path == "." { "Working folder" } else { path });
        facts.extend(repo.commit.as_ref().map(|commit| {
            (format!("{name} (checkout)"), format!("commit {}{}", short(commit), changed(repo.dirty == Some(true))))
        }));
    }
    for (path, snapshot) in &software.snapshots {
        let name = path.split_once("models--").and_then(|(_, rest)| rest.split_once("/snapshots/"));
        let name = name.map_or_else(
            || path.clone(),
            |(model, commit)| format!("{} at {}", model.replace("--", "/"), short(commit)),
        );
        let doubts = snapshot.mismatched.len() + snapshot.unverifiable.len();
        let doubts = if doubts > 0 { format!(", {doubts} not") } else { String::new() };
        facts.push((
            format!("Weights {name}"),
            format!("{} verified against their digests{doubts}", count(snapshot.verified as usize, "file")),
        ));
    }
    facts
}

fn environment(group: &Group) -> Vec<Block> {
    let mut values: IndexMap<String, IndexMap<String, Vec<String>>> = IndexMap::new();
    for run in &group.runs {
        facts(run, group).into_iter().for_each(|(name, value)| {
            values.entry(name).or_default().entry(value).or_default().push(run.id.to_string())
        });
    }
    let mut table = Table::new(["Component", "Found"]);
    for (name, found) in values {
        let said = |(value, runs): (&String, &Vec<String>)| {
            if found.len() > 1 { format!("{value} (run {})", runs.join(", ")) } else { value.clone() }
        };
        table.row([name, found.iter().map(said).collect::<Vec<_>>().join("; ")]);
    }
    let drift: IndexSet<String> = group
        .runs
        .iter()
        .flat_map(|run| &run.findings)
        .filter(|found| found.kind == FindingKind::PinDrift)
        .map(|found| format!("Drift: {}{}", found.message, waiver(&found.waived)))
        .collect();
    // A pin's reason explains a difference from upstream even when the host matches the pin.
    let explained = group.rules.pins.packages.iter().filter_map(|(name, pin)| Some((name, pin, pin.reason.as_ref()?)));
    let reasons = explained.filter(|(_, _, reason)| !drift.iter().any(|line| line.contains(*reason)));
    let reasons: Vec<String> = reasons
        .map(|(name, pin, reason)| {
            format!(
                "{name} is pinned to {}: {reason}",
                pin.version.as_ref().or(pin.commit.as_ref()).map_or("any version", String::as_str)
            )
        })
        .collect();
    vec![Block::Table(table), Block::Bullets(drift.into_iter().chain(reasons).collect())]
}

fn waiver(reason: &Option<String>) -> String {
    reason.as_ref().map(|reason| format!(" (waived: {reason})")).unwrap_or_default()
}

fn steps(group: &Group) -> Vec<Block> {
    let steps = || group.runs.iter().flat_map(|run| &run.steps);
    let found = steps().flat_map(|step| step.metrics.iter().map(|(name, _)| name));
    let names: IndexSet<&str> = ["passed", "failed", "errors", "skipped"].into_iter().chain(found).collect();
    let mut table = Table::new(["Step", "Result"].into_iter().chain(names.iter().copied()));
    for step in steps() {
        table.row(
            [step.name.clone(), shown::verdict_word(step.verdict, step.error.as_ref())]
                .into_iter()
                .chain(names.iter().map(|name| step.metrics.shown(name))),
        );
    }
    let failed = steps().flat_map(|step| {
        let more = (step.failed_tests.len() > 10)
            .then(|| format!("and {} more in `{}`", step.failed_tests.len() - 10, step.name));
        step.failed_tests.iter().take(10).map(|test| format!("Did not pass: `{test}`")).chain(more)
    });
    vec![Block::Table(table.trimmed()), Block::Bullets(failed.collect())]
}

fn results(group: &Group) -> Vec<Block> {
    let found = group.variants().flat_map(|(_, variant)| variant.metrics.iter().map(|(name, _)| name));
    let names: IndexSet<&str> = metric::VARIANT
        .into_iter()
        .chain(found)
        .filter(|name| !["latency_s", "vram_own_peak_mib"].contains(name))
        .collect();
    let mut variants = Table::new(["Variant", "Run", "Outcome"].into_iter().chain(names.iter().copied()));
    let standings = standings(group);
    for (run, variant) in group.variants() {
        let head = [variant.name.clone(), group.run_cell(run), standings[variant.name.as_str()].text().to_owned()];
        variants.row(head.into_iter().chain(names.iter().map(|name| shown::variant_cell(variant, name))));
    }
    let cases = shown::case_table(group.variants().map(|(_, variant)| variant));
    vec![Block::Table(variants.trimmed()), Block::Table(cases.trimmed())]
}

/// Our figure for a published one: the case's, its comparison's, its samples' median, or the variant's.
fn our_figure(group: &Group, variant: Option<&str>, case: Option<&str>, name: &str) -> String {
    let wanted = |name: &str, wanted: Option<&str>| wanted.is_none_or(|wanted| is_named(name, wanted));
    let mut found: IndexSet<String> = IndexSet::new();
    for (run, ours) in group.variants().filter(|(_, ours)| wanted(&ours.name, variant)) {
        let mut cells: Vec<String> = Vec::new();
        for result in ours.cases.iter().filter(|result| wanted(&result.name, case)) {
            let pairs = run
                .comparisons
                .iter()
                .filter(|row| row.candidate == ours.name && row.case.as_ref() == Some(&result.name));
            let pair = pairs.map(|row| (shown::pair_cell(row, name), &row.baseline)).find(|(cell, _)| !cell.is_empty());
            let median = result
                .measured()
                .filter(|sample| sample.completed)
                .filter_map(|sample| sample.metrics.get(name))
                .collect::<crate::judge::Series>()
                .median();
            let own = result.metrics.get(name).or(median).map(|value| figure(name, value));
            cells.extend(own.or(pair.map(|(cell, baseline)| format!("{cell} against {baseline}"))).map(|cell| {
                if result.verdict == Verdict::Pass { cell } else { format!("{cell} ({})", name_of(result.verdict)) }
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
        ["Variant", "Case", "Metric", group.gpu.as_deref().unwrap_or("Here")].into_iter().chain(labels.iter().copied()),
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

/// "PSNR: mean 37.84 dB, from 34.66 to 47.49, over 6 pairs".
fn spread(rows: &[Comparison], name: &str) -> Option<String> {
    let distinct: IndexMap<_, f64> = rows
        .iter()
        .filter_map(|row| Some(((&row.case, row.seed, row.output, &row.candidate_path), row.metrics.get(name)?)))
        .collect();
    let values = || distinct.values().copied();
    let (mean, low, high) =
        (values().sum::<f64>() / distinct.len() as f64, values().reduce(f64::min)?, values().reduce(f64::max)?);
    let [mean, low, high] = [mean, low, high].map(|value| figure(name, value));
    let aside = if name == "psnr_db" && rows.iter().any(|row| row.identical) { " that differ" } else { "" };
    (distinct.len() > 1)
        .then(|| format!("`{name}`: mean {mean}, from {low} to {high}, over {} pairs{aside}", distinct.len()))
}

fn comparisons(group: &Group) -> Vec<Block> {
    let mut pairs: IndexMap<(&String, &String), Vec<Comparison>> = IndexMap::new();
    group
        .runs
        .iter()
        .flat_map(|run| &run.comparisons)
        .for_each(|row| pairs.entry((&row.candidate, &row.baseline)).or_default().push(row.clone()));
    let mut blocks = Vec::new();
    for ((candidate, baseline), rows) in &pairs {
        let mut table = shown::pair_table(rows);
        table.rows.iter_mut().for_each(|row| row[..2].fill(String::new()));
        let notes: IndexSet<String> = rows
            .iter()
            .flat_map(|row| {
                row.notes
                    .iter()
                    .map(|note| format!("{}: {}", row.case.as_deref().unwrap_or_default(), brief(note, 300)))
            })
            .collect();
        let spreads = ["psnr_db", "ssim", "lpips"].into_iter().filter_map(|name| spread(rows, name));
        blocks.extend([
            Block::Paragraph(format!("`{candidate}` against `{baseline}`:")),
            Block::Table(table.trimmed()),
            Block::Bullets(spreads.chain(notes).collect()),
        ]);
    }
    let scored = |name: &str| {
        pairs.values().flatten().any(|row| row.status == Pairing::Compared && row.metrics.get(name).is_some())
    };
    let lpips = if scored("lpips_256") {
        "LPIPS is AlexNet's: `lpips` at native size, `lpips_256` at 256x256."
    } else {
        "LPIPS was not measured."
    };
    blocks.extend(scored("alpha_mae").then(|| {
        Block::Paragraph(format!(
            "A picture's SSIM is torchmetrics' (11x11 Gaussian window), over the channels named. {lpips}"
        ))
    }));
    blocks.extend(
        scored("worst_frame")
            .then(|| Block::Paragraph("A video's PSNR and SSIM are ffmpeg's, with frames paired by index.".into())),
    );
    blocks
}

fn limits(group: &Group) -> Block {
    let mut table = Table::new(["Of", "Check", "Outcome", "Loosened"]);
    for check in group.runs.iter().flat_map(|run| &run.checks) {
        table.row([
            check.subject.label(),
            shown::check_text(check),
            name_of(check.outcome),
            shown::loosening(check).unwrap_or_default(),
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
    let chosen = shown::distinct_findings(&run.findings)
        .into_iter()
        .filter(move |(found, _)| found.fails() == failing && found.kind != FindingKind::PinDrift);
    chosen.map(|(found, times)| {
        let place = [found.subject.variant.as_ref().map(|variant| format!("`{variant}`")), found.subject.case.clone()]
            .into_iter()
            .flatten()
            .collect::<Vec<_>>()
            .join(", ");
        let times = if times > 1 { format!(", {times} times") } else { String::new() };
        format!("{place} ({}{times}): {}{}.", found.kind.name(), brief(&found.message, 600), waiver(&found.waived))
            .trim_start()
            .to_owned()
    })
}

fn problems(group: &Group) -> Block {
    let mut lines: Vec<String> = group.runs.iter().flat_map(|run| finding_lines(run, true)).collect();
    for (place, error) in group.runs.iter().flat_map(shown::errors) {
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
        if let Some(peak) = variant.metrics.get("vram_peak_mib").filter(|_| doubtful) {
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
            name_of(run.state),
            run.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default()
        ));
    }
    Block::Bullets(lines.into_iter().chain(group.replaced.iter().chain(&group.rules.report.caveats).cloned()).collect())
}

fn commands(group: &Group) -> Vec<Block> {
    let mut lines: Vec<String> = Vec::new();
    for step in group.runs.iter().flat_map(|run| &run.steps) {
        lines.push(format!("# step {}\n{}", step.name, shell_line(&step.argv)));
    }
    for (_, variant) in group.variants().filter(|(_, variant)| variant.started) {
        // A GPU's UUID would identify the machine.
        let env = variant
            .env
            .iter()
            .filter(|(name, _)| *name != "CUDA_VISIBLE_DEVICES")
            .map(|(name, value)| format!("{name}={} ", shell_line(&[value])));
        let command = variant.url.as_ref().map_or_else(
            || env.collect::<String>() + &shell_line(&variant.argv),
            |url| format!("# already running at {url}"),
        );
        lines.push(format!("# {}\n{command}", variant.name));
    }
    let mut requests = Table::new(["Case", "Kind", "Request"]);
    let cases: IndexMap<&String, _> =
        group.variants().flat_map(|(_, variant)| &variant.cases).map(|case| (&case.name, case)).collect();
    for (name, case) in cases {
        requests.row([name.clone(), name_of(case.kind), brief(&case.request, 400)]);
    }
    vec![Block::Code(lines.join("\n")), Block::Table(requests)]
}

/// One column for each GPU model, where a plan ran on several.
pub fn by_gpu(groups: &[Group]) -> Vec<Block> {
    let plans: IndexSet<&String> = groups.iter().map(|group| &group.plan).collect();
    let table = |plan: &&String| {
        let columns: Vec<_> = groups
            .iter()
            .filter(|group| group.plan == **plan)
            .map(|group| (group.gpu.clone(), group.variants().map(|(_, variant)| variant).collect()))
            .collect();
        (columns.len() > 1).then(|| Block::Table(shown::side_by_side(&columns)))
    };
    plans.iter().filter_map(table).collect()
}

pub fn corrections(sources: &[Source]) -> Block {
    let mut lines = Vec::new();
    for run in sources.iter().map(|source| &source.run) {
        for correction in &run.corrections {
            let how = if correction.edited_plan { "under an edited plan" } else { "under newer rules" };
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

pub fn notes(judged: &[Source], open: &[Source]) -> Block {
    let several = judged.len() + open.len() > 1;
    let notes = judged.iter().chain(open).flat_map(|Source { run, .. }| {
        run.notes.iter().map(move |note| if several { format!("{note} (run {})", run.id) } else { note.clone() })
    });
    Block::Bullets(
        notes
            .chain(open.iter().map(|Source { run, .. }| {
                format!("Run {} of {} is still {}, and is left out.", run.id, run.plan, name_of(run.state))
            }))
            .collect(),
    )
}
