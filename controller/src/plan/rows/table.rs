//! Reads CSV and TSV. The `csv` crate takes any quote in silence, and a stray one there swallows the rows after it.

use serde_json::{Map, Value};

use super::fields::plain_name;
use super::file::{Lines, Record, too_long};
use super::{FieldRules, MAX_ROW_BYTES, names};
use crate::document::suggestion;
use crate::text::brief;

/// Spreadsheets often have a title above the header.
const MAX_TITLE_ROWS: usize = 10;
const SEPARATORS: [char; 4] = ['\t', ';', '|', ','];
const TOTALS: [&str; 4] = ["total", "totals", "subtotal", "grand total"];
const HOW_TO_QUOTE: &str = "put the whole cell in quotes, and double each quote inside it";

pub struct TableRecords<'a> {
    lines: Lines<'a>,
    separator: char,
    header: Vec<String>,
}

/// The text of a quoted cell up to its closing quote, and what follows that, if it is on this line.
fn until_the_quote(line: &str) -> (String, Option<&str>) {
    let mut text = String::new();
    let mut rest = line;
    while let Some((before, after)) = rest.split_once('"') {
        text += before;
        let Some(after_both) = after.strip_prefix('"') else { return (text, Some(after)) };
        text.push('"');
        rest = after_both;
    }
    (text + rest, None)
}

/// Splits the row that begins with `line`. A quoted cell may go on in further lines.
fn cells_of(
    mut line: String,
    number: u64,
    separator: char,
    mut next_line: impl FnMut() -> Result<Option<String>, String>,
) -> Result<Vec<String>, String> {
    let mut cells = Vec::new();
    let mut at = 0;
    loop {
        let bare = line[at..].split(separator).next().unwrap_or_default();
        let mut cell = bare.to_owned();
        let mut end = at + bare.len();
        if bare.trim_start().starts_with('"') {
            let mut from = end - bare.trim_start().len() + 1;
            let mut quoted = String::new();
            let after = loop {
                let (text, after) = until_the_quote(&line[from..]);
                quoted += &text;
                if let Some(after) = after {
                    break after.trim_start_matches(' ').len();
                } else if quoted.len() > MAX_ROW_BYTES {
                    return Err(too_long(number));
                }
                quoted.push('\n');
                line = next_line()?.ok_or_else(|| format!("line {number} has an unclosed quote; {HOW_TO_QUOTE}"))?;
                from = 0;
            };
            let closed_at = line.len() - after;
            // A TSV file need not quote at all, so its cell may just begin with a quotation.
            let is_a_quotation = separator == '\t' && from > 0 && closed_at <= end;
            if after == 0 || line[closed_at..].starts_with(separator) {
                cell = quoted;
                end = closed_at;
            } else if !is_a_quotation {
                return Err(format!(
                    "line {number} has an unclosed quote, or text after a closing one; {HOW_TO_QUOTE}"
                ));
            }
        }
        cells.push(cell.trim().to_owned());
        if end == line.len() {
            return Ok(cells);
        }
        at = end + 1;
    }
}

fn filled(cells: &[String]) -> usize {
    cells.iter().filter(|cell| !cell.is_empty()).count()
}

/// The first lines of a table, if this is its separator.
struct Head {
    separator: char,
    rows: Vec<Vec<String>>,
}

impl Head {
    fn of(lines: &[String], separator: char) -> Self {
        let cells = |index: usize| {
            let mut later = lines[index + 1..].iter().cloned();
            cells_of(lines[index].clone(), 0, separator, || Ok(later.next())).unwrap_or_default()
        };
        Head { separator, rows: (0..lines.len()).map(cells).collect() }
    }

    /// The index of the first row that names a column of prompts, and has only titles above it.
    fn header(&self, wanted: &[String]) -> Option<usize> {
        let names_the_prompt = |cells: &Vec<String>| cells.iter().any(|cell| wanted.contains(&plain_name(cell)));
        let index = self.rows.iter().position(names_the_prompt)?;
        let is_a_title = |cells: &Vec<String>| filled(cells) < filled(&self.rows[index]).max(2);
        self.rows[..index].iter().all(is_a_title).then_some(index)
    }

    fn first_row(&self) -> &[String] {
        self.rows.iter().find(|cells| filled(cells) > 0).map_or(&[], Vec::as_slice)
    }
}

