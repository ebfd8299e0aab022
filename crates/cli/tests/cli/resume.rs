//! Exports that are killed, cut off or outlived by their read session.

use std::io::Read;

use serde_json::json;

use crate::bed::{Bed, Outcome, sorted};

const EXPORT: &str = "copy bq://p/d/t out/ --format csv --part-size 1";

fn numbers(count: u32, settings: serde_json::Value) -> Bed {
    let bed = Bed::new();
    bed.sql("CREATE TABLE p.d.t (id INT64, PRIMARY KEY (id) NOT ENFORCED)");
    bed.sql(&format!("INSERT p.d.t SELECT id FROM UNNEST(GENERATE_ARRAY(1, {count})) AS id"));
    bed.set(settings);
    bed
}

fn ids(count: u32) -> Vec<String> {
    sorted((1..=count).map(|id| id.to_string()))
}

fn parts(bed: &Bed) -> usize {
    bed.list("out").iter().filter(|name| name.starts_with("bqferry-")).count()
}

/// Kills the export once it has written `count` parts and saved all but perhaps the last.
fn kill_after_parts(bed: &Bed, line: &str, count: usize) {
    let mut child = bed.spawn(line);
    while parts(bed) < count {
        assert!(child.try_wait().unwrap().is_none(), "{:?}", Outcome::of(child));
        std::thread::sleep(std::time::Duration::from_millis(2));
    }
    child.kill().unwrap();
    child.wait().unwrap();
    bed.clear_faults();
}

#[test]
fn an_export_killed_at_random_points_ends_with_each_row_once() {
    let mut random = fastrand::Rng::with_seed(3);
    for path in ["storage", "storage", "storage --partition-by odd", "query --range-size 1KB", "extract"] {
        let bed = numbers(
            400,
            json!({"rows_per_reply": 4, "read_streams": 5, "extract_shard_rows": 5, "shuffle_streams": true}),
        );
        bed.sql("ALTER TABLE p.d.t ADD COLUMN odd BOOL; UPDATE p.d.t SET odd = MOD(id, 2) = 1 WHERE TRUE");
        let line = format!("{EXPORT} --read-via {path}");
        // An extract's files and a query's streams outlast any number of kills; the last run is left to finish.
        for _ in 0..4 {
            let operation = if path == "extract" { "objects.download" } else { "ReadRows" };
            let skip = if path == "extract" { random.u32(..15) } else { 0 };
            bed.fault(
                json!({"operation": operation, "kind": "stall", "skip": skip, "after_messages": random.u32(..3)}),
            );
            let mut child = bed.spawn(&line);
            std::thread::sleep(std::time::Duration::from_millis(random.u64(20..400)));
            let finished = child.try_wait().unwrap().is_some();
            child.kill().unwrap();
            child.wait().unwrap();
            bed.clear_faults();
            if finished {
                std::fs::remove_dir_all(bed.path("out")).unwrap();
            }
        }
        bed.run(&line).succeeds();
        assert_eq!(bed.rows("out/ --select id"), ids(400), "{path}");
        assert!(
            bed.list("out").iter().all(|name| !name.starts_with('.') && !name.contains("state")),
            "{:?}",
            bed.list("out")
        );
        assert_eq!(bed.get("/storage/v1/b?project=p")["items"].as_array().map_or(0, Vec::len), 0);
    }
}

#[test]
fn a_resumed_export_reads_only_the_rest_even_on_another_machine() {
    let bed = numbers(100, json!({"rows_per_reply": 10, "read_streams": 1}));
    bed.fault(json!({"operation": "ReadRows", "kind": "stall", "after_messages": 6}));
    kill_after_parts(&bed, EXPORT, 6);
    std::fs::rename(bed.path("out"), bed.path("moved")).unwrap();
    let resumed = bed.run(&format!("{} --json", EXPORT.replace("out/", "moved/"))).succeeds();
    assert!(resumed.summary()["rows_read"].as_u64().unwrap() <= 50);
    assert_eq!(bed.rows("moved/"), ids(100));
}

