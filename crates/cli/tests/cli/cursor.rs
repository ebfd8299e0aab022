//! Incremental reads by a cursor column.

use std::io::{BufRead, BufReader};

use serde_json::json;

use crate::bed::{Bed, Outcome, sorted, terminate};

/// One run into a pipe; returns the ids that it emitted.
fn sync(bed: &Bed, options: &str) -> Vec<String> {
    bed.run(&format!("copy bq://p/d/t - --format csv --select id --state state.json {options}")).succeeds().rows()
}

fn scans() -> Bed {
    let bed = Bed::new();
    bed.sql("CREATE TABLE p.d.t (id INT64, `at` TIMESTAMP)");
    bed.sql(
        "INSERT p.d.t VALUES (1, TIMESTAMP '2025-04-02 06:00:00.000100'), (2, TIMESTAMP '2025-04-02 06:00:00.000700')",
    );
    bed
}

fn scan(bed: &Bed, id: u32, time: &str) {
    bed.sql(&format!("INSERT p.d.t VALUES ({id}, TIMESTAMP '2025-04-02 {time}')"));
}

#[test]
fn a_late_row_that_ties_with_the_checkpoint_is_found_on_every_path() {
    for path in ["storage", "query", "extract"] {
        let (bed, options) = (scans(), format!("--cursor at --read-via {path}"));
        assert_eq!(sync(&bed, &options), ["1", "2"]);
        scan(&bed, 3, "06:00:00.000700");
        assert_eq!(sync(&bed, &options), ["3"], "{path}");
        assert_eq!(sync(&bed, &options), [""; 0], "{path}");
        assert!(bed.read("state.json").contains("2025-04-02T06:00:00.000700Z"));
    }
}

#[test]
fn later_runs_use_a_row_filter_and_no_query() {
    let bed = scans();
    sync(&bed, "--cursor at");
    scan(&bed, 3, "07:00:00");
    assert_eq!(sync(&bed, "--cursor at"), ["3"]);
    assert!(bed.statements().iter().all(|sql| sql.contains("CURRENT_TIMESTAMP")), "{:?}", bed.statements());
}

#[test]
fn a_lookback_finds_rows_behind_the_cursor_even_when_it_is_added_later() {
    for first in ["--cursor at --lookback 5m", "--cursor at"] {
        let bed = scans();
        assert_eq!(sync(&bed, first), ["1", "2"]);
        scan(&bed, 4, "05:59:00");
        assert_eq!(sync(&bed, "--cursor at --lookback 5m"), ["4"], "{first}");
        scan(&bed, 5, "06:04:00");
        scan(&bed, 6, "05:58:00");
        assert_eq!(sync(&bed, "--cursor at --lookback 5m"), ["5", "6"]);
        assert_eq!(sync(&bed, "--cursor at --lookback 5m"), [""; 0]);
    }
}

#[test]
fn rows_without_a_cursor_and_identical_rows_are_read_once_each() {
    let bed = scans();
    bed.sql("INSERT p.d.t VALUES (7, NULL)");
    assert_eq!(sync(&bed, "--cursor at"), ["1", "2", "7"]);
    bed.sql("INSERT p.d.t VALUES (7, NULL), (8, NULL)");
    scan(&bed, 2, "06:00:00.000700");
    assert_eq!(sync(&bed, "--cursor at"), ["2", "7", "8"]);
    assert_eq!(sync(&bed, "--cursor at"), [""; 0]);
}

#[test]
fn every_orderable_type_is_a_cursor_at_full_precision() {
    let cases = [
        ("INT64", ["9007199254740991", "9007199254740992", "9007199254740993"]),
        ("FLOAT64", ["-1e300", "0.3", "0.30000000000000004"]),
        ("NUMERIC", ["-1", "90071992547409.000000001", "90071992547409.000000002"]),
        ("BIGNUMERIC", ["0", "1e-38", "2e-38"]),
        ("STRING", ["Z", "it's `a` \\ b", "é"]),
        ("BYTES", ["AA==", "J1w=", "/w=="]),
        ("BOOL", ["false", "false", "true"]),
        ("DATE", ["0001-01-01", "1582-10-10", "9999-12-31"]),
        ("TIME", ["00:00:00", "23:59:59.999998", "23:59:59.999999"]),
        ("DATETIME", ["0001-01-01T00:00:00", "1969-12-31T23:59:59.999999", "1970-01-01T00:00:00"]),
        ("TIMESTAMP", ["2025-01-01T00:00:00Z", "9999-12-31T23:59:59.999998Z", "9999-12-31T23:59:59.999999Z"]),
    ];
    for (ty, [low, middle, high]) in cases {
        let bed = Bed::new();
        bed.sql(&format!("CREATE TABLE p.d.t (id INT64, c {ty})"));
        let add = |rows: &[(u32, &str)]| {
            let lines: String = rows.iter().map(|(id, value)| format!("{id},{value}\n")).collect();
            bed.run_with_input("copy - bq://p/d/t --format csv", format!("id,c\n{lines}")).succeeds();
        };
        add(&[(1, low), (2, middle)]);
        assert_eq!(sync(&bed, "--cursor c"), ["1", "2"], "{ty}");
        add(&[(3, middle), (4, high)]);
        assert_eq!(sync(&bed, "--cursor c"), ["3", "4"], "{ty}");
        assert_eq!(sync(&bed, "--cursor c"), [""; 0], "{ty}");
    }
}

