//! For `scripts/bench`: times SSIM or LPIPS on two decoded pictures, and prints the median in seconds.
//!
//! `bench_kernels ssim A B`, or `bench_kernels lpips A B WEIGHTS`. `RAYON_NUM_THREADS` sets the threads.

use std::hint::black_box;
use std::path::Path;
use std::time::Instant;

use anyhow::{Result, bail};
use valctl_media::picture::Picture;
use valctl_media::{Channels, lpips, ssim};

fn median_s<T>(rounds: usize, work: impl Fn() -> T) -> f64 {
    let time = |_| {
        let start = Instant::now();
        black_box(work());
        start.elapsed().as_secs_f64()
    };
    let mut times: Vec<f64> = (0..=rounds).map(time).skip(1).collect();
    times.sort_by(f64::total_cmp);
    times[rounds / 2]
}

fn main() -> Result<()> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let [kernel, a, b, rest @ ..] = &args[..] else { bail!("usage: bench_kernels ssim|lpips A B [WEIGHTS]") };
    let a = Picture::open(Path::new(a))?;
    let b = Picture::open(Path::new(b))?;
    let seconds = match (kernel.as_str(), rest) {
        ("ssim", []) => median_s(21, || ssim::ssim(&a, &b, Channels::Rgb)),
        ("lpips", [weights]) => {
            let weights = lpips::Weights::open(Path::new(weights)).map_err(anyhow::Error::msg)?;
            median_s(3, || lpips::lpips(&weights, &a, &b))
        }
        _ => bail!("there is no such kernel"),
    };
    println!("{seconds}");
    Ok(())
}
