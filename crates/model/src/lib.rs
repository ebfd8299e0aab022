//! BigQuery's names, schemas and types, with their text and Arrow forms. Nothing here does I/O.

pub mod arrow_form;
mod chunk;
mod error;
#[cfg(any(test, feature = "samples"))]
pub mod fuzz;
mod names;
#[cfg(feature = "samples")]
pub mod samples;
mod schema;
mod spelled;
pub mod text;

pub use chunk::{Chunk, Position, Positions, Reject, Share, Unit};
pub use error::{Error, ErrorKind, Result};
pub use names::{DatasetRef, GcsPath, Resource, TableRef, check_column_name, is_classic_name};
pub use schema::{Digits, Field, MAX_COLUMNS, MAX_DEPTH, MAX_ROW_BYTES, Mode, RangeOf, Schema, Type};
pub use spelled::Spelled;
