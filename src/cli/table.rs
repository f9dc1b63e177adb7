//! Columns that stay aligned, whatever their cells hold.

use anyhow::Result;
use unicode_width::UnicodeWidthStr;

use super::output::Output;
use crate::job::printable;

#[derive(Default)]
pub struct Table {
    rows: Vec<Vec<String>>,
}

impl Table {
    pub fn push<S: Into<String>>(&mut self, cells: impl IntoIterator<Item = S>) {
        let shown = |cell: String| match printable(&cell) {
            escaped if escaped.len() != cell.len() => escaped.into_owned(),
            _ if cell.is_empty() => "-".into(),
            _ => cell,
        };
        self.rows.push(cells.into_iter().map(Into::into).map(shown).collect());
    }

    pub fn print(&self, out: &mut Output) -> Result<()> {
        let columns = self.rows.first().map_or(0, Vec::len);
        let width = |column: usize| self.rows.iter().map(|row| row[column].width()).max().unwrap_or(0);
        let widths: Vec<usize> = (0..columns.saturating_sub(1)).map(width).collect();
        let mut line = String::new();
        for row in &self.rows {
            line.clear();
            for (column, cell) in row.iter().enumerate() {
                line.push_str(cell);
                line.extend(std::iter::repeat_n(' ', widths.get(column).map_or(0, |width| width + 1 - cell.width())));
            }
            out.line(&line)?;
        }
        Ok(())
    }

    pub fn print_tabbed(&self, out: &mut Output) -> Result<()> {
        self.rows.iter().try_for_each(|row| out.line(row.join("\t")))
    }
}
