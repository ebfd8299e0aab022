//! What the campaign has found, each as the smallest schedule that shows it.

use serde_json::json;

use crate::{
    bed::{Bed, Outcome, words},
    write_modes::{bed, held},
};

fn stocked() -> Bed {
    let bed = bed();
    bed.sql("CREATE TABLE p.d.s AS SELECT 1 AS id");
    bed.write("in.csv", "id\n1\n");
    bed
}

/// Runs the command, and lets the hours pass while it waits at its first request of this operation.
fn overtaken_at(bed: &Bed, line: &str, operation: &str, hours: u64) -> Outcome {
    bed.fault(json!({"operation": operation, "kind": "hold"}));
    let child = bed.spawn(line);
    bed.wait_until_held();
    bed.advance_hours(hours);
    bed.post("/sandbox/release", json!({}));
    Outcome::of(child)
}

fn impatiently(bed: &Bed, line: &str) -> Outcome {
    Outcome::of(bed.command(&words(line)).env("BQFERRY_RETRY_TIME", "0.1").spawn().unwrap())
}

#[test]
fn what_a_run_made_and_lost_to_expiry_asks_only_for_a_rerun() {
    let bed = stocked();
    for operation in ["jobs.getQueryResults", "CreateReadSession"] {
        overtaken_at(&bed, "copy bq://p/d/s - --read-via query", operation, 25).exits(1).says(&["lasts a day"]);
    }
    for operation in ["job.load", "job.query"] {
        let line = "copy in.csv bq://p/d/t --mode upsert --key id";
        overtaken_at(&bed, line, operation, 49).exits(1).says(&["staging table has expired"]);
    }
}

#[test]
fn files_that_a_dead_run_staged_go_after_a_week() {
    let (bed, options) = (stocked(), "bq://p/d/t --write-via gcs --bucket staging");
    let objects = || bed.get("/storage/v1/b/staging/o")["items"].as_array().map_or(0, Vec::len);
    bed.run("copy in.csv gs://staging/theirs.csv").succeeds();
    bed.kill_at(&format!("copy bq://p/d/s {options}"), json!({"operation": "jobs.insert", "kind": "hold"}));
    for (days, left) in [(6, 2), (2, 1)] {
        bed.advance_hours(days * 24);
        bed.run(&format!("copy in.csv {options}")).succeeds();
        assert_eq!(objects(), left);
    }
    assert_eq!(held(&bed, "COUNT(*)"), ["3"]);
}

#[test]
fn a_rerun_adds_nothing_to_a_bucket_after_the_last_reply_was_lost() {
    let (bed, line) = (stocked(), "copy bq://p/d/s gs://staging/out/");
    bed.fault(json!({"operation": "objects.delete", "kind": "lose_reply", "times": 1_000_000}));
    impatiently(&bed, line).exits(1);
    bed.clear_faults();
    bed.run(line).succeeds().says(&["already written"]);
    assert_eq!(bed.rows("gs://staging/out/"), ["1"]);
    bed.run(line).succeeds();
    assert_eq!(bed.rows("gs://staging/out/"), ["1", "1"]);
}

#[test]
fn a_folder_that_was_complete_but_not_closed_does_not_swallow_other_input() {
    let bed = stocked();
    let fail_to_close = |line: &str| {
        bed.fault(json!({"operation": "objects.delete", "kind": "error", "reason": "quotaExceeded"}));
        bed.run_with_input(line, r#"{"id": 1}"#).exits(1);
    };
    fail_to_close("copy - gs://staging/piped/");
    bed.run_with_input("copy - gs://staging/piped/", r#"{"id": 2}"#).succeeds();
    assert_eq!(bed.rows("gs://staging/piped/"), ["1", "2"]);

    let (append, overwrite) = ("copy in.csv gs://staging/a/", "copy in.csv gs://staging/b/ --mode overwrite");
    [append, overwrite].into_iter().for_each(fail_to_close);
    bed.write("in.csv", "id\n22\n");
    bed.run(append).exits(2).says(&["the input has changed"]);
    bed.run(append).succeeds();
    bed.run(overwrite).succeeds();
    assert_eq!([bed.rows("gs://staging/a/"), bed.rows("gs://staging/b/")].concat(), ["1", "22", "22"]);
}

#[test]
fn a_torn_reject_does_not_spoil_the_next() {
    let bed = stocked();
    bed.write("in.csv", "id\n1\nmany\n");
    bed.write("bad.jsonl", r#"{"source":"in.c"#);
    bed.run("copy in.csv bq://p/d/s --rejects bad.jsonl").succeeds();
    let last: serde_json::Value = serde_json::from_str(bed.read("bad.jsonl").lines().last().unwrap()).unwrap();
    assert_eq!(last["value"], "many");
}

#[test]
fn a_pipe_hears_of_a_delete_that_follows_a_failed_first_snapshot() {
    let (bed, line) = (stocked(), "copy bq://p/d/s - --format csv --changes --state state.json");
    bed.sql("ALTER TABLE p.d.s SET OPTIONS(enable_change_history = true); INSERT p.d.s VALUES (2)");
    bed.set(json!({"read_streams": 1, "rows_per_reply": 1}));
    bed.fault(json!({"operation": "ReadRows", "kind": "error", "status": 501, "after_messages": 1}));
    bed.run(line).exits(1);
    bed.sql("DELETE p.d.s WHERE id = 1");
    let changes = || bed.run(line).succeeds().rows().iter().map(|row| row[..8].to_owned()).collect::<Vec<_>>();
    assert_eq!([changes(), changes(), changes()], [&["1,INSERT", "2,INSERT"][..], &["1,DELETE"], &[]]);
}
