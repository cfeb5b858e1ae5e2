//! What `--help` has beyond the arguments' own descriptions: the groups of commands, and an example of each.

use clap::{Command, CommandFactory};

use super::args::Cli;

const GROUPS: [(&str, &[&str]); 6] = [
    ("Test a server", &["check", "init", "plan", "launch", "serve", "bisect"]),
    ("Follow a run", &["status", "attach", "logs", "approve", "cancel", "resume"]),
    ("Read the results", &["results", "show", "compare", "inspect", "recheck", "baseline"]),
    ("Share them", &["report", "note", "export", "import"]),
    ("Hosts and the store", &["host", "daemon", "remove", "prune"]),
    ("Your shell and editor", &["generate"]),
];

/// Each is shown by the command that its first words name.
const EXAMPLES: [&str; 42] = [
    "check http://127.0.0.1:8000",
    "check --host gpu-box -- vllm serve Qwen/Qwen3-8B",
    "init --demo",
    "plan check serve.toml --var model=Qwen/Qwen3-8B",
    "plan show 12",
    "launch serve.toml --host gpu-box",
    "launch serve.toml --variant fp8 --against 12",
    "serve serve.toml --variant fp8 --for 30m",
    "bisect pr-vs-main.toml --good v1.2.0 --bad main",
    "status",
    "attach last",
    "logs last --follow --variant fp8",
    "approve 12",
    "cancel 12",
    "resume 12 --wait",
    "results 12",
    "results --issue 7 --format csv",
    "show last --variant fp8 --limit 3",
    "compare before.png after.png",
    "compare run:11 run:12",
    "inspect renders/",
    "recheck 12 --plan serve.toml",
    "baseline 12 --margin 10%",
    "report 12 -o report.html",
    "report 12 --bug -o bug/",
    "note 12 The card was shared with a desktop.",
    "export --issue 7 -o evidence.tar.gz",
    "import evidence.tar.gz",
    "host check gpu-box",
    "host add gpu-box me@gpu.example.org --owner",
    "host list",
    "host remove gpu-box",
    "host hold gpu-box --issue 7",
    "host restore gpu-box",
    "host clean gpu-box",
    "daemon",
    "remove 11 12 --dry-run",
    "prune --older-than 90d",
    "generate completions bash",
    "generate completions fish",
    "generate man",
    "generate schema",
];

/// The command line with all of its help.
pub fn command() -> Command {
    let command = Cli::command().mut_subcommands(|verb| with_examples(verb, ""));
    let mut groups = String::new();
    for (title, names) in GROUPS {
        groups += &format!("{title}:\n");
        for verb in names.iter().filter_map(|name| command.find_subcommand(name)) {
            let line = format!("  {:<10}{}", verb.get_name(), verb.get_about().unwrap_or_default());
            groups += &(crate::text::wrapped(&line, &" ".repeat(12), 80) + "\n");
        }
        groups += "\n";
    }
    command.help_template(format!(
        "{{about}}\n\n{{usage-heading}} {{usage}}\n\n{groups}Options:\n{{options}}{{after-help}}"
    ))
}

fn with_examples(verb: Command, parent: &str) -> Command {
    let path = format!("{parent}{} ", verb.get_name());
    let own = EXAMPLES.iter().filter(|example| format!("{example} ").starts_with(&path));
    let lines: String = own.map(|example| format!("\n  valctl {example}")).collect();
    verb.after_help(format!("Examples:{lines}")).mut_subcommands(|inner| with_examples(inner, &path))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_described(verb: &Command) {
        let name = verb.get_name();
        assert!(verb.get_about().is_some(), "{name} has no description");
        assert!(verb.get_after_help().unwrap().to_string().contains("valctl "), "{name} has no example");
        for argument in verb.get_arguments() {
            assert!(argument.get_help().is_some(), "{} of {name} has no description", argument.get_id());
        }
        verb.get_subcommands().for_each(assert_described);
    }

    #[test]
    fn each_command_is_in_one_group_and_has_an_example_and_a_description_of_each_argument() {
        for verb in command().get_subcommands() {
            let groups = GROUPS.iter().filter(|(_, names)| names.contains(&verb.get_name()));
            assert_eq!(groups.count(), 1, "{}", verb.get_name());
            assert_described(verb);
        }
    }

    #[test]
    fn each_example_is_accepted() {
        for example in EXAMPLES {
            command().try_get_matches_from(["valctl"].into_iter().chain(example.split(' '))).unwrap();
        }
    }
}
