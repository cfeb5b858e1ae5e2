//! A ranking in words and as a table.

use indexmap::IndexSet;
use valctl_proto::job::param_text;
use valctl_proto::metric;

use super::Block;
use super::speed::percent;
use crate::model::{RankRow, Ranking, RunResult, Standing, Verdict, figure};
use crate::text::{Table, count, listing, or_blank};

/// "+42.0% (+31.2% to +53.7%)".
fn gain(row: &RankRow) -> Option<String> {
    let interval = row.interval.map(|[low, high]| format!(" ({} to {})", percent(low), percent(high)));
    Some(percent(row.ratio?) + &interval.unwrap_or_default())
}

/// Who has won, and by how much.
pub fn headline(run: &RunResult, ranking: &Ranking) -> String {
    let Ranking { by, first, tied, rows, .. } = ranking;
    let Some(winner) = ranking.winner.as_ref().and_then(|name| ranking.row(name)) else {
        let out = rows.iter().filter(|row| row.out.is_some()).count();
        return format!("no winner, with {out} of {} out", count(rows.len(), "variant"));
    };
    let name = &winner.variant;
    let wins = if tied.is_empty() && run.verdict == Some(Verdict::Pass) { "wins" } else { "leads" };
    let mut text = format!("`{name}` {wins} with `{by}` {}", or_blank(winner.value.map(|value| figure(by, value))));
    if let Some(gain) = gain(winner) {
        text += &format!(", {gain} against `{first}`");
    }
    if tied.len() > 3 {
        text += &format!(", tied with {}", count(tied.len(), "other"));
    } else if !tied.is_empty() {
        text += &format!(", tied with {}", listing(&Vec::from_iter(tied.iter().map(|name| format!("`{name}`")))));
    }
    match run.variant(name).map(|variant| &variant.standing) {
        Some(Standing::Unproven(doubt)) => format!("{text}, but {doubt}"),
        Some(Standing::Partly(reservation)) => format!("{text}; it {reservation}"),
        _ => text,
    }
}

/// The name of a variant's matrix, or its own.
fn base(row: &RankRow) -> &str {
    row.variant.split('[').next().unwrap_or_default()
}

fn outcome(ranking: &Ranking, row: &RankRow) -> String {
    if let Some(reason) = &row.out {
        format!("out: {reason}")
    } else if ranking.winner.as_ref() == Some(&row.variant) && ranking.tied.is_empty() {
        "best".into()
    } else if ranking.winner.as_ref() == Some(&row.variant) || ranking.tied.contains(&row.variant) {
        "tied".into()
    } else if row.value.is_none() {
        "not run".into()
    } else if row.rounds == 0 {
        "one start".into()
    } else {
        or_blank(ranking.winner.as_ref().map(|_| "behind"))
    }
}

fn table(ranking: &Ranking) -> Table {
    let Ranking { by, rows, .. } = ranking;
    let settings: IndexSet<&str> = rows.iter().flat_map(|row| row.settings.keys()).map(String::as_str).collect();
    let needs_names = settings.is_empty() || rows.iter().any(|row| base(row) != base(&rows[0]));
    let keys = Vec::from_iter(["variant"].into_iter().chain(settings.iter().copied()));
    let quality = ranking.quality.as_deref().unwrap_or_default();
    let mut table = Table::keyed(&keys, [by, "against the first", "VRAM, MiB", quality, "result"]);
    for row in rows {
        let mut cells = vec![if needs_names { base(row).to_owned() } else { String::new() }];
        cells.extend(settings.iter().map(|key| or_blank(row.settings.get(*key).map(param_text))));
        cells.push(or_blank(row.value.map(|value| figure(by, value))));
        cells.push(if row.variant == ranking.first { "the first".into() } else { or_blank(gain(row)) });
        cells.push(or_blank(row.vram_peak_mib.map(|mib| figure(metric::VRAM_PEAK_MIB, mib))));
        cells.push(or_blank(row.quality.map(|value| figure(quality, value))));
        cells.push(outcome(ranking, row));
        table.row(cells);
    }
    table.trimmed()
}

/// The winner's command and the table.
pub fn blocks(ranking: &Ranking) -> Vec<Block> {
    ranking.command.clone().map(Block::Command).into_iter().chain([Block::Table(table(ranking))]).collect()
}

/// How the figures were taken.
pub fn method(ranking: &Ranking) -> Block {
    let rounds = count(ranking.rows.iter().map(|row| row.rounds).max().unwrap_or(0), "round");
    Block::Paragraph(format!(
        "Figures are of case `{}`. Each variant was started once. The leaders' figures and their 95% intervals are from {rounds} of new starts.",
        ranking.case
    ))
}
