//! Decides which requests get a unique prompt, so that a server's prompt cache does not shorten their times.
//!
//! It goes by the job alone, and not by what has happened so far. So two servers of our own get the same texts, and
//! their outputs pair.

use std::cell::RefCell;
use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};

use valctl_proto::job::{CacheUse, Case, Job, PromptAndSeed, Variant};
use valctl_proto::unique::BATCH_STRIDE;

use super::Start;
use super::batch::Batch;

/// No search takes this many probes.
const MAX_PROBES: u64 = 64;
/// A salt has this many bits, so that the numbers stay exact for any reader of JSON.
const SALT_BITS: u32 = 52;

/// Numbers the unique prompts of one batch.
pub struct Numbering {
    case: &'static Case,
    /// The offset is added to each number, so that a server which gets the case again does not have its prompts cached.
    pub offset: u64,
    /// The digest of each of the case's prompts, if its repeats are made unique.
    digests: Vec<u64>,
    /// The digests of the prompts that the server has had as they are written.
    sent: RefCell<HashSet<u64>>,
}

impl Numbering {
    pub fn new(job: &Job, run_id: &str, batch: Batch) -> Self {
        let Batch { start, case, probe, .. } = batch;
        let earlier_probes = probe.map_or(0, |probe| u64::from(probe.index));
        let digests = if case.makes_repeats_unique() { case.prompt_digests() } else { Vec::new() };
        let mut sent = HashSet::new();
        if case.shares_prompts || earlier_probes > 0 || was_sent_to_its_url(job, start, case) {
            sent.extend(&digests);
        }
        let offset = offset_of_start(job, run_id, start, case) + earlier_probes * BATCH_STRIDE;
        Numbering { case, offset, digests, sent: sent.into() }
    }

    /// The number of a request's prompt, or nothing if it goes as it is written. Call it once for each, in order.
    pub fn next(&self, index: u32, warmup: bool, draw: PromptAndSeed) -> Option<u64> {
        if self.case.has_unique_prompts() || (!warmup && self.is_a_repeat(draw)) {
            Some(self.offset + self.case.prompt_number(index, warmup))
        } else {
            None
        }
    }

    fn is_a_repeat(&self, draw: PromptAndSeed) -> bool {
        let digest = self.digests.get(draw.prompt as usize);
        digest.is_some_and(|&digest| !self.sent.borrow_mut().insert(digest))
    }
}

/// Where the numbers of a start begin. A server of our own is new at each start, so it needs no offset. One at a `url`
/// remembers other rounds, variants and runs.
fn offset_of_start(job: &Job, run_id: &str, start: Start, case: &Case) -> u64 {
    if !job.finds_running(start.variant) {
        return 0;
    }
    if case.cache != CacheUse::Avoided {
        return u64::from(start.round - 1) * MAX_PROBES * BATCH_STRIDE;
    }
    let mut salt = DefaultHasher::new();
    (run_id, start.id).hash(&mut salt);
    salt.finish() >> (u64::BITS - SALT_BITS)
}

/// Whether an earlier round or variant has sent this case to the same model of a server that was already running.
fn was_sent_to_its_url(job: &Job, start: Start, case: &Case) -> bool {
    if !job.finds_running(start.variant) {
        return false;
    }
    let shares_its_cache = |other: &Variant| {
        other.url() == start.variant.url()
            && other.params.get("model") == start.variant.params.get("model")
            && other.task(&case.name).is_some()
    };
    let mut earlier_variants = job.variants.iter().take_while(|other| other.name != start.variant.name);
    start.round > 1 || earlier_variants.any(shares_its_cache)
}
