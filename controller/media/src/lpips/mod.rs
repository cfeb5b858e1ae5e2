//! LPIPS 0.1 on AlexNet.
//!
//! Both pictures flow through the network together, a band of rows at a time, and each step keeps only the rows that
//! its next window needs. Memory therefore does not grow with the picture, and no row is computed twice.

mod convolution;
mod resize;
mod scheme;
mod weights;

use fearless_simd::Level;
use rayon::prelude::*;

use self::convolution::Convolution;
pub use self::resize::resized;
pub use self::weights::Weights;
use crate::picture::Picture;

/// A shorter side leaves nothing after the second pooling.
pub const MIN_SIDE: u32 = 31;
/// Bounds the time, which is proportional to the area.
pub const MAX_SIDE: u32 = 8192;
const BAND_PIXELS: usize = 256 << 10;
const SHIFT: [f32; 3] = [-0.030, -0.088, -0.188];
const SCALE: [f32; 3] = [0.458, 0.448, 0.450];

#[derive(Clone, Copy)]
struct Shape {
    inputs: usize,
    outputs: usize,
    kernel: usize,
    stride: usize,
    padding: usize,
    /// Whether a 3x3 max pool of stride 2 follows.
    pooled: bool,
}

const ALEXNET: [Shape; 5] = [
    Shape { inputs: 3, outputs: 64, kernel: 11, stride: 4, padding: 2, pooled: true },
    Shape { inputs: 64, outputs: 192, kernel: 5, stride: 1, padding: 2, pooled: true },
    Shape { inputs: 192, outputs: 384, kernel: 3, stride: 1, padding: 1, pooled: false },
    Shape { inputs: 384, outputs: 256, kernel: 3, stride: 1, padding: 1, pooled: false },
    Shape { inputs: 256, outputs: 256, kernel: 3, stride: 1, padding: 1, pooled: false },
];

/// How many windows fit along a side.
fn windows(len: usize, kernel: usize, stride: usize) -> usize {
    len.checked_sub(kernel).map_or(0, |spare| spare / stride + 1)
}

struct Pool {
    width: usize,
    /// Values at one position, of both pictures.
    depth: usize,
    waiting: Vec<f32>,
}

impl Pool {
    /// Takes the rows in `band`, and leaves there the pooled rows that they complete.
    fn advance(&mut self, band: &mut Vec<f32>) {
        let depth = self.depth;
        let line = self.width * self.depth;
        let pooled_line = windows(self.width, 3, 2) * self.depth;
        self.waiting.extend_from_slice(band);
        let rows = windows(self.waiting.len() / line, 3, 2);
        band.resize(rows * pooled_line, 0.0);
        band.par_chunks_mut(pooled_line).enumerate().for_each(|(y, row)| {
            // Nothing is negative after a ReLU.
            row.fill(0.0);
            for (x, largest) in row.chunks_mut(depth).enumerate() {
                for tap in 0..9 {
                    let values = &self.waiting[(2 * y + tap / 3) * line + (2 * x + tap % 3) * depth..][..depth];
                    for (a, &b) in largest.iter_mut().zip(values) {
                        *a = if b > *a { b } else { *a };
                    }
                }
            }
        });
        self.waiting.drain(..2 * rows * line);
    }
}

/// `None` if a side is under [`MIN_SIDE`] or over [`MAX_SIDE`]. Alpha is dropped.
pub fn lpips(weights: &Weights, a: &Picture, b: &Picture) -> Option<f64> {
    assert_eq!(a.size(), b.size(), "the caller refuses pictures of different sizes");
    let (width, height) = a.size();
    let band_rows = BAND_PIXELS.div_ceil(width as usize);
    [width, height]
        .iter()
        .all(|side| (MIN_SIDE..=MAX_SIDE).contains(side))
        .then(|| in_bands(Level::new(), weights, a, b, band_rows))
}

fn in_bands(level: Level, weights: &Weights, a: &Picture, b: &Picture, band_rows: usize) -> f64 {
    if a.rgba().iter().zip(b.rgba()).all(|(a, b)| a[..3] == b[..3]) {
        return 0.0;
    }
    let mut width = a.size().0 as usize;
    let bands = a.rgba().chunks(band_rows * width).zip(b.rgba().chunks(band_rows * width));
    let mut steps = Vec::new();
    for layer in &weights.layers {
        let convolution = Convolution::new(level, layer, width);
        width = convolution.output_width();
        let pool = layer.shape.pooled.then(|| Pool { width, depth: 2 * layer.shape.outputs, waiting: Vec::new() });
        width = if pool.is_some() { windows(width, 3, 2) } else { width };
        steps.push((convolution, pool));
    }
    let scaled: [[f32; 256]; 3] = std::array::from_fn(|channel| {
        std::array::from_fn(|level| (level as f32 / 127.5 - 1.0 - SHIFT[channel]) / SCALE[channel])
    });
    let count = bands.len();
    let mut band = Vec::new();
    for (index, (a, b)) in bands.enumerate() {
        band.resize(6 * a.len(), 0.0);
        band.as_chunks_mut().0.par_iter_mut().zip(a).zip(b).for_each(|((values, a), b)| {
            *values = std::array::from_fn::<_, 6, _>(|at| scaled[at % 3][usize::from([a, b][at / 3][at % 3])]);
        });
        for (convolution, pool) in &mut steps {
            convolution.advance(&mut band, index + 1 == count);
            if let Some(pool) = pool {
                pool.advance(&mut band);
            }
        }
    }
    steps.iter().map(|(convolution, _)| convolution.mean_distance()).sum()
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;
    use image::{Rgba, RgbaImage};

    use super::*;

    fn noise(rng: &mut Rng, width: u32, height: u32) -> Picture {
        RgbaImage::from_fn(width, height, |_, _| Rgba(rng.u32(..).to_le_bytes())).into()
    }

    #[test]
    fn the_result_depends_on_neither_the_bands_nor_the_instruction_set() {
        let weights = Weights::parse(&weights::tests::file(|_, _| {})).unwrap();
        let mut rng = Rng::with_seed(1);
        for (width, height) in [(31, 31), (47, 130), (101, 66)] {
            let a = noise(&mut rng, width, height);
            let b = noise(&mut rng, width, height);
            let whole = lpips(&weights, &a, &b).unwrap();
            assert!(whole > 0.01, "{whole}");
            for (level, rows) in [(Level::new(), 1), (Level::new(), 7), (Level::baseline(), 32)] {
                let banded = in_bands(level, &weights, &a, &b, rows);
                assert!((banded - whole).abs() < 1e-6, "{width}x{height} by {rows} rows: {banded} is not {whole}");
            }
        }
    }

    #[test]
    fn sides_outside_the_limits_are_not_measured() {
        let weights = Weights::parse(&weights::tests::file(|_, _| {})).unwrap();
        let scores = [(30, 31), (31, 30), (31, 31), (MAX_SIDE, 31), (31, MAX_SIDE + 1)].map(|(width, height)| {
            let picture = RgbaImage::new(width, height).into();
            lpips(&weights, &picture, &picture)
        });
        assert_eq!(scores, [None, None, Some(0.0), Some(0.0), None]);
    }
}
