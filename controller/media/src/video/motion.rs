//! Finds faults in how a video changes from frame to frame: it stops dead, flashes at a fixed period, or has its frames
//! out of order.

use super::Layout;
use crate::Flaw;
use crate::statistics::{mean, median, share, spread};

/// Cells along each side of a frame's thumbnail.
const GRID: usize = 16;
/// Later frames are not looked at.
const MAX_FRAMES: usize = 10_000;
/// How far from its place a frame is looked for.
const REACH: usize = 32;
const MIN_FRAMES: usize = 12;
const MIN_FLASHES: usize = 3;

/// The mean luma of each cell.
type Thumbnail = [f32; GRID * GRID];

fn changes<'a>(from: &'a Thumbnail, to: &'a Thumbnail) -> impl Iterator<Item = f32> + 'a {
    from.iter().zip(to).map(|(from, to)| to - from)
}

fn distance(a: &Thumbnail, b: &Thumbnail) -> f32 {
    mean(changes(a, b).map(f32::abs))
}

fn contrast(frame: &Thumbnail) -> f32 {
    distance(frame, &[mean(*frame); GRID * GRID])
}

#[derive(Default)]
pub struct Motion {
    frames: Vec<Thumbnail>,
}

impl Motion {
    pub fn add(&mut self, layout: &Layout, frame: &[u8]) {
        let (width, height) = layout.planes()[0];
        if self.frames.len() == MAX_FRAMES || width.min(height) < GRID {
            return;
        }
        let within = |cell: usize, side: usize| spread(cell * side / GRID..(cell + 1) * side / GRID, 8);
        self.frames.push(std::array::from_fn(|cell| {
            let rows = within(cell / GRID, height);
            mean(rows.flat_map(|y| within(cell % GRID, width).map(move |x| f32::from(frame[y * width + x]))))
        }));
    }

    pub fn flaw(&self) -> Option<Flaw> {
        if self.frames.len() < MIN_FRAMES {
            return None;
        }
        if self.frames.iter().all(|frame| distance(&self.frames[0], frame) < 0.25) {
            return Some(Flaw::Still(format!("nothing moves in the video's {} frames", self.frames.len())));
        }
        self.stopped().or_else(|| self.flashing()).or_else(|| self.out_of_order()).map(Flaw::Degenerate)
    }

    /// Most of the picture moves at an even pace from the start, and then never again. Motion that is meant slows down
    /// first, or ends in a cut, or is a fade.
    fn stopped(&self) -> Option<String> {
        let frames = &self.frames;
        let steps: Vec<f32> = frames.windows(2).map(|pair| median(changes(&pair[0], &pair[1]).map(f32::abs))).collect();
        let fastest = steps.iter().copied().fold(0.0, f32::max);
        let moving = steps.iter().take_while(|step| **step > 0.4 * fastest).count();
        let last = frames.last()?;
        let is_frozen = frames[moving..].iter().all(|frame| distance(frame, last) < (0.4 * fastest).min(0.6));
        let is_a_fade =
            frames[..moving].iter().any(|frame| !(0.75..1.33).contains(&(contrast(frame) / contrast(last))));
        (moving >= 2 && 3 * moving <= 2 * frames.len() && fastest > 0.3 && is_frozen && !is_a_fade)
            .then(|| format!("the video freezes at frame {moving} of {}, counting from 0", frames.len()))
    }

    /// Most of a frame is brighter or darker than both its neighbours, and so is every nth one after it.
    fn flashing(&self) -> Option<String> {
        [1.0, -1.0].into_iter().find_map(|sign: f32| {
            let is_a_flash = |index: &usize| {
                let [before, after] =
                    [index - 1, index + 1].map(|other| changes(&self.frames[other], &self.frames[*index]));
                share(before.zip(after).map(|(before, after)| (sign * before).min(sign * after) > 5.0)) > 0.7
            };
            let flashes: Vec<usize> = (1..self.frames.len() - 1).filter(is_a_flash).collect();
            let period = flashes.get(MIN_FLASHES - 1)? - flashes[MIN_FLASHES - 2];
            let is_regular = flashes.windows(2).all(|pair| pair[1] - pair[0] == period);
            let goes_on = (flashes.len() + 1) * period + 1 >= self.frames.len();
            (is_regular && goes_on)
                .then(|| format!("the video flashes every {period} frames, from frame {}", flashes[0]))
        })
    }

