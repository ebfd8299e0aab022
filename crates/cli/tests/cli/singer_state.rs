//! The Singer target: STATE follows the rows, whatever fails.

use std::process::Command;

use serde_json::json;

use crate::{bed::Bed, singer_bed::*};

fn overwriting() -> serde_json::Value {
    json!({"overwrite": true, "batch_size": 1})
}

#[test]
fn a_kill_before_the_merge_has_printed_no_state() {
    let (bed, input) = (Bed::new(), bins(&[(1, 9)]) + &state(1));
    bed.singer(json!({}), bins(&[(1, 5)])).succeeds();
    bed.fault(json!({"operation": "jobs.insert", "contains": "MERGE", "kind": "hold"}));
    let mut live = bed.live_singer(json!({}), &input);
    drop(live.0.stdin.take());
    bed.wait_until_held();
    live.0.kill().unwrap();
    bed.post("/sandbox/release", json!({"drop": true}));
    assert_eq!((live.finish().stdout, bed.bin_rows()), (String::new(), vec!["1,5".into()]));

    assert_eq!(bed.singer(json!({}), input).succeeds().stdout, "{\"seq\":1}\n");
    assert_eq!(bed.bin_rows(), ["1,9"]);
}

#[test]
fn the_end_of_input_waits_for_a_write_that_is_being_retried() {
    let (bed, input) = (Bed::new(), bins(&[(1, 1)]) + &state(1) + &more_bins(&[(2, 2)]) + &state(2));
    bed.write("input", &input);
    bed.configure_target(json!({"upsert": false, "batch_size": 1, "timeout": 1, "fail_fast": false}));
    bed.fault(json!({"operation": "jobs.insert", "kind": "silence", "times": 1000}));
    let mut command = bed.command(&["singer", "--config=config.json", "--input=input"]);
    let failed = crate::bed::Outcome::of(command.env("BQFERRY_RETRY_TIME", "2").spawn().unwrap());
    assert_eq!(failed.exits(1).says(&["stream `bins`"]).stdout, "");

    bed.clear_faults();
    bed.fault(json!({"operation": "jobs.insert", "kind": "silence", "times": 2}));
    assert_eq!(bed.run("singer --config config.json --input input").succeeds().stdout, "{\"seq\":2}\n");
    assert_eq!(bed.bin_rows(), ["1,1", "2,2"]);
}

#[test]
fn a_lost_reply_repeats_no_row() {
    for (method, operation) in [("batch_job", "jobs.insert"), ("storage_write_api", "AppendRows")] {
        let bed = Bed::new();
        bed.fault(json!({"operation": operation, "kind": "lose_reply"}));
        bed.singer(json!({"upsert": false, "method": method}), bins(&[(1, 1), (1, 1)])).succeeds();
        assert_eq!(bed.bin_rows(), ["1,1", "1,1"]);
        assert_eq!(bed.get("/sandbox/faults")["faults"][0]["fired"], 1);
    }
}

#[test]
fn a_failed_commit_or_job_holds_the_state_back() {
    let pending = json!({"method": "storage_write_api", "options": {"storage_write_batch_mode": true}});
    for (mut settings, fault) in [
        (pending, json!({"operation": "BatchCommitWriteStreams", "kind": "error", "status": 400})),
        (json!({}), json!({"operation": "job.load", "kind": "job_error", "reason": "invalid"})),
    ] {
        let bed = Bed::new();
        (settings["upsert"], settings["fail_fast"]) = (false.into(), false.into());
        bed.fault(fault);
        let outcome = bed.singer(settings, bins(&[(1, 1)]) + &state(1)).says(&["stream `bins`"]);
        assert!(outcome.code != Some(0) && outcome.stdout.is_empty() && bed.bin_rows().is_empty(), "{outcome:?}");
    }
}

