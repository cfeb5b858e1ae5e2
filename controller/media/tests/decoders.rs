//! The rules for a decoder's faults in a picture, each on something that trips it and on its sound lookalikes.

use valctl_media::damage::damage;
use valctl_media::picture::Picture;

const SIDE: usize = 256;
const SEEDS: std::ops::Range<u64> = 0..3;

/// A stand-in for a photo: waves of every size and direction, the finer ones fainter.
struct Scene(Vec<[f32; 3]>);

impl Scene {
    fn new(seed: u64) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut light = vec![0.0; SIDE * SIDE];
        for wave in 0..40 {
            let pace = 0.015 * 1.1f32.powi(wave);
            let [angle, phase] = [(); 2].map(|()| std::f32::consts::TAU * rng.f32());
            let (across, down) = angle.sin_cos();
            for (at, light) in light.iter_mut().enumerate() {
                let along = across * (at % SIDE) as f32 + down * (at / SIDE) as f32;
                *light += (pace * along + phase).sin() * 1.1 / pace.powf(0.6);
            }
        }
        Scene(light.into_iter().map(|light| [140.0 + light, 125.0 + 0.9 * light, 100.0 + 0.8 * light]).collect())
    }

    fn at(&self, x: usize, y: usize) -> [f32; 3] {
        self.0[y % SIDE * SIDE + x % SIDE]
    }

    fn lit(&self, x: usize, y: usize, more: f32) -> [f32; 3] {
        self.at(x, y).map(|level| level + more)
    }

    /// Each tile of 64 pixels is a little lighter or darker.
    fn with_seams(&self, x: usize, y: usize) -> [f32; 3] {
        self.lit(x, y, [-7.0, 2.0, 9.0][(x / 64 + y / 64) % 3])
    }

    fn with_a_grid(&self, x: usize, y: usize) -> [f32; 3] {
        self.lit(x, y, if x.is_multiple_of(8) || y.is_multiple_of(8) { -20.0 } else { 0.0 })
    }
}

fn drawn(mut colour: impl FnMut(usize, usize) -> [f32; 3]) -> Picture {
    Picture::from(image::RgbaImage::from_fn(SIDE as u32, SIDE as u32, |x, y| {
        let [red, green, blue] = colour(x as usize, y as usize).map(|level| level as u8);
        image::Rgba([red, green, blue, 255])
    }))
}

/// What the flaw of this picture says, or nothing.
fn seen(colour: impl FnMut(usize, usize) -> [f32; 3]) -> String {
    drawn(colour).flaw().map(|flaw| format!("{flaw:?}")).unwrap_or_default()
}

#[test]
fn faults_on_the_lattice_are_named() {
    for seed in SEEDS {
        let scene = Scene::new(seed);
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut order = Vec::from_iter(0..64);
        rng.shuffle(&mut order);
        let shuffled = |x: usize, y: usize| {
            let patch = order[y / 32 * 8 + x / 32];
            scene.at(patch % 8 * 32 + x % 32, patch / 8 * 32 + y % 32)
        };
        for (seen, expected) in [
            (seen(|x, y| scene.with_seams(x, y)), "seams between tiles of 64x64"),
            (seen(|x, y| scene.with_a_grid(x, y)), "a grid"),
            (seen(|x, y| if x / 32 == 2 && y / 32 == 5 { [0.0; 3] } else { scene.at(x, y) }), "32x32 pixels at 64,160"),
            (seen(|x, y| if y / 16 == 5 { [(); 3].map(|()| 255.0 * rng.f32()) } else { scene.at(x, y) }), "a band"),
            (seen(shuffled), "shuffled or turned"),
            (seen(|x, y| scene.at(x / 32 * 32 + y % 32, y / 32 * 32 + 31 - x % 32)), "shuffled or turned"),
        ] {
            assert!(seen.contains(expected), "seed {seed}: {seen:?} for {expected}");
        }
    }
}

