//! `n` gives that many choices, each sampled on its own. Single requests are the control for choices that are equal.

use std::collections::HashSet;

use super::STORY;
use crate::conclusion::{Judged, undecided, unsupported};
use crate::{Asker, Exchange, Record};

const CHOICES: usize = 2;
const TOKENS: u32 = 12;
const TRIES: usize = 4;

fn texts(reply: &Exchange) -> Vec<String> {
    let parts = reply.choices().map(|choice| [choice.reasoning.as_deref(), choice.answer.as_deref()]);
    parts.map(|parts| parts.into_iter().flatten().collect()).collect()
}

fn has_copies(reply: &Exchange) -> bool {
    matches!(&texts(reply)[..], [first, second] if first == second)
}

pub async fn ask(asker: &Asker<'_>) {
    let single = asker.text("single", STORY, 0).with("max_tokens", TOKENS).with("temperature", 1.2);
    for _ in 0..TRIES {
        if !has_copies(&asker.ask(single.again("several").with("n", CHOICES)).await) {
            return;
        }
    }
    for _ in 0..TRIES {
        asker.ask(single.clone()).await;
    }
}

pub fn judge(record: &Record) -> Judged {
    record.reply("several")?;
    let replies = record.replies("several")?;
    let last = replies[replies.len() - 1];
    let choices = texts(last);
    if choices.len() == 1 {
        return unsupported("`n` was ignored, and one choice came");
    } else if choices.len() != CHOICES {
        return last.fail_with("the number of choices is wrong", CHOICES.to_string(), choices.len().to_string());
    }
    let is_lost = |(choice, text): (&valctl_proto::event::Choice, &String)| {
        text.is_empty() && choice.finish_reason.as_deref() != Some("stop")
    };
    if last.choices().zip(&choices).any(is_lost) {
        return last.fail_with("a choice has no text", "text in each", format!("{choices:?}"));
    }
    if !has_copies(last) {
        return Ok(format!("{CHOICES} different choices came"));
    }
    let singles: HashSet<String> = record.replies("single")?.iter().map(|reply| reply.written()).collect();
    if singles.len() == TRIES {
        return last.fail("the choices are copies, though single requests all differ", "different texts");
    }
    undecided("the choices were equal, as some single replies were")
}
