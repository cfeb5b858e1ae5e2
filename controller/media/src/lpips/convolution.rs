//! One layer: a convolution and ReLU of both pictures, and the distance between the results.
//!
//! Channels lie innermost, so one row of a kernel meets one unbroken run of the input and nothing has to be unfolded.

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch};
use rayon::prelude::*;

use super::weights::{Layer, PANEL, Tap};
use super::{Shape, windows};

/// Six results of two vectors each, two of weights and one input fill 15 of AVX2's 16 registers.
const TILE: usize = 6;
/// Columns in one task, each of which uses a panel of weights while that is in the cache.
const SPAN: usize = 11 * TILE / 2;

/// A span of one block of rows, for both pictures.
struct Task<'a> {
    /// Where its input begins among the waiting rows.
    top: usize,
    left: usize,
    results: Vec<&'a mut [f32]>,
}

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
        let line = self.line();
        let held = self.waiting.len();
        let band_line = 2 * self.width * inputs;
        self.waiting.resize(held + (band.len() / band_line + usize::from(last) * padding) * line, 0.0);
        self.waiting[held..].par_chunks_mut(line).zip(band.par_chunks(band_line)).for_each(|(row, values)| {
            for (picture, half) in row.chunks_mut(line / 2).enumerate() {
                for (to, both) in half.chunks_exact_mut(inputs).skip(padding).zip(values.chunks_exact(2 * inputs)) {
                    to.copy_from_slice(&both[picture * inputs..][..inputs]);
                }
            }
        });

        let ready = windows(self.waiting.len() / line, kernel, stride);
        let together = self.layer.scheme.rows;
        let rows = if last { ready } else { ready - ready % together };
        if last {
            // The last block may lack rows, whose results are not kept.
            self.waiting.resize(self.waiting.len() + (together - 1) * line, 0.0);
        }
        let row_len = self.output_width() * 2 * outputs;
        band.resize(rows * row_len, 0.0);
        let mut tasks = Vec::new();
        for (index, block) in band.chunks_mut(together * row_len).enumerate() {
            let mut spans: Vec<_> = block.chunks_mut(row_len).map(|row| row.chunks_mut(SPAN * 2 * outputs)).collect();
            for left in (0..self.output_width()).step_by(SPAN) {
                let results = spans.iter_mut().filter_map(Iterator::next).collect();
                tasks.push(Task { top: index * together * stride, left: left * stride, results });
            }
        }
        // Collected before it is summed, so that the result does not depend on the number of threads.
        let distances: Vec<f64> =
            tasks.par_iter_mut().map(|task| dispatch!(self.level, simd => self.carry_out(simd, task))).collect();
        self.distance += distances.iter().sum::<f64>();
        self.positions += rows * self.output_width();
        self.waiting.drain(..rows * stride * line);
    }

    /// Fills in the task's results, and gives the sum of their distances.
    #[inline(always)]
    fn carry_out<S: Simd>(&self, simd: S, task: &mut Task) -> f64 {
        let Shape { inputs, outputs, kernel, stride, .. } = self.layer.shape;
        let line = self.line();
        let columns = task.results[0].len() / (2 * outputs);
        let reach = ((columns - 1) * stride + kernel) * inputs;
        // A last tile that is short repeats its last result.
        let corners: [usize; 2 * SPAN] = std::array::from_fn(|index| {
            let result = index.min(2 * columns - 1);
            result % 2 * reach + result / 2 * stride * inputs
        });
        for result in task.results.iter_mut().flat_map(|row| row.chunks_exact_mut(outputs)) {
            result.copy_from_slice(&self.layer.bias);
        }
        let mut mixed = vec![0.0; 2 * reach];
        let terms = &self.layer.scheme.terms;
        for (term, panels) in terms.iter().zip(self.layer.panels.chunks(self.layer.panels.len() / terms.len())) {
            mixed.fill(0.0);
            for (row, &factor) in term.inputs.iter().enumerate().filter(|(_, factor)| **factor != 0.0) {
                for (picture, mixed) in mixed.chunks_exact_mut(reach).enumerate() {
                    let values = &self.waiting[(task.top + row) * line + picture * line / 2 + task.left * inputs..];
                    for (mixed, value) in mixed.iter_mut().zip(values) {
                        *mixed += factor * value;
                    }
                }
            }
            self.add_term(simd, &mixed, &corners, panels, &term.outputs, &mut task.results);
        }
        let mut total = 0.0;
        for both in task.results.iter_mut().flat_map(|row| row.chunks_exact_mut(2 * outputs)) {
            for value in both.iter_mut() {
                *value = if *value > 0.0 { *value } else { 0.0 };
            }
            total += f64::from(distance(&both[..outputs], &both[outputs..], &self.layer.head));
        }
        total
    }

    /// Convolves one mixed row, whose windows start at `corners`, and adds each row of results its share.
    #[inline(always)]
    fn add_term<S: Simd>(
        &self,
        simd: S,
        mixed: &[f32],
        corners: &[usize],
        panels: &[Tap],
        shares: &[f32],
        results: &mut [&mut [f32]],
    ) {
        let Shape { inputs, outputs, kernel, .. } = self.layer.shape;
        let lanes = S::f32s::LEN;
        let run = kernel * inputs;
        let count = results[0].len() / outputs;
        for channel in (0..outputs).step_by(2 * lanes) {
            let left = &panels[channel / PANEL * run..][..run];
            let right = &panels[(channel + lanes) / PANEL * run..][..run];
            for (first, corners) in (0..count).step_by(TILE).zip(corners.as_chunks::<TILE>().0) {
                let sums = products(simd, mixed, corners, [left, right], channel);
                for (row, &share) in results.iter_mut().zip(shares).filter(|(_, share)| **share != 0.0) {
                    for (result, sums) in row[first * outputs..].chunks_exact_mut(outputs).zip(sums) {
                        for (place, sum) in result[channel..][..2 * lanes].chunks_exact_mut(lanes).zip(sums) {
                            sum.mul_add(S::f32s::splat(simd, share), S::f32s::from_slice(simd, place))
                                .store_slice(place);
                        }
                    }
                }
            }
        }
    }
}

/// Each window of `mixed` times the weights of two vectors of channels, from `channel` on.
/// It is compiled by itself, so that the sums stay in registers.
#[inline(never)]
fn products<S: Simd>(
    simd: S,
    mixed: &[f32],
    corners: &[usize; TILE],
    [left, right]: [&[Tap]; 2],
    channel: usize,
) -> [[S::f32s; 2]; TILE] {
    simd.vectorize(
        #[inline(always)]
        || {
            let lanes = S::f32s::LEN;
            let run = left.len();
            // Each is a multiple of `lanes`; the mask tells the compiler that it stays inside a panel.
            let within = [channel & (PANEL - lanes), (channel + lanes) & (PANEL - lanes)];
            let right = &right[..run];
            let mut values = [&mixed[..run]; TILE];
            for (values, &corner) in values.iter_mut().zip(corners) {
                *values = &mixed[corner..][..run];
            }
            let mut sums = [[S::f32s::splat(simd, 0.0); 2]; TILE];
            for tap in 0..run {
                let left = S::f32s::from_slice(simd, &left[tap].0[within[0]..][..lanes]);
                let right = S::f32s::from_slice(simd, &right[tap].0[within[1]..][..lanes]);
                for index in 0..TILE {
                    let value = S::f32s::splat(simd, values[index][tap]);
                    sums[index] = [value.mul_add(left, sums[index][0]), value.mul_add(right, sums[index][1])];
                }
            }
            sums
        },
    )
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
