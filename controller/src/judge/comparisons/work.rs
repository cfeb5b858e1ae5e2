//! Whether the two sides of a time ratio did the same amount of work.

use valctl_proto::event::Medium;
use valctl_proto::metric;
use valctl_proto::metric::Unit;

use crate::model::figure_in;
use crate::model::{CaseResult, Doubt, DoubtKind, SampleResult, Series};

const TOLERANCE: f64 = 0.2;
/// Engines wrap a prompt in chat templates of different lengths.
const TEMPLATE_TOKENS: f64 = 100.0;
/// Servers cache in blocks, so two may differ by this many tokens on the same prompt.
const CACHE_BLOCK_TOKENS: f64 = 16.0;

/// The ratios that the difference makes unreliable, and the difference in words.
pub struct Unequal {
    pub ratios: Vec<&'static str>,
    pub message: String,
}

/// The mean and the median, as rates go by the one and latencies by the other.
fn typical(case: &CaseResult, length: impl Fn(&SampleResult) -> Option<f64>) -> Option<[f64; 2]> {
    let lengths: Series = case.measured().filter(|sample| sample.completed).filter_map(length).collect();
    Some([lengths.mean()?, lengths.median()?])
}

fn text_bytes(sample: &SampleResult) -> Option<f64> {
    let texts = sample.outputs.iter().filter(|output| output.medium == Medium::Text);
    texts.map(|output| output.bytes).sum::<Option<u64>>().filter(|&bytes| bytes > 0).map(|bytes| bytes as f64)
}

pub fn unequal(ours: &CaseResult, theirs: &CaseResult, baseline: &str) -> Option<Unequal> {
    let both = |length: &dyn Fn(&SampleResult) -> Option<f64>| typical(ours, length).zip(typical(theirs, length));
    let of = |name: &'static str| both(&|sample| sample.metrics.get(name));
    let written = of(metric::OUTPUT_TOKENS).map(|sides| (sides, "output tokens"));
    let lengths = [
        (written.or_else(|| Some((both(&text_bytes)?, "bytes of text"))), 0.0),
        (of(metric::AUDIO_S).map(|sides| (sides, "seconds of sound")), 0.0),
        (of(metric::INPUT_TOKENS).map(|sides| (sides, "input tokens")), TEMPLATE_TOKENS),
    ];
    let mut ratios = vec![metric::LATENCY_RATIO, metric::RPS_RATIO];
    let mut differences = Vec::new();
    for (length, ignored) in lengths {
        let Some(((ours, theirs), unit)) = length else { continue };
        let differs = |((a, b), _): &((f64, f64), &str)| (a - b).abs() > (TOLERANCE * b).max(ignored);
        if let Some(((a, b), which)) =
            ours.into_iter().zip(theirs).zip(["a request", "in the median request"]).find(differs)
        {
            differences.push(format!(
                "{} {unit} {which} against {}",
                figure_in(Unit::Number, a),
                figure_in(Unit::Number, b)
            ));
            if unit == "input tokens" {
                ratios.push(metric::TTFT_RATIO);
            }
        }
    }
    let message = format!(
        "it had {} for {baseline}, so their times do not compare. To make replies equally long, set `output_tokens`, or `max_tokens` with `ignore_eos = true`",
        differences.join(", and ")
    );
    (!differences.is_empty()).then_some(Unequal { ratios, message })
}

/// Whether one side had much more of its prompts from a cache, as when only one caches a shared system prompt, or when
/// one filled the cache of a server that both use. In a conversation, that difference is what is measured.
pub fn unequal_caching(ours: &CaseResult, theirs: &CaseResult) -> Option<Doubt> {
    if !ours.turns.is_empty() {
        return None;
    }
    let tokens = ours.metrics.get(metric::INPUT_TOKENS_MEAN)?.min(theirs.metrics.get(metric::INPUT_TOKENS_MEAN)?);
    let [ours, theirs] = [ours, theirs].map(|case| case.metrics.get(metric::CACHED_FRACTION).unwrap_or(0.0));
    let difference = (ours - theirs).abs() * tokens;
    let least_read = (1.0 - ours.max(theirs)) * tokens;
    let is_only_a_template = ours.max(theirs) * tokens <= TEMPLATE_TOKENS;
    if is_only_a_template || difference <= CACHE_BLOCK_TOKENS.max(TOLERANCE * least_read) {
        return None;
    }
    let [ours, theirs] = [ours, theirs].map(|share| 100.0 * share);
    let detail = format!(
        "the server says that {ours:.0}% of its prompts' tokens were cached, against {theirs:.0}% for the baseline"
    );
    Some(DoubtKind::UnequalCaching.because(detail))
}
