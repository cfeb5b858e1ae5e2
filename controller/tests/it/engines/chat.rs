//! SmolLM2-135M on llama.cpp, Ollama and `transformers serve`.

use serde_json::{Value, json};

use super::*;

const MODEL: &str = "gguf/SmolLM2-135M-Instruct-Q8_0.gguf";
const WEATHER: &str = r#"tool_choice = "required", tools = [{ type = "function", function = { name = "weather", parameters = { type = "object", properties = { city = { enum = ["Paris", "Rome"] } }, required = ["city"] } } }]"#;
const CITY: &str = r#"response_format = { type = "json_schema", json_schema = { name = "city", schema = { type = "object", properties = { city = { enum = ["Paris", "Rome"] } }, required = ["city"], additionalProperties = false } } }"#;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Engine {
    LlamaCpp,
    Ollama,
    Transformers,
}

impl Engine {
    fn chosen() -> &'static [Engine] {
        if wants_all() { &[Engine::LlamaCpp, Engine::Ollama, Engine::Transformers] } else { &[Engine::LlamaCpp] }
    }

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
    fn plan(self, bench: &Bench, cases: &[String]) -> String {
        format!("[gpu]\ndevices = []\n[serve]\ncommand = {:?}\n{}", self.command(bench), cases.concat())
    }
}

fn case(name: &str, prompt: &str, params: &str, rest: &str) -> String {
    format!("[[case]]\nname = {name:?}\nkind = \"chat\"\nprompts = [{prompt:?}]\nparams = {{ {params} }}\n{rest}\n")
}

fn text_of(output: &Value) -> String {
    String::from_utf8(content_of(output)).unwrap()
}

#[test]
#[ignore = "needs real engines"]
fn the_shipped_llama_cpp_plan_passes_with_the_engine_and_the_model_named() {
    let bench = Bench::new();
    let (server, model) = (bench.path("llama.cpp/bin/llama-server"), bench.path(MODEL));
    bench.host.install("llama-server", &format!("#!/bin/sh\nexec {server} \"$@\" --threads 1\n"));
    bench.host.as_user(&format!("mkdir models; ln -s {model} models"));
    let station = bench.host.workstation();
    let run =
        station.start(&["launch", &shipped_plan("llama-cpp.toml"), "--json"]).finish_within(SLOW).succeeds().run();
    assert_eq!(run["findings"].each("kind"), ["gpu_unused"], "{:#}", run["findings"]);
    let report = station.valctl(&["report"]).succeeds();
    report.says("| Engine | llama.cpp b").says("| Model | SmolLM2-135M-Instruct-Q8_0.gguf |").says("| CPU | ");
}

#[test]
#[ignore = "needs real engines"]
fn short_requests_never_fail_and_the_cache_is_owned_up_to() {
    let requests = std::env::var("VALCTL_ENGINE_REQUESTS").map_or(200, |count| count.parse().unwrap());
    for &engine in Engine::chosen() {
        let bench = Bench::new();
        let load = format!("warmup = 1\nrequests = {requests}\nmatrix = {{ concurrency = [1, 4] }}");
        let plan = engine.plan(&bench, &[case("load", "Say hello to me.", "max_tokens = 2, temperature = 0", &load)]);
        let run = launch(&bench.host.workstation(), &plan).succeeds().run();
        for case in run["variants"].only()["cases"].items() {
            assert_eq!((&case["succeeded"], &case["failed"]), (&json!(requests), &json!(0)), "{engine:?}");
            assert_eq!(case["metrics"]["output_tokens_mean"], 2, "{engine:?}");
            assert_eq!(case["cached"], if engine == Engine::LlamaCpp { "yes" } else { "maybe" }, "{engine:?}");
        }
    }
}

#[test]
#[ignore = "needs real engines"]
fn tokens_and_text_are_what_the_engine_itself_reports() {
    for &engine in Engine::chosen() {
        let bench = Bench::new();
        let (port, prompt) = (free_port(), "Why is the sky blue?");
        bench.host.spawn(&engine.command(&bench).replace("{{port}}", &port.to_string()));
        let one = case("one", prompt, "max_tokens = 12, temperature = 0", "");
        let station = bench.host.workstation();
        let plan = format!("[gpu]\ndevices = []\n[serve]\nurl = \"http://127.0.0.1:{port}/v1\"\n{one}");
        let run = launch(&station, &plan).succeeds().run();

        let (model, messages) = (&case_of(&run, "one")["model"], json!([{ "role": "user", "content": prompt }]));
        let request = json!({ "model": model, "messages": messages, "max_tokens": 12, "temperature": 0 });
        let asking = async {
            let client = reqwest::Client::builder().no_proxy().build()?;
            client
                .post(format!("http://127.0.0.1:{port}/v1/chat/completions"))
                .json(&request)
                .send()
                .await?
                .json()
                .await
        };
        let own: Value = tokio::runtime::Runtime::new().unwrap().block_on(asking).unwrap();
        let sample = sample_of(&run, "one");
        assert_eq!(sample["metrics"]["input_tokens"].number(), own["usage"]["prompt_tokens"].number(), "{engine:?}");
        assert_eq!(
            sample["metrics"]["output_tokens"].number(),
            own["usage"]["completion_tokens"].number(),
            "{engine:?}"
        );
        assert_eq!(sample["finish_reason"], own["choices"][0]["finish_reason"], "{engine:?}");
        assert_eq!(text_of(sample["outputs"].only()), own["choices"][0]["message"]["content"].text(), "{engine:?}");
    }
}

#[test]
#[ignore = "needs real engines"]
fn choices_tools_schemas_and_an_overflow_are_judged_by_what_each_engine_does_with_them() {
    for &engine in Engine::chosen() {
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
        let (none, malformed, missing) = (json!([]), json!(["malformed"]), json!(["missing_outputs"]));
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
            Engine::Ollama => assert!(run["caveats"].to_string().contains("so it cut the prompt"), "{overflow:#}"),
            // It has no limit, and reads past the model's.
            Engine::Transformers => assert!(overflow["metrics"]["input_tokens"].number() > 600.0),
        }
    }
}

#[test]
#[ignore = "needs real engines"]
fn a_server_that_is_killed_under_load_fails_the_run_and_leaves_nothing() {
    for &engine in Engine::chosen() {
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
}

#[test]
#[ignore = "needs real engines"]
fn made_up_prompts_have_the_length_asked_for_and_only_the_template_is_cached() {
    let bench = Bench::new();
    let sized =
        "[[case]]\nname = 'sized'\nkind = 'chat'\nmatrix.input_tokens = [128, 1024]\noutput_tokens = 4\nrequests = 3\n";
    let plan = Engine::LlamaCpp.plan(&bench, &[sized.into()]).replace("--parallel 4", "--parallel 1");
    let run = launch(&bench.host.workstation(), &plan).succeeds().run();
    assert_eq!(run["findings"].each("kind"), [""; 0]);
    let mut cached = std::collections::BTreeSet::new();
    for (case, tokens) in run["variants"].only()["cases"].items().iter().zip([128.0, 1024.0]) {
        for figures in case["samples"].each("metrics") {
            figures["input_tokens"].is_near(tokens, 0.02 * tokens);
            assert_eq!(figures["output_tokens"], 4);
            cached.insert(figures["cached_tokens"].number() as u32);
        }
    }
    assert!(cached.len() == 1 && cached.first() < Some(&40), "{cached:?}");
}
