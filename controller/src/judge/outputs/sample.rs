//! Judges one sample: what its outputs are like, and the figures that are read from them.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::path::PathBuf;

use sha2::{Digest, Sha256};
use strum::VariantArray;
use valctl_media::Error;
use valctl_proto::dialogue::{self, Turn};
use valctl_proto::event::{Choice, FailureKind, Medium, Output, Sample};
use valctl_proto::job::{Case, Kind};
use valctl_proto::{metric, unique};

use super::review::{Review, Text};
use super::speech::Script;
use crate::judge::evidence::tally::Tally;
use crate::judge::evidence::{CaseFacts, Listed};
use crate::judge::figures::scorers::ToScore;
use crate::judge::outputs::{self, Asked};
use crate::judge::parts::case::CaseContext;
use crate::judge::{Judge, Remarks};
use crate::model::{Figures, Finding, FindingKind, OutputResult, SampleResult};
use crate::plan::{Bound, ReplyForm};
use crate::text::{abridged, abridged_end};

const LOST: &str = "its file in this workstation's artifact store is missing or damaged";

impl Judge<'_> {
    pub fn sample(
        &self,
        context: &CaseContext,
        CaseFacts { form, grader, probe, .. }: &CaseFacts,
        Listed { id, sample, failure, unkept, .. }: &Listed,
        tally: &mut Tally,
        remarks: &mut Remarks,
    ) -> SampleResult {
        let seconds = |us: u64| us as f64 / 1e6;
        let process = sample.process.and_then(|number| self.evidence.processes.get(&number));
        // A probe that fails is a result.
        let of_a_probe = if probe.is_some() { FailureKind::VARIANTS } else { &[] };
        let mut result = SampleResult {
            id: *id,
            seed: context.case.seed(sample.draw),
            prompt: prompt_as_sent(context.case, sample)
                .map(|prompt| context.case.with_row_digest(sample.draw.prompt, prompt)),
            prompt_end: if sample.turn.is_none() {
                context.case.prompt(sample.draw).and_then(abridged_end)
            } else {
                None
            },
            conversation: sample.turn.as_ref().map(|_| sample.index.saturating_add(1)),
            turn: sample.turn.as_ref().map(|turn| turn.number),
            history: sample.turn.as_ref().map(|turn| history_of(context.case, sample, turn)),
            probe: probe.as_ref().map(|probe| probe.value),
            warmup: sample.warmup,
            completed: failure.is_none(),
            error: failure
                .as_ref()
                .map(|failure| failure.error(&[&context.rules.allow, &context.variant_rules.allow, of_a_probe])),
            scheduled_s: sample.scheduled_us.map(seconds),
            sent_s: seconds(sample.sent_us),
            done_s: seconds(sample.done_us),
            metrics: sample.metrics.clone().into(),
            tokens_source: sample.tokens_source.clone(),
            argv: process.map(|process| process.started.argv.clone()).unwrap_or_default(),
            resent: sample.resent,
            ..SampleResult::default()
        };
        if failure.is_none() {
            result.outputs = sample.outputs.iter().map(|output| self.listed(output)).collect();
        }
        if let Some(unkept) = unkept {
            result.metrics.set(metric::CORRECT, unkept.correct);
        } else if let Some(grader) = grader
            && let Some(mark) = tally.marks.add(grader, context.rules, sample, &self.answers(&result))
        {
            result.metrics.set(metric::CORRECT, Some(mark.correct));
            result.row = Some(mark.row);
            result.given = mark.given;
        }
        if failure.is_some() {
            return result;
        }
        let mut findings = match unkept {
            Some(unkept) => unkept.findings.clone(),
            None => outputs::findings_without_files(sample, context.case, Some(context.rules), form),
        };
        let mut figures: Vec<(Medium, Figures)> = Vec::new();
        result.finish_reason = result.outputs.iter().find_map(|output| output.finish_reason.clone());
        let reply = self.spoken_reply(&result);
        for (output, listed) in sample.outputs.iter().zip(&mut result.outputs) {
            let file = output.sha256.as_ref().and_then(|sha256| self.measured.file(sha256));
            if output.medium == Medium::Image
                && let Some(huge) = file.and_then(|file| file.huge_size)
                && let Some(message) =
                    outputs::wrong_size(Some(huge), &Asked::of(&context.case.for_row(sample.draw), Some(context.rules)))
            {
                findings.push(Finding::of(FindingKind::WrongSize, message));
                figures.push((output.medium, Figures::default()));
            } else if outputs::has_a_file(output) {
                findings.extend(self.inspect(context, form, sample, output, listed, reply));
                figures.push((output.medium, self.figures_of(context, sample, listed, reply, tally, remarks)));
            }
        }
        let subject = context.subject.sample(Some(*id));
        remarks.findings.extend(findings.into_iter().map(|found| Finding { subject: subject.clone(), ..found }));

        let mut learn = |name: &str, values: &[f64]| {
            if result.metrics.get(name).is_none() && !values.is_empty() {
                result.metrics.set(name, most_telling(context, name, values));
                if !sample.warmup {
                    tally.note(*id, name, values);
                }
            }
            result.metrics.get(name)
        };
        let names: BTreeSet<&str> =
            figures.iter().flat_map(|(_, figures)| figures.iter()).map(|(name, _)| name).collect();
        for name in names {
            learn(name, &of_each_output(&figures, name).unwrap_or_default());
        }
        for (name, value) in process.iter().flat_map(|process| process.extracted.iter()) {
            learn(name, &[value]);
        }
        let rtf =
            learn(metric::LATENCY_S, &[]).zip(learn(metric::AUDIO_S, &[])).map(|(latency, audio)| latency / audio);
        learn(metric::RTF, rtf.filter(|rtf| rtf.is_finite()).as_slice());
        result
    }

    fn listed(&self, output: &Output) -> OutputResult {
        let path = |sha256: &Option<String>| self.measured.path(sha256.as_ref()?);
        let choice = output.choice.as_deref();
        OutputResult {
            bytes: Some(output.bytes),
            finish_reason: choice.and_then(|choice| choice.finish_reason.clone()),
            reasoning_path: choice.and_then(|choice| path(&choice.reasoning_sha256)),
            logprobs_path: choice.and_then(|choice| path(&choice.logprobs_sha256)),
            tool_calls: choice.map(|choice| choice.tool_calls.clone()).unwrap_or_default(),
            ..OutputResult::new(output.medium, output.sha256.clone(), path(&output.sha256))
        }
    }

    /// Opens an output's file, notes the digest of its content, and says what is wrong with it.
    fn inspect(
        &self,
        context: &CaseContext,
        form: &ReplyForm,
        sample: &Sample,
        output: &Output,
        listed: &mut OutputResult,
        reply: Option<&str>,
    ) -> Vec<Finding> {
        let lost = Error::NotMeasured(LOST.into());
        let inspection = listed.path.as_ref().map_or(Err(&lost), |path| self.measured.inspection(path, output.medium));
        listed.content = inspection.ok().map(|inspection| inspection.content.clone());
        if let Some(answer) = inspection.ok().and_then(|inspection| inspection.text.as_ref()) {
            listed.content = output.choice.as_ref().and_then(|choice| digest(answer, choice)).or(listed.content.take());
            return form.for_row(sample.draw).findings(context.case, sample, output, Some(answer));
        }
        let mut asked = Asked::of(&context.case.for_row(sample.draw), Some(context.rules));
        if output.medium == Medium::Audio {
            asked.script = Script::of(&context.case.for_row(sample.draw), sample, reply);
        }
        outputs::findings(inspection, &asked)
    }

    fn text_at(&self, path: &Option<PathBuf>) -> Option<Text<'_>> {
        let inspection = self.measured.inspection(path.as_ref()?, Medium::Text).ok()?;
        Some(Text { text: inspection.text.as_deref()?, signs: Cow::Borrowed(&inspection.signs) })
    }

    /// Reads the text of a sample whose outputs were kept.
    pub fn review_files(&self, context: &CaseContext, sample: &Sample, result: &SampleResult) -> Review {
        let mut review = Review::default();
        for (output, listed) in sample.outputs.iter().zip(&result.outputs) {
            if output.medium == Medium::Text {
                let answer = self.text_at(&listed.path);
                review.add(context.case, sample, output, answer, self.text_at(&listed.reasoning_path));
            }
        }
        review
    }

    /// The text of each choice, where its file is at hand.
    fn answers(&self, result: &SampleResult) -> Vec<Option<&str>> {
        let texts = result.outputs.iter().filter(|output| output.medium == Medium::Text);
        texts.map(|output| Some(self.text_at(&output.path)?.text)).collect()
    }

    /// The text of a chat reply that also has sound. With several choices, it is not known which one is spoken.
    fn spoken_reply(&self, result: &SampleResult) -> Option<&str> {
        if result.outputs.iter().all(|output| output.medium != Medium::Audio) {
            return None;
        }
        match self.answers(result)[..] {
            [only] => only,
            _ => None,
        }
    }

    /// Those of its content, and the scorers'.
    fn figures_of(
        &self,
        context: &CaseContext,
        sample: &Sample,
        output: &OutputResult,
        reply: Option<&str>,
        tally: &mut Tally,
        remarks: &mut Remarks,
    ) -> Figures {
        let Some(path) = &output.path else { return Figures::default() };
        let Ok(inspection) = self.measured.inspection(path, output.medium) else { return Figures::default() };
        for note in &inspection.notes {
            remarks.caveat(format!("{}: {note}.", context.subject.label()));
        }
        let mut figures = inspection.metrics.clone();
        let case = context.case;
        // The host gave these samples their header, and has measured them if the server named their channels.
        if case.kind == Kind::Audio && case.format() == "pcm" && sample.process.is_none() {
            figures = Figures::default();
        }
        if !sample.warmup {
            let prompt = case.prompt(sample.draw).unwrap_or_default();
            let seed = case.seed(sample.draw);
            let what = ToScore {
                case: &case.name,
                sample: context.subject.sample,
                output: path,
                medium: Some(output.medium),
                baseline: None,
                prompt,
                reply,
                seed,
            };
            for scored in self.scores(&what, remarks) {
                figures.set(scored.name, Some(scored.value));
                tally.scored.entry(scored.name.to_owned()).or_default().add(&scored);
            }
        }
        figures
    }
}

