//! Sends a variant's cases to its server. A search may use up several servers.

use std::borrow::Cow;

use anyhow::{Context, Result};
use valctl_proto::event::Failure;
use valctl_proto::job::Server;

use super::batch::Batch;
use super::search::{Fault, Probes};
use super::server::{Leaving, Serving};
use super::{Runner, Start, case, conformance};

/// How far a start has got. A search may begin a new server in the middle of it.
#[derive(Default)]
struct Progress {
    tasks_done: usize,
    probes: Probes,
}

/// Runs one start of a variant with a server. Gives the failure that ended it early, if any.
pub(super) async fn serve(run: &'static Runner, start: Start, server: &'static Server) -> Result<Option<Failure>> {
    let mut progress = Progress::default();
    let mut gives_up_when_refused = server.gives_up_when_refused;
    loop {
        let mut serving = match Serving::start(run, start, server).await? {
            Ok(serving) => serving,
            Err(failure) => return Ok(Some(failure)),
        };
        let leaving = match serving.get_ready(run, start, gives_up_when_refused).await {
            Ok(()) => match run.job.serve_s {
                Some(seconds) => serving.keep_up(run, seconds).await?,
                None => send_cases(run, &serving, start, &mut progress).await?,
            },
            Err(failure) => Leaving::Failed(failure),
        };
        // A server that a search has brought down may be started again by its owner.
        gives_up_when_refused = false;
        let failure = serving.stop(run, leaving).await?;
        if failure.is_some() || progress.tasks_done == start.variant.tasks.len() {
            return Ok(failure);
        }
    }
}

async fn send_cases(run: &'static Runner, serving: &Serving, start: Start, progress: &mut Progress) -> Result<Leaving> {
    while let Some(task) = start.variant.tasks.get(progress.tasks_done) {
        let case = run.job.case(&task.case).context("the job is inconsistent")?;
        let case = match start.variant.adapt(case) {
            Cow::Borrowed(case) => case,
            Cow::Owned(case) => Box::leak(Box::new(case)),
        };
        let batch = Batch { start, case, repeat: task.repeat, probe: None };
        let done_before = progress.tasks_done;
        let leaving = tokio::select! {
            leaving = send_next(run, serving, batch, progress) => leaving?,
            never = serving.hang_watch(run, start, case).watch() => match never {},
        };
        if let Some(leaving) = leaving {
            return Ok(leaving);
        }
        let is_between_cases = (done_before + 1..start.variant.tasks.len()).contains(&progress.tasks_done);
        if is_between_cases && run.drops_midway(start).await {
            progress.tasks_done = start.variant.tasks.len();
        }
    }
    Ok(Leaving::Done)
}

/// Sends a case, or the next probe of its search. Gives the reason if the server has to be left after it.
async fn send_next(
    run: &'static Runner,
    serving: &Serving,
    batch: Batch,
    progress: &mut Progress,
) -> Result<Option<Leaving>> {
    let case = batch.case;
    let Some(search) = &case.search else {
        let lost = match &case.conformance {
            Some(options) => conformance::send(run, serving, batch, options).await?,
            None if case.if_served && serving.serves.get().is_some_and(|kind| kind != case.kind) => None,
            None => case::send(run, serving, batch).await?.lost,
        };
        progress.tasks_done += 1;
        return Ok(lost.map(Leaving::Failed));
    };
    let fault = progress.probes.send_next(run, serving, batch, search).await?;
    if progress.probes.next(search).is_none() {
        *progress = Progress { tasks_done: progress.tasks_done + 1, probes: Probes::default() };
    }
    let needs_a_new_server = match fault {
        Fault::None => false,
        Fault::Doubtful => serving.is_ours(),
        // A server that is not ours is never stopped. It is waited for, in case something else starts it again.
        Fault::Lost => true,
    };
    Ok(needs_a_new_server.then_some(Leaving::ForANewOne))
}
