//! Samples as the journal has them. A run's results leave out their texts, and most samples of a long load test.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use serde_json::Value;
use valctl_proto::event::{Choice, Event, Identity, Process, Role, Sample};
use valctl_proto::job::{Case, Job};

use crate::store::Store;

/// What a sample was sent to.
#[derive(Clone, Default)]
pub struct Target {
    /// Its server or, without one, its own command. A server that was already running has none.
    pub process: Option<Process>,
    pub url: Option<String>,
    pub identity: Identity,
}

pub struct Recorded {
    /// Its number in the run's results.
    pub id: u64,
    pub sample: Sample,
    /// The case with its variant's params and its probe's value.
    pub case: Arc<Case>,
    pub target: Target,
    /// The replies to the earlier turns of its conversation.
    pub replies: Vec<Choice>,
}

/// The samples that are `wanted`, in the order in which they ended.
pub async fn load(
    store: &Store,
    run: i64,
    job: &Job,
    mut wanted: impl FnMut(u64, &Sample) -> bool,
) -> Result<Vec<Recorded>> {
    let mut found = Vec::new();
    let mut targets: HashMap<String, Target> = HashMap::new();
    let mut probe = None;
    // A case may hold a whole data set, so the samples of a batch share it.
    let mut batch: Option<Arc<Case>> = None;
    // The replies so far of each conversation that is under way.
    let mut conversations: HashMap<u32, Vec<Choice>> = HashMap::new();
    let mut id = 0;
    let visit = |_, event| match event {
        Event::ProcessStarted(process) => {
            if let Role::Variant(name) = process.role.clone() {
                targets.entry(name).or_default().process = Some(process);
            }
        }
        Event::Ready { variant, url, identity, .. } => {
            let target = targets.entry(variant).or_default();
            target.url = Some(url);
            target.identity = identity;
        }
        Event::CaseStarted { probe: value, .. } => {
            probe = value;
            batch = None;
            conversations.clear();
        }
        Event::Sample(sample) => {
            id += 1;
            let is_wanted = wanted(id, &sample);
            let mut so_far = conversations.remove(&sample.index).unwrap_or_default();
            let replies = if is_wanted { so_far.clone() } else { Vec::new() };
            if sample.has_a_next_turn() {
                so_far.push(sample.reply());
                conversations.insert(sample.index, so_far);
            }
            if !is_wanted {
                return;
            }
            if batch.as_ref().is_none_or(|case| case.name != sample.case) {
                batch = case_as_sent(job, &sample, probe).map(Arc::new);
            }
            let Some(case) = batch.clone() else { return };
            let target = targets.get(&sample.variant).cloned().unwrap_or_default();
            found.push(Recorded { id, sample, case, target, replies });
        }
        _ => {}
    };
    store.each_event(run, 0, visit).await?;
    Ok(found)
}

fn case_as_sent(job: &Job, sample: &Sample, probe: Option<f64>) -> Option<Case> {
    let case = job.case_for(&sample.variant, &sample.case)?;
    Some(match case.search.as_ref().zip(probe) {
        Some((search, value)) => search.probe(&case, value),
        None => case.into_owned(),
    })
}

impl Recorded {
    /// The prompt, or the list of messages, as it was sent. It has none of the case's files.
    pub fn prompt(&self) -> Value {
        let question = self.sample.question.as_deref();
        let kind = question.map_or(self.case.kind, |question| question.kind);
        let field = if kind.spec().converses { "messages" } else { kind.prompt_field() };
        let as_written = || question.map(|question| question.prompt()).or(self.case.prompt(self.sample.draw)).into();
        self.field_as_sent(field).unwrap_or_else(as_written)
    }

    #[cfg(target_os = "linux")]
    fn field_as_sent(&self, name: &str) -> Option<Value> {
        use valctl_agent::replay::{Inputs, Payload, request_of};
        self.target.url.as_ref()?;
        let request =
            request_of(&self.case, &self.sample, &self.replies, Inputs::drawn(None).ok()?, &self.target.identity)
                .ok()?;
        let Payload::Json(body) = request.payload else { return None };
        body.get(name).cloned()
    }

    /// The code that makes requests is the agent's, which builds only on Linux.
    #[cfg(not(target_os = "linux"))]
    fn field_as_sent(&self, _name: &str) -> Option<Value> {
        None
    }
}
