//! Bytes to chunks.