#[test]
fn an_expired_session_reopens_at_the_same_snapshot() {
    let bed = numbers(6, json!({"rows_per_reply": 1, "read_streams": 2, "shuffle_streams": true}));
    bed.fault(json!({"operation": "ReadRows", "kind": "stall", "after_messages": 1}));
    kill_after_parts(&bed, EXPORT, 4);
    bed.sql("DELETE p.d.t WHERE id = 5; INSERT p.d.t VALUES (7)");
    bed.advance_hours(7);
    bed.set(json!({"read_streams": 3}));
    bed.run(EXPORT).succeeds().says(&["expired"]);
    assert_eq!(bed.rows("out/"), ids(6));
}

#[test]
fn a_pipe_announces_the_rows_that_a_restart_repeats() {
    let bed = numbers(6, json!({"rows_per_reply": 1, "read_streams": 1}));
    let message = "request failed: session expired at 2025-01-01T00:00:00Z";
    bed.fault(json!({"operation": "ReadRows", "kind": "error", "code": "FAILED_PRECONDITION", "message": message, "after_messages": 2}));
    let run = bed.run("copy bq://p/d/t - --format csv").succeeds().says(&["2 rows already sent", "sent again"]);
    assert_eq!(run.rows(), ["1", "1", "2", "2", "3", "4", "5", "6"]);
}

#[test]
fn a_broken_or_silent_stream_goes_on_at_its_offset() {
    for kind in ["cut", "stall", "error"] {
        let bed = numbers(50, json!({"rows_per_reply": 5, "read_streams": 2}));
        bed.fault(json!({"operation": "ReadRows", "kind": kind, "after_messages": 2, "times": 3}));
        let mut command = bed.command(&["copy", "bq://p/d/t", "-", "--format", "csv"]);
        let run = command.env("BQFERRY_REQUEST_TIMEOUT", "1").env("BQFERRY_RETRY_TIME", "30").spawn().unwrap();
        assert_eq!(Outcome::of(run).succeeds().rows(), ids(50), "{kind}");
    }
}

#[test]
fn a_token_that_expires_during_a_read_is_renewed() {
    let bed = numbers(6, json!({"rows_per_reply": 1, "read_streams": 1, "require_auth": true}));
    bed.write("key.json", bed.call("POST", "/sandbox/keys", json!({})).to_string());
    bed.fault(json!({"operation": "ReadRows", "kind": "hold", "after_messages": 2}));
    let child = bed.spawn("copy bq://p/d/t - --format csv --credentials key.json");
    bed.wait_until_held();
    bed.advance_hours(2);
    bed.post("/sandbox/release", json!({"drop": true}));
    assert_eq!(Outcome::of(child).succeeds().rows(), ids(6));
    assert_eq!(bed.get("/sandbox/stats")["requests"]["token"], 2);
}

#[test]
fn a_slow_consumer_pauses_the_read_and_is_no_dead_server() {
    let bed = Bed::new();
    bed.sql("CREATE TABLE p.d.t AS SELECT id, REPEAT('x', 1000) AS pad FROM UNNEST(GENERATE_ARRAY(1, 200000)) AS id");
    bed.set(json!({"read_streams": 200, "rows_per_reply": 500}));
    let mut command = bed.command(&["copy", "bq://p/d/t", "-", "--memory", "64MiB"]);
    let mut child = command.env("BQFERRY_REQUEST_TIMEOUT", "3").spawn().unwrap();
    let mut stdout = child.stdout.take().unwrap();
    stdout.read_exact(&mut [0]).unwrap();
    std::thread::sleep(std::time::Duration::from_secs(4));
    if let Ok(status) = std::fs::read_to_string(format!("/proc/{}/status", child.id())) {
        let kib = status
            .lines()
            .find_map(|line| line.strip_prefix("RssAnon:")?.trim().strip_suffix(" kB")?.parse::<u64>().ok());
        assert!(kib.unwrap() < 64 << 10, "{kib:?} KiB of 200 MB were held");
    }
    assert_eq!(std::io::BufRead::lines(std::io::BufReader::new(stdout)).count(), 200_000);
    Outcome::of(child).succeeds();
}

