//! Each row lands once, whatever is killed, lost or run at the same time.

use serde_json::{Value, json};

use crate::{
    bed::{Bed, Outcome, words},
    write_modes::{METHODS, assert_no_leftovers, bed, held},
};

const OLD: [&str; 2] = ["1,old", "11,old"];
const MODES: [(&str, &[&str]); 4] = [
    ("append", &["1,new", "1,old", "11,old", "2,new"]),
    ("overwrite", &["1,new", "2,new"]),
    ("upsert --key id", &["1,new", "11,old", "2,new"]),
    ("replace-partitions", &["1,new", "11,old", "2,new"]),
];

fn stocked() -> Bed {
    let bed = bed();
    bed.write("in.csv", "id,note\n1,new\n2,new\n");
    restock(&bed);
    bed
}

fn restock(bed: &Bed) {
    bed.sql(
        "DROP TABLE IF EXISTS p.d.t;
         CREATE TABLE p.d.t (id INT64, note STRING) PARTITION BY RANGE_BUCKET(id, GENERATE_ARRAY(0, 100, 10));
         INSERT p.d.t VALUES (1, 'old'), (11, 'old')",
    );
}

/// The requests of an undisturbed run, each as a fault that would meet it. Polls of a job vary in number.
fn steps(bed: &Bed, line: &str) -> Vec<Value> {
    bed.call("DELETE", "/sandbox/stats", Value::Null);
    bed.run(line).succeeds();
    let stats = bed.get("/sandbox/stats");
    let requests = stats["requests"].as_object().unwrap().iter().filter(|(operation, _)| *operation != "jobs.get");
    let each = |(operation, count): (&String, &Value)| {
        (0..count.as_u64().unwrap()).map(|skip| json!({"operation": operation, "skip": skip})).collect::<Vec<_>>()
    };
    requests.flat_map(each).collect()
}

fn with(mut fault: Value, more: Value) -> Value {
    fault.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    fault
}

/// Kills the run before and after each request, and loses each reply in turn.
fn survives_every_step(bed: &Bed, line: &str, reset: impl Fn(), before: &[&str], after: &[&str], seed: u64) {
    let mut rng = fastrand::Rng::with_seed(seed);
    let rows = || if bed.tables().contains(&"t".into()) { held(bed, "id, note") } else { Vec::new() };
    reset();
    for step in steps(bed, line) {
        for after_effect in [false, true] {
            reset();
            bed.fault(with(step.clone(), json!({"kind": "hold", "after_effect": after_effect})));
            let mut child = bed.spawn(line);
            bed.wait_until_held();
            child.kill().unwrap();
            child.wait().unwrap();
            bed.clear_faults();
            let place = format!("{line}: killed at {step}, after it: {after_effect}");
            assert!(rows() == before || rows() == after, "{place}: {:?}", rows());
            // The dead run's last request is dropped, lands before the rerun, or lands after it.
            let fate = rng.u8(..3);
            if fate < 2 {
                bed.post("/sandbox/release", json!({"drop": fate == 0}));
            }
            bed.run(line).succeeds();
            assert_no_leftovers(bed);
            bed.post("/sandbox/release", json!({}));
            assert_eq!(rows(), after, "{place}, fate {fate}");
            remove_late_staging(bed);
        }
        reset();
        bed.fault(with(step.clone(), json!({"kind": "lose_reply"})));
        bed.run(line).succeeds();
        bed.clear_faults();
        assert_eq!(rows(), after, "{line}: lost the reply of {step}");
        assert_no_leftovers(bed);
    }
}

/// A request that outlived its rerun may have made staging that only expiry would remove.
fn remove_late_staging(bed: &Bed) {
    bed.advance_hours(49);
    for object in bed.get("/storage/v1/b/staging/o")["items"].as_array().into_iter().flatten() {
        let name = object["name"].as_str().unwrap().replace('/', "%2F");
        bed.call("DELETE", &format!("/storage/v1/b/staging/o/{name}"), Value::Null);
    }
}

