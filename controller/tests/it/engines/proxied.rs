//! The real llama.cpp behind a proxy with one fault.

use super::check::llama_server;
use super::*;
use crate::support::proxy::*;

fn assert_finds(faults: &[Fault]) {
    let bench = Bench::new();
    let station = Workstation::local();
    let port = free_port();
    let command = [llama_server(&bench, "Q8_0"), vec!["--port".into(), port.to_string()]].concat();
    let args = Vec::from_iter(command[1..].iter().map(String::as_str));
    let mut server = Running::start(station.program(&command[0], &args));
    server.wait_until_it_says("server is listening");
    station.assert_finds(port, faults, &["--max-context", "512"]);
}

#[test]
#[ignore = "needs real engines"]
fn each_fault_in_a_reply_is_found_by_its_test() {
    assert_finds(&REPLY_FAULTS);
}

#[test]
#[ignore = "needs real engines"]
fn each_fault_in_how_requests_are_served_is_found_by_its_test() {
    assert_finds(&SERVING_FAULTS);
}
