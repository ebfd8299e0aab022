//! The Airbyte source going on from a state: its own, or one that Airbyte's connector wrote.

use bqferry_client::{Client, Credentials, Endpoints, ReadRequest, Settings};
use serde_json::{Value, json};

use crate::airbyte_bed::{Connection, ids, state_of_t, stored};

const NONE: [i64; 0] = [];

fn up_to(last: i64) -> Vec<i64> {
    (1..=last).collect()
}

fn before_1_0(column: &str, cursor: &str, count: u64) -> Value {
    state_of_t(json!({
        "stream_name": "t", "stream_namespace": "d", "cursor_field": [column], "cursor": cursor, "cursor_record_count": count,
    }))
}

/// Airbyte's state with the first of three streams read, the third too, and five rows of the second.
fn open_session(connection: &Connection, columns: &[&str]) -> Value {
    let endpoints = Endpoints::emulator(&connection.bed.url()).unwrap();
    let fields = columns.iter().map(|&name| name.into()).collect();
    let request = ReadRequest { fields, ..ReadRequest::new("p", "bq://p/d/t".parse().unwrap()) };
    let open = async {
        Client::new(Credentials::anonymous(), endpoints, Settings::default())
            .unwrap()
            .create_read_session(&request)
            .await
    };
    let session = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(open).unwrap();
    json!({
        "bigquery_read_session": {"name": session.name, "expires_at": "2100-01-01T00:00:00Z", "bigquery_read_streams": session.streams},
        "bigquery_read_streams_completed_through": 0,
        "bigquery_read_streams_complete": [2],
        "bigquery_read_stream_offsets": {"1": 5},
    })
}

#[test]
fn each_state_counts_the_records_before_it_and_resumes_after_them() {
    for (cursor, storage_read) in [(None, true), (Some("id"), true), (None, false), (Some("id"), false)] {
        let mut connection = Connection::with_ids(120).select(cursor);
        connection.config["use_storage_read_api"] = storage_read.into();
        connection.bed.set(json!({"rows_page_size": 20}));
        let messages = connection.read(&json!([])).succeeds();
        assert!(messages.of("STATE").len() > 2);
        let mut counted = 0.0;
        for (index, message) in messages.all.iter().enumerate().filter(|(_, message)| message["type"] == "STATE") {
            let before = &messages.all[..index];
            counted += message["state"]["sourceStats"]["recordCount"].as_f64().unwrap();
            assert_eq!(counted, ids(before).len() as f64);
            assert!(message["state"].get("id").is_none() && message["state"].get("partition_id").is_none());
            let rest = connection.read(&stored(message)).succeeds();
            assert_eq!(ids(before.iter().chain(&rest.all)), up_to(120), "{cursor:?} {storage_read}");
        }
    }
}

#[test]
fn an_expired_session_is_read_again_at_its_snapshot() {
    let connection = Connection::with_ids(30).select(Some("id"));
    let mut state = stored(connection.read(&json!([])).succeeds().of("STATE")[0]);
    connection.bed.sql("INSERT p.d.t VALUES (31, 31)");
    connection.bed.advance_hours(7);
    assert_eq!(connection.sync(&mut state), up_to(30));
    assert_eq!(connection.sync(&mut state), [31]);
}

#[test]
fn ties_late_rows_and_null_cursors_come_once() {
    for source in [
        "TABLE p.d.t (id INT64, seen TIMESTAMP)",
        "TABLE p.d.base (id INT64, seen TIMESTAMP); CREATE VIEW p.d.t AS SELECT * FROM p.d.base",
    ] {
        let (mut connection, mut state) =
            (Connection::new(&format!("CREATE {source}")).select(Some("seen")), json!([]));
        connection.streams.retain(|stream| stream["stream"]["name"] == "t");
        let insert = |rows| connection.bed.sql(&format!("INSERT {} VALUES {rows}", source.split(' ').nth(1).unwrap()));
        connection.read(&state).succeeds().warns(&["no deletes", "change_history"]);
        insert("(1, '2025-04-02 06:00:00.000100'), (2, '2025-04-02 06:00:01'), (3, NULL)");
        assert_eq!(connection.sync(&mut state), [1, 2, 3]);
        let shown = &state[0]["stream"]["stream_state"]["cursors"];
        assert_eq!(*shown, json!({"seen": "2025-04-02T06:00:01.000000Z"}));
        insert("(4, '2025-04-02 06:00:01'), (5, '2025-04-02 05:59:00'), (6, NULL)");
        assert_eq!(connection.sync(&mut state), [4, 5, 6]);
        assert_eq!(connection.sync(&mut state), NONE);
    }
}