fn survives_in_every_mode(method: usize) {
    let bed = stocked();
    for (mode, after) in MODES {
        let line = format!("copy in.csv bq://p/d/t --mode {mode} {}", METHODS[method]);
        survives_every_step(&bed, &line, || restock(&bed), &OLD, after, method as u64);
    }
    let (line, drop) = (format!("copy in.csv bq://p/d/t {}", METHODS[method]), || bed.sql("DROP TABLE p.d.t"));
    survives_every_step(&bed, &line, drop, &[], MODES[1].1, 7);
}

#[test]
fn a_load_survives_a_kill_or_a_lost_reply_at_every_step() {
    survives_in_every_mode(0);
}

#[test]
fn a_load_from_a_bucket_survives_a_kill_or_a_lost_reply_at_every_step() {
    survives_in_every_mode(1);
}

#[test]
fn storage_write_survives_a_kill_or_a_lost_reply_at_every_step() {
    survives_in_every_mode(2);
}

#[test]
fn insert_all_survives_a_kill_or_a_lost_reply_at_every_step() {
    survives_in_every_mode(4);
}

#[test]
fn the_default_streams_repeats_collapse() {
    let bed = stocked();
    bed.fault(json!({"operation": "AppendRows", "kind": "lose_reply", "times": 2}));
    bed.run(&format!("copy in.csv bq://p/d/t {}", METHODS[3])).succeeds();
    assert_eq!(held(&bed, "*"), MODES[0].1);
}

#[test]
fn a_run_id_survives_every_step_without_a_disk() {
    for method in [METHODS[0], METHODS[2]] {
        let (bed, line) = (stocked(), format!("copy in.csv bq://p/d/t --run-id nightly {method}"));
        // A table that is made anew makes the ID good for another publication.
        survives_every_step(&bed, &line, || restock(&bed), &OLD, MODES[0].1, 11);
    }
}

