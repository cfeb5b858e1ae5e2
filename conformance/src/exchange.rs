//! A question with the server's reply.

use valctl_proto::conformance::Question;
use valctl_proto::event::{Choice, Failure, FailureKind, Medium, Sample};
use valctl_proto::job::param_text;
use valctl_proto::{metric, recall};

use crate::asker::AT_ONCE;
use crate::conclusion::{Conclusion, Judged, TestOutcome, undecided, unsupported};
use crate::markup::{has_reasoning_tags, without_reasoning};

/// How servers that answer 500 for it say that they do not do something.
const REFUSALS: [&str; 7] =
    ["not support", "n't support", "requires --", "not enabled", "not implemented", "is not a multi", "missing data"];
/// A refusal names what it refuses. A crash, such as "CUDA error: operation not supported", does not.
const FEATURES: [&str; 16] = [
    "image",
    "vision",
    "modal",
    "edit",
    "tool",
    "function call",
    "schema",
    "format",
    "grammar",
    "stream",
    "seed",
    "stop",
    "choice",
    "batch",
    "param",
    "model",
];
/// How a 503 says that the server has too much to do.
const BUSY: [&str; 9] = ["busy", "overload", "loading", "capacity", "queue", "slot", "limit", "too many", "try again"];
const LENGTH: [&str; 4] = ["context", "length", "too long", "tokens"];
const CRASHES: [&str; 2] = ["memory", "cuda"];
const QUOTED_CHARS: usize = 100;
/// The fields that say most about a request, where a message has room for only a few.
const TELLING_FIELDS: [&str; 6] = ["stream", "max_tokens", "stop", "seed", "n", "size"];

#[derive(Clone, Debug)]
pub struct Exchange {
    /// The sample's number in the run's results. It is 0 on the host.
    pub id: u64,
    pub question: Question,
    pub sample: Sample,
    /// What the rules for garbage saw in the reply, if no sound model would give it. It is absent on the host.
    pub garbage: Option<String>,
    /// What they saw that a sound model gives now and then, such as salad. It is absent on the host.
    pub flaw: Option<String>,
}

/// The start of a text, in quotes and on one line.
pub fn quoted(text: &str) -> String {
    let start: String = text.chars().take(QUOTED_CHARS).collect();
    let ellipsis = if start.len() < text.len() { "…" } else { "" };
    format!("\"{}{ellipsis}\"", start.replace('\n', "\\n"))
}

impl Exchange {
    pub fn new(question: Question, sample: Sample) -> Self {
        Exchange { id: 0, question, sample, garbage: None, flaw: None }
    }

    pub fn error(&self) -> Option<&Failure> {
        self.sample.error.as_ref()
    }

    pub fn figure(&self, name: &str) -> Option<f64> {
        self.sample.metrics.get(name).copied()
    }

    pub fn input_tokens(&self) -> Option<f64> {
        self.figure(metric::INPUT_TOKENS)
    }

    pub fn output_tokens(&self) -> Option<f64> {
        self.figure(metric::OUTPUT_TOKENS)
    }

    pub fn seconds(&self) -> f64 {
        self.sample.done_us.saturating_sub(self.sample.sent_us) as f64 / 1e6
    }

    pub fn choices(&self) -> impl Iterator<Item = &Choice> {
        self.sample.outputs.iter().filter_map(|output| output.choice.as_deref())
    }

    /// The digests of the reply's files of this medium.
    pub fn files(&self, medium: Medium) -> Vec<&str> {
        let outputs = self.sample.outputs.iter().filter(|output| output.medium == medium);
        outputs.filter_map(|output| output.sha256.as_deref()).collect()
    }

    /// The first choice's `content`, as it came.
    pub fn content(&self) -> &str {
        self.choices().next().and_then(|choice| choice.answer.as_deref()).unwrap_or_default()
    }

    /// The reasoning that the server kept apart from the content.
    pub fn reasoning(&self) -> &str {
        self.choices().next().and_then(|choice| choice.reasoning.as_deref()).unwrap_or_default()
    }

    pub fn has_reasoning_tags(&self) -> bool {
        has_reasoning_tags(self.content())
    }

    pub fn shows_reasoning(&self) -> bool {
        !self.reasoning().is_empty() || self.has_reasoning_tags()
    }

    /// The content, without any reasoning that the server left in it.
    pub fn answer(&self) -> &str {
        without_reasoning(self.content()).trim()
    }

    /// All that the model wrote: its reasoning, and then the content.
    pub fn written(&self) -> String {
        format!("{}{}", self.reasoning().trim(), self.content().trim())
    }

    pub fn finish_reason(&self) -> &str {
        self.choices().next().and_then(|choice| choice.finish_reason.as_deref()).unwrap_or_default()
    }

    /// Whether `max_tokens` ended the reply, by the server's word or by its count.
    pub fn was_cut(&self) -> bool {
        let limit = self.question.field("max_tokens").as_f64();
        self.finish_reason() == "length" || (limit.is_some() && self.output_tokens() >= limit)
    }

