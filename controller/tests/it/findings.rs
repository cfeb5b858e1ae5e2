//! A 200 and a file are not success: outputs are decoded and looked at, whether or not the plan asks.

use serde_json::Value;

use crate::support::*;

/// The kinds of the findings that fail this variant.
fn failing(run: &Value, variant: &str) -> Vec<String> {
    let own =
        run["findings"].items().iter().filter(|finding| finding["variant"] == variant && finding["severity"] == "fail");
    own.map(|finding| finding["kind"].text().to_owned()).collect()
}

#[test]
fn mostly_transparent_pictures_fail_with_no_limit_set_while_alpha_just_under_full_passes() {
    let station = Workstation::local();
    let variants = [("bf16", "--alpha nearly-opaque"), ("fp8", "--alpha collapsed")];
    let run = station.launch(&plan(&variants, "")).exits(Exit::Failed).run();
    assert_eq!(run["variants"].each("completed"), [true, true]);
    assert_eq!(run["variants"].each("verdict"), ["pass", "fail"]);
    assert_eq!(failing(&run, "fp8"), ["transparent"]);
    run["variants"][1]["cases"][0]["samples"][0]["metrics"]["opaque_fraction"].is_near(0.035, 0.001);
    station.valctl(&["results", "1"]).succeeds().says("transparent").says("96.5%");
    station.launch(&plan(&variants[..1], "")).succeeds();
}

#[test]
fn each_kind_of_broken_output_is_found() {
    let station = Workstation::local();
    let expected = [
        ("garbage", "--picture garbage", "undecodable"),
        ("truncated", "--picture truncated", "undecodable"),
        ("small", "--size 48x64", "wrong_size"),
        ("none", "--outputs 0", "missing_outputs"),
        ("black", "--picture black", "blank"),
    ];
    let run = station.launch(&plan(&expected.map(|(name, flags, _)| (name, flags)), "")).exits(Exit::Failed).run();
    for (name, _, kind) in expected {
        assert_eq!(failing(&run, name), [kind], "{name}");
        assert_eq!(run["variants"].named(name)["verdict"], "fail");
    }
}

#[test]
fn a_server_that_drops_part_of_a_batch_is_caught() {
    let station = Workstation::local();
    let plan = plan(&[("whole", ""), ("part", "--outputs 1")], "").replace("size =", "n = 3, size =");
    let run = station.launch(&plan).exits(Exit::Failed).run();
    assert_eq!(run["variants"].each("verdict"), ["pass", "fail"]);
    assert_eq!(failing(&run, "part"), ["missing_outputs"]);
}

#[test]
fn a_case_that_is_transparent_on_purpose_passes_as_a_cut_out_and_fails_when_opaque() {
    let station = Workstation::local();
    let variants = [("cutout", "--alpha cutout"), ("opaque", "--alpha opaque"), ("collapsed", "--alpha collapsed")];
    let run = station.launch(&plan(&variants, "transparent = true")).exits(Exit::Failed).run();
    assert_eq!(run["variants"].each("verdict"), ["pass", "fail", "fail"]);
}

#[test]
fn two_black_pictures_fail_although_they_are_identical() {
    let station = Workstation::local();
    let compare = "[[compare]]\nbaseline = \"a\"\ncandidate = \"b\"\nmin = { psnr_db = 30 }";
    let plan = plan(&[("a", "--picture black"), ("b", "--picture black")], compare);
    let run = station.launch(&plan).exits(Exit::Failed).run();
    assert_eq!(run["comparisons"].only()["identical"], true);
    assert_eq!(["a", "b"].map(|name| failing(&run, name)), [["blank"]; 2]);
}

#[test]
fn equal_pixels_in_different_files_are_identical_and_meet_any_minimum() {
    let station = Workstation::local();
    let compare = "[[compare]]\nbaseline = \"a\"\ncandidate = \"b\"\nmin = { psnr_db = 99, ssim = 1.0 }";
    let run = station.launch(&plan(&[("a", ""), ("b", "--compression 0")], compare)).succeeds().run();
    let pair = run["comparisons"].only();
    assert_eq!((&pair["identical"], pair["metrics"]["mse"].number()), (&true.into(), 0.0));
    assert!(pair["metrics"]["psnr_db"].is_null());
}

#[test]
fn a_limit_whose_baseline_failed_does_not_pass() {
    let station = Workstation::local();
    let compare = "[[compare]]\nbaseline = \"a\"\ncandidate = \"b\"\nmin = { psnr_db = 30 }";
    let run = station.launch(&plan(&[("a", "--fail http"), ("b", "")], compare)).exits(Exit::Failed).run();
    assert_eq!(run["checks"].with("metric", "psnr_db")["outcome"], "inconclusive");
}
