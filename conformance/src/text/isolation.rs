//! Many requests at once, each with its own code: no reply has another's, and none loses its own.
//!
//! A request that misses its code is sent again alone, as its control. Batching changes a sound model's text a little,
//! so a few such misses are no failure.

use super::recall_question;
use crate::asker::AT_ONCE;
use crate::conclusion::{Judged, undecided};
use crate::exchange::quoted;
use crate::{Asker, Exchange, Record};

const REQUESTS: usize = 12;
const MOST_WAVES: usize = 2;
const WORDS: u32 = 16;
const TOO_MANY_LOST: usize = 4;

pub async fn ask(asker: &Asker<'_>) {
    let question = |index: usize| recall_question(asker, AT_ONCE, asker.haystack(WORDS)).streamed(index % 2 == 1);
    for _ in 0..MOST_WAVES {
        let mut lost = 0;
        for reply in asker.ask_at_once((0..REQUESTS).map(question)).await {
            if !reply.is_right() && reply.error().is_none() {
                lost += usize::from(asker.ask(reply.question.again("alone")).await.is_right());
            }
        }
        // A few losses may be chance, and a second wave tells.
        if !(1..TOO_MANY_LOST).contains(&lost) {
            break;
        }
    }
}

pub fn judge(record: &Record) -> Judged {
    record.check_for_foreign_codes()?;
    let served = record.asked(AT_ONCE).into_iter().filter(|exchange| !exchange.was_shed());
    let together: Vec<&Exchange> = served.map(Exchange::replied).collect::<Judged<_>>()?;
    let alone = record.replies("alone")?;
    let is_right_alone = |reply: &Exchange| {
        alone.iter().any(|control| control.question.haystack == reply.question.haystack && control.is_right())
    };
    let lost = Vec::from_iter(together.iter().filter(|reply| is_right_alone(reply)));
    let right = together.iter().filter(|reply| reply.is_right()).count();
    let sent = together.len();
    // A model that also misses codes alone is near a tie, which batching tips either way.
    let is_reliable_alone = 4 * lost.len() >= 3 * (sent - right);
    let losses = format!("{} of {sent} requests are wrong among others, and right alone", lost.len());
    if lost.len() >= TOO_MANY_LOST && is_reliable_alone {
        return lost[0].fail_as_wrong(losses);
    } else if lost.len() > 1 {
        return undecided(format!("{losses}, such as {}", quoted(lost[0].content())));
    }
    let count = format!("{right} of {sent} requests at once recalled their own code, and none another's");
    if 2 * right < REQUESTS { undecided(count) } else { Ok(count) }
}
