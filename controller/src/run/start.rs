//! Everything up to the moment a run is on its host.

use std::collections::BTreeMap;
use std::io::Read;

use anyhow::{Context, Result};
use valctl_proto::frame::CHUNK;
use valctl_proto::host::{Approval, AtLogout};
use valctl_proto::message::{Reply, Request, Submission};
use valctl_proto::secret::MIN_MASKED_BYTES;

use super::attend::{self, Attendance, AttendedRun};
use super::placement::{self, Candidate};
use super::{baselines, catch_up, consent, host_prompts, latest, revisions};
use crate::app::App;
use crate::config::Host;
use crate::error::{held, usage};
use crate::judge::parts::pins;
use crate::plan::{BaselineSource, Plan, StoredPlan};
use crate::remote::follow::{self, Follower};
use crate::remote::link::{Link, Lost, unexpected};
use crate::store::{RunLinks, RunRecord, Selection, Store};
use crate::terminal::{on_interrupt, say};
use crate::view::host::linger_warning;

/// A secret of fewer bytes may also be a word or a figure in a log.
const UNMISTAKABLE_SECRET: usize = 8;

/// Reads the plan's secret variables from the environment.
pub fn secrets(plan: &Plan) -> Result<BTreeMap<String, String>> {
    let read = |name: &String| match std::env::var(name) {
        Ok(value) if value.trim().len() >= MIN_MASKED_BYTES => {
            if value.trim().len() < UNMISTAKABLE_SECRET {
                say(&format!("warning: {name} is so short that masking it may hide words and figures in the logs"));
            }
            Ok((name.clone(), value))
        }
        Ok(_) => Err(usage(format!(
            "{name} is under {MIN_MASKED_BYTES} characters, too short to mask; if it is no secret, put it in `env`"
        ))),
        Err(_) => {
            let is_for_builds = plan.job.source.as_ref().is_some_and(|source| source.secret_env.contains(name));
            let key = if is_for_builds || plan.secret_env.contains(name) { "secret_env" } else { "api_key_env" };
            Err(usage(format!("the plan's `{key}` names {name}, which is not set here; export it first")))
        }
    };
    plan.secret_names().into_iter().map(read).collect()
}

/// What the runs of one command have in common.
#[derive(Clone, Copy)]
pub struct LaunchRequest<'a> {
    pub stored: &'a StoredPlan,
    pub links: RunLinks<'a>,
    pub attendance: Attendance,
}

/// A run that is ready to be submitted to one host.
struct Prepared {
    /// The plan as it will run on that host.
    stored: StoredPlan,
    /// The owner's yes to whatever has to be stopped for it.
    approvals: Vec<Approval>,
}

async fn prepare(app: &App, chosen: &mut Candidate, request: LaunchRequest<'_>) -> Result<Prepared> {
    let Candidate { host, link, holders, report, .. } = chosen;
    let mut stored = request.stored.clone();
    let serves = stored.plan.job.serve_s.is_some();
    if (request.attendance.detach || serves) && report.at_logout == AtLogout::Killed {
        let cause = linger_warning(report).unwrap_or_default();
        let fix = if serves { "use `launch`" } else { "leave out --detach" };
        return Err(usage(format!("host {}: nothing was started; {fix}. There, {cause}", host.name)));
    }
    stored.plan.job.release_devices_for(&report.elsewhere);
    // Whatever can still go wrong with the plan does so before anyone is asked for anything.
    gather(app, link, &mut stored).await?;
    stored.conceal()?;
    latest::freeze(app.store().await?, &mut stored).await?;
    if holders.is_empty() || request.attendance.wait {
        return Ok(Prepared { stored, approvals: Vec::new() });
    }
    let approvals = consent::seek(host, holders, attend::AFTERWARDS, false).await.map_err(|refusal| {
        held(format!(
            "{}\n{} To queue the run until the GPU is free, add --wait.",
            consent::request(host, holders),
            refusal.explain(host)
        ))
    })?;
    Ok(Prepared { stored, approvals })
}

