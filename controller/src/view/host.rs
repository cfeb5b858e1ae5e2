//! What `host check` prints.

use serde::Serialize;
use serde_json::{Value, json};
use valctl_proto::host::{
    AtLogout, Debt, DebtCause, Driver, Forecast, Gpu, Holder, HolderKind, HostReport, Machine, Supervisor, Watched,
};

use crate::config::Host;
use crate::error::Exit;
use crate::model::availability::{Availability, folder_trouble};
use crate::text::{count, local_time};

/// What one process may log before it is stopped, unless the plan says otherwise.
const LOW_DISK_MIB: u64 = 1024;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum GpuState {
    Free,
    Held,
    /// There is no GPU driver, so plans without a `[gpu]` table run unmeasured.
    Absent,
    /// The host is a login node, and Slurm allots GPUs to each run.
    Scheduled,
    Unknown,
}

/// What `host check` found on one host.
#[derive(Serialize)]
pub struct Checked {
    pub host: String,
    ready: bool,
    pub gpu_state: GpuState,
    /// Why the state is `absent` or `unknown`.
    gpu_error: Option<String>,
    /// Why valctl's folder there can take no run.
    #[serde(skip_serializing_if = "Option::is_none")]
    folder_error: Option<String>,
    owner: bool,
    #[serde(flatten)]
    machine: Machine,
    linger: Option<bool>,
    disk_free_mib: Option<u64>,
    driver: Option<String>,
    cuda: Option<String>,
    gpus: Vec<Gpu>,
    watched: Vec<Watched>,
    still_stopped: Vec<Debt>,
    /// This account's runs that have or await a turn on a GPU.
    queued_runs: usize,
    warnings: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    slurm: Option<Forecast>,
}

pub fn forecast_text(forecast: &Forecast) -> String {
    match forecast {
        Forecast::Starts => "a job would start at once".into(),
        Forecast::Waits { until: Some(at) } => {
            format!("a job would wait, by Slurm's estimate until {}", local_time(*at as i64))
        }
        Forecast::Waits { until: None } => "a job would wait, and Slurm gives no estimate".into(),
        Forecast::Refused { reason } => crate::text::brief(reason, 700),
    }
}

pub fn driver_text(driver: &str, cuda: &Option<String>) -> String {
    cuda.as_ref().map_or_else(|| driver.to_owned(), |cuda| format!("{driver}, CUDA {cuda}"))
}

pub fn linger_warning(report: &HostReport) -> Option<String> {
    let user = valctl_proto::shell_line(&[&report.machine.user]);
    let fix = format!("To fix it, run on the host: sudo loginctl enable-linger {user}");
    match report.at_logout {
        AtLogout::GoesOn => None,
        AtLogout::Killed if report.machine.supervisor == Supervisor::Process => Some(format!(
            "logind kills what a login leaves behind (KillUserProcesses), so a run is interrupted when this link ends. {fix}"
        )),
        AtLogout::Killed => Some(format!(
            "lingering is off and logind kills what a login leaves behind (KillUserProcesses), so a run is interrupted about 10 s after your last login there ends. {fix}"
        )),
        AtLogout::MayEnd => Some(format!(
            "lingering is off and valctl cannot keep this login open, so a run may be interrupted about 10 s after your last login there ends. {fix}"
        )),
    }
}

/// The state of a host's GPUs and, if that is `Absent` or `Unknown`, the cause.
fn gpu_state(report: &HostReport) -> (GpuState, Option<String>) {
    match &report.forecast {
        Some(refusal @ Forecast::Refused { .. }) => return (GpuState::Unknown, Some(forecast_text(refusal))),
        Some(_) => return (GpuState::Scheduled, None),
        None => {}
    }
    match &report.survey.driver {
        Driver::Absent { reason } => return (GpuState::Absent, Some(reason.clone())),
        Driver::Unknown { reason } => return (GpuState::Unknown, Some(reason.clone())),
        Driver::Loaded { .. } => {}
    }
    if report.survey.gpus.is_empty() {
        return (GpuState::Unknown, Some("the driver lists no GPU".into()));
    }
    let (faulty, usable): (Vec<&Gpu>, Vec<&Gpu>) = report.survey.gpus.iter().partition(|gpu| gpu.fault.is_some());
    // A faulty card decides the state only if there is no other.
    let deciding = if usable.is_empty() { &faulty } else { &usable };
    if let Some(trouble) = deciding.iter().find_map(|gpu| gpu.trouble()) {
        return (GpuState::Unknown, Some(trouble));
    }
    match Availability::of(report, &usable) {
        Availability::Free => (GpuState::Free, None),
        Availability::Queued(_) | Availability::Held(_) => (GpuState::Held, None),
    }
}

