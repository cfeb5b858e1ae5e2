//! Records the Python packages, repositories and weights that a run will use. It imports none of them.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use serde_json::Value;
use sha2::Digest;
use valctl_proto::job::Place;
use valctl_proto::software::{Package, Python, Repo, Snapshot, Software, SoftwareQuery, package_key};

use crate::os::files::entries;
use crate::os::{machine, tool};
use crate::state::artifact;
use crate::state::layout::State;

const MAX_SNAPSHOT_FILES: usize = 100_000;
const MAX_NAMED: usize = 50;

fn workdir(place: Option<&Place>) -> PathBuf {
    place.and_then(|place| place.workdir.as_ref()).map_or_else(machine::home, machine::path)
}

pub fn probe(state: &State, probe: &SoftwareQuery) -> Software {
    let base = workdir(probe.places.first());
    let mut software = Software {
        pythons: probe.places.iter().map(python).collect(),
        repos: probe.repos.iter().map(|(name, path)| (name.clone(), repo(&machine::path_from(&base, path)))).collect(),
        snapshots: probe
            .snapshots
            .iter()
            .map(|(name, path)| (name.clone(), snapshot(state, &machine::path_from(&base, path))))
            .collect(),
    };
    for (number, place) in probe.places.iter().enumerate() {
        let Some(word) = &place.workdir else { continue };
        let name = if workdir(Some(place)) == base || number == 0 { ".".to_owned() } else { word.shown() };
        if !software.repos.contains_key(&name) {
            software.repos.extend(Some((name, repo(&machine::path(word)))).filter(|(_, repo)| repo.error.is_none()));
        }
    }
    software
}

pub fn python(place: &Place) -> Python {
    let venv = place.venv.as_ref().map(|venv| machine::path_from(&workdir(Some(place)), venv));
    let interpreter = venv.as_ref().map_or_else(|| "python3".into(), |venv| venv.join("bin/python"));
    let script = "import sys; print(sys.version.split()[0], *filter(None, sys.path), sep='\\n')";
    let answer = tool::run(&[interpreter.as_os_str(), "-c".as_ref(), script.as_ref()], tool::QUICK).unwrap_or_default();
    let mut lines = answer.lines();
    let mut python = Python {
        venv: place.venv.as_ref().map(|venv| venv.shown()),
        version: lines.next().map(str::to_owned),
        ..Python::default()
    };
    // A venv whose interpreter is broken still has its packages, and that is when people want to see them.
    let own = venv.iter().flat_map(|venv| entries(&venv.join("lib"))).map(|lib| lib.join("site-packages"));
    for record in lines.map(PathBuf::from).chain(own).flat_map(|dir| entries(&dir)) {
        if let Some((name, version)) = name_and_version(&record) {
            python.packages.entry(package_key(&name)).or_insert_with(|| package(&record, version));
        }
    }
    python
}

fn name_and_version(record: &Path) -> Option<(String, String)> {
    let file = match record.extension()?.to_str()? {
        "dist-info" => "METADATA",
        "egg-info" => "PKG-INFO",
        _ => return None,
    };
    let headers: Vec<String> =
        BufReader::new(File::open(record.join(file)).ok()?).lines().take(16).map_while(Result::ok).collect();
    let header = |name: &str| Some(headers.iter().find_map(|line| line.strip_prefix(name))?.trim().to_owned());
    header("Name:").zip(header("Version:"))
}

/// Adds where the package came from, which pip records for anything but an index.
fn package(record: &Path, version: String) -> Package {
    let direct: Value = fs::read(record.join("direct_url.json"))
        .ok()
        .and_then(|bytes| serde_json::from_slice(&bytes).ok())
        .unwrap_or_default();
    let url = direct["url"].as_str();
    let commit = direct["vcs_info"]["commit_id"].as_str().map(str::to_owned);
    let mut package = Package {
        version,
        origin: url.map(without_credentials),
        commit,
        editable: direct["dir_info"]["editable"] == true,
        dirty: false,
    };
    if package.editable
        && let Some(url) = url.and_then(|url| reqwest::Url::parse(url).ok())
        && let Ok(dir) = url.to_file_path()
    {
        let repo = repo(&dir);
        package.commit = repo.commit;
        package.dirty = repo.dirty == Some(true);
        package.origin = repo.origin.or(package.origin);
    }
    package
}

