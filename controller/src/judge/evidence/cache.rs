//! Whether a chat case timed the server's prompt cache instead of its reading of the prompts.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};

use valctl_proto::event::Sample;
use valctl_proto::job::Case;
use valctl_proto::metric;

use crate::model::Cached;

const SWITCHES: [&str; 3] = ["--no-enable-prefix-caching", "--disable-radix-cache", "--no-cache-prompt"];
const MEND: &str = "Set `cache = \"cold\"` in the case, or turn the cache off: vLLM's `--no-enable-prefix-caching`, \
                    SGLang's `--disable-radix-cache`, or `cache_prompt = false` in llama.cpp's params";

/// Digests of the prompts that one server has been sent, in any case.
pub type Sent = HashSet<u64>;

#[derive(Default)]
pub struct CacheFacts {
    /// The indices of this case's prompts that have been sent.
    sent: HashSet<u32>,
    measured: u64,
    hits: u64,
    /// Repeats whose reply does not say what was cached.
    unsaid: u64,
}

impl CacheFacts {
    pub fn add(&mut self, sample: &Sample, case: &Case, sent: &mut Sent) {
        let is_served_chat = case.kind.spec().writes_tokens && sample.process.is_none();
        if !is_served_chat || sample.error.is_some() || (sample.warmup && case.warmup_prefix.is_some()) {
            return;
        }
        let digest = || {
            let mut hasher = DefaultHasher::new();
            let pictures: Vec<String> = case.images.iter().map(|image| image.shown()).collect();
            let (earlier, tools) = (case.params.get("messages"), case.params.get("tools"));
            (case.prompt(sample.draw), earlier, tools, pictures).hash(&mut hasher);
            hasher.finish()
        };
        let is_repeat = sample.unique.is_none() && (!self.sent.insert(sample.draw.prompt) || !sent.insert(digest()));
        if sample.warmup {
            return;
        }
        self.measured += 1;
        let Some((cached, input)) =
            sample.metrics.get(metric::CACHED_TOKENS).zip(sample.metrics.get(metric::INPUT_TOKENS))
        else {
            self.unsaid += u64::from(is_repeat && sample.metrics.get(metric::CACHED_TOKENS) != Some(&0.0));
            return;
        };
        // Different prompts share the start of a chat template, which is most of a short one.
        let is_all_cached = *cached > 0.0 && (input - cached <= 1.0 || *cached >= 0.98 * input);
        self.hits += u64::from(is_all_cached || (is_repeat && 2.0 * cached >= *input));
    }

    pub fn merge(&mut self, other: &CacheFacts) {
        self.measured += other.measured;
        self.hits += other.hits;
        self.unsaid += other.unsaid;
    }

    /// `argv` is the server's command.
    pub fn finding(&self, case: &Case, argv: &[String]) -> Option<(Cached, String)> {
        let is_off = case.params.get("cache_prompt") == Some(&false.into())
            || argv.iter().any(|word| SWITCHES.contains(&word.as_str()));
        let CacheFacts { measured, hits, unsaid, .. } = self;
        if *hits > 0 && case.unique(0, false).is_some() {
            let message = format!(
                "{hits} of {measured} prompts came from the server's cache. Every variant and launch gets the same ones, so restart that server in between"
            );
            Some((Cached::Yes, message))
        } else if *hits > 0 {
            let message = format!(
                "{hits} of {measured} prompts came from the server's cache, so the times are better than new prompts would get. {MEND}"
            );
            Some((Cached::Yes, message))
        } else if *unsaid > 0 && !is_off {
            let message = format!(
                "{unsaid} of {measured} prompts were repeats, which may have come from a cache; the server does not say. {MEND}"
            );
            Some((Cached::Maybe, message))
        } else {
            None
        }
    }
}
