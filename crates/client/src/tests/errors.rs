use bqferry_model::{Error, ErrorKind};

use super::{error_body, table};
use crate::{ApiError, Endpoints, GrantOn, Problem, grant_command};

fn reply(status: u16, reason: &str, message: &str) -> ApiError {
    ApiError::from_http(status, error_body(reason, message).as_bytes())
}

fn job(reason: &str, message: &str) -> ApiError {
    ApiError::from_job(&Problem { reason: reason.into(), message: message.into(), ..Problem::default() }, &[])
}

#[test]
fn each_error_is_retried_rerun_or_final() {
    for (error, retried, rerun, kind) in [
        (reply(403, "rateLimitExceeded", ""), true, false, ErrorKind::Transient),
        (reply(403, "quotaExceeded", ""), false, false, ErrorKind::Transient),
        (reply(403, "accessDenied", ""), false, false, ErrorKind::Denied),
        (reply(403, "responseTooLarge", ""), false, false, ErrorKind::Invalid),
        (reply(400, "jobBackendError", ""), false, true, ErrorKind::Transient),
        (reply(400, "invalidQuery", "Syntax error"), false, false, ErrorKind::Invalid),
        (reply(404, "notFound", ""), false, false, ErrorKind::NotFound),
        (reply(501, "notImplemented", ""), false, false, ErrorKind::Failed),
        (ApiError::from_http(502, b"<html>Bad Gateway</html>"), true, false, ErrorKind::Transient),
        (job("backendError", ""), false, true, ErrorKind::Transient),
        (job("rateLimitExceeded", ""), false, true, ErrorKind::Transient),
        (job("invalidQuery", "Could not serialize access to table t"), false, true, ErrorKind::Transient),
        (job("bytesBilledLimitExceeded", ""), false, false, ErrorKind::Invalid),
        (job("backendError", "").with_unknown_outcome(true), false, false, ErrorKind::UnknownOutcome),
        (tonic::Status::aborted("").into(), true, false, ErrorKind::Transient),
        (tonic::Status::out_of_range("").into(), false, false, ErrorKind::Invalid),
        (reply(404, "notFound", "").while_signing_in(), false, false, ErrorKind::Denied),
    ] {
        let found = (error.is_transient(), error.is_rerunnable(), Error::from(error.clone()).kind);
        assert_eq!(found, (retried, rerun, kind), "{error:?}");
    }
}

#[test]
fn errors_known_only_by_their_text_are_recognized() {
    use tonic::Status;
    type Test = fn(&ApiError) -> bool;
    let cases: [(ApiError, Test); 9] = [
        (Status::failed_precondition("session expired at 10:00").into(), ApiError::is_session_expired),
        (
            Status::invalid_argument("non-table entities cannot be read with the storage API").into(),
            ApiError::is_unreadable_by_storage,
        ),
        (Status::permission_denied("denied on 't' (or it may not exist).").into(), ApiError::is_table_unseen),
        (
            Status::invalid_argument("Input schema has more fields than BigQuery schema").into(),
            ApiError::is_schema_mismatch,
        ),
        (Status::invalid_argument("Stream has been finalized").into(), ApiError::is_stream_finalized),
        (job("invalid", "Invalid snapshot time 5 for table t"), ApiError::is_invalid_snapshot),
        (job("invalidQuery", "Cannot query over table 't' without a filter"), ApiError::needs_partition_filter),
        (job("invalidQuery", "UPDATE would affect rows in the streaming buffer"), ApiError::is_streaming_buffer),
        (job("invalidQuery", "Transaction is aborted due to concurrent update"), ApiError::is_concurrent_update),
    ];
    for (place, (error, _)) in cases.iter().enumerate() {
        let matching: Vec<_> = (0..cases.len()).filter(|&test| cases[test].1(error)).collect();
        assert_eq!(matching, [place], "{error}");
    }
}

#[test]
fn a_denial_names_the_account_the_permission_and_the_role() {
    let error = reply(403, "accessDenied", "Permission bigquery.tables.getData denied on table p:d.t.");
    let text = Error::from(error.during("read bq://p/d/t", Some("etl@p.iam.gserviceaccount.com".into()))).to_string();
    assert!(text.starts_with("cannot read bq://p/d/t: "), "{text}");
    assert!(text.contains("etl@p.iam.gserviceaccount.com lacks bigquery.tables.getData"), "{text}");
    assert!(text.contains("roles/bigquery.dataViewer"), "{text}");
}

#[test]
fn a_grant_command_keeps_names_as_single_words() {
    let table = table().dataset_ref().table("my table");
    assert_eq!(
        grant_command("roles/bigquery.dataViewer", Some("o'x@example.com"), GrantOn::Table(&table)),
        r"bq add-iam-policy-binding --member='user:o'\''x@example.com' --role=roles/bigquery.dataViewer 'p:d.my table'"
    );
}

#[test]
fn any_emulator_variable_keeps_every_api_off_google() {
    for name in ["BIGQUERY_EMULATOR_HOST", "BIGQUERY_STORAGE_EMULATOR_HOST", "STORAGE_EMULATOR_HOST"] {
        let endpoints = Endpoints::from_variables(|asked| (asked == name).then(|| "localhost:9050".into())).unwrap();
        assert_eq!(endpoints, Endpoints::emulator("http://localhost:9050/").unwrap());
        assert!(!format!("{endpoints:?}").contains("google"));
    }
    let apart = Endpoints::from_variables(|name| Some(format!("localhost:{}", name.len()))).unwrap();
    assert_eq!([apart.bigquery, apart.grpc, apart.gcs], [22, 30, 21].map(|port| format!("http://localhost:{port}")));
}
