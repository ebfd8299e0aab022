//! Sign-in, retries and the BigQuery and Cloud Storage APIs.
