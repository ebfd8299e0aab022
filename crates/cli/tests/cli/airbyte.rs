//! The Airbyte source: its commands, its catalog, its values and its failures.

use std::process::Command;

use serde_json::{Value, json};

use crate::airbyte_bed::{Connection, Messages};

const ONE_ROW: &str = "CREATE TABLE p.d.t AS SELECT 1 AS id, 'a' AS body";

/// For each type: its name, a literal, its schema, and its value in a record.
const TYPES: [(&str, &str, &str, &str); 19] = [
    ("BOOL", "TRUE", r#"{"type":"boolean"}"#, "true"),
    ("INT64", "9223372036854775807", r#"{"type":"number","airbyte_type":"integer"}"#, "9223372036854775807"),
    ("FLOAT64", "1.5", NUMBER, "1.5"),
    ("FLOAT64", "CAST('-inf' AS FLOAT64)", NUMBER, r#""-Infinity""#),
    ("NUMERIC", "NUMERIC '90071992547409.930'", NUMBER, "90071992547409.93"),
    ("BIGNUMERIC", "BIGNUMERIC '0.12345678901234567890123'", NUMBER, "0.12345678901234567890123"),
    ("STRING", r"'é\n'", STRING, r#""é\n""#),
    ("BYTES", "b'ab'", r#"{"type":"string","contentEncoding":"base64"}"#, r#""YWI=""#),
    ("DATE", "DATE '1500-07-12'", r#"{"type":"string","format":"date"}"#, r#""1500-07-12""#),
    (
        "TIME",
        "TIME '15:30:00'",
        r#"{"type":"string","format":"time","airbyte_type":"time_without_timezone"}"#,
        r#""15:30:00.000000""#,
    ),
    (
        "DATETIME",
        "DATETIME '1969-01-10 20:53:31'",
        r#"{"type":"string","format":"date-time","airbyte_type":"timestamp_without_timezone"}"#,
        r#""1969-01-10T20:53:31.000000""#,
    ),
    (
        "TIMESTAMP",
        "TIMESTAMP '2026-08-27 17:23:58.5+00'",
        r#"{"type":"string","format":"date-time","airbyte_type":"timestamp_with_timezone"}"#,
        r#""2026-08-27T17:23:58.500000Z""#,
    ),
    ("GEOGRAPHY", "ST_GEOGFROMTEXT('POINT(1 2)')", STRING, r#""POINT(1 2)""#),
    ("JSON", r#"JSON '{"a":[1]}'"#, JSON, r#"{"a":[1]}"#),
    ("RANGE<DATE>", "RANGE<DATE> '[2020-01-01, UNBOUNDED)'", STRING, r#""[2020-01-01, UNBOUNDED)""#),
    (
        "RANGE<DATETIME>",
        "RANGE<DATETIME> '[UNBOUNDED, 2020-01-01 00:00:00.000001)'",
        STRING,
        r#""[UNBOUNDED, 2020-01-01 00:00:00.000001)""#,
    ),
    (
        "RANGE<TIMESTAMP>",
        "RANGE<TIMESTAMP> '[2020-12-31 00:00:00.5+00, 2021-01-01 00:00:00+00)'",
        STRING,
        r#""[2020-12-31 00:00:00.500+00, 2021-01-01 00:00:00+00)""#,
    ),
    ("INTERVAL", "CAST('2021-10 10 10:10:10' AS INTERVAL)", STRING, r#""2021-10 10 10:10:10""#),
    ("INTERVAL", "CAST('0-0 0 0:0:1.5' AS INTERVAL)", STRING, r#""0-0 0 0:0:1.5""#),
];
const NUMBER: &str = r#"{"type":"number"}"#;
const STRING: &str = r#"{"type":"string"}"#;
const JSON: &str = r#"{"type":"object","airbyte_type":"json","oneOf":[{"type":"array"},{"type":"object"},{"type":"number"},{"type":"string"},{"type":"boolean"}]}"#;

fn requests(connection: &Connection) -> Vec<Value> {
    let log = connection.bed.get("/sandbox/log");
    log["entries"].as_array().unwrap().iter().filter(|entry| entry["kind"] == "request").cloned().collect()
}

fn count(connection: &Connection, operation: &str) -> usize {
    requests(connection).iter().filter(|request| request["operation"] == operation).count()
}

fn verdict(messages: &Messages) -> &Value {
    &messages.all.last().unwrap()["connectionStatus"]["status"]
}

#[test]
fn the_connectors_own_binary_takes_the_verb_first() {
    let output = Command::new(env!("CARGO_BIN_EXE_source-bigquery")).arg("spec").output().unwrap();
    let messages = Messages::parse(output.status.code(), String::from_utf8(output.stdout).unwrap()).succeeds();
    let spec = &messages.of("SPEC")[0]["spec"]["connectionSpecification"];
    assert_eq!(spec["required"], json!(["project_id"]));
    assert_eq!(spec["properties"]["credentials_json"]["airbyte_secret"], true);
}

#[test]
fn each_type_has_one_schema_and_one_form_at_any_depth_and_on_every_path() {
    let table = |(index, (ty, literal, ..)): (usize, &(&str, &str, &str, &str))| {
        format!(
            "CREATE TABLE p.d.t{index:02} (v {ty}, s STRUCT<v {ty}>, a ARRAY<{ty}>);
             INSERT p.d.t{index:02} VALUES ({literal}, STRUCT({literal}), [{literal}]), (NULL, NULL, NULL)"
        )
    };
    let mut connection =
        Connection::new(&TYPES.iter().enumerate().map(table).collect::<Vec<_>>().join(";")).select(None);
    for (stream, (ty, _, schema, _)) in connection.streams.iter().zip(TYPES) {
        let v: Value = serde_json::from_str(schema).unwrap();
        let columns =
            json!({"v": v, "s": {"type": "object", "properties": {"v": v}}, "a": {"type": "array", "items": v}});
        assert_eq!(stream["stream"]["json_schema"], json!({"type": "object", "properties": columns}), "{ty}");
    }
    for storage_read in [true, false] {
        connection.config["use_storage_read_api"] = storage_read.into();
        let messages = connection.read(&json!([])).succeeds();
        for (ty, _, _, v) in TYPES {
            let data = format!(r#""data":{{"v":{v},"s":{{"v":{v}}},"a":[{v}]}}}}}}"#);
            assert!(messages.text.contains(&data), "{ty}: {}", messages.text);
        }
        let nulls = json!({"v": null, "s": null, "a": []});
        assert_eq!(messages.rows().into_iter().filter(|row| **row == nulls).count(), TYPES.len());
    }
}

#[test]
fn every_kind_of_table_in_every_dataset_is_offered_and_read() {
    let mut connection = Connection::new(
        "CREATE TABLE p.d.t (id INT64, _ab_x STRING, PRIMARY KEY (id, _ab_x) NOT ENFORCED); INSERT p.d.t VALUES (1, 'x');
         CREATE VIEW p.d.v AS SELECT * FROM p.d.t; CREATE MATERIALIZED VIEW p.d.m AS SELECT * FROM p.d.t;
         CREATE SNAPSHOT TABLE p.d.s CLONE p.d.t; CREATE SCHEMA p.e; CREATE TABLE p.e.flags (up BOOL)",
    );
    connection.bed.post(
        "/bigquery/v2/projects/p/datasets/d/tables",
        json!({"tableReference": {"projectId": "p", "datasetId": "d", "tableId": "bare"}}),
    );
    connection.bed.post("/storage/v1/b?project=p", json!({"name": "lake"}));
    connection.bed.run("copy bq://p/d/t gs://lake/t.parquet").succeeds();
    let files = json!({"sourceFormat": "PARQUET", "sourceUris": ["gs://lake/t.parquet"]});
    let name = json!({"projectId": "p", "datasetId": "e", "tableId": "outside"});
    let external = json!({"tableReference": name, "externalDataConfiguration": files});
    connection.bed.post("/bigquery/v2/projects/p/datasets/e/tables", external);
    connection.config["dataset_id"] = Value::Null;
    let connection = connection.select(None);
    let offered: Vec<_> = connection.streams.iter().map(|stream| &stream["stream"]).collect();
    assert_eq!(
        offered.iter().map(|stream| &stream["name"]).collect::<Vec<_>>(),
        ["m", "s", "t", "v", "flags", "outside"]
    );
    assert_eq!(offered[2]["source_defined_primary_key"], json!([["id"], ["_ab_x"]]));
    assert_eq!((&offered[2]["is_resumable"], &offered[3]["is_resumable"]), (&json!(true), &json!(false)));
    assert_eq!(offered[3]["supported_sync_modes"], json!(["full_refresh", "incremental"]));
    assert_eq!(
        (&offered[4]["namespace"], &offered[4]["supported_sync_modes"]),
        (&json!("e"), &json!(["full_refresh"]))
    );

    let messages = connection.read(&json!({})).succeeds();
    assert_eq!(messages.rows(), [&json!({"id": 1, "_ab_x": "x"}); 5]);
    assert_eq!(messages.statuses("t"), ["STARTED", "RUNNING", "COMPLETE"]);
    assert_eq!(messages.statuses("flags"), ["STARTED", "COMPLETE"]);
    assert!(
        messages.traces("estimate").iter().any(|estimate| estimate["name"] == "t" && estimate["row_estimate"] == 1)
    );
    assert_eq!(messages.of("STATE").len(), 6);
}

#[test]
fn check_fails_on_a_denied_read_api_only_if_it_was_asked_for() {
    for permission in ["bigquery.readsessions.create", "bigquery.readsessions.getData"] {
        let mut connection = Connection::new(ONE_ROW).select(None);
        let key =
            connection.bed.call("POST", "/sandbox/keys", json!({"client_email": "sync@p.iam.gserviceaccount.com"}));
        connection.bed.set(json!({"require_auth": true}));
        connection.config["credentials_json"] = key.to_string().into();
        connection.config["job_project_id"] = "payer".into();
        assert_eq!(connection.run("check").succeeds().all.len(), 1);

        connection.bed.deny(permission);
        let names = ["sync@p.iam.gserviceaccount.com", "roles/bigquery.readSessionUser", "project payer"];
        assert_eq!(verdict(&connection.run("check").succeeds().warns(&names)), "SUCCEEDED");
        connection.config["use_storage_read_api"] = true.into();
        let failed = connection.run("check").fails(0, "config_error", &names);
        assert_eq!(verdict(&failed), "FAILED");
        assert!(!failed.text.contains("PRIVATE KEY"));
        assert_eq!(connection.read(&json!([])).succeeds().warns(&[permission]).ids(), [1]);
        connection.config["use_storage_read_api"] = false.into();
        assert_eq!(connection.run("check").succeeds().all.len(), 1);
    }
}

#[test]
fn failures_have_the_right_type() {
    let mut connection = Connection::new(&format!("{ONE_ROW}; CREATE SCHEMA p.empty")).select(None);
    for (dataset, phrase) in [("empty", "Discovered zero tables."), ("nope", "Not found: Dataset")] {
        connection.config["dataset_id"] = dataset.into();
        assert_eq!(verdict(&connection.run("check").fails(0, "config_error", &[phrase])), "FAILED");
    }
    connection.run("discover").fails(2, "config_error", &["nope"]);
    connection.config["dataset_id"] = "d".into();
    for state in [json!([{"type": "GLOBAL", "global": {}}]), json!({"cdc": false, "streams": []})] {
        connection.read(&state).fails(2, "config_error", &["GLOBAL or LEGACY"]);
    }
    connection.bed.fault(json!({"operation": "ReadRows", "kind": "error", "times": 100_000}));
    let mut impatient = connection.read_command(&json!([]));
    impatient.env("BQFERRY_RETRY_TIME", "0.2");
    assert_eq!(
        Messages::from(impatient).fails(1, "transient_error", &["d.t"]).statuses("t"),
        ["STARTED", "INCOMPLETE"]
    );
    connection.config["credentials_json"] = r#"{"private_key": "hunter2"#.into();
    assert!(!connection.read(&json!([])).fails(2, "config_error", &["credentials_json"]).text.contains("hunter2"));
}

#[test]
fn a_vanished_or_retyped_column_or_table_fails_its_stream_alone() {
    let connection = Connection::new(&format!("{ONE_ROW}; CREATE TABLE p.d.u AS SELECT 2 AS id")).select(None);
    for (change, phrases) in [
        ("CREATE OR REPLACE TABLE p.d.t AS SELECT 1 AS id", ["`body`", "no longer"]),
        ("CREATE OR REPLACE TABLE p.d.t AS SELECT 1.5 AS id, 'a' AS body", ["`id`", "FLOAT64"]),
        ("DROP TABLE p.d.t", ["d.t", "Not found"]),
    ] {
        connection.bed.sql(change);
        let messages = connection.read(&json!([])).fails(2, "config_error", &phrases);
        assert_eq!(messages.traces("error")[0]["stream_descriptor"], json!({"name": "t", "namespace": "d"}));
        assert_eq!((messages.statuses("t"), messages.ids()), (vec!["STARTED", "INCOMPLETE"], vec![2]));
    }
}

#[test]
fn columns_and_rows_are_chosen_in_bigquery_and_a_required_filter_is_named() {
    let mut connection = Connection::new(
        "CREATE TABLE p.d.t (day DATE, id INT64, body STRING) PARTITION BY day OPTIONS(require_partition_filter = true);
         INSERT p.d.t VALUES ('2025-05-01', 1, 'a'), ('2025-05-02', 2, 'b')",
    )
    .select(Some("day"));
    connection.streams[0]["stream"]["json_schema"]["properties"] = json!({"id": {"type": "integer"}});
    let refused = connection.read(&json!([])).fails(2, "config_error", &["`day`", "row_filters"]);
    assert!(!refused.text.contains("--"), "{}", refused.text);

    connection.config["row_filters"] = json!([{"table": "d.T", "condition": "TRUE"}]);
    connection.run("check").fails(0, "config_error", &["`d.T`", "no table"]);
    connection.read(&json!([])).fails(2, "config_error", &["`d.T`", "no table"]);

    let mut state = json!([]);
    connection.config["row_filters"] = json!([{"table": "d.t", "condition": "day >= '2025-05-02' -- recent"}]);
    assert_eq!(connection.read(&state).succeeds().rows(), [&json!({"id": 2})]);
    assert_eq!(connection.sync(&mut state), [2]);
    connection.bed.sql("INSERT p.d.t VALUES ('2025-05-03', 3, 'c')");
    assert_eq!(connection.sync(&mut state), [3]);
    connection.config["row_filters"] = json!([{"table": "t", "condition": "day >= '2025-05-01'"}]);
    assert_eq!(connection.sync(&mut state), [1, 2, 3]);
    assert_eq!(verdict(&connection.run("check").succeeds()), "SUCCEEDED");
}

#[test]
fn it_creates_nothing_and_the_job_project_pays() {
    let mut connection = Connection::with_ids(30);
    connection.bed.sql("CREATE VIEW p.d.v AS SELECT * FROM p.d.t");
    connection.config["job_project_id"] = "payer".into();
    connection.config["max_db_connections"] = 1.into();
    let connection = connection.select(None);
    assert_eq!(connection.read(&json!([])).succeeds().ids().len(), 60);
    assert_eq!(count(&connection, "ReadRows"), 2);
    connection.bed.set(json!({"max_response_bytes": 10}));
    connection.read(&json!([])).fails(2, "config_error", &["d.v", "row_filters"]);
    for request in requests(&connection) {
        assert!(request["user_agent"].as_str().unwrap().contains("bqferry/"), "{request}");
        match request["operation"].as_str().unwrap() {
            "CreateReadSession" => assert_eq!(request["body"]["parent"], "projects/payer"),
            job if job.starts_with("jobs.") => assert!(request["path"].as_str().unwrap().contains("/payer/")),
            other => assert!(["tables.get", "tables.list", "ReadRows"].contains(&other), "{other}"),
        }
    }
}

#[test]
fn change_history_delivers_deletes_and_updates_in_order() {
    let mut connection = Connection::new(
        "CREATE TABLE p.d.t (id INT64, tier STRING, PRIMARY KEY (id) NOT ENFORCED) OPTIONS(enable_change_history = true);
         INSERT p.d.t VALUES (1, 'free'), (2, 'free'), (3, 'pro')",
    );
    connection.config["update_method"] = "change_history".into();
    let (connection, mut state) = (connection.select(Some("_ab_cdc_cursor")), json!([]));
    assert_eq!(connection.streams[0]["stream"]["default_cursor_field"], json!(["_ab_cdc_cursor"]));
    assert_eq!(connection.sync(&mut state), [1, 2, 3]);
    connection.bed.sql("DELETE p.d.t WHERE id = 2");
    connection.bed.sql("UPDATE p.d.t SET tier = 'pro' WHERE id = 1");
    let messages = connection.read(&state).succeeds();
    let [deleted, updated] = messages.rows()[..] else { panic!("{}", messages.text) };
    assert_eq!((&deleted["id"], &deleted["_ab_cdc_deleted_at"]), (&json!(2), &deleted["_ab_cdc_updated_at"]));
    assert!(deleted["_ab_cdc_deleted_at"].is_string());
    assert_eq!((&updated["tier"], updated.get("_ab_cdc_deleted_at")), (&json!("pro"), Some(&Value::Null)));
    assert!(deleted["_ab_cdc_cursor"].as_i64() < updated["_ab_cdc_cursor"].as_i64());
    assert_eq!(connection.sync(&mut state), [1, 2]);
    assert_eq!(connection.sync(&mut state), [0; 0]);
    connection.bed.advance_hours(8 * 24);
    connection.read(&state).fails(2, "config_error", &["gap", "refresh the stream"]);
}
