//! Keys and values as Connect models them, held in columns.

mod builder;
mod column;
mod group;
mod scalar;
pub mod schema;

pub use self::{
    builder::{Builder, Read},
    column::{Column, Member, Members, list},
    group::{Attempt, Group, Part, Refusal, refuse_rows, settle, uniform},
    scalar::{Scalar, decimal_text, unscaled},
    schema::{Node, Ty},
};
