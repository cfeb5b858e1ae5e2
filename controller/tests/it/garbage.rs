//! Noise, loops and salad fail with no limit and no baseline, and their sound lookalikes pass.
//!
//! The rules were fitted on model-labelled sets. `docs/performance.md` has the figures for other sets, and these are
//! the items of the fitted ones that fail:
//!
//! | Set | Sound | Broken |
//! | --- | --- | --- |
//! | The corpus | 0 of 95 | 56 of 60 |
//! | Pictures alone | 2 of 576 | 104 of 176 |
//! | Pictures against a baseline | 0 of 688 | 99 of 112 |
//! | Video | 0 of 120 | 31 of 40 |
//! | Speech, with its text | 0 of 230 | 96 of 108 |
//! | Text, without markup and U+FFFD | 0 of 214 | 72 of 84 |

use serde_json::{Value, json};

use crate::support::*;

fn saying(name: &str, prompt: &str, reply: &str, finish: &str, rest: &str) -> String {
    let behave = format!("{{ chunks = 1, word = {}, finish = {finish:?} }}", json!(reply));
    format!(
        "[[case]]\nname = {name:?}\nkind = 'chat'\nprompts = [{}]\nparams.behave = {behave}\n{rest}\n",
        json!(prompt)
    )
}

fn fails(findings: &Value) -> bool {
    findings.items().iter().any(|finding| finding["severity"] == "fail")
}

#[test]
#[ignore = "needs ffmpeg and ../shared/corpus"]
fn no_sound_item_of_the_corpus_fails_and_four_fifths_of_the_broken_ones_do() {
    let station = Workstation::local();
    let corpus = corpus();
    let labels: Value = serde_json::from_slice(&std::fs::read(corpus.join("labels.json")).unwrap()).unwrap();
    let name = |item: &Value| item["file"].text().replace(['/', '.'], "-");
    let as_a_case = |item: &Value| {
        let reply = std::fs::read_to_string(corpus.join(item["file"].text())).unwrap();
        saying(&name(item), item["prompt"].text(), &reply, item["finish_reason"].text(), "")
    };
    let cases: Vec<String> = labels.items().iter().filter(|item| item["medium"] == "text").map(as_a_case).collect();
    let run = station.launch(&omni_plan("", &cases)).run();
    let mut broken = 0;
    let mut caught = 0;
    for item in labels.items() {
        let path = corpus.join(item["file"].text());
        let as_a_file =
            fails(&station.valctl(&["inspect", "--speech", "--json", path.to_str().unwrap()]).json()["findings"]);
        let failed = if item["medium"] == "text" { !faults_of(&run, &name(item)).is_empty() } else { as_a_file };
        assert!(item["label"] != "sound" || !(failed || as_a_file), "a false alarm: {item:#}");
        broken += usize::from(item["label"] == "broken");
        caught += usize::from(item["label"] == "broken" && failed);
    }
    assert!(broken > 50 && 5 * caught >= 4 * broken, "{caught} of {broken}");
}

#[test]
fn a_degenerate_reply_is_quoted_and_can_be_waived_or_asked_for() {
    let station = Workstation::local();
    let bangs = "!".repeat(64);
    let hellos = "hello ".repeat(40);
    let cases = [
        saying("bangs", "Explain tides.", &bangs, "length", ""),
        saying("leak", "Hi", "Hello.<|im_end|>\n<|im_start|>user\nHi", "stop", ""),
        saying("waived", "Explain tides.", &bangs, "length", "waive.degenerate = 'known'"),
        saying("asked", "Say hello 100 times.", &hellos, "length", ""),
        saying("unasked", "Say hello.", &hellos, "length", ""),
    ];
    let run = station.launch(&omni_plan("--cache off", &cases)).exits(Exit::Failed).run();
    assert_eq!(run["variants"].only()["cases"].each("verdict"), ["fail", "fail", "pass", "pass", "fail"]);
    assert_eq!(run["findings"].each("kind"), ["degenerate"; 4]);
    for command in ["results", "report"] {
        station.valctl(&[command, "1"]).succeeds().says("!!!!!!!!").says("im_end");
    }
}

