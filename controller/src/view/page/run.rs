//! A run's evidence as a page shows it.

use std::collections::HashSet;

use anyhow::Result;
use serde::Serialize;

use super::chart::{self, Chart, Drawn};
use super::gallery::{self, Card, Media};
use super::grid::Grid;
use super::{capacity, charts, sweeps, trade_offs};
use crate::model::{RunResult, VariantResult, Verdict};
use crate::plan::Rules;
use crate::store::{Curve, Store};
use crate::text::{Lines, Table, count};
use crate::view::replies;
use crate::view::report::Mask;

const TAIL_LINES: usize = 25;
const MAX_TAILS: usize = 50;
const MAX_CAUSES: usize = 8;
const CAUSE_LINES: usize = 12;
const MAX_CHARTS: usize = 100;

/// What the store has of a run beyond its results.
#[derive(Clone, Default)]
pub struct Traces {
    /// A curve for each variant.
    pub curves: Vec<Curve>,
    /// For each variant, the curves of its single cards if it has several.
    pub card_curves: Vec<Vec<(u32, Curve)>>,
    host_curves: Vec<Curve>,
    /// The last lines of each step and variant, those that did not pass first.
    tails: Vec<(String, String)>,
    tails_left_out: usize,
}

impl Traces {
    pub async fn load(store: &Store, run: &RunResult) -> Result<Self> {
        let mut traces = Traces::default();
        for variant in &run.variants {
            traces.curves.push(store.curve(run.id, variant, chart::POINTS).await?);
            traces.host_curves.push(store.host_curve(run.id, variant, chart::POINTS).await?);
            traces.card_curves.push(card_curves(store, run.id, variant).await?);
        }
        let verdicts = run.steps.iter().map(|step| (&step.name, step.verdict));
        let verdicts = verdicts.chain(run.variants.iter().map(|variant| (&variant.name, variant.verdict)));
        let passed: HashSet<_> =
            verdicts.filter(|(_, verdict)| *verdict == Verdict::Pass).map(|(name, _)| name).collect();
        let mut processes = store.last_processes(run.id).await?;
        processes.sort_by_key(|(name, _)| passed.contains(name));
        traces.tails_left_out = processes.split_off(processes.len().min(MAX_TAILS)).len();
        for (name, process) in processes {
            let lines = Lines::of(&store.log_tail(run.id, process, 0..=u64::MAX, 16 << 10).await?);
            if !lines.is_empty() {
                traces.tails.push((name, last(&lines, TAIL_LINES)));
            }
        }
        Ok(traces)
    }
}

/// A curve for each of a variant's cards, if it has several.
async fn card_curves(store: &Store, run: i64, variant: &VariantResult) -> Result<Vec<(u32, Curve)>> {
    let mut curves = Vec::new();
    if variant.gpus.len() > 1 {
        let VariantResult { started_s, ended_s, .. } = *variant;
        for &gpu in &variant.gpus {
            let alone = VariantResult { started_s, ended_s, gpus: vec![gpu], ..VariantResult::default() };
            curves.push((gpu, store.curve(run, &alone, chart::POINTS).await?));
        }
    }
    Ok(curves)
}

fn last(lines: &[String], most: usize) -> String {
    lines[lines.len().saturating_sub(most)..].join("\n")
}

/// A run's grid, outputs, charts and logs.
#[derive(Serialize)]
pub struct RunPage {
    id: i64,
    /// Each failure, with what its process printed around it.
    causes: Vec<(String, String)>,
    more_causes: usize,
    grid: Grid,
    cards: Vec<Card>,
    outputs_left_out: Vec<String>,
    flips: Table,
    memory: Option<Drawn>,
    charts: Vec<Drawn>,
    charts_left_out: Option<String>,
    tails: Vec<(String, String)>,
    tails_left_out: usize,
}

impl RunPage {
    pub fn new(run: &RunResult, rules: &Rules, traces: Traces, media: &dyn Media, mask: Option<&Mask>) -> Self {
        let hide = |text: &mut String| {
            if let Some(mask) = mask {
                *text = mask.apply(text);
            }
        };
        let draw = |mut chart: Chart, width| {
            chart.texts_mut().for_each(hide);
            chart.draw(width)
        };
        let mut others: Vec<Chart> = run.ranking.iter().flat_map(trade_offs::charts).collect();
        others.extend(charts::memory_of_cards(run, &traces.card_curves));
        others.extend(charts::recall(run).into_iter().chain(charts::by_turn(run)));
        others.extend(capacity::charts(run).into_iter().chain(sweeps::charts(run, rules)));
        others.extend(charts::latency_over_time(run));
        others.extend(charts::activity(run, &traces.curves).into_iter().chain(charts::host(run, &traces.host_curves)));
        others.extend(charts::latencies(run));
        let surplus = others.split_off(others.len().min(MAX_CHARTS));
        let mut errors = run.errors();
        errors.retain(|(_, error)| !error.allowed && !error.log_tail.is_empty());
        let more_causes = errors.split_off(errors.len().min(MAX_CAUSES)).len();
        let mut causes = Vec::new();
        for (place, error) in errors {
            let title = place.trim_end_matches(':').replace(": the server", "'s server");
            causes.push((title, last(&error.log_tail, CAUSE_LINES)));
        }
        let (cards, outputs_left_out) = gallery::cards(run, media);
        let mut page = RunPage {
            id: run.id,
            more_causes,
            causes,
            grid: Grid::new(run),
            cards,
            outputs_left_out,
            flips: replies::flips(&run.comparisons),
            memory: charts::memory(run, &traces.curves).map(|chart| draw(chart, chart::WIDE)),
            charts: others.into_iter().map(|chart| draw(chart, chart::NARROW)).collect(),
            charts_left_out: surplus
                .first()
                .map(|first| format!("{}, from \"{}\" on.", count(surplus.len(), "more chart"), first.title)),
            tails: traces.tails,
            tails_left_out: traces.tails_left_out,
        };
        page.texts_mut().for_each(hide);
        if let Some(mask) = mask {
            for card in &mut page.cards {
                card.mask(mask);
            }
            for row in &mut page.flips.rows {
                let (names, evidence) = row.split_at_mut(replies::KEYS.len());
                names.iter_mut().for_each(hide);
                for text in evidence {
                    *text = mask.evidence(text);
                }
            }
        }
        page
    }

    /// The texts to mask, apart from cards and flips. A chart is masked before it is laid out.
    fn texts_mut(&mut self) -> impl Iterator<Item = &mut String> {
        let logs = self.causes.iter_mut().chain(&mut self.tails).flat_map(|(name, text)| [name, text]);
        let left_out = self.outputs_left_out.iter_mut().chain(&mut self.charts_left_out);
        logs.chain(left_out).chain(self.grid.texts_mut())
    }
}
