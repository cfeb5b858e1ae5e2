//! Where one row of a case stands as it is sent. Outside a conversation, a row has one turn.

use sha2::{Digest, Sha256};
use valctl_proto::dialogue::{History, Turn};
use valctl_proto::event::{Choice, Sample};
use valctl_proto::job::Case;

use crate::workloads::SampleRequest;

pub(super) struct Conversation {
    case: &'static Case,
    /// The request of the turn that is due.
    pub which: SampleRequest,
    turns: u32,
    /// It covers the model's own replies so far, if later turns are sent with them.
    replies: Option<Sha256>,
}

impl Conversation {
    /// A warm-up has only its first turn.
    pub fn new(case: &'static Case, which: SampleRequest) -> Self {
        let turns = if which.warmup { 1 } else { case.turns(which.draw) };
        Conversation { case, which, turns, replies: None }
    }

    fn number(&self) -> u32 {
        self.which.replies.len() as u32 + 1
    }

    pub fn is_at_its_last_turn(&self) -> bool {
        self.number() == self.turns
    }

    pub fn needs_the_reply(&self) -> bool {
        !self.is_at_its_last_turn() && self.case.dialogue.is_some_and(|dialogue| dialogue.history == History::Live)
    }

    pub fn turn(&self) -> Option<Turn> {
        self.case.dialogue?;
        let replies = self.replies.clone().map(|digest| hex::encode(&digest.finalize()[..8]));
        Some(Turn { number: self.number(), of: self.turns, replies })
    }

    /// Takes a turn's sample, and gives the time at which the next turn is due, if there is one.
    pub fn go_on(&mut self, sample: &Sample) -> Option<u64> {
        if self.is_at_its_last_turn() || sample.error.is_some() {
            return None;
        }
        let mut reply = Choice::default();
        if self.needs_the_reply() {
            reply = sample.reply();
            // The ids of calls are left out, as two servers that say the same give them different ones.
            let calls = Vec::from_iter(reply.tool_calls.iter().map(|call| (&call.name, &call.arguments)));
            self.replies.get_or_insert_default().update(serde_json::json!([reply.answer, calls]).to_string());
        }
        self.which.replies.push(reply);
        Some(sample.done_us + (self.case.dialogue?.pause_s * 1e6) as u64)
    }
}
