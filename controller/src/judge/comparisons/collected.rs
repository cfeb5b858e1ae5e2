//! Baselines from folders and manifests, in the shape of a variant that ran.

use std::collections::BTreeMap;

use valctl_proto::event::{FailureKind, Medium};
use valctl_proto::metric;

use crate::judge::Lookup;
use crate::model::{CaseResult, DoubtKind, Error, OutputResult, SampleResult, Series, VariantResult};
use crate::plan::{BaselineSource, Baselines};

pub fn as_variant(baselines: &Baselines, source: &BaselineSource, measured: &Lookup) -> Option<VariantResult> {
    let mut cases: BTreeMap<&str, CaseResult> = BTreeMap::new();
    for collected in baselines.get(&source.key())? {
        let output = |sha256: &String| OutputResult::new(Medium::Image, Some(sha256.clone()), measured.path(sha256));
        let error = |message| Error {
            kind: FailureKind::Protocol,
            message,
            cause: None,
            allowed: false,
            wanted_mib: None,
            free_mib: None,
            log_tail: Vec::new(),
        };
        let mut sample = SampleResult {
            seed: collected.seed,
            prompt: collected.prompt.clone(),
            completed: collected.problem.is_none(),
            ..SampleResult::default()
        };
        sample.outputs = collected.outputs.iter().map(output).collect();
        sample.error = collected.problem.clone().map(error);
        sample.metrics.set(metric::LATENCY_S, collected.time_s);
        cases
            .entry(&collected.case)
            .or_insert_with(|| CaseResult { name: collected.case.clone(), completed: true, ..CaseResult::default() })
            .samples
            .push(sample);
    }
    for case in cases.values_mut() {
        let median =
            case.samples.iter().filter_map(|sample| sample.metrics.get(metric::LATENCY_S)).collect::<Series>().median();
        case.metrics.set(metric::LATENCY_P50_S, median);
        let untimed = case.samples.iter().filter(|sample| sample.metrics.get(metric::LATENCY_S).is_none()).count();
        if untimed > 0 {
            let detail = format!("{untimed} of {} entries have no time", case.samples.len());
            case.doubt(DoubtKind::Incomplete.because(detail).only_on(metric::LATENCY_S));
        }
    }
    Some(VariantResult { cases: cases.into_values().collect(), ..VariantResult::default() })
}
