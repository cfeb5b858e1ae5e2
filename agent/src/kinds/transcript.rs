//! What a chat stream said, and when.

use std::time::Duration;

use base64::Engine;
use serde_json::Value;
use valctl_proto::event::{Failure, Medium};

use super::client::{error_in, hidden_error};
use super::wav::{self, Format};
use super::{BASE64, Reading, protocol, sse};

const MAX_TEXT: usize = 64 << 20;
const MAX_GAPS: usize = 200_000;
/// The server's counters, best first.
const COUNTERS: [&str; 4] =
    ["metrics.stage_metrics", "metrics.num_tokens_out", "usage.completion_tokens", "timings.predicted_n"];

#[derive(Default)]
#[cfg_attr(test, derive(Debug, PartialEq))]
pub struct Transcript {
    content: String,
    /// Reasoning and tool calls: tokens, but not the answer.
    aside: String,
    pictures: Vec<String>,
    sound: Vec<u8>,
    sound_format: Option<Format>,
    sound_is_raw: bool,
    sound_s: Option<f64>,
    first_token: Option<Duration>,
    last_token: Option<Duration>,
    first_content: Option<Duration>,
    first_sound: Option<Duration>,
    gaps_us: Vec<u32>,
    counts: [Option<f64>; COUNTERS.len()],
    figures: Value,
    finished: bool,
    done: bool,
}

impl Transcript {
    pub fn new(audio_format: Option<&str>) -> Self {
        Transcript {
            sound_is_raw: audio_format.is_some_and(|format| format.starts_with("pcm")),
            ..Transcript::default()
        }
    }

    pub fn is_done(&self) -> bool {
        self.done
    }

    /// `transformers serve` sends no `[DONE]`.
    pub fn is_complete(&self) -> bool {
        self.done || self.finished
    }

