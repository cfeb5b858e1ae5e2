//! An embedding, from a JSON list of numbers in which `null` stands for one that is not finite.

use std::path::Path;

use sha2::{Digest, Sha256};

use crate::{Error, Flaw, unreadable};

const MAX_BYTES: u64 = 32 << 20;

pub struct Embedding(Vec<f32>);

impl Embedding {
    pub fn open(path: &Path) -> Result<Self, Error> {
        if path.metadata().map_err(unreadable(path))?.len() > MAX_BYTES {
            return Err(Error::NotMeasured(format!(
                "it is over the limit of {} MiB for an embedding",
                MAX_BYTES >> 20
            )));
        }
        let numbers: Vec<Option<f32>> = serde_json::from_slice(&std::fs::read(path).map_err(unreadable(path))?)
            .map_err(|error| Error::Undecodable(format!("it is not a JSON list of numbers: {error}")))?;
        Ok(Embedding(numbers.into_iter().map(|number| number.unwrap_or(f32::NAN)).collect()))
    }

    pub fn size(&self) -> usize {
        self.0.len()
    }

    /// Equal for equal numbers, however they were written.
    pub fn digest(&self) -> String {
        hex::encode(Sha256::digest(self.0.iter().flat_map(|number| number.to_le_bytes()).collect::<Vec<u8>>()))
    }

    pub fn flaw(&self) -> Option<Flaw> {
        let broken = self.0.iter().filter(|number| !number.is_finite()).count();
        let seen = match self.0[..] {
            [] => "the embedding has no numbers".to_owned(),
            _ if broken > 0 => format!("{broken} of the embedding's {} numbers are NaN or infinite", self.size()),
            _ if self.0.iter().all(|&number| number == 0.0) => "the embedding is all zero".to_owned(),
            [first, _, ..] if self.0.iter().all(|&number| number == first) => {
                format!("every number of the embedding is {first}")
            }
            _ => return None,
        };
        Some(Flaw::Degenerate(seen))
    }

    /// Of two that are equally long. Nothing if one is zero or not finite.
    pub fn cosine(&self, other: &Embedding) -> Option<f64> {
        let dot = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(&a, &b)| f64::from(a) * f64::from(b)).sum::<f64>();
        let cosine = dot(&self.0, &other.0) / (dot(&self.0, &self.0) * dot(&other.0, &other.0)).sqrt();
        cosine.is_finite().then(|| cosine.clamp(-1.0, 1.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cosine_goes_by_direction_alone_and_a_broken_embedding_has_none() {
        let unit = Embedding(vec![1.0, 0.0]);
        assert_eq!(unit.cosine(&Embedding(vec![3.0, 4.0])), Some(0.6));
        assert_eq!(unit.cosine(&Embedding(vec![-2.0, 0.0])), Some(-1.0));
        assert_eq!(unit.flaw(), None);
        for broken in [vec![0.0, 0.0], vec![f32::NAN, 1.0], vec![f32::INFINITY, 1.0], vec![]].map(Embedding) {
            assert!(broken.flaw().is_some() && unit.cosine(&broken).is_none());
        }
    }
}
