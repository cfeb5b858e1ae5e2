//! The kinds of case. Each is a [`Workload`]: it sends one request, and leaves the reply to be read later.

mod audio;
mod calibration;
mod chat;
mod choices;
mod client;
mod drawing;
mod embedding;
mod fallbacks;
mod history;
mod identity;
mod image;
mod json;
mod logprobs;
mod playback;
mod pool;
pub mod replay;
mod request;
mod sink;
pub mod sse;
mod text_frame;
pub mod tls;
mod tokens;
mod traffic;
pub mod transcript;
mod video;
pub mod wav;

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use base64::Engine;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use bytes::Bytes;
use futures_util::future::{BoxFuture, LocalBoxFuture};
use reqwest::multipart::Part;
use serde_json::{Map, Value};
use valctl_proto::event::{Adjustments, Choice, Failure, FailureKind, Identity, Medium, Output};
use valctl_proto::job::{Case, Kind, PromptAndSeed, param_text};
use valctl_proto::word::Word;
use valctl_proto::{Metrics, file_type, metric};

use crate::os::mask::Masker;
use crate::state::artifact;
use crate::state::layout::RunDir;
use client::Reply;
pub use client::{Access, Client, NoStatus};
pub use identity::identify;
use playback::Playback;
use request::{Field, Request};

const MAX_INPUT: u64 = 256 << 20;
/// For all of a case's files, which the runner holds in memory.
const MAX_INPUTS: u64 = 2 << 30;
const MAX_OUTPUTS: usize = 1000;
const BASE64: GeneralPurpose = GeneralPurpose::new(
    &base64::alphabet::STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

pub trait Workload: Send + Sync {
    /// What is sent for a sample, as things stand.
    fn request(&self, sample: &SampleRequest) -> Request;

    /// How its requests have been fitted to the server so far, if they have.
    fn adjustments(&self) -> Option<Adjustments> {
        None
    }

    /// The timed part of a sample. It decodes nothing that it does not need in order to go on.
    fn send<'a>(&'a self, client: &'a Client, sample: &'a SampleRequest) -> BoxFuture<'a, Result<Answer, Failure>>;

    /// Finds out how to make prompts of the case's length. Its own requests take numbers from `first_unique` on.
    fn calibrate<'a>(&'a mut self, _client: &'a Client, _first_unique: u64) -> LocalBoxFuture<'a, ()> {
        Box::pin(async {})
    }

    /// Waits for the tidying that earlier samples began on the server, which is not timed.
    fn settle(&self) -> LocalBoxFuture<'_, ()> {
        Box::pin(async {})
    }
}

pub async fn prepare<'c>(
    case: &'c Case,
    inputs: Inputs,
    client: &Client,
    identity: &Identity,
) -> Result<Box<dyn Workload + 'c>> {
    Ok(match case.kind {
        Kind::Image | Kind::Edit => Box::new(image::Image { case, inputs }),
        Kind::Video => Box::new(video::Video::new(case, inputs, client).await),
        Kind::Chat | Kind::Completion => Box::new(chat::Chat::new(case, inputs, identity)),
        Kind::Speech | Kind::Audio => Box::new(audio::Audio { case, inputs }),
        Kind::Embedding => Box::new(embedding::Embedding { case, inputs, model: identity.models.first().cloned() }),
        Kind::Command | Kind::Conformance => bail!("a `{}` case has no one kind of request", case.kind),
    })
}

/// Which of a case's requests to send.
#[derive(Clone, Default)]
pub struct SampleRequest {
    pub draw: PromptAndSeed,
    pub warmup: bool,
    /// The number of its prompt, in a case that makes each one unique.
    pub unique: Option<u64>,
    /// The replies to the earlier turns of its conversation.
    pub replies: Vec<Choice>,
}

impl SampleRequest {
    /// The request's fields: `defaults`, overridden by the case's, with this sample's prompt and seed.
    fn fields(&self, case: &Case, defaults: &[(&str, Value)]) -> Map<String, Value> {
        let mut fields: Map<String, Value> =
            defaults.iter().map(|(name, value)| (name.to_string(), value.clone())).collect();
        fields.extend(case.row_params(self.draw));
        fields.extend(case.params.clone());
        fields.extend(case.prompt(self.draw).map(|prompt| (case.kind.prompt_field().to_owned(), prompt.into())));
        fields.extend(case.seed(self.draw).map(|seed| ("seed".to_owned(), seed.into())));
        fields
    }
}

type Reader = Box<dyn FnOnce(&mut ReplyFacts) -> Result<(), Failure> + Send>;

/// A reply that has arrived in full.
pub struct Answer {
    latency: Duration,
    pub bytes: u64,
    pub resent: bool,
    reader: Reader,
}

