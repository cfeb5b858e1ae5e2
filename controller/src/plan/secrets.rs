//! Takes the credentials out of a plan before anything else reads it, and leaves a marker in the place of each.
//!
//! A marker names a variable, as in `%secret.VALCTL_KEY_1%`. The command that loaded the plan remembers its value, and
//! any later one reads it from the environment.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use valctl_proto::secret::{self, is_credential, is_distinctive};

use super::StoredPlan;
use super::text::{self, Content, Entry};
use crate::error::usage;
use crate::text::credentials::{self, MARKER};

/// The values that this process has taken out of a plan, by their variables.
static REMEMBERED: Mutex<BTreeMap<String, String>> = Mutex::new(BTreeMap::new());

fn remembered() -> MutexGuard<'static, BTreeMap<String, String>> {
    REMEMBERED.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The keys of commands and variables. Numbers under other keys are limits and settings, which have to stay numbers.
const TEXT_ONLY: [&str; 8] = ["args", "build", "command", "container", "env", "headers", "run", "vars"];

/// A plan's text and its `--var`s, without their secrets.
#[derive(Default)]
pub struct Concealed {
    pub source: String,
    pub vars: BTreeMap<String, String>,
    /// The secrets, by the variable that each one's marker names.
    pub values: BTreeMap<String, String>,
    /// The variables of the markers that the plan came with.
    taken: BTreeSet<String>,
    /// Each var with a name that it is the value of, as `k` is in `--api-key {{k}}`.
    aliases: BTreeSet<(String, String)>,
    /// The names of variants, cases, steps and models. Reports show these, so a key that equals one is no secret.
    names: BTreeSet<String>,
}

impl Concealed {
    pub fn new(source: &str, vars: &BTreeMap<String, String>) -> Self {
        let mut concealed = Concealed { taken: marked_variables(source, vars), ..Concealed::default() };
        for entry in text::entries(source) {
            concealed.learn_from(&entry);
        }
        let mut source = text::rewritten(source, |entry| concealed.without_credentials(entry));
        let mut vars = vars.clone();
        for (name, value) in &mut vars {
            let places = concealed.places_in_value(name, value);
            *value = credentials::replace(value, &places, |found| concealed.marker_for(found));
        }
        // All secrets are known only now, and one may also appear where nothing shows it to be a credential.
        let markers = markers_by_value(&concealed.values);
        let texts = |entry: &Entry| entry.pieces.iter().map(|piece| secret::replaced(&piece.text, &markers)).collect();
        source = text::rewritten(&source, texts);
        for value in vars.values_mut() {
            *value = secret::replaced(value, &markers);
        }
        Concealed { source, vars, ..concealed }
    }

    /// Notes the names, the declared secrets, and the vars that are used where a credential would be.
    fn learn_from(&mut self, entry: &Entry) {
        let words = Vec::from_iter(entry.pieces.iter().map(|piece| piece.text.trim()));
        if is_a_public_name(entry) {
            self.names.extend(words.iter().map(|name| name.to_string()));
        }
        if ["secret_env", "api_key_env"].contains(&entry.key.as_str()) {
            for name in words.iter().filter(|name| name.chars().all(|c| c.is_alphanumeric() || c == '_')) {
                // A var of a secret's name is a secret, whatever the name is.
                self.aliases.insert((name.to_string(), "secret".to_owned()));
                if let Ok(value) = std::env::var(name) {
                    self.values.insert(name.to_string(), value.trim().to_owned());
                }
            }
        }
        let line = format!("{}={}", entry.key, words.join(" "));
        for (name, place) in credentials::settings(&line) {
            let value = &line[place];
            if value.starts_with(['$', '{']) {
                self.aliases.insert((value.trim_matches(['$', '{', '}']).to_owned(), name.to_owned()));
            }
        }
    }

    fn places_in_value(&self, name: &str, value: &str) -> Vec<Range<usize>> {
        let mut aliases = self.aliases.iter().filter(|(var, _)| var == name).map(|(_, alias)| alias.as_str());
        credentials::find_in_value(aliases.find(|alias| is_credential(alias, value)).unwrap_or(name), value)
    }

