//! A batch keeps its order, and gives each text what it gets alone. The single requests are the control.

use valctl_proto::event::Medium;
use valctl_proto::job::Kind;

use super::{PARAPHRASES, embeddings_of, nearest};
use crate::conclusion::{Judged, undecided};
use crate::{Asker, Record};

/// Padding and quantised arithmetic leave a sound server far above this cosine.
const SAME: f64 = 0.95;

pub async fn ask(asker: &Asker<'_>) {
    // Their lengths differ, so a server that sorts a batch by length has to put it back in order.
    let texts = PARAPHRASES.map(|[_, text]| text);
    for text in texts {
        asker.ask(asker.question("alone", Kind::Embedding, text)).await;
    }
    asker.ask(asker.question("batch", Kind::Embedding, texts)).await;
}

pub fn judge(record: &Record) -> Judged {
    let alone = embeddings_of(record, "alone")?;
    let batch = record.reply("batch")?;
    let together = batch.files(Medium::Embedding);
    if together.len() != alone.len() {
        let cause = "a batch has the wrong number of embeddings";
        return batch.fail_with(cause, alone.len().to_string(), together.len().to_string());
    }
    for (index, own) in alone.iter().enumerate() {
        if nearest(record, own, &alone)?.0 != index {
            return undecided("different texts have the same embedding, so their order cannot be seen");
        }
    }
    for (index, embedding) in together.iter().enumerate() {
        let expected = format!("at place {index} what that text gets alone");
        let (found, cosine) = nearest(record, embedding, &alone)?;
        if found != index {
            return batch.fail_with("a batch is out of order", expected, format!("that of text {found}"));
        } else if cosine < SAME {
            return batch.fail_with("a batch changes its embeddings", expected, format!("a cosine of {cosine:.2}"));
        }
    }
    Ok(format!("a batch of {} kept its order and its values", alone.len()))
}
