//! What shows only across the embeddings of a case: unequal sizes, different ones for the same input, and the reverse.

use std::collections::{HashMap, HashSet};

use unicode_normalization::UnicodeNormalization;
use valctl_media::Channels;
use valctl_proto::event::Medium;
use valctl_proto::job::{Kind, param_text};
use valctl_proto::metric;

use crate::judge::Judge;
use crate::judge::comparisons::agreement::words;
use crate::judge::parts::case::CaseContext;
use crate::model::{CaseResult, Finding, FindingKind, OutputResult, figure};
use crate::text::{brief, quoted};

/// Rounding alone keeps two embeddings this close.
const SAME_COSINE: f64 = 0.999_999;
/// A sound model keeps inputs that share few words further apart than this.
const COLLAPSED_COSINE: f64 = 0.999;
/// Batching moves an embedding by less than this.
const STEADY_COSINE: f64 = 0.99;
const UNRELATED_COSINE: f64 = 0.5;

/// Many models cannot see letter case, accents, spaces or punctuation.
fn as_a_model_may_see_it(input: &str) -> String {
    input.to_lowercase().nfd().filter(|c| c.is_alphanumeric()).collect()
}

/// The cosine from which the embeddings of two inputs count as the same. Nearly equal inputs may well come close.
fn least_same_cosine(a: &str, b: &str) -> f64 {
    let [a, b] = [a, b].map(|text| HashSet::<&str>::from_iter(words(text).map(|word| word.as_str())));
    let shares_most_words = 2 * a.intersection(&b).count() >= a.len().min(b.len());
    if shares_most_words { SAME_COSINE } else { COLLAPSED_COSINE }
}

impl Judge<'_> {
    fn cosine(&self, a: &OutputResult, b: &OutputResult) -> Option<f64> {
        let score = self.measured.score(a.path.as_ref()?, b.path.as_ref()?, Medium::Embedding, Channels::Rgb);
        score.ok()?.metrics.get(metric::COSINE)
    }

    /// Holds each repeat of a request against its first answer. A command may embed something else each time.
    pub fn unsteady_embeddings(&self, context: &CaseContext, case: &CaseResult) -> Option<Finding> {
        if context.case.kind != Kind::Embedding || context.case.searches_requests() {
            return None;
        }
        let mut firsts = HashMap::new();
        let mut cosines = Vec::new();
        for sample in case.measured() {
            for (index, output) in sample.outputs.iter().enumerate() {
                let first = *firsts.entry((&sample.prompt, index)).or_insert(output);
                if first.content != output.content {
                    cosines.extend(self.cosine(first, output).map(|cosine| (cosine, sample.id)));
                }
            }
        }
        let (cosine, sample) =
            cosines.into_iter().min_by(|a, b| a.0.total_cmp(&b.0)).filter(|(cosine, _)| *cosine < STEADY_COSINE)?;
        let kind = if cosine < UNRELATED_COSINE { FindingKind::Degenerate } else { FindingKind::Nondeterministic };
        let message =
            format!("the same input gave another embedding, with a cosine of {}", figure(metric::COSINE, cosine));
        Some(Finding::new(context.subject.sample(Some(sample)), kind, message))
    }

    pub fn ragged_embeddings(&self, context: &CaseContext, case: &CaseResult) -> Option<Finding> {
        if context.case.searches_requests() {
            return None;
        }
        let size = |output: &OutputResult| {
            if output.medium != Medium::Embedding {
                return None;
            }
            let path = output.path.as_ref()?;
            self.measured.inspection(path, output.medium).ok()?.metrics.get(metric::EMBEDDING_SIZE)
        };
        let mut sizes =
            case.measured().flat_map(|sample| sample.outputs.iter().filter_map(size).map(|size| (sample.id, size)));
        let (_, first) = sizes.next()?;
        let (sample, other) = sizes.find(|&(_, size)| size != first)?;
        let message = format!("one embedding has {first} dimensions, and another has {other}");
        Some(Finding::new(context.subject.sample(Some(sample)), FindingKind::WrongSize, message))
    }

    /// Each input is held against the one before it, and against all earlier ones for equal numbers. A few may be
    /// alike because the model cut them or knows none of their words, so up to a fifth only warns.
    pub fn collapsed_embeddings(&self, context: &CaseContext, case: &CaseResult) -> Vec<Finding> {
        let mut inputs = HashSet::new();
        let mut by_content = HashMap::new();
        let mut findings = Vec::new();
        let mut previous: Option<(String, &OutputResult)> = None;
        for sample in case.measured() {
            for (index, output) in sample.outputs.iter().enumerate() {
                let (Medium::Embedding, Some(content)) = (output.medium, &output.content) else { continue };
                let of_a_batch = context.case.batch().and_then(|batch| batch.get(index)).map(param_text);
                let input = of_a_batch.or(sample.prompt.clone()).unwrap_or_default();
                if !inputs.insert(as_a_model_may_see_it(&input)) {
                    continue;
                }
                let near = previous
                    .filter(|(text, earlier)| self.cosine(earlier, output) >= Some(least_same_cosine(text, &input)))
                    .map(|(text, _)| text);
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
