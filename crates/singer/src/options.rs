//! From the settings to the writer's options for one stream.

use std::time::Duration;

use bqferry_engine::write::{Extras, StreamType, WriteMode, WriteOptions, WriteVia, can_cluster};
use bqferry_model::{Error, Field, Result, TableRef};

use crate::{
    config::Config,
    maps::Mapped,
    schema::{Column, Layout, Metadata},
};

fn mode(config: &Config, stream: &Mapped, table: &TableRef, layout: &Layout) -> Result<WriteMode> {
    let selects = |setting| config.selects(setting, &stream.name) && !stream.is_dropped;
    let can_upsert = !layout.is_fixed && !stream.keys.is_empty();
    Ok(match (can_upsert && selects("upsert"), config.is_given("upsert")) {
        (true, true) => WriteMode::Upsert,
        (true, false) if layout.is_foreign => {
            return Err(Error::invalid(format!(
                "another loader made {table}, and the setting `upsert` does not say whether to merge into it"
            ))
            .remedy("set `upsert` to true to keep one row for each key, or to false to append or overwrite"));
        }
        _ if selects("overwrite") => WriteMode::Overwrite,
        (true, false) => WriteMode::Upsert,
        (false, _) => WriteMode::Append,
    })
}

pub fn options(
    config: &Config,
    stream: &Mapped,
    table: &TableRef,
    layout: &Layout,
    columns: &[Column],
) -> Result<WriteOptions> {
    let mode = mode(config, stream, table, layout)?;
    let schema = layout.table_schema(columns);
    let column = |property: &String| {
        let by_path = columns.iter().find(|column| column.path == std::slice::from_ref(property));
        let by_name =
            || Field::position(&schema.fields, &layout.transforms.apply(property)).map(|at| &schema.fields[at]);
        by_path.map(|column| &column.field).or_else(by_name)
    };
    let key = stream.keys.iter().filter(|_| mode == WriteMode::Upsert).map(|key| {
        column(key).map(|field| field.name.clone()).ok_or_else(|| {
            Error::invalid(format!("the key property `{key}` is not a column")).remedy(
                "name other keys with `__key_properties__` in `stream_maps`, or leave the stream out of `upsert`",
            )
        })
    });
    let clustering = |names: &[String]| -> Vec<String> {
        let fields = names.iter().filter_map(column).filter(|field| can_cluster(field));
        fields.take(4).map(|field| field.name.clone()).collect()
    };
    let by_keys = if config.flag("cluster_on_key_properties") { clustering(&stream.keys) } else { Vec::new() };
    let choices = [clustering(&config.names("clustering_fields")), by_keys];
    let batched_at = Metadata::BatchedAt.name();
    let write_via = match config.text("method").as_deref() {
        Some("storage_write_api") => WriteVia::Storage,
        Some("gcs_stage") => WriteVia::Gcs,
        Some("streaming_insert") => WriteVia::Insert,
        _ => WriteVia::Load,
    };
    let holds_back = write_via == WriteVia::Storage && config.flag("options.storage_write_batch_mode");
    let dedupes = mode == WriteMode::Upsert && config.selects("dedupe_before_upsert", &stream.name);
    Ok(WriteOptions {
        mode,
        key: key.collect::<Result<_>>()?,
        allow_empty: config.flag("overwrite_allow_empty"),
        write_via,
        stream_type: holds_back.then_some(StreamType::Pending),
        partition_by: config.text("partition_granularity").map(|period| format!("{batched_at}:{period}")),
        cluster_by: choices.into_iter().find(|names| !names.is_empty()).unwrap_or_else(|| vec![batched_at.into()]),
        extras: Extras {
            labels: layout.labels(),
            partition_expiry: config
                .number("partition_expiration_days")
                .map(|days| Duration::from_hours(24 * days as u64)),
            newest_by: dedupes.then(|| Metadata::ExtractedAt.name().into()),
            lake_folder: (write_via == WriteVia::Gcs)
                .then(|| format!("target_bigquery/{}/{}", table.dataset, table.table)),
            most_at_once: config.number("options.max_workers"),
        },
        ..WriteOptions::default()
    })
}
