//! What is installed is always recorded, and held against what the plan pins.

use super::*;

const SNAPSHOT: &str = "weights/hub/models--Qwen--Qwen-Image-2.1/snapshots/790c92633540aa0cb11d9abf19eb46d861714758";

fn pinned(pins: &str) -> String {
    format!("venv = '~/venv'\nworkdir = '~/vllm-omni'\n[[step]]\nname = 'mark'\ncommand = 'touch ~/ran'\n{pins}")
}

fn drift(run: &Value) -> Vec<&str> {
    findings(run, "pin_drift").iter().map(|finding| finding["message"].text()).collect()
}

#[test]
#[ignore = "needs a test host"]
fn versions_origins_and_commits_are_recorded_unasked_and_without_credentials() {
    let host = TestHost::new();
    furnish(&host);
    let launched = host.workstation().launch(&pinned("")).succeeds().never_says("hunter2");
    let environment = &launched.run()["environment"];
    let packages = &environment["pythons"].only()["packages"];
    environment["pythons"][0]["version"].mentions("3.");
    assert_eq!(packages["torch"]["version"], "2.13.0+cu130");
    assert_eq!(packages["diffusers"]["origin"], "https://git.example/diffusers.git");
    assert!(packages["vllm-omni"]["editable"] == true && packages["diffusers"]["editable"] != true);
    packages["vllm-omni"]["commit"].mentions("8484d85d1");
    assert_eq!(environment["repos"]["."]["dirty"], false);
    assert_eq!(environment["gpus"].only()["compute_capability"], "8.6");
    assert!(environment["driver"].is_string() && environment["cuda"].is_string());
}

#[test]
#[ignore = "needs a test host"]
fn an_edited_checkout_drifts_although_its_commit_matches_and_an_untracked_file_does_not() {
    let host = TestHost::new();
    furnish(&host);
    let station = host.workstation();
    let plan = pinned("[pins]\nrepos = { '.' = '8484d85d1' }\npackages = { vllm_omni = { commit = '8484d85' } }");
    host.write("vllm-omni/notes.txt", "untracked");
    assert_eq!(drift(&station.launch(&plan).succeeds().run()), [""; 0]);
    host.write("vllm-omni/README.md", "edited");
    assert_eq!(
        drift(&station.launch(&plan).succeeds().run()),
        ["vllm-omni has uncommitted changes", "the working folder has uncommitted changes"]
    );
    host.write("vllm-omni/.git/index", "damaged");
    let unknown = "git could not say whether the working folder has uncommitted changes";
    assert!(drift(&station.launch(&plan).succeeds().run()).contains(&unknown));
}

#[test]
#[ignore = "needs a test host"]
fn strict_pins_name_every_difference_and_start_nothing() {
    let host = TestHost::new();
    furnish(&host);
    let station = host.workstation();
    let pins = "[pins]\nstrict = true\nrepos = { '.' = 'abcdef1' }\n\
                packages = { vllm = '0.30.0', absent = '*', torch = { commit = 'abcdef1' } }";
    let refused = station.launch(&pinned(pins)).exits(Exit::Usage).says("vllm is 0.31.0, and the plan pins 0.30.0");
    refused.says("absent is pinned, but not installed").says("not installed from git").says("at commit 8484d85d1");
    assert!(station.runs().is_empty() && !host.path("ran").exists());
    station.launch(&pinned("[pins]\nstrict = true\npackages = { vllm = '0.31', torch = '2.13.0' }")).succeeds();
    assert!(host.path("ran").exists());
}

#[test]
#[ignore = "needs a test host"]
fn weights_are_hashed_once_and_again_when_changed_even_with_the_same_size_and_date() {
    let host = TestHost::new();
    furnish(&host);
    let station = host.workstation();
    let launch = || station.launch(&pinned(&format!("[pins]\nsnapshots = ['~/{SNAPSHOT}']"))).succeeds().run();
    for hashed in [2, 0] {
        let run = launch();
        let snapshot = &run["environment"]["snapshots"][format!("~/{SNAPSHOT}")];
        assert_eq!((&snapshot["verified"], &snapshot["hashed"], drift(&run).len()), (&2.into(), &hashed.into(), 0));
    }
    let file = format!("{SNAPSHOT}/transformer/model.safetensors");
    host.as_user(&format!("touch -r {file} date; printf X | dd of={file} conv=notrunc; touch -r date {file}"));
    for _ in 0..2 {
        launch()["findings"].only()["message"].mentions("transformer/model.safetensors does not match its digest");
    }
}
