//! Finds the stretches of a video that are black or noise, as its frames go by.

use std::ops::RangeInclusive;

use super::Layout;
use crate::Flaw;
use crate::texture::Texture;

/// Levels of luma above black that still count as black.
const NEAR_BLACK: u8 = 4;
const BLACK_FRACTION: f64 = 0.998;
/// A frame this dim is the end of a fade, however slow that is.
const DIM: u8 = 16;
/// Fewer frames of noise may be a transition.
const MIN_NOISY_FRAMES: u64 = 4;

pub type Run = RangeInclusive<u64>;

pub fn length(run: &Run) -> u64 {
    run.end() - run.start() + 1
}

fn extend(runs: &mut Vec<Run>, index: u64) {
    let first = runs.pop_if(|run| run.end() + 1 == index).map_or(index, |run| *run.start());
    runs.push(first..=index);
}

fn luma<'a>(layout: &Layout, frame: &'a [u8]) -> (&'a [u8], u8) {
    let (width, height) = layout.planes()[0];
    (&frame[..width * height], if layout.full_range { 0 } else { 16 })
}

pub fn is_black(layout: &Layout, frame: &[u8]) -> bool {
    let (luma, black) = luma(layout, frame);
    let dark = luma.iter().filter(|&&luma| luma <= black + NEAR_BLACK).count();
    dark as f64 / luma.len() as f64 >= BLACK_FRACTION
}

/// How far above black the frame's brightest parts are.
fn brightness(layout: &Layout, frame: &[u8]) -> u8 {
    let (luma, black) = luma(layout, frame);
    let mut read: Vec<u8> = luma.iter().copied().step_by((luma.len() / 8192) | 1).collect();
    let rank = (BLACK_FRACTION * (read.len() - 1) as f64) as usize;
    read.select_nth_unstable(rank).1.saturating_sub(black)
}

fn texture(layout: &Layout, frame: &[u8]) -> Option<Texture> {
    let [(width, height), (chroma_width, chroma_height), _] = layout.planes();
    let (lumas, chroma) = frame.split_at(width * height);
    let (blues, reds) = chroma.split_at(chroma_width * chroma_height);
    let halve_x = usize::from(chroma_width < width);
    let halve_y = usize::from(chroma_height < height);
    // BT.601 in limited range, in 256ths. The rules do not depend on the exact colours.
    Texture::of(width, height, |x, y| {
        let at = (y >> halve_y) * chroma_width + (x >> halve_x);
        let luma = 298 * (i32::from(lumas[y * width + x]) - 16);
        let blue = i32::from(blues[at]) - 128;
        let red = i32::from(reds[at]) - 128;
        [luma + 409 * red, luma - 100 * blue - 208 * red, luma + 516 * blue]
            .map(|level| (level >> 8).clamp(0, 255) as u8)
    })
}

#[derive(Default)]
pub struct Stretches {
    /// Of each frame so far.
    brightness: Vec<u8>,
    black: Vec<Run>,
    noisy: Vec<Run>,
    /// What the first noisy frame showed.
    noise: Option<String>,
    last_texture: Option<Texture>,
}

impl Stretches {
    pub fn add(&mut self, layout: &Layout, frame: &[u8]) {
        let index = self.brightness.len() as u64;
        self.brightness.push(brightness(layout, frame));
        if is_black(layout, frame) {
            extend(&mut self.black, index);
        } else if let Some(texture) = texture(layout, frame) {
            if let Some(seen) = texture.noise().or_else(|| texture.flicker(self.last_texture.as_ref()?)) {
                extend(&mut self.noisy, index);
                self.noise.get_or_insert(seen);
            }
            self.last_texture = Some(texture);
        }
    }

    /// Leaves out what a fade leads into and out of, unless over half the video is black.
    pub fn black(&self) -> Vec<Run> {
        // The frames beside a run, nearest first. The video's own start or end needs no fade.
        fn fades<'a>(mut beside: impl Iterator<Item = &'a u8>) -> bool {
            match (beside.next(), beside.next()) {
                (None, _) => true,
                (Some(&nearest), next) => next.is_some_and(|&next| {
                    (nearest <= DIM && next >= nearest) || f32::from(nearest) <= 0.7 * f32::from(next)
                }),
            }
        }
        let is_mostly_black = 2 * self.black.iter().map(length).sum::<u64>() > self.brightness.len() as u64;
        let is_faded = |run: &Run| {
            let before = &self.brightness[..*run.start() as usize];
            let after = &self.brightness[*run.end() as usize + 1..];
            !is_mostly_black && fades(before.iter().rev()) && fades(after.iter())
        };
        self.black.iter().filter(|run| !is_faded(run)).cloned().collect()
    }

    pub fn flaw(&self) -> Option<Flaw> {
        let frames = self.brightness.len() as u64;
        let noisy = self.noisy.iter().map(length).sum::<u64>();
        let (first, seen) = self.noisy.first().zip(self.noise.as_ref())?;
        let is_a_stretch = self.noisy.iter().any(|run| length(run) >= MIN_NOISY_FRAMES) || 3 * noisy >= frames;
        is_a_stretch.then(|| {
            Flaw::Noise(format!(
                "{noisy} of {frames} frames are noise. Frame {}, counting from 0, is {seen}",
                first.start()
            ))
        })
    }
}
