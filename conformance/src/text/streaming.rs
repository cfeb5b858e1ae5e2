//! Streamed text is what is sent whole.
//!
//! A cold cache or another user's request changes greedy text. So each prompt is sent once beforehand, and a difference
//! counts only if it comes every time while the whole replies, which are the control, stay the same.

use valctl_proto::conformance::TEXT_FRAMES;
use valctl_proto::metric;

use super::STORY;
use crate::asker::Prompt;
use crate::conclusion::{Judged, undecided, unsupported};
use crate::exchange::quoted;
use crate::{Asker, Exchange, Record};

const PROMPTS: [Prompt; 3] = [
    STORY,
    Prompt { chat: "List three fruits, one on each line.", plain: "Fruits:\n1. Apple\n2." },
    // This one ends by itself.
    Prompt { chat: "The door code is 5274. What is the door code?", plain: "1, 2, 3," },
];
const TOKENS: u32 = 16;
const TRIES: usize = 5;

fn are_equal(whole: &Exchange, streamed: &Exchange) -> bool {
    whole.written() == streamed.written() && whole.finish_reason() == streamed.finish_reason()
}

pub async fn ask(asker: &Asker<'_>) {
    for prompt in PROMPTS {
        let whole = asker.text("whole", prompt, TOKENS);
        asker.ask(whole.again("warm-up").with("max_tokens", 1)).await;
        let mut differences = 0;
        while differences < TRIES {
            let control = asker.ask(whole.clone()).await;
            let streamed = asker.ask(whole.again("streamed").streamed(true)).await;
            if control.error().is_some() || streamed.error().is_some() || are_equal(&control, &streamed) {
                break;
            }
            differences += 1;
        }
        if differences == TRIES {
            break;
        }
    }
}

pub fn judge(record: &Record) -> Judged {
    record.reply("warm-up")?;
    let pairs = Vec::from_iter(record.replies("whole")?.into_iter().zip(record.replies("streamed")?));
    let mut most_frames: f64 = 0.0;
    for tries in pairs.chunk_by(|a, b| a.0.question == b.0.question) {
        let (whole, streamed) = tries[tries.len() - 1];
        if are_equal(whole, streamed) {
            most_frames = most_frames.max(streamed.figure(TEXT_FRAMES).unwrap_or(0.0));
        } else if tries.iter().any(|(other, _)| other.written() != whole.written()) {
            return undecided(
                "the same greedy request gives other text each time, so there is nothing to compare with",
            );
        } else if whole.written() != streamed.written() {
            let cause = format!("streamed text differs from whole text, {} times of {0}", tries.len());
            return streamed.fail(cause, quoted(&whole.written()));
        } else {
            let cause = "a stream ends with another finish reason than the whole reply";
            return streamed.fail_with(cause, quoted(whole.finish_reason()), quoted(streamed.finish_reason()));
        }
    }
    let was_streamed = |(_, streamed): &(&Exchange, &Exchange)| streamed.figure(metric::TTFT_S).is_some();
    if pairs.iter().all(|(whole, _)| whole.written().is_empty()) {
        undecided("the replies were empty")
    } else if !pairs.iter().any(was_streamed) {
        unsupported("`stream` was ignored, and each reply came whole")
    } else if most_frames < 2.0 {
        undecided("each stream had all its text in one frame")
    } else {
        Ok(format!("{} streamed replies equal the whole ones", PROMPTS.len()))
    }
}
