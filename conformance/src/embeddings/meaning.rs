//! Paraphrases lie nearer than strangers. By chance, one sentence in six would find its own.

use valctl_proto::job::Kind;

use super::{PARAPHRASES, embeddings_of, nearest};
use crate::conclusion::{Judged, undecided};
use crate::exchange::quoted;
use crate::{Asker, Record};

const ENOUGH: usize = 5;
const AS_BY_CHANCE: usize = 2;

pub async fn ask(asker: &Asker<'_>) {
    for [sentence, paraphrase] in PARAPHRASES {
        asker.ask(asker.question("sentence", Kind::Embedding, sentence)).await;
        asker.ask(asker.question("paraphrase", Kind::Embedding, paraphrase)).await;
    }
}

pub fn judge(record: &Record) -> Judged {
    let sentences = embeddings_of(record, "sentence")?;
    let paraphrases = embeddings_of(record, "paraphrase")?;
    let mut misses = Vec::new();
    for (index, sentence) in sentences.iter().enumerate() {
        let (found, _) = nearest(record, sentence, &paraphrases)?;
        if found != index {
            misses.push((index, found));
        }
    }
    let right = sentences.len() - misses.len();
    let count = format!("{right} of {} sentences lie nearest to their paraphrase", sentences.len());
    match misses.first() {
        Some(&(index, found)) if right <= AS_BY_CHANCE => {
            let texts = record.asked("paraphrase");
            let text = |index: usize| quoted(texts.get(index).map_or("", |asked| asked.question.prompt()));
            let expected = format!("it to lie nearest to {}", text(index));
            record.asked("sentence")[index].fail_with(format!("only {count}"), expected, text(found))
        }
        _ if right < ENOUGH => undecided(count),
        _ => Ok(count),
    }
}
