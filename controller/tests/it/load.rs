//! Load: when requests leave, what is made of their times, and what a long test keeps.

use std::fs;
use std::net::{Ipv4Addr, TcpStream};
use std::path::PathBuf;

use serde_json::Value;

use crate::support::*;

fn measured(case: &Value) -> Vec<&Value> {
    case["samples"].items().iter().filter(|sample| sample["warmup"] == false).collect()
}

fn sorted(samples: &[&Value], pointer: &str) -> Vec<f64> {
    let mut values: Vec<f64> = samples.iter().map(|sample| sample.pointer(pointer).unwrap().number()).collect();
    values.sort_by(f64::total_cmp);
    values
}

fn wall_s(samples: &[&Value]) -> f64 {
    sorted(samples, "/done_s").last().unwrap() - sorted(samples, "/sent_s")[0]
}

fn most_in_flight(samples: &[&Value]) -> usize {
    let spans = || samples.iter().map(|sample| sample["sent_s"].number()..sample["done_s"].number());
    spans().map(|span| spans().filter(|other| other.contains(&span.start)).count()).max().unwrap()
}

/// For eight samples, where the ranks of p50, p95 and p99 are 3.5, 6.65 and 6.93.
#[track_caller]
fn assert_statistics(case: &Value, name: &str) -> Vec<f64> {
    let x = sorted(&measured(case), &format!("/metrics/{name}_s"));
    assert_eq!(x.len(), 8);
    let mean = x.iter().sum::<f64>() / 8.0;
    let tail = |share: f64| x[6] + share * (x[7] - x[6]);
    for (statistic, value) in [("mean", mean), ("p50", (x[3] + x[4]) / 2.0), ("p95", tail(0.65)), ("p99", tail(0.93))] {
        case["metrics"][format!("{name}_{statistic}_s")].is_near(value, 1e-9);
    }
    x
}

#[test]
#[ignore = "needs ffmpeg"]
fn every_statistic_of_a_closed_loop_matches_its_closed_form() {
    let station = Workstation::local();
    let load = "warmup = 1\nrequests = 8\nconcurrency = 4";
    let kinds = [("chat", ""), ("speech", "stream = true"), ("audio", ""), ("image", "n = 2"), ("video", "")];
    let cases = kinds.map(|(kind, params)| omni_case(kind, kind, params, load));
    let flags = "--delay-s 0.1 --stagger-s 0.05 --writing-s 0.2 --chunks 5 --tokens 21";
    let run = station.launch(&omni_plan(flags, &cases)).succeeds().run();
    let waits = [0.1, 0.1, 0.15, 0.15, 0.2, 0.2, 0.25, 0.25];
    let assert_no_sooner = |found: Vec<f64>, more: f64| {
        assert!(found.iter().zip(waits).all(|(found, wait)| (wait + more..30.0).contains(found)), "{found:?}");
    };
    for (kind, rate, each, streaming_s) in [
        ("chat", "output_tokens_per_s", 21.0, 0.2),
        ("speech", "audio_s_per_s", 1.5, 0.2),
        ("audio", "audio_s_per_s", 1.0, 0.0),
        ("image", "images_per_s", 2.0, 0.0),
        ("video", "videos_per_s", 1.0, 0.0),
    ] {
        let case = case_of(&run, kind);
        let samples = measured(case);
        let metrics = &case["metrics"];
        assert_no_sooner(assert_statistics(case, "latency"), streaming_s);
        metrics["rps"].is_near(8.0 / wall_s(&samples), 1e-6);
        metrics[rate].is_near(8.0 * each / wall_s(&samples), 1e-6);
        assert_eq!((most_in_flight(&samples), metrics["error_rate"].number()), (4, 0.0), "{kind}");
    }
    assert_no_sooner(assert_statistics(case_of(&run, "speech"), "ttfb"), 0.0);
    assert_no_sooner(assert_statistics(case_of(&run, "image"), "server_gen"), 0.0);
    let chat = case_of(&run, "chat");
    let speech = &case_of(&run, "speech")["metrics"];
    speech["rtf_mean"].is_near(speech["latency_mean_s"].number() / 1.5, 1e-9);
    assert_no_sooner(assert_statistics(chat, "ttft"), 0.0);
    assert_statistics(chat, "tpot");
    // The 4 gaps between frames of text lie within the 20 between tokens, which run from the opening frame to the last.
    assert!(chat["metrics"]["itl_mean_s"].number() <= 5.0 * chat["metrics"]["tpot_mean_s"].number() + 1e-5);
    for sample in measured(chat) {
        let [first, each, all] = ["ttft_s", "tpot_s", "latency_s"].map(|name| sample["metrics"][name].number());
        let first_sent = 0.1 + 0.05 * (sample["seed"].number() % 4.0);
        assert!(first + 20.0 * each >= first_sent + 0.2, "{sample:#}");
        assert!(first_sent + 20.0 * each <= all, "{sample:#}");
    }
}

