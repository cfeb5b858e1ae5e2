//! The prompt matters: with the same seed, another prompt gives another picture.

use super::{SCENES, judge_a_change, question};
use crate::conclusion::Judged;
use crate::{Asker, Record};

pub async fn ask(asker: &Asker<'_>) {
    for (step, scene) in [("first", SCENES[0]), ("changed", SCENES[1]), ("again", SCENES[0])] {
        asker.ask(question(asker, step, scene)).await;
    }
}

pub fn judge(record: &Record) -> Judged {
    judge_a_change(record, "prompt")
}
