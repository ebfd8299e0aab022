//! `copy` into a table, by each method and in each mode: all of its rows or none, and once.

use super::{
    to_files::read_path,
    trial::Trial,
    trouble::{Exposure, Operations},
    world::{self, HUGE, Row, assert_one_of, ordered, table_rows, upserted},
};

pub const LOAD: &[&str] = &["jobs.insert", "jobs.insert", "job.load", "jobs.get"];
pub const GCS: &[&str] = &["objects.insert", "jobs.insert", "job.load", "jobs.get", "objects.*"];
pub const RESUMABLE: &[&str] = &["upload.start", "upload.chunk", "upload.chunk", "upload.chunk", "upload.*"];
pub const STORAGE: &[&str] = &["CreateWriteStream", "AppendRows", "FinalizeWriteStream", "BatchCommitWriteStreams"];
pub const INSERT: &[&str] = &["tabledata.insertAll", "tabledata.insertAll"];
pub const STAGED: &[&str] = &["tables.insert", "jobs.insert", "job.query", "jobs.get", "tables.delete"];

pub fn write_method(trial: &mut Trial) -> (&'static str, Operations) {
    let (options, operations) = trial.pick(&[
        ("load", LOAD),
        ("load", LOAD),
        ("gcs --bucket lake", GCS),
        ("gcs --bucket lake", GCS),
        ("storage", STORAGE),
        ("storage", STORAGE),
        ("storage --stream-type committed", &STORAGE[..3]),
        ("storage --stream-type default", &STORAGE[1..2]),
        ("insert", INSERT),
    ]);
    let is_always_staged = options.contains("--stream-type") || options == "insert";
    (options, [operations, if is_always_staged { STAGED } else { &[] }].concat())
}

pub fn play(trial: &mut Trial) {
    let (method, mut operations) = write_method(trial);
    let mode = trial.pick(&["append", "append", "append", "overwrite", "upsert --key id", "replace-partitions"]);
    if mode != "append" {
        operations.extend(STAGED);
    }
    let (is_new, is_large) = (trial.one_in(4), method == "load" && trial.one_in(6));
    let (count, width) = if is_large { (24, HUGE) } else { (trial.rng.i64(1..25), 0) };
    let new = world::rows(&mut trial.rng, 1..=count, width);
    let before = if is_new { Vec::new() } else { world::rows(&mut trial.rng, [1, 9, 15, 29, 95], 0) };
    if !is_new {
        world::create_table(&trial.bed, "t", &before);
    }
    let after = expected(mode, &before, &new);
    let (source, input) = if is_large {
        operations = [RESUMABLE, &["job.load"]].concat();
        trial.bed.write("in.csv", csv(&new, "id,note\n", ""));
        ("in.csv --memory 16MiB".into(), String::new())
    } else {
        source(trial, &new, &mut operations)
    };
    let has_bad_row = source == "in/" && !is_new && trial.bed.path("in/0.jsonl").exists() && trial.rng.bool();
    if has_bad_row {
        trial.bed.write("in/bad.jsonl", "{\"id\": \"no number\", \"note\": \"bad\"}\n");
    }
    let is_named = source == "-" || trial.one_in(4);
    let line = format!(
        "copy {source} bq://p/d/t --credentials key.json --write-via {method} --mode {mode}{}{}{}{}",
        if is_new { " --partition-by id:0:1000:10" } else { "" },
        if is_named { " --run-id nightly" } else { "" },
        if has_bad_row { " --rejects rejects.jsonl --max-rejects 1" } else { "" },
        if trial.one_in(10) { " --verify" } else { "" },
    );

    trial.expose(&Exposure { operations, is_large, ..Exposure::default() });
    loop {
        let outcome = trial.attempt(&line, &input);
        assert_one_of(&table_rows(&trial.bed, "t"), &[&before, &after]);
        // Deleting the record ends the run, even if a kill beats the exit.
        if outcome.code == Some(0)
            || (outcome.code.is_none() && outcome.stderr.contains("Copied") && !world::has_run_record(&trial.bed))
        {
            break;
        }
    }
    trial.settle();
    assert_one_of(&table_rows(&trial.bed, "t"), &[&after]);
    assert!(!has_bad_row || trial.bed.read("rejects.jsonl").contains("no number"), "the bad row is lost");
    assert!(!world::has_run_record(&trial.bed), "the next run would take itself for a repeat");
    world::assert_nothing_stays(trial);
}

fn expected(mode: &str, before: &[Row], new: &[Row]) -> Vec<Row> {
    let is_replaced = |(old, _): &&Row| new.iter().any(|(id, _)| id / 10 == old / 10);
    match mode {
        "append" => ordered([before, new].concat()),
        "overwrite" => new.to_vec(),
        "replace-partitions" => ordered(before.iter().filter(|row| !is_replaced(row)).chain(new).cloned()),
        _ => upserted([before, new].concat()),
    }
}

fn csv(rows: &[Row], header: &str, more: &str) -> String {
    header.to_owned() + &rows.iter().map(|(id, note)| format!("{id},{note}{more}\n")).collect::<String>()
}

/// The source and its options, and stdin.
fn source(trial: &mut Trial, rows: &[Row], operations: &mut Operations) -> (String, String) {
    match trial.rng.u8(..8) {
        0 => return ("-".into(), world::jsonl(rows)),
        1 | 2 => {
            world::create_table(&trial.bed, "s", rows);
            let (path, reads) = read_path(trial);
            operations.extend(reads);
            return (format!("bq://p/d/s --read-via {path}"), String::new());
        }
        3 => {
            operations.push("tables.patch");
            trial.bed.write("in/a.csv", csv(rows, "id,note,added\n", ",1"));
        }
        4 | 5 => trial.bed.write("in/a.csv", csv(rows, "id,note\n", "")),
        _ => {
            for (number, rows) in rows.chunks(9).enumerate() {
                trial.bed.write(&format!("in/{number}.jsonl"), world::jsonl(rows));
            }
        }
    }
    ("in/".into(), String::new())
}
