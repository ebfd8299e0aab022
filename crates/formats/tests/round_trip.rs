//! Random tables, with each type's extremes, go through every format and come back the same.

use std::{io::Cursor, sync::Arc};

use arrow::{array::RecordBatch, compute::concat_batches};
use bqferry_formats::{
    FileKind,
    decode::{Decoded, Files, Input, Opened, RowAction, TextOptions},
    encode::{Encoder, FileWriter, JsonDialect, JsonEncoder},
};
use bqferry_model::{Result, Schema, arrow_form, samples};

const SEEDS: u64 = 150;

/// Seed 0 is the table of all types.
fn table(seed: u64) -> (Schema, RecordBatch) {
    if seed == 0 { samples::all_types() } else { samples::random(seed) }
}

fn write(kind: FileKind, schema: &Schema, batch: &RecordBatch) -> Result<Vec<u8>> {
    let encoder = Arc::new(Encoder::new(kind, schema)?);
    let mut writer = FileWriter::new(encoder.clone(), Vec::new(), 1 << 20)?;
    for start in (0..batch.num_rows()).step_by(13) {
        writer.append(encoder.encode(&batch.slice(start, (batch.num_rows() - start).min(13)))?)?;
    }
    writer.finish()
}

fn read(kind: FileKind, bytes: Vec<u8>, known: Option<&Schema>) -> Result<(Schema, RecordBatch)> {
    let open = Box::new(move || Ok(Opened::Stream(Box::new(Cursor::new(bytes.clone())))));
    let input = Input { name: format!("sample.{kind}").into(), kind, open, repeatable: true };
    // By default the reader asks whether rows of NULLs that end a CSV file are a spreadsheet's padding.
    let options = TextOptions { empty_rows: Some(RowAction::Keep), ..TextOptions::default() };
    let mut files = Files::open(vec![input], options, known, &[])?;
    let mut batches = Vec::new();
    while let Some(block) = files.next_block()? {
        let Decoded::Rows(chunk) = block.decode()? else { panic!("no type was guessed") };
        if let Some(reject) = chunk.rejects.first() {
            return Err(reject.into());
        }
        batches.push(chunk.batch);
    }
    let schema = files.schema().clone();
    let batch = concat_batches(&arrow_form::schema(&schema), &batches)?;
    Ok((schema, batch))
}

fn round_trip(kind: &str, seed: u64, known: Option<&Schema>) -> (Schema, RecordBatch) {
    let (schema, batch) = table(seed);
    let parsed = kind.parse().unwrap();
    write(parsed, &schema, &batch)
        .and_then(|bytes| read(parsed, bytes, known))
        .unwrap_or_else(|error| panic!("{kind}, seed {seed}: {error}"))
}

#[test]
fn values_come_back_into_the_same_table() {
    for seed in 0..SEEDS {
        let (schema, batch) = table(seed);
        for kind in ["csv", "tsv.gz", "jsonl", "jsonl.zst", "parquet", "avro", "arrow"] {
            let (read_schema, read) = round_trip(kind, seed, Some(&schema));
            assert_eq!(read.num_rows(), batch.num_rows(), "{kind}, seed {seed}");
            for (field, column) in schema.fields.iter().zip(batch.columns()) {
                match read_schema.index_of(&field.name) {
                    Ok(index) => assert_eq!(read.column(index), column, "{kind}, seed {seed}, {}", field.name),
                    // JSONL names a column only where it has a key.
                    Err(_) => assert_eq!(column.null_count(), column.len(), "{kind}, seed {seed}, {}", field.name),
                }
            }
        }
    }
}

#[test]
fn typed_formats_bring_their_types_along() {
    // A new column takes no parameters, and so may hold the same decimal at another scale.
    let shape = |schema: &Schema| arrow_form::from_arrow(&arrow_form::schema(schema)).unwrap();
    let text = |schema: &Schema, batch: &RecordBatch| {
        let (encoder, mut out) = (JsonEncoder::new(&schema.fields, JsonDialect::File), Vec::new());
        let rows = encoder.bind(batch);
        (0..batch.num_rows()).for_each(|row| rows.write_row(row, &mut out));
        String::from_utf8(out).unwrap()
    };
    for seed in 0..SEEDS {
        let (schema, batch) = table(seed);
        for kind in ["parquet", "parquet.gz", "avro", "avro.zst", "arrow"] {
            let (read_schema, read) = round_trip(kind, seed, None);
            assert_eq!(shape(&read_schema), shape(&schema), "{kind}, seed {seed}");
            assert_eq!(text(&read_schema, &read), text(&schema, &batch), "{kind}, seed {seed}");
        }
    }
}
