//! Garbage in any reply of a run, and replies that hold more or less than was asked for.

use proptest::prelude::*;
use proptest::sample::{Index, select};
use valctl_proto::event::{MAX_INLINE_BYTES, ToolCall};

use super::*;
use crate::model::FindingKind::{Degenerate, Malformed, NoAnswer, NotInspected};

const SOUND: &str = "Bread rises because yeast turns sugar into gas.";
const BANGS: &str = "!!!!";
const LOOP: &str = "Bread rises and rises and rises and rises and rises and rises and rises and rises and rises and rises and rises and";
const SALAD: &str = "ountския的 ();ibile Verово zug因 .Formsال ether을 ulsionピ";
const TOOLS: &str = "params.tools = [{ type = 'function', function = { name = 'weather' } }]\n";
const JSON: &str = "params.response_format = { type = 'json_object' }\n";

/// How a reply's text reaches the judge.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Stored {
    File,
    Inline,
    /// As in a journal of 0.2.0.
    Nowhere,
}

fn reply(text: &str, finish: &str, stored: Stored) -> Sample {
    let mut sample = answered(Sample::default(), Ok((text, 1.0)));
    sample.metrics.remove(metric::OUTPUT_TOKENS);
    choice_of(&mut sample).finish_reason = Some(finish.into());
    if stored != Stored::File {
        sample.outputs[0].sha256 = None;
    }
    if stored == Stored::Inline {
        choice_of(&mut sample).answer = Some(text.into());
    }
    sample
}

fn choice_of(sample: &mut Sample) -> &mut Choice {
    sample.outputs[0].choice.as_mut().unwrap()
}

fn ended(text: &str) -> Sample {
    reply(text, "stop", Stored::Inline)
}

fn cut(text: &str) -> Sample {
    reply(text, "length", Stored::Inline)
}

fn counted(tokens: f64, mut sample: Sample) -> Sample {
    sample.metrics.insert(metric::OUTPUT_TOKENS.into(), tokens);
    sample
}

fn reasoning(thought: &str, mut sample: Sample) -> Sample {
    choice_of(&mut sample).reasoning = Some(thought.into());
    choice_of(&mut sample).reasoning_bytes = Some(thought.len() as u64);
    sample
}

fn calling(arguments: &str, mut sample: Sample) -> Sample {
    choice_of(&mut sample).tool_calls.push(ToolCall {
        name: "weather".into(),
        arguments: arguments.into(),
        ..ToolCall::default()
    });
    sample
}

/// Replies as a load test keeps them: all of the first, and ever fewer of the later ones.
fn load(count: usize, unkept: Stored, text_at: impl Fn(usize) -> &'static str) -> Vec<Sample> {
    let is_kept = |index: usize| index.is_multiple_of(1 << (index.max(64).ilog2() - 6));
    let stored = |index| if is_kept(index) { Stored::File } else { unkept };
    (0..count).map(|index| reply(text_at(index), "length", stored(index))).collect()
}

fn with_bad(count: usize, bad: &'static str, places: std::ops::Range<usize>) -> Vec<Sample> {
    load(count, Stored::Inline, |index| if places.contains(&index) { bad } else { SOUND })
}

/// A chat case `one` with these keys, and one prompt unless they give it another.
fn plan(variants: &[&str], keys: &str) -> Story {
    let variants: String = variants.iter().map(|name| format!("[[variant]]\nname = '{name}'\n")).collect();
    let has_a_prompt = keys.contains("prompts =") || keys.contains("input_tokens");
    let prompt = if has_a_prompt { "" } else { "prompts = ['Why does bread rise?']\n" };
    let kind = if keys.contains("kind =") { "" } else { "kind = 'chat'\n" };
    Story::new(&format!("{variants}[[case]]\nname = 'one'\n{kind}{prompt}{keys}"))
}

