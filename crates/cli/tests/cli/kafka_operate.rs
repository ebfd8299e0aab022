//! `bqferry kafka` as its operator sees it: files, credentials, the REST API, health and exit codes.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::TcpStream,
};

use serde_json::{Value, json};

use crate::{
    bed::{Outcome, terminate},
    kafka_bed::{KafkaBed, Running, eventually, with},
};

const ANNOUNCEMENT: &str = "the REST API is at http://";
const PROVIDER: &str = "org.apache.kafka.common.config.provider";
const VALIDATE: &str = "PUT /connector-plugins/BigQuerySinkConnector/config/validate";

fn address_in(log: &str) -> Option<String> {
    Some(log.split_once(ANNOUNCEMENT)?.1.split_once('\n')?.0.into())
}

/// `request` is a method and a path. Each of the `headers` ends its line.
fn call_at(address: &str, request: &str, headers: &str, body: &Value) -> (u16, Value) {
    let (mut stream, mut reply, body) = (TcpStream::connect(address).unwrap(), String::new(), body.to_string());
    let request = format!("{request} HTTP/1.0\r\n{headers}Content-Length: {}\r\n\r\n{body}", body.len());
    stream.write_all(request.as_bytes()).unwrap();
    stream.read_to_string(&mut reply).unwrap();
    let (head, body) = reply.split_once("\r\n\r\n").unwrap();
    (head[9..12].parse().unwrap(), serde_json::from_str(body).unwrap_or_else(|_| body.into()))
}

fn call_with(sink: &Running, request: &str, headers: &str, body: &Value) -> (u16, Value) {
    eventually("the REST API", || address_in(&sink.log()).is_some());
    call_at(&address_in(&sink.log()).unwrap(), request, headers, body)
}

fn call(sink: &Running, request: &str) -> (u16, Value) {
    call_with(sink, request, "", &Value::Null)
}

#[track_caller]
fn wait_for_state(sink: &Running, name: &str, state: &str) -> Value {
    let status = || call(sink, &format!("GET /connectors/{name}/status")).1;
    eventually(state, || status()["connector"]["state"] == state);
    status()
}

/// A connector of schemaless JSON, named as its topic.
fn config(name: &str) -> Value {
    json!({
        "name": name,
        "topics": name,
        "project": "p",
        "defaultDataset": "d",
        "key.converter": "org.apache.kafka.connect.storage.StringConverter",
        "value.converter": "org.apache.kafka.connect.json.JsonConverter",
        "value.converter.schemas.enable": "false",
        "consumer.override.session.timeout.ms": "2000",
        "consumer.override.heartbeat.interval.ms": "200",
    })
}

fn brokers(bed: &KafkaBed) -> String {
    format!("bootstrap.servers={}", bed.cluster().bootstrap_servers())
}

