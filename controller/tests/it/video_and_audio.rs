//! `compare` and `inspect` on video and audio, with the real ffmpeg and without any.

use std::fs;

use serde_json::Value;

use crate::support::*;

const CLIP: &str = "-f lavfi -i testsrc2=size=96x64:rate=7";
const TONE: &str = "-f lavfi -i sine=duration=1.5:sample_rate=24000";

/// A workstation with a file from each of these ffmpeg command lines.
fn station_with(commands: &[&str]) -> Workstation {
    needs_programs(&["ffmpeg"]);
    let station = Workstation::new();
    for line in commands {
        let line = line.replace("CLIP", CLIP).replace("TONE", TONE);
        Running::start(station.program("ffmpeg", &line.split(' ').collect::<Vec<_>>())).finish().succeeds();
    }
    station
}

fn compare(station: &Workstation, a: &str, b: &str, exit: Exit) -> Value {
    station.valctl(&["compare", a, b, "--json"]).exits(exit).json()
}

fn inspect(station: &Workstation, name: &str) -> Value {
    station.valctl(&["inspect", name, "--json"]).succeeds().json()["files"].only().clone()
}

#[track_caller]
fn fails_as(station: &Workstation, name: &str, kind: &str, message: &str) {
    let found = station.valctl(&["inspect", name, "--json"]).exits(Exit::Failed).json();
    found["findings"].with("kind", kind)["message"].mentions(message);
}

#[test]
#[ignore = "needs the reference vectors"]
fn every_reference_video_scores_as_ffmpegs_filters_do() {
    let vectors = vectors();
    let station = station_with(&[]);
    let expected: Value = serde_json::from_slice(&fs::read(vectors.join("expected.json")).unwrap()).unwrap();
    for (name, exit) in [("video_quality", Exit::Passed), ("video_black_frame", Exit::Failed)] {
        let pair = expected["videos"].named(name);
        let [a, b] = ["a", "b"].map(|side| vectors.join(pair[side]["file"].text()).display().to_string());
        let scored = compare(&station, &a, &b, exit);
        let seen = inspect(&station, &a);
        for (ours, theirs) in
            [("psnr_db", "psnr_average"), ("ssim", "ssim_all_no_simd"), ("worst_frame_psnr_db", "psnr_min")]
        {
            scored["metrics"][ours].is_near(pair[theirs].number(), 1e-6);
        }
        assert_eq!([&seen["width"], &seen["height"]], [&pair["width"], &pair["height"]]);
        assert_eq!(seen["metrics"]["frames"], pair["frames"]);
        if name == "video_black_frame" {
            assert_eq!(scored["metrics"]["worst_frame"], 4);
            scored["notes"].only().mentions("the worst frame is 4, counting from 0, at 9.89 dB");
            scored["findings"].only()["message"].mentions("frame 4 of 9 is black");
        }
    }
}

#[test]
#[ignore = "needs ffmpeg"]
fn odd_sizes_and_other_layouts_score_as_ffmpegs_filters_do() {
    for format in ["yuv420p", "yuv422p", "yuv444p"] {
        let station = station_with(&[
            &format!("CLIP -frames:v 3 -vf scale=83:45,format={format} -c:v ffv1 a.mkv"),
            "-i a.mkv -vf noise=alls=20 -c:v ffv1 b.mkv",
        ]);
        let scored = compare(&station, "a.mkv", "b.mkv", Exit::Passed);
        for (metric, filter, label) in [("psnr_db", "psnr", "average:"), ("ssim", "ssim", "All:")] {
            let args = ["-cpuflags", "0", "-i", "a.mkv", "-i", "b.mkv", "-lavfi", filter, "-f", "null", "-"];
            let log = Running::start(station.program("ffmpeg", &args)).finish().succeeds().stderr;
            let theirs = log.split_whitespace().find_map(|word| word.strip_prefix(label)).unwrap();
            scored["metrics"][metric].is_near(theirs.parse().unwrap(), 1e-6);
        }
    }
}

#[test]
#[ignore = "needs ffmpeg"]
fn frames_pair_by_index_whatever_their_timestamps() {
    let station = station_with(&[
        "CLIP -frames:v 21 a.mp4",
        "-i a.mp4 -c copy copy.mkv",
        "-itsscale 0.1 -i a.mp4 -c copy fast.mp4",
        "-i a.mp4 -vf setpts=N*N/TB -c:v ffv1 uneven.mkv",
    ]);
    for name in ["copy.mkv", "fast.mp4", "uneven.mkv"] {
        let pair = compare(&station, "a.mp4", name, Exit::Passed);
        assert!(pair["identical"] == true && pair["metrics"]["psnr_db"].is_null(), "{pair:#}");
        assert_eq!(pair["metrics"]["ssim"], 1);
        assert_eq!(inspect(&station, name)["metrics"]["frames"], 21);
    }
    let digest = |name| valctl_media::video::Video::open(&station.path(name)).unwrap().digest;
    assert_eq!(digest("a.mp4"), digest("uneven.mkv"));
}

