//! What a failed call means. All matching on the service's error text is here.

use std::{fmt, ops::Deref, time::Duration};

use bqferry_model::{Error, ErrorKind};
use serde::Deserialize;
use serde_json::Value;

use crate::{
    role_for,
    secrets::{without_known, without_labelled},
};

pub type ApiResult<T> = Result<T, ApiError>;

/// One entry of the REST API's error lists.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Problem {
    pub reason: String,
    pub location: String,
    pub message: String,
}

#[derive(Clone, Debug)]
pub struct ApiError(Box<Facts>);

#[derive(Clone, Debug)]
pub struct Facts {
    /// The HTTP status, or the one that stands for a gRPC code or a job's reason; 0 without a reply.
    pub status: u16,
    /// REST's reason (`notFound`), a storage error code (`STREAM_FINALIZED`) or a gRPC code (`NOT_FOUND`).
    pub reason: String,
    pub message: String,
    /// Everything that the service listed, such as a load job's bad rows.
    pub problems: Vec<Problem>,
    pub(crate) origin: Origin,
    pub(crate) retry_after: Option<Duration>,
    outcome_unknown: bool,
    action: String,
    account: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Origin {
    Reply,
    /// A finished job's `errorResult`.
    Job,
    /// The request never left.
    Unsent,
    /// The connection broke or fell silent.
    Lost,
    /// The token service refused the credentials.
    SignIn,
    /// We refused the request, or could not understand the reply.
    Local,
}

impl Deref for ApiError {
    type Target = Facts;

    fn deref(&self) -> &Facts {
        &self.0
    }
}

impl ApiError {
    pub(crate) fn new(origin: Origin, status: u16, reason: &str, message: impl fmt::Display) -> Self {
        Self(Box::new(Facts {
            status,
            reason: reason.into(),
            message: without_labelled(&message.to_string()),
            problems: Vec::new(),
            origin,
            retry_after: None,
            outcome_unknown: false,
            action: String::new(),
            account: None,
        }))
    }

    pub(crate) fn without_reply(origin: Origin, message: impl fmt::Display) -> Self {
        Self::new(origin, 0, "", message)
    }

    pub(crate) fn silence(waited: Duration) -> Self {
        Self::new(Origin::Lost, 0, "timeout", format!("no answer for {waited:?}"))
    }

    pub(crate) fn upload_lost() -> Self {
        Self::new(Origin::Unsent, 0, "uploadLost", "the server has dropped the upload")
    }

    pub(crate) fn invalid(message: impl fmt::Display) -> Self {
        Self::new(Origin::Local, 400, "invalid", message)
    }

    pub(crate) fn unreadable(cause: impl fmt::Display) -> Self {
        Self::without_reply(Origin::Local, format!("the reply makes no sense: {cause}"))
    }

    /// Reads an error reply of a Google API or an OAuth endpoint. Proxies send other bodies, such as HTML.
    pub(crate) fn from_http(status: u16, body: &[u8]) -> Self {
        let json: Value = serde_json::from_slice(body).unwrap_or_default();
        let error = &json["error"];
        let problems = Vec::<Problem>::deserialize(&error["errors"]).unwrap_or_default();
        let reason = problems.first().map(|first| first.reason.as_str());
        let reason = reason.or(error["status"].as_str()).or(error.as_str()).unwrap_or_default();
        let message = match error["message"].as_str().or(json["error_description"].as_str()).or(error.as_str()) {
            Some(message) => message.to_owned(),
            None => {
                let text = String::from_utf8_lossy(&body[..body.len().min(200)]);
                format!("HTTP {status} {}", text.split_whitespace().collect::<Vec<_>>().join(" ")).trim_end().into()
            }
        };
        let mut error = Self::new(Origin::Reply, status, reason, message);
        error.0.problems = problems;
        error.0.problems.iter_mut().for_each(|problem| problem.message = without_labelled(&problem.message));
        error
    }

