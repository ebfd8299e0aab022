//! Consumes, writes and commits, so that each record is in its table once.