#[test]
fn one_loop_in_five_replies_warns_and_two_fail() {
    let station = Workstation::local();
    let looping = "and so on ".repeat(30);
    station.write(
        "replies.json",
        json!({ "a": "Yes.", "b": "No.", "c": "Maybe.", "d": "So.", "x": looping, "y": looping }).to_string(),
    );
    let case = |name: &str, last: &str| {
        format!("[[case]]\nname = '{name}'\nkind = 'chat'\nprompts = ['a', 'b', 'c', 'x', '{last}']\n")
    };
    let plan = omni_plan("--replies replies.json --finish length", &[case("one", "d"), case("two", "y")]);
    let run = station.launch(&plan).exits(Exit::Failed).run();
    assert_eq!(["one", "two"].map(|name| &case_of(&run, name)["verdict"]), ["pass", "fail"]);
    assert_eq!(run["findings"].with("case", "one")["severity"], "warn");
}

#[test]
fn one_bad_reply_that_a_load_test_does_not_keep_fails_it() {
    let station = Workstation::local();
    let prompts: Vec<String> = (0..300).map(|number| format!("Question {number}")).collect();
    let case = format!("[[case]]\nname = 'c'\nkind = 'chat'\nprompts = {prompts:?}\nrequests = 300\nconcurrency = 8\n");
    let plan = omni_plan("--cache off --replies replies.json", &[case]);
    let launch = |last: &str| {
        let mut replies: Value = prompts.iter().map(|prompt| (prompt.clone(), "Yes.")).collect();
        replies["Question 299"] = last.into();
        station.write("replies.json", replies.to_string());
        station.launch(&plan)
    };
    launch("No!").succeeds().says("every reply was inspected");
    let run = launch("!!!!").exits(Exit::Failed).run();
    assert_eq!(case_of(&run, "c")["text_replies"], json!({ "inspected": 300, "degenerate": 1 }));
    let failed = case_of(&run, "c")["samples"].with("verdict", "fail");
    assert!(failed["outputs"].only()["path"].is_null());
}

#[test]
fn hiss_and_a_long_quiet_tail_fail_as_speech() {
    let station = Workstation::local();
    let mut rng = fastrand::Rng::with_seed(1);
    let mut hiss = |samples: usize, level: i16| -> Vec<u8> {
        (0..samples).flat_map(|_| rng.i16(-level..=level).to_le_bytes()).collect()
    };
    let words: Vec<u8> =
        [4000, 7000, 3000, 9000].iter().flat_map(|&samples| [hiss(samples, 9000), hiss(2500, 10)].concat()).collect();
    let sounds =
        [("hiss", hiss(72_000, 9000)), ("tail", [words.clone(), hiss(480_000, 10)].concat()), ("words", words)];
    let cases = sounds.map(|(name, samples)| {
        station.write(name, samples);
        omni_case(name, "speech", &format!("behave.sound = '{name}'"), "")
    });
    let run = station.launch(&omni_plan("", &cases)).exits(Exit::Failed).run();
    assert_eq!(["hiss", "tail", "words"].map(|case| faults_of(&run, case)), [vec!["noise"], vec!["run_on"], vec![]]);
    // Rain is noise too.
    let hiss = sample_of(&run, "hiss")["outputs"].only()["path"].text();
    station.valctl(&["inspect", hiss]).succeeds().says("noise");
    station.valctl(&["inspect", "--speech", hiss]).exits(Exit::Failed);
}

