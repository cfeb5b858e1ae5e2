//! Which charts a run has.

use std::collections::BTreeSet;

use indexmap::IndexMap;
use valctl_proto::event::FailureKind;
use valctl_proto::metric;
use valctl_proto::metric::Unit;
use valctl_proto::metric::{Level, Tag};

use super::chart::{Chart, Line, POINTS, Phase};
use crate::model::figure_in;
use crate::model::{CaseResult, Error, Probe, RunResult, VariantResult};
use crate::plan::{MatrixCell, Rules};
use crate::store::{Curve, CurvePoint};
use crate::view::tables::FEW_REQUESTS;

/// A case with more is one span, with its failures on top.
const REQUESTS_MARKED: usize = 100;

fn phase_of(error: &Error) -> Phase {
    if error.kind == FailureKind::Oom { Phase::Oom } else { Phase::Failed }
}

fn spans(variant: &VariantResult, end_s: f64) -> Vec<(Phase, f64, f64, String)> {
    let Some(start_s) = variant.started_s else { return Vec::new() };
    let ready_s = variant.metrics.get(metric::READY_S).or(variant
        .cases
        .iter()
        .all(|case| case.samples.is_empty())
        .then_some(end_s));
    let mut spans: Vec<_> = ready_s
        .map(|ready_s| (Phase::Loading, 0.0, ready_s, format!("loading, {} s", figure_in(Unit::Seconds, ready_s))))
        .into_iter()
        .collect();
    for case in &variant.cases {
        // Of several starts, the curve is the last one's.
        let samples: Vec<_> = case.samples.iter().filter(|sample| sample.sent_s >= start_s).collect();
        let many = samples.len() > REQUESTS_MARKED;
        if let Some((first, last)) = samples.iter().find(|sample| !sample.warmup).zip(samples.last()).filter(|_| many) {
            spans.push((
                Phase::Request,
                first.sent_s - start_s,
                last.done_s - start_s,
                format!("{}: {} requests", case.name, case.succeeded + case.failed),
            ));
        }
        for sample in
            samples.iter().filter(|sample| !many || sample.warmup || sample.error.is_some()).take(REQUESTS_MARKED)
        {
            let phase =
                sample.error.as_ref().map_or(if sample.warmup { Phase::Warmup } else { Phase::Request }, phase_of);
            let caption = format!(
                "{}, {}, {} s",
                case.name,
                sample.label(),
                figure_in(Unit::Seconds, sample.done_s - sample.sent_s)
            );
            spans.push((phase, sample.sent_s - start_s, sample.done_s - start_s, caption));
        }
    }
    spans.extend(variant.error.iter().map(|error| (phase_of(error), end_s, end_s, "the server ended".into())));
    spans.sort_by_key(|(phase, ..)| *phase);
    spans
}

/// A point is the highest of the interval before it, so it is drawn as a step over that interval.
fn steps(curve: &Curve, value: impl Fn(&CurvePoint) -> Option<f64>) -> Vec<[f64; 2]> {
    let starts = std::iter::once(0.0).chain(curve.iter().map(|point| point.t_s));
    let step = |(point, from_s): (&CurvePoint, f64)| value(point).map(|value| [[from_s, value], [point.t_s, value]]);
    curve.iter().zip(starts).filter_map(step).flatten().collect()
}

