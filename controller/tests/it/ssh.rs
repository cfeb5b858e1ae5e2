//! Reaching a host as people have SSH set up: configs, jumps, keys and login shells.

use std::time::Duration;

use crate::support::*;

#[test]
#[ignore = "needs a test host"]
fn an_alias_from_a_file_included_after_a_wildcard_is_resolved() {
    let host = TestHost::new();
    let station = host.workstation();
    station.write("conf.d/box", format!("Host box\n Port {}\n", host.port));
    station.configure_ssh(&format!("Host *\n Compression no\nInclude HOME/conf.d/*\nHost *\n Port {}", free_port()));
    assert_eq!(station.valctl(&["host", "check", "box", "--json"]).succeeds().json()["host"], "box");
    station.valctl(&["host", "check", "other"]).exits(Exit::Trouble);
}

#[test]
#[ignore = "needs a test host"]
fn a_match_block_applies_only_where_it_matches() {
    let host = TestHost::new();
    let station = host.workstation();
    station.configure_ssh("Match originalhost lab-* exec true\n User tester\nMatch all\n User nobody-here");
    station.valctl(&["host", "check", "lab-7"]).succeeds();
    station.valctl(&["host", "check", "office-7"]).exits(Exit::Trouble).says("nobody-here");
}

#[test]
#[ignore = "needs a test host"]
fn a_user_and_port_in_the_target_win_over_the_config() {
    let host = TestHost::new();
    let station = host.workstation();
    station.configure_ssh(&format!("Host *\n User nobody-here\n Port {}", free_port()));
    station.valctl(&["host", "check", &format!("ssh://tester@127.0.0.1:{}", host.port)]).succeeds();
}

#[test]
#[ignore = "needs a test host"]
fn the_ssh_config_flag_wins_over_the_variable() {
    let host = TestHost::new();
    let station = host.workstation();
    station.write("good_config", station.read("ssh_config"));
    station.configure_ssh(&format!("Host *\n Port {}", free_port()));
    station.check().exits(Exit::Trouble);
    station.valctl(&["--ssh-config", "good_config", "host", "check"]).succeeds();
}

/// A second sshd with a key of its own, known to the station as `jump`. The relay counts the connections to it.
fn jump_host(host: &TestHost, station: &Workstation) -> (Relay, String) {
    let key = keygen(station, "jump_key", "ed25519", "");
    let relay = Relay::to(host.start_sshd(&format!("HostKey {}", station.path("jump_key").display())));
    station.configure_ssh(&format!("Host jump\n Port {}", relay.port));
    let known = format!("[127.0.0.1]:{} {key}", relay.port);
    (relay, known)
}

#[test]
#[ignore = "needs a test host"]
fn a_jump_host_is_used_and_both_host_keys_are_checked() {
    let host = TestHost::new();
    let station = host.workstation();
    let target = Relay::to(host.port);
    host.reach_at(&station, target.port);
    let (jump, jump_key) = jump_host(&host, &station);
    let target_key = station.read("known_hosts");
    station.configure_ssh("Host testhost\n ProxyJump jump");

    station.check().exits(Exit::Trouble);
    assert_eq!(target.connections(), 0, "an untrusted jump host must not lead to a direct connection");
    station.write("known_hosts", &jump_key);
    station.check().exits(Exit::Trouble);

    station.write("known_hosts", jump_key + &target_key);
    let before = jump.connections();
    station.check().succeeds();
    assert!(jump.connections() > before);
}

#[test]
#[ignore = "needs a test host"]
fn a_proxy_command_carries_the_link() {
    let host = TestHost::new();
    let station = host.workstation();
    let (jump, jump_key) = jump_host(&host, &station);
    station.write("known_hosts", jump_key + &station.read("known_hosts"));
    station.configure_ssh("Host testhost\n ProxyCommand ssh -F HOME/ssh_config -W %h:%p jump");
    station.check().succeeds();
    assert!(jump.connections() > 0);
}

#[test]
#[ignore = "needs a test host"]
fn a_proxy_command_that_fails_is_quoted_and_not_bypassed() {
    let host = TestHost::new();
    let station = host.workstation();
    station.write("proxy", "echo the tunnel is down >&2; exit 1");
    station.configure_ssh("Host testhost\n ProxyCommand sh HOME/proxy");
    station.check().exits(Exit::Trouble).says("the tunnel is down");
}

#[test]
#[ignore = "needs a test host"]
fn an_rsa_key_held_only_by_the_agent_logs_in() {
    let host = TestHost::new();
    let mut station = host.workstation();
    host.authorize(&keygen(&station, "rsa", "rsa", ""));
    let socket = station.path("agent");
    let _agent = Running::start(station.program("ssh-agent", &["-D", "-a", socket.to_str().unwrap()]));
    station.set_env("SSH_AUTH_SOCK", &socket);
    wait_until("the agent to take the key", || {
        Running::start(station.program("ssh-add", &["rsa"])).finish().code == Some(0)
    });
    std::fs::remove_file(station.path("rsa")).unwrap();
    station.check().succeeds();
}

