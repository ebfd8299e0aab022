//! Progress follows durability.

use std::io::{self, Write};

/// Proof that every row handed to a destination so far is safe there. Only a destination can make one,
/// and nothing yields a checkpoint without it.
#[derive(Debug)]
#[must_use]
pub struct Durable(());

impl Durable {
    /// For a pipe or a socket whose reader takes each checkpoint after the rows before it, and saves it only once
    /// those are safe. There, rows are as safe as we can make them when they have left this process.
    pub fn by_flushing(out: &mut dyn Write) -> io::Result<Self> {
        out.flush().map(|()| Self::reached())
    }

    pub(crate) fn reached() -> Self {
        Self(())
    }
}
