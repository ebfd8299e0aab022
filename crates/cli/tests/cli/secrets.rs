//! A marker is planted in every secret, and has to reach no output, file, table or API reply.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    path::Path,
    process::{Command, Stdio},
    sync::mpsc::{self, Receiver},
};

use serde_json::{Value, json};

use crate::{
    bed::{Bed, Outcome, words},
    singer_bed::{bins, state},
};

/// It survives quoting and escaping.
pub const MARKER: &str = "PLANTED0MARKER";
/// `ann:` and the marker, as HTTP Basic spells them.
pub const BASIC: &str = "YW5uOlBMQU5URUQwTUFSS0VS";

/// Refuses each request by quoting its head. Returns its address, and each head that it has heard.
pub fn parrot(status: u16) -> (String, Receiver<String>) {
    let (listener, (tell, heard)) = (TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::channel());
    let address = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
            let head = lines.collect::<Vec<_>>().join("; ");
            let body = json!({"error_code": status, "message": head}).to_string();
            tell.send(head).ok();
            let reply = format!("HTTP/1.1 {status} No\r\nConnection: close\r\nContent-Length: {}", body.len());
            stream.write_all(format!("{reply}\r\n\r\n{body}").as_bytes()).ok();
        }
    });
    (address, heard)
}

pub struct Watch {
    pub bed: Bed,
    /// The marker, and the secrets that the sandbox made up.
    pub secrets: Vec<String>,
    /// The files that the user wrote, which hold secrets by right.
    given: Vec<String>,
}

impl Watch {
    pub fn new() -> Self {
        let bed = Bed::new();
        bed.sql("CREATE TABLE p.d.t AS SELECT 1 AS id");
        bed.post("/storage/v1/b?project=p", json!({"name": "lake"}));
        bed.set(json!({"require_auth": true, "quotas": false}));
        Self { bed, secrets: vec![MARKER.into(), BASIC.into()], given: Vec::new() }
    }

    pub fn give(&mut self, name: &str, contents: impl ToString) {
        self.bed.write(name, contents.to_string());
        self.given.push(name.into());
    }

    /// A key that works.
    pub fn key(&mut self, kind: &str) -> Value {
        let mut key = self.bed.call("POST", "/sandbox/keys", json!({"type": kind}));
        let texts = ["client_secret", "refresh_token", "subject_token", "private_key"].map(|name| key[name].as_str());
        let lines = texts.into_iter().flatten().flat_map(str::lines);
        self.secrets.extend(lines.filter(|line| line.len() > 16 && !line.starts_with("-----")).map(String::from));
        if kind == "external_account" {
            self.give("platform-token", key["subject_token"].take().as_str().unwrap());
            key["credential_source"] = json!({"file": self.bed.path("platform-token")});
        }
        key
    }

    /// Runs a command, and searches all that it left.
    #[track_caller]
    pub fn run(&self, args: &[&str]) -> Outcome {
        self.searched(self.bed.command(args))
    }

    #[track_caller]
    pub fn searched(&self, mut command: Command) -> Outcome {
        command.env("BQFERRY_RETRY_TIME", "0.05").env("RUST_LOG", "trace").stdin(Stdio::null());
        let outcome = Outcome::of(command.spawn().unwrap());
        self.search(
            &format!("the output of {:?}", command.get_args().collect::<Vec<_>>()),
            &format!("{}{}", outcome.stdout, outcome.stderr),
        );
        self.search_files(&self.bed.path(""));
        outcome
    }

    #[track_caller]
    pub fn search(&self, place: &str, text: &str) {
        if let Some(secret) = self.secrets.iter().find(|secret| text.contains(*secret)) {
            panic!("{secret} is in {place}: {text}");
        }
        // Access tokens, signed assertions and the addresses of uploads are made up as the run goes.
        for lead in ["ya29.", "=eyJ", "upload_id="] {
            let shown = text.split(lead).skip(1).any(|rest| !rest.starts_with("[secret]"));
            assert!(!shown, "{lead}... is in {place}: {text}");
        }
    }

