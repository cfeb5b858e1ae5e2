//! Archives of evidence: a gzipped tar file of a manifest, runs and outputs. `docs/results.md` gives the format.

mod export;
mod host_names;
mod import;
mod journal;
mod masking;
mod outputs;
mod unpack;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::error::Described;
use crate::model::{SendersView, State};
use crate::plan::{BaselineSource, Collected, Plan};
use crate::store::Launch;
pub use export::{Exported, export};
pub use import::{Arrival, import};

const FORMAT: u32 = 1;
const MANIFEST: &str = "manifest.json";

/// The most that all files together may take, unpacked.
const MAX_BYTES: u64 = 32 << 30;
const MAX_FILES: usize = 500_000;
/// The most that the manifest, or a run's description or plan, may take.
const MAX_TEXT_BYTES: u64 = 256 << 20;
const MAX_LINE_BYTES: u64 = 16 << 20;

#[derive(Serialize, Deserialize)]
struct Manifest {
    format: u32,
    /// The version that wrote it.
    valctl: String,
    /// UUIDs. Each comes after those that it cites.
    runs: Vec<String>,
    /// Every other file, with its SHA-256.
    files: BTreeMap<String, String>,
}

/// A run without its journal.
#[derive(Serialize, Deserialize)]
struct RunFile {
    /// The random name of the store that it was launched from.
    store: String,
    host: String,
    created_at: chrono::DateTime<chrono::Utc>,
    state: State,
    reason: Option<String>,
    batch: Option<String>,
    /// The UUID behind each number that names a run, here and in the plan.
    cited: BTreeMap<i64, String>,
    resumed_from: Option<i64>,
    plan: Plan,
    vars: BTreeMap<String, String>,
    baselines: Vec<(BaselineSource, Vec<Collected>)>,
    notes: Vec<String>,
    absent: Vec<Absence>,
    /// Its number in that store.
    number: Option<i64>,
    /// The [`Launch::after_run`] of its `--each`.
    launched_after: Option<i64>,
    sender: SendersView,
}

/// A host that the run's plan or issue was also for, and that gave no run.
#[derive(Serialize, Deserialize)]
struct Absence {
    host: String,
    plan: String,
    error: Described,
    /// An archive of 0.2.0 has none.
    launch: Option<Launch>,
}

impl RunFile {
    fn baseline_digests(&self) -> impl Iterator<Item = &String> {
        self.baselines.iter().flat_map(|(_, collected)| collected).flat_map(|request| &request.outputs)
    }
}

/// The paths of a run's description, plan and journal.
fn paths_of(uuid: &str) -> [String; 3] {
    ["run.json", "plan.toml", "journal.jsonl"].map(|name| format!("runs/{uuid}/{name}"))
}
