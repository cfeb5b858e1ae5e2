//! The arithmetic of ffmpeg's `psnr` and `ssim` filters, on one frame.
//!
//! The figures are the `average` of `psnr` and the `All` of `ssim`, and agree with `ffmpeg -cpuflags 0` to six
//! decimals. At some widths the x86 SIMD code of ffmpeg 5.1 reports an SSIM about 0.002 higher.

use fearless_simd::{Level, dispatch};

use super::Layout;

/// ffmpeg's constants, which are scaled for sums over 64 samples.
const C1: i32 = 416;
const C2: i32 = 235_963;

pub fn squared_error(a: &[u8], b: &[u8]) -> u64 {
    // Few enough samples that their squared errors fit a `u32`.
    let blocks = a.chunks(64 << 10).zip(b.chunks(64 << 10));
    let squares = |a: &[u8], b: &[u8]| a.iter().zip(b).map(|(a, b)| u32::from(a.abs_diff(*b)).pow(2)).sum::<u32>();
    blocks.map(|(a, b)| u64::from(squares(a, b))).sum()
}

/// Each plane counts by its number of samples. `None` if one is too small for a window.
pub fn ssim(layout: &Layout, a: &[u8], b: &[u8]) -> Option<f64> {
    let level = Level::new();
    let mut start = 0;
    let mut total = 0.0;
    for (width, height) in layout.planes() {
        let plane = start..start + width * height;
        total +=
            plane.len() as f64 * dispatch!(level, _simd => plane_ssim(&a[plane.clone()], &b[plane.clone()], width))?;
        start = plane.end;
    }
    Some(total / start as f64)
}

/// Σx, Σy, Σx² + Σy² and Σxy of each 4x4 block in four rows.
#[inline(always)]
fn block_sums(a: &[u8], b: &[u8], width: usize, sums: &mut [Vec<i32>; 4]) {
    for sums in sums.iter_mut() {
        sums.fill(0);
    }
    let [xs, ys, squares, products] = sums;
    for (a, b) in a.chunks(width).zip(b.chunks(width)) {
        let blocks = xs.iter_mut().zip(ys.iter_mut()).zip(squares.iter_mut().zip(products.iter_mut()));
        for (((xs, ys), (squares, products)), (a, b)) in blocks.zip(a.as_chunks().0.iter().zip(b.as_chunks().0)) {
            let a = i32::from_le_bytes(*a);
            let b = i32::from_le_bytes(*b);
            for shift in [0, 8, 16, 24] {
                let x = a >> shift & 255;
                let y = b >> shift & 255;
                *xs += x;
                *ys += y;
                *squares += x * x + y * y;
                *products += x * y;
            }
        }
    }
}

/// The mean over 8x8 windows, 4 samples apart, each of which is four blocks.
#[inline(always)]
fn plane_ssim(a: &[u8], b: &[u8], width: usize) -> Option<f64> {
    let across = (width / 4).saturating_sub(1);
    let down = (a.len() / width / 4).saturating_sub(1);
    let [mut above, mut below] = [(); 2].map(|()| [(); 4].map(|()| vec![0; width / 4]));
    let mut total = 0.0;
    for (row, (a, b)) in a.chunks_exact(4 * width).zip(b.chunks_exact(4 * width)).enumerate() {
        std::mem::swap(&mut above, &mut below);
        block_sums(a, b, width, &mut below);
        if row == 0 {
            continue;
        }
        for at in 0..across {
            let window = |sum: usize| above[sum][at] + above[sum][at + 1] + below[sum][at] + below[sum][at + 1];
            let x = window(0);
            let y = window(1);
            let squares = window(2);
            let products = window(3);
            total += f64::from(2 * x * y + C1) * f64::from(2 * (64 * products - x * y) + C2)
                / (f64::from(x * x + y * y + C1) * f64::from(64 * squares - x * x - y * y + C2));
        }
    }
    (across * down > 0).then(|| total / (across * down) as f64)
}
