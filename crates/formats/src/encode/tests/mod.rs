//! What we write is read back by other libraries.

mod binary;
mod parquet;
mod text;

use std::{
    io::{self, Read, Write},
    sync::Arc,
};

use arrow::{
    array::{Array, ArrayRef, AsArray, RecordBatch},
    compute::{cast, concat_batches},
    datatypes::{DataType, Decimal128Type, Decimal256Type, Float64Type, Int64Type, i256},
};
use bqferry_model::{ErrorKind, Field, Mode, Result, Schema, Type, arrow_form, samples, text as forms};

use super::{Encoder, FileWriter};

/// A value in a form that every reader's result can be brought to.
#[derive(Debug, PartialEq)]
enum Cell {
    Null,
    /// A boolean, an integer, a scaled decimal, days or microseconds.
    Whole(i256),
    FloatBits(u64),
    Bytes(Vec<u8>),
    /// An array's items, or a record's fields.
    Parts(Vec<Cell>),
}

impl Cell {
    fn whole(value: impl Into<i128>) -> Self {
        Self::Whole(i256::from_i128(value.into()))
    }

    fn of(array: &dyn Array, row: usize) -> Self {
        match array.data_type() {
            _ if array.is_null(row) => Self::Null,
            DataType::Struct(_) => Self::row(array.as_struct().columns(), row),
            DataType::List(_) => {
                let items = array.as_list::<i32>().value(row);
                Self::Parts((0..items.len()).map(|item| Self::of(&items, item)).collect())
            }
            DataType::Utf8 => Self::Bytes(array.as_string::<i32>().value(row).into()),
            DataType::Binary => Self::Bytes(array.as_binary::<i32>().value(row).into()),
            DataType::Float64 => Self::FloatBits(array.as_primitive::<Float64Type>().value(row).to_bits()),
            DataType::Decimal128(..) => Self::whole(array.as_primitive::<Decimal128Type>().value(row)),
            DataType::Decimal256(..) => Self::Whole(array.as_primitive::<Decimal256Type>().value(row)),
            _ => {
                Self::whole(cast(&array.slice(row, 1), &DataType::Int64).unwrap().as_primitive::<Int64Type>().value(0))
            }
        }
    }

    fn row(columns: &[ArrayRef], row: usize) -> Self {
        Self::Parts(columns.iter().map(|column| Self::of(column, row)).collect())
    }

    fn parse(ty: &Type, text: &str) -> Self {
        let text = text.as_bytes();
        match ty {
            Type::Bool => Self::whole(forms::parse_bool(text).unwrap()),
            Type::Int64 => Self::whole(forms::parse_int(text).unwrap()),
            Type::Float64 => Self::FloatBits(str::from_utf8(text).unwrap().parse::<f64>().unwrap().to_bits()),
            Type::Numeric(digits) => Self::whole(forms::parse_numeric(text, *digits).unwrap()),
            Type::BigNumeric(digits) => Self::Whole(forms::parse_bignumeric(text, *digits).unwrap()),
            Type::Date => Self::whole(forms::parse_date(text).unwrap()),
            Type::Time => Self::whole(forms::parse_time(text).unwrap()),
            Type::DateTime => Self::whole(forms::parse_datetime(text).unwrap()),
            Type::Timestamp => Self::whole(forms::parse_timestamp(text).unwrap()),
            Type::Interval => {
                Self::Bytes(forms::to_string(forms::Interval::parse(text).unwrap(), forms::Interval::print).into())
            }
            Type::Bytes(_) => {
                let mut bytes = Vec::new();
                forms::parse_bytes(text, &mut bytes).unwrap();
                Self::Bytes(bytes)
            }
            _ => Self::Bytes(text.into()),
        }
    }
}

fn assert_rows(read: impl IntoIterator<Item = Cell>, batch: &RecordBatch) {
    let read: Vec<Cell> = read.into_iter().collect();
    assert_eq!(read.len(), batch.num_rows());
    for (row, cells) in read.iter().enumerate() {
        assert_eq!(*cells, Cell::row(batch.columns(), row), "row {row} of {:?}", batch.schema());
    }
}

