//! The outputs to attach to a comment, under names that say what they are.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use valctl_proto::event::Medium;

use super::mask::Mask;
use crate::judge::runs::combine::Group;
use crate::model::{CaseResult, SampleResult, Verdict};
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

/// The file of a sample's first picture, sound or video.
fn media_file(sample: &SampleResult) -> Option<PathBuf> {
    let mut media = sample.outputs.iter().filter(|output| !matches!(output.medium, Medium::Text | Medium::Embedding));
    media.find_map(|output| output.path.clone())
}

/// The case's worst sample among those that have such a file, and the file.
fn worst_with_a_file(case: &CaseResult) -> Option<(&SampleResult, PathBuf)> {
    let kept = case.measured().filter_map(|sample| Some((sample, media_file(sample)?)));
    kept.min_by_key(|(sample, _)| std::cmp::Reverse(sample.verdict))
}

/// A file's bytes without its metadata, or why it cannot be attached.
fn attachable(source: &Path, mask: &Mask) -> Result<Vec<u8>, &'static str> {
    match mask.output(source) {
        Ok(Some(bytes)) if crate::store::is_intact(source) => Ok(bytes),
        Ok(None) => Err("holds a secret"),
        _ => Err("is missing or damaged in this workstation's artifact store"),
    }
}

/// Chooses the worst sample of each variant and case. If that is too many, those that did not pass come first.
pub fn choose(groups: &[Group], stem: &str, mask: &Mask) -> Vec<Render> {
    let mut found: Vec<(Verdict, Render)> = Vec::new();
    for (run, variant) in groups.iter().flat_map(Group::variants) {
        for case in &variant.cases {
            let Some((sample, source)) = worst_with_a_file(case) else { continue };
            let bytes = match attachable(&source, mask) {
                Ok(bytes) => bytes,
                Err(why) => {
                    let what = format!("the output of {}, {} in run {}", variant.name, case.name, run.id);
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
            let names = [format!("{base}.{extension}"), format!("{base}-run{}-{}.{extension}", run.id, sample.id)];
            let is_free = |name: &String| found.iter().all(|(_, known)| !known.name.eq_ignore_ascii_case(name));
            let Some(name) = names.into_iter().find(is_free) else { continue };
            let flaw = if sample.verdict == Verdict::Pass { String::new() } else { format!(" ({})", sample.verdict) };
            let caption = format!("{}, {}, {}{flaw}", variant.name, case.name, sample.label());
            let flawed = sample.verdict != Verdict::Pass;
            found.push((sample.verdict, Render { name, caption, source, bytes, flawed }));
            if found.len() > MAX_RENDERS {
                found.sort_by_key(|(verdict, _)| std::cmp::Reverse(*verdict));
                found.truncate(MAX_RENDERS);
            }
        }
    }
    found.into_iter().map(|(_, render)| render).collect()
}
