//! The one reader and the one writer behind every front end.

pub mod access;
mod context;
mod conversion;
pub mod copy;
mod digest;
pub mod discover;
mod durable;
mod files;
#[cfg(test)]
mod fuzz;
mod memory;
mod place;
pub mod pool;
mod purse;
pub mod read;
pub mod rejects;
mod rows;
mod span;
pub mod sql;
pub mod verify;
mod window;
pub mod write;

pub use context::{Context, Counter, Meter};
pub use durable::Durable;
pub use files::{
    Batches,
    local::{Held, state_folder},
};
pub use memory::{Budget, ByteSize};
pub use place::Place;
pub use purse::{Account, Purse};
pub use rows::{Demand, Rows, Source, SourceOptions, Step};
pub use span::Span;
pub use window::Window;
