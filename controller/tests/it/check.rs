//! `valctl check` and the `conformance` kind, on a stand-in. `engines` has them on real servers.

use serde_json::Value;

use crate::support::proxy::*;
use crate::support::*;

const SMALL: [&str; 2] = ["--param", "size=64x64"];

fn serving(flags: &[&str]) -> (Workstation, Listening) {
    let station = Workstation::local();
    let server = Listening::start(&station, "conforming_server.py", &[&["--port", "0"], flags].concat());
    (station, server)
}

#[track_caller]
fn assert_all_pass(run: &Value, count: usize) {
    assert_eq!(tests_with(run, "pass").len(), count, "{:#}", tests_of(run));
    assert_eq!(tests_of(run).items().len(), count);
    assert!(run["findings"].items().is_empty(), "{:#}", run["findings"]);
}

#[test]
fn a_sound_chat_server_passes_every_test_and_its_evidence_is_judged_alike_elsewhere() {
    let (station, server) = serving(&["--reasons"]);
    let checked = station.check_server(&[&server.url(), "--issue", "7", "--save", "saved.toml"]);
    let run = checked.succeeds().says("answers: pass").says("disconnect: pass").run();
    assert_all_pass(&run, 18);
    let cases = &run["variants"].only()["cases"];
    assert_eq!(cases.each("name"), ["conformance", "chat"]);
    assert!(cases[0]["metrics"]["usable_context_tokens"].number() > 1800.0, "{:#}", cases[0]["recall"]);
    assert!(cases[1]["metrics"]["ttft_p50_s"].is_number());
    let samples = cases[0]["samples"].each("id");
    assert!(tests_of(&run).named("stop")["samples"].items().iter().all(|id| samples.contains(id)));

    station.valctl(&["report", "--issue", "7"]).succeeds().says("| isolation | pass |").says("code at 50%");
    station.valctl(&["report", "-o", "page.html"]).succeeds();
    assert!(station.read("page.html").contains("Planted codes recalled"));
    station.valctl(&["resume", "1"]).exits(Exit::Usage).says("nothing unfinished");
    station.valctl(&["plan", "check", "saved.toml"]).succeeds().says("2 cases");
    station.check_server(&[&server.url(), "--save", "saved.toml"]).exits(Exit::Usage).says("left as it is");

    station.valctl(&["export", "1", "-o", "evidence.tar.gz"]).succeeds();
    let maintainer = Workstation::new();
    maintainer.valctl(&["import", station.path("evidence.tar.gz").to_str().unwrap()]).succeeds();
    maintainer.valctl(&["recheck", "1"]).succeeds();
    assert_eq!(tests_of(&maintainer.results("1")), tests_of(&run));
}

#[test]
fn other_kinds_of_server_are_recognised_and_get_their_own_tests_and_benchmark() {
    for (kind, count) in [("completion", 12), ("embedding", 2), ("image", 5), ("speech", 3)] {
        let (station, server) = serving(&["--serves", kind]);
        let run = station.check_server(&[&server.url(), SMALL[0], SMALL[1]]).succeeds().run();
        assert_all_pass(&run, count);
        assert_eq!(run["variants"].only()["cases"].each("name"), ["conformance", kind]);
    }
}

#[test]
#[ignore = "takes a minute"]
fn each_fault_of_a_text_server_is_found_by_its_test() {
    let (station, server) = serving(&[]);
    station.assert_finds(server.port, &[&REPLY_FAULTS[..], &SERVING_FAULTS].concat(), &[]);
}

#[test]
fn faults_that_only_a_strong_model_shows_are_found() {
    let (station, server) = serving(&["--reasons"]);
    let faults = [
        ["ignores-tools", "tools", "unsupported", "leaves them out"],
        ["leaves-calls-in-the-answer", "tools", "fail", "tool parser"],
        ["loses-streamed-arguments", "tools", "fail", "no JSON object"],
        ["parses-arguments", "tools", "fail", "`arguments` is not a string"],
        ["drops-call-ids", "tools", "fail", "no `id`"],
        ["drops-call-indexes", "tools", "fail", "no `index`"],
        ["drops-tool-results", "tools", "fail", "result out of the prompt"],
        ["leaves-reasoning-in-the-answer", "reasoning", "fail", "reasoning parser"],
        ["leaves-reasoning-in-the-answer", "answers", "pass", "10 of 10"],
        ["keeps-the-first-picture", "vision", "fail", "an earlier one"],
    ];
    station.assert_finds(server.port, &faults, &[]);
}

