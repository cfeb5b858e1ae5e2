//! A report's blocks in the order of a page: the verdict and what went wrong come before the evidence, the rest after.

use serde::Serialize;

use crate::view::Block;

const LEADING: [&str; 5] = ["Corrections", "Before and after", "Capacity", "Caveats", "Ceilings"];

#[derive(Serialize, Default)]
pub struct Prose {
    title: String,
    /// The verdict and the problems, which the logs of failures follow.
    first: Vec<Block>,
    lead: Vec<Block>,
    rest: Vec<Block>,
}

impl Prose {
    pub fn new(blocks: Vec<Block>) -> Self {
        let mut title = String::new();
        let mut parts = [Vec::new(), Vec::new(), Vec::new()];
        // A report on several plans or GPUs has a heading for each, with sections of level 4 below it.
        let mut part = 0;
        let mut group = String::new();
        for block in blocks {
            let Block::Heading { level, text } = block else {
                parts[part].push(block);
                continue;
            };
            if level == 2 {
                title = text;
                continue;
            }
            part = if text == "Problems" {
                0
            } else if LEADING.contains(&text.as_str()) {
                1
            } else {
                2
            };
            match level {
                3 => group.clone_from(&text),
                // A section that is moved ahead says whose it is.
                _ if part < 2 => {
                    parts[part].push(Block::heading(3, format!("{text}: {group}")));
                    continue;
                }
                _ => {}
            }
            parts[part].push(Block::Heading { level, text });
        }
        let [first, lead, rest] = parts;
        Prose { title, first, lead, rest }
    }
}
