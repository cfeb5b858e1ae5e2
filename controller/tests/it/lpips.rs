//! LPIPS through `compare`: agreement with the `lpips` package, and what is said when it cannot be measured.

use std::fs;
use std::path::Path;

use image::{Rgb, RgbImage};
use serde_json::Value;

use crate::support::*;

const TOLERANCE: f64 = 1e-5;
const IN_THE_DATA_FOLDER: &str = "valctl/lpips-alex.safetensors";

fn compare(station: &Workstation, vectors: &Path, name: &str) -> Value {
    let [a, b] = ["a", "b"].map(|side| vectors.join(format!("{name}_{side}.png")).display().to_string());
    println!("{name}");
    station.valctl(&["compare", &a, &b, "--json"]).json()
}

fn agrees_with_every_pair(weights: &[u8], vectors: &Path, key: &str) {
    let station = Workstation::new();
    station.write(IN_THE_DATA_FOLDER, weights);
    let expected: Value = serde_json::from_slice(&fs::read(vectors.join("expected.json")).unwrap()).unwrap();
    assert_eq!(expected["images"].items().len(), 16);
    for pair in expected["images"].items() {
        let scored = compare(&station, vectors, pair["name"].text());
        match pair[key].as_f64() {
            Some(expected) => scored["metrics"]["lpips"].is_near(expected, TOLERANCE),
            None => _ = scored["notes"].only().mentions("not measured: `lpips` needs sides of 31 to 8192 pixels"),
        }
    }
}

/// Replaces the convolutions in a safetensors file with those that the vectors draw from seed 1.
fn with_random_backbone(mut file: Vec<u8>) -> Vec<u8> {
    let start = 8 + u64::from_le_bytes(file[..8].try_into().unwrap()) as usize;
    let (index, mut state): (Value, u64) = (serde_json::from_slice(&file[8..start]).unwrap(), 1);
    for layer in 0..5 {
        let [weight, bias] = ["weight", "bias"].map(|part| &index[format!("conv{layer}.{part}")]);
        let fan_in: f64 = weight["shape"].items()[1..].iter().map(Json::number).product();
        for (tensor, bound) in [(weight, (6.0 / fan_in).sqrt()), (bias, 0.1)] {
            let [from, to] = [0, 1].map(|end| start + tensor["data_offsets"][end].number() as usize);
            for value in file[from..to].as_chunks_mut().0 {
                state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
                *value = ((((state >> 40) as f64 / f64::from(1 << 23) - 1.0) * bound) as f32).to_le_bytes();
            }
        }
    }
    file
}

#[test]
#[ignore = "needs the reference vectors"]
fn every_reference_pair_scores_as_the_lpips_package_does() {
    let vectors = vectors();
    let weights = lpips_weights();
    agrees_with_every_pair(&fs::read(weights).unwrap(), &vectors, "lpips");
}

#[test]
#[ignore = "needs the reference vectors"]
fn every_reference_pair_agrees_on_a_random_backbone_too() {
    let vectors = vectors();
    let weights = lpips_weights();
    agrees_with_every_pair(&with_random_backbone(fs::read(weights).unwrap()), &vectors, "lpips_random");
}

/// The values are from lpips 0.1.4, after torchvision 0.28's `Resize((256, 256))` of the picture in RGB.
#[test]
#[ignore = "needs the reference vectors"]
fn the_resized_score_is_torchvisions_whether_it_shrinks_or_enlarges() {
    let vectors = vectors();
    let weights = lpips_weights();
    let mut station = Workstation::new();
    station.set_env("VALCTL_LPIPS_WEIGHTS", weights);
    for (name, expected) in
        [("noise", 0.0009971), ("odd_size", 0.1082554), ("palette_trns", 0.0373973), ("tiny", 0.1245218)]
    {
        compare(&station, &vectors, name)["metrics"]["lpips_256"].is_near(expected, 1e-6);
    }
    let [a, b] = ["speed/a.png", "speed/b.png"].map(|name| vectors.join(name).display().to_string());
    let large = station.valctl(&["compare", &a, &b, "--json"]).succeeds().json();
    large["metrics"]["lpips"].is_near(0.0126876, 1e-6);
    large["metrics"]["lpips_256"].is_near(0.0000688, 2e-7);
}

#[test]
fn without_weights_it_is_absent_and_unusable_weights_are_explained() {
    let mut station = Workstation::new();
    for (name, blue) in [("a.png", 0), ("b.png", 9)] {
        RgbImage::from_fn(40, 40, |x, y| Rgb([6 * x as u8, 6 * y as u8, blue])).save(station.path(name)).unwrap();
    }
    let notes = |station: &Workstation| {
        let pair = station.valctl(&["compare", "a.png", "b.png", "--json"]).succeeds().json();
        assert_eq!(
            ["ssim", "lpips", "lpips_256"].map(|name| pair["metrics"].get(name).is_some()),
            [true, false, false]
        );
        pair["notes"].clone()
    };
    assert!(notes(&station).items().is_empty());
    station.write(IN_THE_DATA_FOLDER, "<html>");
    notes(&station).only().mentions("lpips-alex.safetensors: it is not a safetensors file");
    station.set_env("VALCTL_LPIPS_WEIGHTS", "gone.safetensors");
    notes(&station).only().mentions("not measured: LPIPS cannot use the weights in gone.safetensors: No such file");
}

#[test]
fn the_set_up_script_runs_no_code_from_a_checkpoint_and_leaves_no_file_when_it_fails() {
    needs_programs(&["python3"]);
    let station = Workstation::new();
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/lpips_weights.py");
    station.write("alex.pth", "cos\nmkdir\n(Vran\ntR.");
    let command = station.program("python3", &[script, "--heads", "alex.pth", "--backbone", "alex.pth"]);
    Running::start(command).finish().exits(Exit::Failed).says("cannot use alex.pth as the heads: it holds os.mkdir");
    assert!(!station.path("ran").exists() && !station.path(IN_THE_DATA_FOLDER).exists());
}
