//! A run's results as text, in at most 100 columns where names allow.

use indexmap::IndexMap;
use valctl_proto::event::FailureKind;

use super::host::debt_lines;
use crate::results::{
    Cached, CaseResult, Check, Comparison, Error, Finding, Pairing, RunResult, Severity, State, Subject, VariantResult,
    Verdict, name_of,
};
use crate::text::{Table, brief, count, figure, listing, wrapped};

const WIDTH: usize = 100;
/// More pairs than this of one case are shown as their worst.
const PAIRS_SHOWN: usize = 8;

#[rustfmt::skip]
const CASE_COLUMNS: [&str; 26] = [
    "input_tokens_mean", "output_tokens_mean", "audio_mean_s",
    "latency_p50_s", "latency_p95_s", "wall_p50_s", "server_gen_p50_s", "vram_peak_mib", "server_peak_mib",
    "rps", "images_per_s", "videos_per_s", "output_tokens_per_s", "audio_s_per_s", "rtf_mean", "queue_mean", "queue_peak",
    "ttft_p50_s", "ttft_p95_s", "tpot_p50_s", "itl_p95_s", "ttfb_p50_s", "cached_fraction",
    "sent_rps", "client_wait_p95_s", "scheduled_latency_p50_s",
];
pub const PAIR_COLUMNS: [&str; 5] = ["psnr_db", "ssim", "lpips", "lpips_256", "alpha_mae"];
pub const RATIO_COLUMNS: [&str; 3] = ["latency_ratio", "vram_ratio", "server_peak_ratio"];

fn line(text: &str) -> String {
    wrapped(text, "      ", WIDTH) + "\n"
}

pub fn verdict_word(verdict: Verdict, error: Option<&Error>) -> String {
    match error {
        Some(error) if error.allowed && verdict == Verdict::Fail => {
            format!("{} (allowed)", if error.kind == FailureKind::Oom { "oom" } else { "fail" })
        }
        _ => name_of(verdict),
    }
}

/// A table whose columns after the first `keys` go on in further tables where a line would be too wide.
fn folded(table: Table, keys: usize) -> String {
    let filled = |column: &usize| table.rows.iter().any(|row| !row[*column].is_empty());
    let width = |column: usize| {
        2 + std::iter::once(&table.head).chain(&table.rows).map(|row| row[column].chars().count()).max().unwrap_or(0)
    };
    let keys: Vec<usize> = (0..keys).filter(filled).collect();
    let mut parts: Vec<Vec<usize>> = Vec::new();
    for column in (keys.last().map_or(0, |last| last + 1)..table.head.len()).filter(filled) {
        match parts.last_mut().filter(|part| {
            keys.iter().chain(part.iter()).map(|&known| width(known)).sum::<usize>() + width(column) <= WIDTH + 2
        }) {
            Some(part) => part.push(column),
            None => parts.push(vec![column]),
        }
    }
    let part = |columns: &Vec<usize>| {
        let pick = |row: &Vec<String>| keys.iter().chain(columns).map(|&column| row[column].clone()).collect();
        Table {
            head: pick(&table.head),
            rows: table
                .rows
                .iter()
                .filter(|row| columns.iter().any(|&column| !row[column].is_empty()))
                .map(pick)
                .collect(),
        }
        .text()
    };
    parts.iter().map(part).collect::<Vec<_>>().join("\n")
}

fn step_table(run: &RunResult) -> String {
    let names: indexmap::IndexSet<&str> =
        run.steps.iter().flat_map(|step| step.metrics.iter().map(|(name, _)| name)).collect();
    let mut table = Table::new(["step", "verdict"].into_iter().chain(names.iter().copied()));
    for step in &run.steps {
        table.row(
            [step.name.clone(), verdict_word(step.verdict, step.error.as_ref())]
                .into_iter()
                .chain(names.iter().map(|name| step.metrics.shown(name))),
        );
    }
    folded(table, 1)
}

/// From zero to `highest`, so that the variants of a run can be compared by eye.
fn sparkline(values: &[u64], highest: u64) -> String {
    const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    values
        .iter()
        .filter_map(|value| (7 * value + highest / 2).checked_div(highest))
        .map(|level| BARS[level as usize])
        .collect()
}

