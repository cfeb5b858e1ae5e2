//! The link over the user's own `ssh`, and what the built-in client says where only that would do.

use crate::support::*;

#[allow(clippy::duplicate_mod)]
#[path = "."]
mod again {
    mod link;
    mod survival;
}

const CODE: &str = "424242";
const STEP: &str = "[[step]]\nname = 'a'\ncommand = ['sh', '-c', 'echo begun; until [ -e go ]; do sleep 0.05; done']";

/// One that reaches an sshd which takes no key, and asks for a code through PAM. Each login adds a line to `logins`.
fn station_that_needs_a_code(host: &TestHost) -> Workstation {
    let logins = host.path("logins").display().to_string();
    let check = host.write("check", format!("#!/bin/sh\n[ \"$(tr -d '\\0')\" = {CODE} ] && echo >>{logins}"));
    let rules =
        format!("auth required pam_exec.so quiet expose_authtok {}\nauth optional pam_permit.so\n", check.display());
    let pam = host.write("pam", rules + "account required pam_permit.so\nsession required pam_permit.so\n");
    host.as_root(&format!("mount -t tmpfs tmpfs /etc/pam.d; cp {} /etc/pam.d/sshd", pam.display()));
    let banner = host.write("banner", "Have your token ready.\n");
    let options = format!("UsePAM yes\nAuthenticationMethods keyboard-interactive\nBanner {}", banner.display());
    let station = host.workstation();
    host.reach_at(&station, host.start_sshd(&options));
    station.check().exits(Exit::Trouble).says("--transport openssh");
    station.valctl(&["host", "add", "testhost", "--transport", "openssh"]).succeeds();
    station.write("plan.toml", STEP);
    station
}

#[test]
#[ignore = "needs a test host"]
fn one_code_typed_at_a_terminal_serves_a_launch_and_its_reconnect() {
    let host = TestHost::new();
    let station = station_that_needs_a_code(&host);
    let launch = station.at_a_terminal(&["launch", "plan.toml"]).expect("Password:");
    let launch = launch.press(&format!("{CODE}\n")).expect("step a: running");
    host.kill(&[host.pids(" session")].concat());
    let launch = launch.expect("reconnected");
    host.write("go", "");
    // valctl passes the banner on while `ssh` writes its prompt to the terminal, so either can come first.
    launch.finish().succeeds().says("Have your token ready.");
    assert_eq!(host.as_root(&format!("wc -l <{}", host.path("logins").display())), "1");
}

#[test]
#[ignore = "needs a test host"]
fn with_no_terminal_a_control_socket_is_enough_and_without_one_nothing_asks() {
    let host = TestHost::new();
    let station = station_that_needs_a_code(&host);
    station.configure_ssh("ControlMaster auto\nControlPath HOME/socket");
    station.check().exits(Exit::Trouble).says("without asking").says("ssh -fN testhost");
    station.install("askpass", &format!("#!/bin/sh\necho {CODE}"));
    let mut master = station.program("ssh", &["-F", "ssh_config", "-N", "testhost"]);
    master.env("SSH_ASKPASS", station.path("bin/askpass")).env("SSH_ASKPASS_REQUIRE", "force");
    let master = Running::start(master);
    wait_until("the socket", || station.path("socket").exists());
    station.valctl(&["launch", "plan.toml", "--detach"]).succeeds();
    station.wait_for_log("1", "begun");

    drop(master);
    let mut daemon = station.at_a_terminal(&["daemon", "--listen", "127.0.0.1:0"]);
    daemon = daemon.expect("ssh -fN testhost");
    drop(daemon);
    station.configure_ssh(&format!("Port {}", host.port));
    host.write("go", "");
    station.valctl(&["attach", "1"]).succeeds();
}

#[test]
#[ignore = "needs a test host"]
fn a_fido_key_a_bare_name_and_a_known_hosts_command_work_as_in_ssh_or_name_the_mend() {
    let host = TestHost::new();
    let station = host.workstation();
    // Without the token, only the public half and a file of some kind can be made.
    let blob = [&b"\0\0\0\x1ask-ssh-ed25519@openssh.com\0\0\0\x20"[..], &[9; 32], b"\0\0\0\x04ssh:"].concat();
    let private = [&blob[..], b"\x01\0\0\0\x01h\0\0\0\0\0\0\0\0"].concat();
    let text = |bytes: &[u8]| [&(bytes.len() as u32).to_be_bytes(), bytes].concat();
    let mut section = [&[0; 8][..], &private].concat();
    section.extend(1..=(section.len().next_multiple_of(8) - section.len()) as u8);
    let file = [
        &b"openssh-key-v1\0"[..],
        &text(b"none"),
        &text(b"none"),
        &[0, 0, 0, 0, 0, 0, 0, 1],
        &text(&blob),
        &text(&section),
    ];
    station.write("raw", file.concat());
    let encoded = station.run("base64", &["-w", "70", "raw"]).stdout;
    station.write("fido", format!("-----BEGIN OPENSSH PRIVATE KEY-----\n{encoded}-----END OPENSSH PRIVATE KEY-----\n"));
    station.run("ssh-keygen", &["-y", "-f", "fido"]).succeeds().says("sk-ssh-ed25519");
    station.configure_ssh("IdentityFile HOME/fido");
    station.write("known_hosts", format!("127.0.0.1 {}", host.public_key()));
    station.check().succeeds();

    station.write("known_hosts", "");
    station.configure_ssh(&format!("KnownHostsCommand /bin/echo %H {}", host.public_key().trim()));
    station.check().exits(Exit::Trouble).says("KnownHostsCommand").says("--transport openssh");
    station.valctl(&["host", "add", "testhost", "--transport", "openssh"]).succeeds();
    station.check().succeeds();
}

#[test]
#[ignore = "needs a test host"]
fn settings_for_a_tunnel_do_not_break_the_link_or_hide_a_refusal() {
    let host = TestHost::new();
    let station = host.workstation();
    station.valctl(&["host", "add", "testhost", "--transport", "openssh"]).succeeds();
    station.configure_ssh("Host testhost\n StdinNull yes\n SessionType none\n LogLevel QUIET");
    station.check().succeeds();
    station.configure_ssh("Host testhost\n User nobody\n LogLevel QUIET");
    station.check().exits(Exit::Trouble).says("Permission denied");
}
