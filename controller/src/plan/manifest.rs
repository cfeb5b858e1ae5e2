//! Reads a `samples.json` that another tool wrote, in whichever of the usual shapes.

use serde_json::{Map, Value};
use valctl_proto::{file_type, python_json};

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
/// Keys for a latency, which count only with a unit after them. A bare `time` may be a date, and
/// `duration` or `seconds` a clip's length.
const TIME: [&str; 5] = ["latency", "elapsed", "gentime", "generationtime", "time"];
/// Each unit with its length in seconds.
const UNITS: [(&str, f64); 4] = [("s", 1.0), ("sec", 1.0), ("seconds", 1.0), ("ms", 0.001)];
/// No request may take longer, so a larger time is a date.
const MAX_TIME_S: f64 = 30.0 * 86400.0;
/// Keys under which a sample may keep its request.
const REQUEST: [&str; 4] = ["params", "parameters", "request", "settings"];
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

/// The latency that an object gives. Where several keys could be it and they disagree, none is.
fn time_s(object: &Value, named: &Option<String>) -> Option<f64> {
    let seconds = |text: Option<String>, unit_s: f64| {
        let time_s = text?.parse::<f64>().ok()? * unit_s;
        (time_s > 0.0 && time_s <= MAX_TIME_S).then_some(time_s)
    };
    if let Some(name) = named {
        let unit_s = if name.to_lowercase().ends_with("ms") { 0.001 } else { 1.0 };
        return seconds(field(object, named, &[]), unit_s);
    }
    let mut times = Vec::new();
    for stem in TIME {
        for (unit, unit_s) in UNITS {
            times.extend(seconds(field(object, &None, &[&format!("{stem}{unit}")]), unit_s));
        }
    }
    let first = *times.first()?;
    // One key may be another's value in a second unit, rounded.
    times.iter().all(|time| (time / first - 1.0).abs() < 0.01).then_some(first)
}

fn is_output(name: &str) -> bool {
    let Some((_, end)) = name.rsplit_once('.') else { return false };
    end.eq_ignore_ascii_case("jpeg") || file_type::STORED.iter().any(|known| known.extension.eq_ignore_ascii_case(end))
}

/// A field of the request that an object keeps under `params` or a key like it.
fn request_field(object: &Map<String, Value>, key: &str) -> Option<String> {
    let mut requests = object.iter().filter(|(name, _)| REQUEST.contains(&plain(name).as_str()));
    requests.find_map(|(_, request)| field(request, &None, &[key]))
}

/// Adds the entries in and below `value` to `found`. `above` holds what the enclosing objects said, and `settled` is
/// whether a proper field has named the case.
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
        None if !settled && fields.case.is_none() => {
            for key in VAGUE_CASE {
                entry.names.extend(field(value, &None, &[key]).map(|name| name.to_lowercase()));
            }
        }
        None => {}
    }
    let seed = field(value, &fields.seed, &["seed"]).or(request_field(object, "seed"));
    entry.seed = seed.and_then(|seed| seed.trim_end_matches(".0").parse().ok()).or(entry.seed);
    entry.prompt = field(value, &None, &["prompt"]).or(request_field(object, "prompt")).or(entry.prompt);
    let time_s = time_s(value, &fields.time);
    let sha256 = field(value, &fields.sha256, &SHA256)
        .map(|digest| digest.to_lowercase().trim_start_matches("sha256:").to_owned());
    let file = if fields.file.is_some() {
        field(value, &fields.file, &[])
    } else {
        FILE.iter().filter_map(|key| field(value, &None, &[key])).find(|file| is_output(file))
    };
    if let Some(file) = file {
        return found.push(Entry { file, sha256: sha256.or(entry.sha256.clone()), time_s, ..entry });
    }
    let is_one_sample = settled && entry.seed.is_some();
    entry.sha256 = if is_one_sample { sha256 } else { None };
    let first_below = found.len();
    for (key, inner) in object.iter().filter(|(key, _)| !INPUTS.contains(&plain(key).as_str())) {
        let mut below = entry.clone();
        match plain(key).trim_start_matches("seed").parse() {
            Ok(seed) => below.seed = Some(seed),
            Err(_) if !settled => below.names.push(key.trim().to_lowercase()),
            Err(_) => {}
        }
        walk(inner, fields, &below, settled, found);
    }
    // An object that holds several requests gives the time of them all, which is no latency.
    let below = &mut found[first_below..];
    let is_one_request =
        below.iter().all(|file| file.seed == entry.seed && file.prompt == entry.prompt && file.names == below[0].names);
    if is_one_request {
        for file in below {
            file.time_s = file.time_s.or(time_s);
        }
    }
}

/// Reads a manifest that is one JSON value, or has one on each line.
pub fn parse(text: &str, fields: &Fields) -> Result<Vec<Entry>, String> {
    let text = python_json::with_nulls(text.as_bytes());
    let mut found = Vec::new();
    for value in serde_json::Deserializer::from_slice(&text).into_iter::<Value>() {
        let value = value.map_err(|error| format!("it is not valid JSON: {error}"))?;
        walk(&value, fields, &Entry::default(), false, &mut found);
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
            r#"{"cat": {"seed_7": {"image": "a.png", "hash": "ab", "gen_time_sec": 1.5}}}"#,
            r#"{"fixtures": [{"id": "cat", "refs": ["in.png"], "runs": [{"params": {"seed": 7}, "png": "a.png", "digest": "ab", "elapsed_seconds": 1.5}]}]}"#,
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
    fn only_a_key_that_can_mean_nothing_else_is_a_latency() {
        let time_s = |keys: &str, time: Option<&str>| {
            let fields = Fields { time: time.map(String::from), ..Fields::default() };
            parse(&format!(r#"{{"file": "a.mp4", {keys}}}"#), &fields).unwrap()[0].time_s
        };
        assert_eq!(time_s(r#""time": 1767000000, "elapsed_ms": 0.5"#, None), Some(0.0005));
        assert_eq!(time_s(r#""latency_s": 1.5, "latency_ms": 1503"#, None), Some(1.5));
        for keys in [
            r#""time": 12"#,
            r#""time_ms": 1767000000000"#,
            r#""duration_s": 5"#,
            r#""seconds": 5"#,
            r#""latency": 1500"#,
            r#""latency_s": 1.5, "elapsed_s": 900"#,
        ] {
            assert_eq!(time_s(keys, None), None, "{keys}");
        }
        assert_eq!(time_s(r#""time": 12"#, Some("time")), Some(12.0));
        assert_eq!(time_s(r#""time": 1767000000"#, Some("time")), None);
    }

    #[test]
    fn the_time_of_a_whole_job_is_not_that_of_its_requests() {
        for shape in [
            r#"{"elapsed_s": 900, "samples": [{"case": "cat", "file": "a.png"}, {"case": "dog", "file": "b.png"}]}"#,
            r#"{"case": "cat", "elapsed_s": 900, "samples": [{"seed": 1, "file": "a.png"}]}"#,
        ] {
            assert_eq!(parse(shape, &Fields::default()).unwrap()[0].time_s, None, "{shape}");
        }
        let two_outputs = r#"{"case": "cat", "elapsed_s": 2, "images": ["a.png", "b.png"]}"#;
        assert_eq!(parse(two_outputs, &Fields::default()).unwrap()[1].time_s, Some(2.0));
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