#[test]
#[ignore = "slow"]
fn arrivals_are_poisson_at_the_rate_and_repeat_with_their_seed() {
    let station = Workstation::local();
    let seeds = [("one", 1), ("again", 1), ("other", 2)];
    let load = |seed| format!("requests = 300\nrate = 300\nconcurrency = 32\nseeds = [{seed}]");
    let cases = seeds.map(|(name, seed)| omni_case(name, "chat", "", &load(seed)));
    let run = station.launch(&omni_plan("--chunks 1", &cases)).succeeds().run();
    let [one, again, other] = seeds.map(|(name, _)| {
        let samples = measured(case_of(&run, name));
        assert!(samples.iter().all(|sample| sample["sent_s"].number() >= sample["scheduled_s"].number()));
        let times = sorted(&samples, "/scheduled_s");
        times.windows(2).map(|pair| ((pair[1] - pair[0]) * 1e6).round()).collect::<Vec<f64>>()
    });
    assert!(one == again && one != other);
    // An exponential's mean and its standard deviation are both one over the rate.
    let mean = one.iter().sum::<f64>() / 299.0;
    let deviation = (one.iter().map(|gap| (gap - mean).powi(2)).sum::<f64>() / 299.0).sqrt();
    assert!([mean, deviation].iter().all(|us| (0.8..1.2).contains(&(us * 300e-6))), "{mean} ± {deviation} µs");
}

#[test]
#[ignore = "slow"]
fn waiting_in_the_client_is_reported_beside_the_latency_and_named_as_the_bottleneck() {
    let station = Workstation::local();
    let cases = [
        omni_case("starved", "chat", "", "requests = 8\nrate = 10\nconcurrency = 1"),
        omni_case("ample", "chat", "behave = { delay_s = 4 }", "requests = 8\nrate = 10"),
    ];
    let run = station.launch(&omni_plan("--delay-s 0.5 --cache off", &cases)).succeeds().run();
    let case = case_of(&run, "starved");
    let samples = measured(case);
    let metrics = &case["metrics"];
    for sample in &samples {
        let wait = sample["sent_s"].number() - sample["scheduled_s"].number();
        sample["metrics"]["client_wait_s"].is_near(wait, 1e-6);
        sample["metrics"]["scheduled_latency_s"].is_near(wait + sample["metrics"]["latency_s"].number(), 1e-6);
    }
    assert_statistics(case, "client_wait");
    assert_statistics(case, "scheduled_latency");
    assert!(metrics["scheduled_latency_mean_s"].number() > metrics["latency_mean_s"].number() + 1.0, "{metrics:#}");
    let sent = sorted(&samples, "/sent_s");
    metrics["sent_rps"].is_near(7.0 / (sent[7] - sent[0]), 1e-6);
    assert!(metrics["sent_rps"].number() <= 2.0);
    let finding = run["findings"].only();
    assert!(finding["kind"] == "client_bottleneck" && finding["case"] == "starved", "{finding}");
    station.valctl(&["results", "1"]).succeeds().says("scheduled").says("waited in the client");
}