fn variant_table(run: &RunResult) -> String {
    let found = run.variants.iter().flat_map(|variant| variant.metrics.iter().map(|(name, _)| name));
    let names: indexmap::IndexSet<&str> = crate::plan::metric::VARIANT.into_iter().chain(found).collect();
    let mut table = Table::new(["variant", "verdict"].into_iter().chain(names.iter().copied()).chain(["vram"]));
    let highest = run.variants.iter().flat_map(|variant| &variant.vram_outline_mib).max().copied().unwrap_or(0);
    for variant in &run.variants {
        let cell = |name: &&str| variant_cell(variant, name);
        let verdict = if !variant.started {
            "not run".into()
        } else if run.verdict.is_none() && variant.verdict == Verdict::Inconclusive {
            "running".into()
        } else {
            verdict_word(variant.verdict, variant.error.as_ref())
        };
        let outline = sparkline(&variant.vram_outline_mib, highest);
        table.row([variant.name.clone(), verdict].into_iter().chain(names.iter().map(cell)).chain([outline]));
    }
    folded(table, 1)
}

pub fn variant_cell(variant: &VariantResult, name: &str) -> String {
    variant.metrics.shown(name) + if name == "vram_peak_mib" && variant.saturated { " (saturated)" } else { "" }
}

/// Throughput and tails say nothing about a few requests sent one by one, so they are left out then.
fn case_cell(case: &CaseResult, name: &str) -> String {
    let bulk = name.contains("_p95_") || ["rps", "images_per_s", "videos_per_s"].contains(&name);
    if bulk && case.succeeded + case.failed <= 3 {
        return String::new();
    }
    let first_time = if case.metrics.get("ttft_p50_s").is_some() { "ttft_p50_s" } else { "latency_p50_s" };
    let mark = match case.cached.filter(|_| name == first_time) {
        Some(Cached::Yes) => " (cached)",
        Some(Cached::Maybe) => " (maybe cached)",
        None => "",
    };
    case.metrics.shown(name) + mark
}

pub fn case_table<'a>(variants: impl Iterator<Item = &'a VariantResult>) -> Table {
    let cases = variants.flat_map(|variant| variant.cases.iter().map(move |case| (variant, case)));
    let cases: Vec<_> = cases.filter(|(_, case)| !case.samples.is_empty()).collect();
    let scored = cases
        .iter()
        .flat_map(|(_, case)| case.metrics.iter().map(|(name, _)| name))
        .filter(|name| name.ends_with("_mean"));
    let names: indexmap::IndexSet<&str> = CASE_COLUMNS.into_iter().chain(scored).collect();
    let mut table = Table::new(["variant", "case", "verdict", "ok"].into_iter().chain(names.iter().copied()));
    for (variant, case) in &cases {
        let head = [
            variant.name.clone(),
            case.name.clone(),
            verdict_word(case.verdict, case.deciding_error()),
            format!("{}/{}", case.succeeded, case.succeeded + case.failed),
        ];
        table.row(head.into_iter().chain(names.iter().map(|name| case_cell(case, name))));
    }
    table
}

/// The same variants and cases on several GPU models, a column each.
pub fn side_by_side<'a>(columns: &[(Option<String>, Vec<&'a VariantResult>)]) -> Table {
    let mut rows: IndexMap<[&str; 3], Vec<String>> = IndexMap::new();
    for (column, (_, variants)) in columns.iter().enumerate() {
        let mut set = |key: [&'a str; 3], cell: String| {
            if !cell.is_empty() {
                rows.entry(key).or_insert_with(|| vec![String::new(); columns.len()])[column] = cell;
            }
        };
        for variant in variants {
            // A variant can fail on a limit of its own while its cases pass, and can have parts from several runs.
            let parts = variants.iter().filter(|part| part.name == variant.name);
            let worst = parts.max_by_key(|part| part.verdict).unwrap_or(variant);
            set([&variant.name, "", "verdict"], verdict_word(worst.verdict, worst.error.as_ref()));
            for name in crate::plan::metric::VARIANT {
                set([&variant.name, "", name], variant_cell(variant, name));
            }
            for case in &variant.cases {
                set([&variant.name, &case.name, "verdict"], verdict_word(case.verdict, case.deciding_error()));
                for name in CASE_COLUMNS {
                    set([&variant.name, &case.name, name], case_cell(case, name));
                }
            }
        }
    }
    let mut table = Table::new(
        ["variant", "case", "metric"]
            .into_iter()
            .chain(columns.iter().map(|(gpu, _)| gpu.as_deref().unwrap_or("no GPU"))),
    );
    rows.into_iter().for_each(|(keys, cells)| table.row(keys.map(String::from).into_iter().chain(cells)));
    table
}

