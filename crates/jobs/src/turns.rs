//! The job's memory as slots, which a copy holds only while it works. Waiting is first come, first served.

use std::{collections::HashMap, sync::Arc};

use bqferry_engine::{Account, Budget, ByteSize, Context, Place};
use bqferry_model::{Share, TableRef};
use tokio::sync::{Mutex, Semaphore};

use crate::expand::Task;

const USUAL_SLOT: u64 = 32 << 20;
const LEAST_SLOT: u64 = 16 << 20;
/// A source of this size is worth more read streams than one slot has room for.
const LARGE_SOURCE: u64 = 128 << 20;

pub struct Turns {
    pub slots: u32,
    slot_bytes: u64,
    free: Arc<Semaphore>,
    /// Copies into one table take turns, because BigQuery limits how often a table may change.
    tables: HashMap<TableRef, Arc<Mutex<()>>>,
}

/// Gives back what the turn has set aside of the billing cap.
struct Settling(Option<Account>);

impl Drop for Settling {
    fn drop(&mut self) {
        self.0.iter().for_each(Account::settle);
    }
}

pub fn slots(memory: ByteSize, parallel: Option<u32>, copies: usize) -> u32 {
    let wanted = parallel.map_or(memory.0 / USUAL_SLOT, u64::from);
    wanted.min(memory.0 / LEAST_SLOT).min(copies as u64).max(1) as u32
}

impl Turns {
    pub fn new(memory: ByteSize, parallel: Option<u32>, tasks: &[Task]) -> Self {
        let slots = slots(memory, parallel, tasks.len());
        let table =
            |task: &Task| if let Place::Table(table) = &task.job.destination { Some(table.clone()) } else { None };
        let tables = tasks.iter().filter_map(table).map(|table| (table, Arc::default())).collect();
        Self { slots, slot_bytes: memory.0 / u64::from(slots), free: Arc::new(Semaphore::new(slots as usize)), tables }
    }

    /// How many slots a copy's first pass takes: one, or half of them for a large source.
    pub async fn width(&self, task: &Task) -> u32 {
        let half = self.slots / 2;
        let is_large = half > 1 && task.job.source_bytes(&task.context).await.is_some_and(|bytes| bytes > LARGE_SOURCE);
        if is_large { half } else { 1 }
    }

    pub async fn take(&self, task: &Task, width: u32) -> (Context, Share) {
        let table = match &task.job.destination {
            Place::Table(table) => Some(self.tables[table].clone().lock_owned().await),
            _ => None,
        };
        let slots = self.free.clone().acquire_many_owned(width).await.expect("the semaphore is never closed");
        let budget = Budget::new(ByteSize(self.slot_bytes * u64::from(width)));
        let held = (Settling(task.context.account.clone()), slots, table);
        (Context { budget, ..task.context.clone() }, Some(Arc::new(held)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_slot_is_smaller_than_a_copy_needs() {
        let slots = |mib: u64, parallel, copies| slots(ByteSize(mib << 20), parallel, copies);
        assert_eq!([slots(256, None, 200), slots(256, Some(100), 200), slots(256, Some(2), 200)], [8, 16, 2]);
        assert_eq!([slots(256, None, 1), slots(1, None, 200), slots(256, None, 0)], [1, 1, 1]);
    }
}
