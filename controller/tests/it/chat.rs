//! Chat: what counts as a token, as the first token and as a failure, in each server's wire format.

use serde_json::{Value, json};

use crate::support::*;

fn chat(name: &str, behave: &str, rest: &str) -> String {
    omni_case(name, "chat", &format!("behave = {{ {behave} }}"), rest)
}

fn text_of(sample: &Value) -> String {
    String::from_utf8(content_of(sample["outputs"].with("medium", "text"))).unwrap()
}

#[test]
fn tokens_come_from_each_servers_own_counter_and_the_source_is_recorded() {
    let station = Workstation::local();
    let sources = [
        ("0.32", "metrics.stage_metrics"),
        ("0.30", "metrics.stage_metrics"),
        ("0.20", "metrics.num_tokens_out"),
        ("sglang", "usage.completion_tokens"),
        ("llama.cpp", "usage.completion_tokens"),
        ("transformers", "usage.completion_tokens"),
    ];
    let mut cases = sources.map(|(like, _)| chat(like, &format!("like = {like:?}"), "")).to_vec();
    let no_usage = "stream_options = { include_usage = false }, behave = { like = \"llama.cpp\" }";
    cases.extend([omni_case("timings", "chat", no_usage, ""), omni_case("whole", "chat", "stream = false", "")]);
    let run = station.launch(&omni_plan("--chunks 5 --tokens 20", &cases)).succeeds().run();
    let others = [("timings", "timings.predicted_n"), ("whole", "usage.completion_tokens")];
    for (case, source) in sources.into_iter().chain(others) {
        let sample = sample_of(&run, case);
        assert_eq!((&sample["metrics"]["output_tokens"], sample["tokens_source"].text()), (&json!(20), source));
        assert_eq!(text_of(sample), "word ".repeat(5));
        assert_eq!(sample["outputs"].each("medium"), ["text"], "{case} spoke unasked");
    }
    assert!(sample_of(&run, "whole")["metrics"]["ttft_s"].is_null());
}

#[test]
fn without_a_counter_tokens_are_not_measured_and_a_limit_on_them_is_inconclusive() {
    let station = Workstation::local();
    let limits = "requests = 2\nmin = { output_tokens_per_s = 0.001, output_tokens = 1 }\nmax = { tpot_p95_s = 100 }";
    let cases = [("absent", "tokens = -1"), ("zero", "tokens = 0"), ("some", "odd = { tokens = -1 }")];
    let plan = omni_plan("", &cases.map(|(name, behave)| chat(name, behave, limits)));
    let run = station.launch(&plan).exits(Exit::Inconclusive).run();
    assert_eq!(run["checks"].each("outcome"), ["inconclusive"; 9], "{:#}", run["checks"]);
    for (name, _) in cases {
        let case = case_of(&run, name);
        let sample = case["samples"].with("seed", 43);
        assert!(case["metrics"]["output_tokens_per_s"].is_null() && case["succeeded"] == 2);
        assert!(sample["metrics"]["output_tokens"].is_null() && sample["tokens_source"].is_null());
    }
}

#[test]
#[ignore = "slow"]
fn the_same_reply_in_3_or_150_chunks_gives_the_same_tokens_per_second() {
    let station = Workstation::local();
    let cases = [3, 150].map(|chunks| chat(&format!("in-{chunks}"), &format!("chunks = {chunks}"), ""));
    let run = station.launch(&omni_plan("--tokens 150 --writing-s 1", &cases)).succeeds().run();
    let [few, many] = ["in-3", "in-150"].map(|name| {
        let rate = &case_of(&run, name)["metrics"]["output_tokens_per_s"];
        let sample = sample_of(&run, name);
        rate.is_near(150.0 / (sample["done_s"].number() - sample["sent_s"].number()), 1e-6);
        assert!(rate.number() <= 150.0);
        rate.number()
    });
    assert!((0.5..2.0).contains(&(few / many)), "{few} and {many} tokens a second");
}

#[test]
fn the_first_token_is_the_first_reasoning_or_content_and_never_the_role() {
    let station = Workstation::local();
    let plan = omni_plan("--like transformers --delay-s 0.2 --reasoning-s 1", &[chat("thinks", "", "")]);
    let run = station.launch(&plan).succeeds().run();
    let sample = sample_of(&run, "thinks");
    let [token, content] = ["ttft_s", "first_content_s"].map(|name| sample["metrics"][name].number());
    assert!(token >= 0.2 && content >= 1.2 && token < content, "{sample:#}");
    assert_eq!(text_of(sample), "word ".repeat(5));
}

#[test]
fn characters_split_across_reads_arrive_whole() {
    let station = Workstation::local();
    let run = station.launch(&omni_plan("--bytewise --word é中", &[chat("split", "", "")])).succeeds().run();
    assert_eq!(text_of(sample_of(&run, "split")), "é中".repeat(5));
}

