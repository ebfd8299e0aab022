//! Finds the delimiter, the header and the start of the data from the first rows of a file.

use std::collections::{BTreeMap, HashSet};

use bqferry_model::{Error, Field, MAX_COLUMNS, Result};

use super::split::{Cell, Dialect, Quoting, Splitter};
use crate::decode::{
    files::{
        TextOptions,
        cutter::{Cutter, count_line_ends},
    },
    infer::{Cells, Locale, is_missing_marker},
    names::{Lookup, column_key, column_name, refuse_collisions, renaming_note},
};

const HEAD_ROWS: usize = 100;
const HEAD_BYTES: usize = 64 << 10;
const LARGEST_HEAD: usize = 16 << 20;

pub struct Layout {
    pub dialect: Dialect,
    /// The column of each field; none for a field without a name or values.
    pub names: Vec<Option<String>>,
    /// The position of the data.
    pub start: usize,
    /// Where every field is quoted, `""` is the only way to write nothing.
    pub quotes_all: bool,
    /// Whether some column has a value in every one of the first rows, blank ones aside.
    pub is_dense: bool,
    pub notes: Vec<String>,
}

struct Line<'a> {
    cells: Vec<Cell<'a>>,
    text: &'a [u8],
    number: u64,
    start: usize,
    /// Where the next row starts.
    end: usize,
    is_sound: bool,
}

impl Line<'_> {
    fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.is_blank()).count()
    }

    /// The number of fields up to the last that is filled.
    fn used(&self) -> usize {
        self.cells.iter().rposition(|cell| !cell.is_blank()).map_or(0, |last| last + 1)
    }

    fn texts(&self) -> impl Iterator<Item = String> {
        self.cells.iter().map(|cell| String::from_utf8_lossy(cell.text().trim_ascii()).into())
    }

    fn has_only_words(&self) -> bool {
        self.cells.iter().all(|cell| cell.is_blank() || seen([cell]).is_text())
    }
}

/// The first rows under one dialect.
struct Head<'a> {
    dialect: Dialect,
    lines: Vec<Line<'a>>,
    /// The most usual number of fields, and how many rows have it.
    width: usize,
    agreeing: usize,
}

impl Layout {
    pub fn find(cutter: &mut Cutter, usual: u8, options: &TextOptions, known: &[Field]) -> Result<Self> {
        let rows = HEAD_ROWS + options.header_line.max(options.data_line).unwrap_or(0).min(1 << 20) as usize;
        let mut size = HEAD_BYTES;
        loop {
            let (text, is_whole) = cutter.peek(size)?;
            if is_whole || count_line_ends(text) >= rows - HEAD_ROWS + 10 || size >= LARGEST_HEAD {
                let head = Head::choose(text, is_whole, rows, usual, options)?;
                if is_whole || head.lines.len() > 1 || size >= LARGEST_HEAD {
                    return head.layout(options, known, is_whole);
                }
            }
            size *= 4;
        }
    }
}

impl<'a> Head<'a> {
    fn read(text: &'a [u8], is_whole: bool, rows: usize, dialect: Dialect, first_line: u64) -> Self {
        let (mut splitter, mut cells, mut lines) = (Splitter::new(text, dialect, 1), Vec::new(), Vec::new());
        while let Some(row) = splitter.next(&mut cells).filter(|_| lines.len() < rows) {
            let cells = std::mem::take(&mut cells);
            let (end, is_sound) = (splitter.position, row.flaw.is_none());
            if (is_whole || end < text.len()) && row.line >= first_line {
                let (start, text) = (row.span.start, &text[row.span]);
                lines.push(Line { cells, text, number: row.line, start, end, is_sound });
            }
        }
        let mut widths = BTreeMap::new();
        for line in lines.iter().filter(|line| line.is_sound && line.filled() > 0) {
            *widths.entry(line.cells.len()).or_insert(0) += 1;
        }
        let (width, agreeing) = widths.into_iter().max_by_key(|&(_, rows)| rows).unwrap_or((1, 0));
        Self { dialect, lines, width, agreeing }
    }