#[test]
fn errors_and_early_refusals_fail_and_their_sound_twins_do_not() {
    let (station, server) = serving(&[]);
    let faults = [
        ["crashes-on-pictures", "vision", "fail", "HTTP 500"],
        ["lacks-a-kernel-for-pictures", "vision", "fail", "HTTP 500"],
        ["loses-its-encoder", "vision", "fail", "HTTP 503"],
        ["has-no-projector", "vision", "unsupported", "not supported"],
        ["crashes-on-schemas", "unicode", "fail", "HTTP 500"],
        ["takes-a-quarter", "context", "fail", "advertises 2048 tokens"],
        ["takes-two-thirds", "context", "fail", "advertises 2048 tokens"],
        ["takes-nearly-all", "context", "pass", "no longer ones"],
        ["has-small-slots", "context", "pass", "read whole"],
        ["rambles", "answers", "pass", "10 of 10"],
    ];
    station.assert_finds(server.port, &faults, &[]);
    let meant = ["takes-a-quarter", "context", "pass", "read whole"];
    station.assert_finds(server.port, &[meant], &["--max-context", "512"]);
}

#[test]
fn a_rate_limit_in_the_benchmark_is_no_failure_and_a_server_error_is() {
    let (station, server) = serving(&["--serves", "completion"]);
    let proxy = Listening::start(&station, "fault_proxy.py", &["0", &server.port.to_string()]);
    let check = |fault| station.check_server(&[&format!("{}/{fault}", proxy.url()), "--max-context", "256"]);
    check("limits-the-benchmark").succeeds().says("HTTP 429");
    check("limits-now-and-then").succeeds().says("HTTP 429");
    check("crashes-in-the-benchmark").exits(Exit::Failed).says("HTTP 500");
}

#[test]
fn a_bad_param_is_reported_as_the_flag_that_it_is() {
    let station = Workstation::local();
    let url = format!("127.0.0.1:{}", free_port());
    for (param, words) in [
        ("temperature=1", "--param temperature: each test sets"),
        ("size=big", "--param size: write the size"),
        ("voice=null", "cannot have a null"),
        ("=1", "NAME=VALUE"),
    ] {
        station.valctl(&["check", &url, "--param", param]).exits(Exit::Usage).says(words).never_says(".toml");
    }
}

#[test]
fn faults_of_pictures_speech_and_embeddings_are_found() {
    let faults = [
        ("image", ["swaps-width-and-height", "size", "fail", "wrong size"]),
        ("image", ["loses-the-prompt", "prompt", "fail", "no difference"]),
        ("image", ["crosstalk", "isolation", "fail", "another's picture"]),
        ("image", ["ignores-the-input-picture", "edit", "unsupported", "ignored"]),
        ("speech", ["cuts-text", "length", "fail", "not more sound"]),
        ("speech", ["cuts-streamed-text", "streaming", "fail", "another length"]),
        ("speech", ["crosstalk", "isolation", "fail", "another length"]),
        ("embedding", ["embeds-a-hash", "meaning", "fail", "paraphrase"]),
        ("embedding", ["sorts-batches", "batch", "fail", "out of order"]),
    ];
    for of_a_kind in faults.chunk_by(|a, b| a.0 == b.0) {
        let kind = of_a_kind[0].0;
        let (station, server) = serving(&["--serves", kind]);
        let faults = Vec::from_iter(of_a_kind.iter().map(|(_, fault)| *fault));
        station.assert_finds(server.port, &faults, &["--kind", kind, SMALL[0], SMALL[1]]);
    }
}

#[test]
fn a_check_that_shows_nothing_does_not_pass_and_the_headline_names_what_was_left_open() {
    let (station, server) = serving(&[]);
    let check = |tests| station.valctl(&["check", "--cpu", &server.url(), "--only", tests]);
    check("reasoning").exits(Exit::Inconclusive).says("nothing was shown to work");
    check("reasoning,stop").succeeds().says("passed 1 test (unsupported: reasoning)");
    check("meaning,stop").succeeds().says("unsupported meaning: it is no test for a server of chat requests");
    check("stpo").exits(Exit::Usage).says("stop");
}

