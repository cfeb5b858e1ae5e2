//! The pages.

use std::collections::VecDeque;
use std::sync::Arc;

use anyhow::Result;
use indexmap::{IndexMap, IndexSet};
use serde_json::{Value, json};
use valctl_media::Channels;

use super::{Params, Site};
use crate::commands::results::Results;
use crate::commands::runs::summary;
use crate::exit::usage;
use crate::judge::{self, lab::Lab, pins};
use crate::page::chart::{Chart, Line, WIDE};
use crate::page::{self, Evidence, Prose, Traces, gallery};
use crate::report::{Draft, Source};
use crate::results::{RunResult, Verdict};
use crate::show::host::debt_lines;
use crate::show::run as shown;
use crate::store::{LogCursor, Run, Selection};
use crate::text::{Lines, Table, figure};

const RUNS_LISTED: u32 = 200;
const LOG_LINES: usize = 500;
/// A search reads this much from the end of a run's logs.
const SEARCHED_BYTES: usize = 128 << 20;

fn param<'a>(params: &'a Params, name: &str) -> Option<&'a str> {
    params.get(name).map(|value| value.trim()).filter(|value| !value.is_empty())
}

impl Site {
    fn page(&self, template: &str, mut context: Value) -> Result<String> {
        context["token"] = self.token.as_str().into();
        page::render(template, context)
    }

    /// A link to one of our pages.
    fn link(&self, path: &str, params: &[(&str, &str)]) -> String {
        format!(
            "{path}?{}",
            url::form_urlencoded::Serializer::new(String::new())
                .append_pair("token", &self.token)
                .extend_pairs(params)
                .finish()
        )
    }

    pub(super) async fn results(&self, run: &Run) -> Result<RunResult> {
        let lab = {
            let mut kept = self.lab.lock().expect("no panic under this lock");
            if kept.0 != run.id {
                *kept = (run.id, Lab::new(Some(&self.store)));
            }
            kept.1.clone()
        };
        judge::results(&self.store, run, Some(lab)).await
    }

    pub(super) async fn overview(self: &Arc<Self>, params: &Params) -> Result<String> {
        let open = self.store.runs(&Selection { unjudged: true, ..Selection::default() }).await?;
        let issue = param(params, "issue").map(String::from);
        let mut issues: IndexMap<Option<String>, Vec<Value>> = IndexMap::new();
        for run in self
            .store
            .runs(&Selection { newest: issue.is_none().then_some(RUNS_LISTED), issue, ..Selection::default() })
            .await?
            .iter()
            .rev()
        {
            issues.entry(run.issue.clone()).or_default().push(summary(run));
        }
        let issue = |(issue, runs): (Option<String>, Vec<Value>)| {
            let link = |path| issue.as_ref().map(|issue| self.link(path, &[("issue", issue)]));
            json!({ "draft": link("/draft"), "json": link("/api/results"), "all": link("/"), "name": issue, "runs": runs })
        };
        let (hosts, issues): (_, Vec<Value>) = (self.hosts(&open)?, issues.into_iter().map(issue).collect());
        self.page(
            "overview.html",
            json!({ "hosts": hosts, "open": open.iter().map(summary).collect::<Vec<_>>(), "issues": issues }),
        )
    }

    pub(super) async fn run(&self, name: &str) -> Result<String> {
        let run = self.store.find_run(name).await?;
        let result = self.results(&run).await?;
        let source = Source::load(&self.store, result.clone()).await?;
        let evidence = Evidence::new(&result, &source.rules, Traces::load(&self.store, &result).await?, self);
        let prose = result.verdict.map(|_| Prose::new(Draft::new(vec![source], &[], None).blocks));
        let cases = || result.variants.iter().flat_map(|variant| &variant.cases);
        let done = cases().filter(|case| case.completed).count()
            + result.steps.iter().filter(|step| step.verdict != Verdict::Inconclusive).count();
        self.page("run.html", json!({
            "run": summary(&run), "prose": prose, "evidence": evidence, "done": done, "total": cases().count() + result.steps.len(),
            "findings": shown::finding_lines(&result.findings), "stopped": debt_lines(&run.host, &result.still_stopped).trim(),
            "lines": self.search(run.id, "", 20).await?.0, "history": self.link("/history", &[("plan", &run.name)]),
        }))
    }

