//! What shows only across the embeddings of a case: unequal sizes, and the same one for different inputs.

use std::collections::{HashMap, HashSet};

use unicode_normalization::UnicodeNormalization;
use valctl_media::Channels;
use valctl_proto::event::Medium;
use valctl_proto::job::param_text;
use valctl_proto::metric;

use super::Judge;
use super::case::CaseContext;
use crate::model::{CaseResult, Finding, FindingKind, OutputResult};
use crate::text::{brief, quoted};

/// Rounding alone keeps two embeddings this close.
const SAME_COSINE: f64 = 0.999_999;

/// Many models cannot see letter case, accents, spaces or punctuation.
fn as_a_model_may_see_it(input: &str) -> String {
    input.to_lowercase().nfd().filter(|c| c.is_alphanumeric()).collect()
}

impl Judge<'_> {
    fn are_alike(&self, a: &OutputResult, b: &OutputResult) -> bool {
        let Some((a, b)) = a.path.as_ref().zip(b.path.as_ref()) else { return false };
        let score = self.measured.score(a, b, Medium::Embedding, Channels::Rgb);
        score.is_ok_and(|score| score.metrics.get(metric::COSINE) >= Some(SAME_COSINE))
    }

    pub(super) fn ragged_embeddings(&self, context: &CaseContext, case: &CaseResult) -> Option<Finding> {
        let size = |output: &OutputResult| {
            let path = output.path.as_ref().filter(|_| output.medium == Medium::Embedding)?;
            self.measured.inspection(path, output.medium).ok()?.metrics.get(metric::EMBEDDING_SIZE)
        };
        let mut sizes =
            case.measured().flat_map(|sample| sample.outputs.iter().filter_map(size).map(|size| (sample.id, size)));
        let (_, first) = sizes.next().filter(|_| !context.case.searches_requests())?;
        let (sample, other) = sizes.find(|&(_, size)| size != first)?;
        let message = format!("one embedding has {first} dimensions, and another has {other}");
        Some(Finding::new(context.subject.sample(Some(sample)), FindingKind::WrongSize, message))
    }

    /// Each input is held against the one before it, and against all earlier ones for equal numbers. A few may be
    /// alike because the model cut them or knows none of their words, so up to a fifth only warns.
    pub(super) fn collapsed_embeddings(&self, context: &CaseContext, case: &CaseResult) -> Vec<Finding> {
        let (mut inputs, mut by_content, mut findings) = (HashSet::new(), HashMap::new(), Vec::new());
        let mut previous: Option<(String, &OutputResult)> = None;
        for sample in case.measured() {
            for (index, output) in sample.outputs.iter().enumerate() {
                let Some(content) = output.content.as_ref().filter(|_| output.medium == Medium::Embedding) else {
                    continue;
                };
                let of_a_batch = context.case.batch().and_then(|batch| batch.get(index)).map(param_text);
                let input = of_a_batch.or(sample.prompt.clone()).unwrap_or_default();
                if !inputs.insert(as_a_model_may_see_it(&input)) {
                    continue;
                }
                let near = previous.filter(|(_, earlier)| self.are_alike(earlier, output)).map(|(text, _)| text);
                if let Some(other) = by_content.insert(content, input.clone()).or(near) {
                    let [other, own] = [&other, &input].map(|text| quoted(&brief(text, 60)));
                    let message = format!("the embedding is the same for {other} and {own}");
                    findings.push(Finding::new(
                        context.subject.sample(Some(sample.id)),
                        FindingKind::Degenerate,
                        message,
                    ));
                }
                previous = Some((input, output));
            }
        }
        if 5 * findings.len() > inputs.len() {
            findings
        } else {
            findings.into_iter().map(Finding::into_warning).collect()
        }
    }
}
