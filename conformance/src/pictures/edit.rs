//! The input picture of an edit matters: with the same seed and prompt, another input gives another picture.

use valctl_proto::conformance::Question;
use valctl_proto::job::Kind;

use super::{INPUT_COLOURS, judge_a_change, question};
use crate::conclusion::{Judged, unsupported};
use crate::{Asker, Record, TestOutcome};

pub async fn ask(asker: &Asker<'_>) {
    for (step, colour) in [("first", INPUT_COLOURS[0]), ("changed", INPUT_COLOURS[1]), ("again", INPUT_COLOURS[0])] {
        let edit = question(asker, step, "Put the circle on a wooden table");
        if asker.ask(Question { kind: Kind::Edit, picture: Some(colour), ..edit }).await.error().is_some() {
            return;
        }
    }
}

pub fn judge(record: &Record) -> Judged {
    let draws_from_nothing = record.service.kind == Kind::Image;
    let all_replied = record.exchanges().all(|exchange| exchange.error().is_none());
    match judge_a_change(record, "input picture") {
        Err(conclusion) if conclusion.outcome == TestOutcome::Fail && draws_from_nothing && all_replied => {
            unsupported("the input picture was ignored, as by a model that only draws")
        }
        judged => judged,
    }
}
