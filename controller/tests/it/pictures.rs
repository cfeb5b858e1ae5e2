//! `compare` and `inspect`: scores that agree with the reference, and no score that hides a broken picture.

use image::codecs::png::PngEncoder;
use image::{ExtendedColorType, ImageBuffer, ImageEncoder, Luma, Rgb, RgbImage, Rgba, RgbaImage, imageops};
use serde_json::Value;

use crate::support::*;

fn pattern(width: u32, height: u32) -> RgbImage {
    RgbImage::from_fn(width, height, |x, y| Rgb([(7 * x) as u8, (11 * y) as u8, (x * y) as u8]))
}

fn grey(station: &Workstation, name: &str, level: u8, alpha: u8) {
    RgbaImage::from_pixel(16, 16, Rgba([level, level, level, alpha])).save(station.path(name)).unwrap();
}

fn compare(station: &Workstation, a: &str, b: &str, channels: &str) -> Value {
    let pair = station.valctl(&["compare", a, b, "--channels", channels, "--json"]).json();
    assert_eq!(pair["channels"], channels, "{pair:#}");
    pair
}

#[test]
#[ignore = "needs the reference vectors"]
fn every_reference_pair_scores_as_torchmetrics_does() {
    let vectors = vectors();
    let station = Workstation::new();
    let expected: Value = serde_json::from_slice(&std::fs::read(vectors.join("expected.json")).unwrap()).unwrap();
    assert_eq!(expected["images"].items().len(), 16);
    for pair in expected["images"].items() {
        let [a, b] = ["a", "b"].map(|side| vectors.join(pair[side]["file"].text()).display().to_string());
        for channels in ["rgb", "rgba"] {
            println!("{} in {channels}", pair["name"]);
            let scored = compare(&station, &a, &b, channels);
            let metrics = &scored["metrics"];
            let psnr = pair[format!("psnr_{channels}")].as_f64();
            metrics["ssim"].is_near(pair[format!("ssim_{channels}_f64")].number(), 2e-5);
            metrics["max_abs_diff"].is_near(pair[format!("max_abs_diff_{channels}")].number(), 0.0);
            assert_eq!(scored["identical"], pair["psnr_rgba"] == "inf");
            match psnr {
                Some(psnr) => metrics["psnr_db"].is_near(psnr, 1e-6),
                None => assert!(metrics["psnr_db"].is_null() && metrics["mse"].number() == 0.0),
            }
        }
    }
}

#[test]
fn a_score_names_its_channels_and_alpha_is_checked_apart_from_it() {
    let station = Workstation::new();
    grey(&station, "opaque.png", 100, 255);
    grey(&station, "clear.png", 100, 0);
    grey(&station, "lighter.png", 110, 255);
    let hidden = compare(&station, "opaque.png", "clear.png", "rgb");
    assert_eq!(["mse", "alpha_mae"].map(|metric| hidden["metrics"][metric].number()), [0.0, 1.0]);
    assert_eq!(hidden["identical"], false);
    assert!(hidden["findings"].each("kind").contains(&"transparent".into()));
    compare(&station, "opaque.png", "clear.png", "rgba")["metrics"]["psnr_db"].is_near(6.02, 0.005);
    compare(&station, "opaque.png", "lighter.png", "rgb")["metrics"]["psnr_db"].is_near(28.13, 0.005);
    compare(&station, "opaque.png", "lighter.png", "rgba")["metrics"]["psnr_db"].is_near(29.38, 0.005);
}

#[test]
fn missing_alpha_is_opaque() {
    let station = Workstation::new();
    pattern(20, 20).save(station.path("rgb.png")).unwrap();
    image::DynamicImage::from(pattern(20, 20)).to_rgba8().save(station.path("rgba.png")).unwrap();
    assert_eq!(compare(&station, "rgb.png", "rgba.png", "rgba")["identical"], true);
}

#[test]
fn sixteen_bit_samples_keep_their_high_byte_and_the_loss_is_mentioned() {
    let station = Workstation::new();
    ImageBuffer::from_pixel(16, 16, Luma([32769u16])).save(station.path("deep.png")).unwrap();
    grey(&station, "grey.png", 128, 255);
    assert_eq!(compare(&station, "deep.png", "grey.png", "rgb")["identical"], true);
    station.valctl(&["compare", "deep.png", "grey.png"]).says("16-bit");
}

