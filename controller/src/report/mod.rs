//! The draft comment: what the evidence of some runs supports, in words that are safe to post.

mod combine;
mod environment;
mod markdown;
mod mask;
mod renders;
mod sections;
mod standing;

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Result;

use crate::plan::{Plan, Rules};
use crate::results::{RunResult, Verdict};
use crate::store::{AbsentHost, Store};
use crate::text::Table;
pub use combine::Group;
pub use mask::Mask;
pub use renders::Render;

/// A judged run, and what its report needs from elsewhere.
#[derive(Clone, Default)]
pub struct Source {
    pub run: RunResult,
    pub rules: Rules,
    /// The names of the variables that its plan sets.
    pub own_env: BTreeSet<String>,
    /// What `ssh` was given for its host.
    pub target: String,
}

impl Source {
    pub async fn load(store: &Store, run: RunResult) -> Result<Self> {
        let (Plan { job, rules, .. }, target) =
            (store.plan(run.id).await?.plan, store.run(run.id).await?.address.target);
        let launches =
            job.steps.iter().map(|step| &step.launch).chain(job.variants.iter().flat_map(|variant| variant.launches()));
        Ok(Source { own_env: launches.flat_map(|launch| launch.env.keys().cloned()).collect(), rules, target, run })
    }

    pub async fn load_all(store: &Store, runs: Vec<RunResult>, absent: &[AbsentHost]) -> Result<Vec<Self>> {
        if runs.iter().all(|run| run.verdict.is_none()) && absent.is_empty() {
            return Err(crate::exit::usage("there is no ended run to report on; `valctl status` lists the runs"));
        }
        futures_util::future::try_join_all(runs.into_iter().map(|run| Source::load(store, run))).await
    }
}

/// Text is plain, but for `code` in backticks. Whoever renders a block escapes it.
#[derive(Clone, Debug, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Block {
    Heading { level: usize, text: String },
    Verdict { word: String, text: String },
    Paragraph(String),
    Bullets(Vec<String>),
    Table(Table),
    Code(String),
}

impl Block {
    fn heading(level: usize, text: impl Into<String>) -> Self {
        Block::Heading { level, text: text.into() }
    }

    fn is_empty(&self) -> bool {
        matches!(self, Block::Bullets(items) if items.is_empty())
            || matches!(self, Block::Table(table) if table.rows.is_empty())
    }

    fn texts_mut(&mut self) -> Vec<&mut String> {
        match self {
            Block::Heading { text, .. } | Block::Verdict { text, .. } | Block::Paragraph(text) | Block::Code(text) => {
                vec![text]
            }
            Block::Bullets(items) => items.iter_mut().collect(),
            Block::Table(table) => table.head.iter_mut().chain(table.rows.iter_mut().flatten()).collect(),
        }
    }
}

/// Each plan that these runs took to several GPU models, with what stands of it side by side.
pub fn by_gpu(runs: &[RunResult]) -> Vec<(String, Table)> {
    if runs.iter().all(|run| run.environment.gpu_model() == runs[0].environment.gpu_model()) {
        return Vec::new();
    }
    let source = |run: &RunResult| Source { run: run.clone(), ..Source::default() };
    sections::by_gpu(&combine::groups(runs.iter().filter(|run| run.verdict.is_some()).map(source).collect()))
}

pub struct Draft {
    pub verdict: Verdict,
    pub blocks: Vec<Block>,
    pub renders: Vec<Render>,
    pub groups: Vec<Group>,
    pub mask: Mask,
}

impl Draft {
    /// `stem` begins the names of the renders to attach; without it there are none.
    pub fn new(sources: Vec<Source>, absent: &[AbsentHost], stem: Option<&str>) -> Self {
        let mask = Mask::new(&sources);
        let title = sources.iter().rev().find_map(|source| source.rules.report.title.clone());
        let (judged, open): (Vec<Source>, Vec<Source>) =
            sources.into_iter().partition(|source| source.run.verdict.is_some());
        let (corrections, notes) = (sections::corrections(&judged), sections::notes(&judged, &open));
        let groups = combine::groups(judged);
        let verdict = groups
            .iter()
            .map(Group::verdict)
            .chain((!open.is_empty() || !absent.is_empty()).then_some(Verdict::Inconclusive))
            .max()
            .unwrap_or_default();
        let renders = stem.map(|stem| renders::choose(&groups, stem, &mask)).unwrap_or_default();

        let plans = groups.iter().map(|group| &group.plan).chain(absent.iter().map(|absent| &absent.plan));
        let plans = Vec::from_iter(plans.collect::<indexmap::IndexSet<_>>());
        let mut blocks = vec![
            Block::heading(2, title.unwrap_or_else(|| format!("Validation of {}", crate::text::listing(&plans)))),
            standing::headline(verdict, &groups, open.len(), absent.len()),
        ];
        section(&mut blocks, 3, "Corrections", vec![corrections]);
        let level = if groups.len() > 1 { 4 } else { 3 };
        section(
            &mut blocks,
            3,
            "By GPU",
            sections::by_gpu(&groups).into_iter().map(|(_, table)| Block::Table(table)).collect(),
        );
        for group in &groups {
            blocks.extend((groups.len() > 1).then(|| Block::heading(3, group.label())));
            for (title, content) in sections::of(group) {
                section(&mut blocks, level, title, content);
            }
        }
        section(&mut blocks, 3, "Notes", vec![notes]);
        section(
            &mut blocks,
            3,
            "Renders",
            vec![Block::Bullets(
                renders.iter().map(|render| format!("`{}`: {}", render.name, render.caption)).collect(),
            )],
        );
        blocks.push(sections::method(&groups));
        blocks.iter_mut().flat_map(Block::texts_mut).for_each(|text| *text = mask.apply(text));
        Draft { verdict, blocks, renders, groups, mask }
    }

    pub fn markdown(&self) -> String {
        markdown::render(&self.blocks)
    }

    pub fn write_renders(&self, dir: &Path) -> Result<()> {
        self.renders.iter().try_for_each(|render| render.write(dir))
    }
}

fn section(blocks: &mut Vec<Block>, level: usize, title: &str, mut content: Vec<Block>) {
    content.retain(|block| !block.is_empty());
    blocks.extend((!content.is_empty()).then(|| Block::heading(level, title)));
    blocks.extend(content);
}
