//! Exported Data Fusion pipelines: each property, by its effect.

use bqferry_model::samples;
use serde_json::{Value, json};

use crate::{
    bed::{Bed, Outcome},
    conformance::write_arrow,
};

const KEY: &str = "projects/p/locations/us/keyRings/r/cryptoKeys/k";
const TO_STDOUT: &str = "- --format csv";

fn taps() -> Bed {
    let bed = Bed::new();
    bed.sql("CREATE TABLE p.d.t (id INT64, whereabouts DATE) PARTITION BY whereabouts");
    bed.sql("INSERT p.d.t VALUES (1, '2025-05-01'), (2, '2025-05-02'), (3, '2025-05-03'), (4, NULL)");
    bed
}

fn source(name: &str, changes: Value) -> Value {
    let mut properties = json!({
        "useConnection": "false", "project": "auto-detect", "serviceAccountType": "filePath",
        "serviceFilePath": "auto-detect", "dataset": "d", "table": "t", "enableQueryingViews": "false", "filter": "",
    });
    changes.as_object().unwrap().iter().for_each(|(key, value)| properties[key] = value.clone());
    json!({"name": name, "plugin": {"name": "BigQueryTable", "type": "batchsource", "properties": properties}})
}

fn export(bed: &Bed, stages: &[Value]) {
    let pipeline = json!({"name": "nightly", "artifact": {"name": "cdap-data-pipeline"}, "config": {"stages": stages}});
    bed.write("pipeline.json", format!("{pipeline:#}"));
}

fn run(bed: &Bed, changes: Value, options: &str) -> Outcome {
    export(bed, &[source("BigQuery", changes)]);
    bed.run(&format!("run pipeline.json {TO_STDOUT} {options}"))
}

fn ids(outcome: Outcome) -> String {
    outcome.succeeds().rows().iter().map(|row| row.split(',').next().unwrap()).collect()
}

fn last_job(bed: &Bed) -> Value {
    bed.request_bodies("jobs.insert").pop().unwrap()
}

fn buckets(bed: &Bed) -> Vec<Value> {
    bed.get("/storage/v1/b?project=p")["items"].as_array().cloned().unwrap_or_default()
}

