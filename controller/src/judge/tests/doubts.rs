//! What valctl knows to be doubtful does not pass, and the same run without that doubt does.

use super::*;
use crate::model::{DoubtKind, Reasons, Standing};
use crate::view::{Detail, summary};

const RATIO: &str = "[[compare]]\nbaseline = 'a'\nmax.latency_ratio = 1.5";

fn taking(latency_s: f64) -> [Reply<'static>; 2] {
    [Ok(("Paris.", latency_s)); 2]
}

/// The outcome of the run's first check, and the doubt that decided it.
fn outcome(story: &Story) -> (Verdict, Option<DoubtKind>) {
    let check = &story.judged().checks[0];
    (check.outcome, check.doubt)
}

fn open(kind: DoubtKind) -> (Verdict, Option<DoubtKind>) {
    (Verdict::Inconclusive, Some(kind))
}

const PASS: (Verdict, Option<DoubtKind>) = (Verdict::Pass, None);
const FAIL: (Verdict, Option<DoubtKind>) = (Verdict::Fail, None);

fn first_line(story: &Story) -> String {
    summary::text(&story.judged(), Detail::Main, 100).lines().next().unwrap().to_owned()
}

impl Story {
    /// Changes each sample of the variant.
    pub(super) fn each_sample(mut self, variant: &str, change: impl Fn(&mut Sample)) -> Self {
        for event in &mut self.events {
            if let Event::Sample(sample) = event
                && sample.variant == variant
            {
                change(sample);
            }
        }
        self
    }

    /// Every request of the variant but the first finds its prompt in the cache.
    fn with_a_cache(self, variant: &str) -> Self {
        self.each_sample(variant, |sample| {
            sample.metrics.insert(metric::INPUT_TOKENS.into(), 100.0);
            sample.metrics.insert(metric::CACHED_TOKENS.into(), if sample.draw.seed == 0 { 0.0 } else { 99.0 });
        })
    }

    /// Judges it as if each start had held this much of card 0, which was this busy during two requests of that length.
    fn on_a_card(&self, own_mib: f64, util_pct: Option<u32>, request_s: u64) -> RunResult {
        let mut evidence = Evidence::default();
        for mut event in self.events.clone() {
            match &mut event {
                Event::VariantStarted { gpus, .. } => gpus.push(0),
                Event::Sample(sample) => sample.done_us = request_s * 1_000_000,
                Event::VariantEnded { metrics, .. } => {
                    metrics
                        .extend([metric::VRAM_PEAK_MIB, metric::VRAM_OWN_PEAK_MIB].map(|name| (name.into(), own_mib)));
                }
                _ => {}
            }
            evidence.add(0, event, &self.plan);
        }
        for start in evidence.variants.values_mut().flatten() {
            start.highest_utilisation = util_pct;
        }
        self.judged_on(1, &evidence)
    }
}

#[test]
fn a_time_that_a_cache_flattered_can_fail_but_not_pass_unless_hits_are_asked_for() {
    let ratio = |keys: &str, b: f64, cached: &str| {
        outcome(&story(&format!("{keys}\n{RATIO}")).replies(&taking(1.0), &taking(b)).with_a_cache(cached))
    };
    assert_eq!([ratio("", 0.1, "b"), ratio("", 2.0, "b")], [open(DoubtKind::Cached), FAIL]);
    assert_eq!([ratio("", 0.1, "a"), ratio("", 2.0, "a")], [open(DoubtKind::Cached); 2]);
    assert_eq!([ratio("cache = 'warm'", 0.1, "b"), ratio("", 0.1, "neither")], [PASS; 2]);
}

#[test]
fn repeats_to_a_server_that_does_not_say_are_a_doubt_where_a_cache_could_matter() {
    let silent = |tokens: f64, later_s: f64| {
        let case = "[[case]]\nname = 'one'\nkind = 'chat'\nprompts = ['Hi']\nseeds = [0, 1, 2]\nmax.latency_p50_s = 2";
        let replies = [PARIS, Ok(("Paris.", later_s)), Ok(("Paris.", later_s))];
        let story = Story::new(&format!("[[variant]]\nname = 'a'\n{case}")).start("a", &[("one", &replies)], None);
        outcome(&story.each_sample("a", |sample| {
            sample.metrics.remove(metric::CACHED_TOKENS);
            sample.metrics.insert(metric::INPUT_TOKENS.into(), tokens);
        }))
    };
    assert_eq!([silent(500.0, 1.0), silent(20.0, 0.05)], [open(DoubtKind::MaybeCached); 2]);
    assert_eq!(silent(20.0, 1.0), PASS);
}

#[test]
fn a_pass_says_in_its_first_line_which_figures_it_does_not_vouch_for() {
    let sound = story("").replies(&[PARIS; 2], &[PARIS; 2]);
    assert!(first_line(&sound).ends_with("finished"));
    assert!(first_line(&sound.with_a_cache("b")).ends_with("; b passed on prompts that the server had cached"));
}