impl Checked {
    pub fn new(host: &Host, report: HostReport) -> Self {
        let weaker = "there is no user systemd, so a guardian process supervises runs. That is weaker: if it is killed along with the runner, \
                      cleaning up and restoring wait for the next contact, and a host that kills processes at logout ends the run";
        let (gpu_state, gpu_error) = gpu_state(&report);
        let folder_error = folder_trouble(&report).map(|trouble| format!("{trouble}. {}", host.folder_advice(None)));
        let low_disk = report.disk_free_mib.filter(|&mib| mib < LOW_DISK_MIB && folder_error.is_none()).map(|mib| {
            let fix = host.folder_advice(None);
            format!("the disk has only {mib} MiB free for a run's logs and outputs; `valctl host clean` may free more. {fix}")
        });
        let mut warnings = Vec::from_iter(linger_warning(&report));
        if report.machine.supervisor == Supervisor::Process {
            warnings.push(weaker.into());
        }
        let faulty = report.survey.gpus.iter().filter(|gpu| gpu.fault.is_some());
        warnings.extend(faulty.filter_map(|gpu| gpu.trouble()));
        warnings.extend(low_disk);
        warnings.extend(report.problems.clone());
        let HostReport { machine, linger, disk_free_mib, survey, debts, queue, forecast, .. } = report;
        let queued_runs = queue.iter().filter(|ticket| !ticket.gpus.is_empty()).count();
        let (driver, cuda) = match survey.driver {
            Driver::Loaded { version, cuda } if forecast.is_none() => (version, cuda),
            _ => (None, None),
        };
        let can_run = matches!(gpu_state, GpuState::Free | GpuState::Absent | GpuState::Scheduled);
        Checked {
            host: host.name.clone(),
            ready: can_run && folder_error.is_none(),
            gpu_state,
            gpu_error,
            folder_error,
            owner: host.may_stop(),
            machine,
            linger,
            disk_free_mib,
            driver,
            cuda,
            gpus: survey.gpus,
            watched: survey.watched,
            still_stopped: debts,
            queued_runs,
            warnings,
            slurm: forecast,
        }
    }

    pub fn exit(&self) -> Exit {
        match self.gpu_state {
            _ if self.folder_error.is_some() => Exit::Trouble,
            GpuState::Free | GpuState::Absent | GpuState::Scheduled => Exit::Done,
            GpuState::Held => Exit::Held,
            GpuState::Unknown => Exit::Trouble,
        }
    }

    fn headline(&self) -> String {
        if let Some(error) = &self.folder_error {
            return format!("not ready: {error}");
        }
        let cause = self.gpu_error.as_deref().unwrap_or_default();
        match self.gpu_state {
            GpuState::Free => "ready".to_owned(),
            GpuState::Held => "not ready, the GPU is held".to_owned(),
            GpuState::Absent => {
                format!("ready, but with no NVIDIA driver or AMD card, so VRAM is not measured ({cause})")
            }
            GpuState::Scheduled => format!("ready; {}", self.slurm.as_ref().map(forecast_text).unwrap_or_default()),
            GpuState::Unknown if self.slurm.is_some() => format!("not ready: {cause}"),
            GpuState::Unknown => format!("not ready, the GPU's state is unknown: {cause}"),
        }
    }

    fn facts(&self) -> Vec<(&'static str, String)> {
        let Machine { user, hostname, os, arch, kernel, supervisor, .. } = &self.machine;
        let queued = self.queued_runs;
        let linger = self.linger.map_or("", |on| if on { ", lingering on" } else { ", lingering off" });
        let mut facts = vec![
            ("login", format!("{user}@{hostname} ({})", if self.owner { "owner" } else { "guest" })),
            ("system", format!("{}, {arch}, kernel {kernel}", os.as_deref().unwrap_or("Linux"))),
            ("supervisor", format!("{supervisor}{linger}")),
        ];
        facts.extend(self.disk_free_mib.map(|mib| ("disk", format!("{} free", bytesize::ByteSize::mib(mib)))));
        facts.extend(self.driver.as_ref().map(|driver| ("driver", driver_text(driver, &self.cuda))));
        if queued > 0 {
            facts.push(("queue", format!("{}; a new one goes after", count(queued, "valctl run"))));
        }
        facts
    }

    /// The same as [`Checked::text`], in parts for a page to lay out.
    pub fn card(&self) -> Value {
        let gpu = |gpu: &Gpu| {
            let holders = Vec::from_iter(gpu.holders.iter().map(holder_parts));
            json!({ "title": gpu_line(gpu), "used": gpu.used_mib, "total": gpu.total_mib, "error": gpu.process_error, "holders": holders })
        };
        json!({
            "host": self.host, "state": if self.folder_error.is_some() { json!("unknown") } else { json!(self.gpu_state) },
            "headline": self.headline(), "facts": self.facts(), "gpus": Vec::from_iter(self.gpus.iter().map(gpu)),
            "watched": Vec::from_iter(self.watched.iter().map(watched_line)), "warnings": self.warnings,
            "stopped": debt_lines(&self.host, &self.still_stopped).trim(),
        })
    }

