//! Which requests count as hits in a server's prompt cache.

use proptest::prelude::*;
use valctl_proto::event::Identity;

use super::*;
use crate::model::Cached;

/// One case `one`, and the variants `a` and `b`, which have one `url` or a server each.
struct Caching {
    story: Story,
    is_at_a_url: bool,
    engine: &'static str,
}

/// A request's prompt by its index, its tokens, and how many of those the reply says were cached.
type Request = (u32, f64, Option<f64>);

fn words(first: &str, count: usize) -> String {
    format!("{first}{}", " word".repeat(count - 1))
}

fn caching(prompts: &[&str], rest: &str) -> Caching {
    let variants = "[[variant]]\nname = 'a'\n[[variant]]\nname = 'b'\n";
    let case = format!("[[case]]\nname = 'one'\nkind = 'chat'\nprompts = {}\n{rest}", serde_json::json!(prompts));
    Caching { story: Story::new(&format!("{variants}{case}")), is_at_a_url: false, engine: "vLLM" }
}

impl Caching {
    fn at_a_url(self) -> Self {
        Caching { is_at_a_url: true, ..self }
    }

    fn sends(mut self, variant: &str, requests: &[Request]) -> Self {
        let first = self.story.events.len();
        self.story = self.story.start(variant, &[("one", &vec![PARIS; requests.len()])], None);
        let samples = self.story.events[first..].iter_mut().filter_map(|event| match event {
            Event::Sample(sample) => Some(sample),
            _ => None,
        });
        for (sample, &(prompt, input, cached)) in samples.zip(requests) {
            sample.draw.prompt = prompt;
            sample.metrics.insert(metric::INPUT_TOKENS.into(), input);
            sample.metrics.remove(metric::CACHED_TOKENS);
            sample.metrics.extend(cached.map(|cached| (metric::CACHED_TOKENS.into(), cached)));
        }
        let ready = Event::Ready {
            variant: variant.into(),
            start: StartId(self.story.starts),
            url: "http://127.0.0.1:8000".into(),
            ready_s: if self.is_at_a_url { None } else { Some(1.0) },
            identity: Identity { engine: Some(self.engine.into()), models: Vec::new() },
        };
        self.story.events.insert(first + 1, ready);
        self
    }

    fn counted(mut self, prompt_tokens: f64, cached_tokens: f64) -> Self {
        let start = StartId(self.story.starts);
        let counted =
            Event::CacheCounted { variant: "a".into(), start, case: "one".into(), prompt_tokens, cached_tokens };
        self.story.events.insert(self.story.events.len() - 1, counted);
        self
    }

    fn mark(&self, variant: &str) -> Option<Cached> {
        self.story.judged().variant(variant).unwrap().cases[0].cached
    }
}

#[test]
fn a_prompt_that_an_earlier_launch_left_in_whole_blocks_is_a_hit_and_a_shared_template_is_none() {
    let mark = |prompt: &str, input, cached| caching(&[prompt], "").sends("a", &[(0, input, Some(cached))]).mark("a");
    assert_eq!(mark(&words("One", 200), 256.0, 240.0), Some(Cached::Yes));
    assert_eq!(mark(&"天".repeat(300), 256.0, 240.0), Some(Cached::Yes));
    assert_eq!(mark(&words("One", 200), 5256.0, 5000.0), None);
    assert_eq!(mark("Hi there", 2.0, 1.0), None);
    // The server has cut this one.
    assert_eq!(mark(&words("One", 2000), 512.0, 30.0), None);
}

#[test]
fn examples_that_prompts_begin_with_are_no_hit_but_a_repeat_is() {
    let examples = words("Examples", 500);
    let prompts = ["first", "second"].map(|question| format!("{examples} {}", words(question, 40)));
    let mark = |second| {
        let requests = [(0, 580.0, Some(0.0)), (second, 580.0, Some(528.0))];
        caching(&[&prompts[0], &prompts[1]], "").sends("a", &requests).mark("a")
    };
    assert_eq!([mark(1), mark(0)], [None, Some(Cached::Yes)]);
}

