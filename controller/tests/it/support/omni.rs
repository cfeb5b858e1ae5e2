//! Plans for the stand-in that serves every modality, whose flags `../../host/omni_model_server.py` lists.

use serde_json::Value;

use super::{Json, TestHost, needs_programs};

impl TestHost {
    /// A host that also has `omni_model_server.py`.
    pub fn omni() -> Self {
        needs_programs(&["ffmpeg", "ffprobe"]);
        let host = TestHost::new();
        host.install("omni_model_server.py", include_str!("../../host/omni_model_server.py"));
        host
    }
}

/// A plan whose server has these flags, and records to `requests`.
pub fn omni_plan(flags: &str, tables: &[String]) -> String {
    let command = format!("omni_model_server.py --port {{{{port}}}} --vram 1000 --record requests {flags}");
    format!("name = \"test\"\n[serve]\ncommand = \"{command}\"\n{}", tables.concat())
}

/// A case with one prompt. `params` is the inside of that table, and `rest` any further keys.
pub fn omni_case(name: &str, kind: &str, params: &str, rest: &str) -> String {
    format!("[[case]]\nname = {name:?}\nkind = {kind:?}\nprompts = [\"Hello\"]\nparams = {{ {params} }}\n{rest}\n")
}

/// Of the run's only variant.
#[track_caller]
pub fn case_of<'a>(run: &'a Value, name: &str) -> &'a Value {
    run["variants"].only()["cases"].named(name)
}

#[track_caller]
pub fn sample_of<'a>(run: &'a Value, case: &str) -> &'a Value {
    case_of(run, case)["samples"].only()
}

/// The kinds of the findings that fail a case, each once.
pub fn faults_of(run: &Value, case: &str) -> Vec<Value> {
    let failing = run["findings"].items().iter().filter(|found| found["case"] == case && found["severity"] == "fail");
    let mut kinds: Vec<Value> = failing.map(|found| found["kind"].clone()).collect();
    kinds.dedup();
    kinds
}

#[track_caller]
pub fn content_of(output: &Value) -> Vec<u8> {
    std::fs::read(output["path"].text()).unwrap()
}
