//! Tells noise and repeated tiles from pictures. It reads a fixed number of pixels, whatever the picture's size.
//!
//! A picture of something has large shapes, or else edges with calm between them. Noise has neither. Where these
//! figures cannot tell, as for grey blotches that could be gravel, nothing is reported.
//!
//! Noise is static, whether all over, in a quarter of the picture or in a band across it, or else specks of random
//! colour. Noise that is very faint, or pure black and white like a dither, is missed.

use crate::Flaw;
use crate::statistics::median;

/// Cells along each side of the coarse grid.
const GRID: usize = 32;
/// Pixels that are read along each side of a cell.
const READ: usize = 8;
/// Parts along each side, for the large shapes and for noise in a region.
const PARTS: usize = 4;
const MAX_TILE: usize = 32;
const MIN_TILES_ACROSS: usize = 12;

/// Red, green and blue at an x and a y.
pub trait Pixels: Fn(usize, usize) -> [u8; 3] {}
impl<F: Fn(usize, usize) -> [u8; 3]> Pixels for F {}

/// Brightness and two axes of colour, scaled so that their variances add up to the mean of red's, green's and blue's.
type Colour = [f32; 3];

fn colour(pixel: [u8; 3]) -> Colour {
    let [red, green, blue] = pixel.map(f32::from);
    [(red + green + blue) * 0.3333, (red - blue) * 0.4082, (red - 2.0 * green + blue) * 0.2357]
}

fn minus(a: Colour, b: Colour) -> Colour {
    [a[0] - b[0], a[1] - b[1], a[2] - b[2]]
}

fn squared_length(colour: Colour) -> f32 {
    colour.iter().map(|axis| axis * axis).sum()
}

/// Sums over some pixels, and over the steps from each to its right and lower neighbours.
#[derive(Clone, Copy, Default)]
struct Sums {
    pixels: f32,
    colour: Colour,
    squares: Colour,
    /// Pixels whose channels are all near 0 or 255, as in a QR code or a dither.
    extremes: f32,
    /// A bit for each of 64 levels that green has.
    levels: u64,
    step_sizes: Colour,
    step_squares: Colour,
    step_lengths: f32,
}

impl Sums {
    fn add_pixel(&mut self, pixel: [u8; 3], neighbours: [[u8; 3]; 2]) {
        let own = colour(pixel);
        self.pixels += 1.0;
        self.levels |= 1 << (pixel[1] / 4);
        self.extremes += f32::from(pixel.iter().all(|level| !(48..208).contains(level)));
        for (axis, value) in own.into_iter().enumerate() {
            self.colour[axis] += value;
            self.squares[axis] += value * value;
        }
        for neighbour in neighbours {
            let step = minus(colour(neighbour), own);
            self.step_lengths += squared_length(step).sqrt() / 2.0;
            for (axis, value) in step.into_iter().enumerate() {
                self.step_sizes[axis] += value.abs() / 2.0;
                self.step_squares[axis] += value * value / 2.0;
            }
        }
    }

    fn add(&mut self, other: &Sums) {
        self.pixels += other.pixels;
        self.extremes += other.extremes;
        self.levels |= other.levels;
        self.step_lengths += other.step_lengths;
        for axis in 0..3 {
            self.colour[axis] += other.colour[axis];
            self.squares[axis] += other.squares[axis];
            self.step_sizes[axis] += other.step_sizes[axis];
            self.step_squares[axis] += other.step_squares[axis];
        }
    }

    fn mean(&self) -> Colour {
        self.colour.map(|sum| sum / self.pixels)
    }

    fn variance(&self) -> f32 {
        self.squares.iter().sum::<f32>() / self.pixels - squared_length(self.mean())
    }

    /// Of neighbouring pixels.
    fn correlation(&self) -> f32 {
        1.0 - self.step_squares.iter().sum::<f32>() / self.pixels / (2.0 * self.variance())
    }

    /// The mean step along an axis over its root mean square: 0.8 for Gaussian noise, and less with edges.
    fn evenness(&self, axis: usize) -> f32 {
        self.step_sizes[axis] / (self.step_squares[axis] * self.pixels).sqrt()
    }

    /// The same for the steps' lengths: from 0.8 for grey noise to 0.92 for noise in all colours.
    fn evenness_of_lengths(&self) -> f32 {
        self.step_lengths / (self.step_squares.iter().sum::<f32>() * self.pixels).sqrt()
    }

    /// Every pixel is drawn on its own, from many levels. Stars are too sparse for this.
    fn is_static(&self, least_spread: f32, most_correlation: f32) -> bool {
        self.variance().sqrt() >= least_spread
            && self.correlation().abs() < most_correlation
            && self.evenness(0) > 0.72
            && self.extremes < 0.6 * self.pixels
            && self.levels.count_ones() > 8
    }
}

/// Where to read within one cell along a side. The last pixel is left out, as it has no neighbour.
fn places(cell: usize, cells: usize, side: usize) -> impl Iterator<Item = usize> + Clone {
    let from = cell * (side - 1) / cells;
    let to = (cell + 1) * (side - 1) / cells;
    let count = READ.min(to - from);
    (0..count).map(move |index| from + index * (to - from) / count)
}

