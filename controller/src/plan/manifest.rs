//! Reads a `samples.json` that another tool wrote, in whichever of the usual shapes.

use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde_json::Value;

use crate::plan::Fields;

const CASE: [&str; 7] = ["fixture", "fixtureid", "fixturename", "case", "caseid", "casename", "promptid"];
/// Names for the case only where nothing better does.
const VAGUE_CASE: [&str; 2] = ["name", "id"];
const FILE: [&str; 12] = [
    "file",
    "filename",
    "filepath",
    "path",
    "output",
    "outputfile",
    "outputpath",
    "image",
    "imagefile",
    "imagepath",
    "png",
    "video",
];
const SHA256: [&str; 8] =
    ["sha256", "sha256sum", "filesha256", "outputsha256", "imagesha256", "digest", "hash", "checksum"];
const TIME: [&str; 7] = ["latency", "time", "seconds", "elapsed", "duration", "gentime", "generationtime"];
/// Files under these keys went into a sample, not out of it.
const INPUTS: [&str; 7] = ["input", "inputs", "inputimages", "reference", "references", "referenceimages", "refs"];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Entry {
    /// What may be its case's name, in lower case: a field's value, or else the keys above it.
    pub names: Vec<String>,
    pub seed: Option<i64>,
    pub prompt: Option<String>,
    pub file: String,
    pub sha256: Option<String>,
    pub time_s: Option<f64>,
}

fn plain(key: &str) -> String {
    key.chars().filter(char::is_ascii_alphanumeric).collect::<String>().to_lowercase()
}

fn text(value: &Value) -> Option<String> {
    (value.is_string() || value.is_number()).then(|| valctl_proto::job::param_text(value).trim().to_owned())
}

/// The field that the plan names, by a dotted path, or else the first of the usual spellings that the object has.
fn field(object: &Value, named: &Option<String>, usual: &[&str]) -> Option<String> {
    match named {
        Some(path) => text(object.get(path).or_else(|| path.split('.').try_fold(object, |value, key| value.get(key)))?),
        None => usual.iter().find_map(|name| {
            object.as_object()?.iter().find(|(key, _)| plain(key) == *name).and_then(|(_, value)| text(value))
        }),
    }
}

fn time_s(object: &Value, named: &Option<String>) -> Option<f64> {
    let number = |text: String| text.parse::<f64>().ok();
    if let Some(name) = named {
        return field(object, named, &[])
            .and_then(number)
            .map(|time| if name.to_lowercase().ends_with("ms") { time / 1000.0 } else { time });
    }
    let units = [("s", 1.0), ("sec", 1.0), ("seconds", 1.0), ("ms", 0.001), ("", 1.0)];
    TIME.iter().find_map(|stem| {
        units.iter().find_map(|(unit, scale)| Some(number(field(object, &None, &[&format!("{stem}{unit}")])?)? * scale))
    })
}

fn is_output(name: &str) -> bool {
    name.rsplit_once('.').is_some_and(|(_, end)| {
        end.eq_ignore_ascii_case("jpeg") || valctl_media::EXTENSIONS.iter().any(|known| known.eq_ignore_ascii_case(end))
    })
}

/// `above` holds what the enclosing objects said; `settled` is whether a proper field has named the case.
fn walk(value: &Value, fields: &Fields, above: &Entry, settled: bool, found: &mut Vec<Entry>) {
    let mut entry = above.clone();
    let object = match value {
        Value::Array(items) => {
            for item in items {
                walk(item, fields, above, settled, found);
            }
            return;
        }
        Value::String(file) if fields.file.is_none() && is_output(file) => {
            return found.push(Entry { file: file.clone(), ..entry });
        }
        Value::Object(object) => object,
        _ => return,
    };
    let case = field(value, &fields.case, &CASE);
    let settled = settled || case.is_some();
    match case {
        Some(case) => entry.names = vec![case.to_lowercase()],
        None if !settled && fields.case.is_none() => entry
            .names
            .extend(VAGUE_CASE.iter().filter_map(|key| field(value, &None, &[key])).map(|name| name.to_lowercase())),
        None => {}
    }
    let nested = |key: &str| {
        object
            .iter()
            .filter(|(name, _)| ["params", "parameters", "request", "settings"].contains(&plain(name).as_str()))
            .find_map(|(_, inner)| field(inner, &None, &[key]))
    };
    entry.seed = field(value, &fields.seed, &["seed"])
        .or(nested("seed"))
        .and_then(|seed| seed.trim_end_matches(".0").parse().ok())
        .or(entry.seed);
    entry.prompt = field(value, &None, &["prompt"]).or(nested("prompt")).or(entry.prompt);
    entry.time_s = time_s(value, &fields.time).filter(|time| time.is_finite() && *time > 0.0).or(entry.time_s);
    let sha256 = field(value, &fields.sha256, &SHA256)
        .map(|digest| digest.to_lowercase().trim_start_matches("sha256:").to_owned());
    let file = if fields.file.is_some() {
        field(value, &fields.file, &[])
    } else {
        FILE.iter().filter_map(|key| field(value, &None, &[key])).find(|file| is_output(file))
    };
    if let Some(file) = file {
        return found.push(Entry { file, sha256: sha256.or(entry.sha256.clone()), ..entry });
    }
    entry.sha256 = sha256.filter(|_| settled && entry.seed.is_some());
    for (key, inner) in object.iter().filter(|(key, _)| !INPUTS.contains(&plain(key).as_str())) {
        let mut below = entry.clone();
        match plain(key).trim_start_matches("seed").parse() {
            Ok(seed) => below.seed = Some(seed),
            Err(_) if !settled => below.names.push(key.trim().to_lowercase()),
            Err(_) => {}
        }
        walk(inner, fields, &below, settled, found);
    }
}

