//! `launch` and `resume`: everything up to the moment a run is on its host.

use std::collections::BTreeMap;
use std::io::Read;

use anyhow::{Context, Result, anyhow, bail};
use valctl_proto::frame::CHUNK;
use valctl_proto::host::{Approval, Driver, Gpu, Holder, HolderKind, HostReport, Policy, blockers};
use valctl_proto::job::Job;
use valctl_proto::message::{Reply, Request, Submission};

use super::{attend, host::visit, results};
use crate::app::App;
use crate::cli::{Attendance, Launch};
use crate::config::Host;
use crate::consent;
use crate::exit::{Exit, held, usage};
use crate::follow::{self, Follower};
use crate::judge::{self, baselines, pins};
use crate::link::{Link, unexpected};
use crate::plan::{MAX_PROMPTS_BYTES, Plan, Purpose, Source, prompt_lines};
use crate::results::RunResult;
use crate::show::host::linger_warning;
use crate::store::{Run, Selection, Store, Stored};
use crate::terminal::{on_interrupt, say};

/// Masking a shorter value would shred the logs.
const MIN_SECRET: usize = 4;

pub async fn launch(app: &App, launch: Launch) -> Result<Exit> {
    let overrides = launch.plan.overrides();
    let (mut plan, document) = Plan::load(&launch.plan.plan, &overrides, Purpose::Run)?;
    plan.issue = launch.issue.map(|issue| issue.trim().to_owned()).or(plan.issue);
    if launch.host.is_none() && plan.hosts.len() > 1 {
        return Err(usage(format!("the plan lists several hosts; choose with --host, from {}", plan.hosts.join(", "))));
    }
    let host = app.host(launch.host.as_deref().or(plan.hosts.first().map(String::as_str)))?;
    let stored = Stored { plan, source: document.text, overrides, baselines: Default::default() };
    let result = run(app, host, stored, None, launch.manner).await?;
    results::conclude(app, vec![result], launch.manner)
}

pub async fn resume(app: &App, name: &str, host: Option<String>, manner: Attendance) -> Result<Exit> {
    let store = app.store().await?;
    let id = store.find_run(name).await?.id;
    follow::catch_up(app, &Selection { id: Some(id), ..Selection::default() }).await?;
    let earlier = store.run(id).await?;
    if !earlier.state.has_ended() {
        return Err(usage(format!("run {id} has not ended; follow it with `valctl attach {id}`")));
    }
    let (result, mut stored) = (judge::results(store, &earlier, None).await?, store.plan(id).await?);
    stored.plan.job.steps.retain(|step| {
        !result.steps.iter().any(|done| done.name == step.name && (done.completed || done.error.is_some()))
    });
    stored.plan.keep(|variant, case| {
        let variant = result.variant(variant);
        // A failure that the plan allows is the result that it was after.
        let settled = variant.and_then(|variant| variant.error.as_ref()).is_some_and(|error| error.allowed);
        !settled && !variant.and_then(|variant| variant.case(case)).is_some_and(|case| case.completed)
    });
    if stored.plan.job.steps.is_empty() && stored.plan.job.variants.is_empty() {
        return Err(usage(format!("run {id} left nothing unfinished; to run it all again, use `valctl launch`")));
    }
    let host = host.map_or_else(|| Ok(app.host_of(&earlier)), |name| app.host(Some(&name)))?;
    results::conclude(app, vec![run(app, host, stored, Some(id), manner).await?], manner)
}

fn secrets(plan: &Plan) -> Result<BTreeMap<String, String>> {
    let read = |name: &String| match std::env::var(name) {
        Ok(value) if value.trim().len() >= MIN_SECRET => Ok((name.clone(), value)),
        Ok(_) => Err(usage(format!(
            "{name} is under {MIN_SECRET} characters, too short to mask; if it is no secret, put it in `env`"
        ))),
        Err(_) => Err(usage(format!("the plan's `secret_env` names {name}, which is not set here; export it first"))),
    };
    plan.secret_env.iter().map(read).collect()
}

/// The GPUs that the job would use, or why this host will not do.
fn gpus_for<'a>(job: &Job, report: &'a HostReport) -> Result<Vec<&'a Gpu>> {
    let devices = job.devices();
    match &report.survey.driver {
        _ if devices.is_empty() => return Ok(Vec::new()),
        Driver::Absent { .. } if !job.gpu.required => return Ok(Vec::new()),
        Driver::Absent { reason } => bail!("the plan has a [gpu] table, and there is no NVIDIA driver: {reason}"),
        Driver::Unknown { reason } => bail!("the GPU's state is unknown: {reason}"),
        Driver::Loaded { .. } => {}
    }
    let find = |device: u32| {
        let gpu = report.survey.gpus.get(device as usize).with_context(|| {
            format!("the plan uses GPU {device}, and there are only {}; check `devices`", report.survey.gpus.len())
        })?;
        let unknown = gpu
            .is_unknown()
            .then(|| format!("the state of GPU {device} is unknown: NVML gives neither its memory nor its processes"));
        unknown.or(job.gpu.objection(gpu)).map_or(Ok(gpu), |objection| Err(anyhow!(objection)))
    };
    devices.into_iter().map(find).collect()
}

