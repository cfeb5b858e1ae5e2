//! The log-probabilities in a frame of a chat reply. They are bulky, so they are read only for a case that asks.

use std::collections::BTreeMap;

use serde::Deserialize;
use valctl_proto::event::Position;

/// Later tokens of a choice are not kept. Replies that agree this far say enough.
pub const MAX_POSITIONS: usize = 4096;
const MAX_LISTED: usize = 100;

#[derive(Deserialize)]
struct Frame {
    choices: Vec<Choice>,
}

#[derive(Deserialize)]
struct Choice {
    index: Option<u64>,
    /// Only a completion has its text here.
    text: Option<String>,
    logprobs: Option<Logprobs>,
}

type Likeliest = BTreeMap<String, Option<f64>>;

#[derive(Deserialize)]
struct Logprobs {
    content: Option<Vec<Token>>,
    /// These three are the form of `/v1/completions`, except on llama.cpp.
    tokens: Option<Vec<String>>,
    token_logprobs: Option<Vec<Option<f64>>>,
    top_logprobs: Option<Vec<Option<Likeliest>>>,
}

/// The bytes of a completion's token. SGLang spells a part of a character in Latin-1, which the text then lacks.
fn bytes_of(token: &str, text: &str) -> Vec<u8> {
    let latin_1: Result<Vec<u8>, _> = token.chars().map(u8::try_from).collect();
    match latin_1 {
        Ok(bytes) if !token.is_ascii() && !text.contains(token.trim_start_matches(' ')) => bytes,
        _ => token.as_bytes().to_vec(),
    }
}

impl Logprobs {
    fn positions(self, text: &str) -> Option<Vec<Position>> {
        if let Some(tokens) = self.content {
            return Some(tokens.iter().take(MAX_POSITIONS).map(Token::position).collect());
        }
        let mut own_logprobs = self.token_logprobs.into_iter().flatten();
        let mut positions = Vec::new();
        for (token, listed) in self.tokens?.into_iter().zip(self.top_logprobs?).take(MAX_POSITIONS) {
            let mut listed = listed.unwrap_or_default();
            // Tokens of one name share an entry, which the least likely of them has overwritten.
            if let Some((entry, own)) = listed.get_mut(&token).zip(own_logprobs.next().flatten()) {
                *entry = Some(own);
            }
            let name = |token: &str| token.as_bytes().escape_ascii().to_string();
            let mut top: Vec<_> = listed.iter().filter_map(|(other, &logprob)| Some((name(other), logprob?))).collect();
            top.sort_by(|(_, a), (_, b)| b.total_cmp(a));
            top.truncate(MAX_LISTED);
            positions.push(Position { token: bytes_of(&token, text).escape_ascii().to_string(), top });
        }
        Some(positions)
    }
}

#[derive(Deserialize)]
struct Token {
    token: String,
    bytes: Option<Vec<u8>>,
    /// The server gives null where the model's numbers were NaN.
    logprob: Option<f64>,
    top_logprobs: Option<Vec<Token>>,
}

impl Token {
    /// The token's bytes, escaped. Its text will not do, as tokens that are parts of a character can share one.
    fn name(&self) -> String {
        let bytes = self.bytes.as_deref().filter(|bytes| !bytes.is_empty());
        bytes.unwrap_or(self.token.as_bytes()).escape_ascii().to_string()
    }

    fn position(&self) -> Position {
        let listed = self.top_logprobs.iter().flatten().take(MAX_LISTED);
        Position { token: self.name(), top: listed.filter_map(|other| Some((other.name(), other.logprob?))).collect() }
    }
}

/// The positions of each choice, by its index. A frame of another shape has none.
pub fn read(frame: &[u8]) -> Vec<(u64, Vec<Position>)> {
    let choices = serde_json::from_slice::<Frame>(frame).map(|frame| frame.choices).unwrap_or_default();
    let of_a_choice = |(place, choice): (u64, Choice)| {
        let positions = choice.logprobs?.positions(&choice.text.unwrap_or_default())?;
        Some((choice.index.unwrap_or(place), positions))
    };
    (0..).zip(choices).filter_map(of_a_choice).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn tokens_are_told_apart_by_their_bytes_and_odd_frames_have_none() {
        let half = |byte: u8| json!({ "token": "\u{fffd}", "bytes": [byte], "logprob": -1.0 });
        let top = json!([half(0xe4), half(0xe5), { "token": "é", "logprob": -2.0 }, { "token": "x", "logprob": null }]);
        let content = json!([{ "token": "", "bytes": [0xe4], "logprob": -1.0, "top_logprobs": top }]);
        let frame = json!({ "choices": [{ "index": 3, "logprobs": { "content": content } }, { "logprobs": null }] });
        let top = vec![("\\xe4".into(), -1.0), ("\\xe5".into(), -1.0), ("\\xc3\\xa9".into(), -2.0)];
        assert_eq!(read(frame.to_string().as_bytes()), [(3, vec![Position { token: "\\xe4".into(), top }])]);
        assert_eq!(read(br#"{"choices": [{"logprobs": 7}]}"#), []);
    }

    fn completed(text: &str, token: &str) -> Position {
        let logprobs = json!({ "tokens": [token], "token_logprobs": [-0.1], "top_logprobs": [{ token: -9.0 }] });
        let frame = json!({ "choices": [{ "text": text, "logprobs": logprobs }] });
        read(frame.to_string().as_bytes()).remove(0).1.remove(0)
    }

    #[test]
    fn a_completions_token_in_latin_1_is_bytes_unless_the_text_has_it() {
        assert_eq!(completed("", "ä¿").token, "\\xe4\\xbf");
        assert_eq!(completed("俯", "¯").token, "\\xaf");
        assert_eq!(completed("é", " é").token, " \\xc3\\xa9");
    }

    #[test]
    fn a_completions_own_token_keeps_its_log_probability_where_another_has_its_name() {
        assert_eq!(completed(" the", "the").top, [("the".to_owned(), -0.1)]);
    }
}
