//! Runs as batch jobs of a real one-node Slurm, whose two cards are stand-ins.

use serde_json::Value;

use crate::support::*;

const GATED: &str = "--gate go --record seen";

fn cluster() -> (TestHost, Workstation) {
    let host = TestHost::with_slurm();
    let station = host.workstation();
    (host, station)
}

fn configure(station: &Workstation, slurm: &str) {
    station.configure(&format!("[hosts.testhost]\nowner = true\nscheduler = \"slurm\"\nslurm = {{ {slurm} }}\n"));
}

/// Has someone else's job take that many cards.
fn occupy(host: &TestHost, cards: u32) {
    host.as_root(&format!("sbatch --gres=gpu:{cards} --chdir=/ --output=/dev/null --wrap 'sleep 1000'"));
    wait_until("the other job to run", || host.as_root("squeue -h -u root -o %T") == "RUNNING");
}

fn our_jobs(host: &TestHost, format: &str) -> String {
    host.as_root(&format!("squeue -h -u tester -o '{format}'"))
}

/// A run that has one variant done, and waits in the middle of the second.
fn midway(station: &Workstation) {
    station.detach(&plan(&[("done", ""), ("cut", "--gate go --say halfway")], ""));
    wait_until("the second request", || {
        station.valctl(&["logs", "1", "--variant", "cut"]).stdout.contains("generation started")
    });
}

#[track_caller]
fn assert_interrupted(host: &TestHost, station: &Workstation, reason: &str) {
    let run = station.valctl(&["attach", "1", "--json"]).exits(Exit::Inconclusive).run();
    assert_eq!(run["state"], "interrupted");
    run["reason"].mentions(reason);
    assert_eq!(run["variants"].each("verdict"), ["pass", "inconclusive"]);
    station.valctl(&["logs", "1"]).says("halfway");
    station.assert_holds_journal(1, &host.journal(&station.stored_run(1).unwrap()));
    host.assert_nothing_is_left();
}

