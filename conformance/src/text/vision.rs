//! Drawn pictures get different, right answers, and raise the prompt's tokens. The control has no picture.

use valctl_proto::conformance::Question;

use super::ANSWER_TOKENS;
use crate::asker::Prompt;
use crate::conclusion::{Judged, undecided, unsupported};
use crate::{Asker, Exchange, Record};

const PROMPT: Prompt = Prompt { chat: "What color is the circle in this picture? Answer with one word.", plain: "" };
/// The first is no colour that a blind model would guess.
const COLOURS: [(&str, [u8; 3]); 3] = [("yellow", [255, 230, 0]), ("red", [220, 0, 0]), ("blue", [0, 40, 220])];
/// Every encoder gives a picture at least this many tokens.
const PICTURE_TOKENS: f64 = 8.0;

fn was_dropped(blind: &Exchange, shown: &Exchange) -> bool {
    let counts = blind.input_tokens().zip(shown.input_tokens());
    counts.is_some_and(|(blind, shown)| shown < blind + PICTURE_TOKENS) && !shown.is_right()
}

pub async fn ask(asker: &Asker<'_>) {
    let blind = asker.ask(asker.text("blind", PROMPT, 0).with("max_tokens", 1)).await;
    for (name, colour) in COLOURS {
        let question = asker.text("shown", PROMPT, ANSWER_TOKENS).expecting(name);
        let shown = asker.ask(Question { picture: Some(colour), ..question }).await;
        if shown.error().is_some() || was_dropped(&blind, &shown) {
            return;
        }
    }
}

/// The only colour that the answer names.
fn colour_named(reply: &Exchange) -> Option<&'static str> {
    let answer = reply.answer().to_lowercase();
    let words = Vec::from_iter(answer.split(|c: char| !c.is_alphabetic()));
    match Vec::from_iter(COLOURS.iter().filter(|(name, _)| words.contains(name)))[..] {
        [(name, _)] => Some(name),
        _ => None,
    }
}

pub fn judge(record: &Record) -> Judged {
    let blind = record.reply("blind")?;
    if was_dropped(blind, record.reply("shown")?) {
        return unsupported("the picture was ignored: the prompt has no more tokens with it");
    }
    let replies = record.replies("shown")?;
    let Some(wrong) = replies.iter().find(|reply| !reply.is_right()) else {
        return Ok(format!("{} pictures were told apart by their colour", replies.len()));
    };
    match Vec::from_iter(replies.iter().map(|reply| colour_named(reply)))[..] {
        [Some("yellow"), Some("yellow"), _] | [Some("yellow"), Some("red"), Some("red" | "yellow")] => {
            wrong.fail_as_wrong("a picture got the answer of an earlier one")
        }
        [_, Some("blue"), Some("red")] => replies[1].fail_as_wrong("red and blue are swapped"),
        _ => undecided("the pictures reached the model, but it did not name their colours"),
    }
}
