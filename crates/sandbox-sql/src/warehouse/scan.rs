//! Reading a table without SQL, and the logical sizes by which reads are billed.

use arrow::array::{Array, AsArray, RecordBatch, StructArray};

use super::{Catalog, TableId, TableKind};
use crate::conform::{adapt, list_items};
use crate::schema::same_name;
use crate::{Error, Field, Result, Rows, Schema, Type, sql};

#[derive(Clone, Debug, Default)]
pub struct Scan {
    pub table: TableId,
    /// Defaults to now.
    pub snapshot: Option<i64>,
    /// Columns or dotted paths; none means all.
    pub fields: Vec<String>,
    /// A SQL predicate; empty means none.
    pub restriction: String,
    /// For tabledata.list, copy and extract jobs, which need no partition filter.
    pub ignore_required_filter: bool,
    /// Leaves out the streaming buffer, as copy and extract jobs do.
    pub settled_only: bool,
}

#[derive(Clone, Debug)]
pub struct Scanned {
    /// In the table's column order.
    pub rows: Rows,
    /// The logical size of the columns read, in the partitions read.
    pub bytes_billed: u64,
}

impl Catalog {
    /// Without a restriction this shares the stored batches, so it costs next to nothing.
    pub fn scan(&self, scan: &Scan) -> Result<Scanned> {
        let table = self.table(&scan.table)?;
        if !matches!(table.kind, TableKind::Table | TableKind::Snapshot) {
            return Err(Error::invalid("request failed: non-table entities cannot be read with the storage API"));
        }
        let time = scan.snapshot.unwrap_or(self.now);
        let all = table.schema_at(time, self.now)?;
        let paths: Vec<_> = scan.fields.iter().map(String::as_str).collect();
        let schema = if paths.is_empty() { all.clone() } else { Schema { fields: select(&all.fields, &paths)? } };
        if !scan.restriction.trim().is_empty() {
            return sql::restricted_scan(self, table, time, schema, &scan.restriction);
        }
        if table.requires_partition_filter() && !scan.ignore_required_filter {
            return Err(table.missing_partition_filter());
        }
        let arrow = schema.arrow();
        let blocks = table.storage.blocks_at(time).filter(|block| !(scan.settled_only && block.is_buffered(self)));
        let batches = blocks.map(|block| adapt(&block.batch, &arrow)).collect::<Result<Vec<_>>>()?;
        let bytes_billed = batches.iter().map(|batch| logical_bytes(&schema.fields, batch)).sum();
        Ok(Scanned { rows: Rows { schema, batches }, bytes_billed })
    }
}

impl super::Table {
    pub(crate) fn missing_partition_filter(&self) -> Error {
        let TableId { project, dataset, table } = &self.id;
        let column = self.partitioning.as_ref().and_then(|partitioning| partitioning.column());
        Error::invalid_query(format!(
            "Cannot query over table '{project}.{dataset}.{table}' without a filter over column(s) '{}' that can be used for partition elimination",
            column.unwrap_or("_PARTITION_LOAD_TIME', '_PARTITIONDATE', '_PARTITIONTIME")
        ))
    }
}

impl Rows {
    /// The size by which BigQuery would bill these rows.
    pub fn logical_bytes(&self) -> u64 {
        self.batches.iter().map(|batch| logical_bytes(&self.schema.fields, batch)).sum()
    }
}

fn select(fields: &[Field], paths: &[&str]) -> Result<Vec<Field>> {
    let split: Vec<_> = paths.iter().map(|path| path.split_once('.').unwrap_or((path, ""))).collect();
    if let Some((name, _)) = split.iter().find(|(name, _)| !fields.iter().any(|field| field.is_named(name))) {
        return Err(Error::invalid(format!("request failed: Query error: Unrecognized name: {name}")));
    }
    let mut selected = Vec::new();
    for field in fields {
        let within: Vec<_> = split.iter().filter(|(name, _)| field.is_named(name)).map(|(_, rest)| *rest).collect();
        if within.contains(&"") {
            selected.push(field.clone());
        } else if !within.is_empty() {
            let record = Type::Struct(select(field.ty.fields(), &within)?);
            let ty = if field.is_repeated() { Type::Array(Box::new(record)) } else { record };
            selected.push(Field { ty, ..field.clone() });
        }
    }
    Ok(selected)
}

/// The size of those of `fields` that `batch` has. NULLs are free.
pub fn logical_bytes(fields: &[Field], batch: &RecordBatch) -> u64 {
    record_bytes(fields, &StructArray::from(batch.clone()))
}

fn record_bytes(fields: &[Field], record: &StructArray) -> u64 {
    let size = |(at, field): (usize, &Field)| {
        let mut places = (at..record.num_columns()).chain(0..at.min(record.num_columns()));
        let at = places.find(|&at| same_name(record.fields()[at].name(), &field.name))?;
        Some(column_bytes(&field.ty, record.column(at)))
    };
    fields.iter().enumerate().filter_map(size).sum()
}

fn column_bytes(ty: &Type, column: &dyn Array) -> u64 {
    let count = (column.len() - column.null_count()) as u64;
    let span = |offsets: &[i32]| (offsets[offsets.len() - 1] - offsets[0]) as u64;
    match ty {
        Type::Bool => count,
        Type::Int64 | Type::Float64 | Type::Date | Type::Time | Type::Datetime | Type::Timestamp => 8 * count,
        Type::Numeric | Type::Interval | Type::Range(_) => 16 * count,
        Type::BigNumeric => 32 * count,
        Type::String | Type::Json => 2 * count + span(column.as_string::<i32>().value_offsets()),
        Type::Bytes => 2 * count + span(column.as_binary::<i32>().value_offsets()),
        Type::Geography => {
            let vertices = column.as_string::<i32>().iter().flatten().map(|wkt| wkt.matches(',').count() as u64 + 1);
            16 * count + 24 * vertices.sum::<u64>()
        }
        Type::Array(element) => column_bytes(element, &list_items(column.as_list())),
        Type::Struct(fields) => record_bytes(fields, column.as_struct()),
    }
}
