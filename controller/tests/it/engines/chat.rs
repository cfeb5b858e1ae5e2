//! What llama.cpp, Ollama and `transformers serve` are each asked, with SmolLM2-135M.

use serde_json::{Value, json};

use super::*;

pub const MODEL: &str = "gguf/SmolLM2-135M-Instruct-Q8_0.gguf";
const WEATHER: &str = r#"tool_choice = "required", tools = [{ type = "function", function = { name = "weather", parameters = { type = "object", properties = { city = { enum = ["Paris", "Rome"] } }, required = ["city"] } } }]"#;
const CITY: &str = r#"response_format = { type = "json_schema", json_schema = { name = "city", schema = { type = "object", properties = { city = { enum = ["Paris", "Rome"] } }, required = ["city"], additionalProperties = false } } }"#;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Engine {
    LlamaCpp,
    Ollama,
    Transformers,
}

impl Engine {
    /// Each listens on `{{port}}`.
    fn command(self, bench: &Bench) -> String {
        match self {
            Engine::LlamaCpp => format!(
                "{} --model {} --port {{{{port}}}} --ctx-size 2048 --parallel 4 --threads 1 --metrics --chat-template-file {}",
                bench.path("llama.cpp/bin/llama-server"),
                bench.path(MODEL),
                bench.host.write("tools.jinja", include_str!("../../engines/tools.jinja")).display(),
            ),
            Engine::Ollama => format!(
                "env OLLAMA_HOST=127.0.0.1:{{{{port}}}} OLLAMA_NOPRUNE=1 OLLAMA_NO_CLOUD=1 OLLAMA_MODELS={} {} serve",
                bench.path("ollama-models"),
                bench.path("ollama/bin/ollama"),
            ),
            Engine::Transformers => format!(
                "env HF_HUB_OFFLINE=1 HF_HOME={} {} serve HuggingFaceTB/SmolLM2-135M-Instruct --device cpu --dtype float32 --host 127.0.0.1 --port {{{{port}}}}",
                bench.path("huggingface"),
                bench.path("transformers/bin/transformers"),
            ),
        }
    }

    /// With no `ready_path` and no `model`.
    pub fn plan(self, bench: &Bench, cases: &[String]) -> String {
        format!("[gpu]\ndevices = []\n[serve]\ncommand = {:?}\n{}", self.command(bench), cases.concat())
    }
}

pub fn short_requests_never_fail_and_the_cache_is_owned_up_to(engine: Engine) {
    let requests = 200;
    let bench = Bench::new();
    let load = format!("cache = 'warm'\nwarmup = 1\nrequests = {requests}\nmatrix = {{ concurrency = [1, 4] }}");
    let plan = engine.plan(&bench, &[case("load", "Say hello to me.", "max_tokens = 2, temperature = 0", &load)]);
    let run = launch(&bench.host.workstation(), &plan).succeeds().run();
    for case in run["variants"].only()["cases"].items() {
        assert_eq!((&case["succeeded"], &case["failed"]), (&json!(requests), &json!(0)), "{engine:?}");
        assert_eq!(case["metrics"]["output_tokens_mean"], 2, "{engine:?}");
        // Of these engines, only llama.cpp says what it had cached.
        let cached = case["metrics"]["cached_fraction"].as_f64();
        assert_eq!(cached.is_some_and(|share| share > 0.9), engine == Engine::LlamaCpp, "{engine:?}: {cached:?}");
    }
}

pub fn tokens_and_text_are_what_the_engine_itself_reports(engine: Engine) {
    let bench = Bench::new();
    let port = free_port();
    let prompt = "Why is the sky blue?";
    bench.host.spawn(&engine.command(&bench).replace("{{port}}", &port.to_string()));
    let one = case("one", prompt, "max_tokens = 12, temperature = 0", "");
    let station = bench.host.workstation();
    let plan =
        format!("[gpu]\ndevices = []\n[serve]\nurl = \"http://127.0.0.1:{port}/v1\"\nready_timeout = \"10m\"\n{one}");
    let run = launch(&station, &plan).succeeds().run();

    let model = &case_of(&run, "one")["model"];
    let messages = json!([{ "role": "user", "content": prompt }]);
    let request = json!({ "model": model, "messages": messages, "max_tokens": 12, "temperature": 0 });
    let asking = async {
        let client = reqwest::Client::builder().no_proxy().build()?;
        client.post(format!("http://127.0.0.1:{port}/v1/chat/completions")).json(&request).send().await?.json().await
    };
    let own: Value = tokio::runtime::Runtime::new().unwrap().block_on(asking).unwrap();
    let sample = sample_of(&run, "one");
    assert_eq!(sample["metrics"]["input_tokens"].number(), own["usage"]["prompt_tokens"].number(), "{engine:?}");
    assert_eq!(sample["metrics"]["output_tokens"].number(), own["usage"]["completion_tokens"].number(), "{engine:?}");
    assert_eq!(sample["finish_reason"], own["choices"][0]["finish_reason"], "{engine:?}");
    assert_eq!(text_of(sample["outputs"].only()), own["choices"][0]["message"]["content"].text(), "{engine:?}");
}

