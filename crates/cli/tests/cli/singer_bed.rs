//! What the tests of the Singer target share.

use std::{
    io::{BufRead, BufReader, Write},
    process::{Child, Stdio},
};

use serde_json::{Value, json};

use crate::bed::{Bed, Outcome, sorted};

pub const METHODS: [&str; 4] = ["batch_job", "storage_write_api", "gcs_stage", "streaming_insert"];

pub fn schema(stream: &str, keys: &[&str], properties: Value) -> String {
    let schema = json!({"type": "object", "properties": properties});
    json!({"type": "SCHEMA", "stream": stream, "key_properties": keys, "schema": schema}).to_string() + "\n"
}

/// The record is text, so that its numbers stay as they are written.
pub fn record(stream: &str, record: &str) -> String {
    format!("{{\"type\":\"RECORD\",\"stream\":\"{stream}\",\"record\":{record}}}\n")
}

pub fn state(seq: u32) -> String {
    format!("{{\"type\":\"STATE\",\"value\":{{\"seq\":{seq}}}}}\n")
}

pub fn of(kind: &str) -> Value {
    json!({"type": ["null", kind]})
}

/// The SCHEMA of the stream `bins`, and these of its records.
pub fn bins(rows: &[(i64, i64)]) -> String {
    schema("bins", &["id"], json!({"id": {"type": "integer"}, "qty": of("integer")})) + &more_bins(rows)
}

pub fn more_bins(rows: &[(i64, i64)]) -> String {
    rows.iter().map(|(id, qty)| record("bins", &format!(r#"{{"id":{id},"qty":{qty}}}"#))).collect()
}

/// A target that is still being fed.
pub struct Live(pub Child);

impl Bed {
    pub fn configure_target(&self, mut settings: Value) {
        (settings["project"], settings["dataset"], settings["bucket"]) = ("p".into(), "d".into(), "lake".into());
        self.write("config.json", settings.to_string());
    }

    pub fn singer(&self, settings: Value, input: impl AsRef<[u8]>) -> Outcome {
        self.configure_target(settings);
        self.run_with_input("singer --config config.json", input)
    }

    pub fn live_singer(&self, settings: Value, input: &str) -> Live {
        self.configure_target(settings);
        let mut live = Live(self.command(&["singer", "--config=config.json"]).stdin(Stdio::piped()).spawn().unwrap());
        live.send(input);
        live
    }

    pub fn select(&self, columns: &str, table: &str) -> Vec<String> {
        sorted(self.cells(&format!("SELECT {columns} FROM p.d.{table}")))
    }

    pub fn bin_rows(&self) -> Vec<String> {
        self.select("id, qty", "bins")
    }

    pub fn singer_table(&self, name: &str) -> Value {
        self.get(&format!("/bigquery/v2/projects/p/datasets/d/tables/{name}"))
    }

    /// Such as `id INTEGER, tags STRING[]`, without the `_sdc_` columns.
    pub fn own_columns(&self, table: &str) -> String {
        let table = self.singer_table(table);
        let column = |field: &Value| {
            let [name, ty] = ["name", "type"].map(|key| field[key].as_str().unwrap());
            (!name.starts_with("_sdc_"))
                .then(|| format!("{name} {ty}{}", if field["mode"] == "REPEATED" { "[]" } else { "" }))
        };
        table["schema"]["fields"].as_array().unwrap().iter().filter_map(column).collect::<Vec<_>>().join(", ")
    }

    /// Waits until the overwrite or upsert under way has a staging table, and returns its name.
    pub fn singer_staging(&self) -> String {
        let found = (0..3000).find_map(|_| {
            std::thread::sleep(std::time::Duration::from_millis(20));
            self.tables().into_iter().find(|name| name.starts_with("_bqferry_staging_"))
        });
        found.expect("nothing was staged")
    }
}

impl Live {
    pub fn send(&mut self, input: &str) {
        self.0.stdin.as_mut().unwrap().write_all(input.as_bytes()).unwrap();
    }

    pub fn next_state(&mut self) -> String {
        let mut line = String::new();
        BufReader::with_capacity(1, self.0.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        line
    }

    pub fn finish(self) -> Outcome {
        Outcome::of(self.0)
    }
}
