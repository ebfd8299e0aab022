//! The read paths: what they fetch, what they cost, and what they leave behind.

use serde_json::json;

use crate::bed::{Bed, Outcome, sorted, terminate};

const PATHS: [&str; 3] = ["storage", "query", "extract"];

fn taps(options: &str) -> Bed {
    let bed = Bed::new();
    bed.sql(&format!("CREATE TABLE p.d.taps (day DATE, id INT64, body STRING) PARTITION BY day {options}"));
    bed.sql("INSERT p.d.taps VALUES ('2025-05-01', 1, 'a'), ('2025-05-02', 2, 'b'), ('2025-05-03', 3, 'c')");
    bed
}

fn count(bed: &Bed, group: &str, name: &str) -> u64 {
    bed.get("/sandbox/stats")[group][name].as_u64().unwrap_or(0)
}

fn buckets(bed: &Bed) -> Vec<serde_json::Value> {
    bed.get("/storage/v1/b?project=p")["items"].as_array().cloned().unwrap_or_default()
}

#[test]
fn columns_filters_and_limits_agree_on_every_path() {
    let bed = taps("");
    for path in PATHS {
        let run = bed
            .run(&format!("copy bq://p/d/taps - --format csv --select BODY,id --where id>1 --read-via {path}"))
            .succeeds();
        assert!(run.stdout.starts_with("body,id\n"), "{path}: {}", run.stdout);
        assert_eq!(run.rows(), ["b,2", "c,3"], "{path}");
        assert_eq!(bed.rows(&format!("bq://p/d/taps --select body --read-via {path}")), ["a", "b", "c"]);
        assert_eq!(bed.rows(&format!("bq://p/d/taps --limit 2 --read-via {path}")).len(), 2);
        assert_eq!(bed.rows(&format!("bq://p/d/taps --where id>9 --read-via {path}")).len(), 0);
    }
}

#[test]
fn a_window_chooses_partitions_and_a_missing_one_is_named() {
    let bed = taps("OPTIONS(require_partition_filter = true)");
    for path in PATHS {
        assert_eq!(
            bed.rows(&format!("bq://p/d/taps --select id --from 2025-05-02 --until 2025-05-03 --read-via {path}")),
            ["2"]
        );
        for filter in ["", "--where id=1"] {
            bed.run(&format!("copy bq://p/d/taps - {filter} --read-via {path}")).exits(2).says(&["`day`", "--from"]);
        }
    }
}

#[test]
fn a_window_follows_ingestion_time() {
    let bed = Bed::new();
    bed.sql("CREATE TABLE p.d.t (id INT64) PARTITION BY _PARTITIONDATE; INSERT p.d.t (id) VALUES (1)");
    bed.advance_hours(48);
    bed.sql("INSERT p.d.t (id) VALUES (2)");
    let today = &bed.cells("SELECT DATE(MAX(_PARTITIONTIME)) FROM p.d.t")[0];
    for path in PATHS {
        assert_eq!(bed.rows(&format!("bq://p/d/t --from {today} --read-via {path}")), ["2"]);
        assert_eq!(bed.rows(&format!("bq://p/d/t --until {today} --read-via {path}")), ["1"]);
    }
}

#[test]
fn options_that_cannot_apply_are_errors() {
    let bed = taps("");
    bed.sql("CREATE TABLE p.d.plain (id INT64); CREATE VIEW p.d.v AS SELECT * FROM p.d.taps");
    bed.write("in.csv", "id\n1\n");
    for (source, phrase) in [
        ("bq://p/d/plain --from 2025-01-01", "has none"),
        ("bq://p/d/v --until 2025-01-01", "has none"),
        ("bq://p/d/taps --from 2025-05-03 --until 2025-05-01", "earlier"),
        ("bq://p/d/taps --from 2025-05-01T06:00:00", "whole dates"),
        ("bq://p/d/taps --from yesterday", "--from yesterday"),
        ("bq://p/d/v --as-of 2025-01-01", "history"),
        ("bq://p/d/v --read-via storage", "stored tables"),
        ("bq://p/d/taps --select nope", "choose from day, id, body"),
        ("bq://p/d/taps --where TRUE)OR(TRUE", "parenthesis"),
        ("bq://p/d/missing", "missing"),
        ("in.csv --where id=1", "applies to a table"),
        ("in.csv --from 2025-01-01", "applies to a table"),
    ] {
        bed.run(&format!("copy {source} out.csv")).exits(2).says(&[phrase]);
        assert_eq!(bed.list("."), ["in.csv"], "{source}");
    }
}