impl Answer {
    fn new(
        reply: &Reply,
        latency: Duration,
        reader: impl FnOnce(&mut ReplyFacts) -> Result<(), Failure> + Send + 'static,
    ) -> Self {
        Answer { latency, bytes: reply.bytes, resent: reply.resent, reader: Box::new(reader) }
    }

    pub fn read(self, mut facts: ReplyFacts) -> (ReplyFacts, Option<Failure>) {
        facts.note(metric::LATENCY_S, Some(self.latency.as_secs_f64()));
        let failure = (self.reader)(&mut facts).err();
        (facts, failure)
    }
}

/// What is kept of a reply.
#[derive(Clone, Copy, PartialEq)]
pub enum Keep {
    /// Only its text, in the journal.
    Text,
    Files,
    /// Both, and the counts that only conformance tests look at.
    Everything,
}

/// What was found in a reply.
pub struct ReplyFacts {
    /// Where outputs are stored, if this sample's are kept.
    store: Option<&'static RunDir>,
    masker: &'static Masker,
    /// Whether [everything](Keep::Everything) is kept.
    pub is_for_a_test: bool,
    /// Whether a later turn is sent with this reply, so that the journal needs its text and its calls' ids.
    pub is_history: bool,
    pub metrics: Metrics,
    pub gaps_us: Vec<u32>,
    pub tokens_source: Option<String>,
    pub outputs: Vec<Output>,
    pub disk_error: Option<io::Error>,
}

impl ReplyFacts {
    pub fn new(store: Option<&'static RunDir>, masker: &'static Masker) -> Self {
        ReplyFacts {
            store,
            masker,
            is_for_a_test: false,
            is_history: false,
            metrics: Metrics::new(),
            gaps_us: Vec::new(),
            tokens_source: None,
            outputs: Vec::new(),
            disk_error: None,
        }
    }

    pub fn keeps(&self) -> bool {
        self.store.is_some()
    }

    fn note(&mut self, name: &str, value: Option<f64>) {
        self.metrics.extend(value.filter(|value| value.is_finite()).map(|value| (name.to_owned(), value)));
    }

    /// Notes the underrun of the sound that has just been taken, if its length is known.
    fn note_underrun(&mut self, playback: &Playback) {
        let audio_s = self.metrics.get(metric::AUDIO_S);
        self.note(metric::UNDERRUN_S, audio_s.and_then(|&audio_s| playback.underrun_s(audio_s)));
    }

    /// Notes the output's tokens and the counter that gave them. A count of zero means that the server does not count.
    fn note_tokens(&mut self, counted: Option<(f64, &str)>) {
        let (count, source) = counted.filter(|(count, _)| *count > 0.0).unzip();
        self.note(metric::OUTPUT_TOKENS, count);
        self.tokens_source = source.map(str::to_owned);
    }

    /// What the server says of its own work, from vLLM-Omni's `metrics` object or the top level of a reply.
    /// Servers write 0 for what does not apply.
    fn note_servers_figures(&mut self, figures: &Value) {
        let positive = |value: &Value| value.as_f64().filter(|&number| number > 0.0);
        let durations = figures["stage_durations"].as_object().into_iter().flatten();
        let stages = durations.filter(|(name, _)| name.starts_with("stage_") && name.ends_with("_gen_ms"));
        let gen_ms = stages.filter_map(|(_, ms)| positive(ms)).reduce(|a, b| a + b);
        let stages = figures["stage_metrics"].as_object().into_iter().flatten();
        let step_ms = stages.filter_map(|(_, stage)| positive(&stage["denoise_step_latency_ms"])).next_back();
        self.note(metric::SERVER_GEN_S, gen_ms.map(|ms| ms / 1000.0).or(positive(&figures["inference_time_s"])));
        self.note(metric::QUEUE_WAIT_S, figures["stage_durations"]["queue_wait_ms"].as_f64().map(|ms| ms / 1000.0));
        self.note(metric::STEP_S, step_ms.map(|ms| ms / 1000.0));
        self.note(metric::SERVER_PEAK_MIB, positive(&figures["peak_memory_mb"]));
    }

    /// Stores the content if this sample's is kept, and measures it either way. Gives nothing if the disk failed.
    fn take(&mut self, medium: Medium, mut content: impl Read) -> Result<Option<Output>, Failure> {
        let unkept = |bytes| Output { medium, bytes, sha256: None, choice: None };
        let stored = match self.store {
            Some(run) => artifact::store(run, medium, content),
            None => io::copy(&mut content, &mut io::sink()).map(unkept),
        };
        match stored {
            Ok(output) => Ok(Some(output)),
            Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                Err(protocol(format!("an output is not base64: {error}")))
            }
            Err(error) => {
                self.disk_error = Some(error);
                Ok(None)
            }
        }
    }

    fn output(&mut self, medium: Medium, content: impl Read) -> Result<(), Failure> {
        if self.outputs.len() >= MAX_OUTPUTS {
            return Err(protocol(format!("the reply has over {MAX_OUTPUTS} outputs")));
        }
        let output = self.take(medium, content)?;
        self.outputs.extend(output);
        Ok(())
    }
}

