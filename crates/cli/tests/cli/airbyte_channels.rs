//! The Airbyte source on stdout and on sockets, to the end and killed on the way.

use std::{
    io::{BufRead, BufReader, Read},
    os::unix::net::UnixStream,
    process::{Child, Command},
    thread::{self, JoinHandle},
    time::Duration,
};

use serde_json::{Value, json};

use crate::airbyte_bed::{Connection, Messages, ids, stored};

const SOCKETS: [&str; 2] = ["a.sock", "b.sock"];

struct Running {
    child: Child,
    sockets: Vec<JoinHandle<String>>,
}

fn on_sockets(mut command: Command) -> Command {
    command.env("DATA_CHANNEL_MEDIUM", "SOCKET").env("DATA_CHANNEL_SOCKET_PATHS", SOCKETS.join(","));
    command
}

impl Running {
    fn start(connection: &Connection, state: &Value, sockets: bool) -> Self {
        let command = connection.read_command(state);
        let child = if sockets { on_sockets(command) } else { command }.spawn().unwrap();
        let drain = |name: &&str| {
            let path = connection.bed.path(name);
            thread::spawn(move || {
                let connect =
                    |_| UnixStream::connect(&path).inspect_err(|_| thread::sleep(Duration::from_millis(10))).ok();
                let mut text = String::new();
                (0..6000).find_map(connect).expect("the source listens").read_to_string(&mut text).unwrap();
                text
            })
        };
        Self { child, sockets: SOCKETS.iter().filter(|_| sockets).map(drain).collect() }
    }

    /// What came on stdout and on the sockets. With `kill`, the source gets SIGKILL after its first state.
    fn finish(mut self, kill: bool) -> (Messages, Messages) {
        let (mut stdout, mut text) = (BufReader::new(self.child.stdout.take().unwrap()), String::new());
        if kill {
            while !text.contains(r#""type":"STATE""#) {
                assert_ne!(stdout.read_line(&mut text).unwrap(), 0, "{text}");
            }
            self.child.kill().unwrap();
        }
        stdout.read_to_string(&mut text).unwrap();
        let code = self.child.wait().unwrap().code();
        let whole_lines =
            |text: String| text.rsplit_once('\n').map_or(String::new(), |(whole, _)| format!("{whole}\n"));
        let sent = self.sockets.into_iter().map(|socket| whole_lines(socket.join().unwrap())).collect();
        (Messages::parse(code, whole_lines(text)), Messages::parse(code, sent))
    }
}

fn records_of<'a>(sent: &'a Messages, state: &Value) -> Vec<&'a Value> {
    sent.of("RECORD")
        .into_iter()
        .filter(|record| record["record"]["partition_id"] == state["state"]["partition_id"])
        .collect()
}

#[test]
fn records_go_to_the_sockets_and_each_state_closes_a_partition() {
    let connection = Connection::with_ids(60).select(Some("id"));
    connection.bed.write(SOCKETS[0], "stale");
    let (printed, sent) = Running::start(&connection, &json!([]), true).finish(false);
    let printed = printed.succeeds();
    assert_eq!((printed.ids(), sent.ids()), (vec![], (1..=60).collect()));
    assert_eq!((sent.statuses("t").len(), sent.of("LOG").len()), (printed.statuses("t").len(), 0));
    let (states, mut covered) = (printed.of("STATE"), Vec::new());
    assert!(states.len() > 2 && states.len() == sent.of("STATE").len());
    for (id, state) in (1..).zip(states) {
        let records = records_of(&sent, state);
        assert!(sent.all.contains(state));
        assert_eq!(state["state"]["id"], id);
        assert_eq!(state["state"]["partition_id"].as_str().unwrap().len(), 4);
        assert_eq!(state["state"]["sourceStats"]["recordCount"], records.len() as f64);
        covered.extend(records);
        let (_, rest) = Running::start(&connection, &stored(state), true).finish(false);
        assert_eq!(ids(covered.iter().copied().chain(&rest.all)), sent.ids());
    }
}

#[test]
fn a_kill_after_a_state_loses_no_row() {
    for sockets in [false, true] {
        let connection = Connection::with_ids(60).select(None);
        connection.bed.fault(json!({"operation": "ReadRows", "kind": "hold", "after_messages": 1}));
        let (printed, sent) = Running::start(&connection, &json!([]), sockets).finish(true);
        connection.bed.clear_faults();
        assert_eq!(printed.code, None);
        let index = printed.all.iter().position(|message| message["type"] == "STATE").unwrap();
        let state = &printed.all[index];
        let (printed_later, sent_later) = Running::start(&connection, &stored(state), sockets).finish(false);
        let safe = printed.all[..index].iter().chain(records_of(&sent, state));
        assert_eq!(ids(safe.chain(&printed_later.all).chain(&sent_later.all)), (1..=60).collect::<Vec<_>>());
    }
}

#[test]
fn protobuf_is_refused() {
    let connection = Connection::with_ids(1).select(None);
    let mut command = on_sockets(connection.read_command(&json!([])));
    command.env("DATA_CHANNEL_FORMAT", "PROTOBUF");
    Messages::from(command).fails(2, "config_error", &["PROTOBUF", "JSONL"]);
}

#[test]
fn a_reader_that_goes_away_fails_the_sync() {
    let connection = Connection::with_ids(60).select(None);
    connection.bed.fault(json!({"operation": "ReadRows", "kind": "hold"}));
    let mut child = connection.read_command(&json!([])).spawn().unwrap();
    connection.bed.wait_until_held();
    drop(child.stdout.take());
    connection.bed.post("/sandbox/release", json!({}));
    assert_eq!(child.wait().unwrap().code(), Some(1));
}
