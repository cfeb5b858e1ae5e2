//! Keys, headers and redirects. `engines/routes.rs` has HTTPS, on a real server behind a real proxy.

use crate::support::*;

const KEY: &str = "a-key-of-some-length";

fn launch(redirect: &str) -> (Workstation, Outcome) {
    let mut station = Workstation::local();
    station.set_env("KEY", format!("{KEY}\r\n"));
    station.set_env("TEAM", "the-team-token");
    let outcome = station.launch(&format!(
        "secret_env = ['TEAM']\n[serve]\ncommand = 'route_server.py {{{{port}}}} {redirect}'\napi_key_env = 'KEY'\n\
         headers = {{ X-Team = 'Team {{{{TEAM}}}}', X-Plain = 7 }}\n[[case]]\nname = 'e'\nkind = 'embedding'\nprompts = ['a']\n"
    ));
    (station, outcome)
}

#[test]
fn the_key_and_the_headers_follow_a_redirect_within_the_server_and_are_masked() {
    let (station, outcome) = launch("/moved");
    outcome.succeeds();
    let log = station.valctl(&["logs", "1"]).never_says(KEY).stdout;
    let moved = log.lines().find(|line| line.starts_with("/moved")).unwrap();
    assert!(["'Bearer ***'", "'Team ***'", "'x-plain': '7'"].iter().all(|header| moved.contains(header)), "{moved}");
    station.run("grep", &["-r", KEY, "."]).exits(Exit::Failed);
}

#[test]
fn a_redirect_to_another_origin_is_not_followed() {
    let other = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    other.set_nonblocking(true).unwrap();
    launch(&format!("http://{}/", other.local_addr().unwrap()))
        .1
        .exits(Exit::Failed)
        .says("where valctl sends nothing");
    assert!(other.accept().is_err());
}
