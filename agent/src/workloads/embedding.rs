//! `embedding`: `/v1/embeddings`.

use base64::Engine;
use futures_util::future::BoxFuture;
use serde::Deserialize;
use serde_json::value::RawValue;
use valctl_proto::event::{Failure, Medium};
use valctl_proto::job::Case;
use valctl_proto::{metric, python_json};

use super::client::check_for_error;
use super::request::Request;
use super::{Answer, BASE64, Client, Inputs, ReplyFacts, SampleRequest, Workload, json, protocol};

/// The most bytes of one embedding as text. A million dimensions fit.
const MAX_BYTES: usize = 32 << 20;

pub struct Embedding<'c> {
    pub case: &'c Case,
    pub inputs: Inputs,
    /// The first model that the server lists. The case's own `model` overrides it.
    pub model: Option<String>,
}

#[derive(Deserialize)]
struct List<'a> {
    #[serde(borrow)]
    data: Vec<Entry<'a>>,
}

#[derive(Deserialize)]
struct Entry<'a> {
    index: Option<usize>,
    #[serde(borrow)]
    embedding: &'a RawValue,
}

impl Workload for Embedding<'_> {
    fn request(&self, sample: &SampleRequest) -> Request {
        let defaults = Vec::from_iter(self.model.as_deref().map(|model| ("model", model.into())));
        Request::post_json("/v1/embeddings", self.inputs.for_row(sample).json(sample.fields(self.case, &defaults)))
    }

    fn send<'a>(&'a self, client: &'a Client, sample: &'a SampleRequest) -> BoxFuture<'a, Result<Answer, Failure>> {
        Box::pin(async move {
            let mut reply = client.send(|| self.request(sample)).await?;
            let (body, latency) = reply.body().await?;
            Ok(Answer::new(&reply, latency, move |facts| read(&body, facts)))
        })
    }
}

/// Reads a list of numbers, or the base64 of 32-bit floats.
fn numbers(embedding: &str) -> Option<Vec<Option<f32>>> {
    let Ok(encoded) = serde_json::from_str::<String>(embedding) else { return serde_json::from_str(embedding).ok() };
    let bytes = BASE64.decode(encoded).ok()?;
    let (floats, rest) = bytes.as_chunks();
    rest.is_empty().then(|| floats.iter().map(|float| Some(f32::from_le_bytes(*float))).collect())
}

/// Each embedding as the text of an output, in the order of the inputs.
fn embeddings(body: &[u8]) -> Result<Vec<Vec<u8>>, Failure> {
    let List { mut data } = serde_json::from_slice(body).map_err(unusable)?;
    data.sort_by_key(|entry| entry.index);
    if data.iter().enumerate().any(|(place, entry)| entry.index.is_some_and(|index| index != place)) {
        return Err(protocol("the indices of the reply's embeddings do not count up from 0"));
    }
    let as_output = |Entry { embedding, .. }: &Entry| {
        let text = embedding.get();
        let numbers = if text.len() <= MAX_BYTES { numbers(text) } else { None };
        let numbers = numbers.ok_or_else(|| protocol("an embedding is not one list of numbers within 32 MiB"))?;
        Ok(serde_json::to_vec(&numbers).expect("they are plain data"))
    };
    data.iter().map(as_output).collect()
}

fn unusable(error: serde_json::Error) -> Failure {
    protocol(format!("the reply is not the JSON of an embeddings route: {error}"))
}

fn read(body: &[u8], facts: &mut ReplyFacts) -> Result<(), Failure> {
    let body = &python_json::with_nulls(body);
    let rest = json::parse(body).map_err(unusable)?;
    check_for_error(&rest)?;
    facts.note(metric::INPUT_TOKENS, rest["usage"]["prompt_tokens"].as_f64().filter(|&count| count > 0.0));
    embeddings(body)?.iter().try_for_each(|text| facts.output(Medium::Embedding, &text[..]))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn texts(body: &str) -> Result<Vec<String>, String> {
        let body = python_json::with_nulls(body.as_bytes());
        let found = embeddings(&body).map_err(|failure| failure.message)?;
        Ok(found.into_iter().map(|text| String::from_utf8(text).unwrap()).collect())
    }

    #[test]
    fn lists_and_base64_give_the_same_text_in_the_order_of_the_inputs() {
        let body = r#"{"data": [{"index": 1, "embedding": "AACAPwAAwH8="}, {"index": 0, "embedding": [1, NaN]}]}"#;
        assert_eq!(texts(body).unwrap(), ["[1.0,null]", "[1.0,null]"]);
    }

    #[test]
    fn a_reply_of_another_shape_is_refused() {
        assert!(texts(r#"{"data": [{"embedding": [[1], [2]]}]}"#).unwrap_err().contains("one list"));
        assert!(texts(r#"{"data": [{"index": 0, "embedding": []}, {"index": 0, "embedding": []}]}"#).is_err());
        assert!(texts("[]").unwrap_err().contains("embeddings route"));
    }
}
