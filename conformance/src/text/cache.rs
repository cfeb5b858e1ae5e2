//! A code is recalled from a cached prefix as it is from a cold one, also after other prompts and in a later turn.
//!
//! The cold request is the control. The cache changes a sound model's text a little, so only the code is looked at.

use serde_json::json;
use valctl_proto::conformance::Question;
use valctl_proto::job::Kind;
use valctl_proto::metric;
use valctl_proto::recall::{self, Haystack};

use super::recall_question;
use crate::asker::AT_ONCE;
use crate::conclusion::{Judged, undecided};
use crate::{Asker, Exchange, Record, Watch};

const DOCUMENTS: usize = 4;
const TOO_MANY_LOST: usize = 3;
const OTHER_PROMPTS: usize = 16;
/// Caches work in blocks, of up to 128 tokens on a CPU and of over 500 for some hybrid models.
const WORDS_IF_SLOW: u32 = 104;
const WORDS_IF_FAST: u32 = 600;
const WARM_STEPS: [(&str, &str); 3] =
    [("again", "a cached prefix"), ("later", "a cached prefix after other prompts"), ("next turn", "an earlier turn")];

/// In a chat, the document is the first turn and the question the second.
fn cold_question(asker: &Asker, haystack: Haystack) -> Question {
    let question = recall_question(asker, "cold", haystack).streamed(true);
    if question.kind != Kind::Chat {
        return question;
    }
    let turns = [("user", "Read this."), ("assistant", "I have read it."), ("user", recall::QUESTION)];
    question.with("messages", turns.map(|(role, content)| json!({ "role": role, "content": content })))
}

pub async fn ask(asker: &Asker<'_>) {
    let words = if asker.setup.is_fast { WORDS_IF_FAST } else { WORDS_IF_SLOW };
    let words = words.min(asker.setup.service.context_tokens.map_or(u32::MAX, |tokens| tokens / 4));
    let mut documents = Vec::new();
    for _ in 0..DOCUMENTS {
        let haystack = asker.haystack(words);
        let cold = cold_question(asker, haystack);
        asker.ask(cold.clone()).await;
        asker.server.ask(cold.again("again"), Watch::Cache).await;
        documents.push((haystack, cold));
    }
    let other = |_| recall_question(asker, AT_ONCE, asker.haystack(0)).with("max_tokens", 1);
    asker.ask_at_once((0..OTHER_PROMPTS).map(other)).await;
    for (_, cold) in &documents {
        asker.ask(cold.again("later")).await;
        if let Some(first_turn) = cold.field("messages").get(0) {
            asker.ask(cold.again("first turn").with("messages", json!([first_turn])).with("max_tokens", 1)).await;
            asker.ask(cold.again("next turn")).await;
        }
    }
    // A cache that matches too much gives the old code for a document that differs only from there on.
    let edited = Haystack { code: asker.haystack(0).code, ..documents[DOCUMENTS - 1].0 };
    asker.ask(cold_question(asker, edited).again("edited")).await;
}

/// By the server's counts or, if it has none, by a first token that comes in under half the time.
fn was_a_hit(cold: &Exchange, again: &Exchange) -> bool {
    if let Some((cached, input)) = again.figure(metric::CACHED_TOKENS).zip(again.input_tokens()) {
        return cached >= input / 2.0;
    }
    cold.figure(metric::TTFT_S).zip(again.figure(metric::TTFT_S)).is_some_and(|(cold, again)| again < cold / 2.0)
}

pub fn judge(record: &Record) -> Judged {
    record.check_for_foreign_codes()?;
    let cold = record.replies("cold")?;
    for reply in &cold {
        // Each word is at least one token.
        let words = reply.question.haystack.map_or(0.0, |haystack| f64::from(haystack.words));
        if let Some(tokens) = reply.input_tokens().filter(|tokens| *tokens < words && !reply.is_right()) {
            let expected = format!("over {words} prompt tokens");
            return reply.fail_with("an earlier turn is left out of the prompt", expected, tokens.to_string());
        }
    }
    let mut most_lost = 0;
    for (step, source) in WARM_STEPS {
        let pairs = cold.iter().zip(record.replies(step)?);
        let lost = Vec::from_iter(pairs.filter(|(cold, warm)| cold.is_right() && !warm.is_right()));
        if lost.len() >= TOO_MANY_LOST {
            let (_, warm) = lost[0];
            return warm.fail_as_wrong(format!("{} codes that are recalled cold are lost from {source}", lost.len()));
        }
        most_lost = most_lost.max(lost.len());
    }
    let right = cold.iter().filter(|reply| reply.is_right()).count();
    let hits = cold.iter().zip(record.replies("again")?).filter(|(cold, again)| was_a_hit(cold, again)).count();
    if right < TOO_MANY_LOST {
        undecided(format!("the model recalled only {right} of {DOCUMENTS} codes from a cold prompt"))
    } else if hits < TOO_MANY_LOST {
        undecided("no prefix was seen to be cached")
    } else if most_lost > 1 {
        undecided(format!("{most_lost} of {right} codes were lost from a cached prefix"))
    } else {
        Ok(format!("{right} codes were recalled from a cached prefix as from a cold one"))
    }
}
