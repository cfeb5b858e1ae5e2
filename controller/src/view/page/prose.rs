//! A report's blocks for a page, split where the logs of failures go.

use serde::Serialize;

use crate::view::Block;

const BEFORE_THE_LOGS: [&str; 3] = ["Corrections", "Ranking", "Problems"];

#[derive(Serialize)]
pub struct Prose {
    title: String,
    /// The verdict and what went wrong.
    first: Vec<Block>,
    rest: Vec<Block>,
}

impl Prose {
    pub fn new(mut blocks: Vec<Block>) -> Self {
        let Block::Heading { text: title, .. } = blocks.remove(0) else {
            unreachable!("a draft begins with its title")
        };
        let begins_the_rest =
            |block: &Block| matches!(block, Block::Heading { text, .. } if !BEFORE_THE_LOGS.contains(&text.as_str()));
        let rest = blocks.split_off(blocks.iter().position(begins_the_rest).unwrap_or(blocks.len()));
        Prose { title, first: blocks, rest }
    }
}
