//! Scores two replies token by token. They have the same context up to and including their first differing token, so
//! only those positions can be set side by side.

use indexmap::IndexMap;
use valctl_proto::event::Position;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct SharedTokens {
    pub agreed: u64,
    /// Both have a further token, and those differ.
    pub parted: bool,
    /// Summed over those positions. Absent if one of them has no usable list.
    pub kl: Option<f64>,
}

/// In a token that an archive has disguised, this follows the mark of its salt. Other tokens are escaped to ASCII.
pub const DISGUISED: char = '§';

/// Only lists with the same disguise, or none, can be compared.
pub fn disguise_of(list: &[Position]) -> Option<&str> {
    list.first()?.token.split_once(DISGUISED).map(|(mark, _)| mark)
}

/// Each listed token's probability. Nothing for a placeholder, as llama.cpp gives under speculative decoding.
fn probabilities(position: &Position) -> Option<IndexMap<&str, f64>> {
    let mut listed: IndexMap<&str, f64> = IndexMap::new();
    for (token, logprob) in &position.top {
        // vLLM writes -9999 for an impossible token.
        *listed.entry(token).or_default() += logprob.max(-100.0).exp();
    }
    (position.top.len() > 1 && listed.values().sum::<f64>() < 1.05).then_some(listed)
}

/// KL(baseline, candidate) over the baseline's list, and one bucket for all other tokens.
fn divergence(baseline: &Position, candidate: &Position) -> Option<f64> {
    let (theirs, ours) = (probabilities(baseline)?, probabilities(candidate)?);
    let least = ours.values().copied().reduce(f64::min)?;
    // A token that our list lacks is no likelier than the list's last. Taking the kindest value understates.
    let mut pairs: Vec<(f64, f64)> =
        theirs.iter().map(|(token, &p)| (p, ours.get(token).copied().unwrap_or(p.min(least)))).collect();
    let rest = |of: fn(&(f64, f64)) -> f64| (1.0 - pairs.iter().map(of).sum::<f64>()).max(0.0);
    let (p, q) = (rest(|pair| pair.0), rest(|pair| pair.1));
    pairs.push((p, q.max(p.min(least))));
    Some(pairs.iter().filter(|(p, _)| *p > 0.0).map(|(p, q)| p * (p / q).ln()).sum::<f64>().max(0.0))
}

pub fn shared(baseline: &[Position], candidate: &[Position]) -> SharedTokens {
    let both = || baseline.iter().zip(candidate);
    let agreed = both().take_while(|(theirs, ours)| theirs.token == ours.token).count();
    let kl = both().take(agreed + 1).map(|(theirs, ours)| divergence(theirs, ours)).sum();
    SharedTokens { agreed: agreed as u64, parted: agreed < both().count(), kl }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn position(top: &[(&str, f64)]) -> Position {
        Position { token: top[0].0.into(), top: top.iter().map(|(token, p)| (token.to_string(), p.ln())).collect() }
    }

    #[test]
    fn positions_count_up_to_the_first_differing_token_and_a_missing_token_gets_the_least() {
        let same = position(&[("a", 0.6), ("b", 0.3)]);
        let theirs = [same.clone(), position(&[("a", 0.8), ("b", 0.1)]), same.clone()];
        let ours = [same.clone(), position(&[("x", 0.5), ("y", 0.2)]), position(&[("z", 0.9), ("y", 0.1)])];
        let found = shared(&theirs, &ours);
        assert_eq!((found.agreed, found.parted), (1, true));
        let expected = 0.8 * (0.8f64 / 0.2).ln() + 0.1 * (0.1f64 / 0.7).ln();
        assert!((found.kl.unwrap() - expected).abs() < 1e-12);
    }

    #[test]
    fn placeholders_are_not_measured() {
        let real = [position(&[("a", 0.6), ("b", 0.3)])];
        for placeholder in
            [Position { token: "a".into(), top: vec![] }, position(&[("a", 1.0)]), position(&[("a", 1.0), ("b", 1.0)])]
        {
            assert_eq!(shared(&real, &[placeholder]), SharedTokens { agreed: 1, parted: false, kl: None });
        }
    }

    proptest! {
        #![proptest_config(crate::seeded(500))]

        #[test]
        fn whole_lists_give_the_true_divergence(weights in prop::collection::vec((0.001..1.0, 0.001..1.0), 2..20)) {
            let list = |of: fn(&(f64, f64)) -> f64| -> Vec<f64> {
                weights.iter().map(|pair| of(pair) / weights.iter().map(of).sum::<f64>()).collect()
            };
            let (p, q) = (list(|pair| pair.0), list(|pair| pair.1));
            let listed = |list: &[f64]| Position {
                token: String::new(),
                top: list.iter().enumerate().map(|(token, p)| (token.to_string(), p.ln())).collect(),
            };
            let truth: f64 = p.iter().zip(&q).map(|(p, q)| p * (p / q).ln()).sum();
            prop_assert!((divergence(&listed(&p), &listed(&q)).unwrap() - truth).abs() < 1e-9);
            prop_assert_eq!(divergence(&listed(&p), &listed(&p)), Some(0.0));
        }
    }
}
