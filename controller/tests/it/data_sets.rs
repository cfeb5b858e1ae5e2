//! Data sets as they come: all of a row is sent, and its reply is held against what that row asked for.

use serde_json::{Value, json};

use crate::support::*;

fn case(name: &str, kind: &str, file: &str, keys: &str) -> String {
    format!("[[case]]\nname = '{name}'\nkind = '{kind}'\nprompts = '{file}'\n{keys}\n")
}

fn station_with_samples() -> Workstation {
    let station = Workstation::local();
    for file in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/rows")).unwrap() {
        let file = file.unwrap();
        station.write(&format!("sets/{}", file.file_name().display()), std::fs::read(file.path()).unwrap());
    }
    station.write("sets/pictures/bear.png", std::fs::read(shipped_plan("data/bear.png")).unwrap());
    station
}

/// The fields of each request that has this one.
fn requests_with(station: &Workstation, field: &str) -> Vec<Value> {
    let all = station.recorded("requests").into_iter().map(|request| request["fields"].clone());
    all.filter(|fields| !fields[field].is_null()).collect()
}

#[test]
fn each_format_is_sent_whole_and_as_plan_check_showed_it() {
    let station = station_with_samples();
    let files = [
        ("alpaca.json", "no tree?\\n\\noak, trout, birch"),
        ("article.jsonl", "in May.\\n\\nWhen did the mill close?\\nA. March"),
        ("batch.jsonl", "\"max_tokens\":20"),
        ("body-and-question.json", "are taken.\\n\\nHow many"),
        ("longbench.jsonl", "retired pilot.\\n\\nWho keeps"),
        ("numbered.csv", "\\nD. 4"),
        ("option-keys.jsonl", "\\nB. trout"),
        ("pandas.csv", "\\nC. birch"),
        ("picture.jsonl", "data:image/png;base64,iVBOR"),
        ("system.jsonl", "Answer in French."),
        ("tools.jsonl", "\"name\":\"weather\""),
        ("mt-bench.jsonl", "a harbour at dawn"),
        ("sharegpt.json", "Name a river."),
    ];
    let cases = files.map(|(file, _)| case(&file.replace('.', "-"), "chat", &format!("sets/{file}"), ""));
    station.launch(&omni_plan("", &cases)).succeeds();
    let checked = station.valctl(&["plan", "check", "plan.toml", "--json"]).succeeds();
    let shown: Value = serde_json::from_str(&checked.stdout).unwrap();
    let mut sent = requests_with(&station, "messages");
    for fields in &mut sent {
        fields.as_object_mut().unwrap().shift_remove("model");
    }
    for (file, part) in files {
        let body = &shown["first_requests"][file.replace('.', "-")]["body"];
        assert!(body.to_string().contains(part) && sent.contains(body), "{file}: {body}");
    }
    let second_turns = sent.iter().filter_map(|fields| fields["messages"][2]["content"].as_str());
    assert_eq!(Vec::from_iter(second_turns), ["Now say it in ten words.", "Where does it end?"]);
    station.valctl(&["plan", "check", "plan.toml"]).says("first request of case picture-jsonl").says("more characters");
    station.valctl(&["recheck", "1", "--plan", "plan.toml"]).succeeds();
}

#[test]
fn a_reply_is_held_against_its_own_rows_fields_and_a_bug_report_sends_them() {
    let station = Workstation::local();
    station.write("a.png", "picture");
    let row =
        |format: Value| format!("{}\n", json!({ "prompt": "Hello", "image": "a.png", "response_format": format }));
    station.write("d.jsonl", row(Value::Null) + &row(json!({ "type": "json_object" })));
    let run = station.launch(&omni_plan("", &[case("c", "chat", "d.jsonl", "")])).exits(Exit::Failed).run();
    let samples = &case_of(&run, "c")["samples"];
    assert_eq!(samples.each("verdict"), ["pass", "fail"]);
    assert_ne!(samples[0]["prompt"], samples[1]["prompt"]);
    station.valctl(&["report", "1", "--bug", "-o", "bug"]).succeeds();
    let script = station.read("bug/repro.sh");
    assert!(script.contains("json_object") && script.contains("base64,cGljdHVyZQ=="), "{script}");
}

#[test]
fn each_row_brings_its_own_clip_from_beside_its_file_here_or_on_the_host() {
    let station = Workstation::local();
    station.write("sets/a/me.wav", "first");
    station.write("sets/b/me.wav", "second");
    let file = station.write("sets/d.csv", "text,ref_audio,ref_text\nHello,a/me.wav,One\nHello,b/me.wav,2\n");
    let cases =
        [case("here", "speech", "sets/d.csv", ""), case("there", "speech", &format!("host:{}", file.display()), "")];
    station.launch(&omni_plan("", &cases)).succeeds();
    let sent = requests_with(&station, "ref_audio");
    let sent = Vec::from_iter(
        sent.iter().map(|fields| format!("{} {}", fields["ref_text"].text(), fields["ref_audio"].text())),
    );
    assert_eq!(sent, ["One data:audio/wav;base64,Zmlyc3Q=", "2 data:audio/wav;base64,c2Vjb25k"].repeat(2));
    std::fs::remove_file(station.path("sets/b/me.wav")).unwrap();
    station.valctl(&["plan", "check", "plan.toml"]).exits(Exit::Usage).says("names \"b/me.wav\", which is no file");
}

#[test]
fn a_matrix_shares_its_rows_and_a_long_file_on_the_host_is_fetched_in_pieces() {
    let station = Workstation::local();
    let row = |index, padding: usize| format!("{}\n", json!({ "prompt": format!("p{index} {}", "x".repeat(padding)) }));
    station.write("long.jsonl", String::from_iter((0..40).map(|index| row(index, 500_000))));
    let sweep = "requests = 40\nmatrix.concurrency = [1, 2, 3, 4, 5, 6, 7, 8]";
    station.write_plan("plan.toml", omni_plan("", &[case("c", "chat", "long.jsonl", sweep)]));
    station.valctl(&["plan", "check", "plan.toml"]).succeeds();

    let file = station.write(
        "d.jsonl",
        row(0, 20_000)
            + &"\n".repeat(100)
            + &json!({ "prompt": "p1", "meta": "x".repeat(5 << 20) }).to_string()
            + "\nnever read",
    );
    let keys = "requests = 2\ncache = 'warm'\nmatrix.top_k = [2, 3]";
    station.launch(&omni_plan("", &[case("c", "chat", &format!("host:{}", file.display()), keys)])).succeeds();
    let sent = requests_with(&station, "top_k");
    assert_eq!(
        Vec::from_iter(sent.iter().map(|fields| &fields["messages"][0]["content"].text()[..2])),
        ["p0", "p1", "p0", "p1"]
    );
    station.valctl(&["recheck", "1", "--plan", "plan.toml"]).succeeds();
    station.valctl(&["export", "1", "-o", "run.tar.gz"]).succeeds();
    let other = Workstation::local();
    other.valctl(&["import", &station.path("run.tar.gz").to_string_lossy()]).succeeds();
    other.valctl(&["show", "1", "--case", "c[top_k=3]"]).succeeds().says("p1");
}
