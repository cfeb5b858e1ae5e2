//! Video from a server: as a job that is polled and then deleted, or from the blocking route.

use std::net::{Ipv4Addr, TcpStream};

use serde_json::{Value, json};

use crate::support::*;

const CLIP: &str = "size = \"64x48\", num_frames = 9, fps = 4";

fn video(name: &str, behave: &str, rest: &str) -> String {
    omni_case(name, "video", &format!("{CLIP}, behave = {{ {behave} }}"), rest)
}

fn deletions(host: &TestHost) -> Value {
    host.recorded("requests").into_iter().filter(|line| !line["deleted"].is_null()).collect()
}

#[test]
#[ignore = "needs a test host"]
fn a_job_and_the_blocking_route_give_the_same_video_and_the_job_is_deleted() {
    let host = TestHost::omni();
    let station = host.workstation();
    station.write("start.png", "a picture");
    let cases = [video("job", "", "images = [\"start.png\"]"), video("sync", "", "sync = true")];
    let run = station.launch(&omni_plan("--delay-s 0.3", &cases)).succeeds().run();
    let [job, sync] = ["job", "sync"].map(|case| sample_of(&run, case));
    assert_eq!(job["outputs"].only()["sha256"], sync["outputs"].only()["sha256"]);
    for metrics in [&job["metrics"], &sync["metrics"]] {
        assert!((0.3..=metrics["latency_s"].number()).contains(&metrics["server_gen_s"].number()), "{metrics}");
        assert_eq!(metrics["server_peak_mib"], 1000);
    }
    let requests = Value::from(host.recorded("requests"));
    assert_eq!(requests.with("path", "/v1/videos")["files"], json!([["input_reference", 9]]));
    assert_eq!(requests.with("path", "/v1/videos/sync")["fields"]["num_frames"], "9");

    let deletions = deletions(&host);
    assert_eq!(deletions.only()["status"], "completed");
    let shortest = deletions.only()["poll_waits_s"].items().iter().map(Json::number).reduce(f64::min).unwrap();
    assert!(shortest < 0.05, "polls at least {shortest} s apart would show in the latency");
}

#[test]
#[ignore = "needs a test host"]
fn a_slow_deletion_does_not_count_against_the_throughput() {
    let host = TestHost::omni();
    let run = host.workstation().launch(&omni_plan("--conflicts 15", &[video("job", "", "")])).succeeds().run();
    let latency = sample_of(&run, "job")["metrics"]["latency_s"].number();
    let counted = 1.0 / case_of(&run, "job")["metrics"]["videos_per_s"].number();
    assert!(counted - latency < 1.4, "{counted} s were counted for a video that took {latency} s");
    assert_eq!(deletions(&host).only()["status"], "completed");
}

#[test]
#[ignore = "needs a test host"]
fn a_failed_job_keeps_the_servers_message_and_is_deleted() {
    let host = TestHost::omni();
    let cases = [video("job", "", ""), video("sync", "", "sync = true")];
    let run = host.workstation().launch(&omni_plan("--fail oom", &cases)).exits(Exit::Failed).run();
    for error in ["job", "sync"].map(|case| &sample_of(&run, case)["error"]) {
        assert_eq!((&error["kind"], &error["wanted_mib"]), (&json!("oom"), &json!(490.0)));
    }
    assert_eq!(deletions(&host).only()["status"], "failed");
}

#[test]
#[ignore = "needs a test host"]
fn a_job_that_runs_out_of_time_is_deleted_even_as_the_last_act_of_a_run() {
    let host = TestHost::omni();
    let port = free_port();
    host.spawn(&format!("omni_model_server.py --port {port} --record requests --fail hang --conflicts 10"));
    wait_until("the server to listen", || TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_ok());
    let case = video("job", "", "timeout = \"2s\"");
    let plan = format!("name = \"test\"\n[serve]\nurl = \"http://127.0.0.1:{port}\"\n{case}");
    let run = host.workstation().launch(&plan).exits(Exit::Failed).run();
    assert_eq!(sample_of(&run, "job")["error"]["kind"], "timeout");
    assert_eq!(deletions(&host).only()["status"], "in_progress");
}

#[test]
#[ignore = "needs ffmpeg"]
fn black_frames_and_a_wrong_frame_count_fail() {
    let station = Workstation::local();
    let cases = [video("black", "black = true", ""), video("short", "frames = 8", ""), video("good", "", "")];
    let run = station.launch(&omni_plan("", &cases)).exits(Exit::Failed).run();
    assert_eq!(["black", "short"].map(|case| faults_of(&run, case)), [["blank"], ["wrong_size"]]);
    run["findings"].with("case", "short")["message"].mentions("asked for 9 frames, got 8");
    assert_eq!(case_of(&run, "good")["verdict"], "pass");
}
