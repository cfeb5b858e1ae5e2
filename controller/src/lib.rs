//! The `valctl` command. Its contract is the command line, the plan format and the JSON; this library has no other.

mod app;
mod cli;
mod commands;
mod config;
mod consent;
mod document;
mod exit;
mod follow;
mod home;
mod judge;
mod link;
mod page;
mod plan;
mod progress;
mod report;
mod results;
mod show;
mod ssh;
mod store;
mod terminal;
mod text;
mod web;

use clap::Parser;

use exit::Exit;

/// Runs the command line of this process, and exits.
pub fn main() -> ! {
    let cli = cli::Cli::try_parse().unwrap_or_else(|error| {
        if error.use_stderr() && std::env::args().any(|arg| arg == "--json") {
            exit::print_json(&exit::usage(error.to_string()));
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
                terminal::say_farewell();
                Ok(Exit::Interrupted)
            }
            outcome = commands::run(cli) => outcome,
        }
    });
    // Without dropping the runtime, which would wait for a prompt that nobody will answer.
    std::process::exit(outcome.unwrap_or_else(|error| exit::report(&error, json)) as i32)
}