#[test]
fn many_ties_keep_the_state_small_and_still_yield_only_the_late_rows() {
    let bed = Bed::new();
    bed.sql("CREATE TABLE p.d.t AS SELECT id, DATE '2025-01-01' AS day FROM UNNEST(GENERATE_ARRAY(1, 400000)) AS id");
    let options = "--cursor day --memory 16MiB";
    assert_eq!(sync(&bed, options).len(), 400_000);
    assert!(bed.read("state.json").len() < 1000);
    assert_eq!(sync(&bed, options), [""; 0]);
    bed.sql("INSERT p.d.t VALUES (5, DATE '2025-01-01'), (0, DATE '2025-01-01'), (-1, DATE '2025-01-02')");
    let run =
        bed.run(&format!("copy bq://p/d/t - --format csv --select id --state state.json {options} --json")).succeeds();
    assert_eq!(run.rows(), ["-1", "0", "5"]);
    let summary = run.summary();
    assert_eq!([&summary["rows_read"], &summary["rows_written"], &summary["rows_filtered"]], [400_003, 3, 400_000]);
}

#[test]
fn a_view_keeps_all_of_its_ties() {
    let bed = Bed::new();
    bed.sql("CREATE TABLE p.d.base AS SELECT id, 1 AS c FROM UNNEST(GENERATE_ARRAY(1, 3000)) AS id");
    bed.sql("CREATE VIEW p.d.t AS SELECT * FROM p.d.base");
    assert_eq!(sync(&bed, "--cursor c").len(), 3000);
    bed.sql("INSERT p.d.base VALUES (0, 1)");
    assert_eq!(sync(&bed, "--cursor c"), ["0"]);
}

#[test]
fn a_new_or_dropped_column_repeats_no_row() {
    let bed = scans();
    let run =
        |select: &str| bed.run(&format!("copy bq://p/d/t - --format csv --state s --cursor at {select}")).succeeds();
    run("");
    bed.sql("ALTER TABLE p.d.t ADD COLUMN note STRING");
    assert_eq!(run("").rows(), [""; 0]);
    bed.sql("INSERT p.d.t VALUES (9, TIMESTAMP '2025-04-02 06:00:00.000700', 'late')");
    assert_eq!(run("--select id").rows(), ["9"]);
}

#[test]
fn a_required_partition_filter_is_kept_in_every_request() {
    for path in ["storage", "query"] {
        let bed = Bed::new();
        bed.sql("CREATE TABLE p.d.t (day DATE, id INT64) PARTITION BY day OPTIONS(require_partition_filter = true)");
        bed.sql("INSERT p.d.t VALUES ('2025-05-01', 1), ('2025-05-02', 2), ('2025-05-03', 3)");
        let options = format!("--cursor day --from 2025-05-01 --read-via {path}");
        assert_eq!(sync(&bed, &options), ["1", "2", "3"]);
        bed.sql("INSERT p.d.t VALUES ('2025-05-03', 4)");
        assert_eq!(sync(&bed, &options), ["4"]);
        assert_eq!(sync(&bed, &format!("--cursor day --read-via {path}")), [""; 0]);
        bed.run("copy bq://p/d/t out/ --cursor day").exits(2).says(&["`day`", "--from"]);
    }
}

