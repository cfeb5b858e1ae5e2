//! What is a trend and what is not, and the host's incidents beside failures.

use proptest::prelude::*;
use valctl_proto::event::{HostSample, Incident};

use super::*;

/// One request, at a place from 0 to 1 in its case.
#[derive(Clone, Copy)]
struct Request {
    vram_mib: f64,
    ram_mib: f64,
    latency_s: f64,
    tokens: f64,
    other_cpu_pct: u32,
    cores: f64,
    apart_us: u64,
}

const STEADY: Request = Request {
    vram_mib: 8000.0,
    ram_mib: 500.0,
    latency_s: 1.0,
    tokens: 100.0,
    other_cpu_pct: 5,
    cores: 1.0,
    apart_us: 1_000_000,
};

/// A run of one case with so many requests.
fn run_of(requests: u32, rest: &str, mut request: impl FnMut(f64) -> Request) -> RunResult {
    let case = format!("[[case]]\nname = 'one'\nkind = 'chat'\nprompts = ['Hi']\nrequests = {requests}\n{rest}");
    let replies = vec![PARIS; requests as usize];
    let mut story = Story::new(&case).start("default", &[("one", &replies)], None);
    let mut index = 0;
    for mut event in std::mem::take(&mut story.events) {
        if let Event::Sample(sample) = &mut event {
            let Request { vram_mib, ram_mib, latency_s, tokens, other_cpu_pct, cores, apart_us } =
                request(index as f64 / requests as f64);
            index += 1;
            sample.done_us = index * apart_us;
            sample.metrics.insert(metric::VRAM_PEAK_MIB.into(), vram_mib.round());
            sample.metrics.insert(metric::LATENCY_S.into(), latency_s);
            sample.metrics.insert(metric::OUTPUT_TOKENS.into(), tokens);
            let ram_mib = Some(ram_mib as u32);
            story.events.push(Event::Host(HostSample {
                ram_mib,
                other_cpu_pct: Some(other_cpu_pct),
                cpu_cores: Some(cores),
                ..Default::default()
            }));
        }
        story.events.push(event);
    }
    story.judged()
}

fn trends(run: &RunResult) -> Vec<FindingKind> {
    let kinds = run.findings.iter().map(|found| found.kind);
    kinds.filter(|kind| matches!(kind, FindingKind::Growing | FindingKind::Slowing)).collect()
}

fn has_a_trend(request: impl FnMut(f64) -> Request) -> bool {
    !trends(&run_of(200, "", request)).is_empty()
}

#[test]
fn memory_is_growing_only_if_it_rises_all_along_under_the_same_load() {
    let grows = |shape: fn(f64) -> f64| has_a_trend(|at| Request { vram_mib: 8000.0 + 1000.0 * shape(at), ..STEADY });
    assert!(grows(|at| at) && grows(|at| at * at) && grows(|at| (at * 12.0).floor() / 12.0));
    assert!(grows(|at| at + 5.0 * at.min(0.05)), "a leak after a warm-up");
    assert!(
        grows(|at| at + 20.0 * at.min(0.3)) && grows(|at| (at - 0.4).max(0.0)),
        "after a long one, or beginning late"
    );
    assert!(!grows(|at| at.min(0.7)) && !grows(|at| 1.0 - (-4.0 * at).exp()) && !grows(|at| (at + 0.01).ln()));
    assert!(!grows(|at| f64::from(at > 0.6)) && !grows(|at| (at * 4.0).fract()) && !grows(|at| at / 50.0));
    assert!(!has_a_trend(|at| Request { vram_mib: 8000.0 + 1000.0 * at, tokens: 100.0 + 900.0 * at, ..STEADY }));
}

#[test]
fn growing_vram_leaves_the_case_open_and_growing_ram_only_a_limit_on_it() {
    let vram = |at: f64| Request { vram_mib: 8000.0 + 1000.0 * at, ..STEADY };
    let ram = |at: f64| Request { ram_mib: 500.0 + 1000.0 * at, ..STEADY };
    let verdict = |rest, request: fn(f64) -> Request| run_of(100, rest, request).verdict.unwrap();
    assert_eq!([verdict("", vram), verdict("waive.growing = 'known'", vram)], [Verdict::Inconclusive, Verdict::Pass]);
    assert_eq!([verdict("", ram), verdict("max.ram_peak_mib = 9000", ram)], [Verdict::Pass, Verdict::Inconclusive]);
    assert_eq!([verdict("max.ram_peak_mib = 900", ram), verdict("max.ram_growth_mib = 400", ram)], [Verdict::Fail; 2]);
    assert_eq!(run_of(10, "max.vram_growth_mib = 1", |_| STEADY).verdict, Some(Verdict::Inconclusive));
}

