//! Rows over REST: pages of a table or a result, and insertAll.

use bqferry_model::{Schema, TableRef};
use bytes::Bytes;
use reqwest::Method;
use serde::Deserialize;
use serde_json::Value;

use super::int64;
use crate::{ApiError, ApiResult, Client, JobRef, Problem, error::Origin};

#[derive(Clone, Copy, Debug)]
pub enum RowSource<'a> {
    /// The result of a query job that has succeeded.
    Job(&'a JobRef),
    Table(&'a TableRef),
}

/// Why a row of a streamed write was not written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RowError {
    /// Its place in the request.
    pub index: usize,
    /// insertAll's reason, such as `invalid`; Storage Write's row errors are all `invalid`.
    pub reason: String,
    /// The column, where the service names it.
    pub location: String,
    pub message: String,
}

impl RowError {
    /// Nothing is wrong with this row: it can be sent again.
    pub fn can_resend(&self) -> bool {
        matches!(self.reason.as_str(), "stopped" | "timeout" | "backendError" | "internalError" | "rateLimitExceeded")
    }

    /// The row holds a column that the service does not know, or not yet.
    pub fn is_unknown_column(&self) -> bool {
        crate::error::names_unknown_column(&self.message)
    }
}

/// For a row that is to be sent again.
impl From<&RowError> for ApiError {
    fn from(row: &RowError) -> Self {
        Self::new(Origin::Reply, 503, &row.reason, format!("a row was not taken ({}): {}", row.reason, row.message))
    }
}

impl Client {
    /// The JSON reply that holds rows from `start` on, with TIMESTAMP cells in microseconds. The service may send
    /// fewer than `max_rows`, to keep a page under its size limit.
    pub async fn row_page(&self, source: RowSource<'_>, start: u64, max_rows: u64) -> ApiResult<Bytes> {
        let request = match source {
            RowSource::Job(job) => self.on_job(Method::GET, "queries", job, "read the result of"),
            RowSource::Table(table) => self.on_table(Method::GET, table, "read").path(&["data"]),
        };
        let request = request.query("startIndex", start).query("maxResults", max_rows);
        self.send(&request.query("formatOptions.useInt64Timestamp", true)).await
    }

    /// The schema and row count of a query job that has succeeded.
    pub async fn result_shape(&self, job: &JobRef) -> ApiResult<(Schema, u64)> {
        let page: Value = super::http::parse(&self.row_page(RowSource::Job(job), 0, 0).await?)?;
        if page["jobComplete"] == false {
            return Err(ApiError::unreadable(format!("job {job} has no result yet")));
        }
        let schema = Option::deserialize(&page["schema"]).map_err(ApiError::unreadable)?;
        Ok((schema.unwrap_or_default(), int64::of(&page["totalRows"]).unwrap_or(0)))
    }

    /// Sends a whole `{"rows": [...]}` body, and returns the rows that were not written. A retry can write rows twice.
    pub async fn insert_all(&self, table: &TableRef, body: Bytes) -> ApiResult<Vec<RowError>> {
        #[derive(Deserialize)]
        struct Reply {
            #[serde(default, rename = "insertErrors")]
            rows: Vec<Refused>,
        }
        #[derive(Deserialize)]
        struct Refused {
            #[serde(default)]
            index: usize,
            #[serde(default)]
            errors: Vec<Problem>,
        }
        let request = self.on_table(Method::POST, table, "insert rows into").path(&["insertAll"]);
        let reply: Reply = self.fetch(request.body("application/json", vec![body])).await?;
        let row_error = |row: Refused| {
            let telling = row.errors.into_iter().min_by_key(|problem| problem.reason == "stopped");
            let Problem { reason, location, message } = telling.unwrap_or_default();
            RowError { index: row.index, reason, location, message }
        };
        Ok(reply.rows.into_iter().map(row_error).collect())
    }
}
