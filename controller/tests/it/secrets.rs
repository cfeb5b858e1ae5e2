//! Secrets reach the process and nothing else, and the host's files are the account's alone.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use crate::support::*;

const SECRET: &str = "hf_s3cr3tOfTheWorkstation";

/// Prints the secret in two writes, keeps proof of having it, and serves.
const TELLTALE: &str = r#"#!/bin/sh
printf 'token %s' "${API_TOKEN%????????}"; sleep 0.2; printf '%s.\n' "${API_TOKEN#"${API_TOKEN%????????}"}"
printf %s "$API_TOKEN" | tr a-z A-Z >proof
exec model_server.py "$@"
"#;

fn with_secret(plan: &str) -> String {
    format!("secret_env = [\"API_TOKEN\"]\n{plan}")
}

/// Shell commands that list the files under these folders that have the secret, without putting it on a command line.
fn search(folders: &str) -> String {
    format!("grep -rlsa -D skip '[{}]{}' {folders} || true", &SECRET[..1], &SECRET[1..])
}

#[test]
#[ignore = "needs a test host"]
fn a_secret_reaches_the_process_and_no_disk_unit_or_command_line() {
    on_each_supervisor(|host| {
        let mut station = host.workstation();
        station.set_env("API_TOKEN", SECRET);
        host.install("telltale", TELLTALE);
        let plan = with_secret(&plan(&[("only", "--gate go")], "").replace("model_server.py", "telltale"));
        // The second run keeps its secret while it is queued.
        for _ in 0..2 {
            station.detach(&plan).never_says(SECRET);
        }
        station.wait_for_log("1", "generation started").says("token ***.").never_says(SECRET);
        assert_eq!(host.as_user("cat proof; rm proof"), SECRET.to_uppercase());

        assert_eq!(host.as_user(&search(". /run/user /proc/[0-9]*/cmdline")), "");
        let knowing = host.as_user(&search("/proc/[0-9]*/environ"));
        assert_eq!(knowing, format!("/proc/{}/environ", host.pids("model_server.py")[0]));
        if host.supervisor == "systemd" {
            let shown = host.as_user("systemctl --user show 'valctl*'; systemctl --user show-environment");
            assert!(shown.contains("valctl workload") && !shown.contains(SECRET));
        }
        host.write("go", "");
        station.valctl(&["attach", "2", "--json"]).succeeds().never_says(SECRET);
        assert_eq!(host.as_user("cat proof"), SECRET.to_uppercase());
        assert_eq!(host.as_user(&search(".")), "");
        assert_eq!(Running::start(station.program("sh", &["-c", &search(".")])).finish().stdout, "");
    });
}

#[test]
#[ignore = "needs a test host"]
fn a_secret_in_an_error_reply_is_masked() {
    let host = TestHost::new();
    let mut station = host.workstation();
    // The stand-in's errors end in these words.
    station.set_env("API_TOKEN", "was told to fail");
    let failed = station.launch(&with_secret(&plan(&[("only", "--fail http")], ""))).exits(Exit::Failed);
    failed.says("the stand-in ***").never_says("was told to fail");
    assert_eq!(host.as_user("grep -rla 'was told to fail' .local/state/valctl/runs || true"), "");
}

#[test]
fn a_secret_that_is_not_set_is_refused_before_any_host_is_reached() {
    let station = Workstation::new();
    let plan = format!("host = \"local\"\n{}", with_secret(&plan(&[("only", "")], "")));
    station.launch(&plan).exits(Exit::Usage).says("API_TOKEN");
}

#[test]
#[ignore = "needs a test host"]
fn everything_that_valctl_writes_on_a_host_is_private_to_the_account() {
    on_each_supervisor(|host| {
        let _resident = Resident::on(host);
        let station = host.workstation().owning();
        let open_to_others = || host.as_user("find .local/state/valctl -perm /077 2>/dev/null || true");
        station.write("notes.txt", "private");
        station.agree_and_detach(&format!("upload = [\"notes.txt\"]\n{}", plan(&[("only", "--gate go")], "")));
        station.wait_for_log("1", "generation started");
        assert_eq!(open_to_others(), "");
        host.write("go", "");
        station.valctl(&["attach", "1"]).succeeds();
        assert_eq!(open_to_others(), "");
        assert_ne!(host.as_user("find .local/state/valctl -name notes.txt"), "");
    });
}

#[test]
#[ignore = "needs a test host"]
fn a_secret_that_ends_in_a_line_break_is_masked_when_the_server_strips_that() {
    let host = TestHost::new();
    let mut station = host.workstation();
    station.set_env("API_TOKEN", format!("{SECRET}\r\n"));
    let step = r#"command = ['python3', '-c', 'import os; exit("bad key " + os.environ["API_TOKEN"].strip() + ".")']"#;
    station.launch(&with_secret(&format!("[[step]]\nname = 'login'\n{step}"))).exits(Exit::Failed).says("bad key ***.");
    station.valctl(&["report"]).never_says(SECRET);
    assert_eq!(host.as_user(&search(".")), "");
}

