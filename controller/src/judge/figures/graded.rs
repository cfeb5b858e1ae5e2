//! Marks replies against a data set's answers, and sets two cases' marks side by side.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap, VecDeque};

use sha2::{Digest, Sha256};
use valctl_proto::event::{Medium, Sample};
use valctl_proto::job::Case;
use valctl_proto::{metric, recall};

use super::pooled::{Contribution, Pooled, Scale};
use crate::model::{CaseResult, Flip, Graded, GradedRow};
use crate::plan::{CaseRules, Grade, Grader};
use crate::text::{both_ends, brief, count, quoted};

/// Flips past this many are counted, and not listed.
const MAX_FLIPS: usize = 200;
/// With `grade = "recall"` each request is a row, until there are this many.
const RECALL_ROWS: u32 = 10_000;
const PROMPT_CHARS: usize = 120;

/// A case's marks so far. Their size goes with the data set, however many requests are sent.
#[derive(Clone, Debug, Default)]
pub struct Marks {
    rows: BTreeMap<u32, GradedRow>,
    /// Replies whose text is not at hand.
    unread: u64,
    cut: u64,
}

/// How one sample answered.
pub struct Mark {
    /// Its row, counting from 1.
    pub row: u32,
    /// What was read from its first choice.
    pub given: Option<String>,
    /// The share of its choices that are right.
    pub correct: f64,
}

impl Marks {
    /// `answers` has the text of each choice, where that is at hand. A request that failed, or gave no text, is wrong.
    pub fn add(
        &mut self,
        grader: &Grader,
        rules: &CaseRules,
        sample: &Sample,
        answers: &[Option<&str>],
    ) -> Option<Mark> {
        if sample.warmup {
            return None;
        }
        let (index, expected) = if grader.grade == Grade::Recall {
            (sample.index % RECALL_ROWS, Cow::Owned(vec![recall::code_of(sample.unique?).to_string()]))
        } else {
            (sample.draw.prompt, Cow::Borrowed(rules.answers.get(sample.draw.prompt as usize)?))
        };
        let Some(answers) = answers.iter().copied().collect::<Option<Vec<&str>>>() else {
            self.unread += 1;
            return None;
        };
        let choices = sample.outputs.iter().filter_map(|output| output.choice.as_ref());
        self.cut += choices.filter(|choice| choice.finish_reason.as_deref() == Some("length")).count() as u64;
        let row = self.rows.entry(index).or_default();
        let mut right = 0;
        let answers = if answers.is_empty() { vec![""] } else { answers };
        let marks = Vec::from_iter(answers.iter().map(|answer| grader.mark(answer, &expected)));
        for &(ref given, is_right) in &marks {
            if row.of == 0 || (!is_right && row.right == row.of) {
                row.given.clone_from(given);
            }
            row.right += u32::from(is_right);
            row.of += 1;
            right += u32::from(is_right);
        }
        let (given, _) = marks.into_iter().next()?;
        Some(Mark { row: index + 1, given, correct: f64::from(right) / answers.len() as f64 })
    }

    pub fn merge(&mut self, other: &Marks) {
        self.unread += other.unread;
        self.cut += other.cut;
        for (index, theirs) in &other.rows {
            let row = self.rows.entry(*index).or_default();
            if row.of == 0 || (row.right == row.of && theirs.right < theirs.of) {
                row.given.clone_from(&theirs.given);
            }
            row.right += theirs.right;
            row.of += theirs.of;
        }
    }

    /// The answers that came with a sample itself.
    pub fn inline_answers(sample: &Sample) -> Vec<Option<&str>> {
        let texts = sample.outputs.iter().filter(|output| output.medium == Medium::Text);
        texts.map(|output| output.choice.as_ref()?.answer.as_deref()).collect()
    }

    /// Why `accuracy` does not cover every reply.
    pub fn gap(&self) -> Option<String> {
        (self.unread > 0).then(|| format!("the text of {} is not at hand", count(self.unread as usize, "sample")))
    }

    pub fn caveats(&self, rules: &CaseRules) -> impl Iterator<Item = String> {
        let replies: u32 = self.rows.values().map(|row| row.of).sum();
        let cut = (self.cut > 0).then(|| {
            format!("`max_tokens` cut {} of {replies} graded replies, which are graded as they stand", self.cut)
        });
        let sent = self.rows.len();
        let all = rules.answers.len();
        let partly = if rules.has_more_rows && sent > 0 {
            Some(format!("only {sent} of the data set's rows were graded"))
        } else {
            (1..all).contains(&sent).then(|| format!("only {sent} of the data set's {all} rows were graded"))
        };
        cut.into_iter().chain(partly)
    }