fn no_header(first_row: &[String], rules: &FieldRules) -> String {
    let cells: Vec<String> = first_row.iter().take(20).map(|cell| brief(cell, 40)).collect();
    if let Some(name) = rules.prompt_names().first() {
        return format!("has no column `{name}`; {}", suggestion(name, &cells));
    }
    let columns = match cells.len() {
        0 => return "has no prompts; give at least one".into(),
        1 => r#"["prompt"]"#,
        6 => r#"["question", "A", "B", "C", "D", "answer"]"#,
        _ => r#"["prompt", "answer"]"#,
    };
    format!(
        "has no header that names a prompt: it begins with {cells:?}. If that is its header, name the right one, as in \
         `fields = {{ prompt = \"NAME\" }}`. If it has none, name each column, as in `fields = {{ columns = {columns} }}`"
    )
}

impl<'a> TableRecords<'a> {
    pub fn open(mut lines: Lines<'a>, has_tabs: bool, rules: &FieldRules) -> Result<Self, String> {
        let first_lines = lines.peek(MAX_TITLE_ROWS)?;
        let mut heads = SEPARATORS.map(|separator| Head::of(&first_lines, separator));
        // Of separators that fit equally well, the last is taken.
        if has_tabs {
            heads.reverse();
        }
        if !rules.columns.is_empty() {
            let fits = |head: &&Head| head.first_row().len() == rules.columns.len();
            let usual = if has_tabs { '\t' } else { ',' };
            let separator = if rules.columns.len() == 1 { None } else { heads.iter().rfind(fits) };
            let separator = separator.map_or(usual, |head| head.separator);
            return Ok(TableRecords { lines, separator, header: rules.columns.clone() });
        }
        let mut wanted: Vec<String> = rules.prompt_names().iter().map(|name| plain_name(name)).collect();
        if wanted.is_empty() {
            wanted.extend(names::MESSAGES.iter().chain(&names::PROMPT).map(|name| name.to_string()));
        }
        let headers = heads.iter().filter_map(|head| Some((head, head.header(&wanted)?)));
        let Some((head, index)) = headers.max_by_key(|(head, index)| head.rows[*index].len()) else {
            let widest = heads.iter().map(Head::first_row).max_by_key(|cells| cells.len());
            return Err(no_header(widest.unwrap_or_default(), rules));
        };
        for _ in 0..index {
            lines.read()?;
        }
        let mut table = TableRecords { lines, separator: head.separator, header: Vec::new() };
        table.header = table.cells()?.map(|(_, cells)| cells).unwrap_or_default();
        Ok(table)
    }

    /// The next row that is not empty, with its line's number.
    fn cells(&mut self) -> Result<Option<(u64, Vec<String>)>, String> {
        while let Some(line) = self.lines.read()? {
            let number = self.lines.number;
            let cells = cells_of(line, number, self.separator, || self.lines.read())?;
            // Files that were joined have their header again.
            if filled(&cells) > 0 && cells != self.header {
                return Ok(Some((number, cells)));
            }
        }
        Ok(None)
    }

    pub fn read(&mut self) -> Result<Option<Record>, String> {
        let Some((number, cells)) = self.cells()? else { return Ok(None) };
        if cells.iter().skip(self.header.len()).any(|cell| !cell.is_empty()) {
            return Err(format!("line {number} has more cells than the header; put text with separators in quotes"));
        }
        let first_cell = cells.iter().find(|cell| !cell.is_empty()).map(|cell| cell.to_lowercase()).unwrap_or_default();
        if self.header.len() > 1 && TOTALS.contains(&first_cell.trim_end_matches(':')) {
            return Err(format!("line {number} is a spreadsheet's row of totals; delete it"));
        }
        let mut fields = Map::new();
        for (index, (name, cell)) in self.header.iter().zip(cells).enumerate() {
            let name = match (name.as_str(), index) {
                // pandas leaves its index without a name.
                ("", 0) if cell.parse::<u64>().is_ok() => "index".to_owned(),
                ("", _) => format!("column {}", index + 1),
                _ => name.clone(),
            };
            let cell = Value::from(cell);
            if fields.get(&name).is_some_and(|earlier| *earlier != cell) {
                return Err(format!("has two columns named `{}`; rename one", brief(&name, 40)));
            }
            fields.insert(name, cell);
        }
        Ok(Some(Record { place: format!("line {number}"), value: fields.into() }))
    }
}
