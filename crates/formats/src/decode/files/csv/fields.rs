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
    rows::{Pushed, Rows},
};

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

    /// Visits the rows that count, with the fault of any that has the wrong form.
    #[inline]
    fn each_row<'a>(
        &self,
        piece: &'a Piece,
        options: &TextOptions,
        mut visit: impl FnMut(&Row, Checked<&[Cell<'a>]>) -> ControlFlow<()>,
    ) -> ControlFlow<()> {
        let (mut splitter, mut cells) = (Splitter::new(&piece.text, self.dialect, piece.line), Vec::new());
        let (width, drops_empty) = (self.width(), options.empty_rows == Some(RowAction::Drop));
        let is_utf8 = simdutf8::basic::from_utf8(&piece.text).is_ok();
        let is_empty = |cell: &Cell| cell.quoting == Quoting::Bare && cell.is_blank();
        while let Some(row) = splitter.next(&mut cells) {
            // In a file of one column, a blank line is the only way to write NULL.
            if (drops_empty || cells.len() == 1 && self.names.len() != 1) && cells.iter().all(is_empty) {
                continue;
            }
            let checked = match (row.flaw, cells.split_at_checked(width)) {
                (Some(flaw), _) => Err(Fault::new(flaw)),
                _ if !is_utf8 && str::from_utf8(&piece.text[row.span.clone()]).is_err() => Err(Fault::new("not UTF-8")),
                (_, Some((cells, extra))) if extra.iter().all(Cell::is_blank) => Ok(cells),
                _ => Err(Fault::new(format!("the header names {width} fields, and the row has {}", cells.len()))),
            };
            visit(&row, checked)?;
        }
        ControlFlow::Continue(())
    }

    pub fn survey(&self, piece: &Piece, options: &TextOptions, scope: &Scope, locale: Locale) -> Members {
        let mut columns = vec![Cells::default(); self.width()];
        let (mut scratch, known) = (Default::default(), Lookup::new(&scope.known));
        // A known column is surveyed for its spelling alone, which a stray word must not hide.
        let is_known: Vec<_> =
            self.names.iter().map(|name| name.iter().any(|name| known.find(name).is_some())).collect();
        let _ = self.each_row(piece, options, |_, cells| {
            for ((cell, column), &is_known) in cells.unwrap_or_default().iter().zip(&mut columns).zip(&is_known) {
                let text = if is_known { cell.raw.trim_ascii() } else { cell.raw };
                let is_nothing = is_null(cell, options) || self.quotes_all && text.is_empty();
                if !is_nothing && (is_known || !column.is_plainly_text()) {
                    column.add(text, locale, &mut scratch);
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
            if plain && plan.options.null_text.is_empty() { Slot::Plain(index) } else { Slot::Spelled(index) }
        };
        Self { slots: layout.names[..layout.width()].iter().map(slot).collect(), layout }
    }

    /// Stops at a misfit.
    pub fn decode(&self, piece: &Piece, plan: &Plan, rows: &mut Rows) -> ControlFlow<()> {
        let mut reader = CellReader {
            plan,
            layout: &self.layout,
            scratch: Default::default(),
            markers: vec![0; plan.spellings.len()],
        };
        self.layout.each_row(piece, &plan.options, |row, cells| {
            let outcome = cells.and_then(|cells| self.push_row(cells, rows, &mut reader));
            match rows.end_row(outcome, row.line, &piece.text[row.span.clone()]) {
                Pushed::Misfit => ControlFlow::Break(()),
                _ => ControlFlow::Continue(()),
            }
        })?;
        plan.count_markers(&reader.markers);
        ControlFlow::Continue(())
    }

    #[inline]
    fn push_row(&self, cells: &[Cell], rows: &mut Rows, reader: &mut CellReader) -> Checked {
        let row = rows.len();
        let columns = &mut rows.record.columns[..];
        for (cell, slot) in cells.iter().zip(&self.slots) {
            let index = match *slot {
                _ if cell.raw.is_empty() && cell.quoting == Quoting::Bare => continue,
                Slot::Plain(index) if cell.quoting != Quoting::Escaped && columns[index].push_plain(row, cell.raw) => {
                    continue;
                }
                Slot::Plain(index) | Slot::Spelled(index) => index,
                Slot::Unselected => continue,
            };
            let column = &mut columns[index];
            reader.push(column, index, row, cell).map_err(|fault| column.blame(fault))?;
        }
        rows.record.check_required(row)
    }
}

/// Reads the values that are not in their plainest spelling.
struct CellReader<'a> {
    plan: &'a Plan,
    layout: &'a Layout,
    scratch: [Vec<u8>; 2],
    /// How often each column had a marker such as NA.
    markers: Vec<u64>,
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
            self.markers[index] += 1;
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
