//! The charts of a run over time, and of how its requests went.

use std::collections::BTreeSet;

use indexmap::IndexMap;
use valctl_proto::event::FailureKind;
use valctl_proto::metric::{self, Level, Tag, Unit};

use super::chart::{Chart, Line, Mark, POINTS, Phase, Span};
use crate::model::{CaseResult, Error, RunResult, VariantResult, Verdict, figure_in};
use crate::store::{Curve, CurvePoint};
use crate::text::title;

/// A case with more requests than this is drawn as one span, with its failures on top.
const REQUESTS_MARKED: usize = 100;

fn phase_of(error: &Error) -> Phase {
    if error.kind == FailureKind::Oom { Phase::Oom } else { Phase::Failed }
}

/// What a variant did when, in seconds since it started.
fn spans(variant: &VariantResult, end_s: f64) -> Vec<Span> {
    let Some(start_s) = variant.started_s else { return Vec::new() };
    let mut spans = Vec::new();
    let sent_nothing = variant.cases.iter().all(|case| case.samples.is_empty());
    if let Some(ready_s) = variant.metrics.get(metric::READY_S).or(sent_nothing.then_some(end_s)) {
        let caption = format!("loading, {} s", figure_in(Unit::Seconds, ready_s));
        spans.push(Span { phase: Phase::Loading, from_s: 0.0, to_s: ready_s, caption });
    }
    for case in &variant.cases {
        spans.extend(request_spans(case, start_s, variant.ended_s.unwrap_or(f64::INFINITY)));
    }
    if let Some(error) = &variant.error {
        spans.push(Span { phase: phase_of(error), from_s: end_s, to_s: end_s, caption: "the server ended".into() });
    }
    spans.sort_by_key(|span| span.phase);
    spans
}

fn request_spans(case: &CaseResult, start_s: f64, end_s: f64) -> Vec<Span> {
    let mut spans = Vec::new();
    // The curve is that of one start.
    let mut samples: Vec<_> = case.samples.iter().filter(|sample| (start_s..=end_s).contains(&sample.sent_s)).collect();
    if samples.len() > REQUESTS_MARKED {
        if let Some(first) = samples.iter().find(|sample| !sample.warmup)
            && let Some(last) = samples.last()
        {
            let caption = format!("{}: {} requests", case.name, case.succeeded + case.failed);
            spans.push(Span {
                phase: Phase::Request,
                from_s: first.sent_s - start_s,
                to_s: last.done_s - start_s,
                caption,
            });
        }
        samples.retain(|sample| sample.warmup || sample.error.is_some());
        samples.truncate(REQUESTS_MARKED);
    }
    for sample in samples {
        let phase = match &sample.error {
            Some(error) if sample.question.is_none() || sample.verdict != Verdict::Pass => phase_of(error),
            _ if sample.warmup => Phase::Warmup,
            _ => Phase::Request,
        };
        let seconds = figure_in(Unit::Seconds, sample.done_s - sample.sent_s);
        let caption = format!("{}, {}, {seconds} s", case.name, sample.label());
        spans.push(Span { phase, from_s: sample.sent_s - start_s, to_s: sample.done_s - start_s, caption });
    }
    spans
}

/// A point is the highest of the interval before it, so it is drawn as a step over that interval.
fn steps(curve: &Curve, value: impl Fn(&CurvePoint) -> Option<f64>) -> Vec<[f64; 2]> {
    let starts = std::iter::once(0.0).chain(curve.iter().map(|point| point.t_s));
    let step = |(point, from_s): (&CurvePoint, f64)| value(point).map(|value| [[from_s, value], [point.t_s, value]]);
    curve.iter().zip(starts).filter_map(step).flatten().collect()
}

/// A line for each variant, timed from its own start so that the lines lie over each other.
fn over_time(
    title: &str,
    run: &RunResult,
    curves: &[Curve],
    value: impl Fn(&CurvePoint) -> Option<f64>,
) -> Option<Chart> {
    let line = |(colour, (variant, curve)): (usize, (&VariantResult, &Curve))| Line {
        name: variant.name.clone(),
        colour,
        points: steps(curve, &value),
        ..Line::default()
    };
    let lines: Vec<Line> =
        run.variants.iter().zip(curves).enumerate().map(line).filter(|line| !line.points.is_empty()).collect();
    (!lines.is_empty()).then(|| Chart {
        title: title.into(),
        x_label: "seconds since the variant started".into(),
        lines,
        x_from_zero: true,
        ..Chart::default()
    })
}

