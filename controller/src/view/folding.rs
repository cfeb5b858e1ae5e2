//! Keeps tables and lists short. What did not pass stays in sight, and the rest is folded or left out.

use super::Block;
use crate::text::count;

/// The rows of the table that answers a plan's question, and of any other.
pub const MAIN_ROWS: usize = 24;
pub const OTHER_ROWS: usize = 8;
const ITEMS: usize = 8;
/// Folding so few would save no room.
const FEW: usize = 2;

/// How much a cell or a line needs to stay in sight.
fn weight(text: &str) -> u8 {
    let begins_with = |words: &[&str]| words.iter().any(|word| text.starts_with(word));
    match text {
        _ if text.contains("(allowed)") => 1,
        _ if begins_with(&["fail", "FAIL", "ERROR"]) => 3,
        _ if begins_with(&["inconclusive", "worse", "missed"]) => 2,
        _ => u8::from(text.contains(" ok · ")),
    }
}

/// Keeps the `most` weightiest items in their order, and gives the others.
fn split_off<T>(items: &mut Vec<T>, most: usize, weight: impl Fn(&T) -> u8) -> Vec<T> {
    let mut numbered = Vec::from_iter(items.drain(..).enumerate());
    numbered.sort_by_key(|(_, item)| std::cmp::Reverse(weight(item)));
    let rest = numbered.split_off(most.min(numbered.len()));
    numbered.sort_by_key(|(index, _)| *index);
    items.extend(numbered.into_iter().map(|(_, item)| item));
    rest.into_iter().map(|(_, item)| item).collect()
}

/// Shortens a table or a list. Gives what it no longer has, and that counted in words.
fn shorten(block: &mut Block, rows: usize, items: usize) -> Option<(String, Block)> {
    match block {
        Block::Table(table) if table.rows.len() > rows + FEW => {
            let ok = table.head.iter().position(|title| title == "ok");
            let weight_of = |row: &Vec<String>| {
                let lost_requests = ok.and_then(|ok| row[ok].split_once('/')).is_some_and(|(ok, sent)| ok != sent);
                row.iter().map(|cell| weight(cell)).fold(u8::from(lost_requests), u8::max)
            };
            let rest = split_off(&mut table.rows, rows, weight_of);
            Some((count(rest.len(), "more row"), Block::Table(table.with_rows(rest))))
        }
        Block::Bullets(lines) if lines.len() > items + FEW => {
            let rest = split_off(lines, items, |line| weight(line));
            Some((count(rest.len(), "more line"), Block::Bullets(rest)))
        }
        _ => None,
    }
}

/// Folds each table after so many rows, and each long list.
pub fn fold_long(blocks: Vec<Block>, rows: usize) -> Vec<Block> {
    let mut short = Vec::new();
    for mut block in blocks {
        let rest = shorten(&mut block, rows, ITEMS);
        short.push(block);
        short.extend(rest.map(|(title, rest)| Block::folded(title, vec![rest])));
    }
    short
}

/// Cuts each folded table, list and script after `most` lines, and says so.
pub fn cut_folded(blocks: &[Block], most: usize) -> Vec<Block> {
    let cut = |block: &Block| {
        let mut block = block.clone();
        let lost = match &mut block {
            Block::Code(code) if code.lines().count() > most + FEW => {
                let lost = count(code.lines().count() - most, "more line");
                *code = Vec::from_iter(code.lines().take(most)).join("\n");
                Some(lost)
            }
            other => shorten(other, most, most).map(|(lost, _)| lost),
        };
        let note = lost.map(|lost| format!("{lost} did not fit into one comment. The HTML report has them."));
        [block, Block::Paragraph(note.unwrap_or_default())]
    };
    let shortened = |block: &Block| match block {
        Block::Folded { title, blocks } => Block::folded(title, blocks.iter().flat_map(cut).collect()),
        other => other.clone(),
    };
    blocks.iter().map(shortened).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::text::Table;

    #[test]
    fn a_failed_row_stays_in_sight_wherever_it_is() {
        let mut table = Table::new(["case", "verdict"]);
        for index in 0..100 {
            table.row([index.to_string(), if index == 70 { "fail" } else { "pass" }.into()]);
        }
        let [Block::Table(shown), Block::Folded { title, .. }] = &fold_long(vec![Block::Table(table)], 3)[..] else {
            panic!()
        };
        assert_eq!(Vec::from_iter(shown.rows.iter().map(|row| &*row[0])), ["0", "1", "70"]);
        assert_eq!(title, "97 more rows");
    }
}
