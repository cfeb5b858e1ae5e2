//! What vLLM and SGLang are both asked. Each is started by its shipped plan, with SmolLM2-135M and its flags for a CPU.

use serde_json::{Value, json};

use super::*;

const MODEL: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";
const FETCH: &str = "import sys, urllib.request; urllib.request.urlretrieve(*sys.argv[1:])";

pub struct GpuEngine {
    /// Of its part, its shipped plan and its Prometheus counters.
    pub name: &'static str,
    pub cpu_flags: &'static str,
    pub cpu_env: &'static str,
    /// One that goes by the text, as this model has no token for `<think>`.
    pub reasoning_parser: &'static str,
    /// The title of the process that runs the model.
    pub process: &'static str,
    /// What the server logs when that process is killed.
    pub death_notice: &'static str,
    pub cached_tokens_counter: &'static str,
}

impl GpuEngine {
    fn shipped_plan(&self) -> String {
        std::fs::read_to_string(shipped_plan(&format!("{}.toml", self.name))).unwrap()
    }

    pub fn shipped_command(&self) -> String {
        let plan: toml::Table = toml::from_str(&self.shipped_plan()).unwrap();
        plan["serve"]["command"].as_str().unwrap().to_owned()
    }

    /// A variant that runs on the CPU. Further keys may follow it.
    pub fn variant(&self, bench: &Bench, name: &str, flags: &str) -> String {
        let args = Vec::from_iter(self.cpu_flags.split_whitespace().chain(flags.split_whitespace()));
        let models = bench.path("huggingface");
        let env = format!(
            "HF_HOME = '{models}', HF_HUB_OFFLINE = 1, DO_NOT_TRACK = 1, OMP_NUM_THREADS = 1, GLOO_SOCKET_IFNAME = 'lo', {}",
            self.cpu_env
        );
        let venv = bench.path(self.name);
        format!("[[variant]]\nname = '{name}'\ndevices = []\nvenv = '{venv}'\nargs = {args:?}\nenv = {{ {env} }}\n")
    }

    /// The shipped plan with these flags, and these cases in place of its own.
    pub fn plan(&self, bench: &Bench, flags: &str, cases: &[String]) -> String {
        let shipped = self.shipped_plan().replace("~/venv", &bench.path(self.name));
        let (server, _) = shipped.split_once("[[case]]").unwrap();
        format!("{server}{}{}", self.variant(bench, "cpu", flags), cases.concat())
    }

    fn shipped_case(&self, name: &str) -> String {
        let shipped = self.shipped_plan();
        let case = shipped.split("[[case]]").find(|case| case.starts_with(&format!("\nname = {name:?}")));
        format!("[[case]]{}", case.unwrap())
    }
}

pub fn start(station: &Workstation, plan: &str) -> Running {
    station.write("plan.toml", plan);
    station.start(&["launch", "plan.toml", "--json", "--var", &format!("model={MODEL}")])
}

/// A case that saves the server's Prometheus page under this name, in the account's home.
fn save_counters(name: &str) -> String {
    let command = ["python", "-c", FETCH, "{{url}}/metrics", name];
    format!("[[case]]\nname = '{name}'\nkind = 'command'\ncommand = {command:?}\n")
}

/// A case that saves, under this name, the kernel's line for each socket that listens on the server's port.
fn save_listeners(name: &str) -> String {
    let script = format!("grep -h \":$(printf %04X $0) [0:]* 0A \" /proc/net/tcp /proc/net/tcp6 >{name}; true");
    format!("[[case]]\nname = '{name}'\nkind = 'command'\ncommand = {:?}\n", ["sh", "-c", &script, "{{port}}"])
}

/// Summed over its labels.
fn counter(bench: &Bench, page: &str, name: &str) -> f64 {
    let page = std::fs::read_to_string(bench.host.path(page)).unwrap();
    let lines = page.lines().filter(|line| line.starts_with(&format!("{name}{{")));
    lines.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
}

/// Earlier turns, from which this small model learns what to do.
pub fn examples(turns: &[(&str, &str)]) -> String {
    let turn = |(question, answer): &(&str, &str)| {
        format!("{{ role = 'user', content = '{question}' }}, {{ role = 'assistant', content = '{answer}' }}")
    };
    format!("messages = [{}]", Vec::from_iter(turns.iter().map(turn)).join(", "))
}

