//! The counts of tokens are true. Known lengths are the control: a reply that `max_tokens` cut, and added common words.

use valctl_proto::conformance::TOTAL_TOKENS;

use super::STORY;
use crate::asker::Prompt;
use crate::conclusion::{Judged, unsupported};
use crate::{Asker, Exchange, Record};

const TOKENS: u32 = 8;
/// [`STORY`] after 20 words, each of which is one token in any vocabulary.
const LONGER: Prompt = Prompt {
    chat: "the man and the dog and the cat and the boy went to the house on the way to work \
           Write a long story about the sea.",
    plain: "the man and the dog and the cat and the boy went to the house on the way to work Once upon a time,",
};
const ADDED_TOKENS: std::ops::RangeInclusive<f64> = 17.0..=26.0;

pub async fn ask(asker: &Asker<'_>) {
    let limited = |step: &str, prompt| asker.text(step, prompt, 0).with("max_tokens", TOKENS);
    asker.ask(limited("whole", STORY)).await;
    asker.ask(limited("streamed", STORY).streamed(true)).await;
    asker.ask(limited("longer", LONGER).with("max_tokens", 1)).await;
}

/// The prompt's tokens, once the reply's counts are seen to add up.
fn checked_input(reply: &Exchange) -> Judged<f64> {
    let from_usage = reply.sample.tokens_source.as_deref() != Some("timings.predicted_n");
    let (Some(input), Some(output), true) = (reply.input_tokens(), reply.output_tokens(), from_usage) else {
        let which = if reply.question.is_streamed() { "stream" } else { "reply" };
        return unsupported(format!("a {which} has no counts in `usage`"));
    };
    let limit = reply.question.field("max_tokens").as_f64().unwrap_or(0.0);
    if reply.finish_reason() == "length" && output != limit {
        let cause = "`completion_tokens` is not the length at which the reply was cut";
        return reply.fail_with(cause, limit.to_string(), output.to_string());
    }
    match reply.figure(TOTAL_TOKENS) {
        Some(total) if total != input + output => {
            reply.fail_with("`total_tokens` is not the sum", format!("{input} + {output}"), total.to_string())
        }
        _ => Ok(input),
    }
}

pub fn judge(record: &Record) -> Judged {
    let input = checked_input(record.reply("whole")?)?;
    let longer = record.reply("longer")?;
    let added = longer.input_tokens().unwrap_or(0.0) - input;
    if !ADDED_TOKENS.contains(&added) {
        let cause = "`prompt_tokens` does not follow the prompt's length";
        return longer.fail_with(cause, format!("about 20 more than {input}"), (input + added).to_string());
    }
    let streamed = record.reply("streamed")?;
    let streamed_input = checked_input(streamed)?;
    if streamed_input != input {
        let cause = "the same prompt has another `prompt_tokens` in a stream";
        return streamed.fail_with(cause, input.to_string(), streamed_input.to_string());
    }
    Ok("the counts match known lengths, also in a stream".into())
}
