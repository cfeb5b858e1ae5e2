//! Finds the commits that a plan names, and keeps a copy of them. The user's own clone is only ever read.
//!
//! A checkout is a repository of its own, so git works in it inside a container too. Its `origin` is the clone's,
//! without any password in the URL, so relative submodules work.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use sha2::{Digest, Sha256};
use valctl_proto::source::{Commit, MAX_HISTORY, is_rev, is_url, short};
use valctl_proto::word::Word;

use crate::os::{machine, tool};
use crate::state::layout::State;

/// The limit on a fetch. It is a little less than one request may keep the link waiting.
const FETCH: Duration = Duration::from_secs(9 * 60);
/// What forges call changes that are not merged yet. A clone does not have them, so they come from its `origin`.
const PROPOSALS: [&str; 2] = ["pull/", "merge-requests/"];
/// A clone gives out a commit that no branch ends in, or one without its files, only when it is asked like this.
const ANY_COMMIT: &str =
    "--upload-pack=git -c uploadpack.allowAnySHA1InWant=true -c uploadpack.allowFilter=true upload-pack";
/// The script that makes a checkout from the copy.
pub const CHECK_OUT: &str = include_str!("check_out.sh");

pub struct Repository {
    /// The user's clone, or the URL.
    origin: String,
    folder: PathBuf,
}

fn git(dir: &Path, args: &[&str], limit: Duration) -> Result<String> {
    let mut command = tool::command(&["git", "--no-optional-locks", "-C"]);
    command.arg(dir).args(args).env("GIT_TERMINAL_PROMPT", "0").env("GIT_NO_LAZY_FETCH", "1");
    // A git hook that starts valctl has these, and they would win over `-C`.
    command.env_remove("GIT_DIR").env_remove("GIT_WORK_TREE").env_remove("GIT_INDEX_FILE");
    Ok(tool::output(command, limit)?.trim_end().to_owned())
}

fn hash_in(dir: &Path, rev: &str) -> Option<String> {
    git(dir, &["rev-parse", "--quiet", "--verify", &format!("{rev}^{{commit}}")], tool::QUICK).ok()
}

/// The filters of a partial clone, such as `blob:none`.
fn filters_of(clone: &Path) -> Option<String> {
    git(clone, &["config", "--get-regexp", r"^remote\..*\.partialclonefilter$"], tool::QUICK).ok()
}

/// The URL or path of the clone's `origin`, or else of its first remote.
fn upstream_of(clone: &Path) -> Option<String> {
    let remotes = git(clone, &["remote"], tool::QUICK).ok()?;
    let remote = remotes.lines().find(|name| *name == "origin").or(remotes.lines().next())?;
    let url = git(clone, &["remote", "get-url", remote], tool::QUICK).ok()?;
    Some(if is_url(&url) { url } else { clone.join(url).to_string_lossy().into_owned() })
}

/// A digest of how a checkout's tracked files differ from its commit.
pub fn digest_of_changes(checkout: &Path) -> Option<String> {
    let changes = git(checkout, &["diff", "--no-ext-diff", "--no-textconv", "--full-index", "HEAD"], tool::QUICK);
    Some(hex::encode(Sha256::digest(changes.ok()?)))
}

impl Repository {
    pub fn new(state: &State, repo: &Word) -> Self {
        let written = repo.shown();
        let origin = if is_url(&written) { written } else { machine::path(repo).to_string_lossy().into_owned() };
        let folder = state.sources().join(hex::encode(&Sha256::digest(origin.trim_end_matches('/'))[..6]));
        Repository { origin, folder }
    }

    /// The bare repository that holds every commit fetched so far.
    pub fn copy(&self) -> PathBuf {
        self.folder.join("copy.git")
    }

    pub fn checkout(&self, hash: &str, build_digest: &str) -> PathBuf {
        let start = |digest: &str, length| digest.chars().take(length).collect::<String>();
        self.folder.join("builds").join(format!("{}-{}", start(hash, 12), start(build_digest, 8)))
    }

