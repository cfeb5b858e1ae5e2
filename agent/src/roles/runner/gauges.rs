//! The server's own counts of running and waiting requests, and of cached and drafted tokens, from its Prometheus page.
//!
//! vLLM-Omni's gauges call a request waiting from its arrival until a stage has output, so one counts as running when
//! they show none. They can also count a queued one as running, which the report notes.

use std::convert::Infallible;
use std::time::Duration;

use valctl_proto::event::{Drafts, Event};
use valctl_proto::job::Case;

use super::{Runner, Start};
use crate::os::tool;
use crate::workloads::Client;

const EVERY: Duration = Duration::from_millis(250);
/// A server of text that has been silent for this long is asked only as often, so that the asking is not taken for work.
const IN_A_SILENCE: Duration = Duration::from_secs(5);
const MAX_MISSES: u32 = 3;
/// The gauges' names in vLLM-Omni, vLLM, SGLang and llama.cpp. Of a server that has several, the first counts.
const RUNNING: [&str; 4] = [
    "vllm_omni:num_requests_running",
    "vllm:num_requests_running",
    "sglang:num_running_reqs",
    "llamacpp:requests_processing",
];
const WAITING: [&str; 4] = [
    "vllm_omni:num_requests_waiting",
    "vllm:num_requests_waiting",
    "sglang:num_queue_reqs",
    "llamacpp:requests_deferred",
];

