//! All 17 types through every read path, table kind and file format. With `BQFERRY_TEST_PROJECT` set, the cases
//! that need no fault run against that real project.

use std::fs::File;

use arrow::{array::RecordBatch, ipc::writer::FileWriter};
use bqferry_formats::encode::LoadEncoder;
use bqferry_model::{Field, Mode, Schema, Type, samples};
use serde_json::json;

use crate::bed::Bed;

const FORMATS: [&str; 5] = ["parquet", "csv", "jsonl", "avro", "arrow"];

pub fn write_arrow(bed: &Bed, name: &str, batch: &RecordBatch) {
    let mut file = FileWriter::try_new(File::create(bed.path(name)).unwrap(), &batch.schema()).unwrap();
    file.write(batch).and_then(|()| file.finish()).unwrap();
}

/// Sorted JSON lines tell every value apart, without the hashes that `verify` relies on.
fn lines(bed: &Bed, source: &str) -> Vec<String> {
    crate::bed::sorted(bed.run(&format!("copy {source} -")).succeeds().stdout.lines().map(String::from))
}

fn all_types(bed: &Bed) -> Vec<String> {
    write_arrow(bed, "all.arrow", &samples::all_types().1);
    bed.run("copy all.arrow bq://p/d/t").succeeds();
    lines(bed, "all.arrow")
}

#[test]
fn every_table_kind_gives_the_same_values_on_every_path() {
    let bed = Bed::for_conformance();
    let expected = all_types(&bed);
    bed.sql("CREATE VIEW p.d.v AS SELECT * FROM p.d.t; CREATE SNAPSHOT TABLE p.d.s CLONE p.d.t");
    for table in ["t", "v", "s"] {
        for path in ["auto", "query", "extract"] {
            let file = format!("{table}-{path}.arrow");
            bed.run(&format!("copy bq://p/d/{table} {file} --read-via {path}")).succeeds();
            assert_eq!(lines(&bed, &file), expected, "{table} by {path}");
        }
    }
    assert_eq!(lines(&bed, "bq://p/d/t"), expected);
}

#[test]
fn every_format_carries_every_type_both_ways() {
    let bed = Bed::for_conformance();
    let expected = all_types(&bed);
    bed.write("schema.json", bed.run("schema bq://p/d/t").succeeds().stdout);
    for format in FORMATS {
        bed.run(&format!("copy bq://p/d/t out.{format}")).succeeds();
        let schema = if matches!(format, "csv" | "jsonl") { "--schema schema.json" } else { "" };
        bed.run(&format!("copy out.{format} bq://p/d/{format} {schema}")).succeeds();
        assert_eq!(lines(&bed, &format!("bq://p/d/{format}")), expected, "{format}");
        bed.run(&format!("verify out.{format} bq://p/d/t")).succeeds();
    }
}

#[test]
fn random_schemas_and_values_survive_a_table_and_a_format() {
    let bed = Bed::for_conformance();
    for seed in 0..30 {
        let (schema, batch) = samples::random(seed);
        write_arrow(&bed, "in.arrow", &batch);
        bed.write("schema.json", serde_json::to_string(&schema).unwrap());
        let (format, path) = (FORMATS[seed as usize % 5], ["auto", "query", "extract"][seed as usize % 3]);
        bed.run(&format!("copy in.arrow bq://p/d/t{seed} --schema schema.json")).succeeds();
        bed.run(&format!("copy bq://p/d/t{seed} {seed}.{format} --read-via {path}")).succeeds();
        let typed = |file: &str| lines(&bed, &format!("{file} --schema schema.json"));
        assert_eq!(typed(&format!("{seed}.{format}")), typed("in.arrow"), "seed {seed}");
    }
}

#[test]
fn materialized_views_external_tables_and_rest_pages_give_the_same_values() {
    let bed = Bed::new();
    let expected = all_types(&bed);
    bed.sql("CREATE MATERIALIZED VIEW p.d.m AS SELECT * FROM p.d.t");
    let schema = bed.get("/bigquery/v2/projects/p/datasets/d/tables/t")["schema"].clone();
    bed.post("/storage/v1/b?project=p", json!({"name": "lake"}));
    let (source, format) = (json!({"projectId": "p", "datasetId": "d", "tableId": "t"}), "NEWLINE_DELIMITED_JSON");
    let extract = json!({"sourceTable": source, "destinationUris": ["gs://lake/t.json"], "destinationFormat": format});
    bed.post("/bigquery/v2/projects/p/jobs", json!({"configuration": {"extract": extract}}));
    while bed.get("/storage/v1/b/lake/o")["items"].is_null() {}
    bed.set(json!({"ndjson_range": true}));
    let external = json!({"sourceFormat": format, "sourceUris": ["gs://lake/*"]});
    let table = json!({"tableReference": {"tableId": "x"}, "schema": schema, "externalDataConfiguration": external});
    bed.post("/bigquery/v2/projects/p/datasets/d/tables", table);
    for table in ["m", "x"] {
        for path in ["auto", "extract"] {
            assert_eq!(lines(&bed, &format!("bq://p/d/{table} --read-via {path}")), expected, "{table} by {path}");
        }
    }
    bed.deny("bigquery.readsessions.create");
    assert_eq!(lines(&bed, "bq://p/d/t"), expected);
}

#[test]
fn a_large_load_travels_as_parquet_with_every_type_that_it_carries() {
    let bed = Bed::for_conformance();
    let (schema, _) = samples::all_types();
    let carried = |field: &&Field| LoadEncoder::parquet_carries(&Schema::new(vec![(*field).clone()]));
    let mut fields: Vec<_> = schema.fields.iter().filter(carried).cloned().collect();
    fields.push(Field::new("records", Type::Struct(fields.clone())).with_mode(Mode::Repeated));
    let rows = samples::random_batch(&Schema::new(fields), 2000, &mut fastrand::Rng::with_seed(1));
    write_arrow(&bed, "in.arrow", &rows);
    let copies = (20 << 20) / std::fs::metadata(bed.path("in.arrow")).unwrap().len() as usize + 1;
    for mode in ["append", "overwrite"] {
        let line = format!("copy {} bq://p/d/t --mode {mode} --verify", "in.arrow ".repeat(copies));
        bed.run(&line).succeeds().says(&["verified"]);
    }
    assert!(bed.is_real() || bed.get("/sandbox/log").to_string().contains(r#""sourceFormat":"PARQUET""#));
}

#[test]
fn storage_read_carries_all_but_the_largest_intervals_and_says_so() {
    let bed = Bed::for_conformance();
    let (schema, _) = samples::all_types();
    all_types(&bed);
    let others = schema.fields.iter().filter(|field| !field.any(&|field| field.ty == Type::Interval));
    let select = others.map(|field| field.name.as_str()).collect::<Vec<_>>().join(",");
    assert_eq!(
        lines(&bed, &format!("bq://p/d/t --select {select} --read-via storage")),
        lines(&bed, &format!("all.arrow --select {select}"))
    );
    bed.run("copy bq://p/d/t out.csv --read-via storage").exits(2).says(&["INTERVAL", "--read-via query"]);
}