#[test]
#[ignore = "needs a test host with Slurm"]
fn a_run_is_a_job_that_uses_the_allotted_card_and_no_lock() {
    let (host, station) = cluster();
    configure(&station, r#"partition = "gpu", account = "lab", time = "2h", args = ["--comment", "it's; $HOME"]"#);
    let check = station.check().succeeds().json();
    assert!(check["supervisor"] == "slurm" && check["slurm"]["outlook"] == "starts", "{check:#}");
    occupy(&host, 1);
    host.hold_vram(host.spawn("sleep 1000"), "20000");

    let launch = station.start_launch(&plan(&[("only", GATED)], "[gpu]\nmin_free = \"20GiB\""));
    wait_until("the request", || host.recorded("seen").len() == 2);
    assert_eq!(our_jobs(&host, "%P %a %l %k"), "gpu lab 2:00:00 it's; $HOME");
    let job = our_jobs(&host, "%i");
    assert!(host.as_root(&format!("scontrol show job {job}")).contains("Requeue=0"));
    host.write("go", "");
    let run = launch.finish().succeeds().run();
    let environment = &run["environment"];
    let variant = run["variants"].only();
    assert!(environment["supervisor"] == "slurm" && environment["slurm_job"] == job, "{environment:#}");
    environment["gpus"].only()["uuid"].mentions("-000000000001");
    assert_eq!(variant["env"]["CUDA_VISIBLE_DEVICES"], "1");
    assert_eq!(variant["metrics"]["vram_peak_mib"], 1000.0);
    assert!(!host.state(&format!("runs/{}/life", station.stored_run(1).unwrap().uuid)).exists());
    assert_eq!(our_jobs(&host, "%i"), "");
    station.valctl(&["host", "clean"]).succeeds().says("Removed 1 run");
}

#[test]
#[ignore = "needs a test host with Slurm"]
fn cards_are_counted_among_those_the_job_may_open_and_a_job_without_any_sees_none() {
    let (host, station) = cluster();
    host.write(".bashrc", "export CUDA_VISIBLE_DEVICES=1 SQUEUE_PARTITION=urgent SBATCH_ARRAY_INX=1-2\n");
    let step =
        "[[step]]\nname = \"show\"\ncommand = [\"sh\", \"-c\", \"sleep 1; echo cards=[$CUDA_VISIBLE_DEVICES]\"]\n";
    station.launch(&format!("[gpu]\ndevices = []\n{step}")).succeeds();
    station.valctl(&["logs", "1"]).says("cards=[]");
    let both = station.launch(&format!("[gpu]\ndevices = [2, 5]\n{step}")).succeeds().run();
    assert_eq!(both["environment"]["gpus"].each("index"), [2, 5]);
    host.set_gpu("forbidden", 1);
    station.launch(step).succeeds().run()["environment"]["gpus"].only()["uuid"].mentions("-000000000001");
    station.valctl(&["logs", "3"]).says("cards=[0]");
}

#[test]
#[ignore = "needs a test host with Slurm"]
fn a_pending_job_is_queued_with_slurms_reason_until_it_starts_or_is_cancelled() {
    let (host, station) = cluster();
    occupy(&host, 2);
    assert_eq!(station.check().succeeds().json()["slurm"]["outlook"], "waits");
    let mut launch = station.start_launch(&plan(&[("only", "")], ""));
    launch.wait_until_it_says("is pending: Resources");
    let status = station.valctl(&["status", "--json"]).run();
    assert_eq!(status["state"], "queued");
    status["reason"].mentions("Resources");

    station.detach(&plan(&[("only", "--record seen")], ""));
    assert_eq!(station.valctl(&["cancel", "2", "--json"]).succeeds().run()["state"], "cancelled");
    assert_eq!(our_jobs(&host, "%T"), "PENDING");
    host.as_root("scancel -u root");
    launch.finish().succeeds();
    assert!(host.recorded("seen").is_empty());
}

#[test]
#[ignore = "needs a test host with Slurm"]
fn cancelling_a_running_job_ends_it_whatever_its_name_and_keeps_the_evidence() {
    let (host, station) = cluster();
    midway(&station);
    host.as_root(&format!("scontrol update job={} name=renamed", our_jobs(&host, "%i")));
    assert_eq!(station.results("1")["state"], "running");
    assert_eq!(station.valctl(&["cancel", "1", "--json"]).succeeds().run()["state"], "cancelled");
    assert_eq!(station.results("1")["variants"].each("verdict"), ["pass", "inconclusive"]);
    wait_until("the job to go", || our_jobs(&host, "%i").is_empty());
    host.assert_nothing_is_left();
}

#[test]
#[ignore = "needs a test host with Slurm"]
fn a_time_limit_interrupts_the_run_and_resume_does_the_rest() {
    let (host, station) = cluster();
    midway(&station);
    host.as_root(&format!("scontrol update job={} timelimit=1", our_jobs(&host, "%i")));
    assert_interrupted(&host, &station, "time limit");
    host.write("go", "");
    assert_eq!(station.valctl(&["resume", "1", "--json"]).succeeds().run()["variants"].each("name"), ["cut"]);
}

#[test]
#[ignore = "needs a test host with Slurm"]
fn pre_emption_interrupts_the_run_and_is_no_failure_of_the_server() {
    let (host, station) = cluster();
    midway(&station);
    host.as_root("sbatch -p urgent --exclusive --gres=gpu:2 --chdir=/ --output=/dev/null --wrap true");
    assert_interrupted(&host, &station, "pre-empted");
}

#[test]
#[ignore = "needs a test host with Slurm"]
fn a_timeout_that_runs_out_while_the_job_is_suspended_is_no_failure() {
    let (host, station) = cluster();
    let launch = station.start_launch(&plan(&[("only", GATED)], "timeout = \"10s\""));
    wait_until("the request", || host.recorded("seen").len() == 2);
    host.as_root(&format!("scontrol suspend {0}; sleep 11; scontrol resume {0}", our_jobs(&host, "%i")));
    launch.finish().exits(Exit::Inconclusive).run()["reason"].mentions("suspended");
}

#[test]
#[ignore = "needs a test host with Slurm"]
fn a_job_that_dies_without_a_word_is_ended_from_the_login_node_and_not_before() {
    let (host, station) = cluster();
    midway(&station);
    host.install("squeue", "#!/bin/sh\necho 'Unable to contact slurm controller' >&2; exit 1\n");
    host.kill(
        &[host.pids(" batch /"), host.pids(" runner /"), host.pids(" shim /"), host.pids("model_server")].concat(),
    );
    wait_until("the job to go", || host.as_root("/usr/bin/squeue -h").is_empty());
    assert_eq!(station.results("1")["state"], "running");
    std::fs::remove_file(host.path("../bin/squeue")).unwrap();
    assert_interrupted(&host, &station, "the Slurm job ended as");
}

#[test]
#[ignore = "needs a test host with Slurm"]
fn nothing_is_stopped_on_a_cluster_even_for_an_owner_at_a_terminal() {
    let (host, station) = cluster();
    configure(&station, "");
    let stray = host.hold_vram(host.spawn("sleep 1000"), "9000");
    station.write("plan.toml", plan(&[("only", "")], ""));
    let launch = station.at_a_terminal(&["launch", "plan.toml"]).finish();
    launch.exits(Exit::Held).says("valctl stops nothing there").never_says(QUESTION).never_says("stop command");
    station.at_a_terminal(&["host", "hold", "--issue", "1"]).finish().exits(Exit::Usage).says("stops nothing");
    assert!(host.is_alive(stray));
}

#[test]
#[ignore = "needs a test host with Slurm"]
fn a_job_that_slurm_refuses_is_trouble_in_slurms_own_words() {
    let (host, station) = cluster();
    configure(&station, "args = [\"--hold\", \"--comment\"]");
    station.check();
    assert_eq!(our_jobs(&host, "%i"), "");
    configure(&station, "partition = \"gpus\"");
    station.valctl(&["host", "check"]).exits(Exit::Trouble).says("not ready").says("nvalid partition");
    station.launch(&plan(&[("only", "")], "")).exits(Exit::Trouble).says("nvalid partition").says("config.toml");
    station.results("1")["reason"].mentions("nvalid partition");
}

#[test]
#[ignore = "needs a test host with Slurm"]
fn a_pool_passes_over_a_cluster_where_the_job_would_wait() {
    let other = TestHost::new();
    let (host, station) = cluster();
    other.introduce(&station, "box");
    let pooled = format!("host = [\"testhost\", \"box\"]\n{}", plan(&[("only", "")], ""));
    assert_eq!(station.launch(&pooled).succeeds().run()["host"], "testhost");
    let choosy = station.launch(&format!("{pooled}[gpu]\nname = \"24GB\"")).succeeds();
    assert_eq!(choosy.says("only once a job runs").run()["host"], "box");
    occupy(&host, 2);
    assert_eq!(station.launch(&pooled).succeeds().says("host testhost: a job would wait").run()["host"], "box");
}

#[test]
fn secrets_and_settings_that_slurm_would_mishandle_are_refused_before_any_contact() {
    let mut station = Workstation::new();
    let add = ["host", "add", "cluster", "--scheduler", "slurm", "--time", "2h", "--sbatch-arg", "--mem=64G"];
    station.valctl(&add).succeeds().says("Slurm jobs");
    let listed: Value = station.valctl(&["host", "list", "--json"]).json()["hosts"].only()["slurm"].clone();
    assert!(listed["time"] == "2h" && listed["args"][0] == "--mem=64G");
    station.set_env("HF_TOKEN", "hf_secret");
    station
        .launch(&format!("secret_env = [\"HF_TOKEN\"]\n{}", plan(&[], "")))
        .exits(Exit::Usage)
        .says("`secret_env` is refused");

    for (settings, fix) in [("time = \"soon\"", "\"2h\""), ("args = [\"--array=1-9\"]", "leave it out")] {
        configure(&station, settings);
        station.valctl(&["host", "list"]).exits(Exit::Usage).says("config.toml:5:").says(fix);
    }
    station.configure("[hosts.cluster]\nslurm = { partition = \"gpu\" }\n");
    station.valctl(&["host", "list"]).exits(Exit::Usage).says("would be on the login node");
}

#[test]
#[ignore = "needs a test host with Slurm"]
fn a_share_of_a_card_and_a_partition_without_cards_are_taken() {
    let (host, station) = cluster();
    configure(&station, "args = ['--gres=shard:1']");
    let run = station.launch(&plan(&[("only", "")], "")).succeeds().run();
    assert_eq!(run["variants"].only()["metrics"]["vram_peak_mib"], 1000.0);

    // The node of `cpu` is down, so a job that Slurm takes stays pending.
    let is_taken = |slurm: &str| {
        configure(&station, slurm);
        station.detach(&plan(&[("only", "")], ""));
        let job = our_jobs(&host, "%P %b");
        station.valctl(&["cancel", "last"]).succeeds();
        assert!(job.starts_with("cpu") && !job.contains("gpu"), "{slurm}: {job}");
    };
    is_taken("partition = 'cpu'");
    is_taken("args = ['-p', 'cpu']");
    host.as_root("scontrol update partition=cpu default=yes");
    is_taken("");
}

#[test]
#[ignore = "needs a test host with Slurm"]
fn an_allotted_amd_card_is_the_one_that_rocm_gives_that_number() {
    let (host, station) = cluster();
    host.use_amd();
    let step = "[[step]]\nname = 'a'\ncommand = ['sh', '-c', 'echo $ROCR_VISIBLE_DEVICES']\n";
    // The stand-in's first card in KFD's order is its second on the bus.
    station.launch(step).succeeds().run()["environment"]["gpus"].only()["uuid"].mentions("0000:04:00.0");
    assert_eq!(station.valctl(&["logs", "1", "--raw"]).stdout, "0\n");
}
