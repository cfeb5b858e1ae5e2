//! A reply ends before its stop string. The string is cut from the model's own greedy reply, which is the control.

use super::STORY;
use crate::conclusion::{Judged, undecided, unsupported};
use crate::exchange::quoted;
use crate::{Asker, Record};

const TOKENS: u32 = 20;

/// Splits off two words from the middle, so that the stop string spans tokens. Gives the text before them too.
fn split(reply: &str) -> Option<(&str, &str)> {
    let spaces = Vec::from_iter(reply.match_indices(' ').map(|(at, _)| at));
    spaces.windows(3).skip(2).find_map(|gaps| {
        let stop = &reply[gaps[0] + 1..gaps[2]];
        let is_new_here = reply.find(stop) == Some(gaps[0] + 1);
        (is_new_here && stop.len() > 4 && stop.trim() == stop).then(|| (reply[..gaps[0]].trim_end(), stop))
    })
}

pub async fn ask(asker: &Asker<'_>) {
    let free = asker.text("control", STORY, TOKENS);
    asker.ask(free.again("warm-up").with("max_tokens", 1)).await;
    let control = asker.ask(free.clone()).await;
    let Some((before, stop)) = split(control.answer()) else { return };
    for is_streamed in [false, true] {
        asker.ask(free.again("stopped").with("stop", [stop]).streamed(is_streamed).expecting(before)).await;
    }
}

pub fn judge(record: &Record) -> Judged {
    let control = record.reply("control")?;
    let replies = record.replies("stopped")?;
    if replies.is_empty() {
        return undecided("the model's reply had no words to stop at");
    }
    for reply in &replies {
        let stop = reply.question.field("stop")[0].as_str().unwrap_or_default();
        let before = reply.question.expected.as_deref().unwrap_or_default();
        let answer = reply.answer();
        let follows_the_control = control.answer().starts_with(answer);
        if answer.split_once(stop).is_some_and(|(_, rest)| rest.contains(char::is_alphanumeric)) {
            return reply.fail("a reply runs past its stop string", quoted(before));
        } else if answer.len() > before.len() && follows_the_control {
            // `transformers serve` ends in the right place, and does not take the string out.
            if replies.iter().all(|reply| reply.answer().contains(stop)) {
                return unsupported("replies end at the stop string, but it is left in them");
            }
            return reply.fail("a reply has its stop string, or the start of it", quoted(before));
        } else if answer != before {
            return undecided("the model wrote other text the second time, and never came to the stop string");
        } else if reply.finish_reason() != "stop" {
            let cause = "a reply that ended at its stop string does not say so";
            return reply.fail_with(cause, "the finish reason \"stop\"", quoted(reply.finish_reason()));
        }
    }
    Ok("replies ended just before the stop string".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stop_string_is_two_words_that_have_not_come_before() {
        assert_eq!(split("The sea was calm and grey today"), Some(("The sea was", "calm and")));
        assert_eq!(split("on and on and on and on we go now"), Some(("on and on and on and", "on we")));
        assert_eq!(split("海很平静"), None);
    }
}
