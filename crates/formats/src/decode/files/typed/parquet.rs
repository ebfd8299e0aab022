//! Parquet, a batch at a time, so that memory does not follow the size of a row group.

use std::{
    fs::File,
    sync::{Arc, atomic::Ordering},
};

use arrow::datatypes::{DataType, Field, Fields, Schema, TimeUnit};
use bqferry_model::{Error, Result, Type};
use parquet::{
    arrow::{
        ProjectionMask,
        arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder},
    },
    basic::{ConvertedType, LogicalType, Type as Physical},
    column::reader::get_typed_column_reader,
    data_type::Int96Type,
    file::{
        metadata::RowGroupMetaData,
        reader::{FileReader, SerializedFileReader},
    },
};

use super::{PART_BYTES, Part, Parts, Select, damaged, map_children, marked, marked_uuid};
use crate::decode::files::input::Progress;

const MOST_ROWS: usize = 16 << 10;

pub fn open(file: File, select: Select, progress: Progress) -> Result<(Schema, Parts)> {
    let mut metadata = ArrowReaderMetadata::load(&file, ArrowReaderOptions::new()).map_err(damaged)?;
    let leaves = metadata.parquet_schema().columns().to_vec();
    let int96 = (0..leaves.len())
        .map(|leaf| (leaves[leaf].physical_type() == Physical::INT96).then(|| int96_unit(&file, leaf)).transpose());
    let int96 = int96.collect::<Result<Vec<_>>>()?;
    if int96.iter().any(Option::is_some) {
        // INT96 holds an instant, although it does not say so.
        let instants = map_leaves(metadata.schema().fields(), &mut 0, &|leaf, field| match int96[leaf] {
            Some(unit) => field.with_data_type(DataType::Timestamp(unit, Some("UTC".into()))),
            None => field,
        });
        let options = ArrowReaderOptions::new().with_schema(Arc::new(Schema::new(instants)));
        metadata = ArrowReaderMetadata::try_new(metadata.metadata().clone(), options).map_err(damaged)?;
    }
    let schema = Schema::new(map_leaves(metadata.schema().fields(), &mut 0, &|leaf, field| match (
        leaves[leaf].logical_type_ref(),
        leaves[leaf].converted_type(),
    ) {
        (Some(LogicalType::Json), _) | (_, ConvertedType::JSON) => marked(field, &Type::Json),
        (Some(LogicalType::Uuid), _) => marked_uuid(field),
        _ => field,
    }));

    let columns = ProjectionMask::roots(metadata.parquet_schema(), select(&schema));
    let groups = metadata.metadata().row_groups();
    let batch_rows = (PART_BYTES / groups.iter().map(row_bytes).max().unwrap_or(1)).clamp(1, MOST_ROWS);
    let rows = metadata.metadata().file_metadata().num_rows().max(1) as f64;
    let stored_per_row = file.metadata().map_or(0, |metadata| metadata.len()) as f64 / rows;
    let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(file, metadata);
    let reader = builder.with_projection(columns).with_batch_size(batch_rows).build().map_err(damaged)?;
    let parts = reader.map(move |batch| {
        let part = Part::ready(batch.map_err(damaged)?);
        progress.fetch_add((part.rows as f64 * stored_per_row) as u64, Ordering::Relaxed);
        Ok(part)
    });
    Ok((schema, Box::new(parts)))
}

/// About how large a row is when decoded. The stored size says little where dictionaries or runs are used.
fn row_bytes(group: &RowGroupMetaData) -> usize {
    let column_bytes = group.columns().iter().map(|column| {
        let bytes = column.unencoded_byte_array_data_bytes().unwrap_or(column.uncompressed_size());
        bytes.max(column.num_values().saturating_mul(8))
    });
    (column_bytes.fold(0, i64::saturating_add) / group.num_rows().max(1)).max(1) as usize
}

/// Replaces each scalar field, which it counts as Parquet counts its columns.
fn map_leaves(fields: &Fields, next: &mut usize, replace: &dyn Fn(usize, Field) -> Field) -> Fields {
    fn visit(field: &Field, next: &mut usize, replace: &dyn Fn(usize, Field) -> Field) -> Field {
        if let Some(nested) = map_children(field.data_type(), |child| visit(child, next, replace)) {
            return field.clone().with_data_type(nested);
        }
        *next += 1;
        replace(*next - 1, field.clone())
    }
    fields.iter().map(|field| visit(field, next, replace)).collect()
}

/// The unit that holds every value of an INT96 column. The library would cut nanoseconds off in the one,
/// and wrap around outside the years 1677 to 2262 in the other.
fn int96_unit(file: &File, leaf: usize) -> Result<TimeUnit> {
    let reader = SerializedFileReader::new(file.try_clone().map_err(damaged)?).map_err(damaged)?;
    let (mut has_nanos, mut is_far) = (false, false);
    for group in 0..reader.num_row_groups() {
        let column = reader.get_row_group(group).and_then(|group| group.get_column_reader(leaf)).map_err(damaged)?;
        let mut column = get_typed_column_reader::<Int96Type>(column);
        loop {
            let (mut definitions, mut repetitions, mut values) = (Vec::new(), Vec::new(), Vec::new());
            let read = column.read_records(MOST_ROWS, Some(&mut definitions), Some(&mut repetitions), &mut values);
            if read.map_err(damaged)?.0 == 0 {
                break;
            }
            has_nanos |= values.iter().any(|value| value.to_nanos() != value.to_micros().wrapping_mul(1000));
            is_far |= values.iter().any(|value| value.to_micros().checked_mul(1000).is_none());
        }
    }
    if has_nanos && is_far {
        let path = reader.metadata().file_metadata().schema_descr().column(leaf).path().string();
        return Err(Error::invalid(format!("column `{path}` holds nanoseconds, and BigQuery keeps microseconds"))
            .remedy("round them where the file is written"));
    }
    Ok(if has_nanos { TimeUnit::Nanosecond } else { TimeUnit::Microsecond })
}
