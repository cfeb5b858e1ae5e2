//! `chat`: `/v1/chat/completions`, streamed.

use std::cell::RefCell;

use futures_util::future::LocalBoxFuture;
use reqwest::{Method, StatusCode};
use serde_json::{Value, json};
use valctl_proto::event::{Failure, FailureKind};
use valctl_proto::job::Case;

use super::client::Reply;
use super::transcript::Transcript;
use super::{Answer, Client, Inputs, Shot, Workload, data_url, protocol, sse};

pub struct Chat {
    case: &'static Case,
    inputs: Inputs,
    model: Option<Value>,
    /// Fields that vLLM-Omni needs and stricter servers refuse. One that is refused by name is not sent again.
    extras: RefCell<Vec<(&'static str, Value)>>,
}

impl Chat {
    pub async fn new(case: &'static Case, inputs: Inputs, client: &Client) -> Self {
        let listed = async {
            serde_json::from_str::<Value>(&client.page("/v1/models").await.ok()?).ok()?.pointer("/data/0/id").cloned()
        };
        let model = if case.params.contains_key("model") { None } else { listed.await };
        let mut extras = vec![
            ("stream_options", json!({ "include_usage": true })),
            ("modalities", json!(["text"])),
            ("return_stage_metrics", true.into()),
        ];
        extras.retain(|(name, _)| {
            !case.params.contains_key(*name)
                && (*name != "stream_options" || case.params.get("stream") != Some(&false.into()))
        });
        Chat { case, inputs, model, extras: extras.into() }
    }

    fn body(&self, shot: Shot, extras: &[(&'static str, Value)]) -> Value {
        let defaults: Vec<_> = self
            .model
            .iter()
            .map(|model| ("model", model.clone()))
            .chain([("stream", true.into())])
            .chain(extras.iter().cloned())
            .collect();
        let mut fields = Shot { prompt: None, ..shot }.fields(self.case, &defaults);
        if let Some(prompt) = shot.prompt {
            let pictures = self
                .inputs
                .images
                .iter()
                .map(|image| json!({ "type": "image_url", "image_url": { "url": data_url(image) } }));
            let content = if self.inputs.images.is_empty() {
                prompt.into()
            } else {
                pictures.chain([json!({ "type": "text", "text": prompt })]).collect::<Value>()
            };
            let earlier = fields.get("messages").and_then(Value::as_array).cloned().unwrap_or_default();
            fields.insert(
                "messages".into(),
                earlier.into_iter().chain([json!({ "role": "user", "content": content })]).collect(),
            );
        }
        self.inputs.json(fields)
    }

    async fn open<'a>(&self, client: &'a Client, shot: Shot<'_>) -> Result<Reply<'a>, Failure> {
        loop {
            let extras = self.extras.borrow().clone();
            let reply = client
                .exchange(client.request(Method::POST, "/v1/chat/completions").json(&self.body(shot, &extras)))
                .await?;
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
    fn send<'a>(&'a self, client: &'a Client, shot: Shot<'a>) -> LocalBoxFuture<'a, Result<Answer, Failure>> {
        Box::pin(async move {
            let mut reply = self.open(client, shot).await?;
            let mut transcript =
                Transcript::new(self.case.params.get("audio").and_then(|audio| audio["format"].as_str()));
            let mut sound = reply.sink();
            let latency = if reply.is("application/json") {
                let (body, latency) = reply.body().await?;
                transcript.whole(
                    &serde_json::from_slice(&body)
                        .map_err(|error| protocol(format!("the reply is not JSON: {error}")))?,
                )?;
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
            Ok(Answer::new(latency, reply.bytes, move |reading| transcript.read(&sound, reading)))
        })
    }
}
