//! The Airbyte source, under a platform that keeps only the records that a state has covered.

use serde_json::{Value, json};

use super::{
    increments::{Source, replayed},
    to_files::{QUERY, STREAMS},
    trial::Trial,
    trouble::Exposure,
    world::{self, WIDE, assert_one_of, distinct, from_json, ordered, whole_lines},
};
use crate::airbyte_bed::stored;

const READ: &str = "airbyte read --config config.json --catalog catalog.json --state state.json";

pub fn play(trial: &mut Trial) {
    let cursor = trial.pick(&[None, None, Some("id"), Some("id"), Some("_ab_cdc_cursor")]);
    let (has_changes, by_query, has_consumer) = (cursor == Some("_ab_cdc_cursor"), trial.one_in(4), trial.one_in(3));
    let mut source = Source::new(trial, !has_changes, if has_consumer { WIDE } else { 0 });
    configure(trial, cursor, by_query);
    let operations = [if by_query { &[] } else { STREAMS }, if by_query || has_changes { QUERY } else { &[] }].concat();
    let exposure = Exposure { operations, has_consumer, ..Exposure::default() };

    let (mut kept, mut may_repeat) = (Vec::<Value>::new(), false);
    for _ in 0..if cursor.is_some() { 2 } else { 1 } {
        trial.expose(&exposure);
        loop {
            let (outcome, mut waiting) = (trial.attempt(READ, ""), Vec::new());
            for message in whole_lines(&outcome.stdout) {
                match message["type"].as_str().unwrap() {
                    "RECORD" => waiting.push(message["record"]["data"].clone()),
                    "STATE" => {
                        let counted = message["state"]["sourceStats"]["recordCount"].as_f64();
                        assert_eq!(counted, Some(waiting.len() as f64));
                        kept.append(&mut waiting);
                        trial.bed.write("state.json", stored(&message).to_string());
                    }
                    "LOG" => may_repeat |= message["log"]["message"].as_str().unwrap().contains("expired"),
                    _ => {}
                }
            }
            if outcome.code == Some(0) {
                assert!(waiting.is_empty(), "no state follows the last records");
                break;
            }
        }
        let found = match has_changes {
            true => replayed(&kept, |change| !change["_ab_cdc_deleted_at"].is_null()),
            false if may_repeat => distinct(kept.iter().map(from_json)),
            false => ordered(kept.iter().map(from_json)),
        };
        assert_one_of(&found, &[source.rows()]);
        source.change(&trial.bed);
    }
    world::assert_nothing_stays(trial);
}

fn configure(trial: &mut Trial, cursor: Option<&str>, by_query: bool) {
    let config = json!({
        "project_id": "p", "dataset_id": "d", "credentials_json": trial.bed.read("key.json"),
        "use_storage_read_api": !by_query,
        "update_method": if cursor == Some("_ab_cdc_cursor") { "change_history" } else { "cursor" },
    });
    trial.story.push(format!("cursor: {cursor:?}, by query: {by_query}"));
    trial.bed.write("config.json", config.to_string());
    let messages = whole_lines(&trial.calmly("airbyte discover --config config.json").stdout);
    let stream = &messages.iter().find(|message| message["type"] == "CATALOG").unwrap()["catalog"]["streams"][0];
    let mode = if cursor.is_some() { "incremental" } else { "full_refresh" };
    let catalog = json!({"streams": [{"stream": stream, "sync_mode": mode, "cursor_field": cursor.as_slice()}]});
    trial.bed.write("catalog.json", catalog.to_string());
    trial.bed.write("state.json", "[]");
}