    fn choose(text: &'a [u8], is_whole: bool, rows: usize, usual: u8, options: &TextOptions) -> Result<Self> {
        // Excel takes the delimiter from a first line such as `sep=;`.
        let hint = match text {
            [b's', b'e', b'p', b'=', hint, b'\r' | b'\n', ..] if hint.is_ascii_punctuation() || *hint == b'\t' => {
                Some(*hint)
            }
            _ => None,
        };
        let first_line = options.header_line.or(options.data_line.filter(|_| options.no_header));
        let first_line = first_line.unwrap_or(1 + u64::from(hint.is_some()));
        let read = |delimiter| {
            let read = |padded| {
                Self::read(text, is_whole, rows, Dialect { delimiter, quotes: !options.no_quotes, padded }, first_line)
            };
            let padded = read(true);
            if padded.is_padded() { padded } else { read(false) }
        };
        match options.delimiter {
            Some(given) if !given.is_ascii() || given.is_alphanumeric() || "\"\r\n".contains(given) => {
                Err(Error::invalid(format!("{given:?} cannot be a delimiter")).remedy("use ASCII punctuation or `tab`"))
            }
            given => Ok(given.map(|given| given as u8).or(hint).map_or_else(
                || {
                    let others = b"|,;\t".iter().filter(|&&other| other != usual && text.contains(&other));
                    let others = others.map(|&other| read(other)).filter(Self::is_table);
                    // Of equals the last is taken, which is the usual one.
                    let score = |head: &Self| (head.width > 1, head.agreeing, head.width);
                    others.chain([read(usual)]).max_by_key(score).expect("the usual delimiter is among them")
                },
                read,
            )),
        }
    }

    fn is_padded(&self) -> bool {
        let delimiter = self.dialect.delimiter;
        let padded = |line: &Line| {
            // The splitter has taken the spaces out, so they are counted in the row's own text.
            let spaced = line.text.windows(2).filter(|pair| *pair == [delimiter, b' ']).count();
            spaced + usize::from(line.text.ends_with(&[delimiter])) + 1 >= line.cells.len()
        };
        let mut lines = self.lines.iter().filter(|line| line.filled() > 1).peekable();
        !delimiter.is_ascii_whitespace() && lines.peek().is_some() && lines.all(padded)
    }

    /// Whether this delimiter makes a table, rather than splitting the values of a single column.
    fn is_table(&self) -> bool {
        let filled: Vec<_> = self.lines.iter().filter(|line| line.filled() > 0).collect();
        let starts_table = |lines: &[&Line]| lines[0].cells.len() > 1;
        let titled = |at: usize| filled[at].has_only_words() && self.has_typed_column(filled[at].number);
        self.width > 1
            && (starts_table(&filled) || (1..filled.len()).find(|&at| starts_table(&filled[at..])).is_some_and(titled))
    }

