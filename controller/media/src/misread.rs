//! Finds a picture whose numbers were right, but were read in the wrong order or overflowed their byte.

use crate::lattice::{View, distance};
use crate::picture::Picture;
use crate::statistics::{mean, share, spread};

const MIN_SIDE: usize = 64;
/// Places that are read along each side.
const READ: usize = 48;
/// The most by which a wrong stride is off, in bytes.
const MAX_SLIP: isize = 192;
/// Rows over which a slope is followed, to tell a sheared picture from stripes.
const FAR: isize = 7;

/// Describes the first fault that it finds.
pub fn fault(picture: &Picture) -> Option<String> {
    let view = View::of(picture);
    if view.width.min(view.height) < MIN_SIDE {
        return None;
    }
    [planes_as_pixels, pixels_as_planes, wrong_stride, wrapped].into_iter().find_map(|rule| rule(view))
}

/// Places in the upper half, which leave room for any offset that the rules try.
fn places(view: View) -> impl Iterator<Item = (usize, usize)> {
    spread(1..view.height / 2, READ).flat_map(move |y| spread(1..view.width - 3, READ).map(move |x| (x, y)))
}

/// The mean difference between the picture's bytes and those that come some rows and bytes later.
fn mismatch(view: View, rows: isize, bytes: isize) -> f32 {
    let offset = rows * 3 * view.width as isize + bytes;
    let byte = |at: usize| view.rgb(at / 3 % view.width, at / 3 / view.width % view.height)[at % 3];
    mean(places(view).map(|(x, y)| {
        let at = 3 * (y * view.width + x) + (x + y) % 3;
        (byte(at) - byte(at.saturating_add_signed(offset))).abs() as f32
    }))
}

/// Each row then holds three rows of one plane, and a pixel's channels are three neighbours.
fn planes_as_pixels(view: View) -> Option<String> {
    let fringes = mean(places(view).filter_map(|(x, y)| {
        let [red, _, blue] = view.rgb(x, y);
        let slope = view.light(x + 1, y) - view.light(x - 1, y);
        (slope.abs() > 9).then(|| ((blue - red) * slope).signum() as f32)
    }));
    let is_thrice = mismatch(view, 0, view.width as isize) < 0.8 * mismatch(view, 1, 0);
    (is_thrice && fringes > 0.3).then(|| "is nine grey copies of itself, as when planes are read as pixels".into())
}

/// Each row of a channel then holds a third of a row, with red, green and blue by turns.
fn pixels_as_planes(view: View) -> Option<String> {
    let is_in_thirds = mismatch(view, 3, 0) < 0.5 * mismatch(view, 1, 0);
    // The channels come from different parts of the picture, while scan lines darken them all alike.
    let channels_agree = mean(places(view).map(|(x, y)| {
        let [here, below] = [y, y + 3].map(|y| view.rgb(x, y));
        ((here[0] - below[0]) * (here[2] - below[2])).signum() as f32
    }));
    let is_detailed = mismatch(view, 3, 0) > 1.0 && mismatch(view, 3 * 6, 0) > 1.5 * mismatch(view, 3, 0);
    (is_in_thirds && is_detailed && channels_agree.abs() < 0.2)
        .then(|| "matches itself three rows on, as when pixels are read as planes".into())
}

/// Each row then slips against the last by one amount, and what leaves on one side comes back on the other.
fn wrong_stride(view: View) -> Option<String> {
    let sides = |down: usize| {
        let rows = spread(0..view.height, 4 * READ);
        mean(rows.map(|y| distance(view.rgb(view.width - 1, y), view.rgb(0, (y + down) % view.height))))
    };
    let joint = sides(0).min(sides(1));
    if joint >= 0.6 * sides(view.height / 3) {
        return None;
    }
    let slips = (-MAX_SLIP..=MAX_SLIP).map(|slip| (slip, mismatch(view, 1, slip)));
    let (slip, least) = slips.min_by(|a, b| a.1.total_cmp(&b.1))?;
    let is_sheared =
        joint < 2.0 * least && least < 0.8 * mismatch(view, 1, 0) && least < 0.8 * mismatch(view, 1, -slip);
    // Stripes stay the same along their slope, and a picture does not.
    let changes = mismatch(view, FAR, FAR * slip) > (1.5 * least + 1.0).max(0.5 * mismatch(view, 0, 3 * FAR));
    (is_sheared && changes).then(|| format!("has a wrong stride: each row slips by {slip} bytes against the last"))
}

/// A smooth slope that passes 255 goes on from 0. A drawn edge ends at the limit, or leaves a gap to it.
fn wrapped(view: View) -> Option<String> {
    let mut read = 0;
    let mut wraps = Vec::new();
    for y in spread(0..view.height, 2 * READ) {
        let row: Vec<[i32; 3]> = (0..view.width).map(|x| view.rgb(x, y)).collect();
        for pixels in row.windows(6) {
            read += 1;
            for channel in (0..3).filter(|&channel| (pixels[3][channel] - pixels[2][channel]).abs() > 200) {
                let mut levels: [i32; 6] = std::array::from_fn(|index| pixels[index][channel]);
                if levels[2] < levels[3] {
                    levels.reverse();
                }
                let [far_high, _, high, low, _, far_low] = levels;
                let step = low + 256 - high;
                let slope = (high - far_high).min(far_low - low);
                let is_clipped = high == 255 && low == 0;
                wraps.push(!is_clipped && slope >= 2 && far_high > 128 && far_low < 128 && step <= 2 * slope);
            }
        }
    }
    let count = wraps.iter().filter(|wraps| **wraps).count();
    (count >= 40 && 500 * count >= read && share(wraps) > 0.15)
        .then(|| "has values that wrap around: its slopes pass 255 and go on from 0".into())
}
