//! Prompts and replies, as `show` prints them.

use std::collections::HashMap;
use std::io::Read;
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde_json::Value;
use valctl_proto::event::{Medium, Output, ToolCall};
use valctl_proto::secret::MASK;

use super::recorded::Recorded;
use crate::model::{CaseResult, Error, Finding, RunResult, SampleResult, TestOutcome, TestResult, Verdict};
use crate::store::Store;
use crate::text::credentials::MARKER;
use crate::text::{brief, count, end_of, steers};

/// The most that is read of one reply's text.
const MAX_TEXT_BYTES: u64 = 4 << 20;

#[derive(Serialize)]
pub struct Shown {
    pub id: u64,
    pub variant: String,
    pub case: String,
    /// The conformance test that sent it, with its part in that test.
    pub test: Option<String>,
    pub warmup: bool,
    /// These two count from 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub conversation: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub turn: Option<u32>,
    /// A sample that the results do not list has none.
    pub verdict: Option<Verdict>,
    pub prompt: Value,
    /// The right answer to a conformance test's question.
    pub expected: Option<String>,
    pub replies: Vec<Reply>,
    pub error: Option<String>,
    pub findings: Vec<String>,
}

#[derive(Serialize)]
pub struct Reply {
    pub medium: Medium,
    pub path: Option<PathBuf>,
    pub text: Option<String>,
    pub reasoning: Option<String>,
    pub tool_calls: Vec<ToolCall>,
    pub finish_reason: Option<String>,
}

fn text_in(path: &Path) -> Option<String> {
    let mut bytes = Vec::new();
    std::fs::File::open(path).ok()?.take(MAX_TEXT_BYTES).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

impl Reply {
    fn of(output: &Output, store: &Store) -> Self {
        let file = |sha256: &Option<String>| store.artifacts.find(sha256.as_ref()?);
        let choice = output.choice.as_deref().cloned().unwrap_or_default();
        let path = file(&output.sha256);
        let text = if output.medium == Medium::Text { choice.answer.or_else(|| text_in(path.as_ref()?)) } else { None };
        Reply {
            medium: output.medium,
            text,
            path,
            reasoning: choice.reasoning.or_else(|| text_in(&file(&choice.reasoning_sha256)?)),
            tool_calls: choice.tool_calls,
            finish_reason: choice.finish_reason,
        }
    }

    /// Each of its parts under a label.
    pub fn parts(&self) -> Vec<(String, String)> {
        let mut parts = Vec::from_iter(self.reasoning.clone().map(|text| ("reasoning".to_owned(), text)));
        let ending = self.finish_reason.as_ref().map(|reason| format!(" ({})", brief(reason, 40))).unwrap_or_default();
        parts.push(match (&self.text, &self.path) {
            (Some(text), _) => (format!("reply{ending}"), text.clone()),
            (None, Some(path)) => (self.medium.to_string(), path.display().to_string()),
            (None, None) => (format!("{} (not kept)", self.medium), String::new()),
        });
        let call = |call: &ToolCall| ("tool call".to_owned(), format!("{}({})", call.name, call.arguments));
        parts.extend(self.tool_calls.iter().map(call));
        parts
    }
}

/// The failed test that quotes this sample.
pub fn test_failed_by(case: &CaseResult, id: u64) -> Option<&TestResult> {
    case.tests.iter().find(|test| test.outcome == TestOutcome::Fail && test.failed_sample == Some(id))
}

/// The error with its cause, where the log gave one.
pub fn error_text(error: &Error) -> String {
    match &error.cause {
        Some(cause) if !error.message.contains(cause) => format!("{}\n{cause}", error.message),
        _ => error.message.clone(),
    }
}

/// The findings on each sample, by its number.
pub fn findings_by_sample(run: &RunResult) -> HashMap<u64, Vec<&Finding>> {
    let mut findings: HashMap<u64, Vec<&Finding>> = HashMap::new();
    for finding in &run.findings {
        if let Some(id) = finding.subject.sample {
            findings.entry(id).or_default().push(finding);
        }
    }
    findings
}

/// Orders samples from the most to the least worth reading.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum Interest {
    Failed,
    /// A test provoked its error, a search found its limit by it, or the plan allows it.
    FailedAsAllowed,
    Remarked,
    Plain,
    WarmUp,
}

impl Interest {
    pub fn of(case: &CaseResult, sample: &SampleResult, has_findings: bool) -> Self {
        let is_allowed = sample.error.as_ref().is_some_and(|error| error.allowed);
        match sample.verdict {
            _ if test_failed_by(case, sample.id).is_some() => Interest::Failed,
            _ if is_allowed => Interest::FailedAsAllowed,
            Verdict::Fail => Interest::Failed,
            Verdict::Inconclusive => Interest::Remarked,
            Verdict::Pass if has_findings => Interest::Remarked,
            Verdict::Pass if sample.warmup => Interest::WarmUp,
            Verdict::Pass => Interest::Plain,
        }
    }
}