#[test]
fn as_of_reads_the_past() {
    let bed = taps("");
    let then =
        bed.run_with_input("query - --format csv", "SELECT CURRENT_TIMESTAMP() AS t").succeeds().rows().remove(0);
    bed.sql("DELETE p.d.taps WHERE id > 1");
    for path in PATHS {
        assert_eq!(bed.rows(&format!("bq://p/d/taps --select id --as-of {then} --read-via {path}")), ["1", "2", "3"]);
    }
}

#[test]
fn a_slice_of_a_view_is_one_query_that_can_be_priced_and_capped() {
    let bed = taps("");
    bed.sql("CREATE VIEW p.d.v AS SELECT * FROM p.d.taps");
    let line = "copy bq://p/d/v - --format csv --select id --where day='2025-05-02' --json";
    let planned = bed.run(&format!("{line} --dry-run")).succeeds();
    assert!(
        planned.stdout.contains("SELECT `id` FROM `p`.`d`.`v` WHERE (day='2025-05-02')")
            && planned.stdout.contains('$')
    );
    assert_eq!(planned.summary()["bytes_estimated"], 10 << 20);
    bed.run(&format!("{line} --max-bytes-billed 1MiB")).exits(2).says(&["--max-bytes-billed"]);
    assert_eq!(bed.get("/sandbox/stats")["bytes_billed"], 0);

    let run = bed.run(line).succeeds();
    assert_eq!(run.rows(), ["2"]);
    assert_eq!(run.summary()["bytes_billed"], bed.get("/sandbox/stats")["bytes_billed"]);
    assert_eq!((count(&bed, "jobs", "query"), count(&bed, "requests", "ReadRows")), (1, 1));
}

#[test]
fn the_cap_covers_read_sessions() {
    let bed = taps("");
    bed.run("copy bq://p/d/taps - --max-bytes-billed 10").exits(2).says(&["--max-bytes-billed"]);
    assert_eq!(count(&bed, "requests", "ReadRows"), 0);
    assert_eq!(bed.run("copy bq://p/d/taps - --max-bytes-billed 1KB --json").succeeds().summary()["bytes_billed"], 57);
}

#[test]
fn a_large_result_goes_through_a_table_that_expires_and_is_removed() {
    let bed = taps("");
    bed.sql("CREATE SCHEMA other.scratch");
    bed.set(json!({"max_response_bytes": 10}));
    bed.run("copy bq://p/d/taps - --read-via query").succeeds().says(&["bq://p/d/bqferry_result_"]);
    assert_eq!(bed.tables(), ["taps"]);
    let line = "copy bq://p/d/taps out.csv --read-via query --temp-dataset bq://other/scratch";
    bed.kill_at(line, json!({"operation": "ReadRows", "kind": "hold"}));
    let left = bed.get("/bigquery/v2/projects/other/datasets/scratch/tables");
    assert!(left["tables"][0]["expirationTime"].is_string(), "{left}");
}

#[test]
fn without_storage_read_auto_warns_and_pages_through_a_query() {
    for permission in ["bigquery.readsessions.create", "bigquery.readsessions.getData"] {
        let bed = Bed::new();
        bed.sql("CREATE TABLE p.d.t AS SELECT id FROM UNNEST(GENERATE_ARRAY(1, 1000)) AS id");
        bed.set(json!({"rows_page_size": 70}));
        bed.write(
            "key.json",
            bed.call("POST", "/sandbox/keys", json!({"client_email": "etl@p.iam.gserviceaccount.com"})).to_string(),
        );
        bed.deny(permission);
        let run = bed.run("copy bq://p/d/t - --format csv --credentials key.json --job-project payer").succeeds();
        let run = run.says(&["etl@p.iam.gserviceaccount.com", "roles/bigquery.readSessionUser", "project payer"]);
        assert_eq!(run.rows(), sorted((1..=1000).map(|id| id.to_string())));
        bed.run("copy bq://p/d/t - --read-via storage").exits(2).says(&["readSessionUser"]);
    }
}

