//! Ways in which a run could say "pass" without having earned it, or warn without cause.

use std::net::{Ipv4Addr, TcpStream};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

fn verdict_of(station: &Workstation, which: &[&str]) -> Value {
    station.valctl(&[&["report", "--json"], which].concat()).succeeds().json()["verdict"].clone()
}

fn step(script: &str, rest: &str) -> String {
    format!("host = 'local'\ngpu.devices = []\n[[step]]\nname = 'step'\ncommand = ['sh', '-c', {script:?}]\n{rest}\n")
}

#[test]
#[ignore = "slow"]
fn a_newer_run_that_went_wrong_before_it_was_cancelled_is_not_hidden_by_an_older_pass() {
    let station = Workstation::local();
    for (issue, flags, expected) in [("a", "--fail http", "fail"), ("b", "--picture black", "fail"), ("c", "", "pass")]
    {
        let plan = |flags: &str, load: &str| format!("issue = '{issue}'\n{}", plan(&[("only", flags)], load));
        station.launch(&plan("", "")).succeeds();
        station.start_launch(&plan(flags, "duration = '1h'")).wait_until_it_says("teapot 2, seed");
        station.valctl(&["cancel", "last"]).succeeds();
        assert_eq!(verdict_of(&station, &["--issue", issue]), expected, "{flags}");
    }
    station.valctl(&["report", "--issue", "c"]).says("Run 6 is newer, but was cancelled");
}

#[test]
#[ignore = "slow"]
fn every_sample_and_pair_that_misses_a_limit_fails() {
    let station = Workstation::new();
    let demo = std::fs::read_to_string(shipped_plan("demo.toml")).unwrap().replace("\"bf16\"]", "\"fp8\"]");
    let measured = |run: &Value, variant: &str| {
        run["variants"].named(variant)["cases"][0]["samples"].each("verdict")[1..].to_vec()
    };
    let limit = "min = { psnr_db = 35, ssim = 0.99 }";
    for rule in [limit, "expect = 'same'"] {
        let run = station.launch(&demo.replace(limit, rule)).exits(Exit::Failed).run();
        assert_eq!([measured(&run, "bf16"), run["comparisons"].each("verdict")], [["fail"; 2]; 2], "{rule}");
        assert_eq!(measured(&run, "fp32"), ["pass"; 2]);
        assert_eq!((&run["checks"][0]["missed"], &run["checks"][0]["of"]), (&json!(2), &json!(2)));
        station.valctl(&["results"]).says("2 of 2 missed");
    }
    let run = station.launch(&demo.replace("warmup = 1", "warmup = 1\nmax.latency_s = 1e-9")).exits(Exit::Failed).run();
    assert_eq!(measured(&run, "fp32"), ["fail"; 2]);
    let run = station
        .launch(&demo.replace("baseline = \"fp32\"", "baseline = { folder = '.' }"))
        .exits(Exit::Inconclusive)
        .run();
    assert_eq!([measured(&run, "bf16"), run["comparisons"].each("verdict")], [["inconclusive"; 2]; 2]);
}

#[test]
#[ignore = "slow"]
fn a_rate_is_sent_in_full_and_a_cap_that_binds_leaves_time_limits_inconclusive() {
    let station = Workstation::local();
    let launch = |cap: &str| {
        let case = omni_case("load", "chat", "", &format!("rate = 20\nrequests = 12\nmax.latency_p95_s = 60\n{cap}"));
        station.launch(&omni_plan("--delay-s 2", &[case]))
    };
    let run = launch("").succeeds().run();
    let sent = case_of(&run, "load")["samples"].each("sent_s");
    let done = case_of(&run, "load")["samples"].each("done_s");
    assert!(
        sent.iter().all(|sent| done.iter().all(|done| sent.number() < done.number())),
        "a request waited for another"
    );
    let run = launch("concurrency = 4").exits(Exit::Inconclusive).run();
    run["checks"].only()["note"].mentions("less load than was asked for");
}

#[test]
fn a_step_that_survives_running_out_of_memory_and_dies_of_something_else_is_not_excused() {
    let station = Workstation::new();
    let launch = |after: &str| {
        let script = format!("echo 'torch.OutOfMemoryError: CUDA out of memory.'; {after}; exit 1");
        station.launch(&(step(&script, "allow_failure = ['oom']") + "[[step]]\nname = 'fine'\ncommand = 'true'"))
    };
    assert_eq!(launch("echo AssertionError").exits(Exit::Failed).run()["steps"][0]["error"]["kind"], "exit");
    assert_eq!(launch("true").succeeds().run()["steps"][0]["error"]["kind"], "oom");
}

