//! A table of text, and its layout for a terminal.

use textwrap::core::display_width;

use super::brief;

const MAX_CELL: usize = 200;
/// Spaces between columns.
const GAP: u16 = 2;

#[derive(Clone, Debug, Default, serde::Serialize)]
pub struct Table {
    pub head: Vec<String>,
    pub rows: Vec<Vec<String>>,
    /// How many columns say what a row is about. The others hold what was found.
    #[serde(skip)]
    keys: usize,
    /// It keeps one line for each row, however wide that is.
    #[serde(skip)]
    pub stays_upright: bool,
}

fn aligned(rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let shown = |cell: &String| if cell.is_empty() { "-".to_owned() } else { brief(cell, MAX_CELL) };
    let mut table = comfy_table::Table::new();
    table.load_style(comfy_table::presets::NOTHING);
    for row in rows {
        table.add_row(row.iter().map(shown));
    }
    for column in table.column_iter_mut() {
        column.set_padding((0, GAP));
    }
    table.trim_fmt() + "\n"
}

impl Table {
    pub fn new<S: ToString>(head: impl IntoIterator<Item = S>) -> Self {
        Table { head: head.into_iter().map(|title| title.to_string()).collect(), keys: 1, ..Table::default() }
    }

    /// With columns that name each row, and then columns of figures.
    pub fn keyed<'a>(keys: &[&'a str], figures: impl IntoIterator<Item = &'a str>) -> Self {
        Table { keys: keys.len(), ..Table::new(keys.iter().copied().chain(figures)) }
    }

    pub fn row(&mut self, cells: impl IntoIterator<Item = String>) {
        self.rows.push(cells.into_iter().collect());
    }

    /// Without the columns that no row fills.
    pub fn trimmed(self) -> Self {
        let is_filled = |column: &usize| self.rows.iter().any(|row| !row[*column].is_empty());
        let filled: Vec<usize> = (0..self.head.len()).filter(is_filled).collect();
        let pick = |row: &Vec<String>| filled.iter().map(|&column| row[column].clone()).collect();
        let keys = filled.iter().filter(|&&column| column < self.keys).count();
        Table {
            head: pick(&self.head),
            rows: self.rows.iter().map(pick).collect(),
            keys,
            stays_upright: self.stays_upright,
        }
    }

    /// In aligned columns; nothing if there are no rows.
    pub fn text(self) -> String {
        let Table { head, rows, .. } = self.trimmed();
        if rows.is_empty() { String::new() } else { aligned([head].into_iter().chain(rows)) }
    }

    /// As [`Table::text`] if that fits `width`. Otherwise its rows become columns or, if they are too many, paragraphs.
    pub fn text_within(self, width: usize) -> String {
        let table = self.trimmed();
        let fits = |text: &String| table.stays_upright || text.lines().all(|line| display_width(line) <= width);
        let upright = Some(table.clone().text()).filter(fits);
        let turned = || (table.rows.len() < width).then(|| table.turned()).filter(fits);
        upright.or_else(turned).unwrap_or_else(|| table.paragraphs(width))
    }

    fn turned(&self) -> String {
        let column = |at: usize| [&self.head].into_iter().chain(&self.rows).map(|row| row[at].clone()).collect();
        aligned((0..self.head.len()).map(column))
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
        lines.join("\n") + "\n"
    }
}

#[cfg(test)]
mod tests {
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
        let expected = "case    latency_s  vram_peak_mib  rps\n猫の絵  1.5        900            7\ncat     1.5        900            7\n";
        assert_eq!(table(&["猫の絵", "cat"]).text_within(40), expected);
    }

    #[test]
    fn a_table_that_is_too_wide_stays_in_one_piece() {
        let turned = "case           a    b\nlatency_s      1.5  1.5\nvram_peak_mib  900  900\nrps            7    7\n";
        assert_eq!(table(&["a", "b"]).text_within(30), turned);
        let paragraph = "case a\n    latency_s 1.5\n    vram_peak_mib 900    rps 7\n";
        assert_eq!(table(&["a"; 4]).text_within(30), paragraph.repeat(4));
    }
}