fn holders_in_the_way(gpus: &[&Gpu], report: &HostReport) -> Vec<Holder> {
    let behind_a_run = report.queue.iter().any(|ticket| gpus.iter().any(|gpu| ticket.gpus.contains(&gpu.uuid)));
    let mut holders = blockers(gpus.iter().copied());
    // Memory without a known owner is then most likely that run's, and the runner looks again when its turn comes.
    holders
        .retain(|holder| !behind_a_run || !matches!(holder.kind, HolderKind::Unidentified | HolderKind::Unexplained));
    holders
}

async fn run(
    app: &App,
    host: Host,
    mut stored: Stored,
    resumed_from: Option<i64>,
    manner: Attendance,
) -> Result<(RunResult, Option<Exit>)> {
    let secrets = secrets(&stored.plan)?;
    let policy = Policy { url_ports: stored.plan.job.url_ports(), ..host.policy() };
    let (mut link, report) = visit(app, &host, policy.clone()).await?;
    let holders = holders_in_the_way(
        &gpus_for(&stored.plan.job, &report).with_context(|| format!("host {}", host.name))?,
        &report,
    );
    let store = app.store().await?;
    // Whatever can still go wrong with the plan does so before anyone is asked for anything.
    gather(app, &mut link, &mut stored).await?;
    let mut approvals = Vec::new();
    if !holders.is_empty() && !manner.wait {
        approvals = consent::seek(&host, &holders, attend::AFTERWARDS, false).await.map_err(|refusal| {
            held(format!(
                "{}\n{} To queue the run until the GPU is free, add --wait.",
                consent::request(&host, &holders),
                refusal.explain(&host)
            ))
        })?;
    }
    linger_warning(&report).inspect(|warning| say(&format!("warning: {warning}")));

    let uuid = uuid::Uuid::new_v4().simple().to_string();
    let lock = store.lock(&Run::lock_name(&uuid)).await?;
    let run = store.create_run(&uuid, &host, &stored, resumed_from).await?;
    let caution = if report.linger == Some(false) { ", but only while you stay logged in there" } else { "" };
    on_interrupt(format!(
        "Detached. Run {0} goes on on {1}{caution}.\n  Follow it: valctl attach {0}\n  Cancel it: valctl cancel {0}",
        run.id, host.name
    ));
    let submitted = submit(store, &mut link, &stored.plan, uuid, policy, approvals, secrets).await;
    drop(lock);
    let mut follower = Follower::new(store, host.clone(), run.clone(), Some(link)).await?;
    // After a lost link, whether the run arrived is the host's to say, once following has reconnected.
    if let Some(error) = submitted.err().filter(|error| !error.is::<crate::link::Lost>()) {
        // A runner that died at birth leaves a journal all the same.
        if follower.fetch().await.is_err() {
            store.abandon(run.id, &format!("it could not be started: {error:#}")).await?;
        }
        return Err(error.context(format!("host {}", host.name)));
    }
    say(&format!("run {}: {} on {}", run.id, run.name, host.name));
    attend::attend(app, follower, stored.plan, manner).await
}

/// Completes the plan with what has to be read from the host or copied into the store.
async fn gather(app: &App, link: &mut Link, stored: &mut Stored) -> Result<()> {
    let (store, plan) = (app.store().await?, &mut stored.plan);
    for (name, path) in std::mem::take(&mut plan.host_prompts) {
        let Some(case) = plan.job.cases.iter_mut().find(|case| case.name == name) else { continue };
        case.prompts = prompt_lines(&baselines::host_text(link, &path, MAX_PROMPTS_BYTES).await?);
        if case.prompts.is_empty() {
            return Err(usage(format!("{} on the host has no prompts; give one a line", path.shown())));
        }
    }
    if plan.rules.pins.strict {
        let reply = link.call(Request::Probe { probe: plan.job.probe.clone() }).await?;
        let Reply::Software(software) = reply else { return Err(unexpected(&reply)) };
        let drift: String = pins::drift(&plan.rules.pins, &software)
            .iter()
            .map(|finding| format!("\n  pin_drift: {}", finding.message))
            .collect();
        if !drift.is_empty() {
            return Err(usage(format!(
                "the plan's pins are strict, so nothing was started; mend the host or the pins:{drift}"
            )));
        }
    }
    for compare in &plan.rules.compares {
        if let Source::Run { run, .. } = compare.baseline {
            follow::catch_up(app, &Selection { id: Some(run), ..Selection::default() }).await?;
        }
    }
    for file in plan.files.iter_mut().filter(|file| file.sha256.is_none()) {
        file.sha256 = Some(store.artifacts.import(&file.source)?);
    }
    baselines::collect(&mut stored.baselines, plan, store, Some(link)).await
}

async fn submit(
    store: &Store,
    link: &mut Link,
    plan: &Plan,
    run: String,
    policy: Policy,
    approvals: Vec<Approval>,
    secrets: BTreeMap<String, String>,
) -> Result<()> {
    for upload in &plan.files {
        let copy = upload.sha256.as_ref().and_then(|sha256| store.artifacts.find(sha256));
        let mut file = std::fs::File::open(
            copy.with_context(|| format!("the store has lost its copy of {}", upload.source.display()))?,
        )?;
        let mut chunk = vec![0; CHUNK];
        while chunk.len() == CHUNK {
            chunk.clear();
            (&mut file).take(CHUNK as u64).read_to_end(&mut chunk)?;
            link.send(
                &Request::Put { run: run.clone(), path: upload.path.clone(), executable: upload.executable },
                &chunk,
            )
            .await?;
        }
    }
    link.call(Request::Submit(Box::new(Submission { run, job: plan.job.clone(), policy, approvals, secrets })))
        .await
        .map(drop)
}
