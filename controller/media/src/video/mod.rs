//! What can be said of one video, and of two whose frames are paired by index. Frames count from 0.
//!
//! Only the first video stream is read, and timestamps play no part, so a copy in another container is identical.
//! Videos that differ in frame count, size or chroma layout get no score.

mod frames;
mod motion;
mod planes;
mod stretches;

use std::ops::RangeInclusive;
use std::path::Path;

use sha2::{Digest, Sha256};

use self::frames::Frames;
pub use self::frames::Layout;
use self::motion::Motion;
use self::stretches::Stretches;
use crate::{Error, Flaw, file_format};

const RUNS_NAMED: usize = 8;

#[derive(Clone, Debug)]
pub struct Video {
    /// `mp4` or `matroska`, which includes WebM.
    pub format: Option<&'static str>,
    pub layout: Layout,
    pub frames: u64,
    /// Equal for equal frames, whatever their container and timestamps.
    pub digest: String,
    /// Black frames that are no part of a fade.
    pub black: Vec<RangeInclusive<u64>>,
    pub flaw: Option<Flaw>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Scores {
    /// Over every sample of every frame.
    pub mse: f64,
    pub ssim: Option<f64>,
    /// The first frame with the largest error.
    pub worst_frame: u64,
    pub worst_mse: f64,
    pub ranges_differ: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Pair {
    Scored(Scores),
    /// How the candidate differs in shape from its baseline.
    Mismatched(String),
}

impl Video {
    pub fn open(path: &Path) -> Result<Self, Error> {
        let format = file_format(path)?;
        let mut frames = Frames::open(path)?;
        let layout = frames.layout;
        let mut stretches = Stretches::default();
        let mut motion = Motion::default();
        let Layout { size: (width, height), chroma, full_range } = layout;
        let mut digest = Sha256::new_with_prefix(format!("{width}x{height} {chroma} {full_range}\n"));
        while let Some(frame) = frames.next_frame() {
            digest.update(frame);
            stretches.add(&layout, frame);
            motion.add(&layout, frame);
        }
        let digest = hex::encode(digest.finalize());
        let black = stretches.black();
        let flaw = stretches.flaw().or_else(|| motion.flaw());
        Ok(Video { format, layout, frames: frames.finish()?, digest, black, flaw })
    }

    pub fn emptiness(&self) -> Option<String> {
        let count: u64 = self.black.iter().map(stretches::length).sum();
        let name = |run: &RangeInclusive<u64>| match (run.start(), run.end()) {
            (first, last) if first == last => first.to_string(),
            (first, last) => format!("{first}-{last}"),
        };
        let which = self.black.iter().take(RUNS_NAMED).map(name).collect::<Vec<_>>().join(", ");
        let more = if self.black.len() > RUNS_NAMED { " and more" } else { "" };
        match count {
            0 => None,
            _ if count == self.frames => Some("every frame is black".into()),
            1 => Some(format!("frame {which} of {} is black, counting from 0", self.frames)),
            _ => Some(format!("{count} of {} frames are black: {which}{more}, counting from 0", self.frames)),
        }
    }
}

fn mismatch(baseline: &Layout, candidate: &Layout) -> Option<String> {
    let sizes = [baseline, candidate].map(|layout| format!("{}x{}", layout.size.0, layout.size.1));
    let colours = [baseline, candidate].map(|layout| format!("YUV {}", layout.chroma));
    let [theirs, ours] = [sizes, colours].into_iter().find(|[theirs, ours]| theirs != ours)?;
    Some(format!("it is {ours}, and its baseline is {theirs}"))
}

pub fn compare(baseline: &Path, candidate: &Path) -> Result<Pair, Error> {
    file_format(baseline).and(file_format(candidate))?;
    let mut theirs = Frames::open(baseline)?;
    let mut ours = Frames::open(candidate)?;
    if let Some(how) = mismatch(&theirs.layout, &ours.layout) {
        return Ok(Pair::Mismatched(how));
    }
    let layout = ours.layout;
    let ranges_differ = theirs.layout.full_range != ours.layout.full_range;
    let mut index = 0;
    let mut squared = 0;
    let mut ssim = Some(0.0);
    let mut worst = (0, 0);
    while let (Some(a), Some(b)) = (theirs.next_frame(), ours.next_frame()) {
        let error = planes::squared_error(a, b);
        squared += error;
        worst = if error > worst.1 { (index, error) } else { worst };
        ssim = ssim.and_then(|sum| Some(sum + planes::ssim(&layout, a, b)?));
        index += 1;
    }
    let expected = theirs.finish()?;
    let count = ours.finish()?;
    if count != expected {
        return Ok(Pair::Mismatched(format!("its frame count is {count}, and its baseline's is {expected}")));
    }
    let samples = layout.samples() as f64;
    Ok(Pair::Scored(Scores {
        mse: squared as f64 / samples / count as f64,
        ssim: ssim.map(|sum| sum / count as f64),
        worst_frame: worst.0,
        worst_mse: worst.1 as f64 / samples,
        ranges_differ,
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    const LAYOUT: Layout = Layout { size: (100, 100), chroma: "4:2:0", full_range: false };

    #[test]
    fn a_frame_is_black_despite_faint_noise_and_stray_pixels_but_not_when_dark_or_with_a_small_subject() {
        let black = |full_range, luma, stray| {
            let mut frame = vec![128; LAYOUT.samples()];
            frame[stray..10_000].fill(luma);
            stretches::is_black(&Layout { full_range, ..LAYOUT }, &frame)
        };
        assert_eq!([black(false, 20, 20), black(false, 21, 0), black(false, 16, 21)], [true, false, false]);
        assert_eq!([black(true, 4, 0), black(true, 5, 0)], [true, false]);
    }

    #[test]
    fn black_frames_are_named_up_to_a_point() {
        let said = |black| {
            Video { format: None, layout: LAYOUT, frames: 20, digest: String::new(), black, flaw: None }.emptiness()
        };
        assert_eq!(said(vec![]), None);
        assert_eq!(said(vec![0..=19]).unwrap(), "every frame is black");
        assert_eq!(said(vec![0..=2, 7..=7]).unwrap(), "4 of 20 frames are black: 0-2, 7, counting from 0");
        let flicker = said((0..10).map(|half| 2 * half..=2 * half).collect()).unwrap();
        assert!(flicker.contains("10 of 20") && flicker.contains("12, 14 and more"), "{flicker}");
    }

    #[test]
    fn the_extremes_do_not_overflow_and_a_plane_under_a_window_has_no_ssim() {
        let layout = Layout { size: (400, 400), ..LAYOUT };
        let [dark, light] = [0, 255].map(|level| vec![level; layout.samples()]);
        assert_eq!(planes::squared_error(&dark, &light), 240_000 * 255 * 255);
        assert_eq!(planes::ssim(&layout, &light, &light), Some(1.0));
        let of_height = |height| planes::ssim(&Layout { size: (16, height), ..LAYOUT }, &dark, &dark);
        assert_eq!([14, 15].map(of_height), [None, Some(1.0)]);
    }
}