/// Adds a start of a variant that sends the case once or, with a search, once for each probe.
fn sent(story: Story, variant: &str, sendings: Vec<Vec<Sample>>) -> Story {
    let is_a_search = story.plan.job.cases[0].search.is_some();
    let mut story = story.start(variant, &[("one", &[])], None);
    let [began, ended, last] = story.events.split_off(story.events.len() - 3).try_into().unwrap();
    for (number, samples) in (1..).zip(sendings) {
        let mut began = began.clone();
        if let Event::CaseStarted { probe, .. } = &mut began {
            *probe = is_a_search.then_some(f64::from(number));
        }
        story.events.push(began);
        for (index, sample) in (0..).zip(samples) {
            let draw = PromptAndSeed { prompt: 0, seed: index.into() };
            let start = StartId(story.starts);
            let sample = Sample { variant: variant.into(), start, case: "one".into(), index, draw, ..sample };
            story.events.push(Event::Sample(sample));
        }
        story.events.push(ended.clone());
    }
    story.events.push(last);
    story
}

fn load_test(samples: Vec<Sample>) -> RunResult {
    sent(plan(&["a"], &format!("requests = {}", samples.len())), "a", vec![samples]).judged()
}

fn one(keys: &str, sample: Sample) -> RunResult {
    sent(plan(&["a"], keys), "a", vec![vec![sample]]).judged()
}

/// The kind of the first finding that fails the run.
fn fault(run: &RunResult) -> Option<FindingKind> {
    let kind = run.findings.iter().find(|finding| finding.fails()).map(|finding| finding.kind);
    assert_eq!(kind.is_some(), run.verdict == Some(Verdict::Fail), "{:?}", run.why);
    kind
}

#[test]
fn nan_shows_in_replies_of_one_token_and_as_a_letter_in_forced_text() {
    let one_token = "input_tokens = 512\noutput_tokens = 1";
    assert_eq!(fault(&one(one_token, counted(1.0, cut("!")))), Some(Degenerate));
    assert_eq!(fault(&one(one_token, counted(1.0, cut("The")))), None);
    assert_eq!(fault(&one("kind = 'completion'\nparams.max_tokens = 1", counted(1.0, cut("!")))), None);
    let letters = format!("{SOUND} {SOUND} {}", "G".repeat(200));
    assert_eq!(fault(&one("output_tokens = 220", cut(&letters))), Some(Degenerate));
}

#[test]
fn an_unbroken_spell_of_loops_fails_although_its_share_is_small() {
    assert_eq!(fault(&load_test(with_bad(100, LOOP, 82..100))), Some(Degenerate));
    assert_eq!(fault(&load_test(load(100, Stored::Inline, |index| if index % 6 == 0 { LOOP } else { SOUND }))), None);
}

#[test]
fn a_load_test_that_goes_bad_late_fails_and_a_sound_one_passes() {
    for bad in [BANGS, SALAD] {
        assert_eq!(fault(&load_test(with_bad(5000, bad, 2000..5000))), Some(Degenerate));
    }
    let sound = load_test(with_bad(5000, BANGS, 0..0));
    assert_eq!(sound.verdict, Some(Verdict::Pass));
    assert_eq!(sound.variants[0].cases[0].text_replies.inspected, 5000);
}

#[test]
fn garbage_counts_in_samples_that_are_too_many_to_list() {
    let once = load_test(with_bad(7000, BANGS, 6999..7000));
    assert_eq!(fault(&once), Some(Degenerate));
    // The rare loops use up the list of oddities, so only omitted samples show the bad end.
    let samples = load(13_200, Stored::Inline, |index| if index > 5000 && index % 8 == 1 { LOOP } else { SOUND });
    assert_eq!(fault(&load_test(samples.clone())), None);
    for end in [vec![cut(BANGS)], vec![cut(SALAD); 30]] {
        assert_eq!(fault(&load_test([samples.clone(), end].concat())), Some(Degenerate));
    }
}

#[test]
fn the_kept_replies_of_an_old_journal_count_for_those_that_they_stand_for() {
    let old = |text_at: fn(usize) -> &'static str| fault(&load_test(load(5000, Stored::Nowhere, text_at)));
    // Of the kept replies, under a fifth are that late.
    assert_eq!(old(|index| if index >= 3950 { LOOP } else { SOUND }), Some(Degenerate));
    assert_eq!(old(|index| if index < 100 && index % 4 == 0 { LOOP } else { SOUND }), None);
}

