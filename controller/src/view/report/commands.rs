//! The commands that a report's runs ran, and the requests that they sent.

use std::collections::BTreeMap;

use indexmap::{IndexMap, IndexSet};
use valctl_proto::job::Kind;
use valctl_proto::shell_line;

use crate::judge::runs::combine::Group;
use crate::model::{RunResult, VariantResult};
use crate::text::{Table, brief, or_blank};
use crate::view::Block;

/// Of more variants than this, each that is nearly the same as an earlier one is given by what differs.
const IN_FULL: usize = 6;

pub fn commands(group: &Group) -> Vec<Block> {
    vec![Block::Code(script(group)), Block::Table(requests(group))]
}

/// A command's words, each with the word before it. The port is blank, as every start gets its own.
fn settings(argv: &[String]) -> Vec<[&str; 2]> {
    argv.windows(2).map(|pair| [pair[0].as_str(), if pair[0] == "--port" { "" } else { pair[1].as_str() }]).collect()
}

/// "with --ctx 8 in place of --ctx 4", if that is enough to make one command from the other.
fn difference(variant: &VariantResult, earlier: &VariantResult) -> Option<String> {
    let [ours, theirs] = [&variant.argv, &earlier.argv].map(|argv| settings(argv));
    let has_the_same_setting = variant.env == earlier.env && variant.workdir == earlier.workdir;
    let has_the_same_program = !variant.argv.is_empty() && variant.argv.first() == earlier.argv.first();
    if !has_the_same_setting || !has_the_same_program || ours.len() < theirs.len() {
        return None;
    }
    let mut changes = Vec::new();
    for (new, old) in ours.iter().zip(&theirs).filter(|(new, old)| new[1] != old[1]) {
        let is_a_flags_value = new[0] == old[0] && old[0].starts_with('-');
        if !is_a_flags_value || theirs.iter().filter(|setting| *setting == old).count() > 1 {
            return None;
        }
        changes.push(format!("with {} in place of {}", shell_line(new), shell_line(old)));
    }
    let added = &variant.argv[earlier.argv.len()..];
    if !added.is_empty() {
        changes.push(format!("with {} at the end", shell_line(added)));
    }
    Some(if changes.is_empty() { "with the same words".into() } else { changes.join(", ") })
}

/// The commands as a shell script, with a comment above each.
fn script(group: &Group) -> String {
    let mut lines = Vec::new();
    if !group.build.is_empty() {
        lines.push(format!("# in each commit's checkout\n{}", shell_line(&group.build)));
    }
    let mut folder = group.runs.iter().find_map(|run| Some(run.environment.machine.as_ref()?.home.clone()));
    let mut ran = |title: &str, workdir: &Option<String>, env: &BTreeMap<String, String>, argv: &[String]| {
        if let Some(dir) = workdir
            && *workdir != folder
        {
            lines.push(format!("cd {}", shell_line(&[dir])));
            folder.clone_from(workdir);
        }
        let env = env.iter().filter(|(name, _)| group.own_env.contains(*name));
        let env: String = env.map(|(name, value)| format!("{name}={} ", shell_line(&[value]))).collect();
        lines.push(format!("# {title}\n{env}{}", shell_line(argv)).trim_end().to_owned());
    };
    for step in group.runs.iter().flat_map(|run| &run.steps).filter(|step| step.completed || step.error.is_some()) {
        ran(&format!("step {}", step.name), &step.workdir, &step.env, &step.argv);
    }
    let started = Vec::from_iter(group.variants().map(|(_, variant)| variant).filter(|variant| variant.started));
    let mut in_full: Vec<&VariantResult> = Vec::new();
    for variant in &started {
        let alike = in_full.iter().find_map(|earlier| Some((earlier, difference(variant, earlier)?)));
        if let Some((earlier, difference)) = alike
            && started.len() > IN_FULL
        {
            let title = format!("{}: as {}, {difference}", variant.name, earlier.name);
            ran(&title.replace('\n', "\n# "), &None, &BTreeMap::new(), &[]);
            continue;
        }
        in_full.push(variant);
        let (clients, others): (Vec<_>, Vec<_>) =
            variant.cases.iter().partition(|case| case.kind == Some(Kind::Command));
        let title = match (&variant.url, others.iter().flat_map(|case| &case.samples).nth(1)) {
            (Some(url), _) => format!("{}: already running at {url}", variant.name),
            (None, Some(second)) if !second.argv.is_empty() => format!("{}, for its first sample", variant.name),
            _ => variant.name.clone(),
        };
        ran(&title, &variant.workdir, &variant.env, &variant.argv);
        for case in clients {
            let Some(first) = case.samples.first() else { continue };
            ran(&format!("{}, the client of {}", variant.name, case.name), &None, &BTreeMap::new(), &first.argv);
        }
    }
    // A mask is no word of the command, so it needs no quotes.
    lines.join("\n").replace("'***'", "***")
}

fn requests(group: &Group) -> Table {
    // For each case, the variants that sent each form of it.
    let mut cases: IndexMap<&String, IndexMap<_, IndexSet<&str>>> = IndexMap::new();
    for (variant, case) in group.runs.iter().flat_map(RunResult::cases) {
        let forms = cases.entry(&case.name).or_default();
        forms.entry((or_blank(case.kind), &case.request)).or_default().insert(&variant.name);
    }
    let mut table = Table::new(["case", "kind", "request"]);
    for (name, forms) in &cases {
        for ((kind, request), variants) in forms {
            let whose = if forms.len() > 1 {
                format!(" ({})", Vec::from_iter(variants.clone()).join(", "))
            } else {
                String::new()
            };
            table.row([format!("{name}{whose}"), kind.clone(), brief(request, 400)]);
        }
    }
    table
}