impl Shown {
    pub fn new(recorded: &Recorded, run: &RunResult, findings: &[&Finding], store: &Store) -> Self {
        let Recorded { id, sample, .. } = recorded;
        let case = run.variant(&sample.variant).and_then(|variant| variant.case(&sample.case));
        let judged = case.and_then(|case| case.samples.iter().find(|judged| judged.id == *id));
        let said = |found: &&Finding| format!("{}: {}{}", found.kind, found.message, found.waiver_note());
        let mut findings = Vec::from_iter(findings.iter().map(said));
        let failed_test = case.and_then(|case| test_failed_by(case, *id));
        findings.extend(failed_test.map(|test| format!("{}: {}", test.name, test.message)));
        let missed = run.checks.iter().filter(|check| check.subject.sample == Some(*id));
        let missed = missed.filter(|check| check.outcome == Verdict::Fail);
        findings.extend(missed.map(|check| format!("misses the limit on {}", check.metric)));
        let diagnosed = judged.and_then(|judged| judged.error.as_ref()).map(error_text);
        Shown {
            id: *id,
            variant: sample.variant.clone(),
            case: sample.case.clone(),
            test: sample.question.as_ref().map(|question| format!("{}, {}", question.test, question.step)),
            warmup: sample.warmup,
            conversation: sample.turn.as_ref().map(|_| sample.index.saturating_add(1)),
            turn: sample.turn.as_ref().map(|turn| turn.number),
            verdict: judged.map(|judged| judged.verdict),
            prompt: recorded.prompt(),
            expected: sample.question.as_ref().and_then(|question| question.expected.clone()),
            replies: sample.outputs.iter().map(|output| Reply::of(output, store)).collect(),
            error: diagnosed.or_else(|| sample.error.as_ref().map(|error| error.message.clone())),
            findings,
        }
    }

    /// The prompt, or each message under its role.
    pub fn prompt_parts(&self) -> Vec<(String, String)> {
        let part = |item: &Value| match item["role"].as_str() {
            Some(role) => {
                let calls = item.get("tool_calls").map(|calls| format!("\n{calls}")).unwrap_or_default();
                (brief(role, 40), content_text(&item["content"]) + &calls)
            }
            None => ("prompt".to_owned(), content_text(item)),
        };
        match &self.prompt {
            Value::Null => Vec::new(),
            Value::Array(items) if !items.iter().all(Value::is_number) => items.iter().map(part).collect(),
            one => vec![part(one)],
        }
    }

    /// Each text is cut to `most` characters.
    pub fn text(&self, most: usize) -> String {
        let test = self.test.as_ref().map(|test| format!(" ({test})")).unwrap_or_default();
        let warmup = if self.warmup { ", warm-up" } else { "" };
        let verdict = self.verdict.map(|verdict| format!(": {}", verdict.to_string().to_uppercase()));
        let turn =
            self.conversation.zip(self.turn).map(|(number, turn)| format!(", conversation {number}, turn {turn}"));
        let turn = turn.unwrap_or_default();
        let title = format!("{}, {}{test}{turn}{warmup}{}", self.variant, self.case, verdict.unwrap_or_default());
        let mut parts = self.prompt_parts();
        parts.extend(self.expected.clone().map(|answer| ("expected".to_owned(), answer)));
        parts.extend(self.replies.iter().flat_map(Reply::parts));
        parts.extend(self.error.clone().map(|error| ("error".to_owned(), error)));
        parts.extend(self.findings.iter().map(|finding| ("finding".to_owned(), finding.clone())));
        format!("Sample {} of {}\n{}", self.id, brief(&title, 300), labelled(&parts, most))
    }
}

fn content_text(content: &Value) -> String {
    let part = |part: &Value| match (part["text"].as_str(), part["type"].as_str()) {
        (Some(text), _) => text.to_owned(),
        (None, Some(kind)) => format!("[{kind}]"),
        (None, None) => part.to_string(),
    };
    match content {
        Value::Null => String::new(),
        Value::String(text) => MARKER.replace_all(text, MASK).into_owned(),
        Value::Array(parts) if parts.iter().all(Value::is_object) => Vec::from_iter(parts.iter().map(part)).join("\n"),
        other => other.to_string(),
    }
}

/// The start and the end of a text, as a question or a loop comes last.
fn cut(text: &str, most: usize) -> String {
    let length = text.chars().count();
    if length <= most {
        return text.to_owned();
    }
    let start: String = text.chars().take(most - most / 2).collect();
    let end = end_of(text, most / 2);
    format!("{start} [… {} …] {end}", count(length - start.chars().count() - end.chars().count(), "character"))
}

/// Texts under their labels. Each line is behind a bar and control characters are spelled out, so that a text can
/// neither steer a terminal nor pass for valctl's own words.
pub fn labelled(parts: &[(String, String)], most: usize) -> String {
    let spelled = |c: char| if steers(c) { c.escape_default().to_string() } else { c.to_string() };
    let mut out = String::new();
    for (label, text) in parts {
        out += &format!("  {label}\n");
        for line in cut(text, most).chars().map(spelled).collect::<String>().lines() {
            out += &format!("    | {line}\n");
        }
    }
    out
}
