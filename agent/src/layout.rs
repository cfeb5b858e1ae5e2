//! The agent's files. `docs/host.md` shows the tree.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use valctl_proto::JOURNAL_FORMAT;
use valctl_proto::host::{Policy, Supervisor};

use crate::clock::{Clock, wait_until};
use crate::machine;

/// Longer than it takes to stop a server, wait for its VRAM and start a holder.
pub const LOCK_PATIENCE: Duration = Duration::from_secs(300);

/// The account's state folder.
#[derive(Clone, Debug)]
pub struct State(PathBuf);

impl State {
    pub fn of_account() -> Result<Self> {
        let named = std::env::var_os("XDG_STATE_HOME").filter(|dir| !dir.is_empty());
        let root = named.map_or_else(|| machine::home().join(".local/state"), PathBuf::from).join("valctl");
        fs::create_dir_all(&root).with_context(|| format!("cannot create {}", root.display()))?;
        Ok(State(root))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn run(&self, id: &str) -> Result<RunDir> {
        ensure!(is_run_id(id), "{id:?} is not a run's id");
        Ok(RunDir { path: self.0.join("runs").join(id), id: id.to_owned() })
    }

    /// A folder for this machine alone, as homes can be shared.
    pub fn local(&self, name: &str) -> Result<PathBuf> {
        let dir = self.0.join("machines").join(machine::key()).join(name);
        fs::create_dir_all(&dir).with_context(|| format!("cannot create {}", dir.display()))?;
        Ok(dir)
    }

    /// Waits for this machine's lock of that name.
    pub fn lock(&self, name: &str) -> Result<File> {
        let file = lock_file(&self.local("locks")?.join(name))?;
        lock_in_time(&file)?;
        Ok(file)
    }
}

pub fn lock_in_time(file: &File) -> Result<()> {
    let mut attempt = Ok(());
    wait_until(LOCK_PATIENCE, || {
        attempt = file.try_lock();
        !matches!(attempt, Err(fs::TryLockError::WouldBlock))
    });
    attempt.context("another valctl process on the host holds a lock and does not let go")
}

pub fn is_run_id(text: &str) -> bool {
    text.len() == 32 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// What every role needs to know of a run. Written when it is submitted, and under Slurm again when it has a node.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Meta {
    pub format: u32,
    pub machine: String,
    pub boot_id: String,
    pub clock: Clock,
    pub supervisor: Supervisor,
    pub policy: Policy,
    /// The UUID behind each device number of the plan.
    pub gpus: BTreeMap<u32, String>,
    /// What finalize needs of the login environment to find `systemctl`, `sudo` and `docker`.
    pub tool_env: BTreeMap<String, String>,
}

impl Meta {
    pub fn is_scheduled(&self) -> bool {
        self.supervisor == Supervisor::Slurm
    }

    pub fn is_supervised_here(&self) -> bool {
        !self.is_scheduled() && self.machine == machine::key()
    }
}

#[derive(Clone, Debug)]
pub struct RunDir {
    pub path: PathBuf,
    pub id: String,
}

impl RunDir {
    pub fn at(path: &str) -> Result<Self> {
        let id = path.rsplit('/').next().filter(|id| is_run_id(id)).context("not a run's folder")?;
        Ok(RunDir { path: path.into(), id: id.to_owned() })
    }

    pub fn state(&self) -> State {
        State(self.path.ancestors().nth(2).unwrap_or(Path::new("/")).to_owned())
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.path.join(name)
    }

    pub fn journal(&self) -> PathBuf {
        self.file("journal")
    }

    pub fn job(&self) -> PathBuf {
        self.file("job.json")
    }

    pub fn artifact(&self, sha256: &str) -> PathBuf {
        self.file("artifacts").join(sha256)
    }

    pub fn process(&self, number: u32) -> PathBuf {
        self.file("processes").join(number.to_string())
    }

    /// The processes whose output and exit are not yet all in the journal, oldest first.
    pub fn open_processes(&self) -> Vec<u32> {
        let number = |path: &PathBuf| path.file_name()?.to_str()?.parse().ok();
        let mut numbers: Vec<u32> = entries(&self.file("processes")).iter().filter_map(number).collect();
        numbers.sort_unstable();
        numbers
    }

