//! The rules for streamed and cut speech, each on something that trips it and on its sound lookalikes.

use valctl_media::Flaw;
use valctl_media::audio::{Sound, script};

const RATE: usize = 16_000;

/// Four seconds or so of syllables, each with its own length, pitch and loudness.
fn speech(seed: u64) -> Vec<f32> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut samples = Vec::new();
    for _ in 0..18 {
        let length = rng.usize(2000..5000);
        let pitch = 0.05 + 0.1 * rng.f32();
        let loudness = 0.2 + 0.3 * rng.f32();
        let swell = |at: usize| (std::f32::consts::PI * at as f32 / length as f32).sin().powi(2);
        samples.extend((0..length).map(|at| loudness * swell(at) * (pitch * at as f32).sin()));
    }
    samples
}

/// What the flaw of these samples says, or nothing.
fn seen(samples: &[f32]) -> String {
    let mut wav = b"RIFF\xff\xff\xff\xffWAVEfmt \x10\0\0\0\x01\0\x01\0\x80\x3e\0\0\0\x7d\0\0\x02\0\x10\0data".to_vec();
    wav.extend((2 * samples.len() as u32).to_le_bytes());
    wav.extend(samples.iter().flat_map(|sample| ((sample * 32767.0) as i16).to_le_bytes()));
    let flaw: Option<Flaw> = Sound::of_wav(&wav[..]).unwrap().unwrap().flaw;
    flaw.map(|flaw| format!("{flaw:?}")).unwrap_or_default()
}

#[test]
fn clicks_and_gaps_count_only_at_a_fixed_period() {
    for seed in 0..5 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let regular = Vec::from_iter((1..12).map(|chunk| chunk * RATE / 4));
        let irregular = Vec::from_iter(regular.iter().map(|at| at + rng.usize(..2000)));
        let with = |places: &[usize], length: usize, level: f32| {
            let mut samples = speech(seed);
            for &at in places {
                samples[at..at + length].fill(level);
            }
            seen(&samples)
        };
        assert!(with(&regular, 2, 0.9).contains("a click every 250 ms"));
        assert!(with(&regular, 300, 0.0).contains("a gap every 250 ms"));
        assert_eq!([with(&irregular, 2, 0.9), with(&irregular, 300, 0.0)], ["", ""]);
    }
}

#[test]
fn chunks_that_repeat_all_before_them_are_found_and_a_sentence_said_thrice_is_not() {
    for seed in 0..5 {
        let samples = speech(seed);
        let cumulative = Vec::from_iter((1..=5).flat_map(|chunk| samples[..chunk * RATE / 2].to_vec()));
        assert!(seen(&cumulative).contains("starts again"));
        assert_eq!(seen(&samples.repeat(3)), "");
    }
}

#[test]
fn speech_that_stops_within_a_word_is_cut_off() {
    let samples = speech(1);
    let loudest = (RATE..samples.len()).max_by(|a, b| samples[*a].total_cmp(&samples[*b])).unwrap();
    assert!(seen(&samples[..loudest]).contains("CutOff"));
    assert_eq!(seen(&samples), "");
}

#[test]
fn only_a_length_that_no_voice_would_take_is_wrong() {
    let is_wrong = |text: &str, seconds: f64, speed: f64| script::wrong_length(text, seconds, speed).is_some();
    let sentence = "The ferry leaves the harbour at dawn and returns before the evening storm.";
    assert_eq!([1.2, 2.3, 10.0, 30.0].map(|seconds| is_wrong(sentence, seconds, 1.0)), [true, false, false, true]);
    assert!(!is_wrong(sentence, 1.2, 4.0) && !is_wrong(sentence, 30.0, 0.25));
    assert!(!is_wrong("$1,284,777.75", 12.0, 1.0));
    assert!(!is_wrong("渡轮黎明时分离开港口，傍晚风暴来临之前返回。", 8.0, 1.0));
    assert!(!is_wrong("<prosody rate='fast' volume='loud' pitch='high'>Hello there</prosody>", 0.6, 1.0));
}
