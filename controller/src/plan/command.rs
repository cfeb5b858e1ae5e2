//! Splits a command line as a POSIX shell would, and fills in `{{names}}`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use regex::Regex;
use valctl_proto::container::RunLine;
use valctl_proto::word::{Part, Slot, Word};

use crate::document::suggestion;
use crate::text::regex;

/// What a var may grow to through the vars it names. A longer word is more than Linux passes to a program.
const MAX_WORD: usize = 128 << 10;
const MAX_EXPANSIONS: usize = 1000;
const MAX_NESTING: usize = 8;

pub static PLACEHOLDER: LazyLock<Regex> = LazyLock::new(|| regex(r"\{\{ *([A-Za-z_][A-Za-z0-9_.-]*) *\}\}"));

fn refuse_nul(text: &str) -> Result<(), String> {
    if text.contains('\0') { Err("no program can be given a NUL character; remove it".into()) } else { Ok(()) }
}

/// Splits a line into words. Unlike `shlex`, it refuses what only a shell could act on, and says what to write instead.
pub fn split(line: &str) -> Result<Vec<String>, String> {
    refuse_nul(line)?;
    let line = PLACEHOLDER.replace_all(line, "{{$1}}");
    let mut words = Vec::new();
    let mut word = None::<String>;
    let mut chars = line.chars();
    let unclosed =
        |quote: char| format!("a {quote} is never closed; close it, or write the command as a list of words");
    while let Some(c) = chars.next() {
        match c {
            ' ' | '\t' | '\n' | '\r' => words.extend(word.take()),
            '#' if word.is_none() => drop(chars.find(|&c| c == '\n')),
            '\\' => match chars.next() {
                Some('\n') => {}
                escaped => {
                    word.get_or_insert_default().push(escaped.ok_or("the command ends in a backslash; remove it")?)
                }
            },
            '\'' | '"' => {
                let word = word.get_or_insert_default();
                loop {
                    match chars.next().ok_or_else(|| unclosed(c))? {
                        end if end == c => break,
                        '\\' if c == '"' => match chars.next().ok_or_else(|| unclosed(c))? {
                            '\n' => {}
                            special @ ('"' | '\\' | '$' | '`') => word.push(special),
                            other => word.extend(['\\', other]),
                        },
                        other => word.push(other),
                    }
                }
            }
            '$' | '`' => {
                return Err(format!(
                    "no shell runs, so `{c}` is not expanded; use `vars` with {{{{name}}}}, `~/`, `env`, or sh -c '...'"
                ));
            }
            '|' | '&' | ';' | '<' | '>' | '(' | ')' => {
                return Err(format!(
                    "no shell runs, so `{c}` does nothing; quote it, or wrap the command in sh -c '...' (output is logged anyway)"
                ));
            }
            '\u{a0}' | '\u{201c}' | '\u{201d}' | '\u{2018}' => {
                return Err(format!(
                    "{c:?} is a typographic character that a shell does not treat as a space or quote; retype it"
                ));
            }
            other => word.get_or_insert_default().push(other),
        }
    }
    words.extend(word);
    Ok(words)
}

/// Why this command cannot be run.
pub fn objection(argv: &[String]) -> Option<String> {
    let Some(program) = argv.first() else { return Some("the command is empty".into()) };
    match (program.rsplit('/').next()?, program.split_once('=')) {
        (_, Some((name, _))) if !name.contains('/') => {
            Some(format!("no shell runs, so `{name}=` sets nothing; move it to `env`"))
        }
        (name @ ("docker" | "podman"), _) if RunLine::parse(argv).is_none() => Some(format!(
            "valctl can stop only what `{name} run` starts; use that, or start the server yourself and give its `url` under [serve]"
        )),
        ("sudo", _) => Some(
            "`sudo` would escape the run's units, so valctl could not stop it; start that server yourself and give its `url` under [serve]".into()
        ),
        ("cd" | "source" | "export" | ".", _) => {
            Some(format!("no shell runs, so `{program}` does nothing; use `workdir`, `venv` or `env`"))
        }
        _ => None,
    }
}

/// Whether the text has `{{name}}`.
pub fn names(text: &str, name: &str) -> bool {
    PLACEHOLDER.captures_iter(text).any(|found| &found[1] == name)
}

/// The names that a word may use.
#[derive(Clone, Default)]
pub struct Scope {
    /// The plan's vars, whose values may name other vars.
    pub vars: BTreeMap<String, String>,
    /// The names that valctl or a case gives, whose values are taken as they are.
    pub given: BTreeMap<String, Word>,
    /// The words of `{{images}}`, where that name exists.
    pub images: Option<Vec<Word>>,
    /// The variables of `secret_env` and `api_key_env`, which no word may have.
    pub secrets: BTreeSet<String>,
}

impl Scope {
    pub fn with(mut self, slots: &[(&str, Slot)]) -> Self {
        self.given.extend(slots.iter().map(|&(name, slot)| (name.to_owned(), Word::slot(slot))));
        self
    }

