//! CSV: rows and fields, the layout of a file as people save it, and fields to values.

mod fields;
mod layout;
mod split;
mod tail;

pub use self::{fields::Mapping, layout::Layout};