#[test]
fn a_long_run_prints_state_as_it_goes() {
    for method in METHODS {
        let bed = Bed::new();
        let mut live =
            bed.live_singer(json!({"method": method, "state_interval_seconds": 1}), &(bins(&[(1, 1)]) + &state(1)));
        assert_eq!((live.next_state(), bed.bin_rows()), ("{\"seq\":1}\n".into(), vec!["1,1".into()]));
        live.send(&(more_bins(&[(1, 2), (2, 2)]) + r#"{"type":"STATE","value":{"at": 0.12345678901234567890}}"#));
        assert_eq!(live.finish().succeeds().stdout, "{\"at\": 0.12345678901234567890}\n");
        assert_eq!((bed.bin_rows(), bed.tables()), (vec!["1,2".into(), "2,2".into()], vec!["bins".into()]));
    }
}

#[test]
fn an_overwrite_outlasts_a_day_and_holds_its_state() {
    let bed = Bed::new();
    bed.singer(json!({}), bins(&[(99, 0)])).succeeds();
    let settings = json!({"overwrite": true, "batch_size": 1, "state_interval_seconds": 1});
    let mut live = bed.live_singer(settings, &(bins(&[(1, 1), (2, 2)]) + &state(1)));
    bed.singer_staging();
    bed.advance_hours(25);
    std::thread::sleep(std::time::Duration::from_millis(1500));
    assert_eq!(bed.bin_rows(), ["99,0"]);
    live.send(&(more_bins(&[(3, 3)]) + &state(2)));
    assert_eq!(live.finish().succeeds().stdout, "{\"seq\":2}\n");
    assert_eq!(bed.bin_rows(), ["1,1", "2,2", "3,3"]);
    assert_eq!(bed.singer_table("bins")["timePartitioning"]["type"], "MONTH");
}

#[test]
fn an_overwrite_replaces_nothing_unless_it_is_whole() {
    let (bed, input) = (Bed::new(), bins(&[(1, 1), (2, 2)]) + &state(1));
    bed.singer(json!({}), bins(&[(99, 0)])).succeeds();

    let mut live = bed.live_singer(overwriting(), &input);
    bed.sql(&format!("DROP TABLE p.d.{}", bed.singer_staging()));
    live.send(&more_bins(&[(3, 3)]));
    let vanished = live.finish();
    assert_ne!(vanished.code, Some(0));

    let live = bed.live_singer(overwriting(), &input);
    bed.singer_staging();
    assert!(Command::new("kill").arg(live.0.id().to_string()).status().unwrap().success());
    let mut child = live.0;
    let still_open = child.stdin.take();
    let interrupted = Live(child).finish().exits(1).says(&["interrupted"]);
    drop(still_open);

    let cut = bed.singer(overwriting(), input + r#"{"type":"RECORD","stream":"bins","record":{"id":3}"#);
    let cut = cut.exits(2).says(&["line 5", "ends in mid-line"]);
    let empty = bed.singer(overwriting(), bins(&[]) + &state(1)).exits(2).says(&["overwrite_allow_empty"]);
    assert_eq!([vanished, interrupted, cut, empty].map(|outcome| outcome.stdout), [""; 4]);
    assert_eq!((bed.bin_rows(), bed.tables()), (vec!["99,0".into()], vec!["bins".into()]));

    bed.singer(json!({"overwrite": true, "overwrite_allow_empty": true}), bins(&[])).succeeds();
    assert!(bed.bin_rows().is_empty());
    assert_eq!(bed.singer(overwriting(), bins(&[]) + &state(1)).succeeds().stdout, "{\"seq\":1}\n");
}

#[test]
fn a_run_with_nothing_new_passes_its_state_on_and_bills_nothing() {
    let bed = Bed::new();
    bed.singer(overwriting(), bins(&[(1, 1), (2, 2)])).succeeds();
    bed.call("DELETE", "/sandbox/log", json!(null));
    assert_eq!(bed.singer(json!({}), bins(&[]) + &state(1)).succeeds().stdout, "{\"seq\":1}\n");
    assert_eq!((bed.bin_rows().len(), bed.statements().len()), (2, 0));
}

#[test]
fn broken_input_keeps_the_progress_before_it() {
    let bed = Bed::new();
    let outcome = bed.singer(json!({}), bins(&[(1, 1)]) + &state(1) + "Traceback\n" + &state(2));
    assert_eq!(outcome.exits(2).says(&["line 4", "not a Singer message"]).stdout, "{\"seq\":1}\n");
    assert_eq!(bed.bin_rows(), ["1,1"]);
}

#[test]
fn fifty_streams_with_more_data_than_memory_wait_out_an_outage() {
    for (method, operation) in [("batch_job", "jobs.insert"), ("storage_write_api", "AppendRows")] {
        let bed = Bed::new();
        let mut random = fastrand::Rng::with_seed(1);
        let body: String = std::iter::repeat_with(|| random.alphanumeric()).take(100 << 10).collect();
        let schemas =
            (0..50).map(|n| schema(&format!("s{n}"), &[], json!({"id": of("integer"), "body": of("string")})));
        let records = (0..600).map(|id| record(&format!("s{}", id % 50), &format!(r#"{{"id":{id},"body":"{body}"}}"#)));
        bed.fault(json!({"operation": operation, "kind": "error", "status": 503, "times": 60}));
        bed.configure_target(json!({"method": method}));
        let input: String = schemas.chain(records).chain([state(1)]).collect();
        let outcome = bed.run_with_input("singer --config config.json --memory 32MiB", input);
        assert_eq!(outcome.succeeds().stdout, "{\"seq\":1}\n");
        assert_eq!(bed.get("/sandbox/faults")["faults"][0]["fired"], 60);
        let all = (0..50).map(|n| format!("SELECT id FROM p.d.s{n}")).collect::<Vec<_>>().join(" UNION ALL ");
        assert_eq!(bed.cells(&format!("SELECT COUNT(*), COUNT(DISTINCT id) FROM ({all})")), ["600,600"]);
    }
}

#[test]
fn a_small_batch_size_starts_no_more_jobs() {
    let (bed, rows) = (Bed::new(), Vec::from_iter((0..2000).map(|id| (id, 0))));
    let input: String = rows.chunks(1).map(|row| bins(row) + &state(row[0].0 as u32)).collect();
    assert_eq!(bed.singer(json!({"upsert": false, "batch_size": 1}), input).succeeds().stdout, "{\"seq\":1999}\n");
    assert_eq!((bed.bin_rows().len(), &bed.get("/sandbox/stats")["jobs"]), (2000, &json!({"load": 1})));
}

fn versioned(version: u32, rows: &[(i64, i64)]) -> String {
    more_bins(rows).replace("}}", &format!("}},\"version\":{version}}}"))
}

fn activate(version: u32) -> String {
    format!("{{\"type\":\"ACTIVATE_VERSION\",\"stream\":\"bins\",\"version\":{version}}}\n")
}

#[test]
fn activating_a_version_retires_only_older_rows() {
    for hard_delete in [true, false] {
        let (bed, settings) = (Bed::new(), json!({"hard_delete": hard_delete, "batch_size": 1}));
        let run = |input: &str| bed.singer(settings.clone(), bins(&[]) + input);
        let rows = || bed.select("id, qty, _sdc_deleted_at IS NULL", "bins");
        run(&versioned(100, &[(1, 0), (9, 0)])).succeeds();
        let newer = versioned(200, &[(1, 4), (2, 6)]);
        run(&newer).succeeds();
        // A version that is announced before its rows retires nothing if they are cut off.
        run(&(activate(200) + &newer + &state(1) + "{")).exits(2);
        assert_eq!(rows(), ["1,4,true", "2,6,true", "9,0,true"]);
        let expected = &["1,4,true", "2,6,true", "9,0,false"][..if hard_delete { 2 } else { 3 }];
        for input in [newer.clone() + &activate(200) + &activate(200), activate(200), activate(100)] {
            run(&input).succeeds();
            assert_eq!(rows(), expected);
        }
    }
}

#[test]
fn rows_without_a_version_are_retired_only_when_they_are_known_to_be_old() {
    let (bed, settings) = (Bed::new(), json!({"hard_delete": true}));
    bed.singer(settings.clone(), bins(&[(1, 1)]) + &activate(1)).succeeds();
    assert_eq!(bed.bin_rows(), ["1,1"]);
    bed.singer(settings, bins(&[]) + &versioned(2, &[(2, 2)]) + &activate(2)).succeeds();
    assert_eq!(bed.bin_rows(), ["2,2"]);
}
