//! Finds the faults of a decoder that works in tiles or patches. They lie on a lattice of 8 pixels that starts at the
//! top left corner.
//!
//! Collages, mosaics, pixel art and JPEG blocks lie on it too. So each rule also needs proof that the pieces belong to
//! one picture.

mod hole;
mod overlay;
mod patches;

use crate::picture::Picture;

/// The side of the lattice's cells, in pixels.
const CELL: usize = 8;
const MIN_SIDE: usize = 64;

/// A picture, or its mirror image about the diagonal, so that a rule for columns serves for rows too.
#[derive(Clone, Copy)]
pub(crate) struct View<'a> {
    pixels: &'a [[u8; 4]],
    pub width: usize,
    pub height: usize,
    x_stride: usize,
    y_stride: usize,
}

impl<'a> View<'a> {
    pub fn of(picture: &'a Picture) -> Self {
        let width = picture.size().0 as usize;
        let height = picture.size().1 as usize;
        View { pixels: picture.rgba(), width, height, x_stride: 1, y_stride: width }
    }

    pub fn transposed(self) -> Self {
        View { width: self.height, height: self.width, x_stride: self.y_stride, y_stride: self.x_stride, ..self }
    }

    /// What is transparent counts as white, so a cut-out has neither holes nor anything behind it.
    pub fn rgb(self, x: usize, y: usize) -> [i32; 3] {
        let pixel = self.pixels[x * self.x_stride + y * self.y_stride];
        crate::picture::visible(pixel).unwrap_or([255; 3]).map(i32::from)
    }

    /// The sum of red, green and blue.
    pub fn light(self, x: usize, y: usize) -> i32 {
        self.rgb(x, y).iter().sum()
    }
}

/// The mean difference of the channels, in levels.
pub(crate) fn distance(a: [i32; 3], b: [i32; 3]) -> f32 {
    ((a[0] - b[0]).abs() + (a[1] - b[1]).abs() + (a[2] - b[2]).abs()) as f32 / 3.0
}

/// Describes the first fault that it finds.
pub fn fault(picture: &Picture) -> Option<String> {
    let view = View::of(picture);
    if view.width.min(view.height) < MIN_SIDE {
        return None;
    }
    [hole::black_tile, overlay::seams, overlay::grid, patches::misplaced].into_iter().find_map(|rule| rule(view))
}
