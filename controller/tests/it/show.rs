//! `valctl show`.

use crate::support::*;

#[test]
fn failures_come_first_and_no_text_steers_the_terminal() {
    let station = Workstation::local();
    let long = "word ".repeat(400);
    let variants = "[[variant]]\nname = 'echo'\nargs = 'echo'\n[[variant]]\nname = 'loop'\nargs = 'loop'";
    let case =
        format!("[[case]]\nname = 'c'\nkind = 'completion'\nprompts = [\"Hi \\u001b[2J\\u009b\\nthere\", '{long}']");
    let plan =
        format!("[serve]\ncommand = 'route_server.py {{{{port}}}}'\n[[variant]]\nname = 'fine'\n{variants}\n{case}");
    station.launch(&plan).exits(Exit::Failed);

    let shown = station.valctl(&["show", "--variant", "loop"]).succeeds().says("degenerate").says("| !!!!");
    shown.says("characters …]").never_says("of fine");
    let first = station.valctl(&["show", "1", "--limit", "1"]).succeeds().says("1 of 6 samples").says(": FAIL");
    first.never_says("of fine");
    let echoed = station.valctl(&["show", "--sample", "3"]).succeeds().never_says("\x1b").never_says("\u{9b}");
    echoed.says("reply (length)\n    | Hi \\u{1b}[2J\\u{9b}\n    | there");
    station.valctl(&["show", "--sample", "2"]).succeeds().says(&long).says(" It is plain.");
    let json = station.valctl(&["show", "--sample", "3", "--json"]).succeeds().never_says("\u{9b}").json();
    assert_eq!(json["samples"].only()["replies"].only()["text"], "Hi \x1b[2J\u{9b}\nthere");

    station.valctl(&["show", "--case", "d"]).exits(Exit::Usage).says("no case `d`; it has c");
    station.valctl(&["show", "--sample", "7"]).exits(Exit::Usage).says("no sample 7");
}

#[test]
fn reasoning_tool_calls_files_and_the_replies_that_a_load_test_did_not_keep_are_shown() {
    let station = Workstation::local();
    let load = omni_case("load", "chat", "", "requests = 200\nconcurrency = 4");
    let tables = [load, omni_case("picture", "image", "size = '64x48'", "")].concat();
    let flags = "--reasoning-s 0 --call weather {} --chunks 2";
    let run = station
        .launch(&format!("[serve]\ncommand = 'omni_model_server.py --port {{{{port}}}} {flags}'\n{tables}"))
        .run();
    station.valctl(&["show", "--case", "load"]).succeeds().says("10 of 200 samples");
    let samples = case_of(&run, "load")["samples"].items();
    let unkept = samples.iter().find(|sample| sample["outputs"][0]["path"].is_null()).unwrap();
    let shown = station.valctl(&["show", "--sample", &unkept["id"].to_string()]).succeeds();
    shown.says("| Hello").says("  reasoning\n").says("| word word").says("| weather({})");
    let path = sample_of(&run, "picture")["outputs"][0]["path"].text();
    station.valctl(&["show", "--case", "picture"]).succeeds().says(path);
}
