//! A table of text, and its layout for a terminal.

use textwrap::core::display_width;

use super::{brief, title, wrapped};

const MAX_CELL: usize = 200;
/// Spaces between columns.
const GAP: usize = 2;
/// A column with a longer cell holds sentences, which may be wrapped. A figure never is.
const LONGEST_FIGURE: usize = 30;
const NARROWEST_SENTENCE: usize = 16;

#[derive(Clone, Debug, Default, serde::Serialize)]
pub struct Table {
    pub head: Vec<String>,
    pub rows: Vec<Vec<String>>,
    /// How many columns say what a row is about. The others hold what was found.
    keys: usize,
}

fn shown(cell: &str) -> String {
    if cell.is_empty() { "-".to_owned() } else { brief(cell, MAX_CELL) }
}

fn fits(text: &str, width: usize) -> bool {
    text.lines().all(|line| display_width(line) <= width)
}

fn aligned(rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut table = comfy_table::Table::new();
    table.load_style(comfy_table::presets::NOTHING);
    table.add_rows(rows);
    for column in table.column_iter_mut() {
        column.set_padding((0, GAP as u16));
    }
    table.trim_fmt() + "\n"
}

impl Table {
    pub fn new<S: ToString>(head: impl IntoIterator<Item = S>) -> Self {
        Table { head: head.into_iter().map(|title| title.to_string()).collect(), keys: 1, ..Table::default() }
    }

