//! Every write method with every mode: all 17 types, and what each mode promises.

use bqferry_model::samples;
use serde_json::json;

use crate::{
    bed::{Bed, sorted},
    conformance::write_arrow,
};

/// The options of each way to write.
pub const METHODS: [&str; 5] = [
    "--write-via load",
    "--write-via gcs --bucket staging",
    "--write-via storage",
    "--write-via storage --stream-type default",
    "--write-via insert",
];

/// A bed with the bucket that [`METHODS`] names, and no rate limit to wait for.
pub fn bed() -> Bed {
    let bed = Bed::new();
    bed.post("/storage/v1/b?project=p", json!({"name": "staging"}));
    bed.set(json!({"quotas": false, "new_column_delay_seconds": 0}));
    bed
}

pub fn table(bed: &Bed) -> serde_json::Value {
    bed.get("/bigquery/v2/projects/p/datasets/d/tables/t")
}

/// The rows of `p.d.t`, sorted.
pub fn held(bed: &Bed, columns: &str) -> Vec<String> {
    sorted(bed.cells(&format!("SELECT {columns} FROM p.d.t")))
}

#[track_caller]
pub fn assert_no_leftovers(bed: &Bed) {
    assert_eq!(bed.tables().into_iter().filter(|name| name.contains("staging")).collect::<Vec<_>>(), [""; 0]);
    assert_eq!(bed.get("/storage/v1/b/staging/o")["items"].as_array().map_or(0, Vec::len), 0);
    assert_eq!(bed.list(".state/bqferry"), [""; 0]);
}

fn lines(bed: &Bed, source: &str) -> Vec<String> {
    sorted(bed.run(&format!("copy {source} -")).succeeds().stdout.lines().map(String::from))
}

/// The first mode creates the table, and the others find it.
fn carries_through_every_mode(bed: &Bed, method: &str, select: &str) {
    let source = format!("all.arrow {select}");
    let once = lines(bed, &source);
    let twice = sorted([once.clone(), once.clone()].concat());
    let name = format!("bq://p/d/t{}", select.len());
    for (mode, expected) in [
        ("append --partition-by id:0:100:4", &once),
        ("append", &twice),
        ("overwrite", &once),
        ("upsert --key id", &once),
        ("append", &twice),
        ("replace-partitions", &once),
    ] {
        bed.run(&format!("copy all.arrow {name} {select} {method} --mode {mode}")).succeeds();
        assert_eq!(&lines(bed, &name), expected, "{method} --mode {mode}");
    }
}

fn carries_every_type(method: &str) {
    let bed = if method.contains("gcs") { bed() } else { Bed::for_conformance() };
    bed.set(json!({"quotas": false}));
    let (schema, batch) = samples::all_types();
    write_arrow(&bed, "all.arrow", &batch);
    carries_through_every_mode(&bed, method, "");
    // Without RANGE a load goes straight to the table, and without INTERVAL too it is Avro.
    for without in [&["RANGE"][..], &["RANGE", "INTERVAL"]].iter().filter(|_| METHODS[..2].contains(&method)) {
        let kept = schema.fields.iter().filter(|field| !field.any(&|field| without.contains(&field.ty.name())));
        let names: Vec<_> = kept.map(|field| field.name.as_str()).collect();
        carries_through_every_mode(&bed, method, &format!("--select {}", names.join(",")));
    }
}

#[test]
fn a_load_carries_every_type_in_every_mode() {
    carries_every_type(METHODS[0]);
}

#[test]
fn a_load_from_a_bucket_carries_every_type_in_every_mode() {
    carries_every_type(METHODS[1]);
}

#[test]
fn storage_write_carries_every_type_in_every_mode() {
    carries_every_type(METHODS[2]);
}

#[test]
fn the_default_stream_carries_every_type_in_every_mode() {
    carries_every_type(METHODS[3]);
}

#[test]
fn insert_all_carries_every_type_in_every_mode() {
    carries_every_type(METHODS[4]);
}

#[test]
fn random_schemas_survive_every_method() {
    let bed = bed();
    for seed in 0..25 {
        let ((schema, batch), method) = (samples::random(100 + seed), METHODS[seed as usize % 5]);
        write_arrow(&bed, "in.arrow", &batch);
        bed.write("schema.json", serde_json::to_string(&schema).unwrap());
        let mode = ["append", "overwrite"][seed as usize % 2];
        bed.run(&format!("copy in.arrow bq://p/d/t{seed} --schema schema.json {method} --mode {mode}")).succeeds();
        assert_eq!(lines(&bed, &format!("bq://p/d/t{seed}")), lines(&bed, "in.arrow --schema schema.json"), "{seed}");
    }
    assert_no_leftovers(&bed);
}

