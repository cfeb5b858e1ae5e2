//! Finds the host for a run: whether each will do, and which of several comes first.

use std::borrow::Cow;
use std::fs::File;

use anyhow::{Context, Result, anyhow, bail};
use sha2::{Digest, Sha256};
use valctl_proto::host::{Driver, Forecast, Gpu, Holder, HostReport, Policy};
use valctl_proto::job::Job;

use super::catch_up::visit_over;
use crate::app::App;
use crate::config::Host;
use crate::error::{self, usage};
use crate::model::availability::{Availability, folder_trouble};
use crate::plan::Plan;
use crate::remote::link::{ConnectMode, Link};
use crate::remote::ssh::Denied;
use crate::terminal::{is_attended, say};
use crate::text::{count, listing};
use crate::view::host::forecast_text;

/// How soon a host could take a run, best first. Waiting in a queue is preferred to stopping anything.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Prospect {
    Free,
    Queue,
    /// A cluster, whose cards can be checked against `[gpu]` only once the job runs.
    Unproven,
    /// The user owns the host, and valctl can offer to stop every holder.
    Askable,
    Held,
    /// Slurm's trial says no, as it also does for a job that it would keep pending while nodes are down.
    Doubtful,
}

/// A host that has answered and can do the job, now or later.
pub struct Candidate {
    pub host: Host,
    pub link: Link,
    pub report: HostReport,
    pub policy: Policy,
    /// The holders of the GPUs, whose owner has to act.
    pub holders: Vec<Holder>,
    /// A lock that is kept until the run is submitted. Without it, two launches at once would both find this host free.
    pub claim: Option<File>,
    prospect: Prospect,
    why: String,
}

/// The GPUs that the job would use, or why this host will not do.
fn gpus_for<'a>(job: &Job, report: &'a HostReport) -> Result<Vec<&'a Gpu>> {
    let devices = job.devices();
    match &report.survey.driver {
        _ if devices.is_empty() || report.forecast.is_some() => return Ok(Vec::new()),
        Driver::Absent { .. } if !job.gpu.required => return Ok(Vec::new()),
        Driver::Absent { reason } => bail!("the plan has a [gpu] table, and there is no GPU driver: {reason}"),
        Driver::Unknown { reason } => bail!("the GPU's state is unknown: {reason}"),
        Driver::Loaded { .. } => {}
    }
    let find = |device: u32| {
        let gpu = report.survey.gpus.get(device as usize).with_context(|| {
            format!("the plan uses GPU {device}, and there are only {}; check `devices`", report.survey.gpus.len())
        })?;
        job.gpu.objection(gpu).map_or(Ok(gpu), |objection| Err(anyhow!(objection)))
    };
    devices.into_iter().map(find).collect()
}

/// How soon the job could start on this host, and the reason if that is not at once.
fn prospect_of(host: &Host, job: &Job, report: &HostReport, availability: &Availability) -> (Prospect, String) {
    let asks_for_a_kind_of_gpu = job.gpu.name.is_some() || job.gpu.min_free_mib.is_some();
    match (&report.forecast, availability) {
        (Some(refused @ Forecast::Refused { .. }), _) => (Prospect::Doubtful, forecast_text(refused)),
        (Some(_), _) if asks_for_a_kind_of_gpu => {
            (Prospect::Unproven, "whether its GPUs meet [gpu] shows only once a job runs".into())
        }
        (Some(waits @ Forecast::Waits { .. }), _) => (Prospect::Queue, forecast_text(waits)),
        (_, Availability::Held(holders)) if !holders.is_empty() => {
            let askable = host.may_stop() && holders.iter().all(|holder| holder.target.is_some());
            let prospect = if askable { Prospect::Askable } else { Prospect::Held };
            let names = listing(&holders.iter().map(Holder::label).collect::<Vec<_>>());
            (prospect, format!("its GPU is held by {names}"))
        }
        (_, Availability::Queued(ahead)) => {
            (Prospect::Queue, format!("its GPU is taken by {}", count(*ahead, "valctl run")))
        }
        _ => (Prospect::Free, String::new()),
    }
}

pub fn check_secrets(host: &Host, plan: &Plan) -> Result<()> {
    if host.settings.scheduler.is_none() || plan.secret_names().is_empty() {
        return Ok(());
    }
    Err(usage(format!(
        "host {}: Slurm stores a job's environment on disk, so `secret_env` is refused, and `api_key_env` too; \
         keep the secret in a private file there, as `hf auth login` does",
        host.name
    )))
}

