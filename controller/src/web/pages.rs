//! The pages.

use std::collections::VecDeque;
use std::sync::Arc;

use anyhow::Result;
use indexmap::{IndexMap, IndexSet};
use serde_json::{Value, json};
use valctl_media::Channels;

use super::Content;
use super::media::Linked;
use super::{Params, Site};
use crate::judge::measured::Lookup;
use crate::judge::pins;
use crate::judge::runs::compare_runs;
use crate::measure::Measurer;
use crate::model::{RunResult, Verdict};
use crate::run::results::Judging;
use crate::run::results::{Results, all_reported, reported};
use crate::store::{LogCursor, RunRecord, Selection};
use crate::text::Lines;
use crate::view::host::debt_lines;
use crate::view::page::chart::WIDE;
use crate::view::page::{self, Prose, RunPage, Traces, gallery};
use crate::view::report::Draft;
use crate::view::status::summary;
use crate::view::{self, replies, tables, terminal};

pub const RUNS_LISTED: u32 = 200;
const OPEN_RUNS_KEPT: usize = 8;
const LOG_LINES: usize = 500;
/// A search reads this much from the end of a run's logs.
const SEARCHED_BYTES: usize = 128 << 20;

pub fn param<'a>(params: &'a Params, name: &str) -> Option<&'a str> {
    params.get(name).map(|value| value.trim()).filter(|value| !value.is_empty())
}

impl Site {
    pub(super) fn page(&self, template: &str, mut context: Value) -> Result<Content> {
        context["token"] = self.token.as_str().into();
        Ok(Content { media_type: "text/html; charset=utf-8", bytes: page::render(template, context)?.into() })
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

    async fn measurer_for(&self, run: i64) -> Arc<Measurer> {
        let mut kept = self.measurer.lock().await;
        if kept.0 != run {
            *kept = (run, Measurer::new(Some(&self.store)));
        }
        kept.1.clone()
    }

    pub(super) async fn results(&self, run: &RunRecord) -> Result<RunResult> {
        let kept = self.open_runs.lock().await.shift_remove(&run.id);
        let mut judging = kept.unwrap_or_else(|| Judging::new(Measurer::new(Some(&self.store))));
        let result = judging.results(&self.store, run).await?;
        if result.verdict.is_none() {
            let mut open_runs = self.open_runs.lock().await;
            open_runs.insert(run.id, judging);
            if open_runs.len() > OPEN_RUNS_KEPT {
                open_runs.shift_remove_index(0);
            }
        }
        Ok(result)
    }

    pub(super) async fn overview(self: &Arc<Self>, params: &Params) -> Result<Content> {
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

    pub(super) async fn run(&self, name: &str) -> Result<Content> {
        let run = self.store.find_run(name).await?;
        let result = self.results(&run).await?;
        let source = reported(&self.store, result.clone()).await?;
        let (shown, traces, token) = (source.clone(), Traces::load(&self.store, &result).await?, self.token.clone());
        let make = move |measured: &Lookup| {
            RunPage::new(&shown.run, &shown.rules, traces.clone(), &Linked { token: &token, measured })
        };
        let evidence = self.measurer_for(run.id).await.settle(make).await?;
        let prose = result.verdict.map(|_| Prose::new(Draft::new(vec![source], &[], None).blocks));
        let cases = || result.variants.iter().flat_map(|variant| &variant.cases);
        let done = cases().filter(|case| case.completed).count()
            + result.steps.iter().filter(|step| step.verdict != Verdict::Inconclusive).count();
        self.page("run.html", json!({
            "run": summary(&run), "prose": prose, "evidence": evidence, "done": done, "total": cases().count() + result.steps.len(),
            "findings": terminal::render(vec![view::summary::findings(&result.findings)]), "stopped": debt_lines(&run.host, &result.still_stopped).trim(),
            "lines": self.search(run.id, "", 20).await?.0, "history": self.link("/history", &[("plan", &run.name)]),
        }))
    }

    /// The last `most` lines that contain `wanted`, each with its variant or step, and whether older logs were not
    /// read.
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
                    if let Some(line) = std::mem::take(&mut lines).pending() {
                        keep(&source, &line);
                    }
                    source.clone_from(name);
                }
                lines.feed(&chunk.bytes, |line| keep(&source, line));
            }
        }
        if let Some(line) = lines.pending() {
            keep(&source, &line);
        }
        Ok((found, partial))
    }

    pub(super) async fn log(&self, name: &str, params: &Params) -> Result<Content> {
        let (run, wanted): (_, String) =
            (self.store.find_run(name).await?, param(params, "q").unwrap_or_default().chars().take(200).collect());
        let (lines, partial) = self.search(run.id, &wanted, LOG_LINES).await?;
        self.page(
            "log.html",
            json!({ "run": summary(&run), "q": wanted, "more": partial || lines.len() == LOG_LINES, "lines": lines }),
        )
    }

    pub(super) async fn compare(&self, params: &Params) -> Result<Content> {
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
        let table = tables::side_by_side(
            &[&earlier, &later].map(|run| (Some(format!("run {}", run.id)), run.variants.iter().collect())),
        );
        let mut both = RunResult { id: later.id, environment: later.environment.clone(), ..RunResult::default() };
        let mut curves = Vec::new();
        for (run, variant) in
            [&earlier, &later].into_iter().flat_map(|run| run.variants.iter().map(move |variant| (run, variant)))
        {
            curves.push(self.store.curve(run.id, variant, page::chart::POINTS).await?);
            both.variants.push(crate::model::VariantResult {
                name: format!("run {}, {}", run.id, variant.name),
                ..variant.clone()
            });
        }
        let memory = page::charts::memory(&both, &curves).map(|chart| chart.draw(WIDE));
        let (ids, verdicts, token) = ([earlier.id, later.id], [earlier.verdict, later.verdict], self.token.clone());
        let pair = move |measured: &Lookup| {
            let paired =
                RunResult { comparisons: compare_runs(measured, &earlier, &later, Channels::Rgb).0, ..later.clone() };
            let rows = &paired.comparisons;
            let scores = [tables::pairs(rows), replies::agreement(rows), replies::answers(rows), tables::ratios(rows)]
                .into_iter()
                .chain([replies::flips(rows, usize::MAX)])
                .map(|table| table.trimmed())
                .collect::<Vec<_>>();
            (scores, gallery::cards(&paired, &Linked { token: &token, measured }).0)
        };
        let (scores, cards) = self.measurer_for(ids[1]).await.settle(pair).await?;
        let context = json!({
            "a": ids[0], "b": ids[1], "verdicts": verdicts, "differences": differences, "table": table,
            "memory": memory, "scores": scores, "cards": cards,
        });
        self.page("compare.html", context)
    }

    pub(super) async fn draft(&self, params: &Params) -> Result<Content> {
        let Results { runs, absent } = self.chosen(params).await?;
        let draft = Draft::new(all_reported(&self.store, runs, &absent).await?, &absent, None);
        self.page("draft.html", json!({ "markdown": draft.markdown(), "blocks": draft.blocks }))
    }
}
