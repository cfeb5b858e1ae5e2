//! Pictures have the size that was asked for, also where it is not square.

use valctl_proto::event::Medium;
use valctl_proto::job::parse_size;

use super::{SCENES, question, usual_size};
use crate::conclusion::{Judged, undecided};
use crate::{Asker, Record};

/// Every model's latent grid divides this.
const STEP: u32 = 64;

pub async fn ask(asker: &Asker<'_>) {
    let (width, height) = usual_size(asker);
    for size in [format!("{}x{height}", width + STEP), format!("{width}x{}", height + 2 * STEP)] {
        asker.ask(question(asker, "odd", SCENES[0]).with("size", size)).await;
    }
}

pub fn judge(record: &Record) -> Judged {
    record.reply("odd")?;
    let mut sizes = Vec::new();
    for reply in record.replies("odd")? {
        let asked = reply.question.field("size").as_str().unwrap_or_default();
        let Some((width, height)) = record.media.picture_size(record.file(reply, Medium::Image)?) else {
            return undecided("a picture could not be read");
        };
        if parse_size(asked) != Some((width, height)) {
            return reply.fail_with("a picture has the wrong size", asked, format!("{width}x{height}"));
        }
        sizes.push(asked);
    }
    Ok(format!("pictures came at {}", sizes.join(" and ")))
}