    /// Whether a frame lies midway between the two that are most like it, as each frame of a smooth motion does.
    fn is_part_of_a_motion(&self, index: usize) -> bool {
        let others =
            (index.saturating_sub(REACH)..self.frames.len().min(index + REACH)).filter(|other| *other != index);
        let mut nearest: Vec<_> =
            others.map(|other| (distance(&self.frames[index], &self.frames[other]), other)).collect();
        nearest.sort_by(|a, b| a.0.total_cmp(&b.0));
        let [(first, a), (second, b)] = [nearest[0], nearest[1]];
        first > 0.6 * second && distance(&self.frames[a], &self.frames[b]) > 1.4 * second
    }

    /// The frames make one smooth motion, but the video keeps going back in it. A shaking camera's make none.
    fn out_of_order(&self) -> Option<String> {
        let goes_back = |three: &&[Thumbnail]| {
            let longest = distance(&three[0], &three[1]).max(distance(&three[1], &three[2]));
            longest > 1.0 && distance(&three[0], &three[2]) < 0.95 * longest
        };
        let count = self.frames.len();
        let turns = self.frames.windows(3).filter(goes_back).count();
        let is_one_motion = || share(spread(0..count, 64).map(|index| self.is_part_of_a_motion(index))) > 0.75;
        (turns >= 4 && 8 * turns >= count && is_one_motion())
            .then(|| format!("its frames are out of order: the motion goes back at {turns} of {count}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LAYOUT: Layout = Layout { size: (64, 64), chroma: "4:2:0", full_range: false };

    /// The flaw of 24 frames of a scene. `shot` gives each frame's camera position in x and y, and its added light.
    fn flaw(mut shot: impl FnMut(usize) -> [f32; 3]) -> Option<Flaw> {
        let mut motion = Motion::default();
        for index in 0..24 {
            let [right, down, light] = shot(index);
            let luma = |at: usize| {
                let x = (at % 64) as f32 + right;
                let y = (at / 64) as f32 + down;
                (110.0 + 40.0 * (x / 7.0 + y / 17.0).sin() + 30.0 * (y / 5.0 - x / 13.0).cos() + light) as u8
            };
            motion.add(&LAYOUT, &Vec::from_iter((0..LAYOUT.samples()).map(luma)));
        }
        motion.flaw()
    }

    fn says(flaw: Option<Flaw>, words: &str) -> bool {
        matches!(flaw, Some(Flaw::Degenerate(seen)) if seen.contains(words))
    }

    #[test]
    fn a_pan_that_stops_dead_is_frozen_and_one_that_slows_down_or_cuts_is_not() {
        assert!(says(flaw(|index| [index.min(6) as f32, 0.0, 0.0]), "freezes at frame 6"));
        assert_eq!(flaw(|index| [12.0 - 12.0 * 0.75f32.powi(index as i32), 0.0, 0.0]), None);
        assert_eq!(flaw(|index| [if index < 8 { index as f32 } else { 70.0 }, 0.0, 0.0]), None);
        assert!(matches!(flaw(|_| [0.0; 3]), Some(Flaw::Still(_))));
    }

    #[test]
    fn flashes_count_only_at_a_fixed_period() {
        let flashing = |at: fn(usize) -> bool| flaw(|index| [index as f32, 0.0, 40.0 * f32::from(at(index))]);
        assert!(says(flashing(|index| index % 4 == 1), "flashes every 4"));
        assert_eq!(flashing(|index| [3, 11, 14, 20].contains(&index)), None);
    }

    #[test]
    fn shuffled_frames_are_out_of_order_and_a_shaking_camera_is_not() {
        for seed in 0..5 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut order = Vec::from_iter(0..24);
            rng.shuffle(&mut order);
            assert!(says(flaw(|index| [order[index] as f32, 0.0, 0.0]), "out of order"));
            assert_eq!(flaw(|_| [6.0 * rng.f32(), 6.0 * rng.f32(), 0.0]), None);
        }
    }
}
