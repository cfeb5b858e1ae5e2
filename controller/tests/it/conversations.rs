//! Conversations: what each turn is sent with, what is measured by turn, and how two servers' compare.

use serde_json::{Value, json};

use crate::support::*;

const MADE_UP: &str = "turns = 4\nprefix_tokens = 200\ninput_tokens = 50\nparams.temperature = 0\n";

fn station() -> Workstation {
    let station = Workstation::local();
    station.install("talking_server.py", include_str!("../host/talking_server.py"));
    station
}

/// A variant is its name and its server's flags. Each records its requests under its name.
fn plan(variants: &[(&str, &str)], case: &str) -> String {
    let variant = |(name, flags): &(&str, &str)| {
        format!(
            "[[variant]]\nname = '{name}'\nargs = {:?}\n",
            Vec::from_iter(["--record", name].into_iter().chain(flags.split_whitespace()))
        )
    };
    let variants: String = variants.iter().map(variant).collect();
    format!(
        "serve.command = 'talking_server.py --port {{{{port}}}}'\n{variants}[[case]]\nname = 'talk'\nkind = 'chat'\n{case}\n"
    )
}

fn talk<'a>(run: &'a Value, variant: &str) -> &'a Value {
    run["variants"].named(variant)["cases"].only()
}

fn by_turn(holder: &Value, metric: &str) -> Vec<f64> {
    holder["turns"].items().iter().map(|turn| turn["metrics"][metric].number()).collect()
}

#[test]
fn made_up_conversations_grow_turn_by_turn_and_the_gain_of_a_cache_is_named_with_no_doubt() {
    let station = station();
    let variants = [("cold", "--no-cache --read-s 0.001"), ("warm", "--read-s 0.001")];
    let case = format!(
        "{MADE_UP}requests = 4\nconcurrency = 2\npause = '0.1s'\n[[compare]]\nbaseline = 'cold'\nexpect = 'same'"
    );
    let run = station.launch(&plan(&variants, &case)).succeeds().run();
    assert!(run["findings"].each("kind").iter().all(|kind| kind == "disturbed"), "{:#}", run["findings"]);
    let warm = talk(&run, "warm");
    assert_eq!((&warm["succeeded"], warm["turns"].each("succeeded")), (&json!(16), vec![json!(4); 4]));
    // A turn adds its 50 words, the last reply's 5, and two roles.
    assert_eq!(by_turn(warm, "input_tokens_mean"), [252.0, 309.0, 366.0, 423.0]);
    assert!(by_turn(warm, "cached_fraction")[1..].iter().all(|&share| share > 0.8));
    assert_eq!(by_turn(talk(&run, "cold"), "cached_fraction"), [0.0; 4]);
    for (turn, next) in
        warm["samples"].items().iter().flat_map(|turn| warm["samples"].items().iter().map(move |next| (turn, next)))
    {
        if turn["conversation"] == next["conversation"] && turn["turn"].number() + 1.0 == next["turn"].number() {
            assert!(next["sent_s"].number() >= turn["done_s"].number() + 0.099);
        }
    }
    assert!(station.recorded("warm").iter().all(|asked| asked["in_flight"].number() <= 2.0));
    assert_eq!(run["comparisons"].items().len(), 16);
    assert_eq!(run["comparisons"][0]["turns"].each("identical"), [4; 4]);
    station.valctl(&["results"]).succeeds().says("cached share").says("At the median later turn, `warm` has");
    station.valctl(&["report"]).succeeds().says("Conversations").says("of the context cached against 0%");
    station.valctl(&["results", "--format", "csv"]).succeeds().says(",conversation,turn,").says(",turn,warm,talk,");
    station.valctl(&["report", "-o", "report.html"]).succeeds();
    assert!(station.read("report.html").contains("median TTFT, s, by turn"));
}

