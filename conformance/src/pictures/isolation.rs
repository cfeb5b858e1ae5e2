//! A request among others gives what it gives alone. Batching changes a picture a little, so it need only be nearest.

use super::{SCENES, psnr, question};
use crate::asker::AT_ONCE;
use crate::conclusion::{Judged, undecided};
use crate::{Asker, Record};

/// By how much a picture has to be nearer to one control than to the other.
const CLEARLY_DB: f64 = 6.0;

pub async fn ask(asker: &Asker<'_>) {
    let alone = [1, 2].map(|seed| question(asker, "alone", SCENES[seed - 1]).with("seed", seed));
    for question in &alone {
        asker.ask(question.clone()).await;
    }
    asker.ask_at_once(alone.iter().map(|question| question.again(AT_ONCE))).await;
}

pub fn judge(record: &Record) -> Judged {
    record.reply(AT_ONCE)?;
    let alone = record.replies("alone")?;
    let mut all_are_their_own = true;
    for reply in record.replies(AT_ONCE)? {
        let (own, other): (Vec<&_>, Vec<&_>) =
            alone.iter().partition(|control| control.question.fields == reply.question.fields);
        let ([own], [other]) = (&own[..], &other[..]) else { return undecided("a control is missing") };
        let own_db = psnr(record, own, reply)?;
        let other_db = psnr(record, other, reply)?;
        if other_db > own_db + CLEARLY_DB {
            let got = format!("one that is nearer to that of {}", other.request());
            return reply.fail_with("a request got another's picture", "the picture that it gets alone", got);
        }
        all_are_their_own &= own_db > other_db + CLEARLY_DB;
    }
    if !all_are_their_own {
        return undecided("among others, a picture was not clearly nearer to its own than to another's");
    }
    Ok("requests at once gave the pictures that they give alone".into())
}