#[test]
#[ignore = "needs ffmpeg"]
fn unequal_counts_sizes_and_layouts_get_no_score() {
    let station = station_with(&[
        "CLIP -frames:v 9 a.mp4",
        "CLIP -frames:v 8 short.mp4",
        "CLIP -frames:v 10 long.mp4",
        "CLIP -frames:v 9 -s 64x96 turned.mp4",
        "CLIP -frames:v 9 -pix_fmt yuv444p rich.mp4",
    ]);
    for (name, message) in [
        ("short.mp4", "its frame count is 8, and its baseline's is 9"),
        ("long.mp4", "its frame count is 10, and its baseline's is 9"),
        ("turned.mp4", "it is 64x96, and its baseline is 96x64"),
        ("rich.mp4", "it is YUV 4:4:4, and its baseline is YUV 4:2:0"),
    ] {
        let pair = compare(&station, "a.mp4", name, Exit::Failed);
        pair["findings"].with("kind", "wrong_size")["message"].mentions(message);
        assert_eq!(pair["metrics"].get("psnr_db"), None);
    }
}

#[test]
#[ignore = "needs ffmpeg"]
fn black_frames_are_named_and_dark_ones_pass_in_either_range() {
    let station = station_with(&[
        "CLIP -frames:v 9 -vf drawbox=t=fill:enable='between(n,2,4)+eq(n,8)' gaps.mp4",
        "-f lavfi -i color=0x0c0c0c:size=96x64 -frames:v 2 dark.mp4",
        "-i dark.mp4 -pix_fmt yuvj420p dark-full.mp4",
    ]);
    fails_as(&station, "gaps.mp4", "blank", "4 of 9 frames are black: 2-4, 8");
    station.valctl(&["compare", "dark.mp4", "dark-full.mp4"]).succeeds().says("full range");
}

#[test]
#[ignore = "needs ffmpeg"]
fn damaged_files_and_playlists_are_undecodable_and_odd_names_are_only_names() {
    let station = station_with(&["CLIP -frames:v 30 -movflags faststart a.mp4", "TONE sound.mp4"]);
    let whole = fs::read(station.path("a.mp4")).unwrap();
    station.write("cut.mp4", &whole[..whole.len() * 3 / 4]);
    station.write("empty.mp4", "");
    station.write("list.mp4", "ffconcat version 1.0\nfile a.mp4\n");
    fails_as(&station, "cut.mp4", "undecodable", "ffmpeg cannot decode it");
    fails_as(&station, "empty.mp4", "undecodable", "the file is empty");
    fails_as(&station, "list.mp4", "undecodable", "none of the formats that are read");
    fails_as(&station, "sound.mp4", "undecodable", "no stream of the kind expected");
    station.write("concat:a.mp4|a.mp4", whole);
    assert_eq!(inspect(&station, "concat:a.mp4|a.mp4")["metrics"]["frames"], 30);
}

#[test]
#[ignore = "needs ffmpeg"]
fn without_ffmpeg_only_wav_is_measured() {
    let mut station = station_with(&["CLIP -frames:v 2 a.mp4", "TONE a.flac", "TONE a.wav"]);
    station.set_env("PATH", station.path("nothing"));
    for args in [&["inspect", "a.mp4"][..], &["inspect", "a.flac"], &["compare", "a.mp4", "a.mp4"]] {
        station.valctl(args).exits(Exit::Inconclusive).says("not measured: decoding it needs ffmpeg");
    }
    assert_eq!(inspect(&station, "a.wav")["metrics"]["audio_s"], 1.5);
}

#[test]
#[ignore = "needs ffmpeg"]
fn audio_has_its_length_in_any_format_and_is_identical_when_lossless() {
    let copies = [
        ("a.flac", "flac", true),
        ("deep.wav", "pcm_s24le", true),
        ("float.wav", "pcm_f32le", true),
        ("phone.wav", "pcm_mulaw", false),
        ("a.mp3", "libmp3lame", false),
        ("a.opus", "libopus", false),
    ];
    let commands = copies.map(|(name, codec, _)| format!("TONE -c:a {codec} {name}"));
    let commands: Vec<&str> = commands.iter().map(String::as_str).chain(["TONE a.wav"]).collect();
    let station = station_with(&commands);
    for (name, _, lossless) in copies {
        inspect(&station, name)["metrics"]["audio_s"].is_near(1.5, 0.03);
        assert_eq!(compare(&station, "a.wav", name, Exit::Passed)["identical"], lossless, "{name}");
    }
}

#[test]
#[ignore = "needs ffmpeg"]
fn silent_and_zero_length_audio_is_blank_and_quiet_audio_is_not() {
    let station =
        station_with(&["TONE -af volume=0 silent.flac", "TONE -t 0 none.wav", "TONE -af volume=-35dB quiet.wav"]);
    fails_as(&station, "silent.flac", "blank", "the audio is silent");
    fails_as(&station, "none.wav", "blank", "the audio has no samples");
    station.valctl(&["inspect", "quiet.wav"]).succeeds().says("No findings");
}