#[test]
fn a_palette_is_looked_up_before_scoring() {
    let station = Workstation::new();
    for (name, colour) in [("red.png", [255, 0, 0]), ("blue.png", [0, 0, 255])] {
        let mut encoder = png::Encoder::new(std::fs::File::create(station.path(name)).unwrap(), 16, 16);
        encoder.set_color(png::ColorType::Indexed);
        encoder.set_palette(colour.to_vec());
        encoder.write_header().unwrap().write_image_data(&[0; 256]).unwrap();
    }
    compare(&station, "red.png", "blue.png", "rgb")["metrics"]["psnr_db"].is_near(1.76, 0.005);
}

#[test]
fn exif_orientation_is_applied_and_mentioned() {
    let station = Workstation::new();
    let stored = pattern(30, 20);
    let mut encoder = PngEncoder::new(std::fs::File::create(station.path("tagged.png")).unwrap());
    let orientation_6 = b"MM\0\x2a\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0\0\0\0\0";
    encoder.set_exif_metadata(orientation_6.to_vec()).unwrap();
    encoder.write_image(&stored, 30, 20, ExtendedColorType::Rgb8).unwrap();
    imageops::rotate90(&stored).save(station.path("turned.png")).unwrap();
    assert_eq!(compare(&station, "tagged.png", "turned.png", "rgb")["identical"], true);
    station.valctl(&["compare", "tagged.png", "turned.png"]).succeeds().says("orientation");
}

#[test]
fn a_picture_and_its_crop_get_no_score() {
    let station = Workstation::new();
    pattern(30, 20).save(station.path("whole.png")).unwrap();
    pattern(30, 16).save(station.path("crop.png")).unwrap();
    let refusal = station.valctl(&["compare", "whole.png", "crop.png", "--json"]).says("30x20").says("30x16");
    assert!(refusal.code != Some(0) && refusal.json()["metrics"]["psnr_db"].is_null(), "{refusal}");
}

#[test]
fn folders_with_an_identical_pair_and_a_differing_one_give_valid_json() {
    let station = Workstation::new();
    for folder in ["a", "b"] {
        std::fs::create_dir(station.path(folder)).unwrap();
        pattern(20, 20).save(station.path(&format!("{folder}/same.png"))).unwrap();
    }
    pattern(20, 20).save(station.path("a/other.png")).unwrap();
    imageops::brighten(&pattern(20, 20), 2).save(station.path("b/other.png")).unwrap();
    let pairs = &station.valctl(&["compare", "a", "b", "--json"]).succeeds().json()["comparisons"];
    assert_eq!(pairs.with("identical", true)["metrics"]["mse"].number(), 0.0);
    pairs.with("identical", false)["metrics"]["psnr_db"].is_near(42.1, 0.1);
}

#[test]
fn black_against_black_fails_whatever_its_score() {
    let station = Workstation::new();
    grey(&station, "a.png", 0, 255);
    grey(&station, "b.png", 0, 255);
    let pair = station.valctl(&["compare", "a.png", "b.png", "--json"]).exits(Exit::Failed).json();
    assert_eq!(pair["findings"].each("kind"), ["blank", "blank"]);
}

#[test]
fn inspect_passes_a_sound_picture_and_names_what_is_wrong_with_others() {
    let station = Workstation::new();
    let with_alpha = |name: &str, alpha: fn(u32) -> u8| {
        let pixel = |x, y| Rgba([(7 * x) as u8, (11 * y) as u8, 90, alpha(y * 40 + x)]);
        RgbaImage::from_fn(40, 25, pixel).save(station.path(name)).unwrap();
    };
    with_alpha("sound.png", |place| 253 + (place % 3) as u8);
    with_alpha("collapsed.png", |place| if place < 35 { 255 } else { 0 });
    grey(&station, "black.png", 0, 255);
    station.write("text.png", "not a picture");
    station.valctl(&["inspect", "sound.png"]).succeeds().says("40x25");
    for (file, kind) in [("collapsed.png", "transparent"), ("black.png", "blank"), ("text.png", "undecodable")] {
        station.valctl(&["inspect", "sound.png", file, "--json"]).exits(Exit::Failed).says(&format!("\"{kind}\""));
    }
    station.valctl(&["inspect", "absent.png"]).exits(Exit::Usage).says("absent.png");
}
