//! Codecs between bytes and Arrow. They are synchronous, compiled once per schema, and know nothing of the network.

pub mod columns;
pub mod decode;
pub mod encode;
mod format;

pub use format::{Compression, FileKind, Format};
