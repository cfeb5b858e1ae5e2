//! What can be said of one sound. WAV is read here, and ffmpeg turns anything else into WAV.
//!
//! Two sounds are identical when their rates, channels and sample values are equal, in whatever encoding. A sound is
//! blank when it has no samples, has one that is not finite, or never swings far enough around its own centre.

mod chunks;
pub mod script;
mod speech;
mod wav;

use std::fs::File;
use std::io::{BufReader, Read};
use std::path::Path;

use sha2::{Digest, Sha256};

use self::speech::Listener;
use self::wav::Header;
use crate::ffmpeg::Ffmpeg;
use crate::{Error, Flaw, file_format, unreadable};

/// -60 dB of full scale.
const SILENT_UNDER: f64 = 0.001;
const BLOCK: usize = 64 << 10;
/// Speech is looked for in the louder of the first two.
const HEARD_CHANNELS: u16 = 2;

#[derive(Clone, Debug, PartialEq)]
pub struct Sound {
    pub format: Option<&'static str>,
    pub rate: u32,
    pub channels: u16,
    /// Samples in each channel.
    pub frames: u64,
    /// Equal for equal samples at an equal rate, however they were encoded.
    pub digest: String,
    /// Half the distance from the lowest sample to the highest, in the channel where that is largest.
    pub amplitude: f64,
    /// Samples that are NaN or infinite.
    pub non_finite: u64,
    /// What is wrong with it, if it is meant to be speech.
    pub flaw: Option<Flaw>,
}

impl Sound {
    pub fn open(path: &Path) -> Result<Self, Error> {
        let format = file_format(path)?;
        if format == Some("wav")
            && let Some(sound) = Sound::of_wav(BufReader::new(File::open(path).map_err(unreadable(path))?))?
        {
            return Ok(sound);
        }
        let mut ffmpeg = Ffmpeg::decode(path, &[], &["-map", "0:a:0", "-c:a", "pcm_f64le", "-f", "wav"])?;
        let decoded = Sound::of_wav(&mut ffmpeg.output);
        ffmpeg.finish()?;
        let sound = decoded?.ok_or_else(|| Error::NotMeasured("ffmpeg did not give plain samples".into()))?;
        Ok(Sound { format, ..sound })
    }

    /// `None` if the samples are compressed.
    pub fn of_wav(mut reader: impl Read) -> Result<Option<Self>, Error> {
        let damaged = |why: &str| Error::Undecodable(format!("it is a damaged wav file: {why}"));
        let Header { rate, channels, encoding, bytes } = Header::read(&mut reader).map_err(damaged)?;
        let Some(encoding) = encoding else { return Ok(None) };
        let frame_bytes = encoding.width() * usize::from(channels);
        let mut reader = reader.take(bytes.map_or(u64::MAX, u64::from));
        let mut digest = Sha256::new_with_prefix(rate.to_le_bytes()).chain_update(channels.to_le_bytes());
        let mut ranges = vec![(f64::INFINITY, f64::NEG_INFINITY); channels.into()];
        let mut block = Vec::new();
        let mut values = Vec::new();
        let mut frames = 0;
        let mut non_finite = 0;
        let mut listeners: Vec<Listener> = (0..channels.min(HEARD_CHANNELS)).map(|_| Listener::new(rate)).collect();
        loop {
            block.clear();
            let read = (&mut reader).take(BLOCK.next_multiple_of(frame_bytes) as u64).read_to_end(&mut block);
            if read.map_err(|error| Error::NotMeasured(format!("cannot read it: {error}")))? == 0 {
                break;
            }
            values.clear();
            for frame in block.chunks_exact(frame_bytes) {
                for (channel, sample) in frame.chunks(encoding.width()).enumerate() {
                    let (lowest, highest) = &mut ranges[channel];
                    // Adding 0 turns -0 into 0.
                    let value = encoding.value(sample) + 0.0;
                    *lowest = lowest.min(value);
                    *highest = highest.max(value);
                    non_finite += u64::from(!value.is_finite());
                    values.extend(value.to_le_bytes());
                    if let Some(listener) = listeners.get_mut(channel) {
                        listener.hear(value as f32);
                    }
                }
                frames += 1;
            }
            digest.update(&values);
        }
        if let Some(bytes) = bytes
            && reader.limit() > 0
        {
            return Err(damaged(&format!("it lacks {} of its {bytes} bytes of samples", reader.limit())));
        }
        let amplitude = ranges.iter().map(|(lowest, highest)| (highest - lowest) / 2.0).fold(0.0, f64::max);
        let digest = hex::encode(digest.finalize());
        let swing = |channel: &usize| ranges[*channel].1 - ranges[*channel].0;
        let loudest = (0..listeners.len()).max_by(|a, b| swing(a).total_cmp(&swing(b)));
        let flaw = if non_finite == 0 { loudest.and_then(|channel| listeners[channel].flaw()) } else { None };
        Ok(Some(Sound { format: Some("wav"), rate, channels, frames, digest, amplitude, non_finite, flaw }))
    }

    pub fn seconds(&self) -> f64 {
        self.frames as f64 / f64::from(self.rate)
    }

    pub fn emptiness(&self) -> Option<String> {
        let samples = self.frames * u64::from(self.channels);
        match self.amplitude {
            _ if samples == 0 => Some("the audio has no samples".into()),
            _ if self.non_finite > 0 => {
                Some(format!("the audio is NaN or infinite in {} of {samples} samples", self.non_finite))
            }
            0.0 => Some("the audio is silent: its level never changes".into()),
            faint @ ..SILENT_UNDER => {
                Some(format!("the audio is silent or nearly: it peaks at {:.0} dBFS", 20.0 * faint.log10()))
            }
            _ => None,
        }
    }
}
