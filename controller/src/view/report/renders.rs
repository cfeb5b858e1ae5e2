//! The outputs to attach to a comment, under names that say what they are.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use valctl_proto::event::Medium;

use super::mask::Mask;
use crate::judge::runs::combine::Group;
use crate::model::Verdict;
use crate::terminal::say;

const MAX_RENDERS: usize = 40;

pub struct Render {
    pub name: String,
    pub caption: String,
    pub source: PathBuf,
    /// The file without its metadata.
    bytes: Vec<u8>,
    pub flawed: bool,
}

impl Render {
    pub fn write(&self, dir: &Path) -> Result<()> {
        let path = dir.join(&self.name);
        std::fs::write(&path, &self.bytes).with_context(|| format!("cannot write {}", path.display()))
    }
}

/// One sample for each variant and case: the worst. If that is too many, those that did not pass come first.
pub fn choose(groups: &[Group], stem: &str, mask: &Mask) -> Vec<Render> {
    let mut found: Vec<(Verdict, Render)> = Vec::new();
    for (run, variant) in groups.iter().flat_map(Group::variants) {
        for case in &variant.cases {
            let kept = case.measured().filter_map(|sample| {
                Some((
                    sample,
                    sample
                        .outputs
                        .iter()
                        .filter(|output| !matches!(output.medium, Medium::Text | Medium::Embedding))
                        .find_map(|output| output.path.clone())?,
                ))
            });
            let Some((sample, source)) = kept.min_by_key(|(sample, _)| std::cmp::Reverse(sample.verdict)) else {
                continue;
            };
            let bytes = match mask.output(&source) {
                Ok(Some(bytes)) if crate::store::is_intact(&source) => bytes,
                other => {
                    let what = format!("the output of {}, {} in run {}", variant.name, case.name, run.id);
                    let why = match other {
                        Ok(None) => "holds a secret",
                        _ => "is missing or damaged in this workstation's artifact store",
                    };
                    say(&format!("warning: {what} {why}, and is left out"));
                    continue;
                }
            };
            let words =
                mask.apply(&format!("{} {} {}", variant.name, case.name, sample.seed.unwrap_or(sample.id as i64)));
            let words: Vec<&str> =
                words.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).collect();
            let base = format!("{stem}-{}", crate::text::brief(&words.join("-"), 60).trim_end_matches('…'));
            let extension = source.extension().unwrap_or_default().to_string_lossy().into_owned();
            let mut names = [base.clone(), format!("{base}-run{}-{}", run.id, sample.id)]
                .into_iter()
                .map(|name| format!("{name}.{extension}"));
            let Some(name) = names.find(|name| found.iter().all(|(_, known)| !known.name.eq_ignore_ascii_case(name)))
            else {
                continue;
            };
            let flaw = if sample.verdict == Verdict::Pass { String::new() } else { format!(" ({})", sample.verdict) };
            found.push((
                sample.verdict,
                Render {
                    name,
                    caption: format!("{}, {}, {}{flaw}", variant.name, case.name, sample.label()),
                    source,
                    bytes,
                    flawed: sample.verdict != Verdict::Pass,
                },
            ));
            if found.len() > MAX_RENDERS {
                found.sort_by_key(|(verdict, _)| std::cmp::Reverse(*verdict));
                found.truncate(MAX_RENDERS);
            }
        }
    }
    found.into_iter().map(|(_, render)| render).collect()
}
