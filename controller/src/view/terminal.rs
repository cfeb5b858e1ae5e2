//! Blocks as plain text, within a terminal's width where names allow.

use super::Block;
use crate::text::{brief, wrapped};

const LOG_LINE_CHARS: usize = 300;

/// A blank line goes between blocks, except before code and a fold, which belong to the block above.
pub fn render(blocks: Vec<Block>, width: usize) -> String {
    let line = |text: &str| wrapped(text, "      ", width) + "\n";
    let quoted = |text: &str| wrapped(&format!("    | {}", brief(text, LOG_LINE_CHARS)), "    |   ", width) + "\n";
    let mut out = String::new();
    for block in blocks.into_iter().filter(|block| !block.is_empty()) {
        if !out.is_empty() && !matches!(block, Block::Code(_) | Block::Folded { .. }) {
            out.push('\n');
        }
        match block {
            Block::Heading { text, .. } | Block::Paragraph(text) => out += &line(&text),
            Block::Verdict { word, text } => out += &line(&format!("{}. {text}", word.to_uppercase())),
            Block::Bullets(items) => out.extend(items.iter().map(|item| line(item))),
            Block::Table(table) => out += &table.text(width),
            Block::Command(command) => out += &format!("{command}\n"),
            Block::Code(code) | Block::Quote(code) => out.extend(code.lines().map(quoted)),
            Block::Folded { title, .. } => out += &line(&format!("… {title}")),
        }
    }
    out
}
