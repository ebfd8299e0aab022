//! A job file of several copies, or an exported pipeline, run again until all of them are done.

use serde_json::json;

use super::{
    to_files::{EXTRACT, STREAMS, UPLOAD},
    to_table::{GCS, LOAD, STAGED, STORAGE},
    trial::Trial,
    trouble::Exposure,
    world::{self, Row, assert_one_of, file_rows, table_rows},
};

/// The destination, the other keys, and the requests that it takes.
const COPIES: [(&str, &str, &[&str]); 8] = [
    ("bq://p/d/loaded", "write-via: load", LOAD),
    ("bq://p/d/staged", "write-via: gcs, bucket: lake, read-via: storage", GCS),
    ("bq://p/d/streamed", "write-via: storage", STORAGE),
    ("bq://p/d/merged", "mode: upsert, key: id", STAGED),
    ("bq://p/d/followed", "cursor: id", &["tables.patch"]),
    ("out.jsonl", "read-via: storage", STREAMS),
    ("out/", "format: jsonl, part-size: 200", STREAMS),
    ("gs://lake/out/", "format: jsonl", UPLOAD),
];

pub fn play(trial: &mut Trial) {
    let count = trial.rng.i64(1..15);
    let source = world::rows(&mut trial.rng, 1..=count, 0);
    world::create_table(&trial.bed, "s", &source);
    let (line, places, exposure) = if trial.one_in(5) { pipeline(trial) } else { job_file(trial) };
    trial.expose(&exposure);
    loop {
        let outcome = trial.attempt(line, "");
        // Deleting the journal ends the run, even if a kill beats the exit.
        let has_journal = trial.bed.list(".state/bqferry/jobs").iter().any(|name| name.ends_with(".jsonl"));
        let is_over = outcome.code.is_none() && outcome.stderr.contains("Copied") && !has_journal;
        let is_done = outcome.code == Some(0) || (is_over && !outcome.stderr.contains("failed"));
        for place in &places {
            judge(trial, place, &source, is_done);
        }
        if is_done {
            assert!(!has_journal && !world::has_run_record(&trial.bed), "the next run would take itself for a repeat");
            return world::assert_nothing_stays(trial);
        }
    }
}

fn job_file(trial: &mut Trial) -> (&'static str, Vec<&'static str>, Exposure) {
    let mut copies = COPIES.to_vec();
    trial.rng.shuffle(&mut copies);
    copies.truncate(trial.rng.usize(2..4));
    let entry =
        |(place, keys, _): &(_, _, _)| format!("  - {{source: 'bq://p/d/s', destination: '{place}', {keys}}}\n");
    let entries: String = copies.iter().map(entry).collect();
    let file = format!("parallel: {}\ndefaults: {{credentials: key.json}}\ncopies:\n{entries}", trial.pick(&[1, 3]));
    trial.bed.write("job.yaml", &file);
    trial.story.push(file.trim_end().into());
    let operations = copies.iter().flat_map(|copy| copy.2).chain(&STREAMS[..2]).copied().collect();
    let exposure = Exposure { operations, unfenced: file.contains("gs://"), ..Exposure::default() };
    ("run job.yaml", copies.iter().map(|copy| copy.0).collect(), exposure)
}

fn pipeline(trial: &mut Trial) -> (&'static str, Vec<&'static str>, Exposure) {
    let stage = |name: &str| {
        let properties = json!({
            "project": "p", "dataset": "d", "table": "s", "serviceAccountType": "filePath", "serviceFilePath": "key.json",
        });
        json!({"name": name, "plugin": {"name": "BigQueryTable", "type": "batchsource", "properties": properties}})
    };
    let export = json!({"artifact": {"name": "cdap-data-pipeline"}, "config": {"stages": [stage("a"), stage("b")]}});
    trial.bed.write("pipeline.json", export.to_string());
    let exposure = Exposure { operations: EXTRACT.into(), ..Exposure::default() };
    ("run pipeline.json out/ --format jsonl", vec!["out/a/", "out/b/"], exposure)
}

fn judge(trial: &Trial, place: &str, source: &[Row], is_done: bool) {
    let found = match place.strip_prefix("bq://p/d/") {
        Some(table) => table_rows(&trial.bed, table),
        None => file_rows(&trial.bed, place),
    };
    // A folder's parts show as they are finished.
    let partly: Vec<_> = source.iter().filter(|row| place.ends_with('/') && found.contains(row)).cloned().collect();
    assert_one_of(&found, &[source, if is_done { source } else { &partly }]);
}