/// A pair's figure, with its interval if it has one.
pub fn pair_cell(row: &Comparison, name: &str) -> String {
    match (name, row.intervals.get(name)) {
        ("psnr_db", _) if row.identical => "identical".into(),
        ("psnr_db", _) if row.status == Pairing::MissingBaseline => "no baseline".into(),
        ("psnr_db", _) if row.status == Pairing::NotCompared => "not compared".into(),
        ("psnr_db", _) if row.metrics.get("mse") == Some(0.0) => "equal colours".into(),
        ("alpha_mae", _) if row.metrics.get(name) == Some(0.0) => String::new(),
        (_, Some([low, high])) => {
            format!("{} ({}-{})", row.metrics.shown(name), figure(name, *low), figure(name, *high))
        }
        _ => row.metrics.shown(name),
    }
}

/// One row for each distinct pair, or for a case with many, the worst and how many there were.
pub fn distinct_pairs(rows: &[Comparison]) -> Vec<(&Comparison, Option<usize>)> {
    let mut groups: IndexMap<_, IndexMap<_, &Comparison>> = IndexMap::new();
    for row in rows {
        groups
            .entry((&row.candidate, &row.baseline, &row.case, row.channels))
            .or_default()
            .entry((row.seed, row.output, &row.candidate_path, &row.baseline_path))
            .or_insert(row);
    }
    let db = |row: &Comparison| row.metrics.get("psnr_db").unwrap_or(if row.identical { f64::INFINITY } else { 0.0 });
    let worse_first = |a: &&&Comparison, b: &&&Comparison| b.verdict.cmp(&a.verdict).then(db(a).total_cmp(&db(b)));
    let mut shown = Vec::new();
    for group in groups.into_values() {
        match group.values().min_by(worse_first) {
            Some(worst) if group.len() > PAIRS_SHOWN => shown.push((*worst, Some(group.len()))),
            _ => shown.extend(group.into_values().map(|row| (row, None))),
        }
    }
    shown
}

pub fn pair_table(rows: &[Comparison]) -> Table {
    let names = || PAIR_COLUMNS.into_iter().chain(RATIO_COLUMNS);
    let mut table =
        Table::new(["candidate", "baseline", "case", "seed", "verdict", "channels"].into_iter().chain(names()));
    for (row, of) in distinct_pairs(rows) {
        let seed = of.map_or_else(
            || row.seed.map(|seed| seed.to_string()).unwrap_or_default(),
            |count| format!("worst of {count}"),
        );
        let head = [
            row.candidate.clone(),
            row.baseline.clone(),
            row.case.clone().unwrap_or_default(),
            seed,
            name_of(row.verdict),
            name_of(row.channels),
        ];
        table.row(head.into_iter().chain(names().map(|name| pair_cell(row, name))));
    }
    table
}

pub fn comparison_table(rows: &[Comparison]) -> String {
    let mut notes = indexmap::IndexSet::new();
    for (row, _) in distinct_pairs(rows) {
        let place = Subject { variant: Some(row.candidate.clone()), case: row.case.clone(), sample: None }.label();
        notes.extend(row.notes.iter().map(|note| line(&format!("  {place}: {}", brief(note, 300)))));
    }
    folded(pair_table(rows), 4) + &notes.into_iter().collect::<String>()
}

/// "psnr_db 7.05 against bf16, limit >= 30".
pub fn check_text(check: &Check) -> String {
    let note = check.note.as_ref().map(|note| format!(" ({})", brief(note, 300))).unwrap_or_default();
    let missed = check.missed.zip(check.of).filter(|&(missed, of)| missed > 0 && of > 1);
    let missed = missed.map(|(missed, of)| format!("; {missed} of {of} missed")).unwrap_or_default();
    if let Some((share, baseline)) = check.value.zip(check.baseline.as_ref()).filter(|_| check.metric == "identical") {
        let expected = if check.min.is_some() { "all" } else { "none" };
        let percent = (100.0 * share).floor();
        return format!("{percent:.0}% of the outputs equal those of {baseline}, and {expected} should{missed}{note}");
    }
    let limit = check
        .min
        .map(|min| format!(", limit >= {min}"))
        .or(check.max.map(|max| format!(", limit <= {max}")))
        .unwrap_or_default();
    let digits = |value: f64| {
        let shown = figure(&check.metric, value);
        // A value that fails must not be rounded onto its limit.
        if check.outcome == Verdict::Fail && shown.parse().ok() == check.min.or(check.max) {
            value.to_string()
        } else {
            shown
        }
    };
    let value = check.value.map(|value| format!(" {}", digits(value))).unwrap_or_default();
    let against = check.baseline.as_ref().map(|baseline| format!(" against {baseline}")).unwrap_or_default();
    format!("{}{value}{against}{limit}{missed}{note}", check.metric)
}

