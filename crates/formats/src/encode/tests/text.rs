use arrow::array::{Float64Array, StringArray};
use serde_json::value::RawValue;

use super::*;
use crate::{
    Format,
    encode::{JsonDialect, JsonEncoder, LoadEncoder, cell_text, column_text},
};

fn json_record(fields: &[Field], json: &str, dialect: JsonDialect) -> Cell {
    let mut members: std::collections::HashMap<String, &RawValue> = serde_json::from_str(json).unwrap();
    let cell = |field: &Field| match members.remove(&field.name) {
        Some(value) => json_field(field, value.get(), dialect),
        None => Cell::Null,
    };
    let cells = fields.iter().map(cell).collect();
    assert!(members.is_empty());
    Cell::Parts(cells)
}

fn json_field(field: &Field, json: &str, dialect: JsonDialect) -> Cell {
    let single = |json: &str| match &field.ty {
        Type::Json if dialect != JsonDialect::InsertAll => Cell::Bytes(json.into()),
        _ if json == "null" => Cell::Null,
        Type::Struct(_) | Type::Range(_) => json_record(&inner_fields(&field.ty), json, dialect),
        ty => Cell::parse(ty, &serde_json::from_str::<String>(json).unwrap_or(json.into())),
    };
    match field.mode {
        Mode::Repeated => {
            let items: Vec<&RawValue> = serde_json::from_str(json).unwrap();
            Cell::Parts(items.iter().map(|item| single(item.get())).collect())
        }
        _ => single(json),
    }
}

fn json_lines(schema: &Schema, bytes: &[u8], dialect: JsonDialect) -> Vec<Cell> {
    str::from_utf8(bytes).unwrap().lines().map(|line| json_record(&schema.fields, line, dialect)).collect()
}

fn json_rows(schema: &Schema, batch: &RecordBatch, dialect: JsonDialect) -> String {
    let (encoder, mut out) = (JsonEncoder::new(&schema.fields, dialect), Vec::new());
    let rows = encoder.bind(batch);
    for row in 0..batch.num_rows() {
        rows.write_row(row, &mut out);
        out.push(b'\n');
    }
    String::from_utf8(out).unwrap()
}

/// Some columns of the table of all types, in one row.
fn extremes(names: &[&str], row: usize) -> (Schema, RecordBatch) {
    let (schema, batch) = samples::all_types();
    let column = |name: &&str| {
        let index = schema.index_of(&format!("{name}_value")).unwrap();
        (Field::new(*name, schema.fields[index].ty.clone()), batch.column(index).slice(row, 1))
    };
    table(names.iter().map(column).collect())
}

fn texts(name: &str, ty: Type, values: &[Option<&str>]) -> (Schema, RecordBatch) {
    table(vec![(Field::new(name, ty), Arc::new(StringArray::from(values.to_vec())))])
}

fn text_file(kind: &str, (schema, batch): &(Schema, RecordBatch)) -> String {
    String::from_utf8(file(kind, schema, batch)).unwrap()
}

#[test]
fn json_holds_every_value_in_every_dialect() {
    for (schema, batch) in tables() {
        assert_rows(json_lines(&schema, &file("jsonl", &schema, &batch), JsonDialect::File), &batch);
        for dialect in [JsonDialect::Load, JsonDialect::InsertAll] {
            assert_rows(json_lines(&schema, json_rows(&schema, &batch, dialect).as_bytes(), dialect), &batch);
        }
    }
}

