//! The parts that every view is made of.

use crate::text::Table;

/// Text is plain, but for `code` in backticks. Whoever renders a block escapes it.
#[derive(Clone, Debug, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Block {
    Heading {
        level: usize,
        text: String,
    },
    Verdict {
        word: String,
        text: String,
    },
    Paragraph(String),
    Bullets(Vec<String>),
    Table(Table),
    Code(String),
    /// A line to paste into a shell, so it is never wrapped or cut.
    #[serde(rename = "code")]
    Command(String),
    /// A prompt or a reply.
    #[serde(rename = "code")]
    Quote(String),
    /// What few readers need. A page or a draft shows it after a click, and a terminal only names it.
    Folded {
        title: String,
        blocks: Vec<Block>,
    },
}

impl Block {
    pub fn heading(level: usize, text: impl Into<String>) -> Self {
        Block::Heading { level, text: text.into() }
    }

    pub fn folded(title: impl Into<String>, mut blocks: Vec<Block>) -> Self {
        blocks.retain(|block| !block.is_empty());
        Block::Folded { title: title.into(), blocks }
    }

    pub fn is_empty(&self) -> bool {
        match self {
            Block::Bullets(items) => items.is_empty(),
            Block::Table(table) => table.rows.is_empty(),
            Block::Folded { blocks, .. } => blocks.is_empty(),
            Block::Paragraph(text) | Block::Code(text) => text.is_empty(),
            _ => false,
        }
    }

    pub fn texts_mut(&mut self) -> Vec<&mut String> {
        match self {
            Block::Heading { text, .. }
            | Block::Verdict { text, .. }
            | Block::Paragraph(text)
            | Block::Code(text)
            | Block::Command(text)
            | Block::Quote(text) => vec![text],
            Block::Folded { blocks, .. } => blocks.iter_mut().flat_map(Block::texts_mut).collect(),
            Block::Bullets(items) => items.iter_mut().collect(),
            Block::Table(table) => table.head.iter_mut().chain(table.rows.iter_mut().flatten()).collect(),
        }
    }
}
