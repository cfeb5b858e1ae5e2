//! The command line. The doc comments are its help.

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueEnum};

use super::attendance::AttendanceArgs;
use super::check::Check;
use super::serve::Serve;
use crate::config::slurm;
use crate::plan::MAX_ROUNDS;

const EXITS: &str = "Exit codes: 0 passed or done, 1 a check or finding failed, 2 bad plan or argument, 3 the GPU is held,\n\
                     4 host, link or store trouble, 5 inconclusive, 130 Ctrl-C.";

/// Validate a model server on a GPU box you reach by SSH
#[derive(Parser)]
#[command(name = "valctl", version, after_help = EXITS)]
pub struct Cli {
    /// Print JSON on standard output
    #[arg(long, global = true)]
    pub json: bool,
    /// Use this file instead of ~/.ssh/config
    #[arg(long, global = true, env = "VALCTL_SSH_CONFIG", value_name = "FILE")]
    pub ssh_config: Option<String>,
    /// Trace connections on standard error
    #[arg(short, long, global = true)]
    pub verbose: bool,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Find out whether a server works, with no plan
    Check(Box<Check>),
    /// Check hosts, and keep the list of them
    #[command(subcommand)]
    Host(HostCommand),
    /// Write a starter plan
    Init {
        /// Default: serve.toml, or demo.toml with --demo
        path: Option<PathBuf>,
        /// A plan that runs on this machine without a GPU
        #[arg(long)]
        demo: bool,
    },
    /// Work with plans, without a host
    #[command(subcommand)]
    Plan(PlanCommand),
    /// Run a plan, follow it and judge it. Ctrl-C detaches
    Launch(Launch),
    /// Start a plan's server, and keep it up for curl and for --against
    Serve(Serve),
    /// Find the first commit of a plan's repository at which it fails
    Bisect(Bisect),
    /// List open runs and the latest ended ones
    Status {
        /// Only this run
        run: Option<String>,
    },
    /// Follow a run to its end, and exit as launch would
    Attach {
        /// A run's number, or `last`
        run: String,
    },
    /// Print what a run's servers and commands printed
    Logs(Logs),
    /// Print a run's prompts and replies, failures first
    Show {
        /// A run's number, or `last`
        #[arg(default_value = "last")]
        run: String,
        #[command(flatten)]
        part: Part,
        /// How many samples to print
        #[arg(long, value_name = "N", default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..=10_000))]
        limit: u32,
    },
    /// Stop a run, and put back what it stopped
    Cancel {
        /// A run's number, or `last`
        run: String,
    },
    /// Start a new run of what an ended one did not finish
    Resume {
        /// A run's number, or `last`
        run: String,
        /// Run it on this host instead, or on the first free one of several
        #[arg(long = "host", value_name = "HOST")]
        hosts: Vec<String>,
        #[command(flatten)]
        attendance: AttendanceArgs,
    },
    /// At a terminal, answer a waiting run's request to stop a holder
    Approve {
        /// A run's number, or `last`
        run: String,
    },
    /// Show verdicts and figures. Exits 0 whatever they are
    Results {
        #[command(flatten)]
        which: Which,
        /// How to print them
        #[arg(long, value_enum, default_value_t)]
        format: ResultsFormat,
        /// Print every figure, test and line, and not only the main ones
        #[arg(long)]
        all: bool,
    },
    /// Score two pictures, videos, folders or runs (run:N) against each other
    Compare {
        /// A file, a folder, run:N or run:N:VARIANT
        baseline: String,
        /// What is set against it, in the same form
        candidate: String,
        /// Default: rgb, or rgba with --transparent
        #[arg(long, value_enum, ignore_case = true)]
        channels: Option<Channels>,
        /// The pictures are meant to be cut-outs
        #[arg(long)]
        transparent: bool,
    },
    /// Look for blank, damaged or garbled pictures, videos, sounds and .txt files
    Inspect {
        /// Files or folders
        #[arg(required = true)]
        paths: Vec<PathBuf>,
        /// The sounds are meant to be speech
        #[arg(long)]
        speech: bool,
        /// The sounds are meant to be speech of this text
        #[arg(long, value_name = "TEXT")]
        says: Option<String>,
        /// The pictures are meant to be cut-outs
        #[arg(long)]
        transparent: bool,
    },
    /// Judge a run's stored evidence again, with no host
    Recheck {
        /// A run's number, or `last`
        run: String,
        /// Take limits, comparisons, waivers and `extract` from this plan
        #[arg(long)]
        plan: Option<PathBuf>,
        /// Run that plan's scorers on an imported run, in place of its sender's figures
        #[arg(long, requires = "plan")]
        run_scorers: bool,
    },
    /// Add a caveat to a run, for its reports
    Note {
        /// A run's number, or `last`
        run: String,
        /// The caveat
        #[arg(required = true)]
        text: Vec<String>,
    },
    /// Print limits derived from a run, to paste into its plan
    Baseline {
        /// A run's number, or `last`
        run: String,
        /// How far beyond the measured figures
        #[arg(long, default_value = "25%", value_parser = parse_margin)]
        margin: f64,
    },
    /// Write the draft comment, or one self-contained page. valctl never posts it
    Report {
        #[command(flatten)]
        which: Which,
        /// Default: md, or html if the file's name ends so
        #[arg(long, value_enum)]
        format: Option<ReportFormat>,
        /// Write it to this file, with the renders to attach beside it
        #[arg(short, long, value_name = "PATH")]
        output: Option<PathBuf>,
        /// Write bug.md and repro.sh for the first failure, into the folder that -o names
        #[arg(long, requires = "output", conflicts_with_all = ["format", "issue"])]
        bug: bool,
        #[command(flatten)]
        part: Part,
    },
    /// Write runs to one masked archive, with their plans, evidence, outputs and baselines
    Export {
        #[command(flatten)]
        which: Which,
        /// The archive to write, such as evidence.tar.gz
        #[arg(short, long, value_name = "FILE")]
        output: PathBuf,
    },
    /// Add the runs of an archive, and judge them here. Nothing that it names is run
    Import {
        /// An archive that `valctl export` wrote
        file: PathBuf,
    },
    /// Delete ended runs, and the outputs that only they use
    Remove {
        /// Their numbers
        #[arg(required = true, value_name = "RUN")]
        runs: Vec<String>,
        /// Say what would be deleted, and delete nothing
        #[arg(long)]
        dry_run: bool,
    },
    /// Delete the ended runs that are older than an age, unless a newer one cites them
    Prune {
        /// Such as 90d or 12h
        #[arg(long, value_name = "AGE", value_parser = humantime::parse_duration)]
        older_than: std::time::Duration,
        /// Say what would be deleted, and delete nothing
        #[arg(long)]
        dry_run: bool,
    },
    /// Follow every open run, judge each as it ends, notify, and serve the web page
    Daemon {
        /// A loopback address. Default: 127.0.0.1:7847, or a free port if that is taken
        #[arg(long, value_name = "ADDR")]
        listen: Option<std::net::SocketAddr>,
    },
    /// Print shell completions, the man page or the plan schema
    #[command(subcommand)]
    Generate(Generated),
}

