//! The header of a WAV file, and the meaning of its samples.
//!
//! It reads PCM of 8, 16, 24 or 32 bits and floats of 32 or 64, plain or extensible. Compressed WAV needs ffmpeg.

use std::io::Read;

use valctl_proto::wav;

const PCM: u16 = 1;
const FLOAT: u16 = 3;
const EXTENSIBLE: u16 = 0xfffe;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Header {
    pub rate: u32,
    pub channels: u16,
    /// How a sample is written, unless the sound is compressed.
    pub encoding: Option<Encoding>,
    /// The size of the samples, unless they go on to the end of the file.
    pub bytes: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Encoding {
    U8,
    I16,
    I24,
    I32,
    F32,
    F64,
}

impl Encoding {
    pub fn width(self) -> usize {
        match self {
            Encoding::U8 => 1,
            Encoding::I16 => 2,
            Encoding::I24 => 3,
            Encoding::I32 | Encoding::F32 => 4,
            Encoding::F64 => 8,
        }
    }

    /// The value of one sample, where full scale is 1.
    pub fn value(self, sample: &[u8]) -> f64 {
        match self {
            Encoding::U8 => f64::from(sample[0]) / 128.0 - 1.0,
            Encoding::I16 => f64::from(i16::from_le_bytes(field(sample, 0))) / 2f64.powi(15),
            Encoding::I24 => f64::from(i32::from_le_bytes([0, sample[0], sample[1], sample[2]])) / 2f64.powi(31),
            Encoding::I32 => f64::from(i32::from_le_bytes(field(sample, 0))) / 2f64.powi(31),
            Encoding::F32 => f32::from_le_bytes(field(sample, 0)).into(),
            Encoding::F64 => f64::from_le_bytes(field(sample, 0)),
        }
    }
}

fn field<const N: usize>(bytes: &[u8], at: usize) -> [u8; N] {
    bytes[at..at + N].try_into().expect("N bytes")
}

fn next<const N: usize>(chunk: &mut dyn Read) -> Result<[u8; N], &'static str> {
    let mut bytes = [0; N];
    chunk.read_exact(&mut bytes).map_err(|_| "its format is cut short")?;
    Ok(bytes)
}

impl Header {
    /// Reads the header, and leaves the reader at the first sample.
    pub fn read(reader: &mut impl Read) -> Result<Self, &'static str> {
        let layout = wav::find_samples(reader, Header::of_format)?;
        let bytes = if layout.is_open_ended { None } else { Some(layout.claimed_bytes) };
        Ok(Header { bytes, ..layout.format })
    }

    fn of_format(chunk: &mut dyn Read) -> Result<Self, &'static str> {
        let fields = next::<16>(chunk)?;
        let [tag, channels, frame_bytes, bits] = [0, 2, 12, 14].map(|at| u16::from_le_bytes(field(&fields, at)));
        let rate = u32::from_le_bytes(field(&fields, 4));
        let tag = if tag == EXTENSIBLE { u16::from_le_bytes(field(&next::<10>(chunk)?, 8)) } else { tag };
        let encoding = match (tag, bits.div_ceil(8)) {
            (PCM, 1) => Some(Encoding::U8),
            (PCM, 2) => Some(Encoding::I16),
            (PCM, 3) => Some(Encoding::I24),
            (PCM, 4) => Some(Encoding::I32),
            (FLOAT, 4) => Some(Encoding::F32),
            (FLOAT, 8) => Some(Encoding::F64),
            _ => None,
        };
        if rate == 0 || channels == 0 {
            return Err("it has no sample rate or no channels");
        }
        if encoding.is_some_and(|encoding| encoding.width() * usize::from(channels) != usize::from(frame_bytes)) {
            return Err("its channels, sample size and frame size disagree");
        }
        Ok(Header { rate, channels, encoding, bytes: None })
    }
}