    pub fn give_to(&self, result: &mut CaseResult, case: &Case, rules: &CaseRules) {
        let Some(grade) = &rules.grade else { return };
        if self.unread > 0 || result.succeeded == 0 {
            return;
        }
        let described = |(&index, row): (&u32, &GradedRow)| {
            // Made-up prompts pair by their place, as two servers at a `url` get different ones.
            let made_up = format!("made-up prompt {}", index + 1);
            let prompt = case.prompts.get(index as usize).unwrap_or(&made_up);
            let answers = rules.answers.get(index as usize).map(|answers| answers.join(" or "));
            GradedRow {
                row: index + 1,
                prompt: both_ends(prompt, PROMPT_CHARS),
                prompt_digest: hex::encode(&Sha256::digest(case.with_row_digest(index, prompt.clone()))[..8]),
                expected: brief(answers.as_deref().unwrap_or("its planted code"), PROMPT_CHARS),
                ..row.clone()
            }
        };
        let part =
            |row: &GradedRow| Contribution { sum: row.right.into(), count: row.of.into(), repeats: row.of.into() };
        let mut pooled = Pooled::default();
        pooled.set(metric::ACCURACY, &Vec::from_iter(self.rows.values().map(part)), Scale::Share);
        result.metrics.merge(&pooled.metrics);
        result.metrics.set(metric::GRADED_ROWS, Some(self.rows.len() as f64));
        result.intervals.extend(pooled.intervals);
        result.graded = Some(Graded { grade: grade.to_string(), rows: self.rows.iter().map(described).collect() });
    }
}

pub fn first_wrong_answer(case: &CaseResult) -> Option<String> {
    let row = case.graded.as_ref()?.rows.iter().find(|row| row.right < row.of)?;
    let given = row.given.as_deref().map_or_else(|| "no answer".to_owned(), quoted);
    Some(format!("row {} gave {given} for {}", row.row, quoted(&row.expected)))
}

/// Rows pair by their prompts, so the data set may have been sorted or extended in between.
pub fn compare(candidate: &CaseResult, baseline: &CaseResult) -> (Pooled, Vec<Flip>) {
    let refusal = |cause: &str| {
        let notes = vec![format!("not measured: `flip_rate` and `accuracy_delta`, as {cause}")];
        (Pooled { notes, ..Pooled::default() }, Vec::new())
    };
    let (ours, theirs) = match (&candidate.graded, &baseline.graded) {
        (None, _) => return Default::default(),
        (Some(ours), Some(theirs)) if ours.grade == theirs.grade => (ours, theirs),
        (Some(_), _) => return refusal("the baseline was not graded in the same way"),
    };
    let mut by_prompt: HashMap<&str, VecDeque<&GradedRow>> = HashMap::new();
    for row in &theirs.rows {
        by_prompt.entry(&row.prompt_digest).or_default().push_back(row);
    }
    let mut changes = Vec::new();
    let mut flips = Vec::new();
    let mut pooled = Pooled::default();
    for row in &ours.rows {
        let Some(counterpart) = by_prompt.get_mut(row.prompt_digest.as_str()).and_then(VecDeque::pop_front) else {
            continue;
        };
        if counterpart.expected != row.expected {
            return refusal(&format!("the baseline was graded against another answer for row {}", row.row));
        }
        let change = row.share() - counterpart.share();
        changes.push(change);
        if change == 0.0 {
            continue;
        }
        flips.push(Flip {
            row: row.row,
            prompt: row.prompt.clone(),
            expected: row.expected.clone(),
            baseline: counterpart.given.clone(),
            candidate: row.given.clone(),
            lost: change < 0.0,
        });
    }
    pooled.set(
        metric::FLIP_RATE,
        &Vec::from_iter(changes.iter().map(|change| Contribution::of(change.abs()))),
        Scale::Share,
    );
    pooled.set(metric::ACCURACY_DELTA, &Vec::from_iter(changes.iter().copied().map(Contribution::of)), Scale::Change);
    pooled.metrics.set(metric::GRADED_ROWS, Some(changes.len() as f64));
    if changes.len() < ours.rows.len() {
        pooled.notes.push(format!(
            "the baseline answered only {} of the {} graded rows",
            changes.len(),
            ours.rows.len()
        ));
    }
    if flips.len() > MAX_FLIPS {
        pooled.notes.push(format!("{} answers flipped, and {MAX_FLIPS} of them are listed", flips.len()));
    }
    flips.sort_by_key(|flip| !flip.lost);
    flips.truncate(MAX_FLIPS);
    (pooled, flips)
}