#[test]
fn a_variant_that_held_no_vram_or_left_its_card_idle_is_inconclusive() {
    let on_a_card = |keys: &str, own_mib, util_pct, request_s| {
        let plan = format!(
            "[[variant]]\nname = 'a'\nmax.vram_peak_mib = 1000\n[[case]]\nname = 'one'\nkind = 'chat'\nprompts = ['Hi']\nseeds = [0, 1]\n{keys}"
        );
        Story::new(&plan).start("a", &[("one", &[PARIS; 2])], None).on_a_card(own_mib, util_pct, request_s)
    };
    for run in [on_a_card("", 0.0, Some(0), 1), on_a_card("", 612.0, Some(0), 2)] {
        assert_eq!(
            (run.verdict, run.variants[0].standing.text()),
            (Some(Verdict::Inconclusive), "did not use the GPU")
        );
        assert_eq!((run.checks[0].outcome, run.checks[0].doubt), open(DoubtKind::GpuUnused));
    }
    let waived = on_a_card("waive.gpu_unused = 'it only tokenizes'", 0.0, Some(0), 1);
    let too_short_to_tell = on_a_card("", 612.0, Some(0), 1);
    for sound in [on_a_card("", 612.0, Some(1), 2), on_a_card("", 612.0, None, 2), too_short_to_tell, waived] {
        assert_eq!(sound.verdict, Some(Verdict::Pass));
    }
}

#[test]
fn a_ratio_does_not_pass_on_the_requests_that_did_not_time_out() {
    let with = |second: Reply| story(&format!("allow_failure = true\n{RATIO}")).replies(&[PARIS; 2], &[PARIS, second]);
    assert_eq!(outcome(&with(Err(FailureKind::Timeout))), open(DoubtKind::TimedOut));
    assert_eq!(outcome(&with(Err(FailureKind::Http))), open(DoubtKind::ManyFailed));
    assert_eq!(outcome(&with(PARIS)), PASS);
}

#[test]
fn a_ratio_does_not_pass_on_the_few_samples_that_have_its_figure() {
    let with_ttft = |seeds: i64| {
        let add = |sample: &mut Sample| {
            sample.metrics.extend((sample.draw.seed < seeds).then(|| (metric::TTFT_S.into(), 0.1)))
        };
        let story = story("[[compare]]\nbaseline = 'a'\nmax.ttft_ratio = 1.5").replies(&[PARIS; 2], &[PARIS; 2]);
        outcome(&story.each_sample("a", add).each_sample("b", add))
    };
    assert_eq!([with_ttft(1), with_ttft(2)], [open(DoubtKind::Incomplete), PASS]);
}

#[test]
fn one_start_settles_no_time_ratio_within_a_tenth_of_its_limit_unless_the_plan_says_that_it_does() {
    let ratio = |rounds: &str, b: f64| {
        let case = "[[variant]]\nname = 'a'\n[[variant]]\nname = 'b'\n[[case]]\nname = 'one'\nkind = 'chat'\nprompts = ['Hi']\nseeds = [0, 1]";
        outcome(&Story::new(&format!("{rounds}\n{case}\n{RATIO}")).replies(&taking(1.0), &taking(b)))
    };
    let near = open(DoubtKind::OneStart);
    assert_eq!([1.34, 1.36, 1.64, 1.66].map(|b| ratio("", b)), [PASS, near, near, FAIL]);
    assert_eq!([1.36, 1.64].map(|b| ratio("rounds = 1", b)), [PASS, FAIL]);
}

#[test]
fn a_case_has_not_worked_if_most_of_its_requests_failed_although_the_plan_allows_that() {
    let verdict = |keys: &str, failed: usize| {
        let plan = format!(
            "[[variant]]\nname = 'a'\n[[case]]\nname = 'one'\nkind = 'chat'\nprompts = ['Hi']\nrequests = 100\nallow_failure = ['http']\n{keys}"
        );
        let replies = [vec![Err(FailureKind::Http); failed], vec![PARIS; 100 - failed]].concat();
        Story::new(&plan).start("a", &[("one", &replies)], None).verdict()
    };
    assert_eq!([verdict("", 96), verdict("", 30)], [Verdict::Inconclusive, Verdict::Pass]);
    let timed = "max.latency_p50_s = 2";
    assert_eq!([verdict(timed, 30), verdict(timed, 4)], [Verdict::Inconclusive, Verdict::Pass]);
    assert_eq!(verdict(&format!("{timed}\nmax.error_rate = 0.4"), 30), Verdict::Pass);
}

