//! What a chat stream said, and when.
//!
//! A server's parser keeps a tool call's markup to itself, and some servers send no reasoning, though those tokens are
//! counted. vLLM, SGLang and llama.cpp open a stream when they have its first token. So for one choice without sound,
//! `tpot_s` runs from that frame to the finish reason, as their own counters do. On any other reply it runs from the
//! first text to the last. There it is not measured if the reply has a tool call, or counts `reasoning_tokens` and
//! shows no reasoning.

use std::collections::BTreeMap;
use std::time::Duration;

use base64::Engine;
use serde_json::Value;
use valctl_conformance::markup::without_reasoning;
use valctl_proto::conformance::{TEXT_FRAMES, TOTAL_TOKENS};
use valctl_proto::event::{Failure, MAX_INLINE_BYTES, Medium};
use valctl_proto::metric;

use super::choices::{ChoiceDraft, TextSpan};
use super::client::{check_for_error, hidden_error};
use super::playback::Playback;
use super::text_frame::TextFrame;
use super::tokens::Tokens;
use super::wav::{self, Format};
use super::{BASE64, MAX_OUTPUTS, ReplyFacts, logprobs, protocol, sse};

const MAX_TEXT: usize = 64 << 20;
const MAX_GAPS: usize = 100_000;

#[derive(Default)]
#[cfg_attr(test, derive(Debug, PartialEq))]
pub struct Transcript {
    choices: BTreeMap<u64, ChoiceDraft>,
    last_finished: u64,
    text_bytes: usize,
    pictures: Vec<String>,
    sound: Vec<u8>,
    sound_format: Option<Format>,
    sound_is_raw: bool,
    sound_s: Option<f64>,
    playback: Playback,
    first_content: Option<Duration>,
    first_sound: Option<Duration>,
    gaps_us: Vec<u32>,
    tokens: Tokens,
    figures: Value,
    done: bool,
    pub reads_logprobs: bool,
    /// The server sends no frame before it has the first token, even where it holds that token's text back.
    pub opens_with_first_token: bool,
    first_frame: Option<Duration>,
    finished: Option<Duration>,
    call_form: CallForm,
}

/// How a reply's tool calls were written. valctl reads more forms than OpenAI's clients do.
#[derive(Default)]
#[cfg_attr(test, derive(Debug, PartialEq))]
struct CallForm {
    has_a_name: bool,
    has_an_id: bool,
    has_parsed_arguments: bool,
    lacks_an_index: bool,
}

impl CallForm {
    fn note(&mut self, piece: &Value, is_streamed: bool) {
        let has_text = |value: &Value| value.as_str().is_some_and(|text| !text.is_empty());
        let arguments = &piece["function"]["arguments"];
        self.has_a_name |= has_text(&piece["function"]["name"]);
        self.has_an_id |= has_text(&piece["id"]);
        self.has_parsed_arguments |= !arguments.is_null() && !arguments.is_string();
        self.lacks_an_index |= is_streamed && !piece["index"].is_u64();
    }

    fn check(&self) -> Result<(), Failure> {
        if self.has_parsed_arguments {
            Err(protocol("a tool call's `arguments` is not a string with JSON in it, as OpenAI's clients need"))
        } else if self.has_a_name && !self.has_an_id {
            Err(protocol("a tool call has no `id`, which a client needs to send its result"))
        } else if self.lacks_an_index {
            Err(protocol("a streamed tool call has no `index`, which a client needs to join its pieces"))
        } else {
            Ok(())
        }
    }
}

impl Transcript {
    pub fn new(audio_format: Option<&str>) -> Self {
        Transcript {
            sound_is_raw: audio_format.is_some_and(|format| format.starts_with("pcm")),
            ..Transcript::default()
        }
    }

    pub fn input_tokens(&self) -> Option<f64> {
        self.tokens.input
    }

    /// Whether every choice's answer has this code.
    pub fn has_code(&self, code: u32) -> bool {
        let has_it = |choice: &ChoiceDraft| valctl_proto::recall::has_code(without_reasoning(&choice.answer), code);
        !self.choices.is_empty() && self.choices.values().all(has_it)
    }