#[test]
fn an_upsert_applies_the_last_row_of_each_key_and_leaves_other_columns() {
    for method in METHODS {
        let bed = bed();
        bed.sql("CREATE TABLE p.d.t (id INT64, qty INT64 NOT NULL, note STRING)");
        bed.sql("INSERT p.d.t VALUES (1, 1, 'a'), (2, 2, 'b'), (3, 3, 'c'), (NULL, 4, 'd')");
        let rows = "1,10,\n5,50,\n2,,true\n1,11,false\n,40,\n3,,true\n3,30,\n6,60,\n6,,true\n";
        bed.write("in.csv", format!("id,qty,gone\n{rows}"));
        let copy = format!("copy in.csv bq://p/d/t --mode upsert --key ID --delete-when gone --json {method}");
        let summary = bed.run(&copy).succeeds().summary();
        assert_eq!(held(&bed, "*"), ["1,11,a", "3,30,c", "5,50,NULL", "NULL,40,d"], "{method}");
        assert_eq!((&summary["rows_read"], &summary["rows_written"]), (&json!(9), &json!(5)));
        assert_eq!(summary["bytes_billed"], bed.get("/sandbox/stats")["bytes_billed"]);
        assert_eq!(table(&bed)["schema"]["fields"][1]["mode"], "REQUIRED");
        assert_no_leftovers(&bed);

        bed.write("in.csv", "id,qty,gone\n1,,false\n");
        bed.run(&copy).exits(2).says(&["line 2", "`qty`", "REQUIRED"]);
    }
}

#[test]
fn source_order_decides_across_many_chunks_and_connections() {
    let rows: String = (0..60_000).map(|n| format!("{},{n},{:0100}\n", n % 100, 0)).collect();
    for method in METHODS {
        let bed = bed();
        bed.set(json!({"append_mbps": 8}));
        bed.write("in.csv", format!("id,n,pad\n{rows}"));
        bed.run(&format!("copy in.csv bq://p/d/t --mode upsert --key id {method}")).succeeds();
        assert_eq!(held(&bed, "COUNT(*), MIN(n)"), ["100,59900"], "{method}");
        assert_eq!(table(&bed)["clustering"]["fields"], json!(["id"]));
    }
}

#[test]
fn an_upsert_uses_the_primary_key_and_matches_floats() {
    let bed = bed();
    bed.sql("CREATE TABLE p.d.t (id INT64, x FLOAT64, PRIMARY KEY (id) NOT ENFORCED)");
    bed.write("in.csv", "id,x\n1,NaN\n2,0.0\n1,NaN\n");
    bed.run("copy in.csv bq://p/d/t --mode upsert").succeeds();
    bed.write("in.csv", "id,x\n3,NaN\n4,0.0\n5,-0.0\n");
    bed.run("copy in.csv bq://p/d/t --mode upsert --key x").succeeds();
    assert_eq!(held(&bed, "id"), ["3", "5"]);
}

#[test]
fn an_upsert_prunes_only_when_the_partition_is_part_of_the_key() {
    let bed = bed();
    bed.sql(
        "CREATE TABLE p.d.t (day DATE, id INT64, qty INT64) PARTITION BY day OPTIONS(require_partition_filter = true)",
    );
    bed.sql("INSERT p.d.t VALUES ('2024-01-15', 8, 1), ('2025-07-04', 9, 1)");
    let all = || sorted(bed.cells("SELECT * FROM p.d.t WHERE day > '2000-01-01'"));
    bed.write("in.csv", "day,id,qty\n2025-07-04,9,3\n");
    bed.run("copy in.csv bq://p/d/t --mode upsert --key day,id").succeeds();
    assert!(bed.statements()[0].contains("T.`day` BETWEEN DATE '2025-07-04' AND DATE '2025-07-04'"));
    bed.write("in.csv", "day,id,qty\n2025-07-04,8,3\n");
    bed.run("copy in.csv bq://p/d/t --mode upsert --key id").succeeds();
    assert_eq!(all(), ["2025-07-04,8,3", "2025-07-04,9,3"]);
    bed.run("copy in.csv bq://p/d/t --mode overwrite --write-via storage").succeeds();
    assert_eq!(all(), ["2025-07-04,8,3"]);
}

