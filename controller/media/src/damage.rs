//! Tells damage from loss, in a picture that is close to its baseline. Rounding and compression spread their error over
//! all of a picture's detail. A faulty decoder's error is in one place, or along a few lines, or repeats.

use serde::{Deserialize, Serialize};

use crate::lattice::{View, distance};
use crate::picture::Picture;
use crate::statistics::{mean, median, percentile, spread};

/// The side of the cells whose errors are compared, and the period of a grid.
const CELL: usize = 16;
const MIN_SIDE: usize = 4 * CELL;
/// The least mean error of a damaged cell, in levels.
const MIN_LOCAL_ERROR: f32 = 12.0;
/// Pixels by which another precision may move a detail.
const DRIFT: usize = 3;
/// Rows that are read along each line.
const READ: usize = 96;

#[derive(Clone, Copy)]
struct Pair<'a> {
    baseline: View<'a>,
    candidate: View<'a>,
}

/// How a picture is damaged. Each says what was seen.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Damage {
    Local(String),
    OnTheLattice(String),
}

/// The two pictures are of one size.
pub fn damage(baseline: &Picture, candidate: &Picture) -> Option<Damage> {
    let pair = Pair { baseline: View::of(baseline), candidate: View::of(candidate) };
    if pair.baseline.width.min(pair.baseline.height) < MIN_SIDE {
        return None;
    }
    pair.seams().or_else(|| pair.grid()).map(Damage::OnTheLattice).or_else(|| pair.local().map(Damage::Local))
}

/// Every fourth pixel of a cell, each way. Each row is moved on by one, so that no line is passed over.
fn points(column: usize, row: usize) -> impl Iterator<Item = (usize, usize)> + Clone {
    (0..CELL).map(move |index| (column * CELL + index % 4 * 4 + index / 4, row * CELL + index))
}