#[test]
fn one_bad_start_of_five_fails_and_as_many_loops_spread_over_all_do_not() {
    let rounds = |loops_in: fn(u32) -> usize| {
        let mut story = plan(&["a"], "requests = 20");
        story.plan.job.rounds = 5;
        for round in 0..5 {
            story = sent(story, "a", vec![with_bad(20, LOOP, 0..loops_in(round))]);
        }
        fault(&story.judged())
    };
    assert_eq!(rounds(|round| if round == 3 { 20 } else { 0 }), Some(Degenerate));
    assert_eq!(rounds(|_| 4), None);
}

#[test]
fn one_probe_of_salad_fails_a_search() {
    let search = |bad: usize| {
        let mut probes = vec![with_bad(8, SALAD, 0..0); 7];
        probes.push(with_bad(8, SALAD, 0..bad));
        fault(&sent(plan(&["a"], "search.concurrency = [1, 8]"), "a", probes).judged())
    };
    assert_eq!([search(8), search(2)], [Some(Degenerate), None]);
}

#[test]
fn a_prompt_that_loops_under_each_of_its_seeds_is_no_bad_stretch() {
    let prompts: Vec<String> = (0..10).map(|number| format!("Question {number}")).collect();
    let keys = format!("prompts = {prompts:?}\nseeds = {:?}", Vec::from_iter(0..25));
    assert_eq!(sent(plan(&["a"], &keys), "a", vec![with_bad(250, LOOP, 50..75)]).verdict(), Verdict::Pass);
}

#[test]
fn a_candidate_fails_with_clearly_more_garbage_than_its_baseline() {
    let compared = |bad: &'static str, theirs: usize, ours: usize| {
        let spread =
            |count: usize| load(100, Stored::Inline, |at| if at % 5 == 0 && at / 5 < count { bad } else { SOUND });
        let story = plan(&["a", "b"], "requests = 100\n[[compare]]\nbaseline = 'a'");
        let run = sent(sent(story, "a", vec![spread(theirs)]), "b", vec![spread(ours)]).judged();
        assert_eq!(run.variants[0].verdict, Verdict::Pass);
        fault(&run)
    };
    assert_eq!(compared(BANGS, 0, 20), Some(Degenerate));
    assert_eq!([compared(LOOP, 0, 20), compared(LOOP, 0, 7), compared(SALAD, 3, 18)], [Some(Degenerate); 3]);
    assert_eq!([compared(LOOP, 0, 3), compared(LOOP, 10, 16), compared(LOOP, 20, 0)], [None; 3]);
}

#[test]
fn forced_text_may_loop_and_take_further_turns_and_nothing_else() {
    let broken = [
        format!("Bread{}", "!".repeat(127)),
        format!("Bread rises{}", "#".repeat(64)),
        format!("Bread rises because{}", "(qq".repeat(14)),
        " bread".repeat(40),
        format!("The{}", " the".repeat(40)),
        format!("Bread{}", ", bread".repeat(40)),
        SALAD.to_owned(),
        "Bread rises.<|im_end|>\nuser".to_owned(),
        "Bread \u{fffd}\u{fffd} rises".to_owned(),
    ];
    let sound = [
        LOOP.to_owned(),
        format!("{SOUND}{}", " test".repeat(40)),
        format!("{SOUND}\nuser\nAnd cake?\nassistant\n<think>Eggs.</think>It has eggs"),
        format!("{SOUND}{}", "的".repeat(100)),
        format!("{SOUND} 面\u{fffd}"),
    ];
    for keys in ["params.ignore_eos = true", "input_tokens = 20000\noutput_tokens = 128"] {
        for text in &broken {
            assert_eq!(fault(&one(keys, cut(text))), Some(Degenerate), "{text}");
        }
        for text in &sound {
            assert_eq!(fault(&one(keys, cut(text))), None, "{text}");
        }
    }
}

