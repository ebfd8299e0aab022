//! Files, folders and pipes on either side of a copy.

use serde_json::{Value, json};

use crate::bed::{Bed, Outcome};

#[test]
fn nothing_is_replaced_without_overwrite() {
    let bed = Bed::new();
    bed.post("/storage/v1/b?project=p", json!({"name": "lake"}));
    bed.write("one.csv", "id\n1\n");
    bed.write("two.csv", "id\n2\n");
    for file in ["out.jsonl.gz", "gs://lake/a%20b/out.csv.zst"] {
        bed.run(&format!("copy one.csv {file}")).succeeds();
        bed.run(&format!("copy two.csv {file}")).exits(2).says(&["already exists", "--mode overwrite"]);
        assert_eq!(bed.rows(file), ["1"]);
        bed.run(&format!("copy two.csv {file} --mode overwrite")).succeeds();
        assert_eq!(bed.rows(file), ["2"]);
    }
}

#[test]
fn a_folder_gains_parts_and_overwriting_removes_only_ours() {
    let bed = Bed::new();
    bed.write("in.csv", "id\n1\n");
    bed.write("out/theirs.csv", "id\n7\n");
    bed.write("out/README.md", "notes");
    bed.run("copy in.csv out/").succeeds();
    bed.run("copy in.csv out").succeeds();
    assert_eq!(bed.rows("out/"), ["1", "1", "7"]);
    assert_eq!(bed.rows("out/*.parquet"), ["1", "1"]);
    bed.run("copy in.csv out/ --mode overwrite --format avro").succeeds();
    assert_eq!(bed.rows("out/"), ["1", "7"]);
    assert_eq!(bed.list("out").len(), 3);
    bed.run("copy out/ out/").exits(2).says(&["holds the source"]);
}

#[test]
fn a_run_id_makes_a_repeat_into_a_folder_harmless() {
    let bed = Bed::new();
    for id in ["monday", "monday", "tuesday"] {
        bed.run_with_input(&format!("copy - out/ --run-id {id}"), format!("{{\"day\": \"{id}\"}}\n")).succeeds();
    }
    assert_eq!(bed.rows("out/"), ["monday", "tuesday"]);
}

#[test]
fn a_run_id_refuses_other_input_of_the_same_size() {
    let bed = Bed::new();
    for destination in ["out/", "bq://p/d/t"] {
        let line = format!("copy in.csv {destination} --run-id once");
        bed.write("in.csv", "id\n1\n");
        bed.run(&line).succeeds();
        bed.write("in.csv", "id\n2\n");
        bed.run(&line).exits(2).says(&["--run-id"]);
    }
}

#[test]
fn an_empty_input_adds_nothing_and_empties_nothing_unasked() {
    let bed = Bed::new();
    bed.write("in.csv", "id\n1\n");
    bed.write("header.csv", "id\n");
    for destination in ["bq://p/d/t", "out/", "out.csv"] {
        bed.run(&format!("copy in.csv {destination}")).succeeds();
        bed.run(&format!("copy header.csv {destination} --mode overwrite")).exits(2).says(&["--allow-empty"]);
        assert_eq!(bed.rows(destination), ["1"]);
    }
    for options in ["", "--format csv", "--mode upsert --key id"] {
        bed.run_with_input(&format!("copy - bq://p/d/t {options}"), "").succeeds();
    }
    assert_eq!(bed.rows("bq://p/d/t"), ["1"]);
    bed.run_with_input("copy - bq://p/d/t --mode overwrite --allow-empty", "[]").succeeds();
    assert_eq!(bed.rows("bq://p/d/t").len(), 0);
}

#[test]
fn an_input_in_another_format_is_not_taken_for_an_empty_one() {
    let bed = Bed::new();
    for destination in ["-", "out.csv", "bq://p/d/t"] {
        bed.run_with_input(&format!("copy - {destination}"), "id,name\n1,a\n").exits(2).says(&["line 1", "--format"]);
    }
}

