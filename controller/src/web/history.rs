//! One metric of a plan over its runs.

use std::collections::HashMap;

use anyhow::Result;
use indexmap::{IndexMap, IndexSet};
use serde_json::json;
use valctl_proto::metric::{self, Better};

use super::pages::RUNS_LISTED;
use super::{Content, Params, Site, param};
use crate::error::usage;
use crate::model::{Check, RunResult, State, Subject, Verdict, figure, span};
use crate::store::{RunRecord, Selection};
use crate::text::title;
use crate::view::page::chart::{Chart, Line, WIDE};
use crate::view::status::summary;

struct Judged {
    run: RunRecord,
    points: IndexMap<(String, String), f64>,
    intervals: HashMap<(String, String), [f64; 2]>,
    checks: Vec<Check>,
    /// The steps, variants and cases that failed.
    failed: Vec<String>,
}

/// One value of a metric in one run.
struct Reading<'a> {
    subject: &'a String,
    value: f64,
    interval: Option<[f64; 2]>,
    /// Each limit on it, as "minimum" or "maximum" with its level.
    limits: Vec<(&'static str, f64)>,
}

impl Judged {
    fn readings(&self, metric: &str) -> Vec<Reading<'_>> {
        let limit = |check: &Check| check.min.map(|min| ("minimum", min)).or(check.max.map(|max| ("maximum", max)));
        let mut readings = Vec::new();
        for ((name, subject), &value) in &self.points {
            if name == metric {
                let checks =
                    self.checks.iter().filter(|check| check.metric == metric && check.subject.label() == *subject);
                let interval = self.intervals.get(&(name.clone(), subject.clone())).copied();
                readings.push(Reading { subject, value, interval, limits: checks.filter_map(limit).collect() });
            }
        }
        readings
    }
}

/// A line for each subject on each host, and one for each limit on it. Runs that were cut short measured other work.
fn chart(runs: &[Judged], metric: &str) -> Chart {
    let hosts: IndexSet<&String> = runs.iter().map(|judged| &judged.run.host).collect();
    let mut lines = IndexMap::<String, Line>::new();
    let mut limits = IndexMap::<String, Line>::new();
    let finished = Vec::from_iter(runs.iter().filter(|judged| judged.run.state == State::Finished));
    for (place, judged) in (1..).zip(&finished) {
        for Reading { subject, value, interval, limits: bounds } in judged.readings(metric) {
            let name = if hosts.len() > 1 { format!("{subject} on {}", judged.run.host) } else { subject.clone() };
            let x = f64::from(place);
            let colour = lines.len();
            let line = lines.entry(name.clone()).or_insert(Line { name: name.clone(), colour, ..Line::default() });
            line.add([x, value], String::new(), judged.failed.contains(subject).then(String::new));
            line.whiskers.extend(interval.map(|[low, high]| [x, low, high]));
            for (bound, level) in bounds {
                let name = format!("{bound} of {name}");
                let empty = Line { name: name.clone(), colour: line.colour, is_a_limit: true, ..Line::default() };
                limits.entry(name).or_insert(empty).points.extend([[x - 0.3, level], [x + 0.3, level]]);
            }
        }
    }
    let lines = lines.into_values().chain(limits.into_values()).collect();
    Chart {
        title: title(metric),
        x_names: finished.iter().map(|judged| judged.run.id.to_string()).collect(),
        x_label: "run".into(),
        lines,
        dotted: true,
        whole_x: true,
        y_is_cropped: true,
        ..Chart::default()
    }
}

