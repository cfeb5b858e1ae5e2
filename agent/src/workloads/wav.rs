//! Just enough of WAV to time a reply, join its pieces, and make raw samples playable.

use std::io::Read;

use valctl_proto::event::{Failure, Medium};
use valctl_proto::{metric, wav};

use super::ReplyFacts;

/// The body of a `fmt ` chunk.
#[derive(Clone, Debug, PartialEq)]
pub struct Format(Vec<u8>);

impl Format {
    pub fn pcm16(rate: u32, channels: u16) -> Self {
        let frame = channels.saturating_mul(2);
        let bytes_a_second = rate.saturating_mul(frame.into());
        Format(
            [
                &1u16.to_le_bytes()[..],
                &channels.to_le_bytes(),
                &rate.to_le_bytes(),
                &bytes_a_second.to_le_bytes(),
                &frame.to_le_bytes(),
                &16u16.to_le_bytes(),
            ]
            .concat(),
        )
    }

    pub fn seconds(&self, bytes: usize) -> Option<f64> {
        let bytes_a_second = u32::from_le_bytes(self.0.get(8..12)?.try_into().ok()?);
        (bytes_a_second > 0).then(|| bytes as f64 / f64::from(bytes_a_second))
    }

    fn header(&self, bytes: usize) -> Vec<u8> {
        let size = |len: usize| u32::try_from(len).unwrap_or(u32::MAX).to_le_bytes();
        [
            &b"RIFF"[..],
            &size(20 + self.0.len() + bytes),
            b"WAVEfmt ",
            &size(self.0.len()),
            &self.0,
            b"data",
            &size(bytes),
        ]
        .concat()
    }
}

/// The format and the samples. A streamed header cannot know its sizes, so the bytes received count.
pub fn split(file: &[u8]) -> Option<(Format, &[u8])> {
    if !wav::is_wav(file) {
        return None;
    }
    let mut samples = file;
    let layout = wav::find_samples(&mut samples, |chunk| {
        let mut body = Vec::new();
        chunk.read_to_end(&mut body).map_err(|_| wav::UNREADABLE)?;
        Ok(Format(body))
    });
    let wav::Layout { format, claimed_bytes, .. } = layout.ok()?;
    if (1..samples.len()).contains(&(claimed_bytes as usize)) {
        samples = &samples[..claimed_bytes as usize];
    }
    Some((format, samples))
}

impl ReplyFacts {
    /// Keeps a sound. `raw` is its format if it has no header of its own.
    pub(super) fn sound(&mut self, bytes: &[u8], raw: Option<Format>) -> Result<(), Failure> {
        let mut header = Vec::new();
        let mut seconds = None;
        if let Some((format, samples)) = split(bytes) {
            seconds = format.seconds(samples.len());
        } else if let Some(format) = raw {
            seconds = format.seconds(bytes.len());
            if !bytes.is_empty() {
                header = format.header(bytes.len());
            }
        }
        self.note(metric::AUDIO_S, seconds);
        if let (Some(latency_s), Some(audio_s)) =
            (self.metrics.get(metric::LATENCY_S), self.metrics.get(metric::AUDIO_S))
        {
            self.note(metric::RTF, Some(latency_s / audio_s));
        }
        if seconds == Some(0.0) {
            // A header alone would pass for an output in a sample that is not kept.
            return self.output(Medium::Audio, std::io::empty());
        }
        self.output(Medium::Audio, header.as_slice().chain(bytes))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_of_zero_gives_no_length() {
        assert_eq!([0, 16].map(|bytes| Format::pcm16(0, 1).seconds(bytes)), [None, None]);
    }

    #[test]
    fn length_comes_from_the_bytes_received_and_no_input_panics() {
        let format = Format::pcm16(24000, 1);
        let mut rng = fastrand::Rng::with_seed(11);
        for claimed in [0, 12000, u32::MAX as usize] {
            let mut file = [format.header(claimed), vec![1; 12000]].concat();
            assert_eq!(split(&file).and_then(|(format, samples)| format.seconds(samples.len())), Some(0.25));
            for _ in 0..2000 {
                file[rng.usize(..44)] = rng.u8(..);
                assert!(split(&file[..rng.usize(..100)]).is_none_or(|(_, samples)| samples.len() < 100));
            }
        }
    }
}
