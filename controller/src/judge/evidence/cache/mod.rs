//! Whether a case timed the server's prompt cache instead of its reading of the prompts.
//!
//! A request is a hit if most of its own prompt came from the cache, or if it is a known repeat and half of it did.
//! So is a near repeat, which is nearly all a shared start, if that start did.
//! Where a reply does not say, a request that may be a hit is a suspect, and the server's counters may settle that.
//!
//! SGLang says that 0 tokens were cached for any prompt with a picture, which counts as not saying.

mod own_tokens;

use std::collections::HashSet;

use valctl_proto::event::{Identity, Sample, StartId};
use valctl_proto::job::{CacheUse, Case};
use valctl_proto::metric;

use super::{Evidence, turns};

use crate::model::Cached;
use own_tokens::OwnTokens;

const SWITCHES: [&str; 3] = ["--no-enable-prefix-caching", "--disable-radix-cache", "--no-cache-prompt"];
const TURN_IT_OFF: &str = "turn the cache off: vLLM's `--no-enable-prefix-caching`, SGLang's `--disable-radix-cache`, \
                           or `cache_prompt = false` in llama.cpp's params. If hits are wanted, set `cache = \"warm\"`";
/// A smaller share of hits hardly moves a case's figures.
const NEGLIGIBLE: f64 = 0.05;
/// A shorter prompt may share most of its tokens with another by chance.
const TELLING_TOKENS: f64 = 16.0;
/// A prompt this long takes time to read, so it matters whether an earlier launch has left it in the cache.
const LONG_TOKENS: f64 = 64.0;
/// A server caches in blocks and reads its template's end anew, so this much of a near repeat is a hit.
const NEAR_REPEAT_CACHED: f64 = 0.85;

/// What one server has been sent, in any case.
#[derive(Default)]
pub struct Sent {
    /// The address of a server that was already running. It may have been sent anything before this run.
    url: Option<String>,
    /// An earlier run has sent it cases, so even a short prompt is likely a repeat.
    pub(super) was_used: bool,
    /// SGLang counts no cached tokens in a prompt that has a picture.
    hides_hits_with_pictures: bool,
    /// The digests of the prompts that went as they are written, and of the starts of near repeats.
    prompts: HashSet<u64>,
}

impl Evidence {
    /// A server of our own starts with an empty cache. One at a `url` keeps what earlier variants and rounds have sent.
    pub(super) fn note_server(&mut self, variant: &str, start: StartId, url: Option<&String>, identity: &Identity) {
        let mut earlier = self.variants.values_mut().flatten().map(|start| &mut start.sent);
        let same_server = earlier.find(|sent| url.is_some() && sent.url.as_ref() == url);
        let prompts = same_server.map(std::mem::take).unwrap_or_default().prompts;
        let hides_hits_with_pictures = identity.engine.as_ref().is_some_and(|engine| engine.starts_with("SGLang"));
        self.start(variant, start).sent =
            Sent { url: url.cloned(), was_used: false, hides_hits_with_pictures, prompts };
    }
}

#[derive(Default)]
pub struct CacheFacts {
    /// For each of the case's prompts. Both are filled at the first sample.
    digests: Vec<u64>,
    own_tokens: Vec<OwnTokens>,
    measured: u64,
    hits: u64,
    /// Requests that may be hits, and whose replies do not say.
    suspects: u64,
    /// How many of the suspects are known repeats or near repeats.
    suspect_repeats: u64,
    /// The least that the server has read, if there was no hit.
    all_own_tokens: f64,
    /// The cached tokens that replies have told of.
    told_tokens: f64,
    /// The server's counters miss some hits, or count a request's later choices as hits.
    counters_mislead: bool,
}

fn has_a_picture(case: &Case, sample: &Sample) -> bool {
    let shared = case.params.get("messages").and_then(|messages| messages.as_array());
    let messages = shared.into_iter().chain(case.conversations.get(&sample.draw.prompt)).flatten();
    let mut parts = messages.filter_map(|message| message["content"].as_array()).flatten();
    let has_its_own = case.rows.get(&sample.draw.prompt).is_some_and(|row| !row.images.is_empty());
    has_its_own || !case.images.is_empty() || parts.any(|part| part["type"] == "image_url")
}

fn is_hit(input: f64, cached: f64, own: f64, is_repeat: bool) -> bool {
    let is_mostly_cached = own >= TELLING_TOKENS && input - cached < own / 2.0;
    is_mostly_cached || (is_repeat && 2.0 * cached >= input)
}