#[test]
fn an_upsert_refuses_files_that_would_erase_each_others_columns() {
    let bed = Bed::new();
    bed.sql("CREATE TABLE p.d.t AS SELECT 1 AS id, 'a' AS a, 'b' AS b");
    bed.write("a.csv", "id,a\n1,A\n");
    bed.write("b.jsonl", r#"{"id": 2, "b": "B"}"#);
    bed.run("copy a.csv b.jsonl bq://p/d/t --mode upsert --key id").exits(2).says(&["b.jsonl lacks the column `a`"]);
    assert_eq!(bed.rows("bq://p/d/t"), ["1,a,b"]);
}

#[test]
fn hive_folders_hold_their_column_and_give_it_back() {
    let bed = Bed::new();
    bed.sql("CREATE TABLE p.d.t (id INT64, day DATE, tag STRING)");
    bed.sql("INSERT p.d.t VALUES (1, '2025-01-01', '1.50'), (2, '2025-01-01', ''), (3, NULL, 'NA')");
    bed.run("copy bq://p/d/t out/ --partition-by day,tag --verify").succeeds();
    assert_eq!(bed.list("out"), ["_bqferry_partitions.json", "day=2025-01-01", "day=__HIVE_DEFAULT_PARTITION__"]);
    assert_eq!(bed.list("out/day=2025-01-01"), ["tag=", "tag=1.50"]);
    bed.run("copy out/ bq://p/d/back").succeeds();
    assert_eq!(bed.run("schema bq://p/d/back").stdout, bed.run("schema bq://p/d/t").stdout);
    bed.run("verify bq://p/d/back bq://p/d/t").succeeds();
    assert_eq!(bed.rows("out/ --select day"), ["", "2025-01-01", "2025-01-01"]);

    let part = |tag: &str| format!("out/day=2025-01-01/{tag}/{}", bed.list(&format!("out/day=2025-01-01/{tag}"))[0]);
    let as_a_shell_expands = format!("{} {}", part("tag="), part("tag=1.50"));
    assert_eq!(bed.rows(&as_a_shell_expands), ["1,2025-01-01,1.50", "2,2025-01-01,\"\""]);
}

#[test]
fn an_input_that_shows_nothing_of_the_table_is_pointed_out() {
    let bed = Bed::new();
    bed.write("header.csv", "id,day\n");
    bed.run("copy header.csv bq://p/d/t").succeeds().says(&["STRING", "--schema"]);
    bed.write("other.jsonl", r#"{"sku": 1}"#);
    bed.run("copy other.jsonl bq://p/d/t").exits(2).says(&["none of the columns", "`sku`"]);
    assert_eq!(bed.cells("SELECT COUNT(*) FROM p.d.t"), ["0"]);
}

#[test]
fn an_empty_table_still_gives_its_columns() {
    let bed = Bed::new();
    bed.sql("CREATE TABLE p.d.t (id INT64, day DATE)");
    for destination in ["out.csv", "out.parquet", "out.avro", "out.arrow", "out/"] {
        bed.run(&format!("copy bq://p/d/t {destination}")).succeeds();
        assert_eq!(bed.run(&format!("copy {destination} - --format csv")).succeeds().stdout, "id,day\n");
    }
}

#[test]
fn a_failed_export_leaves_no_file() {
    let bed = Bed::new();
    bed.sql("CREATE TABLE p.d.t AS SELECT id FROM UNNEST(GENERATE_ARRAY(1, 10)) AS id");
    bed.set(json!({"rows_per_reply": 1, "read_streams": 1}));
    bed.fault(json!({"operation": "ReadRows", "kind": "error", "status": 400, "after_messages": 5, "times": 2}));
    bed.run("copy bq://p/d/t out.csv").exits(2);
    bed.run("copy bq://p/d/t out/").exits(2);
    assert_eq!((bed.list("."), bed.list("out").len()), (vec!["out".to_string()], 0));
}

#[test]
fn a_closed_pipe_ends_the_program_quietly_and_a_full_disk_does_not() {
    let bed = Bed::new();
    bed.sql("CREATE TABLE p.d.t AS SELECT id FROM UNNEST(GENERATE_ARRAY(1, 100000)) AS id");
    let mut child = bed.spawn("copy bq://p/d/t -");
    drop(child.stdout.take());
    assert_eq!(Outcome::of(child).succeeds().stderr, "");
    if std::path::Path::new("/dev/full").exists() {
        bed.run("copy bq://p/d/t /dev/full").exits(1).says(&["free some space"]);
    }
}

#[test]
fn a_late_value_widens_the_type_and_every_row_lands_once() {
    let bed = Bed::new();
    let text: String =
        ["code\n".into()].into_iter().chain((0..900_000).map(|n| format!("{n}\n"))).chain(["007\n".into()]).collect();
    for destination in ["bq://p/d/t", "out/", "out.parquet"] {
        let run = bed.run_with_input(&format!("copy - {destination} --format csv --json"), &text).succeeds();
        assert_eq!([&run.summary()["rows_read"], &run.summary()["rows_written"]], [900_001, 900_001]);
    }
    assert_eq!(bed.cells("SELECT COUNT(*), COUNTIF(code = '007') FROM p.d.t"), ["900001,1"]);
    bed.run("verify out/ bq://p/d/t").succeeds();
}

#[test]
fn the_first_bad_row_stops_the_run_unless_rejects_are_kept() {
    let bed = Bed::new();
    bed.sql("CREATE TABLE p.d.t (id INT64, day DATE)");
    bed.write("in.csv", "id,day\n1,2025-01-01\n1.5,2025-01-01\n3,2025-02-30\n");
    bed.run("copy in.csv bq://p/d/t").exits(2).says(&["in.csv, line 3", "`id`", "\"1.5\"", "--rejects"]);
    bed.run("copy in.csv bq://p/d/t --rejects few.jsonl --max-rejects 1").exits(2).says(&["line 4", "--max-rejects"]);
    assert_eq!(bed.rows("bq://p/d/t").len(), 0);
    bed.sql("CREATE TABLE p.d.u (id INT64, day DATE)");
    bed.run("copy in.csv bq://p/d/u --limit 1").succeeds();

    let summary = bed.run("copy in.csv bq://p/d/t --rejects bad.jsonl --json").succeeds().summary();
    assert_eq!([&summary["rows_read"], &summary["rows_written"], &summary["rows_rejected"]], [3, 1, 2]);
    let last: Value = serde_json::from_str(bed.read("bad.jsonl").lines().last().unwrap()).unwrap();
    assert_eq!([&last["source"], &last["column"], &last["record"]], ["in.csv", "day", "3,2025-02-30"]);
    assert_eq!(last["line"], 4);
}

#[test]
fn places_that_make_no_sense_are_explained() {
    let bed = Bed::new();
    bed.write("in.csv", "id\n1\n");
    for (line, phrase) in [
        ("copy none.csv -", "cannot open none.csv"),
        ("copy *.jsonl -", "no file at"),
        ("copy in.csv out", "--format"),
        ("copy in.csv part-*.csv", "pattern"),
        ("copy in.csv out.csv --rejects in.csv", "named twice"),
        ("copy in.csv out.csv --state out.csv", "named twice"),
        ("copy in.csv in.csv --dry-run", "already exists"),
        ("copy in.csv s3://b/x.csv", "not a place"),
        ("copy in.csv bq://p/d", "names no table"),
        ("copy in.csv bq://p/none/t", "--location"),
        ("copy in.csv out.csv --mode upsert", "applies to a table"),
        ("copy bq://p/d/a bq://p/d/b -", "one table"),
    ] {
        bed.run(line).exits(2).says(&[phrase]);
    }
}
