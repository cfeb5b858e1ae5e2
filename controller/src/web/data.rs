//! For programs: the results JSON, and Prometheus metrics.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;

use super::{Content, Params, Site};
use crate::commands::results::Results;
use crate::results::{Figures, Verdict, name_of};
use crate::store::Selection;
use crate::terminal::versioned;

impl Site {
    /// As `results` chooses them: `issue`, or `run`, or the last.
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

    /// Counts of runs, and the figures of the newest judged run of each plan on each host.
    pub(super) async fn prometheus(&self) -> Result<Content> {
        let runs = self.store.runs(&Selection::default()).await?;
        let mut page = Exposition::default();
        for state in ["queued", "waiting", "running", "finished", "cancelled", "interrupted"] {
            page.add("runs", &[("state", state)], runs.iter().filter(|run| name_of(run.state) == state).count() as f64);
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
            for variant in &run.variants {
                let whose = [&whose[..], &[("variant", variant.name.as_str())]].concat();
                page.add_all("variant_metric", &whose, &variant.metrics);
                variant.cases.iter().for_each(|case| {
                    page.add_all("case_metric", &[&whose[..], &[("case", case.name.as_str())]].concat(), &case.metrics)
                });
            }
        }
        let text: String = page.0.iter().map(|(name, lines)| format!("# TYPE valctl_{name} gauge\n{lines}")).collect();
        Ok(Content { media_type: "text/plain; version=0.0.4; charset=utf-8", bytes: text.into() })
    }
}

#[derive(Default)]
struct Exposition(BTreeMap<&'static str, String>);

impl Exposition {
    fn add(&mut self, name: &'static str, labels: &[(&str, &str)], value: f64) {
        let label = |(key, text): &(&str, &str)| {
            format!("{key}=\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"))
        };
        *self.0.entry(name).or_default() +=
            &format!("valctl_{name}{{{}}} {value}\n", labels.iter().map(label).collect::<Vec<_>>().join(","));
    }

    fn add_all(&mut self, name: &'static str, labels: &[(&str, &str)], figures: &Figures) {
        figures.iter().for_each(|(metric, value)| self.add(name, &[labels, &[("metric", metric)]].concat(), value));
    }
}