    fn below(&self, number: u64) -> impl Iterator<Item = &Line<'a>> {
        self.lines.iter().filter(move |line| line.number > number && line.filled() > 0)
    }

    fn column_below(&self, number: u64, index: usize) -> Cells {
        seen(self.below(number).filter_map(|line| line.cells.get(index)))
    }

    /// The columns that hold only numbers, dates or the like below a line.
    fn typed_columns(&self, number: u64) -> impl Iterator<Item = (usize, Cells)> {
        let columns = (0..self.width).map(move |index| (index, self.column_below(number, index)));
        columns.filter(|(_, cells)| cells.is_like(cells))
    }

    fn has_typed_column(&self, number: u64) -> bool {
        self.typed_columns(number).next().is_some()
    }

    fn layout(&self, options: &TextOptions, known: &[Field], is_whole: bool) -> Result<Layout> {
        let mut layout = Layout {
            dialect: self.dialect,
            names: vec![],
            start: 0,
            quotes_all: false,
            is_dense: false,
            notes: vec![],
        };
        let Some(first) = self.below(0).next() else {
            layout.start = self.lines.last().map_or(0, |line| line.end);
            return match options.header_line {
                None if is_whole => Ok(layout),
                _ => Err(Error::invalid("there is no header where one is expected")
                    .remedy("check the format, and name the header's line with --header-line")),
            };
        };
        if first.text.contains(&0) || str::from_utf8(first.text).is_err() && !options.no_header {
            return Err(Error::invalid(format!("line {} is not UTF-8 text", first.number))
                .remedy("check the format, or name the encoding with --encoding, such as windows-1252"));
        }
        if self.width > MAX_COLUMNS && first.used() > MAX_COLUMNS {
            return Err(Error::invalid(format!("there are {} columns, and BigQuery allows {MAX_COLUMNS}", self.width)));
        }
        let (names, mut last_skipped) = if options.no_header {
            let name =
                |index| known.get(index).map_or(format!("column_{}", index + 1), |field: &Field| field.name.clone());
            ((0..self.width).map(|index| Some(name(index))).collect(), self.lines[0].number - 1)
        } else {
            let header = if options.header_line.is_some() { first } else { self.header(first, options, known)? };
            if header.number > first.number {
                layout.notes.push(format!("skipped the lines above the header, which is line {}", header.number));
            }
            (self.names(header, known, &mut layout.notes)?, header.number)
        };
        last_skipped = last_skipped.max(options.data_line.map_or(0, |line| line - 1));
        let data: Vec<_> = self.below(last_skipped).collect();
        let next = self.lines.iter().find(|line| line.number > last_skipped);
        layout.start = next.map_or(self.lines[self.lines.len() - 1].end, |line| line.start);
        layout.names = names;
        let quoted = |line: &&Line| line.cells.iter().all(|cell| cell.quoting != Quoting::Bare || cell.is_blank());
        layout.quotes_all = quoted(&first) && data.iter().all(quoted);
        let filled = |index: usize| data.iter().all(|line| line.cells.get(index).is_some_and(|cell| !cell.is_blank()));
        layout.is_dense = !data.is_empty() && (0..self.width).any(filled);
        Ok(layout)
    }

    /// The header is the first row, unless only sparse rows such as titles stand above a full row of words.
    fn header<'s>(&'s self, first: &'s Line<'a>, options: &TextOptions, known: &[Field]) -> Result<&'s Line<'a>> {
        let lookup = Lookup::new(known);
        let named = |line: &Line| line.texts().filter(|name| !name.is_empty() && lookup.find(name).is_some()).count();
        let used = self.lines.iter().filter(|line| line.cells.len() == self.width).map(Line::used).max().unwrap_or(0);
        let is_comment = |line: &Line| line.text.starts_with(b"#") && line.used() != used;
        // An index column often has no name.
        let is_full =
            |line: &Line| line.used() >= used && line.filled() + usize::from(line.cells[0].is_blank()) >= used;
        let is_sparse = |line: &&Line| is_comment(line) || 2 * line.filled() <= used && !is_full(line);
        let header = match self.below(0).find(|line| !is_sparse(line)) {
            Some(line) if line.number > first.number && named(line) > named(first) => line,
            Some(line) if line.number > first.number && is_full(line) && line.has_only_words() && named(first) == 0 => {
                let above = self.lines.iter().rev().find(|above| above.number < line.number).unwrap_or(first);
                if above.filled() > 0 && !is_comment(above) && !self.has_typed_column(line.number) {
                    let (first, line) = (first.number, line.number);
                    return Err(Error::invalid(format!("either line {first} or line {line} is the header"))
                        .remedy("say which with --header-line"));
                }
                line
            }
            _ => first,
        };
        if named(header) == 0 && self.looks_like_data(header) {
            return Err(Error::invalid(format!("line {} looks like data, not like a header", header.number))
                .remedy(format!("pass --no-header, or confirm it with --header-line {}", header.number)));
        }
        if !known.is_empty() && !header.texts().any(|name| similar(&name, known).is_some()) && named(header) == 0 {
            return Err(Error::invalid(format!("line {} names none of the expected columns", header.number))
                .remedy("pass --no-header if it is data, or name the header's line with --header-line"));
        }
        match self.below(header.number).next() {
            Some(next) if options.data_line.is_none() && self.continues_header(header, next) => {
                let line = next.number;
                Err(Error::invalid(format!("line {line} looks like units or a second header row")).remedy(format!(
                    "skip it with --data-line {}, take it as the header with --header-line {line}, \
                     or load it with --data-line {line}",
                    line + 1
                )))
            }
            _ => Ok(header),
        }
    }

    /// Whether the row has the type of the rows below it in every typed column. Years are common as names.
    fn looks_like_data(&self, line: &Line) -> bool {
        let typed: Vec<_> = self.typed_columns(line.number).collect();
        let cells = || typed.iter().filter_map(|(index, below)| Some((line.cells.get(*index)?, below)));
        let filled = || cells().filter(|(cell, _)| !cell.is_blank());
        let is_year = |cell: &Cell| matches!(cell.raw, [b'1', b'9', _, _] | [b'2', b'0', _, _]);
        filled().all(|(cell, below)| seen([cell]).is_like(below)) && filled().any(|(cell, _)| !is_year(cell))
    }

    /// Whether the row has words above numbers, and either no other values or names that the header lacks.
    fn continues_header(&self, header: &Line, line: &Line) -> bool {
        if line.cells.len() != header.cells.len() || !line.has_only_words() || self.below(line.number).count() < 2 {
            return false;
        }
        let worded = self.typed_columns(line.number).filter_map(|(index, _)| line.cells.get(index));
        let worded = worded.filter(|cell| !cell.is_blank() && !is_missing_marker(cell.raw)).count();
        let gaps_in_header = header.cells[1..].iter().zip(&line.cells[1..]).any(|(a, b)| a.is_blank() && !b.is_blank());
        let fuller_below = self.below(line.number).all(|below| below.filled() > line.filled());
        let only_units = worded == line.filled() && (worded > 2 || fuller_below);
        worded > 0 && (gaps_in_header || only_units)
    }

    fn names(&self, header: &Line, known: &[Field], notes: &mut Vec<String>) -> Result<Vec<Option<String>>> {
        if !header.is_sound || str::from_utf8(header.text).is_err() {
            return Err(Error::invalid(format!(
                "the header in line {} has a stray quote or is not UTF-8",
                header.number
            ))
            .remedy("mend it, or see --no-quotes, --delimiter and --encoding"));
        }
        let written: Vec<String> = header.texts().collect();
        refuse_collisions(written.iter().filter(|name| !name.is_empty()).map(String::as_str))?;
        let lookup = Lookup::new(known);
        let mut taken: HashSet<_> = written.iter().map(|name| column_key(name)).collect();
        let name = |(index, name): (usize, &String)| {
            if name.is_empty() {
                let has_values = |line: &Line| line.cells.get(index).is_some_and(|cell| !cell.is_blank());
                let name = (index < header.used() || self.below(header.number).any(has_values))
                    .then(|| format!("column_{}", index + 1))?;
                notes.push(format!("field {} has no name, and is column `{name}`", index + 1));
                return Some(name);
            }
            match lookup.find(name).map_or_else(|| similar(name, known), |_| None) {
                Some(field) if taken.insert(column_key(&field.name)) => {
                    notes.push(format!("`{name}` is taken for column `{}`", field.name));
                    Some(field.name.clone())
                }
                _ => {
                    notes.extend(renaming_note(name));
                    Some(column_name(name))
                }
            }
        };
        let names: Vec<_> = written.iter().enumerate().map(name).collect();
        refuse_collisions(names.iter().flatten().map(String::as_str))?;
        Ok(names)
    }
}

/// The one known column whose name differs only in spaces, dashes and underscores, as `Order Id` does from `order_id`.
fn similar<'k>(name: &str, known: &'k [Field]) -> Option<&'k Field> {
    let letters = |name: &str| column_key(name).replace([' ', '-', '_'], "");
    let wanted = letters(name);
    let mut matches = known.iter().filter(|field| letters(&field.name) == wanted);
    matches.next().filter(|_| matches.next().is_none())
}

pub(super) fn seen<'c>(cells: impl IntoIterator<Item = &'c Cell<'c>>) -> Cells {
    let (mut seen, mut scratch) = (Cells::default(), Default::default());
    for cell in cells.into_iter().filter(|cell| !cell.is_blank()) {
        seen.add(cell.raw.trim_ascii(), Locale::default(), &mut scratch);
    }
    seen
}