pub fn without_credentials(url: &str) -> String {
    let Ok(mut parsed) = reqwest::Url::parse(url) else { return url.to_owned() };
    let _ = parsed.set_username("");
    let _ = parsed.set_password(None);
    parsed.set_query(None);
    parsed.into()
}

fn repo(dir: &Path) -> Repo {
    let git = |args: &[&str]| {
        let mut command = tool::command(&["git", "--no-optional-locks", "-C"]);
        command.arg(dir).args(args);
        tool::output(command, tool::QUICK).map(|text| text.trim().to_owned())
    };
    match git(&["rev-parse", "HEAD"]) {
        Ok(commit) => Repo {
            commit: Some(commit),
            origin: git(&["remote", "get-url", "origin"]).ok().map(|url| without_credentials(&url)),
            dirty: git(&["status", "--porcelain", "--untracked-files=no"]).ok().map(|changes| !changes.is_empty()),
            error: None,
        },
        Err(error) => Repo { error: Some(format!("{error:#}")), ..Repo::default() },
    }
}

fn snapshot(state: &State, dir: &Path) -> Snapshot {
    let mut snapshot = Snapshot::default();
    let mut check = || -> Result<()> {
        ensure!(dir.is_dir(), "there is no such folder");
        let files = walkdir::WalkDir::new(dir).min_depth(1).sort_by_file_name().into_iter();
        for (count, entry) in
            files.filter(|entry| !entry.as_ref().is_ok_and(|entry| entry.file_type().is_dir())).enumerate()
        {
            ensure!(count < MAX_SNAPSHOT_FILES, "it has over {MAX_SNAPSHOT_FILES} files");
            let path = entry?.into_path();
            let list = match verify(state, &path, &mut snapshot) {
                Some(true) => continue,
                Some(false) => &mut snapshot.mismatched,
                None => &mut snapshot.unverifiable,
            };
            if list.len() < MAX_NAMED {
                list.push(path.strip_prefix(dir).unwrap_or(&path).to_string_lossy().into_owned());
            }
        }
        Ok(())
    };
    snapshot.error = check().err().map(|error| format!("{error:#}"));
    snapshot
}

/// Whether a snapshot's file has the right content, if that can be told. It is a link to a blob that is named by its
/// SHA-256 or, for a small file, by its git object id.
fn verify(state: &State, link: &Path, snapshot: &mut Snapshot) -> Option<bool> {
    let expected = fs::read_link(link).ok()?.file_name()?.to_str()?.to_owned();
    let is_a_digest = matches!(expected.len(), 40 | 64) && hex::decode(&expected).is_ok();
    if !is_a_digest {
        return None;
    }
    let file = File::open(link).ok()?;
    let facts = file.metadata().ok()?;
    // Every write changes the ctime, and no program can set that back.
    let stamp = format!("{} {} {}.{}", facts.ino(), facts.len(), facts.ctime(), facts.ctime_nsec());
    let cached = state.local("digests").ok()?.join(&expected);
    if !fs::read_to_string(&cached).is_ok_and(|known| known == stamp) {
        let (found, _) = match expected.len() {
            40 => artifact::digest(sha1::Sha1::new_with_prefix(format!("blob {}\0", facts.len())), &file, io::sink())
                .ok()?,
            _ => artifact::digest(sha2::Sha256::new(), &file, io::sink()).ok()?,
        };
        if found != expected {
            return Some(false);
        }
        snapshot.hashed += 1;
        let _ = fs::write(cached, stamp);
    }
    snapshot.verified += 1;
    snapshot.bytes += facts.len();
    Some(true)
}
