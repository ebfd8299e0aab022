use bqferry_model::{Error, ErrorKind, GcsPath};

use super::*;
use crate::{CircuitBreaker, JobRef, QueryJob, RowSource, TableSpec};

fn job(id: &Value, configuration: &Value, status: Value) -> Option<Response> {
    let reference = json!({"projectId": "p", "jobId": id, "location": "asia-east1"});
    ok(json!({"jobReference": reference, "configuration": configuration, "status": status}))
}

fn echo(insert: &Seen, status: Value) -> Option<Response> {
    job(&insert.json()["jobReference"]["jobId"], &insert.json()["configuration"], status)
}

#[tokio::test]
async fn an_outage_is_waited_out_and_reported() {
    let mock = Mock::start(|seen| match seen.len() {
        1 => refuse(403, "rateLimitExceeded", "slow down"),
        2..=4 => refuse(503, "backendError", "down"),
        _ => ok(json!({"tableReference": table(), "numRows": "7", "clustering": {"fields": ["a"]}})),
    })
    .await;
    let notices = Arc::new(Mutex::new(Vec::new()));
    let heard = notices.clone();
    let on_notice = Arc::new(move |text: &str| heard.lock().unwrap().push(text.to_owned()));
    let client = client(&mock.url, Credentials::default(), Settings { on_notice, ..patient() });
    let found = client.get_table(&table()).await.unwrap();
    assert_eq!((found.num_rows, found.layout.clustering.unwrap().fields), (Some(7), vec!["a".into()]));
    assert!(matches!(&notices.lock().unwrap()[..], [notice] if notice.contains("503")));
}

#[tokio::test]
async fn only_a_write_that_may_have_landed_has_an_unknown_outcome() {
    let brief = || Settings { retry_time: Duration::from_millis(50), ..patient() };
    for (status, unknown) in [(503, true), (429, false)] {
        let mock = Mock::start(move |_| refuse(status, "", "no")).await;
        let client = client(&mock.url, Credentials::default(), brief());
        assert!(!client.get_table(&table()).await.unwrap_err().is_outcome_unknown());
        assert_eq!(
            client.create_table(&table(), &TableSpec::default()).await.unwrap_err().is_outcome_unknown(),
            unknown
        );
    }
}

#[tokio::test]
async fn a_retry_after_beyond_the_budget_ends_the_call() {
    let mock = Mock::start(|_| Some((StatusCode::TOO_MANY_REQUESTS, [("retry-after", "3600")]).into_response())).await;
    assert!(mock.client().get_table(&table()).await.unwrap_err().is_transient());
    assert_eq!(mock.seen().len(), 1);
}

#[tokio::test]
async fn an_open_circuit_breaker_sends_nothing() {
    let mock = Mock::start(|_| refuse(503, "", "down")).await;
    let circuit_breaker = Some(CircuitBreaker { failures: 1, pause: Duration::from_secs(3600) });
    let settings = Settings { circuit_breaker, retry_time: Duration::from_millis(50), ..patient() };
    let client = client(&mock.url, Credentials::default(), settings);
    client.get_table(&table()).await.unwrap_err();
    assert!(client.get_table(&table()).await.unwrap_err().message.contains("circuit breaker"));
    assert_eq!(mock.seen().len(), 1);
}

#[tokio::test]
async fn a_lost_submission_is_told_from_an_id_that_was_taken() {
    for ours in [true, false] {
        let mock = Mock::start(move |seen| match seen.len() {
            1 => refuse(503, "backendError", "down"),
            2 => refuse(409, "duplicate", "Already Exists: Job p:asia-east1.j"),
            3 => refuse(404, "notFound", "not yet"),
            _ if ours => echo(&seen[0], json!({"state": "RUNNING"})),
            _ => job(&json!("j"), &json!({"load": {}}), json!({"state": "DONE"})),
        })
        .await;
        let config = QueryJob::new("SELECT 1").into();
        assert_eq!(mock.client().insert_job(&JobRef::new("p", None, "j"), &config).await.unwrap().created, ours);
        let seen = mock.seen();
        assert_eq!(seen[0].json()["configuration"]["query"], json!({"query": "SELECT 1", "useLegacySql": false}));
        assert_eq!(seen[3].uri, "/bigquery/v2/projects/p/jobs/j?location=asia-east1");
    }
}