#[test]
fn a_pooled_time_does_not_pass_over_a_round_that_missed() {
    let with_a_last_round_of = |latency_s: f64| {
        let mut story = story("max.latency_p50_s = 2");
        story.plan.job.rounds = 3;
        for latency_s in [1.0, 1.0, latency_s] {
            story = story.replies(&taking(latency_s), &taking(1.0));
        }
        outcome(&story)
    };
    assert_eq!([with_a_last_round_of(9.0), with_a_last_round_of(1.9)], [open(DoubtKind::RoundsDisagree), PASS]);
}

#[test]
fn equal_output_in_less_time_is_the_headline_and_a_variant_is_inert_only_if_nothing_moved() {
    let judged = |b: f64| story("[[compare]]\nbaseline = 'a'").replies(&taking(1.0), &taking(b)).judged();
    let faster = judged(0.53);
    let expected = Standing::Gains("passed with the same output as `a`, and is faster (47% less time)".into());
    assert_eq!((&faster.variants[1].standing, faster.findings.len()), (&expected, 0));
    assert_eq!(judged(0.95).findings[0].kind, FindingKind::InertVariant);
}

#[test]
fn a_gain_is_claimed_only_if_nothing_moved_the_other_way_and_any_figure_that_moves_ends_inertness() {
    let case = |name: &str| format!("[[case]]\nname = '{name}'\nkind = 'chat'\nprompts = ['{name}']\nseeds = [0, 1]\n");
    let two_cases = Story::new(&format!(
        "[[variant]]\nname = 'a'\n[[variant]]\nname = 'b'\nfrom = 'a'\n{}{}",
        case("one"),
        case("two")
    ));
    let standing = |one: f64, two: f64, ttft_s: f64| {
        let story = two_cases.clone().start("a", &[("one", &taking(1.0)), ("two", &taking(1.0))], None);
        let story = story.start("b", &[("one", &taking(one)), ("two", &taking(two))], None);
        let with_ttft =
            |seconds: f64| move |sample: &mut Sample| sample.metrics.extend([(metric::TTFT_S.into(), seconds)]);
        story.each_sample("a", with_ttft(0.2)).each_sample("b", with_ttft(ttft_s)).judged().variants[1]
            .standing
            .text()
            .to_owned()
    };
    assert!(standing(0.2, 1.8, 0.2).ends_with("is faster by some figures and slower by others"));
    assert!(standing(0.5, 1.0, 0.2).ends_with("is faster in some cases (50% less time)"));
    assert!(standing(1.0, 1.0, 0.02).ends_with("is faster (90% less time to the first token)"));
    assert_eq!(standing(1.0, 1.0, 0.2), "changed no output");
}

#[test]
fn a_shared_start_that_only_one_side_caches_voids_a_ratio_and_a_gain() {
    let judged = |keys: &str, baseline_cached: f64| {
        let case = format!("[[case]]\nname = 'one'\nkind = 'chat'\nprompts = ['Hi']\n{keys}\n{RATIO}");
        let cached = |tokens: f64| {
            move |sample: &mut Sample| {
                sample.metrics.extend([(metric::INPUT_TOKENS.into(), 440.0), (metric::CACHED_TOKENS.into(), tokens)]);
            }
        };
        let story = Story::new(&format!("[[variant]]\nname = 'a'\n[[variant]]\nname = 'b'\n{case}"));
        story
            .replies(&[PARIS], &taking(0.1)[..1])
            .each_sample("a", cached(baseline_cached))
            .each_sample("b", cached(400.0))
    };
    assert_eq!(outcome(&judged("", 0.0)), open(DoubtKind::UnequalCaching));
    assert_eq!([outcome(&judged("", 392.0)), outcome(&judged("cache = 'warm'", 0.0))], [PASS; 2]);
    assert!(
        first_line(&judged("", 392.0)).contains("faster")
            && !first_line(&judged("cache = 'warm'", 0.0)).contains("faster")
    );
}

#[test]
fn a_gauge_that_never_showed_a_request_is_not_a_measurement() {
    let with_a_gauge_of = |running: f64| {
        let mut story = story("min.running_peak = 2").replies(&[PARIS; 2], &[PARIS; 2]);
        let variant = "a".to_owned();
        let case = "one".to_owned();
        let gauges = Event::Gauges {
            variant,
            start: StartId(1),
            case,
            running: Some(running),
            waiting: Some(0.0),
            source: None,
        };
        story.events.insert(3, gauges);
        outcome(&story).0
    };
    assert_eq!([0.0, 1.0, 2.0].map(with_a_gauge_of), [Verdict::Inconclusive, Verdict::Fail, Verdict::Pass]);
}

