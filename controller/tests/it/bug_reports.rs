//! `valctl report --bug`, on stand-ins. `engines::llama_cpp` has it on a real server.

use serde_json::Value;

use crate::support::proxy::*;
use crate::support::*;

/// Prompts that a careless script would run, cut short, or take for the name of a file.
const PROMPTS: [&str; 5] = [
    r#""@plan.toml;type=a/b""#,
    r#""<plan.toml""#,
    r#""it's \"$(touch ran)\" `touch ran` $HOME ~/x \\ ***\nEOF\n“é” %secret.HOME%""#,
    r#""a\u0000b\r\n\u001b[31m\u009b\u202e\n\n""#,
    r#"" ada@example.org in /home/ada at 10.1.2.3 ""#,
];

fn station() -> Workstation {
    needs_programs(&["curl", "shellcheck"]);
    let station = Workstation::local();
    station.install("recording_server.py", include_str!("../host/recording_server.py"));
    station
}

/// Writes a report into `bug`, and gives `bug.md`.
#[track_caller]
fn report(station: &Workstation, args: &[&str]) -> String {
    station.valctl(&[&["report", "--bug", "-o", "bug"], args].concat()).succeeds().says("Wrote").never_says("warning");
    station.run("shellcheck", &["bug/repro.sh"]).succeeds();
    station.read("bug/bug.md")
}

fn sorted(mut requests: Vec<Value>) -> Vec<Value> {
    requests.iter_mut().for_each(Value::sort_all_objects);
    requests.sort_by_key(Value::to_string);
    requests.dedup();
    requests
}

#[test]
#[ignore = "needs curl and shellcheck"]
fn the_script_sends_what_valctl_sent_for_every_kind_of_case_whatever_the_prompt_holds() {
    let mut station = station();
    station.set_env("TEAM_KEY", "k3y-of-the-team");
    station.write("a; b.png", b"not \xff\0 a picture");
    station.write("other/a; b.png", "another");
    station.write("voice.wav", "no sound");
    // A plan's own text cannot hold a NUL.
    station.write("prompts.jsonl", PROMPTS.map(|prompt| format!("{{\"prompt\": {prompt}}}\n")).concat());
    let all = "prompts = 'prompts.jsonl'";
    let long = format!("prompts = ['{}']", "long ".repeat(40_000));
    let cases = [
        ("chat", format!("{all}\nwarmup = 1\nparams.temperature = 0.7")),
        ("chat", "prompts = ['Look']\nimages = ['a; b.png']\nparams.stream = false\ncache = 'cold'".into()),
        ("chat", "input_tokens = 100\noutput_tokens = 5\nrequests = 2".into()),
        ("chat", "prompts = ['Again']\nrequests = 2".into()),
        ("completion", long.clone()),
        ("embedding", "params.input = ['a', 'b']".into()),
        ("image", "prompts = ['A cat']\nseeds = [7]".into()),
        ("edit", format!("{all}\nimages = ['a; b.png', 'other/a; b.png']\nfiles.mask = 'a; b.png'")),
        ("video", format!("{long}\nimages = ['a; b.png', 'other/a; b.png']")),
        ("speech", "prompts = ['Hello']\nfiles.ref_audio = 'voice.wav'".into()),
        ("audio", "prompts = ['Rain']".into()),
    ];
    let mut plan = "[serve]\ncommand = 'recording_server.py {{port}} sent modalities'\napi_key_env = 'TEAM_KEY'\n\
                    headers.X-Team = \"it's $(us)\"\n[[variant]]\nname = 'v'\nparams.user = 'its own'\n"
        .to_owned();
    for (index, (kind, keys)) in cases.iter().enumerate() {
        plan += &format!("[[case]]\nname = 'c{index}'\nkind = '{kind}'\n{keys}\n");
    }
    let run = station.launch(&plan).exits(Exit::Failed).run();

    let again = Listening::start(&station, "recording_server.py", &["0", "again"]);
    let ids = run["variants"].only()["cases"].items().iter().flat_map(|case| case["samples"].each("id"));
    for id in ids {
        let text = report(&station, &["--sample", &id.to_string()]) + &station.read("bug/repro.sh");
        assert!(!text.contains("k3y-of") && !text.contains(['\x1b', '\0', '\u{9b}', '\u{202e}']), "{text}");
        station.run("bug/repro.sh", &[&again.url()]).succeeds().says("HTTP 500").says("Expected: a complete reply");
    }
    let sent = sorted(station.recorded("sent"));
    assert!(sent.len() >= 22, "{}", sent.len());
    let sent_again = sorted(station.recorded("again"));
    for (first, second) in sent.iter().zip(&sent_again) {
        assert_eq!(first, second);
    }
    assert_eq!(sent.len(), sent_again.len());
    assert!(!station.path("ran").exists() && !station.path("bug/ran").exists());
}

