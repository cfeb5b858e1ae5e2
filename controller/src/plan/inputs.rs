//! Finds a plan's input files, and lists those that have to be sent to the host.

use std::collections::BTreeSet;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use valctl_proto::word::{Slot, Word};

use super::resolver::Resolver;
use super::{FilePath, Location, Purpose, Upload};
use crate::document::At;

const MAX_UPLOAD_FILES: usize = 10_000;
const MAX_UPLOAD_BYTES: u64 = 1 << 30;

impl Resolver<'_> {
    pub fn location(&mut self, written: &str, at: &At) -> Location {
        let scope = self.scope([]);
        let path = match written.strip_prefix("host:") {
            Some(path) => FilePath::Host(self.word(&scope, path, at)),
            None => FilePath::Workstation(
                self.dir.clone().join(self.word(&scope, written, at).fill(|_| crate::home::user_home())),
            ),
        };
        Location { written: written.to_owned(), path }
    }

    /// Sends a workstation file, or each file of a folder, to `path` in the run's folder.
    pub fn send(&mut self, source: &Path, path: &str, at: &At) {
        if self.purpose == Purpose::Judge {
            self.files.push(Upload {
                source: source.to_owned(),
                path: path.to_owned(),
                executable: false,
                sha256: None,
            });
            return;
        }
        let wanted =
            |entry: &walkdir::DirEntry| ![".git", "__pycache__"].iter().any(|skipped| entry.file_name() == *skipped);
        let walk = walkdir::WalkDir::new(source).follow_links(true).sort_by_file_name();
        for entry in walk.into_iter().filter_entry(wanted) {
            let (entry, facts) = match entry.and_then(|entry| entry.metadata().map(|facts| (entry, facts))) {
                Ok(found) => found,
                Err(error) => {
                    let cause = error.io_error().map_or_else(|| error.to_string(), ToString::to_string);
                    return self.problem(
                        at,
                        format!(
                            "cannot read {}: {cause}; paths are relative to the plan, or start with `host:`",
                            source.display()
                        ),
                    );
                }
            };
            if !facts.is_file() {
                continue;
            }
            self.uploaded_bytes += facts.len();
            if self.files.len() >= MAX_UPLOAD_FILES || self.uploaded_bytes > MAX_UPLOAD_BYTES {
                return self.problem(
                    at,
                    format!("a plan may send {MAX_UPLOAD_FILES} files and 1 GiB; keep larger inputs on the host"),
                );
            }
            let below = entry.path().strip_prefix(source).unwrap_or(Path::new("")).to_string_lossy().into_owned();
            let path = if below.is_empty() { path.to_owned() } else { format!("{path}/{below}") };
            self.files.push(Upload {
                source: entry.into_path(),
                path,
                executable: facts.permissions().mode() & 0o100 != 0,
                sha256: None,
            });
        }
    }

    /// Resolves a file that the host reads for a request. A file on the workstation is sent there, once.
    pub(super) fn input(&mut self, written: &str, at: &At) -> Word {
        let source = match self.location(written, at).path {
            FilePath::Host(word) => return word,
            FilePath::Workstation(source) => source,
        };
        let mut earlier_uploads = self.files.iter().filter(|file| file.source == source);
        if let Some(path) = earlier_uploads.find_map(|file| file.path.strip_prefix("inputs/")) {
            return Word::under(Slot::Inputs, path);
        }
        if source.is_dir() {
            self.problem(at, "this is a folder; list its files one by one");
        }
        self.input_in(&self.files.len().to_string(), &source, at)
    }

    /// Sends a workstation file to this folder of the run's inputs, unless it is there already.
    pub(super) fn input_in(&mut self, folder: &str, source: &Path, at: &At) -> Word {
        let path = format!("{folder}/{}", source.file_name().unwrap_or_default().to_string_lossy());
        let upload = format!("inputs/{path}");
        if self.files.iter().all(|file| file.path != upload) {
            self.send(source, &upload, at);
        }
        Word::under(Slot::Inputs, &path)
    }

    pub(super) fn uploads(&mut self) {
        let mut names = BTreeSet::new();
        for (index, written) in self.raw.upload.iter().flat_map(|upload| upload.all()).enumerate() {
            let at = At::root("upload").at(index);
            let FilePath::Workstation(source) = self.location(written, &at).path else {
                self.problem(&at, "this file is on the host already; name its path in the command instead");
                continue;
            };
            let name = source.file_name().unwrap_or_default().to_string_lossy().into_owned();
            if name.is_empty() || !names.insert(name.clone()) {
                self.problem(&at, "each upload lands in {{upload}} under its last name, so that has to be its own");
            }
            self.send(&source, &format!("upload/{name}"), &at);
        }
    }
}