/// Takes one JSON value, or one a line.
pub fn parse(text: &str, fields: &Fields) -> Result<Vec<Entry>, String> {
    // Python writes these for a figure that it does not have. Strings are matched so as to be skipped.
    static NO_NUMBER: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"("(?:[^"\\]|\\.)*")|NaN|-?Infinity"#).expect("valid"));
    let text =
        NO_NUMBER.replace_all(text, |found: &Captures| found.get(1).map_or("null", |text| text.as_str()).to_owned());
    let mut found = Vec::new();
    for value in serde_json::Deserializer::from_str(&text).into_iter::<Value>() {
        walk(
            &value.map_err(|error| format!("it is not valid JSON: {error}"))?,
            fields,
            &Entry::default(),
            false,
            &mut found,
        );
    }
    if found.is_empty() {
        return Err(
            "no entry in it names a file; say which key does, as in `fields = { file = \"output.path\" }`".into()
        );
    }
    Ok(found)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_usual_shapes_give_the_same_entry() {
        for shape in [
            r#"[{"fixture": "Cat", "seed": 7, "file": "a.png", "sha256": "AB", "time_s": 1.5}]"#,
            r#"{"name": "q1d", "samples": [{"fixtureId": "cat", "Seed": "7", "output": {"path": "a.png", "sha256": "sha256:ab"}, "latency_ms": 1500}]}"#,
            r#"{"cat": {"seed_7": {"image": "a.png", "hash": "ab", "seconds": 1.5}}}"#,
            r#"{"fixtures": [{"id": "cat", "refs": ["in.png"], "runs": [{"params": {"seed": 7}, "png": "a.png", "digest": "ab", "elapsed": 1.5}]}]}"#,
            "\n{\"case\": \"cat\", \"seed\": 7, \"path\": \"a.png\", \"sha256\": \"ab\", \"latency_s\": 1.5}\n\n",
        ] {
            let [entry] = &parse(shape, &Fields::default()).unwrap()[..] else { panic!("not one entry: {shape}") };
            assert!(entry.names.contains(&"cat".to_owned()), "{shape}");
            assert_eq!(
                (entry.seed, &*entry.file, entry.sha256.as_deref(), entry.time_s),
                (Some(7), "a.png", Some("ab"), Some(1.5)),
                "{shape}"
            );
        }
    }

    #[test]
    fn pythons_nan_is_a_figure_that_was_not_measured() {
        let entries = parse(r#"[{"file": "a \"NaN.png", "time_s": NaN, "psnr": Infinity}]"#, &Fields::default());
        assert_eq!(entries.unwrap(), [Entry { file: "a \"NaN.png".into(), ..Entry::default() }]);
    }

    #[test]
    fn a_time_that_no_ratio_can_be_taken_with_was_not_measured() {
        for time in ["0", "-1", r#""inf""#, r#""nan""#] {
            let entries = parse(&format!(r#"{{"file": "a.png", "time_s": {time}}}"#), &Fields::default());
            assert_eq!(entries.unwrap()[0].time_s, None, "{time}");
        }
    }

    #[test]
    fn a_plan_can_name_the_fields() {
        let fields = Fields {
            case: Some("k".into()),
            seed: Some("rng.start".into()),
            file: Some("out".into()),
            ..Fields::default()
        };
        let entries =
            parse(r#"[{"k": "cat", "rng": {"start": 3}, "out": "a", "file": "input.png"}]"#, &fields).unwrap();
        assert_eq!(entries, [Entry { names: vec!["cat".into()], seed: Some(3), file: "a".into(), ..Entry::default() }]);
    }
}