    pub(crate) fn from_job(result: &Problem, problems: &[Problem]) -> Self {
        let status = match result.reason.as_str() {
            "notFound" => 404,
            "duplicate" => 409,
            "accessDenied" | "quotaExceeded" | "rateLimitExceeded" | "responseTooLarge" | "billingNotEnabled" => 403,
            "backendError" | "internalError" | "stopped" | "timeout" => 500,
            _ => 400,
        };
        let mut error = Self::new(Origin::Job, status, &result.reason, &result.message);
        error.0.problems = problems.to_vec();
        error
    }

    /// Names what was being done, as in "cannot `action`". The innermost name stays.
    pub(crate) fn during(mut self, action: &str, account: Option<String>) -> Self {
        if self.action.is_empty() {
            (self.0.action, self.0.account) = (action.into(), account);
        }
        self
    }

    pub(crate) fn with_retry_after(mut self, wait: Option<Duration>) -> Self {
        self.0.retry_after = wait;
        self
    }

    pub(crate) fn with_unknown_outcome(mut self, unknown: bool) -> Self {
        self.0.outcome_unknown |= unknown;
        self
    }

    /// A failure to get a token says nothing about the resource that the token was for.
    pub(crate) fn while_signing_in(self) -> Self {
        let origin = if self.is_transient() { Origin::Unsent } else { Origin::SignIn };
        Self::new(origin, 0, &self.reason, format!("signing in failed: {}", self.message))
            .with_retry_after(self.retry_after)
    }

    /// For a server that quotes the request in its refusal. A body of unknown form may hold any part of it.
    pub(crate) fn without_secrets(mut self, secrets: &[&str]) -> Self {
        if self.origin == Origin::Reply && self.reason.is_empty() {
            self.0.message = format!("HTTP {}", self.status);
        }
        self.0.message = without_known(&self.message, secrets);
        self.0.problems.iter_mut().for_each(|problem| problem.message = without_known(&problem.message, secrets));
        self
    }

    fn reason_is(&self, reasons: &[&str]) -> bool {
        reasons.contains(&self.reason.as_str())
    }

    fn says(&self, lower_case: &str) -> bool {
        self.message.to_lowercase().contains(lower_case)
    }

    /// Whether the same request may succeed later. A caller sees this only after the retries ran out.
    pub fn is_transient(&self) -> bool {
        match self.origin {
            Origin::Unsent | Origin::Lost => true,
            Origin::Reply => {
                matches!(self.status, 408 | 429 | 499 | 500 | 502..=504)
                    || self.reason_is(&["rateLimitExceeded", "userRateLimitExceeded", "backendError", "internalError"])
                    || self.reason == "ABORTED"
            }
            Origin::Job | Origin::SignIn | Origin::Local => false,
        }
    }

    pub(crate) fn is_silence(&self) -> bool {
        self.origin == Origin::Lost && self.reason == "timeout"
    }

    /// Whether the request that failed in this way may still have done its work.
    pub(crate) fn may_have_applied(&self) -> bool {
        let cut_short = self.status >= 499 || self.status == 408 || self.reason == "ABORTED";
        self.origin == Origin::Lost || (self.origin == Origin::Reply && cut_short)
    }

    /// A write was sent, perhaps in an earlier attempt, and nobody said whether it landed.
    pub fn is_outcome_unknown(&self) -> bool {
        self.outcome_unknown
    }

    /// The job ran and failed for certain.
    pub fn is_job_failure(&self) -> bool {
        self.origin == Origin::Job
    }

    pub fn is_not_found(&self) -> bool {
        self.status == 404
    }

    pub fn is_duplicate(&self) -> bool {
        self.status == 409 && self.reason != "ABORTED"
    }

    /// An etag or a generation did not match.
    pub fn is_precondition_failed(&self) -> bool {
        self.status == 412
    }

    pub(crate) fn is_unauthenticated(&self) -> bool {
        self.status == 401
    }

