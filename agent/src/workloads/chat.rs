//! `chat`: `/v1/chat/completions`, streamed.

use std::cell::RefCell;

use futures_util::future::LocalBoxFuture;
use reqwest::{Method, StatusCode};
use serde_json::{Map, Value, json};
use valctl_proto::event::{Failure, FailureKind, Identity};
use valctl_proto::job::Case;

use super::client::Reply;
use super::transcript::Transcript;
use super::{Answer, Client, Inputs, SampleRequest, Workload, data_url, protocol, sse};

pub struct Chat {
    case: &'static Case,
    inputs: Inputs,
    /// The first that the server lists. The case's own `model` overrides it.
    model: Option<String>,
    /// Every answer is checked or graded, also those that a load test does not keep.
    answers_are_checked: bool,
    /// Fields that vLLM-Omni needs and stricter servers refuse. One that is refused by name is not sent again.
    extras: RefCell<Vec<(&'static str, Value)>>,
}

/// Puts `prefix` before the first text of a message.
fn prepend(prefix: &str, message: &mut Value) {
    let text = match message.get_mut("content") {
        Some(Value::Array(parts)) => parts.iter_mut().find_map(|part| part.get_mut("text")),
        content => content,
    };
    if let Some(Value::String(text)) = text {
        text.insert_str(0, prefix);
    }
}

impl Chat {
    pub fn new(case: &'static Case, inputs: Inputs, identity: &Identity) -> Self {
        let mut extras = vec![
            ("stream_options", json!({ "include_usage": true })),
            ("modalities", json!(["text"])),
            ("return_stage_metrics", true.into()),
        ];
        extras.retain(|(name, _)| {
            !case.params.contains_key(*name)
                && (*name != "stream_options" || case.params.get("stream") != Some(&false.into()))
        });
        Chat {
            case,
            inputs,
            model: identity.models.first().cloned(),
            answers_are_checked: case.graded || case.answer_schema().or_else(|| case.answer_text_schema()).is_some(),
            extras: extras.into(),
        }
    }

    /// The case's own messages, then this request's, whose last one carries the pictures.
    fn messages(&self, sample: SampleRequest) -> Vec<Value> {
        let case = self.case;
        let mut messages = case.params.get("messages").and_then(Value::as_array).cloned().unwrap_or_default();
        let shared = messages.len();
        match case.conversations.get(&sample.draw.prompt) {
            Some(conversation) => messages.extend(conversation.iter().cloned()),
            None => {
                messages.extend(case.prompt(sample.draw).map(|prompt| json!({ "role": "user", "content": prompt })))
            }
        }
        if let Some(prefix) = case.warmup_prefix.as_ref().filter(|_| sample.warmup) {
            let first = if messages.len() > shared { shared } else { 0 };
            if let Some(message) = messages.get_mut(first) {
                prepend(prefix, message);
            }
        }
        if let Some(content) = messages.last_mut().and_then(|last| last.get_mut("content"))
            && !self.inputs.images.is_empty()
        {
            let picture = |image| json!({ "type": "image_url", "image_url": { "url": data_url(image) } });
            let parts = match content.take() {
                Value::Array(parts) => parts,
                text => vec![json!({ "type": "text", "text": text })],
            };
            *content = self.inputs.images.iter().map(picture).chain(parts).collect();
        }
        messages
    }

    fn body(&self, sample: SampleRequest, extras: &[(&'static str, Value)]) -> Value {
        let mut fields = Map::new();
        fields.extend(self.model.clone().map(|model| ("model".to_owned(), model.into())));
        fields.insert("stream".into(), true.into());
        fields.extend(extras.iter().map(|(name, value)| (name.to_string(), value.clone())));
        fields.extend(self.case.params.clone());
        fields.extend(self.case.seed(sample.draw).map(|seed| ("seed".to_owned(), seed.into())));
        fields.insert("messages".into(), self.messages(sample).into());
        self.inputs.json(fields)
    }

    async fn open<'a>(&self, client: &'a Client, sample: SampleRequest) -> Result<Reply<'a>, Failure> {
        loop {
            let extras = self.extras.borrow().clone();
            let request = || client.request(Method::POST, "/v1/chat/completions").json(&self.body(sample, &extras));
            let reply = client.exchange(request).await?;
            let status = reply.status();
            if status.is_success() {
                return Ok(reply);
            }
            let refusal = super::client::refusal(status, &reply.text().await.unwrap_or_default());
            let named = |name: &str| {
                matches!(status, StatusCode::BAD_REQUEST | StatusCode::UNPROCESSABLE_ENTITY)
                    && refusal.message.contains(name)
            };
            if !extras.iter().any(|(name, _)| named(name)) {
                return Err(refusal);
            }
            self.extras.borrow_mut().retain(|(name, _)| !named(name));
        }
    }
}

impl Workload for Chat {
    fn send<'a>(&'a self, client: &'a Client, sample: SampleRequest) -> LocalBoxFuture<'a, Result<Answer, Failure>> {
        Box::pin(async move {
            let mut reply = self.open(client, sample).await?;
            let mut transcript =
                Transcript::new(self.case.params.get("audio").and_then(|audio| audio["format"].as_str()));
            transcript.reads_logprobs = self.case.has_logprobs();
            let mut sound = reply.sink();
            let latency = if reply.is("application/json") {
                let (body, latency) = reply.body().await?;
                let parsed = super::json::parse(&body);
                transcript.add_logprobs(&body);
                drop(body);
                transcript.whole(&parsed.map_err(|error| protocol(format!("the reply is not JSON: {error}")))?)?;
                latency
            } else {
                let mut events = sse::Events::default();
                loop {
                    let chunk = reply.chunk().await?;
                    let now = reply.sent.elapsed();
                    events.feed(chunk.as_deref().unwrap_or(sse::FLUSH), |data| transcript.event(data, now))?;
                    if chunk.is_none() || transcript.is_done() {
                        reply.drain().await;
                        break now;
                    }
                    sound.add(&transcript.take_sound()).await;
                }
            };
            if !transcript.is_complete() {
                return Err(Failure::new(
                    FailureKind::Protocol,
                    "the stream ended with neither a finish reason nor [DONE]",
                ));
            }
            sound.add(&transcript.take_sound()).await;
            let sound = sound.close().await?;
            let checked = self.answers_are_checked;
            Ok(Answer::new(&reply, latency, move |facts| transcript.read(&sound, checked, facts)))
        })
    }
}