impl Site {
    pub(super) async fn history(&self, params: &Params) -> Result<Content> {
        let plan = param(params, "plan").ok_or_else(|| usage("name a plan, as in /history?plan=serve"))?;
        let mut records = self.runs_by_start(&Selection { name: Some(plan.into()), ..Selection::default() }).await?;
        let older = records.drain(..records.len().saturating_sub(RUNS_LISTED as usize)).count();
        let mut runs = Vec::new();
        for run in records {
            if let Some(result) = self.store.judgement(run.id).await? {
                runs.push(Judged {
                    run,
                    points: points(&result),
                    intervals: intervals(&result),
                    failed: failed(&result),
                    checks: result.checks,
                });
            }
        }
        let limited = runs.iter().rev().flat_map(|judged| &judged.checks).map(|check| check.metric.as_str());
        let measured: IndexSet<&str> =
            runs.iter().flat_map(|judged| judged.points.keys()).map(|(metric, _)| metric.as_str()).collect();
        let first = limited.chain([metric::LATENCY_P50_S]).filter(|metric| measured.contains(metric));
        let metrics: IndexSet<&str> = first.chain(measured.iter().copied()).collect();
        let metric = param(params, "metric").or(metrics.first().copied()).unwrap_or_default();
        let mut rows = Vec::new();
        for judged in runs.iter().rev() {
            let value = |Reading { subject, value, interval, limits }| {
                let limits = Vec::from_iter(limits.iter().map(|(bound, level)| format!("{bound} {level}")));
                let interval = interval.map(|ends| format!(" ({})", span(metric, ends))).unwrap_or_default();
                [subject.clone(), figure(metric, value) + &interval, limits.join(", ")]
            };
            rows.push((summary(&judged.run), Vec::from_iter(judged.readings(metric).into_iter().map(value))));
        }
        let chart = chart(&runs, metric);
        let chart = if chart.lines.is_empty() { None } else { Some(chart.draw(WIDE)) };
        self.page(
            "history.html",
            json!({ "plan": plan, "metric": metric, "metrics": metrics, "chart": chart, "rows": rows, "older": older }),
        )
    }
}

/// A run's figures by metric and by what they are of. Where a limit was checked, it is the value that was checked.
fn points(run: &RunResult) -> IndexMap<(String, String), f64> {
    let mut points = IndexMap::new();
    for step in &run.steps {
        let subject = Subject::step(&step.name).label();
        points.extend(step.metrics.iter().map(|(name, value)| ((name.to_owned(), subject.clone()), value)));
    }
    for variant in &run.variants {
        let cases = variant.cases.iter().map(|case| (format!("{}, {}", variant.name, case.name), &case.metrics));
        for (subject, figures) in [(variant.name.clone(), &variant.metrics)].into_iter().chain(cases) {
            points.extend(figures.iter().map(|(name, value)| ((name.to_owned(), subject.clone()), value)));
        }
    }
    for comparison in &run.comparisons {
        let subject = comparison.subject().label();
        let of_pairs = comparison.pairs.iter().flat_map(|pair| pair.metrics.iter());
        for (name, value) in of_pairs.chain(comparison.figures.iter()) {
            let worse = if metric::named(name).better == Better::Higher { f64::min } else { f64::max };
            points
                .entry((name.to_owned(), subject.clone()))
                .and_modify(|worst| *worst = worse(*worst, value))
                .or_insert(value);
        }
    }
    points.extend(
        run.checks.iter().filter_map(|check| Some(((check.metric.clone(), check.subject.label()), check.value?))),
    );
    points
}

fn intervals(run: &RunResult) -> HashMap<(String, String), [f64; 2]> {
    let of_cases = run.cases().map(|(variant, case)| (Subject::case(&variant.name, &case.name), &case.intervals));
    let of_comparisons = run.comparisons.iter().map(|comparison| (comparison.subject(), &comparison.intervals));
    let mut all = HashMap::new();
    for (subject, intervals) in of_cases.chain(of_comparisons) {
        all.extend(intervals.iter().map(|(name, ends)| ((name.clone(), subject.label()), *ends)));
    }
    all.extend(
        run.checks.iter().filter_map(|check| Some(((check.metric.clone(), check.subject.label()), check.interval?))),
    );
    all
}

fn failed(run: &RunResult) -> Vec<String> {
    let steps = run.steps.iter().map(|step| (Subject::step(&step.name), step.verdict));
    let variants = run.variants.iter().map(|variant| (Subject::variant(&variant.name), variant.verdict));
    let cases = run.cases().map(|(variant, case)| (Subject::case(&variant.name, &case.name), case.verdict));
    let all = steps.chain(variants).chain(cases);
    all.filter(|(_, verdict)| *verdict == Verdict::Fail).map(|(subject, _)| subject.label()).collect()
}