#[test]
#[ignore = "slow"]
fn a_long_test_keeps_few_outputs_of_every_prompt_and_still_sees_each_empty_one() {
    let station = Workstation::local();
    let load = "requests = 512\nconcurrency = 4";
    let cases = [
        omni_case("chat", "chat", "behave = { odd = { chunks = 0 } }", load),
        omni_case("speech", "speech", "behave = { sound_s = 0.1, odd = { sound_s = 0 } }", load),
    ];
    let run = station.launch(&omni_plan("", &cases)).exits(Exit::Failed).run();
    for name in ["chat", "speech"] {
        let samples = measured(case_of(&run, name));
        let kept = samples.iter().filter(|sample| !sample["outputs"].only()["path"].is_null());
        let kept: Vec<i64> = kept.map(|sample| sample["seed"].as_i64().unwrap() - 42).collect();
        assert_eq!(kept.len(), 128 + 2 * 64);
        for prompt in 0..4 {
            assert!(kept.iter().any(|index| *index >= 256 && index % 4 == prompt), "{kept:?}");
        }
        let misjudged = |sample: &&&Value| (sample["verdict"] == "fail") != (sample["seed"].number() % 2.0 == 1.0);
        assert_eq!(samples.iter().find(misjudged), None);
    }
    run["caveats"][0].mentions("256 of 512 samples were kept as files; every reply was inspected");
    run["caveats"][2].mentions("256 of 512 samples were kept and inspected");
}

#[test]
#[ignore = "slow"]
fn the_servers_gauges_are_sampled_under_each_name_and_through_a_lost_scrape() {
    let station = Workstation::local();
    let variant = |(name, flags): (&str, &str)| {
        format!("[[variant]]\nname = {name:?}\nargs = {:?}\n", flags.split(' ').collect::<Vec<_>>())
    };
    let variants = [
        ("omni", "--open-after-scrapes 4 --lose-scrape 2"),
        ("sglang", "--open-after-scrapes 4 --like sglang"),
        ("llama", "--open-after-scrapes 4 --like llama.cpp"),
        ("none", "--like transformers --delay-s 0.2"),
    ];
    let case = omni_case("chat", "chat", "", "requests = 5\nconcurrency = 5\ntimeout = \"20s\"\nmax.queue_peak = 2");
    let plan = omni_plan("--max-num-seqs 2", &[variants.map(variant).concat(), case]);
    let run = station.launch(&plan).exits(Exit::Failed).run();
    for name in ["omni", "sglang", "llama"] {
        let metrics = &run["variants"].named(name)["cases"][0]["metrics"];
        assert!(metrics["queue_peak"] == 3 && metrics["running_peak"] == 2, "{name}: {metrics:#}");
    }
    assert_eq!(run["checks"].each("outcome"), ["fail", "fail", "fail", "inconclusive"]);
}

#[test]
#[ignore = "needs a test host"]
fn a_matrix_over_concurrency_gives_one_table_of_throughput_latency_queue_and_vram() {
    let host = TestHost::omni();
    let case = omni_case("chat", "chat", "", "requests = 4\nmatrix = { concurrency = [1, 4] }");
    let station = host.workstation();
    let run = station.launch(&omni_plan("--max-num-seqs 1 --delay-s 0.3", &[case])).succeeds().run();
    let names = ["chat[concurrency=1]", "chat[concurrency=4]"];
    assert_eq!(names.map(|name| most_in_flight(&measured(case_of(&run, name)))), [1, 4]);
    let report = station.valctl(&["report", "1"]).succeeds().stdout;
    let has_all =
        |line: &&str| ["requests/s", "latency p50", "queue peak", "VRAM peak"].iter().all(|n| line.contains(n));
    let table: Vec<&str> = report.lines().skip_while(|line| !has_all(line)).take(4).collect();
    assert!(table.len() == 4 && table[2].contains("concurrency=1") && table[3].contains("concurrency=4"), "{report}");
}

