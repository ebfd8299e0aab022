//! Historical and live copies.

use serde_json::json;

use crate::bed::Bed;

fn events() -> Bed {
    let bed = Bed::new();
    bed.set(json!({"quotas": false}));
    bed.sql("CREATE TABLE p.d.t (id INT64, n INT64) OPTIONS(enable_change_history = true)");
    bed.sql("INSERT p.d.t VALUES (1, 10), (2, 19), (3, 20), (4, NULL)");
    bed
}

fn ids(bed: &Bed, table: &str) -> String {
    let exists = bed.tables().contains(&table.into());
    if exists { bed.cells(&format!("SELECT id FROM p.d.{table} ORDER BY id")).join(" ") } else { "missing".into() }
}

#[test]
fn each_mode_takes_its_rows_and_live_copies_leave_the_slot_to_others() {
    let bed = events();
    let mut job = bed.start_live(
        "
parallel: 1
defaults: {source: bq://p/d/t, destination: 'bq://p/d/{name}', cursor: n, lookback: 5, interval: 20ms}
copies:
  - {name: both, sync: historical-then-live}
  - {name: live, sync: live}
  - {name: changed, sync: live, changes: appends}
  - {name: once, sync: historical}
",
    );
    let all = || ["both", "live", "changed", "once"].map(|table| ids(&bed, table));
    // A position is committed after its table is made.
    job.wait_for(|| all() == ["1 2 3 4", "", "", "1 2 3 4"] && bed.tables().len() == 8);
    bed.sql("INSERT p.d.t VALUES (5, 18), (6, 20), (7, 21), (8, NULL)");
    job.wait_for(|| all() == ["1 2 3 4 5 6 7 8", "5 6 7 8", "5 6 7 8", "1 2 3 4"]);
    assert_eq!(job.stop().succeeds().statuses(), ["both done", "live done", "changed done", "once done"]);

    bed.sql("INSERT p.d.t VALUES (9, 22)");
    let mut job = bed.start_live(&bed.read("job.yaml"));
    job.wait_for(|| all()[..3].iter().all(|ids| ids.ends_with('9')));
    assert_eq!(job.stop().succeeds().statuses()[3], "once done-earlier");
    assert_eq!(ids(&bed, "once"), "1 2 3 4");
}

#[test]
fn from_now_works_for_each_type_of_cursor_and_for_a_view_or_an_empty_table() {
    let bed = Bed::new();
    let types = [
        ("INT64", "1", "2"),
        ("NUMERIC", "1.5", "1.51"),
        ("BIGNUMERIC", "1.5", "1.51"),
        ("FLOAT64", "1.5", "1.51"),
        ("STRING", "10", "9"),
        ("DATE", "2025-01-01", "2025-01-02"),
        ("DATETIME", "2025-01-01 00:00:00", "2025-01-01 00:00:00.000001"),
        ("TIME", "01:00:00", "01:00:00.000001"),
        ("TIMESTAMP", "2025-01-01 00:00:00", "2025-01-01 00:00:00.000001"),
    ];
    for (ty, old, _) in types {
        bed.sql(&format!("CREATE TABLE p.d.t_{ty} AS SELECT 1 AS id, CAST('{old}' AS {ty}) AS c"));
    }
    bed.sql("CREATE VIEW p.d.v AS SELECT * FROM p.d.t_INT64; CREATE TABLE p.d.e (id INT64, c INT64)");
    let job = "copies: [{source: bq://p/d/*, destination: lake/, select: id, cursor: c, from-now: true}]";
    assert_eq!(bed.job(job, "--json").succeeds().summary()["rows_written"], 0);
    for (ty, old, new) in types {
        bed.sql(&format!("INSERT p.d.t_{ty} VALUES (2, CAST('{old}' AS {ty})), (3, CAST('{new}' AS {ty}))"));
    }
    bed.sql("INSERT p.d.e VALUES (2, 1), (3, 2)");
    bed.job(job, "").succeeds();
    assert_eq!(bed.rows("lake/"), [["2"; 11], ["3"; 11]].concat());
}

#[test]
fn with_a_bucket_the_snapshot_is_extracted_and_polls_go_on_from_it() {
    let bed = events();
    let job = "connections: {c: {bucket: stage}}\ncopies: [{source: bq://p/d/t, destination: bq://p/d/u, cursor: n}]";
    assert_eq!(bed.job(job, "--dry-run --json").succeeds().summary()["bytes_estimated"], 10 << 20);
    bed.fault(json!({"operation": "job.extract", "kind": "hold"}));
    let child = bed.spawn("run job.yaml");
    bed.wait_until_held();
    bed.sql("INSERT p.d.t VALUES (5, 20), (6, 21)");
    bed.post("/sandbox/release", json!({}));
    crate::bed::Outcome::of(child).succeeds();
    assert_eq!((ids(&bed, "u"), bed.request_count("ReadRows")), ("1 2 3 4".into(), 0));
    assert!(bed.staged("stage").is_empty());
    bed.job(job, "").succeeds();
    assert_eq!(ids(&bed, "u"), "1 2 3 4 5 6");
    assert_eq!(bed.get("/sandbox/stats")["jobs"]["extract"], 1);
}

#[test]
fn a_live_job_loses_and_repeats_nothing_through_outages_expired_tokens_and_a_kill() {
    let bed = events();
    bed.write("key.json", bed.new_key("authorized_user").to_string());
    bed.set(json!({"require_auth": true}));
    let yaml = "
connections: {c: {credentials: key.json, bucket: stage, circuit-breaker: 3, circuit-breaker-pause: 20ms}}
defaults: {source: bq://p/d/t, cursor: n, interval: 20ms, sync: historical-then-live}
copies: [{destination: bq://p/d/u}, {destination: lake/, format: csv}]
";
    let in_folder = || {
        let parts = bed.list("lake").into_iter().filter(|name| name.starts_with("bqferry"));
        let texts = parts.filter_map(|name| std::fs::read_to_string(bed.path("lake").join(name)).ok());
        texts.map(|text| text.lines().count() - 1).sum::<usize>()
    };
    let (mut job, mut rows) = (None, 4);
    for mut fault in [
        json!({"operation": "any", "kind": "error"}),
        json!({"operation": "ReadRows", "kind": "cut"}),
        json!({"operation": "AppendRows", "kind": "lose_reply"}),
        json!({"operation": "token", "kind": "error"}),
        json!({"operation": "tables.patch", "kind": "lose_reply"}),
        json!({"operation": "any", "kind": "error"}),
    ] {
        fault["times"] = 1_000_000.into();
        bed.fault(fault.clone());
        bed.advance_hours(2);
        let live = job.get_or_insert_with(|| bed.start_live(yaml));
        // One of them ties with the highest value so far.
        bed.sql(&format!("INSERT p.d.t VALUES ({}, {}), ({}, {})", rows + 1, 16 + rows, rows + 2, 18 + rows));
        rows += 2;
        live.wait_for(|| bed.get("/sandbox/faults")["faults"][0]["fired"].as_u64() > Some(20));
        job.take_if(|_| fault["operation"] == "tables.patch");
        bed.clear_faults();
        let live = job.get_or_insert_with(|| bed.start_live(yaml));
        live.wait_for(|| ids(&bed, "u").split(' ').count() >= rows && in_folder() >= rows);
    }
    job.unwrap().stop().succeeds();
    assert_eq!(
        [bed.rows("bq://p/d/u --credentials key.json"), bed.rows("lake/")],
        [(); 2].map(|()| bed.rows("bq://p/d/t --credentials key.json"))
    );
    assert!(bed.staged("stage").is_empty());
}
