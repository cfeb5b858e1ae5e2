//! What holds for any evidence, tried on seeded runs that are made up event by event.

use std::collections::BTreeMap;

use fastrand::Rng;
use tempfile::TempDir;
use valctl_proto::event::{Choice, Event, Failure, FailureKind, Medium, Output, Sample};
use valctl_proto::host::Machine;
use valctl_proto::job::Draw;

use super::*;
use crate::page::{self, Prose};
use crate::plan::{Overrides, Purpose};
use crate::report::{self, Draft};
use crate::results::{State, name_of};
use crate::show;

const ROUNDS: u64 = 300;
const ANSWERS: [&str; 3] = ["Paris.", "Rome.", ""];

struct Maker {
    rng: Rng,
    dir: TempDir,
    store: Store,
    /// The digests of [`ANSWERS`].
    answers: Vec<String>,
}

/// A run's plan and events, from which it can be judged again after a change.
#[derive(Clone)]
struct Story {
    plan: Plan,
    events: Vec<Event>,
    state: State,
}

impl Maker {
    async fn new(seed: u64) -> Self {
        let dir = TempDir::new().unwrap();
        let store = Store::open(dir.path().join("store")).await.unwrap();
        let import = |answer: &str| {
            std::fs::write(dir.path().join("answer"), answer).unwrap();
            store.artifacts.import(&dir.path().join("answer")).unwrap()
        };
        Maker { rng: Rng::with_seed(seed), answers: ANSWERS.map(import).into(), dir, store }
    }

    fn plan(&mut self) -> Plan {
        let mut maybe = |line: &'static str| if self.rng.u8(..3) == 0 { line } else { "" };
        let mut text =
            "name = 'plan'\nserve.command = 's {{port}}'\n[[variant]]\nname = 'a'\n[[variant]]\nname = 'b'\n"
                .to_owned();
        text += maybe("allow_failure = ['crash']\n");
        for name in ["one", "two"] {
            text += &format!("[[case]]\nname = '{name}'\nkind = 'chat'\nprompts = ['{name}']\nseeds = [0, 1, 2]\n");
            for line in [
                "allow_failure = ['http']\n",
                "max.latency_s = 1.95\n",
                "max.latency_p50_s = 1.9\n",
                "max.error_rate = 0\n",
            ] {
                text += maybe(line);
            }
        }
        text += "[[compare]]\nbaseline = 'a'\n";
        text += maybe("expect = 'same'\n");
        text += maybe("max.latency_ratio = 1.6\n");
        let path = self.dir.path().join("plan.toml");
        std::fs::write(&path, text).unwrap();
        Plan::load(&path, &Overrides::default(), Purpose::Run).unwrap().0
    }

    fn sample(&mut self, variant: &str, case: &str, seed: i64) -> Sample {
        let draw = Draw { prompt: 0, seed };
        let mut sample = Sample { variant: variant.into(), case: case.into(), draw, ..Sample::default() };
        if self.rng.u8(..25) == 0 {
            sample.error = Some(Failure::new(FailureKind::Http, "HTTP 500"));
            return sample;
        }
        let answer = [1, 2].into_iter().find(|_| self.rng.u8(..50) == 0).unwrap_or(0);
        sample.metrics = BTreeMap::from([("latency_s".into(), 1.0 + self.rng.f64()), ("output_tokens".into(), 3.0)]);
        sample.outputs.push(Output {
            medium: Medium::Text,
            bytes: ANSWERS[answer].len() as u64,
            sha256: Some(self.answers[answer].clone()),
            choice: Some(Box::new(Choice::default())),
        });
        sample
    }