    fn without_credentials(&mut self, entry: &Entry) -> Vec<String> {
        let words = Vec::from_iter(entry.pieces.iter().map(|piece| piece.text.as_str()));
        let takes_only_text = TEXT_ONLY.contains(&entry.table.as_str()) || TEXT_ONLY.contains(&entry.key.as_str());
        let mut texts = Vec::new();
        for (piece, in_the_command) in entry.pieces.iter().zip(credentials::find_in_words(&words)) {
            let text = piece.text.as_str();
            let places = match entry.content {
                Content::Evidence => Vec::new(),
                Content::Param if text.contains(char::is_whitespace) && !is_credential(&entry.key, text) => Vec::new(),
                _ if piece.is_a_number && !takes_only_text => Vec::new(),
                _ if words.len() > 1 && !in_the_command.is_empty() => in_the_command,
                _ => self.places_in_value(&entry.key, text),
            };
            let is_a_line = words.len() == 1 && TEXT_ONLY.contains(&entry.key.as_str());
            let marker = |found: &str| self.marker_for(&if is_a_line { unescaped(found, text) } else { found.into() });
            texts.push(credentials::replace(text, &places, marker));
        }
        texts
    }

    fn marker_for(&mut self, value: &str) -> String {
        if let Some((variable, _)) = self.values.iter().find(|(_, known)| *known == value) {
            return secret::marker(variable);
        }
        if self.names.contains(value) {
            return value.to_owned();
        }
        let is_free = |variable: &String| !self.taken.contains(variable) && !self.values.contains_key(variable);
        let variable = (1..).map(|number| format!("VALCTL_KEY_{number}")).find(is_free).expect("some number is free");
        self.values.insert(variable.clone(), value.to_owned());
        secret::marker(&variable)
    }

    pub fn remember(&self) {
        remembered().extend(self.values.clone());
    }
}

/// Whether the entry is the name of a variant, a case or a step, or the `model` of some `params`.
fn is_a_public_name(entry: &Entry) -> bool {
    match (entry.table.as_str(), entry.key.as_str()) {
        // A request's own fields may have tables of these names too.
        ("variant" | "case" | "step", "name") => entry.content == Content::Setup,
        ("params", "model") => true,
        _ => false,
    }
}

/// A part of a command line as its program gets it. A marker is put back only after the line has been split.
fn unescaped(part: &str, line: &str) -> String {
    let stays = shlex::split(line).is_none_or(|words| words.iter().any(|word| word.contains(part)));
    if stays { part.to_owned() } else { shlex::split(part).map_or_else(|| part.to_owned(), |words| words.join(" ")) }
}

/// The marker for each of these values that cannot be mistaken for a word or a figure.
fn markers_by_value(values: &BTreeMap<String, String>) -> BTreeMap<String, String> {
    let distinctive = values.iter().filter(|(_, value)| is_distinctive(value));
    distinctive.map(|(variable, value)| (value.trim().to_owned(), secret::marker(variable))).collect()
}

/// The variables that the markers in a plan's text and `--var`s name.
fn marked_variables(source: &str, vars: &BTreeMap<String, String>) -> BTreeSet<String> {
    let texts = vars.values().map(String::as_str).chain([source]);
    texts.flat_map(|text| MARKER.captures_iter(text)).map(|found| found[1].to_owned()).collect()
}

fn value_of(variable: &str) -> Result<String, String> {
    if !remembered().contains_key(variable)
        && let Ok(value) = std::env::var(variable)
    {
        remembered().insert(variable.to_owned(), value);
    }
    let value = remembered().get(variable).cloned();
    value.map(|value| value.trim_end_matches(['\r', '\n']).to_owned()).ok_or_else(|| {
        let marker = secret::marker(variable);
        format!(
            "the secret that was typed where the plan now has {marker} was not stored; export it as {variable} \
             (`valctl plan show RUN` prints the plan)"
        )
    })
}

/// Puts the secrets back into a command that runs on the workstation. The error says which variable to set.
pub fn put_back(argv: &[String]) -> Result<Vec<String>, String> {
    let mut values = BTreeMap::new();
    for found in argv.iter().flat_map(|word| MARKER.captures_iter(word)) {
        values.insert(found[0].to_owned(), value_of(&found[1])?);
    }
    Ok(argv.iter().map(|word| secret::replaced(word, &values)).collect())
}

/// Replaces the secrets in what a command printed with their markers, so that it may be stored.
pub fn taken_out(text: String) -> String {
    secret::replaced(&text, &markers_by_value(&remembered()))
}

impl StoredPlan {
    /// Takes the secrets out of what did not come through [`Concealed`]: files of prompts, and a plan that 0.2.0 stored.
    pub fn conceal(&mut self) -> Result<()> {
        let concealed = Concealed::new(&self.source, &self.overrides.vars);
        concealed.remember();
        self.source = concealed.source;
        self.overrides.vars = concealed.vars;
        Ok(secret::replace_in(&mut self.plan, &markers_by_value(&remembered()))?)
    }

