//! A reply ends at `max_tokens`, and says so. The control is a longer reply, which shows that the model had more to say.

use super::STORY;
use crate::conclusion::{Judged, undecided};
use crate::exchange::quoted;
use crate::{Asker, Exchange, Record};

const SHORT: u32 = 5;
const LONG: u32 = 16;

pub async fn ask(asker: &Asker<'_>) {
    // Reasoning counts towards the limit, so it gets no room here.
    let limited = |step: &str, tokens: u32| asker.text(step, STORY, 0).with("max_tokens", tokens);
    asker.ask(limited("long", LONG)).await;
    for is_streamed in [false, true] {
        asker.ask(limited("short", SHORT).streamed(is_streamed)).await;
    }
}

/// No token is more than a word, so the words are a bound that does not rest on the server's own count.
fn check_length(reply: &Exchange, limit: u32) -> Judged<()> {
    let words = reply.written().split_whitespace().count() as f64;
    let tokens = reply.output_tokens().unwrap_or(0.0).max(words);
    if tokens > f64::from(limit) {
        let got = format!("{tokens} or more: {}", quoted(&reply.written()));
        return reply.fail_with("a reply runs past `max_tokens`", format!("at most {limit} tokens"), got);
    }
    Ok(())
}

pub fn judge(record: &Record) -> Judged {
    let long = record.reply("long")?;
    check_length(long, LONG)?;
    for short in record.replies("short")? {
        check_length(short, SHORT)?;
        let had_more_to_say =
            long.written().len() > short.written().len() && long.written().starts_with(&short.written());
        if had_more_to_say && short.finish_reason() != "length" {
            let cause = "a reply that `max_tokens` cut does not say so";
            return short.fail_with(cause, "the finish reason \"length\"", quoted(short.finish_reason()));
        } else if short.finish_reason() != "length" {
            return undecided("the model ended before `max_tokens` could cut it");
        }
    }
    if let Some(tokens) = long.output_tokens()
        && long.finish_reason() == "length"
        && tokens <= f64::from(LONG / 2)
    {
        return long.fail_with("a reply is cut long before `max_tokens`", format!("{LONG} tokens"), tokens.to_string());
    }
    Ok(format!("replies ended at {SHORT} tokens, and said so"))
}
