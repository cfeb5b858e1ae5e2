//! The trends of the case that is under way, so that a long run can be given up early.

use valctl_proto::event::{Event, HostSample};
use valctl_proto::job::Job;

use crate::judge::evidence::timeline::Timeline;
use crate::judge::trends::{Memory, Trends};

/// The first look is after so many requests, and the next whenever their number has grown by a quarter.
const FIRST_LOOK: u64 = 32;
/// Earlier than this, much is still warming up, and the results are not far off anyway.
const LEAST_US: u64 = 5_000_000;

#[derive(Default)]
pub struct LiveTrends {
    timeline: Timeline,
    host: HostSample,
    began_us: u64,
    looked_at: u64,
    /// Whether growing VRAM, growing RAM and slowing were there at the last look.
    told: [bool; 3],
    is_disturbed: bool,
}

impl LiveTrends {
    /// Gives a line for each trend that this event brings to light, or ends.
    pub fn add(&mut self, t_us: u64, event: &Event, job: &Job) -> Vec<String> {
        let sample = match event {
            Event::Sample(sample) if sample.question.is_none() => sample,
            other => {
                self.note(t_us, other);
                return Vec::new();
            }
        };
        let Some(case) = job.case(&sample.case).filter(|case| case.search.is_none()) else { return Vec::new() };
        self.timeline.add(sample, case, &self.host);
        let is_due = self.timeline.requests >= FIRST_LOOK.max(self.looked_at + self.looked_at / 4);
        if !is_due || self.is_disturbed || t_us.saturating_sub(self.began_us) < LEAST_US {
            return Vec::new();
        }
        self.looked_at = self.timeline.requests;
        let Some(trends) = Trends::of(&self.timeline, case) else { return Vec::new() };
        let found = [trends.growing(Memory::Vram, None), trends.growing(Memory::Ram, None), trends.slowing()];
        let mut lines = Vec::new();
        let endings = ["VRAM has levelled off", "RAM has levelled off", "it is no longer slowing steadily"];
        for ((finding, told), ending) in found.into_iter().zip(&mut self.told).zip(endings) {
            if std::mem::replace(told, finding.is_some()) != finding.is_some() {
                let news =
                    finding.map_or(ending.to_owned(), |found| format!("{} so far: {}", found.kind, found.message));
                lines.push(format!("{}, {}: {news}", sample.variant, case.name));
            }
        }
        lines
    }

    fn note(&mut self, t_us: u64, event: &Event) {
        match event {
            Event::CaseStarted { .. } => {
                *self = LiveTrends { began_us: t_us, host: self.host, ..LiveTrends::default() }
            }
            Event::Host(sample) => self.host = sample.or(self.host),
            Event::Disturbed { only_times: false, .. } => self.is_disturbed = true,
            _ => {}
        }
    }
}
