//! The overview, a run's page and the draft.

use std::sync::Arc;

use anyhow::Result;
use futures_util::future::try_join_all;
use indexmap::IndexMap;
use serde_json::{Value, json};

use super::log::Search;
use super::media::Linked;
use super::{Content, MeasuredRun, Params, Site, param};
use crate::judge::measured::Lookup;
use crate::measure::Measurer;
use crate::model::{RunResult, State};
use crate::run::reported::{all_reported, reported};
use crate::run::results::Judging;
use crate::run::served::KeptServer;
use crate::store::{RunRecord, Selection};
use crate::view;
use crate::view::host::debt_lines;
use crate::view::page::{self, Prose, RunPage, Traces};
use crate::view::progress::Status;
use crate::view::report::Draft;
use crate::view::status::summary;

pub const RUNS_LISTED: u32 = 200;
const RUNS_OF_AN_ISSUE: usize = 10;
/// Older issues show only their last run.
const ISSUES_IN_FULL: usize = 20;
const OPEN_RUNS_KEPT: usize = 8;

impl Site {
    pub(super) fn page(&self, template: &str, mut context: Value) -> Result<Content> {
        context["token"] = self.token.as_str().into();
        Ok(Content { media_type: "text/html; charset=utf-8", bytes: page::render(template, context)?.into() })
    }

    /// A link to one of our pages.
    pub(super) fn link(&self, path: &str, params: &[(&str, &str)]) -> String {
        let mut query = url::form_urlencoded::Serializer::new(String::new());
        query.append_pair("token", &self.token).extend_pairs(params);
        format!("{path}?{}", query.finish())
    }

    pub(super) async fn measurer_for(&self, run: i64) -> Arc<Measurer> {
        let mut kept = self.last_measured.lock().await;
        if kept.id != run {
            *kept = MeasuredRun { id: run, measurer: Measurer::new(Some(&self.store)) };
        }
        kept.measurer.clone()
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

    /// The runs, oldest first. Their numbers would not order them, as archives may be imported in any order.
    pub(super) async fn runs_by_start(&self, selection: &Selection) -> Result<Vec<RunRecord>> {
        let mut runs = self.store.runs(selection).await?;
        runs.sort_by_key(|run| run.created_at);
        Ok(runs)
    }

    /// A run in a list, which says so if the daemon cannot reach it.
    fn listed(&self, run: &RunRecord) -> Value {
        let mut entry = summary(run);
        let outage = if run.state.has_ended() { None } else { self.outages.of(run.id) };
        entry["outage"] = json!(outage);
        entry
    }

    /// How far an open run has come. Only what is new is read each time.
    async fn status(&self, run: &RunRecord) -> Result<Option<Status>> {
        let mut progress = self.progress.lock().await.remove(&run.id).unwrap_or_default();
        if run.verdict.is_some() {
            return Ok(None);
        }
        progress.read(&self.store, run.id).await?;
        let status = progress.status(&self.store.plan(run.id).await?.plan.job, run.age_us());
        self.progress.lock().await.insert(run.id, progress);
        Ok(Some(status))
    }

    async fn listed_with_progress(&self, run: &RunRecord) -> Result<Value> {
        let mut entry = self.listed_with_time_left(run).await?;
        if run.state == State::Running && entry["reason"].is_null() {
            entry["reason"] = json!(self.status(run).await?.map(|status| status.line()));
        }
        Ok(entry)
    }

    async fn listed_with_time_left(&self, run: &RunRecord) -> Result<Value> {
        let mut entry = self.listed(run);
        if let Some(serving) = KeptServer::of(&self.store, run).await? {
            entry["reason"] = serving.text().into();
        }
        Ok(entry)
    }

    pub(super) async fn overview(self: &Arc<Self>, params: &Params) -> Result<Content> {
        let open = self.store.runs(&Selection { unjudged: true, ..Selection::default() }).await?;
        self.progress.lock().await.retain(|id, _| open.iter().any(|run| run.id == *id));
        // An empty `issue` asks for the runs that have none.
        let wanted = params.get("issue").map(|issue| Some(issue.trim().to_owned()).filter(|issue| !issue.is_empty()));
        let runs = self.runs_by_start(&Selection { issue: wanted.clone().flatten(), ..Selection::default() }).await?;
        let mut issues: IndexMap<&Option<String>, Vec<&RunRecord>> = IndexMap::new();
        for run in runs.iter().rev().filter(|run| wanted.as_ref().is_none_or(|wanted| *wanted == run.issue)) {
            issues.entry(&run.issue).or_default().push(run);
        }
        let issue = |(rank, (issue, runs)): (usize, (&Option<String>, Vec<&RunRecord>))| {
            let link = |path| self.link(path, &[("issue", issue.as_deref().unwrap_or_default())]);
            let most = if wanted.is_some() {
                usize::MAX
            } else if rank < ISSUES_IN_FULL {
                RUNS_OF_AN_ISSUE
            } else {
                1
            };
            let shown = Vec::from_iter(runs.iter().take(most).map(|run| self.listed(run)));
            json!({ "draft": link("/draft"), "json": link("/api/results"), "all": link("/"), "name": issue, "runs": shown, "count": runs.len() })
        };
        let hosts = self.hosts(&open)?;
        let issues = Vec::from_iter(issues.into_iter().enumerate().map(issue));
        let open = try_join_all(open.iter().map(|run| self.listed_with_progress(run))).await?;
        self.page("overview.html", json!({ "hosts": hosts, "open": open, "issues": issues }))
    }

    pub(super) async fn run(&self, name: &str) -> Result<Content> {
        let run = self.store.find_run(name).await?;
        let result = self.results(&run).await?;
        let source = reported(&self.store, &run, result.clone()).await?;
        let shown = source.clone();
        let traces = Traces::load(&self.store, &result).await?;
        let token = self.token.clone();
        let make = move |measured: &Lookup| {
            RunPage::new(&shown.run, &shown.rules, traces.clone(), &Linked { token: &token, measured }, None)
        };
        let evidence = self.measurer_for(run.id).await.settle(make).await?;
        let prose = result.verdict.map(|_| Prose::new(Draft::unmasked(vec![source], &[], None).blocks));
        let mut errors = result.errors();
        errors.retain(|(_, error)| !error.allowed);
        let errors = Vec::from_iter(errors.iter().map(|(place, error)| format!("{place} {}", error.brief(300))));
        let latest = Search { source: None, text: "", until: usize::MAX, lines: 20, bytes: 512 << 10 };
        let lines = if prose.is_none() { self.search(run.id, latest).await?.lines } else { Default::default() };
        self.page(
            "run.html",
            json!({
                "run": self.listed_with_time_left(&run).await?, "prose": prose, "evidence": evidence, "lines": lines,
                "status": self.status(&run).await?, "errors": errors,
                "findings": view::summary::findings(&result.findings),
                "stopped": debt_lines(&run.host, &result.still_stopped).trim(),
                "may_approve": self.app.reloaded()?.host_of(&run).may_stop(),
                "history": self.link("/history", &[("plan", &run.name)]),
                "before": self.run_before(&run).await?.map(|earlier| earlier.id),
            }),
        )
    }

    pub(super) async fn draft(&self, params: &Params) -> Result<Content> {
        let chosen = self.store.choose(param(params, "run"), param(params, "issue")).await?;
        let draft = Draft::new(all_reported(&self.store, &chosen).await?, &chosen.absent, None);
        self.page("draft.html", json!({ "markdown": draft.markdown(), "blocks": draft.blocks }))
    }
}