#[derive(Subcommand)]
pub enum HostCommand {
    /// Show a host's GPUs and who holds them. Stops nothing
    Check {
        /// One, or several to check at once: NAME... or label:NAME
        #[arg(value_name = "HOST")]
        hosts: Vec<String>,
        /// Every host in config.toml
        #[arg(long, conflicts_with = "hosts")]
        all: bool,
    },
    /// Add a host to config.toml, or change one
    Add(Box<HostAdd>),
    /// List the hosts of config.toml
    List,
    /// Take a host out of config.toml
    Remove {
        /// Its name there
        name: String,
    },
    /// Ask once to stop the holders, and keep them stopped until `host restore`
    Hold {
        /// Default: the default host, else the only one
        host: Option<String>,
        /// The work that they are stopped for
        #[arg(long)]
        issue: String,
        /// Only this GPU's holders; may be repeated
        #[arg(long = "gpu", value_name = "INDEX")]
        gpus: Vec<u32>,
    },
    /// Start again what was stopped for valctl
    Restore {
        /// Default: the default host, else the only one
        host: Option<String>,
        /// Only this unit, container or pid; may be repeated
        #[arg(long = "only", value_name = "NAME")]
        names: Vec<String>,
        /// Start nothing, and stop naming it
        #[arg(long)]
        dismiss: bool,
    },
    /// Delete from a host the runs that are wholly stored here, and valctl's checkouts and builds
    Clean {
        /// Default: the default host, else the only one
        host: Option<String>,
        /// Leave the checkouts and builds
        #[arg(long)]
        keep_builds: bool,
    },
}