#[test]
fn under_live_history_replies_are_compared_up_to_where_they_part_and_under_recorded_all_are() {
    let station = station();
    let variants = [("old", ""), ("new", "--part-at 2")];
    for (history, compared, identical) in [("live", [2, 2, 0, 0], [2, 0, 0, 0]), ("recorded", [2; 4], [2, 0, 2, 2])] {
        let case = format!(
            "{MADE_UP}conversation = '{history}'\nrequests = 2\n[[compare]]\nbaseline = 'old'\nexpect = 'same'"
        );
        let run = station.launch(&plan(&variants, &case)).exits(Exit::Failed).run();
        let turns = &run["comparisons"][0]["turns"];
        assert_eq!(
            (turns.each("compared"), turns.each("identical")),
            (compared.map(Value::from).into(), identical.map(Value::from).into())
        );
        assert!(run["comparisons"].each("status").iter().all(|status| status == "compared"));
        let last = station.recorded("new").pop().unwrap();
        assert_eq!(last["messages"][4]["content"] == "That was turn 2, alas.", history == "live");
    }
}

#[test]
fn a_failed_turn_ends_its_conversation_and_its_request_can_be_sent_again() {
    let station = station();
    let run = station
        .launch(&plan(&[("only", "--fail-at 3")], &format!("{MADE_UP}requests = 2\nrate = 50")))
        .exits(Exit::Failed)
        .run();
    let case = talk(&run, "only");
    assert_eq!((case["turns"].each("succeeded"), &case["failed"]), (vec![json!(2), json!(2), json!(0)], &json!(2)));
    station.valctl(&["show", "1"]).succeeds().says("turn 3: FAIL").says("That was turn 2, indeed.");
    station.valctl(&["report", "--bug", "-o", "bug"]).succeeds();
    let script = station.run("sh", &["-c", "cat bug/r*"]).stdout;
    let failed = station.recorded("only").into_iter().filter(|asked| asked["messages"].items().len() == 6);
    assert!(failed.into_iter().any(|asked| script.contains(&asked["messages"].to_string())), "{script}");
}

#[test]
fn a_server_that_cuts_a_conversation_does_not_pass() {
    let run = station().launch(&plan(&[("only", "--context 300")], MADE_UP)).exits(Exit::Inconclusive).run();
    run["findings"].with("kind", "wrong_length")["message"].mentions("at turn 3 the server counted 300 input tokens");
}

#[test]
fn recorded_tool_results_answer_the_models_own_calls_whose_ids_do_not_make_two_servers_part() {
    let station = station();
    let call = json!({ "id": "c1", "type": "function", "function": { "name": "weather", "arguments": "{\"at\": 1}" } });
    let messages = json!([
        { "role": "user", "content": "Is it raining?" },
        { "role": "assistant", "content": null, "tool_calls": [call] },
        { "role": "tool", "tool_call_id": "c1", "content": "It pours." },
        { "role": "assistant", "content": "Yes." },
    ]);
    station.write("trace.jsonl", json!({ "messages": messages }).to_string());
    let case = "prompts = 'trace.jsonl'\nconversation = 'live'\nparams.tools = [{ type = 'function', function.name = 'weather' }]\n[[compare]]\nbaseline = 'a'\nexpect = 'same'";
    let run = station.launch(&plan(&[("a", ""), ("b", "")], case)).succeeds().run();
    assert_eq!(run["comparisons"].each("turn"), [1, 2]);
    let sent = &station.recorded("a")[1]["messages"];
    assert_eq!(sent[1]["tool_calls"][0]["id"].mentions("call-"), &sent[2]["tool_call_id"]);
    assert_eq!([&sent[1]["tool_calls"][0]["function"]["arguments"], &sent[2]["content"]], ["{}", "It pours."]);
}

