//! Progress follows durability.

/// Proof that every row handed to a destination so far is safe there. Only a destination can make one,
/// and nothing yields a checkpoint without it.
#[derive(Debug)]
#[must_use]
pub struct Durable(());

impl Durable {
    pub(crate) fn reached() -> Self {
        Self(())
    }
}
