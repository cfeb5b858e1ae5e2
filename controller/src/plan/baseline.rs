//! Where a comparison's baseline comes from.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Fields, FilePath, Location};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum BaselineSource {
    Variant(String),
    Run {
        run: i64,
        variant: String,
    },
    /// Whoever judges a run turns this into `Run`, if there is such a run.
    Latest {
        passed: bool,
        variant: String,
    },
    Folder {
        folder: Location,
        pattern: String,
    },
    Manifest {
        manifest: Location,
        fields: Fields,
        cases: BTreeMap<String, String>,
    },
}

impl BaselineSource {
    pub fn kind(&self) -> &'static str {
        match self {
            BaselineSource::Variant(_) => "variant",
            BaselineSource::Run { .. } | BaselineSource::Latest { .. } => "run",
            BaselineSource::Folder { .. } => "folder",
            BaselineSource::Manifest { .. } => "manifest",
        }
    }

    pub fn key(&self) -> String {
        serde_json::to_string(self).expect("a source is plain data")
    }

    /// Whether both are the same files by the plan's words, wherever that plan lies.
    pub fn is_written_like(&self, other: &Self) -> bool {
        let without_path = |source: &Self| {
            let mut source = source.clone();
            if let Self::Folder { folder: place, .. } | Self::Manifest { manifest: place, .. } = &mut source {
                place.path = FilePath::Workstation(Default::default());
            }
            source
        };
        without_path(self) == without_path(other)
    }

    pub fn label(&self) -> String {
        match self {
            BaselineSource::Variant(name) => name.clone(),
            BaselineSource::Run { run, variant } => format!("{variant} of run {run}"),
            BaselineSource::Latest { passed: true, variant } => format!("{variant} of the last run that passed"),
            BaselineSource::Latest { passed: false, variant } => format!("{variant} of the last run"),
            BaselineSource::Folder { folder: place, .. } | BaselineSource::Manifest { manifest: place, .. } => {
                place.written.clone()
            }
        }
    }
}

/// What was copied from folders and manifests at launch, by [`BaselineSource::key`].
pub type Baselines = BTreeMap<String, Vec<Collected>>;

/// The baseline of one request.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Collected {
    pub case: String,
    pub seed: Option<i64>,
    pub prompt: Option<String>,
    pub outputs: Vec<String>,
    pub time_s: Option<f64>,
    pub problem: Option<String>,
}
