//! For programs: the results JSON, and Prometheus metrics.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use prometheus::TextEncoder;
use prometheus::proto::{Gauge, LabelPair, Metric, MetricFamily, MetricType};
use strum::VariantArray;

use super::{Content, Params, Site};
use crate::model::State;
use crate::model::{Figures, Verdict};
use crate::run::results::Results;
use crate::store::Selection;
use crate::terminal::versioned;

const HELP: [(&str, &str); 7] = [
    ("runs", "Stored runs in each state."),
    ("holders_still_stopped", "What was stopped for a run on this host, and is not back."),
    ("last_run_id", "The number of the plan's last judged run on this host."),
    ("last_run_passed", "1 if that run passed, and 0 if not."),
    ("step_metric", "A figure of a step in that run."),
    ("variant_metric", "A figure of a variant in that run."),
    ("case_metric", "A figure of a case in that run."),
];

impl Site {
    /// The runs that `issue` or `run` names, or else the last, as `valctl results` chooses them.
    pub(super) async fn chosen(&self, params: &Params) -> Result<Results> {
        let param = |name: &str| params.get(name).map(String::as_str);
        let chosen = self.store.choose(param("run"), param("issue")).await?;
        let mut results = Results { runs: Vec::new(), absent: chosen.absent };
        if let Some(selection) = chosen.runs {
            for run in self.store.runs(&selection).await? {
                results.runs.push(self.results(&run).await?);
            }
        }
        Ok(results)
    }

    pub(super) async fn results_json(&self, params: &Params) -> Result<Content> {
        Ok(Content {
            media_type: "application/json",
            bytes: serde_json::to_vec(&versioned(self.chosen(params).await?))?,
        })
    }

    /// An open page asks for this, and fetches itself again when it changes.
    pub(super) async fn stamp(&self) -> Result<Content> {
        Ok(Content { media_type: "application/json", bytes: self.store.stamp().await?.into() })
    }

    /// Counts of runs, and the figures of the newest judged run of each plan on each host.
    pub(super) async fn prometheus(&self) -> Result<Content> {
        let mut runs = self.store.runs(&Selection::default()).await?;
        runs.sort_by_cached_key(|run| run.head().age());
        let mut page = Exposition::default();
        for state in State::VARIANTS {
            let count = runs.iter().filter(|run| run.state == *state).count();
            page.add("runs", &[("state", &state.to_string())], count as f64);
        }
        for host in self.store.hosts_with_debts().await? {
            page.add("holders_still_stopped", &[("host", &host)], self.store.debts(&host).await?.len() as f64);
        }
        let newest: BTreeMap<_, _> =
            runs.iter().filter(|run| run.verdict.is_some()).map(|run| ((&run.name, &run.host), run.id)).collect();
        let absent = self.store.absent_hosts(None, None).await?;
        let absent: BTreeSet<_> = absent.iter().map(|absent| (&absent.plan, &absent.host)).collect();
        for (plan, host) in &absent {
            page.add("last_run_passed", &[("plan", plan), ("host", host)], 0.0);
        }
        for ((plan, host), id) in newest.into_iter().filter(|(whose, _)| !absent.contains(whose)) {
            let Some(run) = self.store.judgement(id).await? else { continue };
            let whose = [("plan", plan.as_str()), ("host", host.as_str())];
            page.add("last_run_id", &whose, id as f64);
            page.add("last_run_passed", &whose, f64::from(run.verdict == Some(Verdict::Pass)));
            for step in &run.steps {
                page.add_all("step_metric", &[&whose[..], &[("step", step.name.as_str())]].concat(), &step.metrics);
            }
            for variant in &run.variants {
                let whose = [&whose[..], &[("variant", variant.name.as_str())]].concat();
                page.add_all("variant_metric", &whose, &variant.metrics);
                for case in &variant.cases {
                    page.add_all("case_metric", &[&whose[..], &[("case", case.name.as_str())]].concat(), &case.metrics)
                }
            }
        }
        let text = TextEncoder::new().encode_to_string(&page.families())?;
        Ok(Content { media_type: "text/plain; version=0.0.4; charset=utf-8", bytes: text.into() })
    }
}

/// Gauges by their name.
#[derive(Default)]
struct Exposition(BTreeMap<&'static str, Vec<Metric>>);

impl Exposition {
    fn add(&mut self, name: &'static str, labels: &[(&str, &str)], value: f64) {
        let pair = |&(name, text): &(&str, &str)| {
            let mut pair = LabelPair::default();
            pair.set_name(name.into());
            pair.set_value(text.into());
            pair
        };
        let mut metric = Metric::from_label(labels.iter().map(pair).collect());
        let mut gauge = Gauge::default();
        gauge.set_value(value);
        metric.set_gauge(gauge);
        self.0.entry(name).or_default().push(metric);
    }

    fn families(self) -> Vec<MetricFamily> {
        let family = |(name, metrics)| {
            let mut family = MetricFamily::default();
            family.set_name(format!("valctl_{name}"));
            family.set_help(HELP.iter().find(|(known, _)| *known == name).map_or("", |(_, help)| help).into());
            family.set_field_type(MetricType::GAUGE);
            family.set_metric(metrics);
            family
        };
        self.0.into_iter().map(family).collect()
    }

    fn add_all(&mut self, name: &'static str, labels: &[(&str, &str)], figures: &Figures) {
        for (metric, value) in figures.iter() {
            self.add(name, &[labels, &[("metric", metric)]].concat(), value);
        }
    }
}