fn variance(colours: &[Colour], axes: &[usize]) -> f32 {
    let mean = |of: &dyn Fn(&Colour) -> f32| colours.iter().map(of).sum::<f32>() / colours.len() as f32;
    let along = |axis: usize| {
        let centre = mean(&|colour| colour[axis]);
        mean(&|colour| (colour[axis] - centre).powi(2))
    };
    axes.iter().copied().map(along).sum()
}

/// The picture shrunk to at most [`GRID`] cells a side.
struct Coarse {
    cells: Vec<Colour>,
    /// Between neighbouring cells.
    steps: Vec<Colour>,
}

impl Coarse {
    fn new(cells: Vec<Colour>, across: usize) -> Self {
        let sideways = cells.chunks(across).flat_map(|row| row.windows(2)).map(|pair| minus(pair[1], pair[0]));
        let downwards = cells.iter().zip(&cells[across..]).map(|(above, below)| minus(*below, *above));
        Coarse { steps: sideways.chain(downwards).collect(), cells }
    }

    fn correlation(&self, axes: &[usize]) -> f32 {
        1.0 - variance(&self.steps, axes) / (2.0 * variance(&self.cells, axes))
    }

    /// The steps' spread along the direction of colour in which it is widest, and the widest across that one.
    /// A tinted texture varies in one direction only.
    fn spreads(&self) -> [f32; 2] {
        let mut steps = self.steps.clone();
        let along = |step: &Colour, direction: Colour| (0..3).map(|axis| step[axis] * direction[axis]).sum::<f32>();
        [(); 2].map(|()| {
            // Power iteration.
            let mut direction = [0.7, 0.5, 0.4];
            let mut squares = 0.0;
            for _ in 0..8 {
                let next = [0, 1, 2].map(|axis| steps.iter().map(|step| step[axis] * along(step, direction)).sum());
                squares = squared_length(next).sqrt();
                direction = next.map(|value| value / squares);
            }
            for step in &mut steps {
                *step = minus(*step, direction.map(|value| value * along(step, direction)));
            }
            (squares / steps.len() as f32).sqrt()
        })
    }
}

/// What the rules for noise read of a picture. A flat one makes some figures NaN, which meets none of their conditions.
pub struct Texture {
    whole: Sums,
    parts: [Sums; PARTS * PARTS],
    /// A row or a column of cells is static from end to end.
    has_a_band: bool,
    coarse: Coarse,
}

impl Texture {
    /// Nothing for a picture that is too small to tell.
    pub fn of(width: usize, height: usize, pixel: impl Pixels) -> Option<Self> {
        if width.min(height) < 24 {
            return None;
        }
        let across = GRID.min(width - 1);
        let down = GRID.min(height - 1);
        let mut cells = Vec::new();
        let mut parts = [Sums::default(); PARTS * PARTS];
        let mut whole = Sums::default();
        // The two halves of each row, and then of each column.
        let mut halves = vec![[Sums::default(); 2]; down + across];
        for row in 0..down {
            for column in 0..across {
                let mut cell = Sums::default();
                let xs = places(column, across, width);
                for y in places(row, down, height) {
                    for x in xs.clone() {
                        cell.add_pixel(pixel(x, y), [pixel(x + 1, y), pixel(x, y + 1)]);
                    }
                }
                cells.push(cell.mean());
                parts[row * PARTS / down * PARTS + column * PARTS / across].add(&cell);
                whole.add(&cell);
                halves[row][2 * column / across].add(&cell);
                halves[down + column][2 * row / down].add(&cell);
            }
        }
        let is_static = |half: &Sums| half.pixels >= 700.0 && half.is_static(35.0, 0.15) && half.evenness(0) > 0.76;
        let roughness = |[a, b]: &[Sums; 2]| (a.step_lengths + b.step_lengths) / (a.pixels + b.pixels);
        // Grass or heavy grain is rough all over, and a band is far rougher than most of the picture.
        let has_a_band = [&halves[..down], &halves[down..]].into_iter().any(|lines| {
            let usual = median(lines.iter().map(roughness));
            lines.iter().any(|line| line.iter().all(is_static) && roughness(line) > 2.0 * usual)
        });
        Some(Texture { whole, parts, has_a_band, coarse: Coarse::new(cells, across) })
    }

    /// Their share of the picture's variance.
    fn large_shapes(&self) -> f32 {
        variance(&self.parts.map(|part| part.mean()), &[0, 1, 2]) / self.whole.variance()
    }

