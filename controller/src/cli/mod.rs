//! The command line: its arguments, and a module for each verb or for a few that belong together.

mod archive;
mod args;
mod attendance;
mod baseline;
mod bisect;
#[cfg(target_os = "linux")]
mod bug;
mod cancel;
mod check;
mod clean;
mod compare;
mod daemon;
mod generate;
mod help;
mod host;
mod host_list;
mod launch;
mod logs;
mod plan;
mod recheck;
mod remove;
mod report;
mod results;
mod runs;
mod serve;
mod show;

use std::io::Write;

use anyhow::Result;
use clap::FromArgMatches;

use crate::app::App;
use crate::error::{Exit, OutputClosed, code_of, describe, usage};
use crate::terminal::{self, Escaping};
use crate::view::Detail;
use args::{Cli, Command, HostCommand, PlanCommand};

/// Runs the command line of this process, and exits.
pub fn main() -> ! {
    let parsed = help::command().try_get_matches().and_then(|matches| Cli::from_arg_matches(&matches));
    let cli = parsed.unwrap_or_else(|error| {
        if error.use_stderr() && std::env::args().any(|arg| arg == "--json") {
            print_json(&usage(error.to_string()));
        }
        error.exit()
    });
    if cli.verbose {
        tracing_subscriber::fmt().with_writer(std::io::stderr).with_max_level(tracing::Level::DEBUG).init();
    }
    let json = cli.json;
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build();
    let runtime = runtime.expect("threads can be started");
    let outcome = runtime.block_on(async {
        tokio::select! {
            biased;
            _ = tokio::signal::ctrl_c() => {
                terminal::say_interrupted();
                Ok(Exit::Interrupted)
            }
            outcome = run(cli) => outcome,
        }
    });
    // Without dropping the runtime, which would wait for a prompt that nobody will answer.
    std::process::exit(outcome.unwrap_or_else(|error| report_error(&error, json)) as i32)
}

fn print_json(error: &anyhow::Error) {
    let _ = writeln!(Escaping(std::io::stdout()), "{}", serde_json::json!({ "error": describe(error) }));
}

fn report_error(error: &anyhow::Error, json: bool) -> Exit {
    if error.is::<OutputClosed>() {
        return Exit::Done;
    }
    if json {
        print_json(error);
    }
    terminal::say(&format!("valctl: {}", describe(error).message));
    code_of(error)
}

async fn run(cli: Cli) -> Result<Exit> {
    let app = App::new(cli.json, cli.ssh_config.map(Into::into))?;
    let outcome = dispatch(&app, cli.command).await;
    app.close().await;
    outcome
}

async fn dispatch(app: &App, command: Command) -> Result<Exit> {
    match command {
        Command::Host(HostCommand::Check { hosts, all }) => host::check(app, &hosts, all).await,
        Command::Host(HostCommand::Add(settings)) => host_list::add(app, *settings),
        Command::Host(HostCommand::List) => host_list::list(app),
        Command::Host(HostCommand::Remove { name }) => host_list::remove(app, &name),
        Command::Host(HostCommand::Hold { host, issue, gpus }) => host::hold(app, host.as_deref(), issue, &gpus).await,
        Command::Host(HostCommand::Restore { host, names, dismiss }) => {
            host::restore(app, host.as_deref(), names, dismiss).await
        }
        Command::Host(HostCommand::Clean { host, keep_builds }) => {
            clean::clean(app, host.as_deref(), keep_builds).await
        }
        Command::Check(options) => check::check(app, *options).await,
        Command::Init { path, demo } => plan::init(app, path, demo),
        Command::Plan(PlanCommand::Check(plan)) => plan::check(app, &plan),
        Command::Plan(PlanCommand::Show { run }) => plan::show(app, &run).await,
        Command::Launch(launch) => launch::launch(app, launch).await,
        Command::Serve(options) => serve::serve(app, options).await,
        Command::Bisect(options) => bisect::bisect(app, options).await,
        Command::Status { run } => runs::status(app, run.as_deref()).await,
        Command::Attach { run } => runs::attach(app, &run).await,
        Command::Logs(logs) => logs::logs(app, logs).await,
        Command::Show { run, part, limit } => show::show(app, &run, &part, limit as usize).await,
        Command::Cancel { run } => cancel::cancel(app, &run).await,
        Command::Resume { run, hosts, attendance } => launch::resume(app, &run, &hosts, attendance.into()).await,
        Command::Approve { run } => runs::approve(app, &run).await,
        Command::Results { which, format, all } => {
            results::results(app, &which, format, if all { Detail::All } else { Detail::Main }).await
        }
        Command::Compare { baseline, candidate, channels, transparent } => {
            compare::compare(app, &baseline, &candidate, channels, transparent).await
        }
        Command::Inspect { paths, speech, says, transparent } => {
            compare::inspect(app, &paths, transparent, speech, says).await
        }
        Command::Recheck { run, plan, run_scorers } => recheck::recheck(app, &run, plan.as_deref(), run_scorers).await,
        Command::Note { run, text } => report::note(app, &run, &text).await,
        Command::Baseline { run, margin } => baseline::baseline(app, run, margin).await,
        #[cfg(target_os = "linux")]
        Command::Report { which, bug: true, output: Some(dir), part, .. } => bug::bug(app, &which, &part, &dir).await,
        Command::Report { bug: true, .. } => Err(usage("--bug needs Linux; `valctl export` takes a run there")),
        Command::Report { part, .. } if part.variant.is_some() || part.case.is_some() || part.sample.is_some() => {
            Err(usage("--variant, --case and --sample choose the failure for --bug; a draft covers whole runs"))
        }
        Command::Report { which, format, output, .. } => report::report(app, &which, format, output.as_deref()).await,
        Command::Export { which, output } => archive::export(app, &which, &output).await,
        Command::Import { file } => archive::import(app, &file).await,
        Command::Remove { runs, dry_run } => remove::remove(app, &runs, dry_run).await,
        Command::Prune { older_than, dry_run } => remove::prune(app, older_than, dry_run).await,
        Command::Daemon { listen } => daemon::daemon(app, listen).await,
        Command::Generate(what) => generate::generate(what),
    }
}
