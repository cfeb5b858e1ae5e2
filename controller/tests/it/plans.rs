//! Plans are checked before anything starts, and a mistake is pointed at with its fix.

use crate::support::*;

const GOOD: &str = r#"name = "good"
host = "local"

[serve]
command = "serve --port {{port}}"

[[variant]]
name = "bf16"

[[variant]]
name = "fp8"

[[case]]
name = "teapot"
kind = "image"
params = { prompt = "A teapot", size = "64x48" }
seeds = [42]

[[compare]]
baseline = "bf16"
candidate = "fp8"
min = { psnr_db = 30 }
"#;

#[test]
fn each_mistake_gets_its_line_its_column_and_its_fix_and_starts_nothing() {
    let station = Workstation::new();
    station.write("plan.toml", GOOD);
    station.valctl(&["plan", "check", "plan.toml"]).succeeds();
    for (right, wrong, place, fix) in [
        ("seeds =", "seedz =", "17:1", "did you mean `seeds`?"),
        ("psnr_db", "psnr", "22:9", "did you mean `psnr_db`?"),
        ("\"image\"", "\"imgae\"", "15:1", "did you mean `image`?"),
        ("baseline = \"bf16\"", "baseline = \"bf61\"", "20:1", "did you mean `bf16`?"),
        ("[42]", "42", "17:1", "a list"),
        ("= 30", "= \"30\"", "22:9", "number"),
        ("\"64x48\"", "\"64*48\"", "16:33", "1024x1024"),
        ("{{port}}", "{{prot}}", "5:1", "did you mean `port`?"),
        ("{{port}}", "{{port}} | tee log", "5:1", "sh -c"),
        ("{{port}}", "$PORT", "5:1", "no shell runs"),
        ("\"serve ", "\"docker compose serve ", "5:1", "`url`"),
        ("[[case]]", "[case]", "13:2", "double brackets"),
        ("\"good\"", "\"good", "1:13", "TOML"),
    ] {
        station.write("plan.toml", GOOD.replace(right, wrong));
        for command in [["plan", "check", "plan.toml"].as_slice(), &["launch", "plan.toml"]] {
            let refusal = station.valctl(command).exits(Exit::Usage).says(&format!("plan.toml:{place}:")).says(fix);
            assert_eq!(refusal.stdout, "");
        }
    }
    assert!(station.runs().is_empty() && !station.path("state").exists());
}

#[test]
fn all_of_a_plans_mistakes_are_reported_at_once() {
    let station = Workstation::new();
    let plan = GOOD.replace("psnr_db", "psnr").replace("{{port}}", "{{prot}}");
    let error = station.launch(&plan).exits(Exit::Usage).json();
    error["error"]["message"].mentions("plan.toml:5:");
    error["error"]["message"].mentions("plan.toml:22:");
}

#[test]
fn a_missing_plan_or_an_unknown_choice_is_a_usage_error() {
    let station = Workstation::new();
    station.valctl(&["launch", "plan.toml"]).exits(Exit::Usage).says("plan.toml");
    station.write("plan.toml", GOOD);
    station.valctl(&["launch", "plan.toml", "--variant", "fp9"]).exits(Exit::Usage).says("fp8");
    station.valctl(&["launch", "plan.toml", "--case", "teapt"]).exits(Exit::Usage).says("teapot");
}

#[test]
fn checking_a_plan_shows_each_variants_resolved_command() {
    let checked = Workstation::new().valctl(&["plan", "check", &shipped_plan("serve.toml")]).succeeds();
    checked.says("vllm serve Qwen/Qwen2.5-7B-Instruct").says("--max-model-len 8192 --quantization fp8");
}

#[test]
fn every_shipped_plan_is_valid() {
    let station = Workstation::new();
    let files = std::fs::read_dir(shipped_plan("")).unwrap().map(|entry| entry.unwrap().path().display().to_string());
    let plans: Vec<String> = files.filter(|file| file.ends_with(".toml")).collect();
    assert!(!plans.is_empty());
    for plan in plans {
        station.valctl(&["plan", "check", &plan]).succeeds();
    }
}

#[test]
fn init_writes_a_valid_plan_and_overwrites_nothing() {
    let station = Workstation::new();
    station.valctl(&["init", "mine.toml"]).succeeds();
    station.valctl(&["plan", "check", "mine.toml"]).succeeds();
    station.write("mine.toml", "# edited");
    station.valctl(&["init", "mine.toml"]).exits(Exit::Usage);
    assert_eq!(station.read("mine.toml"), "# edited");
}
