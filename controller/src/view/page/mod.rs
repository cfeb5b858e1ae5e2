//! A run as HTML, for the HTML report and the daemon's pages alike. Templates escape all that they are given.

pub mod chart;
pub mod charts;
pub mod embed;
pub mod gallery;
mod grid;
pub mod pictures;
pub mod raster;

use std::sync::LazyLock;

use anyhow::Result;
use base64::Engine;
use minijinja::Environment;
use minijinja::value::Serde;
use serde::Serialize;
use sha2::Digest;

use super::Block;
use super::report::Mask;
use crate::model::RunResult;
use crate::store::{Curve, Store};
use crate::text::{Lines, Table};
use chart::Drawn;
use gallery::{Card, Media};
use grid::Grid;

const SCRIPT: &str = include_str!("../../../templates/page.js");
const TAIL_LINES: usize = 25;
const MAX_TAILS: usize = 50;

macro_rules! templates {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../../../templates/", $name)))),*] };
}

static TEMPLATES: LazyLock<Environment> = LazyLock::new(|| {
    let mut environment = Environment::new();
    for (name, source) in templates!(
        "base.html",
        "parts.html",
        "report.html",
        "overview.html",
        "run.html",
        "log.html",
        "compare.html",
        "history.html",
        "draft.html"
    ) {
        environment.add_template(name, source).expect("the templates are valid");
    }
    // The only script that may run is ours, whatever gets into a page.
    let digest = base64::prelude::BASE64_STANDARD.encode(sha2::Sha256::digest(SCRIPT));
    let policy = format!(
        "default-src 'none'; img-src 'self' data:; media-src 'self' data:; connect-src 'self'; style-src 'unsafe-inline'; script-src 'sha256-{digest}'; base-uri 'none'; form-action 'self'"
    );
    environment.add_global("policy", policy);
    environment.add_global("gain", pictures::GAIN);
    environment.add_global("script", minijinja::Value::from_safe_string(SCRIPT.into()));
    environment
        .add_global("style", minijinja::Value::from_safe_string(include_str!("../../../templates/page.css").into()));
    environment.add_filter("marked", gallery::marked);
    environment.add_filter("pieces", |text: &str| text.split('`').map(String::from).collect::<Vec<_>>());
    environment
});

pub fn render(template: &str, context: impl Serialize) -> Result<String> {
    Ok(TEMPLATES.get_template(template)?.render(Serde(context))?)
}

/// What the store has of a run beyond its results.
#[derive(Clone)]
pub struct Traces {
    /// One for each variant.
    pub curves: Vec<Curve>,
    /// The last lines of each step and variant.
    pub tails: Vec<(String, String)>,
}

impl Traces {
    pub async fn load(store: &Store, run: &RunResult) -> Result<Self> {
        let (mut curves, mut tails) = (Vec::new(), Vec::new());
        for variant in &run.variants {
            curves.push(store.curve(run.id, variant, chart::POINTS).await?);
        }
        for (name, process) in store.last_processes(run.id).await?.into_iter().take(MAX_TAILS) {
            let lines = Lines::of(&store.log_tail(run.id, process, 0..=u64::MAX, 16 << 10).await?);
            tails.extend(
                (!lines.is_empty()).then(|| (name, lines[lines.len().saturating_sub(TAIL_LINES)..].join("\n"))),
            );
        }
        Ok(Traces { curves, tails })
    }
}

/// A run's grid, outputs, charts and logs.
#[derive(Serialize)]
pub struct RunPage {
    id: i64,
    grid: Grid,
    cards: Vec<Card>,
    /// Outputs beyond the most that a page shows.
    left_out: usize,
    flips: Table,
    memory: Option<Drawn>,
    charts: Vec<Drawn>,
    tails: Vec<(String, String)>,
}

impl RunPage {
    pub fn new(run: &RunResult, rules: &crate::plan::Rules, traces: Traces, media: &dyn Media) -> Self {
        let (cards, left_out) = gallery::cards(run, media);
        let others = charts::capacities(run)
            .into_iter()
            .chain(charts::activity(run, &traces.curves))
            .chain(charts::latencies(run))
            .chain(charts::sweeps(run, rules));
        let memory = charts::memory(run, &traces.curves).map(|chart| chart.draw(chart::WIDE));
        RunPage {
            id: run.id,
            grid: Grid::new(run),
            cards,
            left_out,
            flips: super::replies::flips(&run.comparisons, usize::MAX),
            memory,
            charts: others.map(|chart| chart.draw(chart::NARROW)).collect(),
            tails: traces.tails,
        }
    }

    pub fn masked(mut self, mask: &Mask) -> Self {
        let texts = self.cards.iter_mut().flat_map(Card::texts_mut).chain(self.tails.iter_mut().map(|(_, text)| text));
        for text in texts.chain(self.flips.rows.iter_mut().flatten()) {
            *text = mask.apply(text);
        }
        self
    }
}

/// A report's blocks in the order of a page: the verdict and what went wrong come before the evidence, the rest after.
#[derive(Serialize, Default)]
pub struct Prose {
    title: String,
    lead: Vec<Block>,
    rest: Vec<Block>,
}

impl Prose {
    pub fn new(blocks: Vec<Block>) -> Self {
        let (mut prose, mut leading) = (Prose::default(), true);
        for block in blocks {
            match block {
                Block::Heading { level: 2, text } => prose.title = text,
                block => {
                    if let Block::Heading { text, .. } = &block {
                        leading = ["Corrections", "Before and after", "Capacity", "Problems", "Caveats", "Ceilings"]
                            .contains(&text.as_str());
                    }
                    if leading { prose.lead.push(block) } else { prose.rest.push(block) }
                }
            }
        }
        prose
    }
}
