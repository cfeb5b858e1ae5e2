//! The resize that torchvision's `Resize((256, 256))` gives an image of Pillow 12.3, to the last bit.
//!
//! That is a triangle filter, widened when shrinking, in fixed point: one axis and then the other, rounded after each.
//!
//! Filtering the axes in the other order moves a score by about 2e-5. Shrinking hides fine damage: light grain on a
//! 1024x1024 photo scores 0.0127 as `lpips`, and 0.0001 as `lpips_256`.

use image::RgbaImage;
use rayon::prelude::*;

use crate::picture::Picture;

const SIDE: usize = 256;
const FRACTION_BITS: u32 = 22;

/// The weights of the samples from `first` on.
struct Filter {
    first: usize,
    weights: Vec<u32>,
}

impl Filter {
    fn new(index: usize, len: usize) -> Self {
        let scale = len as f64 / SIDE as f64;
        let centre = (index as f64 + 0.5) * scale;
        let reach = scale.max(1.0);
        let first = (centre - reach + 0.5) as usize;
        let end = len.min((centre + reach + 0.5) as usize);
        let heights = (first..end).map(|at| (1.0 - ((at as f64 - centre + 0.5) / reach).abs()).max(0.0));
        let total: f64 = heights.clone().sum();
        let weights = heights.map(|height| (height / total * f64::from(1 << FRACTION_BITS) + 0.5) as u32);
        Filter { first, weights: weights.collect() }
    }

    /// Over samples that are `step` apart.
    fn apply(&self, samples: &[[u8; 4]], step: usize) -> [u8; 4] {
        let mut sums = [1 << (FRACTION_BITS - 1); 4];
        for (weight, pixel) in self.weights.iter().zip(samples[self.first * step..].iter().step_by(step)) {
            sums = std::array::from_fn(|channel| sums[channel] + weight * u32::from(pixel[channel]));
        }
        sums.map(|sum| (sum >> FRACTION_BITS).min(255) as u8)
    }
}

fn across(pixels: &[[u8; 4]], width: usize) -> Vec<[u8; 4]> {
    let filters: Vec<Filter> = (0..SIDE).map(|index| Filter::new(index, width)).collect();
    pixels.par_chunks(width).flat_map_iter(|row| filters.iter().map(|filter| filter.apply(row, 1))).collect()
}

fn down(pixels: &[[u8; 4]], width: usize) -> Vec<[u8; 4]> {
    let filters = (0..SIDE).into_par_iter().map(|index| Filter::new(index, pixels.len() / width));
    filters.flat_map_iter(|filter| (0..width).map(move |x| filter.apply(&pixels[x..], width))).collect()
}

/// To 256x256, whatever the aspect. Each channel goes its own way, so alpha does not touch the colours.
pub fn resized(picture: &Picture) -> Picture {
    let width = picture.size().0 as usize;
    let height = picture.size().1 as usize;
    // The order shows in the rounding. Pillow goes down first if that sheds over twice as many rows as columns.
    let pixels = if height.saturating_sub(SIDE) > 2 * width.saturating_sub(SIDE) {
        across(&down(picture.rgba(), width), width)
    } else {
        down(&across(picture.rgba(), width), SIDE)
    };
    RgbaImage::from_raw(SIDE as u32, SIDE as u32, pixels.into_flattened()).expect("four bytes a pixel").into()
}
