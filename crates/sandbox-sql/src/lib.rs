//! The in-memory warehouse under the sandbox: tables, their values, and SQL over them.
//!
//! It shares no code with the rest of bqferry, so that it can judge it. Everything is synchronous and may wait for a
//! running statement; call it from a blocking thread. Times are microseconds since the epoch.
//!
//! | To | Use |
//! |---|---|
//! | Look at datasets and tables | [`Warehouse::catalog`], a consistent snapshot |
//! | Change them, all or nothing | [`Warehouse::change`] with the `&mut` methods of [`Catalog`] |
//! | Serve Storage Read | [`Catalog::scan`], then [`Schema::to_wire`] |
//! | Run a statement or script | [`Warehouse::run`] |
//! | Turn text into columns | [`parse_column`], or [`Value::parse_loaded`] and [`build_column`] |
//! | Check rows against a table | [`Schema::conform`], [`Table::check_streamed`] |
//! | Print rows | [`Rows::to_rest`], or [`Value::at`] and its `Display` |

mod conform;
mod error;
mod schema;
mod sql;
#[cfg(test)]
mod tests;
mod value;
mod warehouse;

pub use error::{Error, Reason, Result, RowError};
pub use schema::{Field, Schema, Type};
pub use sql::{DmlCounts, Outcome, Parameter, Query};
pub use value::{Interval, Rows, Value, build_column, parse_column};
pub use warehouse::{
    Catalog, Clock, Dataset, Origin, Partitioning, Period, Scan, Scanned, Table, TableId, TableKind, Warehouse, Write,
};
