//! The views of a run, for the HTML report and the daemon's pages alike. Templates escape all that they are given.

pub mod chart;
pub mod charts;
pub mod embed;
pub mod gallery;
pub mod pictures;
pub mod raster;

use std::sync::LazyLock;

use anyhow::Result;
use base64::Engine;
use minijinja::Environment;
use minijinja::value::Serde;
use serde::Serialize;
use sha2::Digest;

use crate::report::{Block, Mask};
use crate::results::{RunResult, Verdict, name_of};
use crate::show::run::verdict_word;
use crate::store::{Curve, Store};
use crate::text::Lines;
use chart::Drawn;
use gallery::{Card, Media};

const SCRIPT: &str = include_str!("../../templates/page.js");
const TAIL_LINES: usize = 25;
const MAX_TAILS: usize = 50;

macro_rules! templates {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../../templates/", $name)))),*] };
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
        .add_global("style", minijinja::Value::from_safe_string(include_str!("../../templates/page.css").into()));
    environment.add_filter("pieces", |text: &str| text.split('`').map(String::from).collect::<Vec<_>>());
    environment
});

pub fn render(template: &str, context: impl Serialize) -> Result<String> {
    Ok(TEMPLATES.get_template(template)?.render(Serde(context))?)
}

/// What the store has of a run beyond its results.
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

#[derive(Serialize)]
struct GridCell {
    verdict: &'static str,
    word: String,
    figures: String,
}

#[derive(Serialize)]
pub struct Grid {
    cases: Vec<String>,
    rows: Vec<(String, Vec<Option<GridCell>>)>,
}

impl Grid {
    fn new(run: &RunResult) -> Self {
        let cases: indexmap::IndexSet<&String> =
            run.variants.iter().flat_map(|variant| &variant.cases).map(|case| &case.name).collect();
        let row = |variant: &crate::results::VariantResult| {
            let cell = |name: &&String| {
                let case = variant.case(name)?;
                let error = case.first_error().filter(|_| case.verdict == Verdict::Pass).or(case.deciding_error());
                let error = error.or(variant.error.as_ref().filter(|_| !case.completed));
                let finding = run.findings.iter().find(|found| {
                    found.fails() && found.subject.sample(None) == crate::results::Subject::case(&variant.name, name)
                });
                let (verdict, word) = match (finding, error) {
                    (Some(finding), _) => ("fail", finding.kind.name().replace('_', " ")),
                    (_, Some(error)) => {
                        let what = if name_of(error.kind) == "oom" {
                            "out of memory".into()
                        } else {
                            format!("{} error", name_of(error.kind))
                        };
                        (
                            if error.allowed { "allowed" } else { "fail" },
                            if case.samples.is_empty() { format!("server: {what}") } else { what },
                        )
                    }
                    _ if !case.completed && run.verdict.is_none() => (
                        "open",
                        if case.samples.is_empty() { "to come".into() } else { format!("{} so far", case.succeeded) },
                    ),
                    _ => (class_of(case.verdict), verdict_word(case.verdict, None)),
                };
                let figures = [("latency_p50_s", "s"), ("wall_p50_s", "s wall"), ("vram_peak_mib", "MiB")]
                    .map(|(name, unit)| case.metrics.get(name).map(|_| format!("{} {unit}", case.metrics.shown(name))));
                Some(GridCell {
                    verdict, word, figures: figures.into_iter().flatten().collect::<Vec<_>>().join(" · ")
                })
            };
            (variant.name.clone(), cases.iter().map(cell).collect())
        };
        Grid {
            rows: run.variants.iter().map(row).collect(),
            cases: cases.iter().map(|name| name.replace(',', ", ")).collect(),
        }
    }
}

fn class_of(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Pass => "pass",
        Verdict::Inconclusive => "inconclusive",
        Verdict::Fail => "fail",
    }
}

/// Everything of one run that is looked at rather than read.
#[derive(Serialize)]
pub struct Evidence {
    id: i64,
    grid: Grid,
    cards: Vec<Card>,
    /// Outputs beyond the most that a page shows.
    left_out: usize,
    memory: Option<Drawn>,
    charts: Vec<Drawn>,
    tails: Vec<(String, String)>,
}

impl Evidence {
    pub fn new(run: &RunResult, rules: &crate::plan::Rules, traces: Traces, media: &dyn Media) -> Self {
        let (cards, left_out) = gallery::cards(run, media);
        let others = charts::activity(run, &traces.curves)
            .into_iter()
            .chain(charts::latencies(run))
            .chain(charts::sweeps(run, rules));
        let memory = charts::memory(run, &traces.curves).map(|chart| chart.draw(chart::WIDE));
        Evidence {
            id: run.id,
            grid: Grid::new(run),
            cards,
            left_out,
            memory,
            charts: others.map(|chart| chart.draw(chart::NARROW)).collect(),
            tails: traces.tails,
        }
    }

    pub fn masked(mut self, mask: &Mask) -> Self {
        let texts = self.cards.iter_mut().flat_map(Card::texts_mut).chain(self.tails.iter_mut().map(|(_, text)| text));
        texts.for_each(|text| *text = mask.apply(text));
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
                        leading = ["Corrections", "Problems", "Caveats", "Ceilings"].contains(&text.as_str());
                    }
                    if leading { prose.lead.push(block) } else { prose.rest.push(block) }
                }
            }
        }
        prose
    }
}
