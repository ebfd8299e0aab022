//! From a file's fields to the values of columns, and to evidence of their types.

use std::{ops::ControlFlow, sync::Arc};

use bqferry_model::Type;

use super::{
    Layout,
    split::{Cell, Quoting, Row, Splitter},
};
use crate::decode::{
    column::{Column, Values},
    fault::{Checked, Fault},
    files::{RowAction, TextOptions, cutter::Piece, plan::Plan},
    infer::{Cells, Evidence, Locale, Members, Scope, Spelling, is_missing_marker},
    names::Lookup,
    plain::{Run, Span},
    rows::{Pushed, Rows},
};

/// A batch of rows stays in the processor's nearest cache.
const BATCH_CELLS: usize = 1024;
const LEAST_BATCH_ROWS: usize = 16;

/// One file's fields, matched to the columns of a plan.
pub struct Mapping {
    layout: Arc<Layout>,
    /// For each field up to the last with a name.
    slots: Vec<Slot>,
}

#[derive(Clone, Copy)]
enum Slot {
    /// The column's index. A plain value can go straight into it.
    Plain(usize),
    /// Each value has to be looked at, because its marks or `--null-text` may give it another meaning.
    Spelled(usize),
    Unselected,
}

impl Layout {
    fn width(&self) -> usize {
        self.names.iter().rposition(Option::is_some).map_or(0, |last| last + 1)
    }

    /// Visits the rows that count, several at a time, with a cell for each named field.
    /// A row of the wrong form comes alone, with its fault.
    fn each_batch<'a>(
        &self,
        piece: &'a Piece,
        options: &TextOptions,
        mut visit: impl FnMut(&[Row], Checked<&[Cell<'a>]>) -> ControlFlow<()>,
    ) -> ControlFlow<()> {
        let mut splitter = Splitter::new(&piece.text, self.dialect, piece.line);
        let (mut rows, mut cells) = (Vec::new(), Vec::new());
        let (width, drops_empty) = (self.width(), options.empty_rows == Some(RowAction::Drop));
        let batch_rows = (BATCH_CELLS / width.max(1)).max(LEAST_BATCH_ROWS);
        let is_utf8 = simdutf8::basic::from_utf8(&piece.text).is_ok();
        let is_empty = |cell: &Cell| cell.quoting == Quoting::Bare && cell.is_blank();
        while let Some(row) = splitter.next(&mut cells) {
            let first = rows.len() * width;
            let found = &cells[first..];
            // In a file of one column, a blank line is the only way to write NULL.
            if (drops_empty || found.len() == 1 && self.names.len() != 1) && found.iter().all(is_empty) {
                cells.truncate(first);
                continue;
            }
            let fault = match (row.flaw, found.get(width..)) {
                (Some(flaw), _) => Some(Fault::new(flaw)),
                _ if !is_utf8 && str::from_utf8(&piece.text[row.span.clone()]).is_err() => {
                    Some(Fault::new("not UTF-8"))
                }
                (_, Some(extra)) if extra.iter().all(Cell::is_blank) => None,
                _ => Some(Fault::new(format!("the header names {width} fields, and the row has {}", found.len()))),
            };
            match fault {
                None => {
                    cells.truncate(first + width);
                    rows.push(row);
                    if rows.len() < batch_rows {
                        continue;
                    }
                    visit(&rows, Ok(&cells))?;
                }
                Some(fault) => {
                    visit(&rows, Ok(&cells[..first]))?;
                    visit(&[row], Err(fault))?;
                }
            }
            rows.clear();
            cells.clear();
        }
        visit(&rows, Ok(&cells))
    }

    pub fn survey(&self, piece: &Piece, options: &TextOptions, scope: &Scope, locale: Locale) -> Members {
        let mut columns = vec![Cells::default(); self.width()];
        let (mut scratch, known) = (Default::default(), Lookup::new(&scope.known));
        // A known column is surveyed for its spelling alone, which a stray word must not hide.
        let is_known: Vec<_> =
            self.names.iter().map(|name| name.iter().any(|name| known.find(name).is_some())).collect();
        let _ = self.each_batch(piece, options, |_, cells| {
            let (cells, width) = (cells.unwrap_or_default(), columns.len());
            for (field, (column, &is_known)) in columns.iter_mut().zip(&is_known).enumerate() {
                for cell in cells.iter().skip(field).step_by(width) {
                    if !is_known && column.is_plainly_text() {
                        break;
                    }
                    let text = if is_known { cell.raw.trim_ascii() } else { cell.raw };
                    let is_nothing = is_null(cell, options) || self.quotes_all && text.is_empty();
                    if !is_nothing {
                        column.add(text, locale, &mut scratch);
                    }
                }
            }
            ControlFlow::Continue(())
        });
        let mut members = Members::default();
        for (name, cells) in self.names.iter().zip(columns) {
            name.iter().for_each(|name| members.entry(name).cells.merge(&cells));
        }
        members
    }
}

fn is_null(cell: &Cell, options: &TextOptions) -> bool {
    let is_marker = || options.null_text.iter().any(|text| text.as_bytes() == cell.raw);
    cell.quoting == Quoting::Bare && (cell.raw.is_empty() || is_marker())
}

impl Mapping {
    pub fn new(layout: Arc<Layout>, plan: &Plan) -> Self {
        let lookup = Lookup::new(&plan.schema.fields);
        let slot = |name: &Option<String>| {
            let Some(index) = name.as_ref().and_then(|name| lookup.find(name)) else { return Slot::Unselected };
            let is_whole = plan.schema.fields[index].ty == Type::Int64;
            let plain = is_whole || plan.spellings[index].is_none_or(|spelling| spelling.trusts_points());
            // Only a marker with a digit could pass for a plain number or date.
            let has_digits = plan.spellings[index].is_some() && plan.schema.fields[index].ty != Type::Float64;
            let is_distinct = |marker: &String| has_digits && !marker.contains(|c: char| c.is_ascii_digit());
            if plain && plan.options.null_text.iter().all(is_distinct) {
                Slot::Plain(index)
            } else {
                Slot::Spelled(index)
            }
        };
        Self { slots: layout.names[..layout.width()].iter().map(slot).collect(), layout }
    }

