//! Results for a spreadsheet: a row for each step, variant, case, sample and comparison, and a column for each metric.

use std::collections::BTreeSet;
use std::io::Write;

use crate::model::{Error, Figures, RunResult, Verdict};
use crate::store::AbsentHost;
use crate::text::{or_blank, printable};

const KEYS: [&str; 16] = [
    "run",
    "plan",
    "issue",
    "host",
    "level",
    "variant",
    "case",
    "sample",
    "seed",
    "warmup",
    "baseline",
    "channels",
    "verdict",
    "error_kind",
    "error",
    "prompt",
];

#[derive(Clone, Default)]
struct Row<'a> {
    level: &'a str,
    variant: &'a str,
    case: &'a str,
    sample: Option<u64>,
    seed: Option<i64>,
    warmup: Option<bool>,
    baseline: &'a str,
    channels: &'a str,
    verdict: Option<Verdict>,
    error: Option<&'a Error>,
    prompt: &'a str,
    round: Option<u32>,
    probe: Option<f64>,
    conversation: Option<u32>,
    turn: Option<u32>,
    metrics: Option<&'a Figures>,
    /// In a pair's row, the figures of its whole case.
    shared_metrics: Option<&'a Figures>,
}

impl<'a> Row<'a> {
    fn figures(&self) -> impl Iterator<Item = &'a Figures> + use<'a> {
        self.metrics.into_iter().chain(self.shared_metrics)
    }

    fn figure(&self, name: &str) -> Option<f64> {
        self.figures().find_map(|figures| figures.get(name))
    }
}

fn rows(run: &RunResult) -> Vec<Row<'_>> {
    let mut rows = vec![Row { level: "run", verdict: run.verdict, ..Row::default() }];
    for step in &run.steps {
        rows.push(Row {
            level: "step",
            case: &step.name,
            verdict: Some(step.verdict),
            error: step.error.as_ref(),
            metrics: Some(&step.metrics),
            ..Row::default()
        });
    }
    for variant in &run.variants {
        let base = Row { variant: &variant.name, ..Row::default() };
        rows.push(Row {
            level: "variant",
            verdict: Some(variant.verdict),
            error: variant.error.as_ref(),
            metrics: Some(&variant.metrics),
            ..base.clone()
        });
        for case in &variant.cases {
            let base = Row { case: &case.name, ..base.clone() };
            rows.push(Row { level: "case", verdict: Some(case.verdict), metrics: Some(&case.metrics), ..base.clone() });
            for round in &case.rounds {
                rows.push(Row {
                    level: "round",
                    round: Some(round.round),
                    metrics: Some(&round.metrics),
                    ..base.clone()
                });
            }
            for turn in &case.turns {
                rows.push(Row { level: "turn", turn: Some(turn.turn), metrics: Some(&turn.metrics), ..base.clone() });
            }
            for probe in case.search.iter().flat_map(|searched| &searched.probes) {
                let round = probe.round;
                let metrics = Some(&probe.metrics);
                rows.push(Row { level: "probe", round, probe: Some(probe.value), metrics, ..base.clone() });
            }
            rows.extend(case.samples.iter().map(|sample| Row {
                level: "sample",
                sample: Some(sample.id),
                seed: sample.seed,
                warmup: Some(sample.warmup),
                round: sample.round,
                probe: sample.probe,
                conversation: sample.conversation,
                turn: sample.turn,
                verdict: Some(sample.verdict),
                error: sample.error.as_ref(),
                prompt: sample.prompt.as_deref().unwrap_or_default(),
                metrics: Some(&sample.metrics),
                ..base.clone()
            }));
        }
    }
    for comparison in &run.comparisons {
        rows.extend(comparison.pairs.iter().enumerate().map(|(index, pair)| Row {
            level: "comparison",
            variant: &pair.candidate,
            case: comparison.case(),
            sample: pair.sample,
            seed: pair.seed,
            conversation: pair.conversation,
            turn: pair.turn,
            baseline: &pair.baseline,
            verdict: pair.verdict,
            channels: pair.channels.map_or("", |channels| channels.name()),
            metrics: Some(&pair.metrics),
            shared_metrics: comparison.is_repeated_in(index).then_some(&comparison.figures),
            ..Row::default()
        }));
    }
    rows
}

/// Escapes a cell with an apostrophe if it starts like a formula, which a spreadsheet would run.
fn text(cell: &str) -> String {
    let cell = printable(cell);
    if cell.trim_start().starts_with(['=', '+', '-', '@']) || cell.starts_with('\t') {
        format!("'{cell}")
    } else {
        cell.into_owned()
    }
}

/// A row's cells in the columns of [`KEYS`].
fn key_cells(run: &RunResult, row: &Row) -> Vec<String> {
    vec![
        run.id.to_string(),
        text(&run.plan),
        text(run.issue.as_deref().unwrap_or_default()),
        text(&run.host),
        text(row.level),
        text(row.variant),
        text(row.case),
        or_blank(row.sample),
        or_blank(row.seed),
        or_blank(row.warmup),
        text(row.baseline),
        row.channels.into(),
        or_blank(row.verdict),
        or_blank(row.error.map(|error| error.kind)),
        text(row.error.map_or("", |error| &error.message)),
        text(row.prompt),
    ]
}

pub fn write(runs: &[RunResult], absent: &[AbsentHost], out: &mut dyn Write) -> std::io::Result<()> {
    let all = || runs.iter().flat_map(|run| rows(run).into_iter().map(move |row| (run, row)));
    let names: BTreeSet<&str> =
        all().flat_map(|(_, row)| row.figures()).flat_map(|metrics| metrics.iter().map(|(name, _)| name)).collect();
    // Only runs with rounds, a search or conversations have these, so the columns of other runs stay where they are.
    let has_rounds_or_probes = all().any(|(_, row)| row.round.is_some() || row.probe.is_some());
    let has_turns = all().any(|(_, row)| row.turn.is_some());
    let mut places = if has_rounds_or_probes { vec!["round", "probe"] } else { Vec::new() };
    if has_turns {
        places.extend(["conversation", "turn"]);
    }
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(KEYS.into_iter().chain(places.iter().chain(&names).copied()).map(text))?;
    for (run, row) in all() {
        let mut cells = key_cells(run, &row);
        if has_rounds_or_probes {
            cells.extend([or_blank(row.round), or_blank(row.probe)]);
        }
        if has_turns {
            cells.extend([or_blank(row.conversation), or_blank(row.turn)]);
        }
        cells.extend(names.iter().map(|name| or_blank(row.figure(name))));
        writer.write_record(cells)?;
    }
    for AbsentHost { host, plan, issue, error, .. } in absent {
        let cell = |key: &str| match key {
            "plan" => text(plan),
            "issue" => text(issue.as_deref().unwrap_or_default()),
            "host" => text(host),
            "level" => "run".into(),
            "verdict" => Verdict::Inconclusive.to_string(),
            "error_kind" => text(&error.kind),
            "error" => text(error.cause(host)),
            _ => String::new(),
        };
        writer.write_record(KEYS.into_iter().map(cell).chain(places.iter().chain(&names).map(|_| String::new())))?;
    }
    out.write_all(&writer.into_inner().map_err(|error| error.into_error())?)
}
