//! Many copies at once: failures, kills, limits.

use std::time::Instant;

use serde_json::json;

use crate::bed::{Bed, Outcome, terminate};

/// The table `tN` holds the row N.
fn tables(count: usize) -> Bed {
    let bed = Bed::new();
    bed.sql(&(0..count).map(|n| format!("CREATE TABLE p.d.t{n:03} AS SELECT {n} AS n;")).collect::<String>());
    bed.sql("CREATE SCHEMA p.m");
    bed
}

#[test]
fn a_job_of_200_tables_that_is_killed_again_and_again_ends_with_each_row_once() {
    let bed = tables(200);
    let job = "
copies:
  - {source: 'bq://p/d/t*[0-3]', destination: bq://p/m}
  - {source: 'bq://p/d/t*[4-7]', destination: lake/}
  - {source: 'bq://p/d/t*[89]', destination: 'files/{table}.csv'}
";
    bed.write("job.yaml", job);
    // One copy is held, and the kill finds the others wherever they are.
    for skip in [25, 40, 35, 45, 30] {
        bed.kill_at(
            "run job.yaml",
            json!({"operation": "CreateReadSession", "kind": "hold", "skip": skip, "times": 1000}),
        );
    }
    let outcome = bed.run("run job.yaml --json").succeeds();
    assert!(outcome.statuses().iter().filter(|status| status.ends_with("done-earlier")).count() > 100);

    let (all, of) = (0..200, |digits: std::ops::Range<i32>| move |n: &i32| digits.contains(&(n % 10)));
    let numbers = |rows: Vec<String>| {
        let mut numbers: Vec<i32> = rows.iter().map(|row| row.parse().unwrap()).collect();
        numbers.sort_unstable();
        numbers
    };
    let in_tables = all.clone().filter(of(0..4)).flat_map(|n| bed.cells(&format!("SELECT n FROM p.m.t{n:03}")));
    assert_eq!(numbers(in_tables.collect()), all.clone().filter(of(0..4)).collect::<Vec<_>>());
    assert_eq!(numbers(bed.rows("lake/")), all.clone().filter(of(4..8)).collect::<Vec<_>>());
    assert_eq!(numbers(bed.rows("files/")), all.filter(of(8..10)).collect::<Vec<_>>());
    let records = bed.list(".state/bqferry").into_iter().filter(|name| name.ends_with(".json"));
    assert_eq!(records.chain(bed.list(".state/bqferry/jobs")).collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn a_kill_between_the_journal_and_a_copys_own_record_costs_the_next_run_nothing() {
    let bed = tables(1);
    bed.post("/storage/v1/b?project=p", json!({"name": "lake"}));
    bed.write("job.yaml", "copies: [{source: bq://p/d/t000, destination: gs://lake/t/}]");
    bed.fault(json!({"operation": "objects.delete", "kind": "silence", "contains": "_bqferry_state"}));
    let mut job = bed.start_live(&bed.read("job.yaml"));
    job.wait_for(|| bed.get("/sandbox/faults")["faults"][0]["fired"] == 1);
    drop(job);
    assert_eq!(bed.run("run job.yaml --json").succeeds().statuses(), ["d.t000 done-earlier"]);
    bed.run("run job.yaml").succeeds();
    assert_eq!(bed.rows("gs://lake/t/"), ["0", "0"]);
}

#[test]
fn a_file_that_landed_just_before_a_kill_is_not_in_the_way() {
    let bed = tables(1);
    bed.post("/storage/v1/b?project=p", json!({"name": "lake"}));
    bed.write("job.yaml", "copies: [{source: bq://p/d/t000, destination: gs://lake/t.csv}]");
    bed.kill_at("run job.yaml", json!({"operation": "objects.insert", "kind": "hold", "after_effect": true}));
    assert_eq!(bed.run("run job.yaml --json").succeeds().statuses(), ["d.t000 done-earlier"]);
    bed.run("run job.yaml").exits(2).says(&["exists"]);
}

#[test]
fn a_failure_stops_no_other_copy_and_the_next_run_repeats_no_append() {
    let bed = tables(1);
    let job = "
defaults: {source: bq://p/d/t000}
copies:
  - {name: late, source: bq://p/d/late, destination: late/}
  - {name: log, destination: bq://p/m/log}
  - {name: latest, destination: latest.csv, mode: overwrite}
  - {source: bq://p/d/l*, destination: lake/}
";
    let outcome = bed.job(job, "--json").exits(2).says(&["no table matches"]);
    assert_eq!(outcome.statuses(), ["late failed", "log done", "latest done", "bq://p/d/l* failed"]);
    bed.job(job, "").exits(2).says(&["done earlier: log", "done: latest", "2 failed (late, bq://p/d/l*)"]);
    assert_eq!(bed.rows("bq://p/m/log"), ["0"]);
    bed.job(job, "--restart").exits(2);
    bed.sql("CREATE TABLE p.d.late AS SELECT 1 AS n");
    bed.job(job, "").succeeds();
    assert_eq!(bed.rows("bq://p/m/log").len(), 2);
    bed.job(job, "").succeeds();
    assert_eq!(bed.rows("bq://p/m/log").len(), 3);

    bed.fault(json!({"operation": "tables.get", "kind": "error", "contains": "late", "times": 100_000}));
    bed.run_with_variables("run job.yaml", &[("BQFERRY_RETRY_TIME", "0.05")]).exits(1);
}

#[test]
fn a_stopped_job_says_what_is_left_and_keeps_a_second_run_out() {
    let bed = tables(3);
    bed.write("job.yaml", "parallel: 1\ncopies: [{source: bq://p/d/*, destination: lake/, mode: overwrite}]");
    bed.fault(json!({"operation": "CreateReadSession", "kind": "hold", "skip": 1}));
    let child = bed.spawn("run job.yaml --json");
    bed.wait_until_held();
    bed.run("run job.yaml").exits(2).says(&["already running"]);
    terminate(&child);
    assert_eq!(Outcome::of(child).exits(1).statuses(), ["d.t000 done", "d.t001 interrupted", "d.t002 interrupted"]);
    assert_eq!(
        bed.run("run job.yaml --json").succeeds().statuses(),
        ["d.t000 done-earlier", "d.t001 done", "d.t002 done"]
    );
}

#[test]
fn shards_add_to_one_table_once_under_a_run_id() {
    let bed = tables(3);
    for _ in 0..2 {
        bed.job("copies: [{source: bq://p/d/t*, destination: bq://p/m/all}]", "--run-id night-1").succeeds();
    }
    assert_eq!(bed.rows("bq://p/m/all"), ["0", "1", "2"]);
}

#[test]
fn copies_of_other_columns_or_days_share_a_table() {
    let bed = tables(1);
    bed.sql(
        "CREATE TABLE p.d.s (day DATE, a INT64, b INT64) PARTITION BY day;
         INSERT p.d.s VALUES ('2025-01-01', 1, 2), ('2025-01-02', 3, 4)",
    );
    let job = "
defaults: {source: bq://p/d/s, destination: bq://p/m/days, mode: replace-partitions, partition-by: day}
copies:
  - {until: 2025-01-02}
  - {from: 2025-01-02}
  - {destination: bq://p/m/n, mode: append, partition-by: , select: a, rename: {a: n}}
  - {destination: bq://p/m/n, mode: append, partition-by: , select: b, rename: {b: n}}
";
    bed.job(job, "--run-id night-1").succeeds();
    assert_eq!(bed.cells("SELECT a FROM p.m.days ORDER BY a"), ["1", "3"]);
    assert_eq!(bed.rows("bq://p/m/n"), ["1", "2", "3", "4"]);
}

#[test]
fn copies_share_the_memory() {
    let bed = tables(6);
    bed.fault(json!({"operation": "CreateReadSession", "kind": "hold", "times": 100}));
    let mut job = bed.start_live("memory: 128MiB\ncopies: [{source: bq://p/d/*, destination: lake/}]");
    job.wait_for(|| bed.get("/sandbox/held")["held"] == 4);
    job.stop().exits(1);
    // Alone, a copy would ask for four streams.
    let streams: Vec<_> =
        bed.request_bodies("CreateReadSession").iter().map(|body| body["max_stream_count"].clone()).collect();
    assert_eq!(streams, [1; 4]);
}

#[test]
fn the_billing_cap_covers_copies_that_run_side_by_side() {
    let bed = tables(5);
    let job = "max-bytes-billed: 25MiB\ncopies: [{source: bq://p/d/*, destination: lake/, read-via: query}]";
    for options in ["--dry-run --json", "--json"] {
        let statuses = bed.job(job, options).exits(2).says(&["--max-bytes-billed allows"]).statuses();
        assert_eq!(statuses.iter().filter(|status| status.ends_with("failed")).count(), 3);
    }
    assert_eq!(bed.get("/sandbox/stats")["bytes_billed"], 20 << 20);
}

#[test]
fn the_rate_limit_covers_all_copies_of_a_connection() {
    let (bed, started) = (tables(4), Instant::now());
    bed.job("connections: {c: {rate-limit: 10}}\ncopies: [{source: bq://p/d/*, destination: lake/}]", "").succeeds();
    let requests: u64 =
        ["tables.get", "CreateReadSession", "ReadRows"].map(|name| bed.request_count(name)).iter().sum();
    assert!(requests >= 12 && started.elapsed().as_secs_f64() >= requests as f64 / 10.0);
}

#[test]
fn the_circuit_breaker_stops_calling_a_failing_service() {
    let bed = tables(4);
    bed.fault(json!({"operation": "tables.get", "kind": "error", "times": 100_000}));
    let connection = "{circuit-breaker: 3, circuit-breaker-pause: 1h}";
    bed.write(
        "job.yaml",
        format!("parallel: 1\ndefaults: {connection}\ncopies: [{{source: bq://p/d/*, destination: lake/}}]"),
    );
    bed.run_with_variables("run job.yaml", &[("BQFERRY_RETRY_TIME", "0.3")])
        .exits(1)
        .says(&["circuit breaker is open"]);
    assert_eq!(bed.request_count("tables.get"), 3);
}

#[test]
fn files_that_have_changed_since_they_were_appended_are_not_called_done() {
    let bed = tables(1);
    bed.write("in.csv", "n\n1\n");
    let job = "copies: [{source: in.csv, destination: bq://p/m/log, rejects: bad/log.jsonl}, {source: late.csv, destination: x/}]";
    bed.job(job, "").exits(2);
    bed.write("late.csv", "n\n1\n");
    bed.write("in.csv", "n\n20\n");
    bed.job(job, "").exits(2).says(&["the input has changed"]);
    assert_eq!(bed.job(job, "--json").succeeds().statuses(), ["in.csv done", "late.csv done-earlier"]);
    assert_eq!(bed.rows("bq://p/m/log"), ["1", "20"]);
}

#[test]
fn tables_of_one_name_are_not_merged_unasked() {
    let bed = tables(1);
    bed.sql("CREATE TABLE p.m.t000 AS SELECT 1 AS n");
    let job = "copies: [{source: bq://p/*/*, location: US}]";
    bed.job(job, "bq://q/all").exits(2).says(&["would both become bq://q/all/t000"]);
    bed.job(job, "bq://q/{dataset}").succeeds();
    assert_eq!([bed.rows("bq://q/d/t000"), bed.rows("bq://q/m/t000")], [["0"], ["1"]]);
}
