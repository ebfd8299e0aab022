//! Column operations, as options of `copy`.

use serde_json::json;

use crate::bed::Bed;

#[test]
fn text_is_renamed_cast_masked_and_zoned_alike_in_a_new_and_an_existing_table() {
    let bed = Bed::new();
    bed.write("in.csv", "id,price,card,seen\n1,1.50,4111222233334444,2024-07-01 12:00:00\n");
    let line =
        "copy in.csv bq://p/d/t --rename id=key --cast price=STRING --mask card=last:4 --time-zone Europe/Berlin";
    for _ in 0..2 {
        bed.run(&format!("{line} --verify")).succeeds().says(&["verified"]);
    }
    assert_eq!(
        bed.rows("bq://p/d/t --select key,price,card,seen"),
        ["1,1.50,************4444,2024-07-01T10:00:00Z"; 2]
    );
}

#[test]
fn rejects_show_no_masked_value() {
    let bed = Bed::new();
    bed.write("in.csv", "n,secret\n1,hunter2\nx,hunter2\n");
    bed.sql("CREATE TABLE p.d.t AS SELECT 'x' AS n, 'hunter2' AS secret");
    for source in ["in.csv", "bq://p/d/t"] {
        let outcome =
            bed.run(&format!("copy {source} - --cast n=INT64 --mask secret=blank --max-rejects 1")).succeeds();
        assert!(outcome.stderr.contains("column `n`") && !format!("{outcome:?}").contains("hunter2"), "{outcome:?}");
    }
}

#[test]
fn an_incremental_upsert_follows_its_renamed_key_and_cursor() {
    let bed = Bed::new();
    bed.sql("CREATE TABLE p.d.t (id INT64, v STRING, n INT64, PRIMARY KEY (id) NOT ENFORCED)");
    bed.sql("INSERT p.d.t VALUES (1, 'new', 10), (1, 'old', 9)");
    let line = "copy bq://p/d/t bq://p/d/u --mode upsert --cursor n --rename id=k --rename n=version --verify";
    bed.run(line).succeeds();
    bed.sql("INSERT p.d.t VALUES (2, 'two', 11)");
    bed.run(line).succeeds();
    assert_eq!(bed.cells("SELECT k, v, version FROM p.d.u ORDER BY k"), ["1,new,10", "2,two,11"]);
    bed.run(&format!("{line} --mask id=blank")).exits(2).says(&["same key `k`"]);
    bed.run(&format!("{line} --cast n=STRING")).exits(2).says(&["order of the cursor"]);
}

#[test]
fn a_wrong_rule_is_refused_before_anything_is_read() {
    let bed = Bed::new();
    bed.sql("CREATE TABLE p.d.t AS SELECT 'a' AS email");
    for extra in ["", "--dry-run"] {
        bed.run(&format!("copy bq://p/d/t out/ --mask emial=hash {extra}")).exits(2).says(&["no column `emial`"]);
    }
    assert_eq!(bed.get("/sandbox/stats")["read_bytes_billed"], 0);
}

#[test]
fn parts_that_were_written_without_a_mask_are_not_continued_with_one() {
    let bed = Bed::new();
    bed.sql("CREATE TABLE p.d.t AS SELECT 'secret' AS s FROM UNNEST(GENERATE_ARRAY(1, 40))");
    bed.set(json!({"rows_per_reply": 10, "read_streams": 1}));
    let line = "copy bq://p/d/t out/ --format csv --part-size 1";
    bed.fault(json!({"operation": "ReadRows", "kind": "error", "status": 403, "after_messages": 3}));
    bed.run(&format!("{line} --read-via storage")).exits(2);
    assert!(bed.list("out").iter().any(|name| name.ends_with(".csv")));
    bed.run(&format!("{line} --mask s=value:x")).succeeds();
    assert_eq!(bed.rows("out/"), ["x"; 40]);
}

#[test]
fn a_rule_says_nothing_of_a_files_layout() {
    let bed = Bed::new();
    bed.write("in.csv", "id,price\n1,1.50\n");
    assert_eq!(bed.rows("in.csv --mask email?=hash"), ["1,1.5"]);
    assert_eq!(bed.rows("in.csv --no-header --data-line 2 --cast column_2=STRING"), ["1,1.50"]);
}