#[derive(Args)]
pub struct HostAdd {
    /// What plans and --host call it
    pub name: String,
    /// What ssh would be given. Default: the name
    pub target: Option<String>,
    /// You may decide what is stopped there. Without it valctl only prints a request for the owner
    #[arg(long)]
    pub owner: bool,
    /// A unit that is always shown, and blocks while active; may be repeated
    #[arg(long, value_name = "UNIT")]
    pub watch: Vec<String>,
    /// A unit or container that is never offered for stopping; may be repeated
    #[arg(long, value_name = "UNIT")]
    pub protected: Vec<String>,
    /// For --host label:NAME; may be repeated
    #[arg(long = "label", value_name = "NAME")]
    pub labels: Vec<String>,
    /// The agent to upload to this host
    #[arg(long, value_name = "PATH")]
    pub agent: Option<PathBuf>,
    /// What makes the connection
    #[arg(long, value_enum, ignore_case = true)]
    pub transport: Option<crate::config::Transport>,
    /// Memory of a card that no process explains and that is no holder, as under WSL2; such as "3 GiB"
    #[arg(long, value_name = "SIZE", value_parser = |text: &str| crate::config::idle_vram_mib(text).map(|_| text.to_owned()))]
    pub idle_vram: Option<String>,
    /// Where valctl's folder is made on the host, where the home folder is noexec, read-only or too small
    #[arg(long, value_name = "PATH", value_parser = crate::config::check_state_dir)]
    pub state_dir: Option<String>,
    /// The host is a login node, and runs are batch jobs
    #[arg(long, value_enum, ignore_case = true)]
    pub scheduler: Option<slurm::Scheduler>,
    /// Slurm's partition
    #[arg(long, value_name = "NAME", requires = "scheduler")]
    pub partition: Option<String>,
    /// Slurm's account
    #[arg(long, value_name = "NAME", requires = "scheduler")]
    pub account: Option<String>,
    /// A job's time limit, such as 2h
    #[arg(long, value_name = "LIMIT", requires = "scheduler", value_parser = |text: &str| slurm::time_limit(text).map(|_| text.to_owned()))]
    pub time: Option<String>,
    /// A further argument for sbatch; may be repeated
    #[arg(long = "sbatch-arg", value_name = "ARG", requires = "scheduler", allow_hyphen_values = true, value_parser = slurm::check_arg)]
    pub sbatch_args: Vec<String>,
}

#[derive(Subcommand)]
pub enum PlanCommand {
    /// Validate a plan and show its resolved commands
    Check(PlanArgs),
    /// Print the plan that a run was launched with
    Show {
        /// A run's number, or `last`
        run: String,
    },
}

#[derive(Args)]
pub struct PlanArgs {
    /// The plan's TOML file
    pub plan: PathBuf,
    /// Set a var; may be repeated
    #[arg(long = "var", value_name = "K=V", value_parser = assignment)]
    pub vars: Vec<(String, String)>,
    /// Only this variant; may be repeated
    #[arg(long = "variant", value_name = "NAME")]
    pub variants: Vec<String>,
    /// Only this case; may be repeated
    #[arg(long = "case", value_name = "NAME")]
    pub cases: Vec<String>,
    /// Start every variant this many times, in alternating order
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=i64::from(MAX_ROUNDS)))]
    pub rounds: Option<u32>,
}

