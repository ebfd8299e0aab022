//! What a running connector shows of itself.

use std::collections::BTreeMap;

use crate::batch::Partition;

#[derive(Clone, Debug, Default)]
pub struct Status {
    /// Why rows are not moving although the connector runs.
    pub blocked: Option<String>,
    /// The partitions that this process owns.
    pub partitions: BTreeMap<Partition, Progress>,
    pub records_read: u64,
    pub rows_written: u64,
    /// Dead letters, and records that `errors.tolerance` let pass.
    pub records_rejected: u64,
    /// Filtered by a transform, or tombstones that delete nothing.
    pub records_skipped: u64,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Progress {
    /// Every record before this offset is in its table.
    pub durable: Option<i64>,
    /// The offset that the next record to be produced will have.
    pub end: Option<i64>,
}
