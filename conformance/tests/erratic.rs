//! Every test, against a server that replies at random.

use std::cell::RefCell;

use fastrand::Rng;
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use serde_json::{Map, Value, json};
use valctl_conformance::{Asker, Exchange, Media, Record, Server, TestOutcome, Watch, discovery, tests_for};
use valctl_proto::conformance::{KINDS, Options, Question};
use valctl_proto::event::{Choice, Failure, Medium, Output, Sample, ToolCall};
use valctl_proto::metric;

const PIECES: [&str; 10] = ["the ", "sea ", "\n", "{", "}", "</think>", "<think>", "俯瞰 ", "\"", "user:"];

struct Erratic {
    rng: RefCell<Rng>,
    recorded: RefCell<Vec<Exchange>>,
}

fn output(rng: &mut Rng, medium: Medium) -> Output {
    let mut text = || (0..rng.usize(..12)).map(|_| PIECES[rng.usize(..PIECES.len())]).collect::<String>();
    let mut choice = Choice { answer: Some(text()), ..Choice::default() };
    let call = ToolCall { name: text(), arguments: text(), ..ToolCall::default() };
    choice.tool_calls.extend(rng.bool().then_some(call));
    choice.finish_reason = rng.choice(["stop", "length"]).map(String::from);
    Output { medium, bytes: 1, sha256: Some(rng.u8(..4).to_string()), choice: Some(choice.into()) }
}

impl Server for Erratic {
    fn ask(&self, question: Question, _: Watch) -> LocalBoxFuture<'_, Exchange> {
        let rng = &mut *self.rng.borrow_mut();
        let mut sample = Sample { done_us: rng.u64(..3_000_000), ..Sample::default() };
        if question.test != discovery::NAME && rng.u8(..20) == 0 {
            sample.error = rng.choice([400, 429, 500]).map(|status| Failure::http(status, "no"));
        } else {
            let count = [1, 1, 1, 1, 1, 1, 0, 2][rng.usize(..8)];
            sample.outputs = (0..count).map(|_| output(rng, question.kind.spec().medium)).collect();
            for name in [metric::INPUT_TOKENS, metric::OUTPUT_TOKENS, metric::TTFT_S, metric::AUDIO_S] {
                sample.metrics.extend(rng.bool().then(|| (name.to_owned(), f64::from(rng.u16(..300)))));
            }
        }
        let exchange = Exchange::new(question, sample);
        self.recorded.borrow_mut().push(exchange.clone());
        Box::pin(async { exchange })
    }

    fn page<'a>(&'a self, _: &'a str) -> LocalBoxFuture<'a, Value> {
        let tokens = self.rng.borrow_mut().choice([0, 1, 100, 4096, u32::MAX]);
        Box::pin(async move { json!({ "data": [{ "max_model_len": tokens }] }) })
    }
}

impl Media for Erratic {
    fn picture_size(&self, _: &str) -> Option<(u32, u32)> {
        Some((1, 1))
    }

    fn similarity(&self, _: Medium, a: &str, b: &str) -> Option<f64> {
        Some(if a == b { f64::INFINITY } else { 0.0 })
    }
}

#[test]
fn nonsense_passes_no_test_of_known_answers_and_a_record_with_gaps_is_still_judged() {
    for seed in 0..300 {
        let server = Erratic { rng: Rng::with_seed(seed).into(), recorded: RefCell::default() };
        let kind = KINDS[seed as usize % KINDS.len()];
        let options = Options { serves: Some(kind), ..Options::default() };
        let setup = discovery::discover(&server, &options, &Map::new(), seed).now_or_never().unwrap().unwrap();
        for test in tests_for(kind) {
            (test.ask)(&Asker { server: &server, setup: &setup, test: test.name }).now_or_never().unwrap();
        }
        let mut all = server.recorded.take();
        while !all.is_empty() {
            for test in tests_for(kind) {
                let record =
                    Record { test: test.name, all: &all, service: &setup.service, options: &options, media: &server };
                let conclusion = test.judge(&record);
                let needs_answers =
                    ["answers", "ends", "unicode", "schema", "tools", "vision", "cache", "context", "size"];
                if needs_answers.contains(&test.name) {
                    assert_ne!(conclusion.outcome, TestOutcome::Pass, "seed {seed}, {}: {conclusion:?}", test.name);
                }
                assert_eq!(conclusion.failed_sample.is_some(), conclusion.outcome == TestOutcome::Fail);
            }
            all.retain(|_| server.rng.borrow_mut().bool());
        }
    }
}
