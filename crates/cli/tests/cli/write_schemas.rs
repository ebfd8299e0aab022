//! New tables, new columns, and the rows that BigQuery refuses.

use serde_json::json;

use crate::{
    bed::Outcome,
    write_modes::{METHODS, assert_no_leftovers, bed, held, table},
};

#[test]
fn a_new_table_gets_its_layout_and_its_dataset_a_location() {
    for (method, mode) in METHODS.iter().zip(["append", "replace-partitions", "append", "overwrite", "upsert --key id"])
    {
        let bed = bed();
        bed.post("/storage/v1/b?project=p", json!({"name": "europe", "location": "europe-west1"}));
        bed.write("in.csv", "id,at\n1,2021-02-03T04:05:06Z\n");
        let (method, layout) = (method.replace("staging", "europe"), "--partition-by AT:month --cluster-by ID");
        bed.run(&format!("copy in.csv bq://p/eu/t --location europe-west1 {layout} {method} --mode {mode}")).succeeds();
        let made = bed.get("/bigquery/v2/projects/p/datasets/eu/tables/t");
        assert_eq!(made["timePartitioning"], json!({"type": "MONTH", "field": "at"}));
        assert_eq!((&made["clustering"]["fields"], &made["location"]), (&json!(["id"]), &json!("europe-west1")));
        assert_eq!((made.get("expirationTime"), bed.cells("SELECT id FROM p.eu.t")), (None, vec!["1".to_string()]));
    }
}

#[test]
fn a_table_partitioned_by_arrival_takes_every_mode_that_it_can() {
    let bed = bed();
    bed.write("in.csv", "id\n1\n");
    for options in ["--partition-by _PARTITIONTIME", "--mode upsert --key id", "--mode overwrite --write-via insert"] {
        bed.run(&format!("copy in.csv bq://p/d/t {options}")).succeeds();
        assert_eq!(held(&bed, "id"), ["1"]);
    }
    assert_eq!(table(&bed)["timePartitioning"], json!({"type": "DAY"}));
    bed.run("copy in.csv bq://p/d/t --mode replace-partitions").exits(2).says(&["arrival"]);
}

