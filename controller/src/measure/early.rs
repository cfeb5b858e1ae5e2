//! Measures outputs as they arrive, so that little is left to do when the run ends.

use std::collections::HashMap;
use std::sync::Arc;

use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use valctl_media::Channels;
use valctl_proto::event::{Event, Output, Sample};

use super::Measurer;
use crate::judge::Lookup;
use crate::plan::{BaselineSource, Rules};
use crate::store::Entry;

/// How many samples may wait. Those that do not fit are measured when the run ends.
const QUEUE: usize = 256;
const MAX_SAMPLES: usize = 10_000;

pub struct EarlyMeasuring {
    samples: mpsc::Sender<Sample>,
    worker: JoinHandle<()>,
}

impl EarlyMeasuring {
    pub fn start(measurer: Arc<Measurer>, rules: Rules) -> Self {
        let (samples, arrivals) = mpsc::channel(QUEUE);
        EarlyMeasuring { samples, worker: tokio::spawn(work(measurer, rules, arrivals)) }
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
        let _ = self.worker.await;
    }
}

struct OutputPair {
    theirs: Output,
    ours: Output,
    channels: Channels,
}

async fn work(measurer: Arc<Measurer>, rules: Rules, mut arrivals: mpsc::Receiver<Sample>) {
    let mut firsts = HashMap::new();
    let mut batch = Vec::new();
    let mut seen = 0;
    while seen < MAX_SAMPLES && arrivals.recv_many(&mut batch, QUEUE).await > 0 {
        seen += batch.len();
        let mut outputs = Vec::new();
        let mut pairs = Vec::new();
        for sample in batch.drain(..) {
            let request = |variant: &String| (variant.clone(), sample.case.clone(), sample.draw);
            if !sample.warmup {
                firsts.entry(request(&sample.variant)).or_insert_with(|| sample.outputs.clone());
            }
            for compare in rules.compares.iter().filter(|compare| compare.cases.contains(&sample.case)) {
                if let BaselineSource::Variant(baseline) = &compare.baseline
                    && let Some(theirs) = firsts.get(&request(baseline))
                    && let Some(ours) = firsts.get(&request(&compare.candidate))
                {
                    let channels = rules.channels(compare, &sample.case);
                    for (theirs, ours) in theirs.iter().zip(ours) {
                        pairs.push(OutputPair { theirs: theirs.clone(), ours: ours.clone(), channels });
                    }
                }
            }
            outputs.extend(sample.outputs);
        }
        // Whatever goes wrong here goes wrong again when the run is judged, and is reported then.
        let _ = measurer.settle(move |measured| ask_for(measured, &outputs, &pairs)).await;
    }
}

/// Asks for each measurement. It leaves out huge pictures, which are decoded only if their size is right.
fn ask_for(measured: &Lookup, outputs: &[Output], pairs: &[OutputPair]) {
    let path = |output: &Output| {
        let file = measured.file(output.sha256.as_ref()?)?;
        file.huge_size.is_none().then_some(&file.path)
    };
    for output in outputs {
        if let Some(path) = path(output) {
            let _ = measured.inspection(path, output.medium);
        }
    }
    for OutputPair { theirs, ours, channels } in pairs {
        if let (Some(baseline), Some(candidate)) = (path(theirs), path(ours)) {
            let _ = measured.score(baseline, candidate, ours.medium, *channels);
        }
    }
}
