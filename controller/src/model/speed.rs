//! The parts of a run's results that rounds, revisions and searches add.

use serde::{Deserialize, Serialize};
use valctl_proto::metric::{self, Better};
use valctl_proto::search::{Bracket, Slo};
use valctl_proto::source::short;

use super::{Error, Figures};
use crate::text::{brief, listing};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Revision {
    /// The revision as the plan names it.
    pub rev: Option<String>,
    pub commit: String,
    pub subject: String,
}

impl Revision {
    /// `1a2b3c4d5 "Fuse the kernels"`.
    pub fn text(&self) -> String {
        format!("{} \"{}\"", short(&self.commit), brief(&self.subject, 100))
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Build {
    pub commit: String,
    /// An earlier run built it, and has the log.
    pub reused: bool,
    pub error: Option<Error>,
}

/// A case's figures in one round that it completed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Round {
    pub round: u32,
    pub metrics: Figures,
}

/// One figure of a case, before and after. With rounds, all three numbers are geometric means over them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Change {
    pub metric: String,
    pub before: f64,
    pub after: f64,
    /// The 95% interval of `after` over `before`.
    pub interval: Option<[f64; 2]>,
    pub rounds: usize,
    /// Why the two figures do not compare.
    pub doubt: Option<String>,
}

impl Change {
    /// Nothing is called a change unless its whole interval is on one side of 1.
    pub fn reading(&self) -> &'static str {
        let Some([low, high]) = self.interval else { return "" };
        match (metric::named(&self.metric).better, low > 1.0) {
            _ if low <= 1.0 && 1.0 <= high => "no clear change",
            (Better::Higher, true) | (Better::Lower, false) => "better",
            (Better::Higher, false) | (Better::Lower, true) => "worse",
            (Better::Neither, true) => "higher",
            (Better::Neither, false) => "lower",
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Searched {
    pub key: String,
    pub slo: Slo,
    #[serde(flatten)]
    pub bracket: Bracket,
    /// The probes, in the order in which they were sent.
    pub probes: Vec<Probe>,
    /// Why the capacity cannot be trusted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub doubt: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Probe {
    pub value: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub round: Option<u32>,
    pub met: bool,
    pub succeeded: u64,
    pub failed: u64,
    /// What went wrong beside slowness, as it follows the probe in a sentence.
    pub trouble: Option<String>,
    pub metrics: Figures,
}

impl Probe {
    pub fn bracket(probes: &[Probe]) -> Bracket {
        Bracket::of(&Vec::from_iter(probes.iter().map(|probe| (probe.value, probe.met))))
    }
}

fn percentile_of(time: &str, percent: u8) -> String {
    format!("{}_p{percent}_s", time.trim_end_matches("_s"))
}

impl Searched {
    /// What each round found on its own.
    pub fn capacities(&self) -> Vec<f64> {
        let rounds = self.probes.chunk_by(|a, b| a.round == b.round);
        rounds.map(|probes| Probe::bracket(probes).met.unwrap_or(0.0)).collect()
    }

    /// The figure that gives its throughput: tokens a second where they were counted, and else requests.
    pub fn throughput(&self) -> &'static str {
        let counts_tokens = self.probes.iter().any(|probe| probe.metrics.get(metric::OUTPUT_TOKENS_PER_S).is_some());
        if counts_tokens { metric::OUTPUT_TOKENS_PER_S } else { metric::RPS }
    }

    /// The 95th percentile of each time that the `slo` bounds, with its bound. Without an `slo`, it is latency's.
    pub fn bounded_times(&self) -> Vec<(String, Option<f64>)> {
        let times = self.slo.0.iter().map(|(name, most)| (percentile_of(name, 95), Some(*most)));
        let times = Vec::from_iter(times.filter(|(name, _)| metric::find(name).is_some()));
        if times.is_empty() { vec![(metric::LATENCY_P95_S.to_owned(), None)] } else { times }
    }

    /// How a probe missed, as it follows the probe's value in a sentence: "missed on tpot_s".
    pub fn miss(&self, probe: &Probe) -> String {
        let passed_at = |percent: u8| {
            let is_passed = |(name, most): &(&String, &f64)| {
                probe.metrics.get(&percentile_of(name, percent)).is_some_and(|value| value > **most)
            };
            Vec::from_iter(self.slo.0.iter().filter(is_passed).map(|(name, _)| name))
        };
        // Two bounds can each lose too few requests to show at 95%, and too many together.
        let bounds = [95, 99].map(passed_at).into_iter().find(|bounds| !bounds.is_empty());
        let on_bounds = bounds.map(|bounds| format!("missed on {}", listing(&bounds)));
        probe.trouble.clone().or(on_bounds).unwrap_or_else(|| "missed".into())
    }

    /// "concurrency 11, with 95% of requests within ttft_s <= 0.5; 12 missed on ttft_s".
    pub fn statement(&self) -> String {
        let Searched { key, slo, bracket, probes, .. } = self;
        let goal = if slo.0.is_empty() {
            "95% of requests succeeding".to_owned()
        } else {
            format!("95% of requests within {}", slo.text())
        };
        let miss = bracket.missed.map(|missed| {
            let at_that_value = probes.iter().filter(|probe| probe.value == missed && !probe.met);
            let worst = at_that_value.max_by_key(|probe| probe.trouble.is_some());
            format!("{missed} {}", worst.map_or_else(|| "missed".into(), |probe| self.miss(probe)))
        });
        match (bracket.met, miss) {
            (Some(met), Some(miss)) => format!("{key} {met}, with {goal}; {miss}"),
            (Some(met), None) => format!("{key} {met} or more, with {goal}; nothing higher was tried"),
            (None, Some(miss)) => format!("none found with {goal}; even {key} {miss}"),
            (None, None) => "not measured".into(),
        }
    }
}
