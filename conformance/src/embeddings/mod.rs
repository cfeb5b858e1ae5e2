//! The tests for servers that embed text.

pub mod batch;
pub mod meaning;

use valctl_proto::event::Medium;

use crate::Record;
use crate::conclusion::Judged;

/// Each is a sentence and its paraphrase, on a topic of their own.
const PARAPHRASES: [[&str; 2]; 6] = [
    ["The dog is sleeping on the sofa.", "A puppy naps on the couch."],
    ["Stock prices fell sharply today.", "Shares dropped steeply on the market."],
    ["She baked a chocolate cake.", "A woman made a sweet dessert in the oven."],
    ["The plane landed two hours late.", "Our flight arrived with a long delay."],
    ["Heavy rain is expected tomorrow.", "The weather forecast predicts storms."],
    ["He scored the winning goal.", "The football player decided the match."],
];

/// The index of the candidate that lies nearest to `embedding`, and their cosine.
fn nearest(record: &Record, embedding: &str, candidates: &[&str]) -> Judged<(usize, f64)> {
    let mut best = (0, f64::NEG_INFINITY);
    for (index, candidate) in candidates.iter().enumerate() {
        let cosine = record.similarity_of_files(Medium::Embedding, embedding, candidate)?;
        if cosine > best.1 {
            best = (index, cosine);
        }
    }
    Ok(best)
}

/// The embeddings of one step's replies, which have one each.
fn embeddings_of<'a>(record: &Record<'a>, step: &str) -> Judged<Vec<&'a str>> {
    record.reply(step)?;
    record.replies(step)?.into_iter().map(|reply| record.file(reply, Medium::Embedding)).collect()
}