#[test]
fn many_ties_come_again_once_their_snapshot_is_gone() {
    let connection =
        Connection::new("CREATE TABLE p.d.t AS SELECT id, 7 AS n FROM UNNEST(GENERATE_ARRAY(1, 1100)) AS id");
    let (connection, mut state) = (connection.select(Some("n")), json!([]));
    assert_eq!(connection.sync(&mut state), up_to(1100));
    connection.bed.sql("INSERT p.d.t VALUES (1101, 7)");
    assert_eq!(connection.sync(&mut state), [1101]);
    connection.bed.advance_hours(8 * 24);
    connection.bed.sql("INSERT p.d.t VALUES (1102, 7)");
    assert_eq!(connection.sync(&mut state), up_to(1102));
    assert_eq!(connection.sync(&mut state), NONE);
}

#[test]
fn a_cursor_that_a_double_would_round_up_loses_nothing() {
    let connection = Connection::new("CREATE TABLE p.d.t AS SELECT 1 AS id, 18014398509481987 AS n").select(Some("n"));
    let mut state = json!([]);
    assert_eq!(connection.sync(&mut state), [1]);
    connection.bed.sql("INSERT p.d.t VALUES (2, 18014398509481987)");
    let mut theirs = state_of_t(json!({"primary_key": {}, "cursors": state[0]["stream"]["stream_state"]["cursors"]}));
    assert_eq!(connection.sync(&mut state), [2]);
    assert_eq!(connection.sync(&mut theirs), [1, 2]);
}

#[test]
fn a_cursor_edited_by_hand_wins() {
    let (connection, mut state) = (Connection::with_ids(5).select(Some("id")), json!([]));
    connection.sync(&mut state);
    state[0]["stream"]["stream_state"]["cursors"]["id"] = 4.into();
    assert_eq!(connection.sync(&mut state), [4, 5]);
}

#[test]
fn a_finished_full_refresh_reads_nothing_unless_the_stream_is_incremental() {
    let (mut connection, mut state) = (Connection::with_ids(3).select(None), json!([]));
    assert_eq!(connection.sync(&mut state), [1, 2, 3]);
    assert_eq!(state[0]["stream"]["stream_state"], json!({"primary_key": {}, "cursors": {}}));
    assert_eq!(connection.sync(&mut state), NONE);
    connection.streams[0]["sync_mode"] = "incremental".into();
    assert_eq!(connection.read(&state).succeeds().warns(&["no usable cursor"]).ids(), [1, 2, 3]);
}

#[test]
fn airbytes_cursors_and_key_ranges_are_taken_over() {
    let mut connection = Connection::with_ids(6).select(Some("n"));
    connection.bed.sql("UPDATE p.d.t SET n = 9 WHERE id = 1");
    for (mut state, expected) in [
        (state_of_t(json!({"primary_key": {}, "cursors": {"n": 5}})), vec![1, 5, 6]),
        (state_of_t(json!({"primary_key": {"id": 4}, "cursors": {"n": 6}})), vec![1, 5, 6]),
        (before_1_0("n", "5", 1), vec![1, 6]),
        (before_1_0("n", "9", 1), vec![]),
        (before_1_0("n", "5", 2), vec![1, 5, 6]),
        (before_1_0("id", "5", 1), up_to(6)),
        (before_1_0("n", "five", 1), up_to(6)),
        (state_of_t(json!({"primary_key": {"id": 4}, "cursors": {}})), up_to(6)),
        (state_of_t(Value::Null), up_to(6)),
    ] {
        let given = state.to_string();
        assert_eq!(connection.sync(&mut state), expected, "{given}");
        assert_eq!(state[0]["stream"]["stream_state"]["cursors"], json!({"n": 9.0}), "{given}");
        assert_eq!(connection.sync(&mut state), NONE, "{given}");
    }
    connection.streams[0]["sync_mode"] = "full_refresh".into();
    connection.bed.sql("INSERT p.d.t VALUES (NULL, 0)");
    let rest = connection.read(&state_of_t(json!({"primary_key": {"id": 4}, "cursors": {}}))).succeeds();
    assert_eq!((rest.ids(), rest.rows().len()), (vec![5, 6], 3));
}

