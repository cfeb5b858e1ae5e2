//! Makes a recorded sample's request again, with the code that made it the first time. The workstation uses it.

use anyhow::{Result, bail, ensure};
use valctl_proto::event::{Choice, Identity, Sample};
use valctl_proto::job::{Case, Kind};

pub use super::client::ends_in_a_version;
pub use super::request::{Field, Payload, Request};
pub use super::{Input, Inputs};
use super::{SampleRequest, Workload, audio, chat, embedding, image, video};

/// Above any model's context. A recorded length may come from someone else's archive.
const MAX_WORDS: usize = 1 << 25;

/// `case` has its variant's params and its probe's value. `replies` are those to the earlier turns of the sample's
/// conversation. A conformance test draws its own `inputs`.
pub fn request_of(
    case: &Case,
    sample: &Sample,
    replies: &[Choice],
    inputs: Inputs,
    identity: &Identity,
) -> Result<Request> {
    let adjustments = sample.adjustments.as_deref().cloned().unwrap_or_default();
    let haystack = sample.question.as_ref().and_then(|question| question.haystack);
    let words = adjustments.words.or(haystack.map(|haystack| haystack.words as usize));
    let prefix_words = adjustments.prefix.map_or(0, |(_, words)| words);
    let all_words = words.unwrap_or(0).saturating_mul(1 + replies.len()).saturating_add(prefix_words);
    ensure!(
        replies.len() + 1 == sample.turn_number() as usize,
        "the journal lacks an earlier turn of its conversation"
    );
    ensure!(all_words <= MAX_WORDS, "its prompt has over {MAX_WORDS} words");
    ensure!(case.input_tokens.is_none() || words.is_some(), "an earlier valctl did not record its prompt's length");
    let (case, inputs) = match &sample.question {
        Some(question) => (&case.asking(question), Inputs::drawn(question.picture)?),
        None => (case, inputs),
    };
    let Sample { draw, warmup, unique, .. } = *sample;
    let which = &SampleRequest { draw, warmup, unique, replies: replies.to_vec() };
    let model = identity.models.first().cloned();
    Ok(match case.kind {
        Kind::Image | Kind::Edit => image::Image { case, inputs }.request(which),
        Kind::Video => video::Video::adjusted(case, inputs, &adjustments).request(which),
        Kind::Chat | Kind::Completion => chat::Chat::new(case, inputs, identity).adjusted(&adjustments).request(which),
        Kind::Speech | Kind::Audio => audio::Audio { case, inputs }.request(which),
        Kind::Embedding => embedding::Embedding { case, inputs, model }.request(which),
        Kind::Command | Kind::Conformance => bail!("a `{}` case has no one kind of request", case.kind),
    })
}