#[tokio::test]
async fn done_is_not_success_and_only_some_failures_are_rerun() {
    let failed = |reason| json!({"state": "DONE", "errorResult": {"reason": reason, "message": "limit reached"}});
    let mock = Mock::start(move |seen| match seen {
        [first] => echo(first, failed("backendError")),
        _ => echo(&seen[1], failed("quotaExceeded")),
    })
    .await;
    let error = mock.client().run_job("p", None, &QueryJob::new("SELECT 1").into()).await.unwrap_err();
    assert!(error.is_job_failure() && error.is_quota_exceeded());
    let ids: Vec<_> = mock.seen().iter().map(|insert| insert.json()["jobReference"]["jobId"].clone()).collect();
    assert!(matches!(&ids[..], [first, second] if first != second));
}

#[tokio::test]
async fn a_silent_poll_is_repeated_and_endless_silence_names_the_job() {
    for recovers in [true, false] {
        let mock = Mock::start(move |seen| match seen.len() {
            1 => echo(&seen[0], json!({"state": "RUNNING"})),
            3 if recovers => echo(&seen[0], json!({"state": "DONE", "errors": [{"reason": "warning"}]})),
            _ => None,
        })
        .await;
        let settings = Settings { retry_time: Duration::from_millis(100), ..quick_timeout() };
        let client = client(&mock.url, Credentials::default(), settings);
        let outcome = client.run_job("p", None, &QueryJob::new("MERGE").into()).await.map_err(Error::from);
        assert_eq!(mock.seen().iter().filter(|seen| seen.method == "POST").count(), 1);
        assert_eq!(outcome.is_ok(), recovers);
        if let Err(error) = outcome {
            assert_eq!(error.kind, ErrorKind::UnknownOutcome);
            assert!(error.message.contains("p:asia-east1.bqferry_") && error.message.contains("unknown"), "{error}");
        }
    }
}

#[tokio::test]
async fn lists_follow_pages_that_may_be_empty() {
    let mock = Mock::start(|seen| match seen.len() {
        1 => ok(json!({"nextPageToken": "a&b"})),
        _ => ok(json!({"tables": [{"tableReference": table(), "type": "SOMETHING_NEW"}]})),
    })
    .await;
    assert_eq!(mock.client().list_tables(&table().dataset_ref()).await.unwrap().len(), 1);
    assert!(mock.seen()[1].uri.ends_with("pageToken=a%26b"));
}

#[tokio::test]
async fn a_patch_sends_only_what_is_set() {
    let mock = Mock::start(|_| ok(json!({"tableReference": table()}))).await;
    let spec = TableSpec { description: Some("x".into()), never_expire: true, ..TableSpec::default() };
    mock.client().patch_table(&table(), &spec, Some("etag")).await.unwrap();
    assert_eq!(mock.seen()[0].json(), json!({"description": "x", "expirationTime": null}));
    assert_eq!(mock.seen()[0].header("if-match"), "etag");
}

#[tokio::test]
async fn names_stay_one_part_of_the_path() {
    let mock = Mock::start(|_| ok(json!({}))).await;
    let object = |name: &str| GcsPath { bucket: "b".into(), name: name.into() };
    mock.client().delete_object(&object("a/../c?d#e")).await.unwrap();
    mock.client().delete_object(&object("..")).await.unwrap_err();
    mock.client().row_page(RowSource::Table(&table()), 5, 2).await.unwrap();
    let uris: Vec<_> = mock.seen().into_iter().map(|seen| seen.uri).collect();
    let page = "data?startIndex=5&maxResults=2&formatOptions.useInt64Timestamp=true";
    assert_eq!(
        uris,
        ["/storage/v1/b/b/o/a%2F..%2Fc%3Fd%23e", &format!("/bigquery/v2/projects/p/datasets/d/tables/t/{page}")]
    );
}

#[tokio::test]
async fn row_access_policies_are_listed_without_max_results() {
    let mock = Mock::start(|_| ok(json!({"rowAccessPolicies": [{"filterPredicate": "TRUE"}]}))).await;
    assert_eq!(mock.client().list_row_policies(&table()).await.unwrap(), ["TRUE"]);
    assert_eq!(mock.seen()[0].uri, "/bigquery/v2/projects/p/datasets/d/tables/t/rowAccessPolicies");
}

#[tokio::test]
async fn a_reply_that_is_always_slow_arrives_in_the_end() {
    let slowly = || async {
        tokio::time::sleep(Duration::from_millis(250)).await;
        json!({"tableReference": table()}).to_string()
    };
    let settings = Settings { request_timeout: Duration::from_millis(200), ..patient() };
    let client = client(&serve(Router::new().fallback(slowly)).await, Credentials::default(), settings);
    assert_eq!(client.get_table(&table()).await.unwrap().reference, table());
}
