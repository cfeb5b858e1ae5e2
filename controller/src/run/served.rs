//! A run that keeps a server up: where it is, how long it stays, and sending another plan's cases to it.

use anyhow::Result;
use serde::Serialize;
use valctl_proto::event::Event;
use valctl_proto::job::ServedRun;

use super::catch_up;
use crate::app::App;
use crate::error::usage;
use crate::plan::Plan;
use crate::store::{RunRecord, Selection, Store};
use crate::text::time_span;

#[derive(Serialize)]
pub struct Serving {
    /// The server's address on its host.
    pub url: String,
    pub left_s: u64,
}

impl Serving {
    /// Nothing unless the run's server is ready.
    pub async fn of(store: &Store, run: &RunRecord) -> Result<Option<Self>> {
        if run.state.has_ended() {
            return Ok(None);
        }
        let Some(Event::Served { url, until_us }) = store.state_event(run).await? else { return Ok(None) };
        let age = chrono::Utc::now() - chrono::DateTime::parse_from_rfc3339(&run.created_at)?.to_utc();
        let left_s = (until_us / 1_000_000).saturating_sub(age.num_seconds().max(0) as u64);
        Ok(Some(Serving { url, left_s }))
    }

    pub fn text(&self) -> String {
        format!("serving {}, {} left", self.url, time_span(self.left_s as f64))
    }
}

/// The run that `--against` names.
pub struct Served {
    pub run: RunRecord,
    pub plan: Plan,
    pub serving: Serving,
}

impl Served {
    pub async fn find(app: &App, name: &str) -> Result<Self> {
        let store = app.store().await?;
        let id = store.find_run(name).await?.id;
        catch_up::collect_everywhere(app, &Selection { id: Some(id), ..Selection::default() }).await?;
        let run = store.run(id).await?;
        let plan = store.plan(id).await?.plan;
        let Some(serving) = Serving::of(store, &run).await? else {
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
        for file in plan.files.iter_mut().filter(|file| file.sha256.is_none()) {
            file.sha256 = Some(app.store().await?.artifacts.import(&file.source)?);
        }
        plan.send_to(ServedRun { uuid: self.run.uuid.clone(), id: self.run.id }, &self.plan)
    }
}
