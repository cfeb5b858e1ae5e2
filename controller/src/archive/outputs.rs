//! The outputs of an archive: each as it is but for its metadata, or not at all.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use sha2::{Digest, Sha256};

use crate::store::Store;
use crate::view::report::Mask;

#[derive(Default)]
pub struct Outputs {
    /// For each path in the archive, the file to copy there.
    pub files: BTreeMap<String, PathBuf>,
    /// The new digest of each that has lost its metadata.
    pub changed: HashMap<String, String>,
    /// Those that hold a secret, in words.
    pub left_out: Vec<String>,
    /// How many the store has lost.
    pub missing: usize,
}

impl Outputs {
    /// `wanted` has each digest, and says whose output that is. Changed copies are written to `scratch`.
    pub fn gather(store: &Store, wanted: &BTreeMap<String, String>, mask: &Mask, scratch: &Path) -> Result<Self> {
        let mut outputs = Outputs::default();
        for (sha256, whose) in wanted {
            let Some(mut file) = store.artifacts.find_intact(sha256) else {
                outputs.missing += 1;
                continue;
            };
            let Some(bytes) = mask.output(&file)? else {
                outputs.left_out.push(whose.clone());
                continue;
            };
            let new = hex::encode(Sha256::digest(&bytes));
            if new != *sha256 {
                file = scratch.join(&new).with_extension(file.extension().unwrap_or_default());
                fs::write(&file, bytes)?;
                outputs.changed.insert(sha256.clone(), new);
            }
            outputs.files.insert(format!("outputs/{}", file.file_name().unwrap_or_default().display()), file);
        }
        outputs.left_out.sort();
        Ok(outputs)
    }
}
