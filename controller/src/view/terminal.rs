//! Blocks as plain text, in at most 100 columns where names allow.

use super::Block;
use crate::text::{brief, wrapped};

const WIDTH: usize = 100;

fn line(text: &str) -> String {
    wrapped(text, "      ", WIDTH) + "\n"
}

fn quoted(line: &str) -> String {
    wrapped(&format!("    | {}", brief(line, 3 * WIDTH)), "    |   ", WIDTH) + "\n"
}

/// A blank line goes between blocks, except before code, which belongs to the block above it.
pub fn render(blocks: Vec<Block>) -> String {
    let mut out = String::new();
    for block in blocks.into_iter().filter(|block| !block.is_empty()) {
        if !out.is_empty() && !matches!(block, Block::Code(_)) {
            out.push('\n');
        }
        match block {
            Block::Heading { text, .. } | Block::Paragraph(text) => out += &line(&text),
            Block::Verdict { word, text } => out += &line(&format!("{}. {text}", word.to_uppercase())),
            Block::Bullets(items) => out.extend(items.iter().map(|item| line(item))),
            Block::Table(table) => out += &table.text_within(WIDTH),
            Block::Command(command) => out += &format!("{command}\n"),
            Block::Code(code) => out.extend(code.lines().map(quoted)),
        }
    }
    out
}
