//! A command of a plan, with its environment and its folders.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::container::RunLine;
use crate::word::{Slot, Word};

/// How to start one process.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Launch {
    pub argv: Vec<Word>,
    pub env: BTreeMap<String, Word>,
    pub place: Place,
    /// The revision that `{{source}}` stands for, if it is used.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rev: Option<String>,
    /// Variables of a container, each with the variable on the host that has its value.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub passed_env: BTreeMap<String, String>,
}

impl Launch {
    /// Its words as a plan would spell them.
    pub fn shown(&self) -> Vec<String> {
        self.argv.iter().map(Word::shown).collect()
    }

    /// The command taken apart, if it is a `docker run` or `podman run`. Slots are not filled in.
    pub fn container(&self) -> Option<RunLine> {
        RunLine::parse(&self.shown())?.ok()
    }

    pub fn uses(&self, slot: Slot) -> bool {
        let place = self.place.workdir.iter().chain(&self.place.venv);
        self.argv.iter().chain(self.env.values()).chain(place).any(|word| word.uses(slot))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Place {
    pub workdir: Option<Word>,
    pub venv: Option<Word>,
}

impl Place {
    pub fn works_in_source(&self) -> bool {
        self.workdir.as_ref().is_some_and(|workdir| workdir.uses(Slot::Source))
    }

    /// Whether the virtual environment is one that a build makes.
    pub fn has_venv_in_source(&self) -> bool {
        self.venv.as_ref().is_some_and(|venv| venv.uses(Slot::Source) || (venv.is_relative() && self.works_in_source()))
    }
}