/// Fails if a file in these folders has the text. Archives in `out` are unpacked first.
#[track_caller]
fn assert_nowhere(station: &Workstation, folders: &str, text: &str) {
    let script = format!(
        "for f in out/*.tar.gz; do [ ! -e $f ] || zcat $f >$f.unpacked; done; grep -rlaF -D skip -e \"$0\" {folders}"
    );
    assert_eq!(station.run("sh", &["-c", &script, text]).stdout, "", "these have {text}");
}

/// Writes all that may leave the workstation to `out`.
fn publish(station: &Workstation) -> Outcome {
    station.valctl(&["report", "1", "-o", "out/draft.md"]).succeeds();
    station.valctl(&["report", "1", "-o", "out/report.html"]).succeeds();
    let (_daemon, page) = pages::daemon(station);
    let (_, draft) = browser::fetch(|client| client.get(page("/draft"))).unwrap();
    assert!(draft.contains("Validation of"), "{draft}");
    station.write("out/daemon.html", draft);
    station.valctl(&["export", "1", "-o", "out/e.tar.gz"]).succeeds()
}

#[test]
fn typed_credentials_reach_their_process_and_are_stored_nowhere() {
    let station = Workstation::local();
    let hex = "0f1e2d3c4b5a6978".repeat(4);
    let digest = "0123456789abcdef".repeat(4);
    let flags = format!(
        "--api-key {hex} second-key-2 -hft hub-token-3 AccountKey=azure4key== 'https://b.example/m?sig=signed5x&v=1' \
         https://hooks.slack.com/services/T0/B0/hook6path --login-token {{{{given}}}} --image i@sha256:{digest}"
    );
    station.write(
        "tell.sh",
        "echo $REDIS_PASS $DB_PWD $VLLM_API_KEYS \"$@\" | tee proof; printf '\\033[32mhf_%s\\n' abcdefghijklmnopq",
    );
    let env = "env = { REDIS_PASS = 'swyft', DB_PWD = 'db7pwd', VLLM_API_KEYS = 'listed-key-8,listed-key-9' }";
    station.write_plan("plan.toml", format!("{env}\n[[step]]\nname = 's'\ncommand = \"sh tell.sh {flags}\""));
    let launched = station.valctl(&["launch", "plan.toml", "--var", "given=var-token-10"]);
    launched.succeeds().never_says("stored with");
    publish(&station);

    let proof = station.read("proof");
    let secrets =
        "second-key-2 hub-token-3 azure4key signed5x hook6path swyft db7pwd listed-key-8 listed-key-9 var-token-10";
    for secret in secrets.split(' ').chain([hex.as_str()]) {
        assert!(proof.contains(secret), "{secret} is not in {proof}");
        assert_nowhere(&station, "valctl state out", secret);
    }
    assert_nowhere(&station, "out", "hf_abcdefghijklmnopq");
    assert!(station.read("out/draft.md").contains(&digest));
    station.valctl(&["recheck", "1", "--plan", "plan.toml"]).succeeds().says("Nothing changed");
}

#[test]
fn a_typed_header_is_sent_and_not_stored() {
    let station = Workstation::local();
    let serve = "[serve]\ncommand = 'route_server.py {{port}} /moved'\nheaders.Authorization = 'Bearer typed-header-1'";
    station.launch(&format!("{serve}\n[[case]]\nname = 'e'\nkind = 'embedding'\nprompts = ['a']")).succeeds();
    station.valctl(&["logs", "1"]).says("'Bearer ***'");
    assert_nowhere(&station, "valctl state", "typed-header-1");
}

#[test]
fn resuming_asks_for_the_secret_that_was_not_stored() {
    let mut station = Workstation::local();
    let script = "echo $DB_PWD >proof; echo waiting; until [ -e go ]; do sleep 0.1; done";
    station.write_plan(
        "plan.toml",
        format!("env.DB_PWD = 'typed1'\n[[step]]\nname = 's'\ncommand = ['sh', '-c', '{script}']"),
    );
    station.valctl(&["launch", "plan.toml", "--detach"]).succeeds();
    station.wait_for_log("1", "waiting");
    station.valctl(&["cancel", "1"]).succeeds();
    station.write("go", "");
    station.valctl(&["resume", "1"]).exits(Exit::Usage).says("export it as VALCTL_KEY_1");
    station.valctl(&["plan", "show", "1"]).says("env.DB_PWD = '%secret.VALCTL_KEY_1%'");
    station.set_env("VALCTL_KEY_1", "given2");
    station.valctl(&["resume", "1"]).succeeds();
    assert_eq!(station.read("proof"), "given2\n");
}

