//! A model's reasoning is kept apart from its answer, whole and in a stream.

use super::easy::QUESTIONS;
use super::{ANSWER_TOKENS, REASONING_TOKENS};
use crate::conclusion::{Judged, undecided, unsupported};
use crate::{Asker, Record};

/// So much of its start tells one reasoning from an answer.
const TELLING_CHARS: usize = 20;

pub async fn ask(asker: &Asker<'_>) {
    let service = &asker.setup.service;
    let mut question = QUESTIONS[0].question(asker, "thought", ANSWER_TOKENS);
    if service.reasons {
        question.fields.retain(|field, _| !asker.setup.without_reasoning.contains_key(field));
        let room = REASONING_TOKENS.min(service.context_tokens.map_or(u32::MAX, |tokens| tokens / 2));
        question = question.with("max_tokens", room);
        asker.ask(question.clone()).await;
    }
    asker.ask(question.streamed(true)).await;
}

pub fn judge(record: &Record) -> Judged {
    let replies = record.replies("thought")?;
    if replies.iter().all(|reply| !reply.shows_reasoning()) {
        return unsupported("the model does not reason");
    }
    for reply in &replies {
        if reply.has_reasoning_tags() {
            let cause = "reasoning is left in the answer; start the server with a reasoning parser";
            return reply.fail_with(cause, "the answer alone", crate::exchange::quoted(reply.content()));
        } else if reply.answer().is_empty() && !reply.was_cut() {
            return reply.fail_as_wrong("the reply ended with nothing but reasoning; check the reasoning parser");
        }
    }
    if let [whole, streamed] = replies[..]
        && whole.reasoning().is_empty() != streamed.reasoning().is_empty()
    {
        let (apart, mixed) = if whole.reasoning().is_empty() { (streamed, whole) } else { (whole, streamed) };
        let opening: String = apart.reasoning().trim().chars().take(TELLING_CHARS).collect();
        if mixed.answer().starts_with(&opening) {
            return mixed.fail("reasoning is left in the answer, with its tags taken out", "the answer alone");
        }
    }
    if replies.iter().any(|reply| !reply.is_right() || reply.reasoning().is_empty()) {
        return undecided("the model did not both reason and come to the answer each time");
    }
    Ok("reasoning was kept apart from the answer, also in a stream".into())
}
