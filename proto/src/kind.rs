//! The kinds of case, and the options that each takes. Plans, scripts and the judge all go by this table.

use serde::{Deserialize, Serialize};

use crate::file_type::Medium;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display, strum::VariantArray)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Kind {
    Image,
    Edit,
    Video,
    Chat,
    Speech,
    Audio,
    Completion,
    Embedding,
    Command,
    Conformance,
}

/// Whether a case may have `images`. The text is the error for a case that gets it wrong.
#[derive(Clone, Copy, Debug)]
pub enum Images {
    Required(&'static str),
    Optional,
    Refused(&'static str),
}

#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct KindSpec {
    /// What it makes.
    pub medium: Medium,
    /// The request field that carries the prompt.
    pub prompt_field: &'static str,
    /// The request field that chooses the file format.
    pub format_param: Option<&'static str>,
    pub default_format: &'static str,
    pub images: Images,
    /// The `n` parameter says how many outputs a reply has.
    pub takes_n: bool,
    /// It has a blocking route, which the `sync` option chooses.
    pub takes_sync: bool,
    /// It sends `messages`, and its replies may have tool calls, sound and pictures.
    pub converses: bool,
    /// Its replies are choices of text, written token by token.
    pub writes_tokens: bool,
    /// Any sound that it makes is speech.
    pub speaks: bool,
}

const IMAGE: KindSpec = KindSpec {
    medium: Medium::Image,
    prompt_field: "prompt",
    format_param: Some("output_format"),
    default_format: "png",
    images: Images::Refused("an `image` case sends no pictures; use kind = \"edit\""),
    takes_n: true,
    takes_sync: false,
    converses: false,
    writes_tokens: false,
    speaks: false,
};

const EDIT: KindSpec =
    KindSpec { images: Images::Required("an edit needs `images`, the pictures to start from"), ..IMAGE };

const VIDEO: KindSpec = KindSpec {
    medium: Medium::Video,
    prompt_field: "prompt",
    format_param: None,
    default_format: "mp4",
    images: Images::Optional,
    takes_n: false,
    takes_sync: true,
    converses: false,
    writes_tokens: false,
    speaks: false,
};

const CHAT: KindSpec = KindSpec {
    medium: Medium::Text,
    prompt_field: "prompt",
    format_param: None,
    default_format: "txt",
    images: Images::Optional,
    takes_n: true,
    takes_sync: false,
    converses: true,
    writes_tokens: true,
    speaks: true,
};

const SOUND: KindSpec = KindSpec {
    medium: Medium::Audio,
    prompt_field: "input",
    format_param: Some("response_format"),
    default_format: "wav",
    images: Images::Refused("this kind sends no pictures; use `files` for a clip"),
    takes_n: false,
    takes_sync: false,
    converses: false,
    writes_tokens: false,
    speaks: false,
};

const SPEECH: KindSpec = KindSpec { speaks: true, ..SOUND };

const COMPLETION: KindSpec = KindSpec {
    images: Images::Refused("a `completion` sends no pictures; use kind = \"chat\""),
    converses: false,
    speaks: false,
    ..CHAT
};

const EMBEDDING: KindSpec = KindSpec {
    medium: Medium::Embedding,
    prompt_field: "input",
    default_format: "json",
    images: Images::Refused("an `embedding` case sends only text"),
    takes_n: false,
    writes_tokens: false,
    ..COMPLETION
};

/// What it makes is for each case to say, so see `Case::output_spec`.
const COMMAND: KindSpec = KindSpec { images: Images::Optional, takes_n: false, writes_tokens: false, ..COMPLETION };

/// Each of its questions is sent as a case of another kind.
const CONFORMANCE: KindSpec =
    KindSpec { images: Images::Refused("a conformance case draws its own pictures"), ..COMMAND };

impl Kind {
    pub const ALL: &[Self] = <Self as strum::VariantArray>::VARIANTS;

    pub fn spec(self) -> &'static KindSpec {
        match self {
            Kind::Image => &IMAGE,
            Kind::Edit => &EDIT,
            Kind::Video => &VIDEO,
            Kind::Chat => &CHAT,
            Kind::Speech => &SPEECH,
            Kind::Audio => &SOUND,
            Kind::Completion => &COMPLETION,
            Kind::Embedding => &EMBEDDING,
            Kind::Command => &COMMAND,
            Kind::Conformance => &CONFORMANCE,
        }
    }

    /// The request field that carries the prompt.
    pub fn prompt_field(self) -> &'static str {
        self.spec().prompt_field
    }

    /// Whether some case of this kind can make that medium.
    pub fn can_make(self, medium: Medium) -> bool {
        let is_of_a_conversation = self.spec().converses && matches!(medium, Medium::Audio | Medium::Image);
        let is_its_own = self.spec().medium == medium && self != Kind::Conformance;
        self == Kind::Command || is_its_own || is_of_a_conversation
    }
}
