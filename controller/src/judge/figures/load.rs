//! Whether the server got the load that the plan asked for.

use valctl_proto::job::{Case, MAX_CONCURRENCY};
use valctl_proto::metric;
use valctl_proto::metric::Unit;

use crate::judge::evidence::tally::Tally;
use crate::judge::evidence::{CaseFacts, Listed, turns};
use crate::model::Figures;
use crate::model::figure_in;
use crate::plan::Bound;
use crate::text::count;

/// A shorter wait is a timer's lateness.
const NOTICEABLE_WAIT_S: f64 = 0.02;
/// The same bound, for a wait that only one arrival in a hundred had.
const LONG_WAIT_S: f64 = 0.25;
const LENGTH_TOLERANCE: f64 = 0.02;
/// With this share of its tokens missing, a case's times are those of another workload.
const SHORT: f64 = 0.05;

/// How valctl fell short of the load, if it did.
pub fn shortfall(case: &Case, facts: &CaseFacts, figures: &Figures) -> Option<String> {
    let sent = facts.tally.arrivals;
    let least = if case.rate.is_some() { 2 } else { u64::from(case.concurrency) };
    if facts.wall_s.is_some() && (1..least).contains(&sent) {
        let asked = case.rate.map_or(format!("{least} in flight"), |rate| format!("a rate of {rate} a second"));
        let sent = count(sent as usize, if case.dialogue.is_some() { "conversation" } else { "request" });
        return Some(format!("{sent} cannot make {asked}; raise `requests`"));
    }
    let Some(rate) = case.rate else {
        if case.concurrency <= 1 {
            return None;
        }
        let mean = facts.tally.short_of(case.concurrency, case.dialogue.map_or(0.0, |dialogue| dialogue.pause_s))?;
        return Some(format!(
            "valctl kept only {mean:.1} of {} requests in flight, so the server was under less load than asked for",
            case.concurrency
        ));
    };
    let latency = figures.get(metric::LATENCY_P50_S)?;
    let waits =
        [("p95", metric::CLIENT_WAIT_P95_S, NOTICEABLE_WAIT_S), ("p99", metric::CLIENT_WAIT_P99_S, LONG_WAIT_S)];
    let (percentile, wait) = waits.into_iter().find_map(|(percentile, name, least)| {
        let wait = figures.get(name)?;
        (wait > (0.1 * latency).max(least)).then_some((percentile, wait))
    })?;
    let cap = match case.concurrency {
        MAX_CONCURRENCY => String::new(),
        cap => format!(" with `concurrency` at {cap}"),
    };
    Some(format!(
        "requests waited in the client ({percentile} {} s){cap}, so {} a second were sent instead of {rate}; from its scheduled time a request took {} s on average, not {} s",
        figure_in(Unit::Seconds, wait),
        figures.shown(metric::SENT_RPS),
        figures.shown(metric::SCHEDULED_LATENCY_MEAN_S),
        figures.shown(metric::LATENCY_MEAN_S),
    ))
}

pub fn busy_client(facts: &CaseFacts) -> Option<String> {
    let percent = 100.0 * facts.client_busy.min(1.0);
    (percent > 90.0).then(|| {
        format!("valctl's busiest sending thread was {percent:.0}% busy, so the server may be able to do more")
    })
}

pub struct WrongLength {
    pub message: String,
    pub is_short: bool,
    /// The server did not read all that it was sent, so the workload never ran.
    pub prompt_was_cut: bool,
}

/// How the server's counts differ from `input_tokens` and `output_tokens`.
pub fn wrong_length(case: &Case, tally: &Tally) -> Option<WrongLength> {
    let choices = case.number_param("n").unwrap_or(1) as f64;
    let asked = [
        (metric::INPUT_TOKENS, case.input_tokens.filter(|_| case.dialogue.is_none()).map(f64::from)),
        (metric::OUTPUT_TOKENS, case.output_tokens.map(|tokens| f64::from(tokens) * choices)),
    ];
    let mut differences = Vec::new();
    let mut short = Vec::new();
    for (name, wanted) in asked.into_iter().filter_map(|(name, wanted)| Some((name, wanted?))) {
        let Some(mean) = tally.total(name).map(|total| total / tally.succeeded as f64) else {
            if tally.succeeded > 0 {
                differences.push(format!("the server does not count `{name}`, so they are not checked"));
            }
            continue;
        };
        let fewest = tally.worst(name, Bound::Min).map_or(mean, |worst| worst.value);
        let cause = match name {
            _ if (mean - wanted).abs() <= (LENGTH_TOLERANCE * wanted).max(1.0) => continue,
            metric::INPUT_TOKENS if mean < wanted => "so it cut the prompts; give it a longer context".into(),
            metric::INPUT_TOKENS => "as its chat template and `messages` leave no room; ask for more".into(),
            _ if mean < wanted => {
                format!("and as few as {fewest}; it ignores `ignore_eos`, or its context is too short")
            }
            _ => "so it ignores `max_tokens`".into(),
        };
        if mean < (1.0 - SHORT) * wanted {
            short.push(name);
        }
        differences.push(format!("the server counted {mean:.0} `{name}` a request instead of {wanted}, {cause}"));
    }
    (!differences.is_empty()).then(|| WrongLength {
        message: differences.join(". Also, "),
        is_short: !short.is_empty(),
        prompt_was_cut: short.contains(&metric::INPUT_TOKENS),
    })
}

/// Every word is at least one token, so a server that counts fewer tokens than words did not read them all.
pub fn cut_prompt(case: &Case, facts: &CaseFacts) -> Option<WrongLength> {
    if case.dialogue.is_some() {
        return cut_conversation(case, facts);
    }
    let mut seen = std::collections::HashSet::new();
    let served = facts.listed.iter().map(|listed| &listed.sample).filter(|sample| seen.insert(sample.draw.prompt));
    let counts = served.filter_map(|sample| {
        Some((case.prompt(sample.draw)?.split_whitespace().count(), *sample.metrics.get(metric::INPUT_TOKENS)?))
    });
    let (words, tokens) = counts.filter(|&(words, tokens)| tokens < words as f64).max_by_key(|&(words, _)| words)?;
    let message = format!(
        "the server counted {tokens} input tokens for a prompt of {words} words, so it cut the prompt; give it a longer context"
    );
    Some(WrongLength { message, is_short: true, prompt_was_cut: true })
}

/// The first turn for which the server counted fewer tokens than its conversation is known to have.
fn cut_conversation(case: &Case, facts: &CaseFacts) -> Option<WrongLength> {
    facts.listed.iter().find_map(|Listed { sample, .. }| {
        let tokens = *sample.metrics.get(metric::INPUT_TOKENS)?;
        let least = turns::least_tokens(case, sample);
        (tokens < (1.0 - SHORT) * least).then(|| WrongLength {
            message: format!(
                "at turn {} the server counted {tokens} input tokens, of at least {least}, so it cut the conversation; give it a longer context",
                sample.turn_number()
            ),
            is_short: true,
            prompt_was_cut: true,
        })
    })
}
