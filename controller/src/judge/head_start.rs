//! Decodes and scores outputs as they arrive, so that little is left to do when the run ends.

use std::collections::HashMap;
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;

use valctl_media::picture;
use valctl_proto::event::{Event, Sample};

use super::lab::Lab;
use crate::plan::{Rules, Source};
use crate::store::Entry;

/// What does not fit is left for the end.
const QUEUE: usize = 256;
const REMEMBERED: usize = 10_000;

pub struct HeadStart {
    samples: mpsc::SyncSender<Sample>,
    worker: JoinHandle<()>,
}

impl HeadStart {
    pub fn new(lab: Arc<Lab>, rules: Rules) -> Self {
        let (samples, arrivals) = mpsc::sync_channel::<Sample>(QUEUE);
        let worker = std::thread::spawn(move || {
            let mut firsts = HashMap::new();
            for Sample { variant, case, draw, outputs, warmup, .. } in arrivals.iter().take(REMEMBERED) {
                if !warmup {
                    firsts.entry((variant.clone(), case.clone(), draw)).or_insert_with(|| outputs.clone());
                }
                for compare in rules.compares.iter().filter(|compare| compare.cases.contains(&case)) {
                    let Source::Variant(baseline) = &compare.baseline else { continue };
                    let side = |name: &String| firsts.get(&(name.clone(), case.clone(), draw));
                    for (a, b) in
                        side(baseline).zip(side(&compare.candidate)).into_iter().flat_map(|(a, b)| a.iter().zip(b))
                    {
                        let paths = [a, b].map(|output| lab.path(output.sha256.as_ref()?));
                        let paths = paths.map(|path| path.filter(|path| picture::size_if_huge(path).is_none()));
                        if let [Some(baseline), Some(candidate)] = paths {
                            lab.score(&baseline, &candidate, b.medium, rules.channels(compare, &case));
                        }
                    }
                }
                lab.look_at_all(outputs.iter());
            }
        });
        HeadStart { samples, worker }
    }

    pub fn offer(&self, entries: &[Entry]) {
        for entry in entries {
            if let Event::Sample(sample) = &entry.event
                && sample.outputs.iter().any(|output| output.sha256.is_some())
            {
                let _ = self.samples.try_send(sample.clone());
            }
        }
    }

    pub async fn finish(self) {
        drop(self.samples);
        let _ = tokio::task::spawn_blocking(move || self.worker.join()).await;
    }
}