    pub fn search_files(&self, folder: &Path) {
        for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
            if path.is_dir() {
                self.search_files(&path);
            } else if !self.given.iter().any(|name| path == self.bed.path(name)) {
                self.search(path.to_str().unwrap(), &String::from_utf8_lossy(&fs::read(&path).unwrap()));
            }
        }
    }

    /// Labels, descriptions and statements stay in BigQuery for others to read.
    pub fn search_what_was_sent(&self) {
        for entry in self.bed.get("/sandbox/log")["entries"].as_array().unwrap() {
            self.search("a request", &format!("{} {}", entry["body"], entry["sql"]));
        }
    }

    /// Makes a server refuse each such request, quoting it whole.
    pub fn echo(&self, operation: &str, status: u16) {
        self.bed.clear_faults();
        self.bed.fault(json!({"operation": operation, "kind": "error", "status": status, "echo": true, "times": 1000}));
    }

    /// A command line of each front end that signs in with this key, given as a file and as text.
    fn front_ends(&mut self, key: &str) -> Vec<&'static str> {
        self.give("key.json", key);
        self.give("airbyte.json", json!({"project_id": "p", "dataset_id": "d", "credentials_json": key}));
        let method = "storage_write_api";
        self.give("singer.json", json!({"project": "p", "dataset": "d", "method": method, "credentials_json": key}));
        self.bed.write("tap.jsonl", bins(&[(1, 1)]) + &state(1));
        let schema = json!({"properties": {"id": {"type": "number", "airbyte_type": "integer"}}});
        let stream = json!({"name": "t", "namespace": "d", "json_schema": schema});
        let streams = json!([{"stream": stream, "sync_mode": "incremental", "cursor_field": ["id"]}]);
        self.bed.write("catalog.json", json!({"streams": streams}).to_string());
        vec![
            "copy bq://p/d/t bq://p/d/u --mode overwrite --write-via storage --credentials key.json",
            "copy bq://p/d/t out/ --cursor id --json --credentials key.json",
            "airbyte read --config airbyte.json --catalog catalog.json",
            "singer --config singer.json --input tap.jsonl",
        ]
    }
}

pub fn said(outcome: &Outcome) -> String {
    format!("{}{}", outcome.stdout, outcome.stderr)
}

#[test]
fn no_kind_of_key_shows_in_a_run_that_succeeds() {
    let mut watch = Watch::new();
    for kind in ["service_account", "authorized_user", "external_account"] {
        let key = watch.key(kind).to_string();
        let others = ["check bq://p/d/t --credentials key.json", "airbyte check --config airbyte.json"];
        for line in watch.front_ends(&key).into_iter().chain(others) {
            watch.run(&words(line)).succeeds();
        }
    }
    watch.search_what_was_sent();
}

#[test]
fn a_service_that_quotes_the_request_shows_no_access_token() {
    let mut watch = Watch::new();
    let key = watch.key("authorized_user").to_string();
    for line in watch.front_ends(&key) {
        let streamed = if line.starts_with("singer") { "AppendRows" } else { "ReadRows" };
        for (operation, status) in [("tables.*", 401), ("tables.*", 503), (streamed, 400), (streamed, 503)] {
            watch.echo(operation, status);
            let outcome = watch.run(&words(line));
            assert!(said(&outcome).contains("Bearer [secret]"), "{line}, {operation}: {outcome:?}");
        }
    }
    watch.echo("generateAccessToken", 403);
    watch.run(&words("ls bq://p --credentials key.json --impersonate a@b.c")).says(&["Bearer [secret]"]);
}

#[test]
fn a_token_service_that_quotes_the_request_shows_no_key() {
    let mut watch = Watch::new();
    let mut user = watch.key("authorized_user");
    (user["client_secret"], user["refresh_token"]) = (format!("a b+{MARKER}").into(), format!("1//{MARKER}").into());
    for key in [user, watch.key("service_account"), watch.key("external_account")] {
        for line in watch.front_ends(&key.to_string()) {
            for status in [400, 503] {
                watch.echo("token", status);
                let outcome = watch.run(&words(line));
                assert!(said(&outcome).contains("signing in failed"), "{line}: {outcome:?}");
            }
        }
    }
}

#[test]
fn the_address_of_an_upload_is_not_shown() {
    let (mut watch, mut rng) = (Watch::new(), fastrand::Rng::with_seed(1));
    let key = watch.key("authorized_user");
    watch.give("key.json", key);
    let row = |_| (0..2000).map(|_| format!("{:032x}", rng.u128(..))).collect::<String>() + "\n";
    watch.bed.write("in.csv", "noise\n".to_owned() + &(0..80).map(row).collect::<String>());
    for destination in ["bq://p/d/u", "gs://lake/out.csv"] {
        let line = format!("copy in.csv {destination} --memory 16MiB --credentials key.json");
        watch.echo("upload.chunk", 400);
        watch.run(&words(&line)).says(&["upload_id=[secret]"]);
        watch.bed.clear_faults();
        watch.bed.fault(json!({"operation": "upload.*", "kind": "cut", "skip": 1, "times": 1000}));
        watch.run(&words(&line)).exits(1);
    }
}