pub fn loosening(check: &Check) -> Option<String> {
    check.reason.as_ref().map(|reason| {
        format!("loosened{}: {reason}", check.until.map(|date| format!(" until {date}")).unwrap_or_default())
    })
}

/// The first of each kind about each case, with how many there are.
pub fn distinct_findings(findings: &[Finding]) -> Vec<(&Finding, usize)> {
    let mut groups: IndexMap<_, (&Finding, usize)> = IndexMap::new();
    for finding in findings {
        let alone = finding.subject.sample.is_none().then_some(&finding.message);
        groups.entry((finding.kind, finding.subject.sample(None), &finding.path, alone)).or_insert((finding, 0)).1 += 1;
    }
    let mut found: Vec<_> = groups.into_values().collect();
    found.sort_by_key(|(finding, _)| !finding.fails());
    found
}

pub fn finding_lines(findings: &[Finding]) -> String {
    let text = |(finding, times): (&Finding, usize)| {
        let severity = if finding.waived.is_some() {
            "waived"
        } else if finding.severity == Severity::Fail {
            "FAIL"
        } else {
            "warn"
        };
        let subject = finding.path.as_ref().map_or_else(|| finding.subject.label(), |path| path.display().to_string());
        let (subject, times) = (
            if subject.is_empty() { subject } else { format!(" ({subject})") },
            if times > 1 { format!(" [{times} times]") } else { String::new() },
        );
        let waiver = finding.waived.as_ref().map(|reason| format!(". Waived: {reason}")).unwrap_or_default();
        line(&brief(&format!("{severity} {}{subject}: {}{times}{waiver}", finding.kind.name(), finding.message), 1500))
    };
    distinct_findings(findings).into_iter().map(text).collect()
}

/// Every error of the run with where it happened; of a case's, the first.
pub fn errors(run: &RunResult) -> Vec<(String, &Error)> {
    let mut errors: Vec<_> =
        run.steps.iter().filter_map(|step| Some((format!("step {}", step.name), step.error.as_ref()?))).collect();
    for variant in &run.variants {
        errors.extend(variant.error.iter().map(|error| (format!("{}: the server", variant.name), error)));
        let times = |case: &CaseResult| {
            if case.failed > 1 { format!(" ({})", count(case.failed as usize, "sample")) } else { String::new() }
        };
        errors.extend(variant.cases.iter().filter_map(|case| {
            Some((format!("{}, {}{}:", variant.name, case.name, times(case)), case.first_error()?))
        }));
    }
    errors
}

fn error_lines(run: &RunResult) -> String {
    let text = |(place, error): (String, &Error)| {
        let tail = error.log_tail.iter().skip(error.log_tail.len().saturating_sub(if error.allowed { 0 } else { 10 }));
        let head = format!(
            "{} {}: {place} {}",
            if error.allowed { "allowed" } else { "ERROR" },
            name_of(error.kind),
            brief(&error.message, 400)
        );
        let logged =
            |logged: &String| wrapped(&format!("    | {}", brief(logged, 3 * WIDTH)), "    |   ", WIDTH) + "\n";
        line(&head) + &tail.map(logged).collect::<String>()
    };
    let tests = run
        .steps
        .iter()
        .flat_map(|step| step.failed_tests.iter().take(10))
        .map(|test| line(&format!("  failed test: {test}")));
    errors(run).into_iter().map(text).chain(tests).collect()
}

