//! The kinds of value that several of a plan's tables share, most of which can be written in more than one way.

use std::marker::PhantomData;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::de::value::MapAccessDeserializer;
use serde::de::{self, IntoDeserializer};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use crate::plan::command;

pub type Table<T> = IndexMap<String, T>;
pub type Limits = Table<OrTable<f64, Loosened>>;

/// A limit that was loosened on purpose.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Loosened {
    pub value: f64,
    pub reason: String,
    /// A date such as 2027-03-01.
    pub until: Option<String>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected text, a number, or true or false")]
pub enum Scalar {
    Text(String),
    Whole(i64),
    Number(f64),
    Flag(bool),
}

impl std::fmt::Display for Scalar {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Scalar::Text(text) => f.write_str(text),
            Scalar::Whole(whole) => write!(f, "{whole}"),
            Scalar::Number(number) => write!(f, "{number:?}"),
            Scalar::Flag(flag) => write!(f, "{flag}"),
        }
    }
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected text in quotes, or a list of such")]
pub enum Names {
    One(String),
    Many(Vec<String>),
}

impl Names {
    pub fn all(&self) -> &[String] {
        match self {
            Names::One(one) => std::slice::from_ref(one),
            Names::Many(many) => many,
        }
    }
}

/// A line, split as a shell would split it, or a list of words. No shell runs.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a command line in quotes, or a list of its words")]
pub enum Command {
    Line(String),
    Words(Vec<Scalar>),
}

impl Command {
    /// Whether it has `{{name}}`, as it is written.
    pub fn names(&self, name: &str) -> bool {
        match self {
            Command::Line(line) => command::names(line, name),
            Command::Words(words) => words.iter().any(|word| command::names(&word.to_string(), name)),
        }
    }
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected true, false, or a list of kinds such as [\"oom\"]")]
pub enum AllowFailure {
    Any(bool),
    Kinds(Names),
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a table of lists such as { batch = [1, 4] }, or a list of rows")]
pub enum Matrix {
    Product(Table<Vec<Value>>),
    Rows(Vec<Table<Value>>),
}

/// A plain value or a table. Unlike an untagged enum, it keeps the error of a misspelt key inside the table.
#[derive(Clone, Debug, JsonSchema)]
#[schemars(untagged, rename = "{P}_or_{T}")]
pub enum OrTable<P, T> {
    Plain(P),
    Table(T),
}

impl<'de, P: Deserialize<'de>, T: Deserialize<'de>> Deserialize<'de> for OrTable<P, T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Either(PhantomData))
    }
}

struct Either<P, T>(PhantomData<(P, T)>);

impl<'de, P: Deserialize<'de>, T: Deserialize<'de>> de::Visitor<'de> for Either<P, T> {
    type Value = OrTable<P, T>;

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("one value or a table")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Self::Value, E> {
        P::deserialize(text.into_deserializer()).map(OrTable::Plain)
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<Self::Value, E> {
        P::deserialize(number.into_deserializer()).map(OrTable::Plain)
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<Self::Value, E> {
        self.visit_f64(number as f64)
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<Self::Value, E> {
        self.visit_f64(number as f64)
    }

    fn visit_map<M: de::MapAccess<'de>>(self, map: M) -> Result<Self::Value, M::Error> {
        T::deserialize(MapAccessDeserializer::new(map)).map(OrTable::Table)
    }
}
