//! Every metric that valctl knows. Views show them in this order.
//!
//! A row has the constant, the name and the meaning for the manual. Then come the unit, the levels, which way is
//! better, what distorts it, the media whose kinds have it, how it aggregates, and its tags. A statistic needs a row
//! only to have a constant or tags.

use std::borrow::Cow;

use super::Aggregate::*;
use super::Better::*;
use super::Level::*;
use super::Metric;
use super::Sensitivity::*;
use super::Tag::*;
use super::Unit::*;
use crate::event::Medium;

const ANY: &[Medium] = &[];
const TEXT: &[Medium] = &[Medium::Text];
const TOKENS: &[Medium] = &[Medium::Text, Medium::Audio];
const READ: &[Medium] = &[Medium::Text, Medium::Embedding];
const EMBEDDING: &[Medium] = &[Medium::Embedding];
const SOUND: &[Medium] = &[Medium::Audio];
const PICTURE: &[Medium] = &[Medium::Image];
const VIDEO: &[Medium] = &[Medium::Video];
const VISUAL: &[Medium] = &[Medium::Image, Medium::Video];

macro_rules! table {
    ($(
        $constant:ident = $name:literal $(, $meaning:literal)?:
        $unit:expr, $levels:expr, $better:expr, $sensitivity:expr, $media:expr, $aggregate:expr, $tags:expr;
    )*) => {
        $(pub const $constant: &str = $name;)*

        pub(super) static ROWS: &[Metric] = &[$(Metric {
            name: Cow::Borrowed($constant),
            unit: $unit,
            levels: &$levels,
            better: $better,
            sensitivity: $sensitivity,
            media: $media,
            aggregate: $aggregate,
            tags: &$tags,
            meaning: concat!("" $(, $meaning)?),
        }),*];
    };
}

