//! Outputs, and the pictures made from them, behind links.

use std::path::Path;

use anyhow::Result;
use valctl_proto::event::Medium;
use valctl_proto::metric;

use super::{Content, Site};
use crate::error::usage;
use crate::judge::Lookup;
use crate::view::page::embed::{UNREADABLE, clips, media_type};
use crate::view::page::gallery::{CardFiles, Links, Media};
use crate::view::page::pictures;

const DIFFERENCE_SIDE: u32 = 4096;

fn digest_in(path: &Path) -> &str {
    path.file_stem().and_then(|stem| stem.to_str()).unwrap_or_default()
}

/// Puts a page's outputs behind links.
pub struct Linked<'a> {
    pub token: &'a str,
    pub measured: &'a Lookup<'a>,
}

impl Media for Linked<'_> {
    fn sources(&self, files: &CardFiles) -> Links {
        let link = |view: &str, paths: &[&Path]| {
            let names: Vec<_> = paths.iter().map(|path| digest_in(path)).collect();
            format!("/media/{view}/{}?token={}", names.join("/"), self.token)
        };
        if files.medium != Medium::Image {
            return clips(files, |path| Some(link("file", &[path])));
        }
        let picture = |path: &Path| {
            let stored = self.measured.file(digest_in(path))?;
            self.measured.inspection(&stored.path, Medium::Image).ok()
        };
        let file = |path: &Path| picture(path).map(|_| link("file", &[path]));
        let alpha = |path: &Path| {
            picture(path)?.metrics.get(metric::ALPHA_MEAN).filter(|&mean| mean < 255.0).map(|_| link("alpha", &[path]))
        };
        let size = |path: &Path| picture(path)?.size;
        Links {
            candidate: file(files.candidate),
            baseline: files.baseline.and_then(file),
            difference: files
                .baseline
                .filter(|baseline| size(baseline).is_some() && size(baseline) == size(files.candidate))
                .map(|baseline| link("difference", &[baseline, files.candidate])),
            alpha: alpha(files.candidate),
            baseline_alpha: files.baseline.and_then(alpha),
            note: picture(files.candidate).is_none().then(|| UNREADABLE.into()),
        }
    }
}

impl Site {
    /// `names` are digests, so nothing outside the store can be named.
    pub(super) fn media(&self, view: &str, names: &[String]) -> Result<Content> {
        let paths: Option<Vec<_>> = names.iter().map(|sha256| self.store.artifacts.find(sha256)).collect();
        let made = match (view, paths.as_deref().unwrap_or_default()) {
            ("file", [path]) => return Ok(Content { media_type: media_type(path), bytes: std::fs::read(path)? }),
            ("alpha", [path]) => pictures::open(path).as_ref().map(pictures::alpha),
            ("difference", [a, b]) => pictures::open(a)
                .zip(pictures::open(b))
                .and_then(|(a, b)| pictures::difference(&a, &b, DIFFERENCE_SIDE)),
            _ => None,
        };
        let (media_type, bytes) = pictures::encode(&made.ok_or_else(|| usage("there is no such output"))?, true);
        Ok(Content { media_type, bytes })
    }
}
