//! Finds a tile that was never decoded, or that NaN turned black.
//!
//! Letterboxes, screenshots and a collage's empty place pass. So does black that is off the lattice or spans the
//! picture.

use std::ops::Range;

use super::{CELL, View, distance};
use crate::statistics::{mean, share};

const MIN_SIDE: usize = 2 * CELL;
/// The most that the channels of a black pixel add up to.
const BLACK: i32 = 6;

/// Whether a picture with fine detail comes right up to the hole in the column `x`, and goes on past its corners.
/// In a collage, the hole's border goes on as one between pictures. `inside` is the hole's own column next to `x`.
fn is_cut_off(view: View, x: usize, inside: usize, rows: Range<usize>) -> bool {
    let is_lit = share(rows.clone().map(|y| view.light(x, y) > 4 * BLACK)) > 0.7;
    let has_detail = share(rows.clone().skip(1).map(|y| view.rgb(x, y) != view.rgb(x, y - 1))) > 0.4;
    let above = rows.start.saturating_sub(2 * MIN_SIDE)..rows.start;
    let beyond = above.chain(rows.end..view.height.min(rows.end + 2 * MIN_SIDE));
    let step = |a: usize, b: usize| mean(beyond.clone().map(|y| distance(view.rgb(a, y), view.rgb(b, y))));
    is_lit && has_detail && step(x, inside) < 2.0 * step(x, 2 * x - inside) + 1.0
}

/// Whether the hole cuts a picture off, for each of its left and right sides that lies within the frame.
fn sides(view: View, columns: &Range<usize>, rows: &Range<usize>) -> Vec<bool> {
    let mut sides = Vec::new();
    if columns.start > 0 {
        sides.push(is_cut_off(view, columns.start - 1, columns.start, rows.clone()));
    }
    if columns.end + 1 < view.width {
        sides.push(is_cut_off(view, columns.end, columns.end - 1, rows.clone()));
    }
    sides
}

pub fn black_tile(view: View) -> Option<String> {
    let is_black = |x: usize, y: usize| view.light(x, y) <= BLACK;
    for top in (0..=view.height - MIN_SIDE).step_by(CELL) {
        for left in (0..=view.width - MIN_SIDE).step_by(CELL) {
            let is_a_corner = is_black(left, top)
                && (left == 0 || !is_black(left - 1, top + CELL / 2))
                && (top == 0 || !is_black(left + CELL / 2, top - 1));
            if !is_a_corner {
                continue;
            }
            let width = (left..view.width).take_while(|&x| is_black(x, top + CELL / 2)).count();
            let height = (top..view.height).take_while(|&y| is_black(left + CELL / 2, y)).count();
            // A letterbox spans the picture, and a bar that hides a name is long and thin.
            let is_a_tile = [width, height].iter().all(|side| *side >= MIN_SIDE && side % CELL == 0)
                && width < view.width
                && height < view.height
                && width.max(height) <= 2 * width.min(height);
            if !is_a_tile {
                continue;
            }
            let columns = left..left + width;
            let rows = top..top + height;
            let sides = [sides(view, &columns, &rows), sides(view.transposed(), &rows, &columns)].concat();
            if share(sides) > 0.7 && rows.into_iter().all(|y| columns.clone().all(|x| is_black(x, y))) {
                return Some(format!("has a black tile of {width}x{height} pixels at {left},{top}"));
            }
        }
    }
    None
}
