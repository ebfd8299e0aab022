use bqferry_model::{Positions, Unit, samples, text};
use clap::Parser;

use super::*;
use crate::encode::cell_text;

fn options(line: &str) -> ColumnOptions {
    #[derive(Parser)]
    struct Command {
        #[command(flatten)]
        options: ColumnOptions,
    }
    Command::parse_from(["copy"].into_iter().chain(line.split_whitespace())).options
}

fn chunk(batch: RecordBatch) -> Chunk {
    Chunk::new(batch, Positions::counting("t".into(), Unit::Row, 1))
}

/// Each column is `NAME=TYPE`, and each row is cells between bars with `-` for NULL.
fn table(columns: &str, rows: &[&str]) -> (Schema, Chunk) {
    let rules: Vec<Rule<Cast>> = columns.split(' ').map(|column| column.parse().unwrap()).collect();
    let column = |(index, rule): (usize, &Rule<Cast>)| {
        let cells = rows.iter().map(|row| row.split('|').nth(index).filter(|&cell| cell != "-"));
        (rule.column.clone(), Arc::new(arrow::array::StringArray::from_iter(cells)) as ArrayRef, true)
    };
    let texts = RecordBatch::try_from_iter_with_nullable(rules.iter().enumerate().map(column)).unwrap();
    let schema = Schema::new(rules.iter().map(|rule| rule.to.of(&Field::new(&rule.column, Type::STRING))).collect());
    let typed = Conformer::new(&texts.schema(), &schema).unwrap().apply(chunk(texts)).unwrap();
    assert_eq!(typed.rejects, []);
    (schema, typed)
}

fn rows(schema: &Schema, chunk: &Chunk) -> Vec<String> {
    let row = |row| {
        let cells = schema.fields.iter().zip(chunk.batch.columns()).map(|(field, array)| cell_text(field, array, row));
        cells.map(|cell| cell.unwrap_or("-".into())).collect::<Vec<_>>().join("|")
    };
    (0..chunk.rows()).map(row).collect()
}

/// The result's columns, its rows, and the numbers of the rows refused.
fn apply(line: &str, (schema, chunk): (Schema, Chunk)) -> (String, Vec<String>, Vec<u64>) {
    let columns = Columns::new(&options(line), &schema).unwrap();
    let chunk = columns.apply(chunk).unwrap();
    assert_eq!(chunk.batch.schema(), arrow_form::schema(columns.schema()));
    let names: Vec<_> = columns.schema().fields.iter().map(|f| format!("{}={}", f.name, f.type_text())).collect();
    (
        names.join(" "),
        rows(columns.schema(), &chunk),
        chunk.rejects.iter().map(|reject| reject.position.number).collect(),
    )
}

#[test]
fn a_value_that_does_not_fit_its_cast_refuses_the_row() {
    let input = table("a=STRING b=NUMERIC", &["1|0.5", "x|1", "3|0.125", "-|-"]);
    let (columns, rows, refused) = apply("--cast A=int64 --cast b=NUMERIC(3,2) --rename a=b --rename b=a", input);
    assert_eq!(columns, "b=INT64 a=NUMERIC(3, 2)");
    assert_eq!((rows, refused), (vec!["1|0.5".into(), "-|-".into()], vec![2, 3]));
}