impl Pair<'_> {
    fn error(self, x: usize, y: usize) -> [i32; 3] {
        let theirs = self.baseline.rgb(x, y);
        let ours = self.candidate.rgb(x, y);
        std::array::from_fn(|channel| ours[channel] - theirs[channel])
    }

    /// How far the candidate's pixel is from the likest of the baseline's around it. An edge that moved has little.
    fn novelty(self, x: usize, y: usize) -> f32 {
        let near = |at: usize, side: usize| at.saturating_sub(DRIFT)..side.min(at + DRIFT + 1);
        let theirs = near(y, self.baseline.height)
            .flat_map(|y| near(x, self.baseline.width).map(move |x| self.baseline.rgb(x, y)));
        theirs.map(|colour| distance(colour, self.candidate.rgb(x, y))).fold(f32::MAX, f32::min)
    }

    /// A few cells have lost their content, and the error falls to nearly nothing right beside them.
    fn local(self) -> Option<String> {
        let across = self.baseline.width / CELL;
        let down = self.baseline.height / CELL;
        let cell = |index: usize| points(index % across, index / across);
        let error_of = |index: usize| mean(cell(index).map(|(x, y)| distance(self.error(x, y), [0; 3])));
        let errors: Vec<f32> = (0..across * down).map(error_of).collect();
        let contrast = |index: usize| {
            let colours = cell(index).map(|(x, y)| self.baseline.rgb(x, y));
            mean(colours.clone().zip(colours.cycle().skip(CELL / 2 + 1)).map(|(a, b)| distance(a, b)))
        };
        let is_lost = |index: &usize| errors[*index] >= MIN_LOCAL_ERROR && errors[*index] > 0.7 * contrast(*index);
        let worst = (0..errors.len()).filter(is_lost).max_by(|a, b| errors[*a].total_cmp(&errors[*b]))?;
        if mean(cell(worst).map(|(x, y)| self.novelty(x, y))) < 0.3 * errors[worst] {
            return None;
        }
        let is_near_damage = |index: usize| {
            let around = |at: usize, count: usize| at.saturating_sub(1)..count.min(at + 2);
            around(index / across, down).any(|row| {
                around(index % across, across).any(|column| errors[row * across + column] > errors[worst] / 3.0)
            })
        };
        // Flat cells are left out, as loss spares them too.
        let rest = (0..errors.len()).filter(|&index| !is_near_damage(index) && contrast(index) > 3.0);
        let rest: Vec<f32> = rest.map(|index| errors[index]).collect();
        let elsewhere = percentile(&rest, 0.95);
        (4 * rest.len() >= errors.len() && 16.0 * elsewhere < errors[worst]).then(|| {
            let x = worst % across * CELL;
            let y = worst / across * CELL;
            let there = errors[worst];
            format!("its error is local: {there:.0} levels at {x},{y}, and up to {elsewhere:.1} in most of the rest")
        })
    }

    /// The columns at which the error steps far more than at those nearby, where the baseline has no edge.
    fn seam_columns(self) -> Vec<usize> {
        let View { width, height, .. } = self.baseline;
        let steps = |colour: &dyn Fn(usize, usize) -> [i32; 3]| -> Vec<f32> {
            let mut steps = vec![Vec::new(); width];
            for y in spread(0..height, READ) {
                for (x, column) in steps.iter_mut().enumerate().skip(1) {
                    column.push(distance(colour(x, y), colour(x - 1, y)));
                }
            }
            steps.into_iter().map(median).collect()
        };
        let new_steps = steps(&|x, y| self.error(x, y));
        let old_steps = steps(&|x, y| self.baseline.rgb(x, y));
        // JPEG steps at every 8 or 16 pixels.
        let nearby = |steps: &[f32], x: usize| {
            [4, 8, 16].into_iter().map(|away| steps[x - away].max(steps[x + away])).fold(0.0, f32::max)
        };
        let is_a_seam = |x: &usize| {
            let old = old_steps[x - 1..=x + 1].iter().copied().fold(0.0, f32::max);
            let stands_out = new_steps[*x] > (2.0 * nearby(&new_steps, *x) + 1.0).max(0.4 * old);
            let step = |view: View, x: usize| {
                mean(spread(0..height, READ).map(|y| distance(view.rgb(x, y), view.rgb(x - 1, y))))
            };
            let is_plain = old > 0.5 && old < 2.0 * nearby(&old_steps, *x) + 1.0;
            // The bands of a smooth gradient, and an edge that moved or faded, are no seams.
            stands_out
                && is_plain
                && (x - 1..=x + 1).all(|near| step(self.candidate, *x) > 1.1 * step(self.baseline, near) + 0.5)
        };
        (CELL + 1..width - CELL).filter(is_a_seam).collect()
    }

    fn seams(self) -> Option<String> {
        let is_on_the_lattice = |place: &usize| (place + 2) % 8 <= 4;
        let x = self.seam_columns().into_iter().find(is_on_the_lattice)?;
        let transposed = Pair { baseline: self.baseline.transposed(), candidate: self.candidate.transposed() };
        let y = transposed.seam_columns().into_iter().find(is_on_the_lattice)?;
        Some(format!("its error has seams, the first at column {x} and row {y}"))
    }

    /// Much of the error is one pattern, the same in every cell, which the baseline does not have.
    fn grid(self) -> Option<String> {
        let View { width, height, .. } = self.baseline;
        let cells: Vec<_> = spread(0..height / CELL, 20)
            .flat_map(|row| spread(0..width / CELL, 20).map(move |column| (column, row)))
            .collect();
        let pattern = |view: View| -> Vec<f32> {
            let at = |phase: usize| {
                mean(cells.iter().map(|(column, row)| {
                    let light = |phase: usize| view.light(column * CELL + phase % CELL, row * CELL + phase / CELL);
                    light(phase) as f32 / 3.0
                }))
            };
            (0..CELL * CELL).map(at).collect()
        };
        let theirs = pattern(self.baseline);
        let ours = pattern(self.candidate);
        let added: Vec<f32> = ours.iter().zip(&theirs).map(|(ours, theirs)| ours - theirs).collect();
        let swing = |levels: &[f32]| {
            let centre = mean(levels.iter().copied());
            mean(levels.iter().map(|level| (level - centre).abs()))
        };
        let error = mean(
            cells
                .iter()
                .map(|&(column, row)| mean(points(column, row).map(|(x, y)| distance(self.error(x, y), [0; 3])))),
        );
        let depth = swing(&added);
        (cells.len() >= 64 && depth > 1.5 && depth > 0.4 * error && swing(&ours) > 1.5 * swing(&theirs))
            .then(|| format!("its error is a grid that repeats every {CELL} pixels, {depth:.0} levels deep"))
    }
}
