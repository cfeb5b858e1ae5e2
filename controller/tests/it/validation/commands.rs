//! Steps, offline scripts, and the ways in which a plan multiplies and narrows what runs.

use super::*;

fn step(name: &str, script: &str) -> String {
    format!("[[step]]\nname = {name:?}\ncommand = [\"sh\", \"-c\", {script:?}]\n")
}

#[test]
#[ignore = "needs a test host"]
fn steps_run_verbatim_with_their_logs_and_pytests_counts_and_a_failure_does_not_stop_the_next() {
    let host = TestHost::new();
    let station = host.workstation();
    let script = "echo 'FAILED t/a.py::test_x[a b] - assert 0'; echo '== 1 failed, 90 passed in 2.5s =='; exit 1";
    let plan = step("tests", script) + &step("after", "echo score: 0.25") + "extract = { score = 'score: (.*)' }";
    let run = station.launch(&plan).exits(Exit::Failed).run();
    let tests = &run["steps"][0];
    let after = &run["steps"][1];
    assert_eq!(tests["argv"].items(), ["sh", "-c", script]);
    assert_eq!((tests["metrics"]["passed"].number(), tests["metrics"]["failed"].number()), (90.0, 1.0));
    assert_eq!(tests["failed_tests"].items(), ["t/a.py::test_x[a b]"]);
    assert_eq!((after["verdict"].text(), after["metrics"]["score"].number()), ("pass", 0.25));
    assert!(after["metrics"]["passed"].is_null() && after["metrics"]["vram_peak_mib"].is_number());
    station.valctl(&["logs", "1"]).succeeds().says("score: 0.25");
}

#[test]
fn a_step_whose_wrapper_swallows_pytests_failure_still_fails() {
    let station = Workstation::local();
    let plan = step("tests", "(echo '2 failed, 89 passed in 2.5s'; exit 1) | cat");
    station.launch(&plan).exits(Exit::Failed).run()["steps"][0]["error"]["message"].mentions("2 tests");
}

#[test]
fn a_failure_of_unittest_is_seen_through_a_pipe() {
    let station = Workstation::local();
    let launch = |expected: u32| {
        let test =
            format!("import unittest\nclass T(unittest.TestCase):\n  def test_a(self): assert 1 == {expected}\n");
        // A new name each time, as Python may take a file of the same age and size for the one that it has cached.
        station.write(&format!("t{expected}.py"), test);
        station.launch(&step("tests", &format!("python3 -m unittest t{expected} 2>&1 | tee log")))
    };
    launch(2).exits(Exit::Failed).run()["steps"][0]["failed_tests"].only().mentions("test_a");
    assert_eq!(launch(1).succeeds().run()["steps"][0]["metrics"]["passed"], 1);
}

#[test]
fn a_step_whose_tests_were_all_skipped_proves_nothing() {
    let station = Workstation::local();
    let plan = step("some", "echo '1 passed, 90 skipped in 1s'") + &step("none", "echo '91 skipped in 1s'");
    assert_eq!(
        station.launch(&plan).exits(Exit::Inconclusive).run()["steps"].each("verdict"),
        ["pass", "inconclusive"]
    );
    headline(&report(&station, &[])).mentions("step `none` skipped every test");
}

#[test]
fn a_script_gets_the_request_that_a_server_gets_and_its_wall_time_is_never_its_latency() {
    let station = Workstation::local();
    let rest = format!(
        "warmup = 1\nseeds = [7, 8]\n[[variant]]\nname = 'untimed'\nrun = '{SCRIPT}'\n\
         [[variant]]\nname = 'timed'\nfrom = 'untimed'\nargs = ['--say', 'took 2.5 s']\n\
         extract = {{ latency_s = 'took (.*) s' }}\n{}max = {{ latency_ratio = 99 }}{}",
        compare("untimed", "served"),
        compare("timed", "served"),
    );
    let run = station.launch(&plan(&[("served", "")], &rest)).exits(Exit::Inconclusive).run();
    assert_eq!(run["comparisons"].each("identical"), [true; 4]);
    assert_eq!(run["checks"].with("metric", "latency_ratio")["outcome"], "inconclusive");
    let samples = |name| &run["variants"].named(name)["cases"][0]["samples"];
    assert_eq!(samples("untimed").each("seed"), [7, 8]);
    assert!(samples("untimed")[0]["metrics"]["latency_s"].is_null());
    assert!(samples("untimed")[0]["metrics"]["wall_s"].is_number());
    assert_eq!(samples("timed")[0]["metrics"]["latency_s"], 2.5);
}

