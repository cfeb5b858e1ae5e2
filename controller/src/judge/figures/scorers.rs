//! Asks for the figures of a plan's scorers, of single outputs and of pairs.

use std::collections::HashMap;
use std::path::Path;

use serde_json::json;
use valctl_proto::event::Medium;
use valctl_proto::word::Slot;

use crate::judge::measured::ScorerCall;
use crate::judge::{Judge, Remarks};
use crate::model::{CaseComparison, CaseResult, Pairing, ScorerFigures, ScorerQuestion};
use crate::plan::{Scorer, mean_of};
use crate::text::abridged;

pub struct ToScore<'a> {
    pub case: &'a str,
    pub sample: Option<u64>,
    pub output: &'a Path,
    pub medium: Option<Medium>,
    /// With a baseline, the scorers that take a baseline are asked. Without, the others are.
    pub baseline: Option<&'a Path>,
    pub prompt: &'a str,
    /// The text of a chat reply that is also spoken.
    pub reply: Option<&'a str>,
    pub seed: Option<i64>,
}

/// A scorer's figure, and how much it counts in a case's mean.
pub struct Scored<'a> {
    pub name: &'a str,
    pub value: f64,
    pub weight: f64,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct WeightedMean {
    sum: f64,
    weight: f64,
    pub count: u64,
}

impl WeightedMean {
    pub fn add(&mut self, scored: &Scored) {
        self.sum += scored.value * scored.weight;
        self.weight += scored.weight;
        self.count += 1;
    }

    pub fn merge(&mut self, other: &WeightedMean) {
        self.sum += other.sum;
        self.weight += other.weight;
        self.count += other.count;
    }

    pub fn value(&self) -> f64 {
        self.sum / self.weight
    }
}

impl Judge<'_> {
    /// Scorers can be slow, so they wait for the run's end.
    pub fn scores(&self, what: &ToScore, remarks: &mut Remarks) -> Vec<Scored<'_>> {
        if !self.inputs.head.state.has_ended() {
            return Vec::new();
        }
        let digest = |path: &Path| path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        let mut scores = Vec::new();
        for scorer in &self.plan().rules.scorers {
            if scorer.takes_baseline != what.baseline.is_some() || !scorer.cases.iter().any(|own| own == what.case) {
                continue;
            }
            let question = ScorerQuestion {
                scorer: scorer.name.clone(),
                sample: what.sample,
                output: digest(what.output),
                baseline: what.baseline.map(digest),
            };
            let answer = if scorer.argv.is_empty() {
                self.given(scorer, &question, remarks)
            } else {
                self.ask(scorer, what, remarks)
            };
            let figures = answer.iter().map(|scored| (scored.name.to_owned(), scored.value, scored.weight)).collect();
            remarks.scored.push(ScorerFigures { question, figures });
            scores.extend(answer);
        }
        scores
    }

    /// The figures that came with an imported run, whose scorers have no command.
    fn given<'s>(&self, scorer: &'s Scorer, question: &ScorerQuestion, remarks: &mut Remarks) -> Vec<Scored<'s>> {
        let given = self.inputs.given_scores.get(question);
        let outcome = if given.is_some() { "its figures are the sender's" } else { "the archive lacks figures of it" };
        remarks.caveat(format!("Scorer {} was not run here, and {outcome}.", scorer.name));
        let scored = |(name, value, weight): &(String, f64, f64)| {
            let name = scorer.metrics.iter().find(|own| *own == name)?;
            (*weight >= 0.0).then_some(Scored { name, value: *value, weight: *weight })
        };
        given.into_iter().flatten().filter_map(scored).collect()
    }

    fn ask<'s>(&self, scorer: &'s Scorer, what: &ToScore, remarks: &mut Remarks) -> Vec<Scored<'s>> {
        let ToScore { output, medium, baseline, prompt, reply, seed, .. } = *what;
        let text = |path: &Path| path.to_string_lossy().into_owned();
        let fill = |slot| match slot {
            Slot::Output => text(output),
            Slot::Baseline => baseline.map(text).unwrap_or_default(),
            Slot::Prompt => prompt.to_owned(),
            Slot::Seed => crate::text::or_blank(seed),
            _ => self.inputs.home.clone(),
        };
        let line = || {
            let line = json!({
                "output": text(output), "medium": medium, "baseline": baseline.map(text),
                "prompt": prompt, "reply": reply, "seed": seed,
            });
            line.to_string()
        };
        let argv = scorer.argv.iter().map(|word| word.fill(fill)).collect();
        let call = ScorerCall { argv, dir: scorer.dir.clone(), line: scorer.batch.then(line) };
        let printed = match self.measured.printed(call) {
            Ok(printed) => printed,
            Err(cause) => {
                remarks.caveat(format!("Scorer {} failed: {cause}", scorer.name));
                return Vec::new();
            }
        };
        if printed["skip"] == true {
            return Vec::new();
        }
        let mut scores = Vec::new();
        for name in &scorer.metrics {
            let weight = printed.get(format!("{name}_weight")).map_or(Some(1.0), |weight| weight.as_f64());
            match (printed[name].as_f64(), weight.filter(|weight| *weight >= 0.0)) {
                (Some(value), Some(weight)) => scores.push(Scored { name, value, weight }),
                (None, _) => remarks.caveat(format!("Scorer {} printed no number for `{name}`.", scorer.name)),
                (_, None) => remarks
                    .caveat(format!("Scorer {} printed a `{name}_weight` that is no number from 0 up.", scorer.name)),
            }
        }
        scores
    }

    /// Gives each pair of a case its scorers' figures, and the case their means where every pair has them.
    pub fn score_pairs(&self, case: &CaseResult, comparison: &mut CaseComparison, remarks: &mut Remarks) {
        if !self.plan().rules.scorers.iter().any(|scorer| scorer.takes_baseline) {
            return;
        }
        let sent = self.plan().job.case(&case.name).map_or(&[][..], |case| &case.prompts);
        let whole: HashMap<String, &str> = sent.iter().map(|prompt| (abridged(prompt), prompt.as_str())).collect();
        let mut prompts: HashMap<u64, &str> = HashMap::new();
        for sample in &case.samples {
            // A prompt with a unique opening is none of the case's own, so it is given as it is shown.
            if let Some(shown) = &sample.prompt {
                prompts.insert(sample.id, whole.get(shown).copied().unwrap_or(shown));
            }
        }
        let mut means = HashMap::<&str, WeightedMean>::new();
        let mut pairs = 0;
        for row in comparison.pairs.iter_mut().filter(|row| row.status == Pairing::Compared) {
            let Some((output, baseline)) = row.candidate_path.as_deref().zip(row.baseline_path.as_deref()) else {
                continue;
            };
            let prompt = row.sample.and_then(|id| prompts.get(&id)).copied().unwrap_or_default();
            let what = ToScore {
                case: &case.name,
                sample: row.sample,
                output,
                medium: row.medium,
                baseline: Some(baseline),
                prompt,
                reply: None,
                seed: row.seed,
            };
            for scored in self.scores(&what, remarks) {
                row.metrics.set(scored.name, Some(scored.value));
                means.entry(scored.name).or_default().add(&scored);
            }
            pairs += 1;
        }
        for (name, mean) in means.iter().filter(|(_, mean)| mean.count == pairs) {
            comparison.figures.set(&mean_of(name), Some(mean.value()));
        }
    }
}