#[test]
fn a_warning_that_many_cases_have_takes_one_line() {
    let names = Vec::from_iter((0..9).map(|number| format!("c{number}")));
    let case = |name: &String| format!("[[case]]\nname = '{name}'\nkind = 'chat'\nprompts = ['Hi']\nseeds = [0, 1]\n");
    let plan = format!("[[variant]]\nname = 'a'\n{}", String::from_iter(names.iter().map(case)));
    let replies = Vec::from_iter(names.iter().map(|name| (name.as_str(), &[PARIS; 2][..])));
    let run = Story::new(&plan).start("a", &replies, None).with_a_cache("a").judged();
    let text = summary::text(&run, Detail::Main, 100);
    assert_eq!((run.findings.len(), text.matches("cache_hits").count()), (9, 1), "{text}");
    assert!(text.contains("and in 8 other cases"), "{text}");
}

#[test]
fn servers_at_a_url_that_got_different_prompts_compare_in_time_and_not_in_output() {
    let compared = |limit: &str| {
        let variants =
            "[[variant]]\nname = 'a'\nurl = 'http://127.0.0.1:1'\n[[variant]]\nname = 'b'\nurl = 'http://127.0.0.1:1'";
        let case = "[[case]]\nname = 'one'\nkind = 'chat'\ninput_tokens = 50\nrequests = 2";
        let numbered = |first: u64| {
            move |sample: &mut Sample| {
                sample.unique = Some(first + sample.draw.seed as u64);
                sample.metrics.insert(metric::INPUT_TOKENS.into(), 50.0);
            }
        };
        let story = Story::new(&format!("{variants}\n{case}\n[[compare]]\nbaseline = 'a'\n{limit}"));
        story.replies(&[PARIS; 2], &[PARIS; 2]).each_sample("a", numbered(10)).each_sample("b", numbered(20))
    };
    assert_eq!(compared("max.latency_ratio = 1.5").verdict(), Verdict::Pass);
    assert_eq!(outcome(&compared("expect = 'same'")), open(DoubtKind::OtherPrompts));
}

#[test]
fn a_limit_on_outputs_does_not_pass_on_the_few_that_a_load_test_kept() {
    let unkept = |sample: &mut Sample| {
        if sample.draw.seed == 1 {
            sample.outputs[0].sha256 = None;
        }
    };
    let story = story("[[compare]]\nbaseline = 'a'\nmin.word_agreement = 0.9").replies(&[PARIS; 2], &[PARIS; 2]);
    assert_eq!(outcome(&story), PASS);
    assert_eq!(outcome(&story.each_sample("a", unkept).each_sample("b", unkept)), open(DoubtKind::NotKept));
}

#[test]
fn expect_same_covers_the_replies_that_a_load_test_did_not_keep() {
    let with_a_last_reply = |text: &'static str| {
        let unkept = |sample: &mut Sample| {
            sample.index = sample.draw.seed as u32;
            if sample.index == 1 {
                let output = &mut sample.outputs[0];
                output.choice.as_mut().unwrap().answer = output.sha256.take();
            }
        };
        let story =
            story("[[compare]]\nbaseline = 'a'\nexpect = 'same'").replies(&[PARIS; 2], &[PARIS, Ok((text, 1.0))]);
        outcome(&story.each_sample("a", unkept).each_sample("b", unkept))
    };
    assert_eq!([with_a_last_reply("Paris."), with_a_last_reply("Rome.")], [PASS, FAIL]);
}

#[test]
fn a_stored_case_gets_its_doubts_from_its_flags_only_if_an_earlier_release_judged_it() {
    let waived = story("waive.cache_hits = 'known'").replies(&[PARIS; 2], &[PARIS; 2]).with_a_cache("a").judged();
    let doubts_when_read = |reasons: &serde_json::Value| {
        let mut read = waived.clone();
        let reasons: Reasons = serde_json::from_value(reasons.clone()).unwrap();
        crate::model::upgrade::stored_result(&mut read, Some(&reasons));
        reasons.give_to(&mut read);
        read.variants[0].cases[0].doubts.len()
    };
    let mut reasons = serde_json::json!(Reasons::of(&waived));
    assert_eq!(doubts_when_read(&reasons), 0);
    reasons.as_object_mut().unwrap().remove("lists_doubts");
    assert_eq!(doubts_when_read(&reasons), 1);
}

#[test]
fn comparisons_are_written_as_rows_and_read_back_whole() {
    let run = story(&format!("{RATIO}\n{RATIO}")).replies(&taking(1.0), &taking(1.2)).judged();
    let json = serde_json::json!(run);
    let ratios =
        Vec::from_iter(json["comparisons"].as_array().unwrap().iter().map(|row| &row["metrics"]["latency_ratio"]));
    assert_eq!(ratios, [1.2; 4]);
    let read: RunResult = serde_json::from_value(json.clone()).unwrap();
    assert_eq!(format!("{:?}", read.comparisons), format!("{:?}", run.comparisons));
    assert_eq!(serde_json::json!(read), json);
}