#[test]
fn a_finished_command_runs_again_but_a_run_id_does_not() {
    for method in METHODS {
        let bed = stocked();
        let copy = |options: &str| bed.run(&format!("copy in.csv bq://p/d/t {method} {options}"));
        copy("").succeeds();
        copy("").succeeds();
        copy("--run-id a").succeeds();
        bed.advance_hours(24 * 30);
        copy("--run-id a").succeeds().says(&["already"]);
        let piped = || bed.run_with_input(&format!("copy - bq://p/d/t {method} --run-id b"), r#"{"id": 3}"#);
        piped().succeeds();
        piped().succeeds();
        bed.write("in.csv", "id,note\n5,other\n");
        copy("--run-id a").exits(2).says(&["2 rows", "--run-id"]);
        assert_eq!(held(&bed, "COUNT(*)"), ["9"], "{method}");
    }
}

#[test]
fn changed_input_fences_an_attempt_that_had_not_published() {
    let (bed, line) = (stocked(), "copy in.csv bq://p/d/t --write-via gcs --bucket staging");
    bed.fault(json!({"operation": "jobs.insert", "kind": "hold"}));
    let mut child = bed.spawn(line);
    bed.wait_until_held();
    child.kill().unwrap();
    child.wait().unwrap();
    bed.write("in.csv", "id,note\n3,today\n");
    bed.run(line).succeeds();
    bed.post("/sandbox/release", json!({}));
    assert_eq!(held(&bed, "*"), ["1,old", "11,old", "3,today"]);
    assert_no_leftovers(&bed);
}

#[test]
fn changed_input_is_not_appended_to_what_a_killed_run_published() {
    for (method, operation) in [(METHODS[1], "objects.list"), (METHODS[2], "BatchCommitWriteStreams")] {
        let (bed, line) = (stocked(), format!("copy in.csv bq://p/d/t {method}"));
        bed.kill_at(&line, json!({"operation": operation, "kind": "hold", "after_effect": true}));
        bed.write("in.csv", "id,note\n3,today\n");
        bed.run(&line).exits(2).says(&["2 rows", "changed"]);
        assert_eq!(held(&bed, "*"), MODES[0].1);
        bed.run(&line).succeeds();
        assert_eq!(held(&bed, "COUNT(*)"), ["5"]);
    }
}

#[test]
fn a_large_upload_is_killed_half_way_and_resumes_after_a_short_chunk() {
    let (bed, mut rng) = (bed(), fastrand::Rng::with_seed(1));
    let rows: String = (0..150_000).map(|n| format!("{n},x{:032x}{:032x}\n", rng.u128(..), rng.u128(..))).collect();
    bed.write("in.csv", format!("id,noise\n{rows}"));
    let line = "copy in.csv bq://p/d/t --memory 32MiB";
    bed.kill_at(line, json!({"operation": "upload.chunk", "kind": "hold", "after_effect": true}));
    assert_eq!(bed.tables(), [""; 0]);
    bed.fault(json!({"operation": "upload.chunk", "kind": "partial"}));
    bed.run(line).succeeds();
    assert_eq!(held(&bed, "COUNT(*), COUNT(DISTINCT id)"), ["150000,150000"]);
}

#[test]
fn a_job_that_is_done_has_not_always_succeeded() {
    for method in &METHODS[..2] {
        let (bed, line) = (stocked(), format!("copy in.csv bq://p/d/t --run-id a {method}"));
        bed.fault(json!({"operation": "job.load", "kind": "job_error", "reason": "quotaExceeded", "message": "limit reached"}));
        bed.run(&line).exits(1).says(&["limit reached"]);
        assert_eq!(held(&bed, "*"), OLD);
        bed.fault(json!({"operation": "job.load", "kind": "job_error", "reason": "backendError", "times": 2}));
        bed.run(&line).succeeds();
        assert_eq!(held(&bed, "*"), MODES[0].1);
        assert_no_leftovers(&bed);
    }
}

#[test]
fn a_failed_statement_leaves_nothing_behind() {
    let bed = stocked();
    bed.fault(json!({"operation": "job.query", "kind": "job_error", "reason": "invalidQuery", "message": "no good"}));
    bed.run("copy in.csv bq://p/d/t --mode upsert --key id").exits(2).says(&["no good"]);
    assert_eq!(held(&bed, "*"), OLD);
    assert_no_leftovers(&bed);
}

#[test]
fn two_upserts_at_once_share_no_staging_and_the_loser_retries() {
    let bed = stocked();
    bed.write("b.csv", "id,note\n3,b\n");
    bed.fault(json!({"operation": "jobs.insert", "contains": "MERGE", "kind": "hold"}));
    let second = bed.spawn("copy b.csv bq://p/d/t --mode upsert --key id");
    bed.wait_until_held();
    bed.run("copy in.csv bq://p/d/t --mode upsert --key id").succeeds();
    let message = "Could not serialize access to table p:d.t due to concurrent update";
    bed.fault(json!({"operation": "job.query", "kind": "job_error", "reason": "invalidQuery", "message": message}));
    bed.post("/sandbox/release", json!({}));
    Outcome::of(second).succeeds();
    assert_eq!(held(&bed, "*"), ["1,new", "11,old", "2,new", "3,b"]);
    assert_no_leftovers(&bed);
}

#[test]
fn staging_that_lost_rows_or_vanished_replaces_nothing() {
    for damage in ["DELETE FROM p.d.NAME WHERE id = 1", "DELETE FROM p.d.NAME WHERE TRUE", "DROP TABLE p.d.NAME"] {
        let bed = stocked();
        bed.fault(json!({"operation": "jobs.insert", "contains": "MERGE", "kind": "hold"}));
        let copy = bed.spawn("copy in.csv bq://p/d/t --mode overwrite --write-via storage");
        bed.wait_until_held();
        bed.advance_hours(25);
        bed.sql(&damage.replace("NAME", &bed.tables()[0]));
        bed.post("/sandbox/release", json!({}));
        assert_ne!(Outcome::of(copy).says(&["staging"]).code, Some(0));
        assert_eq!(held(&bed, "*"), OLD);
    }
}

#[test]
fn a_silent_service_is_asked_again_about_the_same_job() {
    let bed = stocked();
    let copy = || {
        let mut command = bed.command(&words("copy in.csv bq://p/d/t --write-via insert"));
        Outcome::of(command.env("BQFERRY_REQUEST_TIMEOUT", "1").env("BQFERRY_RETRY_TIME", "2").spawn().unwrap())
    };
    bed.set(json!({"job_ms": 100}));
    bed.fault(json!({"operation": "jobs.get", "kind": "silence"}));
    copy().succeeds();
    assert_eq!(bed.statements().len(), 1);

    bed.fault(json!({"operation": "jobs.get", "kind": "silence", "times": 1000}));
    copy().exits(1).says(&["job p:US.bqferry_", "unknown"]);
    bed.clear_faults();
    copy().succeeds();
    assert_eq!((held(&bed, "COUNT(*)"), bed.statements().len()), (vec!["6".to_string()], 2));
    assert_no_leftovers(&bed);
}

#[test]
fn a_cursor_moves_exactly_when_its_rows_land() {
    for method in [METHODS[0], METHODS[2], METHODS[4]] {
        let (bed, line) = (bed(), format!("copy bq://p/d/s bq://p/d/t --cursor id {method}"));
        bed.sql("CREATE TABLE p.d.s AS SELECT 0 AS id");
        let mut rows = 1;
        let mut add_row = || {
            bed.sql(&format!("INSERT p.d.s VALUES ({rows})"));
            rows += 1;
            rows
        };
        bed.run(&line).succeeds();
        add_row();
        for step in steps(&bed, &line) {
            for after_effect in [false, true] {
                add_row();
                bed.kill_at(&line, with(step.clone(), json!({"kind": "hold", "after_effect": after_effect})));
                // The retry runs on another machine, and its batch differs.
                let rows = add_row();
                std::fs::remove_dir_all(bed.path(".state")).ok();
                bed.run(&line).succeeds();
                assert_eq!(held(&bed, "COUNT(*), COUNT(DISTINCT id)"), [format!("{rows},{rows}")], "{method} {step}");
            }
        }
    }
}

#[test]
fn a_long_cursor_outlives_the_datasets_expiry_and_a_dropped_table_starts_again() {
    let (bed, line) = (bed(), "copy bq://p/d/s bq://p/d/t --cursor name");
    bed.sql("CREATE TABLE p.d.s AS SELECT REPEAT('a', 20000) AS name; CREATE TABLE p.d.t (name STRING)");
    bed.call("PATCH", "/bigquery/v2/projects/p/datasets/d", json!({"defaultTableExpirationMs": "3600000"}));
    for letter in ["b", "c"] {
        bed.run(line).succeeds();
        bed.advance_hours(2);
        bed.sql(&format!("INSERT p.d.s SELECT REPEAT('{letter}', 20000)"));
    }
    bed.run(line).succeeds();
    assert_eq!((held(&bed, "SUBSTR(name, 1, 1)").concat(), bed.tables().len()), ("abc".into(), 4));
    bed.sql("DROP TABLE p.d.t");
    bed.run(line).succeeds().says(&["from the beginning"]);
    assert_eq!(held(&bed, "SUBSTR(name, 1, 1)").concat(), "abc");
}

#[test]
fn two_attempts_of_one_run_at_once_both_succeed_and_write_once() {
    for (method, operation) in [(0, "jobs.insert"), (1, "jobs.insert"), (2, "FinalizeWriteStream"), (4, "jobs.insert")]
    {
        let (bed, line) = (stocked(), format!("copy in.csv bq://p/d/t --run-id a {}", METHODS[method]));
        bed.fault(json!({"operation": operation, "kind": "hold"}));
        let slow = bed.spawn(&line);
        bed.wait_until_held();
        bed.run(&line).succeeds();
        bed.post("/sandbox/release", json!({}));
        Outcome::of(slow).succeeds();
        assert_eq!(held(&bed, "*"), MODES[0].1);
        assert_no_leftovers(&bed);
    }
}
