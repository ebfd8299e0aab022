//! The one reader and the one writer behind every front end.

mod context;
mod durable;
mod memory;
pub mod pool;
pub mod sql;
mod window;
pub mod write;

pub use context::{Context, Counter, Meter};
pub use durable::Durable;
pub use memory::{Budget, ByteSize};
pub use window::Window;
