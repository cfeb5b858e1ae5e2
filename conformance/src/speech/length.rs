//! More text is more sound. The short text is the control.

use super::{TEXTS, question, seconds};
use crate::conclusion::Judged;
use crate::{Asker, Record};

/// For four times the words, allowing for the silence around a short text.
const LEAST_FACTOR: f64 = 1.8;

pub async fn ask(asker: &Asker<'_>) {
    asker.ask(question(asker, "short", TEXTS[0])).await;
    asker.ask(question(asker, "long", TEXTS[1])).await;
}

pub fn judge(record: &Record) -> Judged {
    let short_s = seconds(record.reply("short")?)?;
    let long = record.reply("long")?;
    let long_s = seconds(long)?;
    if long_s <= LEAST_FACTOR * short_s {
        let expected = format!("over {:.1} s, as a quarter of the words took {short_s:.1} s", LEAST_FACTOR * short_s);
        return long.fail_with("more text is not more sound", expected, format!("{long_s:.1} s"));
    }
    Ok(format!("four times the words took {long_s:.1} s against {short_s:.1} s"))
}