    /// With columns that name each row, and then columns of figures. A metric's column gets its [`title`].
    pub fn keyed<'a>(keys: &[&'a str], figures: impl IntoIterator<Item = &'a str>) -> Self {
        Table { keys: keys.len(), ..Table::new(keys.iter().copied().chain(figures).map(title)) }
    }

    pub fn row(&mut self, cells: impl IntoIterator<Item = String>) {
        self.rows.push(cells.into_iter().collect());
    }

    /// Without the columns that no row fills.
    pub fn trimmed(self) -> Self {
        let is_filled = |column: &usize| self.rows.iter().any(|row| !row[*column].is_empty());
        self.with_columns(&Vec::from_iter((0..self.head.len()).filter(is_filled)))
    }

    fn with_columns(&self, columns: &[usize]) -> Self {
        let pick = |row: &Vec<String>| columns.iter().map(|&column| row[column].clone()).collect();
        let keys = columns.iter().filter(|&&column| column < self.keys).count();
        Table { head: pick(&self.head), rows: self.rows.iter().map(pick).collect(), keys }
    }

    /// The same columns with other rows.
    pub fn with_rows(&self, rows: Vec<Vec<String>>) -> Self {
        Table { head: self.head.clone(), rows, keys: self.keys }
    }

    /// Lays the table out within `width`. If it is too wide, the keys that all rows share go into a line above it. Then
    /// it is turned or split by columns, whichever is shorter. The last resort is a paragraph for each row.
    pub fn text(self, width: usize) -> String {
        let table = self.trimmed();
        if table.rows.is_empty() {
            return String::new();
        }
        if let Some(text) = table.upright(width) {
            return text;
        }
        let (caption, table) = table.without_shared_keys();
        let others = || table.turned(width).into_iter().chain(table.in_parts(width));
        let text = table.upright(width).or_else(|| others().min_by_key(|text| text.lines().count()));
        let caption =
            if caption.is_empty() { caption } else { wrapped(&format!("For {caption}:"), "      ", width) + "\n" };
        caption + &text.unwrap_or_else(|| table.paragraphs(width))
    }

    /// Takes out each key after the first that all rows share, and names them: "baseline f16, case prose".
    fn without_shared_keys(&self) -> (String, Table) {
        let is_shared = |column: &usize| {
            (1..self.keys).contains(column) && self.rows.iter().all(|row| row[*column] == self.rows[0][*column])
        };
        let (shared, others): (Vec<usize>, Vec<usize>) = (0..self.head.len()).partition(is_shared);
        let named = shared.into_iter().map(|column| format!("{} {}", self.head[column], shown(&self.rows[0][column])));
        (Vec::from_iter(named).join(", "), self.with_columns(&others))
    }

    /// The width of a column whose heading takes a line for each word, if need be.
    fn least_width(&self, column: usize) -> usize {
        let cells = self.rows.iter().map(|row| display_width(&shown(&row[column])));
        cells.chain(self.head[column].split(' ').map(display_width)).max().unwrap_or(0)
    }

    /// Aligned columns. Headings are wrapped as far as `width` needs, and then a column of sentences.
    fn upright(&self, width: usize) -> Option<String> {
        let mut widths = Vec::from_iter((0..self.head.len()).map(|column| self.least_width(column)));
        let total = |widths: &[usize]| widths.iter().sum::<usize>() + GAP * (widths.len() - 1);
        let excess = total(&widths).saturating_sub(width);
        if excess > 0 {
            let widest = widths[self.keys..].iter_mut().max().filter(|widest| **widest > LONGEST_FIGURE)?;
            *widest = widest.checked_sub(excess).filter(|left| *left >= NARROWEST_SENTENCE)?;
        }
        // What room is left goes to the headings that take the most lines.
        let lines = |column: usize, widths: &[usize]| wrapped(&self.head[column], "", widths[column]).lines().count();
        while total(&widths) < width
            && let Some(tallest) = (0..widths.len()).max_by_key(|&column| lines(column, &widths))
            && lines(tallest, &widths) > 1
        {
            widths[tallest] += 1;
        }
        let fitted = |row: &Vec<String>| {
            row.iter().zip(&widths).map(|(cell, &width)| wrapped(&shown(cell), "", width)).collect()
        };
        Some(aligned([&self.head].into_iter().chain(&self.rows).map(fitted))).filter(|text| fits(text, width))
    }

    fn turned(&self, width: usize) -> Option<String> {
        if self.rows.len() > width {
            return None;
        }
        let column = |at: usize| [&self.head].into_iter().chain(&self.rows).map(|row| shown(&row[at])).collect();
        Some(aligned((0..self.head.len()).map(column))).filter(|text| fits(text, width))
    }

    /// Tables of as many columns as fit, each with the keys.
    fn in_parts(&self, width: usize) -> Option<String> {
        let keys = Vec::from_iter(0..self.keys);
        let widths = Vec::from_iter((0..self.head.len()).map(|column| self.least_width(column)));
        let room = |columns: &[usize]| columns.iter().map(|&column| widths[column] + GAP).sum::<usize>();
        let mut parts = vec![keys.clone()];
        for (column, own) in widths.iter().enumerate().skip(self.keys) {
            let last = &parts[parts.len() - 1];
            if last.len() > keys.len() && room(last) + own > width {
                parts.push(keys.clone());
            }
            parts.last_mut()?.push(column);
        }
        let texts: Option<Vec<String>> = parts.iter().map(|part| self.with_columns(part).upright(width)).collect();
        Some(texts?.join("\n"))
    }

    fn paragraphs(&self, width: usize) -> String {
        let mut lines: Vec<String> = Vec::new();
        for row in &self.rows {
            let cells = self.head.iter().zip(row).map(|(title, cell)| format!("{title} {}", brief(cell, MAX_CELL)));
            let filled = cells.enumerate().filter(|(column, _)| !row[*column].is_empty());
            let (keys, figures): (Vec<_>, Vec<_>) = filled.partition(|(column, _)| *column < self.keys);
            lines.push(keys.into_iter().map(|(_, key)| key).collect::<Vec<_>>().join(", "));
            let mut line = String::new();
            for (_, figure) in figures {
                if !line.is_empty() && display_width(&line) + display_width(&figure) + 4 > width {
                    lines.push(std::mem::take(&mut line));
                }
                line += &format!("    {figure}");
            }
            lines.push(line);
        }
        lines.iter().map(|line| wrapped(line, "      ", width) + "\n").collect()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn table(names: &[&str]) -> Table {
        let mut table = Table::keyed(&["case"], ["latency_s", "unused", "vram_peak_mib", "rps"]);
        for name in names {
            table.row([name, "1.5", "", "900", "7"].map(String::from));
        }
        table
    }

    #[test]
    fn wide_characters_take_two_columns() {
        let expected = [
            "case    latency, s  VRAM peak, MiB  requests/s",
            "猫の絵  1.5         900             7",
            "cat     1.5         900             7\n",
        ];
        assert_eq!(table(&["猫の絵", "cat"]).text(80), expected.join("\n"));
    }

    #[test]
    fn a_narrow_terminal_gets_wrapped_headings_and_then_a_turned_table() {
        assert_eq!(table(&["a"; 17]).text(40).lines().count(), 2 + 17);
        let turned =
            "case            a    b\nlatency, s      1.5  1.5\nVRAM peak, MiB  900  900\nrequests/s      7    7\n";
        assert_eq!(table(&["a", "b"]).text(30), turned);
    }

    proptest! {
        #![proptest_config(crate::seeded(200))]

        #[test]
        fn any_table_fits_and_keeps_each_figure_whole(rows in 1..30usize, columns in 1..20usize, width in 40..120usize) {
            let mut table = Table::keyed(&["case"], vec!["vram_peak_mib"; columns]);
            let figure = |row: usize, column: usize| format!("{row}.{column} (1-2)");
            for row in 0..rows {
                table.row([format!("row-{row}")].into_iter().chain((0..columns).map(|column| figure(row, column))));
            }
            let text = table.text(width);
            prop_assert!(fits(&text, width));
            prop_assert!((0..rows).all(|row| (0..columns).all(|column| text.contains(&figure(row, column)))));
        }
    }
}
