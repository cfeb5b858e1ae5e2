//! A report's blocks in the order of a page: the verdict and what went wrong come before the evidence, the rest after.

use serde::Serialize;

use crate::view::Block;

const LEADING: [&str; 5] = ["Corrections", "Before and after", "Capacity", "Caveats", "Ceilings"];

#[derive(Serialize, Default)]
pub struct Prose {
    title: String,
    /// The verdict, the ranking and the problems, which the logs of failures follow.
    first: Vec<Block>,
    lead: Vec<Block>,
    rest: Vec<Block>,
}

#[derive(Clone, Copy, PartialEq)]
enum Position {
    First,
    Lead,
    Rest,
}

impl Position {
    fn of(heading: &str) -> Self {
        if heading == "Ranking" || heading == "Problems" {
            Position::First
        } else if LEADING.contains(&heading) {
            Position::Lead
        } else {
            Position::Rest
        }
    }
}

impl Prose {
    pub fn new(blocks: Vec<Block>) -> Self {
        let mut prose = Prose::default();
        let mut position = Position::First;
        // A report on several plans or GPUs has a heading for each, with sections of level 4 below it.
        let mut group = String::new();
        for block in blocks {
            match block {
                Block::Heading { level: 2, text } => prose.title = text,
                Block::Heading { level, text } => {
                    position = Position::of(&text);
                    if level == 3 {
                        group.clone_from(&text);
                    }
                    // A section that is moved ahead of its group says whose it is.
                    let leaves_its_group = level != 3 && position != Position::Rest;
                    let heading = if leaves_its_group {
                        Block::heading(3, format!("{text}: {group}"))
                    } else {
                        Block::heading(level, text)
                    };
                    prose.add(position, heading);
                }
                other => prose.add(position, other),
            }
        }
        prose
    }

    fn add(&mut self, position: Position, block: Block) {
        match position {
            Position::First => self.first.push(block),
            Position::Lead => self.lead.push(block),
            Position::Rest => self.rest.push(block),
        }
    }
}
