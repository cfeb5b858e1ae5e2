//! A metric's name as a heading. The words keep their order, so the name can be read back from it.

use valctl_proto::metric;

const UNITS: [(&str, &str); 5] = [("_s", "s"), ("_mib", "MiB"), ("_db", "dB"), ("_j", "J"), ("_rps", "requests/s")];
const ACRONYMS: [&str; 15] =
    ["cpu", "itl", "kl", "lpips", "mae", "mse", "psnr", "ram", "rtf", "slo", "ssim", "tpot", "ttfb", "ttft", "vram"];

/// "TTFT p50, s" for `ttft_p50_s`. A name that a plan chose stays as it is.
pub fn title(name: &str) -> String {
    if metric::find(name).is_none() {
        return name.to_owned();
    }
    let name = name.replace("_per_s", "/s").replace("_per_j", "/J");
    let with_a_unit = UNITS.iter().find_map(|(end, unit)| Some((name.strip_suffix(end)?, format!(", {unit}"))));
    let (stem, unit) = with_a_unit.unwrap_or((&name, String::new()));
    let word = |word: &str| match word {
        "rps" => "requests/s".to_owned(),
        _ if ACRONYMS.contains(&word) => word.to_uppercase(),
        _ => word.to_owned(),
    };
    Vec::from_iter(stem.split('_').map(word)).join(" ") + &unit
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_metric_has_a_heading_of_its_own_with_its_unit() {
        let titles = std::collections::HashSet::<String>::from_iter(metric::all().iter().map(|row| title(&row.name)));
        assert_eq!(titles.len(), metric::all().len());
        assert!(titles.iter().all(|title| !title.contains('_')));
        let names = ["ttft_p50_s", "output_tokens_per_s", "goodput_rps", "vram_peak_mib", "my_own_s"];
        let expected = ["TTFT p50, s", "output tokens/s", "goodput, requests/s", "VRAM peak, MiB", "my_own_s"];
        assert_eq!(names.map(title), expected);
    }
}
