//! Commands that run to their end: steps, and the samples of a `command` case or of a variant without a server.

use std::fs::{self, File};
use std::path::Path;
use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::{Context, Result};
use valctl_proto::Metrics;
use valctl_proto::event::{Event, Failure, FailureKind, Medium, Output, Role, Sample};
use valctl_proto::job::{Case, Launch, PromptAndSeed, Step};
use valctl_proto::metric;

use super::energy::Meter;
use super::process::{self, Finished, Slots};
use super::{Runner, Start, blocking};
use crate::os::clock::seconds;
use crate::os::files::entries;
use crate::state::artifact;

const MAX_OUTPUTS: usize = 1000;

struct Ran {
    process: Option<u32>,
    error: Option<Failure>,
    metrics: Metrics,
}

async fn command(
    run: &'static Runner,
    role: Role,
    launch: &'static Launch,
    devices: &'static [u32],
    slots: Slots,
    timeout_s: f64,
) -> Result<Ran> {
    let from_us = run.now_us();
    let started = match process::start(run, role, launch, devices, slots).await? {
        Ok(started) => started,
        Err(failure) => {
            return Ok(Ran { process: None, error: run.confirmed(Some(failure)).await, metrics: Metrics::new() });
        }
    };
    let process = Some(started.number);
    let Finished { exit, failure } = started.finish(run, timeout_s).await?;
    let mut metrics = run.sampler().peaks_since(from_us);
    metrics.extend(exit.wall_s.map(|wall_s| (metric::WALL_S.to_owned(), wall_s)));
    Ok(Ran { process, error: run.confirmed(failure).await, metrics })
}

pub async fn step(run: &'static Runner, step: &'static Step) -> Result<()> {
    run.sampler().focus(&step.devices);
    let ran =
        command(run, Role::Step(step.name.clone()), &step.launch, &step.devices, Slots::default(), step.timeout_s)
            .await?;
    run.sampler().focus(&[]);
    run.journal.push(Event::StepEnded { step: step.name.clone(), error: ran.error, metrics: ran.metrics });
    Ok(())
}

/// One sample of a case, as a command of its own. The caller says whose sample it is.
pub(super) async fn sample(
    run: &'static Runner,
    role: Role,
    case: &Case,
    launch: &'static Launch,
    devices: &'static [u32],
    draw: PromptAndSeed,
    slots: Slots,
) -> Result<Sample> {
    static FOLDERS: AtomicU32 = AtomicU32::new(1);
    let dir = run.dir.file("scratch/output").join(FOLDERS.fetch_add(1, Ordering::Relaxed).to_string());
    fs::create_dir_all(&dir)?;
    let output = dir.join("output").with_extension(case.format().replace('/', ""));
    let prompt = case.prompt(draw).unwrap_or_default().to_owned();
    let slots = Slots { seed: draw.seed, prompt, output: output.clone(), ..slots };
    let sent_us = run.now_us();
    let Ran { process, mut error, metrics } = command(run, role, launch, devices, slots, case.timeout_s).await?;
    let done_us = run.now_us();
    let mut outputs = Vec::new();
    if error.is_none()
        && let Some(medium) = case.medium()
    {
        match blocking(move || collect(run, &output, medium)).await? {
            Ok(collected) => outputs = collected,
            Err(failure) => error = Some(failure),
        }
    }
    // A container may have left folders that only its own user can empty.
    let _ = fs::remove_dir_all(&dir);
    Ok(Sample { draw, sent_us, done_us, error, metrics, outputs, process, ..Sample::default() })
}

pub(super) async fn samples(run: &'static Runner, start: Start) -> Result<()> {
    let variant = start.variant;
    for (index, task) in variant.tasks.iter().enumerate() {
        if index > 0 && run.drops_midway(start).await {
            break;
        }
        let case = run.job.case(&task.case).context("the job is inconsistent")?;
        let launch = task.launch.as_ref().context("the job is inconsistent")?;
        let case = variant.adapt(case);
        run.journal.push(Event::CaseStarted {
            variant: variant.name.clone(),
            start: start.id,
            case: case.name.clone(),
            probe: None,
        });
        let meter = Meter::start(run).await;
        let from_us = run.now_us();
        for index in 0..case.count(task.repeat).unwrap_or(1) as u32 {
            let role = Role::Variant(variant.name.clone());
            let draw = case.draw(index, task.repeat);
            let made = sample(run, role, &case, launch, &variant.devices, draw, Slots::default()).await?;
            run.journal.push(Event::Sample(Sample {
                variant: variant.name.clone(),
                start: start.id,
                case: case.name.clone(),
                index,
                ..made
            }));
        }
        let wall_s = seconds(run.now_us() - from_us);
        run.journal.push(Event::CaseEnded {
            variant: variant.name.clone(),
            start: start.id,
            case: case.name.clone(),
            wall_s,
            client_busy: 0.0,
            energy_j: meter.used_j().await,
        });
    }
    Ok(())
}

/// Stores the output, and the numbered ones that scripts write beside it when asked for several.
fn collect(run: &Runner, output: &Path, medium: Medium) -> Result<Result<Vec<Output>, Failure>> {
    let mut paths = entries(output.parent().context("no folder")?);
    paths.retain(|path| path.is_file() && path.extension() == output.extension());
    paths.sort_by_key(|path| path.as_os_str().len());
    let limit = run.job.limits.reply_bytes;
    let mut outputs = Vec::new();
    for path in paths.iter().take(MAX_OUTPUTS) {
        let file = match File::open(path) {
            Ok(file) => file,
            Err(error) => {
                return Ok(Err(Failure::new(FailureKind::Protocol, format!("its output cannot be read: {error}"))));
            }
        };
        if file.metadata()?.len() > limit {
            return Ok(Err(Failure::new(
                FailureKind::Protocol,
                format!("its output is over {limit} bytes; raise `limits.reply`"),
            )));
        }
        let stored = match medium {
            Medium::Text => artifact::store(
                &run.dir,
                medium,
                run.masker.text(&String::from_utf8_lossy(&fs::read(path)?)).as_bytes(),
            ),
            _ => artifact::store(&run.dir, medium, file),
        };
        outputs.push(stored.context("the host cannot store an output")?);
    }
    Ok(Ok(outputs))
}
