//! Texts as words of a bash script, in which nothing is expanded but the variables that stand for what was masked.

use std::collections::BTreeSet;

use indexmap::{IndexMap, IndexSet};
use valctl_proto::secret::{MARKER_START, MASK, marker};

use super::super::Mask;
use crate::text::{credentials, steers};

/// One word that is exactly this text, which cannot hold a NUL.
pub fn quote(text: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-+=/.:@%".contains(c);
    if !text.is_empty() && text.chars().all(is_plain) {
        return text.to_owned();
    }
    if !text.contains(|c| steers(c) || c == '\n') {
        return format!("'{}'", text.replace('\'', r"'\''"));
    }
    let spelled = |c: char| match c {
        '\n' => r"\n".to_owned(),
        '\'' | '\\' => format!("\\{c}"),
        _ if steers(c) => c.to_string().bytes().map(|byte| format!("\\x{byte:02x}")).collect(),
        _ => c.to_string(),
    };
    format!("$'{}'", text.chars().map(spelled).collect::<String>())
}

/// A name that a shell takes for a variable's, as `API_KEY` for `--api-key`.
pub fn variable_name(text: &str) -> String {
    let name: String = text.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '_' }).collect();
    let name = name.trim_start_matches('_');
    if name.starts_with(|c: char| c.is_ascii_alphabetic()) { name.to_owned() } else { format!("SECRET{name}") }
}

/// Texts hold a variable as a plan holds a secret: as its marker.
pub struct Words<'a> {
    pub mask: &'a Mask,
    /// The variables whose markers count. Any other marker is text.
    known: BTreeSet<String>,
    /// The variables that the words so far read.
    pub used: IndexSet<String>,
    /// The variables that need not be set, each with its masked value.
    pub defaults: IndexMap<String, String>,
}

impl<'a> Words<'a> {
    /// `plan` is the text of the plan and its vars.
    pub fn new(mask: &'a Mask, plan: &str) -> Self {
        let marked = plan.split(MARKER_START).skip(1).filter_map(|rest| Some(rest.split_once('%')?.0));
        let known = marked.filter(|name| variable_name(name) == *name).map(String::from).collect();
        Words { mask, known, used: IndexSet::new(), defaults: IndexMap::new() }
    }

    /// The marker of a variable that has to be set.
    pub fn variable(&mut self, name: &str) -> String {
        let name = variable_name(name);
        self.known.insert(name.clone());
        marker(&name)
    }

    /// The marker of a variable that is `default` unless it is set.
    pub fn variable_or(&mut self, name: &str, default: &str) -> String {
        let mut name = variable_name(name);
        while self.defaults.get(&name).is_some_and(|other| other != default) {
            name.push('_');
        }
        self.defaults.insert(name.clone(), default.to_owned());
        self.variable(&name)
    }

    pub fn has_a_variable(&self, text: &str) -> bool {
        self.known.iter().any(|name| text.contains(&marker(name)))
    }

    /// A prompt or a body with a variable for each secret. Stars of its own stay.
    pub fn without_secrets(&mut self, text: &str) -> String {
        if !self.mask.finds_a_secret(text.as_bytes()) {
            return text.to_owned();
        }
        let secret = self.variable("SECRET");
        let masked = Vec::from_iter(text.split(MASK).map(|piece| self.mask.evidence(piece).replace(MASK, &secret)));
        masked.join(MASK)
    }

    pub fn word(&mut self, text: &str) -> String {
        let mut word = String::new();
        let mut done = 0;
        for (at, _) in text.match_indices(MARKER_START) {
            let name = self.known.iter().find(|name| at >= done && text[at..].starts_with(&marker(name)));
            let Some(name) = name else { continue };
            if at > done {
                word += &quote(&text[done..at]);
            }
            word += &format!("\"${{{name}:?}}\"");
            done = at + marker(name).len();
            self.used.insert(name.clone());
        }
        if done < text.len() || word.is_empty() {
            word += &quote(&text[done..]);
        }
        word
    }

    /// As [`Self::word`], for a text that has been masked. Its `~` is the home folder, and `name` has its secret.
    pub fn masked_word(&mut self, masked: &str, name: &str) -> String {
        let text = if masked.contains(MASK) { masked.replace(MASK, &self.variable(name)) } else { masked.to_owned() };
        let mut word = String::new();
        let mut done = 0;
        for (at, _) in text.match_indices("~/") {
            if at == 0 || text[..at].ends_with(['=', ':', '/']) {
                if at > done {
                    word += &self.word(&text[done..at]);
                }
                word += "\"$HOME\"";
                done = at + 1;
            }
        }
        word + &self.word(&text[done..])
    }

    /// A masked command.
    pub fn command(&mut self, argv: &[String]) -> String {
        let argv = Vec::from_iter(argv.iter().map(String::as_str));
        let mut words = Vec::new();
        let mut flag = "";
        for (word, secrets) in argv.iter().zip(credentials::find_in_words(&argv)) {
            let masked = self.mask.apply(&credentials::replace(word, &secrets, |_| MASK.to_owned()));
            let name = masked.split_once('=').map_or(flag, |(name, _)| name).to_uppercase();
            words.push(self.masked_word(&masked, &name));
            flag = if word.starts_with('-') { word } else { "" };
        }
        words.join(" ")
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(60))]

        #[test]
        fn bash_reads_a_word_back_as_its_text_with_only_the_plans_secrets_put_in(
            pieces in prop::collection::vec("[a-f'\"\\\\$`(){}~*!#;, \n\r\x1b\u{9b}\u{202e}é]{0,8}|%secret\\.(KEY|PATH)%", 0..6),
        ) {
            let text = pieces.concat();
            let mask = Mask::new(&[], &[]);
            let word = Words::new(&mask, "%secret.KEY%").word(&text);
            prop_assert!(!word.contains(|c| steers(c) || c == '\n'));
            let mut bash = std::process::Command::new("bash");
            let printed = bash.env("KEY", "a 'b'").args(["-c", &format!("printf %s {word}")]).output().unwrap();
            prop_assert_eq!(String::from_utf8(printed.stdout).unwrap(), text.replace("%secret.KEY%", "a 'b'"));
        }
    }
}