#[test]
fn only_the_partitions_in_the_input_are_replaced() {
    for method in METHODS {
        let bed = bed();
        bed.sql("CREATE TABLE p.d.t (day DATE, id INT64) PARTITION BY day");
        bed.sql("INSERT p.d.t VALUES ('2025-08-01', 1), ('2025-08-02', 2), ('2025-08-02', 3), (NULL, 4)");
        let copy = |rows: &str, options: &str| {
            bed.write("in.csv", format!("day,id\n{rows}"));
            bed.run(&format!("copy in.csv bq://p/d/t --mode replace-partitions {method} {options}"))
        };
        for rows in ["2025-08-02,5\n2025-08-03,6\n", "2025-08-02,5\n2025-08-03,6\n", ""] {
            copy(rows, "").succeeds();
            assert_eq!(held(&bed, "id"), ["1", "4", "5", "6"], "{method}");
        }
        let window = "--from 2025-08-02 --until 2025-08-03";
        copy("2025-08-02,7\n2025-08-03,8\n", window).exits(2).says(&["line 3", "2025-08-03", "--until"]);
        assert_eq!(held(&bed, "id"), ["1", "4", "5", "6"]);
        copy(",9\n", "").succeeds();
        assert_eq!(held(&bed, "id"), ["1", "5", "6", "9"]);
        assert_no_leftovers(&bed);
    }
}

#[test]
fn a_window_that_ends_inside_a_partition_keeps_its_other_rows() {
    let bed = bed();
    bed.sql("CREATE TABLE p.d.t (day DATE, id INT64) PARTITION BY DATE_TRUNC(day, MONTH)");
    bed.sql("INSERT p.d.t VALUES ('2025-08-01', 1), ('2025-08-20', 2), ('2025-09-01', 3)");
    bed.write("in.csv", "day,id\n2025-08-15,4\n");
    bed.run("copy in.csv bq://p/d/t --mode replace-partitions --from 2025-08-10").succeeds();
    assert_eq!(held(&bed, "id"), ["1", "3", "4"]);
    bed.run("copy in.csv bq://p/d/t --mode replace-partitions").succeeds();
    assert_eq!(held(&bed, "id"), ["3", "4"]);
}

#[test]
fn an_overwrite_changes_only_the_rows() {
    for method in METHODS {
        let bed = bed();
        let fields = json!([
            {"name": "id", "type": "INTEGER", "mode": "REQUIRED"},
            {"name": "hired", "type": "DATE", "description": "First day"},
            {"name": "pay", "type": "NUMERIC", "policyTags": {"names": ["projects/p/locations/us/taxonomies/1/policyTags/2"]}},
        ]);
        let resource = json!({
            "tableReference": {"tableId": "t"}, "schema": {"fields": fields}, "description": "Staff", "labels": {"team": "hr"},
            "timePartitioning": {"type": "MONTH", "field": "hired"}, "clustering": {"fields": ["id"]},
        });
        bed.post("/bigquery/v2/projects/p/datasets/d/tables", resource);
        bed.sql("INSERT p.d.t VALUES (9, '2020-01-01', 1)");
        let keys =
            ["schema", "description", "labels", "timePartitioning", "clustering", "expirationTime", "creationTime"];
        let settings = || keys.map(|key| table(&bed)[key].clone());
        let before = settings();
        bed.write("in.csv", "id,hired,pay\n1,2021-02-03,10.50\n");
        for _ in 0..2 {
            bed.run(&format!("copy in.csv bq://p/d/t --mode overwrite {method}")).succeeds();
            assert_eq!((held(&bed, "*"), settings()), (vec!["1,2021-02-03,10.5".to_string()], before.clone()));
        }
    }
}

#[test]
fn an_overwrite_keeps_row_access_policies() {
    let bed = bed();
    bed.set(json!({"truncate_data_drops_row_policies": true}));
    bed.sql("CREATE TABLE p.d.t AS SELECT 1 AS id");
    let path = "/bigquery/v2/projects/p/datasets/d/tables/t/rowAccessPolicies";
    bed.post(path, json!({"rowAccessPolicyReference": {"policyId": "everyone"}, "filterPredicate": "TRUE"}));
    bed.write("in.csv", "id\n2\n");
    bed.run("copy in.csv bq://p/d/t --mode overwrite").succeeds().says(&["billed", "row access policies"]);
    let policies = bed.get(path);
    assert_eq!((held(&bed, "id"), policies["rowAccessPolicies"].as_array().unwrap().len()), (vec!["2".to_string()], 1));
}

