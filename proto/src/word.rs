//! Words of a command, with slots for what only the host knows.
//!
//! Text and slots stay apart until the last moment, so a prompt that contains `{{port}}` is never expanded.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Slot {
    Home,
    Port,
    Upload,
    /// The folder of the pictures and clips that cases send.
    Inputs,
    Agent,
    Seed,
    Prompt,
    Output,
    /// For a scorer, the baseline's output.
    Baseline,
    /// The checkout of a command's revision.
    Source,
    /// For a `command` case, the server's address.
    Url,
    /// These and the rest are what a shell would put into a pasted container line.
    Workdir,
    UserId,
    GroupId,
    RenderGroupId,
    VideoGroupId,
}

impl Slot {
    pub fn placeholder(self) -> &'static str {
        match self {
            Slot::Home => "~",
            Slot::Port => "{{port}}",
            Slot::Upload => "{{upload}}",
            Slot::Inputs => "{{inputs}}",
            Slot::Agent => "{{agent}}",
            Slot::Seed => "{{seed}}",
            Slot::Prompt => "{{prompt}}",
            Slot::Output => "{{output}}",
            Slot::Baseline => "{{baseline}}",
            Slot::Source => "{{source}}",
            Slot::Url => "{{url}}",
            Slot::Workdir => "$PWD",
            Slot::UserId => "$(id -u)",
            Slot::GroupId => "$(id -g)",
            Slot::RenderGroupId => "$(getent group render | cut -d: -f3)",
            Slot::VideoGroupId => "$(getent group video | cut -d: -f3)",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Part {
    Text(String),
    Slot { slot: Slot },
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Word(pub Vec<Part>);

impl Word {
    pub fn text(text: impl Into<String>) -> Self {
        Word(vec![Part::Text(text.into())])
    }

    pub fn slot(slot: Slot) -> Self {
        Word(vec![Part::Slot { slot }])
    }

    /// A path inside the folder that `slot` stands for.
    pub fn under(slot: Slot, path: &str) -> Self {
        Word(vec![Part::Slot { slot }, Part::Text(format!("/{path}"))])
    }

    pub fn uses(&self, wanted: Slot) -> bool {
        self.0.contains(&Part::Slot { slot: wanted })
    }

    /// Whether, as a path, it goes on from some working folder.
    pub fn is_relative(&self) -> bool {
        matches!(self.0.first(), Some(Part::Text(text)) if !text.starts_with('/'))
    }

    pub fn fill(&self, value: impl Fn(Slot) -> String) -> String {
        let part = |part: &Part| match part {
            Part::Text(text) => text.clone(),
            Part::Slot { slot } => value(*slot),
        };
        self.0.iter().map(part).collect()
    }

    /// The word as a plan would spell it.
    pub fn shown(&self) -> String {
        self.fill(|slot| slot.placeholder().to_owned())
    }
}
