//! `chat` and `completion`: `/v1/chat/completions` and `/v1/completions`, streamed.

use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use futures_util::future::{BoxFuture, LocalBoxFuture};
use hyper::StatusCode;
use serde_json::{Map, Value, json};
use valctl_proto::dialogue::split;
use valctl_proto::event::{Adjustments, Failure, FailureKind, Identity};
use valctl_proto::job::{Case, PromptAndSeed};
use valctl_proto::metric;
use valctl_proto::recall::{self, Haystack};
use valctl_proto::unique::{made_up_prompt, opening};

use super::fallbacks::Fallback;
use super::identity::opens_streams_with_first_token;
use super::request::Request;
use super::transcript::Transcript;
use super::{Answer, Client, Inputs, SampleRequest, Workload, calibration, data_url, history, protocol, sse};

/// The length of a made-up reply in a recorded conversation, unless the case has `output_tokens`.
const REPLY_WORDS: u32 = 64;

pub struct Chat<'c> {
    case: &'c Case,
    inputs: Inputs,
    /// The first model that the server lists. The case's own `model` overrides it.
    model: Option<String>,
    /// Fields that some servers need and stricter servers refuse.
    extras: Vec<(&'static str, Value)>,
    /// The fallbacks that the server's refusals have called for so far.
    fallbacks: Mutex<Vec<Fallback>>,
    opens_with_first_token: bool,
    /// The length of a made-up prompt.
    words: Option<usize>,
    /// The number and the length of the made-up system prompt.
    prefix: Option<(u64, usize)>,
    output_tokens: Option<u32>,
}

struct Answered {
    answer: Answer,
    /// The server's count of the prompt's tokens.
    input_tokens: Option<f64>,
}

/// Why a request has no reply.
enum Unanswered {
    /// The server would not begin it, so it may be sent again in another form.
    Refused(Failure),
    Failed(Failure),
}

impl From<Failure> for Unanswered {
    fn from(failure: Failure) -> Self {
        Unanswered::Failed(failure)
    }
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

/// Puts `opening` before all of a message, since a picture that came first would still be found in the cache.
fn open_with(opening: String, message: &mut Value) {
    match message.get_mut("content") {
        Some(Value::Array(parts)) if parts.first().is_some_and(|part| part.get("text").is_none()) => {
            parts.insert(0, json!({ "type": "text", "text": opening }));
        }
        _ => prepend(&opening, message),
    }
}

impl<'c> Chat<'c> {
    pub fn new(case: &'c Case, inputs: Inputs, identity: &Identity) -> Self {
        let mut extras = Vec::new();
        if case.params.get("stream") != Some(&false.into()) {
            extras.push(("stream_options", json!({ "include_usage": true })));
        }
        if case.kind.spec().converses {
            extras.extend([("modalities", json!(["text"])), ("return_stage_metrics", true.into())]);
        }
        if case.output_tokens.is_some() {
            extras.push(("ignore_eos", true.into()));
        }
        extras.retain(|(name, _)| !case.params.contains_key(*name));
        Chat {
            case,
            inputs,
            model: identity.models.first().cloned(),
            extras,
            fallbacks: Mutex::default(),
            opens_with_first_token: opens_streams_with_first_token(identity),
            words: None,
            prefix: None,
            output_tokens: case.output_tokens,
        }
    }

    /// One that has already learned this of its server.
    pub fn adjusted(self, adjustments: &Adjustments) -> Self {
        let is_taken = |fallback: &Fallback| adjustments.refused_fields.iter().any(|name| name == fallback.field());
        let fallbacks = Mutex::new(self.possible_fallbacks().filter(is_taken).collect());
        Chat { words: adjustments.words, prefix: adjustments.prefix, fallbacks, ..self }
    }

    fn fallbacks(&self) -> MutexGuard<'_, Vec<Fallback>> {
        self.fallbacks.lock().expect("no panic under this lock")
    }

    fn possible_fallbacks(&self) -> impl Iterator<Item = Fallback> {
        let omissions = self.extras.iter().map(|(name, _)| Fallback::Omit(name));
        omissions.chain([Fallback::MaxCompletionTokens, Fallback::FewerLogprobs])
    }

    fn made_up(&self, number: u64, words: usize) -> String {
        if !self.case.recalls {
            return made_up_prompt(number, words);
        }
        let question = if self.case.kind.spec().converses { recall::QUESTION } else { recall::LEAD_IN };
        Haystack::numbered(number, words as u32).with_question(question)
    }

    /// The messages that set this request apart from the case's others.
    fn own_messages(&self, sample: &SampleRequest) -> Vec<Value> {
        let case = self.case;
        let made_up = sample.unique.zip(self.words);
        match (case.dialogue, case.conversations.get(&sample.draw.prompt), made_up) {
            (Some(dialogue), Some(_), _) => {
                history::written(dialogue.history, &case.written_turns(sample.draw), &sample.replies)
            }
            (Some(dialogue), None, Some((number, words))) => {
                let reply_words = case.output_tokens.unwrap_or(REPLY_WORDS) as usize;
                history::made_up(dialogue.history, number, words, reply_words, &sample.replies)
            }
            (None, Some(messages), _) => messages.clone(),
            (_, None, _) => {
                let made_up = made_up.map(|(number, words)| self.made_up(number, words));
                let prompt = made_up.as_deref().or(case.prompt(sample.draw));
                Vec::from_iter(prompt.map(|prompt| json!({ "role": "user", "content": prompt })))
            }
        }
    }

