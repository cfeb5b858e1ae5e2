//! Keeps measurements in the store, by the digests of the files and by the version of the code that took them.
//!
//! They only save work, so trouble with the database costs time here and is not an error. A failed measurement is not
//! kept, as it may succeed once ffmpeg is installed. Nor is what a scorer printed, as its script may have changed.

use std::path::Path;

use serde::Serialize;
use sha2::{Digest, Sha256};
use valctl_proto::event::Medium;

use super::Measurer;
use super::media::Lpips;
use crate::judge::measured::{FilePair, Wanted};

/// Raise this with every change to what `media.rs` or `valctl-media` gives for a file.
const VERSION: u32 = 3;

fn json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("a measurement is plain data")
}

impl Measurer {
    /// A file's digest, but only once the file has been verified, so that a damaged one is never saved under its
    /// digest.
    fn digest<'a>(&self, path: &'a Path) -> Option<&'a str> {
        let sha256 = path.file_stem()?.to_str()?;
        (self.known().files.get(sha256)?.as_ref()?.path == path).then_some(sha256)
    }

    /// Tells apart the scores that were taken with other LPIPS weights, or with none.
    pub(super) fn weights_id(&self) -> Option<&String> {
        let id = || match self.lpips.get_or_init(Lpips::load) {
            Lpips::Absent => Some("none".to_owned()),
            Lpips::Unusable(_) => None,
            Lpips::Loaded { path, .. } => Some(hex::encode(Sha256::digest(std::fs::read(path).ok()?))),
        };
        self.weights_id.get_or_init(id).as_ref()
    }

    /// A text or an embedding has no key, since reading its file is as quick as reading the database.
    fn key_of_inspection(&self, path: &Path, medium: Medium) -> Option<String> {
        if matches!(medium, Medium::Text | Medium::Embedding) {
            return None;
        }
        Some(format!("{medium} {}", self.digest(path)?))
    }

    fn key_of_score(&self, pair: &FilePair) -> Option<String> {
        let files = format!("{} {} {}", pair.medium, self.digest(&pair.baseline)?, self.digest(&pair.candidate)?);
        match pair.medium {
            Medium::Image => Some(format!("{files} {} {}", pair.channels.name(), self.weights_id()?)),
            Medium::Video => Some(files),
            Medium::Audio | Medium::Text | Medium::Embedding => None,
        }
    }

    /// Takes from the store what it has of `wanted`, and leaves the rest in there.
    pub(super) async fn recall(&self, wanted: &mut Wanted) {
        let Some(store) = &self.store else { return };
        let of_inspections =
            wanted.inspections.iter().filter_map(|(path, medium)| self.key_of_inspection(path, *medium));
        let keys: Vec<String> =
            of_inspections.chain(wanted.scores.iter().filter_map(|pair| self.key_of_score(pair))).collect();
        let saved = store.measurements(VERSION, &keys).await.unwrap_or_default();
        wanted.inspections.retain(|(path, medium)| {
            let found =
                self.key_of_inspection(path, *medium).and_then(|key| serde_json::from_str(saved.get(&key)?).ok());
            let Some(inspection) = found else { return true };
            self.known_mut().inspections.insert((path.clone(), *medium), Ok(inspection));
            false
        });
        wanted.scores.retain(|pair| {
            let found = self.key_of_score(pair).and_then(|key| serde_json::from_str(saved.get(&key)?).ok());
            let Some(score) = found else { return true };
            self.known_mut().scores.insert(pair.clone(), Ok(score));
            false
        });
    }

    pub(super) async fn save(&self, taken: &Wanted) {
        let Some(store) = &self.store else { return };
        let mut rows = Vec::new();
        for file in &taken.inspections {
            let (path, medium) = file;
            let key = self.key_of_inspection(path, *medium);
            rows.extend(key.and_then(|key| Some((key, json(self.known().inspections[file].as_ref().ok()?)))));
        }
        for pair in &taken.scores {
            let key = self.key_of_score(pair);
            rows.extend(key.and_then(|key| Some((key, json(self.known().scores[pair].as_ref().ok()?)))));
        }
        let _ = store.add_measurements(VERSION, &rows).await;
    }
}