    /// Whether no choice has begun, so that an error is a refusal of the request.
    pub fn is_empty(&self) -> bool {
        self.choices.is_empty()
    }

    pub fn is_done(&self) -> bool {
        self.done
    }

    /// Whether the stream said `[DONE]` or finished every choice. `transformers serve` does only the latter.
    pub fn is_complete(&self) -> bool {
        let finished = |choice: &ChoiceDraft| choice.finish_reason.is_some();
        self.done || (!self.choices.is_empty() && self.choices.values().all(finished))
    }

    pub fn drop_echo(&mut self, prompt: &str) {
        for choice in self.choices.values_mut() {
            choice.drop_echo(prompt);
        }
    }

    pub fn take_sound(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.sound)
    }

    pub fn event(&mut self, data: Vec<u8>, at: Duration) -> Result<(), Failure> {
        self.done |= data.trim_ascii() == b"[DONE]";
        if self.done {
            return Ok(());
        }
        match TextFrame::read(&data) {
            Some(frame) => self.text_frame(&frame, at),
            None => self.any_frame(data, at),
        }
    }

    fn text_frame(&mut self, frame: &TextFrame, at: Duration) -> Result<(), Failure> {
        self.first_frame.get_or_insert(at);
        let added = self.choices.entry(frame.index).or_default().add_texts(&frame.answer, &frame.reasoning);
        self.note_text(frame.index, added, Some(at));
        self.check_size()
    }

    fn any_frame(&mut self, data: Vec<u8>, at: Duration) -> Result<(), Failure> {
        let frame = sse::json(&data)?;
        self.add_logprobs(&data);
        drop(data);
        self.frame(&frame, "delta", Some(at))
    }

    fn check_size(&self) -> Result<(), Failure> {
        if self.text_bytes > MAX_TEXT || self.choices.len() > MAX_OUTPUTS {
            return Err(protocol(format!("the reply has over 64 MiB of text, or over {MAX_OUTPUTS} choices")));
        }
        Ok(())
    }

    pub fn add_logprobs(&mut self, frame: &[u8]) {
        if !self.reads_logprobs {
            return;
        }
        for (index, positions) in logprobs::read(frame) {
            let known = &mut self.choices.entry(index).or_default().positions;
            known.extend(positions.into_iter().take(logprobs::MAX_POSITIONS - known.len()));
        }
    }

    /// Takes a reply that was not streamed, and so has no first token.
    pub fn whole(&mut self, reply: &Value) -> Result<(), Failure> {
        self.done = true;
        self.frame(reply, "message", None)
    }

    fn frame(&mut self, frame: &Value, part: &str, at: Option<Duration>) -> Result<(), Failure> {
        check_for_error(frame)?;
        let choices = frame["choices"].as_array().map_or(&[][..], Vec::as_slice);
        // If it is asked to, llama.cpp also sends frames while it reads the prompt.
        if !choices.is_empty() && frame["prompt_progress"].is_null() {
            self.first_frame = self.first_frame.or(at);
        }
        let mut last = self.last_finished;
        for (position, choice) in (0..).zip(choices) {
            last = choice["index"].as_u64().unwrap_or(position);
            self.piece(last, choice, &choice[part], frame["modality"] == "audio", at)?;
        }
        self.check_size()?;
        self.tokens.note(frame, last, !choices.is_empty());
        if frame["metrics"].as_object().is_some_and(|metrics| !metrics.is_empty()) {
            self.figures = frame["metrics"].clone();
        }
        Ok(())
    }

    fn piece(
        &mut self,
        index: u64,
        choice: &Value,
        said: &Value,
        is_audio: bool,
        at: Option<Duration>,
    ) -> Result<(), Failure> {
        let draft = self.choices.entry(index).or_default();
        match choice["finish_reason"].as_str() {
            None | Some("") => {}
            Some(reason @ ("error" | "abort" | "cancelled" | "content_filter")) => {
                return Err(hidden_error(&format!("the finish reason is `{reason}`")));
            }
            Some(reason) => {
                draft.finish_reason = Some(reason.to_owned());
                self.last_finished = index;
                self.finished = self.finished.or(at);
            }
        }
        let audio = match said["content"].as_str() {
            Some(content) if is_audio => Some(content),
            _ => said["audio"]["data"].as_str(),
        };
        if let Some(audio) = audio.filter(|audio| !audio.is_empty()) {
            draft.has_media = true;
            self.first_sound = self.first_sound.or(at);
            let before = self.sound.len();
            self.add_sound(audio, &choice["audio_metadata"])?;
            if let Some(at) = at {
                self.playback.add(at, self.sound.len() - before);
            }
            return Ok(());
        }
        for part in said["content"].as_array().into_iter().flatten() {
            if let Some((_, picture)) = part["image_url"]["url"].as_str().and_then(|url| url.split_once(";base64,")) {
                draft.has_media = true;
                self.pictures.push(picture.to_owned());
            }
        }
        for piece in said["tool_calls"].as_array().into_iter().flatten() {
            self.call_form.note(piece, at.is_some());
        }
        // A plain completion has its text in the choice itself.
        let added = if said.is_null() { draft.add_text(&choice["text"]) } else { draft.add(said)? };
        self.note_text(index, added, at);
        Ok(())
    }

    /// Notes that a choice has got so many bytes of text.
    fn note_text(&mut self, index: u64, added: usize, at: Option<Duration>) {
        self.text_bytes += added;
        let Some(at) = at else { return };
        if added == 0 {
            return;
        }
        let draft = self.choices.entry(index).or_default();
        if let Some(span) = draft.span
            && self.gaps_us.len() < MAX_GAPS
        {
            self.gaps_us.push(u32::try_from((at - span.last).as_micros()).unwrap_or(u32::MAX));
        }
        draft.span.get_or_insert(TextSpan { first: at, last: at }).last = at;
        if self.first_content.is_none() && !draft.answer.trim_start().is_empty() {
            self.first_content = Some(at);
        }
    }

    /// Adds a piece of sound. Each is encoded on its own, so a WAV's header is taken off before the samples are joined.
    fn add_sound(&mut self, audio: &str, about: &Value) -> Result<(), Failure> {
        let bytes =
            BASE64.decode(audio).map_err(|error| protocol(format!("a piece of audio is not base64: {error}")))?;
        let rate = about["sample_rate_hz"].as_u64();
        let is_raw = self.sound_is_raw || about["format"].as_str().is_some_and(|format| format.starts_with("pcm"));
        let channels = about["channels"].as_u64().unwrap_or(1);
        let raw = is_raw.then(|| (Format::pcm16(rate.unwrap_or(24000) as u32, channels as u16), &bytes[..]));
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

    fn texts(&self) -> impl Iterator<Item = &ChoiceDraft> {
        self.choices.values().filter(|choice| choice.has_text() || !choice.has_media)
    }

    fn output_tokens(&self) -> Option<(f64, &'static str)> {
        self.tokens.output(self.texts().count())
    }

    /// How long each choice took from its first token to its last, if the frames show that.
    fn writing_times(&self) -> Option<Vec<Duration>> {
        let has_calls = self.choices.values().any(ChoiceDraft::has_calls);
        // A reply in one frame shows nothing of the pace of its tokens. Some parsers always send a call that way.
        if self.gaps_us.is_empty() && !has_calls {
            return None;
        }
        // The finish reason waits for any sound, and on SGLang for the other choices.
        let is_one_text = self.choices.len() == 1 && !self.choices.values().any(|choice| choice.has_media);
        if self.opens_with_first_token
            && is_one_text
            && let Some((first, last)) = self.first_frame.zip(self.finished)
        {
            return Some(vec![last.saturating_sub(first)]);
        }
        // A call's markup and hidden reasoning are counted as tokens, but come before or after all the text.
        let hides_reasoning = self.tokens.counts_reasoning && !self.choices.values().any(ChoiceDraft::has_reasoning);
        if has_calls || hides_reasoning {
            return None;
        }
        Some(self.texts().filter_map(|choice| choice.span).map(|span| span.last - span.first).collect())
    }

    /// The mean time of a token after the first. Choices are written side by side, so their times are added up.
    fn time_per_token(&self) -> Option<f64> {
        let times = self.writing_times()?;
        let total: Duration = times.iter().sum();
        let (tokens, _) = self.output_tokens()?;
        let later_tokens = tokens - times.len() as f64;
        (later_tokens > 0.0).then(|| total.as_secs_f64() / later_tokens)
    }

    pub fn read(mut self, sound: &[u8], facts: &mut ReplyFacts) -> Result<(), Failure> {
        let first_token = self.choices.values().filter_map(|choice| choice.span).map(|span| span.first).min();
        for (name, time) in [
            (metric::TTFT_S, first_token),
            (metric::FIRST_CONTENT_S, self.first_content),
            (metric::FIRST_AUDIO_S, self.first_sound),
        ] {
            facts.note(name, time.map(|time| time.as_secs_f64()));
        }
        facts.note(metric::TPOT_S, self.time_per_token());
        facts.note_tokens(self.output_tokens());
        facts.note(metric::INPUT_TOKENS, self.tokens.input);
        facts.note(metric::CACHED_TOKENS, self.tokens.cached);
        let (drafted, accepted) = self.tokens.drafts().unzip();
        facts.note(metric::DRAFTED_TOKENS, drafted);
        facts.note(metric::ACCEPTED_TOKENS, accepted);
        facts.note_servers_figures(&self.figures);
        if facts.is_for_a_test {
            self.call_form.check()?;
            facts.note(TEXT_FRAMES, first_token.map(|_| self.gaps_us.len() as f64 + 1.0));
            facts.note(TOTAL_TOKENS, self.tokens.total);
        }
        facts.gaps_us = self.gaps_us;

        let call_bytes: usize = self.choices.values().map(ChoiceDraft::bytes_of_calls).sum();
        if call_bytes > MAX_INLINE_BYTES {
            return Err(protocol("the reply has over 1 MiB of tool calls; lower `max_tokens`"));
        }
        let text_bytes: usize = self.choices.values().map(ChoiceDraft::bytes_of_text).sum();
        let fits = call_bytes + text_bytes <= MAX_INLINE_BYTES;
        if facts.is_history && !fits {
            return Err(protocol("the reply is over 1 MiB, too long for a later turn; lower `max_tokens`"));
        }
        let inline = fits && (facts.is_for_a_test || facts.is_history || !facts.keeps());
        if self.choices.is_empty() {
            self.choices.insert(0, ChoiceDraft::default());
        }
        for choice in self.choices.into_values().filter(|choice| choice.has_text() || !choice.has_media) {
            choice.store(inline, facts)?;
        }
        if !sound.is_empty() {
            facts.note(metric::AUDIO_S, self.sound_s);
            facts.sound(sound, self.sound_format)?;
            facts.note_underrun(&self.playback);
        }
        self.pictures.iter().try_for_each(|picture| {
            facts.output(Medium::Image, base64::read::DecoderReader::new(picture.as_bytes(), &BASE64))
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn parse<'a>(chunks: impl IntoIterator<Item = &'a [u8]>) -> Result<Transcript, Failure> {
        let mut events = sse::Events::default();
        let mut transcript = Transcript::new(None);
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
                (&whole.choices[&0].answer, whole.output_tokens(), whole.is_complete()),
                (&words.concat(), Some((20.0, "usage.completion_tokens")), true)
            );
            assert_eq!(parse(bytes.chunks(1)).unwrap(), whole);
            for at in 0..bytes.len() {
                assert_eq!(parse([&bytes[..at], &bytes[at..]]).unwrap(), whole);
            }
        }
    }

    #[test]
    fn a_text_frame_reads_as_the_general_reader_would_read_it() {
        let mut rng = fastrand::Rng::with_seed(14);
        let values =
            [json!(null), json!(""), json!(" "), json!("a"), json!("é\n\""), json!("error"), json!(1), json!({})];
        let mut some_of = |keys: &[&str]| {
            let picks = Vec::from_iter(keys.iter().map(|&key| (key, values.get(rng.usize(..4 * values.len())))));
            Value::from_iter(picks.into_iter().filter_map(|(key, value)| Some((key, value?.clone()))))
        };
        let mut text_frames = 0;
        for _ in 0..500 {
            let mut quick = Transcript { reads_logprobs: true, ..Transcript::default() };
            let mut general = Transcript { reads_logprobs: true, ..Transcript::default() };
            for at in (0..8).map(Duration::from_secs) {
                let mut choice = some_of(&["index", "text", "finish_reason", "logprobs"]);
                if at.as_secs() % 4 != 0 {
                    choice["delta"] = some_of(&["role", "content", "reasoning", "reasoning_content", "tool_calls"]);
                }
                let mut frame = some_of(&["id", "object", "usage", "error"]);
                frame["choices"] = json!([choice]);
                let data = frame.to_string().into_bytes();
                text_frames += usize::from(TextFrame::read(&data).is_some());
                assert_eq!(quick.event(data.clone(), at), general.any_frame(data, at), "{frame}");
                assert_eq!(quick, general, "{frame}");
            }
        }
        assert!(text_frames > 500, "{text_frames}");
    }

    #[test]
    fn tokens_come_from_the_best_counter_and_never_from_an_audio_stage() {
        let tokens = |frames: &[Value]| parse([&stream(frames, "\n")[..]]).unwrap().output_tokens();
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

    fn piece(index: u64, delta: Value, finish_reason: Option<&str>) -> Value {
        json!({ "choices": [{ "index": index, "delta": delta, "finish_reason": finish_reason }] })
    }

    fn outputs(frames: &[Value]) -> ReplyFacts {
        let mut facts = ReplyFacts::new(None, Box::leak(Box::new(crate::os::mask::Masker::new([]))));
        parse([&stream(frames, "\n")[..]]).unwrap().read(&[], &mut facts).unwrap();
        facts
    }

    #[test]
    fn interleaved_choices_come_apart_and_their_tokens_add_up_however_they_are_counted() {
        let mut rng = fastrand::Rng::with_seed(13);
        for round in 0..200 {
            let choices = rng.u64(1..5);
            let counts_each = round % 2 == 0;
            let mut pieces: Vec<u64> = (0..choices).flat_map(|index| vec![index; rng.usize(1..6)]).collect();
            rng.shuffle(&mut pieces);
            let length = |index: u64| pieces.iter().filter(|&&own| own == index).count();
            let usage = |count: usize| json!({ "choices": [], "usage": { "completion_tokens": count } });
            let mut frames = Vec::new();
            for (at, &index) in pieces.iter().enumerate() {
                frames.push(piece(index, json!({ "content": index.to_string() }), None));
                if !pieces[at + 1..].contains(&index) {
                    frames.push(piece(index, json!({}), Some("stop")));
                    frames.extend(counts_each.then(|| usage(length(index))));
                }
            }
            frames.extend((!counts_each).then(|| usage(pieces.len())));
            let facts = outputs(&frames);
            let answers = facts.outputs.iter().map(|output| output.choice.clone().unwrap().answer.unwrap());
            assert!(answers.eq((0..choices).map(|index| index.to_string().repeat(length(index)))));
            assert_eq!(facts.metrics["output_tokens"], pieces.len() as f64);
        }
    }

    #[test]
    fn one_choices_count_is_never_taken_for_the_whole_replys() {
        let choices = [0, 1].map(|index| json!({ "index": index, "message": { "content": "a b" } }));
        let tokens = |reply: Value| {
            let mut transcript = Transcript::new(None);
            transcript.whole(&reply).unwrap();
            transcript.output_tokens().map(|(count, _)| count)
        };
        assert_eq!(tokens(json!({ "choices": choices, "usage": { "completion_tokens": 4 } })), Some(4.0));
        let llama = json!({ "choices": choices, "usage": { "completion_tokens": 2 }, "timings": { "predicted_n": 2 } });
        assert_eq!(tokens(llama), None);
    }

    #[test]
    fn tool_calls_are_joined_by_index_and_parted_by_id() {
        let call = |call: Value| piece(0, json!({ "tool_calls": [call] }), None);
        let facts = outputs(&[
            piece(0, json!({ "reasoning_content": "Hmm." }), None),
            call(json!({ "index": 0, "id": "a", "function": { "name": "first", "arguments": "{\"x\"" } })),
            call(json!({ "index": 1, "id": "b", "function": { "name": "second", "arguments": { "y": 2 } } })),
            call(json!({ "index": 0, "function": { "name": "first", "arguments": ":1}" } })),
            call(json!({ "index": 0, "id": "c", "function": { "name": "first", "arguments": "{}" } })),
        ]);
        let choice = facts.outputs[0].choice.as_ref().unwrap();
        let calls: Vec<String> = choice.tool_calls.iter().map(|call| call.name.clone() + &call.arguments).collect();
        assert_eq!(calls, ["first{\"x\":1}", "second{\"y\":2}", "first{}"]);
        assert_eq!((facts.outputs[0].bytes, choice.reasoning_bytes), (0, Some(4)));
    }

    /// The time per token of a reply of 11 tokens, the first at 1 s and the last at 11 s, with these frames between.
    fn time_per_token(opens_with_first_token: bool, frames: &[(u64, Value)]) -> Option<f64> {
        let mut transcript = Transcript { opens_with_first_token, ..Transcript::new(None) };
        let role = (1, piece(0, json!({ "role": "assistant", "content": "" }), None));
        let end = (11, json!({ "choices": [{ "finish_reason": "stop" }], "usage": { "completion_tokens": 11 } }));
        for (seconds, frame) in [&role].into_iter().chain(frames).chain([&end]) {
            transcript.event(frame.to_string().into_bytes(), Duration::from_secs(*seconds)).unwrap();
        }
        transcript.time_per_token()
    }

    #[test]
    fn tokens_that_a_server_holds_back_are_timed_right_or_not_at_all() {
        let call = |function: Value| piece(0, json!({ "tool_calls": [{ "index": 0, "function": function }] }), None);
        let in_pieces = [(5, call(json!({ "name": "f" }))), (9, call(json!({ "arguments": "{}" })))];
        let whole = [(10, call(json!({ "name": "f", "arguments": "{}" })))];
        let thought = json!({ "usage": { "completion_tokens_details": { "reasoning_tokens": 8 } } });
        let hidden_reasoning = [(9, text("It is")), (10, text(" 4.")), (10, thought)];
        for frames in [&in_pieces[..], &whole, &hidden_reasoning] {
            assert_eq!(time_per_token(true, frames), Some(1.0));
            assert_eq!(time_per_token(false, frames), None);
        }
    }

    #[test]
    fn plain_text_is_timed_on_any_server_unless_it_came_in_one_frame() {
        for opens_with_first_token in [true, false] {
            assert_eq!(time_per_token(opens_with_first_token, &[(1, text("a")), (11, text("b"))]), Some(1.0));
            assert_eq!(time_per_token(opens_with_first_token, &[(11, text("ab"))]), None);
        }
    }

    #[test]
    fn an_unkept_reply_has_its_text_inline_up_to_the_limit() {
        let inline = |answer_bytes: usize| {
            let thought = piece(0, json!({ "reasoning_content": "Hmm." }), None);
            let facts = outputs(&[thought, text(&"a".repeat(answer_bytes))]);
            let choice = facts.outputs[0].choice.clone().unwrap();
            (choice.answer.map(|answer| answer.len()), choice.reasoning)
        };
        assert_eq!(inline(MAX_INLINE_BYTES - 4), (Some(MAX_INLINE_BYTES - 4), Some("Hmm.".into())));
        assert_eq!(inline(MAX_INLINE_BYTES - 3), (None, None));
    }

    #[test]
    fn an_error_in_any_servers_shape_fails_the_stream_with_its_message() {
        for error in [
            "error: {\"code\":400,\"message\":\"too long\"}",
            "error: too long",
            "event: error\ndata: {\"message\":\"too long\"}",
            "data: {\"object\":\"error\",\"message\":\"too long\"}",
            "data: {\"error\":\"too long\"}",
        ] {
            let stream = format!("data: {}\n\n{error}\n\ndata: [DONE]\n\n", text("Some"));
            assert_eq!(parse([stream.as_bytes()]).unwrap_err(), hidden_error("too long"), "{error}");
        }
    }
}