#[test]
fn a_script_that_exits_well_without_a_file_fails_and_one_that_runs_out_of_memory_gives_the_amounts() {
    let station = Workstation::local();
    let variant =
        |name, flags| format!("[[variant]]\nname = '{name}'\nrun = '{SCRIPT} {flags}'\nallow_failure = true\n");
    let plan = variant("fine", "") + &variant("silent", "--outputs 0") + &variant("big", "--fail oom") + TEAPOT;
    let run = station.launch(&plan).exits(Exit::Failed).run();
    assert_eq!(flagged(&run, "missing_outputs"), ["silent"]);
    let error = &run["variants"].named("big")["cases"][0]["samples"][0]["error"];
    assert_eq!((error["kind"].text(), error["wanted_mib"].number(), error["free_mib"].number()), ("oom", 490.0, 306.0));
}

#[test]
#[ignore = "slow"]
fn allowing_out_of_memory_excuses_no_other_failure() {
    let station = Workstation::local();
    let with = |flags| plan(&[("fine", ""), ("other", flags)], "allow_failure = ['oom']");
    station.launch(&with("--fail oom")).succeeds();
    station.launch(&with("--fail http")).exits(Exit::Failed);
    station.launch(&plan(&[("only", "--fail oom")], "allow_failure = ['oom']")).exits(Exit::Inconclusive);
}

#[test]
#[ignore = "needs a test host"]
fn an_edit_sends_its_references_in_order_to_a_server_and_to_an_uploaded_script() {
    let host = TestHost::new();
    let station = host.workstation();
    station.write("tools/draw.py", include_str!("../../host/render.py"));
    let images = ["a", "b", "c"].map(|name| shipped_plan(&format!("refs/{name}.png")));
    let plan = format!(
        "gpu.devices = []\nupload = ['tools']\nenv = {{ PYTHONPATH = '/usr/local/bin' }}\n[serve]\ncommand = '{SERVER} --max-references 2'\n\
         [[variant]]\nname = 'served'\n[[variant]]\nname = 'script'\n\
         run = 'python3 {{{{upload}}}}/tools/draw.py {{{{output}}}} {{{{prompt}}}} {{{{seed}}}} {{{{images}}}}'\n\
         [[case]]\nname = 'join'\nkind = 'edit'\nparams = {{ prompt = 'Join them', size = '64x48' }}\nimages = {images:?}\n\
         matrix = {{ references = [3, 1, 2] }}\nallow_failure = ['oom']\n{}expect = 'same'",
        compare("script", "served")
    );
    let run = station.launch(&plan).succeeds().run();
    assert_eq!(run["comparisons"].each("status"), ["not_compared", "compared", "compared"]);
    let ceiling = |name| &run["variants"].named(name)["ceilings"].only()["statement"];
    assert_eq!(ceiling("served"), "2 references worked, 3 ran out of memory");
    assert_eq!(ceiling("script"), "3 references worked");
}

#[test]
#[ignore = "needs a test host"]
fn from_appends_args_and_merges_tables_while_a_matrix_multiplies_and_flags_narrow() {
    let host = TestHost::new();
    let station = host.workstation();
    let plan = format!(
        "gpu.devices = []\nvars = {{ word = 'unset' }}\n[serve]\ncommand = '{SERVER} --record ~/seen'\n\
         [[variant]]\nname = 'base'\nargs = ['--say', '{{{{word}}}}']\nenv = {{ KEPT = 'base', REPLACED = 'base' }}\n\
         [[variant]]\nname = 'noisy'\nfrom = 'base'\nargs = ['--noise', '{{{{level}}}}']\nenv = {{ REPLACED = 'noisy' }}\n\
         matrix = {{ level = [1, 2] }}\n{TEAPOT}{}",
        TEAPOT.replace("teapot", "kettle")
    );
    station.write("plan.toml", plan);
    let narrowed =
        ["launch", "plan.toml", "--json", "--var", "word=two words", "--variant", "noisy", "--case", "kettle"];
    let run = station.valctl(&narrowed).succeeds().run();
    assert_eq!(run["variants"].each("name"), ["noisy[level=1]", "noisy[level=2]"]);
    let seen = host.recorded("seen");
    assert_eq!(seen.len(), 4, "two starts, with one request each");
    assert_eq!(seen[2]["argv"].items()[4..], ["--say", "two words", "--noise", "2"]);
    assert_eq!((seen[2]["env"]["KEPT"].text(), seen[2]["env"]["REPLACED"].text()), ("base", "noisy"));
    assert_eq!(seen[3]["fields"]["prompt"], "A kettle");
}
