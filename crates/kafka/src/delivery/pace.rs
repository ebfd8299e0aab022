//! Keeps a whole group inside BigQuery's quotas: each process takes the share that it has of the partitions.

use std::{collections::HashMap, fmt, sync::Mutex, time::Duration};

use bqferry_client::Table;
use bqferry_model::TableRef;
use tokio::time::Instant;

/// For the whole group: one use in each `spacing`, after a burst.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Quota {
    /// The table whose jobs it counts, or none for new streams.
    table: Option<TableRef>,
    spacing: Duration,
    burst: u32,
}

impl Quota {
    /// Half of a project's 10,000 an hour.
    pub const NEW_STREAMS: Self = Self { table: None, spacing: Duration::from_millis(720), burst: 1000 };

    /// 1,200 of a table's 1,500 a day, or 8,640 of the 11,000 changes to ingestion-time partitions.
    pub fn loads(table: &Table) -> Self {
        let by_arrival = table.layout.time_partitioning.as_ref().is_some_and(|by| by.field.is_none());
        let spacing = Duration::from_secs(if by_arrival { 10 } else { 72 });
        Self { table: Some(table.reference.clone()), spacing, burst: 100 }
    }

    /// Two statements change a table at a time, and it takes 25 in ten seconds.
    pub fn merges(table: &Table) -> Self {
        Self { table: Some(table.reference.clone()), spacing: Duration::from_secs(2), burst: 5 }
    }
}

impl fmt::Display for Quota {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.table {
            Some(table) => write!(f, "jobs on {table}"),
            None => f.write_str("new write streams"),
        }
    }
}

/// For each quota, when its uses so far would have ended, had they been evenly spaced.
#[derive(Default)]
pub struct Pacer(Mutex<HashMap<Quota, Instant>>);

impl Pacer {
    /// How long until the next use is due.
    pub fn wait(&self, quota: &Quota, now: Instant) -> Duration {
        let paid_until = self.0.lock().expect("no holder panics").get(quota).copied().unwrap_or(now);
        paid_until.saturating_duration_since(now).saturating_sub(quota.spacing * quota.burst)
    }

    /// `share` is this process's part of the group, above 0 and up to 1.
    pub fn spend(&self, quota: &Quota, uses: usize, share: f64, now: Instant) {
        let mut all = self.0.lock().expect("no holder panics");
        all.retain(|_, paid_until| *paid_until > now);
        *all.entry(quota.clone()).or_insert(now) += quota.spacing.mul_f64(uses as f64 / share);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// How many uses a group gets if each of its processes takes all that it may.
    fn greedy(quota: &Quota, shares: &[f64], period: Duration) -> usize {
        let uses = |&share: &f64| {
            let (pacer, start) = (Pacer::default(), Instant::now());
            let next = |&now: &Instant| {
                pacer.spend(quota, 1, share, now);
                Some(now + pacer.wait(quota, now))
            };
            std::iter::successors(Some(start), next).take_while(|&now| now < start + period).count()
        };
        shares.iter().map(uses).sum()
    }

    #[test]
    fn a_group_of_any_size_stays_inside_the_quotas() {
        let table = json!({"tableReference": {"projectId": "p", "datasetId": "d", "tableId": "t"}});
        let (loads, hour) = (Quota::loads(&serde_json::from_value(table).unwrap()), Duration::from_secs(3600));
        for shares in [&[1.0][..], &[0.7, 0.2, 0.1], &[0.01; 100]] {
            assert!((1200..1500).contains(&greedy(&loads, shares, 24 * hour)));
            assert!((5000..7000).contains(&greedy(&Quota::NEW_STREAMS, shares, hour)));
        }
    }
}