/// Why a run did not pass, the gravest first.
pub fn reasons(run: &RunResult) -> Vec<String> {
    let findings = |weight: Verdict| {
        let weighs = move |found: &Finding| match found.fails() {
            true => weight == Verdict::Fail,
            false => {
                weight == Verdict::Inconclusive && found.waived.is_none() && found.kind.best_verdict() != Verdict::Pass
            }
        };
        let found =
            distinct_findings(&run.findings).into_iter().map(|(found, _)| found).filter(move |found| weighs(found));
        found.map(|found| {
            format!("{} {}: {}", found.subject.label(), found.kind.name(), found.message).trim_start().to_owned()
        })
    };
    let checks = |outcome: Verdict| {
        let checks = run.checks.iter().filter(move |check| check.outcome == outcome);
        checks.map(|check| format!("{}: {}", check.subject.label(), check_text(check)))
    };
    let errors = |allowed: bool| {
        let errors = errors(run).into_iter().filter(move |(_, error)| error.allowed == allowed);
        errors.map(|(place, error)| format!("{place} {}", error.message))
    };
    let reason = run.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
    let state = (run.state != State::Finished).then(|| format!("the run is {}{reason}", name_of(run.state)));
    let steps = run.steps.iter().filter_map(|step| Some(format!("step {} {}", step.name, step.doubt()?)));
    let failures = errors(false).chain(findings(Verdict::Fail)).chain(checks(Verdict::Fail));
    let doubts =
        state.into_iter().chain(steps).chain(findings(Verdict::Inconclusive)).chain(checks(Verdict::Inconclusive));
    failures.chain(doubts).chain(errors(true)).map(|reason| brief(&reason, 600)).collect()
}

/// Each engine and model that the servers named.
fn identities(run: &RunResult) -> impl Iterator<Item = String> {
    let mut alike: IndexMap<String, Vec<&str>> = IndexMap::new();
    for variant in &run.variants {
        let models: indexmap::IndexSet<&str> = variant.cases.iter().filter_map(|case| case.model.as_deref()).collect();
        let named: Vec<&str> = models.into_iter().chain(variant.engine.as_deref()).collect();
        if !named.is_empty() {
            alike.entry(named.join(", ")).or_default().push(&variant.name);
        }
    }
    alike.into_iter().map(|(named, variants)| brief(&format!("{}: {named}", listing(&variants)), 600))
}

pub fn text(run: &RunResult) -> String {
    let verdict = run.verdict.map_or_else(|| "no verdict yet".into(), |verdict| name_of(verdict).to_uppercase());
    let issue = run.issue.as_ref().map(|issue| format!(", issue {issue}")).unwrap_or_default();
    let gpu = run.environment.gpu_model().map(|gpu| format!(" ({gpu})")).unwrap_or_default();
    let reason = run.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
    let head = line(&format!(
        "Run {}: {verdict}. {}{issue} on {}{gpu}, {}{reason}",
        run.id,
        run.plan,
        run.host,
        name_of(run.state)
    ));

    let mut checks: Vec<&Check> = run.checks.iter().filter(|_| run.verdict.is_some()).collect();
    checks.sort_by_key(|check| std::cmp::Reverse(check.outcome));
    let check_line = |check: &Check| {
        let outcome = if check.outcome == Verdict::Fail { "FAIL".into() } else { name_of(check.outcome) };
        line(&format!(
            "{outcome} {}: {}{}",
            check.subject.label(),
            check_text(check),
            loosening(check).map(|why| format!("; {why}")).unwrap_or_default()
        ))
    };
    let ceilings = run.variants.iter().flat_map(|variant| {
        variant
            .ceilings
            .iter()
            .map(|ceiling| format!("ceiling of {}, {}: {}", variant.name, ceiling.case, ceiling.statement))
    });
    let corrections =
        run.corrections.iter().flat_map(|correction| &correction.changes).map(|change| format!("correction: {change}"));
    let approvals = run
        .approvals
        .iter()
        .map(|yes| format!("{} agreed at {} to stopping {}", yes.by(), yes.at(), yes.holder().label()));
    let links = run.resumed_by.iter().map(|id| format!("resumed by run {id}"));
    let remarks = identities(run)
        .chain(ceilings)
        .chain(corrections)
        .chain(run.caveats.iter().chain(&run.notes).map(|note| format!("note: {note}")))
        .chain(approvals)
        .chain(run.holders.clone())
        .chain(links);
    let sections = [
        head,
        finding_lines(&run.findings) + &error_lines(run),
        step_table(run),
        variant_table(run),
        folded(case_table(run.variants.iter()), 2),
        comparison_table(if run.verdict.is_some() { &run.comparisons } else { &[] }),
        checks.into_iter().map(check_line).collect(),
        remarks.map(|remark| line(&remark)).collect(),
        debt_lines(&run.host, &run.still_stopped).trim_start().to_owned(),
    ];
    sections.into_iter().filter(|section| !section.is_empty()).collect::<Vec<_>>().join("\n")
}
