//! What spreadsheets leave below the data: a row of totals, and rows of bare delimiters.

use bqferry_model::{Error, Result};

use super::{Layout, layout::seen, split::Splitter};
use crate::decode::files::{
    RowAction, TextOptions,
    cutter::{Piece, count_line_ends},
};

/// A longer run of empty rows is data.
const LONGEST_PADDING: usize = 16 << 20;
const TOTALS_WORDS: [&str; 12] = [
    "total",
    "totals",
    "grand total",
    "subtotal",
    "sum",
    "summe",
    "gesamt",
    "totaal",
    "totale",
    "summa",
    "итого",
    "合計",
];

impl Layout {
    /// Where to cut, such that the file's last row with values is in the same piece as all that follows it.
    pub fn boundary(&self, text: &[u8]) -> Option<usize> {
        let whole = self.names.len() < 2 || text.len() > LONGEST_PADDING;
        self.dialect.boundary(if whole { text } else { &text[..self.end_of_values(text)] })
    }

    fn end_of_values(&self, text: &[u8]) -> usize {
        let is_value = |byte: &u8| !byte.is_ascii_whitespace() && *byte != self.dialect.delimiter;
        text.iter().rposition(is_value).map_or(0, |last| last + 1)
    }

    /// Takes from the file's last piece what is not data, and says what it took.
    pub fn trim_tail(&self, piece: &mut Piece, options: &TextOptions) -> Result<Vec<String>> {
        let mut notes = Vec::new();
        if self.names.len() < 2 {
            return Ok(notes);
        }
        let text = &piece.text;
        let values = self.end_of_values(text);
        let start = memchr::memrchr2(b'\n', b'\r', &text[..values]).map_or(0, |at| at + 1);
        let end = memchr::memchr2(b'\n', b'\r', &text[values..]).map_or(text.len(), |at| values + at);
        let lines = text[end..].split(|byte| matches!(byte, b'\n' | b'\r'));
        let empty_rows = lines.filter(|line| line.contains(&self.dialect.delimiter)).count();
        let mut keep = text.len();
        if options.empty_rows.is_none() && empty_rows > 1 && self.is_dense && values > 0 {
            return Err(Error::invalid(format!("the last {empty_rows} rows hold only delimiters, and may be padding"))
                .remedy("pass --empty-rows drop to leave them out, or --empty-rows keep to load them as NULL"));
        }
        let line = piece.line + count_line_ends(&text[..start]) as u64;
        match (self.totals(&text[start..end]), options.totals_row) {
            (Some(true), None) => {
                return Err(Error::invalid(format!("line {line} looks like a row of totals"))
                    .remedy("pass --totals-row drop to leave it out, or --totals-row keep to load it"));
            }
            (Some(_), Some(RowAction::Drop)) => {
                notes.push(format!("skipped the totals in line {line}"));
                keep = start;
            }
            _ => {}
        }
        piece.text.truncate(keep);
        Ok(notes)
    }

    /// If the row holds only numbers after a word such as "Total" or after an empty field, whether the word is there.
    fn totals(&self, row: &[u8]) -> Option<bool> {
        let mut cells = Vec::new();
        Splitter::new(row, self.dialect, 0).next(&mut cells)?;
        let is_label = |text: &[u8]| {
            let text = String::from_utf8_lossy(text).to_lowercase();
            TOTALS_WORDS.contains(&text.trim().trim_end_matches(':'))
        };
        let mut filled = cells.iter().filter(|cell| !cell.is_blank()).peekable();
        let labelled = filled.next_if(|cell| is_label(cell.raw)).is_some();
        let only_numbers = filled.peek().is_some() && filled.all(|cell| !seen([cell]).is_text());
        (only_numbers && (labelled || cells[0].is_blank())).then_some(labelled)
    }
}