    /// The case's own messages, then this request's. The last one of the first turn carries the pictures.
    fn messages(&self, sample: &SampleRequest) -> Vec<Value> {
        let case = self.case;
        let mut messages = case.params.get("messages").and_then(Value::as_array).cloned().unwrap_or_default();
        if let Some((number, words)) = self.prefix {
            let prefix = made_up_prompt(number, words);
            // Some templates take only one system message.
            match messages.first_mut().filter(|first| first["role"] == "system") {
                Some(system) => prepend(&(prefix + "\n\n"), system),
                None => messages.insert(0, json!({ "role": "system", "content": prefix })),
            }
        }
        let shared = messages.len();
        messages.extend(self.own_messages(sample));
        let own_start = if messages.len() > shared { shared } else { 0 };
        if sample.warmup
            && sample.unique.is_none()
            && let Some(prefix) = &case.warmup_prefix
            && let Some(message) = messages.get_mut(own_start)
        {
            prepend(prefix, message);
        }
        let first_turn =
            if sample.replies.is_empty() { messages.len() } else { shared + split(&messages[shared..])[0].asked.len() };
        if let Some(content) = messages[..first_turn].last_mut().and_then(|last| last.get_mut("content"))
            && !self.inputs.for_row(sample).images.is_empty()
        {
            let picture = |image| json!({ "type": "image_url", "image_url": { "url": data_url(image) } });
            let parts = match content.take() {
                Value::Array(parts) => parts,
                text => vec![json!({ "type": "text", "text": text })],
            };
            *content = self.inputs.for_row(sample).images.iter().map(picture).chain(parts).collect();
        }
        let opened = if case.cold && (shared > 0 || self.words.is_none()) {
            messages.first_mut()
        } else if self.words.is_none() {
            // A repeat shares its system prompt with the other requests, as the prompt as written did.
            messages.iter_mut().skip(own_start).find(|message| message["role"] != "system")
        } else {
            None
        };
        if let Some((number, message)) = sample.unique.zip(opened) {
            open_with(opening(number), message);
        }
        messages
    }

    fn fields(&self, sample: &SampleRequest, fallbacks: &[Fallback]) -> Map<String, Value> {
        let mut fields = Map::with_capacity(12);
        fields.extend(self.model.clone().map(|model| ("model".to_owned(), model.into())));
        fields.insert("stream".into(), true.into());
        fields.extend(self.extras.iter().map(|(name, value)| (name.to_string(), value.clone())));
        fields.extend(self.case.row_params(sample.draw));
        fields.extend(self.case.params.clone());
        fields.extend(self.output_tokens.map(|count| ("max_tokens".to_owned(), count.into())));
        fields.extend(self.case.seed(sample.draw).map(|seed| ("seed".to_owned(), seed.into())));
        let mut messages = self.messages(sample);
        if self.case.kind.spec().converses {
            fields.insert("messages".into(), messages.into());
        } else {
            fields.extend(messages.pop().map(|mut only| ("prompt".to_owned(), only["content"].take())));
        }
        for fallback in fallbacks {
            fallback.apply(&mut fields);
        }
        fields
    }

    fn request_with(&self, sample: &SampleRequest, fallbacks: &[Fallback]) -> Request {
        let route = if self.case.kind.spec().converses { "/v1/chat/completions" } else { "/v1/completions" };
        Request::post_json(route, self.inputs.for_row(sample).json(self.fields(sample, fallbacks)))
    }

    /// The prompt that a completion with `echo` begins with. With no tokens to add, that is all that was asked for.
    fn echo(&self, sample: &SampleRequest) -> Option<String> {
        let has = |name: &str, value: Value| self.case.params.get(name) == Some(&value);
        if self.case.kind.spec().converses || !has("echo", true.into()) || has("max_tokens", 0.into()) {
            return None;
        }
        self.messages(sample).pop()?["content"].as_str().map(String::from)
    }

    /// Takes up the fallbacks that a refusal of these fields calls for, and says whether there are any.
    fn fall_back(&self, refusal: &Failure, sent: &Map<String, Value>) -> bool {
        let all = self.possible_fallbacks();
        let called_for: Vec<Fallback> = all.filter(|fallback| fallback.answers(&refusal.message, sent)).collect();
        let mut taken = self.fallbacks();
        // A request that was sent beside this one may have been refused first.
        taken.retain(|fallback| !called_for.contains(fallback));
        taken.extend(&called_for);
        !called_for.is_empty()
    }

