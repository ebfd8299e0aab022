//! Table quotas. They are tied to a table's name, so re-creating it does not reset them.

use crate::error::{Error, Result};
use crate::state::{Caller, DAY, SECOND};
use bqferry_sandbox_sql::{Catalog, Partitioning, TableId};
use std::collections::{HashMap, VecDeque};

const RATE_WINDOW: i64 = 10 * SECOND;
const UPDATES: usize = 5;
const PARTITIONED_UPDATES: usize = 50;
const DML_STATEMENTS: usize = 25;

#[derive(Clone, Copy, PartialEq)]
pub enum Use {
    /// A REST call that creates or alters the table.
    Metadata,
    Ddl,
    /// A load, copy or query job that writes to it.
    Job,
    Dml,
}

/// The times of recent events.
#[derive(Default)]
pub struct Window(VecDeque<i64>);

impl Window {
    pub fn count_since(&mut self, start: i64) -> usize {
        self.0.drain(..self.0.partition_point(|time| *time <= start));
        self.0.len()
    }

    pub fn add(&mut self, time: i64) {
        self.0.push_back(time);
    }
}

#[derive(Default)]
struct Usage {
    updates: Window,
    jobs: Window,
    statements: Window,
}

#[derive(Default)]
pub struct Quotas(HashMap<TableId, Usage>);

impl Quotas {
    /// Whether some table is so busy that a statement might be refused.
    pub fn is_any_busy(&mut self, now: i64) -> bool {
        self.0.values_mut().any(|usage| usage.updates.count_since(now - RATE_WINDOW) >= UPDATES)
    }
}

impl Caller {
    pub fn spend(&self, catalog: &Catalog, id: &TableId, kind: Use) -> Result<()> {
        self.check_quota(catalog, id, kind)?;
        self.record_use(id, kind);
        Ok(())
    }

    pub fn check_quota(&self, catalog: &Catalog, id: &TableId, kind: Use) -> Result<()> {
        if !self.settings().quotas {
            return Ok(());
        }
        let (updates, jobs) = match catalog.table(id).ok().and_then(|table| table.partitioning.as_ref()) {
            None => (UPDATES, 1500),
            Some(Partitioning::Ingestion(_)) => (PARTITIONED_UPDATES, 11_000),
            Some(_) => (PARTITIONED_UPDATES, 30_000),
        };
        let (now, mut quotas) = (self.state.now(), self.state.quotas.lock());
        let usage = quotas.0.entry(id.clone()).or_default();
        if kind == Use::Job && usage.jobs.count_since(now - DAY) >= jobs {
            let message =
                format!("Quota exceeded: Your table {id} exceeded quota for imports or query appends per table.");
            return Err(Error::new(403, "quotaExceeded", message));
        }
        let (window, limit, what) = match kind {
            Use::Dml => (&mut usage.statements, DML_STATEMENTS, "table dml insert operations"),
            _ => (&mut usage.updates, updates, "table update operations"),
        };
        if window.count_since(now - RATE_WINDOW) < limit {
            return Ok(());
        }
        let (status, reason) =
            if kind == Use::Metadata { (403, "rateLimitExceeded") } else { (400, "jobRateLimitExceeded") };
        Err(Error::new(status, reason, format!("Exceeded rate limits: too many {what} for this table: {id}.")))
    }

    pub fn record_use(&self, id: &TableId, kind: Use) {
        if !self.settings().quotas {
            return;
        }
        let mut quotas = self.state.quotas.lock();
        let (now, usage) = (self.state.now(), quotas.0.entry(id.clone()).or_default());
        usage.updates.add(now);
        match kind {
            Use::Job => usage.jobs.add(now),
            Use::Dml => usage.statements.add(now),
            Use::Metadata | Use::Ddl => {}
        }
    }
}
