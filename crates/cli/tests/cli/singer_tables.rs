//! The Singer target: the tables that it makes and continues.

use serde_json::{Value, json};

use crate::{bed::Bed, singer_bed::*};

fn object(properties: Value) -> Value {
    json!({"type": ["null", "object"], "properties": properties})
}

fn array(items: Value) -> Value {
    json!({"type": ["null", "array"], "items": items})
}

fn people() -> String {
    let home = object(json!({"ZipCode": of("integer"), "geo": object(json!({"lat": of("number")}))}));
    let properties = json!({
        "UserId": of("integer"), "Home": home, "tags": array(of("string")), "extra": of("object"),
        "pets": array(object(json!({"petName": of("string")}))),
    });
    let full = r#"{"UserId":1,"Home":{"ZipCode":5,"geo":{"lat":1.5}},"tags":["a","b"],"extra":{"someKey":1},"pets":[{"petName":"Rex"}]}"#;
    schema("public-People", &["UserId"], properties)
        + &record("public-People", full)
        + &record("public-People", r#"{"UserId":2,"Home":null}"#)
}

#[test]
fn renamed_keys_and_columns_are_upserted_by_every_method() {
    for method in METHODS {
        let bed = Bed::new();
        for dock in ["north", "south"] {
            let trips = schema("trips", &["TripId"], json!({"TripId": {"type": "integer"}, "DockName": of("string")}));
            let trip = record("trips", &format!(r#"{{"TripId":4,"DockName":"{dock}"}}"#));
            bed.singer(json!({"method": method}), trips + &trip).succeeds();
        }
        assert_eq!(bed.own_columns("trips"), "trip_id INTEGER, dock_name STRING");
        assert_eq!(bed.select("trip_id, dock_name", "trips"), ["4,south"]);
    }
    let twins = schema("t", &[], json!({"DockName": of("string"), "dock_name": of("string")}));
    Bed::new().singer(json!({}), twins).exits(2).says(&["stream `t`", "`DockName` and `dock_name`"]);
}

#[test]
fn every_method_appends_and_overwrites_in_both_layouts() {
    for (method, denormalized) in METHODS.into_iter().flat_map(|method| [(method, true), (method, false)]) {
        let bed = Bed::new();
        bed.set(json!({"quotas": false}));
        let settings = |overwrite| json!({"method": method, "denormalized": denormalized, "upsert": false, "overwrite": overwrite});
        let ids = || bed.select(if denormalized { "id" } else { "JSON_VALUE(data.id)" }, "bins");
        bed.singer(settings(json!(["b*"])), bins(&[(8, 0)])).succeeds();
        bed.singer(settings(json!(true)), bins(&[(1, 0)])).succeeds();
        bed.singer(settings(json!(["*", "!bins"])), bins(&[(1, 1), (2, 2)])).succeeds();
        assert_eq!(ids(), ["1", "1", "2"], "{method}");
    }
}

#[test]
fn decimals_stay_exact() {
    let decimal = |step| json!({"type": "number", "multipleOf": step});
    let fees = schema("fees", &[], json!({"amount": decimal(0.01), "rate": decimal(1e-18)}));
    let input = fees + &record("fees", r#"{"amount":90071992547409.93,"rate":0.123456789012345678}"#);
    for method in METHODS {
        let bed = Bed::new();
        bed.singer(json!({"method": method}), &input).succeeds();
        assert_eq!(bed.own_columns("fees"), "amount NUMERIC, rate BIGNUMERIC");
        assert_eq!(bed.select("amount, rate", "fees"), ["90071992547409.93,0.123456789012345678"]);
    }
    let bed = Bed::new();
    bed.singer(json!({"denormalized": false, "generate_view": true}), &input).succeeds();
    assert_eq!(bed.select("amount, rate", "fees_view"), ["90071992547409.93,0.123456789012345678"]);
    bed.sql("DROP TABLE p.d.fees; CREATE TABLE p.d.fees (amount NUMERIC, rate NUMERIC)");
    bed.singer(json!({}), &input).exits(2).says(&["stream `fees`, line 2, column `rate`", "0.123456789012345678"]);
}

#[test]
fn an_upsert_prunes_only_by_a_key() {
    let day = json!({"type": "string", "format": "date"});
    for (keys, expected) in
        [(&["day", "id"][..], &["2024-01-15,8,1", "2025-07-04,8,3"][..]), (&["id"], &["2025-07-04,8,3"])]
    {
        let bed = Bed::new();
        bed.sql("CREATE TABLE p.d.sales (day DATE, id INT64 NOT NULL, qty INT64) PARTITION BY day");
        bed.sql("INSERT p.d.sales VALUES ('2024-01-15', 8, 1)");
        let sales = schema("sales", keys, json!({"day": day, "id": of("integer"), "qty": of("integer")}));
        let input = sales + &record("sales", r#"{"day":"2025-07-04","id":8,"qty":3}"#);
        bed.singer(json!({"upsert": true}), input).succeeds().says(&["20.0 MiB billed"]);
        assert_eq!(bed.select("day, id, qty", "sales"), expected);
        let is_pruned =
            bed.statements().iter().any(|sql| sql.contains("T.`day` BETWEEN DATE '2025-07-04' AND DATE '2025-07-04'"));
        assert_eq!(is_pruned, keys.len() == 2);
        assert_eq!(bed.singer_table("sales")["schema"]["fields"][1]["mode"], "REQUIRED");
    }
}

#[test]
fn an_upsert_leaves_one_row_for_each_key_and_dedupe_goes_by_extraction() {
    let row = |id, qty, hour| {
        let extracted = format!(r#""time_extracted":"2025-01-01T0{hour}:00:00.123456789Z""#);
        record("bins", &format!(r#"{{"id":{id},"qty":{qty}}},{extracted}"#))
    };
    let input = bins(&[]) + &row("1", 1, 2) + &row("1", 2, 1) + &row("null", 3, 1) + &row("null", 4, 1);
    let bed = Bed::new();
    bed.singer(json!({}), &input).succeeds();
    assert_eq!(bed.bin_rows(), ["1,2", "NULL,4"]);
    bed.singer(json!({"dedupe_before_upsert": ["bins"]}), &input).succeeds();
    assert_eq!(bed.bin_rows(), ["1,1", "NULL,4"]);
}

#[test]
fn objects_are_flattened_or_kept_as_records() {
    let (bed, pets) = (Bed::new(), "tags[SAFE_OFFSET(1)], pets[SAFE_OFFSET(0)].petName");
    bed.singer(json!({}), people()).succeeds();
    let flat =
        "user_id INTEGER, home__zip_code INTEGER, home__geo__lat FLOAT, tags STRING[], extra STRING, pets RECORD[]";
    assert_eq!(bed.own_columns("public_people"), flat);
    let rows = bed.select(&format!("user_id, home__zip_code, home__geo__lat, extra, {pets}"), "public_people");
    assert_eq!(rows, [r#"1,5,1.5,{"someKey":1},b,Rex"#, "2,NULL,NULL,NULL,NULL,NULL"]);

    let bed = Bed::new();
    bed.singer(json!({"flattening_max_depth": 1, "flattening_separator": "_"}), people()).succeeds();
    assert_eq!(bed.select("home_zip_code, home_geo", "public_people"), [r#"5,{"lat":1.5}"#, "NULL,NULL"]);

    let bed = Bed::new();
    bed.singer(json!({"flattening_enabled": false}), people()).succeeds();
    assert_eq!(
        bed.own_columns("public_people"),
        "user_id INTEGER, home RECORD, tags STRING[], extra JSON, pets RECORD[]"
    );
    assert_eq!(bed.select("home.ZipCode, extra", "public_people"), [r#"5,{"someKey":1}"#, "NULL,NULL"]);
}

#[test]
fn every_branch_and_element_keeps_its_value() {
    let either = |one, other| json!({"anyOf": [of(one), of(other)]});
    let properties = json!({"n": either("integer", "number"), "b": either("boolean", "string"), "j": either("array", "string"), "any": array(json!({}))});
    let rows = [r#"{"n":9007199254740993,"b":true,"j":[1],"any":[1,null]}"#, r#"{"n":0.5,"b":"no","j":"[1]"}"#];
    let input = schema("t", &[], properties) + &rows.map(|row| record("t", row)).concat();
    for method in METHODS {
        let bed = Bed::new();
        bed.singer(json!({"method": method}), &input).succeeds();
        let found = bed.select("n, b, j, JSON_TYPE(`any`[SAFE_OFFSET(1)])", "t");
        assert_eq!(found, [r#"0.5,no,"[1]",NULL"#, "9007199254740993,true,[1],null"], "{method}");
    }
}

#[test]
fn an_existing_table_decides_what_the_settings_leave_open() {
    let bed = Bed::new();
    bed.sql(
        "CREATE TABLE p.d.public_people (UserId FLOAT64, Home STRUCT<ZipCode STRING, geo STRUCT<lat FLOAT64>>, \
         tags STRING, extra JSON, pets JSON, _sdc_extracted_at TIMESTAMP, _sdc_received_at TIMESTAMP, \
         _sdc_batched_at TIMESTAMP, _sdc_deleted_at TIMESTAMP, _sdc_sequence INT64, _sdc_table_version INT64)",
    );
    let before = bed.singer_table("public_people");
    bed.singer(json!({}), people()).exits(2).says(&["another loader made", "set `upsert`"]);
    bed.singer(json!({"overwrite": true}), people()).exits(2).says(&["set `upsert`"]);
    bed.singer(json!({"denormalized": false}), people()).exits(2).says(&["has typed columns"]);
    assert!(bed.select("UserId", "public_people").is_empty());
    bed.singer(json!({"upsert": false}), people()).succeeds();
    assert_eq!(bed.singer_table("public_people")["schema"], before["schema"]);
    assert_eq!(bed.select("Home.ZipCode, tags", "public_people"), [r#"5,["a","b"]"#, "NULL,NULL"]);

    bed.sql("DROP TABLE p.d.public_people; CREATE TABLE p.d.public_people (data JSON, _sdc_batched_at TIMESTAMP)");
    bed.singer(json!({"denormalized": true}), people()).exits(2).says(&["has one JSON column"]);
    bed.singer(json!({}), people()).succeeds();
    assert_eq!(bed.own_columns("public_people"), "data JSON");
    assert_eq!(bed.select("JSON_VALUE(data.Home.ZipCode)", "public_people"), ["5", "NULL"]);
}

#[test]
fn the_view_types_the_fixed_layout() {
    let pets = "tags[SAFE_OFFSET(1)], pets[SAFE_OFFSET(0)].petName, extra";
    for (flat, home) in [(true, "home__zip_code + 1, home__geo__lat"), (false, "home.ZipCode + 1, home.geo.lat")] {
        let bed = Bed::new();
        bed.singer(json!({"denormalized": false, "generate_view": true, "flattening_enabled": flat}), people())
            .succeeds();
        let rows = bed.select(&format!("user_id, {home}, {pets}, _sdc_batched_at IS NULL"), "public_people_view");
        assert_eq!(rows, [r#"1,6,1.5,b,Rex,{"someKey":1},false"#, "2,NULL,NULL,NULL,NULL,NULL,false"]);
        assert_eq!(bed.select("DISTINCT JSON_TYPE(data._sdc_sync_started_at)", "public_people"), ["number"]);
    }
    let bed = Bed::new();
    let odd = schema("t", &[], json!({"it's.\"odd\"": {"type": "string", "format": "date-time"}}));
    let settings = json!({"denormalized": false, "generate_view": true, "timestamp_format": "%d/%m/%Y %H:%M"});
    bed.singer(settings, odd + &record("t", r#"{"it's.\"odd\"":"02/01/1970 00:01"}"#)).succeeds();
    assert_eq!(bed.select("`it's__odd_`", "t_view"), ["86460000000"]);
}

#[test]
fn a_schema_may_grow_and_change_its_key_in_mid_run() {
    for (method, upsert) in METHODS.into_iter().flat_map(|method| [(method, true), (method, false)]) {
        let bed = Bed::new();
        bed.set(json!({"new_column_delay_seconds": 0}));
        let input = [
            schema(
                "t",
                &["id"],
                json!({"id": of("integer"), "gone": of("string"), "r": object(json!({"a": of("integer")}))}),
            ),
            record("t", r#"{"id":1,"gone":"x","r":{"a":1}}"#),
            schema(
                "t",
                &["id"],
                json!({"id": of("string"), "hue": of("string"), "r": object(json!({"b": of("integer")}))}),
            ),
            record("t", r#"{"id":"2","hue":"teal","r":{"b":2}}"#),
            schema("t", &["hue"], json!({"id": of("integer"), "hue": of("string")})),
            record("t", r#"{"id":3,"hue":"teal"}"#),
        ];
        bed.singer(json!({"method": method, "upsert": upsert, "flattening_enabled": false}), input.concat()).succeeds();
        let mut expected = vec!["1,x,NULL,1,NULL", "2,NULL,teal,NULL,2", "3,NULL,teal,NULL,NULL"];
        expected.retain(|row| !(upsert && row.starts_with('2')));
        assert_eq!(bed.select("id, gone, hue, r.a, r.b", "t"), expected, "{method}");
    }
}

#[test]
fn a_new_table_gets_its_layout_and_metadata() {
    let bed = Bed::new();
    let row = r#"{"record":{"id":1,"_sdc_deleted_at":"1970-01-01T00:00:02Z"},"version":7,"time_extracted":"1970-01-01T00:00:01Z","stream":"bins","type":"RECORD"}"#;
    let settings = json!({"partition_granularity": "day", "partition_expiration_days": 2, "cluster_on_key_properties": true, "upsert": false});
    bed.singer(settings, format!("\u{feff}{}\r\n{row}\r\n{}", bins(&[]), more_bins(&[(2, 2)]))).succeeds();
    let table = bed.singer_table("bins");
    assert_eq!(
        table["timePartitioning"],
        json!({"type": "DAY", "field": "_sdc_batched_at", "expirationMs": "172800000"})
    );
    assert_eq!(table["clustering"]["fields"], json!(["id"]));
    let names: Vec<_> =
        table["schema"]["fields"].as_array().unwrap().iter().map(|field| field["name"].as_str().unwrap()).collect();
    assert_eq!(
        names.join(" ").replace("_sdc_", ""),
        "id qty extracted_at received_at batched_at deleted_at sequence table_version sync_started_at"
    );
    let stamps = "_sdc_extracted_at, _sdc_deleted_at, _sdc_table_version, _sdc_sequence >= _sdc_sync_started_at";
    assert_eq!(bed.select(stamps, "bins"), ["1000000,2000000,7,true", "NULL,NULL,NULL,true"]);
    assert_eq!(bed.cells("SELECT id FROM p.d.bins ORDER BY _sdc_received_at DESC"), ["2", "1"]);

    bed.singer(json!({"clustering_fields": ["nope", "UserId"]}), people().lines().next().unwrap()).succeeds();
    bed.singer(json!({}), schema("plain", &["id"], json!({"id": of("integer")}))).succeeds();
    let clustering = ["public_people", "plain"].map(|name| bed.singer_table(name)["clustering"]["fields"].clone());
    assert_eq!(clustering, [json!(["user_id"]), json!(["_sdc_batched_at"])]);
}

#[test]
fn the_bucket_keeps_its_files_under_the_final_tables_name() {
    let bed = Bed::new();
    bed.singer(json!({"method": "gcs_stage"}), bins(&[(1, 5)])).succeeds();
    let objects = bed.get("/storage/v1/b/lake/o")["items"].clone();
    let [object] = &objects.as_array().unwrap()[..] else { panic!("{objects}") };
    let name = object["name"].as_str().unwrap();
    assert!(name.starts_with("target_bigquery/d/bins/extracted_date=20") && name.ends_with(".jsonl.gz"), "{name}");
    assert_eq!(bed.rows(&format!("gs://lake/{name} --select id,qty")), ["1,5"]);
}
