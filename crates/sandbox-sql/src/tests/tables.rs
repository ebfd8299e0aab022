use std::sync::Arc;

use arrow::datatypes::{DataType, IntervalUnit};

use super::*;
use crate::{Scan, Schema, Write};

fn schema(fields: serde_json::Value) -> Result<Schema> {
    Schema::from_json(&json!({ "fields": fields }))
}

#[test]
fn schemas_keep_unknown_keys_and_refuse_bad_names() {
    let given = schema(json!([{ "name": "a", "type": "decimal", "precision": 5, "policyTags": { "names": ["x"] } }]));
    let echoed = json!({ "name": "a", "type": "NUMERIC", "mode": "NULLABLE", "precision": "5", "policyTags": { "names": ["x"] } });
    assert_eq!(given.unwrap().to_json()["fields"][0], echoed);
    let cases =
        [("größe #1", ""), ("a.b", "!Invalid field name"), ("_partition_x", "!prefixes"), ("ID", "!already exists")];
    let beside_id =
        |name| schema(json!([{ "name": "id", "type": "INT64" }, { "name": name, "type": "BOOL" }]))?.validate();
    compare(cases.iter().map(|&(name, expected)| (name, expected, beside_id(name).map(|()| String::new()))));
    let nest = |inner, _| json!([{ "name": "r", "type": "RECORD", "fields": inner }]);
    let nested = |levels| schema((0..levels).fold(json!([{ "name": "x", "type": "BOOL" }]), nest)).unwrap().validate();
    assert!(nested(15).is_ok() && nested(16).is_err());
}

#[test]
fn patches_add_and_relax_at_any_depth() {
    let warehouse = warehouse("CREATE TABLE t (r ARRAY<STRUCT<a INT64 NOT NULL>>); INSERT t VALUES ([STRUCT(1)])");
    let cases = [
        (r#"[{"name":"a","type":"STRING"}]"#, "!Field r.a has changed type from INTEGER to STRING"),
        (r#"[{"name":"b","type":"DATE"}]"#, "!Field r.a is missing"),
        (r#"[{"name":"a","type":"INT64"},{"name":"b","type":"DATE","mode":"REQUIRED"}]"#, "!Cannot add required"),
        (
            r#"[{"name":"a","type":"INT64"},{"name":"b","type":"DATE"},{"name":"c","type":"JSON","mode":"REPEATED"}]"#,
            "[(1, NULL, [])]",
        ),
    ];
    let patch = |fields: &str| {
        let fields: serde_json::Value = serde_json::from_str(fields).unwrap();
        let patch = json!({ "schema": { "fields": [{ "name": "r", "type": "RECORD", "mode": "REPEATED", "fields": fields }] } });
        warehouse.change(|catalog| catalog.patch_table(&id("t"), &patch).map(|_| ()))?;
        Ok(text(&warehouse.catalog().scan(&Scan { table: id("t"), ..Scan::default() })?.rows))
    };
    compare(cases.iter().map(|&(fields, expected)| (fields, expected, patch(fields))));
}

#[test]
fn scans_select_restrict_and_share_stored_batches() {
    let warehouse = with_all_types();
    let scan = |fields: &[&str], restriction: &str| {
        let fields = fields.iter().map(|name| name.to_string()).collect();
        warehouse.catalog().scan(&Scan {
            table: id("every"),
            fields,
            restriction: restriction.into(),
            ..Scan::default()
        })
    };
    let cases = [
        ("", "1|([(k)]); 2|NULL"),
        ("st.x > 1 AND `d` < '2000-01-01'", "1|([(k)])"),
        ("id = (SELECT 1)", "!Subqueries"),
        ("id", "!BOOL"),
    ];
    compare(
        cases.iter().map(|&(test, rows)| (test, rows, scan(&["st.tags.k", "ID"], test).map(|found| text(&found.rows)))),
    );
    assert_eq!(text(&scan(&[], "id > 0").unwrap().rows), format!("{EXTREMES_TEXT}; {NULLS_TEXT}"));
    assert_eq!(scan(&["id", "s", "a"], "").unwrap().bytes_billed, 16 + 5 + 16);
    let [first, second] = [(); 2].map(|()| scan(&["s"], "").unwrap().rows.batches[0].column(0).clone());
    assert!(Arc::ptr_eq(&first, &second));

    let nested = scan(&["st"], "").unwrap().rows;
    let wire = Rows {
        batches: nested.batches.iter().map(|batch| nested.schema.to_wire(batch).unwrap()).collect(),
        ..nested.clone()
    };
    assert_eq!(text(&wire), text(&nested));
    let huge = scan(&["i"], "").unwrap().rows;
    assert_eq!(huge.schema.wire_arrow().field(0).data_type(), &DataType::Interval(IntervalUnit::MonthDayNano));
    assert!(huge.schema.to_wire(&huge.batches[0]).is_err());
}

#[test]
fn writes_replace_a_partition_or_everything() {
    let warehouse = warehouse(
        "CREATE TABLE t (day DATE, id INT64) PARTITION BY day; INSERT t VALUES ('2025-01-01', 1), ('2025-01-02', 2)",
    );
    let before = warehouse.clock.now();
    let replace = |sql, partition: Option<&str>| {
        let Rows { schema, batches } = run(&warehouse, sql)?.rows.unwrap();
        let write = Write {
            batches,
            schema: Some(schema),
            replace: true,
            partition: partition.map(String::from),
            ..Write::default()
        };
        warehouse.change(|catalog| catalog.write(&id("t"), write))
    };
    let read =
        |snapshot| text(&warehouse.catalog().scan(&Scan { table: id("t"), snapshot, ..Scan::default() }).unwrap().rows);
    let row = "SELECT DATE '2025-01-02' day, 3 id";
    assert!(replace(row, Some("20250101")).unwrap_err().message.contains("different partitions"));
    replace(row, Some("20250102")).unwrap();
    assert_eq!(read(None), "2025-01-01|1; 2025-01-02|3");
    replace("SELECT DATE '2025-01-03' day, 'x' id", None).unwrap();
    assert_eq!((read(None), read(Some(before))), ("2025-01-03|x".into(), "2025-01-01|1; 2025-01-02|2".into()));
}

#[test]
fn row_errors_name_each_row_and_field() {
    let warehouse = warehouse("CREATE TABLE t (day DATE, r ARRAY<STRUCT<s STRING(1) NOT NULL>>) PARTITION BY day");
    let sql = "SELECT DATE '2001-01-01' day, [STRUCT('a' AS s), STRUCT(x AS s)] r FROM UNNEST(['b', NULL, 'cc']) x";
    let batch = &run(&warehouse, sql).unwrap().rows.unwrap().batches[0];
    let catalog = warehouse.catalog();
    let table = catalog.table(&id("t")).unwrap();
    let places: Vec<_> = table.schema.row_errors(batch).into_iter().map(|error| (error.row, error.field)).collect();
    assert_eq!(places, [(1, "r.s".into()), (2, "r.s".into())]);
    assert_eq!(table.schema.conform(batch).unwrap_err().row, 1);
    assert_eq!(table.check_streamed(batch, catalog.now()).len(), 3);
}
