//! A frame of a chat stream that has a piece of text and nothing else, as nearly all do. It is read in place, at a
//! fraction of the cost of a parsed value. A frame with any other key or value is left to the general reader.

use std::borrow::Cow;

use serde::Deserialize;
use serde::de::IgnoredAny;

/// A larger frame has more than a few tokens, and is not worth reading twice.
const MAX_BYTES: usize = 4096;

pub struct TextFrame<'a> {
    pub index: u64,
    pub answer: Cow<'a, str>,
    pub reasoning: Cow<'a, str>,
}

/// A key that servers send in every frame, and that says nothing for as long as it is null.
type Null = ();

#[derive(Default, Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Frame<'a> {
    id: IgnoredAny,
    created: IgnoredAny,
    model: IgnoredAny,
    system_fingerprint: IgnoredAny,
    object: &'a str,
    choices: Option<[Choice<'a>; 1]>,
    usage: Null,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Choice<'a> {
    index: u64,
    #[serde(borrow)]
    delta: Option<Delta<'a>>,
    /// A plain completion has this, and no delta.
    text: Option<Text<'a>>,
    finish_reason: Null,
    stop_reason: Null,
    matched_stop: Null,
    logprobs: Null,
    token_ids: Null,
    prompt_token_ids: Null,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Delta<'a> {
    role: IgnoredAny,
    #[serde(borrow)]
    content: Option<Text<'a>>,
    reasoning: Option<Text<'a>>,
    reasoning_content: Option<Text<'a>>,
    tool_calls: Null,
}

impl<'a> TextFrame<'a> {
    pub fn read(data: &'a [u8]) -> Option<Self> {
        if data.len() > MAX_BYTES {
            return None;
        }
        let frame: Frame = serde_json::from_str(str::from_utf8(data).ok()?).ok()?;
        if frame.object == "error" {
            return None;
        }
        let [Choice { index, delta, text, .. }] = frame.choices?;
        let delta = delta.unwrap_or(Delta { content: text, ..Delta::default() });
        let reasoning =
            [delta.reasoning, delta.reasoning_content].into_iter().flatten().find(|text| !text.0.is_empty());
        Some(TextFrame {
            index,
            answer: delta.content.unwrap_or_default().0,
            reasoning: reasoning.unwrap_or_default().0,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_usual_frames_of_vllm_sglang_and_llama_cpp_are_text_frames() {
        for choice in [
            r#""index":0,"delta":{"content":"a\n"},"logprobs":null,"finish_reason":null,"token_ids":null"#,
            r#""index":0,"text":"a\n","logprobs":null,"finish_reason":null,"stop_reason":null,"prompt_token_ids":null"#,
            r#""delta":{"role":null,"content":"a\n","reasoning_content":null,"tool_calls":null},"matched_stop":null"#,
        ] {
            let labels = r#""id":"c","object":"chunk","created":1,"model":"m","system_fingerprint":"b1","usage":null"#;
            let frame = format!(r#" {{{labels},"choices":[{{{choice}}}]}}"#);
            assert_eq!(TextFrame::read(frame.as_bytes()).unwrap().answer, "a\n");
        }
    }
}
