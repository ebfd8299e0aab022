mod conform;
mod csv;
mod fuzz;
mod json;
mod replies;
mod typed;

use std::{io::Cursor, sync::Arc};

use arrow::{array::RecordBatch, compute::concat_batches};
use bqferry_model::{Field, Mode, Reject, Result, Schema, Type, arrow_form, samples};
use clap::Parser;

use super::*;
use crate::{
    FileKind,
    encode::{Encoder, FileWriter, cell_text},
};

#[derive(Debug)]
struct Table {
    schema: Schema,
    batch: RecordBatch,
    lines: Vec<u64>,
    rejects: Vec<Reject>,
    notes: Vec<String>,
    widened: bool,
}

impl Table {
    fn columns(&self) -> String {
        describe(&self.schema.fields)
    }

    fn rows(&self) -> Vec<String> {
        rows(&self.schema, &self.batch)
    }

    /// The line and column of each reject.
    fn refused(&self) -> Vec<(u64, &str)> {
        self.rejects.iter().map(|reject| (reject.position.number, reject.column.as_deref().unwrap_or(""))).collect()
    }
}

fn describe(fields: &[Field]) -> String {
    let one = |field: &Field| match field.ty.fields() {
        [] => format!("{} {}", field.name, field.type_text()),
        children => format!("{} {}({})", field.name, field.type_text(), describe(children)),
    };
    fields.iter().map(one).collect::<Vec<_>>().join(", ")
}

/// Cells between bars, with `-` for NULL.
fn rows(schema: &Schema, batch: &RecordBatch) -> Vec<String> {
    let row = |row| {
        let cells = schema.fields.iter().zip(batch.columns()).map(|(field, array)| cell_text(field, array, row));
        cells.map(|cell| cell.unwrap_or("-".into())).collect::<Vec<_>>().join("|")
    };
    (0..batch.num_rows()).map(row).collect()
}

fn schema<const N: usize>(fields: [(&str, Type); N]) -> Schema {
    Schema::new(fields.map(|(name, ty)| Field::new(name, ty)).into())
}

fn repeated(name: &str, ty: Type) -> Field {
    Field::new(name, ty).with_mode(Mode::Repeated)
}

/// As a pipe gives it: once.
fn input(name: &str, bytes: impl AsRef<[u8]>) -> Input {
    let mut bytes = Some(bytes.as_ref().to_vec());
    let open = move || Ok(Opened::Stream(Box::new(Cursor::new(bytes.take().expect("opened only once")))));
    Input { name: name.into(), kind: FileKind::of_name(name).unwrap(), open: Box::new(open), repeatable: false }
}

fn read_all(inputs: Vec<Input>, options: &str, known: Option<&Schema>, select: &[String]) -> Result<Table> {
    #[derive(Parser)]
    struct Command {
        #[command(flatten)]
        options: TextOptions,
    }
    let options = Command::parse_from(["copy"].into_iter().chain(options.split_whitespace())).options;
    let mut files = Files::open(inputs, options, known, select)?;
    let (mut chunks, mut widened) = (Vec::new(), false);
    while let Some(block) = files.next_block()? {
        match block.decode()? {
            Decoded::Rows(chunk) => chunks.push(chunk),
            Decoded::Misfit => {
                assert!(!std::mem::replace(&mut widened, true), "a misfit after widening");
                files.widen()?;
                chunks.clear();
            }
        }
    }
    let form = arrow_form::schema(files.schema());
    assert!(chunks.iter().all(|chunk| chunk.batch.schema() == form));
    Ok(Table {
        schema: files.schema().clone(),
        batch: concat_batches(&form, chunks.iter().map(|chunk| &chunk.batch))?,
        lines: chunks.iter().flat_map(|chunk| (0..chunk.rows()).map(|row| chunk.positions.of(row).number)).collect(),
        rejects: chunks.into_iter().flat_map(|chunk| chunk.rejects).collect(),
        notes: files.notes(),
        widened,
    })
}

fn read(name: &str, bytes: impl AsRef<[u8]>, options: &str, known: Option<&Schema>) -> Result<Table> {
    read_all(vec![input(name, bytes)], options, known, &[])
}

fn write(name: &str, schema: &Schema, batch: &RecordBatch) -> Vec<u8> {
    let encoder = Arc::new(Encoder::new(FileKind::of_name(name).unwrap(), schema).unwrap());
    let mut writer = FileWriter::new(encoder.clone(), Vec::new(), 64 << 20).unwrap();
    writer.append(encoder.encode(batch).unwrap()).unwrap();
    writer.finish().unwrap()
}

#[test]
fn what_we_write_reads_back_in_every_format() {
    for (seed, (schema, batch)) in [samples::all_types()].into_iter().chain((1..40).map(samples::random)).enumerate() {
        for name in ["t.csv", "t.tsv.gz", "t.jsonl.zst", "t.parquet", "t.avro", "t.arrow"] {
            let table = read(name, write(name, &schema, &batch), "--empty-rows keep", Some(&schema));
            let table = table.unwrap_or_else(|error| panic!("{name}, seed {seed}: {error}"));
            assert_eq!(table.rejects, [], "{name}, seed {seed}");
            if !name.contains("jsonl") || table.schema == schema {
                assert_eq!(table.schema, schema, "{name}, seed {seed}");
                assert_eq!(table.rows(), rows(&schema, &batch), "{name}, seed {seed}");
            }
        }
    }
}

#[test]
fn files_unite_by_name_and_select_orders_the_columns() {
    let ids = schema([("ID", Type::Int64)]);
    let typed = write("c.parquet", &ids, &read("x.csv", "id\n4\n", "", Some(&ids)).unwrap().batch);
    let inputs = || {
        let json = r#"{"id":3,"late":true}"#;
        vec![
            input("a.csv", "Id,n\n1,5\n"),
            input("b.csv", "N;id\n0.5;2\n"),
            input("c.jsonl", json),
            input("d.parquet", &typed),
        ]
    };
    let table = read_all(inputs(), "", None, &[]).unwrap();
    assert_eq!(table.columns(), "ID INT64, n NUMERIC, late BOOL");
    assert_eq!(table.rows(), ["1|5|-", "2|0.5|-", "3|-|true", "4|-|-"]);
    let selected = read_all(inputs(), "", None, &["late".into(), "N".into()]).unwrap();
    assert_eq!(selected.rows(), ["-|5", "-|0.5", "true|-", "-|-"]);
    let missing = read_all(inputs(), "", None, &["nope".into()]).unwrap_err();
    assert_eq!(missing.message, "there is no column `nope`");
}

#[test]
fn gzip_members_follow_each_other_and_a_cut_one_is_an_error() {
    let member = |text: &str| {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        std::io::Write::write_all(&mut encoder, text.as_bytes()).unwrap();
        encoder.finish().unwrap()
    };
    let bytes = [member("a\n1\n"), member("2\n")].concat();
    assert_eq!(read("t.csv.gz", &bytes, "", None).unwrap().rows(), ["1", "2"]);
    assert!(
        read("t.csv.gz", &bytes[..bytes.len() - 6], "", None).unwrap_err().message.contains("cannot read t.csv.gz")
    );
    assert!(read("t.csv", &bytes, "", None).unwrap_err().message.contains("compressed with gzip"));
}
