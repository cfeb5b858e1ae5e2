//! Puts outputs inside the report's one file, at a size that keeps it easy to open and to attach.

use std::path::Path;

use base64::Engine;
use image::DynamicImage;
use valctl_proto::event::Medium;

use super::gallery::{CardFiles, Links, Media};
use super::pictures;

/// Cards that keep every pixel. The gallery puts those that did not pass first.
const IN_FULL: usize = 8;
const FULL_SIDE: u32 = 2048;
/// For all sounds and videos together.
const CLIP_BYTES: u64 = 64 << 20;

pub struct Embedded;

fn data_url(media_type: &str, bytes: &[u8]) -> String {
    format!("data:{media_type};base64,{}", base64::prelude::BASE64_STANDARD.encode(bytes))
}

pub fn media_type(path: &Path) -> &'static str {
    match path.extension().and_then(|extension| extension.to_str()).unwrap_or_default() {
        "png" => "image/png",
        "jpg" => "image/jpeg",
        "webp" => "image/webp",
        "mp4" => "video/mp4",
        "webm" => "video/webm",
        "wav" => "audio/wav",
        "flac" => "audio/flac",
        "mp3" => "audio/mpeg",
        "ogg" => "audio/ogg",
        _ => "application/octet-stream",
    }
}

impl Media for Embedded {
    fn sources(&self, files: &CardFiles) -> Links {
        if files.medium != Medium::Image {
            // An equal share, or for the first few cards a larger one.
            let share =
                CLIP_BYTES / 2 / if files.rank < IN_FULL { files.count.min(IN_FULL) } else { files.count } as u64;
            let clip = |path: &Path| {
                path.metadata()
                    .ok()
                    .filter(|facts| facts.len() <= share)
                    .and_then(|_| Some(data_url(media_type(path), &std::fs::read(path).ok()?)))
            };
            let candidate = clip(files.candidate);
            let note = candidate.is_none().then(|| "Too large for this file. The daemon's page plays it.".to_owned());
            return Links { candidate, baseline: files.baseline.and_then(clip), note, ..Links::default() };
        }
        let (candidate, baseline) = (pictures::open(files.candidate), files.baseline.and_then(pictures::open));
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
            note: scaled.then(|| {
                format!("Shown at {side} pixels to keep this file small. The figures are of the full pictures.")
            }),
            candidate: candidate.map(|picture| url(picture.into())),
            baseline: baseline.map(|picture| url(picture.into())),
        }
    }
}