    pub fn commits(&self, state: &State, revs: &[String]) -> Result<Vec<Commit>> {
        let _lock = state.lock("sources")?;
        fs::create_dir_all(self.copy())?;
        git(&self.copy(), &["init", "--quiet", "--bare"], tool::QUICK).context("`[source]` needs git on the host")?;
        self.note_the_origin()?;
        revs.iter().map(|rev| self.commit(rev)).collect()
    }

    /// Writes into the copy's settings where a checkout finds what the copy lacks.
    fn note_the_origin(&self) -> Result<()> {
        let set = |key: &str, value: &str| git(&self.copy(), &["config", key, value], tool::QUICK).map(drop);
        let mut upstream = self.origin.clone();
        if !is_url(&self.origin) {
            let clone = Path::new(&self.origin);
            let objects = git(clone, &["rev-parse", "--git-path", "objects"], tool::QUICK).with_context(|| {
                format!("{} on the host is no git repository; check `repo` under [source]", self.origin)
            })?;
            set("valctl.objects", &clone.join(objects).to_string_lossy())?;
            if filters_of(clone).is_some() {
                set("valctl.partial", "true")?;
            }
            upstream = upstream_of(clone).unwrap_or(upstream);
        }
        // The build of anyone's pull request can read this. An SSH address needs its user, and holds no key.
        if upstream.starts_with("http") {
            upstream = crate::software::without_credentials(&upstream);
        }
        set("remote.origin.url", &upstream)
    }

    fn commit(&self, rev: &str) -> Result<Commit> {
        ensure!(is_rev(rev), "{rev:?} is not a revision");
        let is_remote = is_url(&self.origin);
        let hash = if is_remote { self.fetch_from_url(&self.origin, rev)? } else { self.fetch_from_clone(rev)? };
        // Without a reference to it, git would sooner or later delete the commit.
        git(&self.copy(), &["update-ref", &format!("refs/heads/{hash}.kept"), &hash], tool::QUICK)?;
        let mut commit = self.log(&["-1", &hash])?.pop().context("git lists no such commit")?;
        let clone = Path::new(&self.origin);
        if !is_remote && hash_in(clone, "HEAD") == Some(hash) {
            let changes = git(clone, &["status", "--porcelain", "--untracked-files=no"], tool::QUICK);
            commit.lacks_changes = changes.is_ok_and(|changes| !changes.is_empty());
        }
        Ok(commit)
    }

    fn fetch(&self, url: &str, options: &[&str], refspec: &str) -> Result<()> {
        let copy = self.copy();
        // Otherwise a fetch may leave git tidying up in the background, beside the requests being timed.
        let mut args = vec!["-c", "gc.auto=0", "-c", "maintenance.auto=false"];
        let is_partial = git(&copy, &["config", "valctl.partial"], tool::QUICK).is_ok();
        // Git stores the name of a remote that leaves files out, and a URL may hold a key.
        let named = format!("remote.partial.url={url}");
        if is_partial {
            args.extend(["-c", &named, "fetch", "--filter=blob:none"]);
        } else {
            args.push("fetch");
        }
        args.extend(["--quiet", "--force", "--update-shallow"]);
        args.extend(options);
        args.extend(["--", if is_partial { "partial" } else { url }, refspec]);
        git(&copy, &args, FETCH).map(drop)
    }