/// The counters of all prompt tokens, and of those that came from the cache.
const VLLM_COUNTERS: [&str; 2] = ["vllm:prompt_tokens_total", "vllm:prefix_cache_hits_total"];
const SGLANG_COUNTERS: [&str; 2] = ["sglang:prompt_tokens_total", "sglang:cached_tokens_total"];
/// vLLM's counters of drafts, of their tokens, and of those that were accepted.
const DRAFT_COUNTERS: [&str; 3] = [
    "vllm:spec_decode_num_drafts_total",
    "vllm:spec_decode_num_draft_tokens_total",
    "vllm:spec_decode_num_accepted_tokens_total",
];
/// A case waits this long for the counters, before its first request and after its last.
const COUNTERS_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PromptCounters {
    pub prompt_tokens: f64,
    pub cached_tokens: f64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Counters {
    pub prompts: Option<PromptCounters>,
    pub drafts: Option<Drafts>,
}

impl Counters {
    pub async fn read(client: &Client) -> Self {
        let page = tokio::time::timeout(COUNTERS_TIMEOUT, client.page("/metrics")).await;
        Self::on(&page.ok().flatten().unwrap_or_default())
    }

    fn on(page: &str) -> Self {
        let drafts = match DRAFT_COUNTERS.map(|name| gauge(page, &[name]).map(|(_, count)| count)) {
            [Some(drafts), Some(drafted_tokens), Some(accepted_tokens)] => {
                Some(Drafts { drafts, drafted_tokens, accepted_tokens })
            }
            _ => None,
        };
        Counters { prompts: PromptCounters::on(page), drafts }
    }

    /// What was counted since `earlier`. Counters that stood still or went back say nothing.
    pub fn since(self, earlier: Self) -> Self {
        let drafts = self.drafts.zip(earlier.drafts).map(|(now, earlier)| Drafts {
            drafts: now.drafts - earlier.drafts,
            drafted_tokens: now.drafted_tokens - earlier.drafted_tokens,
            accepted_tokens: now.accepted_tokens - earlier.accepted_tokens,
        });
        Counters {
            prompts: self.prompts.zip(earlier.prompts).and_then(|(now, earlier)| now.since(earlier)),
            drafts: drafts.filter(|counted| counted.drafts > 0.0 && counted.accepted_tokens >= 0.0),
        }
    }
}

impl PromptCounters {
    fn on(page: &str) -> Option<Self> {
        let has = |start: &str| page.lines().any(|line| line.starts_with(start));
        // SGLang leaves a counter off its page until it first counts.
        let [prompt, cached] = if has("sglang:") {
            SGLANG_COUNTERS
        } else if has(VLLM_COUNTERS[1]) {
            VLLM_COUNTERS
        } else {
            return None;
        };
        let count = |name| gauge(page, &[name]).map_or(0.0, |(_, count)| count);
        Some(PromptCounters { prompt_tokens: count(prompt), cached_tokens: count(cached) })
    }

    fn since(self, earlier: Self) -> Option<Self> {
        let prompt_tokens = self.prompt_tokens - earlier.prompt_tokens;
        let cached_tokens = self.cached_tokens - earlier.cached_tokens;
        (prompt_tokens > 0.0 && cached_tokens >= 0.0).then_some(PromptCounters { prompt_tokens, cached_tokens })
    }
}

/// The value on this line of a page, if the line is one of the gauge `name`.
fn value_on(line: &str, name: &str) -> Option<f64> {
    let rest = line.strip_prefix(name)?;
    let (labels, rest) =
        if rest.starts_with('{') { rest.rsplit_once('}')? } else { ("", rest.strip_prefix([' ', '\t'])?) };
    // SGLang gives the total under an empty priority, and then again its share for each.
    if labels.split(['{', ',']).any(|label| label.starts_with("priority=") && label != "priority=\"\"") {
        return None;
    }
    let value: f64 = rest.split_whitespace().next()?.parse().ok()?;
    value.is_finite().then_some(value)
}

/// The first of these gauges that the page has, summed over its labels.
fn gauge(page: &str, names: &[&'static str]) -> Option<(&'static str, f64)> {
    let sum = |name| page.lines().filter_map(|line| value_on(line, name)).reduce(|a, b| a + b);
    names.iter().find_map(|&name| Some((name, sum(name)?)))
}

/// The requests that the server works on at this moment. SGLang's gauge lags, and llama.cpp's needs a flag, so their
/// own pages go first.
pub(super) async fn running_requests(client: &Client) -> Option<f64> {
    if let Some(loads) = client.json_page("/v1/loads").await["loads"].as_array() {
        return loads.iter().map(|load| load["num_running_reqs"].as_f64()).sum();
    }
    if let Some(slots) = client.json_page("/slots").await.as_array() {
        return slots.iter().map(|slot| slot["is_processing"].as_bool().map(f64::from)).sum();
    }
    gauge(&client.page("/metrics").await?, &RUNNING).map(|(_, count)| count)
}

/// Samples the gauges until dropped. A server that turns out to have none is not asked again during the case.
pub(super) async fn watch(run: &Runner, client: &Client, start: Start, case: &Case) -> Infallible {
    let mut seen = false;
    let mut misses = 0;
    let mut has_asked = false;
    while seen || misses < MAX_MISSES {
        let silence = tool::scaled(IN_A_SILENCE);
        let is_silent = client.traffic.has_waiting_requests() && client.traffic.since_the_last_byte() > silence;
        let streams_text = case.kind.spec().writes_tokens && case.params.get("stream") != Some(&false.into());
        tokio::time::sleep(if is_silent && streams_text && has_asked { silence } else { EVERY }).await;
        has_asked = true;
        let page = client.page("/metrics").await.unwrap_or_default();
        let running = gauge(&page, &RUNNING);
        let waiting = gauge(&page, &WAITING);
        // A gauge with labels is declared from the start, but has no value until it is first set.
        seen |= RUNNING.iter().chain(&WAITING).any(|name| page.contains(name));
        if let Some((name, _)) = running.or(waiting) {
            run.journal.push(Event::Gauges {
                variant: start.variant.name.clone(),
                start: start.id,
                case: case.name.clone(),
                running: running.map(|(_, count)| count),
                waiting: waiting.map(|(_, count)| count),
                source: name.split(':').next().map(str::to_owned),
            });
        } else {
            misses += 1;
        }
    }
    std::future::pending().await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gauge_is_summed_over_its_labels_and_not_confused_with_a_longer_name() {
        let page = "# TYPE vllm_omni:num_requests_waiting gauge\nvllm_omni:num_requests_waiting{model_name=\"a} 9\"} 3.0 1700\r\n\
                    vllm_omni:num_requests_waiting{model_name=\"b\"} 4\nvllm_omni:num_requests_waiting_total 50\nvllm:num_requests_waiting 60\n";
        assert_eq!((gauge(page, &WAITING), gauge(page, &RUNNING)), (Some((WAITING[0], 7.0)), None));
    }

    #[test]
    fn cached_tokens_are_counted_between_two_pages_of_a_server_that_counts_them() {
        let between = |before, after| PromptCounters::on(after)?.since(PromptCounters::on(before)?);
        let counted = |prompt_tokens, cached_tokens| Some(PromptCounters { prompt_tokens, cached_tokens });
        let early = "vllm:prompt_tokens_total{engine=\"0\"} 100\nvllm:prefix_cache_hits_total{engine=\"0\"} 16\n";
        let late = "vllm:prompt_tokens_total{engine=\"0\"} 356\nvllm:prefix_cache_hits_total{engine=\"0\"} 256\n";
        assert_eq!(between(early, late), counted(256.0, 240.0));
        assert_eq!([between(late, early), between(late, late)], [None; 2]);
        assert_eq!(between("sglang:num_queue_reqs 0\n", "sglang:prompt_tokens_total 50\n"), counted(50.0, 0.0));
        assert_eq!(between("vllm:prompt_tokens_total 1\n", "vllm:prompt_tokens_total 9\n"), None);
    }

    #[test]
    fn drafts_are_counted_between_two_pages_and_not_again_for_each_position() {
        let page = |counts: [u32; 3]| {
            let lines =
                DRAFT_COUNTERS.iter().zip(counts).map(|(name, count)| format!("{name}{{engine=\"0\"}} {count}\n"));
            Counters::on(
                &(lines.collect::<String>() + "vllm:spec_decode_num_accepted_tokens_per_pos_total{position=\"0\"} 9"),
            )
        };
        let counted = Drafts { drafts: 10.0, drafted_tokens: 30.0, accepted_tokens: 12.0 };
        assert_eq!(page([11, 33, 14]).since(page([1, 3, 2])).drafts, Some(counted));
        assert_eq!(page([1, 3, 2]).since(page([1, 3, 2])).drafts, None);
    }

    #[test]
    fn sglangs_shares_by_priority_are_not_added_to_its_total() {
        let page = "sglang:num_queue_reqs{dp_rank=\"0\",priority=\"\"} 5\nsglang:num_queue_reqs{dp_rank=\"0\",priority=\"1\"} 2\n\
                    sglang:num_queue_reqs{priority=\"None\"} 3\nsglang:num_queue_reqs{priority=\"\",dp_rank=\"1\"} 1\n";
        assert_eq!(gauge(page, &WAITING), Some(("sglang:num_queue_reqs", 6.0)));
    }
}
