//! Sets conversations against the baseline's, turn by turn.

use valctl_proto::metric::{self, Aggregate, Level};

use crate::model::{CaseResult, Figures, Pair, Pairing, TurnComparison, TurnResult};

fn ratios(ours: &Figures, theirs: &Figures) -> Figures {
    let mut ratios = Figures::default();
    for row in metric::at(Level::Comparison) {
        if let Aggregate::RatioOf(of) = row.aggregate {
            ratios.set(&row.name, ours.get(of).zip(theirs.get(of)).map(|(ours, theirs)| ours / theirs));
        }
    }
    ratios
}

/// Times and memory are compared at every turn, and replies only as far as the conversations are the same.
pub fn between(ours: &CaseResult, theirs: &CaseResult, pairs: &[Pair]) -> Vec<TurnComparison> {
    let compare = |ours: &TurnResult| {
        let theirs = theirs.turns.iter().find(|theirs| theirs.turn == ours.turn)?;
        let compared = || pairs.iter().filter(|pair| pair.turn == Some(ours.turn) && pair.status == Pairing::Compared);
        Some(TurnComparison {
            turn: ours.turn,
            compared: compared().count(),
            identical: compared().filter(|pair| pair.identical).count(),
            metrics: ratios(&ours.metrics, &theirs.metrics),
        })
    };
    ours.turns.iter().filter_map(compare).collect()
}
