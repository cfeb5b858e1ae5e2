//! Tells speech from noise, tones, loops and silence, by how its loudness moves. Words rise and fall several times a
//! second, and never quite repeat.

use std::ops::Range;

use super::chunks;
use crate::Flaw;
use crate::statistics::{mean, percentile};

/// Frames a second.
const RATE: usize = 100;
/// A shorter sound may be one steady vowel.
const MIN_STEADY: usize = RATE;
/// No voice holds its level to 2 dB even for this long.
const MIN_FLAT: usize = RATE / 3;
/// For a steady stretch within other sound.
const STEADY_STRETCH: usize = 3 * RATE;
const MIN_QUIET_TAIL: usize = 5 * RATE;
const MIN_REPEATS: usize = 10;
const LOOP_PERIODS: Range<usize> = 9..2 * RATE;
/// The start of the first word, by which a sound that starts again is known.
const OPENING: usize = RATE / 5;
/// An hour. What comes later is not looked at.
const MAX_FRAMES: usize = 3600 * RATE;

#[derive(Clone, Copy, Default)]
struct Frame {
    power: f32,
    /// The power of the steps between samples, which is that of the high tones.
    treble: f32,
    crossings: u32,
    /// The share of samples that stand still at the highest level so far.
    clipped: f32,
    peak: f32,
}

/// Gathers a sound's frames as its samples are read.
pub struct Listener {
    frames: Vec<Frame>,
    frame_samples: usize,
    /// Those of the frame that is being gathered.
    samples: Vec<f32>,
    first_samples: Vec<f32>,
    rate: u32,
}

impl Listener {
    pub fn new(rate: u32) -> Self {
        let frame_samples = (rate as usize / RATE).clamp(2, 10_000);
        Listener { frames: Vec::new(), frame_samples, samples: Vec::new(), first_samples: Vec::new(), rate }
    }

    pub fn hear(&mut self, sample: f32) {
        if self.first_samples.len() < chunks::MAX_SAMPLES {
            self.first_samples.push(sample);
        }
        self.samples.push(sample);
        if self.samples.len() < self.frame_samples {
            return;
        }
        let count = self.samples.len() as f32;
        let centre = self.samples.iter().sum::<f32>() / count;
        let mut frame = Frame { peak: self.samples.iter().fold(0.0, |peak, x| x.abs().max(peak)), ..Frame::default() };
        for pair in self.samples.windows(2) {
            frame.power += (pair[1] - centre).powi(2) / count;
            frame.treble += (pair[1] - pair[0]).powi(2) / count;
            frame.crossings += u32::from((pair[0] < 0.0) != (pair[1] < 0.0));
            frame.clipped += f32::from(pair[0].abs().min(pair[1].abs()) >= 0.98 * frame.peak) / count;
        }
        if self.frames.len() < MAX_FRAMES {
            self.frames.push(frame);
        }
        self.samples.clear();
    }

    /// What would be wrong with the sound if it were meant to be speech.
    pub fn flaw(&self) -> Option<Flaw> {
        let decibels = |of: fn(&Frame) -> f32| -> Vec<f32> {
            // Over 30 ms, so that a low voice's single pulses do not show.
            let mean = |three: &[Frame]| three.iter().map(of).sum::<f32>() / 3.0;
            self.frames.windows(3).map(|three| 10.0 * (mean(three) + 1e-10).log10()).collect()
        };
        let level = decibels(|frame| frame.power);
        let treble = decibels(|frame| frame.treble);
        if level.len() < MIN_FLAT {
            return None;
        }
        // A click is shorter than a word, so the level that a tenth of a second reaches is the words'.
        let loud = percentile(&level, 1.0 - 10.0 / level.len() as f32);
        let contour = Contour { frames: &self.frames, level, treble, loud };
        [Contour::steady, Contour::clipped, Contour::flat, Contour::restarts, Contour::looped, Contour::run_on]
            .into_iter()
            .find_map(|rule| rule(&contour))
            .or_else(|| chunks::joints(&self.first_samples, self.rate).map(Flaw::Loop))
            .or_else(|| contour.cut_off())
    }
}

