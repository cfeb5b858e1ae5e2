//! `speech` and `audio`: `/v1/audio/speech` and `/v1/audio/generate`, whole, chunked or as events.

use std::time::Duration;

use base64::Engine;
use futures_util::future::BoxFuture;
use serde_json::Value;
use valctl_proto::event::Failure;
use valctl_proto::job::{Case, Kind};
use valctl_proto::metric;

use super::client::{Reply, check_for_error, hidden_error};
use super::playback::Playback;
use super::request::Request;
use super::sink::Body;
use super::wav::{self, Format};
use super::{Answer, BASE64, Client, Inputs, SampleRequest, Workload, protocol, sse};

pub struct Audio<'c> {
    pub case: &'c Case,
    pub inputs: Inputs,
}

/// What a reply says about its sound.
#[derive(Default)]
struct SoundFacts {
    raw: bool,
    rate: Option<u64>,
    channels: Option<u64>,
    tokens: Option<(f64, &'static str)>,
    first: Option<Duration>,
    playback: Playback,
}

impl Workload for Audio<'_> {
    fn request(&self, sample: &SampleRequest) -> Request {
        let path = if self.case.kind == Kind::Speech { "/v1/audio/speech" } else { "/v1/audio/generate" };
        Request::post_json(path, self.inputs.for_row(sample).json(sample.fields(self.case, &[])))
    }

    fn send<'a>(&'a self, client: &'a Client, sample: &'a SampleRequest) -> BoxFuture<'a, Result<Answer, Failure>> {
        let case = self.case.for_row(sample.draw);
        let speech = self.case.kind == Kind::Speech;
        Box::pin(async move {
            let mut reply = client.send(|| self.request(sample)).await?;
            reply = reply.unless_json("audio").await?;
            if reply.header("x-audio-truncated").is_some_and(|flag| flag.eq_ignore_ascii_case("true") || flag == "1") {
                return Err(protocol("the server says that it cut the audio short; raise `max_new_tokens`"));
            }
            let number = |name| reply.header(name).and_then(|value| value.trim().parse::<u64>().ok());
            let mut about = SoundFacts {
                raw: reply.is("audio/pcm") || case.text_param("response_format") == Some("pcm"),
                rate: number("x-audio-sample-rate"),
                channels: number("x-audio-channels"),
                tokens: number("x-vllm-omni-output-tokens").map(|count| (count as f64, "X-VLLM-OMNI-OUTPUT-TOKENS")),
                ..SoundFacts::default()
            };
            let (body, latency) = if reply.is("text/event-stream") {
                events(&mut reply, &mut about).await?
            } else if reply.header("content-length").is_none() {
                chunks(&mut reply, &mut about.playback).await?
            } else {
                reply.body().await?
            };
            let first = about.first.or(reply.first_byte);
            // Releases before 0.32 do not name the rate of raw samples, and upstream's benchmark assumes these.
            let rate = about
                .rate
                .or(case.params.get("sample_rate").and_then(|rate| rate.as_u64()))
                .unwrap_or(if speech { 24000 } else { 44100 });
            let raw = about.raw.then(|| Format::pcm16(rate as u32, about.channels.unwrap_or(1) as u16));
            // Raw speech is mono unless it says otherwise, by OpenAI's definition. Other sound is often stereo.
            let has_unknown_length = about.raw && about.channels.is_none() && !speech;
            Ok(Answer::new(&reply, latency, move |facts| {
                facts.note(metric::TTFB_S, first.map(|first| first.as_secs_f64()));
                facts.note_tokens(about.tokens);
                facts.sound(&body, raw)?;
                if has_unknown_length && wav::split(&body).is_none() {
                    facts.metrics.remove(metric::AUDIO_S);
                    facts.metrics.remove(metric::RTF);
                }
                facts.note_underrun(&about.playback);
                Ok(())
            }))
        })
    }
}

/// Reads sound that is sent as it is made.
async fn chunks(reply: &mut Reply<'_>, playback: &mut Playback) -> Result<(Body, Duration), Failure> {
    let mut sink = reply.sink();
    while let Some(chunk) = reply.chunk().await? {
        playback.add(reply.sent.elapsed(), chunk.len());
        sink.add(&chunk).await;
    }
    let latency = reply.sent.elapsed();
    Ok((sink.close().await?, latency))
}

/// Reads a stream of events, and joins their pieces of sound. Only `speech.audio.done` ends such a stream well.
async fn events(reply: &mut Reply<'_>, about: &mut SoundFacts) -> Result<(Body, Duration), Failure> {
    let mut events = sse::Events::default();
    let mut sink = reply.sink();
    let mut done = None;
    let mut over = false;
    while !over && done.is_none() {
        let chunk = reply.chunk().await?;
        let now = reply.sent.elapsed();
        let mut sound = Vec::new();
        over = chunk.is_none();
        events.feed(chunk.as_deref().unwrap_or(sse::FLUSH), |data| {
            if data.trim_ascii() == b"[DONE]" {
                return Ok(());
            }
            let event = sse::json(&data)?;
            drop(data);
            check_for_error(&event)?;
            match event["type"].as_str() {
                Some("speech.audio.error") => return Err(hidden_error(&event.to_string())),
                Some("speech.audio.done") => {
                    done = Some(now);
                    if let Some(count) = event["usage"]["output_tokens"].as_f64() {
                        about.tokens = Some((count, "usage.output_tokens"));
                    }
                }
                _ => add_piece(&event, now, about, &mut sound)?,
            }
            Ok(())
        })?;
        about.playback.add(now, sound.len());
        sink.add(&sound).await;
    }
    let latency = done.ok_or_else(|| protocol("the stream ended before `speech.audio.done`"))?;
    reply.drain().await;
    Ok((sink.close().await?, latency))
}

fn add_piece(event: &Value, at: Duration, about: &mut SoundFacts, sound: &mut Vec<u8>) -> Result<(), Failure> {
    let Some(audio) = event["audio"].as_str().filter(|audio| !audio.is_empty()) else { return Ok(()) };
    BASE64.decode_vec(audio, sound).map_err(|error| protocol(format!("a piece of audio is not base64: {error}")))?;
    about.raw |= event["response_format"] == "pcm";
    about.rate = event["sample_rate"].as_u64().or(about.rate);
    about.channels = event["channels"].as_u64().or(about.channels);
    about.first.get_or_insert(at);
    Ok(())
}
