//! What valctl looks for unasked, and what each kind means for a verdict.

use std::path::PathBuf;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::{Subject, Verdict};

/// More warnings of one kind than this, each about another case, are shown as one.
const MAX_ALIKE_WARNINGS: usize = 2;

macro_rules! table {
    ($($(#[doc = $when:literal])* $kind:ident => $verdict:ident,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, strum::Display)]
        #[serde(rename_all = "snake_case")]
        #[strum(serialize_all = "snake_case")]
        pub enum FindingKind {
            $($(#[doc = $when])* $kind,)*
        }

        impl FindingKind {
            pub const ALL: &[Self] = &[$(Self::$kind),*];

            /// The best verdict that its subject can have.
            pub fn best_verdict(self) -> Verdict {
                match self {
                    $(Self::$kind => Verdict::$verdict,)*
                }
            }

            /// When it is found, as the manual says it.
            #[cfg(test)]
            pub fn description(self) -> &'static str {
                match self {
                    $(Self::$kind => concat!($($when),*).trim(),)*
                }
            }
        }
    };
}

// Each kind with the best verdict that its subject can have. The comments are the manual's list.
table! {
    /// An output is damaged, or is not in the format asked for.
    Undecodable => Fail,
    /// An output lacks the dimensions or the frame count that were asked for, or that its baseline has.
    WrongSize => Fail,
    /// A reply does not have the number of outputs asked for.
    MissingOutputs => Fail,
    /// Under 90% of the pixels are opaque. For a `transparent` case: under 5% opaque, or under 5% clear.
    Transparent => Fail,
    /// In every channel, 99.8% of the pixels are within 4 levels of the median; black frames outside a fade;
    /// silence; no text.
    Blank => Fail,
    /// A picture, a stretch of video or speech is noise. For kind `audio` it only warns, as rain is noise too.
    Noise => Fail,
    /// Text has a run of "!", a control token, U+FFFD or another slip of the detokenizer. Or it loops or is salad, which
    /// only warns in a small share of the replies. A picture has a decoder's fault, such as seams. A video freezes,
    /// flashes or is out of order. Speech is a tone or a loop, or is clipped, clicks or is cut short. An embedding is NaN or
    /// constant, or the same for different inputs.
    Degenerate => Fail,
    /// A picture differs from its baseline in one place, along seams or by a grid, however high its PSNR.
    Damaged => Fail,
    /// Nothing moves in a video. It may be frozen, or be a still scene.
    Still => Pass,
    /// Speech goes on in near-silence for 5 s or more after its last word.
    RunOn => Fail,
    /// Tool arguments are not JSON or break the tool's schema; a tool is unknown, or was required and not called; the
    /// answer breaks its `response_format`, runs past `max_tokens` or `stop`, or has reasoning or tool-call markup.
    Malformed => Fail,
    /// Reasoning and nothing else. If `max_tokens` cut it: a warning, and inconclusive unless the case measures
    /// only time or log-probabilities.
    NoAnswer => Fail,
    /// A [conformance test](check.md) failed. It is inconclusive if `answers` did not pass, or if no test was decided.
    Nonconforming => Fail,
    /// An output could not be looked at here, as a video cannot without ffmpeg, or the store has lost or damaged it.
    NotInspected => Inconclusive,
    /// A baseline from elsewhere has a finding that fails it.
    BadBaseline => Inconclusive,
    /// Under 15 dB, a cosine under 0.5, or greedy replies that part at their first word on nine prompts in ten, with no other finding and no
    /// `expect = "different"`. A passed limit on a scorer's figure or on accuracy settles it.
    Diverged => Inconclusive,
    /// Different seeds gave the same pixels.
    SeedIgnored => Pass,
    /// The same request gave different pixels, or the same greedy request other text. It shows their PSNR or agreement,
    /// which no comparison can be expected to beat.
    Nondeterministic => Pass,
    /// All outputs equal those of the `from` parent or the baseline, which is the same program. Neither time nor memory
    /// moved, and no `expect = "same"` covers them.
    InertVariant => Pass,
    /// A variant with `devices` held no VRAM, or its cards stayed at 0% through 3 s of requests. If it is meant to run on the
    /// CPU, set `devices = []`. Work that takes under half a percent of a card reads 0% too, and needs a waiver.
    GpuUnused => Inconclusive,
    /// Under a steady load, memory rose all through a case's second half and has not levelled off. For RAM it only warns, and
    /// a limit on `ram_peak_mib` cannot pass.
    Growing => Inconclusive,
    /// On a quiet host, the same work became steadily slower, by half or more; or twice as slow for the case's whole
    /// last quarter.
    Slowing => Inconclusive,
    /// NVIDIA's driver reported an Xid error on one of the variant's cards.
    GpuError => Pass,
    /// VRAM was not back 30 s after a stop.
    VramLeaked => Pass,
    /// Another process took the GPU, VRAM grew that no process explains, ours used a card outside `devices`, the GPU was
    /// throttled for heat or by its hardware, or the host slept. Time and VRAM limits over that span are inconclusive. So
    /// are time limits while other work took most of the CPUs.
    Disturbed => Pass,
    /// Software differs from the plan's pins. With strict pins it fails.
    PinDrift => Pass,
    /// The earlier run that is the baseline differed in flags, packages or GPU.
    BaselineDiffers => Pass,
    /// valctl sent less load than was asked for, or the case has too few requests for it, which makes time limits
    /// inconclusive; or a sending thread was over 90% busy.
    ClientBottleneck => Pass,
    /// Prompts were served from the server's cache, or may have been where it does not say. Limits on times, rates and
    /// capacity cannot pass, unless the case has `cache = "warm"`.
    CacheHits => Pass,
    /// The two sides of a ratio differ by over a fifth in tokens or length of sound. Limits on `latency_ratio` and
    /// `rps_ratio` are inconclusive.
    UnequalWork => Pass,
    /// By the server's counts, prompts or replies were over 2% off `input_tokens` or `output_tokens`, or it gives no
    /// counts. If they were over 5% short, time limits are inconclusive. If it cut the prompts, so is the case.
    WrongLength => Pass,
    /// A loosened limit is past its `until`.
    LimitExpired => Pass,
}

impl FindingKind {
    /// Its name within a sentence.
    pub fn words(self) -> String {
        self.to_string().replace('_', " ")
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Severity {
    Fail,
    Warn,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    #[serde(flatten)]
    pub subject: Subject,
    /// The file, for `inspect` and `compare`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub path: Option<PathBuf>,
    pub kind: FindingKind,
    pub severity: Severity,
    /// Whether a warning leaves its subject inconclusive. Results that 0.1.0 and 0.2.0 stored lack it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub inconclusive: Option<bool>,
    pub waived: Option<String>,
    pub message: String,
}

impl Finding {
    pub fn new(subject: Subject, kind: FindingKind, message: impl Into<String>) -> Self {
        let severity = if kind.best_verdict() == Verdict::Fail { Severity::Fail } else { Severity::Warn };
        let inconclusive = Some(kind.best_verdict() == Verdict::Inconclusive);
        Finding { subject, path: None, kind, severity, inconclusive, waived: None, message: message.into() }
    }

    /// A finding whose subject the caller fills in.
    pub fn of(kind: FindingKind, message: impl Into<String>) -> Self {
        Finding::new(Subject::default(), kind, message)
    }

    /// Turns the finding into a warning that lets its subject pass.
    pub fn into_warning(self) -> Self {
        Finding { severity: Severity::Warn, inconclusive: Some(false), ..self }
    }

    /// Turns the finding into a warning that leaves its subject inconclusive.
    pub fn into_doubt(self) -> Self {
        Finding { severity: Severity::Warn, inconclusive: Some(true), ..self }
    }

    /// The best verdict that its subject can have.
    pub fn weight(&self) -> Verdict {
        use FindingKind::{BadBaseline, Diverged, NoAnswer, NotInspected};
        let was_inconclusive_when_stored = matches!(self.kind, BadBaseline | Diverged | NoAnswer | NotInspected);
        if self.waived.is_some() {
            Verdict::Pass
        } else if self.severity == Severity::Fail {
            Verdict::Fail
        } else if self.inconclusive.unwrap_or(was_inconclusive_when_stored) {
            Verdict::Inconclusive
        } else {
            Verdict::Pass
        }
    }

    /// " (waived: known issue)", or nothing if it is not waived.
    pub fn waiver_note(&self) -> String {
        self.waived.as_ref().map(|reason| format!(" (waived: {reason})")).unwrap_or_default()
    }

    /// Whether it says only what the list of conformance tests does.
    pub fn repeats_a_test(&self) -> bool {
        self.kind == FindingKind::Nonconforming && self.fails()
    }

    pub fn fails(&self) -> bool {
        self.weight() == Verdict::Fail
    }

    /// Whether it keeps its subject from passing.
    pub fn weighs(&self) -> bool {
        self.weight() != Verdict::Pass
    }
}

/// A finding that represents others like it.
pub struct DistinctFinding<'a> {
    pub finding: &'a Finding,
    /// How many there are of it in its own case.
    pub times: usize,
    pub other_cases: usize,
}

/// The first of each kind about each case, failures first. A mere warning that many cases have is given once, so that
/// it buries nothing.
pub fn distinct_findings(findings: &[Finding]) -> Vec<DistinctFinding<'_>> {
    let mut groups: IndexMap<_, DistinctFinding> = IndexMap::new();
    for finding in findings {
        let alone = finding.subject.sample.is_none().then_some(&finding.message);
        let key = (finding.kind, finding.weight(), finding.subject.sample(None), &finding.path, alone);
        groups.entry(key).or_insert(DistinctFinding { finding, times: 0, other_cases: 0 }).times += 1;
    }
    let mut distinct = Vec::new();
    let mut warnings: IndexMap<FindingKind, Vec<DistinctFinding>> = IndexMap::new();
    for group in groups.into_values() {
        if group.finding.weighs() || group.finding.waived.is_some() || group.finding.subject.case.is_none() {
            distinct.push(group);
        } else {
            warnings.entry(group.finding.kind).or_default().push(group);
        }
    }
    for mut alike in warnings.into_values() {
        if alike.len() > MAX_ALIKE_WARNINGS {
            alike[0].other_cases = alike.len() - 1;
            alike.truncate(1);
        }
        distinct.extend(alike);
    }
    distinct.sort_by_key(|group| std::cmp::Reverse(group.finding.weight()));
    distinct
}