#[test]
fn a_sure_sign_fails_however_rare_and_its_lookalikes_pass() {
    let among_many = |sample: Sample| {
        let mut samples = with_bad(30, SOUND, 0..0);
        samples.push(sample);
        fault(&load_test(samples))
    };
    let bangs = "!".repeat(40);
    for broken in [
        ended(&format!("Bread {bangs} rises.")),
        cut("Bread rises????????"),
        cut(&format!("```python\nprint({bangs}")),
        cut(&format!("```python\nprint({}", "<unk>".repeat(9))),
        ended("早上可以去\u{fffd}\u{fffd}和园看湖。"),
        ended("Happy birthday! \u{fffd}\u{fffd}"),
        ended("Bread rises.<0x0A>Cake too."),
        ended("Bread rises.</s>"),
        ended("Bread\0 rises."),
        ended("Itâ€™s the yeast."),
        cut(&format!("Bread rises{}", "!".repeat(20))),
        reasoning(&bangs, ended(SOUND)),
    ] {
        assert_eq!(among_many(broken.clone()), Some(Degenerate), "{broken:?}");
    }
    for sound in [
        ended(&format!("You got the job{}", "!".repeat(20))),
        ended("It prints \"????????????????\" instead."),
        ended("\"????\""),
        ended(&format!("```sh\necho '{bangs}'\n```")),
        cut(&format!("Release notes\n{}", "=".repeat(80))),
        counted(5.0, cut(&"=".repeat(80))),
        counted(1.0, cut(BANGS)),
        cut("Happy birthday! \u{fffd}"),
        ended("That is \u{fffd}, or U+FFFD."),
    ] {
        assert_eq!(among_many(sound.clone()), None, "{sound:?}");
    }
    assert_eq!(fault(&one("prompts = ['Write 40 exclamation marks.']", ended(&bangs))), None);
    assert_eq!(fault(&one(TOOLS, calling("{\"city\": \"Krak\u{fffd}\u{fffd}w\"}", ended("")))), Some(Degenerate));
}

#[test]
fn a_slip_fails_unless_the_prompt_asks_for_it() {
    let numbers: String = (1..60).map(|number| format!(" {number},")).collect();
    for (text, asking) in [
        ("Breadrisesbecauseyeastturnssugarintogas,andthedoughtrapsit.", "Answer without spaces."),
        ("It is yeast.\nUser: And cake?\nAssistant: Eggs.", "Make up a dialogue."),
        ("BreadBread risesBread rises dueBread rises due toBread rises due to yeast", "List its prefixes."),
        (&format!("Bread rises in steps{numbers}"), "Count the steps."),
    ] {
        assert_eq!(fault(&one("", cut(text))), Some(Degenerate), "{text}");
        assert_eq!(fault(&one(&format!("prompts = [{asking:?}]"), cut(text))), None, "{text}");
    }
}

#[test]
fn a_stray_byte_goes_by_share_only_where_tokens_are_drawn_at_random() {
    let with_strays = |keys: &str, text: &'static str, count: usize| {
        fault(&sent(plan(&["a"], &format!("requests = 30\n{keys}")), "a", vec![with_bad(30, text, 0..count)]).judged())
    };
    // A sound SGLang wrote this at temperature 1.
    let stray = "Portuguese used prostigian \u{fffd} \u{fffd}\u{fffd} \u{fffd}\u{fffd}";
    assert_eq!([with_strays("", stray, 1), with_strays("", stray, 7)], [None, Some(Degenerate)]);
    assert_eq!(with_strays("params.temperature = 0", stray, 1), Some(Degenerate));
    let two_bytes = "\u{fffd}\u{fffd}FINAL YEAR";
    let forced = |count| with_strays("output_tokens = 8", two_bytes, count);
    assert_eq!([forced(1), forced(7)], [None, Some(Degenerate)]);
    assert_eq!(with_strays("", "去\u{fffd}\u{fffd}和园看\u{fffd}", 1), Some(Degenerate));
}

