//! The same seed gives the same picture. Another seed is the control, which has to give another.

use super::{SAME_DB, SCENES, psnr, question};
use crate::conclusion::{Judged, unsupported};
use crate::{Asker, Record};

pub async fn ask(asker: &Asker<'_>) {
    for (step, seed) in [("first", 1), ("other", 2), ("again", 1)] {
        asker.ask(question(asker, step, SCENES[0]).with("seed", seed)).await;
    }
}

pub fn judge(record: &Record) -> Judged {
    let first = record.reply("first")?;
    let repeated_db = psnr(record, first, record.reply("again")?)?;
    let other_db = psnr(record, first, record.reply("other")?)?;
    if repeated_db < SAME_DB {
        unsupported(format!("`seed` was ignored: the same one gave another picture ({repeated_db:.1} dB)"))
    } else if other_db >= SAME_DB && other_db >= repeated_db - 1.0 {
        unsupported("`seed` was ignored: another one gave the same picture")
    } else {
        Ok("the same seed gave the same picture, and another gave another".into())
    }
}
