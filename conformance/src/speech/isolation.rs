//! Texts of very different lengths at once: each sound is as long as it is alone.

use super::{TEXTS, check_alike, question};
use crate::asker::AT_ONCE;
use crate::conclusion::{Judged, undecided};
use crate::{Asker, Record};

pub async fn ask(asker: &Asker<'_>) {
    for text in TEXTS {
        asker.ask(question(asker, "alone", text)).await;
    }
    asker.ask_at_once(TEXTS.repeat(2).into_iter().map(|text| question(asker, AT_ONCE, text))).await;
}

pub fn judge(record: &Record) -> Judged {
    record.reply(AT_ONCE)?;
    let alone = record.replies("alone")?;
    let together = record.replies(AT_ONCE)?;
    for reply in &together {
        let Some(control) = alone.iter().find(|control| control.question.fields == reply.question.fields) else {
            return undecided("a control is missing");
        };
        check_alike(reply, control, "among others, a text gets sound of another length than alone")?;
    }
    if matches!(alone[..], [short, long] if check_alike(long, short, "").is_ok()) {
        return undecided("the texts give sounds of one length, so a mix-up would not show");
    }
    Ok(format!("{} requests at once gave sounds as long as they do alone", together.len()))
}
