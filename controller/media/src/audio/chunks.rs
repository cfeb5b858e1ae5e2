//! Finds the joints of a streamed sound: clicks or gaps that come at one period, exact to a few samples. Nothing that a
//! voice does is that regular.

use crate::statistics::mean;

/// Samples that are looked at: over 40 s at any usual rate.
pub const MAX_SAMPLES: usize = 1 << 21;
/// The first events, among which a period is looked for.
const MAX_EVENTS: usize = 200;
const MIN_JOINTS: usize = 4;
/// A shorter period may be a voice's pitch.
const MIN_PERIOD_MS: usize = 30;

fn peak(samples: &[f32]) -> f32 {
    samples.iter().fold(0.0, |peak, sample| sample.abs().max(peak))
}

/// Where the wave breaks far more sharply than anywhere in the 15 ms on either side. A tick rings on, and a voice's
/// pulses have neighbours.
fn clicks(samples: &[f32], ms: usize) -> Vec<usize> {
    let bends: Vec<f32> = samples.windows(3).map(|three| three[0] - 2.0 * three[1] + three[2]).collect();
    let peaks: Vec<f32> = bends.chunks(ms).map(peak).collect();
    let least = 0.05 * peak(samples);
    let mut clicks = Vec::new();
    for (index, around) in peaks.windows(31).enumerate() {
        let own = around[15];
        let stands_out = own > least && own > 3.0 * peak(&around[..13]).max(peak(&around[18..]));
        if stands_out && own >= peak(around) {
            let from = (index + 13) * ms;
            clicks.extend((from..from + 3 * ms).find(|&at| bends[at].abs() > 0.45 * own));
        }
    }
    clicks.dedup();
    clicks
}

/// Where a sound is cut to silence for 3 ms or more.
fn gaps(samples: &[f32], ms: usize) -> Vec<usize> {
    let top = peak(samples);
    let mut gaps = Vec::new();
    let mut at = 0;
    for run in samples.chunk_by(|a, b| (a.abs() < 0.001 * top) == (b.abs() < 0.001 * top)) {
        let is_silence = run.len() >= 3 * ms && run[0].abs() < 0.001 * top;
        if is_silence && at >= ms && mean(samples[at - ms..at].iter().map(|sample| sample.abs())) > 0.005 * top {
            gaps.push(at);
        }
        at += run.len();
    }
    gaps
}

/// A period at which events come through much of the sound. A joint that falls in a pause may show none.
fn period(events: &[usize], length: usize, ms: usize) -> Option<usize> {
    let events = &events[..events.len().min(MAX_EVENTS)];
    let length = if events.len() == MAX_EVENTS { events[MAX_EVENTS - 1] } else { length };
    let slack = (ms / 8).max(2);
    for (index, &first) in events.iter().enumerate() {
        for period in events[index + 1..].iter().take(8).map(|second| second - first) {
            let mut last = first;
            let mut joints = 1;
            for &event in &events[index + 1..] {
                if event - last > slack && (event - last + slack) % period <= 2 * slack {
                    last = event;
                    joints += 1;
                }
            }
            // Where there are many events, a few fall in step by chance.
            let is_beyond_chance = joints >= MIN_JOINTS && 3 * joints >= events.len();
            if period >= MIN_PERIOD_MS * ms && is_beyond_chance && 5 * joints * period >= 2 * length {
                return Some(period);
            }
        }
    }
    None
}

/// Describes the joints, if there are any.
pub fn joints(samples: &[f32], rate: u32) -> Option<String> {
    let ms = (rate as usize / 1000).max(1);
    let (what, period) = [("gap", gaps(samples, ms)), ("click", clicks(samples, ms))]
        .into_iter()
        .find_map(|(what, events)| Some((what, period(&events, samples.len(), ms)?)))?;
    Some(format!("the sound has a {what} every {:.0} ms", 1000.0 * period as f64 / f64::from(rate)))
}
