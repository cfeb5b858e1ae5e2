//! The outputs of an archive, with their text masked.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use sha2::{Digest, Sha256};
use valctl_proto::event::{Position, Sample};

use crate::judge::comparisons::tokens::{DISGUISED, disguise_of};
use crate::store::Store;
use crate::view::report::Mask;

/// The digests of the files to take.
#[derive(Default)]
pub struct Wanted {
    pub all: BTreeSet<String>,
    token_lists: HashSet<String>,
}

impl Wanted {
    pub fn add(&mut self, sample: &Sample) {
        self.all.extend(sample.digests().cloned());
        self.token_lists
            .extend(sample.outputs.iter().filter_map(|output| output.choice.as_ref()?.logprobs_sha256.clone()));
    }
}

#[derive(Default)]
pub struct Outputs {
    /// For each path in the archive, the file to copy there.
    pub files: BTreeMap<String, PathBuf>,
    /// The new digest of each that masking has changed.
    pub changed: HashMap<String, String>,
    /// Those that were different, and are now equal.
    pub merged: HashSet<String>,
    /// How many the store has lost.
    pub missing: usize,
}

impl Outputs {
    /// Masked copies are written to `scratch`.
    pub fn gather(store: &Store, wanted: &Wanted, mask: &Mask, scratch: &Path) -> Result<Self> {
        let mut lists =
            wanted.token_lists.iter().filter_map(|sha256| read_tokens(&store.artifacts.find_intact(sha256)?));
        let salt = lists.any(|list| spell_what_is_masked(&list, mask)).then(uuid::Uuid::new_v4);
        let (mut outputs, mut origins) = (Outputs::default(), HashMap::new());
        for sha256 in &wanted.all {
            let Some(mut file) = store.artifacts.find_intact(sha256) else {
                outputs.missing += 1;
                continue;
            };
            let masked = match wanted.token_lists.contains(sha256) {
                true => salt.and_then(|salt| Some(disguised(read_tokens(&file)?, salt))),
                false => masked_text(&file, mask)?,
            };
            if let Some(masked) = masked {
                let new = hex::encode(Sha256::digest(&masked));
                file = scratch.join(&new).with_extension(file.extension().unwrap_or_default());
                fs::write(&file, masked)?;
                outputs.changed.insert(sha256.clone(), new);
            }
            if let Some(other) = origins.insert(outputs.changed.get(sha256).unwrap_or(sha256).clone(), sha256) {
                outputs.merged.extend([other.clone(), sha256.clone()]);
            }
            outputs.files.insert(format!("outputs/{}", file.file_name().unwrap_or_default().display()), file);
        }
        Ok(outputs)
    }
}

/// Nothing if it is no text, or has nothing to mask.
fn masked_text(file: &Path, mask: &Mask) -> Result<Option<String>> {
    if file.extension().is_some_and(|end| !["txt", "json", "bin"].iter().any(|text| end == *text)) {
        return Ok(None);
    }
    let bytes = fs::read(file)?;
    if bytes.contains(&0) && str::from_utf8(&bytes).is_err() {
        return Ok(None);
    }
    let text = String::from_utf8_lossy(&bytes);
    Ok(Some(mask.apply_to_content(&text)).filter(|masked| *masked != text))
}

fn read_tokens(file: &Path) -> Option<Vec<Position>> {
    serde_json::from_slice(&fs::read(file).ok()?).ok()
}

fn spell_what_is_masked(list: &[Position], mask: &Mask) -> bool {
    let text: String = list.iter().map(|position| position.token.as_str()).collect();
    mask.apply_to_content(&text) != text
}

/// Figures ask only whether two tokens at one position are equal, so a salted digest of each keeps them all.
fn disguised(mut list: Vec<Position>, salt: uuid::Uuid) -> String {
    let digest = |text: String| hex::encode(&Sha256::digest(format!("{salt} {text}"))[..8]);
    let mark = digest(disguise_of(&list).unwrap_or_default().to_owned());
    for (place, Position { token, top }) in list.iter_mut().enumerate() {
        for token in top.iter_mut().map(|(other, _)| other).chain([token]) {
            *token = format!("{mark}{DISGUISED}{}", digest(format!("{place} {token}")));
        }
    }
    serde_json::to_string(&list).expect("they are plain data")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::judge::comparisons::tokens::shared;
    use crate::view::report::Identities;

    fn list(tokens: &[&str]) -> Vec<Position> {
        let position = |token: &&str| Position {
            token: token.to_string(),
            top: vec![(token.to_string(), -0.5), ("other".to_owned(), -2.0)],
        };
        tokens.iter().map(position).collect()
    }

    #[test]
    fn tokens_that_spell_a_secret_are_hidden_and_give_the_same_figures() {
        let (mask, salt) = (Mask::for_archive(Identities::default()), uuid::Uuid::new_v4());
        let (sound, leaking) = (list(&["It is ", "fine"]), list(&["It is ", "hf_", "zyxwvutsrq", "ponmlkjihg"]));
        assert!(spell_what_is_masked(&leaking, &mask) && !spell_what_is_masked(&sound, &mask));
        let texts = [&sound, &leaking].map(|list| disguised(list.clone(), salt));
        assert!(!texts[1].contains("zyxw"));
        let [theirs, ours] = texts.map(|text| serde_json::from_str::<Vec<Position>>(&text).unwrap());
        assert_eq!(shared(&theirs, &ours), shared(&sound, &leaking));
        let of_another_archive: Vec<Position> =
            serde_json::from_str(&disguised(sound.clone(), uuid::Uuid::new_v4())).unwrap();
        assert_eq!(disguise_of(&theirs), disguise_of(&ours));
        assert_ne!(disguise_of(&theirs), disguise_of(&sound));
        assert_ne!(disguise_of(&theirs), disguise_of(&of_another_archive));
    }
}