fn range(values: &[f32]) -> f32 {
    percentile(values, 0.95) - percentile(values, 0.1)
}

fn seconds(frames: usize) -> String {
    format!("{:.1} s", frames as f32 / RATE as f32)
}

/// Levels are in dB of full scale.
struct Contour<'a> {
    frames: &'a [Frame],
    level: Vec<f32>,
    treble: Vec<f32>,
    loud: f32,
}

impl Contour<'_> {
    fn is_loud(&self, span: &Range<usize>) -> bool {
        percentile(&self.level[span.clone()], 0.5) > self.loud - 12.0
    }

    fn steady(&self) -> Option<Flaw> {
        let is_audible = |level: &f32| *level > self.loud - 30.0;
        let whole = self.level.iter().position(is_audible)?..self.level.iter().rposition(is_audible)? + 1;
        let stretches = whole.clone().step_by(RATE / 2).map(|from| from..from + STEADY_STRETCH);
        let mut spans = [whole.clone()].into_iter().chain(stretches.filter(|span| span.end <= whole.end));
        let span = spans.find(|span| {
            let level = range(&self.level[span.clone()]);
            let treble = range(&self.treble[span.clone()]);
            // A rumble wavers in its low tones alone.
            span.len() >= MIN_STEADY && self.is_loud(span) && (level < 5.0 || (level < 10.0 && treble < 3.0))
        })?;
        let crossings: Vec<f32> = self.frames[span.clone()].iter().map(|frame| frame.crossings as f32).collect();
        let moves = range(&self.level[span.clone()]);
        let seen =
            format!("its loudness moves by {moves:.1} dB in the {} from {}", seconds(span.len()), seconds(span.start));
        Some(if range(&crossings) <= 2.0 && percentile(&crossings, 0.5) > 0.0 {
            Flaw::Degenerate(format!("the sound is a steady tone: {seen}"))
        } else {
            Flaw::Noise(format!("the sound is steady noise: {seen}"))
        })
    }

    /// Samples in the wrong format turn each word into a block of hiss at full scale, and leave the silence between them.
    fn flat(&self) -> Option<Flaw> {
        let audible = self.level.iter().zip(&self.treble).filter(|(level, _)| **level > self.loud - 30.0);
        let (level, treble): (Vec<f32>, Vec<f32>) = audible.unzip();
        let is_flat = |levels: &[f32]| percentile(levels, 0.95) - percentile(levels, 0.25) < 2.0;
        (level.len() >= MIN_FLAT && is_flat(&level) && percentile(&treble, 0.25) > -6.0)
            .then(|| Flaw::Noise("the sound is steady noise: where it is not silent, it hisses at full scale".into()))
    }

    fn clipped(&self) -> Option<Flaw> {
        let peaks: Vec<f32> = self.frames.iter().map(|frame| frame.peak).collect();
        let ceiling = 0.9 * percentile(&peaks, 1.0);
        let mut audible = 0.0;
        let mut clipped = 0.0;
        for (frame, _) in self.frames.iter().zip(&self.level).filter(|(_, level)| **level > self.loud - 20.0) {
            audible += 1.0;
            clipped += if frame.peak >= ceiling { frame.clipped } else { 0.0 };
        }
        let percent = 100.0 * clipped / audible;
        (percent > 20.0).then(|| Flaw::Degenerate(format!("the sound is clipped in {percent:.0}% of its samples")))
    }

    /// Looks for a stretch whose rises and falls come back at one period, in the low and the high tones alike.
    fn looped(&self) -> Option<Flaw> {
        let changes = |levels: &[f32], top: f32| -> Vec<f32> {
            levels.windows(4).map(|four| four[3].max(top - 30.0) - four[0].max(top - 30.0)).collect()
        };
        let top_treble = percentile(&self.treble, 0.99);
        let low = changes(&self.level, self.loud);
        let high = changes(&self.treble, top_treble);
        for period in LOOP_PERIODS {
            let length = (MIN_REPEATS * period).max(2 * RATE);
            for from in (0..low.len().saturating_sub(length)).step_by(length / 8) {
                let span = from..from + length;
                let repeats = |changes: &[f32]| likeness(&changes[span.clone()], period) > 0.7;
                if repeats(&low) && repeats(&high) && self.is_loud(&span) && range(&self.level[span]) > 6.0 {
                    let every = period * 1000 / RATE;
                    let from = seconds(from);
                    let seen = format!("the same {every} ms come {MIN_REPEATS} times or more from {from}");
                    return Some(Flaw::Loop(format!("the sound loops: {seen}")));
                }
            }
        }
        None
    }

    /// Whether the sound from `a` on is that from `b` on, for `length` frames.
    fn is_the_same(&self, a: usize, b: usize, length: usize) -> bool {
        [&self.level, &self.treble].into_iter().all(|levels| {
            let heard = |at: usize| levels[at].max(self.loud - 35.0);
            b + length <= levels.len() && mean((0..length).map(|at| (heard(a + at) - heard(b + at)).abs())) < 1.5
        })
    }

    /// The sound starts again and again, and each time gets further, as when each chunk repeats all before it.
    fn restarts(&self) -> Option<Flaw> {
        let onset = self.level.iter().position(|level| *level > self.loud - 20.0)?;
        let mut starts = vec![onset];
        let mut at = onset + OPENING;
        while at < self.level.len() && starts.len() < 6 {
            // Frames are coarse, so the best of a few in a row is the start.
            let is_a_start = self.is_the_same(onset, at, OPENING);
            if is_a_start {
                let error = |start: &usize| {
                    mean((0..OPENING - 2).map(|at| (self.level[onset + at] - self.level[start + at]).abs()))
                };
                starts.extend((at..at + 3).min_by(|a, b| error(a).total_cmp(&error(b))));
            }
            at += if is_a_start { OPENING } else { 1 };
        }
        starts.push(at.min(self.level.len()) + onset);
        let gets_further = |three: &[usize]| {
            let length = three[1] - three[0];
            three[2] > three[1] + length + 5 && self.is_the_same(three[0], three[1], length.saturating_sub(onset + 3))
        };
        let times = starts.windows(3).filter(|three| gets_further(three)).count();
        (times >= 2).then(|| Flaw::Loop("the sound starts again and again, and gets further each time".into()))
    }

    /// Words die away, so a sound that ends at their level and well above its background was cut.
    fn cut_off(&self) -> Option<Flaw> {
        let last = self.frames.iter().rev().take(4).map(|frame| frame.power).fold(f32::MAX, f32::min);
        let last = 10.0 * (last + 1e-10).log10();
        let is_a_word = last > self.loud - 8.0 && last > percentile(&self.level, 0.05) + 15.0;
        (is_a_word && self.frames.len() < MAX_FRAMES)
            .then(|| Flaw::CutOff(format!("the speech stops within a word, at {}", seconds(self.frames.len()))))
    }

    fn run_on(&self) -> Option<Flaw> {
        let tail = &self.level[self.level.len().checked_sub(MIN_QUIET_TAIL)?..];
        let floor = percentile(tail, 0.5);
        let word_level = (floor + 10.0).max(self.loud - 40.0).min(self.loud - 12.0);
        let is_a_word = |stretch: &[f32]| stretch.iter().all(|level| *level > word_level);
        // A burst in the last second does not end the quiet.
        let before_it = &self.level[..self.level.len() - RATE];
        let words_end = before_it.windows(RATE / 10).rposition(is_a_word)? + RATE / 10;
        let quiet = self.level.len() - words_end;
        (quiet >= MIN_QUIET_TAIL).then(|| {
            let quiet = seconds(quiet);
            let words_end = seconds(words_end);
            Flaw::RunOn(format!("the last word ends at {words_end}, and {quiet} follow at {floor:.0} dBFS"))
        })
    }
}

/// The correlation of `values` with themselves, `period` later.
fn likeness(values: &[f32], period: usize) -> f32 {
    let mut products = 0.0;
    let mut squares = 0.0;
    for (a, b) in values.iter().zip(&values[period..]) {
        products += a * b;
        squares += (a * a + b * b) / 2.0;
    }
    products / squares
}
