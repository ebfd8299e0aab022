//! Plays Airbyte's platform: writes the connector's files, and reads its messages.

use std::process::Command;

use serde_json::{Value, json};

use crate::bed::{Bed, Outcome, words};

/// A connection to the dataset `p.d`.
pub struct Connection {
    pub bed: Bed,
    pub config: Value,
    pub streams: Vec<Value>,
}

pub struct Messages {
    pub code: Option<i32>,
    pub text: String,
    pub all: Vec<Value>,
}

impl Connection {
    pub fn new(sql: &str) -> Self {
        let bed = Bed::new();
        bed.sql(sql);
        Self { bed, config: json!({"project_id": "p", "dataset_id": "d"}), streams: Vec::new() }
    }

    /// The table `t` with the ids from 1 to `rows`, served by three streams in replies of five rows.
    pub fn with_ids(rows: i64) -> Self {
        let connection = Self::new("CREATE TABLE p.d.t (id INT64, n INT64, PRIMARY KEY (id) NOT ENFORCED)");
        connection.bed.sql(&format!("INSERT p.d.t SELECT id, id FROM UNNEST(GENERATE_ARRAY(1, {rows})) AS id"));
        connection.bed.set(json!({"read_streams": 3, "rows_per_reply": 5}));
        connection
    }

    /// Discovers the streams and selects them all: incremental along `cursor`, or else as a full refresh.
    pub fn select(mut self, cursor: Option<&str>) -> Self {
        let mode = if cursor.is_some() { "incremental" } else { "full_refresh" };
        let configure = |stream| json!({"stream": stream, "sync_mode": mode, "cursor_field": cursor.as_slice()});
        self.streams = self.discover().into_iter().map(configure).collect();
        self
    }

    pub fn discover(&self) -> Vec<Value> {
        self.run("discover").succeeds().of("CATALOG")[0]["catalog"]["streams"].as_array().unwrap().clone()
    }

    pub fn run(&self, verb: &str) -> Messages {
        Messages::from(self.command(verb))
    }

    pub fn read_command(&self, state: &Value) -> Command {
        self.bed.write("catalog.json", json!({"streams": self.streams}).to_string());
        self.bed.write("state.json", state.to_string());
        self.command("read --catalog catalog.json --state state.json")
    }

    pub fn read(&self, state: &Value) -> Messages {
        Messages::from(self.read_command(state))
    }

    /// Reads from `state`, moves it on, and returns the ids.
    pub fn sync(&self, state: &mut Value) -> Vec<i64> {
        let messages = self.read(state).succeeds();
        *state = stored(messages.of("STATE").last().unwrap());
        messages.ids()
    }

    fn command(&self, verb: &str) -> Command {
        self.bed.write("config.json", self.config.to_string());
        self.bed.command(&words(&format!("airbyte {verb} --config config.json")))
    }
}

impl From<Command> for Messages {
    fn from(mut command: Command) -> Self {
        let outcome = Outcome::of(command.spawn().unwrap());
        assert_eq!(outcome.stderr, "");
        Self::parse(outcome.code, outcome.stdout)
    }
}

impl Messages {
    pub fn parse(code: Option<i32>, text: String) -> Self {
        let parse = |line| serde_json::from_str(line).unwrap_or_else(|_| panic!("not a message: {line}"));
        Self { code, all: text.lines().filter(|line| !line.is_empty()).map(parse).collect(), text }
    }

    #[track_caller]
    pub fn succeeds(self) -> Self {
        assert_eq!(self.code, Some(0), "{}", self.text);
        self
    }

    /// Asserts the exit code, and one error of this type that holds each phrase.
    #[track_caller]
    pub fn fails(self, code: i32, failure_type: &str, phrases: &[&str]) -> Self {
        let errors = self.traces("error");
        assert_eq!((self.code, errors.len()), (Some(code), 1), "{}", self.text);
        assert_eq!(errors[0]["failure_type"], failure_type, "{}", errors[0]);
        assert!(phrases.iter().all(|phrase| errors[0]["message"].as_str().unwrap().contains(phrase)), "{}", errors[0]);
        self
    }

    #[track_caller]
    pub fn warns(self, phrases: &[&str]) -> Self {
        let says_all =
            |log: &&Value| phrases.iter().all(|phrase| log["log"]["message"].as_str().unwrap().contains(phrase));
        assert!(self.of("LOG").iter().any(says_all), "{:?}", self.of("LOG"));
        self
    }

    pub fn of(&self, kind: &str) -> Vec<&Value> {
        self.all.iter().filter(|message| message["type"] == kind).collect()
    }

    pub fn traces(&self, key: &str) -> Vec<&Value> {
        self.of("TRACE").into_iter().filter_map(|message| message["trace"].get(key)).collect()
    }

    pub fn statuses(&self, stream: &str) -> Vec<&str> {
        let of_stream =
            self.traces("stream_status").into_iter().filter(|trace| trace["stream_descriptor"]["name"] == stream);
        of_stream.map(|trace| trace["status"].as_str().unwrap()).collect()
    }

    pub fn rows(&self) -> Vec<&Value> {
        self.of("RECORD").into_iter().map(|message| &message["record"]["data"]).collect()
    }

    pub fn ids(&self) -> Vec<i64> {
        ids(&self.all)
    }
}

/// Of the records among these messages, sorted.
pub fn ids<'a>(messages: impl IntoIterator<Item = &'a Value>) -> Vec<i64> {
    let mut ids: Vec<_> = messages.into_iter().filter_map(|message| message["record"]["data"]["id"].as_i64()).collect();
    ids.sort_unstable();
    ids
}

/// The state file that the platform makes of a STATE message, with every number passed through a double.
pub fn stored(message: &Value) -> Value {
    fn doubled(value: &Value) -> Value {
        match value {
            Value::Number(number) => json!(number.as_f64()),
            Value::Array(items) => items.iter().map(doubled).collect(),
            Value::Object(members) => members.iter().map(|(key, member)| (key.clone(), doubled(member))).collect(),
            other => other.clone(),
        }
    }
    json!([doubled(&message["state"])])
}

/// A state file for the stream `d.t`.
pub fn state_of_t(stream_state: Value) -> Value {
    let stream = json!({"stream_descriptor": {"name": "t", "namespace": "d"}, "stream_state": stream_state});
    json!([{"type": "STREAM", "stream": stream, "global": null}])
}
