//! Finds seams and grids: a regular pattern of steps, behind which one picture goes on.

use std::collections::HashSet;

use super::{CELL, View};
use crate::statistics::{correlation, mean, median, percentile, share, spread};

/// The smallest tile with seams, and the length of seam that is judged as one.
const MIN_TILE: usize = 32;
/// Tiles that differ by more levels are meant to, as a chessboard's are.
const MAX_OFFSET: f32 = 30.0;
/// The period of a grid. It takes in those of 8 pixels.
const PERIOD: usize = 16;
/// Stretches that are read along a line, and periods along each side.
const READ: usize = 16;

/// The first row of each stretch that is read.
fn stretches(view: View) -> impl Iterator<Item = usize> + Clone {
    spread(0..view.height / MIN_TILE, READ).map(|index| index * MIN_TILE)
}

/// From 0 to 1: how steadily each stretch of the border on the left of a column steps one way.
fn steadiness(view: View, x: usize) -> f32 {
    mean(stretches(view).map(|top| {
        let mut signs = [0; 3];
        for y in top..top + MIN_TILE {
            let [a, b, c, d] = [x - 2, x - 1, x, x + 1].map(|x| view.rgb(x, y));
            for (channel, sum) in signs.iter_mut().enumerate() {
                // The step is taken less the slope beside it, and one level of it may be rounding.
                *sum += ((3 * (c[channel] - b[channel]) - (d[channel] - a[channel])) / 3).signum();
            }
        }
        mean(signs.map(|sum| sum.abs() as f32 / MIN_TILE as f32))
    }))
}

/// Whether one picture goes on across these borders. The shading of drawn tiles also agrees with that of other rows.
fn goes_on_across(view: View, borders: impl Iterator<Item = usize>) -> bool {
    let strip = |x: usize, top: usize| Vec::from_iter((top + 2..top + MIN_TILE - 2).map(|y| view.light(x, y) as f32));
    let mut likeness = Vec::new();
    let mut likeness_of_others = Vec::new();
    let mut offsets = Vec::new();
    for x in borders {
        for (top, other_top) in stretches(view).zip(stretches(view).cycle().skip(1)) {
            let left = strip(x - 1, top);
            let right = strip(x + 1, top);
            likeness.push(correlation(&left, &right));
            likeness_of_others.push(correlation(&left, &strip(x + 1, other_top)).abs());
            offsets.push((mean(left) - mean(right)).abs() / 3.0);
        }
    }
    // Smooth stretches agree by chance now and then, so nearly all have to.
    percentile(&likeness, 0.25) > 0.2
        && median(likeness) > (median(likeness_of_others) + 0.15).max(0.5)
        && median(offsets) < MAX_OFFSET
}

/// The widths of the tiles that the columns show seams between.
fn tile_widths(view: View) -> Vec<usize> {
    let lines: Vec<f32> = (1..view.width / CELL).map(|index| steadiness(view, index * CELL)).collect();
    let has_seams = |side: &usize| {
        let borders = (*side..(lines.len() - 1) * CELL).step_by(*side);
        let beside = |cells: isize| median(borders.clone().map(|x| lines[(x / CELL - 1).wrapping_add_signed(cells)]));
        // JPEG has its steps at every cell, or at every second one.
        let usual = [-2, -1, 1, 2].map(beside).into_iter().fold(0.0, f32::max);
        beside(0) > (1.8 * usual).max(0.35) && goes_on_across(view, borders)
    };
    (MIN_TILE..=view.width / 2).step_by(CELL).filter(has_seams).collect()
}

pub fn seams(view: View) -> Option<String> {
    let widths = tile_widths(view);
    if widths.is_empty() {
        return None;
    }
    let side = tile_widths(view.transposed()).into_iter().find(|height| widths.contains(height))?;
    Some(format!("has seams between tiles of {side}x{side} pixels"))
}

/// The top left corners of some of the grid's cells, each with a cell on either side.
fn corners(view: View) -> Vec<(usize, usize)> {
    let columns = spread(1..view.width / PERIOD - 1, READ);
    let rows = spread(0..view.height / PERIOD, READ);
    rows.flat_map(|row| columns.clone().map(move |column| (column * PERIOD, row * PERIOD))).collect()
}

/// Whether nearly all cells step the same way from left to right, at many of their pixels.
fn has_a_pattern(view: View) -> bool {
    let corners = corners(view);
    let is_part_of_it = |phase: usize| {
        let steps = |right: usize| {
            let down = phase / PERIOD;
            corners
                .iter()
                .map(move |(x, y)| (view.light(x + right + 1, y + down) - view.light(x + right, y + down)) as f32)
        };
        let own = steps(phase % PERIOD);
        let usual = median(own.clone());
        // Canvas and scan lines are finer than a decoder's grid.
        let is_finer = || (usual - median(steps((phase + 4) % PERIOD))).abs() < 0.5 * usual.abs();
        usual.abs() >= 9.0 && share(own.map(|step| step * usual > 0.0)) > 0.7 && !is_finer()
    };
    share((0..PERIOD * PERIOD).map(is_part_of_it)) >= 0.08
}

/// Whether the slope within each cell goes the way of the cells on either side. A mosaic's cells have no such slope.
fn has_a_picture_behind(view: View) -> bool {
    let corners = corners(view);
    let column = |x: usize, top: usize| (top..top + PERIOD).map(|y| view.light(x, y)).sum::<i32>() as f32;
    let rise = |from: usize, to: usize, top: usize| column(to, top) - column(from, top);
    let within: Vec<f32> = corners.iter().map(|&(x, y)| rise(x + 2, x + 5, y) + rise(x + 10, x + 13, y)).collect();
    let of_the_grid = median(within.iter().copied());
    let wide = |x: usize, y: usize| {
        [2, 5, 10, 13].map(|right| rise(x + right - PERIOD, x + right + PERIOD, y)).iter().sum::<f32>()
    };
    let agrees = |(&(x, y), within): (&(usize, usize), &f32)| (within - of_the_grid) * wide(x, y) > 0.0;
    // A dither follows the slopes too, in a few levels.
    let levels: HashSet<i32> = corners.iter().map(|&(x, y)| view.light(x + 3, y + 3)).collect();
    share(corners.iter().zip(&within).map(agrees)) > 0.58 && levels.len() > 32
}

pub fn grid(view: View) -> Option<String> {
    let views = [view, view.transposed()];
    let has_a_grid = view.width.min(view.height) >= 12 * PERIOD
        && views.into_iter().all(has_a_pattern)
        && views.into_iter().all(has_a_picture_behind);
    has_a_grid.then(|| format!("has a grid laid over it, which repeats every {PERIOD} pixels"))
}
