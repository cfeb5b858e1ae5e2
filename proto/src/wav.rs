//! The chunks of a WAV file, as far as its first sample.

use std::io::{self, Read};

pub const UNREADABLE: &str = "it cannot be read";
/// A writer that cannot seek back claims a size at or just under the largest `i32` or `u32`.
const PLACEHOLDER_FROM: u32 = 0x7fff_0000;

/// What a file says before its samples.
pub struct Layout<Format> {
    pub format: Format,
    /// The size that the `data` chunk gives.
    pub claimed_bytes: u32,
    /// Whether that size is a placeholder, so that the samples go on to the end of the file.
    pub is_open_ended: bool,
}

/// Whether a file begins as a WAV file does.
pub fn is_wav(head: &[u8]) -> bool {
    head.starts_with(b"RIFF") && head.get(8..12) == Some(b"WAVE")
}

fn next_field(reader: &mut impl Read) -> Result<[u8; 4], &'static str> {
    let mut bytes = [0; 4];
    reader.read_exact(&mut bytes).map_err(|_| "it ends before its samples begin")?;
    Ok(bytes)
}

/// Reads a file that [is a WAV file](is_wav) up to its first sample. `read_format` gets the body of the `fmt ` chunk.
pub fn find_samples<Format>(
    reader: &mut impl Read,
    read_format: impl Fn(&mut dyn Read) -> Result<Format, &'static str>,
) -> Result<Layout<Format>, &'static str> {
    let _riff = next_field(reader)?;
    let riff_size = u32::from_le_bytes(next_field(reader)?);
    let _wave = next_field(reader)?;
    let mut format = None;
    let mut consumed = 4;
    loop {
        let name = next_field(reader)?;
        let size = u32::from_le_bytes(next_field(reader)?);
        consumed += 8;
        if &name == b"data" {
            // A size of 0 is a placeholder too, unless the file's own size says that other chunks follow.
            let chunks_follow = riff_size < PLACEHOLDER_FROM && u64::from(riff_size) > consumed;
            let is_open_ended = size >= PLACEHOLDER_FROM || (size == 0 && !chunks_follow);
            let format = format.ok_or("it does not give its format")?;
            return Ok(Layout { format, claimed_bytes: size, is_open_ended });
        }
        let mut padded = reader.by_ref().take(u64::from(size).next_multiple_of(2));
        consumed += padded.limit();
        if &name == b"fmt " {
            format = Some(read_format(&mut padded.by_ref().take(size.into()))?);
        }
        io::copy(&mut padded, &mut io::sink()).map_err(|_| UNREADABLE)?;
    }
}
