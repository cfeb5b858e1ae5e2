//! Replies against a baseline's, and against a data set's answers.

use serde_json::{Value, json};

use crate::support::*;

const CASE: &str = "[[case]]\nname = 'text'\nkind = 'chat'\n";

/// Variants `a` and `b` give these replies to the prompts `p0`, `p1` and so on. `rest` starts within the case.
pub fn two_servers(station: &Workstation, a: &[&str], b: &[&str], rest: &str) -> String {
    let variants = [("a", a, 0.1), ("b", b, 0.2)].map(|(name, replies, doubt)| {
        let script = Value::from_iter(replies.iter().enumerate().map(|(index, reply)| (format!("p{index}"), *reply)));
        station.write(&format!("{name}.json"), script.to_string());
        format!("[[variant]]\nname = '{name}'\nargs = ['--replies', '{name}.json', '--doubt', '{doubt}']\n")
    });
    omni_plan("--like llama.cpp --cache off", &[variants.concat(), format!("{CASE}{rest}")])
}

#[test]
fn tokens_are_scored_up_to_the_first_difference_against_a_variant_or_a_stored_run() {
    let station = Workstation::local();
    let rest = "prompts = ['p0', 'p1']\nlogprobs = true\n[[compare]]\nbaseline = 'a'\nmin.token_agreement = 0.9";
    let plan =
        two_servers(&station, &["one two three", "the red <b> fox"], &["one two three", "the red hen ran"], rest);
    let run = station.launch(&plan).exits(Exit::Failed).run();
    let sent = &station.recorded("requests")[1]["fields"];
    assert_eq!([&sent["logprobs"], &sent["top_logprobs"], &sent["temperature"]], [&json!(true), &json!(20), &json!(0)]);
    let figures = &run["comparisons"][0]["metrics"];
    assert_eq!(figures["token_positions"], 6);
    figures["token_agreement"].is_near(5.0 / 6.0, 1e-9);
    figures["word_agreement"].is_near(5.0 / 6.0, 1e-9);
    let agreeing = 0.9 * (0.9f64 / 0.8).ln() + 0.1 * 0.5f64.ln();
    let parting = 0.9 * 4.5f64.ln() + 0.1 * 0.5f64.ln();
    figures["kl_mean"].is_near((5.0 * agreeing + parting) / 6.0, 1e-6);
    for command in ["results", "report"] {
        station.valctl(&[command, "1"]).succeeds().says("first differs").says("hen ran");
    }
    station.valctl(&["report", "1", "--format", "html"]).succeeds().says("<mark>").says("&lt;b&gt;");

    let stored = plan.replace("baseline = 'a'", "baseline = { run = 1, variant = 'a' }\ncandidate = 'b'");
    let again = station.launch(&stored).exits(Exit::Failed).run();
    assert_eq!(again["comparisons"][0]["metrics"]["kl_mean"], figures["kl_mean"]);
}

#[test]
fn a_limit_on_tokens_does_not_pass_where_the_server_sends_none() {
    let station = Workstation::local();
    let rest = "prompts = ['p']\nlogprobs = true\n[[compare]]\nbaseline = 'a'\nmax.kl_mean = 9";
    let plan = omni_plan("", &[format!("[[variant]]\nname = 'a'\n[[variant]]\nname = 'b'\n{CASE}{rest}")]);
    let run = station.launch(&plan).exits(Exit::Inconclusive).run();
    assert_eq!(run["comparisons"].only()["metrics"]["word_agreement"], 1);
    station.launch(&plan.replace("logprobs = true", "")).exits(Exit::Usage).says("logprobs");
}

#[test]
fn greedy_replies_that_part_at_once_have_diverged() {
    let station = Workstation::local();
    let rest = "prompts = ['p0', 'p1', 'p2']\nparams.temperature = 0\n[[compare]]\nbaseline = 'a'";
    let plan = two_servers(&station, &["Yes.", "No.", "Maybe."], &["Fish.", "Blue.", "Seven."], rest);
    let run = station.launch(&plan).exits(Exit::Inconclusive).run();
    run["findings"].with("kind", "diverged")["message"].mentions("3 of 3 prompts");
    station.launch(&plan.replace("temperature = 0", "temperature = 1")).succeeds();
}

#[test]
fn a_greedy_request_that_gives_other_text_is_nondeterministic() {
    let station = Workstation::local();
    let case = |name, temperature| {
        omni_case(name, "chat", &format!("temperature = {temperature}, behave.odd.word = 'other '"), "seeds = [0, 1]")
    };
    let run = station.launch(&omni_plan("--cache off", &[case("greedy", 0), case("sampled", 1)])).succeeds().run();
    let found = run["findings"].only();
    assert_eq!([&found["kind"], &found["case"]], ["nondeterministic", "greedy"]);
    found["message"].mentions("word_agreement 0");
}

pub fn write_sums(station: &Workstation, rows: usize) {
    let row = |index| format!("{}\n", json!({ "question": format!("p{index}"), "answer": format!("#### {index}") }));
    station.write("sums.jsonl", (0..rows).map(row).collect::<String>());
}

#[test]
fn equal_accuracy_can_hide_flipped_answers() {
    let station = Workstation::local();
    write_sums(&station, 4);
    let rest = "prompts = 'sums.jsonl'\ngrade = 'number'\nmin.accuracy = 0.75\n[[compare]]\nbaseline = 'a'\nmax.flip_rate = 0.25";
    let plan = two_servers(&station, &["0", "So 1.", "2", "9"], &["0", "So 7.", "2", "3"], rest);
    let run = station.launch(&plan).exits(Exit::Failed).run();
    assert_eq!(run["checks"].each("outcome"), ["pass", "pass", "fail"]);
    let case = &run["variants"][1]["cases"][0];
    assert_eq!(case["metrics"]["accuracy"], 0.75);
    case["intervals"]["accuracy"][0].is_near(0.3006, 1e-4);
    let figures = &run["comparisons"][0]["metrics"];
    assert_eq!([&figures["flip_rate"], &figures["accuracy_delta"]], [0.5, 0.0]);
    station.valctl(&["report"]).succeeds().says("row 2 wrong");
    station.valctl(&["report", "--format", "html"]).succeeds().says("Flipped answers");
}

#[test]
#[ignore = "slow"]
fn replies_past_the_limit_on_kept_outputs_are_graded_too() {
    let station = Workstation::local();
    write_sums(&station, 1200);
    let replies: Vec<String> =
        (0..1200).map(|index| if index < 900 { index.to_string() } else { "No.".into() }).collect();
    let replies: Vec<&str> = replies.iter().map(String::as_str).collect();
    let rest = "prompts = 'sums.jsonl'\ngrade = 'number'\ncache = 'warm'\nrequests = 1200\nconcurrency = 4\nmin.accuracy = 0.8";
    let run = station.launch(&two_servers(&station, &replies, &replies, rest)).exits(Exit::Failed).run();
    assert_eq!(run["checks"].each("value"), [0.75; 2]);
}