fn protocol(message: impl Into<String>) -> Failure {
    Failure::new(FailureKind::Protocol, message)
}

#[derive(Clone)]
pub struct Input {
    pub name: String,
    pub bytes: Bytes,
}

impl Input {
    pub fn media_type(&self) -> &'static str {
        let extension = self.name.rsplit('.').next().unwrap_or_default();
        match file_type::of(extension) {
            // WebM holds sound as often as video, so the server is left to find out which.
            Some(known) if known.extension != "webm" => known.media_type,
            _ => file_type::UNKNOWN,
        }
    }

    fn part(&self) -> Part {
        let part = Part::stream_with_length(self.bytes.clone(), self.bytes.len() as u64).file_name(self.name.clone());
        part.mime_str(self.media_type()).expect("the table's media types are valid")
    }
}

/// A case's files, read once before its first request.
#[derive(Default)]
pub struct Inputs {
    images: Vec<Input>,
    files: BTreeMap<String, Input>,
    /// All the inputs of each row that has some of its own, by the prompt's index.
    rows: BTreeMap<u32, Inputs>,
}

impl Inputs {
    pub fn read(case: &Case, locate: impl Fn(&Word) -> PathBuf) -> Result<Self> {
        Inputs::of(case, |word| {
            let path = locate(word);
            let unreadable = || format!("cannot read the input {} on the host", path.display());
            let facts = path.metadata().with_context(unreadable)?;
            ensure!(
                facts.is_file() && facts.len() <= MAX_INPUT,
                "the input {} is not a file of at most 256 MiB",
                path.display()
            );
            let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
            Ok(Input { name, bytes: std::fs::read(&path).with_context(unreadable)?.into() })
        })
    }

    /// Reads each file once, however many rows have it.
    pub fn of(case: &Case, read: impl Fn(&Word) -> Result<Input>) -> Result<Self> {
        let mut known: BTreeMap<String, Input> = BTreeMap::new();
        let mut bytes = 0;
        let mut read_once = |word: &Word| -> Result<Input> {
            if let Some(input) = known.get(&word.shown()) {
                return Ok(input.clone());
            }
            let input = read(word)?;
            bytes += input.bytes.len() as u64;
            ensure!(bytes <= MAX_INPUTS, "the case's inputs are over 2 GiB together; lower `requests`");
            known.insert(word.shown(), input.clone());
            Ok(input)
        };
        let mut named_by = |case: &Case| -> Result<Self> {
            let images = case.images.iter().map(&mut read_once).collect::<Result<_>>()?;
            let files = case.files.iter().map(|(field, word)| Ok((field.clone(), read_once(word)?)));
            Ok(Inputs { images, files: files.collect::<Result<_>>()?, rows: BTreeMap::new() })
        };
        let mut inputs = named_by(case)?;
        for (&prompt, _) in case.rows.iter().filter(|(_, row)| !row.images.is_empty() || !row.files.is_empty()) {
            inputs.rows.insert(prompt, named_by(&case.for_row(PromptAndSeed { prompt, seed: 0 }))?);
        }
        Ok(inputs)
    }

    /// Those that a request carries.
    fn for_row(&self, sample: &SampleRequest) -> &Self {
        self.rows.get(&sample.draw.prompt).unwrap_or(self)
    }

    /// A disc of this colour, or nothing.
    pub fn drawn(colour: Option<[u8; 3]>) -> Result<Self> {
        let file = colour.map(drawing::disc).transpose()?;
        let images = Vec::from_iter(file.map(|file| Input { name: "disc.png".into(), bytes: file.into() }));
        Ok(Inputs { images, ..Inputs::default() })
    }

    /// A multipart body: the fields as text, then each image under each of `image_fields`, then the other files.
    fn form(&self, fields: Map<String, Value>, image_fields: &[&'static str]) -> Vec<(String, Field)> {
        let mut form = Vec::from_iter(fields.into_iter().map(|(name, value)| (name, Field::Text(param_text(&value)))));
        for field in image_fields {
            form.extend(self.images.iter().map(|image| (field.to_string(), Field::File(image.clone()))));
        }
        form.extend(self.files.iter().map(|(field, file)| (field.clone(), Field::File(file.clone()))));
        form
    }

    /// A JSON body: the fields, with each file as a `data:` URL.
    fn json(&self, mut fields: Map<String, Value>) -> Value {
        fields.extend(self.files.iter().map(|(field, file)| (field.clone(), data_url(file).into())));
        fields.into()
    }
}

fn data_url(input: &Input) -> String {
    format!("data:{};base64,{}", input.media_type(), BASE64.encode(&input.bytes))
}
