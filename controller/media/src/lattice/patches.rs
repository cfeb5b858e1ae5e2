//! Finds patches that were shuffled or turned. Like the pieces of a jigsaw, their edges fit other edges than the ones
//! that they lie against. A collage's edges fit none.

use super::{View, distance};
use crate::statistics::{mean, share, spread};

const SIDES: [usize; 5] = [16, 32, 64, 128, 256];
/// Pixels that are read along an edge.
const POINTS: usize = 16;
/// Edges for which a fit is looked for.
const TRIED: usize = 48;
const MIN_FITS: usize = 8;

type Strip = [[u8; 3]; POINTS];

fn gap<'a>(a: &Strip, b: impl IntoIterator<Item = &'a [u8; 3]>) -> f32 {
    mean(a.iter().zip(b).map(|(a, b)| distance(a.map(i32::from), b.map(i32::from))))
}

/// One side of a patch.
#[derive(Clone, Copy)]
struct Edge<'a> {
    view: View<'a>,
    is_transposed: bool,
    /// The border that it lies on.
    x: usize,
    top: usize,
    length: usize,
    faces_right: bool,
}

impl Edge<'_> {
    /// The pixels at a depth within the patch. At -1 they are its neighbour's.
    fn strip(&self, depth: isize) -> Strip {
        let x = self.x.wrapping_add_signed(if self.faces_right { -1 - depth } else { depth });
        // The points are the same from either end, as a patch may be turned.
        let along = |index: usize| (2 * index * (self.length - 1) + POINTS - 1) / (2 * (POINTS - 1));
        std::array::from_fn(|index| self.view.rgb(x, self.top + along(index)).map(|level| level as u8))
    }

    /// How far the picture changes from one pixel to the next, just within the patch.
    fn usual_step(&self) -> f32 {
        gap(&self.strip(0), &self.strip(1))
    }

    fn is_broken(&self) -> bool {
        let usual = self.usual_step().max(gap(&self.strip(-1), &self.strip(-2)));
        gap(&self.strip(0), &self.strip(-1)) > 2.5 * usual + 2.0
    }

    /// A flat edge would fit many by chance.
    fn has_a_shape(&self) -> bool {
        let mut turned = self.strip(0);
        turned.rotate_left(POINTS / 2);
        self.usual_step() > 0.5 && gap(&self.strip(0), &turned) > 2.5 * self.usual_step() + 3.0
    }

    fn fits(&self, others: &[(Edge, Strip)]) -> bool {
        let own = self.strip(0);
        let usual = self.usual_step();
        // An edge that is far closer than a neighbour would be is a copy.
        let fitting = 0.3 * usual..1.4 * usual;
        let fits = others.iter().filter(|(other, strip)| {
            let faces_the_same_way = other.is_transposed == self.is_transposed && other.faces_right == self.faces_right;
            fitting.contains(&gap(&own, strip.iter().rev()))
                || (!faces_the_same_way && fitting.contains(&gap(&own, strip)))
        });
        // An edge that fits a large share of the others is a common shape, as among copies of one picture.
        (1..=2 + others.len() / 150).contains(&fits.count())
    }
}

/// Both edges of the patches on up to `most` borders and rows, each way. `offset` moves the borders into the patches.
fn edges(view: View, side: usize, offset: usize, most: usize) -> Vec<Edge> {
    let mut edges = Vec::new();
    for (is_transposed, view) in [(false, view), (true, view.transposed())] {
        for column in spread(1..view.width / side, most) {
            for row in spread(0..view.height / side, most) {
                let x = column * side - offset;
                let edge = |faces_right| Edge { view, is_transposed, x, top: row * side, length: side, faces_right };
                edges.extend([edge(true), edge(false)]);
            }
        }
    }
    edges
}

fn is_a_jigsaw(view: View, side: usize) -> bool {
    let broken_share = |offset: usize| share(edges(view, side, offset, 12).iter().step_by(2).map(Edge::is_broken));
    let broken = broken_share(0);
    if broken.is_nan() || broken < 0.12 || broken < 4.0 * broken_share(side / 2) {
        return false;
    }
    let loose: Vec<Edge> = edges(view, side, 0, 128).into_iter().filter(Edge::is_broken).collect();
    let shaped: Vec<&Edge> = loose.iter().filter(|edge| edge.has_a_shape()).collect();
    let tried = spread(0..shaped.len(), TRIED);
    let fits_at = |depth: usize| {
        let strips: Vec<_> = loose.iter().map(|edge| (*edge, edge.strip(depth as isize))).collect();
        tried.clone().filter(|&index| shaped[index].fits(&strips)).count()
    };
    let fits = fits_at(0);
    // Among many pictures that are alike, an edge fits the middles of some as well as it fits their edges.
    fits >= MIN_FITS && 2 * fits >= tried.clone().count() && 10 * fits >= 18 * fits_at(side / 2)
}

pub fn misplaced(view: View) -> Option<String> {
    let side = SIDES.into_iter().find(|&side| is_a_jigsaw(view, side))?;
    Some(format!("is in patches of {side}x{side} pixels that were shuffled or turned: their edges fit other patches"))
}
