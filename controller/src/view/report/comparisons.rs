//! The part of a report that sets candidates against their baselines.

use indexmap::{IndexMap, IndexSet};
use valctl_proto::event::Medium;
use valctl_proto::metric::{self, Level, Tag};

use crate::judge::runs::combine::Group;
use crate::model::{CaseComparison, Pair, Pairing, figure};
use crate::text::{Table, title};
use crate::view::{Block, Detail, replies, tables};

/// Up to so many candidates get tables of their own.
const CANDIDATES_APART: usize = 3;
const TOKENS: &str = "Two greedy replies have the same context up to their first differing token, and only those positions are scored. KL divergence is in nats, over the baseline's likeliest tokens and one bucket for the rest, so it understates.";
const WORDS: &str = "Word agreement counts the words up to and including each reply's first differing one.";

/// Sums up one figure over the pairs: "PSNR, dB: mean 37.84, from 34.66 to 47.49, over 6 pairs".
fn spread(comparisons: &[&CaseComparison], name: &str) -> Option<String> {
    let rows: Vec<&Pair> = comparisons.iter().flat_map(|comparison| &comparison.pairs).collect();
    let distinct: IndexMap<_, f64> = rows
        .iter()
        .filter_map(|row| Some(((&row.case, row.seed, row.output, &row.candidate_path), row.metrics.get(name)?)))
        .collect();
    let values = || distinct.values().copied();
    let mean = values().sum::<f64>() / distinct.len() as f64;
    let low = values().reduce(f64::min)?;
    let high = values().reduce(f64::max)?;
    let [mean, low, high] = [mean, low, high].map(|value| figure(name, value));
    let aside = if name == metric::PSNR_DB && rows.iter().any(|row| row.identical) { " that differ" } else { "" };
    let some_differ = rows.iter().any(|row| row.status == Pairing::Compared && !row.identical);
    if distinct.len() < 2 || !some_differ {
        return None;
    }
    Some(format!("{}: mean {mean}, from {low} to {high}, over {} pairs{aside}", title(name), distinct.len()))
}

/// Drops the columns of the candidate and the baseline, which the line above the table names.
fn without_sides(mut table: Table) -> Block {
    for row in &mut table.rows {
        row[..2].fill(String::new());
    }
    Block::Table(table.trimmed())
}

/// Text has a few figures for each case, so all the candidates fit in one table.
fn of_text(rows: &[&CaseComparison]) -> Vec<Block> {
    let has = |name: &str| rows.iter().any(|row| row.figures.get(name).is_some());
    let by_words = rows.iter().any(|row| {
        row.figures.get(metric::WORD_AGREEMENT).is_some() && row.figures.get(metric::TOKEN_AGREEMENT).is_none()
    });
    let tables =
        [replies::answers(rows), replies::agreement(rows, Detail::All), tables::pairs(rows), tables::ratios(rows)];
    let mut blocks = Vec::from(tables.map(|table| Block::Table(table.trimmed())));
    blocks.extend([replies::first_differences(rows), replies::first_flips(rows)]);
    blocks.push(Block::Bullets(tables::notes(rows, |row| format!("`{}` in {}", row.candidate(), row.case()))));
    let mut method = Vec::new();
    if has(metric::TOKEN_AGREEMENT) {
        method.push(TOKENS);
    }
    if by_words {
        method.push(WORDS);
    }
    if has(metric::WORD_AGREEMENT) {
        method.push("Brackets give 95% intervals over prompts.");
    }
    if !method.is_empty() {
        blocks.push(Block::Paragraph(method.join(" ")));
    }
    blocks
}

pub fn comparisons(group: &Group) -> Vec<Block> {
    let all = || group.runs.iter().flat_map(|run| &run.comparisons);
    let has_text = |comparison: &&CaseComparison| comparison.pairs.iter().any(|pair| pair.medium == Some(Medium::Text));
    let with_text: IndexSet<&str> = all().filter(has_text).map(CaseComparison::case).collect();
    let (texts, media): (Vec<_>, Vec<_>) = all().partition(|comparison| with_text.contains(comparison.case()));
    [of_media(&media), of_text(&texts)].concat()
}

fn of_media(comparisons: &[&CaseComparison]) -> Vec<Block> {
    let mut pairs: IndexMap<(&str, &str), Vec<&CaseComparison>> = IndexMap::new();
    for comparison in comparisons {
        pairs.entry((comparison.candidate(), comparison.baseline())).or_default().push(comparison);
    }
    let mut blocks = Vec::new();
    if pairs.len() > CANDIDATES_APART {
        pairs.clear();
        blocks.extend(
            [tables::pairs(comparisons), tables::ratios(comparisons)].map(|table| Block::Table(table.trimmed())),
        );
        blocks
            .push(Block::Bullets(tables::notes(comparisons, |row| format!("`{}` in {}", row.candidate(), row.case()))));
    }
    for ((candidate, baseline), rows) in &pairs {
        let notes = tables::notes(rows, |row| row.case().to_owned());
        let spreads = metric::tagged(Level::Pair, Tag::Range).filter_map(|name| spread(rows, name));
        blocks.extend([
            Block::Paragraph(format!("`{candidate}` against `{baseline}`:")),
            without_sides(tables::pairs(rows)),
            without_sides(tables::ratios(rows)),
            Block::Bullets(spreads.chain(notes).collect()),
        ]);
    }
    let scored = |name: &str| {
        comparisons.iter().flat_map(|comparison| comparison.compared()).any(|pair| pair.metrics.get(name).is_some())
    };
    let lpips = if scored(metric::LPIPS_256) {
        "LPIPS is AlexNet's, at native size and at 256x256."
    } else {
        "LPIPS was not measured."
    };
    if scored(metric::ALPHA_MAE) {
        let ssim = "A picture's SSIM is torchmetrics' (11x11 Gaussian window), over the channels named.";
        blocks.push(Block::Paragraph(format!("{ssim} {lpips}")));
    }
    if scored(metric::WORST_FRAME) {
        blocks.push(Block::Paragraph("A video's PSNR and SSIM are ffmpeg's, with frames paired by index.".into()));
    }
    blocks
}
