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
    check("vars.KEY = 'typed'").succeeds().never_says("typed");
}

#[test]
fn a_secret_that_is_also_typed_into_the_plan_is_not_stored() {
    let mut station = Workstation::local();
    station.set_env("PW", "Qx7vT2mN8wLp");
    station.launch("secret_env = ['PW']\n[[step]]\nname = 's'\ncommand = 'true -p Qx7vT2mN8wLp'").succeeds();
    station.run("grep", &["-r", "-D", "skip", "Qx7vT2mN8wLp", "valctl", "state"]).exits(Exit::Failed);
    station.set_env("PW", "");
    station.valctl(&["report", "1"]).succeeds().says("-p ***").never_says("Qx7vT2mN8wLp");
}

/// A command that notes which of the secrets it has in the file `name`, and then runs `rest`.
fn telling(name: &str, rest: &str) -> String {
    format!("['sh', '-c', 'echo ${{KEY:+key}} ${{SHARED:+shared}} ${{INDEX:+index}} >~/{name}; {rest}']")
}

#[test]
#[ignore = "needs git"]
fn a_key_reaches_its_server_and_clients_alone_and_a_build_gets_only_what_source_names() {
    let mut station = Workstation::local();
    for name in ["KEY", "SHARED", "INDEX"] {
        station.set_env(name, format!("the-value-of-{name}"));
    }
    Repository::new(&station, [""]);
    let build = telling("build", "true");
    let step = telling("step", "ls {{source}}");
    let server = telling("server-{{who}}", "exec route_server.py {{port}}");
    let client = telling("client-{{who}}", "echo {{url}}");
    let plan = format!(
        "secret_env = ['SHARED']\n[source]\nrepo = '~/repo'\nbuild = {build}\nsecret_env = ['INDEX']\n\
         [[step]]\nname = 's'\ncommand = {step}\n[serve]\ncommand = {server}\napi_key_env = 'KEY'\n\
         [[variant]]\nname = 'a'\nvars.who = 'a'\n[[variant]]\nname = 'b'\nvars.who = 'b'\napi_key_env = ''\n\
         [[case]]\nname = 'c'\nkind = 'command'\ncommand = {client}\n"
    );
    station.launch(&plan).succeeds();
    let seen = ["build", "step", "server-a", "client-a", "server-b", "client-b"].map(|name| station.read(name));
    assert_eq!(seen, ["index\n", "shared\n", "key shared\n", "key shared\n", "shared\n", "shared\n"]);
}

#[test]
fn a_variant_with_another_url_is_sent_neither_the_key_nor_the_headers() {
    let mut station = Workstation::local();
    station.set_env("KEY", KEY);
    let port = free_port();
    let _other = Running::start(station.program("sh", &["-c", &format!("exec route_server.py {port} >other.log")]));
    wait_until("the other server", || std::net::TcpStream::connect(("127.0.0.1", port)).is_ok());
    let plan = format!(
        "[serve]\ncommand = 'route_server.py {{{{port}}}}'\napi_key_env = 'KEY'\nheaders.X-Team = 'ours'\n\
         [[variant]]\nname = 'own'\n[[variant]]\nname = 'other'\nurl = 'http://127.0.0.1:{port}'\n\
         [[case]]\nname = 'e'\nkind = 'embedding'\nprompts = ['a']\n"
    );
    station.launch(&plan).succeeds();
    station.valctl(&["logs", "1"]).says("'Bearer ***'").says("'x-team': 'ours'");
    station.run("cat", &["other.log"]).says("/v1/embeddings").never_says("Bearer").never_says("x-team");
}

#[test]
fn a_started_server_that_listens_beyond_loopback_is_reported() {
    let station = Workstation::local();
    station.install("open_server.py", &station.read("bin/route_server.py").replace("127.0.0.1", "0.0.0.0"));
    let plan = |program: &str| {
        format!("serve.command = '{program} {{{{port}}}}'\n[[case]]\nname = 'e'\nkind = 'embedding'\nprompts = ['a']")
    };
    station.launch(&plan("route_server.py")).succeeds().never_says("beyond loopback");
    station.launch(&plan("open_server.py")).succeeds().run()["caveats"].only().mentions("listened beyond loopback");
}
