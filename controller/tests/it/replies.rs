//! Chat replies with structure: choices, reasoning, tool calls and JSON, and the work behind their times.

use serde_json::{Value, json};

use crate::support::*;

const SAVE: &str = r#"tools = [{ type = "function", function = { name = "save", parameters = { type = "object", required = ["path"] } } }]"#;

fn chat(name: &str, params: &str, behave: &str, rest: &str) -> String {
    let comma = if params.is_empty() { "" } else { "," };
    omni_case(name, "chat", &format!("{params}{comma} behave = {{ {behave} }}"), rest)
}

fn calling(arguments: &str) -> String {
    format!("chunks = 0, finish = 'tool_calls', call = ['save', '{arguments}']")
}

fn findings<'a>(run: &'a Value, kind: &str) -> Vec<&'a Value> {
    run["findings"].items().iter().filter(|found| found["kind"] == kind).collect()
}

#[test]
fn each_choice_is_an_output_of_its_own_and_all_their_tokens_count() {
    let station = Workstation::local();
    let cases = ["llama.cpp", "sglang", "0.32"].map(|like| chat(like, "n = 2", &format!("like = '{like}'"), ""));
    let run = station.launch(&omni_plan("--tokens 5", &cases)).exits(Exit::Failed).run();
    for sample in ["llama.cpp", "sglang"].map(|case| sample_of(&run, case)) {
        let texts: Vec<Vec<u8>> = sample["outputs"].items().iter().map(content_of).collect();
        assert_eq!(texts, ["word ".repeat(5).into_bytes(), "WORD ".repeat(5).into_bytes()]);
        assert!(sample["metrics"]["output_tokens"] == 10 && sample["metrics"]["input_tokens"] == 100, "{sample:#}");
        assert!(sample["verdict"] == "pass" && sample["finish_reason"] == "stop");
    }
    findings(&run, "missing_outputs")[0]["message"].mentions("asked for 2 choices, got 1");
}

