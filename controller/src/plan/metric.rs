//! The names of metrics, by the level at which they exist.

use valctl_proto::job::{Case, Kind};

pub const VARIANT: [&str; 3] = ["ready_s", "vram_peak_mib", "vram_own_peak_mib"];

pub const SAMPLE: [&str; 21] = [
    "latency_s",
    "wall_s",
    "vram_peak_mib",
    "server_gen_s",
    "server_peak_mib",
    "step_s",
    "queue_wait_s",
    "opaque_fraction",
    "alpha_mean",
    "ttft_s",
    "first_content_s",
    "first_audio_s",
    "tpot_s",
    "output_tokens",
    "input_tokens",
    "cached_tokens",
    "ttfb_s",
    "audio_s",
    "rtf",
    "client_wait_s",
    "scheduled_latency_s",
];

/// Each has `NAME_mean_s`, `NAME_p50_s`, `NAME_p95_s` and `NAME_p99_s` in a case.
pub const DISTRIBUTIONS: [&str; 9] =
    ["latency", "server_gen", "ttft", "tpot", "itl", "ttfb", "wall", "client_wait", "scheduled_latency"];

const CASE_TOTALS: [&str; 16] = [
    "input_tokens_mean",
    "output_tokens_mean",
    "audio_mean_s",
    "cached_fraction",
    "rps",
    "sent_rps",
    "images_per_s",
    "videos_per_s",
    "output_tokens_per_s",
    "audio_s_per_s",
    "error_rate",
    "vram_peak_mib",
    "server_peak_mib",
    "queue_mean",
    "queue_peak",
    "running_peak",
];

/// Of one pair of outputs.
pub const PAIR: [&str; 7] = ["psnr_db", "ssim", "lpips", "lpips_256", "mse", "max_abs_diff", "alpha_mae"];
/// Of two cases, with the case metric that each divides.
pub const RATIOS: [(&str, &str); 6] = [
    ("latency_ratio", "latency_p50_s"),
    ("vram_ratio", "vram_peak_mib"),
    ("server_peak_ratio", "server_peak_mib"),
    ("ttft_ratio", "ttft_p50_s"),
    ("tpot_ratio", "tpot_p50_s"),
    ("rps_ratio", "rps"),
];
pub const PSNR_MEAN: &str = "psnr_mean_db";

pub fn of_a_case() -> Vec<String> {
    let statistics = DISTRIBUTIONS
        .iter()
        .flat_map(|name| ["mean", "p50", "p95", "p99"].map(|statistic| format!("{name}_{statistic}_s")));
    statistics.chain(CASE_TOTALS.map(String::from)).collect()
}

pub fn of_a_comparison() -> Vec<String> {
    PAIR.into_iter().chain(RATIOS.map(|(ratio, _)| ratio)).chain([PSNR_MEAN]).map(String::from).collect()
}

/// Whether another process on the GPU, heat or sleep would have changed it.
pub fn is_time_or_memory(name: &str) -> bool {
    !["audio_s", "audio_mean_s"].contains(&name)
        && ["_s", "_ms", "_mib", "_ratio", "rps", "rtf", "_peak", "queue_mean"].iter().any(|end| name.ends_with(end))
}

pub fn is_memory(name: &str) -> bool {
    name.ends_with("_mib") || ["vram_ratio", "server_peak_ratio"].contains(&name)
}

/// Whether it shows how long requests waited in valctl.
pub fn is_about_arrivals(name: &str) -> bool {
    ["client_wait", "scheduled_latency", "sent_rps"].iter().any(|start| name.starts_with(start))
}

/// Whether a case of this kind can give pairs that have the score.
pub fn can_score(name: &str, case: &Case) -> bool {
    let modalities = case.params.get("modalities").and_then(|list| list.as_array());
    let draws = modalities.is_some_and(|list| list.iter().any(|modality| modality == "image"));
    match case.kind {
        _ if !PAIR.contains(&name) && name != PSNR_MEAN => true,
        Kind::Image | Kind::Edit | Kind::Video => true,
        Kind::Chat => draws,
        Kind::Speech | Kind::Audio => false,
    }
}

pub fn is_better_higher(name: &str) -> bool {
    ["rps", "rps_ratio", "_per_s", "_db", "ssim"].iter().any(|end| name.ends_with(end))
}
