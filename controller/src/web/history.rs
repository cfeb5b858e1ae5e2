//! One metric of a plan over its runs.

use anyhow::Result;
use indexmap::{IndexMap, IndexSet};
use serde_json::json;
use valctl_proto::metric;
use valctl_proto::metric::Better;

use super::pages::{RUNS_LISTED, param};
use super::{Content, Params, Site};
use crate::error::usage;
use crate::model::{RunResult, figure};
use crate::store::Selection;
use crate::text::Table;
use crate::view::page::chart::{Chart, Line, WIDE};

impl Site {
    pub(super) async fn history(&self, params: &Params) -> Result<Content> {
        let plan = param(params, "plan").ok_or_else(|| usage("name a plan, as in /history?plan=serve"))?;
        let mut runs = Vec::new();
        for run in self
            .store
            .runs(&Selection { name: Some(plan.into()), newest: Some(RUNS_LISTED), ..Selection::default() })
            .await?
        {
            runs.extend(self.store.judgement(run.id).await?.map(|result| (run.id, points(&result), result.checks)));
        }
        let limited = runs.iter().rev().flat_map(|(.., checks)| checks).map(|check| check.metric.as_str());
        let measured: IndexSet<&str> =
            runs.iter().flat_map(|(_, points, _)| points.keys().map(|(metric, _)| metric.as_str())).collect();
        let metrics: IndexSet<&str> = limited
            .chain([metric::LATENCY_P50_S])
            .filter(|metric| measured.contains(metric))
            .chain(measured.iter().copied())
            .collect();
        let metric = param(params, "metric").or(metrics.first().copied()).unwrap_or_default();

        let (mut series, mut table) =
            (IndexMap::<&String, Vec<[f64; 2]>>::new(), Table::new(["run", "of", metric, "limit"]));
        let limit = |check: &crate::model::Check| {
            check
                .min
                .map(|min| (format!("minimum {min}"), min))
                .or(check.max.map(|max| (format!("maximum {max}"), max)))
        };
        for (id, points, checks) in &runs {
            for ((_, subject), value) in points.iter().filter(|((name, _), _)| name == metric) {
                series.entry(subject).or_default().push([*id as f64, *value]);
                let limits = checks
                    .iter()
                    .filter(|check| check.metric == metric && check.subject.label() == *subject)
                    .filter_map(limit);
                table.row([
                    id.to_string(),
                    subject.clone(),
                    figure(metric, *value),
                    limits.map(|(label, _)| label).collect::<Vec<_>>().join(", "),
                ]);
            }
        }
        table.rows.reverse();
        let rules: IndexMap<String, f64> = runs
            .last()
            .into_iter()
            .flat_map(|(.., checks)| checks)
            .filter(|check| check.metric == metric)
            .filter_map(limit)
            .collect();
        let lines = series
            .into_iter()
            .enumerate()
            .map(|(colour, (name, points))| Line { name: name.clone(), colour, points, ..Line::default() })
            .collect();
        let chart = Chart {
            title: metric.into(),
            x_label: "run".into(),
            lines,
            rules: rules.into_iter().collect(),
            dotted: true,
            whole_x: true,
            x_from_zero: false,
        };
        self.page("history.html", json!({ "plan": plan, "metric": metric, "metrics": metrics, "chart": chart.draw(WIDE), "table": table.trimmed() }))
    }
}

/// A run's figures by metric and by what they are of. Where a limit was checked, it is the value that was checked.
fn points(run: &RunResult) -> IndexMap<(String, String), f64> {
    let mut points = IndexMap::new();
    for variant in &run.variants {
        let cases = variant.cases.iter().map(|case| (format!("{}, {}", variant.name, case.name), &case.metrics));
        for (subject, figures) in [(variant.name.clone(), &variant.metrics)].into_iter().chain(cases) {
            points.extend(figures.iter().map(|(name, value)| ((name.to_owned(), subject.clone()), value)));
        }
    }
    for row in &run.comparisons {
        let subject = format!("{}, {}", row.candidate, row.case.as_deref().unwrap_or_default());
        for (name, value) in row.metrics.iter() {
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