#[test]
#[ignore = "needs a test host"]
fn a_stream_captured_from_transformers_serve_is_read_whole_or_byte_by_byte() {
    let vectors = vectors();
    let host = TestHost::omni();
    host.write("captured", std::fs::read(vectors.join("chat-stream.txt")).unwrap());
    let cases = [chat("whole", "", ""), chat("bytes", "bytewise = true", "")];
    let station = host.workstation();
    let run = station.launch(&omni_plan("--like transformers --replay captured", &cases)).succeeds().run();
    for sample in ["whole", "bytes"].map(|case| sample_of(&run, case)) {
        assert_eq!(text_of(sample), "The capital of France is Paris.");
        assert_eq!(sample["metrics"]["output_tokens"], 8);
    }
}

#[test]
fn an_error_inside_a_200_or_an_unfinished_stream_fails_and_stays_out_of_the_statistics() {
    let station = Workstation::local();
    let faults = [
        ("body", "fail = \"hidden\"", "the stand-in was told to fail"),
        ("event", "stream_fault = \"error\"", "the engine gave up"),
        ("cut", "stream_fault = \"cut\"", "cut short"),
        ("unfinished", "stream_fault = \"unfinished\"", "neither a finish reason nor [DONE]"),
    ];
    let cases = faults.map(|(name, fault, _)| chat(name, &format!("odd = {{ {fault} }}"), "requests = 2"));
    let run = station.launch(&omni_plan("", &cases)).exits(Exit::Failed).run();
    for (name, _, message) in faults {
        let case = case_of(&run, name);
        let [good, bad] = [42, 43].map(|seed| case["samples"].with("seed", seed));
        bad["error"]["message"].mentions(message);
        assert_eq!((&case["verdict"], &case["metrics"]["error_rate"]), (&json!("fail"), &json!(0.5)));
        assert_eq!(case["metrics"]["latency_mean_s"], good["metrics"]["latency_s"]);
        assert_eq!(case["metrics"]["ttft_p99_s"], good["metrics"]["ttft_s"]);
    }
}

#[test]
fn spoken_frames_are_joined_into_one_sound_and_never_count_as_text() {
    let station = Workstation::local();
    let spoken = |like| format!("modalities = [\"text\", \"audio\"], behave = {{ like = {like:?} }}");
    let cases = ["0.20", "0.32"].map(|like| omni_case(like, "chat", &spoken(like), ""));
    let run = station.launch(&omni_plan("--sound-s 6", &cases)).succeeds().run();
    for sample in ["0.20", "0.32"].map(|case| sample_of(&run, case)) {
        assert_eq!(text_of(sample), "word ".repeat(5));
        assert_eq!((&sample["metrics"]["output_tokens"], &sample["metrics"]["audio_s"]), (&json!(20), &json!(6)));
        assert_eq!(content_of(sample["outputs"].with("medium", "audio")).len(), 44 + 6 * 48000);
        assert!(sample["metrics"]["first_audio_s"].number() >= sample["metrics"]["ttft_s"].number());
    }
}

#[test]
fn a_reply_without_text_or_without_the_sound_that_was_asked_for_fails() {
    let station = Workstation::local();
    let spoken = |behave| format!("modalities = [\"text\", \"audio\"], behave = {{ {behave} }}");
    let cases = [
        chat("empty", "chunks = 0", ""),
        chat("spaces", "word = \" \\n\"", ""),
        omni_case("mute", "chat", &spoken("like = \"sglang\""), ""),
        omni_case("silent", "chat", &spoken("silent = true"), ""),
        omni_case("wordless", "chat", &spoken("chunks = 0"), ""),
    ];
    let run = station.launch(&omni_plan("", &cases)).exits(Exit::Failed).run();
    let found = ["empty", "spaces", "mute", "silent", "wordless"].map(|case| faults_of(&run, case));
    assert_eq!(found, [["blank"], ["blank"], ["missing_outputs"], ["blank"], ["missing_outputs"]]);
}

#[test]
fn a_field_that_is_refused_by_name_is_sent_in_the_form_that_the_server_takes() {
    let station = Workstation::local();
    let ways = [
        ("openai", "openai", "", json!({ "max_completion_tokens": 20, "top_logprobs": 20 })),
        ("tgi", "tgi", "", json!({ "max_tokens": 20, "top_logprobs": 5 })),
        ("tgi-whole", "tgi", ", stream = false", json!({ "max_tokens": 20, "top_logprobs": 5 })),
        ("lenient", "sglang", "", json!({ "max_tokens": 20, "top_logprobs": 20 })),
    ];
    let cases = ways.each_ref().map(|(name, like, more, _)| {
        let params = format!("user = '{name}', max_tokens = 20, behave.like = '{like}'{more}");
        omni_case(name, "chat", &params, "logprobs = true\nrequests = 4\nconcurrency = 2")
    });
    station.launch(&omni_plan("--cache off", &cases)).succeeds();
    let requests = station.recorded("requests");
    for (name, .., expected) in ways {
        let last = requests.iter().rfind(|request| request["fields"]["user"] == name).unwrap();
        for field in ["max_tokens", "max_completion_tokens", "top_logprobs"] {
            assert_eq!(last["fields"][field], expected[field], "{name}: {field}");
        }
    }
    let own_choice = omni_case("ten", "chat", "top_logprobs = 10", "logprobs = true");
    station.launch(&omni_plan("--like tgi", &[own_choice])).exits(Exit::Failed).says("must be >= 0 and <= 5");
}