    pub fn take_sound(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.sound)
    }

    pub fn event(&mut self, data: &[u8], at: Duration) -> Result<(), Failure> {
        self.done |= data == b"[DONE]";
        if self.done { Ok(()) } else { self.frame(&sse::json(data)?, "delta", Some(at)) }
    }

    /// A reply that was not streamed, and so has no first token.
    pub fn whole(&mut self, reply: &Value) -> Result<(), Failure> {
        self.done = true;
        self.frame(reply, "message", None)
    }

    fn frame(&mut self, frame: &Value, part: &str, at: Option<Duration>) -> Result<(), Failure> {
        error_in(frame).map_or(Ok(()), |message| Err(hidden_error(&message)))?;
        let choices = frame["choices"].as_array().map_or(&[][..], Vec::as_slice);
        let (is_audio, before) = (frame["modality"] == "audio", (self.content.len(), self.aside.len()));
        for choice in choices {
            let (said, reason) = (&choice[part], choice["finish_reason"].as_str());
            if let Some(reason @ ("error" | "abort")) = reason {
                return Err(hidden_error(&format!("the finish reason is `{reason}`")));
            }
            self.finished |= reason.is_some_and(|reason| !reason.is_empty());
            if let Some(audio) = said["content"]
                .as_str()
                .filter(|_| is_audio)
                .or(said["audio"]["data"].as_str())
                .filter(|audio| !audio.is_empty())
            {
                self.hear(audio, &choice["audio_metadata"])?;
                self.first_sound = self.first_sound.or(at);
                continue;
            }
            let parts = said["content"].as_array().into_iter().flatten();
            self.content.extend(
                said["content"].as_str().into_iter().chain(parts.clone().filter_map(|part| part["text"].as_str())),
            );
            self.pictures.extend(
                parts.filter_map(|part| Some(part["image_url"]["url"].as_str()?.split_once(";base64,")?.1.to_owned())),
            );
            let calls = said["tool_calls"]
                .as_array()
                .into_iter()
                .flatten()
                .flat_map(|call| [&call["function"]["name"], &call["function"]["arguments"]]);
            self.aside.extend(
                said["reasoning"]
                    .as_str()
                    .or(said["reasoning_content"].as_str())
                    .into_iter()
                    .chain(calls.filter_map(Value::as_str)),
            );
        }
        if self.content.len() + self.aside.len() > MAX_TEXT {
            return Err(protocol("the reply has over 64 MiB of text"));
        }
        if let Some(at) = at.filter(|_| (self.content.len(), self.aside.len()) != before) {
            let gap = self
                .last_token
                .replace(at)
                .filter(|_| self.gaps_us.len() < MAX_GAPS)
                .map(|last| (at - last).as_micros());
            self.gaps_us.extend(gap.map(|us| u32::try_from(us).unwrap_or(u32::MAX)));
            self.first_token.get_or_insert(at);
            self.first_content = self.first_content.or((self.content.len() > before.0).then_some(at));
        }
        self.count(
            frame,
            !choices.is_empty() && frame["modality"].as_str().is_none_or(|modality| modality == "text"),
            is_audio,
        );
        Ok(())
    }

    /// Each counter is a total, never a frame's share, and audio frames report 0 or their own stage's.
    fn count(&mut self, frame: &Value, is_text: bool, is_audio: bool) {
        let metrics = &frame["metrics"];
        let stages = metrics["stage_metrics"].as_object().into_iter().flat_map(|stages| stages.values());
        let found = [
            stages
                .filter(|stage| stage["final_output_type"] == "text")
                .find_map(|stage| stage["num_tokens_out"].as_f64()),
            metrics["num_tokens_out"].as_f64().filter(|_| is_text),
            frame["usage"]["completion_tokens"].as_f64().filter(|_| !is_audio),
            frame["timings"]["predicted_n"].as_f64(),
        ];
        for (known, count) in self.counts.iter_mut().zip(found) {
            *known = count.filter(|&count| count > known.unwrap_or(0.0)).or(*known);
        }
        if metrics.as_object().is_some_and(|metrics| !metrics.is_empty()) {
            self.figures = metrics.clone();
        }
    }

    /// Each frame is encoded on its own, so a WAV's header is taken off before its samples are joined.
    fn hear(&mut self, audio: &str, about: &Value) -> Result<(), Failure> {
        let bytes =
            BASE64.decode(audio).map_err(|error| protocol(format!("a piece of audio is not base64: {error}")))?;
        let rate = about["sample_rate_hz"].as_u64();
        let raw = self.sound_is_raw || about["format"].as_str().is_some_and(|format| format.starts_with("pcm"));
        let raw = raw.then(|| {
            (Format::pcm16(rate.unwrap_or(24000) as u32, about["channels"].as_u64().unwrap_or(1) as u16), &bytes[..])
        });
        match wav::split(&bytes).or(raw) {
            Some((format, samples)) => {
                self.sound.extend(samples);
                self.sound_format.get_or_insert(format);
            }
            None => {
                self.sound.extend(&bytes);
                self.sound_s = about["frame_count"]
                    .as_f64()
                    .zip(rate)
                    .map(|(frames, rate)| self.sound_s.unwrap_or(0.0) + frames / rate as f64);
            }
        }
        Ok(())
    }

    fn tokens(&self) -> Option<(f64, &'static str)> {
        self.counts.iter().zip(COUNTERS).find_map(|(count, source)| Some(((*count)?, source)))
    }

    pub fn read(self, sound: &[u8], reading: &mut Reading) -> Result<(), Failure> {
        for (name, time) in
            [("ttft_s", self.first_token), ("first_content_s", self.first_content), ("first_audio_s", self.first_sound)]
        {
            reading.note(name, time.map(|time| time.as_secs_f64()));
        }
        // A reply in one frame shows nothing of the pace of its tokens.
        let writing = self
            .first_token
            .zip(self.last_token)
            .filter(|_| !self.gaps_us.is_empty())
            .map(|(first, last)| (last - first).as_secs_f64());
        reading.note("tpot_s", writing.zip(self.tokens()).map(|(seconds, (tokens, _))| seconds / (tokens - 1.0)));
        reading.note_tokens(self.tokens());
        reading.note_servers_figures(&self.figures);
        reading.gaps_us = self.gaps_us;
        let text = if self.content.trim().is_empty() { self.aside } else { self.content };
        if !text.trim().is_empty() || (sound.is_empty() && self.pictures.is_empty()) {
            reading.output(
                Medium::Text,
                reading.masker.text(if text.trim().is_empty() { "" } else { &text }).as_bytes(),
            )?;
        }
        if !sound.is_empty() {
            reading.note("audio_s", self.sound_s);
            reading.sound(sound, self.sound_format)?;
        }
        self.pictures.iter().try_for_each(|picture| {
            reading.output(Medium::Image, base64::read::DecoderReader::new(picture.as_bytes(), &BASE64))
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn parse<'a>(chunks: impl IntoIterator<Item = &'a [u8]>) -> Result<Transcript, Failure> {
        let (mut events, mut transcript) = (sse::Events::default(), Transcript::new(None));
        for chunk in chunks.into_iter().chain([sse::FLUSH]) {
            events.feed(chunk, |data| transcript.event(data, Duration::ZERO))?;
        }
        Ok(transcript)
    }

    fn stream(frames: &[Value], line_end: &str) -> Vec<u8> {
        frames
            .iter()
            .map(|frame| format!(": ping{line_end}data: {frame}{line_end}{line_end}"))
            .collect::<String>()
            .into_bytes()
    }

    fn text(content: &str) -> Value {
        json!({ "modality": "text", "choices": [{ "delta": { "content": content } }] })
    }

    #[test]
    fn a_stream_reads_the_same_at_every_byte_split() {
        let mut rng = fastrand::Rng::with_seed(12);
        for line_end in ["\n", "\r\n", "\r"].repeat(4) {
            let words: Vec<String> =
                (0..rng.usize(1..5)).map(|_| ["é中", "😀", " a\nb", "data: "][rng.usize(..4)].to_owned()).collect();
            let end =
                json!({ "choices": [{ "delta": {}, "finish_reason": "stop" }], "usage": { "completion_tokens": 20 } });
            let bytes = stream(&words.iter().map(|word| text(word)).chain([end]).collect::<Vec<_>>(), line_end);
            let whole = parse([&bytes[..]]).unwrap();
            assert_eq!(
                (&whole.content, whole.tokens(), whole.is_complete()),
                (&words.concat(), Some((20.0, "usage.completion_tokens")), true)
            );
            assert_eq!(parse(bytes.chunks(1)).unwrap(), whole);
            (0..bytes.len()).for_each(|at| assert_eq!(parse([&bytes[..at], &bytes[at..]]).unwrap(), whole));
        }
    }

    #[test]
    fn tokens_come_from_the_best_counter_and_never_from_an_audio_stage() {
        let tokens = |frames: &[Value]| parse([&stream(frames, "\n")[..]]).unwrap().tokens();
        let audio = json!({ "modality": "audio", "choices": [{ "delta": {} }], "metrics": { "num_tokens_out": 900 }, "usage": { "completion_tokens": 0 } });
        let counted = json!({ "modality": "text", "choices": [{ "delta": {} }], "metrics": { "num_tokens_out": 12 } });
        let usage = |count| json!({ "choices": [], "usage": { "completion_tokens": count }, "metrics": { "num_tokens_out": 900 } });
        let stages = json!({ "choices": [], "metrics": { "stage_metrics": { "1": { "final_output_type": "audio", "num_tokens_out": 900 }, "0": { "final_output_type": "text", "num_tokens_out": 13 } } } });
        assert_eq!(tokens(&[text("a"), audio.clone(), usage(0)]), None);
        assert_eq!(
            tokens(&[counted.clone(), counted.clone(), audio, usage(912)]),
            Some((12.0, "metrics.num_tokens_out"))
        );
        assert_eq!(tokens(&[counted, stages]), Some((13.0, "metrics.stage_metrics")));
    }
}