#[test]
fn bytes_that_were_misread_are_named() {
    for seed in SEEDS {
        let scene = Scene::new(seed);
        let in_planes = |at: usize| scene.0[at % (SIDE * SIDE)][at / (SIDE * SIDE)];
        let in_pixels = |at: usize| scene.0[at / 3][at % 3];
        for (seen, expected) in [
            (seen(|x, y| scene.0[(y * (SIDE - 2) + x) % (SIDE * SIDE)]), "slips by 6 bytes"),
            (seen(|x, y| [0, 1, 2].map(|channel| in_planes(3 * (y * SIDE + x) + channel))), "planes are read as"),
            (seen(|x, y| [0, 1, 2].map(|plane| in_pixels((plane * SIDE + y) * SIDE + x))), "pixels are read as"),
            (seen(|x, y| scene.lit(x, y, 110.0).map(|level| level % 256.0)), "wrap around"),
        ] {
            assert!(seen.contains(expected), "seed {seed}: {seen:?} for {expected}");
        }
    }
}

#[test]
fn pictures_that_are_drawn_on_the_lattice_are_sound() {
    let scenes = [0, 1, 2, 3].map(Scene::new);
    let scene = &scenes[0];
    let pixelated = |x: usize, y: usize| scene.at(x / 16 * 16, y / 16 * 16);
    let collage = |x: usize, y: usize| scenes[x / 128 + y / 128 * 2].at(x, y);
    for (seen, name) in [
        (seen(|x, y| scene.at(x, y)), "a photo"),
        (seen(collage), "a collage"),
        (seen(|x, y| if x.min(y) >= 128 { [0.0; 3] } else { collage(x, y) }), "a collage with an empty place"),
        (seen(|x, y| if (32..224).contains(&y) { scene.at(x, y) } else { [0.0; 3] }), "a letterbox"),
        (seen(pixelated), "pixel art"),
        (seen(|x, y| if x % 16 == 0 || y % 16 == 0 { [30.0; 3] } else { pixelated(x, y) }), "a mosaic"),
        (seen(|x, y| scene.lit(x, y, if (x / 32 + y / 32) % 2 == 0 { 60.0 } else { -60.0 })), "a marble chessboard"),
        (seen(|x, y| [255.0 * ((x + y) / 16 % 2) as f32; 3]), "stripes"),
        (seen(|x, y| scene.at(x, y).map(|level| (level - 128.0) * 20.0)), "a poster"),
    ] {
        assert_eq!(seen, "", "{name}");
    }
}

#[test]
fn against_a_baseline_damage_is_told_from_loss() {
    for seed in SEEDS {
        let scene = Scene::new(seed);
        let mut rng = fastrand::Rng::with_seed(seed);
        let baseline = drawn(|x, y| scene.at(x, y));
        let found = |candidate: Picture| damage(&baseline, &candidate).map(|found| format!("{found:?}"));
        let is_in_a_patch = |x: usize, y: usize| x / 24 == 3 && y / 24 == 5;
        for (candidate, expected) in [
            (drawn(|x, y| scene.with_seams(x, y)), "seams"),
            (drawn(|x, y| scene.with_a_grid(x, y)), "grid"),
            (drawn(|x, y| scene.lit(x, y, 60.0 * f32::from(is_in_a_patch(x, y)))), "local"),
        ] {
            assert!(found(candidate).is_some_and(|seen| seen.contains(expected)), "seed {seed}: {expected}");
        }
        for (candidate, name) in [
            (drawn(|x, y| scene.lit(x, y, 20.0 * rng.f32() - 10.0)), "grain"),
            (drawn(|x, y| scene.lit(x, y, 8.0)), "more light"),
            (drawn(|x, y| scene.at(x / 8 * 8 + 4, y / 8 * 8 + 4)), "blocks"),
            (drawn(|x, y| scene.at(x + 3 * usize::from(is_in_a_patch(x, y)), y)), "a detail that moved"),
        ] {
            assert_eq!(found(candidate), None, "seed {seed}: {name}");
        }
    }
}
