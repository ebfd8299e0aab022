//! The Kafka sink's secrets: in its log, its REST API, its commits and its dead letters.

use rdkafka::{Message, message::Headers};
use serde_json::{Value, json};

use crate::{
    bed::words,
    kafka_bed::{KafkaBed, Running, avro, eventually, with},
    secrets::{BASIC, MARKER, Watch, parrot},
};

const JAAS: &str = "org.apache.kafka.common.security.plain.PlainLoginModule required";

fn search_api_and_log(watch: &Watch, sink: &Running) {
    let about_it = ["", "/config", "/status", "/tasks", "/tasks/0/status", "/topics", "/offsets"];
    let about_it = about_it.map(|path| format!("/connectors/sink{path}"));
    let general = ["/health", "/metrics", "/connectors?expand=status&expand=info"].map(String::from);
    for path in about_it.into_iter().chain(general) {
        watch.search(&path, &sink.ask("GET", &path));
    }
    assert!(sink.ask("GET", "/connectors/sink/config").contains("[hidden]"));
    watch.search("the log", &sink.log());
}

#[test]
fn a_sink_that_works_or_is_refused_by_bigquery_shows_no_secret() {
    let (bed, mut watch) = (KafkaBed::new(&[("t", 1), ("letters", 1)]), Watch::new());
    let key = bed.call("POST", "/sandbox/keys", json!({"type": "authorized_user"}));
    watch.secrets.extend(["client_secret", "refresh_token"].map(|name| key[name].as_str().unwrap().into()));
    bed.set(json!({"require_auth": true}));
    bed.produce("t", 0, &[r#"{"n":1}"#, "not JSON"]);
    let sink = bed.start(&json!({
        "topics": "t", "keySource": "JSON", "keyfile": key.to_string(),
        "errors.tolerance": "all", "errors.log.enable": "true", "errors.deadletterqueue.topic.name": "letters",
        "errors.deadletterqueue.context.headers.enable": "true",
        "value.converter.basic.auth.user.info": format!("ann:{MARKER}"),
        "value.converter.schema.registry.url": format!("http://ann:{MARKER}@127.0.0.1:1"),
        "key.converter.bearer.auth.token": MARKER,
        "producer.override.ssl.truststore.password": MARKER,
    }));
    bed.wait_for(&sink, "t", 0, 2);
    search_api_and_log(&watch, &sink);
    for header in bed.consume("letters", 1)[0].headers().unwrap().iter() {
        watch.search(header.key, &String::from_utf8_lossy(header.value.unwrap()));
    }
    bed.fault(json!({"operation": "AppendRows", "kind": "error", "status": 403, "echo": true, "times": 1000}));
    bed.produce("t", 0, &[r#"{"n":2}"#]);
    eventually("the refusal", || sink.ask("GET", "/health").contains("Bearer [secret]"));
    search_api_and_log(&watch, &sink);
    watch.search("the commit", &bed.committed("t", 0).1);
}

#[test]
fn a_registry_that_quotes_the_request_shows_no_password() {
    for (status, user_info, more) in [
        (401, format!("ann:{MARKER}@"), json!({"value.converter.basic.auth.credentials.source": "URL"})),
        (400, String::new(), json!({"value.converter.basic.auth.user.info": format!("ann:{MARKER}")})),
        (503, String::new(), json!({"value.converter.bearer.auth.token": MARKER})),
    ] {
        let (bed, watch, (registry, heard)) = (KafkaBed::new(&[("t", 1)]), Watch::new(), parrot(status));
        bed.produce("t", 0, &[avro(1, &[])]);
        let keys = json!({
            "topics": "t", "value.converter": "io.confluent.connect.avro.AvroConverter",
            "value.converter.schema.registry.url": format!("http://{user_info}{registry}"),
        });
        let sink = bed.start(&with(&keys, more));
        eventually("the refusal", || sink.ask("GET", "/health").contains(&status.to_string()));
        assert!(heard.recv().is_ok_and(|head| head.contains(BASIC) || head.contains(MARKER)));
        search_api_and_log(&watch, &sink);
    }
}

#[test]
fn a_broker_that_refuses_the_sign_in_shows_no_password() {
    let (bed, watch) = (KafkaBed::new(&[("t", 1)]), Watch::new());
    let sink = bed.start(&json!({
        "topics": "t", "consumer.override.security.protocol": "SASL_PLAINTEXT",
        "consumer.override.sasl.jaas.config": format!(r#"{JAAS} username="ann" password="{MARKER}";"#),
    }));
    eventually("the refusal", || sink.log().contains("SASL"));
    search_api_and_log(&watch, &sink);
}

#[test]
fn a_malformed_setting_is_refused_without_its_secret() {
    let (mut watch, (broker, _)) = (Watch::new(), parrot(400));
    let usual = json!({
        "name": "sink", "topics": "t", "project": "p", "defaultDataset": "d",
        "key.converter": "org.apache.kafka.connect.storage.StringConverter",
        "value.converter": "io.confluent.connect.avro.AvroConverter",
        "value.converter.schema.registry.url": format!("http://{broker}"),
    });
    let sasl = |jaas: String| json!({"consumer.override.security.protocol": "SASL_PLAINTEXT", "consumer.override.sasl.jaas.config": jaas});
    let pem = format!("-----BEGIN PRIVATE KEY-----\n{MARKER}\n-----END PRIVATE KEY-----");
    let tls = |keys: Value| with(&json!({"consumer.override.security.protocol": "SSL"}), keys);
    let line = format!("kafka sink.json --set bootstrap.servers={broker} --set listeners=");
    let configs = [
        sasl(format!(r#"{JAAS} username="ann" password="{MARKER}"#)),
        sasl(format!(r#"{JAAS} password="{MARKER}";"#)),
        sasl(format!(r#"{JAAS} username="ann" password="${{{MARKER}"#)),
        tls(json!({"consumer.override.ssl.keystore.key": pem})),
        tls(json!({"consumer.override.ssl.keystore.location": pem})),
        tls(
            json!({"consumer.override.ssl.keystore.location": "sink.json", "consumer.override.ssl.keystore.password": MARKER}),
        ),
        json!({"keyfile": pem}),
        json!({"keyfile": {"type": "authorized_user", "refresh_token": MARKER}}),
        json!({"keySource": json!({"refresh_token": MARKER}).to_string()}),
        json!({"value.converter.schema.registry.url": format!("htp://ann:{MARKER}@{broker}")}),
        json!({"value.converter.basic.auth.credentials.source": "SASL_INHERIT", "value.converter.basic.auth.user.info": MARKER}),
    ];
    let texts = configs.into_iter().map(|keys| with(&usual, keys).to_string());
    for config in texts.chain([format!(r#"{{"keyfile": "{MARKER}" "name": "sink"}}"#)]) {
        watch.give("sink.json", config);
        watch.run(&words(&line)).exits(2);
    }
    watch.give("sink.json", usual);
    watch.give("worker.properties", format!("ssl.key.password={MARKER}\\uZZ"));
    watch.run(&words(&format!("{line} --worker worker.properties"))).exits(2);
}
