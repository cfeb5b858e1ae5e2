//! One layer: a convolution and ReLU of both pictures, and the distance between the results.
//!
//! Channels lie innermost, so one row of a kernel meets one unbroken run of the input and nothing has to be unfolded.

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch};
use rayon::prelude::*;

use super::weights::{Layer, PANEL};
use super::{Shape, windows};

/// Six results of two vectors each, two of weights and one input fill 15 of AVX2's 16 registers.
const TILE: usize = 6;
/// Results in one task, each of which uses a panel of weights while that is in the cache.
const TASK: usize = 12 * TILE;

pub struct Convolution<'a> {
    level: Level,
    layer: &'a Layer,
    width: usize,
    /// Each row is the first picture's, padded, and then the second's.
    waiting: Vec<f32>,
    distance: f64,
    positions: usize,
}

impl<'a> Convolution<'a> {
    pub fn new(level: Level, layer: &'a Layer, width: usize) -> Self {
        let mut new = Convolution { level, layer, width, waiting: Vec::new(), distance: 0.0, positions: 0 };
        new.waiting.resize(layer.shape.padding * new.line(), 0.0);
        new
    }

    /// The length of a waiting row.
    fn line(&self) -> usize {
        2 * (self.width + 2 * self.layer.shape.padding) * self.layer.shape.inputs
    }

    pub fn output_width(&self) -> usize {
        let Shape { kernel, stride, padding, .. } = self.layer.shape;
        windows(self.width + 2 * padding, kernel, stride)
    }

    pub fn mean_distance(&self) -> f64 {
        self.distance / self.positions as f64
    }

    /// Takes the rows in `band`, and leaves there the rows that they complete. A band is ordered by row, column,
    /// picture and channel.
    pub fn advance(&mut self, band: &mut Vec<f32>, last: bool) {
        let Shape { inputs, outputs, kernel, stride, padding, .. } = self.layer.shape;
        let (line, held, band_line) = (self.line(), self.waiting.len(), 2 * self.width * inputs);
        self.waiting.resize(held + (band.len() / band_line + usize::from(last) * padding) * line, 0.0);
        self.waiting[held..].par_chunks_mut(line).zip(band.par_chunks(band_line)).for_each(|(row, values)| {
            for (picture, half) in row.chunks_mut(line / 2).enumerate() {
                for (to, both) in half.chunks_exact_mut(inputs).skip(padding).zip(values.chunks_exact(2 * inputs)) {
                    to.copy_from_slice(&both[picture * inputs..][..inputs]);
                }
            }
        });

        let rows = windows(self.waiting.len() / line, kernel, stride);
        band.resize(rows * self.output_width() * 2 * outputs, 0.0);
        let tasks = band.par_chunks_mut(TASK * outputs).enumerate();
        // Collected before it is summed, so that the result does not depend on the number of threads.
        let distances: Vec<f64> =
            tasks.map(|(task, results)| dispatch!(self.level, simd => self.task(simd, task * TASK, results))).collect();
        self.distance += distances.iter().sum::<f64>();
        self.positions += rows * self.output_width();
        self.waiting.drain(..rows * stride * line);
    }

    /// Fills in results from number `first` on, and gives the sum of their distances.
    #[inline(always)]
    fn task<S: Simd>(&self, simd: S, first: usize, results: &mut [f32]) -> f64 {
        let Shape { inputs, outputs, kernel, stride, .. } = self.layer.shape;
        let (lanes, line, width, run) = (S::f32s::LEN, self.line(), self.output_width(), kernel * inputs);
        // A last tile that is short repeats its last result.
        let corners: [usize; TASK] = std::array::from_fn(|index| {
            let result = first + index.min(results.len() / outputs - 1);
            let (y, x, picture) = (result / 2 / width, result / 2 % width, result % 2);
            y * stride * line + picture * line / 2 + x * stride * inputs
        });
        for channel in (0..outputs).step_by(2 * lanes) {
            let channels = [channel, channel + lanes];
            let load = |at: usize| S::f32s::from_slice(simd, &self.layer.bias[at..at + lanes]);
            let biases = [load(channels[0]), load(channels[1])];
            for (corners, results) in corners.as_chunks::<TILE>().0.iter().zip(results.chunks_mut(TILE * outputs)) {
                let mut sums = [biases; TILE];
                for row in 0..kernel {
                    let panel = |at: usize| &self.layer.panels[(at / PANEL * kernel + row) * run..][..run];
                    let (left, right) = (panel(channels[0]), panel(channels[1]));
                    let mut values = [&self.waiting[..run]; TILE];
                    for (values, corner) in values.iter_mut().zip(corners) {
                        *values = &self.waiting[corner + row * line..][..run];
                    }
                    // Each is a multiple of `lanes`; the mask tells the compiler that it stays inside a panel.
                    let within = [channels[0] & (PANEL - lanes), channels[1] & (PANEL - lanes)];
                    for tap in 0..run {
                        let left = S::f32s::from_slice(simd, &left[tap].0[within[0]..][..lanes]);
                        let right = S::f32s::from_slice(simd, &right[tap].0[within[1]..][..lanes]);
                        for index in 0..TILE {
                            let value = S::f32s::splat(simd, values[index][tap]);
                            sums[index] = [value.mul_add(left, sums[index][0]), value.mul_add(right, sums[index][1])];
                        }
                    }
                }
                for (result, sums) in results.chunks_exact_mut(outputs).zip(sums) {
                    for (at, sum) in channels.into_iter().zip(sums) {
                        sum.max(S::f32s::splat(simd, 0.0)).store_slice(&mut result[at..at + lanes]);
                    }
                }
            }
        }
        let mut total = 0.0;
        for both in results.chunks_exact(2 * outputs) {
            total += f64::from(distance(&both[..outputs], &both[outputs..], &self.layer.head));
        }
        total
    }
}

/// Sums in 16 separate lanes, which the compiler may then put in vectors.
#[inline(always)]
fn sum(a: &[f32], b: &[f32], c: &[f32], term: impl Fn(f32, f32, f32) -> f32) -> f32 {
    let mut sums = [0.0; 16];
    for ((a, b), c) in a.as_chunks::<16>().0.iter().zip(b.as_chunks::<16>().0).zip(c.as_chunks::<16>().0) {
        for lane in 0..16 {
            sums[lane] += term(a[lane], b[lane], c[lane]);
        }
    }
    sums.iter().sum()
}

/// The weighted squared distance between two vectors, each scaled to length 1.
#[inline(always)]
fn distance(a: &[f32], b: &[f32], head: &[f32]) -> f32 {
    let scale_a = 1.0 / (sum(a, a, a, |a, _, _| a * a).sqrt() + 1e-10);
    let scale_b = 1.0 / (sum(b, b, b, |b, _, _| b * b).sqrt() + 1e-10);
    sum(a, b, head, |a, b, weight| (a * scale_a - b * scale_b).powi(2) * weight)
}
