//! What a project holds.

use bqferry_client::{Table, TableKind};
use bqferry_model::{DatasetRef, Result};
use futures::{StreamExt, TryStreamExt, future, stream};

use crate::Context;

/// At 50 ms a request this is about 600 a second; BigQuery slows a client that asks more than it likes.
const REQUESTS_AT_ONCE: usize = 32;

/// The tables of these datasets with their schemas, keys and sizes, sorted by name. Models are left out, and so
/// is a table that vanishes meanwhile.
pub async fn tables(context: &Context, datasets: &[DatasetRef]) -> Result<Vec<Table>> {
    let client = &context.client;
    let listings = stream::iter(datasets.to_vec()).map(|dataset| async move { client.list_tables(&dataset).await });
    let listed =
        listings.buffer_unordered(REQUESTS_AT_ONCE).map_ok(|tables| stream::iter(tables).map(Ok)).try_flatten();
    let found = listed
        .try_filter(|table| future::ready(table.kind != TableKind::Model))
        .map_ok(|table| async move { client.find_table(&table.reference).await })
        .try_buffer_unordered(REQUESTS_AT_ONCE);
    let mut tables: Vec<Table> = found.try_filter_map(future::ok).try_collect().await?;
    tables.sort_by(|a, b| a.reference.cmp(&b.reference));
    Ok(tables)
}
