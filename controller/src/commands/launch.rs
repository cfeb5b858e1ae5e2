//! `launch` and `resume`: everything up to the moment a run is on its host.

use std::collections::BTreeMap;
use std::io::Read;

use anyhow::{Context, Result};
use valctl_proto::frame::CHUNK;
use valctl_proto::host::Approval;
use valctl_proto::message::{Reply, Request, Submission};

use super::placement::{self, Candidate};
use super::results::Outcome;
use super::{attend, results};
use crate::app::App;
use crate::cli::{Attendance, Launch};
use crate::config::Host;
use crate::consent;
use crate::exit::{Exit, HostError, held, usage};
use crate::follow::{self, Follower};
use crate::judge::{self, baselines, pins};
use crate::link::{Link, unexpected};
use crate::plan::{MAX_PROMPTS_BYTES, Plan, Prompts, Purpose, Source};
use crate::show::host::linger_warning;
use crate::store::{Origin, Run, Selection, Store, Stored};
use crate::terminal::{on_interrupt, say};

/// Masking a shorter value would shred the logs.
const MIN_SECRET: usize = 4;

pub async fn launch(app: &App, launch: Launch) -> Result<Exit> {
    let overrides = launch.plan.overrides();
    let (mut plan, document) = Plan::load(&launch.plan.plan, &overrides, Purpose::Run)?;
    super::plan::warn(&plan);
    plan.issue = launch.issue.map(|issue| issue.trim().to_owned()).or(plan.issue);
    let hosts = app.hosts(if launch.hosts.is_empty() { &plan.hosts } else { &launch.hosts })?;
    let stored = Stored { plan, source: document.text, overrides, baselines: Default::default() };
    let order = Order { stored: &stored, origin: Origin::default(), manner: launch.manner };
    if launch.each { each(app, &hosts, order).await } else { one(app, &hosts, order).await }
}

async fn one(app: &App, hosts: &[Host], order: Order<'_>) -> Result<Exit> {
    results::conclude(app, vec![run(app, hosts, order).await?], &[], order.manner)
}

/// A host that fails holds up no other, and is not forgotten in the exit code.
async fn each(app: &App, hosts: &[Host], order: Order<'_>) -> Result<Exit> {
    secrets(&order.stored.plan)?;
    hosts.iter().try_for_each(|host| placement::check_secrets(host, &order.stored.plan))?;
    let batch = uuid::Uuid::new_v4().simple().to_string();
    let (store, names) = (app.store().await?, hosts.iter().map(|host| host.name.as_str()).collect::<Vec<_>>());
    store.begin_batch(&batch, &order.stored.plan, &names).await?;
    let order = Order { origin: Origin { batch: Some(&batch), ..order.origin }, ..order };
    let attempt = async |host: &Host| {
        let failed = match run(app, std::slice::from_ref(host), order).await {
            Ok(outcome) => return Ok(outcome),
            Err(error) => HostError::new(&host.name, &error),
        };
        // The host counts as absent whether or not the cause can be stored.
        let _ = store.explain_absence(&batch, &host.name, &failed.error).await;
        say(&format!("valctl: {}", failed.error.message));
        Err(failed)
    };
    let (mut outcomes, mut errors) = (Vec::<Outcome>::new(), Vec::<HostError>::new());
    for attempt in futures_util::future::join_all(hosts.iter().map(attempt)).await {
        attempt.map_or_else(|error| errors.push(error), |outcome| outcomes.push(outcome));
    }
    for (result, _) in &mut outcomes {
        // Other hosts may still have been unheard when this one's run ended.
        result.notes = store.notes_on(&store.run(result.id).await?).await?;
    }
    if !outcomes.is_empty() {
        // That code says that nothing was started.
        errors.iter_mut().filter(|failed| failed.exit == Exit::Usage).for_each(|failed| failed.exit = Exit::Trouble);
    }
    results::conclude(app, outcomes, &errors, order.manner)
}

pub async fn resume(app: &App, name: &str, hosts: &[String], manner: Attendance) -> Result<Exit> {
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
    let hosts = if hosts.is_empty() { vec![app.host_of(&earlier)] } else { app.hosts(hosts)? };
    one(app, &hosts, Order { stored: &stored, origin: Origin { resumed_from: Some(id), batch: None }, manner }).await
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

/// What the runs of one command have in common.
#[derive(Clone, Copy)]
struct Order<'a> {
    stored: &'a Stored,
    origin: Origin<'a>,
    manner: Attendance,
}

