//! What real servers need of a client: their connections, routes, fields and names.

use serde_json::{Value, json};

use crate::support::*;

fn chat(name: &str, behave: &str, rest: &str) -> String {
    omni_case(name, "chat", &format!("behave = {{ {behave} }}"), rest)
}

#[test]
#[ignore = "slow"]
fn a_request_that_met_a_closed_connection_is_sent_again_and_one_that_was_begun_never_is() {
    let station = Workstation::local();
    let load = |flags: &str| station.launch(&omni_plan(flags, &[chat("load", "", "requests = 40\nconcurrency = 2")]));
    let run = load("--second-use close").succeeds().run();
    assert!(case_of(&run, "load")["samples"].each("resent").contains(&json!(true)));

    station.write("requests", "");
    let run = load("--second-use half-answer").exits(Exit::Failed).run();
    assert!(case_of(&run, "load")["failed"].number() > 0.0);
    assert_eq!(station.recorded("requests").len(), 1 + 40);

    let drops = chat("load", "odd = { drop = true }", "requests = 6");
    assert_eq!(case_of(&station.launch(&omni_plan("", &[drops])).exits(Exit::Failed).run(), "load")["failed"], 3);
}

#[test]
#[ignore = "slow"]
fn a_server_without_a_health_route_is_ready_and_a_wrong_route_is_named_while_waiting() {
    let station = Workstation::local();
    station.launch(&omni_plan("--no-health", &[chat("chat", "", "")])).succeeds();
    let wrong = omni_plan("", &["ready_path = '/ping'\n".to_owned(), chat("chat", "", "")]);
    station.start_launch(&wrong).wait_until_it_says("waiting for /ping: HTTP 404; set `ready_path`");
    station.valctl(&["cancel", "2"]).succeeds();
}

#[test]
#[ignore = "needs a test host"]
fn the_model_the_engine_and_the_cpu_are_named_and_the_logins_hub_settings_are_not() {
    let host = TestHost::omni();
    host.write(".bashrc", "export HF_HUB_ETAG_TIMEOUT=77 VLLM_USE_V2=1\n");
    let station = host.workstation();
    let plan = omni_plan("--model first --other-model second", &[chat("chat", "", "[env]\nHF_HUB_OFFLINE = 1")]);
    let run = station.launch(&plan).succeeds().run();
    assert!(case_of(&run, "chat")["model"] == "first" && run["variants"][0]["engine"] == "vLLM 0.32.0");
    run["caveats"].only().mentions("the server's first was measured, `first`. It also lists `second`");
    let report = station.valctl(&["report"]).succeeds().says("| Engine | vLLM 0.32.0 |").says("| Model | first |");
    let report = report.says("| CPU | ").says("| Set by the login | `VLLM_USE_V2=1` |").never_says("ETAG");
    report.says("\nHF_HUB_OFFLINE=1 omni_model_server.py");
}

#[test]
fn an_error_line_before_done_fails_the_sample_with_its_cause_which_is_junits_message() {
    let station = Workstation::local();
    let run =
        station.launch(&omni_plan("--stream-fault error-line", &[chat("chat", "", "")])).exits(Exit::Failed).run();
    sample_of(&run, "chat")["error"]["message"].mentions("the context is full");
    let junit = station.valctl(&["results", "--format", "junit"]).succeeds().never_says("the run is finished");
    junit.says("<failure message=\"default, chat: HTTP 200 with an error: the context is full\"");
}

#[test]
fn with_seeds_off_none_is_sent_or_shown() {
    let station = Workstation::local();
    let cases = ["chat", "speech", "image"].map(|kind| omni_case(kind, kind, "", "seeds = false\nrepeat = 2"));
    let launch = station.launch(&omni_plan("--cache off", &cases)).succeeds().never_says("seed 42");
    assert!(station.recorded("requests")[1..].iter().all(|request| request["fields"].get("seed").is_none()));
    assert_eq!(case_of(&launch.run(), "image")["samples"].each("seed"), [Value::Null, Value::Null]);
    assert_eq!(launch.run()["findings"], json!([]));
}

#[test]
#[ignore = "needs ffmpeg"]
fn several_pictures_for_a_video_go_in_the_field_that_the_server_has_or_are_refused() {
    let station = Workstation::local();
    station.write("a.png", "a");
    let launch = |field: &str| {
        station.write("requests", "");
        let case = omni_case("video", "video", "", "images = ['a.png', 'a.png']");
        station.launch(&omni_plan(&format!("--several-pictures {field}"), &[case]))
    };
    for field in ["input_references", "reference_image_files"] {
        launch(field).succeeds();
        assert_eq!(station.recorded("requests")[1]["files"], json!([[field, 1], [field, 1]]));
    }
    launch("none").exits(Exit::Failed).says("would drop the rest");
}

#[test]
fn vllm_omnis_lone_request_is_not_counted_as_waiting() {
    let station = Workstation::local();
    let run = station.launch(&omni_plan("--open-after-scrapes 3", &[chat("chat", "", "")])).succeeds().run();
    let metrics = &case_of(&run, "chat")["metrics"];
    assert!(metrics["queue_mean"] == 0 && metrics["running_peak"] == 1, "{metrics:#}");
}

#[test]
#[ignore = "needs a test host"]
fn an_errors_log_lines_are_those_of_the_failure_without_their_prefix() {
    let host = TestHost::omni();
    host.write(
        "server",
        "#!/usr/bin/python3\nimport signal, sys\nsys.path.append('/usr/local/bin')\nimport model_server as m\n\
         prefix = '(DiffusionWorker pid=17709) ERROR 12-26 08:48:08 [inline_stage_diffusion_client.py:193] '\n\
         def fail(request):\n    print(prefix + 'ValueError: the sides have to be divisible by 8')\n    raise m.Refusal(500, 'no')\n\
         m.ROUTES['POST', '/v1/images/generations'] = fail\n\
         signal.signal(signal.SIGTERM, lambda *_: m.die(0, 'ERROR: shutting down\\n' * 30))\nm.main()\n",
    );
    let station = host.workstation();
    let run =
        station.launch(&plan(&[("only", "")], "").replace("model_server.py", "~/server")).exits(Exit::Failed).run();
    assert!(!sample_of(&run, "teapot")["error"]["log_tail"].to_string().contains("shutting down"));
    station.valctl(&["results"]).says("    | ValueError: the sides have to be divisible by 8");
}
