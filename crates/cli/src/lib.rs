//! Moves data into and out of Google BigQuery.
