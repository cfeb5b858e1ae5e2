//! SSIM as torchmetrics defines it: an 11x11 Gaussian window of sigma 1.5, reflected borders, every pixel counted.
//!
//! The textbook form subtracts nearly equal sums, and in `f32` that drifts by 1e-4 on flat bright pictures. So this
//! works on s = x + y and d = x - y, each less its tile's mean. With m for a window's mean and v for its variance,
//!
//! ```text
//! SSIM = (ms² - md² + 2 C1)(vs - vd + 2 C2) / ((ms² + md² + 2 C1)(vs + vd + 2 C2))
//! ```
//!
//! The error in vs then cancels between numerator and denominator, and there are four planes to blur instead of five.

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch};
use rayon::prelude::*;

use crate::Channels;
use crate::picture::Picture;

const RADIUS: usize = 5;
const WINDOW: usize = 2 * RADIUS + 1;
/// A tile's eleven rows of four planes stay in the first-level cache.
const TILE_WIDTH: usize = 128;
const TILE_HEIGHT: usize = 256;
const PADDED: usize = TILE_WIDTH + 16;
const TWICE_C1: f32 = 2.0 * 0.0001 * 255.0 * 255.0;
const TWICE_C2: f32 = 2.0 * 0.0009 * 255.0 * 255.0;

#[derive(Clone, Copy)]
#[repr(align(64))]
struct Row<const N: usize>([f32; N]);

#[derive(Clone, Copy)]
struct Tile<'a> {
    a: &'a [[u8; 4]],
    b: &'a [[u8; 4]],
    width: usize,
    height: usize,
    left: usize,
    top: usize,
    channel: usize,
}

pub fn ssim(a: &Picture, b: &Picture, channels: Channels) -> f64 {
    ssim_at(Level::new(), a, b, channels)
}

/// As [`ssim`], with the instruction set chosen by the caller.
pub fn ssim_at(level: Level, a: &Picture, b: &Picture, channels: Channels) -> f64 {
    assert_eq!(a.size(), b.size(), "the caller refuses pictures of different sizes");
    let width = a.size().0 as usize;
    let height = a.size().1 as usize;
    let a = a.rgba();
    let b = b.rgba();
    let corners =
        (0..height).step_by(TILE_HEIGHT).flat_map(|top| (0..width).step_by(TILE_WIDTH).map(move |left| (left, top)));
    let each_channel =
        |(left, top)| (0..channels.count()).map(move |channel| Tile { a, b, width, height, left, top, channel });
    let tiles: Vec<Tile> = corners.flat_map(each_channel).collect();
    let bell: [f64; WINDOW] = std::array::from_fn(|tap| (-(tap as f64 - RADIUS as f64).powi(2) / 4.5).exp());
    let weights: [f32; RADIUS + 1] = std::array::from_fn(|tap| (bell[tap] / bell.iter().sum::<f64>()) as f32);
    // Collected before it is summed, so that the result does not depend on the number of threads.
    let losses: Vec<f64> = tiles.par_iter().map(|tile| dispatch!(level, simd => tile.loss(simd, &weights))).collect();
    1.0 - losses.iter().sum::<f64>() / (a.len() * channels.count()) as f64
}

/// The index that `position - RADIUS` mirrors to, without repeating the edge.
fn mirrored(position: usize, len: usize) -> usize {
    let period = (2 * len - 2).max(1);
    let folded = position.abs_diff(RADIUS) % period;
    folded.min(period - folded)
}

#[inline(always)]
fn blur<S: Simd>(weights: &[S::f32s; RADIUS + 1], tap: impl Fn(usize) -> S::f32s) -> S::f32s {
    let pair = |index: usize| tap(index) + tap(WINDOW - 1 - index);
    let outer = pair(2).mul_add(weights[2], pair(1).mul_add(weights[1], pair(0) * weights[0]));
    let inner = tap(5).mul_add(weights[5], pair(4).mul_add(weights[4], pair(3) * weights[3]));
    outer + inner
}

