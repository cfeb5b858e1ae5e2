//! Plans for the stand-in server, whose flags `../../host/model_server.py` lists.

use super::prerequisite::repository;

/// On a test host's PATH.
pub const SERVER: &str = "model_server.py --port {{port}}";

/// A small case. Keys that follow it in a plan still belong to it.
pub const TEAPOT: &str = r#"
[[case]]
name = "teapot"
kind = "image"
params = { prompt = "A teapot", size = "64x48" }
"#;

/// A plan that sends [`TEAPOT`] to each variant, given as its name and the server's flags. `rest` comes after the case.
pub fn plan(variants: &[(&str, &str)], rest: &str) -> String {
    let variant = |(name, flags): &(&str, &str)| {
        format!("[[variant]]\nname = {name:?}\nargs = {:?}\n", shlex::split(flags).expect("quotes are closed"))
    };
    let variants: String = variants.iter().map(variant).collect();
    format!("name = \"test\"\n[serve]\ncommand = \"{SERVER} --vram 1000\"\n{variants}{TEAPOT}{rest}\n")
}

/// The path of a file in `plans/`.
pub fn shipped_plan(name: &str) -> String {
    repository().join("plans").join(name).to_str().unwrap().to_owned()
}