pub fn the_shipped_plan_passes_with_no_finding(engine: &GpuEngine, reported_as: &str) {
    let bench = Bench::new();
    let station = bench.host.workstation();
    // The line names no address, as a pasted one seldom does.
    let shipped = engine.shipped_plan().replace(" --host 127.0.0.1", "").replace("~/venv", &bench.path(engine.name));
    let plan = shipped + &engine.variant(&bench, "cpu", "") + &save_listeners("listeners") + check::CASE;
    let run = start(&station, &plan).finish_within(SLOW).succeeds().run();
    assert!(run["findings"].items().is_empty(), "{:#}", run["findings"]);

    check::assert_passes(&run, "answers ends streaming max_tokens stop usage n isolation cache context overflow");
    assert_eq!(text_of(case_of(&run, "answer")["samples"][0]["outputs"].only()), "The capital of France is Paris.");
    let answer: Value = serde_json::from_str(&text_of(sample_of(&run, "json")["outputs"].only())).unwrap();
    assert_eq!(answer, json!({ "city": "Rome" }));
    let call = &sample_of(&run, "tool")["outputs"].only()["tool_calls"][0];
    assert_eq!(serde_json::from_str::<Value>(call["arguments"].text()).unwrap(), answer);
    for name in ["load[concurrency=1]", "load[concurrency=4]"] {
        let figures = &case_of(&run, name)["metrics"];
        figures["input_tokens_mean"].is_near(256.0, 5.0);
        assert_eq!(figures["output_tokens_mean"], 16);
        assert!(figures["cached_fraction"].number() < 0.2, "{figures:#}");
    }
    let listeners = std::fs::read_to_string(bench.host.path("listeners")).unwrap();
    let is_on_loopback = |line: &str| line.contains(": 0100007F:");
    assert!(!listeners.is_empty() && listeners.lines().all(is_on_loopback), "{listeners}");
    let draft = station.valctl(&["report"]).succeeds().says(&format!("| Engine | {reported_as}"));
    // SGLang chooses loopback by itself.
    assert_eq!(draft.stdout.contains("--host 127.0.0.1"), engine.name == "vllm", "{draft}");
    draft.never_says("beyond loopback");
    bench.host.assert_nothing_is_left();
}

pub fn tokens_and_times_are_those_of_its_own_counters(engine: &GpuEngine) {
    let bench = Bench::new();
    let long = "A lighthouse stands on the rocks, and its lamp turns all night. ".repeat(10) + "What is it for?";
    let short = "max_tokens = 8, temperature = 0";
    let measured = [
        ("ended", case("ended", "What is the capital of France?", "temperature = 0", "")),
        ("tool", engine.shipped_case("tool")),
        ("cached", case("cached", &long, short, "repeat = 2")),
        ("load", case("load", "Describe the harbour of a small fishing town.", short, "requests = 4\nconcurrency = 2")),
    ];
    // The first request also compiles the chat template, before the engine's clock starts.
    let mut cases = vec![case("first", "Say hello.", short, "")];
    for (name, case) in &measured {
        cases.extend([save_counters(&format!("before-{name}")), case.clone(), save_counters(&format!("after-{name}"))]);
    }
    let station = bench.host.workstation();
    let run = start(&station, &engine.plan(&bench, "", &cases)).finish_within(SLOW).succeeds().run();

    for (name, _) in measured {
        let samples = case_of(&run, name)["samples"].items();
        let ours = |metric: &str| samples.iter().map(|sample| sample["metrics"][metric].number()).sum::<f64>();
        let theirs = |counted: &str| {
            let at = |when: &str| counter(&bench, &format!("{when}-{name}"), &format!("{}:{counted}", engine.name));
            at("after") - at("before")
        };
        assert_eq!(ours("input_tokens"), theirs("prompt_tokens_total"), "{name}");
        assert_eq!(ours("output_tokens"), theirs("generation_tokens_total"), "{name}");
        assert_eq!(ours("cached_tokens"), theirs(engine.cached_tokens_counter), "{name}");
        let agree = |metric: &str, counted: &str, slack_s: f64| {
            let ours = ours(metric);
            let theirs = theirs(counted);
            println!("{} {name}: {metric} is {ours:.3}, and {theirs:.3} by its counter", engine.name);
            assert!((ours - theirs).abs() <= 0.2 * theirs + slack_s, "{name}: {metric} is {ours}, not {theirs}");
        };
        // The engine's clock leaves out the connection and the template.
        let overhead_s = 0.25 * samples.len() as f64;
        agree("latency_s", "e2e_request_latency_seconds_sum", overhead_s);
        agree("tpot_s", "request_time_per_output_token_seconds_sum", 0.0);
        // A client sees the first token of a call only when the parser lets it out.
        if name != "tool" {
            agree("ttft_s", "time_to_first_token_seconds_sum", overhead_s);
        }
    }
    assert_eq!(case_of(&run, "cached")["cached"], "yes");
    let again = &case_of(&run, "cached")["samples"][1]["metrics"];
    assert!(again["input_tokens"].number() - again["cached_tokens"].number() <= 16.0, "{again:#}");
}