#[test]
fn a_dead_address_a_wrong_key_and_an_unknown_route_are_named() {
    let (mut station, server) = serving(&["--api-key", "the-right-key"]);
    station.set_env("KEY", "a-wrong-key");
    let check = |args: &[&str]| station.check_server(args).exits(Exit::Failed);
    check(&[&format!("127.0.0.1:{}", free_port())]).says("Connection refused");
    check(&[&server.url()]).says("HTTP 401").says("--api-key-env");
    check(&[&server.url(), "--api-key-env", "KEY"]).says("refused the key; check KEY");
    check(&[&format!("{}/elsewhere", server.url())]).says("HTTP 404");
    let (station, server) = serving(&[]);
    station
        .check_server(&[&server.url(), "--kind", "speech"])
        .exits(Exit::Failed)
        .says("answered no request of speech");
}

#[test]
fn a_pasted_command_is_started_with_its_key_which_is_stored_nowhere() {
    let station = Workstation::local();
    station.install("llama-server", "#!/bin/sh\nexec conforming_server.py \"$@\"\n");
    let key = "k3y-0f-the-pasted-l1ne";
    let args = ["--only", "answers", "--save", "saved.toml", "--", "X=1", "llama-server", "--api-key", key];
    station.check_server(&args).succeeds().never_says(key);
    station.run("grep", &["-r", key, "."]).exits(Exit::Failed);
}

#[test]
fn in_a_report_no_pass_replaces_the_failure_of_another_server_or_of_other_tests() {
    let (station, server) = serving(&[]);
    let proxy = Listening::start(&station, "fault_proxy.py", &["0", &server.port.to_string()]);
    let broken = format!("{}/ignores-stop", proxy.url());
    station.check_server(&[&broken, "--only", "stop", "--issue", "1"]).exits(Exit::Failed);
    station.check_server(&[&broken, "--only", "seed", "--issue", "1"]).succeeds();
    station.check_server(&[&server.url(), "--only", "stop", "--issue", "1"]).succeeds();
    station.valctl(&["report", "--issue", "1"]).says("Verdict: fail").says("| stop | fail |");
}

#[test]
fn a_wordy_model_passes() {
    let (station, server) = serving(&["--wordy"]);
    assert_all_pass(&station.check_server(&[&server.url(), "--only", "answers,ends,cache"]).succeeds().run(), 3);
}

#[test]
fn a_limit_on_the_usable_context_fails_only_where_recall_was_tried_and_ended() {
    let (station, server) = serving(&[]);
    let launch = |max_context: u32, least: u32| {
        station.launch(&format!(
            "serve.url = '{}'\n[[case]]\nname = 'c'\nkind = 'conformance'\ntests = ['context']\n\
             max_context = {max_context}\nmin.usable_context_tokens = {least}\n",
            server.url()
        ))
    };
    launch(1024, 1024).succeeds();
    launch(256, 1024).exits(Exit::Inconclusive).says("recall was tried only up to");
    launch(4096, 4096).exits(Exit::Failed).says("it takes no longer ones");
}

#[test]
fn recall_grades_made_up_prompts_for_a_comparison_and_a_search() {
    let (station, server) = serving(&[]);
    let proxy = Listening::start(&station, "fault_proxy.py", &["0", &server.port.to_string()]);
    let variant = |name: &str| format!("[[variant]]\nname = '{name}'\nurl = '{}/{name}'\n", proxy.url());
    let case = "[[case]]\nname = 'recall'\nkind = 'chat'\ngrade = 'recall'\nrequests = 6\nparams.max_tokens = 9\n";
    let variants = variant("sound") + &variant("collapses-when-long");

    let compared =
        format!("{variants}{case}input_tokens = 600\n[[compare]]\nbaseline = 'sound'\nmin.accuracy_delta = -0.1");
    let run = station.launch(&compared).exits(Exit::Failed).run();
    let accuracy = |variant: &Value| variant["cases"].only()["metrics"]["accuracy"].number();
    assert_eq!(Vec::from_iter(run["variants"].items().iter().map(accuracy)), [1.0, 0.0]);
    assert_eq!(run["checks"].only()["value"], -1.0);

    let run = station.launch(&format!("{variants}{case}search.input_tokens = [100, 800, 100]\n")).run();
    let capacity = |variant: &Value| variant["cases"].only()["metrics"]["capacity"].number();
    assert_eq!(Vec::from_iter(run["variants"].items().iter().map(capacity)), [800.0, 300.0]);
}
