//! The Singer target, fed by a tap that starts again after the last STATE that the target printed.

use serde_json::json;

use super::{
    process::PAUSE,
    to_table::{GCS, INSERT, LOAD, STAGED, STORAGE},
    trial::Trial,
    trouble::Exposure,
    world::{self, Row, assert_one_of, distinct, ordered, table_rows, upserted, whole_lines},
};
use crate::singer_bed::{of, record, schema, state};

pub fn play(trial: &mut Trial) {
    let (method, writes) = trial.pick(&[
        ("batch_job", LOAD),
        ("gcs_stage", GCS),
        ("storage_write_api", STORAGE),
        ("streaming_insert", INSERT),
    ]);
    let mode = trial.pick(&["append", "append", "upsert", "overwrite"]);
    let settings = json!({
        "credentials_path": "key.json", "method": method, "upsert": mode == "upsert", "overwrite": mode == "overwrite",
        "batch_size": trial.pick(&[4, 10_000]), "state_interval_seconds": 1,
        "options": {"storage_write_batch_mode": trial.rng.bool()},
    });
    trial.story.push(format!("settings: {settings}"));
    trial.bed.configure_target(settings);
    let streams = &["a", "b"][..trial.pick(&[1, 1, 2])];
    let old = if trial.rng.bool() { world::rows(&mut trial.rng, [1, 95], 0) } else { Vec::new() };
    if !old.is_empty() {
        streams.iter().for_each(|stream| world::create_table(&trial.bed, stream, &old));
    }
    // Ids come again, so that an upsert has to keep their order.
    let batches: Vec<_> =
        (0..trial.rng.i64(1..5)).map(|at| world::rows(&mut trial.rng, at * 4..at * 4 + 6, 0)).collect();
    let operations = [writes, &["tables.*"], if mode == "append" { &[] } else { STAGED }].concat();
    trial.expose(&Exposure { operations, unfenced: true, ..Exposure::default() });

    let mut acknowledged = 0;
    loop {
        let outcome = trial.attempt("singer --config config.json", &tap(streams, &batches, acknowledged));
        let states = whole_lines(&outcome.stdout);
        acknowledged = states.last().map_or(acknowledged, |state| state["seq"].as_u64().unwrap() as usize);
        for stream in streams {
            judge(mode, table_rows(&trial.bed, stream), &old, &batches, acknowledged);
        }
        if outcome.code == Some(0) {
            assert_eq!(acknowledged, batches.len());
            return world::assert_nothing_stays(trial);
        }
    }
}

/// Each batch goes to every stream, and a STATE counts the batches.
fn tap(streams: &[&str], batches: &[Vec<Row>], from: usize) -> String {
    let properties = json!({"id": of("integer"), "note": of("string")});
    let mut text: String = streams.iter().map(|stream| schema(stream, &["id"], properties.clone())).collect();
    for (at, batch) in batches.iter().enumerate().skip(from) {
        for row in batch {
            text.extend(streams.iter().map(|stream| record(stream, &world::to_json(row).to_string())));
        }
        text += &state(at as u32 + 1);
        // The target prints a STATE in mid-run only when its interval has passed.
        text.extend((at == 0 && batches.len() > 2).then_some(PAUSE));
    }
    text
}

/// The table holds all that a STATE has passed, and nothing that the tap never sent.
fn judge(mode: &str, found: Vec<Row>, old: &[Row], batches: &[Vec<Row>], acknowledged: usize) {
    let up_to = |count: usize| [old, &batches[..count].concat()].concat();
    match mode {
        "overwrite" if acknowledged == 0 => assert_one_of(&found, &[old, &ordered(batches.concat())]),
        "overwrite" => assert_one_of(&found, &[&ordered(batches.concat())]),
        "upsert" => {
            let sent = up_to(batches.len());
            let safe = upserted(up_to(acknowledged));
            let place = |row: &Row| sent.iter().position(|other| other == row).expect("a row was never sent");
            assert_one_of(&found, &[&upserted(found.clone())]);
            for row in &safe {
                assert!(found.iter().any(|held| held.0 == row.0 && place(held) >= place(row)), "{row:?} is lost");
            }
        }
        _ => {
            let (safe, sent) = (up_to(acknowledged), up_to(batches.len()));
            let expected = sent.into_iter().filter(|row| safe.contains(row) || found.contains(row));
            assert_one_of(&distinct(found.clone()), &[&ordered(expected)]);
        }
    }
}
