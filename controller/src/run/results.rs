//! A run's results: its evidence is read, its outputs are measured, and the judge's verdict is stored.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use serde::Serialize;
use valctl_proto::host::DebtCause;

use super::latest;
use crate::judge::{self, Earlier, Inputs};
use crate::measure::{EvidenceReader, Measurer};
use crate::model::RunResult;
use crate::plan::{BaselineSource, Plan, StoredPlan};
use crate::store::{AbsentHost, RunRecord, Selection, Store};

const OUTLINE_POINTS: u32 = 20;

/// Runs, oldest first, and the hosts of a `launch --each` that have none.
#[derive(Default, Serialize)]
pub struct Results {
    pub runs: Vec<RunResult>,
    #[serde(rename = "errors", skip_serializing_if = "Vec::is_empty")]
    pub absent: Vec<AbsentHost>,
}

/// The work of judging one run. Whoever judges a run again and again keeps it, so that only what is new is read.
pub struct Judging {
    reader: EvidenceReader,
    measurer: Arc<Measurer>,
}

impl Judging {
    pub fn new(measurer: Arc<Measurer>) -> Self {
        Judging { reader: EvidenceReader::default(), measurer }
    }

    /// Judges what is stored of the run. One that has not ended gets figures and no verdict.
    pub async fn judge(&mut self, store: &Store, run: &RunRecord, mut stored: StoredPlan) -> Result<RunResult> {
        let evidence = self.reader.catch_up(store, run, &stored.plan).await?;
        self.measurer.find_files(evidence.digests().cloned().collect()).await?;
        latest::pin(store, run, &evidence, &mut stored).await?;
        let sender = store.imported(run).await?.unwrap_or_default().sender;
        let inputs = Inputs {
            senders_verdict: run.is_imported().then_some(sender.verdict),
            given_scores: sender.scored.into_iter().map(|given| (given.question, given.figures)).collect(),
            head: run.head(),
            named_runs: named_runs(store, &stored.plan).await?,
            resumed: resumed_runs(store, run).await?,
            stored,
            today: chrono::Utc::now().date_naive(),
            home: crate::home::user_home(),
        };
        let mut result = self.measurer.settle(move |measured| judge::judge(&inputs, &evidence, measured)).await?;
        for variant in &mut result.variants {
            let curve = store.curve(result.id, variant, OUTLINE_POINTS).await?;
            variant.vram_outline_mib = curve.iter().filter_map(|point| Some(point.used_mib? as u64)).collect();
        }
        result.corrections = sender.corrections;
        Ok(result)
    }

    /// The run's results so far. An ended run is judged once, by whichever process gets there first.
    pub async fn results(&mut self, store: &Store, run: &RunRecord) -> Result<RunResult> {
        let is_due = run.state.has_ended() && run.verdict.is_none() && store.read_only.is_none();
        let _lock = if is_due { Some(store.lock(&RunRecord::lock_name(&run.uuid)).await?) } else { None };
        let mut result = match store.judgement(run.id).await? {
            Some(result) => result,
            None => {
                let result = self.judge(store, run, store.plan(run.id).await?).await?;
                if result.verdict.is_some() && store.read_only.is_none() {
                    store.add_judgement(&result, None).await?;
                }
                result
            }
        };
        add_news(store, run, &mut result).await?;
        Ok(result)
    }
}

/// The results of a run that is looked at only once.
pub async fn results_of(store: &Store, run: &RunRecord) -> Result<RunResult> {
    Judging::new(Measurer::new(Some(store))).results(store, run).await
}

async fn named_runs(store: &Store, plan: &Plan) -> Result<BTreeMap<i64, Earlier>> {
    let mut named = BTreeMap::new();
    for compare in &plan.rules.compares {
        if let BaselineSource::Run { run, .. } = compare.baseline
            && !named.contains_key(&run)
            && let Some(result) = store.judgement(run).await?
        {
            named.insert(run, Earlier { result, plan: store.plan(run).await?.plan });
        }
    }
    Ok(named)
}

async fn resumed_runs(store: &Store, run: &RunRecord) -> Result<Vec<RunResult>> {
    let mut resumed: Vec<RunResult> = Vec::new();
    while let Some(id) = resumed.last().map_or(run.resumed_from, |earlier| earlier.resumed_from)
        && let Some(result) = store.judgement(id).await?
    {
        resumed.push(result);
    }
    Ok(resumed)
}

/// Adds what can change after a verdict: notes, later runs, and what is still stopped.
async fn add_news(store: &Store, run: &RunRecord, result: &mut RunResult) -> Result<()> {
    result.uuid.clone_from(&run.uuid);
    result.created_at = run.created_at;
    result.notes = store.notes_on(run).await?;
    let later = store.runs(&Selection { resumed_from: Some(run.id), ..Selection::default() }).await?;
    result.resumed_by = later.iter().map(|run| run.id).collect();
    let concerns = |cause: &DebtCause| match cause {
        DebtCause::Run { run: uuid } | DebtCause::Owner { run: uuid } => *uuid == run.uuid,
        DebtCause::Hold { issue, .. } => Some(issue) == run.issue.as_ref(),
    };
    let at_its_end = std::mem::take(&mut result.still_stopped);
    result.still_stopped = store.debts(&run.host).await?;
    result.still_stopped.retain(|debt| concerns(&debt.cause) || at_its_end.iter().any(|owed| owed.id == debt.id));
    Ok(())
}