pub fn reasoning_is_kept_apart_and_a_dead_engine_is_a_crash(engine: &GpuEngine) {
    let bench = Bench::new();
    let sums = examples(&[
        ("What is 1 plus 1?", "<think>I add 1 and 1.</think>It is 2."),
        ("What is 2 plus 3?", "<think>I add 2 and 3.</think>It is 5."),
        ("What is 4 plus 4?", "<think>I add 4 and 4.</think>It is 8."),
    ]);
    let short = "max_tokens = 6, temperature = 0";
    let cases = [
        // In a stream, vLLM's parser takes the examples' `</think>` for the end of the reasoning.
        case("whole", "What is 2 plus 2?", &format!("stream = false, max_tokens = 30, temperature = 0, {sums}"), ""),
        // To both parsers, all is reasoning until that tag comes.
        case("cut", "What is the capital of France?", short, ""),
        save_counters("reasoned"),
        case("load", "Count.", short, "duration = '10m'\nconcurrency = 2"),
    ];
    let station = bench.host.workstation();
    let flags = format!("--reasoning-parser {}", engine.reasoning_parser);
    let mut running = start(&station, &engine.plan(&bench, &flags, &cases));
    poll_for(SLOW, || (running.has_ended() || bench.host.path("reasoned").exists()).then_some(()));
    running.wait_until_it_says("load 1, seed");
    let pid = bench.host.as_user(&format!("pgrep -f '^{}'", engine.process));
    bench.host.as_user(&format!("kill -KILL {pid}"));
    let run = running.finish_within(SLOW).exits(Exit::Failed).run();

    let reply = sample_of(&run, "whole")["outputs"].only();
    assert_eq!(text_of(reply), "It is 4.");
    assert_eq!(std::fs::read_to_string(reply["reasoning_path"].text()).unwrap(), "I add 2 and 2.");
    assert_eq!(case_of(&run, "whole")["verdict"], "pass");
    let cut = sample_of(&run, "cut");
    let thought = std::fs::read_to_string(cut["outputs"].only()["reasoning_path"].text()).unwrap();
    assert!(thought.starts_with("The capital of France"), "{thought}");
    assert!(cut["metrics"]["ttft_s"].is_number() && cut["metrics"]["first_content_s"].is_null(), "{cut:#}");
    assert_eq!(run["findings"].with("case", "cut")["kind"], "no_answer");
    let error = &run["variants"].only()["error"];
    assert_eq!(error["kind"], "crash", "{error:#}");
    assert!(!error["message"].text().contains("foreground"), "{error:#}");
    error["cause"].mentions(engine.death_notice);
    bench.host.assert_nothing_is_left();
}

/// The error of a start with these flags.
pub fn failed_start(engine: &GpuEngine, flags: &str) -> Value {
    let bench = Bench::new();
    let station = bench.host.workstation();
    let plan = engine.plan(&bench, flags, &[engine.shipped_case("answer")]);
    let run = start(&station, &plan).finish_within(SLOW).exits(Exit::Failed).run();
    bench.host.assert_nothing_is_left();
    run["variants"].only()["error"].clone()
}
