//! A run's log, filtered and a page at a time.

use std::collections::VecDeque;

use anyhow::Result;
use indexmap::IndexSet;
use serde::Serialize;
use serde_json::json;

use super::{Content, Params, Site, param};
use crate::error::usage;
use crate::store::LogPlace;
use crate::text::{Lines, start_of};
use crate::view::status::summary;

const PAGE_LINES: usize = 500;
const CONTEXT_LINES: usize = 2;
const LINE_CHARS: usize = 2000;
/// A search reads this much from the end of the chosen logs.
const SEARCHED_BYTES: u64 = 128 << 20;

pub struct Search<'a> {
    /// A step or a variant.
    pub source: Option<&'a str>,
    pub text: &'a str,
    /// The number of the last line to give, among those that match.
    pub until: usize,
    pub lines: usize,
    pub bytes: u64,
}

/// A line that matches. Its number counts all the lines that were searched.
#[derive(Serialize)]
pub struct Hit {
    source: String,
    number: usize,
    text: String,
    /// The lines around it that do not match.
    before: Vec<String>,
    after: Vec<String>,
}

#[derive(Default, Serialize)]
pub struct Found {
    pub lines: VecDeque<Hit>,
    matches: usize,
    /// Whether the start of the logs was not read.
    is_partial: bool,
    sources: IndexSet<String>,
}

impl Site {
    pub(super) async fn search(&self, run: i64, search: Search<'_>) -> Result<Found> {
        let pattern = regex::RegexBuilder::new(&regex::escape(search.text)).case_insensitive(true).build()?;
        let mut logs = self.store.logs_of(run).await?;
        let mut found = Found { sources: logs.iter().map(|(name, ..)| name.clone()).collect(), ..Found::default() };
        logs.retain(|(name, ..)| search.source.is_none_or(|wanted| wanted == name));
        let mut to_skip = logs.iter().map(|(.., size)| size).sum::<u64>().saturating_sub(search.bytes);
        found.is_partial = to_skip > 0;
        let mut number = 0;
        for (source, process, size) in logs {
            let first_number = number + 1;
            let mut before = VecDeque::new();
            let mut keep = |line: &str| {
                number += 1;
                if pattern.is_match(line) {
                    found.matches += 1;
                    if found.matches <= search.until {
                        let before = before.drain(..).collect();
                        found.lines.push_back(Hit {
                            source: source.clone(),
                            number,
                            text: start_of(line, LINE_CHARS),
                            before,
                            after: Vec::new(),
                        });
                        found.lines.drain(..found.lines.len().saturating_sub(search.lines));
                    }
                } else if let Some(hit) = found.lines.back_mut()
                    && hit.number >= first_number
                    && number - hit.number <= CONTEXT_LINES
                {
                    hit.after.push(start_of(line, LINE_CHARS));
                } else {
                    before.push_back(start_of(line, LINE_CHARS));
                    before.drain(..before.len().saturating_sub(CONTEXT_LINES));
                }
            };
            let mut lines = Lines::default();
            let wanted = size.saturating_sub(to_skip);
            if to_skip == 0 {
                self.store
                    .each_log_chunk(run, process, LogPlace::default(), |chunk| lines.feed(chunk, &mut keep))
                    .await?;
            } else if wanted > 0 {
                lines.feed(&self.store.log_tail(run, process, 0..=u64::MAX, wanted as usize).await?, &mut keep);
            }
            lines.pending().iter().for_each(|line| keep(line));
            to_skip = to_skip.saturating_sub(size);
        }
        Ok(found)
    }

    pub(super) async fn log(&self, name: &str, params: &Params) -> Result<Content> {
        let run = self.store.find_run(name).await?;
        let source = param(params, "of");
        let text: String = param(params, "q").unwrap_or_default().chars().take(200).collect();
        let until = param(params, "until").and_then(|number| number.parse().ok()).unwrap_or(usize::MAX);
        let found = self
            .search(run.id, Search { source, text: &text, until, lines: PAGE_LINES, bytes: SEARCHED_BYTES })
            .await?;
        if let Some(name) = source.filter(|name| run.state.has_ended() && !found.sources.contains(*name)) {
            return Err(usage(format!("run {} has no log of a step or variant called {name:?}", run.id)));
        }
        let last = until.min(found.matches);
        let before = last - found.lines.len();
        let path = format!("/runs/{}/log", run.id);
        let of = source.unwrap_or_default();
        let link = |until: &str| self.link(&path, &[("q", &text), ("of", of), ("until", until)]);
        let in_place = self.link(&path, &[("of", of), ("until", "")]);
        let mut pages = Vec::new();
        if before > 0 {
            pages.push(("First", link(&PAGE_LINES.to_string())));
            pages.push(("Earlier", link(&before.max(PAGE_LINES).to_string())));
        }
        if last < found.matches {
            pages.push(("Later", link(&(last + PAGE_LINES).to_string())));
            pages.push(("Last", link("")));
        }
        self.page("log.html", json!({ "run": summary(&run), "q": text, "of": of, "first": before + 1, "last": last, "found": found, "pages": pages, "in_place": in_place }))
    }
}
