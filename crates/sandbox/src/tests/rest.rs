use super::*;

fn query(sql: &str) -> Value {
    json!({"query": sql, "useLegacySql": false})
}

#[tokio::test]
async fn tables_have_etags_paged_lists_and_a_rate_limit() {
    let rig = Rig::new().await;
    rig.set(json!({"quotas": true, "list_page_size": 1})).await;
    let tables = format!("{API}/datasets/d/tables");
    assert_eq!(rig.send("GET", &tables, Value::Null).await.1.get("tables"), None);
    rig.create("a", "id:INT64").await;
    rig.create("b", "id:INT64").await;
    let first = rig.send("GET", &tables, Value::Null).await.1;
    let second = rig
        .send("GET", &format!("{tables}?pageToken={}", first["nextPageToken"].as_str().unwrap()), Value::Null)
        .await
        .1;
    assert_eq!((&second["tables"][0]["id"], second.get("nextPageToken")), (&json!("p:d.b"), None));

    let patch = || rig.request("PATCH", &format!("{tables}/a")).json(&json!({"description": "x"}));
    assert_eq!(reply(patch().header("if-match", "stale")).await.0, 412);
    for _ in 0..5 {
        assert_eq!(reply(patch()).await.0, 200);
    }
    let (status, body) = reply(patch()).await;
    assert_eq!((status, &body["error"]["errors"][0]["reason"]), (403, &json!("rateLimitExceeded")));
    rig.advance(11).await;
    assert_eq!(reply(patch()).await.0, 200);
}

#[tokio::test]
async fn queries_page_their_results_and_keep_them_in_a_table() {
    let rig = Rig::new().await;
    rig.sandbox.sql("p", "CREATE TABLE d.t (id INT64); INSERT d.t VALUES (1), (2), (3)").await.unwrap();
    rig.set(json!({"rows_page_size": 2})).await;
    let queries = format!("{API}/queries");
    assert_eq!(rig.send("POST", &queries, json!({"query": "SELECT 1"})).await.0, 400);
    let first = rig.send("POST", &queries, query("SELECT id FROM d.t ORDER BY id")).await.1;
    let (id, token) = (first["jobReference"]["jobId"].as_str().unwrap(), first["pageToken"].as_str().unwrap());
    let second = rig.send("GET", &format!("{queries}/{id}?pageToken={token}"), Value::Null).await.1;
    assert_eq!((&second["rows"], &second["totalRows"]), (&json!([{"f": [{"v": "3"}]}]), &json!("3")));
    let job = rig.send("GET", &format!("{API}/jobs/{id}"), Value::Null).await.1;
    assert!(job["configuration"]["query"]["destinationTable"]["datasetId"].as_str().unwrap().starts_with('_'));

    rig.set(json!({"max_response_bytes": 8})).await;
    let mut config = query("SELECT id FROM d.t");
    assert_eq!(rig.job(json!({"query": config})).await["status"]["errorResult"]["reason"], "responseTooLarge");
    config["destinationTable"] = table("big");
    assert_eq!(failure(&rig.job(json!({"query": config})).await), "");
    assert_eq!(rig.rows("big").await, json!([["1"], ["2"], ["3"]]));

    rig.admin("/sandbox/deny", json!({"permissions": ["bigquery.tables.updateData"], "resource": "p:d.t"})).await;
    assert_eq!(rig.send("POST", &queries, query("DELETE d.t WHERE TRUE")).await.0, 403);
    assert_eq!(rig.rows("t").await, rig.rows("big").await);
}

#[tokio::test]
async fn jobs_have_spent_ids_and_locations() {
    let rig = Rig::new().await;
    rig.admin(&format!("{API}/datasets"), json!({"datasetReference": {"datasetId": "far"}, "location": "asia-east1"}))
        .await;
    rig.sandbox.sql("p", "CREATE TABLE far.t (id INT64)").await.unwrap();
    let job = json!({"jobReference": {"jobId": "j"}, "configuration": {"query": query("SELECT id FROM far.t")}});
    let jobs = format!("{API}/jobs");
    let done = rig.finished(rig.send("POST", &jobs, job.clone()).await.1).await;
    assert_eq!((failure(&done), &done["jobReference"]["location"]), ("", &json!("asia-east1")));
    assert_eq!(rig.send("POST", &jobs, job.clone()).await.0, 409);
    assert_eq!(rig.send("GET", &format!("{jobs}/j"), Value::Null).await.0, 404);
    let elsewhere = json!({"jobReference": {"location": "EU"}, "configuration": job["configuration"]});
    assert!(
        failure(&rig.finished(rig.send("POST", &jobs, elsewhere).await.1).await).contains("not found in location EU")
    );
}

#[tokio::test]
async fn insert_all_stops_good_rows_and_drops_repeats() {
    let rig = Rig::new().await;
    rig.create("t", "id:INT64:REQUIRED").await;
    let path = format!("{API}/datasets/d/tables/t/insertAll");
    let rows = json!([{"insertId": "a", "json": {"id": "1"}}, {"json": {}}]);
    let errors = rig.send("POST", &path, json!({"rows": rows})).await.1["insertErrors"].take();
    assert_eq!([&errors[0]["errors"][0]["reason"], &errors[1]["errors"][0]["reason"]], ["stopped", "invalid"]);
    for _ in 0..2 {
        rig.send("POST", &path, json!({"rows": rows, "skipInvalidRows": true})).await;
    }
    assert_eq!(rig.rows("t").await, json!([["1"]]));
    // A copy leaves out the streaming buffer.
    let copy = rig.job(json!({"copy": {"sourceTable": table("t"), "destinationTable": table("u")}})).await;
    assert_eq!(copy["statistics"]["copy"]["copiedRows"], "0");
}

#[tokio::test]
async fn uploads_resume_from_the_reported_range() {
    let rig = Rig::new().await;
    rig.admin("/storage/v1/b?project=p", json!({"name": "pail"})).await;
    let start =
        || rig.request("POST", "/upload/storage/v1/b/pail/o?uploadType=resumable&name=a%2Fb&ifGenerationMatch=0");
    let address = start().send().await.unwrap().headers()["location"].to_str().unwrap().to_owned();
    let file: Vec<u8> = (0..600_000).map(|at| at as u8).collect();
    let put = |span: std::ops::Range<usize>, total: &str| {
        let range = format!("bytes {}-{}/{total}", span.start, span.end - 1);
        rig.http.put(&address).header("content-range", range).body(file[span].to_vec()).send()
    };
    assert_eq!(put(0..1000, "*").await.unwrap().status(), 400);
    rig.admin("/sandbox/faults", json!({"kind": "partial"})).await;
    let partial = put(0..524_288, "*").await.unwrap();
    assert_eq!((partial.status().as_u16(), partial.headers()["range"].to_str().unwrap()), (308, "bytes=0-262143"));
    assert_eq!(put(524_288..600_000, "600000").await.unwrap().status(), 400);
    assert_eq!(put(262_144..600_000, "600000").await.unwrap().status(), 200);

    let tail = rig
        .request("GET", "/storage/v1/b/pail/o/a%2Fb?alt=media")
        .header("range", "bytes=262000-")
        .send()
        .await
        .unwrap();
    assert_eq!(tail.bytes().await.unwrap(), file[262_000..]);
    assert_eq!(reply(start()).await.0, 412);
    assert_eq!(rig.send("DELETE", "/storage/v1/b/pail", Value::Null).await.0, 409);
}
