//! Creating and altering the target, in the face of others who do the same.

use bqferry_client::{Dataset, QueryJob, TableSpec};
use bqferry_model::{Error, ErrorKind, Result, Schema};

use super::{Target, series::Series, verdict::Role};

impl Target {
    pub(super) async fn create_dataset(&mut self) -> Result<()> {
        if !self.dataset_exists {
            let (client, reference) = (&self.context.client, self.table.dataset_ref());
            let dataset = match client.create_dataset(&Dataset::new(reference.clone(), self.location.clone())).await {
                Err(error) if error.is_duplicate() => client.get_dataset(&reference).await?,
                created => created?,
            };
            (self.dataset_exists, self.location) = (true, dataset.location);
        }
        Ok(())
    }

    /// Runs a statement about the table, once, and returns how many rows it changed.
    pub async fn execute(&self, sql: String) -> Result<u64> {
        let job = QueryJob { maximum_bytes_billed: self.context.billing_allowance(), ..QueryJob::new(sql) };
        let landed = Series::fresh(self, &self.table).run(&self.context.client, Role::Rows, 0, job.into()).await?;
        self.context.meter.bytes_billed.add(landed.bytes_billed);
        Ok(landed.rows_affected.unwrap_or(0))
    }

    /// Creates or alters the table until it can hold these columns.
    pub async fn make_room_for(&mut self, columns: &Schema) -> Result<()> {
        // Each lost race means that somebody else made progress.
        const MOST_RACES: usize = 50;
        for _ in 0..MOST_RACES {
            let evolution = self.evolution(columns)?;
            if !evolution.changes.alter_table() {
                return Ok(());
            }
            self.create_dataset().await?;
            let (client, mut spec) = (&self.context.client, TableSpec::default());
            if self.existing.is_none() {
                (spec.layout, spec.labels) = (self.new_layout(&evolution.table)?, self.options.extras.labels.clone());
            }
            spec.schema = Some(evolution.table);
            let outcome = match &self.existing {
                Some(table) => client.patch_table(&self.table, &spec, table.etag.as_deref()).await,
                None => client.create_table(&self.table, &spec).await,
            };
            match outcome {
                Ok(table) => return self.adopt(Some(table)),
                Err(error) if error.is_duplicate() || error.is_precondition_failed() => self.refresh().await?,
                Err(error) => return Err(error.into()),
            }
        }
        Err(Error::new(ErrorKind::Transient, format!("{} keeps changing while its columns are added", self.table))
            .remedy("run the command again"))
    }
}