/// Each variant from its own start, so that they lie over each other.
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
            rules: sizes.into_iter().map(|mib| (format!("capacity, {mib} MiB"), mib as f64)).collect(),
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
    }
    for variant in &run.variants {
        let cards = run.environment.gpus.iter().filter(|gpu| variant.gpus.contains(&gpu.index));
        let rule = cards
            .map(|gpu| gpu.total_mib)
            .sum::<Option<u64>>()
            .filter(|&mib| mib > 0)
            .map(|mib| (format!("capacity, {mib} MiB"), mib as f64));
        chart.rules.extend(rule.filter(|rule| !chart.rules.contains(rule)));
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

/// For each case with a few samples, the share of them that took at most so long.
pub fn latencies(run: &RunResult) -> Vec<Chart> {
    let mut charts: IndexMap<(&String, &str), Vec<Line>> = IndexMap::new();
    for (colour, variant) in run.variants.iter().enumerate() {
        for (case, metric) in variant
            .cases
            .iter()
            .flat_map(|case| metric::tagged(Level::Sample, Tag::Chart).map(move |name| (case, name)))
        {
            let capacity = case.search.as_ref().and_then(|searched| searched.bracket.met);
            let counted = case.measured().filter(|sample| sample.probe == capacity);
            let mut values: Vec<f64> = counted.filter_map(|sample| sample.metrics.get(metric)).collect();
            values.sort_by(f64::total_cmp);
            let count = values.len();
            let stride = values.len().div_ceil(POINTS as usize / 2).max(1);
            let ranks = (0..count).filter(|rank| rank % stride == 0 || rank + 1 == count);
            let points = ranks
                .flat_map(|rank| [rank, rank + 1].map(|below| [values[rank], 100.0 * below as f64 / count as f64]))
                .collect();
            if count > 1 {
                charts.entry((&case.name, metric)).or_default().push(Line {
                    name: variant.name.clone(),
                    colour,
                    points,
                    ..Line::default()
                });
            }
        }
    }
    let chart = |((case, metric), lines): ((&String, &str), _)| Chart {
        title: format!("{case}: % of samples within this time"),
        x_label: metric.into(),
        lines,
        ..Chart::default()
    };
    charts.into_iter().map(chart).collect()
}

/// For each case with a search, what latency each throughput costs.
pub fn capacities(run: &RunResult) -> Vec<Chart> {
    let mut charts: IndexMap<&String, Chart> = IndexMap::new();
    for (colour, variant) in run.variants.iter().enumerate() {
        for (case, searched) in variant.cases.iter().filter_map(|case| Some((case, case.search.as_ref()?))) {
            let bounded = [
                (metric::TTFT_S, metric::TTFT_P95_S),
                (metric::TPOT_S, metric::TPOT_P95_S),
                (metric::TTFB_S, metric::TTFB_P95_S),
            ];
            let mut bounded = bounded.into_iter().filter(|(name, _)| searched.slo.0.contains_key(*name));
            let (time, y) = bounded.next().unwrap_or((metric::LATENCY_S, metric::LATENCY_P95_S));
            let x = if case.metrics.get(metric::OUTPUT_TOKENS_PER_S).is_some() {
                metric::OUTPUT_TOKENS_PER_S
            } else {
                metric::RPS
            };
            let mut probes = Vec::from_iter(&searched.probes);
            probes.sort_by(|a, b| a.value.total_cmp(&b.value));
            let point =
                |probe: &&Probe| Some(([probe.metrics.get(x)?, probe.metrics.get(y)?], probe.value.to_string()));
            let (points, labels): (Vec<_>, _) = probes.iter().filter_map(point).unzip();
            if points.len() > 1 {
                let chart = charts.entry(&case.name).or_insert_with(|| Chart {
                    title: format!("{}: {y} against throughput, at each {}", case.name, searched.key),
                    x_label: x.into(),
                    rules: searched.slo.0.get(time).map(|most| (format!("slo, {most} s"), *most)).into_iter().collect(),
                    dotted: true,
                    x_from_zero: true,
                    ..Chart::default()
                });
                chart.lines.push(Line { name: variant.name.clone(), colour, points, labels, ..Line::default() });
            }
        }
    }
    charts.into_values().collect()
}

/// Each numeric setting of a matrix, with the name of the series that the cell belongs to along it.
fn axes(cell: &MatrixCell) -> impl Iterator<Item = (&String, f64, String)> {
    cell.row.iter().filter_map(|(key, value)| {
        let others = cell.row.iter().filter(|(other, _)| other != key).cloned().collect();
        Some((key, value.as_f64()?, MatrixCell { base: cell.base.clone(), row: others }.name()))
    })
}

/// The cases along one axis of a matrix, each at its setting.
type Sweep<'a> = Vec<(f64, &'a CaseResult)>;

pub fn sweeps(run: &RunResult, rules: &Rules) -> Vec<Chart> {
    let mut series: IndexMap<&String, IndexMap<String, Sweep>> = IndexMap::new();
    for (variant, case) in run.cases() {
        let by_case = rules
            .cases
            .get(&case.name)
            .into_iter()
            .flat_map(|rules| axes(&rules.cell))
            .map(|(key, x, name)| (key, x, format!("{}, {name}", variant.name)));
        let by_variant = rules
            .variants
            .get(&variant.name)
            .into_iter()
            .flat_map(|rules| axes(&rules.cell))
            .map(|(key, x, name)| (key, x, format!("{name}, {}", case.name)));
        for (key, x, name) in by_case.chain(by_variant).filter(|_| case.succeeded > 0) {
            series.entry(key).or_default().entry(name).or_default().push((x, case));
        }
    }
    let mut charts = Vec::new();
    for (key, series) in &series {
        let loaded = series.values().flatten().any(|(_, case)| case.succeeded > FEW_REQUESTS);
        let under_load = metric::tagged(Level::Case, Tag::LoadSweep).filter(|_| loaded);
        for metric in under_load.chain(metric::tagged(Level::Case, Tag::Sweep)) {
            let line = |(colour, (name, cells)): (usize, (&String, &Sweep))| {
                let mut points: Vec<[f64; 2]> =
                    cells.iter().filter_map(|(x, case)| Some([*x, case.metrics.get(metric)?])).collect();
                points.sort_by(|a, b| a[0].total_cmp(&b[0]));
                Line { name: name.clone(), colour, points, ..Line::default() }
            };
            let lines: Vec<Line> = series.iter().enumerate().map(line).filter(|line| line.points.len() > 1).collect();
            let whole_x = lines.iter().flat_map(|line| &line.points).all(|point| point[0].fract() == 0.0);
            charts.extend((!lines.is_empty()).then(|| Chart {
                title: format!("{metric} by {key}"),
                x_label: key.to_string(),
                lines,
                dotted: true,
                whole_x,
                ..Chart::default()
            }));
        }
    }
    charts
}