    pub fn word(&self, template: &str, used: &mut BTreeSet<String>) -> Result<Word, String> {
        let mut parts = Vec::new();
        self.expand(template, 0, &mut parts, used)?;
        let mut word: Vec<Part> = Vec::new();
        for part in parts {
            match (word.last_mut(), part) {
                (_, Part::Text(text)) if text.is_empty() => {}
                (Some(Part::Text(so_far)), Part::Text(text)) => so_far.push_str(&text),
                (_, part) => word.push(part),
            }
        }
        let word = Word(word);
        refuse_nul(&word.shown())?;
        if word.shown().len() > MAX_WORD {
            Err(format!("this word is over the limit of {MAX_WORD} bytes"))
        } else {
            Ok(word)
        }
    }

    /// Fills in a template. It gives one word, or one for each image.
    pub fn words(&self, template: &str, used: &mut BTreeSet<String>) -> Result<Vec<Word>, String> {
        match &self.images {
            Some(images) if template == "{{images}}" => Ok(images.clone()),
            _ => self.word(template, used).map(|word| vec![word]),
        }
    }

    fn expand(
        &self,
        template: &str,
        depth: usize,
        parts: &mut Vec<Part>,
        used: &mut BTreeSet<String>,
    ) -> Result<(), String> {
        if depth > MAX_NESTING || parts.len() > MAX_EXPANSIONS {
            return Err("these vars name each other in a circle, or too often".into());
        }
        let mut rest = template;
        if parts.is_empty() && (template == "~" || template.starts_with("~/")) {
            parts.push(Part::Slot { slot: Slot::Home });
            rest = &template[1..];
        }
        while let Some(found) = PLACEHOLDER.captures(rest) {
            let whole = found.get_match();
            let name = &found[1];
            if whole.start() > 0 {
                parts.push(Part::Text(rest[..whole.start()].to_owned()));
            }
            match (self.given.get(name), self.vars.get(name)) {
                (Some(_), Some(_)) => {
                    return Err(format!(
                        "`{name}` is both a var and a name that valctl or the case gives; rename the var"
                    ));
                }
                (Some(word), None) => parts.extend(word.0.iter().cloned()),
                (None, Some(value)) => {
                    used.insert(name.to_owned());
                    self.expand(value, depth + 1, parts, used)?;
                }
                (None, None) if name == "images" && self.images.is_some() => {
                    return Err("{{images}} gives a word for each image, so it has to stand alone".into());
                }
                (None, None) if self.secrets.contains(name) => {
                    return Err(format!(
                        "{name} is a secret, so it cannot be put here; a command has it in its environment, and a header may end in it"
                    ));
                }
                (None, None) => {
                    return Err(format!(
                        "{{{{{name}}}}} is not defined here; add it to `vars`, or {}",
                        suggestion(name, self.vars.keys().chain(self.given.keys()))
                    ));
                }
            }
            rest = &rest[whole.end()..];
        }
        parts.push(Part::Text(rest.to_owned()));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(5000))]

        #[test]
        fn whatever_is_accepted_splits_as_an_independent_splitter_does(line in "[ab '\"\\\\\n#é=]{0,11}") {
            // shlex takes a line continuation between words for the start of a word. A shell does not.
            if !format!(" {line}").contains(" \\\n") && !line.contains("\n\\\n") {
                prop_assert_eq!(split(&line).ok(), shlex::split(&line));
            }
        }

        #[test]
        fn quoted_words_come_back_unchanged(words in prop::collection::vec("[\t-z|-~]{0,7}", 1..5)) {
            prop_assert_eq!(split(&valctl_proto::shell_line(&words)), Ok(words));
        }
    }

    #[test]
    fn a_nul_is_refused_in_a_line_and_in_a_word() {
        assert!(split("serve a\0b").unwrap_err().contains("NUL"));
        assert!(Scope::default().word("a\0b", &mut BTreeSet::new()).unwrap_err().contains("NUL"));
    }

    #[test]
    fn a_given_value_stays_text_while_a_var_is_expanded() {
        let vars = [("model", "~/m/{{size}}"), ("size", "7b"), ("loop", "{{loop}}")]
            .map(|(k, v)| (k.to_owned(), v.to_owned()));
        let scope = Scope {
            vars: vars.into(),
            given: [("negative".to_owned(), Word::text("~/{{size}}"))].into(),
            ..Scope::default()
        };
        let word = |template| scope.word(template, &mut BTreeSet::new());
        assert_eq!(word("{{model}}"), Ok(Word::under(Slot::Home, "m/7b")));
        assert_eq!(word("{{negative}}"), Ok(Word::text("~/{{size}}")));
        assert_eq!(word(r#"{"a":{"b":1}}"#), Ok(Word::text(r#"{"a":{"b":1}}"#)));
        assert!(word("{{loop}}").unwrap_err().contains("circle"));
        assert!(word("{{modle}}").unwrap_err().contains("did you mean `model`"));
    }
}