    /// Sends a request, and again in another form for as long as its refusals call for a fallback.
    async fn exchange(&self, client: &Client, sample: &SampleRequest) -> Result<Answered, Failure> {
        loop {
            let fallbacks = self.fallbacks().clone();
            match self.attempt(client, sample, &fallbacks).await {
                Ok(answered) => return Ok(answered),
                Err(Unanswered::Refused(refusal)) if self.fall_back(&refusal, &self.fields(sample, &fallbacks)) => {}
                Err(Unanswered::Refused(failure) | Unanswered::Failed(failure)) => return Err(failure),
            }
        }
    }

    async fn attempt(
        &self,
        client: &Client,
        sample: &SampleRequest,
        fallbacks: &[Fallback],
    ) -> Result<Answered, Unanswered> {
        let mut reply = client.exchange(|| self.request_with(sample, fallbacks)).await?;
        match reply.status() {
            StatusCode::BAD_REQUEST | StatusCode::UNPROCESSABLE_ENTITY => {
                return Err(Unanswered::Refused(reply.refusal().await));
            }
            status if !status.is_success() => return Err(reply.refusal().await.into()),
            _ => {}
        }
        let mut transcript = Transcript::new(self.case.params.get("audio").and_then(|audio| audio["format"].as_str()));
        transcript.reads_logprobs = self.case.has_logprobs();
        transcript.opens_with_first_token = self.opens_with_first_token;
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
                match events.feed(chunk.as_deref().unwrap_or(sse::FLUSH), |data| transcript.event(data, now)) {
                    // vLLM and TGI check some fields only once they have opened the stream.
                    Err(failure) if failure.kind == FailureKind::Http && transcript.is_empty() => {
                        return Err(Unanswered::Refused(failure));
                    }
                    fed => fed?,
                }
                if chunk.is_none() || transcript.is_done() {
                    reply.drain().await;
                    break now;
                }
                sound.add(&transcript.take_sound()).await;
            }
        };
        if !transcript.is_complete() && reply.is("text/html") {
            return Err(protocol("the reply is a web page, such as a login gives; check `url` and the key").into());
        } else if !transcript.is_complete() {
            return Err(protocol("the stream ended with neither a finish reason nor [DONE]").into());
        }
        if let Some(prompt) = self.echo(sample) {
            transcript.drop_echo(&prompt);
        }
        sound.add(&transcript.take_sound()).await;
        let sound = sound.close().await?;
        let input_tokens = transcript.input_tokens();
        // A search chooses its next probe on the host, so a miss has to be known here.
        let recalled = match sample.unique {
            Some(number) if self.case.recalls => Some(f64::from(transcript.has_code(recall::code_of(number)))),
            _ => None,
        };
        let answer = Answer::new(&reply, latency, move |facts| {
            facts.note(metric::CORRECT, recalled);
            transcript.read(&sound, facts)
        });
        Ok(Answered { answer, input_tokens })
    }
}

impl Workload for Chat<'_> {
    fn request(&self, sample: &SampleRequest) -> Request {
        self.request_with(sample, &self.fallbacks())
    }

    fn adjustments(&self) -> Option<Adjustments> {
        let refused_fields = self.fallbacks().iter().map(|fallback| fallback.field().to_owned()).collect();
        let adjustments =
            Adjustments { words: self.words, prefix: self.prefix, refused_fields, ..Adjustments::default() };
        (adjustments != Adjustments::default()).then_some(adjustments)
    }

    fn send<'a>(&'a self, client: &'a Client, sample: &'a SampleRequest) -> BoxFuture<'a, Result<Answer, Failure>> {
        Box::pin(async move { Ok(self.exchange(client, sample).await?.answer) })
    }

    fn calibrate<'a>(&'a mut self, client: &'a Client, first_unique: u64) -> LocalBoxFuture<'a, ()> {
        Box::pin(async move {
            let Some(tokens) = self.case.input_tokens else { return };
            let patience = Duration::from_secs_f64(self.case.timeout_s);
            let dialogue = self.case.dialogue;
            let mut numbers = first_unique..;
            self.output_tokens = Some(1);
            let count = async |words| {
                self.words = Some(words);
                let draw = PromptAndSeed { prompt: 0, seed: valctl_proto::job::FIRST_SEED };
                let request = SampleRequest { draw, warmup: true, unique: numbers.next(), replies: Vec::new() };
                let in_time = tokio::time::timeout(patience, self.exchange(client, &request)).await.ok()?;
                in_time.ok()?.input_tokens
            };
            if let Some(dialogue) = dialogue {
                let per_word = calibration::tokens_a_word(count).await;
                let words_for = |tokens: u32| (f64::from(tokens) / per_word).round().max(1.0) as usize;
                self.words = Some(words_for(tokens));
                self.prefix = dialogue.prefix_tokens.map(|tokens| (first_unique, words_for(tokens)));
            } else {
                self.words = Some(calibration::words_for(tokens, count).await);
            }
            self.output_tokens = self.case.output_tokens;
        })
    }
}
