//! The kinds `completion`, `embedding` and `command`, a variant's own params, and limits on steps.

use serde_json::Value;

use crate::support::*;

/// A variant for each of the stand-in's faults, named after it.
fn with_faults(faults: &[&str], rest: &str) -> String {
    let variants: String =
        faults.iter().map(|name| format!("[[variant]]\nname = '{name}'\nargs = '{name}'\n")).collect();
    format!("[serve]\ncommand = 'route_server.py {{{{port}}}}'\n{variants}{rest}\n")
}

fn kinds_found(run: &Value, variant: &str) -> Vec<String> {
    let own = run["findings"].items().iter().filter(|found| found["variant"] == variant);
    let mut kinds: Vec<String> = own.map(|found| found["kind"].text().to_owned()).collect();
    kinds.dedup();
    kinds
}

#[test]
fn broken_embeddings_fail_unasked_and_sound_ones_compare_by_cosine() {
    let case = "[[case]]\nname = 'e'\nkind = 'embedding'\nparams.input = ['a cat', 'À cat!', 'tides', 'bread']";
    let faults = ["fine", "again", "nan", "zero", "same", "short", "one", "other", "ragged"];
    let plan = with_faults(&faults, &format!("{case}\n[[compare]]\nbaseline = 'fine'\nmin.cosine = 0.99"));
    let run = Workstation::local().launch(&plan).exits(Exit::Failed).run();
    let verdicts = run["variants"].each("verdict");
    assert_eq!(verdicts, ["pass", "pass", "fail", "fail", "fail", "fail", "fail", "fail", "fail"]);
    let expected =
        ["degenerate", "degenerate", "degenerate", "wrong_size", "missing_outputs", "diverged", "wrong_size"];
    for (variant, kind) in faults[2..].iter().zip(expected) {
        assert!(kinds_found(&run, variant).contains(&kind.to_owned()), "{variant}: {:#}", run["findings"]);
    }
    run["comparisons"].with("candidate", "again")["metrics"]["cosine"].is_near(1.0, 1e-9);
}

#[test]
fn a_completion_is_inspected_and_compared_and_a_variants_params_override_the_cases() {
    let station = Workstation::local();
    let case = "[[case]]\nname = 'c'\nkind = 'completion'\nprompts = ['What is it?']\nlogprobs = true\nparams.model = 'shared'";
    let own = "[[variant]]\nname = 'own'\nparams.model = 'its own'";
    let plan =
        with_faults(&["fine", "loop"], &format!("{own}\n{case}\n[[compare]]\nbaseline = 'fine'\ncandidate = 'own'"));
    let run = station.launch(&plan).exits(Exit::Failed).run();
    assert_eq!(kinds_found(&run, "loop"), ["degenerate"]);
    let case = run["variants"].named("own")["cases"].only();
    assert_eq!((&case["model"], &case["verdict"]), (&"its own".into(), &"pass".into()));
    assert_eq!(std::fs::read_to_string(case["samples"][0]["outputs"][0]["path"].text()).unwrap(), " It is its own.");
    assert_eq!(run["comparisons"].only()["metrics"]["token_agreement"], 0.5);
    station.valctl(&["report", "1"]).says("c (own)").says("model=its own");
}

#[test]
fn a_clients_figures_take_limits_and_ratios_and_one_that_it_does_not_print_never_passes() {
    let station = Workstation::local();
    let variants = "[[variant]]\nname = 'a'\nvars.n = 4\n[[variant]]\nname = 'b'\nvars.n = 2";
    let case = |printed: &str, limit: &str| {
        let command =
            format!("command = \"sh -c 'test {{{{url}}}} = http://127.0.0.1:{{{{port}}}} && echo {printed}'\"");
        let extract = "extract = { score = 'score (\\S+)', rps = 'rps (\\S+)' }";
        with_faults(&[], &format!("{variants}\n[[case]]\nname = 'c'\nkind = 'command'\n{command}\n{extract}\n{limit}"))
    };
    let load = "requests = 6\nconcurrency = 3\nmin = { score = 2, rps = 900 }\n[[compare]]\nbaseline = 'a'\nmin.score_ratio = 0.4";
    let run = station.launch(&case("score {{n}} rps 900", load)).succeeds().run();
    assert_eq!(run["checks"].with("metric", "score_ratio")["value"], 0.5);
    assert_eq!(run["variants"][0]["cases"][0]["metrics"]["rps"], 900.0);
    station.launch(&case("score {{n}}", "min.score = 3")).exits(Exit::Failed);
    station.launch(&case("score -{{n}}", "[[compare]]\nbaseline = 'b'\nmin.score_ratio = 1")).exits(Exit::Inconclusive);
    station.launch(&case("== 5 skipped in 0.12s ==", "")).exits(Exit::Inconclusive).says("skipped them all");
    station.launch(&case("nothing", "max.rps = 1e9")).exits(Exit::Inconclusive).says("found no `rps`");
    station.launch(&case("score 9; exit 3", "min.score = 3")).exits(Exit::Failed).says("exited with code 3");
    station.launch(&case("score 9; sleep 60", "timeout = 0.3")).exits(Exit::Failed).says("within its `timeout`");
}