#[test]
fn the_api_shows_and_steers_a_connector() {
    let bed = KafkaBed::new(&[("t", 1)]);
    bed.produce("t", 0, &[r#"{"id":1}"#]);
    let sink = bed.start(&json!({"topics": "t"}));
    bed.wait_for(&sink, "t", 0, 1);
    assert_eq!(call(&sink, "GET /connectors"), (200, json!(["sink"])));
    let (_, all) = call(&sink, "GET /connectors?expand=status&expand=info");
    assert_eq!(all["sink"]["status"]["tasks"][0]["state"], "RUNNING");
    assert_eq!(all["sink"]["info"], call(&sink, "GET /connectors/sink").1);
    assert_eq!(call(&sink, "GET /connectors/sink/config").1["topics"], "t");
    assert_eq!(call(&sink, "GET /connectors/sink/topics").1, json!({"sink": {"topics": ["t"]}}));
    let offset = json!({"partition": {"kafka_topic": "t", "kafka_partition": 0}, "offset": {"kafka_offset": 1}});
    assert_eq!(call(&sink, "GET /connectors/sink/offsets").1, json!({"offsets": [offset]}));
    let missing = json!({"error_code": 404, "message": "Connector nope not found"});
    assert_eq!(call(&sink, "GET /connectors/nope/status"), (404, missing));
    for request in ["POST /connectors", "DELETE /connectors/sink", "PUT /connectors/sink/config"] {
        assert_eq!(call(&sink, request).1["error_code"], 405);
    }

    assert_eq!(call(&sink, "PUT /connectors/sink/stop").0, 204);
    assert_eq!(wait_for_state(&sink, "sink", "STOPPED")["tasks"], json!([]));
    bed.produce("t", 0, &[r#"{"id":2}"#, r#"{"id":3}"#]);
    assert_eq!(call(&sink, "PUT /connectors/sink/pause").0, 202);
    wait_for_state(&sink, "sink", "PAUSED");
    sink.until("the lag", || sink.metric("lag") == 2);
    assert_eq!((call(&sink, "GET /health").0, bed.cells("SELECT id FROM p.d.t").len()), (200, 1));
    assert_eq!(call(&sink, "PUT /connectors/sink/resume").0, 202);
    bed.wait_for(&sink, "t", 0, 3);
    sink.until("the metrics", || (sink.metric("lag"), sink.metric("rows_written_total")) == (0, 2));
    sink.stop().succeeds();
    assert_eq!(bed.cells("SELECT id FROM p.d.t ORDER BY id"), ["1", "2", "3"]);
}

#[test]
fn a_failed_connector_shows_and_is_mended_by_its_file_while_another_runs() {
    let bed = KafkaBed::new(&[("t", 1), ("bad", 1)]);
    bed.produce("bad", 0, &["{", r#"{"id":1}"#]);
    bed.write("bad.json", config("bad").to_string());
    let sink = bed.start_with(&json!({"topics": "t"}), &["bad.json", "--set", "listeners=http://127.0.0.1:0"]);
    let failed = wait_for_state(&sink, "bad", "FAILED");
    assert!(failed["tasks"][0]["trace"].as_str().unwrap().contains("offset 0"), "{failed}");
    let (code, health) = call(&sink, "GET /health");
    assert_eq!((code, &health["status"]), (503, &json!("failed")));
    assert!(sink.ask("GET", "/metrics").contains(r#"connector_state{connector="bad",state="FAILED"} 1"#));
    bed.produce("t", 0, &[r#"{"id":7}"#]);
    eventually("the other's commit", || bed.committed("t", 0).0 == Some(1));

    bed.write("bad.json", with(&config("bad"), json!({"errors.tolerance": "some"})).to_string());
    assert_eq!(call(&sink, "POST /connectors/bad/restart").0, 204);
    assert!(wait_for_state(&sink, "bad", "FAILED").to_string().contains("errors.tolerance"));
    bed.write("bad.json", with(&config("bad"), json!({"errors.tolerance": "all"})).to_string());
    assert_eq!(call(&sink, "POST /connectors/bad/restart?includeTasks=true&onlyFailed=true").0, 202);
    eventually("both rows", || sink.metric("rows_written_total") == 2);
    assert_eq!(call(&sink, "GET /connectors/bad/config").1["errors.tolerance"], "all");
    assert_eq!(call(&sink, "GET /health").0, 200);
    sink.stop().succeeds();
    assert_eq!(bed.cells("SELECT id FROM p.d.bad"), ["1"]);
}

#[test]
fn a_failure_that_nobody_would_see_ends_the_process() {
    let bed = KafkaBed::new(&[("t", 1), ("bad", 1)]);
    bed.produce("bad", 0, &["{"]);
    bed.write("bad.json", config("bad").to_string());
    let without_api = bed.start_with(&json!({"topics": "t"}), &["bad.json", "--set", "listeners="]).wait();
    assert!(!without_api.exits(2).says(&["error: bad: ", "offset 0"]).stderr.contains(ANNOUNCEMENT));
    bed.args(&["kafka", "bad.json", "--set", &brokers(&bed)]).exits(2).says(&[ANNOUNCEMENT, "error: bad: "]);
}

#[test]
fn two_processes_start_on_one_machine_and_health_says_what_blocks_them() {
    let bed = KafkaBed::new(&[]);
    bed.write("c.json", with(&config("c"), json!({"topics": null, "topics.regex": "none.*"})).to_string());
    let start = || {
        let mut child = bed.command(&["kafka", "c.json", "--set", &brokers(&bed)]).spawn().unwrap();
        let lines = BufReader::new(child.stderr.as_mut().unwrap()).lines();
        let address = lines.map_while(Result::ok).find_map(|line| address_in(&(line + "\n"))).unwrap();
        (child, address)
    };
    let processes = [start(), start()];
    assert_ne!(processes[0].1, processes[1].1);
    for (child, address) in processes {
        assert!(address.starts_with("127.0.0.1:"));
        let health = || call_at(&address, "GET /health", "", &Value::Null);
        eventually("blocked", || health().0 == 503);
        assert_eq!(health().1["status"], "blocked");
        assert!(health().1["message"].as_str().unwrap().starts_with("c: none of the connector's topics exists"));
        terminate(&child);
        Outcome::of(child).succeeds();
    }
}

#[test]
fn the_api_needs_its_password_or_loopback() {
    let bed = KafkaBed::new(&[("t", 1)]);
    let open = bed.start(&json!({"topics": "t"}));
    for (header, code) in
        [("Host: localhost:1", 200), ("Host: page.example", 403), ("Origin: http://page.example", 403)]
    {
        assert_eq!(call_with(&open, "GET /connectors", &format!("{header}\r\n"), &Value::Null).0, code);
    }
    let guarded = bed.start_with(&json!({"topics": "t"}), &["--set", "rest.password=sesame"]);
    let as_user = |pair: &str, path: &str| {
        call_with(&guarded, &format!("GET {path}"), &format!("Authorization: Basic {pair}\r\n"), &Value::Null)
    };
    // ann:sesame and ann:sesam
    let (right, wrong) = ("YW5uOnNlc2FtZQ==", "YW5uOnNlc2Ft");
    for path in ["/", "/health", "/metrics", "/connectors/sink/config", "/nope"] {
        assert_eq!((call(&guarded, &format!("GET {path}")).0, as_user(wrong, path).0), (401, 401));
    }
    assert_eq!(as_user(right, "/connectors/sink/config").1["rest.password"], "[hidden]");
}

#[test]
fn a_key_from_a_provider_signs_in_and_no_secret_is_shown() {
    let bed = KafkaBed::new(&[("t", 1)]);
    bed.set(json!({"require_auth": true}));
    let key = bed.call("POST", "/sandbox/keys", json!({}));
    bed.write("secrets/key", key.to_string());
    bed.write("secrets/word", "hunter2 and more,two");
    let providers = format!("config.providers=dir\nconfig.providers.dir.class={PROVIDER}.DirectoryConfigProvider");
    bed.write("worker.properties", providers);
    bed.produce("t", 0, &[r#"{"id":1}"#]);
    let keys = json!({"topics": "t", "keySource": "JSON", "keyfile": "${dir:secrets:key}", "x.password": "hunter2"});
    let sink = bed.start_with(&keys, &["--worker", "worker.properties"]);
    bed.wait_for(&sink, "t", 0, 1);
    let (_, shown) = call(&sink, "GET /connectors/sink/config");
    assert_eq!((&shown["keyfile"], &shown["x.password"]), (&keys["keyfile"], &json!("[hidden]")));

    let faults = |more: Value| {
        let (code, reply) = call_with(&sink, VALIDATE, "", &with(&config("new"), more));
        assert!(code == 200 && !["hunter2", "PRIVATE KEY"].iter().any(|it| reply.to_string().contains(it)), "{reply}");
        let values = reply["configs"].as_array().unwrap().iter().map(|entry| &entry["value"]);
        let names: Vec<_> = values.filter(|value| value["errors"] != json!([])).map(|it| it["name"].clone()).collect();
        assert_eq!(reply["error_count"], names.len());
        Value::from(names)
    };
    assert_eq!(faults(json!({"keySource": "JSON", "keyfile": key.to_string()})), json!([]));
    assert_eq!(faults(json!({"project": null})), json!(["project"]));
    assert_eq!(faults(json!({"consumer.override.nope": "1"})), json!(["consumer.override.nope"]));
    for name in ["errors.tolerance", "topic2TableMap", "transforms", "bigQueryRetry"] {
        assert_eq!(faults(json!({name: "${dir:secrets:word}"})), json!([name]));
    }
    assert_eq!(call(&sink, "GET /connectors").1, json!(["sink"]));
    assert!(!sink.stop().succeeds().stderr.contains("hunter2"));
}

#[test]
fn a_keys_token_file_must_be_listed_in_the_environment() {
    let bed = KafkaBed::new(&[("a", 1)]);
    let (mut key, token) = (bed.new_key("external_account"), bed.path("token").display().to_string());
    bed.write("token", key["subject_token"].take().as_str().unwrap());
    key["credential_source"] = json!({"file": token});
    bed.set(json!({"require_auth": true}));
    bed.write("a.json", with(&config("a"), json!({"keySource": "JSON", "keyfile": key.to_string()})).to_string());
    let line = format!("kafka a.json --dry-run --set {}", brokers(&bed));
    let listing = |files: &str| bed.run_with_variables(&line, &[("io.aiven.commons.envcheck.files", files)]);
    listing("other").exits(2).says(&["credential_source.file is not allowed"]);
    listing(&format!("other, {token}")).succeeds();
}

#[test]
fn start_up_stops_at_a_fault_in_any_file() {
    let bed = KafkaBed::new(&[("a", 1)]);
    bed.produce("a", 0, &[r#"{"id":1}"#]);
    bed.write("a.json", json!({"name": "a", "config": config("a")}).to_string());
    bed.write("b.json", with(&config("b"), json!({"keyfile": "${env:KEY}"})).to_string());
    bed.run("kafka a.json").exits(2).says(&["a.json: bootstrap.servers: it is missing"]);
    for (more, phrase) in [
        ("b.json", "b.json: keyfile: the config provider `env` is not declared"),
        ("a.json", "both name a connector a"),
        ("c.json", "cannot read c.json"),
        ("--worker nope.properties", "cannot read nope.properties"),
        ("--set hunter2", "KEY=VALUE"),
        ("--dry-run --set listeners=http://:8083", "rest.password"),
        ("--set listeners=https://127.0.0.1:0", "is not http://HOST:PORT"),
        ("--set rest.extension.classes=a.B", "rest.extension.classes: "),
        ("--set consumer.enable.auto.commit=true", "consumer.enable.auto.commit: "),
    ] {
        let outcome = bed.run(&format!("kafka a.json --set {} {more}", brokers(&bed))).exits(2).says(&[phrase]);
        assert!(!outcome.stderr.contains("hunter2"));
    }
    assert_eq!(bed.tables(), [""; 0]);
}
