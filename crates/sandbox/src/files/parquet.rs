//! Parquet files. Like the service, these ignore and omit Arrow's own schema in the footer.

use super::columns::{Decoded, Source};
use super::{BATCH_ROWS, unreadable};
use crate::error::{Error, Result};
use crate::rest::choice;
use crate::settings::Settings;
use arrow::array::RecordBatch;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field as ArrowField, Schema as ArrowSchema, TimeUnit};
use bqferry_sandbox_sql::{Field, Rows, Type};
use bytes::Bytes;
use parquet::arrow::arrow_reader::{ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::arrow::arrow_writer::{ArrowWriter, ArrowWriterOptions};
use parquet::basic::{Compression, Type as Physical};
use parquet::file::properties::WriterProperties;
use serde_json::Value as Json;
use std::sync::Arc;

pub fn read(config: &Json, sources: &[Bytes]) -> Result<Decoded> {
    let (mut schema, mut has_int96, mut batches) = (None, false, Vec::new());
    for file in sources {
        let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
        let builder =
            ParquetRecordBatchReaderBuilder::try_new_with_options(file.clone(), options).map_err(unreadable)?;
        if schema.get_or_insert_with(|| builder.schema().clone()).fields() != builder.schema().fields() {
            return Err(unreadable("The Parquet files do not have identical schemas"));
        }
        has_int96 |= builder.parquet_schema().columns().iter().any(|column| column.physical_type() == Physical::INT96);
        for batch in builder.with_batch_size(BATCH_ROWS).build().map_err(unreadable)? {
            batches.push(batch.map_err(unreadable)?);
        }
    }
    let source = Source::Parquet { list_inference: config["parquetOptions"]["enableListInference"] == true, has_int96 };
    Ok(Decoded { source, schema: schema.ok_or_else(|| unreadable("There is no file"))?, batches })
}

pub fn write(config: &Json, rows: &Rows, settings: Settings) -> Result<Vec<u8>> {
    let compression = match choice(config, "compression", &["NONE", "SNAPPY", "GZIP", "ZSTD"])? {
        "NONE" => Compression::UNCOMPRESSED,
        "SNAPPY" => Compression::SNAPPY,
        "GZIP" => Compression::GZIP(Default::default()),
        _ => Compression::ZSTD(Default::default()),
    };
    let fields = rows.schema.fields.iter().map(|field| extracted(field, settings)).collect::<Result<Vec<_>>>()?;
    let schema = Arc::new(ArrowSchema::new(fields));
    let properties = WriterProperties::builder().set_compression(compression).build();
    let options = ArrowWriterOptions::new().with_properties(properties).with_skip_arrow_metadata(true);
    let mut writer = ArrowWriter::try_new_with_options(Vec::new(), schema.clone(), options).map_err(Error::invalid)?;
    for batch in &rows.batches {
        let columns =
            batch.columns().iter().zip(schema.fields()).map(|(column, field)| cast(column, field.data_type()));
        writer
            .write(&RecordBatch::try_new(schema.clone(), columns.collect::<Result<_, _>>()?)?)
            .map_err(Error::invalid)?;
    }
    writer.into_inner().map_err(Error::invalid)
}

/// JSON becomes a plain string, and TIMESTAMP looks like DATETIME.
fn extracted(field: &Field, settings: Settings) -> Result<ArrowField> {
    let stored = field.arrow();
    let element = match (field.ty.element(), stored.data_type()) {
        (Type::Timestamp, _) => DataType::Timestamp(TimeUnit::Microsecond, None),
        (Type::Float64, _) if settings.parquet_extract_float32 => DataType::Float32,
        (Type::Struct(members), _) => {
            DataType::Struct(members.iter().map(|member| extracted(member, settings)).collect::<Result<_>>()?)
        }
        (ty @ (Type::Interval | Type::Range(_)), _) => {
            return Err(Error::invalid(format!(
                "Field {} has type {ty}, which cannot be exported to Parquet",
                field.name
            )));
        }
        (_, DataType::List(item)) => item.data_type().clone(),
        (_, scalar) => scalar.clone(),
    };
    let data_type = if field.is_repeated() {
        DataType::List(Arc::new(ArrowField::new("element", element, false)))
    } else {
        element
    };
    Ok(ArrowField::new(&field.name, data_type, stored.is_nullable()))
}
