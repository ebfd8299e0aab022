//! `query`, `ls`, `schema`, `check`, `verify` and `demo`.

use serde_json::{Value, json};

use crate::bed::Bed;

#[test]
fn a_query_keeps_its_order_and_goes_anywhere() {
    let bed = Bed::new();
    bed.set(json!({"rows_per_reply": 100}));
    let sql = "SELECT n FROM UNNEST(GENERATE_ARRAY(1, 3000)) AS n ORDER BY n DESC";
    let expected: String = (1..=3000).rev().map(|n| format!("{{\"n\":{n}}}\n")).collect();
    assert_eq!(bed.args(&["query", sql]).succeeds().stdout, expected);
    bed.args(&["query", sql, "out.parquet"]).succeeds();
    bed.args(&["query", sql, "bq://p/d/t"]).succeeds();
    bed.run("verify out.parquet bq://p/d/t").succeeds().says(&["3,000 rows"]);
}

#[test]
fn a_statement_reports_the_rows_that_it_changed_and_a_mistake_its_cause() {
    let bed = Bed::new();
    assert_eq!(bed.args(&["query", "CREATE TABLE p.d.t (id INT64)"]).succeeds().stdout, "");
    let inserted = bed.args(&["query", "INSERT p.d.t VALUES (1), (2)", "--json"]).succeeds();
    assert_eq!((inserted.stdout.as_str(), &inserted.summary()["rows_changed"]), ("", &json!(2)));
    bed.args(&["query", "DELETE p.d.t WHERE TRUE", "--dry-run"]).succeeds();
    bed.args(&["query", "DELETE p.d.t WHERE TRUE", "out.csv"]).exits(2).says(&["gives no rows"]);
    assert_eq!(bed.rows("bq://p/d/t"), ["1", "2"]);
    bed.args(&["query", "SELECT nope FROM p.d.t"]).exits(2).says(&["nope"]);
}

#[test]
fn ls_pages_through_datasets_and_tables() {
    let bed = Bed::new();
    bed.set(json!({"list_page_size": 2}));
    bed.sql(
        "CREATE TABLE p.d.a (id INT64, s STRUCT<x DATE>, PRIMARY KEY (id) NOT ENFORCED); INSERT p.d.a (id) VALUES (1)",
    );
    bed.sql("CREATE VIEW p.d.b AS SELECT id FROM p.d.a; CREATE TABLE p.d.c (id INT64); CREATE SCHEMA p.e; CREATE SCHEMA p.f");
    assert_eq!(bed.run("ls").succeeds().stdout.lines().skip(2).map(|line| &line[..1]).collect::<String>(), "def");
    let listed = bed.run("ls bq://p/d").succeeds().stdout;
    assert_eq!(
        listed.lines().nth(2).unwrap().split_whitespace().collect::<Vec<_>>(),
        ["a", "TABLE", "1", "8", "B", "id"]
    );
    let lines: Vec<Value> =
        bed.run("ls bq://p/d --json").stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(lines.iter().map(|line| line["kind"].as_str().unwrap()).collect::<Vec<_>>(), ["TABLE", "VIEW", "TABLE"]);
    assert_eq!(
        (&lines[0]["primary_key"], &lines[0]["schema"][1]["fields"][0]["type"]),
        (&json!(["id"]), &json!("DATE"))
    );
    bed.run("ls bq://p/none").exits(2).says(&["none"]);
}

#[test]
fn a_printed_schema_makes_the_same_table() {
    let bed = Bed::new();
    bed.sql("CREATE TABLE p.d.a (code STRING NOT NULL, pay NUMERIC(10, 2), tags ARRAY<DATE>)");
    bed.write("schema.json", bed.run("schema bq://p/d/a").succeeds().stdout);
    bed.run_with_input("copy - bq://p/d/b --format csv --schema schema.json", "pay,code\n1.5,12\n").succeeds();
    assert_eq!(bed.run("schema bq://p/d/b").stdout, bed.read("schema.json"));
    assert_eq!(bed.rows("bq://p/d/b"), ["12,1.5,[]"]);
}

