//! The tiled `f32` SSIM against the definition, written out plainly in `f64`.

use fastrand::Rng;
use image::{Rgba, RgbaImage};
use valctl_media::Channels;
use valctl_media::ssim::ssim;

const TOLERANCE: f64 = 2e-5;

/// Mirrors without repeating the edge, as often as a picture smaller than the window needs.
fn mirrored(at: i64, len: u32) -> u32 {
    let period = (2 * (i64::from(len) - 1)).max(1);
    let folded = at.rem_euclid(period);
    folded.min(period - folded) as u32
}

fn by_definition(a: &RgbaImage, b: &RgbaImage, channels: Channels) -> f64 {
    let (width, height) = a.dimensions();
    let bell: Vec<(i64, f64)> = (-5..=5).map(|offset: i64| (offset, (-(offset * offset) as f64 / 4.5).exp())).collect();
    let scale: f64 = bell.iter().map(|(_, weight)| weight).sum();
    let blur = |at: u32, len: u32, moments: &dyn Fn(u32) -> [f64; 5]| {
        bell.iter().fold([0.0; 5], |sums, &(offset, weight)| {
            let near = moments(mirrored(i64::from(at) + offset, len));
            std::array::from_fn(|index| sums[index] + near[index] * weight / scale)
        })
    };
    let places = || (0..height).flat_map(|y| (0..width).map(move |x| (x, y)));
    let mut total = 0.0;
    for channel in 0..channels.count() {
        let moments = |x, y| {
            let [p, q] = [a, b].map(|picture| f64::from(picture[(x, y)][channel]) / 255.0);
            [p, q, p * p, q * q, p * q]
        };
        let across: Vec<[f64; 5]> = places().map(|(x, y)| blur(x, width, &|x| moments(x, y))).collect();
        for (x, y) in places() {
            let [mx, my, xx, yy, xy] = blur(y, height, &|y| across[(y * width + x) as usize]);
            let vx = (xx - mx * mx).max(0.0);
            let vy = (yy - my * my).max(0.0);
            let c = xy - mx * my;
            total += (2.0 * mx * my + 1e-4) * (2.0 * c + 9e-4) / ((mx * mx + my * my + 1e-4) * (vx + vy + 9e-4));
        }
    }
    total / f64::from(width * height) / channels.count() as f64
}

fn noise(rng: &mut Rng, (width, height): (u32, u32)) -> RgbaImage {
    RgbaImage::from_fn(width, height, |_, _| Rgba(rng.u32(..).to_le_bytes()))
}

/// Flat patches, which are far from their tile's mean: the worst case for `f32`.
fn patches(rng: &mut Rng, (width, height): (u32, u32), levels: &[u8]) -> RgbaImage {
    let across = rng.u32(0..=width);
    let down = rng.u32(0..=height);
    let colours: [[u8; 4]; 4] = [(); 4].map(|()| [(); 4].map(|()| levels[rng.usize(..levels.len())]));
    RgbaImage::from_fn(width, height, |x, y| Rgba(colours[usize::from(x < across) + 2 * usize::from(y < down)]))
}

fn grainy(rng: &mut Rng, picture: &RgbaImage, reach: i8) -> RgbaImage {
    let mut copy = picture.clone();
    copy.iter_mut().for_each(|level| *level = level.saturating_add_signed(rng.i8(-reach..=reach)));
    copy
}

/// Checks pairs made from seeds 0, 1, 2 and so on, in RGB and RGBA by turns.
fn agrees(seeds: u64, pair: impl Fn(&mut Rng) -> (RgbaImage, RgbaImage)) {
    for seed in 0..seeds {
        let (a, b) = pair(&mut Rng::with_seed(seed));
        let size = a.dimensions();
        let channels = [Channels::Rgb, Channels::Rgba][seed as usize % 2];
        let expected = by_definition(&a, &b, channels);
        let got = ssim(&a.into(), &b.into(), channels);
        assert!((got - expected).abs() <= TOLERANCE, "seed {seed}, {size:?}: {got} is not {expected}");
    }
}

#[test]
fn pictures_smaller_than_the_window_agree() {
    agrees(300, |rng| {
        let size = (rng.u32(1..=12), rng.u32(1..=12));
        (noise(rng, size), noise(rng, size))
    });
}

#[test]
fn odd_sizes_around_the_edges_of_tiles_agree() {
    agrees(40, |rng| {
        let long = 128 * rng.u32(1..=2) + rng.u32(0..=14) - 7;
        let short = rng.u32(1..=40);
        let size = if rng.bool() { (long, short) } else { (short, long) };
        let a = noise(rng, size);
        (grainy(rng, &a, 30), a)
    });
}

#[test]
fn flat_bright_pictures_agree() {
    agrees(40, |rng| {
        let a = RgbaImage::from_pixel(rng.u32(8..150), rng.u32(8..60), Rgba([rng.u8(245..); 4]));
        (grainy(rng, &a, 1), a)
    });
}

#[test]
fn piecewise_flat_pictures_agree_with_a_grainy_copy() {
    agrees(60, |rng| {
        let size = (rng.u32(20..150), rng.u32(20..70));
        let a = patches(rng, size, &[0, 3, 128, 250, 255]);
        (grainy(rng, &a, 1), a)
    });
}

#[test]
fn piecewise_flat_pictures_agree_with_unrelated_ones() {
    agrees(60, |rng| {
        let size = (rng.u32(20..150), rng.u32(20..70));
        (patches(rng, size, &[0, 3, 128, 250, 255]), patches(rng, size, &[1, 60, 200, 254]))
    });
}
