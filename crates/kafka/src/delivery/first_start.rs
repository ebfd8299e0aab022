//! The check on a topic for which the group has no offsets. They may have expired, and then nothing says which
//! records its table has already.

use std::{collections::BTreeSet, sync::Arc};

use bqferry_engine::pool;
use bqferry_model::{Error, Result};

use super::{
    Shared,
    fault::Fault,
    group::Member,
    sorting::Parcel,
    topics::{self, Census, Committed},
};
use crate::batch::{Batch, Partition};

/// A younger table cannot be that of a group whose offsets have expired. It may be a fellow process's.
const OLD_TABLE_MS: i64 = 3600 * 1000;

/// The topics without offsets whose first records have yet to come.
#[derive(Default)]
pub struct FirstStart(BTreeSet<String>);

impl FirstStart {
    /// `old` are the topics that were there before this process; `own` are its partitions.
    pub async fn find(shared: &Arc<Shared>, member: &Member, mut old: Census, own: &[Committed]) -> Result<Self> {
        // An upsert can be repeated.
        if shared.settings.names_start || shared.settings.merging.as_ref().is_some_and(|merging| merging.rule.replaces)
        {
            return Ok(Self::default());
        }
        let drop_known = |old: &mut Census, committed: &[Committed]| {
            for known in committed.iter().filter(|it| it.offset.is_some()) {
                old.remove(&*known.partition.topic);
            }
        };
        drop_known(&mut old, own);
        let (member, partitions) = (member.clone(), topics::partitions(&old));
        drop_known(&mut old, &pool::blocking(move || topics::committed(&member, &partitions)).await?);
        Ok(Self(old.into_keys().collect()))
    }

    /// Such a partition gets no commit, even at its end: that would make a restart pass the check.
    pub fn is_unchecked(&self, partition: &Partition) -> bool {
        self.0.contains(&*partition.topic)
    }

    pub async fn check(&mut self, shared: &Shared, batch: &Batch, parcels: &[Parcel]) -> Result<(), Fault> {
        let (client, mut feeds) = (&shared.context.client, BTreeSet::new());
        for (lane, origin) in parcels.iter().map(Parcel::parts).filter(|_| !self.0.is_empty()) {
            let unchecked = origin.runs().filter(|(partition, _)| self.is_unchecked(partition));
            feeds.extend(unchecked.map(|(partition, _)| (&partition.topic, &lane.table)));
        }
        for (topic, name) in feeds {
            let Some(table) = client.find_table(name).await? else { continue };
            let is_old = table.creation_time.is_some_and(|time| time < client.now().timestamp_millis() - OLD_TABLE_MS);
            if is_old && (table.num_rows > Some(0) || table.streaming_buffer.is_some()) {
                let group = &shared.settings.group;
                let cause = format!("group {group} has no offsets for {topic}, and {name} has rows that could repeat");
                let remedy = "set the group's offsets, or consumer.override.auto.offset.reset to earliest or latest";
                return Err(Fault::Halt(Error::invalid(cause).remedy(remedy)));
            }
        }
        for (partition, _) in batch.runs() {
            self.0.remove(&*partition.topic);
        }
        Ok(())
    }
}