impl CacheFacts {
    pub fn add(&mut self, sample: &Sample, case: &Case, sent: &mut Sent) {
        let is_a_request = case.may_be_cached() && sample.process.is_none();
        if !is_a_request || sample.error.is_some() || (sample.warmup && case.warmup_prefix.is_some()) {
            return;
        }
        if case.dialogue.is_some() {
            return self.add_turn(sample, case, sent);
        }
        if self.digests.is_empty() {
            self.digests = case.prompt_digests();
            self.own_tokens = own_tokens::of_each_prompt(case);
        }
        let prompt = sample.draw.prompt as usize;
        let Some((&digest, own)) = self.digests.get(prompt).zip(self.own_tokens.get(prompt)) else { return };
        let is_as_written = sample.unique.is_none();
        let is_repeat = is_as_written && !sent.prompts.insert(digest);
        let own = if is_as_written { own.as_written } else { own.if_unique };
        // A picture may be most of what the server has to read.
        let shared_start = if has_a_picture(case, sample) { None } else { own.shared_start };
        let is_near_repeat = shared_start.is_some();
        let start_was_sent = shared_start.is_some_and(|start| !sent.prompts.insert(start));
        if sample.warmup {
            return;
        }
        let input = sample.metrics.get(metric::INPUT_TOKENS).copied();
        // A server may have cut the prompt.
        let own = own.tokens.min(input.unwrap_or(own.tokens));
        let is_hidden = sent.hides_hits_with_pictures && has_a_picture(case, sample);
        self.measured += 1;
        self.all_own_tokens += own;
        self.counters_mislead |= is_hidden || case.number_param("n") > Some(1);
        match (sample.metrics.get(metric::CACHED_TOKENS), input) {
            (Some(0.0), _) if !is_hidden => {}
            (Some(&cached), Some(input)) if cached > 0.0 => {
                self.told_tokens += cached;
                let start_was_cached = is_near_repeat && cached >= NEAR_REPEAT_CACHED * input;
                self.hits += u64::from(start_was_cached || is_hit(input, cached, own, is_repeat));
            }
            _ => {
                let is_alike_in_every_launch = is_as_written || case.cache != CacheUse::Avoided;
                let is_long_and_alike =
                    is_near_repeat || (is_alike_in_every_launch && (own >= LONG_TOKENS || sent.was_used));
                let may_be_left_over = sent.url.is_some() && is_long_and_alike;
                let was_sent = is_repeat || start_was_sent;
                self.suspects += u64::from(was_sent || may_be_left_over);
                self.suspect_repeats += u64::from(was_sent);
            }
        }
    }

    /// Hits on a conversation's earlier turns, or on a shared system prompt, are what it measures. So a turn is a hit
    /// only if what it adds was cached, which takes an earlier launch.
    fn add_turn(&mut self, sample: &Sample, case: &Case, sent: &Sent) {
        let own = turns::least_new_tokens(case, sample);
        self.measured += 1;
        self.counters_mislead = true;
        match (sample.metrics.get(metric::CACHED_TOKENS), sample.metrics.get(metric::INPUT_TOKENS)) {
            (Some(&cached), Some(&input)) => self.hits += u64::from(cached > 0.0 && is_hit(input, cached, own, false)),
            _ => self.suspects += u64::from(sent.url.is_some() && sample.unique.is_none() && own >= LONG_TOKENS),
        }
    }

    /// Makes hits of the suspects or clears them, by what the server counted over the measured requests.
    pub fn add_counters(&mut self, prompt_tokens: f64, cached_tokens: f64) {
        if self.counters_mislead || self.suspects == 0 {
            return;
        }
        let untold_tokens = cached_tokens - self.told_tokens;
        let repeated_tokens = prompt_tokens * self.suspect_repeats as f64 / self.measured as f64;
        let read_too_little = prompt_tokens - untold_tokens < (1.0 - NEGLIGIBLE) * self.all_own_tokens;
        let repeats_were_cached = self.suspect_repeats > 0 && 2.0 * untold_tokens >= repeated_tokens;
        if untold_tokens > 0.0 && (read_too_little || repeats_were_cached) {
            self.hits += self.suspects;
        }
        self.suspects = 0;
    }

    pub fn merge(&mut self, other: &CacheFacts) {
        self.measured += other.measured;
        self.hits += other.hits;
        self.suspects += other.suspects;
    }

    /// `argv` is the server's command.
    pub fn finding(&self, case: &Case, argv: &[String]) -> Option<(Cached, String)> {
        let CacheFacts { measured, hits, suspects, .. } = *self;
        if case.cache == CacheUse::Wanted || measured == 0 {
            return None;
        }
        let matters = |count: u64| count as f64 >= NEGLIGIBLE * measured as f64;
        let is_off = case.params.get("cache_prompt") == Some(&false.into())
            || argv.iter().any(|word| SWITCHES.contains(&word.as_str()));
        // Few servers cache what they embed or speak, so there it takes proof.
        let is_likely_on = !is_off && case.kind.spec().writes_tokens;
        let fix = if case.has_unique_prompts() {
            "Launch it again on a fresh server"
        } else if case.kind.spec().writes_tokens {
            "Set `cache = \"cold\"` in the case"
        } else {
            "Give it a prompt for each request"
        };
        if matters(hits) {
            let what = "came from the server's cache, so the times are better than new prompts would get";
            Some((Cached::Yes, format!("{hits} of {measured} prompts {what}. {fix}, or {TURN_IT_OFF}")))
        } else if is_likely_on && matters(hits + suspects) {
            let what = "may have come from a cache, as repeats or from an earlier launch; the server does not say";
            Some((Cached::Maybe, format!("{} of {measured} prompts {what}. {fix}, or {TURN_IT_OFF}", hits + suspects)))
        } else {
            None
        }
    }
}
