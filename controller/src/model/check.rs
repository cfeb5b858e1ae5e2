//! A figure held against a limit.

use chrono::NaiveDate;
use serde::{Deserialize, Serialize};

use super::{DoubtKind, Verdict, figure, span};
use crate::text::brief;

/// What a check on `expect` calls its figure: the share of pairs that are equal.
pub const IDENTICAL: &str = "identical";

/// What a check or finding is about.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Subject {
    pub variant: Option<String>,
    pub case: Option<String>,
    pub sample: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub step: Option<String>,
}

impl Subject {
    pub fn step(name: &str) -> Self {
        Subject { step: Some(name.to_owned()), ..Subject::default() }
    }

    pub fn variant(name: &str) -> Self {
        Subject { variant: Some(name.to_owned()), ..Subject::default() }
    }

    pub fn case(variant: &str, case: &str) -> Self {
        Subject { case: Some(case.to_owned()), ..Subject::variant(variant) }
    }

    pub fn sample(&self, sample: Option<u64>) -> Self {
        Subject { sample, ..self.clone() }
    }

    /// This subject, its case, its variant and the run.
    pub fn with_holders(&self) -> [Subject; 4] {
        let variant = Subject { variant: self.variant.clone(), ..Subject::default() };
        [self.clone(), self.sample(None), variant, Subject::default()]
    }

    /// "variant, case", or "step name".
    pub fn label(&self) -> String {
        if let Some(step) = &self.step {
            return format!("step {step}");
        }
        self.variant.iter().chain(&self.case).cloned().collect::<Vec<_>>().join(", ")
    }
}

/// What a check calls the rounds that a resumed run takes over.
pub const EARLIER_ROUNDS: &str = "earlier rounds";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Check {
    #[serde(flatten)]
    pub subject: Subject,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub baseline: Option<String>,
    pub metric: String,
    pub value: Option<f64>,
    /// The 95% interval. A ratio over rounds is judged by it. A figure that is pooled over prompts is judged by its
    /// value.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interval: Option<[f64; 2]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max: Option<f64>,
    pub outcome: Verdict,
    /// For a limit on each sample or pair: how many missed it, of how many that have the figure.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub missed: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub of: Option<u64>,
    /// What leaves it inconclusive, if a doubt does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub doubt: Option<DoubtKind>,
    /// Why there is no value, or why it cannot be trusted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
    /// Why the limit was loosened.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub until: Option<NaiveDate>,
}

impl Check {
    pub fn add_note(&mut self, text: impl Into<String>) {
        self.note = Some(match self.note.take() {
            Some(note) => format!("{note}; {}", text.into()),
            None => text.into(),
        });
    }

    /// "psnr_db 7.05 against bf16, limit >= 30".
    pub fn text(&self) -> String {
        let note = self.note.as_ref().map(|note| format!(" ({})", brief(note, 300))).unwrap_or_default();
        let missed = match (self.missed, self.of) {
            (Some(missed @ 1..), Some(of @ 2..)) => format!("; {missed} of {of} missed"),
            _ => String::new(),
        };
        if self.metric == IDENTICAL
            && let Some(share) = self.value
            && let Some(baseline) = &self.baseline
        {
            let expected = if self.min.is_some() { "all" } else { "none" };
            let percent = (100.0 * share).floor();
            return format!(
                "{percent:.0}% of the outputs equal those of {baseline}, and {expected} should{missed}{note}"
            );
        }
        let limit = match (self.min, self.max) {
            (Some(min), _) => format!(", limit >= {min}"),
            (None, Some(max)) => format!(", limit <= {max}"),
            (None, None) => String::new(),
        };
        let value = self.value.map(|value| format!(" {}", self.shown(value))).unwrap_or_default();
        let interval = self.interval.map(|ends| format!(" ({})", span(&self.metric, ends))).unwrap_or_default();
        format!("{}{value}{interval}{}{limit}{missed}{note}", self.metric, self.against())
    }

    /// "fp8, cat: psnr_db 7.05 against bf16, limit >= 30".
    pub fn text_with_subject(&self) -> String {
        match self.subject.label() {
            label if label.is_empty() => self.text(),
            label => format!("{label}: {}", self.text()),
        }
    }

    /// Rounds the value. One that fails is never rounded onto its limit.
    fn shown(&self, value: f64) -> String {
        let rounded = figure(&self.metric, value);
        let hides_the_miss = self.outcome == Verdict::Fail && rounded.parse().ok() == self.min.or(self.max);
        if hides_the_miss { value.to_string() } else { rounded }
    }

    /// " against bf16", or nothing for a limit with no baseline.
    pub fn against(&self) -> String {
        self.baseline.as_ref().map(|baseline| format!(" against {baseline}")).unwrap_or_default()
    }

    pub fn loosening(&self) -> Option<String> {
        let until = self.until.map(|date| format!(" until {date}")).unwrap_or_default();
        Some(format!("loosened{until}: {}", self.reason.as_ref()?))
    }
}