#[test]
fn masks_hide_values_and_keep_nulls() {
    let input =
        table("a=STRING b=INT64 c=DATE d=STRING e=ARRAY<INT64>", &["abc|123456|2024-05-06|x|[12]", "-|12|-|-|[]"]);
    let (columns, rows, _) =
        apply("--mask a=hash --mask b=last:2 --mask c=blank --mask d=value:no --mask e=last:1", input);
    assert_eq!(columns, "a=STRING b=STRING c=DATE d=STRING e=ARRAY<STRING>");
    let abc = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
    assert_eq!(rows, [format!(r#"{abc}|****56|1970-01-01|no|["*2"]"#), "-|**|-|-|[]".into()]);
}

#[test]
fn every_type_takes_every_mask_and_a_zone() {
    for (schema, batch) in [samples::all_types()].into_iter().chain((1..30).map(samples::random)) {
        for mask in [Mask::Null, Mask::Blank, Mask::Hash, Mask::Last(0)] {
            let rules = schema.fields.iter().map(|field| Rule::new(&field.name, mask.clone())).collect();
            let columns = Columns::new(&ColumnOptions { mask: rules, ..ColumnOptions::default() }, &schema).unwrap();
            let masked = columns.apply(chunk(batch.clone())).unwrap();
            assert_eq!(masked.rows(), batch.num_rows());
            let shown = rows(columns.schema(), &masked).concat();
            assert!(mask != Mask::Null || shown.chars().all(|c| "-|[]".contains(c)), "{shown}");
        }
        let columns = Columns::new(&options("--time-zone UTC"), &schema).unwrap();
        assert!(!columns.schema().any(|field| matches!(field.ty, Type::DateTime | Type::Range(RangeOf::DateTime))));
        let zoned = columns.apply(chunk(batch.clone())).unwrap();
        let without_zones = |rows: Vec<String>| rows.concat().replace('Z', "");
        assert_eq!(without_zones(rows(columns.schema(), &zoned)), without_zones(rows(&schema, &chunk(batch))));
    }
}

#[test]
fn skipped_and_repeated_times_have_the_offset_from_before_the_change() {
    for (zone, local, utc) in [
        ("America/New_York", "2024-03-10T02:30:00", "2024-03-10T07:30:00Z"),
        ("America/New_York", "2024-11-03T01:30:00", "2024-11-03T05:30:00Z"),
        ("Australia/Lord_Howe", "2024-10-06T02:15:00", "2024-10-05T15:45:00Z"),
        ("Pacific/Apia", "2011-12-30T23:00:00", "2011-12-31T09:00:00Z"),
        ("+05:30", "1969-12-31T23:59:59.999999", "1969-12-31T18:29:59.999999Z"),
    ] {
        let local = text::parse_datetime(local.as_bytes()).unwrap();
        assert_eq!(text::to_string(zone.parse::<Zone>().unwrap().to_utc(local), text::print_timestamp), utc);
    }
}

#[test]
fn a_zone_applies_to_whatever_becomes_a_timestamp() {
    let input = table(
        "a=DATETIME b=STRING c=DATE d=DATETIME",
        &[
            "2024-01-01 00:00:00|2024-01-01 00:00:00|2024-01-01|2024-01-01 00:00:00",
            "-|2024-01-01T00:00:00Z|-|-",
            "9999-12-31 23:00:00|-|-|-",
            "-|9999-12-31 23:00:00|-|-",
        ],
    );
    let (columns, rows, refused) =
        apply("--time-zone -03:00 --cast b=TIMESTAMP --cast c=TIMESTAMP --cast d=DATETIME", input);
    assert_eq!(columns, "a=TIMESTAMP b=TIMESTAMP c=TIMESTAMP d=DATETIME");
    assert_eq!(rows, ["2024-01-01T03:00:00Z|".repeat(3) + "2024-01-01T00:00:00", "-|2024-01-01T00:00:00Z|-|-".into()]);
    assert_eq!(refused, [3, 4]);
}

#[test]
fn rules_reach_into_records() {
    let (texts, chunk) = table("who=JSON", &[r#"[{"name":"Ada","age":36}]"#]);
    let person = Type::Struct(vec![Field::new("name", Type::STRING), Field::new("age", Type::Int64)]);
    let schema = Schema::new(vec![Field::new("who", person).with_mode(Mode::Repeated)]);
    let chunk = Conformer::new(&arrow_form::schema(&texts), &schema).unwrap().apply(chunk).unwrap();
    let (_, rows, _) = apply("--mask who.name=blank --rename who.age=years --cast who.age=STRING", (schema, chunk));
    assert_eq!(rows, [r#"[{"name":"","years":"36"}]"#]);
}

#[test]
fn mistakes_are_refused_before_any_row() {
    let (schema, _) = table("a=INT64 b=DATE", &[]);
    for (line, message) in [
        ("--mask c=null", "--mask: there is no column `c`"),
        ("--mask a.x=null", "--mask: `a.x` goes into `a`, which is INT64"),
        ("--mask a.x?=null", "--mask: `a.x` goes into `a`, which is INT64"),
        ("--mask a=value:x", "--mask a: `x` is not"),
        ("--rename a=B", "`B` and `b` would be the same column"),
        ("--cast b=BOOL", "DATE does not convert to BOOL"),
        ("--cast a=STRING --cast A=BOOL", "named twice"),
        ("--cast a=STRING --mask a=hash", "both cast and masked"),
    ] {
        let error = Columns::new(&options(line), &schema).err().unwrap();
        assert!(error.message.contains(message), "{error}");
    }
    assert_eq!(Columns::new(&options("--mask c?=null"), &schema).unwrap().schema(), &schema);
    for text in ["TEXT", "INT64(3)", "STRUCT", "NUMERIC(99)", "RANGE", "ARRAY<ARRAY<BOOL>>"] {
        assert!(text.parse::<Cast>().is_err(), "{text}");
    }
}

#[test]
fn text_is_read_under_its_old_names_and_in_its_new_types() {
    let (held, _) = table("a=DATE b=INT64 at=TIMESTAMP", &[]);
    let types = options("--rename a=b --cast zip=STRING --time-zone UTC").source_types(Some(&held)).unwrap();
    assert_eq!(types, table("a=INT64 at=STRING zip=STRING", &[]).0);
}