#[test]
fn prompts_that_are_nearly_all_a_shared_start_count_as_repeats() {
    let sent = |starts: [&str; 2], cached| {
        let prompts = [0, 1].map(|index| format!("{} question {index}", words(starts[index], 400)));
        caching(&[&prompts[0], &prompts[1]], "").sends("a", &[(0, 420.0, None), (1, 420.0, cached)])
    };
    let alike = |cached| sent(["Text", "Text"], cached);
    assert_eq!(alike(Some(400.0)).mark("a"), Some(Cached::Yes));
    assert_eq!(alike(Some(16.0)).mark("a"), None);
    assert_eq!(alike(None).mark("a"), Some(Cached::Maybe));
    assert_eq!(alike(None).counted(840.0, 400.0).mark("a"), Some(Cached::Yes));
    assert_eq!(alike(None).counted(840.0, 16.0).mark("a"), None);
    assert_eq!(sent(["One", "Other"], None).mark("a"), None);
}

#[test]
fn a_system_prompt_is_a_hit_only_if_the_prompts_add_next_to_nothing() {
    let verdict = |own_words, cached, keys| {
        let system = format!("params.messages = [{{ role = 'system', content = '{}' }}]", words("Rules", 400));
        let prompts = ["first", "second"].map(|first| words(first, own_words));
        let requests = [(0, 430.0, Some(0.0)), (1, 430.0, cached)];
        let caching = caching(&[&prompts[0], &prompts[1]], &format!("{system}\nmax.latency_s = 5\n{keys}"));
        caching.sends("a", &requests).story.judged().variants[0].cases[0].verdict
    };
    for cached in [Some(400.0), None] {
        assert_eq!(verdict(2, cached, ""), Verdict::Inconclusive);
        assert_eq!(verdict(2, cached, "cache = 'warm'"), Verdict::Pass);
        assert_eq!(verdict(10, cached, ""), Verdict::Pass);
    }
}

#[test]
fn two_variants_share_a_cache_only_at_one_url() {
    let marks = |caching: Caching| {
        let sent = caching.sends("a", &[(0, 40.0, None)]).sends("b", &[(0, 40.0, None)]);
        [sent.mark("a"), sent.mark("b")]
    };
    assert_eq!(marks(caching(&["Capital?"], "").at_a_url()), [None, Some(Cached::Maybe)]);
    assert_eq!(marks(caching(&["Capital?"], "")), [None, None]);
    assert_eq!(marks(caching(&["Capital?"], "cache = 'warm'").at_a_url()), [None, None]);
}

#[test]
fn the_servers_counters_settle_what_its_replies_do_not_say() {
    let long = || caching(&[&words("One", 400)], "").at_a_url().sends("a", &[(0, 500.0, None)]);
    assert_eq!(long().mark("a"), Some(Cached::Maybe));
    assert_eq!(long().counted(500.0, 496.0).mark("a"), Some(Cached::Yes));
    assert_eq!(long().counted(500.0, 32.0).mark("a"), None);
    let repeated = || caching(&["Capital?"], "").sends("a", &[(0, 40.0, None); 2]);
    assert_eq!(repeated().counted(80.0, 32.0).mark("a"), Some(Cached::Yes));
    assert_eq!(repeated().counted(80.0, 0.0).mark("a"), None);
}

#[test]
fn sglangs_zero_for_a_prompt_with_a_picture_says_nothing() {
    let mark = |engine| {
        let picture = "params.messages = [{ role = 'user', content = [{ type = 'image_url', image_url.url = 'x' }] }]";
        let caching = Caching { engine, ..caching(&["What is it?"], picture) };
        caching.sends("a", &[(0, 900.0, Some(0.0)); 2]).counted(1800.0, 0.0).mark("a")
    };
    assert_eq!([mark("SGLang 0.5.9"), mark("vLLM 0.20.0")], [Some(Cached::Maybe), None]);
}

proptest! {
    #![proptest_config(crate::seeded(30))]

    #[test]
    fn a_case_is_marked_by_its_share_of_hits_wherever_they_fall(hits in 0usize..5, turn in 0usize..39) {
        let mut requests = vec![(0, 40.0, Some(0.0)); 40];
        requests[1..=hits].fill((0, 40.0, Some(39.0)));
        requests[1..].rotate_right(turn);
        prop_assert_eq!(caching(&["Capital?"], "").sends("a", &requests).mark("a").is_some(), hits >= 2);
    }
}
