//! A host as the agent sees it: its GPUs, who holds them, and what is owed to their owners.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Supervisor {
    Systemd,
    #[default]
    Process,
    Slurm,
}

/// What the workstation's config says about a host.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Policy {
    pub watch: Vec<String>,
    pub protected: Vec<String>,
    /// The addresses of the servers that are measured where they already run. They do not block.
    #[serde(default)]
    pub urls: Vec<String>,
    /// Set when the host is a login node. Nothing is ever stopped there.
    #[serde(default)]
    pub slurm: Option<Sbatch>,
    /// The container engines that a run needs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub engines: Vec<String>,
    /// What a card may have in use that no process explains, without being held.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub idle_vram_mib: Option<u64>,
    /// The share of the CPUs that other work may take before it disturbs a run's times.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_other_cpu: Option<f64>,
}

/// What to ask of Slurm for a run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sbatch {
    pub partition: Option<String>,
    pub account: Option<String>,
    /// As `sbatch --time` takes it.
    pub time: Option<String>,
    pub args: Vec<String>,
    pub gpus: usize,
    /// Whether to ask for them even of a partition that lists none.
    pub gpus_required: bool,
}

/// What Slurm says of a job that would be submitted now.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "outlook", rename_all = "snake_case")]
pub enum Forecast {
    Starts,
    Waits {
        /// Slurm's estimate, in seconds since 1970.
        until: Option<u64>,
    },
    Refused {
        reason: String,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Machine {
    pub hostname: String,
    pub user: String,
    pub home: String,
    pub os: Option<String>,
    pub kernel: String,
    pub arch: String,
    /// The processor's model, and how many of its threads the run could use.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cpu: Option<String>,
    pub supervisor: Supervisor,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub slurm_job: Option<String>,
}

/// What becomes of a run when the account's last login on its host ends.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AtLogout {
    #[default]
    GoesOn,
    /// logind kills whatever a login leaves behind.
    Killed,
    /// Lingering is off, and valctl has no session of logind's to keep open, or logind did not answer.
    MayEnd,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct HostReport {
    pub machine: Machine,
    /// Whether the user's systemd outlives their last login. Absent without one.
    pub linger: Option<bool>,
    #[serde(default)]
    pub at_logout: AtLogout,
    pub disk_free_mib: Option<u64>,
    pub survey: Survey,
    pub debts: Vec<Debt>,
    /// This account's runs that have or await a turn, first in line first.
    pub queue: Vec<Ticket>,
    /// What Slurm says, on a login node. It takes the survey's place there.
    pub forecast: Option<Forecast>,
    /// What is amiss with valctl's own files and runs there.
    #[serde(default)]
    pub problems: Vec<String>,
    /// Those of the policy's `urls` that name other machines.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub elsewhere: Vec<String>,
    /// Why one of the policy's `engines` cannot be used.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub engine_error: Option<String>,
    /// Why valctl's folder cannot be written.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub state_error: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ticket {
    pub run: String,
    pub gpus: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Survey {
    pub driver: Driver,
    pub gpus: Vec<Gpu>,
    pub watched: Vec<Watched>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "state", rename_all = "snake_case")]
pub enum Driver {
    Loaded {
        version: Option<String>,
        cuda: Option<String>,
    },
    /// No vendor's driver is there.
    Absent {
        reason: String,
    },
    Unknown {
        reason: String,
    },
}

impl Default for Driver {
    fn default() -> Self {
        Driver::Absent { reason: "not looked for".into() }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Vendor {
    #[default]
    Nvidia,
    Amd,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Gpu {
    pub index: u32,
    pub uuid: String,
    #[serde(default)]
    pub vendor: Vendor,
    pub name: String,
    /// Why no run can use it, as the words after its number.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fault: Option<String>,
    /// Its memory is the machine's own.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unified: bool,
    pub compute_capability: Option<String>,
    pub total_mib: Option<u64>,
    /// The memory in use without the driver's reservation, as nvidia-smi shows it.
    pub used_mib: Option<u64>,
    pub reserved_mib: Option<u64>,
    pub free_mib: Option<u64>,
    /// The call or file that gave the memory figures.
    pub memory_source: Option<String>,
    /// Why there are no memory figures.
    pub memory_error: Option<String>,
    /// Why there is no list of processes.
    pub process_error: Option<String>,
    /// In a run's journal: whether it began beside something that may be the server of a `url`. 0.1.0 did not say.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub has_a_server: Option<bool>,
    /// In a run's journal: the settings that make it slower than others of its model.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub handicaps: Vec<Handicap>,
    pub holders: Vec<Holder>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Handicap {
    PowerLimit { watts: u32, default_watts: u32 },
    NarrowLink { lanes: u32, max_lanes: u32 },
}

impl std::fmt::Display for Handicap {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Handicap::PowerLimit { watts, default_watts } => {
                write!(out, "a power limit lowered from {default_watts} to {watts} W")
            }
            Handicap::NarrowLink { lanes, max_lanes } => write!(out, "a PCIe link of {lanes} of its {max_lanes} lanes"),
        }
    }
}

impl Gpu {
    /// With neither figures nor processes, nothing says whether the card is free.
    pub fn is_unknown(&self) -> bool {
        self.memory_error.is_some() && self.process_error.is_some()
    }

    /// Why no run can have it, whoever holds it.
    pub fn trouble(&self) -> Option<String> {
        let index = self.index;
        let unknown =
            || format!("the state of GPU {index} is unknown: the driver gives neither its memory nor its processes");
        self.fault.as_ref().map(|fault| format!("GPU {index} {fault}")).or_else(|| self.is_unknown().then(unknown))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Watched {
    pub unit: String,
    /// systemd's `ActiveState`, `not-found`, or `unknown` when no manager answers.
    pub state: String,
    pub starts_at_boot: Option<bool>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HolderKind {
    SystemUnit,
    UserUnit,
    Container,
    Process,
    /// A display server, or a small graphics client.
    Desktop,
    /// A process of a valctl run, which is waited for.
    Valctl,
    /// The driver names a process that this account cannot see or confirm.
    #[default]
    Unidentified,
    /// Memory in use that no listed process accounts for.
    Unexplained,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Holder {
    pub kind: HolderKind,
    pub pid: Option<u32>,
    pub process: Option<String>,
    pub user: Option<String>,
    pub used_mib: Option<u64>,
    /// When the process started, in seconds since 1970.
    pub since: Option<u64>,
    pub unit: Option<String>,
    pub container: Option<String>,
    pub starts_at_boot: Option<bool>,
    pub blocking: bool,
    /// What the owner would type.
    pub stop_command: Option<String>,
    /// What a yes would stop. Absent for a holder that valctl never offers to stop.
    pub target: Option<Target>,
    /// Active units that stop with it.
    pub takes_down: Vec<String>,
    /// Timers, sockets and paths that may start it again.
    pub restarted_by: Vec<String>,
    pub restorable: bool,
    pub protected: bool,
    pub note: Option<String>,
}

impl Holder {
    pub fn is_desktop(&self) -> bool {
        self.kind == HolderKind::Desktop
    }

    /// Whether its memory is in use beside any run.
    pub fn stays(&self) -> bool {
        self.is_desktop() || (self.kind == HolderKind::Unexplained && !self.blocking)
    }

    /// Whether its owner has to act, as opposed to valctl's own runs, which end by themselves.
    pub fn needs_owner(&self) -> bool {
        self.blocking && self.kind != HolderKind::Valctl
    }

    pub fn label(&self) -> String {
        match (&self.unit, &self.container, &self.process, self.pid) {
            (Some(unit), ..) => unit.clone(),
            (_, Some(container), ..) => format!("container {container}"),
            (_, _, Some(process), Some(pid)) => format!("{process} (pid {pid})"),
            (.., Some(pid)) => format!("an unidentified process (pid {pid} according to the driver)"),
            _ => "memory that no visible process explains".into(),
        }
    }
}

/// The holders of `gpus` whose owner has to act: one for each thing to stop, with its processes' memory added up.
pub fn blockers<'a>(gpus: impl IntoIterator<Item = &'a Gpu>) -> Vec<Holder> {
    let mut found: Vec<Holder> = Vec::new();
    for holder in gpus.into_iter().flat_map(|gpu| &gpu.holders).filter(|holder| holder.needs_owner()) {
        match found.iter_mut().find(|seen| seen.label() == holder.label() && seen.target == holder.target) {
            Some(seen) => seen.used_mib = seen.used_mib.zip(holder.used_mib).map(|(a, b)| a + b),
            None => found.push(holder.clone()),
        }
    }
    found
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Manager {
    System,
    /// The systemd of the account that the agent runs as.
    User,
    OtherUser(String),
}

/// One start of one holder. A restart gives another target, so an earlier yes does not cover it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Target {
    Unit { manager: Manager, name: String, invocation: String },
    Container { engine: String, id: String, started: String },
    Process { pid: u32, start_ticks: u64 },
}

/// An owner's yes to stopping `holder`, exactly as it was shown.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Approval {
    holder: Holder,
    by: String,
    at: String,
}

impl Approval {
    /// Only the controller's `run::consent` calls this, after a yes at a terminal. A test enforces that.
    pub fn given(holder: Holder, by: String, at: String) -> Self {
        Approval { holder, by, at }
    }

    pub fn holder(&self) -> &Holder {
        &self.holder
    }

    pub fn by(&self) -> &str {
        &self.by
    }

    pub fn at(&self) -> &str {
        &self.at
    }

    pub fn covers(&self, now: &Holder) -> bool {
        now.target.is_some()
            && now.target == self.holder.target
            && now.restorable == self.holder.restorable
            && now.takes_down.iter().all(|unit| self.holder.takes_down.contains(unit))
    }
}

/// A holder that was stopped for valctl's sake and is not back yet.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Debt {
    pub id: String,
    pub name: String,
    pub holder: Holder,
    pub gpus: Vec<String>,
    pub cause: DebtCause,
    /// Seconds since 1970.
    pub since: u64,
    /// True until the stop command has returned.
    pub stopping: bool,
    pub start_command: Option<String>,
    /// Why the last attempt to start it failed.
    pub error: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum DebtCause {
    /// valctl stopped it, and starts it once no run has its GPU.
    Run { run: String },
    /// valctl stopped it, and leaves it so until `host restore`.
    Hold { issue: String, by: String },
    /// Its owner stopped it while a run waited. Only `host restore` starts it.
    Owner { run: String },
}
