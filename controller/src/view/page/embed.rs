//! Puts outputs inside the report's one file, at a size that keeps it easy to open and to attach.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use base64::Engine;
use image::DynamicImage;
use valctl_proto::event::Medium;
use valctl_proto::file_type::{self, UNKNOWN};

use super::gallery::{CardFiles, HOLDS_A_SECRET, Links, Media};
use super::pictures;
use crate::view::report::Mask;

/// So many cards keep every pixel. The gallery puts those that did not pass first.
const IN_FULL: usize = 8;
const FULL_SIDE: u32 = 2048;
/// The room for all sounds and videos together.
const CLIP_BYTES: u64 = 64 << 20;

pub const UNREADABLE: &str = "The picture cannot be shown, as its file is missing, damaged or too large.";

pub struct Embedded<'a>(pub &'a Mask);

fn data_url(media_type: &str, bytes: &[u8]) -> String {
    format!("data:{media_type};base64,{}", base64::prelude::BASE64_STANDARD.encode(bytes))
}

pub fn media_type(path: &Path) -> &'static str {
    let extension = path.extension().unwrap_or_default();
    match file_type::STORED.iter().find(|known| extension == known.extension) {
        Some(known) if known.medium.is_some() => known.media_type,
        _ if is_aac(path) => "audio/aac",
        _ => UNKNOWN,
    }
}

/// Whether a file is a bare stream of AAC, which begins with ADTS's twelve sync bits, and gives its layer as 0.
fn is_aac(path: &Path) -> bool {
    let mut head = [0; 2];
    File::open(path).and_then(|mut file| file.read_exact(&mut head)).is_ok()
        && head[0] == 0xff
        && head[1] & 0xf6 == 0xf0
}

/// Players for the sounds or videos that a browser can play.
pub fn clips(files: &CardFiles, source: impl Fn(&Path) -> Option<String>) -> Links {
    let playable = |path: &Path| if media_type(path) == UNKNOWN { None } else { source(path) };
    let candidate = playable(files.candidate);
    let baseline = files.baseline.and_then(playable);
    let is_lacking = candidate.is_none() || baseline.is_some() != files.baseline.is_some();
    let note =
        is_lacking.then(|| "No browser plays this format. `valctl results --json` gives the file's path.".into());
    Links { candidate, baseline, note, ..Links::default() }
}

impl Media for Embedded<'_> {
    fn room_for_clips(&self) -> u64 {
        CLIP_BYTES
    }

    fn sources(&self, files: &CardFiles) -> Links {
        if files.medium != Medium::Image {
            let clip = |path: &Path| Some(data_url(media_type(path), &self.0.output(path).ok()??));
            let has_a_secret = |path| matches!(self.0.output(path), Ok(None));
            return match files.has_room {
                true if files.baseline.into_iter().chain([files.candidate]).any(has_a_secret) => {
                    Links { note: Some(HOLDS_A_SECRET.into()), ..Links::default() }
                }
                true => clips(files, clip),
                false => Links {
                    note: Some("Too large for this file. The daemon's page plays it.".into()),
                    ..Links::default()
                },
            };
        }
        let candidate = pictures::open(files.candidate);
        let baseline = files.baseline.and_then(pictures::open);
        let side = if files.rank < IN_FULL {
            FULL_SIDE
        } else if files.count <= 100 {
            512
        } else {
            256
        };
        let scaled = candidate.as_ref().is_some_and(|picture| picture.width().max(picture.height()) > side);
        let url = |picture: DynamicImage| {
            let (media_type, bytes) = pictures::encode(&pictures::shrunk(picture, side), !scaled);
            data_url(media_type, &bytes)
        };
        let alpha = |picture: &Option<image::RgbaImage>| {
            picture.as_ref().filter(|picture| pictures::has_alpha(picture)).map(pictures::alpha).map(url)
        };
        Links {
            difference: baseline
                .as_ref()
                .zip(candidate.as_ref())
                .and_then(|(a, b)| pictures::difference(a, b, side))
                .map(url),
            alpha: alpha(&candidate),
            baseline_alpha: alpha(&baseline),
            note: match &candidate {
                None => Some(UNREADABLE.into()),
                Some(_) => scaled.then(|| {
                    format!("Shown at {side} pixels to keep this file small. The figures are of the full pictures.")
                }),
            },
            candidate: candidate.map(|picture| url(picture.into())),
            baseline: baseline.map(|picture| url(picture.into())),
        }
    }
}