fn parse_margin(text: &str) -> Result<f64, &'static str> {
    let percent: f64 = text.trim().trim_end_matches('%').trim().parse().map_err(|_| "write it like 25%")?;
    match percent {
        _ if percent > 0.0 && percent < 1.0 && !text.contains('%') => {
            Err("that could be a fraction or a percentage; write it with %, like 25%")
        }
        _ if (0.0..100.0).contains(&percent) => Ok(percent / 100.0),
        _ => Err("a margin is from 0% to under 100%"),
    }
}

pub fn assignment(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.trim().to_owned(), value.to_owned())).ok_or("write it as NAME=VALUE")
}

#[derive(Args)]
pub struct Launch {
    #[command(flatten)]
    pub plan: PlanArgs,
    /// A host, or the first free one of A,B or label:NAME. Default: the plan's, else the default host, else the only
    /// one
    #[arg(long = "host", value_name = "HOST")]
    pub hosts: Vec<String>,
    /// Run on every one of the hosts, at once
    #[arg(long)]
    pub each: bool,
    /// Send the cases to the server of this `valctl serve` run, and start none
    #[arg(long, value_name = "RUN", conflicts_with_all = ["hosts", "each"])]
    pub against: Option<String>,
    /// Groups runs for `results` and `report`. Default: the plan's
    #[arg(long)]
    pub issue: Option<String>,
    #[command(flatten)]
    pub attendance: AttendanceArgs,
}

#[derive(Args)]
pub struct Bisect {
    #[command(flatten)]
    pub plan: PlanArgs,
    /// A revision at which the plan passes
    #[arg(long, value_name = "REV")]
    pub good: String,
    /// A later one at which it fails
    #[arg(long, value_name = "REV")]
    pub bad: String,
    /// Default: the plan's, else the default host, else the only one
    #[arg(long)]
    pub host: Option<String>,
    /// If the GPU is held, wait for it instead of exiting with 3
    #[arg(long)]
    pub wait: bool,
    /// Run every commit anew, instead of going on from what the same command has run
    #[arg(long)]
    pub fresh: bool,
}

#[derive(Args)]
pub struct Logs {
    /// A run's number, or `last`
    pub run: String,
    /// Go on until the run ends
    #[arg(short, long)]
    pub follow: bool,
    /// Only this variant or step, or `build`
    #[arg(long, alias = "step", value_name = "NAME")]
    pub variant: Option<String>,
    /// The exact bytes, with colours and redrawn lines
    #[arg(long, conflicts_with = "json")]
    pub raw: bool,
}

#[derive(Args)]
pub struct Part {
    /// Only this variant
    #[arg(long, value_name = "NAME")]
    pub variant: Option<String>,
    /// Only this case
    #[arg(long, value_name = "NAME")]
    pub case: Option<String>,
    /// Only the sample with this number
    #[arg(long, value_name = "N")]
    pub sample: Option<u64>,
}

#[derive(Args)]
pub struct Which {
    /// A run's number, or `last`. Default: the last run, with the others of its `launch --each`
    pub run: Option<String>,
    /// Every run of this issue
    #[arg(long, conflicts_with = "run")]
    pub issue: Option<String>,
}

#[derive(Clone, Copy, Default, PartialEq, ValueEnum)]
pub enum ResultsFormat {
    #[default]
    Table,
    Json,
    Csv,
    Junit,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum ReportFormat {
    Md,
    Html,
}

#[derive(Subcommand)]
pub enum Generated {
    /// Completions for a shell
    Completions {
        /// The shell to complete in
        shell: clap_complete::Shell,
    },
    /// The man page
    Man,
    /// The JSON Schema of plans
    Schema,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Channels {
    Rgb,
    Rgba,
}