#[test]
#[ignore = "needs a test host with Slurm"]
fn a_typed_key_reaches_a_slurm_job_and_no_disk() {
    let host = TestHost::with_slurm();
    let station = host.workstation();
    host.install("telltale", TELLTALE);
    let plan = plan(&[("only", "")], "").replace("model_server.py", "telltale");
    station.launch(&format!("env.API_TOKEN = '{SECRET}'\n{plan}")).succeeds();
    station.valctl(&["logs", "1"]).says("token ***.");
    assert_eq!(host.as_user("cat proof"), SECRET.to_uppercase());
    assert_eq!(host.as_user(&search(".")), "");
    assert_eq!(host.as_user("find .local/state/valctl -name sealed"), "");
}

#[test]
fn a_key_that_an_older_version_stored_is_masked_and_an_output_with_it_is_left_out() {
    let station = Workstation::local();
    let run = "['sh', '-c', 'echo It is old-$((1))-key. | tee $0', '{{output}}', '--api-key', 'placeholder']";
    let case = "[[case]]\nname = 'c'\nkind = 'chat'\nprompts = ['What is it?']";
    station.launch(&format!("[[variant]]\nname = 'v'\nrun = {run}\n{case}")).succeeds();
    station.query(
        "UPDATE plans SET source = replace(source, '%secret.VALCTL_KEY_1%', 'old-1-key'), \
         resolved = replace(resolved, '%secret.VALCTL_KEY_1%', 'old-1-key') WHERE run = ?",
        1,
    );
    station.query("UPDATE events SET json = replace(json, '***', 'old-1-key') WHERE run = ?", 1);
    station.valctl(&["plan", "show", "1"]).says("old-1-key");
    publish(&station).says("Left out for holding a secret").says("run 1, v, c, request 1");
    assert_nowhere(&station, "out", "old-1-key");
    assert!(station.read("out/report.html").contains("holds a secret"));
    Workstation::new().valctl(&["import", station.path("out/e.tar.gz").to_str().unwrap()]).says("inconclusive");
}

/// Puts each spelling of its secret in its log, its reply and a picture's metadata, and lists them in `spellings`.
const LEAKING: &str = r#"
import base64, json, os, struct, sys, urllib.parse, zlib
secret = os.environ["SHARED"]
in_base64 = lambda before: base64.b64encode((before + secret).encode()).decode()
forms = [secret, json.dumps(secret)[1:-1], urllib.parse.quote(secret), urllib.parse.quote_plus(secret), secret.encode().hex()]
open("spellings", "w").write("\n".join(forms + [in_base64(before)[8:-4] for before in ["", "u:", "user:"]]))
text = "It is " + " or ".join(forms + [in_base64(before) for before in ["", "u:", "user:"]]) + "."
print(text)
def chunk(name, data):
    return struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))
rows = b"".join(b"\0" + bytes(c for x in range(64) for c in (x * 4, y * 4, 90)) for y in range(64))
note = f"{text} {os.environ['HOME']}/models".encode()
png = b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", struct.pack(">IIBBBBB", 64, 64, 8, 2, 0, 0, 0)) + chunk(b"tEXt", b"prompt\0" + note)
png += chunk(b"zTXt", b"workflow\0\0" + zlib.compress(note)) + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")
open(sys.argv[1], "wb").write(png if sys.argv[1].endswith(".png") else text.encode())
"#;

proptest! {
    #![proptest_config(Config {
        cases: 4, max_shrink_iters: 0, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default()
    })]

    #[test]
    fn a_known_secret_is_in_no_byte_of_what_leaves(secret in "[A-Z][a-z0-9]{8}[+/=&\" ][a-zA-Z0-9+/=&\"]{10,30}") {
        let mut station = Workstation::local();
        station.set_env("SHARED", &secret);
        station.write("leak.py", LEAKING);
        station.write("prompts.txt", format!("Is it {secret}?"));
        let ran = station.launch(&format!(
            "secret_env = ['SHARED'] # {secret}\nreport.title = 'Validation of {secret}'\nenv.COPY = '{secret}'\n\
             [[variant]]\nname = 'v'\nrun = ['python3', 'leak.py', '{{{{output}}}}', '{secret}', '{{{{prompt}}}}']\n\
             [[case]]\nname = 'reply'\nkind = 'chat'\nprompts = 'prompts.txt'\n\
             [[case]]\nname = 'picture'\nkind = 'image'\nprompts = ['Draw {secret}']"
        )).run();
        // Later commands do not know it.
        station.set_env("SHARED", "");
        publish(&station);
        let home = station.path("models").display().to_string();
        for spelling in station.read("spellings").lines().chain([home.as_str(), "zTXt"]) {
            assert_nowhere(&station, "out", spelling);
        }
        assert_nowhere(&station, "valctl/valctl.db*", &secret);
        let stored = ran["variants"][0]["cases"][1]["samples"][0]["outputs"][0]["path"].text();
        let render = station.path("out/draft-v-picture-42.png");
        prop_assert_eq!(image::open(render).unwrap(), image::open(stored).unwrap());
    }
}
