//! The reasons for which a figure may not be trusted. Each row says which metrics it bears on, and how.

use serde::{Deserialize, Serialize};
use valctl_proto::metric::{self, Aggregate, Better, Sensitivity};

use super::FindingKind;

/// What a doubt does to a limit on a figure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// The figure says nothing, whichever side of the limit it is on.
    Voids,
    /// The true figure may be worse. So a miss still fails, but nothing passes.
    Flatters,
    /// The true figure may be better. So the limit can pass, but not fail.
    Understates,
}

/// Some of the metrics.
#[derive(Clone, Copy, Debug)]
enum Metrics {
    All,
    Of(Sensitivity),
    /// The times of requests that succeeded, as opposed to rates.
    Durations,
    /// Times and rates, apart from those that count a failed request as a miss.
    OfSurvivors,
    Named(&'static [&'static str]),
}

impl Metrics {
    fn contains(self, name: &str) -> bool {
        let metric = metric::named(name);
        let is_a_time = metric.sensitivity == Sensitivity::Time;
        match self {
            Metrics::All => true,
            Metrics::Of(sensitivity) => metric.sensitivity == sensitivity,
            Metrics::Durations => is_a_time && metric.better == Better::Lower,
            Metrics::OfSurvivors => {
                is_a_time && ![metric::CAPACITY, metric::SLO_FRACTION, metric::GOODPUT_RPS].contains(&name)
            }
            Metrics::Named(names) => names.contains(&name),
        }
    }
}

const TIMES: Metrics = Metrics::Of(Sensitivity::Time);
const MEMORY: Metrics = Metrics::Of(Sensitivity::Memory);
const ARRIVALS: Metrics = Metrics::Of(Sensitivity::Arrivals);
const ERRORS: Metrics = Metrics::Of(Sensitivity::Errors);
const WHOLE_CARDS: Metrics = Metrics::Named(&[metric::VRAM_PEAK_MIB, metric::VRAM_CARD_PEAK_MIB]);

macro_rules! table {
    ($(
        $kind:ident: [$($effect:ident $metrics:expr),+], $cause:literal
        $(, fix $fix:literal)? $(, passed $passed:literal)? $(, waiver $waiver:ident)?;
    )*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, strum::Display)]
        #[serde(rename_all = "snake_case")]
        #[strum(serialize_all = "snake_case")]
        pub enum DoubtKind {
            $($kind,)*
        }

        impl DoubtKind {
            pub const ALL: &[Self] = &[$(Self::$kind),*];

            fn effects(self) -> &'static [(Effect, Metrics)] {
                match self {
                    $(Self::$kind => &[$((Effect::$effect, $metrics)),+],)*
                }
            }

            pub fn cause(self) -> &'static str {
                match self {
                    $(Self::$kind => $cause,)*
                }
            }

            /// What the user can do about it.
            pub fn fix(self) -> Option<&'static str> {
                match self {
                    $(Self::$kind => None$(.or(Some($fix)))?,)*
                }
            }

            /// How a headline qualifies a variant that passed with this doubt on figures that no limit names.
            pub fn qualifier(self) -> Option<&'static str> {
                match self {
                    $(Self::$kind => None$(.or(Some($passed)))?,)*
                }
            }

            /// The finding whose waiver lifts it.
            pub fn waiver(self) -> Option<FindingKind> {
                match self {
                    $(Self::$kind => None$(.or(Some(FindingKind::$waiver)))?,)*
                }
            }
        }
    };
}