    /// A permission is missing. Limits, which also come as 403, are not denials.
    pub fn is_denied(&self) -> bool {
        self.status == 403
            && !self.is_transient()
            && !self.is_quota_exceeded()
            && !self.reason_is(&["rateLimitExceeded", "responseTooLarge", "billingNotEnabled"])
    }

    pub fn is_quota_exceeded(&self) -> bool {
        self.reason_is(&["quotaExceeded", "RESOURCE_EXHAUSTED"])
    }

    /// The query would bill more than its `maximum_bytes_billed`.
    pub fn is_over_bytes_billed(&self) -> bool {
        self.reason == "bytesBilledLimitExceeded"
    }

    /// The result needs a destination table.
    pub fn is_response_too_large(&self) -> bool {
        self.reason == "responseTooLarge" || self.says("response too large")
    }

    pub fn is_session_expired(&self) -> bool {
        self.reason == "FAILED_PRECONDITION" && self.says("expired")
    }

    /// The time is before the table's creation or its time-travel window.
    pub fn is_invalid_snapshot(&self) -> bool {
        self.says("invalid snapshot time") || self.says("invalid time travel timestamp")
    }

    /// Storage Read cannot serve this table, though a query can.
    pub fn is_unreadable_by_storage(&self) -> bool {
        self.status == 400 && (self.says("storage api") || self.says("storage read api"))
    }

    pub fn needs_partition_filter(&self) -> bool {
        self.says("cannot query over table") || self.says("partition elimination")
    }

    /// Another statement or transaction changed the table at the same time.
    pub fn is_concurrent_update(&self) -> bool {
        self.says("could not serialize access") || self.says("due to concurrent update")
    }

    /// DML met rows that insertAll wrote in the last 30 to 90 minutes.
    pub fn is_streaming_buffer(&self) -> bool {
        self.says("would affect rows in the streaming buffer")
    }

    /// The job did nothing, and may succeed under a new id.
    pub fn is_rerunnable(&self) -> bool {
        let by_reason = self.reason_is(&["jobBackendError", "jobInternalError", "jobRateLimitExceeded"])
            || (self.is_job_failure() && self.reason_is(&["backendError", "internalError", "rateLimitExceeded"]));
        let queue_is_full = self.says("too many dml statements outstanding");
        !self.outcome_unknown && (by_reason || queue_is_full || self.is_concurrent_update())
    }

    /// The rows hold a column that the streaming service does not know yet.
    pub fn is_schema_mismatch(&self) -> bool {
        self.reason == "SCHEMA_MISMATCH_EXTRA_FIELDS" || self.says("input schema has more fields than bigquery schema")
    }

    /// How streamed writes refuse a table that is missing, or only just created.
    pub fn is_table_unseen(&self) -> bool {
        self.is_not_found() || (self.status == 403 && self.says("or it may not exist"))
    }

    pub fn is_stream_finalized(&self) -> bool {
        self.reason == "STREAM_FINALIZED" || self.says("stream has been finalized") || self.says("stream is finalized")
    }

    /// The server dropped an upload whose first bytes we no longer hold; it has to be made again from the start.
    pub fn is_upload_lost(&self) -> bool {
        self.reason == "uploadLost"
    }

    /// The last chunk of an upload can also be "not found" because the job's dataset or the bucket is.
    pub(crate) fn is_upload_gone(&self) -> bool {
        let names_resource = ["not found: dataset", "not found: table", "bucket"].iter().any(|text| self.says(text));
        self.status == 410 || (self.is_not_found() && !names_resource)
    }

    /// The permission that a denial names, such as `bigquery.tables.getData`.
    pub fn permission(&self) -> Option<&str> {
        let words = self.message.split(|c: char| !c.is_ascii_alphanumeric() && c != '.');
        words.map(|word| word.trim_end_matches('.')).find(|word| self.is_denied() && role_for(word).is_some())
    }

