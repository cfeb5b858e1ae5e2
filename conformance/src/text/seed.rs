//! The same seed gives the same sampled text. Another seed is the control, which has to give other text.

use super::STORY;
use crate::conclusion::{Judged, undecided, unsupported};
use crate::{Asker, Record};

const TOKENS: u32 = 12;
const MOST_TRIES: i64 = 3;

pub async fn ask(asker: &Asker<'_>) {
    let sampled = |step: &str, seed: i64| asker.text(step, STORY, TOKENS).with("temperature", 1.2).with("seed", seed);
    asker.ask(sampled("warm-up", 1).with("max_tokens", 1)).await;
    let first = asker.ask(sampled("same", 1)).await.written();
    // A batch of another size can change a sample, so one difference is not enough.
    if asker.ask(sampled("same", 1)).await.written() != first {
        asker.ask(sampled("same", 1)).await;
    }
    for seed in 2..2 + MOST_TRIES {
        if asker.ask(sampled("other", seed)).await.written() != first {
            break;
        }
    }
}

pub fn judge(record: &Record) -> Judged {
    let same = Vec::from_iter(record.replies("same")?.iter().map(|reply| reply.written()));
    let Some(repeated) = same.iter().find(|text| same.iter().filter(|other| other == text).count() > 1) else {
        return unsupported("`seed` was ignored: the same one gave other text each time");
    };
    if record.replies("other")?.iter().all(|reply| reply.written() == *repeated) {
        return undecided("every seed gave the same text, so nothing was seen to be sampled");
    }
    Ok("the same seed gave the same text, and another gave other text".into())
}
