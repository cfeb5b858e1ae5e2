//! Speech and audio generation: whole, chunked and as events.

use base64::Engine;

use crate::support::*;

#[test]
#[ignore = "slow"]
fn every_way_of_sending_speech_gives_the_same_sound_and_length() {
    let station = Workstation::local();
    let whole = [("wav", ""), ("pcm", "response_format = \"pcm\"")];
    let streamed = [
        ("chunked", "stream_format = \"audio\""),
        ("chunked-pcm", "stream_format = \"audio\", response_format = \"pcm\""),
        ("events", "stream_format = \"sse\""),
        ("events-pcm", "stream = true, response_format = \"pcm\""),
        ("old-stream", "stream = true, response_format = \"pcm\", behave = { like = \"0.20\" }"),
    ];
    let modes = || whole.iter().chain(&streamed);
    let cases: Vec<_> = modes().map(|(name, params)| omni_case(name, "speech", params, "")).collect();
    let run = station.launch(&omni_plan("--delay-s 0.05 --writing-s 0.5", &cases)).succeeds().run();
    let samples_of = |case| content_of(sample_of(&run, case)["outputs"].only()).split_off(44);
    for (name, _) in modes() {
        let metrics = &sample_of(&run, name)["metrics"];
        assert!(metrics["audio_s"] == 1.5 && metrics["ttfb_s"].number() >= 0.05, "{name}: {metrics}");
        metrics["rtf"].is_near(metrics["latency_s"].number() / 1.5, 1e-9);
        assert!(samples_of(name) == samples_of("wav"), "{name} has other samples");
    }
    for (name, _) in streamed {
        let [first, last] = ["ttfb_s", "latency_s"].map(|time| sample_of(&run, name)["metrics"][time].number());
        assert!(last >= 0.55 && first < last, "{name}: from {first} to {last}");
    }
}

#[test]
fn raw_samples_are_timed_at_the_rate_that_the_server_names_or_else_the_one_asked_for() {
    let station = Workstation::local();
    let ways = [
        ("header", ""),
        ("event", ", stream = true, behave = { like = \"0.30\" }"),
        ("asked", ", sample_rate = 16000, behave = { like = \"0.30\" }"),
    ];
    let cases = ways.map(|(name, more)| omni_case(name, "speech", &format!("response_format = \"pcm\"{more}"), ""));
    let run = station.launch(&omni_plan("--sound-rate 16000", &cases)).succeeds().run();
    assert_eq!(ways.map(|(name, _)| sample_of(&run, name)["metrics"]["audio_s"].number()), [1.5; 3]);
}

#[test]
#[ignore = "needs a test host"]
fn a_reference_clip_reaches_the_server_as_a_data_url() {
    let host = TestHost::omni();
    let station = host.workstation();
    let clip = std::fs::read(shipped_plan("data/voice.wav")).unwrap();
    station.write("me.wav", &clip);
    let params = "task_type = \"Base\", ref_text = \"Mmm.\"";
    station.launch(&omni_plan("", &[omni_case("clone", "speech", params, "files.ref_audio = \"me.wav\"")])).succeeds();
    let fields = &host.recorded("requests")[1]["fields"];
    let url = format!("data:audio/wav;base64,{}", base64::engine::general_purpose::STANDARD.encode(clip));
    assert!(fields["ref_audio"] == url && fields["input"] == "Hello" && fields["seed"] == 42);
}

#[test]
fn generated_audio_is_timed_from_its_header_and_its_400_for_memory_is_an_oom() {
    let station = Workstation::local();
    let cases = [
        omni_case("rain", "audio", "audio_length = 2.5", ""),
        omni_case("storm", "audio", "behave = { fail = \"oom\" }", "allow_failure = [\"oom\"]"),
    ];
    let run = station.launch(&omni_plan("", &cases)).succeeds().run();
    assert_eq!(sample_of(&run, "rain")["metrics"]["audio_s"], 2.5);
    assert_eq!(sample_of(&run, "storm")["error"]["kind"], "oom");
}

#[test]
fn silent_empty_and_broken_off_speech_fails() {
    let station = Workstation::local();
    let blank = [
        ("silent", "behave = { silent = true }"),
        ("no-length", "behave = { sound_s = 0 }"),
        ("no-bytes", "response_format = \"pcm\", behave = { sound_s = 0 }"),
        ("no-events", "stream = true, behave = { chunks = 0 }"),
    ];
    let broken = [
        ("hidden", "behave = { fail = \"hidden\" }", "told to fail"),
        ("cut", "stream_format = \"audio\", behave = { stream_fault = \"cut\" }", "cut short"),
        ("error", "stream = true, behave = { stream_fault = \"error\" }", "the engine gave up"),
        ("unfinished", "stream = true, behave = { stream_fault = \"unfinished\" }", "speech.audio.done"),
    ];
    let all = blank.into_iter().chain(broken.map(|(name, params, _)| (name, params)));
    let cases: Vec<_> = all.map(|(name, params)| omni_case(name, "speech", params, "")).collect();
    let run = station.launch(&omni_plan("", &cases)).exits(Exit::Failed).run();
    assert_eq!(blank.map(|(name, _)| faults_of(&run, name)), [["blank"]; 4]);
    for (name, _, message) in broken {
        sample_of(&run, name)["error"]["message"].mentions(message);
    }
}

#[test]
fn raw_sound_that_names_no_channels_has_no_length() {
    let station = Workstation::local();
    let cases = ["pcm", "wav"].map(|format| {
        omni_case(format, "audio", &format!("audio_length = 2, response_format = '{format}'"), "min.audio_s = 2")
    });
    let run = station.launch(&omni_plan("", &cases)).exits(Exit::Inconclusive).run();
    assert_eq!(run["checks"].each("outcome"), ["inconclusive", "pass"]);
    let figures = &sample_of(&run, "pcm")["metrics"];
    assert!(figures["audio_s"].is_null() && figures["rtf"].is_null(), "{figures:#}");
    assert!(case_of(&run, "pcm")["metrics"]["audio_s_per_s"].is_null());
}
