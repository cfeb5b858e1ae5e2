//! What takes a real system manager, sudo, logind or a power switch, on the emulated host.

use std::time::Duration;

use crate::faults::setting;
use crate::support::*;

const STOP: &str = "sudo systemctl stop resident.service";

/// The agent's own server starts far sooner than Python does under emulation. It holds VRAM, as a pass needs.
fn demo(rest: &str) -> String {
    let command = "sh -c 'echo 1000 >/run/fake-gpu/$$; exec $0 demo-server --port $1' {{agent}} {{port}}";
    format!("name = \"test\"\n[serve]\ncommand = {command:?}\n{TEAPOT}{rest}")
}

fn endless() -> String {
    demo("duration = \"20m\"\nrate = 2")
}

#[test]
#[ignore = "needs the emulated host"]
fn a_system_unit_is_stopped_through_sudo_after_a_yes_and_comes_back_still_enabled() {
    let guest = Guest::new();
    guest.allow_sudo();
    let station = guest.workstation().owning();
    let before = guest.resident("InvocationID");
    station.write("plan.toml", demo(""));
    let asked = station.agree(&["launch", "plan.toml"]).succeeds().says(STOP).says("system unit");
    asked.says(", starts at boot").says("started resident.service again").never_says("STILL STOPPED");
    assert_ne!(guest.resident("InvocationID"), before);
    assert_eq!(["ActiveState", "UnitFileState"].map(|property| guest.resident(property)), ["active", "enabled"]);
}

#[test]
#[ignore = "needs the emulated host"]
fn without_a_sudo_rule_the_unit_is_untouched_and_the_run_waits_for_its_owner() {
    let guest = Guest::new();
    let station = guest.workstation().owning();
    let before = guest.resident("InvocationID");
    station.write("plan.toml", demo(""));
    let launch = station.at_a_terminal(&["launch", "plan.toml"]).expect(QUESTION).press("yes\n");
    let launch = launch.expect("password is required").expect(STOP).expect("waits for the owner");
    assert_eq!(guest.resident("InvocationID"), before);

    guest.as_root("systemctl stop resident.service");
    launch.finish().succeeds().says("STILL STOPPED on testhost: resident.service");
    station.valctl(&["host", "restore"]).exits(Exit::Trouble).says("sudo systemctl start resident.service");
    guest.as_root("systemctl start resident.service");
    station.valctl(&["host", "check"]).exits(Exit::Held).never_says("STILL STOPPED");
}

#[test]
#[ignore = "needs the emulated host"]
fn with_lingering_off_a_detached_run_outlives_the_logout_unless_logind_would_kill_it() {
    let guest = Guest::new();
    let station = guest.workstation().owning();
    guest.allow_sudo();
    guest.as_root("loginctl disable-linger tester");
    let step = "[[step]]\nname = 'wait'\ncommand = ['sh', '-c', 'until [ -e go ]; do sleep 1; done; rm go']\n";
    station.write("plan.toml", demo(step));
    station.agree(&["launch", "plan.toml", "--detach"]).succeeds().never_says("lingering");

    // Without the run, logind would stop the account's systemd 10 s after the logout.
    let of_logind = |property: &str| guest.as_root(&format!("loginctl show-user -P {property} tester || true"));
    wait_until("the logout", || of_logind("State") == "closing");
    guest.as_root("sleep 20; systemctl is-active user@4242.service; touch /home/tester/go");
    wait_until("the session to end with the run", || of_logind("State").is_empty());
    assert_eq!(guest.leftovers(), "");
    assert_eq!(guest.resident("ActiveState"), "active");
    assert_eq!(station.valctl(&["attach", "1", "--json"]).succeeds().run()["state"], "finished");
    assert_eq!(station.check().exits(Exit::Held).json()["linger"], false);

    let set_killing = |value: &str| {
        let setting = format!("printf '[Login]\\nKillUserProcesses={value}\\n' >/etc/systemd/logind.conf");
        guest.as_root(&format!("{setting}; systemctl restart systemd-logind"));
    };
    set_killing("yes");
    let refused = station.valctl(&["launch", "plan.toml", "--detach", "--wait"]);
    set_killing("no");
    refused.exits(Exit::Usage).says("KillUserProcesses").says("sudo loginctl enable-linger tester");
    assert!(station.stored_run(2).is_none());
}

/// Cuts the power under an endless run a `delay` after it is `ripe`, and leaves it to the same `launch` to find out.
fn survive_a_power_cut(
    guest: &mut Guest,
    station: &Workstation,
    id: i64,
    ripe: impl Fn(&[StoredRecord]) -> bool,
    delay: Duration,
) -> StoredRun {
    station.write("plan.toml", endless());
    let launch = station.at_a_terminal(&["launch", "plan.toml"]).expect(QUESTION).press("yes\n");
    let launch = launch.until("the moment", || station.stored_run(id).is_some() && ripe(&station.stored_records(id)));
    std::thread::sleep(delay);
    guest.cut_power();
    let launch = launch.expect("disconnected");
    let seen = station.stored_records(id);
    guest.boot();
    launch.finish().exits(Exit::Inconclusive).never_says("STILL STOPPED");

    let run = station.stored_run(id).unwrap();
    println!("{} records had been seen; {run:?}", seen.len());
    assert_eq!(run.state, "interrupted");
    assert!(station.stored_records(id).starts_with(&seen));
    station.assert_holds_journal(id, &guest.journal(&run));
    assert_eq!(guest.resident("ActiveState"), "active");
    wait_until("nothing to be left", || guest.leftovers().is_empty());
    run
}

#[test]
#[ignore = "needs the emulated host"]
fn a_power_cut_interrupts_the_run_keeps_all_that_was_seen_and_the_next_contact_restores() {
    let mut guest = Guest::new();
    guest.as_root("systemctl --quiet disable resident.service");
    guest.allow_sudo();
    let station = guest.workstation().owning();
    let run = survive_a_power_cut(&mut guest, &station, 1, has_a_sample, Duration::ZERO);
    assert_eq!(run.reason.as_deref(), Some("the host was restarted"));
    assert_eq!(station.results("1")["variants"].only()["cases"].only()["samples"][0]["completed"], true);
    assert_eq!(guest.resident("UnitFileState"), "disabled");

    // The long fault test goes on with cuts at random moments. Each takes a boot.
    guest.as_root("systemctl --quiet enable resident.service; sync");
    let seed = setting("VALCTL_TEST_SEED", 1);
    let mut rng = fastrand::Rng::with_seed(seed);
    let count = setting("VALCTL_TEST_POWER_CUTS", 0);
    for round in 1..=count {
        // By the count of records, the moments spread over a run's phases however slow the emulator is.
        let records = rng.usize(..20).saturating_sub(4);
        let delay = Duration::from_millis(rng.u64(..1500));
        println!("--- seed {seed}, power cut {round}: {delay:?} after record {records}");
        survive_a_power_cut(&mut guest, &station, 1 + round as i64, |seen| seen.len() >= records, delay);
    }
    println!("{count} random power cuts held");
}
