//! `generate`: files that are made from valctl's own definitions.

use anyhow::Result;

use super::args::Generated;
use super::help;
use crate::error::Exit;
use crate::terminal;

pub fn generate(what: Generated) -> Result<Exit> {
    let mut text = Vec::new();
    match what {
        Generated::Completions { shell } => clap_complete::generate(shell, &mut help::command(), "valctl", &mut text),
        Generated::Schema => {
            serde_json::to_writer_pretty(&mut text, &schemars::schema_for!(crate::plan::raw::RawPlan))?;
            text.push(b'\n');
        }
        Generated::Man => {
            let mut command = help::command()
                .term_width(80)
                .disable_help_subcommand(true)
                .mut_arg("ssh_config", |arg| arg.hide_env_values(true));
            let page = clap_mangen::Man::new(command.clone());
            page.render_title(&mut text)?;
            page.render_name_section(&mut text)?;
            page.render_synopsis_section(&mut text)?;
            page.render_options_section(&mut text)?;
            text.extend(b".SH COMMANDS\n");
            command.build();
            for verb in command.get_subcommands_mut() {
                describe(verb, "valctl", &mut text);
            }
            page.render_extra_section(&mut text)?;
        }
    }
    terminal::write(|out| out.write_all(&text))?;
    Ok(Exit::Done)
}

/// One page holds every command, each as its own help shows it.
fn describe(command: &mut clap::Command, parent: &str, text: &mut Vec<u8>) {
    let name = format!("{parent} {}", command.get_name());
    if command.has_subcommands() {
        for verb in command.get_subcommands_mut() {
            describe(verb, &name, text);
        }
        return;
    }
    let help = command.render_help().to_string();
    let lines: String =
        help.lines().map(|line| format!("\\&{}\n", line.trim_end().replace('\\', "\\e").replace('-', "\\-"))).collect();
    text.extend(format!(".SS {name}\n.nf\n{lines}.fi\n").bytes());
}