#[test]
#[ignore = "needs a test host"]
fn a_server_that_has_no_room_for_its_cache_ran_out_of_memory() {
    let host = TestHost::new();
    let said = [
        "ValueError: 16.0 GiB KV cache is needed, which is larger than the available KV cache memory (4.5 GiB).",
        "ValueError: Free memory on device cuda:0 (2.0/24.0 GiB) on startup is less than desired GPU memory utilization",
        "RuntimeError: Not enough memory. Please try to increase --mem-fraction-static.",
        "ValueError: Loaded weights leave no GPU memory for the KV cache",
    ];
    let variant = |(index, line)| {
        format!("[[variant]]\nname = 'v{index}'\ncommand = ['sh', '-c', \"echo '{line}'; exit 1\", '{{{{port}}}}']\n")
    };
    let variants: String = said.iter().enumerate().map(variant).collect();
    let run = host.workstation().launch(&(variants + TEAPOT)).exits(Exit::Failed).run();
    assert!(run["variants"].each("error").iter().all(|error| error["kind"] == "oom"), "{:#}", run["variants"]);
}

#[test]
fn every_pytest_session_of_a_step_counts_and_one_that_ran_nothing_proves_nothing() {
    let station = Workstation::new();
    let run = station.launch(&step("echo '3 failed in 1.0s'; echo '5 passed in 0.2s'", "")).exits(Exit::Failed).run();
    assert!(run["steps"][0]["metrics"]["failed"] == 3 && run["steps"][0]["metrics"]["passed"] == 5);
    station.launch(&step("echo '== no tests ran in 0.01s =='", "")).exits(Exit::Inconclusive);
    station.valctl(&["report"]).says("step `step` ran no test");
}

#[test]
fn an_earlier_figure_does_not_stand_in_for_a_later_nan() {
    let station = Workstation::local();
    let variant =
        "[[variant]]\nname = 'v'\nargs = '--say loss=0.5 --say loss=nan'\nextract.loss = 'loss=(.+)'\nmax.loss = 1";
    station.launch(&plan(&[], variant)).exits(Exit::Inconclusive);
}

#[test]
fn a_comparison_says_how_few_of_its_pairs_it_could_make() {
    let station = Workstation::local();
    let variants =
        "[[variant]]\nname = 'base'\nargs = '--fail oom'\nallow_failure = ['oom']\n[[variant]]\nname = 'new'\n";
    let case = omni_case("cat", "image", "behave = { odd = { fail = false } }", "seeds = [1, 2, 4, 6, 8]");
    let compare = "[[compare]]\nbaseline = 'base'\nexpect = 'same'".to_owned();
    station.launch(&omni_plan("", &[variants.to_owned(), case, compare])).succeeds();
    station.valctl(&["results"]).says("only 1 of 5 was");
    station.valctl(&["report"]).says("only 1 of 5 was compared").says("`new` passed, with 1 of 5 outputs compared");
}

#[test]
#[ignore = "needs a test host"]
fn a_host_that_gave_no_run_is_in_every_view_even_after_ctrl_c() {
    let host = TestHost::new();
    let station = host.workstation();
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    station.configure_ssh(&format!(
        "Host off\n Port {}\nHost mute\n ConnectTimeout 600\n Port {}",
        free_port(),
        silent.local_addr().unwrap().port()
    ));
    station.write("plan.toml", plan(&[("only", "")], ""));
    let each = |hosts: &str| station.start(&["launch", "plan.toml", "--each", "--issue", "7", "--host", hosts]);
    let assert_is_missed = |name: &str, runs: usize| {
        for which in [&[][..], &["--issue", "7"]] {
            let results = |format: &str| station.valctl(&[&["results", "--format", format], which].concat()).succeeds();
            results("junit").says(&format!("<error message=\"{name} gave no result"));
            results("csv").says(&format!(",test,7,{name},run,,,,,,,,inconclusive,host,"));
            results("table").says(&format!("NO RESULT from {name}"));
            assert_eq!(results("json").json()["errors"].only()["host"], name);
            assert_eq!(verdict_of(&station, which), "inconclusive");
        }
        assert_eq!(station.runs().len(), runs);
    };
    each("testhost,off").finish().exits(Exit::Trouble);
    assert_is_missed("off", 1);
    each("off").finish().exits(Exit::Trouble);
    assert_is_missed("off", 0);
    let mut launch = each("testhost,mute");
    launch.wait_until_it_says("only: done");
    launch.signal(Signal::INT);
    launch.finish().exits(Exit::Interrupted);
    station.valctl(&["attach", "2"]).succeeds();
    assert_is_missed("mute", 1);
    station.valctl(&["report"]).says("2 hosts, of which 1 gave no result");
    each("testhost").finish().succeeds();
    assert_eq!(verdict_of(&station, &["--issue", "7"]), "pass");
}

#[test]
#[ignore = "needs a test host"]
fn empty_replies_beyond_all_that_are_listed_are_counted_and_found() {
    let host = TestHost::omni();
    // Allowed failures use up the listed oddities, and then the replies turn empty.
    host.write(
        "server",
        "#!/usr/bin/python3\nimport sys\nsys.path.append('/usr/local/bin')\nimport omni_model_server as o\n\
         def chat(request):\n    index = request.fields['seed'] - 42\n    if 5000 < index < 6200: raise o.Refusal(500, 'no')\n    \
         request.send_json({'choices': [{'message': {'content': '' if 6300 <= index < 6303 else 'a'}}]})\n\
         o.ROUTES['POST', '/v1/chat/completions'] = chat\no.main()\n",
    );
    let case = omni_case("load", "chat", "", "requests = 6400\nconcurrency = 4\nallow_failure = ['http']");
    let plan = omni_plan("", &[case]).replace("omni_model_server.py", "~/server");
    let run = host.workstation().launch(&plan).exits(Exit::Failed).run();
    run["findings"].with("kind", "blank")["message"].mentions("in 3 samples that are not listed");
}

