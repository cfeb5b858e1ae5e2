//! The draft comment: what the evidence of some runs supports, in words that are safe to post.

#[cfg(target_os = "linux")]
pub mod bug;
mod commands;
mod comparisons;
mod environment;
mod headline;
mod identities;
mod mask;
mod metadata;
mod problems;
mod published;
mod renders;
mod sample;
mod sections;

use std::path::Path;

use anyhow::Result;

use super::folding::{MAIN_ROWS, fold_long};
pub use super::markdown::COMMENT_CHARS;
use super::{Block, markdown};
use crate::judge::runs::combine::{self, Group, ReportedRun};
use crate::model::{RunResult, Verdict};
use crate::store::AbsentHost;
use crate::text::Table;
pub use identities::Identities;
pub use mask::Mask;
pub use renders::Render;

/// Each plan that these runs took to several GPU models, with a table of its results on them.
pub fn by_gpu(runs: &[RunResult]) -> Vec<(String, Table)> {
    if runs.iter().all(|run| run.environment.gpu_model() == runs[0].environment.gpu_model()) {
        return Vec::new();
    }
    let source = |run: &RunResult| ReportedRun { run: run.clone(), ..ReportedRun::default() };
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
    /// Makes a masked draft. `stem` begins the names of the renders to attach; without it there are none.
    pub fn new(sources: Vec<ReportedRun>, absent: &[AbsentHost], stem: Option<&str>) -> Self {
        let mut draft = Draft::unmasked(sources, absent, stem);
        for text in draft.blocks.iter_mut().flat_map(Block::texts_mut) {
            *text = draft.mask.apply(text);
        }
        draft
    }

    /// Makes a draft with nothing masked, which only the owner should see.
    pub fn unmasked(sources: Vec<ReportedRun>, absent: &[AbsentHost], stem: Option<&str>) -> Self {
        let mask = Mask::new(&sources, absent);
        let title = sources.iter().rev().find_map(|source| source.rules.report.title.clone());
        let (judged, open): (Vec<ReportedRun>, Vec<ReportedRun>) =
            sources.into_iter().partition(|source| source.run.verdict.is_some());
        let corrections = sections::corrections(&judged);
        let notes = sections::notes(&judged, &open);
        let groups = combine::groups(judged);
        let verdict = combine::verdict(&groups, !open.is_empty() || !absent.is_empty());
        let renders = stem.map(|stem| renders::choose(&groups, stem, &mask)).unwrap_or_default();

        let plans = groups.iter().map(|group| &group.plan).chain(absent.iter().map(|absent| &absent.plan));
        let plans = Vec::from_iter(plans.collect::<indexmap::IndexSet<_>>());
        let mut blocks = vec![
            Block::heading(2, title.unwrap_or_else(|| format!("Validation of {}", crate::text::listing(&plans)))),
            headline::headline(verdict, &groups, open.len(), absent.len()),
        ];
        section(&mut blocks, 3, "Corrections", vec![corrections]);
        let level = if groups.len() > 1 { 4 } else { 3 };
        let gpu_tables = sections::by_gpu(&groups).into_iter().map(|(_, table)| Block::Table(table));
        section(&mut blocks, 3, "By GPU", fold_long(gpu_tables.collect(), MAIN_ROWS));
        for group in &groups {
            if groups.len() > 1 {
                blocks.push(Block::heading(3, group.label()));
            }
            blocks.push(environment::in_brief(group));
            for (title, content) in sections::open(group) {
                section(&mut blocks, level, title, content);
            }
            if groups.len() == 1 {
                section(&mut blocks, 3, "Notes", vec![notes.clone()]);
            }
            blocks.extend(sections::folded(group, &mask));
        }
        if groups.len() != 1 {
            section(&mut blocks, 3, "Notes", vec![notes]);
        }
        let captions = renders.iter().map(|render| format!("`{}`: {}", render.name, render.caption));
        blocks.push(Block::folded("Files to attach", vec![Block::Bullets(captions.collect())]));
        blocks.push(Block::folded(
            format!("Measured with valctl {}", env!("CARGO_PKG_VERSION")),
            sections::method(&groups),
        ));
        blocks.retain(|block| !block.is_empty());
        Draft { verdict, blocks, renders, groups, mask }
    }

    pub fn markdown(&self) -> String {
        markdown::comment(&self.blocks)
    }

    pub fn write_renders(&self, dir: &Path) -> Result<()> {
        self.renders.iter().try_for_each(|render| render.write(dir))
    }
}

fn section(blocks: &mut Vec<Block>, level: usize, title: &str, mut content: Vec<Block>) {
    content.retain(|block| !block.is_empty());
    if !content.is_empty() {
        blocks.push(Block::heading(level, title));
        blocks.extend(content);
    }
}
