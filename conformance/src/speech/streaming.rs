//! Streamed speech is as long as the whole sound, which is the control.

use valctl_proto::metric;

use super::{TEXTS, check_alike, question};
use crate::conclusion::{Judged, undecided};
use crate::{Asker, Record};

/// A stream's first sound comes before this share of its time.
const EARLY: f64 = 0.8;

pub async fn ask(asker: &Asker<'_>) {
    asker.ask(question(asker, "whole", TEXTS[1])).await;
    asker.ask(question(asker, "streamed", TEXTS[1]).streamed(true)).await;
}

pub fn judge(record: &Record) -> Judged {
    let whole = record.reply("whole")?;
    let streamed = record.reply("streamed")?;
    check_alike(streamed, whole, "streamed speech has another length than whole speech")?;
    if streamed.figure(metric::TTFB_S).is_none_or(|first_s| first_s > EARLY * streamed.seconds()) {
        return undecided("the sound came all at once, so it was not seen to be streamed");
    }
    Ok("streamed speech is as long as whole speech".into())
}
