//! Decodes outputs, looks at them, and scores one against another. `docs/outputs.md` defines each figure.

pub mod audio;
pub mod damage;
pub mod difference;
pub mod embedding;
mod ffmpeg;
mod lattice;
pub mod lpips;
mod misread;
pub mod picture;
pub mod ssim;
mod statistics;
pub mod text;
pub mod texture;
pub mod video;

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use serde::{Deserialize, Serialize};

/// Which channels a score covers. `Rgb` drops alpha without blending.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Channels {
    Rgb,
    Rgba,
}

impl Channels {
    pub fn count(self) -> usize {
        if self == Channels::Rgb { 3 } else { 4 }
    }

    pub fn name(self) -> &'static str {
        if self == Channels::Rgb { "rgb" } else { "rgba" }
    }
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The file is at fault.
    #[error("{0}")]
    Undecodable(String),
    /// The file could not be looked at here, which says nothing about it.
    #[error("{0}")]
    NotMeasured(String),
}

/// How an output that decodes is garbage all the same. Each says what was seen.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Flaw {
    Noise(String),
    Degenerate(String),
    /// Sound that repeats itself, as its text may have asked it to.
    Loop(String),
    RunOn(String),
    /// Speech that stops within a word, as it may where a token limit cut its reply.
    CutOff(String),
    /// A video in which nothing changes, as in a still scene that is meant.
    Still(String),
}

fn unreadable(path: &Path) -> impl Fn(io::Error) -> Error + Copy {
    move |error| Error::NotMeasured(format!("cannot read {}: {error}", path.display()))
}

/// The name of a file's format, where its first bytes give that away.
fn file_format(path: &Path) -> Result<Option<&'static str>, Error> {
    let mut head = Vec::new();
    File::open(path).and_then(|file| file.take(HEAD as u64).read_to_end(&mut head)).map_err(unreadable(path))?;
    match extension(&head) {
        _ if head.is_empty() => Err(Error::Undecodable("the file is empty".into())),
        "txt" | "bin" => Ok(None),
        "webm" => Ok(Some("matroska")),
        known => Ok(Some(known)),
    }
}

/// The PSNR of 8-bit samples with this mean squared error. Equal samples have none.
pub fn psnr_db(mse: f64) -> Option<f64> {
    (mse > 0.0).then(|| 10.0 * (255.0 * 255.0 / mse).log10())
}

/// How much of a file [`extension`] wants to see.
pub const HEAD: usize = 64;

/// The extension that goes with a file's first bytes. It is one of [`valctl_proto::file_type::STORED`].
pub fn extension(head: &[u8]) -> &'static str {
    let at = |offset: usize, magic: &[u8]| head.get(offset..offset + magic.len()) == Some(magic);
    match () {
        () if at(0, b"\x89PNG") => "png",
        () if at(0, b"\xff\xd8\xff") => "jpg",
        () if at(0, b"RIFF") && at(8, b"WEBP") => "webp",
        () if valctl_proto::wav::is_wav(head) => "wav",
        () if at(4, b"ftyp") => "mp4",
        () if at(0, b"\x1a\x45\xdf\xa3") => "webm",
        () if at(0, b"fLaC") => "flac",
        () if at(0, b"OggS") => "ogg",
        // AAC's frames start with the same sync bits, and give their layer as 0.
        () if at(0, b"ID3") || matches!(head, [0xff, second @ 0xe2..=0xfb, ..] if second & 0b110 != 0) => "mp3",
        () if head.iter().all(|&byte| byte >= b' ' || byte.is_ascii_whitespace()) => "txt",
        () => "bin",
    }
}
