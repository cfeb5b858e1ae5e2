//! Whether streamed sound comes fast enough to be played as it arrives.

use std::time::Duration;

const MAX_CHUNKS: usize = 100_000;
/// A stream may send its WAV header long before its first sample. No more than this is a header.
const HEADER_BYTES: u64 = 80;

#[derive(Default)]
#[cfg_attr(test, derive(Debug, PartialEq))]
pub struct Playback {
    /// When each chunk came, and the bytes before it.
    chunks: Vec<(Duration, u64)>,
    bytes: u64,
}

impl Playback {
    pub fn add(&mut self, at: Duration, bytes: usize) {
        let before = self.bytes;
        self.bytes += bytes as u64;
        if bytes > 0 && self.bytes > HEADER_BYTES && self.chunks.len() < MAX_CHUNKS {
            self.chunks.push((at, before));
        }
    }

    /// The most by which a chunk came later than a player needed it that began at the first. `audio_s` is the length
    /// of all the sound, whose bytes are taken to be spread evenly over it.
    pub fn underrun_s(&self, audio_s: f64) -> Option<f64> {
        let &(first, _) = self.chunks.first().filter(|_| self.chunks.len() < MAX_CHUNKS)?;
        let lateness_s =
            |&(at, before): &(Duration, u64)| (at - first).as_secs_f64() - audio_s * before as f64 / self.bytes as f64;
        Some(self.chunks.iter().map(lateness_s).fold(0.0, f64::max))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Of chunks of one second each that come at these times, after a header.
    fn underrun_s(times_s: &[f64]) -> f64 {
        let mut playback = Playback::default();
        playback.add(Duration::ZERO, 44);
        for &at in times_s {
            playback.add(Duration::from_secs_f64(at), 48_000);
        }
        (100.0 * playback.underrun_s(times_s.len() as f64).unwrap()).round() / 100.0
    }

    #[test]
    fn a_late_chunk_is_an_underrun_unless_earlier_ones_were_ahead() {
        assert_eq!([underrun_s(&[5.0]), underrun_s(&[5.0, 5.1, 5.2, 7.9])], [0.0; 2]);
        assert_eq!([underrun_s(&[1.0, 2.5, 2.6]), underrun_s(&[1.0, 2.2, 3.4, 4.6])], [0.5, 0.6]);
    }
}
