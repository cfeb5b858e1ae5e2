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

#[test]
fn a_server_that_wants_a_login_says_so_however_it_asks() {
    let station = Workstation::local();
    for (fault, cause) in
        [("/login", "redirects to /login"), ("page", "a web page"), ("401", "only with `api_key_env`")]
    {
        let case = "[[case]]\nname = 'c'\nkind = 'completion'\nprompts = ['a']";
        let plan = format!("[serve]\ncommand = 'route_server.py {{{{port}}}} {fault}'\n{case}");
        station.launch(&plan).exits(Exit::Failed).says(cause);
    }
}

#[test]
fn a_short_key_warns_and_its_mask_lets_nothing_pass() {
    let mut station = Workstation::local();
    for (key, printed, rest) in
        [("test", "no tests ran in 0.01s", ""), ("1234", "p99 41234", "extract.p99 = 'p99 ([0-9]+)'\nmax.p99 = 500")]
    {
        station.set_env("KEY", key);
        let plan = format!("secret_env = ['KEY']\n[[step]]\nname = 's'\ncommand = 'echo {printed}'\n{rest}");
        station.launch(&plan).exits(Exit::Inconclusive).says("KEY is so short");
    }
}

#[test]
fn no_mend_puts_a_secret_into_the_plan() {
    let station = Workstation::new();
    let check = |vars: &str| {
        let serve = "[serve]\ncommand = 'serve {{port}} --api-key {{KEY}}'\napi_key_env = 'KEY'";
        station.write("plan.toml", format!("{vars}\n{serve}\n{TEAPOT}"));
        station.valctl(&["plan", "check", "plan.toml"])
    };
    check("").exits(Exit::Usage).says("KEY is a secret").never_says("`vars`");
    check("vars.KEY = 'typed'").succeeds().says("the var KEY is stored with the plan");
}

#[test]
fn a_secret_that_is_also_typed_into_the_plan_is_warned_of_and_masked_in_the_report() {
    let mut station = Workstation::local();
    station.set_env("PW", "Qx7vT2mN8wLp");
    let plan = |command: &str| format!("secret_env = ['PW']\n[[step]]\nname = 's'\ncommand = '{command}'");
    station.launch(&plan("true")).succeeds().never_says("also in the plan");
    station.launch(&plan("true -p Qx7vT2mN8wLp")).succeeds().says("the value of PW is also in the plan");
    station.valctl(&["report", "2"]).succeeds().says("-p ***").never_says("Qx7vT2mN8wLp");
}
