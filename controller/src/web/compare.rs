//! Two runs side by side.

use anyhow::Result;
use indexmap::IndexSet;
use serde_json::{Value, json};
use valctl_media::Channels;

use super::media::Linked;
use super::pages::RUNS_LISTED;
use super::{Content, Params, Site, param};
use crate::judge::comparisons::runs::RunComparison;
use crate::judge::measured::Lookup;
use crate::judge::parts::pins::{self, Setup};
use crate::model::{Finding, FindingKind, RunResult, VariantResult};
use crate::store::{RunRecord, Selection};
use crate::view::page::chart::{Drawn, POINTS, WIDE};
use crate::view::page::{charts, gallery};
use crate::view::status::summary;
use crate::view::{self, Block, Detail, replies, tables};

impl Site {
    pub(super) async fn compare(&self, params: &Params) -> Result<Content> {
        let mut choices = self.store.runs(&Selection { newest: Some(RUNS_LISTED), ..Selection::default() }).await?;
        let is_cut = choices.len() == RUNS_LISTED as usize;
        let later = match param(params, "b") {
            Some(name) => Some(self.store.find_run(name).await?),
            None => choices.last().cloned(),
        };
        let earlier = match (param(params, "a"), &later) {
            (Some(name), _) => Some(self.store.find_run(name).await?),
            (None, Some(later)) => self.run_before(later).await?,
            (None, None) => None,
        };
        let mut context = match (&earlier, &later) {
            (Some(earlier), Some(later)) => {
                self.side_by_side(self.results(earlier).await?, self.results(later).await?).await?
            }
            _ => json!({}),
        };
        context["a"] = json!(earlier.as_ref().map(summary));
        context["b"] = json!(later.as_ref().map(summary));
        choices.extend(earlier.into_iter().chain(later));
        choices.sort_by_key(|run| -run.id);
        choices.dedup_by_key(|run| run.id);
        context["choices"] = choices.iter().map(summary).collect();
        context["is_cut"] = is_cut.into();
        self.page("compare.html", context)
    }

    /// The plan's last ended run before this one.
    pub(super) async fn run_before(&self, run: &RunRecord) -> Result<Option<RunRecord>> {
        let of_its_plan =
            self.runs_by_start(&Selection { name: Some(run.name.clone()), ..Selection::default() }).await?;
        Ok(of_its_plan
            .into_iter()
            .take_while(|other| other.id != run.id)
            .filter(|other| other.verdict.is_some())
            .last())
    }

    async fn memory_of_both(&self, runs: [&RunResult; 2]) -> Result<Option<Drawn>> {
        let mut both = RunResult { environment: runs[1].environment.clone(), ..RunResult::default() };
        let mut curves = Vec::new();
        for run in runs {
            for variant in &run.variants {
                curves.push(self.store.curve(run.id, variant, POINTS).await?);
                both.variants
                    .push(VariantResult { name: format!("run {}, {}", run.id, variant.name), ..variant.clone() });
            }
        }
        Ok(charts::memory(&both, &curves).map(|chart| chart.draw(WIDE)))
    }

    async fn side_by_side(&self, earlier: RunResult, later: RunResult) -> Result<Value> {
        let theirs = self.store.plan(earlier.id).await?.plan;
        let ours = self.store.plan(later.id).await?.plan;
        let mut differences = IndexSet::new();
        for variant in later.variants.iter().filter(|variant| earlier.variant(&variant.name).is_some()) {
            let ours = Setup { plan: &ours, environment: &later.environment, variant: &variant.name };
            let theirs = Setup { plan: &theirs, environment: &earlier.environment, variant: &variant.name };
            differences.extend(pins::differences(ours, theirs));
        }
        let runs = [&earlier, &later];
        let figures = [
            tables::side_by_side(&runs.map(|run| (Some(format!("run {}", run.id)), run.variants.iter().collect()))),
            tables::steps_side_by_side(runs),
        ];
        let said_of = |run: &RunResult| {
            Vec::from_iter(
                run.why.iter().chain(&run.caveats).chain(&run.notes).map(|line| format!("Run {}: {line}", run.id)),
            )
        };
        let remarks = runs.map(said_of).concat();
        let memory = self.memory_of_both(runs).await?;
        let measurer = self.measurer_for(later.id).await;
        let token = self.token.clone();
        let pair = move |measured: &Lookup| {
            let whole = RunComparison::of(measured, &earlier, &later, Channels::Rgb);
            let (grave, slight): (Vec<_>, Vec<_>) = whole.all_findings().into_iter().partition(Finding::weighs);
            let RunComparison { comparisons, findings, .. } = whole;
            let mut scores = view::summary::comparisons(&comparisons, Detail::All);
            scores.push(Block::Table(replies::flips(&comparisons)));
            for block in &mut scores {
                if let Block::Table(table) = block {
                    *table = table.clone().trimmed();
                }
            }
            let [grave, slight] = [grave, slight].map(|findings| view::summary::findings(&findings));
            let of_pairs = findings.into_iter().filter(|found| found.kind == FindingKind::Diverged);
            let findings = of_pairs.chain(later.findings.clone()).collect();
            let (cards, left_out) = gallery::cards(
                &RunResult { comparisons, findings, ..later.clone() },
                &Linked { token: &token, measured },
            );
            json!({ "findings": grave, "warnings": slight, "scores": scores, "cards": cards, "left_out": left_out })
        };
        let pairs = measurer.settle(pair).await?;
        Ok(
            json!({ "differences": differences, "figures": figures.map(|table| table.trimmed()), "remarks": remarks, "memory": memory, "pairs": pairs }),
        )
    }
}