#[test]
#[ignore = "needs curl and shellcheck"]
fn secrets_and_home_folders_become_variables_and_a_file_on_the_host_is_asked_for() {
    let station = station();
    let model = station.path("models/m.gguf").display().to_string();
    let picture = station.write("host.png", "a picture").display().to_string();
    let plan = format!(
        "[serve]\ncommand = 'recording_server.py {{{{port}}}} sent --api-key hunter2hunter2 {model}'\n\
         [env]\nHF_TOKEN = 'an0ther-s3cret'\n[[case]]\nname = 'c'\nkind = 'chat'\nprompts = ['Hi']\nimages = ['host:{picture}']\n\
         params = {{ model = '{model}', api_key = 'hunter2hunter2' }}\n"
    );
    station.launch(&plan).exits(Exit::Failed);
    station.valctl(&["report", "--bug", "-o", "bug"]).succeeds().says("host.png is not on the workstation");
    station.write("bug/host.png", "a picture");
    let text = report(&station, &[]) + &station.read("bug/repro.sh");
    let home = station.path("").display().to_string();
    for private in ["hunter2", "an0ther", home.trim_end_matches('/')] {
        assert!(!text.contains(private), "{private} is in {text}");
    }
    assert!(text.contains("RuntimeError: the recorder fails") && text.contains("| System |"), "{text}");

    let again = Listening::start(&station, "recording_server.py", &["0", "again"]);
    let url = format!("URL={}/v1/", again.url());
    station.run("env", &[&url, "bug/repro.sh"]).exits(Exit::Failed).says("VALCTL_KEY_1");
    station.run("env", &[&url, "VALCTL_KEY_1=hunter2hunter2", "bug/repro.sh"]).succeeds();
    assert_eq!(station.recorded("again"), station.recorded("sent"));
}

#[test]
#[ignore = "needs curl and shellcheck"]
fn a_failed_start_and_garbage_are_reported_and_a_pass_writes_nothing() {
    let station = station();
    station.install("broken", "#!/bin/sh\necho \"ValueError: no $MODE weights\"\nexit 1\n");
    let case = "[[case]]\nname = 'c'\nkind = 'completion'\nprompts = ['What is it?']\n";
    station
        .launch(&format!("[serve]\ncommand = 'broken {{{{port}}}}'\n[env]\nMODE = 'fp 8'\n{case}"))
        .exits(Exit::Failed);
    assert!(report(&station, &[]).contains("ValueError: no fp 8 weights"));
    station.run("bug/repro.sh", &[]).exits(Exit::Failed).says("\nValueError: no fp 8 weights");

    station.launch(&format!("[serve]\ncommand = 'route_server.py {{{{port}}}} loop'\n{case}")).exits(Exit::Failed);
    let text = report(&station, &[]);
    assert!(text.contains("(degenerate)") && text.contains("| !!!!") && text.contains("| What is it?"), "{text}");
    let _server = Running::start(station.program("bash", &["bug/repro.sh", "serve"]));
    wait_until("the loop comes again", || station.run("bug/repro.sh", &[]).stdout.contains("\"text\": \"!!!!"));

    let client = "[[case]]\nname = 'c'\nkind = 'command'\ncommand = 'broken {{url}}'\n";
    station.launch(&format!("[serve]\ncommand = 'route_server.py {{{{port}}}}'\n{client}")).exits(Exit::Failed);
    assert!(report(&station, &[]).contains("Run this client"));
    station.run("bug/repro.sh", &[]).exits(Exit::Failed).says("\nValueError: no  weights");

    station.launch(&format!("[serve]\ncommand = 'route_server.py {{{{port}}}}'\n{case}")).succeeds();
    station.valctl(&["report", "--bug", "-o", "none"]).succeeds().says("nothing was written");
    assert!(!station.path("none").exists());
    station.valctl(&["report", "--bug"]).exits(Exit::Usage);
    station.valctl(&["report", "--case", "c"]).exits(Exit::Usage).says("--bug");
}

#[test]
#[ignore = "needs curl and shellcheck"]
fn a_test_that_fails_only_under_load_fails_again_as_its_requests_go_together() {
    let station = station();
    let server = Listening::start(&station, "conforming_server.py", &["--port", "0"]);
    let proxy = Listening::start(&station, "fault_proxy.py", &["0", &server.port.to_string()]);
    let url = format!("{}/crosstalk", proxy.url());
    let run = station.check_server(&[&url, "--only", "isolation"]).exits(Exit::Failed).run();
    assert!(report(&station, &[]).contains("of another request"));
    assert!(station.read("bug/repro.sh").contains("These 12 were in flight together"));
    let printed = station.run("bug/repro.sh", &[]).succeeds().says("which showed the fault").stdout;
    assert_eq!(printed.matches("HTTP 200").count(), tests_of(&run).named("isolation")["samples"].items().len());
    let lacks_its_code = |request: &str| {
        let (title, reply) = request.split_once('\n').unwrap();
        let code = title.split("expecting ").nth(1).unwrap().split(',').next().unwrap();
        !reply.contains("data:") && !reply.contains(code)
    };
    assert!(printed.split("== Request").skip(1).any(lacks_its_code), "{printed}");
}

#[test]
#[ignore = "needs curl and shellcheck"]
fn a_hang_is_reported_with_its_stacks_and_the_request_that_got_no_reply() {
    let mut station = station();
    station.set_env("VALCTL_WAIT_SCALE", "0.1");
    station.launch(&plan(&[("hangs", "--fail hang --fail-after 1")], "seeds = [1, 2, 3]")).exits(Exit::Failed);
    let text = report(&station, &[]);
    println!("{text}");
    for part in ["Got: the server hung", "most recent call first", " in hang", "\"seed\":2"] {
        assert!(text.contains(part), "{part} is not in {text}");
    }
}