#[test]
fn columns_are_matched_in_any_case_and_added_at_any_depth() {
    for method in METHODS {
        for mode in ["append", "overwrite", "upsert --key id"] {
            let bed = bed();
            bed.sql("CREATE TABLE p.d.t (Id INT64 NOT NULL, home STRUCT<Zip STRING, floor INT64>, old STRING)");
            bed.write("in.jsonl", r#"{"ID": 1, "HOME": {"town": "Ely", "zip": "007"}, "top speed": 2}"#);
            bed.run(&format!("copy in.jsonl bq://p/d/t {method} --mode {mode}")).succeeds();
            let row = r#"{"Id":1,"home":{"Zip":"007","floor":null,"town":"Ely"},"old":null,"top speed":2}"#;
            assert_eq!(bed.run("copy bq://p/d/t -").succeeds().stdout.trim(), row, "{method} {mode}");
            assert_eq!(table(&bed)["schema"]["fields"][0]["mode"], "REQUIRED");
        }
    }
}

#[test]
fn a_column_that_the_table_lacks_can_be_refused_or_left_out() {
    let bed = bed();
    bed.sql("CREATE TABLE p.d.t (id INT64)");
    bed.write("in.csv", "id,extra\n1,x\n");
    bed.run("copy in.csv bq://p/d/t --new-columns refuse").exits(2).says(&["`extra`"]);
    bed.run("copy in.csv bq://p/d/t --new-columns ignore").succeeds().says(&["`extra`"]);
    assert_eq!(held(&bed, "*"), ["1"]);
}

#[test]
fn a_statement_gives_an_absent_column_its_default_and_keeps_a_null() {
    for method in METHODS {
        let bed = bed();
        let fields = json!([
            {"name": "id", "type": "INT64"},
            {"name": "given", "type": "STRING", "defaultValueExpression": "'g'"},
            {"name": "absent", "type": "STRING", "mode": "REQUIRED", "defaultValueExpression": "'a'"},
        ]);
        let resource = json!({"tableReference": {"tableId": "t"}, "schema": {"fields": fields}});
        bed.post("/bigquery/v2/projects/p/datasets/d/tables", resource);
        bed.write("in.csv", "id,given\n1,\n");
        bed.run(&format!("copy in.csv bq://p/d/t --mode upsert --key id {method}")).succeeds();
        assert_eq!(held(&bed, "*"), ["1,NULL,a"], "{method}");
    }
}

#[test]
fn a_typed_source_relaxes_a_required_column() {
    for method in METHODS {
        let bed = bed();
        bed.sql("CREATE TABLE p.d.t (id INT64 NOT NULL); CREATE TABLE p.d.s AS SELECT CAST(NULL AS INT64) AS id");
        bed.run(&format!("copy bq://p/d/s bq://p/d/t {method}")).succeeds();
        assert_eq!(held(&bed, "id"), ["NULL"]);
    }
}

#[test]
fn a_failed_copy_leaves_no_table_and_no_column() {
    let rows: String = (0..40_000).map(|n| format!("{n},{:0100}\n", 0)).collect();
    for method in METHODS {
        let bed = bed();
        bed.sql("CREATE TABLE p.d.t (id INT64)");
        bed.write("in.csv", format!("id,extra\n{rows}1,2,3\n"));
        for name in ["t", "fresh"] {
            bed.run(&format!("copy in.csv bq://p/d/{name} {method}")).exits(2).says(&["line 40002"]);
        }
        assert_eq!((bed.tables(), held(&bed, "id")), (vec!["t".to_string()], vec![]));
        assert_eq!(table(&bed)["schema"]["fields"].as_array().unwrap().len(), 1);
        assert_no_leftovers(&bed);
    }
}

#[test]
fn somebody_elses_new_columns_survive_ours() {
    let upsert = "--mode upsert --key id";
    for (operation, mode) in [("job.load", ""), ("job.load", upsert), ("tables.patch", upsert)] {
        let bed = bed();
        bed.sql("CREATE TABLE p.d.t (id INT64, home STRUCT<zip STRING>)");
        bed.write("a.jsonl", r#"{"id": 1, "home": {"zip": "z", "town": "Ely"}, "a": 1}"#);
        bed.write("b.jsonl", r#"{"id": 2, "home": {"road": "High"}, "b": 2}"#);
        bed.fault(json!({"operation": operation, "kind": "hold"}));
        let first = bed.spawn(&format!("copy a.jsonl bq://p/d/t {mode}"));
        bed.wait_until_held();
        bed.run(&format!("copy b.jsonl bq://p/d/t {mode}")).succeeds();
        bed.post("/sandbox/release", json!({}));
        Outcome::of(first).succeeds();
        assert_eq!(
            held(&bed, "id, home.zip, home.road, home.town, a, b"),
            ["1,z,NULL,Ely,1,NULL", "2,NULL,High,NULL,NULL,2"]
        );
    }
}

#[test]
fn streams_wait_for_a_new_table_or_column_to_be_known() {
    for method in &METHODS[2..] {
        let bed = bed();
        bed.sql("CREATE TABLE p.d.t (id INT64)");
        bed.set(json!({"quotas": true, "new_table_delay_seconds": 1, "new_column_delay_seconds": 1}));
        bed.sql("ALTER TABLE p.d.t ADD COLUMN hue STRING");
        bed.write("in.csv", "id,hue\n1,teal\n");
        bed.run(&format!("copy in.csv bq://p/d/t {method}")).succeeds();
        assert_eq!(held(&bed, "*"), ["1,teal"]);
    }
}

#[test]
fn old_dates_reach_a_partitioned_table_by_storage_write() {
    let bed = bed();
    bed.sql("CREATE TABLE p.d.t (day DATE) PARTITION BY day");
    bed.write("in.csv", "day\n1992-01-02\n");
    bed.run("copy in.csv bq://p/d/t --write-via storage").succeeds().says(&["ten years"]);
    assert_eq!(held(&bed, "day"), ["1992-01-02"]);
}

#[test]
fn a_row_that_bigquery_refuses_is_a_bad_row_with_its_place() {
    let row = |n| format!("{n},{},{:050}\n", if n % 9000 == 7 { "POINT(1 999)" } else { "POINT(1 2)" }, 0);
    let rows: String = (0..20_000).map(row).collect();
    for method in &METHODS[2..] {
        let bed = bed();
        bed.sql("CREATE TABLE p.d.t (id INT64, place GEOGRAPHY, pad STRING)");
        bed.write("in.csv", format!("id,place,pad\n{rows}"));
        bed.run(&format!("copy in.csv bq://p/d/t {method}")).exits(2).says(&["in.csv, line", "BigQuery refused"]);
        assert_eq!(held(&bed, "id"), [""; 0]);
        let copy = bed.run(&format!("copy in.csv bq://p/d/t {method} --rejects bad.jsonl --max-rejects 3 --json"));
        let summary = copy.succeeds().summary();
        assert_eq!((&summary["rows_written"], &summary["rows_rejected"]), (&json!(19_997), &json!(3)));
        assert_eq!(held(&bed, "COUNT(*), COUNT(DISTINCT id), COUNTIF(MOD(id, 9000) = 7)"), ["19997,19997,0"]);
        assert!(bed.read("bad.jsonl").contains("9009") && bed.read("bad.jsonl").contains("POINT(1 999)"));
        assert_no_leftovers(&bed);
    }
}
