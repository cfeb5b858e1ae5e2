//! One prompt with the replies to it, so that a reader sees what the figures are of.

use valctl_proto::event::Medium;

use super::mask::Mask;
use crate::judge::runs::combine::Group;
use crate::model::SampleResult;
use crate::text::{printable, start_of};
use crate::view::Block;

const VARIANTS: usize = 3;
const REPLY_CHARS: usize = 600;

/// The start of a sample's reply. Evidence is never rewritten, so one that would need masking is left out.
fn reply(sample: &SampleResult, mask: &Mask) -> Option<String> {
    let output = sample.outputs.iter().find(|output| output.medium == Medium::Text)?;
    let text = String::from_utf8_lossy(&std::fs::read(output.path.as_ref()?).ok()?).into_owned();
    if text.trim().is_empty() || mask.apply(&text) != text {
        return None;
    }
    Some(start_of(&printable(&text), REPLY_CHARS))
}

/// The first measured prompt of the first case with replies, and what the first few variants made of it.
pub fn sample(group: &Group, mask: &Mask) -> Vec<Block> {
    let cases = || group.runs.iter().flat_map(|run| run.cases());
    let first = cases().find_map(|(_, case)| {
        let sample = case.measured().next().filter(|sample| reply(sample, mask).is_some())?;
        Some((case, sample, sample.shown_prompt().filter(|prompt| mask.apply(prompt) == *prompt)?))
    });
    let Some((first_case, first_sample, prompt)) = first else { return Vec::new() };
    let mut blocks = vec![Block::Paragraph(format!("The first prompt of {}:", first_case.name)), Block::Quote(prompt)];
    for (variant, case) in cases().filter(|(_, case)| case.name == first_case.name).take(VARIANTS) {
        let same = case.measured().find(|sample| sample.asked() == first_sample.asked());
        if let Some(reply) = same.and_then(|sample| reply(sample, mask)) {
            blocks.extend([Block::Paragraph(format!("`{}` replied:", variant.name)), Block::Quote(reply)]);
        }
    }
    blocks
}
