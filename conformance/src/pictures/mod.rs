//! The tests for servers that draw pictures.

pub mod edit;
pub mod isolation;
pub mod prompt;
pub mod seed;
pub mod size;

use valctl_proto::conformance::Question;
use valctl_proto::event::Medium;
use valctl_proto::job::{Kind, parse_size};

use crate::conclusion::Judged;
use crate::{Asker, Exchange, Record};

pub const SCENES: [&str; 2] = ["A red teapot on a wooden table", "Snowy mountains under a starry night sky"];
/// Without a `size` in the case's params.
const USUAL_SIZE: (u32, u32) = (512, 512);
/// From this PSNR on, two pictures are the same one, give or take a GPU's rounding.
const SAME_DB: f64 = 30.0;
const INPUT_COLOURS: [[u8; 3]; 2] = [[220, 0, 0], [0, 40, 220]];

fn usual_size(asker: &Asker) -> (u32, u32) {
    asker.setup.params.get("size").and_then(|size| parse_size(size.as_str()?)).unwrap_or(USUAL_SIZE)
}

/// A request of the server's kind, with the seed 1. A server that only edits gets a picture to start from.
pub fn question(asker: &Asker, step: &str, scene: &str) -> Question {
    let kind = asker.setup.service.kind;
    let (width, height) = usual_size(asker);
    let question = asker.question(step, kind, scene).with("size", format!("{width}x{height}")).with("seed", 1);
    Question { picture: (kind == Kind::Edit).then_some(INPUT_COLOURS[0]), ..question }
}

fn psnr<'a>(record: &Record<'a>, a: &'a Exchange, b: &'a Exchange) -> Judged<f64> {
    record.similarity(Medium::Image, a, b)
}

/// Judges whether one part of a request matters. Its steps are "first", the same "again" as the control, and "changed".
fn judge_a_change(record: &Record, part: &str) -> Judged {
    let first = record.reply("first")?;
    let changed = record.reply("changed")?;
    let repeated_db = psnr(record, first, record.reply("again")?)?;
    let changed_db = psnr(record, first, changed)?;
    if changed_db >= SAME_DB && changed_db >= repeated_db - 1.0 {
        changed.fail_with(format!("the {part} makes no difference"), "another picture", "the same one")
    } else if repeated_db < SAME_DB {
        crate::conclusion::undecided("the same request gives another picture each time, so a change shows nothing")
    } else {
        Ok(format!("another {part} gave another picture"))
    }
}
