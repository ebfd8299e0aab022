//! Rules of the real service that its users have run into.

use serde_json::json;

use crate::write_modes::{bed, held, table};

#[test]
fn a_column_may_be_named_like_an_alias_of_the_merge() {
    let bed = bed();
    bed.sql("CREATE TABLE p.d.t AS SELECT 1 AS id, 'old' AS t, 'old' AS s");
    bed.args(&["query", "UPDATE p.d.t AS T SET t = 'x' WHERE TRUE"]).exits(2).says(&["entire row"]);
    bed.write("in.csv", "id,t,s\n1,a,b\n");
    bed.run("copy in.csv bq://p/d/t --mode upsert --key id").succeeds();
    assert_eq!(held(&bed, "*"), ["1,a,b"]);
}

#[test]
fn a_table_with_policy_tags_takes_rows_from_an_account_that_may_not_set_them() {
    let bed = bed();
    let tags = json!({"names": ["projects/p/locations/us/taxonomies/1/policyTags/2"]});
    let pay = json!({"name": "pay", "type": "INTEGER", "policyTags": tags});
    let fields = json!([pay, {"name": "before", "type": "RECORD", "fields": [pay]}]);
    let resource = json!({"tableReference": {"tableId": "t"}, "schema": {"fields": fields}});
    bed.post("/bigquery/v2/projects/p/datasets/d/tables", resource);
    bed.deny("bigquery.tables.setCategory");
    let schema = table(&bed)["schema"].clone();
    bed.write("in.jsonl", r#"{"pay": 2, "before": {"pay": 1}}"#);
    for options in ["--mode overwrite", "", "--write-via gcs --bucket staging"] {
        bed.run(&format!("copy in.jsonl bq://p/d/t {options}")).succeeds();
    }
    assert_eq!((held(&bed, "pay, before.pay"), &table(&bed)["schema"]), (vec!["2,1".to_string(); 3], &schema));

    bed.write("tagged.json", schema["fields"].to_string());
    bed.run("copy in.jsonl bq://p/d/new --schema tagged.json").exits(2).says(&["setCategory", "dataOwner"]);
}

#[test]
fn a_statement_waits_for_room_in_the_tables_queue() {
    let bed = bed();
    let message = "Resources exceeded during query execution: Too many DML statements outstanding against table t";
    bed.fault(
        json!({"operation": "job.query", "kind": "job_error", "reason": "resourcesExceeded", "message": message}),
    );
    bed.write("in.csv", "id\n1\n");
    bed.run("copy in.csv bq://p/d/t --mode upsert --key id").succeeds();
    assert_eq!(held(&bed, "id"), ["1"]);
    assert_eq!(bed.get("/sandbox/faults")["faults"][0]["fired"], 1);
}
