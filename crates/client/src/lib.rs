//! Sign-in, retries, and the BigQuery and Cloud Storage APIs. Rows pass through here only as bytes.
//!
//! Every call is a method of [`Client`], retries by itself, and fails with an [`ApiError`], which `?` turns into
//! the model's error.

mod auth;
mod client;
mod error;
mod grpc;
mod permissions;
mod rest;
mod retry;
mod secrets;
mod settings;
#[cfg(test)]
mod tests;

pub use auth::{Credentials, Grant, Login, OAuthClient, SCOPE_CLOUD_PLATFORM, login_file};
pub use client::Client;
pub use error::{ApiError, ApiResult, Problem};
pub use grpc::append::{Ack, AppendError, AppendOptions, Appended, Appender, MAX_APPEND_BYTES};
pub use grpc::read::{Compression, DEFAULT_READ_WINDOW, ReadRequest, ReadSession, RowReader};
pub use grpc::write::{StreamKind, WriteStream, default_stream};
pub use permissions::{GrantOn, grant_command, role_for};
pub use rest::gcs::{Bucket, Download, Object};
pub use rest::job_config::*;
pub use rest::jobs::{DryRun, Job, JobKind, JobRef, Submitted};
pub use rest::resources::*;
pub use rest::rows::{RowError, RowSource};
pub use rest::unique;
pub use rest::upload::{DEFAULT_UPLOAD_BUFFER, Upload};
pub use retry::Patience;
pub use settings::{CircuitBreaker, Endpoints, Settings};