#[test]
fn a_second_run_on_the_same_destination_is_refused() {
    for destination in ["out/", "out.csv"] {
        let bed = numbers(6, json!({"read_streams": 1}));
        bed.fault(json!({"operation": "ReadRows", "kind": "hold"}));
        let line = format!("copy bq://p/d/t {destination}");
        let first = bed.spawn(&line);
        bed.wait_until_held();
        bed.run(&line).exits(2).says(&["another run"]);
        assert!(!bed.path("out.csv").exists(), "a half-written file is visible");
        bed.post("/sandbox/release", json!({}));
        Outcome::of(first).succeeds();
        assert_eq!(bed.rows(destination), ids(6));
    }
}

#[test]
fn in_a_bucket_a_second_run_takes_over_and_the_first_adds_nothing() {
    let bed = numbers(30, json!({"rows_per_reply": 5, "read_streams": 1}));
    bed.post("/storage/v1/b?project=p", json!({"name": "lake"}));
    bed.fault(json!({"operation": "ReadRows", "kind": "hold", "after_messages": 3}));
    let line = "copy bq://p/d/t gs://lake/out/ --part-size 1";
    let first = bed.spawn(line);
    bed.wait_until_held();
    // Three parts and the state: the first run is now idle.
    while bed.get("/storage/v1/b/lake/o")["items"].as_array().map_or(0, Vec::len) < 4 {}
    std::thread::sleep(std::time::Duration::from_millis(300));
    bed.run(line).succeeds();
    bed.post("/sandbox/release", json!({}));
    Outcome::of(first).exits(2).says(&["taken over"]);
    assert_eq!(bed.rows("gs://lake/out/"), ids(30));
}

#[test]
fn a_killed_extract_is_cleaned_up_by_a_later_one() {
    let bed = numbers(6, json!({}));
    bed.kill_at("copy bq://p/d/t a.csv --read-via extract", json!({"operation": "objects.download", "kind": "hold"}));
    let buckets = || bed.get("/storage/v1/b?project=p")["items"].as_array().map_or(0, Vec::len);
    assert_eq!(buckets(), 1);
    bed.run("copy bq://p/d/t b.csv --read-via extract").succeeds();
    assert_eq!(buckets(), 0);
}

#[test]
fn a_state_of_format_version_1_still_opens() {
    let bed = Bed::new();
    bed.sql("CREATE TABLE p.d.t (id INT64, day DATE, tags ARRAY<STRING>, doc JSON)");
    bed.sql("INSERT p.d.t VALUES (1, '2025-01-02', ['a'], JSON '{\"k\": 1.5}'), (2, '2025-01-02', [], NULL), (3, '2025-01-01', [], NULL)");
    bed.write("state.json", include_str!("state-v1.json"));
    assert_eq!(
        bed.run("copy bq://p/d/t - --format csv --cursor day --state state.json").succeeds().rows(),
        ["2,2025-01-02,[],"]
    );

    bed.write("out/_bqferry_state.json", include_str!("open-run-v1.json"));
    bed.write("out/bqferry-1a2d76dfd9e1cb8a-00000.csv", "id\n1\n");
    bed.run("copy bq://p/d/t out/ --format csv --cursor day --lookback 1d").succeeds().says(&["going on", "expired"]);
    assert_eq!(bed.rows("out/ --select id"), ["1", "2", "3"]);

    bed.write("state.json", r#"{"version": 2}"#);
    bed.run("copy bq://p/d/t - --cursor day --state state.json").exits(2).says(&["state.json", "upgrade"]);
}