#[test]
fn a_search_goes_over_conversations_and_over_their_length() {
    let station = station();
    let case = "input_tokens = 20\nrequests = 2\nsearch.turns = [1, 8]";
    let run = station.launch(&plan(&[("only", "--fail-at 6")], case)).succeeds().run();
    assert_eq!(talk(&run, "only")["metrics"]["capacity"], 5);
    let case = "turns = 3\ninput_tokens = 20\nslo.latency_s = 60\nsearch.concurrency = [1, 4]";
    let run = station.launch(&plan(&[("only", "")], case)).succeeds().run();
    assert_eq!((&talk(&run, "only")["metrics"]["capacity"], talk(&run, "only")["turns"].items().len()), (&json!(4), 3));
}

#[test]
fn a_conversation_with_nothing_to_say_is_refused_with_the_fix() {
    let station = station();
    for (case, fix) in [
        ("turns = 3\nprompts = ['Hi']", "make them up with `turns` and `input_tokens`"),
        ("conversation = 'live'\ninput_tokens = 9", "add `turns`"),
        ("prefix_tokens = 9\nprompts = ['Hi']", "add `input_tokens`"),
        ("turns = 0\ninput_tokens = 9", "from 1 to 1000"),
        ("turns = 2\ninput_tokens = 9\ngrade = 'recall'", "remove `grade`"),
    ] {
        station.launch(&plan(&[("only", "")], case)).exits(Exit::Usage).says(fix);
    }
}

#[test]
fn sound_that_comes_slower_than_it_plays_has_an_underrun_and_a_whole_reply_has_none() {
    let station = Workstation::local();
    let speech = |name, params: &str| omni_case(name, "speech", &format!("behave.writing_s = 2.4, {params}"), "");
    let cases = [
        speech("chunks", "stream_format = 'audio'"),
        speech("events", "stream_format = 'sse'"),
        speech("whole", "speed = 1"),
    ];
    let run = station.launch(&omni_plan("", &cases)).run();
    // The last of five chunks is due after 1.2 s of the sound's 1.5, and comes after 2.4 s.
    for streamed in ["chunks", "events"] {
        sample_of(&run, streamed)["metrics"]["underrun_s"].is_near(1.2, 0.6);
    }
    assert!(sample_of(&run, "whole")["metrics"]["underrun_s"].is_null());
}

#[test]
fn conversations_that_die_early_are_not_faster_and_their_unsent_turns_are_counted() {
    let station = station();
    let case = "turns = 30\ninput_tokens = 3\nrequests = 1\nallow_failure = 'http'\n[[compare]]\nbaseline = 'a'\nmax.ttft_ratio = 1000";
    station
        .launch(&plan(&[("a", ""), ("b", "--fail-at 12")], case))
        .exits(Exit::Inconclusive)
        .says("18 later turns unsent");
}

#[test]
fn a_server_that_leaves_out_the_system_prompt_or_the_replies_has_cut_the_conversation() {
    let station = station();
    let said = |role: &str, words: usize| json!({ "role": role, "content": "word ".repeat(words) });
    for (system, reply) in [(200, 1), (1, 200)] {
        let messages = [said("system", system), said("user", 2), said("assistant", reply), said("user", 2)];
        station.write("rows.jsonl", json!({ "messages": messages }).to_string());
        let case = "prompts = 'rows.jsonl'\nconversation = 'recorded'";
        station.launch(&plan(&[("cuts", "--context 20")], case)).exits(Exit::Inconclusive).says("cut the conversation");
    }
}

#[test]
fn turns_that_have_no_pair_though_no_reply_differed_are_not_taken_for_the_same() {
    let station = station();
    station.launch(&plan(&[("a", "")], &format!("{MADE_UP}requests = 1"))).succeeds();
    let case =
        format!("{MADE_UP}requests = 1\nconversation = 'recorded'\n[[compare]]\nbaseline.run = 1\nexpect = 'same'");
    station.launch(&plan(&[("a", "--part-at 3")], &case)).exits(Exit::Inconclusive).never_says("parts from");
}