#[test]
fn an_input_without_rows_removes_nothing_unless_asked() {
    for method in METHODS {
        let bed = bed();
        bed.sql("CREATE TABLE p.d.t AS SELECT 1 AS id UNION ALL SELECT 2");
        bed.write("none.csv", "id\n");
        bed.write("cut.jsonl", "{\"id\":3}\n{\"id\":");
        bed.run(&format!("copy none.csv bq://p/d/t --mode upsert --key id {method}")).succeeds();
        bed.run(&format!("copy none.csv bq://p/d/t --mode overwrite {method}")).exits(2).says(&["--allow-empty"]);
        bed.run(&format!("copy cut.jsonl bq://p/d/t --mode overwrite {method}")).exits(2);
        assert_eq!((held(&bed, "id"), bed.statements()), (vec!["1".to_string(), "2".to_string()], vec![]));
        bed.run(&format!("copy none.csv bq://p/d/t --mode overwrite --allow-empty {method}")).succeeds();
        assert_eq!(held(&bed, "id"), [""; 0], "{method}");
        bed.run(&format!("copy none.csv bq://p/d/fresh {method}")).succeeds();
        assert_eq!(bed.tables(), ["fresh", "t"]);
        assert_no_leftovers(&bed);
    }
}

#[test]
fn a_plain_append_takes_one_free_job_and_few_requests() {
    let bed = bed();
    bed.sql("CREATE TABLE p.d.t (id INT64)");
    bed.write("in.csv", "id\n1\n");
    bed.run("copy in.csv bq://p/d/t").succeeds();
    let stats = bed.get("/sandbox/stats");
    assert_eq!((&stats["jobs"], &stats["bytes_billed"]), (&json!({"load": 1}), &json!(0)));
    let requests = stats["requests"].as_object().unwrap().iter().filter(|(name, _)| *name != "jobs.get");
    assert_eq!(requests.map(|(_, count)| count.as_u64().unwrap()).sum::<u64>(), 2, "{stats}");
}

#[test]
fn a_statement_over_the_cap_is_refused_before_the_table_is_touched() {
    let bed = bed();
    bed.sql("CREATE TABLE p.d.t AS SELECT 1 AS id");
    bed.write("in.csv", "id,extra\n2,x\n");
    let copy = |cap| bed.run(&format!("copy in.csv bq://p/d/t --mode upsert --key id --max-bytes-billed {cap}"));
    for cap in ["1MB", "15MiB"] {
        copy(cap).exits(2).says(&["--max-bytes-billed"]);
        assert_eq!(held(&bed, "*"), ["1"]);
        assert_no_leftovers(&bed);
    }
    copy("1GB").succeeds();
    copy("1GB").succeeds();
    assert_eq!(held(&bed, "*"), ["1,NULL", "2,x"]);
}

#[test]
fn options_that_do_not_fit_the_table_are_explained() {
    let bed = bed();
    bed.sql("CREATE TABLE p.d.t (id INT64 NOT NULL, doc JSON); CREATE VIEW p.d.v AS SELECT 1 AS id");
    bed.write("in.csv", "id,doc\n1,{}\n");
    bed.write("part.csv", "doc\n{}\n");
    for (arguments, phrase) in [
        ("in.csv bq://p/d/t --mode replace-partitions", "not partitioned"),
        ("in.csv bq://p/d/t --mode upsert", "--key"),
        ("in.csv bq://p/d/t --mode upsert --key doc", "JSON"),
        ("in.csv bq://p/d/t --mode upsert --key nope", "`nope`"),
        ("in.csv bq://p/d/t --key id", "--mode upsert"),
        ("in.csv bq://p/d/t --write-via gcs", "--bucket"),
        ("part.csv bq://p/d/t", "`id`"),
        ("in.csv bq://p/d/v", "view"),
        ("in.csv bq://p/d/new --partition-by id", "START:END:STEP"),
        ("in.csv bq://p/d/new --cluster-by nope", "`nope`"),
        ("in.csv bq://p/elsewhere/new", "--location"),
    ] {
        bed.run(&format!("copy {arguments}")).exits(2).says(&[phrase]);
    }
    assert_eq!((bed.tables(), held(&bed, "id")), (vec!["t".to_string(), "v".to_string()], vec![]));
    assert_no_leftovers(&bed);
}
