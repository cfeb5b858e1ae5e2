//! Accents, CJK and emoji arrive whole, also in a stream that splits a character over several tokens.
//!
//! A schema with a `const` forces any model to write them, and the plain words around them are the control. Where
//! schemas do not work, the model is asked to repeat the text, and its whole reply is the control for the stream.

use serde_json::{Value, json};

use super::object_format;
use crate::asker::Prompt;
use crate::conclusion::{Judged, undecided};
use crate::exchange::quoted;
use crate::{Asker, Exchange, Record};

const TEXT: &str = "Grüße aus Kraków 🎂 俯瞰";
/// No model writes this key unless the schema forces it.
const KEY: &str = "zq";
const GREET: Prompt = Prompt { chat: "Greet me in JSON.", plain: "" };
const REPEAT: Prompt =
    Prompt { chat: "Repeat exactly, and say nothing else: Grüße aus Kraków 🎂 俯瞰", plain: "" };
const TOKENS: u32 = 48;

fn was_forced(reply: &Exchange) -> bool {
    reply.answer().contains(&format!("\"{KEY}\"")) && !reply.was_cut()
}

pub async fn ask(asker: &Asker<'_>) {
    let format = object_format(json!({ KEY: { "type": "string", "const": TEXT } }));
    let forced = asker.text("forced", GREET, TOKENS).with("response_format", format);
    if was_forced(&asker.ask(forced.clone()).await) {
        asker.ask(forced.streamed(true)).await;
        return;
    }
    let repeat = asker.text("repeated", REPEAT, TOKENS);
    if asker.ask(repeat.clone()).await.answer().contains(TEXT) {
        asker.ask(repeat.clone().streamed(true)).await;
        asker.ask(repeat.streamed(true)).await;
    }
}

pub fn judge(record: &Record) -> Judged {
    let passed = format!("{} arrived whole, also in a stream", quoted(TEXT));
    if !record.asked("forced").first().is_some_and(|first| was_forced(first)) {
        return judge_repetitions(&record.asked("repeated")).map(|()| passed);
    }
    let replies = record.replies("forced")?;
    for reply in &replies {
        let written: Value = serde_json::from_str(reply.answer()).unwrap_or_default();
        // Some grammars only know that it is a string, and the model then writes a text of its own.
        let is_the_text = reply.answer().contains(" aus Krak") || reply.answer().contains('\u{fffd}');
        if written[KEY] != TEXT && is_the_text && !reply.answer().contains(TEXT) {
            return reply.fail("characters beyond ASCII are damaged", quoted(TEXT));
        } else if written[KEY] != TEXT {
            return undecided("the schema's `const` was not followed");
        }
    }
    if replies.iter().any(|reply| reply.answer().is_ascii()) {
        return undecided("the schema made the model write escapes, and not the characters");
    }
    Ok(passed)
}

fn judge_repetitions(replies: &[&Exchange]) -> Judged<()> {
    let [_whole, first, second] = replies else {
        return undecided("no schema forced the text, and the model could not repeat it");
    };
    if first.replied()?.answer().contains(TEXT) || second.replied()?.answer().contains(TEXT) {
        return Ok(());
    }
    first.fail("characters beyond ASCII are damaged in a stream", quoted(TEXT))
}