#[test]
fn sources_are_exported_without_a_query_and_other_stages_are_named() {
    let bed = taps();
    let sink = json!({"name": "Archive", "plugin": {"name": "BigQueryTable", "type": "batchsink"}});
    export(&bed, &[source("Taps", json!({"referenceName": "Daily.Taps"})), source("../Again", json!({})), sink]);
    bed.run("run pipeline.json").exits(2).says(&["needs a destination"]);
    let outcome = bed.run("run pipeline.json out/ --json").succeeds().says(&["`Archive` (BigQueryTable, batchsink)"]);
    assert_eq!(outcome.statuses(), ["Taps done", "../Again done"]);
    assert_eq!(bed.list("out"), [".._Again", "Taps"]);
    assert_eq!(bed.get("/sandbox/stats")["jobs"], json!({"extract": 2}));
    let labels = bed
        .request_bodies("jobs.insert")
        .into_iter()
        .map(|job| job["configuration"]["labels"]["reference_name"].to_string());
    assert_eq!(crate::bed::sorted(labels), [r#""daily_taps""#, r#""p_d_t""#]);
    assert!(buckets(&bed).is_empty());
    assert_eq!(bed.rows("out/Taps/"), bed.rows("bq://p/d/t"));
}

#[test]
fn dates_and_the_filter_choose_the_rows() {
    let bed = taps();
    for (changes, expected) in [
        (json!({"partitionFrom": "2025-05-02"}), "23"),
        (json!({"partitionTo": "2025-05-02"}), "1"),
        (json!({"partitionFrom": "2025-05-02", "partitionTo": "2025-05-02"}), ""),
        (json!({"filter": "where id = 1 OR id = 3", "partitionFrom": "2025-05-02"}), "3"),
        (json!({"filter": "whereabouts IS NULL"}), "4"),
    ] {
        assert_eq!(ids(run(&bed, changes, "")), expected);
    }
    run(&bed, json!({"partitionFrom": "2025-05-02", "partitionTo": "2025-05-01"}), "")
        .exits(2)
        .says(&["`partitionTo` is earlier"]);
    run(&bed, json!({"partitionTo": "1/5/2025"}), "").exits(2).says(&["stage `BigQuery`", "yyyy-MM-dd"]);

    bed.sql("CREATE TABLE p.d.arrivals (id INT64) PARTITION BY _PARTITIONDATE; INSERT p.d.arrivals (id) VALUES (5)");
    assert_eq!(ids(run(&bed, json!({"table": "arrivals", "partitionFrom": "2020-01-01"}), "")), "5");
    assert_eq!(ids(run(&bed, json!({"table": "arrivals", "partitionTo": "2020-01-01"}), "")), "");
    bed.sql("CREATE TABLE p.d.flat AS SELECT 6 AS id");
    assert_eq!(
        ids(run(&bed, json!({"table": "flat", "partitionTo": "2020-01-01"}), "").says(&["dates are ignored"])),
        "6"
    );
}

#[test]
fn external_tables_integer_partitions_and_required_filters_read_as_in_the_original() {
    let bed = taps();
    bed.sql("CREATE TABLE p.d.strict (id INT64, day DATE) PARTITION BY day OPTIONS(require_partition_filter = true)");
    bed.sql("INSERT p.d.strict VALUES (7, '2025-05-01')");
    assert_eq!(ids(run(&bed, json!({"table": "strict"}), "")), "7");
    run(&bed, json!({"table": "strict", "filter": "id = 7"}), "").exits(2).says(&["`day`"]);

    bed.post("/storage/v1/b?project=p", json!({"name": "lake"}));
    bed.run("copy bq://p/d/t gs://lake/t.avro --select id").succeeds();
    bed.run("copy bq://p/d/t bq://p/d/ranged --partition-by id:0:10:2").succeeds();
    let (schema, files) = (
        json!({"fields": [{"name": "id", "type": "INT64"}]}),
        json!({"sourceFormat": "AVRO", "sourceUris": ["gs://lake/*"]}),
    );
    let external = json!({"tableReference": {"tableId": "x"}, "schema": schema, "externalDataConfiguration": files});
    bed.post("/bigquery/v2/projects/p/datasets/d/tables", external);
    for table in ["x", "ranged"] {
        let changes = json!({"table": table, "filter": "id > 2", "partitionTo": "2020-01-01"});
        assert_eq!(ids(run(&bed, changes, "").says(&["dates are ignored"])), "34");
    }
}

#[test]
fn views_need_their_switch_and_a_large_result_goes_where_it_is_told() {
    let bed = taps();
    bed.sql("CREATE VIEW p.d.v AS SELECT * FROM p.d.t; CREATE MATERIALIZED VIEW p.d.m AS SELECT * FROM p.d.t");
    run(&bed, json!({"table": "v"}), "").exits(2).says(&["`enableQueryingViews`"]);
    assert_eq!(ids(run(&bed, json!({"table": "m"}), "").says(&["materialized view"])), "1234");
    bed.sql("CREATE SCHEMA q.scratch");
    bed.set(json!({"max_response_bytes": 1}));
    let changes = json!({
        "table": "v", "enableQueryingViews": "true", "filter": "id < 3",
        "viewMaterializationProject": "q", "viewMaterializationDataset": "scratch",
    });
    assert_eq!(ids(run(&bed, changes, "").says(&["bq://q/scratch/"])), "12");
    assert!(bed.get("/bigquery/v2/projects/q/datasets/scratch/tables")["tables"].is_null());
}

#[test]
fn buckets_are_made_encrypted_kept_and_emptied_as_the_stage_says() {
    let bed = taps();
    run(&bed, json!({"cmekKey": KEY}), "").succeeds();
    assert_eq!(bed.request_bodies("buckets.insert")[0]["encryption"]["defaultKmsKeyName"], KEY);
    bed.fault(json!({"operation": "job.extract", "kind": "job_error", "reason": "invalid", "message": "no"}));
    run(&bed, json!({}), "").exits(2);
    assert!(buckets(&bed).is_empty());

    run(&bed, json!({"bucket": "gs://named"}), "--arg gcp.bigquery.bucket.prefix=unused").succeeds();
    run(&bed, json!({}), &format!("--arg gcp.bigquery.bucket.prefix=shared --arg gcp.cmek.key.name={KEY}")).succeeds();
    let kept: Vec<_> =
        buckets(&bed).iter().map(|b| json!([b["name"], b["location"], b["encryption"]["defaultKmsKeyName"]])).collect();
    assert_eq!(kept, [json!(["named", "US", null]), json!(["shared-da9dbfca", "US", KEY])]);
    assert!(bed.staged("named").is_empty());
    run(&bed, json!({"cmekKey": "k"}), "").exits(2).says(&["keyRings"]);
}

#[test]
fn projects_and_keys_come_from_the_stage_a_saved_connection_or_the_environment() {
    let bed = taps();
    let key = bed.new_key("service_account").to_string();
    bed.write("key.json", &key);
    bed.set(json!({"require_auth": true}));
    run(&bed, json!({}), "").exits(2);
    let payer =
        |outcome: Outcome| (ids(outcome), last_job(&bed)["jobReference"]["projectId"].as_str().unwrap().to_owned());
    let paid_by = |project: &str| ("1234".to_owned(), project.to_owned());
    assert_eq!(payer(run(&bed, json!({}), "--credentials key.json")), paid_by("p"));
    assert_eq!(
        payer(run(&bed, json!({"project": "q", "datasetProject": "p", "serviceFilePath": "key.json"}), "")),
        paid_by("q")
    );
    assert_eq!(payer(run(&bed, json!({"serviceAccountType": "JSON", "serviceAccountJSON": key}), "")), paid_by("p"));

    let saved =
        json!({"useConnection": "true", "connection": "${conn(warehouse)}", "project": "x", "datasetProject": "x"});
    run(&bed, saved, "").exits(2).says(&["`warehouse`", "--connections"]);
    let manual = include_str!("../../../../docs/data-fusion.md");
    bed.write("saved.yaml", manual.split("```").nth(1).unwrap().trim_start_matches("yaml").replace("my-project", "p"));
    let line = format!("run pipeline.json {TO_STDOUT} --connections saved.yaml");
    bed.run(&line).exits(2).says(&["WAREHOUSE_KEY"]);
    assert_eq!(payer(bed.run_with_variables(&line, &[("WAREHOUSE_KEY", &key)])), paid_by("p"));
    let properties = json!({"project": "r", "datasetProject": "p", "serviceFilePath": "key.json"});
    bed.write("saved.yaml", json!([{"name": "warehouse", "plugin": {"properties": properties}}]).to_string());
    assert_eq!(payer(bed.run(&line)), paid_by("r"));
}

#[test]
fn macros_are_filled_in_and_secure_values_are_not_shown() {
    let bed = taps();
    let changes = json!({"table": "${table.${env}}", "partitionFrom": "${logicalStartTime(yyyy-MM-dd,1d)}"});
    // 2025-05-03T00:00:00Z
    let arguments = "--arg env=prod --arg table.prod=t --arg logical.start.time=1746230400000";
    assert_eq!(ids(run(&bed, changes.clone(), arguments)), "23");
    run(&bed, changes, "").exits(2).says(&["`table`: ${env} has no value"]);
    for filter in ["'${secure(code)}' != ''", "${secure(code)} = 1"] {
        export(&bed, &[source("BigQuery", json!({"filter": filter}))]);
        let shown = format!("{:?}", bed.run_with_variables("run pipeline.json out/ --dry-run", &[("CODE", "hunter2")]));
        assert!(shown.contains("${secure(code)}") && !shown.contains("hunter2"), "{shown}");
    }
}

#[test]
fn a_secure_value_in_the_filter_reaches_no_checkpoint() {
    let bed = taps();
    export(&bed, &[source("BigQuery", json!({"filter": "'${secure(code)}' != ''"}))]);
    bed.fault(json!({"operation": "objects.get", "kind": "hold"}));
    let mut child = bed.command(&["run", "pipeline.json", "out/"]).env("CODE", "hunter2").spawn().unwrap();
    bed.wait_until_held();
    child.kill().unwrap();
    child.wait().unwrap();
    let state = bed.read("out/_bqferry_state.json");
    assert!(state.contains("command") && !state.contains("hunter2"), "{state}");
}

#[test]
fn the_output_schema_chooses_and_converts_columns() {
    let bed = Bed::new();
    bed.sql("CREATE TABLE p.d.t AS SELECT 1 AS id, DATETIME '2025-01-02 03:04:05' AS seen, '2025-01-02T00:00:00' AS text, NUMERIC '1.5' AS pay");
    let datetime = json!({"type": "string", "logicalType": "datetime"});
    let decimal = |precision: u8, scale: u8| json!({"type": "bytes", "logicalType": "decimal", "precision": precision, "scale": scale});
    let record = |fields: &[(&str, Value)]| {
        let fields: Vec<_> = fields.iter().map(|(name, ty)| json!({"name": name, "type": [ty, "null"]})).collect();
        json!({"type": "record", "name": "output", "fields": fields})
    };
    let printed = |table: &str| {
        serde_json::from_str::<Value>(&bed.run(&format!("schema bq://p/d/{table} --format cdap")).stdout).unwrap()
    };
    assert_eq!(
        printed("t"),
        record(&[
            ("id", "long".into()),
            ("seen", datetime.clone()),
            ("text", "string".into()),
            ("pay", decimal(38, 9))
        ])
    );

    let chosen = record(&[("text", datetime), ("seen", "string".into()), ("pay", decimal(5, 2))]);
    export(&bed, &[source("BigQuery", json!({"schema": chosen.to_string()}))]);
    bed.run("run pipeline.json bq://p/d/u").succeeds();
    assert_eq!(printed("u"), chosen);
    for (field, phrase) in [(("nope", "long"), "no column `nope`"), (("id", "string"), "`id` is INT64 in the table")] {
        run(&bed, json!({"schema": record(&[(field.0, field.1.into())]).to_string()}), "")
            .exits(2)
            .says(&[phrase, "--format cdap"]);
    }
}

#[test]
fn every_type_arrives_with_and_without_an_output_schema() {
    let bed = Bed::new();
    write_arrow(&bed, "all.arrow", &samples::all_types().1);
    bed.run("copy all.arrow bq://p/d/t").succeeds();
    let printed = bed.run("schema bq://p/d/t --format cdap").succeeds().stdout;
    for changes in [json!({}), json!({"schema": printed})] {
        export(&bed, &[source("BigQuery", changes)]);
        bed.run("run pipeline.json out.parquet --mode overwrite").succeeds();
        bed.run("verify bq://p/d/t out.parquet").succeeds();
    }
}
