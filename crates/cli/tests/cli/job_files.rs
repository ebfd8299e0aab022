//! What a job file can say, and how its mistakes are shown.

use serde_json::json;

use crate::bed::Bed;

fn shop() -> Bed {
    let bed = Bed::new();
    bed.sql("CREATE TABLE p.d.a AS SELECT 1 AS id, 'x@example.com' AS email; CREATE TABLE p.d.b AS SELECT 2 AS id");
    bed
}

#[test]
fn a_wildcard_copies_each_table_to_a_place_of_its_own() {
    let bed = shop();
    bed.sql("CREATE TABLE p.d.tmp_c AS SELECT 3 AS id; CREATE TABLE p.d._bqferry_cursor_0 AS SELECT 4 AS id");
    let job = "
defaults: {source: bq://p/d/*, exclude: tmp_*, select: id}
copies:
  - destination: lake/
  - {destination: bq://p/mirror, location: US}
  - {source: 'bq://p/?/[b-z]', name: flat, destination: 'out/{dataset}-{table}.csv'}
";
    let outcome = bed.job(job, "--json").succeeds();
    assert_eq!(outcome.statuses(), ["d.a done", "d.b done", "d.a done", "d.b done", "flat/b done"]);
    assert_eq!(outcome.summary()["rows_written"], 5);
    assert_eq!([bed.list("lake"), bed.list("out")], [vec!["a", "b"], vec!["d-b.csv"]]);
    assert_eq!([bed.rows("lake/a/"), bed.rows("bq://p/mirror/b")], [["1"], ["2"]]);
}

#[test]
fn layers_override_each_other_and_masks_add_up() {
    let bed = shop();
    let job = "
x-csv: &csv {format: csv}
defaults:
  <<: *csv
  where: id > 5
  mask: {'email?': 'value:hidden'}
copies:
  - {source: bq://p/d/a, destination: a/, where: , mask: {id: 'value:007'}, rename: {id: no}}
  - {source: bq://p/d/b, destination: b/}
";
    bed.job(job, "").succeeds().says(&["done: d.a: 1 row to a/", "2 done. Copied 1 row"]);
    assert_eq!(bed.run("copy a/ - --format csv").stdout, "no,email\n7,hidden\n");
    bed.job(job, "trial/ --where TRUE --format jsonl").succeeds();
    assert!(bed.list("trial/b")[0].ends_with(".jsonl"));
    assert_eq!(bed.rows("trial/b/"), ["2"]);
}

#[test]
fn null_is_no_value_and_an_empty_mask_lifts_nothing() {
    let bed = shop();
    let job = "
defaults: {mask: {'email?': null}, where: id > 5}
copies: [{source: bq://p/d/*, exclude: 'b, c', destination: bq://p/m/t, location: US, where: null, run-id: ~, mask: }]
";
    for _ in 0..2 {
        bed.job(job, "").succeeds().says(&["1 done. Copied 1 row"]);
    }
    assert_eq!(bed.cells("SELECT COUNTIF(email IS NULL) FROM p.m.t"), ["2"]);
}

#[test]
fn a_default_that_a_copy_has_made_meaningless_is_dropped() {
    let bed = shop();
    let job = "
defaults: {destination: bq://p/m, location: US, mode: upsert, key: id, cursor: id, lookback: 5, interval: 1m}
copies:
  - {source: bq://p/d/a}
  - {source: bq://p/d/b, mode: overwrite, cursor: }
  - {source: bq://p/d/c}
";
    bed.job(job, "").exits(2).says(&["2 done", "failed: d.c (job.yaml:6): "]);
}

#[test]
fn text_and_variables_arrive_as_written() {
    let bed = Bed::new();
    bed.write("in.csv", "v\nno\n007\n1e3\nnull\n7\n1000\nfalse\n");
    bed.write(
        "job.yaml",
        "copies:\n- source: ${SOURCE}\n  destination: ${to}\n  null-text: [no, 007, 1e3, null]\n  limit: ${n:-}\n",
    );
    let variables = [("SOURCE", "in.csv"), ("to", "ignored.csv")];
    bed.run_with_variables("run job.yaml --arg to=#a:[b].jsonl", &variables).succeeds();
    assert_eq!(
        bed.read("#a:[b].jsonl").replace("{\"v\":", "").replace("}\n", " "),
        r#"null null null null "7" "1000" "false" "#
    );
    bed.run_with_variables("run job.yaml --arg nn=1", &variables).exits(2).says(&["--arg nn", "did you mean `n`?"]);
}

#[test]
fn each_mistake_is_shown_at_its_line_and_nothing_is_copied() {
    let bed = shop();
    for (lines, phrases) in [
        ("  curser: id", &["job.yaml:6: `curser`", "did you mean `cursor`?"][..]),
        ("  mode: upsret", &["job.yaml:6: `mode` cannot be `upsret`", "did you mean `upsert`?"]),
        ("  limit: ten", &["job.yaml:6: `limit` cannot be `ten`"]),
        ("  cast:\n    id: STRING\n    email: TEXT", &["job.yaml:8:", "`TEXT` is not a type"]),
        ("  mask:\n    email:", &["job.yaml:7: `mask` needs text"]),
        ("  mode: live", &["job.yaml:6:", "did you mean `sync`?"]),
        ("  key: id", &["job.yaml:4: --key applies to a table"]),
        ("  from: yesterday", &["job.yaml:4:", "2024-01-31"]),
        ("tables: []", &["job.yaml:6:", "connections, defaults, copies"]),
        ("  verify: maybe", &["job.yaml:6:", "true or false"]),
        ("  lookback: 5m", &["job.yaml:6: `lookback` needs `cursor`"]),
        ("  cursor: id\n  changes: true", &["does not go with", "job.yaml:6", "job.yaml:7"]),
        ("  sync: live", &["job.yaml:6: a live copy needs a cursor"]),
        ("  sync: historical-then-live", &["job.yaml:6: a live copy needs a cursor"]),
        ("  cursor: id\n  limit: 1", &["job.yaml:4:", "--limit"]),
        ("  where: ${UNSET_VARIABLE}", &["job.yaml:6:", "--arg UNSET_VARIABLE=VALUE"]),
        ("  memory: 1GB", &["job.yaml:6:", "at the top of the file"]),
        ("mode: overwrite", &["job.yaml:6:", "under `defaults:`"]),
        ("  connection: prd\nconnections: {prod: }", &["job.yaml:6:", "did you mean `prod`?"]),
        ("  source: x", &["job.yaml:6: `source` is already given at job.yaml:4"]),
        ("  where: a: b", &["job.yaml:6: not valid YAML"]),
        ("- {source: bq://p/d, destination: x/}", &["job.yaml:6:", "* for every table"]),
        ("- {source: bq://p/d/*, destination: x.csv}", &["job.yaml:6:", "both use", "{table}"]),
        ("- {source: bq://p/d/*, destination: 'x/{tabel}/'}", &["job.yaml:6: {tabel} is not a placeholder"]),
        ("- {source: bq://p/d/*, destination: bq://p/d/all, mode: overwrite}", &["one overwrites it"]),
        (
            "- {source: bq://p/d/*, destination: bq://p/m/all, mode: replace-partitions}",
            &["job.yaml:6:", "could replace the other's partitions"],
        ),
        (
            "- {source: bq://p/d/a, destination: ./, mode: overwrite}",
            &["job.yaml:2:", "job.yaml:6", "one overwrites it"],
        ),
        (
            "- {source: bq://p/d/a, destination: bq://p/m/t, run-id: r}\n\
             - {source: bq://p/d/a, destination: bq://p/m/t, run-id: r, rename: {id: n}}",
            &["job.yaml:7:", "would be taken for one run"],
        ),
        ("- {from: bq://p/d/a, to: x/}", &["did you mean `source`?", "did you mean `destination`?"]),
        (
            "- {source: bq://p/d/a}\n- {destination: x/}",
            &["job.yaml:6: this copy has no dest", "job.yaml:7: this copy has no source"],
        ),
    ] {
        let job = format!(
            "copies:\n- source: bq://p/d/a\n  destination: a/\n- source: bq://p/d/b\n  destination: b/\n{lines}\n"
        );
        bed.job(&job, "").exits(2).says(phrases);
        assert!(!bed.path("a").exists());
    }
    bed.write("job.yaml", b"\xff\xfec\0o\0");
    bed.run("run job.yaml").exits(2).says(&["cannot read job.yaml", "save it as UTF-8"]);
}

#[test]
fn no_mistake_shows_a_secret() {
    let bed = shop();
    for connection in [
        "private-key: s3cr3t-value\n    client-email: a@b",
        "credentials-json: '{\"private_key\": s3cr3t-value'",
        "client-secret: s3cr3t-value",
        "client-secret: [s3cr3t-value]",
        "{client-secret:s3cr3t-value}",
        "client-secret: ${s3cr3t-value",
        "client-secrte: s3cr3t-value",
        "refresh-token: s3cr3t-value\n    client-id: a\n    client-secret: s3cr3t-value",
        "rate-limit: ${SECRET}",
        "credentials: ${SECRET}",
    ] {
        bed.write(
            "job.yaml",
            format!("connections:\n  c:\n    {connection}\ncopies: [{{source: bq://p/d/a, destination: a/}}]"),
        );
        let outcome = bed.run_with_variables("run job.yaml", &[("SECRET", "s3cr3t-value")]).exits(2);
        assert!(!format!("{outcome:?}").contains("s3cr3t"), "{outcome:?}");
    }
}

#[test]
fn connections_sign_in_in_each_way() {
    let bed = shop();
    let [robot, user, mut workload] =
        ["service_account", "authorized_user", "external_account"].map(|kind| bed.new_key(kind));
    bed.write("key.json", robot.to_string());
    bed.write("token", workload["subject_token"].take().as_str().unwrap());
    workload["credential_source"] = json!({"file": bed.path("token")});
    bed.set(json!({"require_auth": true}));
    let (email, other) = (&robot["client_email"], "etl@p.iam.gserviceaccount.com");
    for (connection, options, account) in [
        (json!({"credentials": "key.json", "impersonate": other}), "", json!(other)),
        (json!({"credentials-json": workload.to_string()}), "--credentials key.json", workload["audience"].clone()),
        (
            json!({"client-email": email, "private-key": robot["private_key"], "subject": "u@example.com"}),
            "",
            json!("u@example.com"),
        ),
        (json!({"scopes": ["bigquery"]}), "--credentials key.json", email.clone()),
    ] {
        let job =
            json!({"connections": {"c": connection}, "copies": [{"source": "bq://p/d/*", "destination": "lake/"}]});
        bed.job(&job.to_string(), options).succeeds();
        let sign_ins = bed.get("/sandbox/sign-ins");
        let last = sign_ins.as_array().unwrap().last().unwrap();
        assert_eq!(last["account"], account);
        assert_eq!(last["scope"].as_str().unwrap().ends_with("/bigquery"), connection["scopes"].is_array());
    }
    let before = bed.request_count("token");
    let user = json!({"client-id": user["client_id"], "client-secret": user["client_secret"], "refresh-token": user["refresh_token"]});
    let copies = ["a", "b"].map(|table| json!({"source": format!("bq://p/d/{table}"), "destination": "{table}.csv"}));
    bed.job(&json!({"defaults": user, "copies": copies}).to_string(), "").succeeds();
    assert_eq!(bed.request_count("token"), before + 1);
}

#[test]
fn a_dry_run_checks_and_prices_every_copy_and_changes_nothing() {
    let bed = shop();
    let job = "copies: [{source: bq://p/d/*, destination: bq://p/m, location: US, read-via: query, mask: email=hash}]";
    let outcome = bed.job(job, "--dry-run --json").exits(2).says(&["no column `email`"]);
    assert_eq!(outcome.statuses(), ["d.a planned", "d.b failed"]);
    assert_eq!(outcome.summary()["bytes_estimated"], 10 << 20);
    assert!(outcome.stdout.contains("create the table with id INT64, email STRING"), "{}", outcome.stdout);
    assert_eq!(bed.get("/sandbox/stats")["bytes_billed"], 0);
    assert_eq!(bed.get("/bigquery/v2/projects/p/datasets")["datasets"].as_array().unwrap().len(), 1);
}

#[test]
fn the_examples_in_the_manual_work() {
    let pages = [include_str!("../../../../docs/jobs.md"), include_str!("../../../../docs/unifyapps.md")];
    let examples: Vec<_> = pages.iter().flat_map(|page| page.split("```yaml").skip(1)).collect();
    assert_eq!(examples.len(), 4);
    let bed = Bed::new();
    bed.sql(
        "CREATE SCHEMA `my-project`.shop;
         CREATE TABLE `my-project`.shop.orders AS SELECT 1 AS id, 'EU' AS region, 5 AS total, CURRENT_TIMESTAMP() AS updated_at;
         CREATE TABLE `my-project`.shop.customers AS SELECT 1 AS id, 'Ada' AS name, 'a@example.com' AS email",
    );
    bed.write("incoming/1.csv", "id\n1\n");
    let key = bed.new_key("service_account");
    bed.write("key.json", key.to_string());
    let variables =
        [("ROBOT_EMAIL", key["client_email"].as_str().unwrap()), ("ROBOT_KEY", key["private_key"].as_str().unwrap())];
    for example in examples.iter().map(|example| example.split("```").next().unwrap()) {
        bed.write("job.yaml", example);
        bed.run_with_variables("run job.yaml --dry-run", &variables).succeeds();
        if !example.contains("live") {
            bed.run_with_variables("run job.yaml", &variables).succeeds();
        }
    }
    assert_eq!(bed.rows("bq://my-project/mirror/totals"), ["EU,5"]);
    assert_eq!(bed.cells("SELECT full_name, LENGTH(email) FROM `my-project`.mirror.customers"), ["Ada,64"]);
}