#[test]
fn a_file_that_a_client_writes_is_inspected_like_any_other() {
    let station = Workstation::local();
    let case = |script: &str| {
        let command = format!("command = ['sh', '-c', '{script}', '{{{{output}}}}', '{{{{url}}}}']");
        with_faults(&[], &format!("[[case]]\nname = 'c'\nkind = 'command'\nmedium = 'image'\n{command}"))
    };
    station.launch(&case(&format!("cp {} $0", shipped_plan("data/bear.png")))).succeeds();
    station.launch(&case("echo oops >$0")).exits(Exit::Failed).says("undecodable");
    station.launch(&case("true")).exits(Exit::Failed).says("missing_outputs");
}

#[test]
fn a_steps_limit_decides_its_verdict_and_can_be_rechecked() {
    let station = Workstation::local();
    let step = |limit: &str| {
        format!(
            "[[step]]\nname = 's'\ncommand = 'echo acc 0.5'\nextract = {{ acc = 'acc (\\S+)', f1 = 'f1 (.)' }}\n{limit}\n"
        )
    };
    let run = station.launch(&step("min.acc = 0.6")).exits(Exit::Failed).run();
    assert_eq!((&run["steps"].only()["verdict"], &run["checks"].only()["step"]), (&"fail".into(), &"s".into()));
    station.write_plan("plan.toml", step("min.acc = 0.5\nmax.wall_s = 60"));
    station.valctl(&["recheck", "1", "--plan", "plan.toml"]).succeeds();
    let tiny = step("min.acc = 0.1").replace("0.5", "9.5e-05");
    station.launch(&tiny).exits(Exit::Failed);
    station.launch(&tiny.replace("\\S+", "[0-9.]+")).exits(Exit::Inconclusive).says("not measured");
    station.launch(&step("max.f1 = 1")).exits(Exit::Inconclusive).says("not measured");
}

#[test]
fn a_steps_extract_means_its_pattern_although_valctl_has_a_figure_of_that_name() {
    let station = Workstation::local();
    let step = |printed: &str, name: &str| {
        format!("[[step]]\nname = 's'\ncommand = ['printf', '{printed}']\nextract.{name} = 'got (.)'\nmax.{name} = 5")
    };
    let run = station.launch(&step(r"got 7\n3 passed in 0.1s", "skipped")).exits(Exit::Failed).run();
    assert_eq!(run["checks"].only()["value"], 7.0);
    station.launch(&step(r"got 0\n3 failed in 0.1s", "failed")).exits(Exit::Failed);
    station.launch(&step("no connection", "wall_s")).exits(Exit::Inconclusive).says("not measured");
}

#[test]
fn an_embedding_that_changes_each_time_and_a_completion_that_only_echoes_fail() {
    let station = Workstation::local();
    let case = |rest: &str| format!("[[case]]\nname = 'c'\nprompts = ['Once upon a time']\n{rest}");
    let run = station.launch(&with_faults(&["fine", "random"], &case("kind = 'embedding'\nrepeat = 2"))).run();
    assert_eq!((kinds_found(&run, "fine"), kinds_found(&run, "random")), (vec![], vec!["degenerate".into()]));
    let run = station.launch(&with_faults(&["fine", "echo"], &case("kind = 'completion'\nparams.echo = true"))).run();
    assert_eq!((kinds_found(&run, "fine"), kinds_found(&run, "echo")), (vec![], vec!["blank".into()]));
}

#[test]
fn an_echoed_prompt_is_neither_graded_nor_compared() {
    let station = Workstation::local();
    station.write("q.jsonl", r#"{"prompt": "Is it Paris or Rome? It is, I would say,", "answer": "Paris"}"#);
    let rest = "[[case]]\nname = 'c'\nkind = 'completion'\nprompts = 'q.jsonl'\ngrade = 'contains'\nlogprobs = true\n\
                params.echo = true\n[[compare]]\nbaseline = 'fine'";
    let run = station.launch(&with_faults(&["fine", "loop"], rest)).exits(Exit::Failed).run();
    assert_eq!(run["variants"][0]["cases"].only()["metrics"]["accuracy"], 0.0);
    assert!(kinds_found(&run, "loop").contains(&"degenerate".into()));
    let pair = &run["comparisons"].only()["metrics"];
    assert_eq!([&pair["word_agreement"], &pair["token_agreement"]], [0.0; 2]);
}
