//! Commands that run to their end: steps, and the samples of a variant without a server.

use std::fs::{self, File};
use std::path::Path;

use anyhow::{Context, Result};
use valctl_proto::Metrics;
use valctl_proto::event::{Event, Failure, FailureKind, Medium, Output, Role, Sample};
use valctl_proto::job::{Launch, Step};
use valctl_proto::metric;

use super::energy::Meter;
use super::process::{self, Slots};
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
        Err(failure) => return Ok(Ran { process: None, error: Some(failure), metrics: Metrics::new() }),
    };
    let process = Some(started.number);
    let (exit, error) = started.finish(run, timeout_s).await?;
    let figures = [(metric::WALL_S, exit.wall_s), (metric::VRAM_PEAK_MIB, run.sampler().peak_since(from_us))];
    let metrics = figures.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))).collect();
    Ok(Ran { process, error: run.confirmed(error).await, metrics })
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

pub(super) async fn samples(run: &'static Runner, start: Start) -> Result<()> {
    for task in &start.variant.tasks {
        let (case, launch) = run.job.case(&task.case).zip(task.launch.as_ref()).context("the job is inconsistent")?;
        let names = || (start.variant.name.clone(), case.name.clone());
        run.journal.push(Event::CaseStarted { variant: names().0, start: start.id, case: names().1, probe: None });
        let (medium, extension) = (case.kind.spec().medium, case.format());
        let meter = Meter::start(run).await;
        let (dir, from_us) = (run.dir.file("scratch/output"), run.now_us());
        for index in 0..case.count(task.repeat).unwrap_or(1) as u32 {
            let draw = case.draw(index, task.repeat);
            fs::create_dir_all(&dir)?;
            let output = dir.join("output").with_extension(extension.replace('/', ""));
            let slots = Slots {
                seed: draw.seed,
                prompt: case.prompt(draw).unwrap_or_default().to_owned(),
                output: output.clone(),
                ..Slots::default()
            };
            let sent_us = run.now_us();
            let mut ran =
                command(run, Role::Variant(names().0), launch, &start.variant.devices, slots, case.timeout_s).await?;
            let done_us = run.now_us();
            let outputs = match ran.error {
                None => blocking(move || collect(run, &output, medium)).await?.unwrap_or_else(|failure| {
                    ran.error = Some(failure);
                    Vec::new()
                }),
                Some(_) => Vec::new(),
            };
            fs::remove_dir_all(&dir)?;
            let ((variant, case), Ran { process, error, metrics }) = (names(), ran);
            let sample = Sample {
                variant,
                start: start.id,
                case,
                index,
                draw,
                sent_us,
                done_us,
                error,
                metrics,
                outputs,
                process,
                ..Sample::default()
            };
            run.journal.push(Event::Sample(sample));
        }
        let wall_s = seconds(run.now_us() - from_us);
        run.journal.push(Event::CaseEnded {
            variant: names().0,
            start: start.id,
            case: names().1,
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
    let (limit, mut outputs) = (run.job.limits.reply_bytes, Vec::new());
    for path in paths.iter().take(MAX_OUTPUTS) {
        let file = File::open(path)?;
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