    /// Whether the answer has the expected word or code. An echo of the prompt does not count.
    pub fn is_right(&self) -> bool {
        let Some(expected) = &self.question.expected else { return false };
        let answer = self.answer().replace(self.question.prompt(), " ").to_lowercase();
        let has = |wanted: &str| answer.split(|c: char| !c.is_alphanumeric()).any(|word| word == wanted);
        expected.to_lowercase().split('|').any(has)
            || expected.parse().is_ok_and(|code| recall::has_code(&answer, code))
    }

    /// Whether even a sound model may give garbage here. A weak one that tries to repeat an emoji writes stray bytes.
    pub fn may_be_garbled(&self) -> bool {
        !self.question.prompt().is_ascii()
    }

    /// Whether the server answered with an error that has one of these words.
    fn error_says(&self, any_of: &[&str]) -> bool {
        let Some(error) = self.error().filter(|error| error.kind == FailureKind::Http) else { return false };
        let message = error.message.to_lowercase();
        any_of.iter().any(|words| message.contains(words))
    }

    /// Whether the server shed the request as one too many, which is no fault.
    pub fn was_shed(&self) -> bool {
        match self.error().and_then(|error| error.status) {
            Some(429) => true,
            Some(503) => self.question.step == AT_ONCE || self.error_says(&BUSY),
            _ => false,
        }
    }

    /// Whether the server said that it does not do this. llama.cpp and Ollama say so with a 500.
    pub fn was_refused(&self) -> bool {
        let Some(error) = self.error().filter(|error| error.kind == FailureKind::Http) else { return false };
        let says_so = self.error_says(&REFUSALS) && self.error_says(&FEATURES) && !self.error_says(&CRASHES);
        !self.was_shed() && (error.is_rejection() || error.status == Some(501) || says_so)
    }

    /// Whether the server refused a long prompt. Some do so with a 500, or in a stream, and then name the length.
    pub fn was_too_long(&self) -> bool {
        let names_the_length = self.error_says(&LENGTH) && !self.error_says(&CRASHES);
        self.question.haystack.is_some() && !self.was_shed() && (self.was_refused() || names_the_length)
    }

    /// Itself if the request got a reply, and otherwise what the error means for the test.
    pub fn replied(&self) -> Judged<&Self> {
        match self.error() {
            None => Ok(self),
            Some(error) if self.was_shed() => undecided(format!("the server was busy: {}", quoted(&error.message))),
            Some(error) if self.was_refused() => unsupported(format!("refused: {}", quoted(&error.message))),
            Some(_) => self.fail("a request failed", "a reply"),
        }
    }

    /// The request in a few words.
    pub fn request(&self) -> String {
        let question = &self.question;
        let mut text = match question.field("input").as_array() {
            Some(batch) => format!("a batch of {}", batch.len()),
            None => quoted(question.prompt()),
        };
        if let Some(haystack) = question.haystack {
            text += &format!(" after {} words with the code {}", haystack.words, haystack.code);
        }
        if let Some([red, green, blue]) = question.picture {
            text += &format!(" with a picture in #{red:02x}{green:02x}{blue:02x}");
        }
        let given = TELLING_FIELDS.iter().filter(|name| !question.field(name).is_null());
        let fields = Vec::from_iter(given.map(|name| format!("{name}={}", param_text(question.field(name)))));
        if fields.is_empty() { text } else { format!("{text} ({})", fields.join(", ")) }
    }

    /// Fails the test on this exchange, and quotes its reply.
    pub fn fail<T>(&self, cause: impl AsRef<str>, expected: impl AsRef<str>) -> Judged<T> {
        let calls = self.choices().flat_map(|choice| &choice.tool_calls);
        let calls: String = calls.map(|call| format!("{}({})", call.name, call.arguments)).collect();
        let said = self.content().trim().to_owned() + &calls;
        let got = match self.error() {
            Some(error) => quoted(&error.message),
            None if said.is_empty() && self.shows_reasoning() => {
                format!("only the reasoning {}", quoted(self.reasoning()))
            }
            None => quoted(&said),
        };
        self.fail_with(cause, expected, got)
    }

    /// Fails the test on this exchange, with the request, what was expected and what came.
    pub fn fail_with<T>(&self, cause: impl AsRef<str>, expected: impl AsRef<str>, got: impl AsRef<str>) -> Judged<T> {
        let message = format!(
            "{}. Asked {}; expected {}; got {}",
            cause.as_ref(),
            self.request(),
            expected.as_ref(),
            got.as_ref()
        );
        Err(Conclusion { outcome: TestOutcome::Fail, message, failed_sample: Some(self.id) })
    }

    /// Fails the test because this exchange lacks its expected answer.
    pub fn fail_as_wrong<T>(&self, cause: impl AsRef<str>) -> Judged<T> {
        self.fail(cause, self.question.expected.as_deref().unwrap_or_default().replace('|', " or "))
    }
}
