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
    let is_the_winner = ranking.winner.as_ref() == Some(&row.variant);
    let place = match &row.out {
        Some(reason) => format!("out: {reason}"),
        None if is_the_winner && ranking.tied.is_empty() => "best".into(),
        None if is_the_winner || ranking.tied.contains(&row.variant) => "tied".into(),
        None if row.value.is_none() => "not run".into(),
        None if row.rounds == 0 => "one start".into(),
        None => or_blank(ranking.winner.as_ref().map(|_| "behind")),
    };
    let against_the_first = if row.variant == ranking.first { Some("the first".into()) } else { gain(row) };
    let parts = [Some(place), against_the_first.filter(|_| row.out.is_none())];
    Vec::from_iter(parts.into_iter().flatten().filter(|part| !part.is_empty())).join(", ")
}

fn table(ranking: &Ranking) -> Table {
    let Ranking { by, rows, .. } = ranking;
    let settings: IndexSet<&str> = rows.iter().flat_map(|row| row.settings.keys()).map(String::as_str).collect();
    let settings_of =
        |row: &RankRow| Vec::from_iter(settings.iter().map(|key| or_blank(row.settings.get(*key).map(param_text))));
    let distinct: IndexSet<Vec<String>> = rows.iter().map(settings_of).collect();
    let needs_names = distinct.len() < rows.len() || rows.iter().any(|row| row.settings.is_empty());
    let keys = Vec::from_iter(["variant"].into_iter().chain(settings.iter().copied()));
    let quality = ranking.quality.as_deref().unwrap_or_default();
    let mut table = Table::keyed(&keys, [by, "VRAM, MiB", quality, "result"]);
    for row in rows {
        let mut cells = vec![if needs_names { base(row).to_owned() } else { String::new() }];
        cells.extend(settings_of(row));
        cells.push(or_blank(row.value.map(|value| figure(by, value))));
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

/// The loosened limits that the winner is held to.
pub fn loosened_limits(run: &RunResult) -> impl Iterator<Item = String> {
    let own = run.checks.iter().filter(|check| run.answers_for(check.subject.variant.as_ref()));
    own.filter_map(|check| Some(format!("{}; {}", check.text_with_subject(), check.loosening()?)))
}
