//! What belongs to one row of a data set, and how the cases of a matrix share their rows.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::case::{Amount, Case, PromptAndSeed};
use crate::word::Word;

/// The names that servers have for the longest reply.
const LENGTHS: [&str; 3] = ["max_tokens", "max_completion_tokens", "n_predict"];

/// What the requests of one prompt have beyond their case's.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct RowExtras {
    /// Request fields, such as `tools`. Where the plan sets one too, the plan's is sent.
    #[serde(skip_serializing_if = "Map::is_empty")]
    pub params: Map<String, Value>,
    /// They follow the case's own.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<Word>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub files: BTreeMap<String, Word>,
    /// Of the above as the data set has them, so that it is the same wherever the files are.
    pub digest: String,
}

impl Case {
    /// Whether the plan sets this request field, so that a row's is not sent.
    pub fn overrides_field(&self, name: &str) -> bool {
        let sets_the_length =
            self.output_tokens.is_some() || LENGTHS.iter().any(|name| self.params.contains_key(*name));
        self.params.contains_key(name)
            || self.files.contains_key(name)
            || (LENGTHS.contains(&name) && sets_the_length)
            || (name == "seed" && (self.seeds.is_some() || self.unseeded))
    }

    /// The request fields that a row adds to the case's. Its seed is given by [`Case::seed`].
    pub fn row_params(&self, draw: PromptAndSeed) -> impl Iterator<Item = (String, Value)> {
        let own = self.rows.get(&draw.prompt).into_iter().flat_map(|row| &row.params);
        own.filter(|(name, _)| *name != "seed" && !self.overrides_field(name))
            .map(|(name, value)| (name.clone(), value.clone()))
    }

    /// The case as one row sends it: with that row's fields and files among its own, and without the other rows'.
    pub fn for_row(&self, draw: PromptAndSeed) -> Cow<'_, Self> {
        if self.rows.is_empty() {
            return Cow::Borrowed(self);
        }
        let mut case = Case { rows: Arc::default(), ..self.clone() };
        case.params.extend(self.row_params(draw));
        if let Some(row) = self.rows.get(&draw.prompt) {
            case.images.extend(row.images.iter().cloned());
            case.files.extend(row.files.clone().into_iter().filter(|(field, _)| !self.overrides_field(field)));
        }
        Cow::Owned(case)
    }

    /// A name for a request, with what tells its row from others that have the same prompt.
    pub fn with_row_digest(&self, prompt: u32, name: String) -> String {
        match self.rows.get(&prompt) {
            Some(row) => format!("{name} [{}]", row.digest),
            None => name,
        }
    }

    /// How many of a data set's first rows it can send, if there is a bound.
    pub fn prompts_drawn(&self) -> Option<usize> {
        match self.search.as_ref().map_or(self.amount, |search| search.probe(self, search.high).amount) {
            Amount::Requests(count) => Some(count.max(self.warmup).max(1) as usize),
            Amount::Grid | Amount::Seconds(_) => None,
        }
    }

    /// Drops the prompts that it never sends. A list in a plan may have some, as may a file that 0.2.0 read.
    pub fn keep_drawn_prompts(&mut self) {
        if let Some(drawn) = self.prompts_drawn().filter(|drawn| *drawn < self.prompts.len()) {
            self.prompts = Arc::new(self.prompts[..drawn].to_vec());
            Arc::make_mut(&mut self.conversations).retain(|prompt, _| (*prompt as usize) < drawn);
        }
    }

    /// Gives it another case's prompts, without a copy.
    pub fn share_rows_of(&mut self, other: &Case) {
        self.prompts = other.prompts.clone();
        self.conversations = other.conversations.clone();
        self.rows = other.rows.clone();
    }

    pub fn shares_rows_with(&self, other: &Case) -> bool {
        Arc::ptr_eq(&self.prompts, &other.prompts)
    }
}

/// Stores a job's cases, with each large set of prompts once.
pub(crate) mod stored_once {
    use std::sync::Arc;

    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};

    use crate::case::Case;

    /// Smaller prompts are stored with each case, where they are easier to find.
    const LARGE_BYTES: usize = 16 << 10;

    pub fn serialize<S: Serializer>(cases: &[Case], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(cases.iter().enumerate().map(|(index, case)| {
            let is_large = !case.rows.is_empty() || case.prompts.iter().map(String::len).sum::<usize>() > LARGE_BYTES;
            match cases[..index].iter().position(|earlier| case.shares_rows_with(earlier)) {
                Some(earlier) if is_large => Case {
                    prompts: Arc::default(),
                    conversations: Arc::default(),
                    rows: Arc::default(),
                    rows_stored_with: Some(earlier),
                    ..case.clone()
                },
                _ => case.clone(),
            }
        }))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Case>, D::Error> {
        let mut cases: Vec<Case> = Vec::new();
        for mut case in Vec::<Case>::deserialize(deserializer)? {
            if let Some(earlier) = case.rows_stored_with.take() {
                case.share_rows_of(cases.get(earlier).ok_or_else(|| D::Error::custom("a case's prompts are missing"))?);
            }
            cases.push(case);
        }
        Ok(cases)
    }
}
