//! Brings results that an earlier release stored up to date, as the store reads them.

use super::{Cached, Doubt, DoubtKind, Reasons, RunResult};

/// `reasons` are those that were stored beside the result, if any were.
pub fn stored_result(run: &mut RunResult, reasons: Option<&Reasons>) {
    if !reasons.is_some_and(|reasons| reasons.lists_doubts) {
        doubts_from_flags(run);
    }
}

/// In 0.1.0 and 0.2.0, a case had flags and no list of doubts.
fn doubts_from_flags(run: &mut RunResult) {
    for case in run.variants.iter_mut().flat_map(|variant| &mut variant.cases) {
        let flagged = [
            case.disturbed.then_some(DoubtKind::Disturbed),
            case.underloaded.then_some(DoubtKind::TooLittleLoad),
            case.shortened.then_some(DoubtKind::Shortened),
            case.cached.map(Cached::doubt),
            case.vram_doubt,
        ];
        case.doubts = flagged.into_iter().flatten().map(Doubt::from).collect();
    }
}
