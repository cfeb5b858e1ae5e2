//! A run that keeps a server up: where it is, how long it stays, and sending another plan's cases to it.

use anyhow::Result;
use valctl_proto::event::Event;
use valctl_proto::job::ServedRun;

use super::catch_up;
use super::results::results_of;
use crate::app::App;
use crate::error::usage;
use crate::model::{StepResult, Verdict};
use crate::plan::Plan;
use crate::store::{RunRecord, Selection, Store};
use crate::text::time_span;

pub struct KeptServer {
    /// The server's address on its host.
    pub url: String,
    pub left_s: u64,
}

impl KeptServer {
    /// Nothing unless the run's server is ready.
    pub async fn of(store: &Store, run: &RunRecord) -> Result<Option<Self>> {
        if run.state.has_ended() {
            return Ok(None);
        }
        let Some(Event::Served { url, until_us }) = store.state_event(run).await? else { return Ok(None) };
        let left_s = until_us.saturating_sub(run.age_us()) / 1_000_000;
        Ok(Some(KeptServer { url, left_s }))
    }

    pub fn text(&self) -> String {
        format!("serving {}, {} left", self.url, time_span(self.left_s as f64))
    }
}

/// The name of a step that ran before the server, and did not pass.
pub async fn failed_step(store: &Store, run: &RunRecord) -> Result<Option<String>> {
    let is_allowed = |step: &StepResult| step.error.as_ref().is_some_and(|error| error.allowed);
    let mut steps = results_of(store, run).await?.steps.into_iter();
    Ok(steps.find(|step| step.verdict != Verdict::Pass && !is_allowed(step)).map(|step| step.name))
}

/// The run that `--against` names.
pub struct Served {
    pub run: RunRecord,
    pub plan: Plan,
    pub serving: KeptServer,
}

impl Served {
    pub async fn find(app: &App, name: &str) -> Result<Self> {
        let store = app.store().await?;
        let id = store.find_run(name).await?.id;
        catch_up::collect_everywhere(app, &Selection { id: Some(id), ..Selection::default() }).await?;
        let run = store.run(id).await?;
        let plan = store.plan(id).await?.plan;
        let Some(serving) = KeptServer::of(store, &run).await? else {
            return Err(usage(if plan.job.serve_s.is_none() {
                format!("run {id} keeps no server up; start one with `valctl serve PLAN`")
            } else if run.state.has_ended() {
                format!("run {id} no longer serves: it is {}; start it again with `valctl serve PLAN`", run.state)
            } else {
                format!("the server of run {id} is not ready yet; `valctl status {id}` says when it is")
            }));
        };
        Ok(Served { run, plan, serving })
    }

    /// Makes the plan send its cases to this run's server, if that is the one that it would start.
    pub async fn admit(&self, app: &App, plan: &mut Plan) -> Result<()> {
        let store = app.store().await?;
        let id = self.run.id;
        if !plan.job.steps.is_empty()
            && let Some(step) = failed_step(store, &self.run).await?
        {
            return Err(usage(format!("step {step} did not pass in run {id}; fix it, and serve the plan again")));
        }
        for file in plan.files.iter_mut().filter(|file| file.sha256.is_none()) {
            file.sha256 = Some(store.artifacts.import(&file.source)?);
        }
        let was_used = self.was_used(store).await?;
        plan.send_to(ServedRun { uuid: self.run.uuid.clone(), id, was_used }, &self.plan)
    }

    async fn was_used(&self, store: &Store) -> Result<bool> {
        let on_its_host = store.runs(&Selection { host: Some(self.run.host.clone()), ..Selection::default() }).await?;
        for later in on_its_host.iter().filter(|run| run.id > self.run.id) {
            if store.plan(later.id).await?.plan.job.against.is_some_and(|served| served.uuid == self.run.uuid) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