    fn story(&mut self, plan: &Plan) -> Story {
        let mut events =
            vec![Event::Environment { machine: Machine::default(), driver: Driver::default(), gpus: Vec::new() }];
        for variant in ["a", "b"].map(String::from) {
            events.push(Event::VariantStarted { variant: variant.clone(), gpus: Vec::new() });
            let mut error = None;
            for case in ["one", "two"].map(String::from) {
                if self.rng.u8(..25) == 0 {
                    error = Some(Failure::new(FailureKind::Crash, "died"));
                    break;
                }
                events.push(Event::CaseStarted { variant: variant.clone(), case: case.clone() });
                events.extend((0..3).map(|seed| Event::Sample(self.sample(&variant, &case, seed))));
                events.push(Event::CaseEnded { variant: variant.clone(), case, wall_s: 5.0, client_busy: 0.0 });
            }
            events.push(Event::VariantEnded { variant, error, metrics: BTreeMap::new(), unattributed: false });
        }
        Story { plan: plan.clone(), events, state: State::Finished }
    }

    fn any_story(&mut self) -> Story {
        let plan = self.plan();
        self.story(&plan)
    }

    fn cancelled(&mut self, story: &Story) -> Story {
        let events = story.events[..self.rng.usize(1..story.events.len())].to_vec();
        Story { events, state: State::Cancelled, plan: story.plan.clone() }
    }

    fn judge(&self, id: i64, story: &Story) -> RunResult {
        let mut evidence = Evidence::default();
        for (t_us, event) in (0..).zip(&story.events) {
            evidence.add(t_us, event.clone(), &story.plan);
        }
        let (source, overrides, baselines) = Default::default();
        let stored = Stored { plan: story.plan.clone(), source, overrides, baselines };
        let (named_runs, resumed) = Default::default();
        let run = Run { id, name: "plan".into(), state: story.state, ..Run::default() };
        Judge { stored, evidence, lab: Lab::new(Some(&self.store)), named_runs, resumed, ended: true }.run(&run)
    }

    fn verdict(&self, story: &Story) -> Verdict {
        self.judge(1, story).verdict.unwrap()
    }
}

fn draft(runs: &[RunResult]) -> Draft {
    Draft::new(runs.iter().map(|run| report::Source { run: run.clone(), ..Default::default() }).collect(), &[], None)
}

#[tokio::test]
async fn adding_a_failed_sample_never_improves_a_verdict() {
    let (mut maker, mut seen) = (Maker::new(1).await, Vec::new());
    for round in 0..ROUNDS {
        let mut story = maker.any_story();
        let before = maker.verdict(&story);
        seen.push(before);
        let samples = story.events.iter().enumerate().filter(|(_, event)| matches!(event, Event::Sample(_)));
        let Some((at, Event::Sample(twin))) = maker.rng.choice(Vec::from_iter(samples)) else { continue };
        let kind = maker.rng.choice([FailureKind::Http, FailureKind::Timeout]).unwrap();
        let failed = Sample { error: Some(Failure::new(kind, "no")), outputs: Vec::new(), ..twin.clone() };
        story.events.insert(at + maker.rng.usize(..2), Event::Sample(failed));
        let after = maker.verdict(&story);
        assert!(after >= before && (kind == FailureKind::Http || after == Verdict::Fail), "round {round}");
    }
    assert!([Verdict::Pass, Verdict::Inconclusive, Verdict::Fail].iter().all(|verdict| seen.contains(verdict)));
}

#[tokio::test]
async fn dropping_evidence_never_turns_a_failure_into_a_pass() {
    let mut maker = Maker::new(2).await;
    for round in 0..3 * ROUNDS {
        let story = maker.any_story();
        let cancelled = maker.cancelled(&story);
        assert_ne!(maker.verdict(&cancelled), Verdict::Pass, "round {round}");
        let mut holed = story.clone();
        let dropped = holed.events.remove(maker.rng.usize(..story.events.len()));
        let is_hidden = maker.verdict(&story) == Verdict::Fail && maker.verdict(&holed) == Verdict::Pass;
        assert!(!is_hidden, "round {round}, without {dropped:?}");
    }
}