#[test]
fn check_prints_the_command_that_grants_each_missing_role() {
    let bed = Bed::new();
    bed.sql("CREATE TABLE p.d.t (id INT64)");
    bed.post("/storage/v1/b?project=p", json!({"name": "stage"}));
    assert!(!bed.run("check bq://p/d --bucket stage").succeeds().stdout.contains("missing"));
    assert_eq!(bed.tables(), ["t"]);
    for permission in ["bigquery.readsessions.create", "bigquery.tables.updateData", "storage.objects.create"] {
        bed.deny(permission);
    }
    let report = bed.run("check bq://p/d/t --bucket stage").exits(2).stdout;
    assert_eq!(report.lines().filter(|line| line.starts_with("missing")).count(), 3, "{report}");
    for command in ["gcloud projects add-iam-policy-binding p", "roles/bigquery.dataEditor p:d.t", "gs://stage"] {
        assert!(report.contains(command), "{report}");
    }
}

#[test]
fn verify_ignores_order_and_spelling_and_shows_the_rows_that_differ() {
    let bed = Bed::new();
    bed.sql("CREATE TABLE p.d.t AS SELECT 1 AS id, NUMERIC '1.5' AS pay UNION ALL SELECT 2, NUMERIC '2'");
    let verify = |text: &str| bed.run_with_input("verify - bq://p/d/t --format csv", text);
    verify("PAY,id\n2.00,2\n1.50,1\n").succeeds();
    let changed = verify("id,pay\n1,1.5\n2,2.000000001\n").exits(3).stdout;
    for phrase in ["values differ in `pay`", "stdin, line 3: id=2, pay=2.000000001", "id=2, pay=2\n"] {
        assert!(changed.contains(phrase), "{changed}");
    }
    for (text, phrase) in [
        ("id,pay\n1,2\n2,1.5\n", "only in - (2)"),
        ("id,pay\n1,1.5\n2,2\n2,2\n", "has 3"),
        ("id,pay\n1,1.5\n2,2\nx,1\n", "line 4"),
        ("id\n1\n2\n", "`pay` is only in bq://p/d/t"),
    ] {
        let found = verify(text).exits(3).stdout;
        assert!(found.contains(phrase), "{found}");
    }
    bed.run_with_input("verify - bq://p/d/t --format csv --where id=2", "id,pay\n2,2\n").succeeds();
}

#[test]
fn copy_verify_checks_the_runs_own_rows() {
    let bed = Bed::new();
    bed.write("a.csv", "id,v\n1,a\n2,b\n");
    bed.write("b.csv", "id,v,gone\n2,x,false\n2,c,false\n1,a,true\n");
    for line in [
        "a.csv bq://p/d/t",
        "b.csv bq://p/d/t --mode upsert --key id --delete-when gone",
        "a.csv bq://p/d/t",
        "a.csv out/",
        "b.csv out/",
        "bq://p/d/t t.avro",
    ] {
        assert_eq!(bed.run(&format!("copy {line} --verify --json")).succeeds().summary()["verified"], true, "{line}");
    }
    for checked in [true, false] {
        assert_eq!(
            bed.run("copy a.csv bq://p/d/u --run-id x --verify --json").succeeds().summary()["verified"],
            checked
        );
    }
    bed.set(json!({"discard": true}));
    bed.run_with_input("copy - bq://p/d/t --format csv --verify", "id,v\n9,z\n")
        .exits(3)
        .says(&["1 of the rows written"]);
}

#[test]
fn the_demo_runs_on_its_sample_and_on_a_file() {
    let bed = Bed::new();
    let shown = bed.run("demo").succeeds().stdout;
    assert!(shown.contains("$ bqferry verify") && shown.contains(r#""fare":90071992547409.93"#), "{shown}");
    bed.write("mine.jsonl", "{\"a\": {\"b\": [1]}}\n");
    assert!(bed.run("demo mine.jsonl").succeeds().stdout.contains(r#"{"a":{"b":[1]}}"#));
    assert_eq!(bed.list("."), [".state", "mine.jsonl"]);
}

#[test]
fn completions_know_the_options() {
    assert!(Bed::new().run("completions bash").succeeds().stdout.contains("--read-via"));
}