    /// The last `most` lines that contain `wanted`, each with its variant or step, and whether older logs were not read.
    async fn search(&self, run: i64, wanted: &str, most: usize) -> Result<(VecDeque<(String, String)>, bool)> {
        let seq = self.store.log_seq_before(run, if wanted.is_empty() { 512 << 10 } else { SEARCHED_BYTES }).await?;
        let (partial, pattern) =
            (seq > 0, regex::RegexBuilder::new(&regex::escape(wanted)).case_insensitive(true).build()?);
        let (mut found, mut source, mut lines) = (VecDeque::new(), String::new(), Lines::default());
        let mut keep = |source: &str, line: &str| {
            if pattern.is_match(line) {
                found.push_back((source.to_owned(), line.chars().take(2000).collect()));
                found.drain(..found.len().saturating_sub(most));
            }
        };
        let mut cursor = LogCursor::after(run, seq);
        while let chunks @ [_, ..] = &cursor.next(&self.store).await?[..] {
            for chunk in chunks {
                if let Some(name) = &chunk.begins {
                    std::mem::take(&mut lines).pending().inspect(|line| keep(&source, line));
                    source.clone_from(name);
                }
                lines.feed(&chunk.bytes, |line| keep(&source, line));
            }
        }
        lines.pending().inspect(|line| keep(&source, line));
        Ok((found, partial))
    }

    pub(super) async fn log(&self, name: &str, params: &Params) -> Result<String> {
        let (run, wanted): (_, String) =
            (self.store.find_run(name).await?, param(params, "q").unwrap_or_default().chars().take(200).collect());
        let (lines, partial) = self.search(run.id, &wanted, LOG_LINES).await?;
        self.page(
            "log.html",
            json!({ "run": summary(&run), "q": wanted, "more": partial || lines.len() == LOG_LINES, "lines": lines }),
        )
    }

    pub(super) async fn compare(&self, params: &Params) -> Result<String> {
        let (Some(a), Some(b)) = (param(params, "a"), param(params, "b")) else {
            return self.page("compare.html", json!({}));
        };
        let (earlier, later) =
            (self.results(&self.store.find_run(a).await?).await?, self.results(&self.store.find_run(b).await?).await?);
        let (theirs, ours) = (self.store.plan(earlier.id).await?.plan, self.store.plan(later.id).await?.plan);
        let differences = later.variants.iter().filter(|variant| earlier.variant(&variant.name).is_some());
        let differences: IndexSet<String> = differences
            .flat_map(|variant| {
                pins::differences(
                    (&ours, &later.environment, &variant.name),
                    (&theirs, &earlier.environment, &variant.name),
                )
            })
            .collect();
        let table = shown::side_by_side(
            &[&earlier, &later].map(|run| (Some(format!("run {}", run.id)), run.variants.iter().collect())),
        );
        let (lab, mut both) = (
            Lab::new(None),
            RunResult { id: later.id, environment: later.environment.clone(), ..RunResult::default() },
        );
        let mut curves = Vec::new();
        for (run, variant) in
            [&earlier, &later].into_iter().flat_map(|run| run.variants.iter().map(move |variant| (run, variant)))
        {
            curves.push(self.store.curve(run.id, variant, page::chart::POINTS).await?);
            both.variants.push(crate::results::VariantResult {
                name: format!("run {}, {}", run.id, variant.name),
                ..variant.clone()
            });
        }
        let memory = page::charts::memory(&both, &curves).map(|chart| chart.draw(WIDE));
        let paired = RunResult {
            comparisons: crate::commands::compare::compare_runs(&lab, &earlier, &later, Channels::Rgb).0,
            ..later.clone()
        };
        self.page("compare.html", json!({
            "a": earlier.id, "b": later.id, "verdicts": [earlier.verdict, later.verdict], "differences": differences, "table": table, "memory": memory,
            "scores": shown::pair_table(&paired.comparisons).trimmed(), "cards": gallery::cards(&paired, self).0,
        }))
    }

    pub(super) async fn history(&self, params: &Params) -> Result<String> {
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
            .chain(["latency_p50_s"])
            .filter(|metric| measured.contains(metric))
            .chain(measured.iter().copied())
            .collect();
        let metric = param(params, "metric").or(metrics.first().copied()).unwrap_or_default();

        let (mut series, mut table) =
            (IndexMap::<&String, Vec<[f64; 2]>>::new(), Table::new(["run", "of", metric, "limit"]));
        let limit = |check: &crate::results::Check| {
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
            .map(|(colour, (name, points))| Line { name: name.clone(), colour, points, spans: Vec::new() })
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

    pub(super) async fn draft(&self, params: &Params) -> Result<String> {
        let Results { runs, absent } = self.chosen(params).await?;
        let draft = Draft::new(Source::load_all(&self.store, runs, &absent).await?, &absent, None);
        self.page("draft.html", json!({ "markdown": draft.markdown(), "blocks": draft.blocks }))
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
            let worse = if crate::plan::metric::is_better_higher(name) { f64::min } else { f64::max };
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