    fn fetch_from_clone(&self, rev: &str) -> Result<String> {
        let origin = &self.origin;
        let clone = Path::new(origin);
        if let Some(hash) = hash_in(clone, rev) {
            // A clone without its trees can give out no history.
            if filters_of(clone).is_some_and(|filters| filters.contains("tree:"))
                && let Some(url) = upstream_of(clone)
            {
                let fix = "push it, or clone with `--filter=blob:none`";
                return self
                    .fetch_from_url(&url, &hash)
                    .with_context(|| format!("{origin} has no trees, and its origin does not give `{rev}`; {fix}"));
            }
            let root = git(clone, &["rev-parse", "--absolute-git-dir"], tool::QUICK)?;
            // With a destination, the tags of its history come too. Builds take their version from them.
            self.fetch(&root, &[ANY_COMMIT], &format!("{hash}:refs/fetched"))?;
            return Ok(hash);
        }
        let is_a_proposal = PROPOSALS.iter().any(|kind| rev.trim_start_matches("refs/").starts_with(kind));
        match upstream_of(clone) {
            Some(url) if is_a_proposal => self.fetch_from_url(&url, rev),
            _ => hash_in(&self.copy(), rev).filter(|hash| hash == rev).with_context(|| {
                format!("{origin} on the host has no revision `{rev}`; check its spelling, or run `git fetch` there")
            }),
        }
    }

    fn fetch_from_url(&self, url: &str, rev: &str) -> Result<String> {
        let copy = self.copy();
        if let Some(hash) = hash_in(&copy, rev).filter(|hash| hash == rev) {
            return Ok(hash);
        }
        let (name, steps_back) = rev.split_at(rev.find(['~', '^']).unwrap_or(rev.len()));
        let shown = crate::software::without_credentials(url);
        let is_a_hash = name.bytes().all(|c| c.is_ascii_hexdigit());
        let found = match self.fetch(url, &[], &format!("{name}:refs/fetched")) {
            Ok(()) => hash_in(&copy, &format!("refs/fetched{steps_back}")),
            // The start of a hash cannot be asked for. It is found among all that the branches hold.
            Err(_) if is_a_hash => {
                let all = self.fetch(url, &["--tags"], "refs/heads/*:refs/remotes/origin/*");
                all.with_context(|| format!("the host cannot fetch from {shown}"))?;
                hash_in(&copy, rev)
            }
            Err(cause) => bail!("the host cannot fetch `{rev}` from {shown}: {cause}"),
        };
        found.with_context(|| format!("{shown} has no revision `{rev}`; check its spelling"))
    }

    /// The commits after `good` up to `bad`, children first.
    pub fn history(&self, good: &str, bad: &str) -> Result<Vec<Commit>> {
        ensure!(is_rev(good) && is_rev(bad), "these are no revisions");
        if git(&self.copy(), &["merge-base", "--is-ancestor", good, bad], tool::QUICK).is_err() {
            let fix = match git(&self.copy(), &["merge-base", good, bad], tool::QUICK) {
                Ok(base) if base == bad => "swap --good and --bad".to_owned(),
                Ok(base) => format!("try --good {}, where their branches part", short(&base)),
                Err(_) => "they share no history, or the clone is shallow".to_owned(),
            };
            bail!("the good commit, {}, does not come before the bad one, {}; {fix}", short(good), short(bad));
        }
        let commits = self.log(&["--topo-order", &format!("-{}", MAX_HISTORY + 1), &format!("{good}..{bad}")])?;
        ensure!(commits.len() <= MAX_HISTORY, "over {MAX_HISTORY} commits lie between the two; give a later --good");
        Ok(commits)
    }

    fn log(&self, which: &[&str]) -> Result<Vec<Commit>> {
        let log = ["log", "--no-show-signature", "--format=%H %P%x09%s"];
        let text = git(&self.copy(), &[&log, which, &["--"]].concat(), tool::QUICK)?;
        let commit = |line: &str| {
            let (hashes, subject) = line.split_once('\t').unwrap_or((line, ""));
            let mut hashes = hashes.split_whitespace().map(String::from);
            let hash = hashes.next()?;
            let subject = subject.chars().take(200).collect();
            Some(Commit { hash, subject, parents: hashes.collect(), lacks_changes: false })
        };
        Ok(text.lines().filter_map(commit).collect())
    }
}