fn capacity_rule(mib: u64) -> Mark {
    Mark { at: mib as f64, label: format!("capacity, {mib} MiB") }
}

fn peak(mib: Option<f64>) -> String {
    mib.map(|mib| format!("peak {mib:.0} MiB")).unwrap_or_default()
}

/// For each variant with several cards, a curve for each, since a sum hides the card that runs out.
pub fn memory_of_cards(run: &RunResult, curves: &[Vec<(u32, Curve)>]) -> Vec<Chart> {
    let chart = |(variant, cards): (&VariantResult, &Vec<(u32, Curve)>)| {
        let line = |(colour, (gpu, curve)): (usize, &(u32, Curve))| Line {
            name: format!("GPU {gpu}"),
            colour,
            readout: peak(variant.cards.iter().find(|card| card.gpu == *gpu).map(|card| card.peak_mib as f64)),
            points: steps(curve, |point| point.used_mib),
            ..Line::default()
        };
        let own = run.environment.gpus.iter().filter(|gpu| variant.gpus.contains(&gpu.index));
        let sizes: BTreeSet<u64> = own.filter_map(|gpu| gpu.total_mib).collect();
        Chart {
            title: format!("{}: VRAM of each card, MiB", variant.name),
            x_label: "seconds since the variant started".into(),
            lines: cards.iter().enumerate().map(line).collect(),
            rules: sizes.into_iter().map(capacity_rule).collect(),
            x_from_zero: true,
            ..Chart::default()
        }
    };
    run.variants
        .iter()
        .zip(curves)
        .map(chart)
        .filter(|chart| chart.lines.iter().any(|line| !line.points.is_empty()))
        .collect()
}

pub fn memory(run: &RunResult, curves: &[Curve]) -> Option<Chart> {
    let mut chart = over_time("VRAM, MiB", run, curves, |point| point.used_mib)?;
    for line in &mut chart.lines {
        let variant = &run.variants[line.colour];
        line.spans = spans(variant, line.points.last().map_or(0.0, |point| point[0]));
        line.readout = peak(variant.metrics.get(metric::VRAM_PEAK_MIB));
        if variant.verdict == Verdict::Fail {
            line.readout = format!("{}, {}", line.readout, variant.standing.text()).trim_start_matches(", ").into();
        }
    }
    for variant in &run.variants {
        let cards = run.environment.gpus.iter().filter(|gpu| variant.gpus.contains(&gpu.index));
        let total_mib: Option<u64> = cards.map(|gpu| gpu.total_mib).sum();
        let Some(mib @ 1..) = total_mib else { continue };
        let rule = capacity_rule(mib);
        if !chart.rules.contains(&rule) {
            chart.rules.push(rule);
        }
    }
    Some(chart)
}

pub fn activity(run: &RunResult, curves: &[Curve]) -> Vec<Chart> {
    let charts = [
        over_time("GPU utilisation, %", run, curves, |point| point.util_pct),
        over_time("Power, W", run, curves, |point| point.power_w),
    ];
    charts.into_iter().flatten().collect()
}

pub fn host(run: &RunResult, curves: &[Curve]) -> Vec<Chart> {
    let charts = [
        over_time("RAM of our processes, MiB", run, curves, |point| point.ram_mib),
        over_time("CPU of our processes, cores", run, curves, |point| point.cpu_cores),
        over_time("Other work on the host, % of its CPUs", run, curves, |point| point.other_cpu_pct),
    ];
    charts.into_iter().flatten().collect()
}

/// For each case with enough requests for a trend, how long they took as it went on.
pub fn latency_over_time(run: &RunResult) -> Vec<Chart> {
    let mut charts: IndexMap<&String, Chart> = IndexMap::new();
    for (colour, variant) in run.variants.iter().enumerate() {
        for case in variant.cases.iter().filter(|case| !case.latency_curve.is_empty()) {
            let chart = charts.entry(&case.name).or_insert_with(|| Chart {
                title: format!("{}: latency over time, s", case.name),
                x_label: "seconds since the case began".into(),
                x_from_zero: true,
                ..Chart::default()
            });
            let points = case.latency_curve.clone();
            let readout = trouble_of(case).unwrap_or_default();
            chart.lines.push(Line { name: variant.name.clone(), colour, readout, points, ..Line::default() });
        }
    }
    charts.into_values().collect()
}