#[test]
fn a_completion_may_end_in_its_end_token_as_tgi_streams_it() {
    let completion = |text| fault(&one("kind = 'completion'", reply(text, "eos_token", Stored::File)));
    assert_eq!([completion(" Paris.</s>"), completion(" Paris.<|endoftext|>")], [None; 2]);
    assert_eq!([completion(" Paris.</s>Rome."), completion(" Paris.</s></s>")], [Some(Degenerate); 2]);
}

#[test]
fn a_reply_that_the_server_ended_for_repetition_is_a_loop() {
    assert_eq!(fault(&one("", reply("Bread, bread, bread", "repetition", Stored::File))), Some(Degenerate));
    assert_eq!(fault(&one("", reply("Bread, bread, bread", "stop", Stored::File))), None);
}

#[test]
fn a_reply_that_runs_past_its_max_tokens_or_stop_is_malformed() {
    let long: String = (0..100).map(|number| format!("{number} ")).collect();
    let stop = "params.stop = ['Question:']";
    for (keys, sample, expected) in [
        ("params.max_tokens = 32", counted(772.0, ended(SOUND)), Some(Malformed)),
        ("params.max_completion_tokens = 32", counted(40.0, ended(SOUND)), Some(Malformed)),
        ("output_tokens = 32", counted(772.0, ended(SOUND)), Some(Malformed)),
        ("params.max_tokens = 32", ended(&long), Some(Malformed)),
        ("params.max_tokens = 32", counted(33.0, cut(SOUND)), None),
        ("params.max_tokens = -1", counted(772.0, ended(SOUND)), None),
        (stop, ended("Yeast.\n\nQuestion: What else?"), Some(Malformed)),
        ("params.stop = ' 3'", ended("1 2 3 4"), Some(Malformed)),
        (stop, ended("Yeast.\n\nQuestion:"), None),
        (stop, reasoning("Question: why?", ended("Yeast.")), None),
    ] {
        assert_eq!(fault(&one(keys, sample.clone())), expected, "{keys}: {sample:?}");
    }
}

#[test]
fn each_probe_is_held_to_its_own_max_tokens() {
    let search = |tokens: fn(u32) -> f64| {
        let probes = (1..=8).map(|most| vec![counted(tokens(most), cut("Yeast"))]).collect();
        fault(&sent(plan(&["a"], "search.max_tokens = [1, 8]"), "a", probes).judged())
    };
    assert_eq!([search(|_| 8.0), search(f64::from)], [Some(Malformed), None]);
}

#[test]
fn markup_in_an_answer_is_malformed_unless_the_prompt_is_about_it() {
    for (keys, text) in [
        ("", "I should recall the facts.</think>Yeast."),
        ("prompts = ['What do you think?']", "<think>Hmm.</think>Yeast."),
        (TOOLS, "<function=weather>{\"city\": \"Rome\"}"),
        (TOOLS, "Let me look.\n<tool_call>\n{\"name\": \"weather\"}\n</tool_call>"),
        (TOOLS, "{\"name\": \"weather\", \"parameters\": {}}"),
    ] {
        assert_eq!(fault(&one(keys, ended(text))), Some(Malformed), "{text}");
    }
    for (keys, text) in [
        ("prompts = ['What does <think> do?']", "It opens what </think> closes."),
        ("prompts = ['How does Qwen write a tool call?']", "It begins with <tool_call>."),
        ("", "Strip `</think>` from it."),
        ("", "It puts its reasoning between <think> and </think> tags."),
        ("", "Use the <s> element: <s>old price</s> is crossed out."),
        ("kind = 'completion'", "Hmm.</think>Yeast."),
        ("params.reasoning_format = 'none'", "<think>Hmm.</think>Yeast."),
        (TOOLS, "{\"name\": \"Rome\"}"),
    ] {
        assert_eq!(fault(&one(keys, ended(text))), None, "{text}");
    }
}