    /// The value of each marker that the host will meet.
    pub fn typed_secrets(&self) -> Result<BTreeMap<String, String>> {
        // A data set cannot ask for any other variable by spelling a marker.
        let mut variables = marked_variables(&self.source, &self.overrides.vars);
        variables.extend(remembered().keys().cloned());
        let job = serde_json::to_string(&self.plan.job)?;
        let mut values = BTreeMap::new();
        for variable in variables.iter().filter(|variable| job.contains(&secret::marker(variable))) {
            values.insert(secret::marker(variable), value_of(variable).map_err(usage)?);
        }
        Ok(values)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::document::Document;
    use crate::plan::{Overrides, Plan, Purpose};

    #[test]
    fn credentials_are_taken_out_wherever_they_are_typed_and_the_rest_stays_as_written() {
        let source = r#"# was: --api-key <old-key-1>
vars = { k = "<by-an-alias>", size = 7 }
env.REDIS_PASS = "<abc>" # not abc
serve.command = '''serve {{port}} --api-key {{k}} \
    --hf-token '<two words>' --max-tokens 5'''
serve.headers.Authorization = "Bearer <a1b2c3d4>"
[[step]]
command = ["curl", "--password", "<p q>", "-p", "<a1b2c3d4>", "--api-key", "<first1>", "<second2>", "in.txt"]
[[case]]
prompts = ["Is password=hunter2 strong? Say abc or <a1b2c3d4>"]
params = { max_tokens = 100, eos_token = "end", api_key = "<of-a-param>" }
extract.ms = 'token=([0-9]+)'
"#;
        let typed = source.replace(['<', '>'], "");
        let concealed = Concealed::new(&typed, &BTreeMap::new());
        let expected = regex::Regex::new("<.*?>").unwrap().replace_all(source, "***");
        assert_eq!(MARKER.replace_all(&concealed.source, "***"), expected);
        let values = concealed.values.iter().map(|(name, value)| (secret::marker(name), value.clone())).collect();
        assert_eq!(secret::replaced(&concealed.source, &values), typed);
        assert_eq!(Concealed::new(&concealed.source, &BTreeMap::new()).source, concealed.source);
    }

    #[test]
    fn a_models_name_that_serves_as_a_key_stays() {
        let source = "env.OPENAI_API_KEY = 'llama-3.1-8b'\n[[variant]]\nname = 'llama-3.1-8b'";
        assert_eq!(Concealed::new(source, &BTreeMap::new()).source, source);
    }

    #[test]
    fn only_the_names_that_reports_show_keep_an_equal_key_from_being_concealed() {
        for (other, is_public) in [
            ("[[case]]\nname = 'a1b2c3d4'", true),
            ("[[step]]\nname = 'a1b2c3d4'", true),
            ("[[case]]\nparams.model = 'a1b2c3d4'", true),
            ("[[variant]]\nparams = { model = 'a1b2c3d4' }", true),
            ("vars.name = 'a1b2c3d4'", false),
            ("vars.model = 'a1b2c3d4'", false),
            ("env.name = 'a1b2c3d4'", false),
            ("[[variant]]\nenv.model = 'a1b2c3d4'", false),
            ("[[case]]\nparams.step.name = 'a1b2c3d4'", false),
        ] {
            let source = Concealed::new(&format!("env.API_KEY = 'a1b2c3d4'\n{other}"), &BTreeMap::new()).source;
            assert_eq!(source.contains("a1b2c3d4"), is_public, "{source}");
        }
    }

    #[test]
    fn a_build_gets_no_credential_from_the_plans_env() {
        let source = "env = { HF_TOKEN = 'typed1', JOBS = 2 }\nsource = { repo = 'r', build = 'make' }\n\
            [[step]]\nname = 's'\ncommand = '{{source}}/test'";
        let document = Document { path: "plan.toml".into(), text: Concealed::new(source, &BTreeMap::new()).source };
        let job = Plan::of(&document, &Overrides::default(), Purpose::Judge).unwrap().job;
        assert_eq!(Vec::from_iter(job.source.unwrap().build.unwrap().env.into_keys()), ["JOBS"]);
        assert!(job.steps[0].launch.env.contains_key("HF_TOKEN"));
    }

    #[test]
    fn a_value_is_kept_as_its_program_would_have_got_it() {
        let vars = [("hf_token".to_owned(), "given".to_owned())].into();
        let concealed = Concealed::new("serve.command = 's --password a\\&b'\nenv.DB_PWD = 4711", &vars);
        assert_eq!(BTreeSet::from_iter(concealed.values.values().map(String::as_str)), ["4711", "a&b", "given"].into());
        assert!(MARKER.is_match(&concealed.vars["hf_token"]));
    }
}
