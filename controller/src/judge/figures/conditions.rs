//! The doubts on a case's figures: what went on while they were taken, and what they leave out.

use std::collections::BTreeMap;

use valctl_proto::job::{Case, Kind};
use valctl_proto::metric::{self, Level, Tag};

use super::batches::{Batch, Method};
use super::load;
use crate::judge::evidence::ProcessFacts;
use crate::judge::evidence::cache::CacheFacts;
use crate::judge::evidence::tally::Tally;
use crate::judge::parts::case::CaseContext;
use crate::judge::{Judge, Remarks};
use crate::model::{Cached, CaseResult, Doubt, DoubtKind, Finding, FindingKind, Subject, figure};
use crate::plan::Bound;
use crate::text::count;

/// With a larger share of failed requests, the times of the others are those of a lighter workload.
const MOST_FAILED: f64 = 0.1;
/// A GPU reads a shorter prompt in about the time of one token, cached or not.
const TOKENS_WORTH_CACHING: f64 = 64.0;
const BYTES_OF_A_TOKEN: f64 = 4.0;
/// A server's first request can take this much longer for other reasons.
const JITTER_S: f64 = 0.1;

/// Whether a sample has the figure only if its outputs were kept.
pub fn needs_files(name: &str, case: &Case) -> bool {
    let is_read_from_a_file = metric::named(name).has(Tag::FromFile) || !metric::is_limitable_at(name, Level::Sample);
    is_read_from_a_file && case.kind != Kind::Command
}

/// Whether hits that the server does not own up to would matter: the prompts are long, or most requests were far quicker
/// than the slowest.
fn could_gain_from_a_cache(case: &Case, tally: &Tally, result: &CaseResult) -> bool {
    let longest_bytes = case.prompts.iter().map(String::len).max().unwrap_or(0);
    let tokens = result.metrics.get(metric::INPUT_TOKENS_MEAN).unwrap_or(longest_bytes as f64 / BYTES_OF_A_TOKEN);
    let median_s = result.metrics.get(metric::LATENCY_P50_S).unwrap_or(0.0);
    let slowest_s = tally.worst(metric::LATENCY_S, Bound::Max).map_or(0.0, |slowest| slowest.value);
    tokens >= TOKENS_WORTH_CACHING || slowest_s > 4.0 * median_s + JITTER_S
}

/// Adds doubts where the server's work was not what the plan asked for. `tally` is the total of the batches.
pub fn of_the_work(
    context: &CaseContext,
    batches: &[&Batch],
    tally: &Tally,
    method: &Method,
    result: &mut CaseResult,
    remarks: &mut Remarks,
) {
    let Some(case) = batches.first().map(|batch| batch.case) else { return };
    let all_facts = || batches.iter().map(|batch| batch.facts);
    let mut find = |kind, message| remarks.find(context.subject.clone(), kind, message);

    let shortfall = batches.iter().find_map(|batch| load::shortfall(case, batch.facts, &method.figures_of(batch)));
    if let Some(message) = shortfall {
        context.doubt(result, DoubtKind::TooLittleLoad);
        find(FindingKind::ClientBottleneck, message);
    } else if let Some(message) = all_facts().find_map(load::busy_client) {
        context.doubt(result, DoubtKind::BusyClient);
        find(FindingKind::ClientBottleneck, message);
    }

    let mut cache = CacheFacts::default();
    for facts in all_facts() {
        cache.merge(&facts.cache);
    }
    if let Some((cached, message)) = cache.finding(case, context.argv) {
        result.cached = Some(cached);
        if cached == Cached::Yes || could_gain_from_a_cache(case, tally, result) {
            context.doubt(result, cached.doubt());
        }
        find(FindingKind::CacheHits, message);
    }

    let wrong_length =
        load::wrong_length(case, tally).or_else(|| all_facts().find_map(|facts| load::cut_prompt(case, facts)));
    if let Some(wrong) = wrong_length {
        if wrong.is_short {
            context.doubt(result, DoubtKind::Shortened);
        }
        let finding = Finding::new(context.subject.clone(), FindingKind::WrongLength, wrong.message);
        remarks.findings.push(if wrong.prompt_was_cut { finding.into_doubt() } else { finding });
    }

    if case.is_forced() && result.metrics.get(metric::ACCEPTANCE_RATE).is_some() {
        let doubt = Doubt::from(DoubtKind::MadeUpText);
        remarks.caveat(format!("{}: {}.", context.subject.label(), doubt.text()));
        context.doubt(result, doubt);
    }

    if all_facts().any(|facts| facts.gauges_lag) && case.concurrency > 1 {
        context.doubt(result, DoubtKind::LaggingGauge);
        remarks.caveat(
            "vLLM-Omni updates its gauges only when a request arrives or has output, and may count one that waits inside a stage as running. So `queue_mean` and `queue_peak` can be too low.",
        );
    }
}