    pub fn is_submitted(&self) -> bool {
        self.file("meta.json").exists()
    }

    /// Whether someone has deleted what the run cannot do without.
    pub fn is_gutted(&self) -> bool {
        [self.file("meta.json"), self.journal()].iter().any(|path| matches!(path.try_exists(), Ok(false)))
    }

    pub fn meta(&self) -> Result<Meta> {
        self.intact_meta()?.with_context(|| format!("meta.json in {} is missing or damaged", self.path.display()))
    }

    /// Nothing if the file is missing or damaged.
    pub fn intact_meta(&self) -> Result<Option<Meta>> {
        let path = self.file("meta.json");
        let bytes = match fs::read(&path) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(None),
            read => read.with_context(|| format!("cannot read {}", path.display()))?,
        };
        let json: serde_json::Value = serde_json::from_slice(&bytes).unwrap_or_default();
        let is_newer = json["format"].as_u64() > Some(JOURNAL_FORMAT.into());
        ensure!(!is_newer, "run {} was started by a newer valctl; upgrade this one", self.id);
        Ok(serde_json::from_value(json).ok())
    }

    pub fn journal_bytes(&self) -> u64 {
        fs::metadata(self.journal()).map_or(0, |facts| facts.len())
    }

    pub fn is_cancelled(&self) -> bool {
        self.file("cancel").exists()
    }

    pub fn has_ended(&self) -> bool {
        self.file("ended").exists()
    }

    /// Whoever submits, runs or guards the run holds this lock shared. Finalize holds it alone.
    pub fn life(&self) -> Result<File> {
        lock_file(&self.file("life"))
    }

    /// Keeps others from taking the run for dead. Of a job only Slurm can tell, and its folder may have no locks.
    pub fn keep_alive(&self, supervisor: Supervisor) -> Result<Option<File>> {
        let life = (supervisor != Supervisor::Slurm).then(|| self.life()).transpose()?;
        life.iter().try_for_each(File::lock_shared)?;
        Ok(life)
    }
}

fn lock_file(path: &Path) -> Result<File> {
    let opened = File::options().read(true).append(true).create(true).open(path);
    opened.with_context(|| format!("cannot open {}", path.display()))
}

/// The visible files of a folder by name; none if it is not there.
pub fn entries(dir: &Path) -> Vec<PathBuf> {
    let listed = fs::read_dir(dir).into_iter().flatten().flatten();
    let visible = listed.filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    let mut paths: Vec<PathBuf> = visible.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let bytes = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    serde_json::from_slice(&bytes).with_context(|| format!("cannot read {}", path.display()))
}

/// The files of a folder that do not hold a `T`.
pub fn damaged<T: DeserializeOwned>(dir: &Path) -> Vec<PathBuf> {
    // One that is removed between the listing and the reading is not damaged.
    entries(dir).into_iter().filter(|path| read_json::<T>(path).is_err() && path.exists()).collect()
}

/// Replaces a file at once, so that no reader sees half of it.
pub fn write_json(path: &Path, value: &impl Serialize) -> Result<()> {
    replace(path, value, false)
}

/// As [`write_json`], for what must survive a power cut.
pub fn write_json_synced(path: &Path, value: &impl Serialize) -> Result<()> {
    replace(path, value, true)
}

fn replace(path: &Path, value: &impl Serialize, synced: bool) -> Result<()> {
    let write = || -> Result<()> {
        let dir = path.parent().context("no folder")?;
        let mut draft = tempfile::NamedTempFile::new_in(dir)?;
        draft.write_all(&serde_json::to_vec(value)?)?;
        if synced {
            draft.as_file().sync_all()?;
        }
        draft.persist(path)?;
        if synced {
            sync_dir(dir)?;
        }
        Ok(())
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

pub fn sync_dir(dir: &Path) -> std::io::Result<()> {
    File::open(dir)?.sync_all()
}

pub fn free_bytes(path: &Path) -> Option<u64> {
    rustix::fs::statvfs(path).ok().map(|fs| fs.f_bavail * fs.f_frsize)
}