/// Samples pair by this, so it tells unique prompts apart. Of a made-up one it is the start.
fn prompt_as_sent(case: &Case, sample: &Sample) -> Option<String> {
    let own = case.prompt(sample.draw);
    let turn = sample.turn_number();
    match (sample.unique, case.input_tokens) {
        (Some(number), Some(tokens)) => {
            Some(format!("{}… ({tokens} tokens)", dialogue::made_up_question(number, turn, 8)))
        }
        _ if sample.turn.is_some() => {
            let added = case.written_turns(sample.draw).get(turn as usize - 1)?.asked.last()?;
            Some(abridged(&dialogue::text_of(added)))
        }
        (Some(number), None) => Some(abridged(&(unique::opening(number) + own.unwrap_or_default()))),
        (None, _) => own.map(abridged),
    }
}

/// Two turns have the same digest if all that was sent before their replies is the same.
fn history_of(case: &Case, sample: &Sample, turn: &Turn) -> String {
    let sent = serde_json::json!([case.prompt(sample.draw), sample.unique, turn.number, turn.replies]);
    hex::encode(&Sha256::digest(sent.to_string())[..8])
}

/// The digest of a choice that has tool calls, or only reasoning. A plain answer's is that of its file.
fn digest(answer: &str, choice: &Choice) -> Option<String> {
    if choice.tool_calls.is_empty() {
        return if answer.is_empty() { choice.reasoning_sha256.clone() } else { None };
    }
    let calls: String = choice.tool_calls.iter().flat_map(|call| [call.name.as_str(), &call.arguments]).collect();
    Some(hex::encode(Sha256::digest(format!("{answer}{calls}"))))
}

/// A figure of a sample's outputs. It is absent unless every output of that medium has it.
fn of_each_output(figures: &[(Medium, Figures)], name: &str) -> Option<Vec<f64>> {
    let has_it = |wanted: Medium| figures.iter().any(|(medium, own)| *medium == wanted && own.get(name).is_some());
    figures.iter().filter(|(medium, _)| has_it(*medium)).map(|(_, own)| own.get(name)).collect()
}

/// Of several outputs, a sample shows the one that misses a limit, or else comes closest to it.
fn most_telling(context: &CaseContext, name: &str, values: &[f64]) -> Option<f64> {
    let limits = || context.limits.iter().filter(|limit| limit.metric == name);
    let lowest = values.iter().copied().reduce(f64::min)?;
    let highest = values.iter().copied().reduce(f64::max)?;
    let is_too_low = limits().any(|limit| limit.bound == Bound::Min && limit.is_missed_by(lowest));
    Some(if !is_too_low && limits().any(|limit| limit.bound == Bound::Max) { highest } else { lowest })
}