    pub fn text(&self) -> String {
        let mut out = format!("{}: {}\n", self.host, self.headline());
        out.extend(self.facts().iter().map(|(name, fact)| format!("  {name:12}{fact}\n")));
        for gpu in &self.gpus {
            out += &format!("\n{}\n", gpu_line(gpu));
            if let Some(error) = gpu.process_error.as_ref() {
                out += &format!("  its processes cannot be listed ({error})\n");
            }
            out.extend(gpu.holders.iter().map(|holder| holder_lines(holder, "  ")));
        }
        if !self.watched.is_empty() {
            out.push('\n');
        }
        out.extend(self.watched.iter().map(|watched| format!("watched: {}\n", watched_line(watched))));
        out += &debt_lines(&self.host, &self.still_stopped);
        out.extend(self.warnings.iter().map(|warning| format!("\nwarning: {warning}\n")));
        out
    }
}

fn gpu_line(gpu: &Gpu) -> String {
    let memory = match gpu.used_mib.zip(gpu.total_mib) {
        Some((used, total)) => format!("{used} of {total} MiB in use"),
        None if gpu.unified => "unified memory, with figures only for its processes".to_owned(),
        None => format!("memory unknown ({})", gpu.memory_error.as_deref().unwrap_or_default()),
    };
    format!("GPU {}: {}, {memory}", gpu.index, gpu.name)
}

fn watched_line(Watched { unit, state, starts_at_boot }: &Watched) -> String {
    format!("{unit} is {state}{}", boot(*starts_at_boot).map(|boot| format!(", {boot}")).unwrap_or_default())
}

fn boot(starts: Option<bool>) -> Option<&'static str> {
    starts.map(|starts| if starts { "starts at boot" } else { "does not start at boot" })
}

/// Everything that an owner needs in order to decide. A process names itself, so each part stays on its line.
pub fn holder_lines(holder: &Holder, indent: &str) -> String {
    let (head, details) = holder_parts(holder);
    format!("{indent}{head}\n") + &details.iter().map(|line| format!("{indent}  {line}\n")).collect::<String>()
}

/// A holder's first line, and the lines of detail below it.
fn holder_parts(holder: &Holder) -> (String, Vec<String>) {
    let kind = match holder.kind {
        HolderKind::SystemUnit => Some("system unit"),
        HolderKind::UserUnit => Some("user unit"),
        HolderKind::Process => Some("bare process"),
        HolderKind::Desktop => Some("desktop use"),
        HolderKind::Container | HolderKind::Valctl | HolderKind::Unidentified | HolderKind::Unexplained => None,
    };
    let managed = holder.unit.is_some() || holder.container.is_some();
    // A bare process is already named by its label.
    let process = match (&holder.process, holder.pid) {
        (Some(name), Some(pid)) if managed => Some(format!("{name} (pid {pid})")),
        _ => None,
    };
    let stop_command = if holder.blocking { holder.stop_command.as_ref() } else { None };
    let facts = [
        Some(holder.used_mib.map_or("memory unknown".into(), |mib| format!("{mib} MiB"))),
        kind.map(String::from),
        process,
        holder.user.as_ref().map(|user| format!("user {user}")),
        holder.since.map(|since| format!("since {}", local_time(since as i64))),
        boot(holder.starts_at_boot).or(managed.then_some("unknown whether it starts at boot")).map(String::from),
    ];
    let list = |label: &str, units: &[String]| (!units.is_empty()).then(|| format!("{label} {}", units.join(", ")));
    let details = [
        (!holder.blocking).then(|| "does not block".to_owned()),
        holder.note.clone(),
        holder.protected.then(|| "protected: valctl never offers to stop it".to_owned()),
        stop_command.map(|command| format!("stop command: {command}")),
        list("that also stops:", &holder.takes_down),
        list("may be started again by:", &holder.restarted_by),
    ];
    let head = format!("{}: {}", holder.label(), facts.into_iter().flatten().collect::<Vec<_>>().join(", "));
    (
        crate::text::brief(&head, 500),
        details.into_iter().flatten().map(|line| crate::text::brief(&line, 4000)).collect(),
    )
}

pub fn debt_lines(host: &str, debts: &[Debt]) -> String {
    let line = |debt: &Debt| {
        let why = match &debt.cause {
            DebtCause::Run { .. } => "valctl stopped it for a run".to_owned(),
            DebtCause::Hold { issue, .. } => format!("held for issue {issue}"),
            DebtCause::Owner { .. } => "its owner stopped it for a run".to_owned(),
        };
        let error =
            debt.error.as_ref().map(|error| format!("  the last try to start it: {error}\n")).unwrap_or_default();
        let fix = match &debt.start_command {
            Some(command) => format!("start it: valctl host restore {host}   (on the host: {command})"),
            None => format!("valctl cannot start it; once that is dealt with: valctl host restore {host} --dismiss"),
        };
        format!(
            "\nSTILL STOPPED on {host}: {}, since {} ({why})\n{error}  {fix}\n",
            debt.name,
            local_time(debt.since as i64)
        )
    };
    debts.iter().map(line).collect()
}