/// A login that is under way, and asks nothing. It is given up when dropped.
struct Dialling(tokio::task::JoinHandle<Result<Link>>);

impl Dialling {
    fn all<'a>(hosts: impl Iterator<Item = &'a Host>) -> Vec<(&'a Host, Self)> {
        let dial = |host: Host| Dialling(tokio::spawn(async move { Link::open(&host, ConnectMode::Unattended).await }));
        hosts.map(|host| (host, dial(host.clone()))).collect()
    }
}

impl Drop for Dialling {
    fn drop(&mut self) {
        self.0.abort();
    }
}

impl Candidate {
    async fn visit(app: &App, host: &Host, link: Option<Link>, plan: &Plan) -> Result<Self> {
        check_secrets(host, plan)?;
        let (link, report) = visit_over(app, host, link, host.policy_for(&plan.job)).await?;
        if let Some(trouble) = folder_trouble(&report) {
            bail!("host {}: {trouble}. {}", host.name, host.folder_advice(None));
        }
        if let Some(error) = &report.engine_error {
            bail!("host {}: {error}", host.name);
        }
        let mut job = Cow::Borrowed(&plan.job);
        if !report.elsewhere.is_empty() {
            job.to_mut().release_devices_for(&report.elsewhere);
        }
        let policy = host.policy_for(&job);
        let gpus = gpus_for(&job, &report).with_context(|| format!("host {}", host.name))?;
        let availability = Availability::of(&report, &gpus);
        let holders = if let Availability::Held(holders) = &availability { holders.clone() } else { Vec::new() };
        let (prospect, why) = prospect_of(host, &plan.job, &report, &availability);
        Ok(Candidate { host: host.clone(), link, report, policy, holders, claim: None, prospect, why })
    }

    /// Visits one host of several, and claims it if it is free.
    async fn consider(app: &App, host: &Host, mut dialling: Dialling, plan: &Plan) -> Result<Self> {
        let link = match (&mut dialling.0).await? {
            // Now that it is this host's turn, its login may ask.
            Err(error) if error.is::<Denied>() && is_attended() => None,
            opened => Some(opened?),
        };
        let name = format!("host-{}", hex::encode(&Sha256::digest(&host.address.target)[..8]));
        let claim = app.store().await?.lock(&name).await?;
        let candidate = Candidate::visit(app, host, link, plan).await?;
        Ok(Candidate { claim: candidate.is_free().then_some(claim), ..candidate })
    }

    fn is_free(&self) -> bool {
        self.prospect == Prospect::Free
    }
}

/// The first of `hosts` that is free or, if none is, the one with the best prospect. All are dialled at once, so that
/// the silent ones cost one wait together.
pub async fn choose(app: &App, hosts: &[Host], plan: &Plan) -> Result<Candidate> {
    if let [only] = hosts {
        return Candidate::visit(app, only, None, plan).await;
    }
    let mut busy = Vec::new();
    let mut unfit = String::new();
    for (host, dialling) in Dialling::all(hosts.iter()) {
        match Candidate::consider(app, host, dialling, plan).await {
            Ok(candidate) if candidate.is_free() => return Ok(candidate),
            Ok(candidate) => {
                say(&format!("passed over host {}: {}", host.name, candidate.why));
                busy.push(candidate);
            }
            Err(error) if error::is_store_trouble(&error) => return Err(error),
            Err(error) => {
                say(&format!("passed over {error:#}"));
                unfit += &format!("\n  {error:#}");
            }
        }
    }
    let best = busy.into_iter().min_by_key(|candidate| candidate.prospect);
    let best = best.with_context(|| format!("none of the {} hosts can take this run:{unfit}", hosts.len()))?;
    say(&format!("no host is free, so the run is for {}", best.host.name));
    Ok(best)
}

/// A host other than `taken` that is free now.
pub async fn free_instead(app: &App, hosts: &[Host], taken: &Host, plan: &Plan) -> Option<Candidate> {
    for (host, dialling) in Dialling::all(hosts.iter().filter(|host| *host != taken)) {
        if let Some(free) = Candidate::consider(app, host, dialling, plan).await.ok().filter(Candidate::is_free) {
            return Some(free);
        }
    }
    None
}
