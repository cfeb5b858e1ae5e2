//! Easy questions get right answers. A weak model gets about half of them, and a broken server next to none.
//!
//! If a chat server gets next to none, the same questions without its chat template show whether that is the cause.

use valctl_proto::job::Kind;

use super::ANSWER_TOKENS;
use super::easy::QUESTIONS;
use crate::conclusion::{Judged, undecided};
use crate::{Asker, Exchange, Record};

const ENOUGH: usize = 6;
const NEXT_TO_NONE: usize = 2;
const PLAIN_QUESTIONS: usize = 4;

pub async fn ask(asker: &Asker<'_>) {
    let mut replies = Vec::new();
    for easy in &QUESTIONS {
        replies.push((easy, asker.ask(easy.question(asker, "easy", ANSWER_TOKENS)).await));
    }
    let mut right = replies.iter().filter(|(_, reply)| reply.is_right()).count();
    for (easy, _) in replies.iter().filter(|(_, reply)| !reply.is_right() && reply.was_cut()) {
        if (NEXT_TO_NONE + 1..ENOUGH).contains(&right) {
            right += usize::from(asker.ask(easy.question(asker, "with more room", 4 * ANSWER_TOKENS)).await.is_right());
        }
    }
    if right <= NEXT_TO_NONE && asker.setup.service.kind == Kind::Chat {
        for easy in &QUESTIONS[..PLAIN_QUESTIONS] {
            let plain = asker.question("plain", Kind::Completion, easy.prompt.plain).expecting(easy.answer);
            asker.ask(plain.with("max_tokens", 8).with("temperature", 0).streamed(false)).await;
        }
    }
}

fn ran_out_while_reasoning(reply: &Exchange) -> bool {
    reply.shows_reasoning() && reply.was_cut() && reply.answer().is_empty()
}

pub fn judge(record: &Record) -> Judged {
    let replies = record.replies("easy")?;
    let wrong = Vec::from_iter(replies.iter().filter(|reply| !reply.is_right()));
    let right_with_more_room = record.asked("with more room").iter().filter(|reply| reply.is_right()).count();
    let right = replies.len() - wrong.len() + right_with_more_room;
    let score = format!("{right} of {} easy questions right", replies.len());
    if right >= ENOUGH {
        return Ok(score);
    }
    let Some(first_wrong) = wrong.iter().find(|reply| !ran_out_while_reasoning(reply)) else {
        return undecided(format!("{score}; the model was still reasoning when its tokens ran out"));
    };
    if right > NEXT_TO_NONE {
        return undecided(format!("{score}: a very weak model, or a damaged one"));
    }
    let plain_right = record.asked("plain").iter().filter(|reply| reply.is_right()).count();
    if 2 * plain_right > PLAIN_QUESTIONS {
        return first_wrong.fail_as_wrong(format!(
            "only {score}, but {plain_right} of {PLAIN_QUESTIONS} as plain completions, so check the chat template"
        ));
    }
    first_wrong.fail_as_wrong(format!("only {score}"))
}
