//! Resolves the keys of a case that make it a conversation.

use valctl_proto::dialogue::{Dialogue, History};
use valctl_proto::job::{Case, PAUSE, PREFIX_TOKENS, TURNS};

use super::raw::{self, Conversation, Names};
use super::resolver::Resolver;
use crate::document::At;

impl Resolver<'_> {
    /// What the case's own keys say. Its `turns` and `prefix_tokens` are set later, as a matrix may vary them.
    pub(super) fn dialogue(&mut self, raw: &raw::Case, at: &At) -> Option<Dialogue> {
        let sets = |key: &str| raw.search.iter().any(|search| search.contains_key(key));
        let keys = [
            ("conversation", raw.conversation.is_some()),
            (TURNS, raw.turns.is_some() || sets(TURNS)),
            (PREFIX_TOKENS, raw.prefix_tokens.is_some() || sets(PREFIX_TOKENS)),
            (PAUSE, raw.pause.is_some()),
        ];
        let (key, _) = keys.into_iter().find(|(_, is_given)| *is_given)?;
        if !raw.kind.spec().converses {
            self.problem(&at.at(key), format!("only a `chat` case holds conversations; remove `{key}`"));
            return None;
        }
        let is_zero = |pause: &raw::Scalar| pause.to_string().trim_end_matches('s').parse() == Ok(0.0);
        let pause = raw.pause.clone().filter(|pause| !is_zero(pause));
        Some(Dialogue {
            history: if raw.conversation == Some(Conversation::Recorded) { History::Recorded } else { History::Live },
            pause_s: self.seconds(&pause, &at.at(PAUSE)).unwrap_or(0.0),
            ..Dialogue::default()
        })
    }

    /// Refuses a conversation that has nothing to say, or that is asked for what it cannot give.
    pub(super) fn check_dialogue(&mut self, case: &Case, raw: &raw::Case, at: &At) {
        let Some(dialogue) = case.dialogue else { return };
        let is_made_up = case.input_tokens.is_some();
        let is_read_later = self.host_prompts.contains_key(&raw.name);
        let has_a_file = matches!(raw.prompts, Some(Names::One(_)));
        if case.graded {
            self.problem(&at.at("grade"), "the turns of a conversation have no answers to grade; remove `grade`");
        } else if dialogue.prefix_tokens.is_some() && !is_made_up {
            let message = "`prefix_tokens` goes with made-up conversations; add `input_tokens`, the length of a turn";
            self.problem(&at.at(PREFIX_TOKENS), message);
        } else if is_made_up && dialogue.turns.or(dialogue.prefix_tokens).is_none() {
            self.problem(at, "a made-up conversation needs its length; add `turns`");
        } else if !is_made_up && !is_read_later && case.conversations.is_empty() {
            let lack =
                if has_a_file { "the rows of `prompts` have no turns" } else { "there are no conversations here" };
            let fix = "give `prompts` a file of them, or make them up with `turns` and `input_tokens`";
            self.problem(at, format!("{lack}; {fix}"));
        }
    }
}