/// The plan as it will run on that host, and the owner's yes to whatever has to be stopped for it.
async fn prepare(app: &App, chosen: &mut Candidate, order: Order<'_>) -> Result<(Stored, Vec<Approval>)> {
    let (Candidate { host, link, holders, .. }, mut stored) = (chosen, order.stored.clone());
    // Whatever can still go wrong with the plan does so before anyone is asked for anything.
    gather(app, link, &mut stored).await?;
    if holders.is_empty() || order.manner.wait {
        return Ok((stored, Vec::new()));
    }
    let approvals = consent::seek(host, holders, attend::AFTERWARDS, false).await.map_err(|refusal| {
        held(format!(
            "{}\n{} To queue the run until the GPU is free, add --wait.",
            consent::request(host, holders),
            refusal.explain(host)
        ))
    })?;
    Ok((stored, approvals))
}

/// Starts one run on the best of `hosts`, and stays with it.
async fn run(app: &App, hosts: &[Host], order: Order<'_>) -> Result<Outcome> {
    let (store, secrets) = (app.store().await?, secrets(&order.stored.plan)?);
    store.check_writable()?;
    let mut chosen = placement::choose(app, hosts, &order.stored.plan).await?;
    let mut prepared = prepare(app, &mut chosen, order).await?;
    // The question may have stood for a long time.
    if !prepared.1.is_empty()
        && let Some(free) = placement::free_instead(app, hosts, &chosen.host, &order.stored.plan).await
    {
        say(&format!("{} has become free, so nothing is stopped on {}", free.host.name, chosen.host.name));
        chosen = free;
        prepared = prepare(app, &mut chosen, order).await?;
    }
    let (Candidate { host, mut link, report, policy, claim, .. }, (stored, approvals)) = (chosen, prepared);
    linger_warning(&report).inspect(|warning| say(&format!("warning: {warning}")));

    let uuid = uuid::Uuid::new_v4().simple().to_string();
    let lock = store.lock(&Run::lock_name(&uuid)).await?;
    let run = store.create_run(&uuid, &host, &stored, order.origin).await?;
    let (id, name) = (run.id, &host.name);
    on_interrupt(id, format!("Run {id} was not started: its files were still on their way to {name}."));
    let submit = async {
        upload(store, &mut link, &stored.plan, &uuid).await?;
        on_interrupt(
            id,
            format!("Run {id} was being handed to {name}. To learn whether it started: valctl status {id}"),
        );
        let (run, job) = (uuid.clone(), stored.plan.job.clone());
        link.call(Request::Submit(Box::new(Submission { run, job, policy, approvals, secrets }))).await?;
        let caution = if report.linger == Some(false) { ", but only while you stay logged in there" } else { "" };
        let commands = format!("  Follow it: valctl attach {id}\n  Cancel it: valctl cancel {id}");
        on_interrupt(id, format!("Detached. Run {id} goes on on {name}{caution}.\n{commands}"));
        anyhow::Ok(())
    };
    let submitted = submit.await;
    drop((lock, claim));
    let mut follower = Follower::new(store, host.clone(), run.clone(), Some(link)).await?;
    // After a lost link, whether the run arrived is the host's to say, once following has reconnected.
    if let Some(error) = submitted.err().filter(|error| !error.is::<crate::link::Lost>()) {
        // A runner that died at birth leaves a journal all the same.
        if follower.fetch(&mut follow::unwatched).await.is_err() {
            store.abandon(&run, &format!("it could not be started: {error:#}")).await?;
        }
        return Err(error.context(format!("host {}", host.name)));
    }
    say(&format!("run {}: {} on {}", run.id, run.name, host.name));
    attend::attend(app, follower, stored.plan, order.manner, attend::Joining::AtTheStart { pool: hosts }).await
}

/// Completes the plan with what has to be read from the host or copied into the store.
async fn gather(app: &App, link: &mut Link, stored: &mut Stored) -> Result<()> {
    let (store, plan) = (app.store().await?, &mut stored.plan);
    for (name, path) in std::mem::take(&mut plan.host_prompts) {
        let Some(case) = plan.job.cases.iter_mut().find(|case| case.name == name) else { continue };
        let text = baselines::host_text(link, &path, MAX_PROMPTS_BYTES).await?;
        let field = plan.rules.cases.get(&name).and_then(|rules| rules.prompt_field.as_deref());
        let prompts = Prompts::parse(&path.shown(), &text, field, case.kind);
        prompts.map_err(|cause| usage(format!("{} on the host {cause}", path.shown())))?.give_to(case);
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