#[test]
#[ignore = "needs a test host"]
fn only_the_server_that_a_url_reaches_may_stay_on_the_gpu() {
    let host = TestHost::omni();
    let station = host.workstation();
    let port = free_port();
    host.as_root(&format!("setsid /usr/local/bin/omni_model_server.py --port {port} --vram 9000 >/dev/null 2>&1 &"));
    wait_until("the server to listen", || TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_ok());
    let case = omni_case("chat", "chat", "", "");
    let launch =
        |address: &str| station.launch(&format!("[serve]\nurl = 'http://{address}:{port}'\nready_timeout = 1\n{case}"));
    launch("127.0.0.1").succeeds();
    // The server listens on 127.0.0.1 alone, so this address is another's.
    launch("127.0.0.2").exits(Exit::Held);
    let other = host.as_root("setsid sleep 1000 >/dev/null 2>&1 & echo $!");
    host.hold_vram(other.parse().unwrap(), "3000");
    launch("127.0.0.1").exits(Exit::Held);
}

#[test]
fn a_var_that_replaces_a_variants_own_is_warned_of_and_a_picture_score_on_text_is_refused() {
    let station = Workstation::new();
    let variants = "[[variant]]\nname = 'a'\n[[variant]]\nname = 'b'\nvars.steps = 6\n";
    let plan = format!(
        "vars.steps = 4\n[serve]\ncommand = 's {{{{port}}}} {{{{steps}}}}'\n{variants}{}",
        omni_case("chat", "chat", "", "")
    );
    station.write("plan.toml", &plan);
    station.valctl(&["plan", "check", "plan.toml"]).succeeds().never_says("warning");
    let checked = station.valctl(&["plan", "check", "plan.toml", "--var", "steps=8"]).succeeds();
    checked.says("warning: --var steps=8 replaces 6, which variant `b` sets itself");
    station.write("plan.toml", plan + "[[compare]]\nbaseline = 'a'\nmin.psnr_db = 30");
    station.valctl(&["plan", "check", "plan.toml"]).exits(Exit::Usage).says("case `chat` makes neither");
}

#[test]
fn a_servers_extract_that_a_measured_figure_would_replace_is_warned_of() {
    let station = Workstation::new();
    let check = |name: &str| {
        let serve = format!("[serve]\ncommand = 's {{{{port}}}}'\nextract.{name} = 'took ([0-9.]+)'\n");
        station.write("plan.toml", serve + &omni_case("chat", "chat", "", ""));
        station.valctl(&["plan", "check", "plan.toml"]).succeeds()
    };
    check("load_s").never_says("warning");
    check("ready_s").says("warning: where valctl measures `ready_s`");
}

#[test]
#[ignore = "needs a test host"]
fn two_programs_that_agree_to_the_pixel_are_a_plain_pass() {
    let host = TestHost::new();
    host.install("render.py", include_str!("../host/render.py"));
    let rest = "[[variant]]\nname = 'reference'\nfrom = 'served'\nrun = 'render.py {{output}} {{prompt}} {{seed}}'\n\
                [[compare]]\nbaseline = 'reference'\nmin.psnr_db = 30";
    let station = host.workstation();
    let run = station.launch(&format!("gpu.devices = []\n{}", plan(&[("served", "")], rest))).succeeds().run();
    assert!(run["comparisons"].only()["identical"] == true && run["findings"] == json!([]), "{:#}", run["findings"]);
    station.valctl(&["report"]).says("`served` and `reference` passed.");
}

#[test]
#[ignore = "slow"]
fn a_time_limit_is_not_met_by_too_few_requests_nor_by_those_that_did_not_time_out() {
    let station = Workstation::local();
    let case =
        |name, params, rest: &str| omni_case(name, "chat", params, &format!("{rest}\nmax = {{ latency_p99_s = 60 }}"));
    let cases = [
        case("enough", "", "concurrency = 2\nrequests = 2"),
        case("few", "", "concurrency = 64"),
        case("one", "", "rate = 1000"),
        case(
            "slow",
            "behave = { odd = { delay_s = 30 } }",
            "seeds = [2, 3]\ntimeout = '3s'\nallow_failure = ['timeout']",
        ),
    ];
    let run = station.launch(&omni_plan("", &cases)).exits(Exit::Inconclusive).run();
    assert_eq!(run["checks"].each("outcome"), ["pass", "inconclusive", "inconclusive", "inconclusive"]);
    run["checks"][3]["note"].mentions("leaves out 1 request that timed out");
}
