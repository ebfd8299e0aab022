//! The secrets of job files and of exported pipelines.

use serde_json::{Value, json};

use crate::{
    bed::{Outcome, words},
    secrets::{MARKER, Watch},
};

const COPIES: &str = "copies:
  - {source: 'bq://p/d/t', destination: 'bq://p/d/u'}
  - {source: 'bq://p/d/t', destination: out/, cursor: id}
  - {source: 'bq://p/d/missing', destination: none/}
";

fn pipeline(more: Value) -> Value {
    let mut properties = json!({"project": "p", "dataset": "d", "table": "t", "serviceAccountType": "JSON"});
    properties.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    let plugin = json!({"name": "BigQueryTable", "type": "batchsource", "properties": properties});
    json!({"artifact": {"name": "cdap-data-pipeline"}, "config": {"stages": [{"name": "a", "plugin": plugin}]}})
}

/// Runs it with the secret in `SECRET`.
#[track_caller]
fn run(watch: &Watch, line: &str, secret: &str) -> Outcome {
    let mut command = watch.bed.command(&words(line));
    command.env("SECRET", secret);
    watch.searched(command)
}

#[test]
fn a_job_shows_no_secret_whether_it_is_served_or_refused() {
    let mut watch = Watch::new();
    let key = watch.key("authorized_user");
    let [id, secret, token] = ["client_id", "client_secret", "refresh_token"].map(|name| key[name].as_str().unwrap());
    for (sign_in, variable) in [
        (format!("{{client-id: {id}, client-secret: {secret}, refresh-token: '${{SECRET}}'}}"), token.into()),
        (format!("{{credentials-json: '{key}'}}"), String::new()),
        ("{credentials-json: '${SECRET}'}".into(), key.to_string()),
    ] {
        watch.give("job.yaml", format!("connections:\n  main: {sign_in}\n{COPIES}"));
        watch.bed.clear_faults();
        // The copy that fails keeps the journal on the disk.
        run(&watch, "run job.yaml --json", &variable).exits(2).says(&["\"done"]);
        run(&watch, "run job.yaml --dry-run", &variable).exits(2).says(&["planned"]);
        for operation in ["token", "tables.get"] {
            watch.echo(operation, 400);
            run(&watch, "run job.yaml", &variable).exits(2).says(&["Refused"]);
        }
    }
    watch.search_what_was_sent();
}

#[test]
fn a_malformed_job_is_refused_without_its_secret() {
    let mut watch = Watch::new();
    let key = json!({"type": "authorized_user", "refresh_token": MARKER});
    for sign_in in [
        format!("client-secret: {MARKER}"),
        format!("client-secert: {MARKER}"),
        format!("client-secret:{MARKER}"),
        format!("client-secret:{MARKER}\n    client-id: a"),
        format!("client-secret: [{MARKER}, {MARKER}]"),
        format!("client-secret: \"{MARKER}"),
        format!("client-secret: *{MARKER}"),
        format!("client-secret: !{MARKER}"),
        format!("client-secret: a\n    client-secret: {MARKER}"),
        format!("client-secret: '${{{MARKER}'"),
        format!("client-email: a@b.c\n    private-key: {MARKER}"),
        format!("client-email: a@b.c\n    private-key: -----BEGIN PRIVATE KEY-----\n    {MARKER}\n    rate-limit: 1"),
        format!("credentials-json: {key}"),
        format!("credentials: '{key}'"),
        "credentials: ${SECRET}".into(),
        "rate-limit: ${SECRET}".into(),
    ] {
        watch.give("job.yaml", format!("connections:\n  main:\n    {sign_in}\n{COPIES}"));
        run(&watch, "run job.yaml", MARKER).exits(2);
    }
    watch.run(&["run", &key.to_string()]).exits(2);
    watch.run(&["run", "job.yaml", "--arg", MARKER]).exits(2);
}

#[test]
fn a_pipeline_shows_no_secret_whether_it_is_served_malformed_or_refused() {
    let mut watch = Watch::new();
    let (key, line) = (watch.key("authorized_user").to_string(), "run pipeline.json out/ --connections saved.json");
    watch
        .give("saved.json", json!({"main": {"project": "p", "serviceAccountType": "JSON", "serviceAccountJSON": key}}));
    for properties in [
        json!({"serviceAccountJSON": key}),
        json!({"serviceAccountJSON": "${secure(secret)}"}),
        json!({"useConnection": "true", "connection": "${conn(main)}"}),
    ] {
        watch.give("pipeline.json", pipeline(properties));
        watch.bed.clear_faults();
        run(&watch, line, &key).succeeds();
        for operation in ["token", "jobs.insert"] {
            watch.echo(operation, 400);
            run(&watch, line, &key).exits(2).says(&["Refused"]);
        }
    }
    watch.search_what_was_sent();
    watch.bed.clear_faults();
    let broken = json!({"type": "service_account", "private_key": MARKER}).to_string();
    for properties in [
        json!({"serviceAccountJSON": broken}),
        json!({"serviceAccountJSON": broken.replace("service_account", "${unset}")}),
        json!({"serviceAccountJSON": broken.replace("service_account", "${")}),
        json!({"serviceAccountJSON": {"private_key": MARKER}}),
        json!({"serviceAccountType": "filePath", "serviceFilePath": "${secure(secret)}"}),
        json!({"serviceAccountJSON": key, "partitionFrom": "${secure(secret)}"}),
        json!({"serviceAccountJSON": key, "filter": "${secure(secret)} = 1"}),
    ] {
        watch.give("pipeline.json", pipeline(properties));
        run(&watch, line, MARKER).exits(2);
    }
}
