//! Results for spreadsheets and CI systems.

use std::collections::HashMap;

use super::*;

/// The name of each test case with the tag of its outcome, as a real XML parser reads them.
fn junit(station: &Workstation) -> Vec<String> {
    station.write("junit.xml", station.valctl(&["results", "--format", "junit"]).succeeds().stdout);
    let script = "import xml.etree.ElementTree as x\nfor case in x.parse('junit.xml').iter('testcase'): \
                  print(case.get('classname'), case.get('name'), *[c.tag for c in case if c.tag != 'properties'])";
    let parsed = Running::start(station.program("python3", &["-c", script])).finish().succeeds();
    parsed.stdout.lines().map(String::from).collect()
}

#[test]
fn csv_has_the_figures_of_the_json_leaves_the_unmeasured_empty_and_holds_no_formula() {
    let station = Workstation::local();
    let plan = plan(&[("a", ""), ("b", "--noise 2"), ("c", "--fail oom")], &compare("a", "b"));
    let run = station.launch(&plan.replace("A teapot", r#"=1+1, \"tea\"\npot"#)).exits(Exit::Failed).run();
    let text = station.valctl(&["results", "1", "--format", "csv"]).succeeds().stdout;
    let rows: Vec<HashMap<String, String>> =
        csv::Reader::from_reader(text.as_bytes()).deserialize().map(Result::unwrap).collect();
    let row = |level, variant| rows.iter().find(|row| row["level"] == level && row["variant"] == variant).unwrap();
    let psnr = &run["comparisons"].only()["metrics"]["psnr_db"];
    psnr.is_near(row("comparison", "b")["psnr_db"].parse().unwrap(), 1e-9);
    assert_eq!(row("sample", "a")["prompt"], "'=1+1, \"tea\"\npot");
    assert_eq!([&row("sample", "c")["error_kind"], &row("case", "c")["latency_p50_s"]], ["oom", ""]);
    assert_eq!(row("run", "")["verdict"], "fail");
}

#[test]
fn an_allowed_failure_does_not_mask_a_later_one_that_is_not() {
    let station = Workstation::local();
    let script = "test {{seed}} = 1 && echo CUDA out of memory; exit 1";
    let variant = format!("[[variant]]\nname = 'a'\nrun = ['sh', '-c', '{script}', '{{{{output}}}}']\n");
    station
        .launch(&format!("name = 'test'\n{variant}{TEAPOT}seeds = [1, 2]\nallow_failure = ['oom']"))
        .exits(Exit::Failed);
    assert_eq!(junit(&station), ["test verdict failure", "test.a teapot failure"]);
}

#[test]
fn junit_is_never_greener_than_its_run() {
    let station = Workstation::local();
    let variants = [("fine", ""), ("black", "--picture black"), ("big", "--fail oom"), ("other", "--fixed-seed 9")];
    let step = "\n[[step]]\nname = 'loud'\ncommand = ['sh', '-c', 'printf \"<&\\033\\001]]>\"; exit 1']";
    let rest = "allow_failure = ['oom']".to_owned() + &compare("fine", "other") + "max = { mse = 99999 }" + step;
    station.launch(&plan(&variants, &rest)).exits(Exit::Failed);
    let expected = [
        "test verdict failure",
        "test step loud failure",
        "test.fine teapot",
        "test.black teapot failure",
        "test.big teapot skipped",
        "test.other teapot error",
        "test.limits other, teapot: max mse against fine",
    ];
    assert_eq!(junit(&station), expected);
}
