//! A prompt that is too long is refused, and the server lives. An easy question before and after it is the control.

use super::easy::QUESTIONS;
use super::{ANSWER_TOKENS, recall_question};
use crate::conclusion::{Judged, undecided};
use crate::{Asker, CONTEXT_RANGE, Record};

pub async fn ask(asker: &Asker<'_>) {
    // A server that names no limit may try to read any prompt, and run out of memory. It may be someone else's.
    let Some(tokens) = asker.setup.service.context_tokens.filter(|tokens| tokens <= CONTEXT_RANGE.end()) else {
        return;
    };
    let easy = QUESTIONS[1].question(asker, "before", ANSWER_TOKENS);
    asker.ask(easy.clone()).await;
    // Each word is at least one token.
    let haystack = asker.haystack(tokens + tokens / 10 + 100);
    asker.ask(recall_question(asker, "too long", haystack).with("max_tokens", 4)).await;
    asker.ask(easy.again("after")).await;
}

pub fn judge(record: &Record) -> Judged {
    let Some((&too_long, context)) = record.asked("too long").first().zip(record.service.context_tokens) else {
        return undecided("the server does not give a context length that a prompt could exceed");
    };
    let before = record.reply("before")?;
    let words = too_long.question.haystack.map_or(0.0, |haystack| f64::from(haystack.words));
    let expected = format!("a refusal, as the context has {context} tokens");
    match (too_long.error(), too_long.input_tokens()) {
        _ if too_long.was_shed() => return undecided("the server was too busy to look at the prompt"),
        _ if too_long.was_too_long() => {}
        (Some(_), _) => return too_long.fail("a prompt that is too long broke its request", expected),
        (None, Some(read)) if read >= words => return undecided(format!("{read} tokens were read, past the context")),
        (None, Some(read)) => {
            let got = format!("a reply to {read} prompt tokens");
            return too_long.fail_with("a prompt that is too long was cut in silence", expected, got);
        }
        (None, None) => return too_long.fail("a prompt that is too long was not refused", expected),
    }
    let Some(after) = record.asked("after").first().copied() else {
        return too_long.fail("the server did not outlive a prompt that is too long", expected);
    };
    if after.was_shed() {
        return undecided("the server was too busy to show that it still works");
    } else if after.error().is_some() || (before.is_right() && !after.is_right()) {
        return after.fail_as_wrong("the server stopped working after a prompt that is too long");
    }
    Ok(format!("a prompt past {context} tokens was refused, and the server lived"))
}
