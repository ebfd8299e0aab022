//! The one reader: a [`Plan`] starts as tasks, a [`Feed`] hands out their rows, and a [`Checkpoint`] resumes them.

mod changes;
mod cursor;
mod extract;
mod feed;
mod job;
mod options;
mod plan;
mod progress;
mod query;
mod reader;
mod split;
mod staging;
mod storage;

pub use self::{
    changes::CHANGE_COLUMNS,
    cursor::{Bound, check_orderable},
    feed::{Checkpoint, Feed, Mark, Pass},
    options::{Changes, Increment, ReadOptions, ReadVia, RowChoice},
    plan::{Conduct, Estimate, Origin, Plan},
    split::Piece,
    storage::streams_in_budget,
};
