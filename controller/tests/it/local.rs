//! The host `local`, which needs no sshd, Python, GPU or root.

use crate::support::*;

#[test]
fn the_demo_plan_really_scores_two_precisions() {
    let station = Workstation::new();
    let run = station.valctl(&["launch", &shipped_plan("demo.toml"), "--json"]).succeeds().run();
    assert_eq!([&run["host"], &run["verdict"]], ["local", "pass"]);
    assert!(!run["comparisons"].items().is_empty());
    for pair in run["comparisons"].items() {
        assert!((20.0..100.0).contains(&pair["metrics"]["psnr_db"].number()), "{pair}");
        assert!((0.5..1.0).contains(&pair["metrics"]["ssim"].number()), "{pair}");
    }
    assert!(station.valctl(&["logs", "last"]).succeeds().stdout.to_lowercase().contains("demo"));
}

#[test]
fn a_server_that_exits_is_a_result_here_too() {
    let serve = "[serve]\ncommand = \"sh -c 'echo no weights for {{port}}; exit 3'\"";
    let plan = format!("name = \"t\"\nhost = \"local\"\n[gpu]\ndevices = []\n{serve}{TEAPOT}");
    let run = Workstation::new().launch(&plan).exits(Exit::Failed).says("no weights").run();
    run["variants"].named("default")["error"]["message"].mentions("code 3");
}

#[test]
fn checking_this_machine_names_its_supervisor() {
    let report = Workstation::new().valctl(&["host", "check", "local", "--json"]).json();
    assert_eq!(report["host"], "local");
    assert!(["systemd", "process"].contains(&report["supervisor"].text()));
}
