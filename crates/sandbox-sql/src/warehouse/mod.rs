//! Datasets and tables, changed atomically under one clock.

mod catalog;
pub(crate) mod edit;
pub(crate) mod partition;
pub(crate) mod scan;
pub(crate) mod storage;
mod table;

use std::sync::atomic::{AtomicI64, Ordering::SeqCst};
use std::sync::{Mutex, MutexGuard, PoisonError};

pub use catalog::{Catalog, Dataset};
pub use partition::{Partitioning, Period};
pub use scan::{Scan, Scanned};
pub use storage::{Origin, Write};
pub use table::{Table, TableId, TableKind};

use crate::Result;

/// The wall clock plus an offset, in microseconds. No two readings are equal.
#[derive(Debug, Default)]
pub struct Clock {
    offset: AtomicI64,
    last: AtomicI64,
}

impl Clock {
    pub fn now(&self) -> i64 {
        let wall = chrono::Utc::now().timestamp_micros() + self.offset.load(SeqCst);
        self.last.fetch_max(wall - 1, SeqCst);
        self.last.fetch_add(1, SeqCst) + 1
    }

    pub fn advance(&self, micros: i64) {
        self.offset.fetch_add(micros, SeqCst);
        self.last.fetch_add(micros, SeqCst);
    }

    /// Moves to `time`, and runs on from there. Going back hides the rows written since.
    pub fn set(&self, time: i64) {
        self.advance(time - self.now());
    }
}

#[derive(Debug, Default)]
pub struct Warehouse {
    pub clock: Clock,
    catalog: Mutex<Catalog>,
}

impl Warehouse {
    /// Everything as it is now. Taking it is cheap, and later changes do not show in it.
    pub fn catalog(&self) -> Catalog {
        self.lock().clone()
    }

    /// Applies all of `edit` at one instant, or none of it if it fails. `edit` must not call the warehouse.
    pub fn change<T, E>(&self, edit: impl FnOnce(&mut Catalog) -> Result<T, E>) -> Result<T, E> {
        let mut current = self.lock();
        let mut draft = current.clone();
        let result = edit(&mut draft)?;
        *current = draft;
        Ok(result)
    }

    fn lock(&self) -> MutexGuard<'_, Catalog> {
        // Edits work on a copy, so a panic in one leaves the catalog whole.
        let mut catalog = self.catalog.lock().unwrap_or_else(PoisonError::into_inner);
        catalog.now = self.clock.now();
        catalog
    }
}
