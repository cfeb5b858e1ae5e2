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
}

impl Block {
    pub fn heading(level: usize, text: impl Into<String>) -> Self {
        Block::Heading { level, text: text.into() }
    }

    pub fn is_empty(&self) -> bool {
        matches!(self, Block::Bullets(items) if items.is_empty())
            || matches!(self, Block::Table(table) if table.rows.is_empty())
    }

    pub fn texts_mut(&mut self) -> Vec<&mut String> {
        match self {
            Block::Heading { text, .. }
            | Block::Verdict { text, .. }
            | Block::Paragraph(text)
            | Block::Code(text)
            | Block::Command(text) => {
                vec![text]
            }
            Block::Bullets(items) => items.iter_mut().collect(),
            Block::Table(table) => table.head.iter_mut().chain(table.rows.iter_mut().flatten()).collect(),
        }
    }
}