/// Starts one run on the best of `hosts`, and stays with it.
pub async fn launch(app: &App, hosts: &[Host], request: LaunchRequest<'_>) -> Result<AttendedRun> {
    let store = app.store().await?;
    let mut secrets = secrets(&request.stored.plan)?;
    secrets.extend(request.stored.typed_secrets()?);
    store.check_writable()?;
    let mut chosen = placement::choose(app, hosts, &request.stored.plan).await?;
    let mut prepared = prepare(app, &mut chosen, request).await?;
    // The owner may have taken a long time to answer, and another host may be free by now.
    if !prepared.approvals.is_empty()
        && let Some(free) = placement::free_instead(app, hosts, &chosen.host, &request.stored.plan).await
    {
        say(&format!("{} has become free, so nothing is stopped on {}", free.host.name, chosen.host.name));
        chosen = free;
        prepared = prepare(app, &mut chosen, request).await?;
    }
    let Candidate { host, mut link, report, policy, claim, .. } = chosen;
    let Prepared { stored, approvals } = prepared;
    if let Some(warning) = linger_warning(&report) {
        say(&format!("warning: {warning}"));
    }

    // The files of prompts that have been read by now may hold further secrets.
    secrets.extend(stored.typed_secrets()?);
    let uuid = uuid::Uuid::new_v4().simple().to_string();
    let lock = store.lock(&RunRecord::lock_name(&uuid)).await?;
    let run = store.create_run(&uuid, &host, &stored, request.links).await?;
    let id = run.id;
    let name = &host.name;
    on_interrupt(id, format!("Run {id} was not started: its files were still on their way to {name}."));
    let submit = async {
        upload(store, &mut link, &stored.plan, &uuid).await?;
        on_interrupt(
            id,
            format!("Run {id} was being handed to {name}. To learn whether it started: valctl status {id}"),
        );
        let run = uuid.clone();
        let job = stored.plan.job.clone();
        let secret_env = stored.plan.secret_env.clone();
        link.call(Request::Submit(Box::new(Submission { run, job, policy, approvals, secrets, secret_env }))).await?;
        let caution =
            if report.at_logout == AtLogout::GoesOn { "" } else { ", but only while you stay logged in there" };
        let commands = format!("  Follow it: valctl attach {id}\n  Cancel it: valctl cancel {id}");
        on_interrupt(id, format!("Detached. Run {id} goes on on {name}{caution}.\n{commands}"));
        anyhow::Ok(())
    };
    let submitted = submit.await;
    drop(lock);
    drop(claim);
    let mut follower = Follower::new(store, host.clone(), run.clone(), Some(link)).await?;
    // After a lost link, whether the run arrived is the host's to say, once following has reconnected.
    if let Err(error) = submitted
        && !error.is::<Lost>()
    {
        // A runner that died at birth leaves a journal all the same.
        if follower.fetch(&mut follow::unwatched).await.is_err() {
            store.abandon(&run, &format!("it could not be started: {error:#}")).await?;
        }
        return Err(error.context(format!("host {}", host.name)));
    }
    say(&format!("run {}: {} on {}", run.id, run.name, host.name));
    attend::attend(app, follower, stored.plan, request.attendance, attend::Joining::AtTheStart { pool: hosts }).await
}

/// Completes the plan with what has to be read from the host or copied into the store.
pub async fn gather(app: &App, link: &mut Link, stored: &mut StoredPlan) -> Result<()> {
    let store = app.store().await?;
    let plan = &mut stored.plan;
    host_prompts::gather(link, plan).await?;
    // What a build installs can be checked against the pins only once it has run.
    if plan.rules.pins.strict && !plan.job.launches().any(|launch| launch.place.has_venv_in_source()) {
        let reply = link.call(Request::Software { query: plan.job.probe.clone() }).await?;
        let Reply::Software(software) = reply else { return Err(unexpected(&reply)) };
        let drift: String = pins::drift(&plan.rules.pins, &software)
            .iter()
            .map(|finding| format!("\n  pin_drift: {}", finding.message))
            .collect();
        if !drift.is_empty() {
            return Err(usage(format!(
                "the plan's pins are strict, so nothing was started; fix the host or the pins:{drift}"
            )));
        }
    }
    for compare in &plan.rules.compares {
        if let BaselineSource::Run { run, .. } = compare.baseline {
            catch_up::catch_up(app, &Selection { id: Some(run), ..Selection::default() }).await?;
        }
    }
    if plan.rules.compares.iter().any(|compare| matches!(compare.baseline, BaselineSource::Latest { .. })) {
        catch_up::catch_up(app, &Selection { name: Some(plan.name.clone()), ..Selection::default() }).await?;
    }
    for file in plan.files.iter_mut().filter(|file| file.sha256.is_none()) {
        file.sha256 = Some(store.artifacts.import(&file.source)?);
    }
    revisions::pin(link, plan).await?;
    baselines::collect(&mut stored.baselines, plan, store, Some(link)).await
}

async fn upload(store: &Store, link: &mut Link, plan: &Plan, run: &str) -> Result<()> {
    for upload in &plan.files {
        let copy = upload.sha256.as_ref().and_then(|sha256| store.artifacts.find_intact(sha256));
        let lost =
            || format!("the store's copy of {} is missing or damaged; launch the plan anew", upload.source.display());
        let mut file = std::fs::File::open(copy.with_context(lost)?)?;
        let put = Request::Put { run: run.to_owned(), path: upload.path.clone(), executable: upload.executable };
        let mut chunk = vec![0; CHUNK];
        while chunk.len() == CHUNK {
            chunk.clear();
            (&mut file).take(CHUNK as u64).read_to_end(&mut chunk)?;
            link.send(&put, &chunk).await?;
        }
    }
    Ok(())
}