// A row has the effects on metrics, and the cause in words. It may also have a `fix`, the words that follow "passed" in a
// headline, and the finding whose `waiver` lifts it. The manual lists the rows.
table! {
    // What went on while a case ran.
    Disturbed: [Voids TIMES, Voids MEMORY, Voids ARRIVALS], "the host was disturbed meanwhile",
        passed "on a host that was disturbed";
    BusyHost: [Voids TIMES, Voids ARRIVALS], "other work kept the host's CPUs busy",
        fix "launch again when the host is quiet", passed "on a host that was busy with other work";
    GpuUnused: [Voids TIMES, Voids MEMORY], "the work did not run on the GPU",
        fix "set `devices = []` if that is meant", waiver GpuUnused;
    Elsewhere: [Voids WHOLE_CARDS], "its server was not found on the measured cards",
        fix "name the server's in `devices`";
    Shared: [Voids WHOLE_CARDS], "another variant's server may hold the same card",
        fix "`vram_own_peak_mib` leaves that out";

    // The work was not what the plan asked for.
    TooLittleLoad: [Voids TIMES, Flatters MEMORY, Flatters ERRORS], "valctl sent less load than was asked for",
        passed "under less load than was asked for";
    BusyClient: [Understates TIMES], "one of valctl's sending threads was at its limit";
    Shortened: [Voids TIMES, Flatters MEMORY, Flatters ERRORS], "prompts or replies were shorter than was asked for",
        passed "on fewer tokens than were asked for", waiver WrongLength;
    Cached: [Flatters TIMES], "prompts came from the server's cache",
        fix "set `cache = \"cold\"`, or `cache = \"warm\"` if hits are meant",
        passed "on prompts that the server had cached", waiver CacheHits;
    MaybeCached: [Flatters TIMES], "prompts may have come from the server's cache",
        fix "set `cache = \"cold\"`, or `cache = \"warm\"` if hits are meant", waiver CacheHits;
    UnequalCaching: [Voids TIMES], "one side had much more of its prompts from a cache",
        fix "set `cache = \"cold\"`, or `cache = \"warm\"` if the caches are what you compare", waiver CacheHits;
    UnequalWork: [Voids Metrics::All], "the two sides did different amounts of work", waiver UnequalWork;
    MadeUpText: [Voids Metrics::Named(&[metric::ACCEPTANCE_RATE, metric::ACCEPTANCE_LENGTH])],
        "made-up prompts and forced replies are not drafted as real text is", fix "give it real `prompts`";
    UnprovenParam: [Voids Metrics::Named(&[metric::CAPACITY])], "nothing shows that the server reads the searched key",
        fix "check its name, or widen the `search` until a probe misses";
    FallingBehind: [Flatters Metrics::Named(&[metric::CAPACITY])], "the server may not have kept up with the arrivals",
        fix "a longer `duration` would tell";

    // The figure leaves something out.
    Unfinished: [Flatters Metrics::All], "it did not run to its end";
    FewRounds: [Voids Metrics::All], "fewer rounds have it than were planned";
    Incomplete: [Flatters Metrics::All], "the figure was not measured on all that it covers";
    NotKept: [Flatters Metrics::All], "a long load test keeps only some outputs",
        fix "a case without `requests` or `duration` keeps them all";
    OtherPrompts: [Flatters Metrics::All], "a server at a `url` gets prompts of its own, so outputs do not pair",
        fix "`cache = \"warm\"` sends the same ones";
    TimedOut: [Flatters Metrics::Durations], "it leaves out requests that timed out";
    ManyFailed: [Flatters Metrics::OfSurvivors], "over a tenth of the requests failed",
        fix "a limit on `error_rate` says how many may";
    UnknownToSlo: [Understates Metrics::All], "requests that lack a figure of the `slo` count as misses";
    LaggingGauge: [Flatters Metrics::Named(&[metric::QUEUE_MEAN, metric::QUEUE_PEAK])],
        "vLLM-Omni's gauges can miss a request that waits inside a stage";
    StillGrowing: [Flatters Metrics::Named(&[metric::RAM_PEAK_MIB])], "RAM was still growing",
        fix "a longer `duration` would tell where it ends", waiver Growing;
    Saturated: [Flatters Metrics::All], "its peak is within 3% of the card, so it shows the card's size and not the need";
    BadBaseline: [Flatters Metrics::All], "the baseline gave bad output";

    // The figure could as well be on the limit's other side.
    OneStart: [Voids Metrics::All], "two starts of one server can differ by as much",
        fix "`rounds = 4` would tell, and `rounds = 1` takes the ratio as it is";
    WideInterval: [Voids Metrics::All], "the interval spans the limit";
    RoundsDisagree: [Flatters Metrics::All], "some rounds missed it";
    LinesDisagree: [Flatters Metrics::All], "the lines that `extract` matches disagree",
        fix "make the pattern match one line";
    Unsettled: [Voids Metrics::All], "no probe settles this", fix "widen the `search`, or launch again";
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Doubt {
    pub kind: DoubtKind,
    /// The cause in this instance's own words and numbers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
    /// It bears on this metric alone, and on the statistics of it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub metric: Option<String>,
    /// The figure could as well be anywhere in this range. The doubt then bears only on a limit inside the range.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub range: Option<[f64; 2]>,
}

impl From<DoubtKind> for Doubt {
    fn from(kind: DoubtKind) -> Self {
        Doubt { kind, detail: None, metric: None, range: None }
    }
}

impl DoubtKind {
    /// The doubt's effects, as the manual lists them.
    #[cfg(test)]
    pub fn effects_in_words(self) -> String {
        let words = |(effect, metrics): &(Effect, Metrics)| match metrics {
            Metrics::All => format!("{effect:?} the figure"),
            Metrics::Of(class) => format!("{effect:?} {}", format!("{class:?}").to_lowercase()),
            Metrics::Durations => format!("{effect:?} time, but for rates"),
            Metrics::OfSurvivors => format!("{effect:?} time, but for goodput and capacity"),
            Metrics::Named(names) => format!("{effect:?} `{}`", names.join("` and `")),
        };
        self.effects().iter().map(words).collect::<Vec<_>>().join(". ")
    }

    pub fn because(self, detail: impl Into<String>) -> Doubt {
        Doubt { detail: Some(detail.into()), ..self.into() }
    }
}

/// Whether `name` is the metric `of`, or a statistic of it.
fn follows_from(name: &str, of: &str) -> bool {
    match metric::named(name).aggregate {
        _ if name == of || name.strip_suffix("_mean") == Some(of) => true,
        Aggregate::Mean(base) | Aggregate::Percentile(base, _) | Aggregate::Peak(base) => base == of,
        _ => false,
    }
}

impl Doubt {
    pub fn only_on(self, metric: &str) -> Self {
        Doubt { metric: Some(metric.to_owned()), ..self }
    }

    pub fn within(self, range: [f64; 2]) -> Self {
        Doubt { range: Some(range), ..self }
    }

    /// What the doubt does to this metric, if it bears on it.
    pub fn effect_on(&self, name: &str) -> Option<Effect> {
        if self.metric.as_ref().is_some_and(|own| !follows_from(name, own)) {
            return None;
        }
        let mut effects = self.kind.effects().iter();
        effects.find(|(_, metrics)| metrics.contains(name)).map(|(effect, _)| *effect)
    }

    pub fn cause(&self) -> &str {
        self.detail.as_deref().unwrap_or(self.kind.cause())
    }

    /// The cause, and the fix if there is one.
    pub fn text(&self) -> String {
        let cause = self.cause();
        match self.kind.fix() {
            Some(fix) => format!("{cause}; {fix}"),
            None => cause.to_owned(),
        }
    }
}
