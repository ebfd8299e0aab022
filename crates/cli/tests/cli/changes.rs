//! Reads of the change history.

use crate::bed::Bed;

fn plans() -> Bed {
    let bed = Bed::new();
    bed.sql("CREATE TABLE p.d.plans (id INT64, tier STRING, PRIMARY KEY (id) NOT ENFORCED) OPTIONS(enable_change_history = true)");
    bed.sql("INSERT p.d.plans VALUES (1, 'free'), (2, 'free'), (3, 'pro')");
    bed
}

/// One run into a pipe; returns its rows in order, without their times.
fn changes(bed: &Bed, option: &str) -> Vec<String> {
    let run = bed.run(&format!("copy bq://p/d/plans - --format csv --state state.json {option}")).succeeds();
    assert!(run.stdout.starts_with("id,tier,_CHANGE_TYPE,_CHANGE_TIMESTAMP\n"));
    run.stdout.lines().skip(1).map(|line| line.rsplit_once(',').unwrap().0.into()).collect()
}

#[test]
fn files_carry_each_change_in_order() {
    let bed = plans();
    assert_eq!(changes(&bed, "--changes"), ["1,free,INSERT", "2,free,INSERT", "3,pro,INSERT"]);
    bed.sql("DELETE p.d.plans WHERE id = 2");
    bed.sql("UPDATE p.d.plans SET tier = 'pro' WHERE id = 1");
    bed.sql("UPDATE p.d.plans SET id = 4 WHERE id = 3");
    assert_eq!(changes(&bed, "--changes"), ["2,free,DELETE", "1,pro,UPDATE", "3,pro,DELETE", "4,pro,UPDATE"]);
    assert_eq!(changes(&bed, "--changes"), [""; 0]);
}

#[test]
fn a_table_applies_the_changes_of_several_days() {
    let bed = plans();
    let sync = || bed.run("copy bq://p/d/plans bq://p/d/mirror --changes").succeeds();
    sync();
    bed.sql("DELETE p.d.plans WHERE id = 2");
    bed.advance_hours(30);
    bed.sql("UPDATE p.d.plans SET tier = 'pro' WHERE id = 1");
    bed.sql("INSERT p.d.plans VALUES (5, 'trial')");
    bed.advance_hours(30);
    bed.sql("DELETE p.d.plans WHERE id = 5");
    sync();
    assert_eq!(bed.rows("bq://p/d/mirror"), ["1,pro", "3,pro"]);
}

#[test]
fn a_gap_in_the_history_asks_for_a_fresh_snapshot() {
    let bed = plans();
    changes(&bed, "--changes");
    bed.advance_hours(8 * 24);
    bed.run("copy bq://p/d/plans - --state state.json --changes").exits(2).says(&["gap", "fresh snapshot"]);
}

#[test]
fn a_table_without_history_is_refused_before_the_snapshot_and_can_give_its_appends() {
    let bed = Bed::new();
    bed.sql("CREATE TABLE p.d.plans AS SELECT 1 AS id, 'free' AS tier");
    let refused =
        bed.run("copy bq://p/d/plans - --state state.json --changes").exits(2).says(&["enable_change_history"]);
    assert_eq!(refused.stdout, "");
    assert_eq!(changes(&bed, "--changes=appends"), ["1,free,INSERT"]);
    bed.sql("INSERT p.d.plans VALUES (2, 'pro')");
    assert_eq!(changes(&bed, "--changes=appends"), ["2,pro,INSERT"]);
}
