//! Keeps tables and lists short. What did not pass stays in sight, and the rest is folded or left out.

use super::Block;
use crate::text::count;

/// The rows of the table that answers a plan's question, and of any other.
pub const MAIN_ROWS: usize = 24;
pub const OTHER_ROWS: usize = 8;
const ITEMS: usize = 8;
/// Folding so few would save no room.
const FEW: usize = 2;

fn shows_trouble(text: &str) -> bool {
    ["fail", "FAIL", "ERROR", "oom", "inconclusive", "worse"].iter().any(|word| text.starts_with(word))
}

/// Keeps `most` items in their order, and gives the others. Those with trouble are kept first.
fn split_off<T>(items: &mut Vec<T>, most: usize, has_trouble: impl Fn(&T) -> bool) -> Vec<T> {
    let mut numbered = Vec::from_iter(items.drain(..).enumerate());
    numbered.sort_by_key(|(_, item)| !has_trouble(item));
    let rest = numbered.split_off(most.min(numbered.len()));
    numbered.sort_by_key(|(index, _)| *index);
    items.extend(numbered.into_iter().map(|(_, item)| item));
    rest.into_iter().map(|(_, item)| item).collect()
}

/// Shortens a table or a list. Gives what it no longer has, and that counted in words.
fn shorten(block: &mut Block, rows: usize, items: usize) -> Option<(String, Block)> {
    match block {
        Block::Table(table) if table.rows.len() > rows + FEW => {
            let rest = split_off(&mut table.rows, rows, |row| row.iter().any(|cell| shows_trouble(cell)));
            Some((count(rest.len(), "more row"), Block::Table(table.with_rows(rest))))
        }
        Block::Bullets(lines) if lines.len() > items + FEW => {
            let rest = split_off(lines, items, |line| shows_trouble(line));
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
