//! Rows as CSV. An empty field is NULL, so any text that could pass for something else is quoted.

use arrow::array::RecordBatch;
use bqferry_model::{Field, text::append_prefix};

use super::{
    cell::{CellEncoder, Cells, write_scalar},
    column::{Offsets, Strings, Values},
};

pub(super) struct CsvEncoder {
    cells: Vec<CellEncoder>,
    separator: u8,
}

pub(super) struct CsvRows<'a> {
    columns: Vec<(Cells<'a>, Quoting<'a>)>,
    separator: u8,
    scratch: Vec<u8>,
}

#[repr(u8)]
enum Quoting<'a> {
    /// Numbers, times and plain text hold nothing that needs quotes.
    Never,
    /// Text is judged a column at a time.
    Known(Strings<'a>, Vec<Need>),
    /// The rest is judged once it is printed.
    AfterPrinting,
}

#[derive(Clone, Copy, PartialEq)]
enum Need {
    Nothing,
    Quotes,
    DoubledQuotes,
}

impl CsvEncoder {
    pub fn new(fields: &[Field], separator: u8) -> Self {
        Self { cells: fields.iter().map(CellEncoder::new).collect(), separator }
    }

    pub fn header(&self, fields: &[Field]) -> Vec<u8> {
        let mut out = Vec::new();
        for field in fields {
            write_field(field.name.as_bytes(), self.separator, &mut out);
            out.push(self.separator);
        }
        end_line(&mut out);
        out
    }

    pub fn bind<'a>(&'a self, batch: &'a RecordBatch) -> CsvRows<'a> {
        let columns = self.cells.iter().zip(batch.columns()).map(|(encoder, array)| {
            let cells = encoder.bind(array, 0..batch.num_rows());
            let quoting = match cells.column.values {
                Values::Text(strings) | Values::Interval(strings) => {
                    let needs = needs(strings, self.separator);
                    let is_plain = needs.iter().all(|&need| need == Need::Nothing);
                    if is_plain { Quoting::Never } else { Quoting::Known(strings, needs) }
                }
                Values::Json(_) | Values::Bytes(_) | Values::Range(_) | Values::Struct(_) | Values::List(..) => {
                    Quoting::AfterPrinting
                }
                _ => Quoting::Never,
            };
            (cells, quoting)
        });
        CsvRows { columns: columns.collect(), separator: self.separator, scratch: Vec::new() }
    }
}

impl CsvRows<'_> {
    /// Appends the row and its line break.
    pub fn write_row(&mut self, row: usize, out: &mut Vec<u8>) {
        for (cells, quoting) in &self.columns {
            match quoting {
                _ if cells.column.is_null(row) => {}
                Quoting::Never => write_scalar(&cells.column, row, out),
                Quoting::Known(strings, needs) if needs[row] == Need::DoubledQuotes => {
                    write_doubled(strings.get(row).bytes(), out);
                }
                Quoting::Known(strings, needs) => {
                    // Without a branch, because no processor can guess which values need quotes.
                    let quotes = usize::from(needs[row] == Need::Quotes);
                    append_prefix(b"\"", quotes, out);
                    strings.get(row).append_to(out);
                    append_prefix(b"\"", quotes, out);
                }
                Quoting::AfterPrinting => {
                    self.scratch.clear();
                    cells.write(row, &mut self.scratch);
                    write_field(&self.scratch, self.separator, out);
                }
            }
            out.push(self.separator);
        }
        end_line(out);
    }
}

/// Turns the last separator into a line break.
#[inline]
fn end_line(out: &mut [u8]) {
    if let Some(last) = out.last_mut() {
        *last = b'\n';
    }
}

/// Searches the whole column at once, which is far quicker than searching each short value.
fn needs(strings: Strings, separator: u8) -> Vec<Need> {
    let Offsets(offsets) = strings.offsets;
    let edges = |ends: &[i32]| need_of_edges(&strings.data[ends[0] as usize..ends[1] as usize]);
    let mut needs: Vec<Need> = offsets.windows(2).map(edges).collect();
    let end = offsets[needs.len()] as usize;
    let mut mark = |need, find: &dyn Fn(&[u8]) -> Option<usize>| {
        let mut row = 0;
        while let Some(distance) = find(&strings.data[offsets[row] as usize..end]) {
            let found = offsets[row] + distance as i32;
            row += offsets[row + 1..].iter().take_while(|&&end| end <= found).count();
            needs[row] = need;
            row += 1;
        }
    };
    mark(Need::Quotes, &|text| memchr::memchr3(separator, b'\n', b'\r', text));
    mark(Need::DoubledQuotes, &|text| memchr::memchr(b'"', text));
    needs
}

/// Readers trim blanks, and take nothing, NA and NULL for a missing value.
#[inline(always)]
fn need_of_edges(text: &[u8]) -> Need {
    let (Some(&first), Some(&last)) = (text.first(), text.last()) else { return Need::Quotes };
    let may_be_a_word = (first | 0x20 == b'n') & (text.len() & !6 == 0);
    let is_a_word = may_be_a_word && spells_null(text);
    if (first <= b' ') | (last <= b' ') | is_a_word { Need::Quotes } else { Need::Nothing }
}

#[cold]
#[inline(never)]
fn spells_null(text: &[u8]) -> bool {
    text.eq_ignore_ascii_case(b"NA") || text.eq_ignore_ascii_case(b"NULL")
}

fn write_field(text: &[u8], separator: u8, out: &mut Vec<u8>) {
    let is_special = |&byte: &u8| byte == separator || matches!(byte, b'"' | b'\n' | b'\r');
    if need_of_edges(text) == Need::Quotes || text.iter().any(is_special) {
        write_doubled(text, out);
    } else {
        out.extend_from_slice(text);
    }
}

/// Quotes the text, and doubles the quotes inside it.
fn write_doubled(text: &[u8], out: &mut Vec<u8>) {
    // The room starts out as quotes, so doubling one is only a longer step.
    let start = out.len();
    out.resize(start + 2 * text.len() + 2, b'"');
    let (room, mut at) = (&mut out[start..], 1);
    for &byte in text {
        room[at] = byte;
        at += 1 + usize::from(byte == b'"');
    }
    out.truncate(start + at + 1);
}
