//! The release archive, unpacked far from the checkout, and the choice of an agent for a host.

use std::fs;

use crate::support::*;

/// Unpacks the archive, and gives the path of a link to its `valctl`, as one puts on the PATH.
fn unpack(station: &Workstation) -> String {
    fs::create_dir(station.path("unpacked")).unwrap();
    station
        .run("tar", &["-xzf", release_archive().to_str().unwrap(), "--strip-components=1", "-C", "unpacked"])
        .succeeds();
    std::os::unix::fs::symlink(station.path("unpacked/valctl"), station.path("linked")).unwrap();
    station.path("linked").display().to_string()
}

#[test]
#[ignore = "needs the release archive"]
fn the_archive_runs_the_demo_and_a_plan_over_ssh() {
    let host = TestHost::new();
    let station = host.workstation();
    let valctl = unpack(&station);
    station.run(&valctl, &["init", "--demo"]).succeeds();
    assert_eq!(station.run(&valctl, &["launch", "demo.toml", "--json"]).succeeds().run()["host"], "local");
    station.write("plan.toml", plan(&[("only", "")], ""));
    let run = station.run(&valctl, &["launch", "plan.toml", "--json"]).succeeds().run();
    assert!(run["host"] == "testhost" && run["variants"].only()["metrics"]["vram_peak_mib"] == 1000.0);
}

#[test]
#[ignore = "needs the release archive"]
fn the_archives_programs_need_only_glibc_2_17_and_its_agent_is_small() {
    let station = Workstation::new();
    needs_programs(&["readelf"]);
    unpack(&station);
    let agent = format!("unpacked/valctl-agent-{}", std::env::consts::ARCH);
    assert!(station.path(&agent).metadata().unwrap().len() <= 7_000_000);
    for program in ["unpacked/valctl", &agent] {
        let needs = station.run("readelf", &["--version-info", "--dynamic", program]).succeeds().never_says("libgcc");
        let minor = |rest: &str| rest.split(|c: char| !c.is_ascii_digit()).next()?.parse::<u32>().ok();
        assert!(needs.stdout.split("GLIBC_2.").skip(1).filter_map(minor).max().unwrap() <= 17, "{needs}");
    }
}

#[test]
#[ignore = "needs a test host"]
fn a_host_that_the_agent_does_not_fit_gets_the_fix_and_no_upload() {
    let host = TestHost::new();
    let station = host.workstation();
    host.install("getconf", "#!/bin/sh\necho glibc 2.12\n");
    station.check().exits(Exit::Trouble).says("the host has glibc 2.12").says("cargo zigbuild").says("--agent PATH");
    host.install("getconf", "#!/bin/sh\nexit 1\n");
    host.install("uname", "#!/bin/sh\necho Linux ppc64le\n");
    station.check().exits(Exit::Trouble).says("the host is ppc64le");
    assert!(!host.state("bin").exists());
}

#[test]
#[ignore = "needs a test host"]
fn of_the_agents_at_hand_the_one_for_the_hosts_processor_is_uploaded() {
    let host = TestHost::new();
    let station = host.workstation();
    let own = fs::read(env!("CARGO_BIN_EXE_valctl-agent")).unwrap();
    let mut foreign = own.clone();
    let other = if cfg!(target_arch = "x86_64") { ("aarch64", 183) } else { ("x86_64", 62) };
    foreign[18] = other.1;
    station.write(&format!("bin/valctl-agent-{}", other.0), &foreign);
    // A file that this process has had open for writing may be busy in a child that another test is starting.
    station.run("cp", &[env!("CARGO_BIN_EXE_valctl"), "bin"]).succeeds();
    let check = || station.run(station.path("bin/valctl").to_str().unwrap(), &["host", "check"]);
    check().exits(Exit::Trouble).says(&format!("is built for {}", other.0));

    station.write("elsewhere", &own);
    station.valctl(&["host", "add", "testhost", "--agent", "elsewhere"]).succeeds();
    check().succeeds();
    station.configure("default_host = \"testhost\"\n");
    fs::remove_dir_all(host.state("bin")).unwrap();
    station.write("bin/valctl-agent", &own);
    check().succeeds();
}