    /// Stops at a misfit.
    pub fn decode(&self, piece: &Piece, plan: &Plan, out: &mut Rows) -> ControlFlow<()> {
        let mut reader = CellReader { plan, layout: &self.layout, scratch: Default::default(), markers: Vec::new() };
        let width = self.slots.len();
        self.layout.each_batch(piece, &plan.options, |rows, cells| {
            let end_row = |out: &mut Rows, row: &Row, outcome| match out.end_row(
                outcome,
                row.line,
                &piece.text[row.span.clone()],
            ) {
                Pushed::Misfit => ControlFlow::Break(()),
                _ => ControlFlow::Continue(()),
            };
            let cells = match cells {
                Ok(cells) => cells,
                Err(fault) => return end_row(out, &rows[0], Err(fault)),
            };
            if rows.is_empty() || self.push(&piece.text, cells, rows.len(), out, &mut reader).is_ok() {
                return rows.iter().try_for_each(|row| end_row(out, row, Ok(())));
            }
            out.record.truncate(out.len());
            rows.iter().enumerate().try_for_each(|(index, row)| {
                let outcome = self.push(&piece.text, &cells[index * width..][..width], 1, out, &mut reader);
                end_row(out, row, outcome)
            })
        })?;
        plan.count_markers(&mut reader.markers);
        ControlFlow::Continue(())
    }

    /// Pushes rows a column at a time, so that each type has a tight loop of its own.
    fn push(&self, text: &[u8], cells: &[Cell], count: usize, out: &mut Rows, reader: &mut CellReader) -> Checked {
        let (first, width, markers) = (out.len(), self.slots.len(), reader.markers.len());
        let pushed = self.slots.iter().enumerate().try_for_each(|(field, slot)| {
            let (Slot::Plain(index) | Slot::Spelled(index)) = *slot else { return Ok(()) };
            let (column, mut done) = (&mut out.record.columns[index], 0);
            while let Some(cells @ [cell, ..]) = cells.get(done * width + field..) {
                let mut taken = 0;
                if !cell.raw.is_empty() || cell.quoting != Quoting::Bare {
                    if matches!(slot, Slot::Plain(_)) {
                        taken = push_run(column, first + done, Downwards { text, cells, width });
                    }
                    if taken == 0 {
                        reader.push(column, index, first + done, cell).map_err(|fault| column.blame(fault))?;
                    }
                }
                done += taken.max(1);
            }
            Ok(())
        });
        let checked = pushed.and_then(|()| out.record.check_required(first..first + count));
        checked.inspect_err(|_| reader.markers.truncate(markers))
    }
}

#[inline(never)]
fn push_run(column: &mut Column, row: usize, run: Downwards) -> usize {
    column.push_plain(row, run)
}

/// The cells of one field, from the first of `cells` down to one that is empty or escaped.
struct Downwards<'a> {
    text: &'a [u8],
    cells: &'a [Cell<'a>],
    width: usize,
}

impl Run for Downwards<'_> {
    #[inline(always)]
    fn offer(self, mut take: impl FnMut(Span) -> bool) -> usize {
        let (mut at, mut taken) = (0, 0);
        while let Some(cell) = self.cells.get(at) {
            if cell.raw.is_empty() || cell.quoting == Quoting::Escaped || !take(Span::within(self.text, cell.raw)) {
                break;
            }
            (at, taken) = (at + self.width, taken + 1);
        }
        taken
    }
}

/// Reads the values that are not in their plainest spelling.
struct CellReader<'a> {
    plan: &'a Plan,
    layout: &'a Layout,
    scratch: [Vec<u8>; 2],
    /// The column of each marker such as NA.
    markers: Vec<usize>,
}

impl CellReader<'_> {
    #[inline(never)]
    fn push(&mut self, column: &mut Column, index: usize, row: usize, cell: &Cell) -> Checked {
        if is_null(cell, &self.plan.options) {
            return Ok(());
        }
        let whole = cell.text();
        let is_array = matches!(column.values, Values::List(..));
        if matches!(column.ty, Type::String(_) | Type::Bytes(_)) && !is_array {
            if let Some(guess) = column.guess.filter(|guess| !guess.is_text()) {
                let mut seen = Cells::default();
                seen.add(&whole, self.plan.locale, &mut self.scratch);
                if !(seen.is_text() || guess.admits(seen.under(None)) && !seen.is_like(&seen)) {
                    return Err(Fault::of(&whole, "unlike the sample"));
                }
            }
            return column.push_text(row, &whole);
        }
        let text = if column.guess.is_some() { &whole[..] } else { whole.trim_ascii() };
        let spelling = self.plan.spellings[index];
        if text.is_empty() && (column.guess.is_none() || self.layout.quotes_all) {
            return Ok(());
        }
        if (spelling.is_some() || column.ty == Type::Time) && is_missing_marker(text) {
            self.markers.push(index);
            return Ok(());
        }
        let standard =
            spelling.as_ref().map_or(Ok(text), |spelling| Spelling::standard(spelling, text, &mut self.scratch));
        let standard = standard.map_err(|reason| Fault::of(&whole, reason))?;
        if column.guess.is_some_and(|guess| !guess.admits(Evidence::of_cell(standard))) {
            return Err(Fault::of(&whole, "unlike the sample"));
        }
        column.push_text(row, standard)
    }
}
