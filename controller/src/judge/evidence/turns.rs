//! A case's totals for each turn of its conversations, and what each turn is known to hold.

use serde_json::Value;
use valctl_proto::dialogue::{self, Dialogue, History, MAX_TURNS, WrittenTurn};
use valctl_proto::event::Sample;
use valctl_proto::job::Case;
use valctl_proto::metric;

use super::tally::Tally;
use crate::model::TurnResult;

/// The figures of a request that are kept by turn.
const BY_TURN: [&str; 7] = [
    metric::LATENCY_S,
    metric::TTFT_S,
    metric::TPOT_S,
    metric::INPUT_TOKENS,
    metric::OUTPUT_TOKENS,
    metric::CACHED_TOKENS,
    metric::VRAM_PEAK_MIB,
];

#[derive(Clone, Default)]
pub struct TurnTallies(Vec<Tally>);

impl TurnTallies {
    fn of_turn(&mut self, index: usize) -> &mut Tally {
        self.0.resize_with(self.0.len().max(index + 1), Tally::default);
        &mut self.0[index]
    }

    pub fn add(&mut self, id: u64, sample: &Sample) {
        let Some(turn) = sample.turn.as_ref().filter(|turn| (1..=MAX_TURNS).contains(&turn.number)) else { return };
        let mut metrics = sample.metrics.clone();
        metrics.retain(|name, _| BY_TURN.contains(&name.as_str()));
        let figures = Sample { warmup: sample.warmup, error: sample.error.clone(), metrics, ..Sample::default() };
        self.of_turn(turn.number as usize - 1).add(id, &figures);
    }

    pub fn merge(&mut self, other: &TurnTallies) {
        for (index, tally) in other.0.iter().enumerate() {
            self.of_turn(index).merge(tally);
        }
    }

    pub fn results(&self) -> Vec<TurnResult> {
        let result = |(turn, tally): (u32, &Tally)| TurnResult {
            turn,
            succeeded: tally.succeeded,
            failed: tally.failed,
            metrics: tally.figures(None, &[]),
        };
        (1..).zip(&self.0).filter(|(_, tally)| tally.sent() > 0).map(result).collect()
    }
}

/// Every word is at least one token. A chat template may leave out the reasoning of earlier replies.
fn words_in(message: &Value) -> f64 {
    valctl_conformance::markup::without_reasoning(&dialogue::text_of(message)).split_whitespace().count() as f64
}

/// The fewest tokens that a turn adds to its conversation, a system prompt aside.
pub fn least_new_tokens(case: &Case, sample: &Sample) -> f64 {
    let asked =
        |turn: &WrittenTurn| turn.asked.iter().filter(|message| message["role"] != "system").map(words_in).sum();
    let written = || case.written_turns(sample.draw).get(sample.turn_number() as usize - 1).map_or(0.0, asked);
    case.input_tokens.map_or_else(written, f64::from)
}

/// The fewest tokens that a turn has with all that is known to come before it. Live replies are not counted.
pub fn least_tokens(case: &Case, sample: &Sample) -> f64 {
    let turn = sample.turn_number();
    let Dialogue { history, prefix_tokens, .. } = case.dialogue.unwrap_or_default();
    let known_replies = if history == History::Recorded { turn - 1 } else { 0 };
    if let Some(tokens) = case.input_tokens {
        let replies = f64::from(known_replies) * f64::from(case.output_tokens.unwrap_or(0));
        return f64::from(prefix_tokens.unwrap_or(0)) + f64::from(turn) * f64::from(tokens) + replies;
    }
    let turns = case.written_turns(sample.draw);
    let asked = turns.iter().take(turn as usize).flat_map(|turn| turn.asked);
    let replies = turns.iter().take(known_replies as usize).filter_map(|turn| turn.reply);
    asked.chain(replies).map(words_in).sum()
}
