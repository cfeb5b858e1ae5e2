//! The kinds of output, and the types of file that hold them.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Medium {
    Image,
    Video,
    Audio,
    Text,
    /// A JSON list of numbers, with `null` for each that is not finite.
    Embedding,
}

pub struct FileType {
    pub extension: &'static str,
    /// Whether it holds a picture, a video or a sound.
    pub medium: Option<Medium>,
    /// The media type that servers and browsers are told.
    pub media_type: &'static str,
}

/// The media type of a file about which valctl says nothing.
pub const UNKNOWN: &str = "application/octet-stream";

/// The types that valctl tells by a file's first bytes. Each stored output has one of these extensions.
pub static STORED: [FileType; 11] = [
    FileType { extension: "png", medium: Some(Medium::Image), media_type: "image/png" },
    FileType { extension: "txt", medium: None, media_type: UNKNOWN },
    FileType { extension: "wav", medium: Some(Medium::Audio), media_type: "audio/wav" },
    FileType { extension: "mp4", medium: Some(Medium::Video), media_type: "video/mp4" },
    FileType { extension: "jpg", medium: Some(Medium::Image), media_type: "image/jpeg" },
    FileType { extension: "webp", medium: Some(Medium::Image), media_type: "image/webp" },
    FileType { extension: "webm", medium: Some(Medium::Video), media_type: "video/webm" },
    FileType { extension: "flac", medium: Some(Medium::Audio), media_type: "audio/flac" },
    FileType { extension: "mp3", medium: Some(Medium::Audio), media_type: "audio/mpeg" },
    FileType { extension: "ogg", medium: Some(Medium::Audio), media_type: "audio/ogg" },
    FileType { extension: "bin", medium: None, media_type: UNKNOWN },
];

/// The types that only a user's own files have.
static OTHERS: [FileType; 5] = [
    FileType { extension: "jpeg", medium: Some(Medium::Image), media_type: "image/jpeg" },
    FileType { extension: "opus", medium: Some(Medium::Audio), media_type: "audio/ogg" },
    FileType { extension: "mkv", medium: Some(Medium::Video), media_type: UNKNOWN },
    FileType { extension: "mov", medium: Some(Medium::Video), media_type: UNKNOWN },
    FileType { extension: "avi", medium: Some(Medium::Video), media_type: UNKNOWN },
];

/// The type with this extension, in any letter case.
pub fn of(extension: &str) -> Option<&'static FileType> {
    STORED.iter().chain(&OTHERS).find(|known| known.extension.eq_ignore_ascii_case(extension))
}
