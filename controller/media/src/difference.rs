//! Sample-by-sample differences between two pictures of one size.

use fearless_simd::{Level, dispatch};
use rayon::prelude::*;

use crate::Channels;
use crate::picture::Picture;

/// Few enough pixels that their squared errors fit a `u32`.
const BLOCK: usize = 16 << 10;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Difference {
    /// On the scale of 0 to 255, over the chosen channels.
    pub mse: f64,
    pub max_abs_diff: u8,
    /// The mean difference in alpha over 255, whichever channels were chosen.
    pub alpha_mae: f64,
}

#[derive(Clone, Copy, Default)]
struct Sums {
    squared: u64,
    largest: u32,
    alpha: u64,
}

#[inline(always)]
fn block(a: &[[u8; 4]], b: &[[u8; 4]], with_alpha: u32) -> Sums {
    let mut squared = 0u32;
    let mut largest = 0u32;
    let mut alpha = 0u32;
    for (a, b) in a.iter().zip(b) {
        let a = u32::from_le_bytes(*a);
        let b = u32::from_le_bytes(*b);
        let gap = |shift: u32| (a >> shift & 255).abs_diff(b >> shift & 255);
        let red = gap(0);
        let green = gap(8);
        let blue = gap(16);
        let fourth = gap(24) * with_alpha;
        squared += red * red + green * green + blue * blue + fourth * fourth;
        largest = largest.max(red.max(green).max(blue.max(fourth)));
        alpha += gap(24);
    }
    Sums { squared: squared.into(), largest, alpha: alpha.into() }
}

pub fn difference(a: &Picture, b: &Picture, channels: Channels) -> Difference {
    assert_eq!(a.size(), b.size(), "the caller refuses pictures of different sizes");
    let level = Level::new();
    let with_alpha = u32::from(channels == Channels::Rgba);
    let blocks = a.rgba().par_chunks(BLOCK).zip(b.rgba().par_chunks(BLOCK));
    let sums = blocks.map(|(a, b)| dispatch!(level, _simd => block(a, b, with_alpha))).reduce(Sums::default, |x, y| {
        Sums { squared: x.squared + y.squared, largest: x.largest.max(y.largest), alpha: x.alpha + y.alpha }
    });
    let pixels = a.rgba().len() as f64;
    Difference {
        mse: sums.squared as f64 / (pixels * channels.count() as f64),
        max_abs_diff: sums.largest as u8,
        alpha_mae: sums.alpha as f64 / pixels / 255.0,
    }
}