#[tokio::test]
async fn nothing_passes_that_holds_something_which_did_not() {
    let mut maker = Maker::new(3).await;
    for round in 0..ROUNDS {
        let story = maker.any_story();
        let run = maker.judge(1, &story);
        for (variant, case) in
            run.variants.iter().flat_map(|variant| variant.cases.iter().map(move |case| (variant, case)))
        {
            let limit =
                story.plan.limits_on(&variant.name, &case.name).into_iter().find(|limit| limit.metric == "latency_s");
            for sample in case.samples.iter().filter(|sample| sample.completed) {
                let misses =
                    limit.zip(sample.metrics.get("latency_s")).is_some_and(|(limit, value)| limit.is_missed_by(value));
                assert!(!misses || sample.verdict == Verdict::Fail, "round {round}");
                assert!(sample.verdict <= case.verdict && case.verdict <= variant.verdict, "round {round}");
                assert!(Some(sample.verdict) <= run.verdict, "round {round}");
            }
        }
        assert!(run.checks.iter().all(|check| Some(check.outcome) <= run.verdict), "round {round}");
        let failed = run.comparisons.iter().any(|pair| pair.verdict == Some(Verdict::Fail));
        assert!(!failed || run.verdict == Some(Verdict::Fail), "round {round}");
    }
}

#[tokio::test]
async fn a_report_on_two_runs_does_not_pass_over_what_the_newer_one_got_wrong() {
    let mut maker = Maker::new(4).await;
    for round in 0..ROUNDS {
        let plan = maker.plan();
        let (older, whole) = (maker.story(&plan), maker.story(&plan));
        let newer = maker.cancelled(&whole);
        let [older, whole, newer] = [(1, older), (2, whole), (2, newer)].map(|(id, story)| maker.judge(id, &story));
        assert_eq!(Some(draft(&[older.clone(), whole.clone()]).verdict), whole.verdict, "round {round}");
        let together = draft(&[older, newer.clone()]);
        assert!(newer.verdict != Some(Verdict::Fail) || together.verdict == Verdict::Fail, "round {round}");
    }
}

#[tokio::test]
async fn the_terminal_json_junit_csv_markdown_and_html_agree() {
    let mut maker = Maker::new(5).await;
    for round in 0..ROUNDS {
        let story = maker.any_story();
        let story = if round % 4 == 0 { maker.cancelled(&story) } else { story };
        let runs = [maker.judge(1, &story)];
        let (verdict, draft) = (runs[0].verdict.unwrap(), draft(&runs));
        let word = name_of(verdict);
        let mut csv = Vec::new();
        show::csv::write(&runs, &[], &mut csv).unwrap();
        let prose = serde_json::json!({ "prose": Prose::new(draft.blocks.clone()), "runs": [] });
        for (view, expected) in [
            (show::run::text(&runs[0]), format!("Run 1: {}.", word.to_uppercase())),
            (serde_json::json!(runs[0])["verdict"].to_string(), format!("\"{word}\"")),
            (String::from_utf8(csv).unwrap(), format!(",run,,,,,,,,{word},")),
            (draft.markdown(), format!("**Verdict: {word}")),
            (page::render("report.html", prose).unwrap(), format!("<p class=\"verdict {word}\">")),
        ] {
            assert!(view.contains(&expected), "round {round}: no {expected:?} in {view}");
        }
        let junit = show::junit::text(&runs, &[]).unwrap();
        assert_eq!(junit.contains("<failure"), verdict == Verdict::Fail, "round {round}: {junit}");
        assert!(verdict != Verdict::Inconclusive || junit.contains("<error"), "round {round}: {junit}");
        assert!(verdict != Verdict::Pass || !junit.contains("<error"), "round {round}: {junit}");
        for variant in runs[0].variants.iter().filter(|variant| variant.verdict != Verdict::Pass) {
            assert!(!draft.markdown().contains(&format!("| {} | passed", variant.name)), "round {round}");
        }
    }
}