#[test]
fn a_folder_and_a_table_keep_their_own_position() {
    let bed = scans();
    let both =
        || ["out/", "bq://p/d/mirror"].map(|to| bed.run(&format!("copy bq://p/d/t {to} --cursor at")).succeeds());
    assert!(both()[0].stderr.contains("a cursor sees no deletes"));
    scan(&bed, 3, "06:00:00.000700");
    both();
    both();
    assert_eq!(bed.rows("out/ --select id"), ["1", "2", "3"]);
    assert_eq!(bed.rows("bq://p/d/mirror --select id"), ["1", "2", "3"]);
    assert_eq!(bed.list("out").len(), 3, "two parts and the state");
}

#[test]
fn another_filter_never_passes_over_older_rows_in_silence() {
    let bed = scans();
    for to in ["out/", "bq://p/d/mirror"] {
        let run = |options: &str| bed.run(&format!("copy bq://p/d/t {to} --cursor at {options}"));
        run("--where id=2").succeeds();
        run("--where id=1").exits(2).says(&["id=2", "--position"]);
        run("--where id=1 --position ones").succeeds();
        run("--where id>1 --position main").succeeds();
        assert_eq!(bed.rows(&format!("{to} --select id")), ["1", "2"]);
    }
}

#[test]
fn an_overwrite_voids_the_position_and_one_with_the_cursor_sets_it_anew() {
    for to in ["out/", "bq://p/d/mirror"] {
        let bed = scans();
        let run = |options: &str| bed.run(&format!("copy bq://p/d/t {to} {options}"));
        run("--cursor at --run-id same").succeeds();
        scan(&bed, 3, "07:00:00");
        run("--mode overwrite").succeeds();
        run("--cursor at").exits(2).says(&["overwritten", "--mode overwrite"]);
        run("--cursor at --mode overwrite").succeeds();
        scan(&bed, 4, "08:00:00");
        run("--cursor at --run-id same").succeeds();
        assert_eq!(bed.rows(&format!("{to} --select id")), ["1", "2", "3", "4"]);
    }
}

#[test]
fn in_an_upsert_the_highest_cursor_wins_its_key() {
    let bed = Bed::new();
    bed.sql("CREATE TABLE p.d.t (id INT64, version INT64); INSERT p.d.t VALUES (1, 5), (1, 2), (2, 1), (2, 3)");
    bed.run("copy bq://p/d/t bq://p/d/latest --cursor version --mode upsert --key id --verify").succeeds();
    assert_eq!(bed.rows("bq://p/d/latest"), ["1,5", "2,3"]);
}

#[test]
fn into_a_pipe_the_position_moves_only_at_a_clean_end() {
    let bed = scans();
    bed.set(json!({"rows_per_reply": 1, "read_streams": 1}));
    bed.fault(json!({"operation": "ReadRows", "kind": "error", "status": 400, "after_messages": 1}));
    bed.run("copy bq://p/d/t - --cursor at --state state.json").exits(2);
    assert_eq!(sync(&bed, "--cursor at"), ["1", "2"]);
}

#[test]
fn follow_polls_until_it_is_told_to_stop() {
    let bed = scans();
    let mut child = bed.spawn("copy bq://p/d/t - --select id --cursor at --state s --follow --interval 20ms");
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert_eq!(sorted(lines.by_ref().take(2)), [r#"{"id":1}"#, r#"{"id":2}"#]);
    scan(&bed, 3, "06:00:00.000700");
    assert_eq!(lines.next().unwrap(), r#"{"id":3}"#);
    terminate(&child);
    assert_eq!(lines.count(), 0);
    Outcome::of(child).succeeds();
}

#[test]
fn options_that_would_lose_rows_are_refused() {
    let bed = scans();
    bed.sql("CREATE TABLE p.d.docs (doc JSON)");
    for (line, phrase) in [
        ("copy bq://p/d/t out/ --cursor at --limit 1", "--limit"),
        ("copy bq://p/d/t out/ --cursor at --mode overwrite --follow", "only the new ones"),
        ("copy bq://p/d/t - --cursor at --state s --follow --format csv", "JSONL"),
        ("copy bq://p/d/t - --cursor at", "--state"),
        ("copy bq://p/d/t out/ --follow", "--cursor"),
        ("copy bq://p/d/t out/ --cursor nope", "no column `nope`"),
        ("copy bq://p/d/docs out/ --cursor doc", "has no order"),
    ] {
        bed.run(line).exits(2).says(&[phrase]);
    }
    sync(&bed, "--cursor at");
    bed.run("copy bq://p/d/t - --cursor id --state state.json").exits(2).says(&["had the cursor `at`"]);
}
