//! A part of an input that can be decoded on any thread.

use std::{ops::ControlFlow, sync::Arc};

use bqferry_model::{Chunk, Positions, Result, Unit};

use super::{csv::Mapping, cutter::Piece, framing::Framing, plan::Plan, typed::Part};
use crate::decode::{Conformer, Pushed, plain::Span};

pub struct Block {
    pub(super) source: Arc<str>,
    pub(super) plan: Arc<Plan>,
    pub(super) work: Work,
}

pub(super) enum Work {
    Csv(Piece, Arc<Mapping>),
    Json(Piece, Framing),
    /// With the number of its first row.
    Typed(Part, u64, Arc<Conformer>),
}

#[derive(Debug)]
pub enum Decoded {
    Rows(Chunk),
    /// A value or a key does not fit what was guessed from the sample. See [`Files::widen`](super::Files::widen).
    Misfit,
}

impl Block {
    /// The memory that it and its result need.
    pub fn size(&self) -> usize {
        let (bytes, rows) = match &self.work {
            Work::Csv(piece, _) | Work::Json(piece, _) => (piece.text.len(), piece.rows),
            Work::Typed(part, ..) => (part.bytes, part.rows),
        };
        2 * bytes + rows * (self.plan.row_width + 8)
    }

    pub fn decode(self) -> Result<Decoded> {
        let Self { source, plan, work } = self;
        let chunk = match work {
            Work::Typed(part, first_row, conformer) => {
                let batch = part.decode().map_err(|error| error.at(&source))?;
                Some(conformer.apply(Chunk::new(batch, Positions::counting(source, Unit::Row, first_row)))?)
            }
            Work::Csv(piece, mapping) => plan.with_rows(|rows| {
                mapping
                    .decode(&piece, &plan, rows)
                    .continue_value()
                    .map(|()| rows.flush(&source, Unit::Line))
                    .transpose()
            })?,
            Work::Json(piece, framing) => plan.with_rows(|rows| {
                let flow = framing.each_row(&piece, |text, line| {
                    match rows.push_json(Span::within(&piece.text, text), line, plan.outer_keys, plan.json_rules) {
                        Pushed::Misfit => ControlFlow::Break(()),
                        _ => ControlFlow::Continue(()),
                    }
                });
                flow.continue_value().map(|()| rows.flush(&source, Unit::Line)).transpose()
            })?,
        };
        Ok(chunk.map_or(Decoded::Misfit, Decoded::Rows))
    }
}