pub fn choices_tools_schemas_and_an_overflow_are_judged_by_what_each_engine_does_with_them(engine: Engine) {
    let bench = Bench::new();
    // llama.cpp holds a model to the tool's schema only once it has begun a call.
    let weather = "Repeat exactly: <tool_call>";
    let cases = [
        case("choices", "Describe a lighthouse.", "n = 2, max_tokens = 6, temperature = 1", ""),
        case("tool", weather, &format!("max_tokens = 80, temperature = 0, {WEATHER}"), ""),
        case("cut-tool", weather, &format!("max_tokens = 14, temperature = 0, {WEATHER}"), ""),
        case("json", "Name the capital of Italy.", &format!("max_tokens = 40, temperature = 0, {CITY}"), ""),
        case("cut-json", "Name the capital of Italy.", &format!("max_tokens = 3, temperature = 0, {CITY}"), ""),
        case("overflow", &"word ".repeat(600), "max_tokens = 2, temperature = 0", ""),
    ];
    let run = launch(&bench.host.workstation(), &engine.plan(&bench, &cases)).exits(Exit::Failed).run();
    let faults = ["choices", "tool", "cut-tool", "json", "cut-json"].map(|case| Value::from(faults_of(&run, case)));
    let none = json!([]);
    let malformed = json!(["malformed"]);
    let missing = json!(["missing_outputs"]);
    let expected = match engine {
        Engine::LlamaCpp => [&none, &none, &malformed, &none, &malformed],
        // Both ignore `n` and `tool_choice`, and transformers also `response_format`.
        Engine::Ollama => [&missing, &malformed, &malformed, &none, &malformed],
        Engine::Transformers => [&missing, &malformed, &malformed, &malformed, &malformed],
    };
    assert_eq!(faults.each_ref(), expected, "{engine:?}: {:#}", run["findings"]);
    let overflow = sample_of(&run, "overflow");
    match engine {
        Engine::LlamaCpp => {
            let choices = sample_of(&run, "choices");
            assert_eq!(choices["outputs"].each("finish_reason"), ["length", "length"]);
            assert_eq!(choices["metrics"]["output_tokens"], 12);
            let call = sample_of(&run, "tool")["outputs"].only()["tool_calls"].only();
            assert!(call["name"] == "weather" && call["arguments"].text().contains("city"), "{call}");
            overflow["error"]["message"].mentions("exceeds the available context size");
        }
        Engine::Ollama => {
            run["findings"].with("kind", "wrong_length")["message"].mentions("so it cut the prompt");
        }
        // It has no limit, and reads past the model's.
        Engine::Transformers => assert!(overflow["metrics"]["input_tokens"].number() > 600.0),
    }
}

pub fn a_server_that_is_killed_under_load_fails_the_run_and_leaves_nothing(engine: Engine) {
    let bench = Bench::new();
    let load = "duration = \"10m\"\nconcurrency = 2\nmax = { latency_p95_s = 600 }";
    let station = bench.host.workstation();
    let mut running = station.start_launch(&engine.plan(&bench, &[case("load", "Count.", "max_tokens = 8", load)]));
    running.wait_until_it_says("load 2, seed");
    let shim = bench.host.as_user("pgrep -f 'valctl-agent-[0-9a-f]* shim'");
    bench.host.as_user(&format!("kill -KILL $(pgrep -P {shim})"));
    let run = running.finish().exits(Exit::Failed).run();
    run["variants"].only()["error"]["message"].mentions("killed by signal 9");
    assert_eq!(run["checks"].only()["outcome"], "inconclusive", "{engine:?}");
    bench.host.assert_nothing_is_left();
}

/// `only` narrows the shipped plan to some of its variants.
pub fn engines_agree_side_by_side(only: &[&str]) {
    let bench = Bench::new();
    let vars = [
        ("gguf", bench.path(MODEL)),
        ("ollama", bench.path("ollama/bin/ollama")),
        ("ollama_models", bench.path("ollama-models")),
        ("venv", bench.path("transformers")),
        ("hf_home", bench.path("huggingface")),
    ];
    let run = launch_shipped(&bench, "three-engines.toml", &vars, only).succeeds().run();
    for variant in run["variants"].items() {
        assert!(variant["cases"][0]["model"].text().to_lowercase().contains("smollm2"), "{variant:#}");
    }
    assert!(run["comparisons"].items().iter().all(|pair| pair["metrics"]["word_agreement"].number() > 0.5));
}