    /// The location in "Already Exists: Job project:location.id".
    pub(crate) fn location_of_job(&self, id: &str) -> Option<&str> {
        let (before, _) = self.message.rsplit_once(&format!(".{id}"))?;
        Some(before.rsplit_once(':')?.1).filter(|location| !location.contains(' '))
    }

    fn kind(&self) -> ErrorKind {
        match self.status {
            _ if self.outcome_unknown => ErrorKind::UnknownOutcome,
            _ if self.is_transient() || self.is_rerunnable() || self.is_quota_exceeded() => ErrorKind::Transient,
            _ if self.is_session_expired() || self.is_streaming_buffer() => ErrorKind::Transient,
            _ if self.origin == Origin::SignIn || self.is_unauthenticated() || self.is_denied() => ErrorKind::Denied,
            _ if self.is_over_bytes_billed() => ErrorKind::Invalid,
            404 => ErrorKind::NotFound,
            400 | 403 | 409 | 413 => ErrorKind::Invalid,
            _ => ErrorKind::Failed,
        }
    }

    fn remedy(&self) -> Option<String> {
        let account = self.account.as_deref().unwrap_or("the signed-in account");
        if let Some(permission) = self.permission().filter(|_| !self.outcome_unknown) {
            return Some(format!("{account} lacks {permission}; grant it the role {}", role_for(permission)?));
        }
        let remedy = match self.kind() {
            ErrorKind::UnknownOutcome => "look at the job or the table before you repeat the work by other means",
            _ if self.is_quota_exceeded() => "wait for the quota to refill, or ask Google Cloud to raise it",
            _ if self.is_over_bytes_billed() => "read less, or raise --max-bytes-billed",
            _ if self.needs_partition_filter() => "give --from and --until, or a --where on the partition column",
            _ if self.is_streaming_buffer() => "rows from insertAll cannot change for up to 90 minutes; try again then",
            _ if self.reason_is(&["accessNotConfigured", "SERVICE_DISABLED"]) => "enable the API in that project",
            _ if self.reason == "billingNotEnabled" => "enable billing, or choose another --job-project",
            _ if self.reason == "unauthorized_client" => "grant this client its scopes under domain-wide delegation",
            _ if self.is_denied() => return Some(format!("{account} lacks access; `bqferry check` lists the roles")),
            ErrorKind::Denied => "run `bqferry login`, or name a valid key file with --credentials",
            ErrorKind::Transient if self.status == 0 => "check the network, then run the command again",
            ErrorKind::Transient => "run the command again later",
            ErrorKind::NotFound => "check the name, its letter case and its location",
            _ => return None,
        };
        Some(remedy.into())
    }
}

impl fmt::Display for ApiError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.action.is_empty() {
            write!(f, "cannot {}: ", self.action)?;
        }
        f.write_str(&self.message)?;
        let further = self.problems.iter().filter(|problem| !self.message.contains(&problem.message));
        further.take(3).try_for_each(|problem| write!(f, "; {}", problem.message))?;
        if self.outcome_unknown { f.write_str("; its outcome is unknown") } else { Ok(()) }
    }
}

impl std::error::Error for ApiError {}

impl From<ApiError> for Error {
    fn from(error: ApiError) -> Self {
        Self { kind: error.kind(), message: error.to_string(), remedy: error.remedy() }
    }
}

/// An error with its causes, since transport errors keep the telling part innermost.
pub(crate) fn with_causes(error: &dyn std::error::Error) -> String {
    let mut texts: Vec<_> = std::iter::successors(Some(error), |error| error.source()).map(|e| e.to_string()).collect();
    texts.dedup();
    texts.join(": ")
}

/// Turns "not found" into `None`.
pub(crate) fn optional<T>(result: ApiResult<T>) -> ApiResult<Option<T>> {
    match result {
        Err(error) if error.is_not_found() => Ok(None),
        other => other.map(Some),
    }
}

pub(crate) fn names_unknown_column(row_message: &str) -> bool {
    row_message.to_lowercase().contains("no such field")
}