    pub fn noise(&self) -> Option<String> {
        let Texture { whole, parts, has_a_band, coarse } = self;
        let near = whole.correlation();
        let far = coarse.correlation(&[0, 1, 2]);
        if whole.is_static(15.0, 0.25) && far < 0.12 {
            return Some(format!("static: neighbouring pixels correlate by {near:.2}, and there are no larger shapes"));
        }
        let noisy_parts = parts.iter().filter(|part| part.pixels >= 900.0 && part.is_static(40.0, 0.12)).count();
        if noisy_parts >= PARTS {
            return Some(format!("static in {noisy_parts} of its {} parts", parts.len()));
        }
        if *has_a_band {
            return Some("static in a band from one side to the other".into());
        }
        if whole.evenness(0) < 0.72 || whole.evenness(1) + whole.evenness(2) < 2.0 * 0.72 {
            return None;
        }
        let [widest, second] = coarse.spreads();
        let colourfulness = second / widest;
        if whole.evenness_of_lengths() < 0.72 + 0.12 * colourfulness {
            return None;
        }
        let hues = coarse.correlation(&[1, 2]);
        if hues < 0.2 && second >= 20.0 && whole.evenness_of_lengths() > 0.86 {
            return Some(format!("specks of random colour: the hues of neighbouring spots correlate by {hues:.2}"));
        }
        // Grain or dither on a real picture is rough from pixel to pixel, and blotches are not.
        let is_smooth = 1.0 - near < 0.3 * (1.0 - far);
        (is_smooth && colourfulness >= 0.3 && second >= 6.0 && self.large_shapes() < 0.2).then(|| {
            let percent = 100.0 * self.large_shapes();
            format!("blotches of random colour with no edges: large shapes make {percent:.0}% of its contrast")
        })
    }

    /// Compression spoils the fine figures of a video's frame, but noise also has nothing in common with the frame
    /// before it. A fast pan over grass has neither, but it has only one hue.
    pub fn flicker(&self, before: &Texture) -> Option<String> {
        let now = &self.coarse.cells;
        let then = &before.coarse.cells;
        let changes: Vec<Colour> = now.iter().zip(then).map(|(now, then)| minus(*now, *then)).collect();
        let spread = |colours: &[Colour]| variance(colours, &[0, 1, 2]);
        let likeness = 1.0 - spread(&changes) / (spread(now) + spread(then));
        let is_colourful = || matches!(self.coarse.spreads(), [widest, second] if second >= (0.25 * widest).max(5.0));
        (likeness < 0.15 && self.large_shapes() < 0.3 && is_colourful())
            .then(|| format!("random colour that correlates with the frame before by {likeness:.2}"))
    }
}

/// Checks, dots and graph paper are drawn in two colours. A decoder's grid has many.
fn is_drawn(side: usize, pixel: &impl Pixels) -> bool {
    let tile: Vec<Colour> = (0..side * side).map(|at| colour(pixel(at % side, at / side))).collect();
    let tolerance = variance(&tile, &[0, 1, 2]) / 16.0;
    let mut left = tile.clone();
    for _ in 0..2 {
        let is_near = |a: Colour, b: Colour| squared_length(minus(a, b)) <= tolerance;
        let count_near = |centre: &&Colour| left.iter().filter(|other| is_near(**centre, **other)).count();
        let Some(&commonest) = left.iter().step_by(side - 1).max_by_key(count_near) else { break };
        left.retain(|other| !is_near(commonest, *other));
    }
    2 * left.len() < tile.len()
}

/// The side of a small tile that fills the picture.
fn repeated_tile(width: usize, height: usize, pixel: &impl Pixels) -> Option<usize> {
    // Steps of these irrational sizes spread the points evenly, and fall in with no grid.
    let place = |index: usize, step: f64, side: usize| ((index as f64 * step).fract() * (side / 2) as f64) as usize;
    let points: Vec<_> = (0..200).map(|at| (place(at, 0.754_878, width), place(at, 0.569_840, height))).collect();
    let colours: Vec<Colour> = points.iter().map(|&(x, y)| colour(pixel(x, y))).collect();
    let contrast = variance(&colours, &[0, 1, 2]);
    let repeats_at = |(right, down): (usize, usize)| {
        let moved = points.iter().map(|&(x, y)| colour(pixel(x + right, y + down)));
        let error: f32 = moved.zip(&colours).map(|(moved, own)| squared_length(minus(moved, *own))).sum();
        error / (points.len() as f32) < 0.4 * contrast
    };
    let repeats_every = |&side: &usize| {
        let right = width / 2 / side * side;
        let down = height / 2 / side * side;
        // The far corner shows that it goes on, and half a tile that it is no gradient or stripe.
        [(side, 0), (0, side), (right, 0), (0, down), (right, down)].into_iter().all(repeats_at)
            && !repeats_at((side / 2, 0))
            && !repeats_at((0, side / 2))
    };
    let side = (4..=MAX_TILE.min(width.min(height) / MIN_TILES_ACROSS)).find(repeats_every)?;
    (contrast > 4.0 && !is_drawn(side, pixel)).then_some(side)
}

pub fn flaw(width: usize, height: usize, pixel: impl Pixels) -> Option<Flaw> {
    if let Some(side) = repeated_tile(width, height, &pixel) {
        return Some(Flaw::Degenerate(format!("the picture is one tile of {side}x{side} pixels, repeated")));
    }
    Texture::of(width, height, pixel)?.noise().map(|seen| Flaw::Noise(format!("the picture is {seen}")))
}