#[test]
fn dialects_spell_the_extremes_as_their_readers_want() {
    const BIG: &str = "578960446186580977117854925043439539266.34992332820282019728792003956564819967";
    let (schema, batch) = extremes(&["int64", "bignumeric", "timestamp", "interval", "json", "range_date"], 1);
    let spelled = |int: &str, big: &str, interval: &str, json: &str| {
        format!(r#"{{"int64":{int},"bignumeric":{big},"timestamp":"9999-12-31T23:59:59.999999Z","#)
            + &format!(r#""interval":"{interval}","json":{json},"range_date":{{"start":null,"end":"1970-01-01"}}}}"#)
            + "\n"
    };
    let (int, canonical, iso) =
        (i64::MAX.to_string(), "-10000-0 -3660000 -87840000:0:0", "P-10000Y0M-3660000DT-87840000H0M0S");
    let (quoted_int, quoted_big) = (format!("\"{int}\""), format!("\"{BIG}\""));
    let row = |dialect| json_rows(&schema, &batch, dialect);
    assert_eq!(row(JsonDialect::File), spelled(&int, BIG, canonical, "{}"));
    assert_eq!(row(JsonDialect::Load), spelled(&quoted_int, &quoted_big, iso, "{}"));
    assert_eq!(row(JsonDialect::InsertAll), spelled(&quoted_int, &quoted_big, canonical, "\"{}\""));

    let floats = Float64Array::from(vec![Some(f64::NAN), Some(f64::INFINITY), Some(f64::NEG_INFINITY), None]);
    let (schema, batch) = table(vec![(Field::new("x", Type::Float64), Arc::new(floats))]);
    let row = |dialect| json_rows(&schema, &batch, dialect).replace('\n', " ");
    assert_eq!(row(JsonDialect::File), r#"{"x":"NaN"} {"x":"Infinity"} {"x":"-Infinity"} {"x":null} "#);
    assert_eq!(row(JsonDialect::Load), r#"{"x":"nan"} {"x":"+inf"} {"x":"-inf"} {} "#);
    assert_eq!(row(JsonDialect::InsertAll), r#"{"x":"nan"} {"x":"+inf"} {"x":"-inf"} {"x":null} "#);
}

#[test]
fn a_json_column_stays_on_its_line_and_keeps_both_nulls() {
    let documents = texts("doc", Type::Json, &[Some("{\r\n \"a\": \"b\\n\"\n}"), Some("null"), None]);
    assert_eq!(text_file("jsonl", &documents), "{\"doc\":{ \"a\": \"b\\n\"}}\n{\"doc\":null}\n{}\n");
}

#[test]
fn loads_fall_back_to_gzipped_json_where_avro_cannot_serve() {
    let format = |name, ty| {
        let nested = Field::new("outer", Type::Struct(vec![Field::new(name, ty)]));
        LoadEncoder::new(&Schema::new(vec![nested])).format()
    };
    assert_eq!(format("a", Type::Json), Format::Avro);
    assert_eq!(format("a b", Type::Json), Format::Jsonl);
    assert_eq!(format("a", Type::Interval), Format::Jsonl);

    let (schema, batch) = samples::all_types();
    let encoder = LoadEncoder::new(&schema);
    let halves = [batch.slice(0, 5), batch.slice(5, batch.num_rows() - 5)].map(|half| encoder.encode(&half).unwrap());
    let upload = [&encoder.header()[..], &halves[0], &halves[1]].concat();
    assert_rows(json_lines(&schema, &gunzip(&upload), JsonDialect::Load), &batch);
}

#[test]
fn csv_quotes_only_what_could_be_misread() {
    let values = ["", "NULL", "na", "NAN", "two\nlines", " a", "a ", "a b", "a,b", "a\tb", "say \"hi\"", "\r"];
    let values: Vec<_> = [None].into_iter().chain(values.map(Some)).collect();
    let notes = texts("note", Type::STRING, &values);
    let expected = |comma, tab| {
        format!("note\n\n\"\"\n\"NULL\"\n\"na\"\nNAN\n\"two\nlines\"\n\" a\"\n\"a \"\na b\n{comma}\n{tab}\n")
            + "\"say \"\"hi\"\"\"\n\"\r\"\n"
    };
    assert_eq!(text_file("csv", &notes), expected("\"a,b\"", "a\tb"));
    assert_eq!(text_file("tsv", &notes), expected("a,b", "\"a\tb\""));
    assert_eq!(
        text_file("csv", &extremes(&["bool", "bytes", "numeric", "datetime", "range_date"], 0)),
        "bool,bytes,numeric,datetime,range_date\n\
         true,\"\",-99999999999999999999999999999.999999999,0001-01-01T00:00:00,\"[0001-01-01, 9999-12-31)\"\n"
    );
}

#[test]
fn csv_fields_are_the_texts_of_the_cells() {
    for (schema, batch) in tables() {
        let bytes = file("csv", &schema, &batch);
        let mut reader = csv::Reader::from_reader(&bytes[..]);
        assert!(reader.headers().unwrap().iter().eq(schema.fields.iter().map(|field| &field.name)));
        let columns: Vec<_> = schema.fields.iter().zip(batch.columns()).map(|(f, a)| column_text(f, a)).collect();
        let read: Vec<Vec<String>> = reader.deserialize().map(Result::unwrap).collect();
        // This reader skips blank lines.
        let rows = (0..batch.num_rows()).filter(|&row| columns.len() > 1 || columns[0].is_valid(row));
        let texts: Vec<Vec<_>> = rows.map(|row| columns.iter().map(|column| column.value(row)).collect()).collect();
        assert_eq!(read, texts);
    }
}

#[test]
fn the_text_of_a_cell_holds_its_value() {
    for (schema, batch) in tables() {
        let cell = |field: &Field, array: &ArrayRef, row| match (cell_text(field, array, row), &field.ty) {
            (None, _) => Cell::Null,
            (Some(text), ty) if field.mode == Mode::Repeated || matches!(ty, Type::Struct(_)) => {
                json_field(field, &text, JsonDialect::File)
            }
            (Some(text), Type::Range(of)) => {
                let parse = |bound| Cell::parse(&of.element(), str::from_utf8(bound).unwrap());
                Cell::Parts(forms::split_range(text.as_bytes()).unwrap().map(|b| b.map_or(Cell::Null, parse)).into())
            }
            (Some(text), ty) => Cell::parse(ty, &text),
        };
        let row = |row| Cell::Parts(schema.fields.iter().zip(batch.columns()).map(|(f, a)| cell(f, a, row)).collect());
        assert_rows((0..batch.num_rows()).map(row), &batch);
    }
}