/// Adds doubts for the requests, outputs and figures that the case's figures do not cover.
pub fn of_what_is_left_out(context: &CaseContext, tally: &Tally, result: &mut CaseResult, remarks: &mut Remarks) {
    if tally.timed_out > 0 {
        let requests = count(tally.timed_out as usize, "request");
        context.doubt(result, DoubtKind::TimedOut.because(format!("it leaves out {requests} that timed out")));
    }
    let limits_errors = context.limits.iter().any(|limit| limit.metric == metric::ERROR_RATE);
    if tally.failed as f64 > MOST_FAILED * tally.sent() as f64 && !limits_errors {
        context.doubt(result, DoubtKind::ManyFailed);
    }
    if tally.unsent_turns as f64 > MOST_FAILED * tally.sent() as f64 {
        let detail = format!("failures left {} unsent", count(tally.unsent_turns as usize, "later turn"));
        remarks.caveat(format!("{}: {detail}.", context.subject.label()));
        context.doubt(result, DoubtKind::Incomplete.because(detail));
    }
    for (name, measured) in tally.measured() {
        let due = if needs_files(name, context.case) { tally.kept } else { tally.succeeded };
        if measured < due {
            let detail = format!("not measured for {} of {due} samples", due - measured);
            context.doubt(result, DoubtKind::Incomplete.because(detail).only_on(name));
        } else if measured < tally.succeeded {
            context.doubt(result, Doubt::from(DoubtKind::NotKept).only_on(name));
        }
    }
    if let Some(gap) = tally.marks.gap() {
        context.doubt(result, DoubtKind::Incomplete.because(gap).only_on(metric::ACCURACY));
    }
    if tally.unknown_to_slo > 0 {
        let requests = count(tally.unknown_to_slo as usize, "request");
        let place = context.subject.label();
        remarks.caveat(format!("{place}: {requests} lacked a figure that `slo` names, which counts as a miss."));
        let at_best = (tally.within_slo + tally.unknown_to_slo) as f64 / tally.sent() as f64;
        let doubt = Doubt::from(DoubtKind::UnknownToSlo);
        context.doubt(result, doubt.clone().only_on(metric::SLO_FRACTION).within([0.0, at_best]));
        context.doubt(result, doubt.only_on(metric::GOODPUT_RPS));
    }
}

/// Gives a doubt, and a caveat, for each figure on which the matching lines of a process's log disagree.
pub fn of_extracts<'a>(
    processes: impl IntoIterator<Item = &'a ProcessFacts>,
    subject: &Subject,
    remarks: &mut Remarks,
) -> Vec<Doubt> {
    let mut ranges: BTreeMap<&str, [f64; 2]> = BTreeMap::new();
    for (name, &[low, high]) in processes.into_iter().flat_map(|process| &process.extracted_ranges) {
        let range = ranges.entry(name).or_insert([low, high]);
        *range = [range[0].min(low), range[1].max(high)];
    }
    let mut doubts = Vec::new();
    for (name, range) in ranges {
        let [low, high] = range.map(|end| figure(name, end));
        let detail = format!("the lines that match `{name}` give {low} to {high}");
        remarks.caveat(format!("{}: {detail}, and its figure is the last one's.", subject.label()));
        doubts.push(DoubtKind::LinesDisagree.because(detail).only_on(name).within(range));
    }
    doubts
}

impl Judge<'_> {
    /// A doubt for each way in which the host was disturbed at some time in the span.
    pub fn doubts_on_the_host(&self, from_us: u64, to_us: u64) -> impl Iterator<Item = Doubt> {
        let disturbances = self.evidence.disturbed(from_us, to_us);
        disturbances.map(|found| if found.only_times { DoubtKind::BusyHost } else { DoubtKind::Disturbed }.into())
    }
}
