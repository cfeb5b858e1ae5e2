//! Reads a TOML file that a person wrote, and points at the line and column of whatever is wrong in it.

use std::io::Read;
use std::ops::Range;
use std::path::{Path, PathBuf};

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};
use anyhow::Result;
use serde::de::DeserializeOwned;
use serde_json::Value;
use toml::de::{DeTable, DeValue};

use crate::error::usage;
use crate::text::printable;

const MAX_BYTES: u64 = 4 << 20;
const MAX_SHOWN: usize = 20;
/// The path of a plan that valctl wrote from a command's flags, and that the user has never seen.
pub const COMMAND_LINE: &str = "the command line";

/// The way to a value: table keys and list positions.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct At(Vec<String>);

impl At {
    pub fn root(key: &str) -> Self {
        At(vec![key.to_owned()])
    }

    pub fn at(&self, step: impl ToString) -> Self {
        At(self.0.iter().cloned().chain([step.to_string()]).collect())
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Problem {
    pub at: At,
    pub message: String,
}

pub struct Document {
    pub path: PathBuf,
    pub text: String,
}

/// A text file of the user's, with its line ends as `\n` and without a byte order mark.
pub fn read_text(path: &Path, limit: u64) -> Result<String, String> {
    let mut text = String::new();
    match std::fs::File::open(path).and_then(|file| file.take(limit + 1).read_to_string(&mut text)) {
        Ok(len) if len as u64 <= limit => Ok(tidy(&text)),
        Ok(_) => Err(format!("{} is over the limit of {} MiB", path.display(), limit >> 20)),
        Err(error) if error.kind() == std::io::ErrorKind::InvalidData => {
            Err(format!("{} is not UTF-8 text; save it as UTF-8", path.display()))
        }
        Err(error) => Err(format!("cannot read {}: {error}", path.display())),
    }
}

pub fn tidy(text: &str) -> String {
    text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n")
}

/// "did you mean" for the nearest name, or the list when none is near.
pub fn suggestion<S: AsRef<str>>(wrong: &str, known: impl IntoIterator<Item = S>) -> String {
    let known: Vec<String> = known.into_iter().map(|name| name.as_ref().to_owned()).collect();
    let likeness = |name: &String| strsim::jaro_winkler(&wrong.trim().to_lowercase(), &name.to_lowercase());
    match known.iter().rev().max_by(|a, b| likeness(a).total_cmp(&likeness(b))) {
        Some(nearest) if likeness(nearest) > 0.75 => format!("did you mean `{nearest}`?"),
        Some(_) => format!(
            "choose from {}",
            known.iter().take(60).map(|name| format!("`{name}`")).collect::<Vec<_>>().join(", ")
        ),
        None => "there are none to choose from".into(),
    }
}

impl Document {
    pub fn read(path: &Path) -> Result<Self> {
        Ok(Document { path: path.to_owned(), text: read_text(path, MAX_BYTES).map_err(usage)? })
    }

    pub fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        let table: toml::Table = toml::from_str(&self.text).map_err(|error: toml::de::Error| {
            usage(self.pointing(error.span().unwrap_or(0..0), &format!("this is not valid TOML: {}", error.message())))
        })?;
        let json = to_json(table.into(), &At::default()).map_err(|problem| self.refusal(&[problem]))?;
        serde_path_to_error::deserialize(json).map_err(|error| {
            use serde_path_to_error::Segment;
            let step = |segment: &Segment| match segment {
                Segment::Seq { index } => Some(index.to_string()),
                Segment::Map { key } => Some(key.clone()),
                Segment::Enum { .. } | Segment::Unknown => None,
            };
            self.refusal(&[Problem {
                at: At(error.path().iter().filter_map(step).collect()),
                message: reworded(&error.inner().to_string()),
            }])
        })
    }

    pub fn refusal(&self, problems: &[Problem]) -> anyhow::Error {
        if let Some(Problem { at, message }) = problems.first()
            && self.path == Path::new(COMMAND_LINE)
        {
            let param = at.0.iter().skip_while(|step| *step != "params").nth(1);
            return usage(param.map_or(message.clone(), |name| format!("--param {}: {message}", printable(name))));
        }
        let root = DeTable::parse(&self.text).ok().map(|table| DeValue::Table(table.into_inner()));
        let span = |at: &At| root.as_ref().map_or(0..0, |root| locate(root, &at.0, 0..0));
        let mut shown: Vec<String> =
            problems.iter().take(MAX_SHOWN).map(|problem| self.pointing(span(&problem.at), &problem.message)).collect();
        shown.extend((problems.len() > MAX_SHOWN).then(|| format!("and {} more", problems.len() - MAX_SHOWN)));
        usage(shown.join("\n"))
    }

    fn pointing(&self, span: Range<usize>, message: &str) -> String {
        let before = &self.text[..self.text.floor_char_boundary(span.start)];
        let start = before.rfind('\n').map_or(0, |at| at + 1);
        let line = before.matches('\n').count() + 1;
        let column = before[start..].chars().count() + 1;
        let source = self.text[start..].lines().next().unwrap_or_default();
        let within = |offset: usize| source.floor_char_boundary(offset.saturating_sub(start));
        let marked = AnnotationKind::Primary.span(within(span.start)..within(span.end));
        let snippet =
            Group::with_level(Level::ERROR).element(Snippet::source(source).line_start(line).annotation(marked));
        let shown = Renderer::plain().term_width(120).render(&[snippet]);
        format!("{}:{line}:{column}: {message}\n{}", self.path.display(), printable(&shown))
    }
}

/// The span of the last key or item on the way that the file has.
fn locate(value: &DeValue, way: &[String], so_far: Range<usize>) -> Range<usize> {
    let Some((step, rest)) = way.split_first() else { return so_far };
    let next = match value {
        DeValue::Table(table) => {
            table.iter().find(|(key, _)| key.get_ref() == step).map(|(key, value)| (key.span(), value))
        }
        DeValue::Array(items) => {
            step.parse().ok().and_then(|index: usize| items.get(index)).map(|item| (item.span(), item))
        }
        _ => None,
    };
    next.map_or(so_far, |(span, value)| locate(value.get_ref(), rest, span))
}

fn to_json(value: toml::Value, at: &At) -> Result<Value, Problem> {
    Ok(match value {
        toml::Value::String(text) if text.contains('\0') => {
            return Err(Problem { at: at.clone(), message: "remove the NUL character from this text".into() });
        }
        toml::Value::Float(number) if !number.is_finite() => {
            return Err(Problem { at: at.clone(), message: "write a finite number here".into() });
        }
        toml::Value::String(text) => text.into(),
        toml::Value::Float(number) => number.into(),
        toml::Value::Integer(number) => number.into(),
        toml::Value::Boolean(flag) => flag.into(),
        toml::Value::Datetime(date) => date.to_string().into(),
        toml::Value::Array(items) => {
            items.into_iter().enumerate().map(|(index, item)| to_json(item, &at.at(index))).collect::<Result<_, _>>()?
        }
        toml::Value::Table(table) => {
            let entry = |(key, value): (String, toml::Value)| to_json(value, &at.at(&key)).map(|value| (key, value));
            Value::Object(table.into_iter().map(entry).collect::<Result<_, _>>()?)
        }
    })
}

/// serde's message in the words of someone who writes TOML.
fn reworded(message: &str) -> String {
    let mut quoted = message.split('`').skip(1).step_by(2);
    for (prefix, noun) in [("unknown field", "key"), ("unknown variant", "value")] {
        if let Some(wrong) = message.starts_with(prefix).then(|| quoted.next()).flatten() {
            return format!("unknown {noun} `{wrong}`; {}", suggestion(wrong, quoted));
        }
    }
    if let Some(key) = message.strip_prefix("missing field ") {
        return format!("this table needs the key {key}");
    }
    if message.starts_with("invalid type: map, expected a sequence") {
        return "expected a list; a table that can repeat takes double brackets, as in [[case]]".into();
    }
    let table = "a table, with single brackets if it has a heading";
    let (found, expected) = message.rsplit_once(", expected ").unwrap_or((message, ""));
    let expected = match expected {
        "" => return message.to_owned(),
        "u16" => "a whole number up to 65535",
        "u32" => "a whole number, 0 or more",
        "i64" => "a whole number",
        "f64" => "a number without quotes",
        "a string" => "text in quotes",
        "a sequence" => "a list in square brackets",
        "a boolean" => "true or false",
        other if other == "a map" || other.starts_with("struct ") => table,
        other => other,
    };
    let found = found.trim_start_matches("invalid type: ").trim_start_matches("invalid value: ");
    format!(
        "expected {expected}, found {}",
        if found == "sequence" {
            "a list"
        } else if found == "map" {
            "a table"
        } else {
            found
        }
    )
}
