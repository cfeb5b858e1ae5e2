//! Whether a variant differs from another in time or memory by more than noise, and how a headline can say so.

use valctl_proto::metric::{self, Better};

use super::ratios::{self, DRIFT, Starts};
use super::work;
use crate::judge::figures::Figure;
use crate::model::{CaseResult, VariantResult};

/// A smaller change in memory, or in a time that rounds have measured, is not called a change.
const LEAST_CHANGE: f64 = 0.03;
/// Without rounds, a time has to move by twice the drift between starts.
const LEAST_CHANGE_IN_TIME: f64 = 2.0 * DRIFT;
/// The scheduler alone can delay one request by this much. A median of many is steadier.
const JITTER_S: f64 = 0.04;
/// The first of these that moved gives the headline its number.
const TIMES: [(&str, &str); 4] = [
    (metric::LATENCY_P50_S, "time"),
    (metric::TTFT_P50_S, "time to the first token"),
    (metric::RPS, "time for all requests"),
    (metric::LATENCY_P95_S, "time for the slowest requests"),
];
const MEMORY: [(&str, &str); 2] =
    [(metric::VRAM_PEAK_MIB, "VRAM"), (metric::SERVER_PEAK_MIB, "memory by the server's count")];

/// One figure of a case on both sides, so that less is better.
#[derive(Clone, Copy)]
struct Step {
    ours: f64,
    theirs: f64,
    is_in_doubt: bool,
}

impl Step {
    fn of(name: &str, ours: &CaseResult, theirs: &CaseResult) -> Option<Self> {
        let [our_figure, their_figure] = [ours, theirs].map(|case| Figure::of_case(case, name));
        let is_a_rate = metric::named(name).better == Better::Higher;
        let cost = |value: f64| if is_a_rate { 1.0 / value } else { value };
        let is_in_doubt = our_figure.first_doubt().or(their_figure.first_doubt()).is_some();
        let step = Step { ours: cost(our_figure.value?), theirs: cost(their_figure.value?), is_in_doubt };
        step.change().is_finite().then_some(step)
    }

    fn change(self) -> f64 {
        self.ours / self.theirs - 1.0
    }

    fn is_beyond_drift(self, jitter_s: f64) -> bool {
        self.change().abs() > LEAST_CHANGE_IN_TIME && (self.ours - self.theirs).abs() > jitter_s
    }
}

/// "47% less time", or "20% to 47% less time" where cases differ.
fn in_words(steps: &[Step], what: &str) -> String {
    let percents = || steps.iter().map(|step| (100.0 * step.change().abs()).round());
    let least = percents().fold(f64::INFINITY, f64::min);
    let most = percents().fold(0.0, f64::max);
    let direction = if steps[0].change() < 0.0 { "less" } else { "more" };
    if least == most {
        format!("{most}% {direction} {what}")
    } else {
        format!("{least}% to {most}% {direction} {what}")
    }
}

fn agree(steps: &[Step]) -> bool {
    steps.iter().all(|step| (step.change() < 0.0) == (steps[0].change() < 0.0))
}

/// The times of one case that have moved, each with its place in [`TIMES`].
fn moved_times(ours: &CaseResult, theirs: &CaseResult, starts: Starts) -> Vec<(usize, Step)> {
    let ratios = ratios::between(ours, theirs, starts);
    let rounds_show_it = |name: &str| {
        let interval = ratios.iter().find(|ratio| ratio.of == name).and_then(|ratio| ratio.figure.interval);
        interval.is_some_and(|[low, high]| low > 1.0 || high < 1.0)
    };
    let jitter_of_a_median_s = JITTER_S / (ours.succeeded.min(theirs.succeeded) as f64).sqrt();
    // The server's own clock leaves out the host's noise, and a setting that reached the model shows there.
    let servers_own = Step::of(metric::SERVER_GEN_P50_S, ours, theirs);
    let server_denies_it = ours.succeeded <= 1 && servers_own.is_some_and(|own| !own.is_beyond_drift(JITTER_S));
    let cache_explains_it = work::unequal_caching(ours, theirs).is_some();
    let mut moved = Vec::new();
    for (place, (name, _)) in TIMES.into_iter().enumerate() {
        let Some(step) = Step::of(name, ours, theirs) else { continue };
        let jitter_s = if name == metric::LATENCY_P95_S { JITTER_S } else { jitter_of_a_median_s };
        let is_beyond_drift = step.is_beyond_drift(jitter_s) && !server_denies_it;
        if is_beyond_drift || (rounds_show_it(name) && step.change().abs() > LEAST_CHANGE) {
            moved.push((place, Step { is_in_doubt: step.is_in_doubt || cache_explains_it, ..step }));
        }
    }
    moved
}

/// What sets two variants apart beside their outputs.
#[derive(Default)]
pub struct Movement {
    /// What was measured on both and stayed as it was.
    pub steady: Vec<&'static str>,
    pub has_moved: bool,
    /// The changes that can be trusted, in words.
    pub changes: Vec<String>,
}

impl Movement {
    pub fn between(ours: &VariantResult, theirs: &VariantResult, starts: Starts) -> Self {
        let cases: Vec<_> = ours.cases.iter().filter_map(|case| Some((case, theirs.case(&case.name)?))).collect();
        let steps_of =
            |name: &str| Vec::from_iter(cases.iter().filter_map(|(ours, theirs)| Step::of(name, ours, theirs)));
        let mut movement = Movement::default();

        let moved = Vec::from_iter(cases.iter().flat_map(|(ours, theirs)| moved_times(ours, theirs, starts)));
        let timed_cases = steps_of(metric::LATENCY_P50_S).len();
        if let Some(first) = moved.iter().map(|(place, _)| *place).min() {
            let all = Vec::from_iter(moved.iter().map(|(_, step)| *step));
            let shown = Vec::from_iter(moved.iter().filter(|(place, _)| *place == first).map(|(_, step)| *step));
            let pace = if all[0].change() < 0.0 { "faster" } else { "slower" };
            let scope = if shown.len() < timed_cases { " in some cases" } else { "" };
            let (_, what) = TIMES[first];
            let words = format!("is {pace}{scope} ({})", in_words(&shown, what));
            movement.add(&all, words, "is faster by some figures and slower by others");
        } else if timed_cases > 0 {
            movement.steady.push("time");
        }

        for (name, what) in MEMORY {
            let steps = steps_of(name);
            let moved = Vec::from_iter(steps.iter().copied().filter(|step| step.change().abs() > LEAST_CHANGE));
            if !moved.is_empty() {
                let scope = if moved.len() < steps.len() { " in some cases" } else { "" };
                let words = format!("takes {}{scope}", in_words(&moved, what));
                movement.add(&moved, words, &format!("takes less {what} in some cases and more in others"));
            } else if !steps.is_empty() {
                movement.steady.push(what);
            }
        }
        movement
    }

    /// `words` describe the steps if they all go one way, and `mixed` if they do not.
    fn add(&mut self, steps: &[Step], words: String, mixed: &str) {
        self.has_moved = true;
        if steps.iter().all(|step| !step.is_in_doubt) {
            self.changes.push(if agree(steps) { words } else { mixed.to_owned() });
        }
    }
}
