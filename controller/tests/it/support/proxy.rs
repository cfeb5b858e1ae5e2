//! `../../host/fault_proxy.py` in front of a server, and the faults that it has for each conformance test.

use std::time::Duration;

use serde_json::Value;

use super::{Exit, Json, Outcome, Running, Workstation};

/// The fault, the test that it is for, that test's outcome, and some words of its message.
pub type Fault = [&'static str; 4];

/// These and [`SERVING_FAULTS`] show with a model of 135M parameters.
pub const REPLY_FAULTS: [Fault; 21] = [
    ["loses-the-prompt", "answers", "fail", "expected Paris"],
    ["goes-on-in-many-scripts", "answers", "fail", "go on in garbage"],
    ["goes-on-in-random-words", "answers", "fail", "go on in garbage"],
    ["never-ends", "ends", "fail", ""],
    ["leaks-its-end-token", "ends", "fail", "<|im_end|>"],
    ["goes-on-into-a-turn", "ends", "fail", "turn"],
    ["strips-streamed-tokens", "streaming", "fail", "differs"],
    ["drops-a-frame", "streaming", "fail", "differs"],
    ["reads-utf8-as-latin1", "unicode", "fail", "damaged"],
    ["drops-streamed-emoji", "unicode", "fail", "stream=true"],
    ["overruns-max-tokens", "max_tokens", "fail", "runs past"],
    ["always-says-stop", "max_tokens", "fail", "does not say so"],
    ["ignores-stop", "stop", "fail", "runs past"],
    ["streams-the-stop-string", "stop", "fail", "has its stop string"],
    ["miscounts-output", "usage", "fail", "completion_tokens"],
    ["counts-prompts-twice", "usage", "fail", "prompt_tokens"],
    ["ignores-seed", "seed", "unsupported", "ignored"],
    ["ignores-n", "n", "unsupported", "ignored"],
    ["copies-choices", "n", "fail", "copies"],
    ["ignores-response_format", "schema", "unsupported", "ignored"],
    ["breaks-json", "schema", "fail", "breaks its schema"],
];
pub const SERVING_FAULTS: [Fault; 11] = [
    ["keeps-only-the-last-turn", "cache", "fail", "earlier turn"],
    ["crashes-on-overflow", "overflow", "fail", "HTTP 500"],
    ["crosstalk", "isolation", "fail", "of another request"],
    ["garbles-under-load", "isolation", "fail", "right alone"],
    ["matches-too-much", "cache", "fail", "of another request"],
    ["corrupts-its-cache", "cache", "fail", "cached prefix"],
    ["cuts-prompts", "context", "fail", "cut in silence"],
    ["collapses-when-long", "context", "fail", "collapse"],
    ["cuts-prompts", "overflow", "fail", "cut in silence"],
    ["hangs-up-on-overflow", "overflow", "fail", "broke its request"],
    ["keeps-going", "disconnect", "fail", "client has gone"],
];

/// Enough for a whole check of a real engine on a busy CPU.
const PATIENCE: Duration = Duration::from_secs(20 * 60);

/// A Python server that has chosen a free port.
pub struct Listening {
    pub port: u16,
    _process: Running,
}

impl Listening {
    pub fn start(station: &Workstation, program: &str, args: &[&str]) -> Self {
        let mut process = Running::start(station.program(station.path("bin").join(program).to_str().unwrap(), args));
        let said = process.wait_until_it_says(".\n").stdout;
        let port = said.trim().trim_start_matches("listening on ").trim_end_matches('.').parse().unwrap();
        Listening { port, _process: process }
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }
}

impl Workstation {
    /// `valctl check --json`, for a server that uses no GPU.
    pub fn check_server(&self, args: &[&str]) -> Outcome {
        self.start(&[&["check", "--json", "--cpu"], args].concat()).finish_within(PATIENCE)
    }

    /// Puts each fault in front of the server on this port, and runs the test that it is for.
    pub fn assert_finds(&self, port: u16, faults: &[Fault], more_args: &[&str]) {
        let proxy = Listening::start(self, "fault_proxy.py", &["0", &port.to_string()]);
        let mut missed = Vec::new();
        for [fault, test, outcome, words] in faults {
            let url = format!("{}/{fault}", proxy.url());
            let checked = self.check_server(&[&[url.as_str(), "--only", test], more_args].concat());
            let run = checked.run();
            let judged = tests_of(&run).named(test);
            if judged["outcome"] != *outcome || !judged["message"].text().contains(words) {
                missed.push(format!("{fault}: {judged}"));
            } else if *outcome == "fail" {
                judged["message"].mentions("Asked ").mentions("; expected ").mentions("; got ");
                checked.exits(Exit::Failed);
            }
        }
        assert!(missed.is_empty(), "{missed:#?}");
    }
}

pub fn tests_of(run: &Value) -> &Value {
    &run["variants"].only()["cases"].named("conformance")["tests"]
}

/// The names of the tests with this outcome.
pub fn tests_with<'a>(run: &'a Value, outcome: &str) -> Vec<&'a str> {
    tests_of(run).items().iter().filter(|test| test["outcome"] == outcome).map(|test| test["name"].text()).collect()
}
