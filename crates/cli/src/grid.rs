//! Text on stdout, and rows in aligned columns.

use std::io::Write;

use bqferry_model::{Error, Result};

const WIDEST_CELL: usize = 80;

pub fn print(text: &str) -> Result<()> {
    writeln!(std::io::stdout(), "{text}").map_err(|cause| Error::io("cannot write to stdout", cause))
}

/// Columns keep their width from one [`Grid::print`] to the next, and only grow.
pub struct Grid {
    header: Option<Vec<String>>,
    widths: Vec<usize>,
    right_aligned: Vec<bool>,
}

impl Grid {
    /// Each column is its title and whether it holds numbers.
    pub fn new<'a>(columns: impl IntoIterator<Item = (&'a str, bool)>) -> Self {
        let (header, right_aligned): (Vec<_>, Vec<_>) = columns.into_iter().map(|(title, n)| (title.into(), n)).unzip();
        Self { widths: vec![0; header.len()], header: Some(header), right_aligned }
    }

    pub fn print(&mut self, rows: impl IntoIterator<Item = Vec<String>>) -> Result<()> {
        let has_header = self.header.is_some();
        let printable = |row: Vec<String>| row.iter().map(|cell| printable(cell)).collect();
        let mut rows: Vec<Vec<String>> = self.header.take().into_iter().chain(rows).map(printable).collect();
        for row in &rows {
            let widen =
                |(width, cell): (&mut usize, &String)| *width = cell.chars().count().min(WIDEST_CELL).max(*width);
            self.widths.iter_mut().zip(row).for_each(widen);
        }
        if has_header {
            rows.insert(1, self.widths.iter().map(|&width| "-".repeat(width)).collect());
        }
        let line = |row: &Vec<String>| {
            let cells = row.iter().zip(self.widths.iter().zip(&self.right_aligned));
            let pad =
                |(cell, (&width, &right))| if right { format!("{cell:>width$}") } else { format!("{cell:width$}") };
            cells.map(pad).collect::<Vec<_>>().join("  ").trim_end().to_string()
        };
        if rows.is_empty() { Ok(()) } else { print(&rows.iter().map(line).collect::<Vec<_>>().join("\n")) }
    }
}

/// Data must not move the cursor or steer the terminal.
fn printable(cell: &str) -> String {
    cell.chars().map(|c| if c.is_control() { c.escape_default().to_string() } else { c.into() }).collect()
}