#[test]
fn a_malformed_key_is_refused_without_being_quoted() {
    let mut watch = Watch::new();
    let pem = format!("-----BEGIN PRIVATE KEY-----\n{MARKER}\n-----END PRIVATE KEY-----\n");
    let user = json!({"type": "authorized_user", "client_id": "a", "client_secret": MARKER, "refresh_token": MARKER});
    let with = |name: &str, value: Value| {
        let mut key = user.clone();
        key[name] = value;
        key.to_string()
    };
    let external = json!({"type": "external_account", "token_url": watch.bed.url(), "credential_source": MARKER});
    for key in [
        pem.clone(),
        json!(MARKER).to_string(),
        user.to_string().replace("\"}", ""),
        with("type", MARKER.into()),
        with("refresh_token", json!([MARKER])),
        with("token_uri", format!("ftp://a:{MARKER}@127.0.0.1/{MARKER}").into()),
        json!({"type": "service_account", "client_email": "a@b.c", "private_key": pem}).to_string(),
        external.to_string(),
    ] {
        for line in watch.front_ends(&key).into_iter().skip(1).chain(["login key.json --no-browser"]) {
            watch.run(&words(line)).exits(2);
        }
    }
}

#[test]
fn a_secret_in_the_wrong_place_is_refused_without_being_quoted() {
    let mut watch = Watch::new();
    let key = json!({"type": "service_account", "private_key": format!("-----BEGIN PRIVATE KEY-----{MARKER}")});
    let (text, pem) = (key.to_string(), key["private_key"].as_str().unwrap());
    let config = json!({"project": "p", "project_id": "p", "dataset": "d", "credentials_json": key}).to_string();
    let pasted: [&[&str]; 7] = [
        &["ls", "bq://p", "--credentials", &text],
        &["ls", "bq://p", "--credentials", pem],
        &["ls", "bq://p", &text],
        &["login", &text],
        &["singer", "--config", &config],
        &["airbyte", "discover", "--config", &config],
        &["kafka", &config],
    ];
    for args in pasted {
        watch.run(args).exits(2);
    }
    let place = r#""project": "p", "project_id": "p", "dataset": "d""#;
    for config in [
        format!(r#"{{{place}, "credentials_json": "{text}"}}"#),
        format!(r#"{{{place}, "credentials_json": ["{MARKER}"]}}"#),
        format!(r#"{{{place}, "credentials_json": {text}, "credentials_path": {text}}}"#),
        format!(r#"{{{place}, "credentials_json": {text}, "credentials_path": {}}}"#, json!(text)),
        format!(r#"{{{place}, "credentials_json": "x", "credential": {text}}}"#),
        json!(config).to_string(),
    ] {
        watch.give("config.json", config);
        for line in ["singer --config config.json", "airbyte discover --config config.json"] {
            watch.run(&words(line)).exits(2);
        }
    }
    watch.give(".env", format!("TARGET_BIGQUERY_CREDENTIALS_JSON={text} '\n"));
    watch.run(&words("singer --config ENV")).exits(2);
}

#[test]
fn a_proxy_that_quotes_the_request_shows_no_password() {
    let (mut watch, (proxy, heard)) = (Watch::new(), parrot(407));
    // Only workload federation follows a proxy while an emulator is set.
    let key = watch.key("external_account");
    watch.give("key.json", key);
    let mut command = watch.bed.command(&words("ls bq://p --credentials key.json"));
    for name in ["HTTP_PROXY", "http_proxy"] {
        command.env(name, format!("http://ann:{MARKER}@{proxy}"));
    }
    command.env_remove("NO_PROXY").env_remove("no_proxy").env("BQFERRY_RETRY_TIME", "0.05");
    let outcome = Outcome::of(command.spawn().unwrap()).says(&["signing in failed"]);
    assert!(heard.try_recv().unwrap().contains(BASIC));
    watch.search("the output", &outcome.stderr);
}
