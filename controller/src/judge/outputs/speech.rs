//! What a sound was meant to say.

use valctl_media::audio::script;
use valctl_proto::event::Sample;
use valctl_proto::job::{Case, Kind};
use valctl_proto::unique;

/// A word that comes so many times in a row makes speech sound like a loop.
const MIN_REPEATS: usize = 6;

#[derive(Clone, Debug, Default)]
pub struct Script {
    /// The words, where they are known.
    pub text: Option<String>,
    /// The pace that was asked for, where 1 is the usual.
    pub speed: Option<f64>,
    /// A limit on tokens decides where the speech ends.
    pub may_be_cut: bool,
}

impl Script {
    /// A `speech` case says its prompt, and a chat says its `reply`.
    pub fn of(case: &Case, sample: &Sample, reply: Option<&str>) -> Self {
        let text = if case.kind == Kind::Speech {
            let opening = sample.unique.map(unique::opening).unwrap_or_default();
            case.prompt(sample.draw).map(|prompt| opening + prompt)
        } else if case.kind.spec().converses {
            reply.map(str::to_owned)
        } else {
            None
        };
        let mut choices = sample.outputs.iter().filter_map(|output| output.choice.as_ref());
        let was_cut = choices.any(|choice| choice.finish_reason.as_deref() == Some("length"));
        let speed = case.params.get("speed").and_then(|speed| speed.as_f64());
        Script { text, speed, may_be_cut: was_cut || case.is_forced() }
    }

    pub fn repeats_a_word(&self) -> bool {
        let lower = self.text.as_deref().unwrap_or_default().to_lowercase();
        let words: Vec<&str> = lower.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).collect();
        words.chunk_by(|a, b| a == b).any(|run| run.len() >= MIN_REPEATS)
    }

    /// Whether a sound that ends abruptly may still have said all that it had to.
    pub fn may_end_at(&self, seconds: f64) -> bool {
        let has_time_for = |text: &String| script::has_time_for(text, seconds, self.speed.unwrap_or(1.0));
        self.may_be_cut || self.text.as_ref().is_some_and(has_time_for)
    }

    pub fn wrong_length(&self, seconds: f64) -> Option<String> {
        if self.may_be_cut {
            return None;
        }
        script::wrong_length(self.text.as_ref()?, seconds, self.speed.unwrap_or(1.0))
    }
}
