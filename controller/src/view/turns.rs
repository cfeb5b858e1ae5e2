//! The figures of conversations by turn, and how they compare with a baseline's.

use valctl_proto::metric;

use super::Block;
use crate::model::{CaseComparison, RunResult, Series, figure};
use crate::text::Table;

/// Of a longer conversation, only so many turns are shown.
const MAX_ROWS: usize = 10;
const FIGURES: [(&str, &str); 7] = [
    (metric::INPUT_TOKENS_MEAN, "context, tokens"),
    (metric::CACHED_FRACTION, "cached share"),
    (metric::TTFT_P50_S, "TTFT, s"),
    (metric::TPOT_P50_S, "TPOT, s"),
    (metric::LATENCY_P50_S, "latency, s"),
    (metric::OUTPUT_TOKENS_MEAN, "reply, tokens"),
    (metric::VRAM_PEAK_MIB, "VRAM, MiB"),
];
const RATIOS: [(&str, &str); 4] = [
    (metric::TTFT_RATIO, "TTFT ratio"),
    (metric::TPOT_RATIO, "TPOT ratio"),
    (metric::LATENCY_RATIO, "latency ratio"),
    (metric::VRAM_RATIO, "VRAM ratio"),
];

/// The first two turns, as the cache begins to matter there, and then evenly spaced ones up to the last.
fn shown<T>(turns: &[T]) -> impl Iterator<Item = &T> {
    let step = turns.len().saturating_sub(2).div_ceil(MAX_ROWS - 2).max(1);
    let is_shown = move |index: usize| index < 2 || (turns.len() - 1 - index).is_multiple_of(step);
    turns.iter().enumerate().filter(move |(index, _)| is_shown(*index)).map(|(_, turn)| turn)
}

/// "After the first turn, `new` takes 0.21 times the TTFT of `old`, with 92% of its prompts cached against 0%."
fn gain(run: &RunResult, comparison: &CaseComparison) -> Option<String> {
    let later = || comparison.turns.iter().filter(|turn| turn.turn > 1);
    let median = |name| later().filter_map(|turn| turn.metrics.get(name)).collect::<Series>().median();
    let ttft = median(metric::TTFT_RATIO).map(|ratio| (ratio, "TTFT"));
    let (ratio, what) = ttft.or_else(|| Some((median(metric::LATENCY_RATIO)?, "latency")))?;
    let cached_pct = |variant: &str| {
        let turns = run.variant(variant)?.case(comparison.case())?.turns.iter().skip(1);
        let shares: Series = turns.filter_map(|turn| turn.metrics.get(metric::CACHED_FRACTION)).collect();
        shares.median().map(|share| 100.0 * share)
    };
    let [candidate, baseline] = [comparison.candidate(), comparison.baseline()];
    let caches = match (cached_pct(candidate), cached_pct(baseline)) {
        (Some(ours), Some(theirs)) => format!(", with {ours:.0}% of the context cached against {theirs:.0}%"),
        (Some(ours), None) => format!(", with {ours:.0}% of the context cached"),
        _ => String::new(),
    };
    let ratio = figure(metric::TTFT_RATIO, ratio);
    Some(format!("At the median later turn, `{candidate}` has {ratio} times the {what} of `{baseline}`{caches}."))
}

fn against_the_baseline(run: &RunResult, comparison: &CaseComparison) -> [Block; 2] {
    let mut table = Table::keyed(&["turn"], RATIOS.map(|(_, title)| title).into_iter().chain(["same replies"]));
    for turn in shown(&comparison.turns) {
        let ratios = RATIOS.map(|(name, _)| turn.metrics.shown(name));
        let same = if turn.compared > 0 { format!("{}/{}", turn.identical, turn.compared) } else { "-".into() };
        table.row([turn.turn.to_string()].into_iter().chain(ratios).chain([same]));
    }
    let title =
        format!("`{}` against `{}`, {}, by turn.", comparison.candidate(), comparison.baseline(), comparison.case());
    let text = Vec::from_iter([title].into_iter().chain(gain(run, comparison))).join(" ");
    [Block::Paragraph(text), Block::Table(table.trimmed())]
}

pub fn tables(run: &RunResult) -> Vec<Block> {
    let compared = run.comparisons.iter().filter(|comparison| comparison.turns.len() > 1);
    let mut blocks = Vec::from_iter(compared.flat_map(|comparison| against_the_baseline(run, comparison)));
    for (variant, case) in run.cases().filter(|(_, case)| case.turns.len() > 1) {
        let mut table = Table::keyed(&["turn"], ["ok"].into_iter().chain(FIGURES.map(|(_, title)| title)));
        for turn in shown(&case.turns) {
            let head = [turn.turn.to_string(), format!("{}/{}", turn.succeeded, turn.succeeded + turn.failed)];
            table.row(head.into_iter().chain(FIGURES.map(|(name, _)| turn.metrics.shown(name))));
        }
        blocks.push(Block::Paragraph(format!("`{}`, {}, by turn. Times are medians.", variant.name, case.name)));
        blocks.push(Block::Table(table.trimmed()));
    }
    blocks
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_long_conversation_shows_its_first_two_turns_and_its_last() {
        for count in 1..200 {
            let turns = Vec::from_iter(1..=count);
            let shown = Vec::from_iter(super::shown(&turns).copied());
            assert!(
                shown.len() <= super::MAX_ROWS
                    && shown.starts_with(&turns[..count.min(2)])
                    && shown.ends_with(&[count])
            );
        }
    }
}
