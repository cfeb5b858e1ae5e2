//! Reads the files of prompts that are on the host. Only as much of each is fetched as holds the rows to send.

use std::io::{self, Read, Seek, Write};

use anyhow::Result;
use valctl_proto::job::Case;
use valctl_proto::word::{Part, Word};

use crate::error::usage;
use crate::plan::rows::{MAX_FILE_BYTES, MAX_PROMPTS_BYTES, json_bytes};
use crate::plan::{CaseRules, Plan, Prompts};
use crate::remote::link::{Link, Lost};
use crate::terminal::say;

/// Each further piece is as long as all that came before it.
const FIRST_PIECE_BYTES: u64 = 4 << 20;

/// Follows the part of a file that has been fetched, and notes that the reader needs more.
struct Unfetched {
    is_needed: bool,
}

impl Read for Unfetched {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        self.is_needed = true;
        Err(io::Error::other("the rest is still on the host"))
    }
}

async fn read(link: &mut Link, path: &Word, case: &Case, rules: &CaseRules) -> Result<Prompts> {
    let name = path.shown();
    let mut copy = tempfile::tempfile()?;
    let mut wanted = FIRST_PIECE_BYTES;
    loop {
        let from = copy.seek(io::SeekFrom::End(0))?;
        let fetched = link.read_part(path.clone(), from, wanted - from, |chunk| Ok(copy.write_all(chunk)?)).await;
        fetched.map_err(|error| if error.is::<Lost>() { error } else { usage(format!("{error:#}")) })?;
        let is_whole = copy.stream_position()? < wanted || wanted >= MAX_FILE_BYTES;
        copy.rewind()?;
        let mut rest = Unfetched { is_needed: false };
        let prompts = if is_whole {
            Prompts::read(&name, &copy, case, rules)
        } else {
            Prompts::read(&name, (&copy).chain(&mut rest), case, rules)
        };
        if !rest.is_needed {
            return prompts.map_err(|cause| usage(format!("{name} on the host {cause}")));
        }
        wanted *= 2;
    }
}

/// The path of a file that a row of `data_file` names.
fn beside(data_file: &Word, named: &str) -> Word {
    if named.starts_with('/') {
        return Word::text(named);
    }
    let mut parts = data_file.0.clone();
    while let Some(Part::Text(text)) = parts.last_mut() {
        if let Some(slash) = text.rfind('/') {
            text.truncate(slash + 1);
            break;
        }
        parts.pop();
    }
    parts.push(Part::Text(named.to_owned()));
    Word(parts)
}

/// Gives each case the rows of its file. The cells of a matrix share them.
pub async fn gather(link: &mut Link, plan: &mut Plan) -> Result<()> {
    let paths = std::mem::take(&mut plan.host_prompts);
    let mut last_read: Option<(Case, CaseRules)> = None;
    for case in &mut plan.job.cases {
        let Some(path) = paths.get(&case.name) else { continue };
        let rules = plan.rules.cases.entry(case.name.clone()).or_default();
        if let Some((cell, its_rules)) = last_read.as_ref().filter(|(_, other)| other.cell.base == rules.cell.base) {
            case.share_rows_of(cell);
            if cell.dialogue.is_some() {
                case.dialogue.get_or_insert_default();
            }
            rules.answers.clone_from(&its_rules.answers);
            rules.has_more_rows = its_rules.has_more_rows;
            continue;
        }
        let prompts = read(link, path, case, rules).await?;
        for warning in &prompts.warnings {
            let warning = format!("{} on the host {warning}", path.shown());
            say(&format!("warning: {warning}"));
            plan.warnings.push(warning);
        }
        prompts.give_to(case, rules, |named| beside(path, named));
        last_read = Some((case.clone(), rules.clone()));
    }
    if last_read.is_some() && json_bytes(&plan.job) > MAX_PROMPTS_BYTES {
        let limit = MAX_PROMPTS_BYTES >> 20;
        return Err(usage(format!(
            "a plan may send {limit} MiB of prompts in all; split this one, or lower `requests`"
        )));
    }
    Ok(())
}
