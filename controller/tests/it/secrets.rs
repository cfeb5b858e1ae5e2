//! Secrets reach the process and nothing else, and the host's files are the account's alone.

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
        let (_resident, station) = (Resident::on(host), host.workstation().owning());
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
