//! An abandoned request stops using the server, by the server's own count of running requests.
//!
//! The control shows that a reply can be forced to go on, and at what pace. So a request that ends soon after its
//! client has gone did not just finish.

use valctl_proto::conformance::HELD_S;

use super::easy::QUESTIONS;
use crate::conclusion::{Judged, undecided};
use crate::{Asker, Exchange, Record, Watch};

const PACE_TOKENS: u32 = 32;
/// The abandoned reply would take about this long.
const REPLY_S: f64 = 15.0;
/// A shorter reply cannot be told from a server that takes a moment to notice.
const LEAST_REPLY_S: f64 = 3.0;
const MOST_TOKENS: u32 = 8000;
/// Another user's request may begin just as ours ends.
const TRIES: usize = 2;

/// In seconds for a token, if the reply was forced to its length.
fn pace(control: &Exchange) -> Option<f64> {
    let tokens = control.output_tokens().filter(|tokens| *tokens >= f64::from(PACE_TOKENS))?;
    Some(control.figure(valctl_proto::metric::TPOT_S).unwrap_or(control.seconds() / tokens))
}

fn reply_s(abandoned: &Exchange, pace_s: f64) -> f64 {
    abandoned.question.field("max_tokens").as_f64().unwrap_or(0.0) * pace_s
}

fn went_on(abandoned: &Exchange, pace_s: f64) -> bool {
    abandoned.figure(HELD_S).is_some_and(|held_s| held_s > 0.4 * reply_s(abandoned, pace_s))
}

pub async fn ask(asker: &Asker<'_>) {
    // Left alone, this reply would end well before its limit.
    let forced = QUESTIONS[1].question(asker, "pace", 0).with("ignore_eos", true).streamed(true);
    let Some(pace_s) = pace(&asker.ask(forced.clone().with("max_tokens", PACE_TOKENS)).await) else { return };
    let room = asker.setup.service.context_tokens.map_or(MOST_TOKENS, |tokens| tokens.saturating_sub(128));
    let tokens = ((REPLY_S / pace_s) as u32).min(room).clamp(PACE_TOKENS, MOST_TOKENS);
    for _ in 0..TRIES {
        let long = forced.again("abandoned").with("max_tokens", tokens);
        if !went_on(&asker.server.ask(long, Watch::Abandonment(2.0 * REPLY_S)).await, pace_s) {
            return;
        }
    }
}

pub fn judge(record: &Record) -> Judged {
    let control = record.asked("pace").first().copied();
    let Some(pace_s) = control.and_then(pace) else {
        return undecided("no reply could be forced to go on, as `ignore_eos` had no effect");
    };
    let Some(last) = record.replies("abandoned")?.pop() else {
        return undecided("the server was not seen to be idle, by a count of its running requests");
    };
    let Some(held_s) = last.figure(HELD_S) else { return undecided("the request was never seen to run") };
    if reply_s(last, pace_s) < LEAST_REPLY_S {
        return undecided("even the longest reply is over too soon to tell");
    } else if went_on(last, pace_s) {
        let cause = "the server goes on with a request whose client has gone";
        return last.fail_with(cause, "an end to it at once", format!("{held_s:.1} s more of work"));
    }
    Ok(format!("an abandoned request was dropped within {held_s:.2} s"))
}
