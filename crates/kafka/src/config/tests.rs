use std::{fs, time::Duration};

use bqferry_client::Settings;
use bqferry_model::fuzz;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::*;

const PROVIDER: &str = "org.apache.kafka.common.config.provider";

/// The worker's file, with brokers, and a connector named `n`.
fn define(worker: &str, mut connector: Value) -> Result<Definition> {
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("worker.properties");
    fs::write(&file, format!("bootstrap.servers=SSL://a:1, b:2\ngroup.id=cluster\n{worker}")).unwrap();
    connector["name"] = "n".into();
    Worker::load(Some(&file), Vec::new())?.define(connector_from_json(connector.to_string().as_bytes())?)
}

fn client(worker: &str, connector: Value, role: Role) -> Result<rdkafka::ClientConfig> {
    define(worker, connector)?.connector.client_config(role)
}

#[track_caller]
fn refused<T>(outcome: Result<T>, phrase: &str) -> String {
    let error = outcome.err().unwrap_or_else(|| panic!("it passed, and should say {phrase}"));
    assert!(error.needs_user() && error.to_string().contains(phrase), "{error}");
    error.to_string()
}

#[test]
fn a_connector_is_flat_or_wrapped_and_set_wins() {
    let worker = Worker::load(None, vec![("topics".into(), "other".into())]).unwrap();
    let flat = r#"{"name": "n", "topics": "t", "tasks.max": 2, "gone": null}"#;
    for text in [flat, r#"{"name": "n", "config": {"topics": "t", "tasks.max": "2"}}"#] {
        let connector = worker.define(connector_from_json(text.as_bytes()).unwrap()).unwrap().connector;
        let keys: Vec<_> = connector.properties.iter().collect();
        assert_eq!(keys, [("name", "n"), ("tasks.max", "2"), ("topics", "other")]);
        refused(connector.client_config(Role::Consumer), "--set bootstrap.servers=");
    }
    refused(connector_from_json(br#"{"name": "a", "config": {"name": "b"}}"#), "name: ");
    refused(connector_from_json(b"[]"), "not a JSON object");
    assert!(!refused(connector_from_json(br#"{"keyfile": hunter2}"#), "line 1").contains("hunter"));
    refused(define("", json!({"connector.class": "io.debezium.Postgres"})), "connector.class: ");
}

#[test]
fn the_workers_converter_comes_with_its_options_alone() {
    let worker = "key.converter=K\nkey.converter.x=1\nvalue.converter=V\nvalue.converter.x=1";
    let defined = define(worker, json!({"key.converter": "Own", "value.converter.y": "2"})).unwrap();
    let keys: Vec<_> = defined.connector.properties.iter().filter(|(name, _)| *name != "name").collect();
    assert_eq!(keys, [("key.converter", "Own"), ("value.converter", "V"), ("value.converter.x", "1")]);
    assert!(defined.notices[0].starts_with("value.converter.y is ignored"));
}

#[test]
fn providers_resolve_references_and_their_values_are_not_shown() {
    let folder = TempDir::new().unwrap();
    let root = folder.path().display();
    fs::write(folder.path().join("all.properties"), "pass = sésame-42").unwrap();
    fs::write(folder.path().join("user"), "ann").unwrap();
    let worker = format!(
        "config.providers=f,d,e,v\nconfig.providers.f.class={PROVIDER}.FileConfigProvider\n\
         config.providers.d.class={PROVIDER}.DirectoryConfigProvider\nconfig.providers.d.param.allowed.paths={root}\n\
         config.providers.e.class={PROVIDER}.EnvVarConfigProvider\nconfig.providers.e.param.allowlist.pattern=CARGO.*\n\
         config.providers.v.class=com.example.Vault"
    );
    let written = format!("${{d:{root}:user}}:${{f:{root}/all.properties:pass}}/${{e:CARGO_PKG_NAME}}-${{topic}}");
    let defined = define(&worker, json!({"x": written})).unwrap();
    assert_eq!(defined.connector.properties.get("x"), Some("ann:sésame-42/bqferry-kafka-${topic}"));
    assert_eq!(defined.shown.get("x"), Some(written.as_str()));
    let scrubbed = defined.secrets.scrub(r#"cannot use "ann" or sésame-42"#);
    assert_eq!(scrubbed, format!(r#"cannot use "${{d:{root}:user}}" or ${{f:{root}/all.properties:pass}}"#));
    for (reference, phrase) in [
        (format!("${{f:{root}/all.properties:nope}}"), "x: the config provider `f` finds no nope"),
        (format!("${{d:{root}/..:user}}"), "allowed.paths"),
        (format!("${{d:{root}:../user}}"), "finds no"),
        ("${e:PATH}".into(), "allowlist.pattern"),
        ("${e:CARGO_NOPE}".into(), "finds no CARGO_NOPE"),
        ("${v:a:b}".into(), "com.example.Vault is not supported"),
        ("${other:a}".into(), "`other` is not declared"),
    ] {
        refused(define(&worker, json!({"x": reference})), phrase);
    }
}

#[test]
fn secrets_are_hidden_in_settings_and_in_messages() {
    let connector = json!({
        "keyfile": {"private_key": "secret-1"},
        "value.converter.basic.auth.user.info": "ann:secret-2",
        "value.converter.schema.registry.url": "https://ann:secret-3@one,https://bob:p@secret-4@two",
        "consumer.override.sasl.jaas.config": "a.PlainLoginModule required username=u password=\"secret-5\";",
        "consumer.override.ssl.keystore.key": "secret-6",
        "kafkaKeyFieldName": "key",
    });
    let Definition { shown, secrets, .. } = define("ssl.key.password=secret-7", connector).unwrap();
    assert!(shown.iter().all(|(_, value)| !value.contains("secret-")));
    assert_eq!(shown.get("value.converter.schema.registry.url"), Some("https://[hidden]@one,https://[hidden]@two"));
    assert_eq!(shown.get("kafkaKeyFieldName"), Some("key"));
    assert_eq!(secrets.scrub("secret-2 secret-3 p@secret-4 secret-5 secret-6 secret-7"), ["[hidden]"; 6].join(" "));
}

#[test]
fn client_settings_are_layered_and_translated() {
    let worker = "consumer.fetch.max.wait.ms=7\nconsumer.session.timeout.ms=9000\nconsumer.max.poll.records=5\n\
        consumer.partition.assignment.strategy=a.RangeAssignor,a.CooperativeStickyAssignor\n\
        consumer.security.protocol=SASL_PLAINTEXT\nconsumer.sasl.mechanism=SCRAM-SHA-512\nssl.provider=unused\n\
        consumer.sasl.jaas.config=a.ScramLoginModule required \\\n  username='a b' password=\"x\\\\\"; y=z\";";
    let overrides =
        json!({"consumer.override.session.timeout.ms": "8000", "consumer.override.auto.offset.reset": "none"});
    let consumer = client(worker, overrides, Role::Consumer).unwrap();
    let expected = [
        ("auto.offset.reset", "error"),
        ("bootstrap.servers", "a:1,b:2"),
        ("client.id", "connector-consumer-n-0"),
        ("enable.auto.commit", "false"),
        ("fetch.wait.max.ms", "7"),
        ("group.id", "connect-n"),
        ("partition.assignment.strategy", "range"),
        ("sasl.mechanism", "SCRAM-SHA-512"),
        ("sasl.password", "x\"; y=z"),
        ("sasl.username", "a b"),
        ("security.protocol", "SASL_PLAINTEXT"),
        ("session.timeout.ms", "8000"),
    ];
    assert!(expected.iter().all(|(name, value)| consumer.get(name) == Some(value)), "{consumer:?}");
    let producer = client(worker, json!({}), Role::Producer).unwrap();
    assert_eq!((producer.get("sasl.username"), producer.get("group.id")), (Some("a b"), None));
    let elsewhere = client(worker, json!({"admin.override.bootstrap.servers": "c:3"}), Role::Admin).unwrap();
    assert_eq!(elsewhere.get("sasl.password"), None);
}

#[test]
fn a_client_setting_that_cannot_be_honoured_is_named() {
    let secure = "security.protocol=SASL_SSL\nsasl.jaas.config=a.PlainLoginModule required username=u password=p;";
    assert_eq!(client(secure, json!({}), Role::Consumer).unwrap().get("sasl.mechanism"), Some("PLAIN"));
    for (name, value) in [
        ("enable.auto.commit", "true"),
        ("interceptor.classes", "a.B"),
        ("plugin.library.paths", "a"),
        ("group.protocol", "consumer"),
        ("auto.offset.reset", "by_duration:PT1H"),
        ("partition.assignment.strategy", "a.StickyAssignor"),
        ("session.timeout.ms", "soon"),
        ("no.such.setting", "hunter2"),
        ("security.protocol", "TLS"),
        ("sasl.mechanism", "GSSAPI"),
        ("sasl.jaas.config", "a.PlainLoginModule required password=\"hunter2"),
        ("sasl.jaas.config", "a.Krb5LoginModule required password=hunter2;"),
        ("sasl.login.callback.handler.class", "a.B"),
        ("ssl.enabled.protocols", "TLSv1.3"),
        ("ssl.truststore.location", "/no/such/file"),
        ("ssl.keystore.key", "hunter2"),
    ] {
        let key = format!("consumer.override.{name}");
        assert!(
            !refused(client(secure, json!({&key: value}), Role::Consumer), &format!("{key}: ")).contains("hunter2")
        );
    }
}

#[test]
fn stores_are_read_or_refused_with_the_command_that_converts_them() {
    let folder = TempDir::new().unwrap();
    let store = folder.path().join("store.jks");
    let jks = b"\xfe\xed\xfe\xed\0\0\0\x02\0\0\0\x01\0\0\0\x02\0\x02ca01234567\0\x05X.509\0\0\0\x03abc";
    let with = |name: &str, bytes: &[u8]| {
        fs::write(&store, bytes).unwrap();
        client(&format!("security.protocol=SSL\n{name}={}", store.display()), json!({}), Role::Consumer)
    };
    let pem = "-----BEGIN CERTIFICATE-----\nYWJj\n-----END CERTIFICATE-----\n";
    assert_eq!(with("ssl.truststore.location", jks).unwrap().get("ssl.ca.pem"), Some(pem));
    for length in 0..jks.len() {
        refused(with("ssl.truststore.location", &jks[..length]), "keytool -list -rfc -keystore");
    }
    refused(with("ssl.keystore.location", jks), "keytool -importkeystore -srckeystore");
    let inline = format!("security.protocol=SSL\nssl.truststore.certificates={}", pem.replace('\n', " "));
    assert_eq!(client(&inline, json!({}), Role::Admin).unwrap().get("ssl.ca.pem"), Some(pem));
}

#[test]
fn an_external_account_reads_only_from_the_workers_origins() {
    let credentials = |source: Value, nested: bool| {
        let key =
            json!({"type": "external_account", "token_url": "http://127.0.0.1/token", "credential_source": source});
        let key = if nested { json!({"type": "impersonated_service_account", "source_credentials": key}) } else { key };
        let connector =
            json!({"keySource": "JSON", "keyfile": key.to_string(), "gcp_auth_allowed_urls": "https://own.example"});
        define("gcp_auth_allowed_urls=https://id.example/a, bare.example", connector)?.connector.credentials()
    };
    for url in ["https://id.example/b?c", "https://ID.example:443", "https://bare.example/token"] {
        assert!(credentials(json!({"url": url}), false).unwrap().is_some());
    }
    let others =
        ["http://id.example/a", "https://id.example.net", "https://id.example@x.example", "https://own.example"];
    for url in others.into_iter().chain(["https://id.example:8443/a"]) {
        refused(credentials(json!({"url": url}), false), "gcp_auth_allowed_urls");
    }
    for nested in [false, true] {
        refused(credentials(json!({"file": "token"}), nested), "credential_source.file");
        refused(credentials(json!({"executable": {"command": "true"}}), nested), "credential_source.executable");
        refused(credentials(json!({"executable": {"output_file": "x"}}), nested), "executable.output_file");
        refused(credentials(json!({"executable": ["true", 5000, null]}), nested), "must be JSON objects");
        refused(credentials(json!(["token"]), nested), "must be JSON objects");
        refused(credentials(json!({"region_url": "http://x.example"}), nested), "credential_source.region_url");
    }
}

#[test]
fn key_sources_and_retries() {
    let connector = |keys: Value| define("", keys).unwrap().connector;
    assert!(connector(json!({"keySource": "APPLICATION_DEFAULT"})).credentials().unwrap().is_none());
    refused(connector(json!({"keySource": "JSON"})).credentials(), "keyfile: it is missing");
    refused(connector(json!({"keySource": "VAULT"})).credentials(), "keySource: ");
    refused(connector(json!({"keyfile": "/no/key.json"})).credentials(), "/no/key.json");
    assert!(
        !refused(connector(json!({"keyfile": "\"PRIVATE KEY hunter2"})).credentials(), "keyfile").contains("hunter2")
    );
    let retry_time = |keys| connector(keys).client_settings(Settings::default()).unwrap().retry_time;
    assert_eq!(retry_time(json!({"bigQueryRetry": "3"})), Settings::default().retry_time);
    assert_eq!(retry_time(json!({"bigQueryRetry": "100", "bigQueryRetryWait": "9000"})), Duration::from_secs(900));
}

#[test]
fn fuzz_worker_files() {
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("worker.properties");
    let sample = "# why\nbootstrap.servers = a:1,\\\n  b:2\nname:\\u00e9\nconsumer.isolation.level read_committed\r\n";
    fuzz::bytes(1000, &[sample], |bytes| {
        fs::write(&file, bytes).unwrap();
        Worker::load(Some(&file), Vec::new()).inspect_err(|error| assert!(error.needs_user(), "{error}")).is_ok()
    });
}

#[test]
fn fuzz_trust_stores() {
    let der = |parts: &[&[u8]]| [&[0x30, parts.concat().len() as u8][..], &parts.concat()].concat();
    let wrapped = |times, inner: Vec<u8>| (0..times).fold(inner, |inner, _| der(&[&inner]));
    let (empty, data) = (der(&[]), der(&[b"\x2a\x86\x48\x86\xf7\x0d\x01\x07\x01"]));
    let certificate = wrapped(2, [empty.clone(), wrapped(2, b"abc".into())].concat());
    let bag = der(&[&der(&[b"\x2a\x86\x48\x86\xf7\x0d\x01\x0c\x0a\x01\x03"]), &certificate]);
    let pkcs12 = der(&[&empty, &der(&[&data, &wrapped(3, der(&[&data, &wrapped(3, bag)]))])]);
    let jks = b"\xfe\xed\xfe\xed\0\0\0\x02\0\0\0\x01\0\0\0\x02\0\x02ca01234567\0\x05X.509\0\0\0\x03abc";
    fuzz::bytes(20_000, &[&pkcs12[..], jks], |store| {
        truststore::certificates(store, "").is_some_and(|found| found == [b"abc"])
    });
}