#[test]
#[ignore = "needs ffmpeg"]
fn a_stretch_of_noise_fails_a_video_and_a_fade_does_not() {
    let station = Workstation::new();
    let inspect = |name: &str, filter: &str| {
        let source = format!("testsrc2=s=160x120:r=16:d=2,{filter}");
        station.run("ffmpeg", &["-v", "error", "-f", "lavfi", "-i", &source, "-pix_fmt", "yuv420p", name]).succeeds();
        station.valctl(&["inspect", name])
    };
    inspect("fade.mp4", "fade=in:2:8,fade=out:22:8").succeeds();
    inspect("grain.mp4", "noise=alls=25:allf=t").succeeds();
    inspect("cut.mp4", "drawbox=c=black:t=fill:enable='gte(n,24)'").exits(Exit::Failed).says("blank");
    let noise = "geq=lum='random(1)*255':cb=128:cr=128:enable='between(n,10,17)'";
    inspect("noise.mp4", noise).exits(Exit::Failed).says("8 of 32 frames are noise");
}

#[test]
fn speech_is_held_to_the_text_of_its_reply_and_scorers_are_given_that_text() {
    let station = Workstation::local();
    let long = "Bread rises because yeast turns sugar into gas, and the dough traps it in many small bubbles.";
    let case = |name: &str, reply: &str| {
        let behave = format!("chunks = 1, word = {reply:?}, finish = 'stop'");
        omni_case(name, "chat", &format!("modalities = ['text', 'audio'], behave = {{ {behave} }}"), "")
    };
    let script = "import json, sys\nfor line in map(json.loads, sys.stdin):\n  \
        print(json.dumps({'letters': len(line['reply'])} if line['medium'] == 'audio' else {'skip': True}))";
    station.write("letters.py", script);
    let scorer = "[[scorer]]\nname = 'letters'\ncommand = 'python3 letters.py'\nbatch = true\nmetrics = ['letters']\n";
    let plan = omni_plan("", &[case("whole", "Yeast."), case("cut", long), scorer.to_owned()]);
    let run = station.launch(&plan).exits(Exit::Failed).never_says("Scorer").run();
    assert_eq!(["whole", "cut"].map(|case| faults_of(&run, case)), [vec![], vec!["degenerate"]]);
    assert_eq!(sample_of(&run, "whole")["metrics"]["letters"], 6.0);
    let sound = sample_of(&run, "whole")["outputs"].with("medium", "audio")["path"].text();
    station.valctl(&["inspect", "--says", "Yeast.", sound]).succeeds();
    station.valctl(&["inspect", "--says", long, sound]).exits(Exit::Failed);
}

#[test]
fn local_damage_fails_a_comparison_and_as_much_error_spread_all_over_does_not() {
    let station = Workstation::local();
    let mut rng = fastrand::Rng::with_seed(1);
    let mut save = |name: &str, grain: u8, patch: u8| {
        let picture = image::RgbImage::from_fn(256, 256, |x, y| {
            let level = (100.0 + 50.0 * (x as f32 / 9.0).sin() * (y as f32 / 13.0).cos()) as u8 + rng.u8(..=grain);
            image::Rgb([level + if x / 24 == 3 && y / 24 == 5 { patch } else { 0 }; 3])
        });
        let mut bytes = std::io::Cursor::new(Vec::new());
        picture.write_to(&mut bytes, image::ImageFormat::Png).unwrap();
        station.write(name, bytes.into_inner());
    };
    save("baseline.png", 0, 0);
    save("grainy.png", 10, 0);
    save("patched.png", 0, 60);
    station.valctl(&["compare", "baseline.png", "grainy.png"]).succeeds();
    station.valctl(&["compare", "baseline.png", "patched.png"]).exits(Exit::Failed).says("its error is local");
}

#[test]
fn a_file_with_reasoning_tags_fails_and_one_about_them_does_not() {
    let station = Workstation::local();
    station.write("leak.txt", "I should recall the facts.</think>Yeast.");
    station.write("about.txt", "It reasons between <think> and </think> tags.");
    station.valctl(&["inspect", "leak.txt"]).exits(Exit::Failed).says("malformed");
    station.valctl(&["inspect", "about.txt"]).succeeds();
}
