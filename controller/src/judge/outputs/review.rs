//! Reads all the text of one sample for garbage, whether it is in files or came with the sample.

use std::borrow::Cow;

use valctl_media::text::Signs;
use valctl_proto::event::{MAX_INLINE_BYTES, Medium, Output, Sample};
use valctl_proto::job::Case;

use super::text::{self, Flaw, Reading, Request};
use crate::model::{Finding, FindingKind};

pub struct Text<'a> {
    pub text: &'a str,
    pub signs: Cow<'a, Signs>,
}

impl<'a> Text<'a> {
    fn read(text: &'a str) -> Self {
        Text { text, signs: Cow::Owned(Signs::of(text)) }
    }
}

#[derive(Clone, Default)]
pub struct Review {
    /// One for each text output.
    pub readings: Vec<Reading>,
    /// Those that hold whatever the other replies are like.
    pub findings: Vec<Finding>,
    /// Those that fail only if too many replies have one.
    pub by_share: Vec<Finding>,
}

impl Review {
    /// Of a sample whose outputs were not kept.
    pub fn of_inline_text(case: &Case, sample: &Sample) -> Self {
        let mut review = Review::default();
        let mut bytes: u64 = 0;
        for output in sample.outputs.iter().filter(|output| output.medium == Medium::Text) {
            let choice = output.choice.as_deref();
            let answer = choice.and_then(|choice| choice.answer.as_deref()).map(Text::read);
            let reasoning = choice.and_then(|choice| choice.reasoning.as_deref()).map(Text::read);
            review.add(case, sample, output, answer, reasoning);
            let reasoning_bytes = choice.and_then(|choice| choice.reasoning_bytes).unwrap_or(0);
            bytes = bytes.saturating_add(output.bytes).saturating_add(reasoning_bytes);
        }
        if bytes > MAX_INLINE_BYTES as u64 {
            let message = "the reply has over 1 MiB of text, so the load test did not record it; lower `max_tokens`";
            review.findings.push(Finding::of(FindingKind::NotInspected, message));
        }
        review
    }

    /// Adds one text output. Of its flaws, the gravest counts.
    pub fn add(
        &mut self,
        case: &Case,
        sample: &Sample,
        output: &Output,
        answer: Option<Text>,
        reasoning: Option<Text>,
    ) {
        let Some(answer) = answer else { return self.readings.push(Reading::Unread) };
        let flaw_of = |part, own: Text| text::flaw(part, own.text, &own.signs, || Request::of(case, sample, output));
        let mut flaws = Vec::from_iter(flaw_of("the reply", answer));
        flaws.extend(reasoning.and_then(|reasoning| flaw_of("its reasoning", reasoning)));
        if let Some(choice) = &output.choice {
            // Arguments are data, in which the rules for loops and salad cannot tell.
            let of_calls =
                choice.tool_calls.iter().filter_map(|call| flaw_of("a tool call", Text::read(&call.arguments)));
            flaws.extend(of_calls.filter(|flaw| flaw.reading == Reading::Broken));
            if choice.finish_reason.as_deref() == Some("repetition") {
                let message = "the server ended the reply for repeating itself: its finish reason is `repetition`";
                flaws.push(Flaw { reading: Reading::Flawed, finding: Finding::of(FindingKind::Degenerate, message) });
            }
        }
        let Some(Flaw { reading, finding }) = flaws.into_iter().rev().max_by_key(|flaw| flaw.reading) else {
            return self.readings.push(Reading::Sound);
        };
        self.readings.push(reading);
        if reading == Reading::Flawed {
            self.by_share.push(finding);
        } else {
            self.findings.push(finding);
        }
    }
}