/// The fields inside a STRUCT or a RANGE.
fn inner_fields(ty: &Type) -> Vec<Field> {
    if let Type::Range(of) = ty { arrow_form::range_bounds(*of).into() } else { ty.fields().into() }
}

/// Every type's extremes, and then random tables, sliced.
fn tables() -> impl Iterator<Item = (Schema, RecordBatch)> {
    let sliced = (0..200).map(samples::random).map(|(schema, batch)| {
        let rows = batch.num_rows();
        (schema, batch.slice(rows / 4, rows - rows / 4 - rows / 8))
    });
    [samples::all_types()].into_iter().chain(sliced)
}

fn table(columns: Vec<(Field, ArrayRef)>) -> (Schema, RecordBatch) {
    let (fields, columns) = columns.into_iter().unzip();
    let schema = Schema::new(fields);
    let batch = RecordBatch::try_new(arrow_form::schema(&schema), columns).unwrap();
    (schema, batch)
}

/// Writes the batch in three pieces, one of them empty.
fn write_to<W: Write + Send>(kind: &str, schema: &Schema, batch: &RecordBatch, out: W, memory: usize) -> Result<W> {
    let encoder = Arc::new(Encoder::new(kind.parse()?, schema)?);
    let mut writer = FileWriter::new(encoder.clone(), out, memory)?;
    let (rows, cut) = (batch.num_rows(), batch.num_rows() / 3);
    for part in [batch.slice(0, cut), batch.slice(cut, 0), batch.slice(cut, rows - cut)] {
        writer.append(encoder.encode(&part)?)?;
    }
    writer.finish()
}

fn file(kind: &str, schema: &Schema, batch: &RecordBatch) -> Vec<u8> {
    write_to(kind, schema, batch, Vec::new(), 64 << 20).unwrap()
}

fn gunzip(bytes: &[u8]) -> Vec<u8> {
    let mut plain = Vec::new();
    flate2::read::MultiGzDecoder::new(bytes).read_to_end(&mut plain).unwrap();
    plain
}

#[test]
fn arrow_files_hold_the_batches() {
    for (schema, batch) in tables() {
        let reader = arrow::ipc::reader::FileReader::try_new(io::Cursor::new(file("arrow", &schema, &batch)), None);
        let batches: Vec<_> = reader.unwrap().map(Result::unwrap).collect();
        assert_eq!(concat_batches(&batches[0].schema(), &batches).unwrap(), batch);
    }
}

#[test]
fn compressed_files_hold_the_plain_file() {
    let (schema, _) = samples::all_types();
    for rows in [0, 300] {
        let batch = samples::random_batch(&schema, rows, &mut fastrand::Rng::with_seed(1));
        for format in ["csv", "jsonl", "parquet", "arrow"] {
            let plain = file(format, &schema, &batch);
            assert!(gunzip(&file(&format!("{format}.gz"), &schema, &batch)) == plain, "{format}");
            let zstd = file(&format!("{format}.zst"), &schema, &batch);
            assert!(zstd::decode_all(&zstd[..]).unwrap() == plain, "{format}");
        }
    }
}

#[test]
fn a_closed_pipe_is_recognised_wherever_it_closes() {
    #[derive(Debug)]
    struct ClosesAfter(usize);
    impl Write for ClosesAfter {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.0 = self.0.checked_sub(bytes.len()).ok_or(io::ErrorKind::BrokenPipe)?;
            Ok(bytes.len())
        }
        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    let schema = Schema::new(vec![Field::new("noise", Type::BYTES).with_mode(Mode::Required)]);
    let batch = samples::random_batch(&schema, 60_000, &mut fastrand::Rng::with_seed(1));
    for kind in ["csv", "jsonl.gz", "avro", "parquet", "parquet.zst", "arrow"] {
        let size = file(kind, &schema, &batch).len();
        for room in [0, size / 2, size - 1] {
            let error = write_to(kind, &schema, &batch, ClosesAfter(room), 64 << 20).unwrap_err();
            assert_eq!(error.kind, ErrorKind::OutputClosed, "{kind} after {room} bytes: {error}");
        }
    }
}
