//! The server's own count of running and waiting requests, from its Prometheus page.

use std::convert::Infallible;
use std::time::Duration;

use valctl_proto::event::Event;

use super::Run;
use crate::kinds::Client;

const EVERY: Duration = Duration::from_millis(250);
const MAX_MISSES: u32 = 3;
/// As vLLM-Omni, vLLM, SGLang and llama.cpp name them. A server with several sets gives the first.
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

/// The sum over the labels of the first of these gauges that the page has.
fn gauge(page: &str, names: &[&str]) -> Option<f64> {
    let value = |line: &str, name: &str| {
        let rest = line.strip_prefix(name)?;
        let rest = if rest.starts_with('{') { rest.rsplit_once('}')?.1 } else { rest.strip_prefix([' ', '\t'])? };
        rest.split_whitespace().next()?.parse::<f64>().ok().filter(|value| value.is_finite())
    };
    names.iter().find_map(|name| page.lines().filter_map(|line| value(line, name)).reduce(|a, b| a + b))
}

/// Samples the gauges until dropped. A server that turns out to have none is not asked again during the case.
pub async fn watch(run: &Run, client: &Client, variant: &str, case: &str) -> Infallible {
    let (mut seen, mut misses) = (false, 0);
    while seen || misses < MAX_MISSES {
        tokio::time::sleep(EVERY).await;
        let page = client.page("/metrics").await.unwrap_or_default();
        let (running, waiting) = (gauge(&page, &RUNNING), gauge(&page, &WAITING));
        // A gauge with labels is declared from the start, but has no value until it is first set.
        seen |= RUNNING.iter().chain(&WAITING).any(|name| page.contains(name));
        if running.or(waiting).is_some() {
            run.journal.push(Event::Gauges { variant: variant.to_owned(), case: case.to_owned(), running, waiting });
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
        assert_eq!((gauge(page, &WAITING), gauge(page, &RUNNING)), (Some(7.0), None));
    }
}
