//! Finds greedy requests that gave other text when they were sent again, in their own case or in another.

use std::collections::HashMap;

use valctl_proto::event::Medium;
use valctl_proto::job::Case;
use valctl_proto::metric;

use crate::judge::comparisons::agreement::{Agreement, Replies};
use crate::judge::{Judge, Remarks};
use crate::model::{FindingKind, OutputResult, SampleResult, Subject, VariantResult, figure};
use crate::text::listing;

fn first_text(sample: &SampleResult) -> Option<&OutputResult> {
    sample.outputs.iter().find(|output| output.medium == Medium::Text && output.content.is_some())
}

/// Whether two cases send the same request for the same prompt, as the rows of a sweep over load do.
fn ask_alike(a: &Case, b: &Case) -> bool {
    (&a.params, &a.images, &a.files, a.output_tokens) == (&b.params, &b.images, &b.files, b.output_tokens)
        && a.dialogue == b.dialogue
}

impl Judge<'_> {
    pub fn repeatability_of_text(&self, variant: &VariantResult, remarks: &mut Remarks) {
        // For each distinct request but for its prompt: each prompt's first reply, with its case. A seed changes nothing here.
        let mut known: Vec<(&Case, HashMap<_, (&str, &OutputResult)>)> = Vec::new();
        for result in variant.cases.iter().filter(|result| result.greedy) {
            let Some(case) = self.plan().job.case(&result.name).filter(|case| !case.searches_requests()) else {
                continue;
            };
            let place = known.iter().position(|(other, _)| ask_alike(case, other)).unwrap_or_else(|| {
                known.push((case, HashMap::new()));
                known.len() - 1
            });
            let mut repeats = Vec::new();
            let mut differing = Vec::new();
            let mut first_cases = Vec::new();
            for (sample, reply) in result.measured().filter_map(|sample| Some((sample, first_text(sample)?))) {
                let (first_case, first) = *known[place].1.entry(sample.asked()).or_insert((&result.name, reply));
                if !std::ptr::eq(first, reply) {
                    repeats.push(Replies { prompt: sample.prompt.as_deref(), baseline: first, candidate: reply });
                }
                if (&first.content, &first.reasoning_path) != (&reply.content, &reply.reasoning_path) {
                    differing.push(sample.id);
                    first_cases
                        .extend(Some(first_case).filter(|name| *name != result.name && !first_cases.contains(name)));
                }
            }
            let Some(&sample) = differing.first() else { continue };
            let agreement = Agreement::of(self.measured, &repeats);
            let mut message =
                format!("the same greedy request gave other text in {} of {} repeats", differing.len(), repeats.len());
            if !first_cases.is_empty() {
                message += &format!(", against {}", listing(&first_cases));
            }
            for name in [metric::WORD_AGREEMENT, metric::TOKEN_AGREEMENT] {
                message.extend(
                    agreement.pooled.metrics.get(name).map(|value| format!("; {name} {}", figure(name, value))),
                );
            }
            message
                .extend(agreement.first_difference().map(|difference| format!("; one differs {}", difference.text())));
            remarks.find(
                Subject::case(&variant.name, &result.name).sample(Some(sample)),
                FindingKind::Nondeterministic,
                message,
            );
        }
    }
}
