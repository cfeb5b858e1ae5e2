//! A server that lives and answers nothing is given up, and one that is only slow is not.

use std::process::Command;

use serde_json::Value;

use crate::support::*;

/// A minute of waiting for a silent server takes six seconds here.
fn impatient() -> Workstation {
    let mut station = Workstation::local();
    station.set_env("VALCTL_WAIT_SCALE", "0.1");
    station
}

fn error_of<'a>(run: &'a Value, variant: &str) -> &'a Value {
    &run["variants"].named(variant)["error"]
}

#[test]
fn an_idle_server_is_given_up_with_its_stacks_and_the_run_goes_on() {
    let station = impatient();
    let variants = [("hangs", "--fail hang --fail-after 1"), ("sound", "")];
    let launched = station.launch(&plan(&variants, "seeds = [1, 2, 3]"));
    let run = launched.exits(Exit::Failed).says("hangs: no byte has come for 3 s, and the server uses neither").run();
    assert_eq!(run["variants"].each("verdict"), ["fail", "pass"]);
    assert_eq!(error_of(&run, "hangs")["kind"], "hang");
    let samples = &run["variants"][0]["cases"].only()["samples"];
    assert_eq!(
        samples.each("error").iter().map(|error| &error["kind"]).collect::<Vec<_>>(),
        [&Value::Null, &"hang".into()]
    );
    station.valctl(&["logs", "1", "--variant", "hangs"]).succeeds().says("in hang").says("in generation");
}

#[test]
fn a_picture_that_keeps_the_cpu_busy_for_longer_than_a_hang_takes_is_none() {
    impatient().launch(&plan(&[("slow", "--spin-s 9")], "")).succeeds().says("and the server is busy");
}

#[test]
fn after_a_timeout_a_tiny_request_tells_a_hung_server_from_one_slow_request() {
    let station = impatient();
    let chat = |params, load| [omni_case("chat", "chat", params, &format!("timeout = '0.5s'\nrequests = {load}"))];
    let run = station.launch(&omni_plan("--fail hang", &chat("", "1000\nconcurrency = 2"))).exits(Exit::Failed).run();
    error_of(&run, "default")["message"].mentions("hung: a request timed out, one for a single token got no byte");
    assert!(case_of(&run, "chat")["failed"].number() < 10.0);

    let run = station.launch(&omni_plan("", &chat("behave = { fail = 'hang' }", "2"))).exits(Exit::Failed).run();
    assert!(error_of(&run, "default").is_null());
    assert!(case_of(&run, "chat")["samples"].items().iter().all(|sample| sample["error"]["kind"] == "timeout"));
}

#[test]
fn a_stopped_server_at_a_url_is_a_hang_and_gets_no_signal() {
    let station = impatient();
    let port = free_port().to_string();
    let mut command = Command::new(station.path("bin/model_server.py"));
    command.args(["--port", &port, "--gate", "never"]).env("PYTHONFAULTHANDLER", "1");
    let mut server = Running::start(command);
    server.wait_until_it_says("Starting vLLM API server");
    let running = station.start_launch(&format!("serve.url = 'http://127.0.0.1:{port}'\n{TEAPOT}"));
    server.wait_until_it_says("generation started");
    server.signal(rustix::process::Signal::STOP);
    let run = running.finish().exits(Exit::Failed).run();
    error_of(&run, "default")["message"].mentions("hung").mentions("is stopped");
    assert!(!server.has_ended());
}

#[test]
fn a_hang_and_a_timeout_each_end_the_requests_of_every_thread() {
    for (timeout, kind) in [("10m", "hang"), ("1s", "timeout")] {
        let load = format!("timeout = '{timeout}'\nrequests = 150\nconcurrency = 150");
        let plan = omni_plan("--fail hang", &[omni_case("chat", "chat", "", &load)]);
        let run = impatient().launch(&plan).exits(Exit::Failed).run();
        let errors = case_of(&run, "chat")["samples"].each("error");
        assert_eq!(Vec::from_iter(errors.iter().map(|error| &error["kind"])), [kind; 150]);
    }
}