#[test]
fn work_is_slowing_only_if_it_is_the_same_and_the_host_is_no_busier() {
    let slows = |shape: fn(f64) -> f64| has_a_trend(|at| Request { latency_s: shape(at), ..STEADY });
    assert!(slows(|at| 1.0 + 2.8 * at) && slows(|at| 1.0 + 4.0 * (at - 0.5).max(0.0)));
    assert!(slows(|at| if at < 0.4 { 1.0 } else { 3.0 }) && slows(|at| 1.0 + 30.0 * (at - 0.72).max(0.0)));
    assert!(!slows(|at| 1.0 + 0.3 * at) && !slows(|at| 3.0 - 2.0 * at) && !slows(|at| 0.001 + 0.003 * at));
    assert!(!slows(|at| if (0.9..0.95).contains(&at) { 50.0 } else { 1.0 }), "a stall");
    let slower = |at: f64| Request { latency_s: 1.0 + 2.0 * at, ..STEADY };
    assert!(!has_a_trend(|at| Request { tokens: 100.0 - 80.0 * at, ..slower(at) }));
    assert!(!has_a_trend(|at| Request { other_cpu_pct: (40.0 * at) as u32, ..slower(at) }));
    assert!(!has_a_trend(|at| Request { other_cpu_pct: 70 + (10.0 * at) as u32, cores: 0.6 - 0.3 * at, ..slower(at) }));
    assert!(has_a_trend(|at| Request { cores: 0.6 - 0.3 * at, ..slower(at) }));
    let briefly = |latency_s: f64| Request { latency_s, apart_us: 20_000, ..STEADY };
    assert!(has_a_trend(|at| briefly(1.0 + 2.0 * at)) && !has_a_trend(|at| briefly(if at < 0.4 { 1.0 } else { 3.0 })));
    let queue = run_of(200, "rate = 1", |at| Request { latency_s: 1.0 + 60.0 * at, ..STEADY });
    assert!(trends(&queue).is_empty() && queue.caveats.concat().contains("came faster than they were served"));
    let run = run_of(200, "", slower);
    assert_eq!((trends(&run), run.verdict), (vec![FindingKind::Slowing], Some(Verdict::Inconclusive)));
    assert!((run.variants[0].cases[0].metrics.get(metric::SLOWDOWN).unwrap() - 2.2).abs() < 0.05);
}

#[test]
fn a_caching_allocator_under_mixed_sizes_and_noisy_times_hardly_ever_show_a_trend() {
    let mut rng = fastrand::Rng::with_seed(28);
    let alarms = (0..200).filter(|_| {
        let mut largest = 0.0;
        let mut vram_mib = 8000.0;
        has_a_trend(|_| {
            let size = 1000.0 * rng.f64();
            if size > largest {
                largest = size;
                vram_mib += size;
            }
            Request { vram_mib, ram_mib: 500.0 + size, latency_s: 1.0 + 4.0 * rng.f64() * rng.f64(), ..STEADY }
        })
    });
    assert!(alarms.count() <= 2);
}

#[test]
fn a_few_very_noisy_times_hardly_ever_show_a_trend() {
    let mut rng = fastrand::Rng::with_seed(29);
    let mut noisy = || run_of(32, "", |_| Request { latency_s: (4.0 * rng.f64()).exp(), ..STEADY });
    assert!((0..300).filter(|_| !trends(&noisy()).is_empty()).count() <= 2);
}

proptest! {
    #![proptest_config(crate::seeded(40))]

    #[test]
    fn a_steady_leak_is_found_at_any_length_and_under_noise(requests in 32..600u32, seed: u64) {
        let mut rng = fastrand::Rng::with_seed(seed);
        let run = run_of(requests, "", |at| Request { vram_mib: 8000.0 + 2000.0 * at + 100.0 * rng.f64(), ..STEADY });
        prop_assert_eq!(trends(&run), [FindingKind::Growing]);
        let growth_mib = run.variants[0].cases[0].metrics.get(metric::VRAM_GROWTH_MIB).unwrap();
        prop_assert!((growth_mib - 1000.0).abs() < 130.0);
    }
}

#[test]
fn an_oom_kill_is_named_with_a_crash_and_not_with_an_error_that_the_server_gave() {
    let mut story = story("").start("a", &[("one", &[Err(FailureKind::Http)])], Some(FailureKind::Crash));
    story.events.insert(story.events.len() - 1, Event::Incident(Incident::OomKill));
    let run = story.judged();
    let variant = &run.variants[0];
    assert_eq!(variant.error.as_ref().unwrap().message, "died (the host's kernel killed a process for lack of RAM)");
    assert_eq!(variant.cases[0].first_error().unwrap().message, "no");
}