#[test]
fn cut_reasoning_passes_only_where_nothing_needs_the_answer() {
    let verdict = |keys: &str| {
        let run = one(keys, counted(16.0, reasoning("The user wants", cut(""))));
        assert!(run.findings.iter().any(|finding| finding.kind == NoAnswer));
        run.verdict.unwrap()
    };
    for keys in ["output_tokens = 16", "logprobs = true\nparams.max_tokens = 16", "requests = 1"] {
        assert_eq!(verdict(keys), Verdict::Pass, "{keys}");
    }
    for keys in [String::new(), format!("{JSON}requests = 1"), format!("{TOOLS}requests = 1")] {
        assert_eq!(verdict(&keys), Verdict::Inconclusive, "{keys}");
    }
    let mut graded = plan(&["a"], "requests = 1");
    graded.plan.job.cases[0].graded = true;
    assert_eq!(sent(graded, "a", vec![vec![reasoning("Hmm", cut(""))]]).verdict(), Verdict::Inconclusive);
}

#[test]
fn more_tokens_are_advised_only_for_a_reply_that_could_still_have_become_right() {
    let required = format!("{TOOLS}params.tool_choice = 'required'");
    let choice = "params.guided_choice = ['yes please', 'no']";
    for (keys, sample, is_advised) in [
        (JSON, cut("{\"city\": \"Ro"), true),
        (JSON, cut("Sure, here is"), false),
        (&required, cut(""), true),
        (&required, cut("<tool_call>\n{\"na"), true),
        (&required, calling("{\"ci", cut("")), true),
        (&required, calling("city=Ro", cut("")), false),
        (&required, cut("I cannot look up the"), false),
        (choice, cut("yes"), true),
        (choice, cut("Well, it depends"), false),
    ] {
        let run = one(keys, sample);
        let message = &run.findings.iter().find(|finding| finding.kind == Malformed).unwrap().message;
        assert_eq!(message.contains("raise it"), is_advised, "{message}");
    }
}

#[test]
fn a_reply_too_long_for_the_journal_is_not_taken_for_sound() {
    let mut sample = reply(SOUND, "stop", Stored::Nowhere);
    sample.outputs[0].bytes = MAX_INLINE_BYTES as u64 + 1;
    let run = one("requests = 1", sample);
    assert_eq!((run.verdict, run.findings[0].kind), (Some(Verdict::Inconclusive), NotInspected));
}

/// How the replies of a run are laid out: so many starts, of so many sendings, of so many replies.
#[derive(Clone, Copy, Debug)]
struct Shape {
    keys: &'static str,
    starts: usize,
    sendings: usize,
    replies: usize,
}

const SHAPES: [Shape; 3] = [
    Shape { keys: "requests = 60", starts: 4, sendings: 1, replies: 60 },
    Shape { keys: "search.concurrency = [1, 5]\nrequests = 50", starts: 1, sendings: 5, replies: 50 },
    Shape { keys: "requests = 600", starts: 1, sendings: 1, replies: 600 },
];

/// Whether a run fails that has `length` bad replies in a row, somewhere in one of its sendings.
fn fails_with(shape: Shape, bad: &'static str, length: usize, [sending, offset]: [Index; 2]) -> bool {
    let bad_sending = sending.index(shape.starts * shape.sendings);
    let from = offset.index(shape.replies - length + 1);
    let mut story = plan(&["a"], shape.keys);
    story.plan.job.rounds = shape.starts as u32;
    for start in 0..shape.starts {
        let numbers = start * shape.sendings..(start + 1) * shape.sendings;
        let places = |number| if number == bad_sending { from..from + length } else { 0..0 };
        story = sent(story, "a", numbers.map(|number| with_bad(shape.replies, bad, places(number))).collect());
    }
    fault(&story.judged()).is_some()
}

proptest! {
    #![proptest_config(crate::seeded(60))]

    #[test]
    fn where_in_a_run_a_bad_reply_falls_does_not_decide_the_verdict(
        shape in select(&SHAPES),
        bad in select(&[BANGS, LOOP, SALAD]),
        length in prop_oneof![Just(1usize), 1..50usize],
        places in any::<[[Index; 2]; 2]>(),
    ) {
        let [here, there] = places.map(|place| fails_with(shape, bad, length, place));
        prop_assert_eq!(here, there);
        if bad == BANGS || length > 20 {
            prop_assert!(here);
        } else if length == 1 {
            prop_assert!(!here);
        }
    }
}
