//! An in-memory BigQuery for demos, tests and benchmarks.
