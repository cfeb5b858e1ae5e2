//! Resolves a case's `prompts`, and sends the files that its rows name.

use std::fs::File;
use std::path::Path;

use sha2::{Digest, Sha256};
use valctl_proto::job::Case;
use valctl_proto::word::Word;

use super::raw::{self, Names};
use super::resolver::Resolver;
use super::{CaseRules, FilePath, Prompts, Purpose};
use crate::document::At;

impl Resolver<'_> {
    /// Gives `whole` its prompts. `first_cell` is the case as it will run, which says how many it needs.
    pub(super) fn prompts(
        &mut self,
        raw: &raw::Case,
        first_cell: &Case,
        whole: &mut Case,
        rules: &mut CaseRules,
        at: &At,
    ) {
        match &raw.prompts {
            None => {}
            Some(Names::Many(prompts)) => {
                if prompts.is_empty() {
                    self.problem(at, "there are no prompts here; give at least one");
                }
                whole.prompts = prompts.clone().into();
            }
            Some(Names::One(file)) => {
                // This stands in for a file that is read at launch, or that has a problem.
                whole.prompts = vec![String::new()].into();
                let Some(path) = self.file_at_hand(raw, file, at) else { return };
                let opened = File::open(&path).map_err(|error| {
                    format!(
                        "cannot read {}: {error}; `prompts` is a file, or a list in square brackets",
                        path.display()
                    )
                });
                let read = opened.and_then(|content| {
                    let prompts = Prompts::read(&path.to_string_lossy(), content, first_cell, rules);
                    prompts.map_err(|cause| format!("{file} {cause}"))
                });
                match read {
                    Ok(prompts) => {
                        prompts.warnings.iter().for_each(|warning| self.warn(format!("{file} {warning}")));
                        prompts.give_to(whole, rules, |named| self.file_of_a_row(file, &path, named, at));
                    }
                    Err(message) => self.problem(at, message),
                }
            }
        }
    }

    /// The path of a file of prompts on the workstation. Any other is noted, to be read at launch.
    fn file_at_hand(&mut self, raw: &raw::Case, file: &str, at: &At) -> Option<std::path::PathBuf> {
        let elsewhere = match self.location(file, at).path {
            FilePath::Workstation(path) if self.purpose == Purpose::Judge && !path.exists() => {
                Word::text(path.to_string_lossy())
            }
            FilePath::Workstation(path) => return Some(path),
            FilePath::Host(path) => path,
        };
        self.host_prompts.insert(raw.name.clone(), elsewhere);
        None
    }

    /// Sends a file that a row names. Its place on the host follows from the names alone, so that every run has the same.
    fn file_of_a_row(&mut self, data_file: &str, data_path: &Path, named: &str, at: &At) -> Word {
        let source = data_path.with_file_name(named);
        if self.purpose == Purpose::Run && !source.is_file() {
            let message = format!("{data_file} names {named:?}, which is no file; paths are relative to {data_file}");
            if !self.problems.iter().any(|problem| problem.at == *at) {
                self.problem(at, message);
            }
            return Word::default();
        }
        let folder = hex::encode(&Sha256::digest(format!("{data_file}\n{named}"))[..8]);
        self.input_in(&folder, &source, at)
    }
}
