//! Asks the workstation which variants cannot win a ranking, as only it can judge their outputs.
//!
//! An answer only saves time. Without one, every variant gets every case and round.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use valctl_proto::event::Event;

use super::{Runner, Start};
use crate::os::files::read_json;

const PATIENCE: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(20);

#[derive(Default)]
pub struct Screening {
    questions: u32,
    dropped: BTreeSet<String>,
}

impl Runner {
    /// Whether the variant is to skip its remaining cases.
    pub(super) async fn drops_midway(&self, start: Start) -> bool {
        if !self.job.screens || start.round > 1 {
            return false;
        }
        let asked = self.screening().questions;
        // A workstation that missed the last question has probably gone.
        let is_attended = asked == 0 || self.dir.losers(asked).exists();
        let losers = self.ask_for_losers(if is_attended { PATIENCE } else { Duration::ZERO }).await;
        let has_lost = losers.contains(&start.variant.name);
        if has_lost {
            self.drop_variant(&start.variant.name);
        }
        has_lost
    }

    /// Drops all but the leaders, once every variant has had its first round.
    pub(super) async fn keep_the_leaders(&self) {
        for variant in self.ask_for_losers(PATIENCE).await {
            self.drop_variant(&variant);
        }
    }

    pub(super) fn has_dropped(&self, variant: &str) -> bool {
        self.screening().dropped.contains(variant)
    }

    fn screening(&self) -> std::sync::MutexGuard<'_, Screening> {
        self.screening.lock().expect("no panic under this lock")
    }

    fn drop_variant(&self, variant: &str) {
        if self.screening().dropped.insert(variant.to_owned()) {
            self.journal.push(Event::Dropped { variant: variant.to_owned() });
        }
    }

    async fn ask_for_losers(&self, patience: Duration) -> Vec<String> {
        self.screening().questions += 1;
        let question = self.screening().questions;
        self.journal.push(Event::Screening { question });
        let since = Instant::now();
        while since.elapsed() < patience {
            if let Ok(losers) = read_json(&self.dir.losers(question)) {
                return losers;
            }
            tokio::time::sleep(POLL).await;
        }
        Vec::new()
    }
}
