//! The server's own counts of the tokens in a chat reply. Each is a total so far, never a frame's share.
//!
//! The count is the first of these that is above zero: `metrics.stage_metrics` for the text stage,
//! `metrics.num_tokens_out` on a frame of text, `usage.completion_tokens` and `timings.predicted_n`.

use std::collections::BTreeMap;

use serde_json::Value;

#[derive(Default)]
#[cfg_attr(test, derive(Debug, PartialEq))]
pub struct Tokens {
    text_stage: Option<f64>,
    text_frames: Option<f64>,
    usage: Option<f64>,
    /// The counts of frames without a choice, by the choice that had just finished. llama.cpp sends one for each.
    usage_of: BTreeMap<u64, f64>,
    /// llama.cpp's `timings`, which are always one choice's.
    timings_of: BTreeMap<u64, f64>,
    /// From those too, each choice's drafted and accepted tokens.
    drafts_of: BTreeMap<u64, (f64, f64)>,
    pub input: Option<f64>,
    pub cached: Option<f64>,
    pub total: Option<f64>,
    /// Some of the tokens were reasoning, whether or not its text was sent.
    pub counts_reasoning: bool,
}

/// A count, unless it is zero, which means that the server does not count.
fn positive(count: &Value) -> Option<f64> {
    count.as_f64().filter(|&count| count > 0.0)
}

fn raise(known: &mut Option<f64>, count: Option<f64>) {
    *known = known.iter().copied().chain(count).reduce(f64::max);
}

impl Tokens {
    /// Takes the counts of a frame. `choice` is the frame's own or, if it has none, the last to finish.
    pub fn note(&mut self, frame: &Value, choice: u64, has_choices: bool) {
        let metrics = &frame["metrics"];
        let usage = &frame["usage"];
        let timings = &frame["timings"];
        if metrics.is_null() && usage.is_null() && timings.is_null() {
            return;
        }
        let mut stages = metrics["stage_metrics"].as_object().into_iter().flat_map(|stages| stages.values());
        let text_stage = stages.find(|stage| stage["final_output_type"] == "text").unwrap_or(&Value::Null);
        raise(&mut self.text_stage, positive(&text_stage["num_tokens_out"]));
        // Frames of sound report 0, or their own stage's count.
        let modality = frame["modality"].as_str().unwrap_or("text");
        if has_choices && modality == "text" {
            raise(&mut self.text_frames, positive(&metrics["num_tokens_out"]));
        }
        if modality == "audio" {
            return;
        }
        self.counts_reasoning |= positive(&usage["completion_tokens_details"]["reasoning_tokens"]).is_some();
        let written = positive(&usage["completion_tokens"]);
        raise(&mut self.usage, written);
        raise(&mut self.total, positive(&usage["total_tokens"]));
        if !has_choices && let Some(count) = written {
            self.usage_of.insert(choice, count);
        }
        self.timings_of.extend(positive(&timings["predicted_n"]).map(|count| (choice, count)));
        let drafts = positive(&timings["draft_n"]).zip(timings["draft_n_accepted"].as_f64());
        self.drafts_of.extend(drafts.map(|counts| (choice, counts)));

        let timed_input = timings["prompt_n"].as_f64().map(|read| read + timings["cache_n"].as_f64().unwrap_or(0.0));
        let input = positive(&usage["prompt_tokens"]).or(positive(&text_stage["num_tokens_in"])).or(timed_input);
        raise(&mut self.input, input);
        // Of several choices, the later ones find the first one's prompt in the cache.
        let cached = usage["prompt_tokens_details"]["cached_tokens"].as_f64().or(timings["cache_n"].as_f64());
        self.cached = self.cached.iter().copied().chain(cached.filter(|&count| count >= 0.0)).reduce(f64::min);
    }

    /// The drafted and the accepted tokens of all the choices, if any were drafted.
    pub fn drafts(&self) -> Option<(f64, f64)> {
        self.drafts_of.values().copied().reduce(|sum, own| (sum.0 + own.0, sum.1 + own.1))
    }

    /// The tokens of all the choices together, with the counter that gave them.
    pub fn output(&self, choices: usize) -> Option<(f64, &'static str)> {
        let sum = |counts: &BTreeMap<u64, f64>| (counts.len() == choices.max(1)).then(|| counts.values().sum());
        // Without streaming, llama.cpp gives the first choice's count as the reply's.
        let covers_all = choices <= 1 || self.timings_of.is_empty();
        let usage = if covers_all { self.usage } else { None };
        let counters = [
            (self.text_stage, "metrics.stage_metrics"),
            (self.text_frames, "metrics.num_tokens_out"),
            (sum(&self.usage_of).or(usage), "usage.completion_tokens"),
            (sum(&self.timings_of), "timings.predicted_n"),
        ];
        counters.into_iter().find_map(|(count, source)| Some((count?, source)))
    }
}