#[test]
fn times_from_before_1_0_are_understood() {
    let mut connection = Connection::new(
        "CREATE TABLE p.d.t (id INT64, a DATE, b DATETIME, c TIMESTAMP, d TIME); INSERT p.d.t VALUES
         (1, '2026-08-26', '2026-08-27 17:23:57', '2026-08-27 17:23:57', '17:23:57'),
         (2, '2026-08-27', '2026-08-27 17:23:58', '2026-08-27 17:23:58', '17:23:58'),
         (3, '2026-08-28', '2026-08-27 17:23:58.5', '2026-08-27 17:23:58.5', '17:23:58.5')",
    );
    let moment = "2026-08-27T17:23:58Z";
    for (column, cursor) in [("a", "2026-08-27T00:00:00Z"), ("b", moment), ("c", moment), ("d", "17:23:58")] {
        connection = connection.select(Some(column));
        let mut state = before_1_0(column, cursor, 1);
        assert_eq!(connection.sync(&mut state), [3], "{column}");
        assert_eq!(connection.sync(&mut state), NONE, "{column}");
    }
}

#[test]
fn airbytes_read_session_goes_on_at_its_offsets_while_it_lives() {
    let connection = Connection::with_ids(30).select(None);
    let state = state_of_t(open_session(&connection, &[]));
    assert_eq!(connection.read(&state).succeeds().ids(), [16, 17, 18, 19, 20]);
    let narrow = state_of_t(open_session(&connection, &["id"]));
    assert_eq!(connection.read(&narrow).succeeds().warns(&["all again", "`n`"]).ids(), up_to(30));
    connection.bed.advance_hours(7);
    assert_eq!(connection.read(&state).succeeds().warns(&["all again", "expired"]).ids(), up_to(30));
}

#[test]
fn airbytes_first_incremental_read_is_finished_and_then_followed() {
    let connection = Connection::with_ids(60).select(Some("id"));
    let mut session = open_session(&connection, &[]);
    session["bigquery_read_snapshot_time"] = "2026-08-27T17:23:58Z".into();
    session["bigquery_read_cursor_upper_bound"] = json!({"cursor": "id", "value": 60});
    connection.bed.sql("INSERT p.d.t VALUES (61, 61)");
    let messages = connection.read(&state_of_t(session)).succeeds();
    let expected: Vec<_> = (26..=40).chain([60, 61]).collect();
    assert_eq!(messages.ids(), expected);
    for (index, message) in messages.all.iter().enumerate().filter(|(_, message)| message["type"] == "STATE") {
        let rest = connection.read(&stored(message)).succeeds();
        assert_eq!(ids(messages.all[..index].iter().chain(&rest.all)), expected);
    }
}

#[test]
fn a_state_of_the_first_release_opens_and_a_newer_one_is_refused() {
    let saved = include_str!("airbyte-state-v1.json");
    let connection = Connection::with_ids(5).select(Some("id"));
    assert_eq!(connection.sync(&mut serde_json::from_str(saved).unwrap()), [4, 5]);
    let newer = serde_json::from_str(&saved.replace(r#"\"version\":1"#, r#"\"version\":2"#)).unwrap();
    connection.read(&newer).fails(2, "config_error", &["upgrade"]);
}
