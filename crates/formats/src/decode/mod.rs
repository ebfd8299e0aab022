//! Bytes to chunks.
//!
//! CSV, JSON and REST rows are parsed straight into column builders. Data that is already typed goes through the
//! [`Conformer`]. Either way a value arrives exactly, or its row is refused.

mod checks;
mod column;
mod conform;
mod fault;
mod files;
mod infer;
mod json;
mod keys;
mod messages;
mod names;
mod plain;
mod quick;
mod read_session;
mod rest;
mod rows;
mod utf8;

pub(crate) use self::names::refuse_collisions;
pub use self::{
    checks::fits_json,
    conform::Conformer,
    files::{Block, DateOrder, DecimalMark, Decoded, Files, Input, Opened, RowAction, TextOptions},
    json::{JsonDecoder, JsonRules, UnknownKeys},
    messages::{Naming, grown_columns},
    names::column_name,
    read_session::ReadSessionDecoder,
    rest::decode_rest_page,
    rows::Pushed,
};

#[cfg(test)]
mod tests;
