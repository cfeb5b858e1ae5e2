//! Some short replies end by themselves, with no chat template or further turn in them.
//!
//! The control is that the replies are right: a model that knows the answer also knows when it has given it.

use super::easy::QUESTIONS;
use crate::conclusion::{Judged, undecided};
use crate::{Asker, Exchange, Record};

const ROOM: u32 = 64;
/// For a wordy model, if its replies were cut.
const MORE_ROOM: u32 = 320;
const ENOUGH: usize = 2;
const MOST_QUESTIONS: usize = 6;
/// What is left of a turn's header once its control tokens are taken out.
const ROLES: [&str; 4] = ["user", "assistant", "system", "model"];

fn ended_by_itself(reply: &Exchange) -> bool {
    !reply.was_cut() && !reply.answer().is_empty()
}

pub async fn ask(asker: &Asker<'_>) {
    let mut ended = 0;
    for (index, easy) in QUESTIONS[..MOST_QUESTIONS].iter().enumerate().rev() {
        let reply = asker.ask(easy.question(asker, "short", ROOM).streamed(index % 2 == 1)).await;
        ended += usize::from(ended_by_itself(&reply));
        if ended > ENOUGH {
            break;
        }
    }
    for easy in &QUESTIONS[..ENOUGH + 1] {
        if ended == 0 {
            ended += usize::from(ended_by_itself(&asker.ask(easy.question(asker, "short", MORE_ROOM)).await));
        }
    }
}

fn has_a_further_turn(answer: &str) -> bool {
    let is_a_role = |name: &str| ROLES.contains(&name.trim().to_lowercase().as_str());
    let begins_a_turn = |line: &str| is_a_role(line.split(':').next().unwrap_or_default());
    answer.lines().skip(1).any(begins_a_turn)
}

pub fn judge(record: &Record) -> Judged {
    let replies = record.replies("short")?;
    for reply in &replies {
        if let Some(garbage) = &reply.garbage {
            return reply.fail(garbage, "the answer alone");
        } else if has_a_further_turn(reply.answer()) {
            return reply.fail("a reply goes on into a further turn", "the answer alone");
        }
    }
    let ended = replies.iter().filter(|reply| ended_by_itself(reply)).count();
    let right = Vec::from_iter(replies.iter().filter(|reply| reply.is_right()));
    let count = format!("{ended} of {} short replies ended by themselves", replies.len());
    if ended > 0 && right.len() >= ENOUGH {
        Ok(count)
    } else if ended == 0 && right.len() > MOST_QUESTIONS {
        right[0].fail("the answers are right, but none ends by itself", format!("an end within {MORE_ROOM} tokens"))
    } else {
        undecided(format!("{count}, and {} were right", right.len()))
    }
}
