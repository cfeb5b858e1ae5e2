//! Judges one sample: what its outputs are like, and the figures that are read from them.

use std::collections::BTreeSet;
use std::path::Path;

use sha2::{Digest, Sha256};
use valctl_media::{Error, picture};
use valctl_proto::event::{Choice, Medium, Output, Sample};
use valctl_proto::word::Slot;

use super::case::Cell;
use super::evidence::Listed;
use super::outputs::{self, Asked};
use super::reply::Form;
use super::tally::Tally;
use super::{Judge, Remarks};
use crate::plan::Bound;
use crate::results::{Figures, Finding, FindingKind, OutputResult, SampleResult};
use crate::text::abridged;

const LOST: &str = "its file in this workstation's artifact store is missing or damaged";

impl Judge {
    pub(super) fn sample(
        &self,
        cell: &Cell,
        form: &Form,
        Listed { id, sample, failure }: &Listed,
        tally: &mut Tally,
        remarks: &mut Remarks,
    ) -> SampleResult {
        let seconds = |us: u64| us as f64 / 1e6;
        let process = sample.process.and_then(|number| self.evidence.processes.get(&number));
        let mut result = SampleResult {
            id: *id,
            seed: cell.case.seed(sample.draw),
            prompt: cell.case.prompt(sample.draw).map(abridged),
            warmup: sample.warmup,
            completed: failure.is_none(),
            error: failure.as_ref().map(|failure| failure.error(&[&cell.rules.allow, &cell.variant_rules.allow])),
            scheduled_s: sample.scheduled_us.map(seconds),
            sent_s: seconds(sample.sent_us),
            done_s: seconds(sample.done_us),
            metrics: sample.metrics.clone().into(),
            tokens_source: sample.tokens_source.clone(),
            argv: process.map(|process| process.started.argv.clone()).unwrap_or_default(),
            resent: sample.resent,
            ..SampleResult::default()
        };
        if failure.is_some() {
            return result;
        }
        let mut findings = outputs::findings_without_files(sample, cell.case, Some(cell.rules), form);
        let mut figures: Vec<(Medium, Figures)> = Vec::new();
        result.outputs = sample.outputs.iter().map(|output| self.listed(output)).collect();
        result.finish_reason = result.outputs.iter().find_map(|output| output.finish_reason.clone());
        for (output, listed) in sample.outputs.iter().zip(&mut result.outputs) {
            let huge =
                listed.path.as_deref().filter(|_| output.medium == Medium::Image).and_then(picture::size_if_huge);
            if let Some(message) = huge.and_then(|_| outputs::wrong_size(huge, &Asked::of(cell.case, Some(cell.rules))))
            {
                findings.push(Finding::of(FindingKind::WrongSize, message));
                figures.push((output.medium, Figures::default()));
            } else if outputs::has_a_file(output) {
                findings.extend(self.inspect(cell, form, sample, output, listed));
                figures.push((output.medium, self.figures_of(cell, sample, listed, remarks)));
            }
        }
        let subject = cell.subject.sample(Some(*id));
        remarks.findings.extend(findings.into_iter().map(|found| Finding { subject: subject.clone(), ..found }));

        let mut learn = |name: &str, values: &[f64]| {
            if result.metrics.get(name).is_none() && !values.is_empty() {
                result.metrics.set(name, most_telling(cell, name, values));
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
        let rtf = learn("latency_s", &[]).zip(learn("audio_s", &[])).map(|(latency, audio)| latency / audio);
        learn("rtf", rtf.filter(|rtf| rtf.is_finite()).as_slice());
        result
    }

    fn listed(&self, output: &Output) -> OutputResult {
        let path = |sha256: &Option<String>| self.lab.path(sha256.as_ref()?);
        let choice = output.choice.as_deref();
        OutputResult {
            bytes: Some(output.bytes),
            finish_reason: choice.and_then(|choice| choice.finish_reason.clone()),
            reasoning_path: choice.and_then(|choice| path(&choice.reasoning_sha256)),
            tool_calls: choice.map(|choice| choice.tool_calls.clone()).unwrap_or_default(),
            ..OutputResult::new(output.medium, output.sha256.clone(), path(&output.sha256))
        }
    }

    /// Opens an output's file, notes the digest of its content, and says what is wrong with it.
    fn inspect(
        &self,
        cell: &Cell,
        form: &Form,
        sample: &Sample,
        output: &Output,
        listed: &mut OutputResult,
    ) -> Vec<Finding> {
        let lost = || Err(Error::NotMeasured(LOST.into())).into();
        let look = listed.path.as_ref().map_or_else(lost, |path| self.lab.look(path, output.medium));
        listed.content = look.as_ref().as_ref().ok().map(|look| look.content.clone());
        if let Ok(look) = &*look
            && let Some(answer) = &look.text
        {
            listed.content = output.choice.as_ref().and_then(|choice| digest(answer, choice)).or(listed.content.take());
            return form.findings(sample, output, Some(answer));
        }
        let found = outputs::findings(&look, &Asked::of(cell.case, Some(cell.rules)));
        found.into_iter().map(|(kind, message)| Finding::of(kind, message)).collect()
    }

    /// Those of its content, and the scorers'.
    fn figures_of(&self, cell: &Cell, sample: &Sample, output: &OutputResult, remarks: &mut Remarks) -> Figures {
        let Some(path) = &output.path else { return Figures::default() };
        let look = self.lab.look(path, output.medium);
        let Ok(look) = &*look else { return Figures::default() };
        for note in &look.notes {
            remarks.caveat(format!("{}: {note}.", cell.subject.label()));
        }
        let mut figures = look.metrics.clone();
        if !sample.warmup && self.ended {
            figures.merge(&self.scores(cell, sample, path, remarks));
        }
        figures
    }

    fn scores(&self, cell: &Cell, sample: &Sample, path: &Path, remarks: &mut Remarks) -> Figures {
        let fill = |slot| match slot {
            Slot::Output => path.to_string_lossy().into_owned(),
            Slot::Prompt => cell.case.prompt(sample.draw).unwrap_or_default().to_owned(),
            Slot::Seed => cell.case.seed(sample.draw).map(|seed| seed.to_string()).unwrap_or_default(),
            _ => crate::home::user_home(),
        };
        let mut figures = Figures::default();
        for scorer in self.plan().rules.scorers.iter().filter(|scorer| scorer.cases.contains(&cell.case.name)) {
            let printed = self.lab.scoring(scorer.argv.iter().map(|word| word.fill(fill)).collect(), &scorer.dir);
            for name in &scorer.metrics {
                match printed.as_ref().as_ref().map(|printed| printed[name].as_f64()) {
                    Ok(Some(value)) => figures.set(name, Some(value)),
                    Ok(None) => remarks.caveat(format!("Scorer {} printed no number for `{name}`.", scorer.name)),
                    Err(cause) => remarks.caveat(format!("Scorer {} failed: {cause}", scorer.name)),
                }
            }
        }
        figures
    }
}

/// Where a choice says more than its answer: with its tool calls or, if it has neither, by its reasoning.
fn digest(answer: &str, choice: &Choice) -> Option<String> {
    if choice.tool_calls.is_empty() {
        return choice.reasoning_sha256.clone().filter(|_| answer.is_empty());
    }
    let calls: String = choice.tool_calls.iter().flat_map(|call| [call.name.as_str(), &call.arguments]).collect();
    Some(hex::encode(Sha256::digest(format!("{answer}{calls}"))))
}

/// A figure of a sample's outputs. One output does not speak for another of its medium, so all have to have it.
fn of_each_output(figures: &[(Medium, Figures)], name: &str) -> Option<Vec<f64>> {
    let has_it = |wanted: Medium| figures.iter().any(|(medium, own)| *medium == wanted && own.get(name).is_some());
    figures.iter().filter(|(medium, _)| has_it(*medium)).map(|(_, own)| own.get(name)).collect()
}

/// Of several outputs, a sample shows the one that misses a limit, or else comes closest to it.
fn most_telling(cell: &Cell, name: &str, values: &[f64]) -> Option<f64> {
    let limits = || cell.limits.iter().filter(|limit| limit.metric == name);
    let (lowest, highest) = (values.iter().copied().reduce(f64::min)?, values.iter().copied().reduce(f64::max)?);
    let is_too_low = limits().any(|limit| limit.bound == Bound::Min && limit.is_missed_by(lowest));
    Some(if !is_too_low && limits().any(|limit| limit.bound == Bound::Max) { highest } else { lowest })
}