/// The steps of the cumulative distribution of `values`, in percent, thinned to about [`POINTS`]. It ends at `top`.
fn cumulative(mut values: Vec<f64>, top: f64) -> Vec<[f64; 2]> {
    values.sort_by(f64::total_cmp);
    let count = values.len();
    let stride = count.div_ceil(POINTS as usize / 2).max(1);
    let percent = |below: usize| top * below as f64 / count as f64;
    let mut points = Vec::new();
    for (rank, value) in values.into_iter().enumerate() {
        if rank % stride == 0 || rank + 1 == count {
            points.extend([[value, percent(rank)], [value, percent(rank + 1)]]);
        }
    }
    points
}

/// For each case with a few samples, the share of them that took at most so long.
pub fn latencies(run: &RunResult) -> Vec<Chart> {
    let mut charts: IndexMap<(&String, &str), Vec<Line>> = IndexMap::new();
    for (colour, variant) in run.variants.iter().enumerate() {
        for case in &variant.cases {
            let capacity = case.search.as_ref().and_then(|searched| searched.bracket.met);
            for metric in metric::tagged(Level::Sample, Tag::Chart) {
                let counted = case.measured().filter(|sample| sample.probe == capacity);
                let values: Vec<f64> = counted.filter_map(|sample| sample.metrics.get(metric)).collect();
                if values.len() > 1 {
                    // A request that failed was never answered, so the curve stays below 100%.
                    let sent = case.succeeded + case.failed;
                    let points = cumulative(values, 100.0 * case.succeeded as f64 / sent.max(1) as f64);
                    let readout = match case.failed {
                        0 => trouble_of(case).unwrap_or_default(),
                        failed => format!("{failed} of {sent} failed"),
                    };
                    let line = Line { name: variant.name.clone(), colour, readout, points, ..Line::default() };
                    charts.entry((&case.name, metric)).or_default().push(line);
                }
            }
        }
    }
    let chart = |((case, metric), lines): ((&String, &str), _)| Chart {
        title: format!("{case}: % of samples within this time"),
        x_label: title(metric),
        lines,
        ..Chart::default()
    };
    charts.into_iter().map(chart).collect()
}

/// For each case of conversations, what a turn takes as they grow.
pub fn by_turn(run: &RunResult) -> Vec<Chart> {
    let figures = [(metric::TTFT_P50_S, "median TTFT, s"), (metric::CACHED_FRACTION, "cached share of the context")];
    let mut charts: IndexMap<String, Chart> = IndexMap::new();
    for (colour, variant) in run.variants.iter().enumerate() {
        for (case, (name, what)) in variant.cases.iter().flat_map(|case| figures.map(|figure| (case, figure))) {
            let mut line = Line { name: variant.name.clone(), colour, ..Line::default() };
            for turn in &case.turns {
                let Some(value) = turn.metrics.get(name) else { continue };
                let trouble = (turn.failed > 0).then(|| format!("{} failed", turn.failed));
                line.add([turn.turn.into(), value], String::new(), trouble);
            }
            if line.marks() > 1 {
                let title = format!("{}: {what}, by turn", case.name);
                let chart = Chart {
                    title: title.clone(),
                    x_label: "turn".into(),
                    dotted: true,
                    whole_x: true,
                    ..Chart::default()
                };
                charts.entry(title).or_insert(chart).lines.push(line);
            }
        }
    }
    charts.into_values().collect()
}

/// For the conformance cases, the share of planted codes that were recalled at each length. Labels name missed depths.
pub fn recall(run: &RunResult) -> Option<Chart> {
    let mut lines = Vec::new();
    for (colour, variant) in run.variants.iter().enumerate() {
        for case in variant.cases.iter().filter(|case| !case.recall.is_empty()) {
            let mut line = Line { name: variant.name.clone(), colour, ..Line::default() };
            for row in &case.recall {
                let missed = row.depths.iter().zip(&row.recalled).filter(|(_, recalled)| !**recalled);
                let missed = Vec::from_iter(missed.map(|(depth, _)| format!("{depth}%")));
                line.points.push([row.tokens, 100.0 - 100.0 * missed.len() as f64 / row.recalled.len() as f64]);
                line.labels.push(missed.join(" "));
            }
            lines.push(line);
        }
    }
    (!lines.is_empty()).then(|| Chart {
        title: "Planted codes recalled, %, with the depths missed".into(),
        x_label: "prompt tokens".into(),
        lines,
        dotted: true,
        whole_x: true,
        x_from_zero: true,
        ..Chart::default()
    })
}

/// Why a case must not be taken for a good one.
pub fn trouble_of(case: &CaseResult) -> Option<String> {
    match case.failed {
        0 if case.verdict == Verdict::Pass => None,
        0 => Some(case.verdict.to_string()),
        failed => Some(format!("{failed} failed")),
    }
}