#[test]
fn tool_calls_and_json_that_break_their_form_are_malformed() {
    let station = Workstation::local();
    let required = format!("{SAVE}, tool_choice = 'required'");
    let object = "response_format = { type = 'json_object' }";
    let schema = "response_format = { type = 'json_schema', json_schema = { schema = { required = ['a'] } } }";
    let says = |text: &str| format!("chunks = 1, word = '{text}'");
    let sound = [
        chat("call", &required, &(calling(r#"{"path": "a"}"#) + ", reasoning_s = 0"), ""),
        chat("optional", SAVE, "", ""),
        chat("json", schema, &says(r#"{"a": 1}"#), ""),
    ];
    let broken = [
        ("cut", SAVE, calling(r#"{"path": "a", "text": "The moon pu"#), "are not JSON"),
        ("lacking", SAVE, calling(r#"{"file": "a"}"#), "\"path\" is a required property"),
        ("unknown", SAVE, calling("{}").replace("save", "erase"), "no tool of this case"),
        ("prose", &required, String::new(), "had to call a tool"),
        ("short", schema, says(r#"{"a": "#) + ", finish = 'length'", "`max_tokens` cut"),
        ("other", schema, says(r#"{"b": 1}"#), "breaks its schema"),
        ("list", object, says("[1]"), "breaks its schema"),
    ];
    let cases = broken.each_ref().map(|(name, params, behave, _)| chat(name, params, behave, ""));
    let run = station.launch(&omni_plan("--cache off", &[sound.concat(), cases.concat()])).exits(Exit::Failed).run();
    assert_eq!(run["findings"].each("kind"), ["malformed"; 7], "{:#}", run["findings"]);
    for (name, .., message) in broken {
        run["findings"].with("case", name)["message"].mentions(message);
    }
    let output = sample_of(&run, "call")["outputs"].only();
    assert_eq!(output["tool_calls"], json!([{ "name": "save", "arguments": "{\"path\": \"a\"}" }]));
    assert_eq!((content_of(output), std::fs::read(output["reasoning_path"].text()).unwrap()), (vec![], b"Hmm.".into()));
}

#[test]
#[ignore = "slow"]
fn a_load_test_checks_the_form_of_the_replies_that_it_does_not_keep() {
    let station = Workstation::local();
    let load = "requests = 400\nconcurrency = 4";
    let cases = [
        chat("tool", SAVE, &format!("{}, odd = {{ call = ['save', '{{\"pa'] }}", calling(r#"{"path": "a"}"#)), load),
        chat(
            "json",
            "response_format = { type = 'json_object' }",
            "chunks = 1, word = '{}', odd = { word = '{' }",
            load,
        ),
        chat("mute", "", "reasoning_s = 0, odd = { chunks = 0 }", load),
    ];
    let run = station.launch(&omni_plan("", &cases)).exits(Exit::Failed).run();
    for case in run["variants"].only()["cases"].items() {
        assert_eq!(case["succeeded"], 400);
        let misjudged = |sample: &&Value| (sample["verdict"] == "fail") != (sample["seed"].number() % 2.0 == 1.0);
        assert_eq!(case["samples"].items().iter().find(misjudged), None);
    }
}

#[test]
fn different_tool_calls_are_not_equal_for_having_no_answer() {
    let station = Workstation::local();
    let variant = |name: &str, path: &str| {
        format!("[[variant]]\nname = '{name}'\nargs = ['--call', 'save', '{{\"path\": {path}}}']\n")
    };
    let variants = variant("base", "1") + &variant("same", "1") + &variant("other", "2");
    let compare = "[[compare]]\nbaseline = 'base'\nexpect = 'same'".to_owned();
    let cases = variants + &chat("call", SAVE, "chunks = 0", "");
    let run = station.launch(&omni_plan("", &[cases.clone(), compare.clone()])).exits(Exit::Failed).run();
    assert_eq!(run["comparisons"].each("verdict"), ["pass", "fail"]);
    let earlier = compare.replace("'base'", "{ run = 1 }");
    assert_eq!(station.launch(&omni_plan("", &[cases, earlier])).succeeds().run()["findings"], json!([]));
}

#[test]
fn reasoning_alone_is_no_answer_and_inconclusive_only_if_it_was_cut() {
    let station = Workstation::local();
    let thinks = "reasoning_s = 0, chunks = 0";
    let cases = [
        chat("only", "", thinks, ""),
        chat("tags", "", "chunks = 1, word = '<think>Hmm.</think> '", ""),
        chat("cut", "", &format!("{thinks}, finish = 'length'"), ""),
        chat("load", "", &format!("{thinks}, finish = 'length'"), "requests = 2"),
        chat("answers", "", "reasoning_s = 0", ""),
    ];
    let run = station.launch(&omni_plan("--cache off", &cases)).exits(Exit::Failed).run();
    assert_eq!(run["variants"].only()["cases"].each("verdict"), ["fail", "fail", "inconclusive", "pass", "pass"]);
    assert_eq!(run["findings"].each("kind"), ["no_answer"; 5]);
    assert_eq!(run["findings"].each("severity"), ["fail", "fail", "warn", "warn", "warn"]);
}

#[test]
fn a_candidate_that_stops_early_wins_no_time_ratio() {
    let station = Workstation::local();
    let variant = |(name, tokens)| format!("[[variant]]\nname = '{name}'\nargs = '--tokens {tokens} --word {name}'\n");
    let variants = [("base", 150), ("early", 25), ("alike", 130)].map(variant).concat();
    let compare = "[[compare]]\nbaseline = 'base'\nmax = { latency_ratio = 1000, ttft_ratio = 1000 }".to_owned();
    let run =
        station.launch(&omni_plan("", &[variants, chat("chat", "", "", ""), compare])).exits(Exit::Inconclusive).run();
    assert_eq!(run["checks"].each("outcome"), ["inconclusive", "pass", "pass", "pass"]);
    assert!(run["findings"].only()["kind"] == "unequal_work" && run["findings"][0]["variant"] == "early");
    run["findings"][0]["message"].mentions("25 output tokens a request against 150");
    for command in ["results", "report"] {
        station.valctl(&[command]).succeeds().says("in/out").says("100/25");
    }
}

#[test]
fn repeated_prompts_are_marked_as_cached_beside_their_times_and_a_warm_up_repeats_none() {
    let station = Workstation::local();
    let case = |name: &str, cache: &str, repeat: u32| {
        let prompts = format!("prompts = ['{name} one', '{name} two']");
        chat(name, "", &format!("cache = '{cache}'"), &format!("warmup = 2\nrepeat = {repeat}"))
            .replace("prompts = [\"Hello\"]", &prompts)
    };
    let cases = [case("said", "said", 8), case("unsaid", "unsaid", 2), case("off", "off", 2), case("fresh", "said", 1)];
    let again = case("fresh", "said", 1).replace("name = \"fresh\"", "name = \"again\"");
    let run = station.launch(&omni_plan("", &[cases.concat(), again])).succeeds().run();
    assert_eq!(run["findings"].each("case"), ["said", "unsaid", "again"]);
    assert_eq!(run["findings"].each("kind"), ["cache_hits"; 3]);
    run["findings"][0]["message"].mentions("14 of 16 prompts came from the server's cache");
    case_of(&run, "said")["metrics"]["cached_fraction"].is_near(14.0 / 16.0 * 0.99, 1e-9);
    for command in ["results", "report"] {
        station.valctl(&[command]).succeeds().says(" (cached)").says(" (maybe cached)").says("Set `cache = \"cold\"`");
    }
}

#[test]
#[ignore = "needs a test host"]
fn the_rows_of_a_data_set_are_read_here_or_on_the_host() {
    let host = TestHost::omni();
    let station = host.workstation();
    let messages = json!([{ "role": "system", "content": "Be brief." }, { "role": "user", "content": "Two" }]);
    let rows =
        format!("{}\r\n\r\n{}\r\n", json!({ "question": "One", "answer": "1" }), json!({ "messages": messages }));
    station.write("d.jsonl", &rows);
    host.write("d.csv", "id;ask\n1;Three, or four\n");
    let case = |name: &str, keys: &str| format!("[[case]]\nname = '{name}'\nkind = 'chat'\n{keys}\n");
    let cases = [case("here", "prompts = 'd.jsonl'"), case("there", "prompts = 'host:~/d.csv'\nfields.prompt = 'ask'")];
    station.launch(&omni_plan("", &cases)).succeeds();
    let sent: Vec<Value> =
        host.recorded("requests")[1..].iter().map(|request| request["fields"]["messages"].clone()).collect();
    let user = |text: &str| json!([{ "role": "user", "content": text }]);
    assert_eq!(sent, [user("One"), messages, user("Three, or four")]);
    station.write("d.jsonl", rows + "{\"ask\": \"Five\"}\n");
    station.valctl(&["plan", "check", "plan.toml"]).exits(Exit::Usage).says("d.jsonl line 4 has no prompt");
}

#[test]
fn an_answer_is_held_to_the_choice_or_regex_asked_for_and_a_grammar_is_said_to_be_unchecked() {
    let station = Workstation::local();
    let case = |name: &str, params: &str, word: &str| chat(name, params, &format!("chunks = 1, word = '{word}'"), "");
    let choice = "structured_outputs = { choice = ['yes', 'no'] }";
    let regex = "regex = '[0-9]+'";
    let cases = [
        case("listed", choice, "no"),
        case("unlisted", choice, "nope"),
        case("matching", regex, "42"),
        case("longer", regex, "42x"),
        case("grammar", "grammar = 'root ::= [0-9]'", "x"),
    ];
    let run = station.launch(&omni_plan("", &cases)).exits(Exit::Failed).run();
    assert_eq!(run["variants"].only()["cases"].each("verdict"), ["pass", "fail", "pass", "fail", "pass"]);
    assert!(run["caveats"].to_string().contains("does not check replies against a grammar"));
}