#[test]
fn key_ranges_cover_every_row_and_null_keys() {
    let bed = Bed::new();
    bed.sql("CREATE TABLE p.d.t (k STRING, PRIMARY KEY (k) NOT ENFORCED)");
    bed.sql(r"INSERT p.d.t SELECT CONCAT('it\'s \\ ', CAST(n AS STRING)) FROM UNNEST(GENERATE_ARRAY(1, 200)) AS n; INSERT p.d.t VALUES (NULL)");
    assert_eq!(bed.rows("bq://p/d/t --read-via query --range-size 600"), bed.rows("bq://p/d/t"));
    let statements = bed.statements();
    assert_eq!(statements.iter().filter(|sql| sql.contains("APPROX_QUANTILES")).count(), 1);
    assert!(
        statements.iter().filter(|sql| sql.starts_with("SELECT `k`") && sql.contains("FOR SYSTEM_TIME")).count() > 2
    );
}

#[test]
fn jobs_run_in_the_job_project_and_the_datas_location() {
    let bed = Bed::new();
    bed.sql("CREATE SCHEMA p.far OPTIONS(location = 'asia-northeast1'); CREATE TABLE p.far.t AS SELECT 1 AS id");
    bed.post(
        "/sandbox/deny",
        json!({"permissions": ["bigquery.jobs.create", "bigquery.readsessions.create"], "resource": "p"}),
    );
    for path in PATHS {
        let run =
            bed.run(&format!("copy bq://p/far/t - --format csv --job-project payer --read-via {path}")).succeeds();
        assert_eq!(run.rows(), ["1"]);
        assert!(!run.stderr.contains("note:"), "{}", run.stderr);
    }
}

#[test]
fn an_extract_removes_what_it_staged_and_keeps_a_named_bucket() {
    let bed = taps("");
    let key = "projects/p/locations/us/keyRings/r/cryptoKeys/k";
    bed.run(&format!("copy bq://p/d/taps - --read-via extract --bucket stage --kms-key {key}")).succeeds();
    bed.run("copy bq://p/d/taps - --read-via extract").succeeds();
    for bucket in ["", "--bucket stage"] {
        bed.fault(json!({"operation": "objects.download", "kind": "error", "status": 400}));
        bed.run(&format!("copy bq://p/d/taps - --read-via extract {bucket}")).exits(2);
    }
    let [kept] = &buckets(&bed)[..] else { panic!("{:?}", buckets(&bed)) };
    assert_eq!([&kept["name"], &kept["location"], &kept["encryption"]["defaultKmsKeyName"]], ["stage", "US", key]);
    assert_eq!(bed.get("/storage/v1/b/stage/o")["items"].as_array().map_or(0, Vec::len), 0);
    assert_eq!(count(&bed, "jobs", "query"), 0);
}

#[test]
fn an_interrupted_read_cancels_its_job_and_removes_its_staging() {
    let bed = taps("");
    bed.fault(json!({"operation": "job.extract", "kind": "hold"}));
    let child = bed.spawn("copy bq://p/d/taps out.csv --read-via extract");
    bed.wait_until_held();
    terminate(&child);
    Outcome::of(child).exits(1).says(&["interrupted", "cancel job"]);
    assert_eq!((count(&bed, "requests", "jobs.cancel"), buckets(&bed).len()), (1, 0));
}

#[test]
fn odd_names_and_values_stay_data() {
    let bed = Bed::new();
    bed.sql(r"CREATE TABLE p.d.`my table` (`it's #1` STRING, `my table` INT64, `select` INT64)");
    bed.sql(r"INSERT p.d.`my table` VALUES ('a\'`\\', 1, 2), ('b', 3, 4)");
    for path in PATHS {
        let filter = r"`it's #1` = 'a\'`\\' -- the odd one";
        let run = bed
            .args(&["copy", "bq://p/d/my table", "-", "--format", "csv", "--where", filter, "--read-via", path])
            .succeeds();
        assert_eq!(run.stdout, "it's #1,my table,select\na'`\\,1,2\n", "{path}");
    }
}
