use super::*;

const EVERY_TYPE: &str =
    "b:BOOL i:INT64:REQUIRED f:FLOAT64 n:NUMERIC w:BIGNUMERIC s:STRING y:BYTES d:DATE t:TIME z:TIMESTAMP g:GEOGRAPHY";
const EXTREMES: &str = r#"{"b":true,"i":"-9223372036854775808","f":0.1,"n":"-0.000000001","w":"578960446186580977117854925043439539266.34992332820282019728792003956564819967","s":"a,\"b\"\n","y":"AP8=","d":"0001-01-01","t":"23:59:59.999999","z":"9999-12-31T23:59:59.999999Z","g":"POINT(1 2)"}
{"i":1,"s":""}"#;

fn ndjson(columns: &str) -> Value {
    json!({"sourceFormat": "NEWLINE_DELIMITED_JSON", "schema": schema(columns)})
}

impl Rig {
    /// Extracts the table `t` to one file.
    async fn extract(&self, format: &str, compression: &str) -> bytes::Bytes {
        self.send("POST", "/storage/v1/b?project=p", json!({"name": "pail"})).await;
        let config = json!({
            "sourceTable": table("t"), "destinationUris": ["gs://pail/f"], "destinationFormat": format,
            "compression": compression, "useAvroLogicalTypes": true,
        });
        assert_eq!(failure(&self.job(json!({"extract": config})).await), "");
        self.request("GET", "/download/storage/v1/b/pail/o/f").send().await.unwrap().bytes().await.unwrap()
    }
}

#[tokio::test]
async fn every_format_carries_extreme_values_out_and_back() {
    let rig = Rig::new().await;
    assert_eq!(failure(&rig.load("t", ndjson(EVERY_TYPE), EXTREMES).await), "");
    assert_eq!(rig.rows("t").await[0][1], "-9223372036854775808");
    for (format, compression) in [
        ("CSV", "GZIP"),
        ("NEWLINE_DELIMITED_JSON", "NONE"),
        ("AVRO", "SNAPPY"),
        ("AVRO", "DEFLATE"),
        ("PARQUET", "ZSTD"),
    ] {
        let config = json!({
            "sourceFormat": format, "schema": schema(EVERY_TYPE), "writeDisposition": "WRITE_TRUNCATE",
            "useAvroLogicalTypes": true, "skipLeadingRows": 1, "allowQuotedNewlines": true,
        });
        assert_eq!(failure(&rig.load("back", config, rig.extract(format, compression).await).await), "", "{format}");
        assert_eq!(rig.rows("back").await, rig.rows("t").await, "{format}");
    }
}

#[tokio::test]
async fn loads_fall_into_the_documented_traps() {
    let rig = Rig::new().await;
    let row = r#"{"id": 9007199254740993, "day": "2020-01-01", "tags": ["a"], "j": {"k": 1}}"#;
    rig.load("t", ndjson("id:INT64 day:DATE tags:STRING:REPEATED j:JSON"), row).await;
    assert_eq!(rig.rows("t").await[0][0], "9007199254740992");

    let parquet = rig.extract("PARQUET", "NONE").await;
    let mut config = json!({"sourceFormat": "PARQUET", "schema": schema("tags:STRING:REPEATED")});
    rig.load("lists", config.clone(), &parquet).await;
    config["parquetOptions"] = json!({"enableListInference": true});
    rig.load("lists", config.clone(), &parquet).await;
    assert_eq!(rig.rows("lists").await, json!([[[]], [[{"v": "a"}]]]));
    config["schema"] = schema("j:JSON");
    assert!(failure(&rig.load("json", config, &parquet).await).contains("incompatible types"));
    assert_eq!(failure(&rig.load("wrapped", json!({"sourceFormat": "PARQUET"}), &parquet).await), "");
    assert_eq!(rig.rows("wrapped").await[0][2], json!({"f": [{"v": [{"v": {"f": [{"v": "a"}]}}]}]}));

    let avro = rig.extract("AVRO", "NONE").await;
    rig.load("plain", json!({"sourceFormat": "AVRO"}), &avro).await;
    let plain = rig.admin(&format!("{API}/datasets/d/tables/plain"), Value::Null).await["schema"]["fields"].take();
    assert_eq!([&plain[1]["type"], &plain[3]["type"]], ["INTEGER", "JSON"]);
    assert!(
        failure(&rig.load("cut", json!({"sourceFormat": "AVRO"}), &avro[..avro.len() - 1]).await).contains("cut short")
    );
}

#[tokio::test]
async fn dispositions_decide_what_survives() {
    let rig = Rig::new().await;
    let key = json!({"primaryKey": {"columns": ["id"]}});
    let path = format!("{API}/datasets/d/tables");
    rig.admin(&path, json!({"tableReference": table("t"), "schema": schema("id:INT64"), "tableConstraints": key}))
        .await;
    let with = |key: &str, value: Value, columns: &str| {
        let mut config = ndjson(columns);
        config[key] = value;
        config
    };
    assert!(failure(&rig.load("t", ndjson("id:INT64"), "{\"id\":1}\n{\"id\":\"x\"}").await).contains("Row 2"));
    assert!(failure(&rig.load("t", ndjson("id:INT64 x:STRING"), "{}").await).contains("Cannot add fields"));
    rig.load("t", with("schemaUpdateOptions", json!(["ALLOW_FIELD_ADDITION"]), "id:INT64 x:STRING"), r#"{"x":"a"}"#)
        .await;
    assert_eq!(rig.rows("t").await, json!([[null, "a"]]));
    for (disposition, rows, constraints) in
        [("WRITE_TRUNCATE_DATA", json!([["2", null]]), key), ("WRITE_TRUNCATE", json!([["2"]]), Value::Null)]
    {
        rig.load("t", with("writeDisposition", json!(disposition), "id:INT64"), r#"{"id":2}"#).await;
        assert_eq!(rig.rows("t").await, rows);
        assert_eq!(rig.admin(&format!("{path}/t"), Value::Null).await["tableConstraints"], constraints);
    }
    assert!(
        failure(&rig.load("t", with("writeDisposition", json!("WRITE_EMPTY"), "id:INT64"), "{}").await)
            .contains("Already Exists")
    );
}

#[tokio::test]
async fn csv_is_detected_and_extracts_are_sharded() {
    let rig = Rig::new().await;
    rig.load("t", json!({"autodetect": true}), "id,my note\r\n1,\"\"\r\n2,\r\n3,\"x\"\"y\"\r\n").await;
    assert_eq!(rig.rows("t").await, json!([["1", ""], ["2", null], ["3", "x\"y"]]));
    assert!(failure(&rig.load("t", json!({}), "4,\"open").await).contains("Missing close quote"));

    rig.set(json!({"extract_shard_rows": 2})).await;
    rig.admin("/storage/v1/b?project=p", json!({"name": "pail"})).await;
    let uris = json!(["gs://pail/part-*.avro"]);
    let job = rig
        .job(json!({"extract": {"sourceTable": table("t"), "destinationUris": uris, "destinationFormat": "AVRO"}}))
        .await;
    assert_eq!(job["statistics"]["extract"]["destinationUriFileCounts"], json!(["3"]));
    rig.job(json!({"load": {"destinationTable": table("back"), "sourceUris": uris, "sourceFormat": "AVRO"}})).await;
    assert_eq!(rig.rows("back").await, rig.rows("t").await);
}