table! {
    // A variant's start.
    READY_S = "ready_s", "From the server's start to its first healthy answer":
        Seconds, [Variant], Lower, Time, ANY, Direct, [Column, Baseline];

    // A conformance case.
    USABLE_CONTEXT_TOKENS = "usable_context_tokens", "Of a `conformance` case: the longest prompt up to which every planted code was recalled":
        Number, [Case], Higher, Steady, ANY, Direct, [Column];

    // A search, and a case's `slo`.
    CAPACITY = "capacity", "The highest value of a `search` at which 95% of requests succeeded within the `slo`":
        Number, [Case], Higher, Time, ANY, Direct, [Column, Baseline];
    SLO_FRACTION = "slo_fraction", "The share of requests that succeeded within the `slo`":
        Number, [Case], Higher, Time, ANY, Direct, [Column, Main];
    GOODPUT_RPS = "goodput_rps", "Those requests": Rps, [Case], Higher, Time, ANY, Direct, [Column, LoadSweep];

    // The work that a case did.
    INPUT_TOKENS_MEAN = "input_tokens_mean", "Prompt tokens a request":
        Number, [Case], Neither, Steady, READ, MeanOfAll(INPUT_TOKENS), [Column];
    OUTPUT_TOKENS_MEAN = "output_tokens_mean", "Tokens written a request":
        Number, [Case], Neither, Steady, TOKENS, MeanOfAll(OUTPUT_TOKENS), [Column];
    AUDIO_MEAN_S = "audio_mean_s", "Length of sound a request":
        Seconds, [Case], Neither, Steady, SOUND, MeanOfAll(AUDIO_S), [Column, Main];

    // Time and memory.
    LATENCY_S = "latency_s", "From the request to the reply's last byte":
        Seconds, [Sample], Lower, Time, ANY, Direct, [Statistics, Card, Chart];
    LATENCY_P50_S = "latency_p50_s":
        Seconds, [Case], Lower, Time, ANY, Percentile(LATENCY_S, 50), [Column, Main, Baseline, Grid, Sweep];
    LATENCY_P95_S = "latency_p95_s":
        Seconds, [Case], Lower, Time, ANY, Percentile(LATENCY_S, 95), [Column, NeedsLoad, Baseline, LoadSweep];
    LATENCY_MEAN_S = "latency_mean_s": Seconds, [Case], Lower, Time, ANY, Mean(LATENCY_S), [];
    WALL_S = "wall_s", "A command's whole time, with its loading":
        Seconds, [Step, Sample], Lower, Time, ANY, Direct, [Statistics, EvenIfFailed, Card];
    WALL_P50_S = "wall_p50_s": Seconds, [Case], Lower, Time, ANY, Percentile(WALL_S, 50), [Column, Main, Grid];
    SERVER_GEN_S = "server_gen_s", "The server's own time for generating":
        Seconds, [Sample], Lower, Time, ANY, Direct, [Statistics];
    SERVER_GEN_P50_S = "server_gen_p50_s": Seconds, [Case], Lower, Time, ANY, Percentile(SERVER_GEN_S, 50), [Column];
    STEP_S = "step_s", "The server's own time for one denoising step": Seconds, [Sample], Lower, Time, ANY, Direct, [];
    QUEUE_WAIT_S = "queue_wait_s", "The server's own time for the request's wait":
        Seconds, [Sample], Lower, Time, ANY, Direct, [];
    VRAM_PEAK_MIB = "vram_peak_mib", "The whole card as nvidia-smi or amd-smi shows it, summed over the variant's devices":
        Mib, [Step, Variant, Case, Sample], Lower, Memory, ANY, PeakOfAll(VRAM_PEAK_MIB),
        [EvenIfFailed, Column, Main, Baseline, Card, Grid, Sweep];
    VRAM_CARD_PEAK_MIB = "vram_card_peak_mib", "The fullest single card of those":
        Mib, [Step, Variant, Case, Sample], Lower, Memory, ANY, PeakOfAll(VRAM_CARD_PEAK_MIB), [EvenIfFailed, Column];
    VRAM_OWN_PEAK_MIB = "vram_own_peak_mib", "Our processes' share of `vram_peak_mib`":
        Mib, [Variant], Lower, Memory, ANY, Direct, [Column];
    SERVER_PEAK_MIB = "server_peak_mib", "The server's own claim":
        Mib, [Case, Sample], Lower, Memory, ANY, Peak(SERVER_PEAK_MIB), [Column];
    RAM_PEAK_MIB = "ram_peak_mib", "Our processes' own RAM, resident or swapped, without mapped files such as weights":
        Mib, [Variant, Case], Lower, Memory, ANY, Direct, [Column, NeedsTime];
    CPU_CORES_MEAN = "cpu_cores_mean", "The cores that our processes used, over a second or more":
        Number, [Variant, Case], Lower, Time, ANY, Direct, [NeedsTime];

    // Trends, of a case with enough requests under a steady load.
    VRAM_GROWTH_MIB = "vram_growth_mib", "The rise of VRAM over the case's second half":
        Mib, [Case], Lower, Memory, ANY, Direct, [Column, Main, NeedsTime];
    RAM_GROWTH_MIB = "ram_growth_mib", "The same for our processes' RAM":
        Mib, [Case], Lower, Memory, ANY, Direct, [Column, Main, NeedsTime];
    SLOWDOWN = "slowdown", "The last quarter's latency, for each token if they are counted, over the first quarter's":
        Ratio, [Case], Lower, Time, ANY, Direct, [Column, Main, NeedsTime];

    // Throughput.
    RPS = "rps", "Successful requests":
        Rps, [Case], Higher, Time, ANY, RequestsPerSecond, [Column, Main, NeedsLoad, Baseline, LoadSweep];
    IMAGES_PER_S = "images_per_s", "Pictures made":
        PerSecond, [Case], Higher, Time, PICTURE, OutputsPerSecond(Medium::Image), [Column, NeedsLoad, Baseline];
    VIDEOS_PER_S = "videos_per_s", "Videos made":
        PerSecond, [Case], Higher, Time, VIDEO, OutputsPerSecond(Medium::Video), [Column, NeedsLoad, Baseline];
    OUTPUT_TOKENS_PER_S = "output_tokens_per_s", "Tokens written":
        PerSecond, [Case], Higher, Time, TOKENS, TotalPerSecond(OUTPUT_TOKENS), [Column, Main, Baseline, LoadSweep];
    INPUT_TOKENS_PER_S = "input_tokens_per_s", "Prompt tokens read":
        PerSecond, [Case], Higher, Time, READ, TotalPerSecond(INPUT_TOKENS), [];
    EMBEDDINGS_PER_S = "embeddings_per_s", "Embeddings made":
        PerSecond, [Case], Higher, Time, EMBEDDING, OutputsPerSecond(Medium::Embedding), [Column, NeedsLoad, Baseline];
    AUDIO_S_PER_S = "audio_s_per_s", "Seconds of sound made":
        PerSecond, [Case], Higher, Time, SOUND, TotalPerSecond(AUDIO_S), [Column, Baseline];
    RTF = "rtf", "Latency over the sound's length": Number, [Sample], Lower, Time, SOUND, Direct, [];
    RTF_MEAN = "rtf_mean", "The mean of that": Number, [Case], Lower, Time, SOUND, Mean(RTF), [NoLimit, Column];
    ERROR_RATE = "error_rate", "The share of requests that failed": Number, [Case], Lower, Errors, ANY, Direct, [];
    QUEUE_MEAN = "queue_mean", "Requests waiting in the server, by its own gauge":
        Number, [Case], Lower, Time, ANY, Direct, [Column, LoadSweep];
    QUEUE_PEAK = "queue_peak", "The highest of that gauge": Number, [Case], Lower, Time, ANY, Direct, [Column];
    RUNNING_PEAK = "running_peak", "The most requests that the server says it ran at once":
        Number, [Case], Neither, Time, ANY, Direct, [];

    // Energy.
    ENERGY_J = "energy_j", "What the whole cards used during a case of 1 s or more, by their own counters":
        Joules, [Case], Lower, Time, ANY, Direct, [];
    ENERGY_PER_REQUEST_J = "energy_per_request_j", "That for each successful request":
        Joules, [Case], Lower, Time, ANY, Direct, [Column];
    OUTPUT_TOKENS_PER_J = "output_tokens_per_j", "Tokens written for each joule":
        Number, [Case], Higher, Time, TOKENS, Direct, [Column];

    // Streams.
    TTFT_S = "ttft_s", "To the first token of any kind":
        Seconds, [Sample], Lower, Time, TEXT, Direct, [Statistics, Chart];
    TTFT_P50_S = "ttft_p50_s": Seconds, [Case], Lower, Time, TEXT, Percentile(TTFT_S, 50), [Column, Main, Sweep];
    TTFT_P95_S = "ttft_p95_s":
        Seconds, [Case], Lower, Time, TEXT, Percentile(TTFT_S, 95), [Column, NeedsLoad, Baseline, LoadSweep];
    FIRST_CONTENT_S = "first_content_s", "To the answer's first token, after any reasoning":
        Seconds, [Sample], Lower, Time, TEXT, Direct, [];
    FIRST_AUDIO_S = "first_audio_s", "To a chat reply's first sound": Seconds, [Sample], Lower, Time, TEXT, Direct, [];
    TPOT_S = "tpot_s", "Time for each token after the first":
        Seconds, [Sample], Lower, Time, TEXT, Direct, [Statistics];
    TPOT_P50_S = "tpot_p50_s": Seconds, [Case], Lower, Time, TEXT, Percentile(TPOT_S, 50), [Column];
    TPOT_P95_S = "tpot_p95_s": Seconds, [Case], Lower, Time, TEXT, Percentile(TPOT_S, 95), [Baseline];
    ITL_S = "itl_s", "Gaps between a stream's frames of text": Seconds, [], Lower, Time, TEXT, Direct, [Statistics];
    ITL_P95_S = "itl_p95_s": Seconds, [Case], Lower, Time, TEXT, Percentile(ITL_S, 95), [Column, NeedsLoad];
    TTFB_S = "ttfb_s", "To the first byte of sound": Seconds, [Sample], Lower, Time, SOUND, Direct, [Statistics];
    TTFB_P50_S = "ttfb_p50_s": Seconds, [Case], Lower, Time, SOUND, Percentile(TTFB_S, 50), [Column, Main];
    TTFB_P95_S = "ttfb_p95_s": Seconds, [Case], Lower, Time, SOUND, Percentile(TTFB_S, 95), [Baseline, LoadSweep];
    UNDERRUN_S = "underrun_s", "Of streamed WAV or raw sound: how long a player that starts at the first chunk has to wait for later ones":
        Seconds, [Sample], Lower, Time, TOKENS, Direct, [Statistics];
    UNDERRUN_P95_S = "underrun_p95_s": Seconds, [Case], Lower, Time, TOKENS, Percentile(UNDERRUN_S, 95), [Column];

    // Speculative decoding, by the counts of vLLM or llama.cpp.
    ACCEPTANCE_RATE = "acceptance_rate", "The share of drafted tokens that were accepted":
        Number, [Case], Higher, Steady, TEXT, Direct, [Column, Main];
    ACCEPTANCE_LENGTH = "acceptance_length", "1 + the tokens accepted for each draft. llama.cpp does not count its drafts":
        Number, [Case], Higher, Steady, TEXT, Direct, [Column];
    DRAFTED_TOKENS = "drafted_tokens", "A reply's drafted tokens, where it says":
        Number, [Sample], Neither, Steady, TEXT, Direct, [NoLimit];
    ACCEPTED_TOKENS = "accepted_tokens", "Those of them that were accepted":
        Number, [Sample], Neither, Steady, TEXT, Direct, [NoLimit];

    // What an output is like.
    OPAQUE_FRACTION = "opaque_fraction", "The share of pixels that are opaque":
        Number, [Sample], Neither, Steady, PICTURE, Direct, [FromFile, Card];
    ALPHA_MEAN = "alpha_mean", "The mean alpha, from 0 to 255":
        Number, [Sample], Neither, Steady, PICTURE, Direct, [FromFile];
    FRAMES = "frames", "A video's frames": Number, [Sample], Neither, Steady, VIDEO, Direct, [NoLimit, FromFile];
    EMBEDDING_SIZE = "embedding_size", "An embedding's dimensions":
        Number, [Sample], Neither, Steady, EMBEDDING, Direct, [FromFile, Card];
    AUDIO_S = "audio_s", "The sound's length": Seconds, [Sample], Neither, Steady, SOUND, Direct, [Card];
    INPUT_TOKENS = "input_tokens", "Prompt tokens, by the server's count":
        Number, [Sample], Neither, Steady, READ, Direct, [Card];
    OUTPUT_TOKENS = "output_tokens", "Tokens written, by the server's count":
        Number, [Sample], Neither, Steady, TOKENS, Direct, [Card];
    CACHED_TOKENS = "cached_tokens", "Prompt tokens that came from the server's cache":
        Number, [Sample], Neither, Steady, TEXT, Direct, [];
    CACHED_FRACTION = "cached_fraction", "Their share of all prompt tokens":
        Number, [Case], Neither, Steady, TEXT, Share(CACHED_TOKENS, INPUT_TOKENS), [Column];

    // Graded answers.
    CORRECT = "correct", "1 for a right answer, and 0 for a wrong one":
        Number, [Sample], Higher, Steady, TEXT, Direct, [NoLimit, Card];
    ACCURACY = "accuracy", "The share of answers that are right":
        Number, [Case], Higher, Steady, TEXT, Pooled(GRADED_ROWS), [Column, Main, Baseline, Grid];
    FLIP_RATE = "flip_rate", "The share of rows that changed between right and wrong":
        Number, [Comparison], Lower, Steady, TEXT, Pooled(GRADED_ROWS), [Answers];
    ACCURACY_DELTA = "accuracy_delta", "The candidate's accuracy less the baseline's":
        Number, [Comparison], Higher, Steady, TEXT, Pooled(GRADED_ROWS), [Answers];
    GRADED_ROWS = "graded_rows", "The rows of the data set behind these":
        Number, [Case, Comparison], Neither, Steady, TEXT, Direct, [NoLimit, Answers];

    // Arrivals at a `rate`.
    SENT_RPS = "sent_rps", "Requests sent, under a `rate`": Rps, [Case], Higher, Arrivals, ANY, Direct, [Column, Main];
    CLIENT_WAIT_S = "client_wait_s", "How long after its scheduled time a request was sent":
        Seconds, [Sample], Lower, Arrivals, ANY, Direct, [Statistics];
    CLIENT_WAIT_P95_S = "client_wait_p95_s":
        Seconds, [Case], Lower, Arrivals, ANY, Percentile(CLIENT_WAIT_S, 95), [Column, NeedsLoad];
    CLIENT_WAIT_P99_S = "client_wait_p99_s": Seconds, [Case], Lower, Arrivals, ANY, Percentile(CLIENT_WAIT_S, 99), [];
    SCHEDULED_LATENCY_S = "scheduled_latency_s", "That wait and the latency together":
        Seconds, [Sample], Lower, Arrivals, ANY, Direct, [Statistics];
    SCHEDULED_LATENCY_P50_S = "scheduled_latency_p50_s":
        Seconds, [Case], Lower, Arrivals, ANY, Percentile(SCHEDULED_LATENCY_S, 50), [Column, Main];
    SCHEDULED_LATENCY_MEAN_S = "scheduled_latency_mean_s":
        Seconds, [Case], Lower, Arrivals, ANY, Mean(SCHEDULED_LATENCY_S), [];

    // An output against its baseline.
    PSNR_DB = "psnr_db", "Peak signal-to-noise ratio":
        Decibels, [Pair], Higher, Steady, VISUAL, Direct, [Column, Range];
    SSIM = "ssim", "Structural similarity": Score, [Pair], Higher, Steady, VISUAL, Direct, [Column, Range];
    LPIPS = "lpips", "Perceptual distance of pictures, at their own size":
        Score, [Pair], Lower, Steady, VISUAL, Direct, [Column, Range];
    LPIPS_256 = "lpips_256", "The same at 256x256": Score, [Pair], Lower, Steady, VISUAL, Direct, [Column];
    COSINE = "cosine", "The cosine of the angle between two embeddings":
        Score, [Pair], Higher, Steady, EMBEDDING, Direct, [Column, Range];
    MSE = "mse", "Mean squared error": Number, [Pair], Lower, Steady, VISUAL, Direct, [];
    MAX_ABS_DIFF = "max_abs_diff", "The largest difference in any channel of a picture":
        Number, [Pair], Lower, Steady, VISUAL, Direct, [];
    ALPHA_MAE = "alpha_mae", "Mean absolute difference in alpha":
        Number, [Pair], Lower, Steady, VISUAL, Direct, [Column];
    WORST_FRAME = "worst_frame", "The frame that differs most, counting from 0":
        Number, [Pair], Neither, Steady, VIDEO, Direct, [NoLimit];
    WORST_FRAME_PSNR_DB = "worst_frame_psnr_db", "That frame's PSNR":
        Decibels, [Pair], Higher, Steady, VIDEO, Direct, [NoLimit];
    PSNR_MEAN_DB = "psnr_mean_db", "The mean over the pairs that differ":
        Decibels, [Comparison], Higher, Steady, VISUAL, Direct, [];

    // Replies against the baseline's, up to their first difference.
    TOKEN_AGREEMENT = "token_agreement", "The share of positions at which both chose the same token":
        Number, [Comparison], Higher, Steady, TEXT, Pooled(TOKEN_POSITIONS), [Agreement];
    KL_MEAN = "kl_mean", "The mean KL divergence from the baseline at those positions, in nats":
        Number, [Comparison], Lower, Steady, TEXT, Pooled(TOKEN_POSITIONS), [Agreement];
    TOKEN_POSITIONS = "token_positions", "The positions behind those two":
        Number, [Comparison], Neither, Steady, TEXT, Direct, [NoLimit, Agreement];
    WORD_AGREEMENT = "word_agreement", "The share of positions at which both wrote the same word":
        Number, [Comparison], Higher, Steady, TEXT, Pooled(WORD_POSITIONS), [Agreement];
    WORD_POSITIONS = "word_positions", "The positions behind that":
        Number, [Comparison], Neither, Steady, TEXT, Direct, [NoLimit, Agreement];

    // A case against the baseline's.
    LATENCY_RATIO = "latency_ratio", "Of `latency_p50_s`, candidate over baseline":
        Ratio, [Comparison], Lower, Time, ANY, RatioOf(LATENCY_P50_S), [Column];
    VRAM_RATIO = "vram_ratio", "Of `vram_peak_mib`":
        Ratio, [Comparison], Lower, Memory, ANY, RatioOf(VRAM_PEAK_MIB), [Column];
    SERVER_PEAK_RATIO = "server_peak_ratio", "Of `server_peak_mib`":
        Ratio, [Comparison], Lower, Memory, ANY, RatioOf(SERVER_PEAK_MIB), [Column];
    TTFT_RATIO = "ttft_ratio", "Of `ttft_p50_s`": Ratio, [Comparison], Lower, Time, TEXT, RatioOf(TTFT_P50_S), [];
    TPOT_RATIO = "tpot_ratio", "Of `tpot_p50_s`": Ratio, [Comparison], Lower, Time, TEXT, RatioOf(TPOT_P50_S), [];
    RPS_RATIO = "rps_ratio", "Of `rps`": Ratio, [Comparison], Higher, Time, ANY, RatioOf(RPS), [];
    OUTPUT_TOKENS_PER_S_RATIO = "output_tokens_per_s_ratio", "Of `output_tokens_per_s`":
        Ratio, [Comparison], Higher, Time, TOKENS, RatioOf(OUTPUT_TOKENS_PER_S), [];

    // A test runner's counts.
    PASSED = "passed", "Tests that passed": Number, [Step], Higher, Steady, ANY, Direct, [Count, Column];
    FAILED = "failed", "Tests that failed": Number, [Step], Lower, Steady, ANY, Direct, [Count, Column];
    ERRORS = "errors", "Tests that could not be run": Number, [Step], Lower, Steady, ANY, Direct, [Count, Column];
    SKIPPED = "skipped", "Tests that were skipped": Number, [Step], Lower, Steady, ANY, Direct, [Count, Column];
}