fn start_server(host: &TestHost, flags: &str) -> (u32, String) {
    let port = free_port();
    let pid = host.spawn(&format!("omni_model_server.py --port {port} {flags}"));
    wait_until("the server to listen", || TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_ok());
    (pid, format!("name = \"test\"\n[serve]\nurl = \"http://127.0.0.1:{port}\"\n"))
}

#[test]
#[ignore = "needs a test host"]
fn a_running_server_is_measured_without_being_stopped_and_only_its_own_vram_is_excused() {
    let host = TestHost::omni();
    let station = host.workstation();
    let (server, head) = start_server(&host, "--vram 20000 --cache off");
    let plan = head + &omni_case("chat", "chat", "", "requests = 3");
    let run = station.launch(&plan).succeeds().run();
    let metrics = &run["variants"].only()["metrics"];
    assert!(metrics["vram_own_peak_mib"] == 20000 && metrics["ready_s"].is_null(), "{metrics}");
    assert!(run["findings"].items().is_empty(), "{:#}", run["findings"]);

    host.hold_vram(host.spawn("sleep 1000"), "3000");
    station.launch(&plan).exits(Exit::Held);
    assert!(host.is_alive(server));
}

#[test]
#[ignore = "needs a test host"]
fn a_load_test_ends_when_a_running_server_dies_and_its_limits_do_not_pass() {
    let host = TestHost::omni();
    let rest = "duration = \"1h\"\nallow_failure = true\nmax = { latency_p95_s = 100 }";
    let plan = start_server(&host, "").1 + &omni_case("chat", "chat", "behave.odd.fail = \"exit\"", rest);
    let run = host.workstation().launch(&plan).exits(Exit::Failed).run();
    assert_eq!(run["variants"].only()["error"]["kind"], "crash");
    assert_eq!(run["checks"].only()["outcome"], "inconclusive");
    assert!(case_of(&run, "chat")["failed"].number() < 10.0);
}

/// The threads that this workstation's runner has started for streams.
fn further_threads(station: &Workstation) -> usize {
    let entries = |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let text = |file: PathBuf| fs::read_to_string(file).unwrap_or_default();
    let runner = format!("\0runner\0{}", station.path("").display());
    let runners = entries("/proc".into()).filter(|process| text(process.join("cmdline")).contains(&runner));
    let threads = runners.flat_map(|process| entries(process.join("task")));
    threads.filter(|thread| text(thread.join("comm")) == "streams\n").count()
}

#[test]
fn a_heavy_load_is_spread_over_threads_and_no_sample_is_lost_or_doubled() {
    let station = Workstation::local();
    let held = |name: &str, load| omni_case(name, "chat", &format!("stream = false, behave.gate = '{name}'"), load);
    let cases = [
        held("light", "requests = 64\nconcurrency = 64"),
        held("heavy", "requests = 150\nconcurrency = 150"),
        omni_case("streams", "chat", "behave.delay_s = 0.3", "requests = 600\nconcurrency = 150"),
    ];
    let running = station.start_launch(&omni_plan("--tokens 21", &cases));
    let cpus = std::thread::available_parallelism().unwrap().get();
    for (gate, requests, threads) in [("light", 64, 1), ("heavy", 64 + 150, cpus.min(3))] {
        let arrived = || fs::read_to_string(station.path("requests")).unwrap_or_default().matches("seed").count();
        wait_until("the server holds every request", || arrived() == requests);
        assert_eq!(1 + further_threads(&station), threads);
        station.write(gate, "");
    }
    let run = running.finish().succeeds().run();

    let seeds = Vec::from_iter((42..642).map(f64::from));
    let streams = case_of(&run, "streams");
    assert_eq!(sorted(&measured(streams), "/seed"), seeds);
    assert_eq!(sorted(&measured(streams), "/metrics/output_tokens"), [21.0; 600]);
    assert!(sorted(&measured(streams), "/metrics/ttft_s")[0] >= 0.3);
    let recorded = station.recorded("requests");
    let received = Vec::from_iter(recorded.iter().filter(|request| request["fields"]["stream"] == true));
    assert_eq!(sorted(&received, "/fields/seed"), seeds);
}