impl Tile<'_> {
    fn columns(&self) -> usize {
        TILE_WIDTH.min(self.width - self.left)
    }

    fn rows(&self) -> usize {
        TILE_HEIGHT.min(self.height - self.top)
    }

    /// Whole numbers near the tile's mean sum and difference, from a sparse grid of its pixels.
    fn centres(&self) -> (i32, i32) {
        let mut sum = 0;
        let mut difference = 0;
        let mut count = 0;
        for row in (self.top..self.top + self.rows()).step_by(16) {
            for at in (row * self.width + self.left..).take(self.columns()).step_by(16) {
                let x = i32::from(self.a[at][self.channel]);
                let y = i32::from(self.b[at][self.channel]);
                sum += x + y;
                difference += x - y;
                count += 1;
            }
        }
        (sum / count, difference / count)
    }

    /// Fills s, d, s² and d² for one row of the tile with its margins.
    #[inline(always)]
    fn load(&self, row: usize, (sum, difference): (i32, i32), planes: &mut [Row<PADDED>; 4]) {
        let a = &self.a[row * self.width..][..self.width];
        let b = &self.b[row * self.width..][..self.width];
        let mut copy_a = [[0; 4]; PADDED];
        let mut copy_b = [[0; 4]; PADDED];
        let inside = |line: &'_ [[u8; 4]]| self.left >= RADIUS && self.left - RADIUS + PADDED <= line.len();
        let (a, b) = if inside(a) {
            (&a[self.left - RADIUS..][..PADDED], &b[self.left - RADIUS..][..PADDED])
        } else {
            let own = RADIUS..RADIUS + self.columns();
            let wanted = self.columns() + 2 * RADIUS;
            copy_a[own.clone()].copy_from_slice(&a[self.left..][..self.columns()]);
            copy_b[own.clone()].copy_from_slice(&b[self.left..][..self.columns()]);
            for at in (0..own.start).chain(own.end..wanted) {
                let from = mirrored(self.left + at, self.width);
                (copy_a[at], copy_b[at]) = (a[from], b[from]);
            }
            (&copy_a[..], &copy_b[..])
        };
        let shift = 8 * self.channel as u32;
        for at in 0..PADDED {
            let x = (u32::from_le_bytes(a[at]) >> shift & 255) as i32;
            let y = (u32::from_le_bytes(b[at]) >> shift & 255) as i32;
            let s = (x + y - sum) as f32;
            let d = (x - y - difference) as f32;
            (planes[0].0[at], planes[1].0[at], planes[2].0[at], planes[3].0[at]) = (s, d, s * s, d * d);
        }
    }

    /// The sum of 1 - SSIM over the tile, which is exactly 0 where the pictures agree.
    #[inline(always)]
    fn loss<S: Simd>(&self, simd: S, weights: &[f32; RADIUS + 1]) -> f64 {
        let lanes = S::f32s::LEN;
        let splat = |value: f32| S::f32s::splat(simd, value);
        let weights = weights.map(splat);
        let centres = self.centres();
        let mut planes = [Row([0.0; PADDED]); 4];
        let mut ring = [[Row([0.0; TILE_WIDTH]); 4]; WINDOW];
        let mut losses = Row([0.0; TILE_WIDTH]);
        let groups = self.columns().div_ceil(lanes).min(TILE_WIDTH / lanes);
        for step in 0..self.rows() + 2 * RADIUS {
            self.load(mirrored(self.top + step, self.height), centres, &mut planes);
            for (plane, blurred) in planes.iter().zip(&mut ring[step % WINDOW]) {
                for at in (0..groups).map(|group| group * lanes) {
                    let span = &plane.0[at..at + lanes + 2 * RADIUS];
                    blur::<S>(
                        &weights,
                        #[inline(always)]
                        |tap| S::f32s::from_slice(simd, &span[tap..tap + lanes]),
                    )
                    .store_slice(&mut blurred.0[at..at + lanes]);
                }
            }
            if step < 2 * RADIUS {
                continue;
            }
            let rows: [&[Row<TILE_WIDTH>; 4]; WINDOW] = std::array::from_fn(|tap| &ring[(step + 1 + tap) % WINDOW]);
            for at in (0..groups).map(|group| group * lanes) {
                let mut means = [splat(0.0); 4];
                for (plane, mean) in means.iter_mut().enumerate() {
                    *mean = blur::<S>(
                        &weights,
                        #[inline(always)]
                        |tap| S::f32s::from_slice(simd, &rows[tap][plane].0[at..at + lanes]),
                    );
                }
                let [s, d, ss, dd] = means;
                let var_s = (-s).mul_add(s, ss).max(splat(0.0));
                let var_d = (-d).mul_add(d, dd).max(splat(0.0));
                let mean_s = s + splat(centres.0 as f32);
                let mean_d = d + splat(centres.1 as f32);
                let light = mean_s.mul_add(mean_s, splat(TWICE_C1));
                let shade = mean_d * mean_d;
                let spread = var_s + splat(TWICE_C2);
                let loss = splat(2.0) * light.mul_add(var_d, shade * spread) / ((light + shade) * (spread + var_d));
                let total = &mut losses.0[at..at + lanes];
                (S::f32s::from_slice(simd, total) + loss).store_slice(total);
            }
        }
        losses.0[..self.columns()].iter().map(|&loss| f64::from(loss)).sum()
    }
}
