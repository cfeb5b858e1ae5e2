//! Many requests at once, each with its own code: no reply has another's, and none loses its own.
//!
//! A request that misses its code is sent again alone, as its control. Batching changes a sound model's text a little,
//! so a few such misses are no failure.

use super::recall_question;
use crate::conclusion::{Judged, undecided};
use crate::{Asker, Exchange, Record};

const REQUESTS: usize = 12;
const WORDS: u32 = 16;
const TOO_MANY_LOST: usize = 4;

pub async fn ask(asker: &Asker<'_>) {
    let question = |index: usize| recall_question(asker, "together", asker.haystack(WORDS)).streamed(index % 2 == 1);
    for reply in asker.ask_at_once((0..REQUESTS).map(question)).await {
        if !reply.is_right() && reply.error().is_none() {
            asker.ask(reply.question.again("alone")).await;
        }
    }
}

pub fn judge(record: &Record) -> Judged {
    record.check_for_foreign_codes()?;
    let served = record.asked("together").into_iter().filter(|exchange| !exchange.was_shed());
    let together: Vec<&Exchange> = served.map(Exchange::replied).collect::<Judged<_>>()?;
    let alone = record.replies("alone")?;
    let is_right_alone = |reply: &Exchange| {
        alone.iter().any(|control| control.question.haystack == reply.question.haystack && control.is_right())
    };
    let lost = Vec::from_iter(together.iter().filter(|reply| is_right_alone(reply)));
    let right = together.iter().filter(|reply| reply.is_right()).count();
    if lost.len() >= TOO_MANY_LOST {
        let cause = format!("{} of {REQUESTS} requests are wrong among others, and right alone", lost.len());
        return lost[0].fail_as_wrong(cause);
    }
    let count = format!("{right} of {REQUESTS} requests at once recalled their own code, and none another's");
    if 2 * right < REQUESTS || lost.len() > 1 { undecided(count) } else { Ok(count) }
}
