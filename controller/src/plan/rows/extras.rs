//! What a row sends beside its prompt: request fields, pictures and a reference clip.

use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};
use valctl_proto::event::Medium;
use valctl_proto::job::{Case, Kind, param_text};
use valctl_proto::kind::Images;

use super::FieldRules;
use super::fields::Fields;
use super::literal::structured;
use super::names::{self, is_among};
use crate::text::brief;

const PICTURE_EXTENSIONS: &str = "png jpg jpeg webp gif bmp tif tiff";
const CLIP_EXTENSIONS: &str = "wav mp3 flac ogg opus aac m4a webm";

/// Its paths are as the row has them, which is relative to the data file.
#[derive(Debug, Default, PartialEq)]
pub struct Extras {
    pub params: Map<String, Value>,
    pub pictures: Vec<String>,
    /// Pictures that a chat's server fetches or decodes itself.
    pub picture_urls: Vec<String>,
    pub clip: Option<String>,
}

fn is_a_url(text: &str) -> bool {
    ["http://", "https://", "data:"].iter().any(|scheme| text.starts_with(scheme))
}

pub fn is_a_picture(value: &Value) -> bool {
    let extension = value.as_str().and_then(|text| text.trim().rsplit_once('.'));
    extension.is_some_and(|(_, extension)| is_among(&extension.to_lowercase(), PICTURE_EXTENSIONS))
}

/// A data set is someone else's text, so it can have only pictures and sound sent, and no key or other file.
fn path_of(value: &Value, what: &str, extensions: &str) -> Result<String, String> {
    let has_only_a_path = value["bytes"].is_null() && value["array"].is_null();
    let path = value.as_str().or(value["path"].as_str().filter(|_| has_only_a_path)).unwrap_or_default().trim();
    if is_a_url(path) || is_among(&path.rsplit('.').next().unwrap_or_default().to_lowercase(), extensions) {
        return Ok(path.to_owned());
    }
    Err(format!(
        "has {:?} for a {what}; give the path of a file that ends in one of: {extensions}",
        brief(&param_text(value), 60)
    ))
}

/// A table has only text, so a request field is read as what its text spells.
fn typed(name: &str, value: &Value) -> Result<Value, String> {
    let Some(text) = value.as_str().map(str::trim) else { return Ok(value.clone()) };
    let refusal =
        |example: &str| format!("has {:?} for `{name}`; write a plain number, such as {example}", brief(text, 40));
    if is_among(name, names::OF_WHOLE_NUMBERS) {
        // pandas writes the whole numbers of a column with gaps as "100.0".
        return text.strip_suffix(".0").unwrap_or(text).parse::<i64>().map(Value::from).map_err(|_| refusal("1200"));
    }
    match serde_json::from_str::<Value>(&text.to_lowercase()) {
        Ok(figure) if (figure.is_number() || figure.is_boolean()) && !is_among(name, names::OF_TEXTS) => Ok(figure),
        _ if is_among(name, names::OF_FRACTIONS) => Err(refusal("0.5")),
        _ => Ok(structured(value)),
    }
}

impl Extras {
    pub fn take(fields: &mut Fields, case: &Case, rules: &FieldRules) -> Result<Self, String> {
        let mut extras = Extras::default();
        let spec = case.kind.spec();
        if case.kind == Kind::Command {
            return Ok(extras);
        }
        let usual = match spec.medium {
            Medium::Text => names::OF_TEXT_REQUESTS,
            Medium::Audio => names::OF_SOUND_REQUESTS,
            Medium::Image | Medium::Video => names::OF_PICTURE_REQUESTS,
            _ => "dimensions",
        };
        let usual = usual.split(' ').filter(|name| spec.converses || !name.contains("tool"));
        for name in usual.chain(rules.send.iter().map(String::as_str)) {
            if let Some(value) = fields.take(&[name]) {
                extras.params.insert(name.to_owned(), typed(name, &value)?);
            }
        }
        // LLaMA-Factory and Glaive list the functions bare.
        for tool in extras.params.get_mut("tools").and_then(Value::as_array_mut).into_iter().flatten() {
            if tool["name"].is_string() && tool["type"].is_null() {
                *tool = json!({ "type": "function", "function": tool.take() });
            }
        }
        if !matches!(spec.images, Images::Refused(_)) {
            extras.take_pictures(fields, case)?;
        }
        if spec.medium == Medium::Audio {
            extras.params.extend(fields.take(&["reference_text"]).map(|text| ("ref_text".to_owned(), text)));
            match fields.take(&names::CLIP).map(|clip| path_of(&clip, "clip", CLIP_EXTENSIONS)).transpose()? {
                Some(url) if is_a_url(&url) => drop(extras.params.insert("ref_audio".into(), url.into())),
                path => extras.clip = path,
            }
        }
        Ok(extras)
    }

    fn take_pictures(&mut self, fields: &mut Fields, case: &Case) -> Result<(), String> {
        let listed = match fields.take(&names::PICTURES).as_ref().map(structured) {
            Some(Value::Array(several)) => several,
            one => Vec::from_iter(one),
        };
        let paths = listed.iter().map(|picture| path_of(picture, "picture", PICTURE_EXTENSIONS));
        (self.picture_urls, self.pictures) =
            paths.collect::<Result<Vec<_>, _>>()?.into_iter().partition(|path| is_a_url(path));
        let in_all = listed.len() + case.images.len();
        match case.kind.spec().images {
            _ if !self.picture_urls.is_empty() && (!case.kind.spec().converses || !self.pictures.is_empty()) => {
                Err("has a picture as a URL; save it as a file, and give its path".into())
            }
            _ if case.kind == Kind::Video && !listed.is_empty() && in_all > 1 => {
                Err("has a picture, and a video's row may have only one; give several as the case's `images`".into())
            }
            Images::Required(fix) if in_all == 0 => Err(format!("has no `image`; {fix}")),
            _ => Ok(()),
        }
    }

    /// Tells apart rows that have the same prompt. It is absent if there is nothing to send.
    pub fn digest(&self) -> Option<String> {
        if self.params.is_empty() && self.pictures.is_empty() && self.clip.is_none() {
            return None;
        }
        let mut all = json!([self.params, self.pictures, self.clip]);
        all.sort_all_objects();
        Some(hex::encode(&Sha256::digest(all.to_string())[..6]))
    }
}
