//! The header of a WAV file, and the meaning of its samples.

use std::io::{self, Read};

const PCM: u16 = 1;
const FLOAT: u16 = 3;
const EXTENSIBLE: u16 = 0xfffe;
/// A writer that cannot seek back claims a size at or just under the largest `i32` or `u32`.
const PLACEHOLDER_FROM: u32 = 0x7fff_0000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Header {
    pub rate: u32,
    pub channels: u16,
    /// `None` for a compressed encoding.
    pub encoding: Option<Encoding>,
    /// Of the samples. `None` if they go on to the end of the file.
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

    /// Full scale is 1.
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

fn next<const N: usize>(reader: &mut impl Read) -> Result<[u8; N], &'static str> {
    let mut bytes = [0; N];
    reader.read_exact(&mut bytes).map_err(|_| "it ends before its samples begin")?;
    Ok(bytes)
}

impl Header {
    /// Leaves the reader at the first sample.
    pub fn read(reader: &mut impl Read) -> Result<Self, &'static str> {
        let riff_size = u32::from_le_bytes(field(&next::<12>(reader)?, 4));
        let mut format = None;
        let mut consumed = 4;
        loop {
            let name = next::<4>(reader)?;
            let size = u32::from_le_bytes(next(reader)?);
            consumed += 8;
            if &name == b"data" {
                // A size of 0 is a placeholder too, unless the file's own size says that other chunks follow.
                let chunks_follow = riff_size < PLACEHOLDER_FROM && u64::from(riff_size) > consumed;
                let known = size < PLACEHOLDER_FROM && (size > 0 || chunks_follow);
                return Ok(Header { bytes: known.then_some(size), ..format.ok_or("it does not give its format")? });
            }
            let mut chunk = reader.by_ref().take(u64::from(size).next_multiple_of(2));
            consumed += chunk.limit();
            if &name == b"fmt " {
                format = Some(Header::of_format(&mut chunk)?);
            }
            io::copy(&mut chunk, &mut io::sink()).map_err(|_| "it cannot be read")?;
        }
    }

    fn of_format(chunk: &mut impl Read) -> Result<Self, &'static str> {
        let short = |_| "its format is cut short";
        let fields = next::<16>(chunk).map_err(short)?;
        let [tag, channels, frame_bytes, bits] = [0, 2, 12, 14].map(|at| u16::from_le_bytes(field(&fields, at)));
        let rate = u32::from_le_bytes(field(&fields, 4));
        let tag =
            if tag == EXTENSIBLE { u16::from_le_bytes(field(&next::<10>(chunk).map_err(short)?, 8)) } else { tag };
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