#[test]
#[ignore = "needs a test host"]
fn key_files_of_each_kind_log_in() {
    let host = TestHost::new();
    let station = host.workstation();
    for kind in ["rsa", "ecdsa", "ed25519"] {
        host.authorize(&keygen(&station, "id", kind, ""));
        station.check().succeeds();
    }
}

#[test]
#[ignore = "needs a test host"]
fn a_refused_login_lists_the_keys_that_were_tried() {
    let host = TestHost::new();
    let station = host.workstation();
    keygen(&station, "id", "ed25519", "");
    station.check().exits(Exit::Trouble).says(station.path("id").to_str().unwrap());
}

#[test]
#[ignore = "needs a test host"]
fn a_passphrase_is_asked_for_at_a_terminal_and_nowhere_else() {
    let host = TestHost::new();
    let station = host.workstation();
    host.authorize(&keygen(&station, "id", "ed25519", "open sesame"));
    station.check().exits(Exit::Trouble).says("passphrase");
    let terminal = station.at_a_terminal(&["host", "check"]).expect("assphrase").press_unseen("open sesame\n");
    terminal.finish().succeeds().says("Stand-in GPU").never_says("open sesame");
}

#[test]
#[ignore = "needs a test host"]
fn a_host_that_is_off_gets_a_plain_message() {
    let host = TestHost::new();
    let station = host.workstation();
    host.reach_at(&station, free_port());
    let error = station.check().exits(Exit::Trouble).json();
    error["error"]["message"].mentions("testhost");
    error["error"]["message"].mentions("refused");
}

#[test]
#[ignore = "needs a test host"]
fn a_host_that_never_answers_is_given_up_on() {
    let host = TestHost::new();
    let station = host.workstation();
    let relay = Relay::to(host.port);
    host.reach_at(&station, relay.port);
    relay.stall();
    station.check().exits(Exit::Trouble).json()["error"]["message"].mentions("testhost");
}

#[test]
#[ignore = "needs a test host"]
fn a_run_works_over_a_slow_link() {
    let host = TestHost::new();
    let station = host.workstation();
    let relay = Relay::to(host.port);
    host.reach_at(&station, relay.port);
    relay.delay(Duration::from_millis(25));
    assert_eq!(station.launch(&plan(&[("only", "")], "")).succeeds().run()["verdict"], "pass");
}

#[test]
#[ignore = "needs a test host"]
fn what_a_login_prints_disturbs_neither_the_upload_nor_the_run() {
    let host = TestHost::new();
    let station = host.workstation();
    for banner in ["echo Welcome; echo Mind the fans >&2", r"printf 'Linux aarch64\n\377no newline'"] {
        host.as_user("rm -rf .cache .local");
        host.write(".bashrc", banner);
        station.launch(&plan(&[("only", "")], "")).succeeds();
    }
}

#[test]
#[ignore = "needs a test host"]
fn fish_and_csh_work_as_login_shells() {
    let shells = ["/usr/bin/fish", "/usr/bin/tcsh"];
    needs_programs(&shells);
    let host = TestHost::new();
    let station = host.workstation();
    for shell in shells {
        host.as_user("rm -rf .cache .local");
        host.set_login_shell(shell);
        station.launch(&plan(&[("only", r"--record seen --ignore 'a\\b'")], "")).succeeds();
        assert_eq!(host.recorded("seen")[0]["env"]["SHELL"], shell);
        assert_eq!(host.recorded("seen")[0]["argv"].items().last().unwrap(), r"a\\b");
        host.as_user("rm seen");
    }
}

#[test]
#[ignore = "needs a test host"]
fn a_login_that_fails_shows_what_the_host_said() {
    let host = TestHost::new();
    host.write(".bashrc", "echo This account is suspended >&2; exit 1");
    host.workstation().check().exits(Exit::Trouble).says("This account is suspended");
}

#[test]
#[ignore = "needs a test host"]
fn the_agent_is_uploaded_once_and_again_if_it_goes() {
    let host = TestHost::new();
    let station = host.workstation();
    let agents = || host.as_user("find . -type f -name 'valctl-agent*' -printf '%p %i %T@\\n'");
    station.check().succeeds();
    let first = agents();
    assert_eq!(first.lines().count(), 1, "{first}");
    station.check().succeeds();
    assert_eq!(agents(), first);

    host.as_user("find . -type f -name 'valctl-agent*' -delete");
    station.check().succeeds();
    assert_eq!(agents().lines().count(), 1);
}
