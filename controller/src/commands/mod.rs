//! One module for each verb, or for a few that belong together.

mod attend;
pub mod baseline;
mod cancel;
mod clean;
pub mod compare;
mod daemon;
mod generate;
mod host;
mod host_list;
mod launch;
mod logs;
mod placement;
mod plan;
mod recheck;
mod report;
pub mod results;
pub mod runs;

use anyhow::Result;

use crate::app::App;
use crate::cli::{Cli, Command, HostCommand, PlanCommand};
use crate::exit::Exit;

pub async fn run(cli: Cli) -> Result<Exit> {
    let app = App::new(cli.json, cli.ssh_config.map(Into::into))?;
    let outcome = dispatch(&app, cli.command).await;
    app.close().await;
    outcome
}

async fn dispatch(app: &App, command: Command) -> Result<Exit> {
    match command {
        Command::Host(HostCommand::Check { hosts, all }) => host::check(app, &hosts, all).await,
        Command::Host(HostCommand::Add(settings)) => host_list::add(app, settings),
        Command::Host(HostCommand::List) => host_list::list(app),
        Command::Host(HostCommand::Remove { name }) => host_list::remove(app, &name),
        Command::Host(HostCommand::Hold { host, issue, gpus }) => host::hold(app, host.as_deref(), issue, &gpus).await,
        Command::Host(HostCommand::Restore { host, names, dismiss }) => {
            host::restore(app, host.as_deref(), names, dismiss).await
        }
        Command::Host(HostCommand::Clean { host }) => clean::clean(app, host.as_deref()).await,
        Command::Init { path, demo } => plan::init(app, path, demo),
        Command::Plan(PlanCommand::Check(plan)) => plan::check(app, &plan),
        Command::Launch(launch) => launch::launch(app, launch).await,
        Command::Status { run } => runs::status(app, run.as_deref()).await,
        Command::Attach { run } => runs::attach(app, &run).await,
        Command::Logs(logs) => logs::logs(app, logs).await,
        Command::Cancel { run } => cancel::cancel(app, &run).await,
        Command::Resume { run, hosts, manner } => launch::resume(app, &run, &hosts, manner).await,
        Command::Approve { run } => runs::approve(app, &run).await,
        Command::Results { which, format } => results::results(app, &which, format).await,
        Command::Compare { baseline, candidate, channels, transparent } => {
            compare::compare(app, &baseline, &candidate, channels, transparent).await
        }
        Command::Inspect { paths, transparent } => compare::inspect(app, &paths, transparent),
        Command::Recheck { run, plan } => recheck::recheck(app, &run, plan.as_deref()).await,
        Command::Note { run, text } => report::note(app, &run, &text).await,
        Command::Baseline { run, margin } => baseline::baseline(app, run, margin).await,
        Command::Report { which, format, output } => report::report(app, &which, format, output.as_deref()).await,
        Command::Daemon { listen } => daemon::daemon(app, listen).await,
        Command::Generate(what) => generate::generate(what),
    }
}
