//! The Singer target: its command line, bad input, batch files and stream maps.

use std::{io::Write, process::Command};

use serde_json::{Value, json};

use crate::{
    bed::{Bed, Outcome},
    singer_bed::*,
};

#[test]
fn it_describes_itself_under_its_own_name() {
    let run = |args: &[&str]| {
        String::from_utf8(Command::new(env!("CARGO_BIN_EXE_target-bigquery")).args(args).output().unwrap().stdout)
            .unwrap()
    };
    let about: Value = serde_json::from_str(&run(&["--about", "--format", "json"])).unwrap();
    assert_eq!(about["name"], "target-bigquery");
    let settings = &about["settings"]["properties"];
    assert_eq!(settings["method"]["default"], "batch_job");
    assert_eq!(settings["column_name_transforms"]["properties"]["snake_case"]["default"], true);
    assert!(run(&["--about"]).contains("| `batch_size` | `10000` |"));
    assert!(run(&["--version"]).starts_with("target-bigquery 0."));
}

#[test]
fn later_files_and_the_environment_win() {
    let bed = Bed::new();
    bed.write("input", schema("t", &[], json!({"someId": of("integer")})));
    bed.write("a.json", r#"{"project": "x", "dataset": "x", "options": {"max_workers": 0}}"#);
    bed.write("b.json", r#"{"dataset": "missing", "options": {"max_workers": 1, "process_pool": true}, "tpyo": 1}"#);
    bed.run("singer --config a.json").exits(2).says(&["`options.max_workers`"]);
    bed.run("singer --config a.json --config b.json").exits(2).says(&["no dataset bq://x/missing", "`tpyo`"]);
    bed.run("singer").exits(2).says(&["`project` is missing"]);

    bed.write(".env", "TARGET_BIGQUERY_PROJECT=p\nTARGET_BIGQUERY_DATASET=no\n");
    let mut command = bed.command(&["singer", "--config=ENV", "--config=a.json", "--config=b.json", "--input=input"]);
    command
        .env("TARGET_BIGQUERY_DATASET", "d")
        .env("TARGET_BIGQUERY_COLUMN_NAME_TRANSFORMS", r#"{"snake_case": false}"#);
    Outcome::of(command.spawn().unwrap()).succeeds();
    assert_eq!(bed.own_columns("t"), "someId INTEGER");
}

#[test]
fn a_key_in_the_settings_signs_in() {
    let bed = Bed::new();
    let key = bed.call("POST", "/sandbox/keys", json!({}));
    bed.set(json!({"require_auth": true}));
    bed.write("key.json", key.to_string());
    bed.singer(json!({}), bins(&[])).exits(2);
    bed.singer(json!({"credentials_json": key.to_string()}), bins(&[(1, 1)])).succeeds();
    bed.singer(json!({"credentials_path": "key.json", "credentials_json": "x"}), bins(&[(2, 2)])).succeeds();
    assert_eq!(bed.bin_rows(), ["1,1", "2,2"]);
    assert!(!bed.singer(json!({"credentials_json": "{\"private_key\": hush"}), "").exits(2).stderr.contains("hush"));
}

#[test]
fn a_bad_line_is_named() {
    let bed = Bed::new();
    for (line, phrase) in [
        (record("bins", r#"{"id":1,"qty":"many"}"#), "stream `bins`, line 2, column `qty`, value \"many\""),
        (record("bins", r#"{"qty":1}"#), "stream `bins`, line 2, column `id`: the record lacks this key"),
        (record("bins", "[]"), "stream `bins`, line 2: not a JSON object"),
        (record("bins", r#"{"id":1}}"#), "line 2: stream `bins`: not a Singer message"),
        (record("bins", r#"{"id":1},"time_extracted":"noon""#), "line 2: stream `bins`: `time_extracted` is not"),
        (record("other", "{}"), "line 2: stream `other` has had no SCHEMA"),
        (r#"{"type":"METRIC"}"#.into(), "line 2: Singer has no message of type `METRIC`"),
        (r#"{"type":"STATE"}"#.into(), "line 2: not a valid STATE message: missing field `value`"),
        (r#"{"type":"SCHEMA","stream":"s","schema":{}}"#.into(), "line 2: stream `s`: its SCHEMA has no `properties`"),
        (schema("Bins", &[], json!({})), "stream `bins` is written to bq://p/d/bins too"),
    ] {
        let outcome = bed.singer(json!({}), format!("{}{}\n{}", bins(&[]), line.trim_end(), state(1)));
        assert_eq!(outcome.exits(2).says(&[phrase]).stdout, "");
    }
    assert!(bed.bin_rows().is_empty());
}

#[test]
fn bad_rows_can_be_set_aside_and_undeclared_properties_are_mentioned() {
    let bed = Bed::new();
    let rows =
        [r#"{"id":1,"qty":1.5}"#, r#"{"id":2,"qty":2,"hue":"teal"}"#, r#"{"qty":3}"#].map(|row| record("bins", row));
    let outcome = bed.singer(json!({"fail_fast": false}), bins(&[]) + &rows.concat() + &state(1));
    assert_eq!(
        outcome.succeeds().says(&["2 rejected", "a property `hue` that its SCHEMA lacks"]).stdout,
        "{\"seq\":1}\n"
    );
    assert_eq!(bed.bin_rows(), ["2,2"]);
    let kept = bed.read("target-bigquery-rejects.jsonl");
    let kept: Vec<Value> = kept.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let places: Vec<_> =
        kept.iter().map(|reject| json!([reject["line"], reject["column"], reject["record"]])).collect();
    assert_eq!(places, [json!([2, "qty", r#"{"id":1,"qty":1.5}"#]), json!([4, "id", r#"{"qty":3}"#])]);
}

#[test]
fn schemas_far_apart_in_a_long_input_each_apply_from_their_line() {
    let (bed, pad) = (Bed::new(), "x".repeat(500));
    let mut properties = json!({"pad": of("string")});
    let part = |n: usize| {
        properties[format!("c{n}")] = of("integer");
        schema("t", &[], properties.clone()) + &record("t", &format!(r#"{{"pad":"{pad}","c{n}":1}}"#)).repeat(3000)
    };
    let input: String = (0..3).map(part).collect();
    bed.singer(json!({}), &input).succeeds();
    assert_eq!(bed.select("COUNT(*), SUM(c0), SUM(c1), SUM(c2)", "t"), ["9000,3000,3000,3000"]);
    bed.singer(json!({}), input + "\n?\n").exits(2).says(&["line 9005:"]);
}

fn batch(bed: &Bed, format: &str, compression: &str, file: &str) -> String {
    let url = if file.starts_with("gs://") { file.into() } else { format!("file://{}", bed.path(file).display()) };
    let encoding = json!({"format": format, "compression": compression});
    json!({"type": "BATCH", "stream": "t", "encoding": encoding, "manifest": [url]}).to_string() + "\n"
}

#[test]
fn batch_files_are_loaded_as_records_are() {
    let home = json!({"type": "object", "properties": {"Zip": of("integer")}});
    let t = schema("t", &["Id"], json!({"Id": of("integer"), "Home": home, "secret": of("string")}));
    let row = |id| format!("{{\"Id\":{id},\"Home\":{{\"Zip\":5}},\"secret\":\"s\"}}\n");
    for denormalized in [true, false] {
        let bed = Bed::new();
        bed.post("/storage/v1/b?project=p", json!({"name": "lake"}));
        let mut zipped = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        zipped.write_all(row(1).as_bytes()).unwrap();
        bed.write("a b.json.gz", zipped.finish().unwrap());
        for (id, file) in [(2, "gs://lake/b.jsonl"), (3, "c.parquet"), (4, "d.arrow")] {
            bed.run_with_input(&format!("copy - {file}"), row(id)).succeeds();
        }
        // The SDK names a Parquet file so when its pages are gzipped.
        std::fs::rename(bed.path("c.parquet"), bed.path("c.parquet.gz")).unwrap();
        let files = [
            batch(&bed, "jsonl", "gzip", "a%20b.json.gz"),
            batch(&bed, "jsonl", "none", "gs://lake/b.jsonl"),
            batch(&bed, "parquet", "gzip", "c.parquet.gz"),
            batch(&bed, "arrow", "none", "d.arrow"),
        ];
        let maps = json!({"t": {"secret": "secret.upper()"}});
        let settings = json!({"denormalized": denormalized, "generate_view": true, "stream_maps": maps});
        let input = t.clone() + &files.concat() + &state(1);

        bed.fault(json!({"operation": "job.load", "kind": "job_error", "reason": "invalid"}));
        assert_eq!(bed.singer(settings.clone(), &input).exits(2).stdout, "");
        assert!(bed.path("d.arrow").exists());
        assert_eq!(bed.singer(settings.clone(), &input).succeeds().stdout, "{\"seq\":1}\n");
        let rows =
            bed.select("id, home__zip, secret, _sdc_received_at IS NULL", if denormalized { "t" } else { "t_view" });
        assert_eq!(rows, ["1,5,S,false", "2,5,S,false", "3,5,S,false", "4,5,S,false"]);
        assert!(!bed.path("d.arrow").exists() && bed.path("c.parquet.gz").exists());
        bed.singer(settings, &input).exits(2).says(&["line 5", "stream `t`", "d.arrow"]);
    }
}

#[test]
fn stream_maps_rename_filter_copy_and_compute() {
    let bed = Bed::new();
    let maps = json!({
        "us*": {"__alias__": "'raw_' + __stream_name__", "__filter__": "id != 2", "email": null, "__key_properties__": ["hash"],
                "hash": "md5(config.salt + email)[:6]", "pay": "self * 2", "n": "int(pay)", "from": "__original_stream_name__"},
        "emails": {"__source__": "users", "id": "id", "address": "email", "__else__": "__NULL__"},
        "__else__": null,
    });
    let users = schema(
        "users",
        &["id"],
        json!({"id": of("integer"), "email": of("string"), "pay": {"type": "number", "multipleOf": 0.01}}),
    );
    let rows = [r#"{"id":1,"email":"a@b","pay":90071992547409.93}"#, r#"{"id":2,"email":"c@d"}"#]
        .map(|row| record("users", row));
    let settings = json!({"stream_maps": maps, "stream_map_config": {"salt": "s"}});
    bed.singer(settings.clone(), users.clone() + &rows.concat() + &bins(&[(1, 1)])).succeeds();
    assert_eq!(bed.own_columns("raw_users"), "id INTEGER, pay NUMERIC, hash STRING, n INTEGER, from STRING");
    assert_eq!(
        bed.select("id, pay, `hash`, n, `from`", "raw_users"),
        ["1,180143985094819.86,c52f0d,90071992547409,users"]
    );
    assert_eq!(
        (bed.own_columns("emails"), bed.select("address", "emails")),
        ("id INTEGER, address STRING".into(), vec!["a@b".into(), "c@d".into()])
    );
    assert!(bed.bin_rows().is_empty());

    bed.singer(settings, users + &record("users", r#"{"id":3}"#))
        .exits(2)
        .says(&["line 2", "the record has no `email`"]);
    let refusal = |rules| bed.singer(json!({"stream_maps": {"bins": rules}}), bins(&[])).exits(2);
    refusal(json!({"qty": "qty +"})).says(&["entry `bins`", "`qty` is `qty +`"]);
    refusal(json!({"id": null})).says(&["the key property `id`"]);
}

#[test]
fn streams_with_one_alias_share_a_table_and_retire_nothing() {
    let (bed, settings) = (Bed::new(), json!({"hard_delete": true, "stream_maps": {"shard*": {"__alias__": "all"}}}));
    let shard = |name, column: &str, version| {
        schema(name, &[], json!({column: of("integer")}))
            + &record(name, &format!(r#"{{"{column}":1}},"version":{version}"#))
            + &format!("{}\n", json!({"type": "ACTIVATE_VERSION", "stream": name, "version": version}))
    };
    let input = shard("shard1", "a", 1) + &shard("shard2", "b", 2) + &record("shard1", r#"{"a":2}"#);
    bed.singer(settings, input).succeeds().says(&["may share its table"]);
    assert_eq!(bed.select("a, b", "`all`"), ["1,NULL", "2,NULL", "NULL,1"]);
}
