//! Outputs, and the pictures made from them, behind links.

use std::path::Path;

use anyhow::Result;
use valctl_proto::event::Medium;

use super::{Content, Site};
use crate::exit::usage;
use crate::page::embed::media_type;
use crate::page::gallery::{Media, Sources, Wanted};
use crate::page::pictures;

const DIFFERENCE_SIDE: u32 = 4096;

impl Media for Site {
    fn sources(&self, wanted: &Wanted) -> Sources {
        let link = |view: &str, paths: &[&Path]| {
            let names: Vec<_> =
                paths.iter().map(|path| path.file_stem().unwrap_or_default().to_string_lossy()).collect();
            format!("/media/{view}/{}?token={}", names.join("/"), self.token)
        };
        let lab = self.lab.lock().expect("no panic under this lock").1.clone();
        let look = |path: &Path| {
            (wanted.medium == Medium::Image).then(|| lab.look(path, Medium::Image).as_ref().clone().ok()).flatten()
        };
        let file =
            |path: &Path| (wanted.medium != Medium::Image || look(path).is_some()).then(|| link("file", &[path]));
        let alpha = |path: &Path| {
            look(path)?.metrics.get("alpha_mean").filter(|&mean| mean < 255.0).map(|_| link("alpha", &[path]))
        };
        let size = |path: &Path| look(path)?.size;
        Sources {
            candidate: file(wanted.candidate),
            baseline: wanted.baseline.and_then(file),
            difference: wanted
                .baseline
                .filter(|baseline| size(baseline).is_some() && size(baseline) == size(wanted.candidate))
                .map(|baseline| link("difference", &[baseline, wanted.candidate])),
            alpha: alpha(wanted.candidate),
            baseline_alpha: wanted.baseline.and_then(alpha),
            note: None,
        }
    }
}

impl Site {
    /// `names` are digests, so nothing outside the store can be named.
    pub(super) fn media(&self, view: &str, names: &[&str]) -> Result<Content> {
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
